"""Finish a run, and store its verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bot.operations.comparisons.inputs import VerdictInputs, find_last_good_rows, load_verdict_inputs
from bot.operations.comparisons.rechecks import RecheckGatherer, StoredRechecks, get_question_limit, load_rechecks
from bot.operations.monitors.drift import store_monitor_verdict
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.grading import add_warning
from bot.operations.runs.history import summarise_run
from bot.operations.runs.runner import execute_run, mark_run_stopped, needs_verdict
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.errors import to_notice
from bot.operations.runtime.events import write_with_event
from evaluators.datasets.saved_runs import SavedRun
from evaluators.verdicts.alignment import BaselineAlignment
from evaluators.verdicts.decision import build_recheck_planners, decide_verdict, find_dropped_checks
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.verdict import CheckVerdict, RunVerdict
from storage import answers, comparisons, run_results
from storage.events import Event, add_event
from storage.runs import StoredRun


@operation(Permission.WRITE)
async def run_and_compare(context: Context, run_id: int, exports: Sequence[SavedRun] = ()) -> RunReport:
    """Grade what is left of the run, then compare it with the `exports`, or else with its suite's baseline."""
    summary = await execute_run(context, run_id)
    if summary.comparisons or not needs_verdict(summary.run, summary.run.status):
        return summary
    if summary.run.suite or exports:
        return await compare_with_baseline(context, summary, exports)
    verdicts = await context.store.read(_list_requirement_verdicts, summary.run)
    await write_with_event(context, Event("run_finished", run_id), comparisons.save_comparisons, run_id, verdicts)
    return await summarise_run(context, run_id) if verdicts else summary


@operation(Permission.WRITE)
async def grade_or_stop(context: Context, run_id: int) -> RunReport:
    """Grade and compare the run. If that raises, store the error, or the run would be waiting indefinitely."""
    try:
        return await run_and_compare(context, run_id)
    except Exception as error:
        await mark_run_stopped(context, run_id, to_notice(error))
        return await summarise_run(context, run_id)


async def compare_with_baseline(context: Context, summary: RunReport, exports: Sequence[SavedRun] = ()) -> RunReport:
    """Gather any rechecks, store the finished run's verdict, and return its summary with that."""
    run = summary.run
    event = Event("verdict_changed" if summary.comparisons else "run_finished", run.id)
    if run.is_traffic:
        await write_with_event(context, event, store_monitor_verdict, run)
        return await summarise_run(context, run.id)
    inputs = await load_verdict_inputs(context, run, exports, {})
    rechecks = await _gather_rechecks(context, summary, inputs, exports) if _can_recheck(context, run) else None
    verdicts = await _decide_check_verdicts(context, run, inputs, rechecks)
    is_reported = any(verdict.why == "no_evaluator" or verdict.violations.missing_checks for verdict in verdicts)
    if not is_reported and (dropped_checks := find_dropped_checks(inputs.current, inputs.baseline)):
        await add_warning(context, run, "change.dropped", checks=", ".join(sorted(dropped_checks)))
    await write_with_event(context, event, comparisons.save_comparisons, run.id, verdicts)
    return await summarise_run(context, run.id)


async def refresh_verdict(context: Context, run_id: int) -> bool:
    """Recompute a run's verdict after a review, using its stored rechecks. Return whether the verdict changed."""
    summary = await summarise_run(context.as_operator(), run_id)
    run, stored_verdicts = summary.run, summary.comparisons
    # The files of an exported baseline are not kept. A suite's run without a verdict is still being decided.
    is_exported = any(verdict.baseline.is_exported for verdict in stored_verdicts.values())
    if not needs_verdict(run, run.status) or is_exported or (run.suite and not stored_verdicts):
        return False
    if not run.suite:
        verdicts = await context.store.read(_list_requirement_verdicts, run)
    elif not run.is_traffic:
        inputs = await load_verdict_inputs(context, run, (), stored_verdicts)
        alerting_checks = [name for name, policy in inputs.policy.items() if policy.alert]
        rechecks = await context.store.read(load_rechecks, run, alerting_checks) if _can_recheck(context, run) else None
        verdicts = await _decide_check_verdicts(context, run, inputs, rechecks)
        verdicts = [_copy_provenance(verdict, stored_verdicts[verdict.evaluator]) for verdict in verdicts]

    def store_verdicts(db: Any) -> bool:
        if run.is_traffic:
            store_monitor_verdict(db, run)
        else:
            comparisons.save_comparisons(db, run_id, verdicts)
        if has_changed := comparisons.load_comparisons(db, run_id) != stored_verdicts:
            add_event(db, Event("verdict_changed", run_id))
        return has_changed

    return await context.store.write(store_verdicts)


