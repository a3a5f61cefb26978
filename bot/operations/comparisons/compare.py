"""Compare two runs case by case, such as two targets on one dataset."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import load_graded_row, summarise_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.verdicts.alignment import BaselineAlignment
from evaluators.verdicts.decision import decide_verdict
from evaluators.verdicts.results import RunResults
from evaluators.verdicts.verdict import CheckVerdict, RunVerdict
from storage import results, run_results
from storage.results import GradedRow

# In display order. "unjudged" is a changed answer without comparable grades in both runs.
ChangeKind = Literal["broke", "mixed", "fixed", "one_answer", "reworded", "unjudged"]


class RowChange(NamedTuple):
    """The kind of change of one case, and its row number in each run."""

    kind: ChangeKind
    before: int
    after: int


class ChangedRow(NamedTuple):
    change: RowChange
    before: GradedRow
    after: GradedRow


@dataclass(frozen=True)
class RunComparison:
    before: RunReport
    after: RunReport
    verdict: RunVerdict
    # Verdicts of the shared checks. If there are none, a single verdict that reports this.
    comparisons: dict[str, CheckVerdict]
    changes: list[RowChange]

    @property
    def has_two_targets(self) -> bool:
        first, second = self.before.run.request.target, self.after.run.request.target
        return bool(first and second and first != second)


@operation(Permission.READ)
async def compare_runs(context: Context, before_run_id: int, after_run_id: int) -> RunComparison:
    """Return the verdict on `after_run_id`, with `before_run_id` as its baseline."""
    before, after = (await summarise_run(context, before_run_id), await summarise_run(context, after_run_id))
    checks, read = after.run.request.checks, context.store.read
    # A run without an id cannot open an incident.
    current = replace(await read(run_results.load_run, after.run), run_id=None, created_at=None)
    baseline = await read(run_results.load_run, before.run)
    policy = await read(run_results.load_policies, after.run, None)
    verdict = await context.services.compute(decide_verdict, current, [baseline], policy)
    shared_names = [name for name, check in checks.items() if before.run.request.find_check_name(check)]
    shared_verdicts = {name: verdict.checks[name] for name in shared_names or list(checks)[:1]}
    row_pairs = await read(results.list_paired_rows, before.run, after.run)
    changes = await context.services.compute(_classify_changes, row_pairs, current, baseline, shared_verdicts)
    return RunComparison(before, after, verdict, shared_verdicts, changes)


@operation(Permission.READ)
async def load_changed_rows(context: Context, comparison: RunComparison, start: int, count: int) -> list[ChangedRow]:
    rows = []
    for change in comparison.changes[start : start + count]:
        before = await load_graded_row(context, comparison.before, change.before)
        rows.append(ChangedRow(change, before, await load_graded_row(context, comparison.after, change.after)))
    return rows


def _classify_changes(
    pairs: list[results.RowPair], current: RunResults, baseline: RunResults, verdicts: dict[str, CheckVerdict]
) -> list[RowChange]:
    broken_rows = {row for verdict in verdicts.values() for row in verdict.broke}
    fixed_rows = {row for verdict in verdicts.values() for row in verdict.fixed}
    alignments = [BaselineAlignment(name, current, [baseline]) for name in verdicts]
    compared_rows = {row for alignment in alignments for row in alignment.get_rows(alignment.graded_ranks)}
    changes = []
    for old_row, row, had_answer, has_answer, differs in pairs:
        conditions: dict[ChangeKind, bool] = {
            "mixed": row in broken_rows and row in fixed_rows,
            "broke": row in broken_rows,
            "fixed": row in fixed_rows,
            "one_answer": had_answer != has_answer,
            "reworded": differs and row in compared_rows,
            "unjudged": differs,
        }
        if kind := next((kind for kind, applies in conditions.items() if applies), None):
            changes.append(RowChange(kind, old_row, row))
    return sorted(changes, key=lambda change: get_args(ChangeKind).index(change.kind))
