"""Load a run's report data beyond its totals: gate result, trend, breakdown, corrected rates and failure groups."""

from collections.abc import Sequence
from typing import Any

from bot.operations.comparisons.gates import Gate, apply_gate
from bot.operations.monitors import drift
from bot.operations.monitors.failures import load_failure_groups
from bot.operations.reports.run_report import MetadataSlice, RunReport
from bot.operations.reviews.flags import list_flagged_rows
from bot.operations.reviews.spot_checks import compute_corrected_rate
from bot.operations.runs.history import list_skipped_rows, load_graded_row
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from storage import answers, comparability, comparisons, datasets, results, reviews, runs, suites, thread_messages
from storage.comparisons import CaseOutcomeRecord, TrendPoint
from storage.datasets import DatasetVersion
from storage.runs import RunStatus
from storage.scope import UNRESTRICTED_SCOPE
from storage.thread_messages import ThreadMessage

TREND_RUNS = 14
MAX_RECOVERED_ROWS = 3
# A dataset with all of these columns was generated. A `kind` column alone may be user-defined.
GENERATED_COLUMNS = frozenset({"kind", "origin", "checksum"})


@operation(Permission.READ)
async def load_run_report(
    context: Context,
    summary: RunReport,
    by: str | None = None,
    gate: Gate | None = None,
    caveats: Sequence[Notice] = (),
    include_rows: bool = False,
) -> RunReport:
    """Return `summary` with its costly fields. `caveats` are those that the run's status does not show."""
    run, default_column = summary.run, None
    fields: dict[str, object] = {"requested_column": by, "caveats": caveats}
    if run.status is not RunStatus.FINISHED:
        fields["caveats"] = [Notice(f"trouble.{run.status}", cause=run.error), *caveats]
    elif gate:
        fields["gate"] = await apply_gate(context, summary, gate)
    if include_rows:
        fields["skipped_rows"] = await list_skipped_rows(context, summary)
        fields["disagreements"] = await list_flagged_rows(context, summary) if summary.agreement else ()
    if run.suite_id and run.kind == "evaluate":
        rules = (await context.store.read(suites.get_suite, run.suite_id)).rules
        monitor = context.settings.monitors.get(run.suite or "") if run.is_traffic else None
        default_column = rules.by or (monitor.by if monitor else None)
        recovered_rows = summary.comparison.incident.passing_again[:MAX_RECOVERED_ROWS] if summary.comparison else []
        fields["trend"] = () if run.request.trial else await load_trend(context, summary)
        checks = run.request.checks
        rates = {name: await compute_corrected_rate(context, summary, check) for name, check in checks.items()}
        fields["corrected_rates"] = {name: rate for name, rate in rates.items() if rate}
        fields["is_accepted"] = rules.baseline_from >= run.id
        fields["recovered_rows"] = [(await load_graded_row(context, summary, row)).row for row in recovered_rows]
    fields["failure_groups"] = await load_failure_groups(context, run)
    fields["breakdown_column"], fields["slices"] = await _load_breakdown(context, summary, by, default_column)
    return summary.model_copy(update=fields)


@operation(Permission.READ)
async def load_export_columns(
    context: Context, version: DatasetVersion, run_id: int | None = None
) -> tuple[list[str], set[str]]:
    """Return the metadata keys of `version`, and the optional columns that its cases or the run's answers populate."""
    populated = await context.store.read(datasets.get_populated_case_columns, version.id)
    if run_id:
        populated |= await context.store.read(answers.get_populated_answer_columns, run_id)
    return await context.store.read(datasets.list_metadata_keys, version.id), populated


@operation(Permission.READ)
async def list_thread_messages(context: Context, summary: RunReport) -> list[ThreadMessage]:
    """Return the discussion of the run in the actor's channel."""
    return await context.store.read(thread_messages.list_thread_messages, summary.run.id, context.actor.channel)


async def _load_breakdown(
    context: Context, summary: RunReport, column: str | None, default_column: str | None
) -> tuple[str | None, list[MetadataSlice]]:
    """Return a column and its slices: `column`, else `default_column`, else a generated dataset's `kind`."""
    columns = [] if column else await context.store.read(datasets.list_metadata_keys, summary.run.version.id)
    if column := column or (default_column if default_column in columns else None):
        return column, await load_metadata_slices(context, summary, column)
    if not default_column and GENERATED_COLUMNS.issubset(columns):
        kind_slices = await load_metadata_slices(context, summary, "kind")
        if len(kind_slices) > 1:
            return "kind", kind_slices
    return None, []


@operation(Permission.READ)
async def load_trend(context: Context, summary: RunReport) -> list[TrendPoint]:
    """Return the suite's pass rates up to this run, under `summary.leading_check`."""
    check = summary.run.request.checks[summary.leading_check]
    if summary.run.is_traffic:
        return await drift.load_monitor_trend(context, summary.run, check, TREND_RUNS)
    return await context.store.read(comparisons.load_trend, summary.run, check, TREND_RUNS)


@operation(Permission.READ)
async def load_metadata_slices(
    context: Context, summary: RunReport, column: str, check_name: str | None = None
) -> list[MetadataSlice]:
    """Return the results of `check_name` (default: the leading check) by the values of `column`, worst first."""
    check_name = check_name or summary.leading_check
    broken_rows = set(summary.comparisons[check_name].broke if check_name in summary.comparisons else ())
    slices: dict[str | None, MetadataSlice] = {}
    reviews_by_row = reviews.group_by_check(summary.reviews, check_name)
    outcomes = await context.store.read(results.list_outcomes_by_metadata, summary.run, check_name, column)
    for row, value, judge_outcome in outcomes:
        if (outcome := reviews.get_review_outcome(reviews_by_row.get(row, ())) or judge_outcome) != "not_applicable":
            group = slices.setdefault(value, MetadataSlice(value))
            group.graded += outcome != "ungraded"
            group.passed += outcome == "passed"
            group.broke += row in broken_rows
            group.undecided += outcome == "undecided"
            group.ungraded += outcome == "ungraded"
    return sorted(slices.values(), key=lambda group: (-group.broke, group.passed / (group.graded or 1), -group.graded))


@operation(Permission.READ)
async def load_baseline_history(context: Context, summary: RunReport, row: Row) -> list[CaseOutcomeRecord]:
    """Return the case's results in the baseline runs or their regrades, oldest first."""
    if not (verdict := summary.get_row_comparison(row.number)):
        return []
    check = summary.run.request.checks[verdict.evaluator]

    def read_history(db: Any) -> list[CaseOutcomeRecord]:
        baseline_runs = (runs.find_visible_run(db, UNRESTRICTED_SCOPE, run_id) for run_id in verdict.baseline.runs)
        matches = (comparability.find_comparable_run(db, run, summary.run, check) for run in baseline_runs if run)
        return comparisons.load_case_history(db, list(filter(None, matches)), row.case.id, row.case.fingerprint, check)

    return await context.store.read(read_history)
