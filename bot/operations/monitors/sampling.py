"""Create a monitor's run from a uniform sample of its traffic or of a log file."""

import random
from asyncio import sleep
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bot.operations.datasets.datasets import validate_name
from bot.operations.monitors import definitions, masking, retention
from bot.operations.monitors.definitions import Monitor, format_iso_timestamp, format_utc_time
from bot.operations.monitors.volume import record_file_volume, record_trace_volume
from bot.operations.runs.estimate import estimate_cost
from bot.operations.runs.uploads import Upload
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Row, compute_digest, serialize_for_digest
from evaluators.core.conversations import get_message_history
from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.ids import compute_case_id, deduplicate_ids
from evaluators.datasets.names import Role
from evaluators.datasets.reader import DatasetFile
from evaluators.errors import InputError
from evaluators.spool import SpooledList
from evaluators.text import truncate_text
from evaluators.threads import run_in_new_thread
from evaluators.traces.conventions import may_contain_credentials
from evaluators.traces.masking.masker import Masker
from storage import monitors, runs, spending, traffic
from storage.run_requests import RunRequest
from storage.runs import RunSource, StoredRun
from storage.traffic import LossKind, PendingTraffic, TrafficSample

# Estimates are approximate, so a sample may cost only this share of the remaining daily budget.
BUDGET_SHARE = 0.8
MIN_DISTINCT_ANSWERS = 20


class NoTraffic(InputError):
    """No answer has arrived since the monitor's last report."""


@operation(Permission.WRITE)
async def create_traffic_run(
    context: Context, monitor: Monitor, job_id: int | None = None, backdated_at: float | None = None
) -> StoredRun:
    """Store a run that samples the traffic since the last report. Raises `NoTraffic` if there is none.

    `backdated_at` overrides the run's time, for backdated traffic.
    """
    request, suite = definitions.build_monitor_request(context, monitor), monitor.suite
    if not backdated_at:
        await retention.apply_traffic_retention(context)
    period_end = backdated_at or definitions.get_unix_time()
    pending_traffic = await context.store.read(traffic.get_pending_traffic, suite.id)
    if pending_traffic.last_span_at and not backdated_at:
        await sleep(min(0, pending_traffic.last_span_at - period_end) + context.settings.traffic.settle_seconds)

    all_monitors = await definitions.list_monitors(context)
    masker = await context.services.compute(masking.create_trace_masker, context, all_monitors)

    def store_run(db: Any) -> StoredRun | None:
        if not (sample := traffic.take_sample(db, suite.id, monitor.name, monitor.options.sample, period_end)):
            # A gap in traffic has its own alert, and must not count against the next period's volume.
            if not pending_traffic.answer_count and _is_silence_exceeded(monitor, pending_traffic):
                traffic.start_period(db, suite.id, period_end)
            return None
        rows = [masking.assemble_row(masker, number, *trace) for number, trace in enumerate(sample.traces.items(), 1)]
        source, created_at = _describe_sample(db, monitor, sample, rows, period_end), format_iso_timestamp(period_end)
        traffic.clear_losses(db, monitor.name)
        run = runs.create_run(db, suite.scope, request, rows, None, source, job_id=job_id, created_at=created_at)
        previous_end = traffic.start_period(db, suite.id, period_end) or sample.first_at
        # Older traces have expired. `previous_end` is after `period_end` if the clock was set back.
        started_at = min(period_end, max(previous_end, period_end - retention.get_retention_seconds(context)))
        volume = monitors.Volume(run.id, started_at, period_end, sample.answer_count, sample.hourly_counts)
        record_trace_volume(db, suite.id, volume)
        return run

    if not (run := await context.store.write(store_run)):
        raise build_no_traffic_error(monitor, pending_traffic)
    await retention.purge_reported_spans(context)
    return await _truncate_to_budget(context, run)


