"""Decide the verdict on a monitor's run, from its own counts and those of earlier periods."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bot.operations.monitors.assessment import Assessment, assess_period, update_incident
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.checks import Check
from evaluators.statistics.drift import detect_drift
from evaluators.verdicts.decision import MAX_UNGRADED_SHARE, find_violations
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.results import LEANS_PASSED, CheckResults
from evaluators.verdicts.verdict import Baseline, CheckVerdict, IncomparableReason
from storage import codec, comparisons, monitors, run_results, runs, suites
from storage.comparisons import TrendPoint
from storage.monitors import Period
from storage.runs import StoredRun

# A period is incomplete if the share of answers that a check applies to falls below this part of the baseline's share.
MIN_COVERAGE_RATIO = 0.5


def store_monitor_verdict(db: Any, run: StoredRun) -> None:
    """Compare the finished run with earlier periods, and store its verdict and counts.

    It reads no later period and writes no other, so it can be called again after a review.
    """
    checks, rules = run.request.checks, suites.get_suite(db, run.suite_id or 0).rules
    retrieval_checks = [name for name, check in checks.items() if "retrieved" in check.needs]
    monitors.exclude_rows_without_retrieval(db, run.id, retrieval_checks)
    policies, current = run_results.load_policies(db, run, rules), run_results.load_run(db, run)
    alerting_count = sum(policy.alert for policy in policies.values())
    decide_check = partial(_decide_check, db, run, accepted_run=rules.baseline_from, check_count=alerting_count)
    verdicts = [decide_check(check, current.checks[name], policies[name]) for name, check in checks.items()]
    # The volume is the monitor's, so only one check reports it.
    index = next((index for index, verdict in enumerate(verdicts) if verdict.can_alert), 0)
    violations = replace(verdicts[index].violations, expected_volume=monitors.get_expected_volume(db, run))
    verdicts[index] = replace(verdicts[index], violations=violations)
    comparisons.save_comparisons(db, run.id, verdicts)


async def load_monitor_trend(context: Context, run: StoredRun, check: Check, limit: int) -> list[TrendPoint]:
    """Return the check's pass rates up to this run, oldest first. They are kept when their runs are deleted."""
    stored_periods = await context.store.read(monitors.load_periods, run.suite_id or 0, check.id, run.id)
    periods = _exclude_estimated([period for period in stored_periods if period.is_whole][-limit:])
    return [TrendPoint(period.run, period.created_at, period.worst_rate) for period in periods]


def _decide_check(
    db: Any, run: StoredRun, check: Check, results: CheckResults, policy: Policy, accepted_run: int, check_count: int
) -> CheckVerdict:
    """Return the check's verdict, and store its counts unless the run is a trial."""
    current, history, obstacle = _load_history(db, run, check, results, accepted_run)
    assessment = assess_period(history, current, check_count)
    counts, baseline = results.counts, assessment.baseline
    obstacle = obstacle or (None if baseline else "first")

    # A strict check that failed in its first period has no baseline, so it is compared with one without failures.
    is_down_without_baseline = bool(obstacle == "first" and history and history[-1].incident.down_since)
    is_strict_tested = policy.alert and (obstacle in (None, "new_check") or is_down_without_baseline)
    strict_rows = _find_strict_failures(results, policy, baseline) if is_strict_tested else []
    if strict_rows or is_down_without_baseline:
        obstacle, assessment = None, assessment._replace(status="regressed" if strict_rows else "unchanged")

    unanswered_count, is_chronic = _count_unanswered(results)
    if usual_coverage := _find_collapsed_coverage(baseline, current):
        unanswered_count, is_chronic = counts.ungraded + counts.not_applicable, False
        parameters = {"check": check.name, "count": counts.applicable, "rows": run.version.case_count}
        runs.add_warnings(db, run.id, [Notice("monitor.seldom_applies", usual=usual_coverage, **parameters)])
    if unanswered_count and assessment.status != "regressed":
        obstacle = "incomplete"
    current = replace(current, is_whole=is_chronic or not unanswered_count)
    if obstacle and not current.is_whole:
        assessment = assessment._replace(status="not_comparable")

    if not (run.request.trial or monitors.is_counted_by_other_run(db, run)):
        if policy.alert:
            current = replace(current, incident=update_incident(history, current, assessment))
        monitors.save_period(db, run, check.id, current)
    violations = find_violations(results, policy)
    violations = replace(violations, strict=strict_rows, unanswered=unanswered_count, is_chronic=is_chronic)
    verdict = _build_verdict(check, results, policy, assessment, obstacle)
    return replace(verdict, violations=violations, incident=current.incident)


