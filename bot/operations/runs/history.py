"""Query stored runs."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from filelock import FileLock, Timeout

from bot.operations.reports.run_report import RunReport
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import translate
from evaluators.core.cases import Row
from evaluators.core.grades import Grade, Outcome
from evaluators.core.trace import Trace
from evaluators.datasets.rows import SkippedRow
from evaluators.errors import InputError
from evaluators.statistics.agreement import Agreement
from storage import answers, comparisons, datasets, results, reviews, runs
from storage.results import GradedRow, StoredResult
from storage.runs import ACTIVE_STATUSES, RunStatus, StoredRun

PAGE_SIZE = 1000


def get_run_lock(context: Context, run_id: int) -> FileLock:
    """Return the lock held while the run is graded. Its timeout outlasts a concurrent status check."""
    return context.store.get_lock(f"run-{run_id}", timeout=0.5)


def get_recheck_lock(context: Context, run_id: int) -> FileLock:
    """Return the lock held while a finished run is rechecked."""
    return context.store.get_lock(f"recheck-{run_id}", timeout=0)


def is_being_rechecked(context: Context, run_id: int) -> bool:
    return _is_locked(get_recheck_lock(context, run_id))


@operation(Permission.READ)
async def find_run(context: Context, run_id: int) -> StoredRun:
    if not (run := await context.store.read(runs.find_visible_run, context.scope, run_id)):
        raise InputError("error.no_run" if context.actor.is_operator else "error.no_run_here", run=run_id)
    return _mark_if_interrupted(context, run)


@operation(Permission.READ)
async def list_experiment_runs(context: Context, run: StoredRun) -> list[StoredRun]:
    """Return the visible runs of `run.experiment` in order, or `run` alone if it has no experiment."""
    if not run.experiment:
        return [run]
    experiment_runs = await context.store.read(runs.list_experiment_runs, context.scope, run.experiment)
    return [_mark_if_interrupted(context, experiment_run) for experiment_run in experiment_runs]


@operation(Permission.READ)
async def has_run(context: Context, run_id: int) -> bool:
    return await context.store.read(runs.find_visible_run, context.scope, run_id) is not None


@operation(Permission.READ)
async def summarise_run(context: Context, run_id: int) -> RunReport:
    return await _load_summary(context, await find_run(context, run_id))


@operation(Permission.READ)
async def list_recent_summaries(
    context: Context, limit: int | None, suite: str | None = None, before: int | None = None
) -> list[RunReport]:
    recent_runs = await context.store.read(runs.list_recent_runs, context.scope, limit, suite, before)
    return [await _load_summary(context, _mark_if_interrupted(context, run)) for run in recent_runs]


@operation(Permission.READ)
async def list_rows_with_outcome(
    context: Context, summary: RunReport, outcome: Outcome, limit: int, after: int = 0
) -> list[GradedRow]:
    """Return up to `limit` rows numbered above `after` that have `outcome` under any check."""
    matching_rows: list[GradedRow] = []
    query = summary.run, list(summary.tallies), outcome
    while len(matching_rows) < limit and (
        page := await context.store.read(results.list_rows_with_outcome, *query, after, limit, summary.reviews)
    ):
        for graded in page:
            filled = _fill_results(graded, summary)
            if any(result.outcome == outcome for result in filled.results):
                matching_rows.append(filled)
        after = page[-1].row.number
    return matching_rows[:limit]


@operation(Permission.READ)
async def load_graded_row(context: Context, summary: RunReport, number: int) -> GradedRow:
    after = min(max(number, 0), summary.row_count + 1) - 1
    page = await context.store.read(results.list_graded_rows, summary.run, list(summary.tallies), after, 1)
    if not page or page[0].row.number != number:
        raise InputError("error.no_row", run=summary.run.id, row=number)
    return _fill_results(page[0], summary)


@operation(Permission.READ)
async def load_row_traces(context: Context, summary: RunReport, row: Row) -> dict[str | None, Trace]:
    return await context.store.read(answers.load_traces, summary.run.id, row, list(summary.tallies))


@operation(Permission.READ)
async def list_skipped_rows(context: Context, summary: RunReport, limit: int | None = None) -> list[SkippedRow]:
    return await context.store.read(runs.list_skipped_rows, summary.run.id, limit)


@operation(Permission.READ)
async def iter_graded_pages(context: Context, summary: RunReport) -> AsyncIterator[list[GradedRow]]:
    after, check_names = 0, list(summary.tallies)
    while page := await context.store.read(results.list_graded_rows, summary.run, check_names, after, PAGE_SIZE):
        yield [_fill_results(graded, summary) for graded in page]
        after = page[-1].row.number


def _fill_results(graded: GradedRow, summary: RunReport) -> GradedRow:
    """Return `graded` with its reviews, and with a pending result for each check that has none."""
    number = graded.row.number
    if len(graded.results) == len(summary.tallies) and number not in summary.reviews:
        return graded
    pending_grade = Grade.ungraded(translate("result.pending"))
    stored_results, filled_results = {result.evaluator: result for result in graded.results}, []
    for name in summary.tallies:
        result = stored_results.get(name, StoredResult(number, name, pending_grade))
        filled_results.append(result._replace(review=reviews.get_review_outcome(summary.get_row_reviews(number, name))))
    return replace(graded, results=filled_results)


async def _load_summary(context: Context, run: StoredRun) -> RunReport:
    check_names, columns, has_target = list(run.request.checks), run.source.columns, bool(run.request.target)
    has_causes = has_target or "retrieved" in columns or "tool_calls" in columns
    has_latency = has_target or run.is_traffic or "seconds" in columns

    def read_summary(db: Any) -> RunReport:
        run_reviews, tallies = reviews.load_run_reviews(db, run), {}
        for name in check_names:
            check_reviews = list(reviews.group_by_check(run_reviews, name).values())
            tallies[name] = reviews.apply_to_tally(results.compute_tally(db, run, name), check_reviews)
        labelled = results.list_labelled_verdicts(db, run.id, check_names[0]) if "label" in columns else []
        return RunReport.model_construct(
            run=run,
            tallies=tallies,
            skipped_count=results.count_skipped(db, run.id),
            spending=results.compute_spending(db, run.id),
            target_error_count=answers.count_errors(db, run.id) if has_target else 0,
            causes=answers.count_causes(db, run.id) if has_causes else {},
            comparisons=comparisons.load_comparisons(db, run.id),
            reviews=run_reviews,
            agreement=Agreement.from_verdicts((judged, label) for _, judged, label in labelled) if labelled else None,
            question=datasets.list_cases(db, run.version.id, 0, 1)[0].question if run.kind == "grade" else None,
            latency=answers.compute_latency(db, run.id) if has_latency else None,
            first_token=answers.compute_latency(db, run.id, "first_token_seconds") if has_target else None,
            target_cost=_load_target_cost(db, run) if has_target or "cost" in columns else None,
            judge_spending=results.compute_spending(db, run.id, "judge"),
        )

    return await context.store.read(read_summary)


def _load_target_cost(db: Any, run: StoredRun) -> float | None:
    target_spending = results.compute_spending(db, run.id, "target")
    return target_spending.cost if target_spending.usage.input_tokens else answers.sum_reported_cost(db, run.id)


def _mark_if_interrupted(context: Context, run: StoredRun) -> StoredRun:
    is_abandoned = run.status in ACTIVE_STATUSES and not _is_locked(get_run_lock(context, run.id))
    return replace(run, status=RunStatus.INTERRUPTED) if is_abandoned else run


def _is_locked(lock: FileLock) -> bool:
    try:
        with lock.acquire(blocking=False):
            return False
    except Timeout:
        return True