@operation(Permission.WRITE)
async def create_log_file_run(context: Context, monitor: Monitor, upload: Upload, options: RunRequest) -> StoredRun:
    """Store a run that samples a log file as one period. `options` supplies `label`, `trial` and `use_cache`."""
    request = definitions.build_monitor_request(context, monitor)
    label = options.label and validate_name(options.label)
    request = replace(request, label=label, trial=options.trial, use_cache=options.use_cache)
    await retention.apply_traffic_retention(context)
    file, masker = await _read_log_file(upload), masking.create_file_masker(context, request.checks.values())
    for name, check in request.checks.items():
        file.require_roles(check.needs, name)
    rows, file_digest = await run_in_new_thread(_sample_log_file, file, monitor.options.sample, masker)
    warnings = _build_breakdown_warnings(monitor, rows)
    if file.skipped:
        first = file.skipped[0]
        warnings.append(Notice("monitor.skipped", count=len(file.skipped), row=first.number, cause=first.cause))
    if earlier_run_id := await context.store.read(monitors.find_run_by_file_digest, monitor.suite.id, file_digest):
        request = replace(request, trial=True)
        warnings.append(Notice("monitor.same_file", run=earlier_run_id))
    columns = {str(role): column for role, column in file.columns.items() if role != "label"}
    notes = [Notice("monitor.file", count=len(file.rows), name=file.name), *file.notes]
    notes += masking.describe_substitutes(rows)
    source = masker.mask(RunSource(file.name, columns, notes, warnings=warnings)).record

    def store_run(db: Any) -> StoredRun:
        file_source = replace(source, traffic=len(file.rows), file_digest=file_digest)
        run = runs.create_run(db, monitor.suite.scope, request, rows, None, file_source)
        if not request.trial:
            now = definitions.get_unix_time()
            traffic.set_last_answer_time(db, monitor.suite.id, now)
            record_file_volume(db, monitor.suite.id, run.id, now, len(file.rows))
        return run

    return await _truncate_to_budget(context, await context.store.write(store_run))


def build_no_traffic_error(monitor: Monitor, pending_traffic: PendingTraffic) -> NoTraffic:
    if pending_traffic.answer_count:
        return NoTraffic("monitor.none_whole", name=monitor.name, count=pending_traffic.answer_count)
    last_answer_time = pending_traffic.last_answer_at and format_utc_time(pending_traffic.last_answer_at)
    no_content_count = pending_traffic.no_content_count
    hints = [format_loss("no_content", no_content_count)] if no_content_count else []
    code = "monitor.nothing_new"
    if _is_silence_exceeded(monitor, pending_traffic):
        code = "monitor.stopped" if last_answer_time else "monitor.never"
        hints = hints or [Notice("monitor.see_doctor")]
    return NoTraffic(Notice.join([Notice(code, name=monitor.name, time=last_answer_time), *hints]))


async def has_traffic_stopped(context: Context, monitor: Monitor) -> bool:
    """Return whether the monitor has received no answer for `max_silence_hours`."""
    return _is_silence_exceeded(monitor, await context.store.read(traffic.get_pending_traffic, monitor.suite.id))


def _is_silence_exceeded(monitor: Monitor, pending_traffic: PendingTraffic) -> bool:
    last_answer_at, max_silence_seconds = pending_traffic.last_answer_at, 3600 * monitor.options.max_silence_hours
    return not last_answer_at or definitions.get_unix_time() - last_answer_at >= max_silence_seconds


def format_loss(kind: LossKind, count: int) -> Notice:
    return Notice(f"monitor.loss.{kind}", count=count)


def _build_breakdown_warnings(monitor: Monitor, rows: Iterable[Row]) -> list[Notice]:
    """Return a warning if the report is to be broken down by an attribute that no answer has."""
    attribute = monitor.suite.rules.by or monitor.options.by
    known_attributes = sorted({key for row in rows for key in row.case.metadata})
    if not attribute or attribute in known_attributes:
        return []
    return [Notice("monitor.no_attribute", by=attribute, known=truncate_text(", ".join(known_attributes), 300))]


def _describe_sample(db: Any, monitor: Monitor, sample: TrafficSample, rows: list[Row], period_end: float) -> RunSource:
    start, end = format_utc_time(sample.first_at), format_utc_time(sample.last_at)
    notes = [Notice("monitor.period", count=sample.answer_count, start=start, end=end)]
    losses = traffic.get_losses(db, monitor.name)
    # Not a warning: an application's other traces, such as those of health checks, have no question either.
    if "no_content" in losses:
        notes.append(format_loss("no_content", losses.pop("no_content")))
    if pending_count := traffic.get_pending_traffic(db, monitor.suite.id).answer_count:
        notes.append(Notice("monitor.still_arriving", count=pending_count))
    warnings = [format_loss(kind, count) for kind, count in losses.items()] + _build_breakdown_warnings(monitor, rows)
    max_gap_seconds = max(3600 * monitor.options.max_silence_hours, sample.last_at - sample.first_at, 60)
    if period_end - sample.last_at > max_gap_seconds:
        warnings.append(Notice("monitor.quiet_since", time=end))
    return RunSource(notes=notes + masking.describe_substitutes(rows), warnings=warnings, traffic=sample.answer_count)