def _load_history(
    db: Any, run: StoredRun, check: Check, results: CheckResults, accepted_run: int
) -> tuple[Period, list[Period], IncomparableReason | None]:
    """Return the run's period, the same judge's earlier periods from `accepted_run` on, and why none is comparable."""
    stored_periods = monitors.load_periods(db, run.suite_id or 0, check.id, run.id)
    if accepted_run >= run.id:
        # Accepting this run or a later one does not change what this one was compared with.
        accepted_run = stored_periods[-1].baseline_from if stored_periods else 0
    current = Period(
        run=run.id,
        judge=codec.encode_json(sorted(results.judges, key=str)),
        created_at=run.created_at,
        passed=results.counts.passed,
        graded=results.counts.graded,
        undecided=results.counts.undecided,
        estimated_passed=sum(result.rank >= LEANS_PASSED for result in results.cases.values()),
        ungraded=results.counts.ungraded,
        not_applicable=results.counts.not_applicable,
        baseline_from=accepted_run,
    )
    earlier_periods = [period for period in stored_periods if period.run < run.id]
    history = [period for period in earlier_periods if period.run >= accepted_run]
    if not current.graded:
        return current, history, "no_cases"
    if not earlier_periods:
        return current, [], "new_check" if monitors.has_periods(db, run.suite_id or 0, run.id) else None
    history = [period for period in history if period.judge == current.judge]
    return current, history, None if history else "other_judge"


def _count_unanswered(results: CheckResults) -> tuple[int, bool]:
    """Return the ungraded count, or 0 if it is within `MAX_UNGRADED_SHARE`, and whether the excess is chronic."""
    counts, limit = results.counts, MAX_UNGRADED_SHARE * results.counts.applicable
    if counts.ungraded <= limit:
        return 0, False
    # Rows that the check cannot grade may recur indefinitely, and must not prevent a baseline.
    return counts.ungraded, counts.graded > 0 and results.error_count <= limit


def _build_verdict(
    check: Check, results: CheckResults, policy: Policy, assessment: Assessment, obstacle: IncomparableReason | None
) -> CheckVerdict:
    counts, baseline = results.counts, assessment.baseline
    periods = _exclude_estimated(baseline)
    graded_before = sum(period.graded for period in periods)
    return CheckVerdict(
        check.name,
        check.id,
        policy.alert,
        status="not_comparable" if obstacle else assessment.status,
        why=obstacle,
        pass_rate=counts.worst_rate if counts.graded else None,
        p_value=assessment.p_value,
        compared=counts.graded if baseline else 0,
        before=sum(period.passed for period in periods) / graded_before if graded_before else None,
        after=counts.passed / counts.graded if counts.graded else None,
        undecided_before=sum(period.undecided or 0 for period in periods) / (graded_before or 1),
        baseline=Baseline(len(baseline), [period.run for period in baseline]),
    )


def _find_strict_failures(check_results: CheckResults, policy: Policy, baseline: Sequence[Period]) -> list[int]:
    """Return the rows of a strict check whose outcome is worse than any in `baseline`.

    No case repeats in sampled traffic, so a failure is new only if the baseline has none at all.
    """
    if any(period.failed for period in baseline):
        return []
    new_outcomes = ("failed", "undecided") if all(period.undecided == 0 for period in baseline) else ("failed",)
    cases = check_results.cases.items()
    return sorted(case.row for case_id, case in cases if case.outcome in new_outcomes and policy.is_strict_on(case_id))


def _find_collapsed_coverage(baseline: Sequence[Period], current: Period) -> float | None:
    """Return the share of the baseline's answers that the check applied to, if the current share is far below it."""
    drift = detect_drift([period.coverage for period in baseline], current.coverage)
    has_collapsed = drift.status == "regressed" and (drift.after or 0) < MIN_COVERAGE_RATIO * (drift.before or 0)
    return drift.before if has_collapsed else None


def _exclude_estimated(periods: Sequence[Period]) -> Sequence[Period]:
    """Leave out the periods whose undecided count is unknown, if others have such rows. Their rates are inflated."""
    if any(period.undecided for period in periods):
        return [period for period in periods if period.has_metric("passed")]
    return periods