def decide_requirements(db: Any, run: StoredRun, policy: dict[str, Policy]) -> RunVerdict:
    """Return the verdict on the run's minimums and must-pass cases alone."""
    with_cases = any(check_policy.must_pass for check_policy in policy.values())
    is_required = with_cases or any(check_policy.min_pass_rate is not None for check_policy in policy.values())
    return decide_verdict(run_results.load_run(db, run, with_cases), None, policy) if is_required else RunVerdict({})


def _list_requirement_verdicts(db: Any, run: StoredRun) -> list[CheckVerdict]:
    """Return the verdicts to store for a run that has no baseline: none, unless it has alerts."""
    verdict = decide_requirements(db, run, run_results.load_policies(db, run, None))
    return list(verdict.checks.values()) if verdict.alerts else []


def _copy_provenance(verdict: CheckVerdict, stored: CheckVerdict) -> CheckVerdict:
    """Copy from `stored` the fields that a review cannot change: `judged_otherwise` and `was_cut_short`."""
    baseline = replace(verdict.baseline, judged_otherwise=stored.baseline.judged_otherwise)
    asked_again = replace(verdict.asked_again, was_cut_short=stored.asked_again.was_cut_short)
    return replace(verdict, baseline=baseline, asked_again=asked_again)


def _can_recheck(context: Context, run: StoredRun) -> bool:
    return bool(run.request.target and get_question_limit(context, run.version.case_count))


async def _gather_rechecks(
    context: Context, summary: RunReport, inputs: VerdictInputs, exports: Sequence[SavedRun]
) -> StoredRechecks:
    """Recheck for the checks that can alert and can be compared."""
    alignments = [BaselineAlignment(name, inputs.current, inputs.baseline) for name in inputs.policy]
    all_planners = await context.services.compute(build_recheck_planners, alignments, inputs.policy, inputs.evidence)
    planners, last_good_rows = {}, {}
    for alignment in alignments:
        if inputs.policy[name := alignment.name].alert and not alignment.incomparable_reason:
            planners[name] = all_planners[name]
            last_good_rows[name] = await find_last_good_rows(context, summary.run, alignment, planners[name], exports)
    row_numbers = {case: result.row for case, result in alignments[0].results.cases.items()}
    return await RecheckGatherer(context, summary, row_numbers, last_good_rows).gather(planners)


async def _decide_check_verdicts(
    context: Context, run: StoredRun, inputs: VerdictInputs, rechecks: StoredRechecks | None
) -> list[CheckVerdict]:
    """Return each check's verdict, with the details that only a stored run has."""
    evidence = replace(inputs.evidence, rechecks=rechecks.by_check if rechecks else {})
    verdict = await context.services.compute(decide_verdict, inputs.current, inputs.baseline, inputs.policy, evidence)
    pinned = await context.services.compute(_compare_with_pinned, inputs)
    causes = await context.store.read(answers.get_causes_by_row, run.id)
    return [
        replace(
            check_verdict,
            causes=dict(Counter(causes[row] for row in check_verdict.broke if row in causes).most_common()),
            pinned=pinned.get(name),
            confirmed_by=rechecks.fresh_run_ids[0] if rechecks and check_verdict.asked_again.fresh_runs else None,
            asked_again=replace(check_verdict.asked_again, questions=rechecks.question_count if rechecks else 0),
        )
        for name, check_verdict in verdict.checks.items()
    ]


def _compare_with_pinned(inputs: VerdictInputs) -> dict[str, dict[str, object]]:
    if not inputs.pinned:
        return {}
    policy = {name: Policy(strict=False) for name in inputs.policy}
    drifts: dict[str, dict[str, object]] = {}
    for name, verdict in decide_verdict(inputs.current, [inputs.pinned], policy).checks.items():
        # Cases may have been added or removed since. Drift is measured on the shared ones.
        status = "unchanged" if verdict.status == "not_comparable" and verdict.compared else verdict.status
        changes = {"before": verdict.before, "after": verdict.after, "broke": len(verdict.broke)}
        drifts[name] = {"run": inputs.pinned.run_id, "status": status, **changes, "fixed": len(verdict.fixed)}
    return drifts
