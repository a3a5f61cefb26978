"""Load the arguments of `decide_verdict` for a stored run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from bot.operations.comparisons.rechecks import get_max_proofs, recheck_rows
from bot.operations.runs.grading import load_run_evaluators
from bot.operations.runtime.context import Context
from evaluators.core.cases import Answer, Row
from evaluators.core.evaluator import Evaluator
from evaluators.datasets.saved_runs import SavedRun
from evaluators.errors import InputError
from evaluators.statistics.confirmation import RecheckPlanner
from evaluators.verdicts.alignment import BaselineAlignment
from evaluators.verdicts.conversion import build_baseline_results
from evaluators.verdicts.decision import find_dropped_checks
from evaluators.verdicts.evidence import Evidence, OpenIncident
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.results import RunResults
from evaluators.verdicts.verdict import CheckVerdict
from evaluators.version import VERSION
from storage import comparisons, results, run_results, runs, suites
from storage.runs import StoredRun
from storage.scope import UNRESTRICTED_SCOPE
from storage.suites import Suite

type StoredVerdicts = Mapping[str, CheckVerdict]


class VerdictInputs(NamedTuple):
    current: RunResults
    baseline: Sequence[RunResults]
    policy: Mapping[str, Policy]
    evidence: Evidence
    pinned: RunResults | None = None


async def load_verdict_inputs(
    context: Context, run: StoredRun, exports: Sequence[SavedRun], stored_verdicts: StoredVerdicts
) -> VerdictInputs:
    """Return the inputs for `run`, without rechecks. The baseline is `exports`, or else the suite's.

    With `stored_verdicts`, reuse the baseline and the incidents on which those were decided.
    """
    inputs = await context.store.read(_read_inputs, run, exports, stored_verdicts)
    baseline = [await _regrade_outdated_cases(context, run, inputs.current, earlier) for earlier in inputs.baseline]
    evidence = replace(inputs.evidence, max_proofs=get_max_proofs(context, run.version.case_count))
    return inputs._replace(baseline=baseline, evidence=evidence)


def _read_inputs(db: Any, run: StoredRun, exports: Sequence[SavedRun], stored: StoredVerdicts) -> VerdictInputs:
    suite = suites.get_suite(db, run.suite_id) if run.suite_id else None
    current, policy = run_results.load_run(db, run), run_results.load_policies(db, run, suite.rules if suite else None)
    if exports or not suite:

        def get_answer(row_number: int) -> Answer:
            return _load_row(db, run, row_number).answer

        baseline = [build_baseline_results(export.rows, export.checks, current, get_answer) for export in exports]
        return VerdictInputs(current, baseline, policy, Evidence())

    runs_by_check = {}
    for name, check in run.request.checks.items():
        if stored and (run_ids := stored[name].baseline.runs):
            runs_by_check[name] = [earlier_run for run_id in run_ids if (earlier_run := _find_run(db, run_id))]
        else:
            runs_by_check[name] = comparisons.select_baseline_runs(db, suite, check, run.request.target, run.id)
    baseline = run_results.load_baseline(db, run, runs_by_check)
    optional_checks = {
        check.id
        for earlier_runs in runs_by_check.values()
        for earlier_run in earlier_runs
        for check in earlier_run.request.checks.values()
        if run.request.follows_definition or not check.alert or check.spec in suite.rules.removed_checks
    }
    incidents = {} if run.request.trial else _find_open_incidents(db, run, suite, current, baseline)
    if stored:
        # Accepting a later run overwrote the record of the earlier acceptance that closed these.
        incidents = {name: incidents[name] for name in incidents if _is_incident_continued(stored[name], run)}
    evidence = Evidence({}, incidents, set(suite.rules.removed_cases), optional_checks)
    return VerdictInputs(current, baseline, policy, evidence, _load_run_as_baseline(db, run, suite.rules.pinned))


async def find_last_good_rows(
    context: Context,
    run: StoredRun,
    alignment: BaselineAlignment,
    planner: RecheckPlanner[str],
    exports: Sequence[SavedRun],
) -> dict[str, Row]:
    """Return each suspect case's row with its last passing answer, if that is model-graded and unreviewed.

    `exports` are the baseline's files, if it was exported.
    """
    evaluator = (await _load_evaluators(context, run)).get(alignment.name) if planner.suspects else None
    if not (evaluator and evaluator.method.work == "chat"):
        return {}
    rows, newest_first = {}, list(zip(alignment.comparable_runs, alignment.unedited_results, strict=True))[::-1]
    for case, lowest_rank in planner.suspects.items():
        earlier_results, result = next(
            (comparable_run.run, cases[case])
            for comparable_run, cases in newest_first
            if case in cases and cases[case].rank >= lowest_rank
        )
        if result.is_reviewed:
            continue
        if earlier_run := await context.store.read(_find_run, earlier_results.run_id):
            answer = (await context.store.read(_load_row, earlier_run, result.row)).answer
        else:
            pairs = zip(exports, alignment.baseline, strict=True)
            export = next(export for export, baseline_run in pairs if baseline_run is earlier_results)
            answer = next(row.answer for row in export.rows if row.case.id == case)
        row = await context.store.read(_load_row, run, alignment.results.cases[case].row)
        rows[case] = row._replace(answer=answer)
    return rows


async def _regrade_outdated_cases(
    context: Context, run: StoredRun, current: RunResults, earlier_results: RunResults
) -> RunResults:
    """Regrade differing baseline rows from an older release, so that a changed default is not a regression."""
    earlier_run = await context.store.read(_find_run, earlier_results.run_id)
    if not earlier_run or earlier_run.request.gradebot_version == VERSION:
        return earlier_results
    checks = dict(earlier_results.checks)
    for name, evaluator in (await _load_evaluators(context, run)).items():
        if name not in checks or evaluator.method.judge or evaluator.method.sends_requests or evaluator.runs_code:
            continue
        cases, current_cases = dict(checks[name].cases), current.checks[name].cases
        rows = [
            await context.store.read(_load_row, earlier_run, result.row)
            for case, result in cases.items()
            if case in current_cases and result.outcome != current_cases[case].outcome and not result.is_reviewed
        ]
        regraded = await recheck_rows(context, run, rows, [name], query_target=False) if rows else None
        for case, by_check in (regraded or {}).items():
            if by_check[name].outcome != "ungraded":
                cases[case] = by_check[name]
        checks[name] = replace(checks[name], cases=cases)
    return replace(earlier_results, checks=checks)


async def _load_evaluators(context: Context, run: StoredRun) -> dict[str, Evaluator]:
    """Return the run's evaluators, or none if one of them can no longer be built."""
    with suppress(InputError):
        return await load_run_evaluators(context, run)
    return {}


