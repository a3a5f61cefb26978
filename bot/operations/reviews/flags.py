"""Select and order the rows of a run that need human review."""

from collections.abc import Iterator, Sequence

from bot.operations.monitors.failures import interleave_group_rows, load_failure_groups, select_topic_examples
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import list_rows_with_outcome, load_graded_row
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from storage import results

PAGE_SIZE = 5
MAX_BROKEN_ROWS = 10
MAX_ROWS_PER_CHECK = 2
MAX_UNDECIDED_ROWS = 3
MAX_UNGRADED_ROWS = 2


@operation(Permission.READ)
async def list_flagged_rows(context: Context, summary: RunReport) -> list[int]:
    """Return the unreviewed rows that need review. With labels, those where the judge disagrees with the label."""
    undecided, failed = await context.store.read(results.list_undecided_and_failed_rows, summary.run.id)
    return await _order_flagged_rows(context, summary, undecided, failed)


async def _order_flagged_rows(
    context: Context, summary: RunReport, undecided: list[int], failed: list[int]
) -> list[int]:
    if summary.agreement:
        labelled = await context.store.read(results.list_labelled_verdicts, summary.run.id, summary.evaluator)
        rows = [row for row, judged, label in labelled if judged != label]
    else:
        grouped_rows = interleave_group_rows(await load_failure_groups(context, summary.run))
        rows = [*_iter_regressed_rows(summary), *undecided, *grouped_rows, *failed]
    return [row for row in dict.fromkeys(rows) if row not in summary.reviews]


@operation(Permission.READ)
async def select_initial_rows(context: Context, summary: RunReport, reported_run_id: int | None = None) -> list[int]:
    """Return the rows to show with the report. With `reported_run_id`, only the changes since that run."""
    undecided_and_failed = await context.store.read(results.list_undecided_and_failed_rows, summary.run.id)
    flagged_rows = await _order_flagged_rows(context, summary, *undecided_and_failed)
    regressed_rows = set(_iter_regressed_rows(summary, reported_run_id))
    undecided, failed = map(set, undecided_and_failed)
    selected = [row for row in flagged_rows if row in regressed_rows][:MAX_BROKEN_ROWS]
    failure_limit = max(0, PAGE_SIZE - len(selected))
    # The builtin judge can leave hundreds of rows undecided, which must not displace the failures.
    undecided -= {*selected, *summary.get_changed_rows("broke")}
    selected += [row for row in flagged_rows if row in undecided][:MAX_UNDECIDED_ROWS]
    has_baseline = any(verdict.baseline.size for verdict in summary.comparisons.values())
    shows_failures = reported_run_id is None or not has_baseline
    if summary.run.is_traffic:
        by_topic = select_topic_examples(await load_failure_groups(context, summary.run), summary.reviews)
        selected, shows_failures = selected + by_topic, True
    elif shows_failures:
        failures = [row for row in flagged_rows if (summary.agreement or row in failed) and row not in selected]
        selected += failures[:failure_limit]
    if len(summary.tallies) > 1 and not summary.agreement:
        selected += await _select_for_unshown_checks(context, summary, selected, shows_failures)
    has_errors = any(tally.ungraded > tally.pending for tally in summary.tallies.values())
    error_rows = await list_rows_with_outcome(context, summary, "ungraded", MAX_UNGRADED_ROWS) if has_errors else []
    return list(dict.fromkeys(selected + [graded.row.number for graded in error_rows]))


async def _select_for_unshown_checks(
    context: Context, summary: RunReport, shown_rows: list[int], include_all_checks: bool
) -> list[int]:
    """Return up to `MAX_ROWS_PER_CHECK` failures of each check that has none in `shown_rows`.

    Without `include_all_checks`, only for checks that are below their minimum pass rate.
    """
    extra_rows: list[int] = []
    for name, tally in summary.tallies.items():
        verdict = summary.comparisons.get(name)
        if tally.failed and (include_all_checks or (verdict and verdict.can_alert and verdict.violations.floor)):
            cases = (await context.store.read(results.get_case_results, summary.run, name)).values()
            failed_rows = [case.row for case in cases if case.outcome == "failed" and case.row not in summary.reviews]
            extra_rows += failed_rows[:MAX_ROWS_PER_CHECK] if {*shown_rows, *extra_rows}.isdisjoint(failed_rows) else []
    return extra_rows[:MAX_BROKEN_ROWS]


@operation(Permission.READ)
async def group_rows_by_check(context: Context, summary: RunReport, rows: Sequence[int]) -> dict[str | None, list[int]]:
    """Group `rows` by the check of their failed or undecided primary result. The rest are last, under None."""
    groups: dict[str | None, list[int]] = {}
    for row in rows:
        result = select_primary_result(summary, await load_graded_row(context, summary, row))
        groups.setdefault(result.evaluator if result.outcome in ("failed", "undecided") else None, []).append(row)
    return dict(sorted(groups.items(), key=lambda group: group[0] is None))


def _iter_regressed_rows(summary: RunReport, reported_run_id: int | None = None) -> Iterator[int]:
    """Yield the rows that broke or violate must-pass, except those of an incident that was already reported."""
    for verdict in summary.alerting_verdicts:
        is_reported = reported_run_id and verdict.incident.down_since and verdict.incident.down_since <= reported_run_id
        yield from (proof.row for proof in verdict.proofs if not reported_run_id or (proof.run or 0) > reported_run_id)
        yield from verdict.violations.must_pass + verdict.newly_broke + ([] if is_reported else verdict.broke)
        yield from verdict.new_failures


@operation(Permission.READ)
async def load_initial_rows(context: Context, summary: RunReport) -> list[results.GradedRow]:
    return [await load_graded_row(context, summary, row) for row in await select_initial_rows(context, summary)]


def select_primary_result(summary: RunReport, graded: results.GradedRow) -> results.StoredResult:
    """Return the result to show first for a row. In order of priority: broken, reviewed, failed, undecided."""
    number, verdict = graded.row.number, summary.get_row_comparison(graded.row.number)
    flagging_check = verdict.evaluator if verdict and number in verdict.flagged_rows else None

    def get_priority(result: results.StoredResult) -> tuple[bool, ...]:
        is_reviewed = bool(summary.get_row_reviews(number, result.evaluator))
        outcome = result.outcome
        outcome_priority = outcome == "failed", outcome == "undecided", result.grade.applies, outcome != "ungraded"
        return result.evaluator == flagging_check, is_reviewed, *outcome_priority

    return max(graded.results, key=get_priority)