async def _read_log_file(upload: Upload) -> DatasetFile:
    """Read the file. Traffic needs no reference, so a column such as `answer` is the prediction if no other is."""
    if Role.REFERENCE in upload.columns:
        return await upload.read()
    with suppress(AmbiguousColumnsError):
        if Role.PREDICTION in (file := await upload.read()).columns:
            return file
    return await replace(upload, columns={**upload.columns, Role.REFERENCE.value: ""}).read()


def _sample_log_file(file: DatasetFile, sample_size: int, masker: Masker) -> tuple[SpooledList[Row], str]:
    """Return a masked sample of the file in random order, and a digest of all of its answers."""
    sampled_indexes = random.sample(range(len(file.rows)), min(sample_size, len(file.rows)))
    number_by_index = {index: number for number, index in enumerate(sampled_indexes, 1)}
    rows = []
    for index, (file_row_number, case, answer) in enumerate(file.rows):
        if index in number_by_index:
            # A sample has only some of a conversation's turns, so each becomes a separate case with its history.
            session = {"session": case.turn.conversation} if case.turn else {}
            safe_metadata = {key: text for key, text in case.metadata.items() if not may_contain_credentials(key, text)}
            metadata = {**safe_metadata, **session}
            case = case._replace(json_columns=tuple(key for key in case.json_columns if key in safe_metadata))
            case = case._replace(messages=get_message_history(case, answer), turn=None, metadata=metadata)
            row, substitutes = masker.mask(Row(number_by_index[index], case, answer._replace(label=None)))
            row = row._replace(case=row.case._replace(metadata={**row.case.metadata, "file_row": str(file_row_number)}))
            # A digest of the real question would let a guess at a masked value be confirmed.
            if row.case.question != case.question and case.id.startswith(compute_case_id(None, case.question)):
                row = row._replace(case=row.case._replace(id=compute_case_id(None, row.case.question)))
            rows.append(masking.mark_substitutes(row, substitutes))
    return deduplicate_ids(SpooledList(sorted(rows, key=lambda row: row.number))), _compute_log_digest(file.rows)


def _compute_log_digest(rows: Iterable[Row]) -> str:
    """Return a digest of a log's answers that is independent of their order and of its other columns.

    If most answers are distinct, they identify the log. Otherwise the questions are included too.
    """
    answer_digests, pair_digests = [], []
    for _, case, answer in rows:
        answer_text = answer.prediction or answer.error or serialize_for_digest(answer.tool_calls or ())
        answer_digests.append(compute_digest(answer_text))
        pair_digests.append(compute_digest(case.question or "", answer_text))
    has_distinct_answers = len(set(answer_digests)) >= max(MIN_DISTINCT_ANSWERS, len(answer_digests) / 2)
    return compute_digest(*sorted(answer_digests if has_distinct_answers else pair_digests))


async def _truncate_to_budget(context: Context, run: StoredRun) -> StoredRun:
    """Truncate the sample to fit the daily budget. Its rows are in random order, so it stays uniform."""
    budget = context.settings.daily_budget
    if budget is None or not (cost := (await estimate_cost(context, [run])).cost):
        return run
    remaining_budget = budget - await context.store.read(spending.get_cost_today)
    sample_size = int(run.version.case_count * BUDGET_SHARE * remaining_budget / cost)
    # With no budget left, the run stops at its first request and can be resumed on another day.
    if not 0 < sample_size < run.version.case_count:
        return run

    def truncate_run(db: Any) -> StoredRun:
        monitors.truncate_sample(db, run, sample_size)
        runs.add_warnings(db, run.id, [Notice("monitor.budget", count=sample_size, planned=run.version.case_count)])
        return runs.get_run(db, run.id)

    return await context.store.write(truncate_run)