def _find_run(db: Any, run_id: int | None) -> StoredRun | None:
    return runs.find_visible_run(db, UNRESTRICTED_SCOPE, run_id or 0)


def _load_row(db: Any, run: StoredRun, number: int) -> Row:
    return results.list_graded_rows(db, run, [], number - 1, 1)[0].row


def _find_open_incidents(
    db: Any, run: StoredRun, suite: Suite, current: RunResults, baseline: Sequence[RunResults]
) -> dict[str, OpenIncident]:
    """Return the open incident by check name. A check that replaces another inherits its incident."""
    incidents = {}
    for name, check in run.request.checks.items():
        is_new_check = BaselineAlignment(name, current, baseline).incomparable_reason == "no_evaluator"
        if is_new_check and find_dropped_checks(current, baseline):
            other_ids = set(current.check_ids.values()) - {check.id}
            all_verdicts = comparisons.load_previous_comparisons(db, run)
            previous_verdicts = [verdict for verdict in all_verdicts if verdict.check_id not in other_ids]
        else:
            previous_verdicts = comparisons.load_previous_comparisons(db, run, check)
        for verdict in reversed(previous_verdicts):
            down_since = verdict.incident.down_since
            if down_since and not down_since <= suite.rules.baseline_from < run.id:
                incidents[name] = OpenIncident(verdict, _load_run_as_baseline(db, run, verdict.incident.lowest))
    return incidents


def _is_incident_continued(verdict: CheckVerdict, run: StoredRun) -> bool:
    return bool(verdict.incident.was_down_since) or verdict.incident.down_since not in (None, run.id)


def _load_run_as_baseline(db: Any, run: StoredRun, other_id: int | None) -> RunResults | None:
    if other_id == run.id or not (other_run := _find_run(db, other_id)):
        return None
    return run_results.load_baseline(db, run, {name: [other_run] for name in run.request.checks})[0]
