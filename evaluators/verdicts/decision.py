"""Decide whether a run passed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evaluators.statistics.confirmation import ERROR_RANK, RecheckPlanner
from evaluators.statistics.regression import find_lost_rank
from evaluators.verdicts.alignment import BaselineAlignment
from evaluators.verdicts.comparison import compare_check
from evaluators.verdicts.evidence import Evidence
from evaluators.verdicts.incidents import update_incident
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.results import PASSED, CheckResults, RunResults
from evaluators.verdicts.verdict import CheckVerdict, Proof, RunVerdict, Violations

# With more than this share of its rows ungraded, a run cannot be "unchanged".
MAX_UNGRADED_SHARE = 0.1
# With more than this share ungraded, it is an outage, and the ungraded cases are not rechecked.
OUTAGE_SHARE = 0.5


def decide_verdict(
    current: RunResults,
    baseline: Sequence[RunResults] | None,
    policy: Mapping[str, Policy],
    evidence: Evidence | None = None,
) -> RunVerdict:
    """Return the verdict on `current` under each check in `policy`.

    `baseline` is oldest first. It is empty for a suite's first run, and None where only the minimums and the must-pass
    cases are to be judged. With the same `evidence`, a passed row that gets any other outcome, or goes missing, never
    turns a verdict that did not pass into one that does.
    """
    if baseline is None:
        return RunVerdict({name: _decide_without_baseline(current, name, policy[name]) for name in policy})
    evidence = evidence or Evidence()
    alignments = [BaselineAlignment(name, current, baseline) for name in policy]
    planners = build_recheck_planners(alignments, policy, evidence)
    dropped_checks = find_dropped_checks(current, baseline)
    # A check that keeps its name with other options is not missing. It is graded differently.
    edited_checks = {name for name in current.check_ids if baseline and not baseline[-1].find_check(name, current)}
    absent_checks = [name for name in dropped_checks if name not in edited_checks]
    missing_checks = [name for name in absent_checks if baseline[-1].check_ids[name] not in evidence.removed_checks]
    means = {alignment.name: change for alignment in alignments if (change := alignment.compute_mean_change())}
    verdicts = {}
    for alignment in alignments:
        name, reason = alignment.name, alignment.incomparable_reason
        verdict = replace(
            _decide_without_baseline(current, name, policy[name]),
            # An added check cannot hide a regression. One that replaces another check can.
            why="new_check" if reason == "no_evaluator" and not dropped_checks else reason,
            baseline=alignment.summarize_baseline(),
            left_out=alignment.excluded_counts,
            means=means,
        )
        if not reason:
            earlier_proofs = _find_valid_proofs(alignment, evidence)
            verdict = compare_check(verdict, alignment, planners[name], evidence.rechecks.get(name), earlier_proofs)
        verdict = _apply_strictness(verdict, alignment, policy[name])
        verdict = _apply_completeness(verdict, alignment, evidence, missing_checks)
        if verdict.can_alert:
            verdict = update_incident(verdict, alignment, evidence.incidents.get(name), planners[name].check_count)
        verdicts[name] = verdict
    return RunVerdict(verdicts)


def build_recheck_planners(
    alignments: Sequence[BaselineAlignment], policy: Mapping[str, Policy], evidence: Evidence
) -> dict[str, RecheckPlanner[str]]:
    """Return each check's planner, from which a caller that has a target gets the rechecks to make."""
    # Bonferroni correction. It depends only on the baseline, so one check's failure cannot weaken another's test.
    alerting = [alignment for alignment in alignments if policy[alignment.name].alert]
    noisy_checks = {alignment.name for alignment in alerting if alignment.has_baseline_failures}
    planners = {}
    for alignment in alignments:
        name, counts = alignment.name, alignment.results.counts
        is_outage = counts.ungraded > max(1, OUTAGE_SHARE * (counts.graded + counts.ungraded))
        ranks = alignment.graded_ranks if is_outage else alignment.ranks
        known_broken = {proof.case for proof in _find_valid_proofs(alignment, evidence)}
        planners[name] = RecheckPlanner(
            alignment.history, ranks, alignment.groups, len(noisy_checks | {name}), known_broken, evidence.max_proofs
        )
    return planners


def find_dropped_checks(current: RunResults, baseline: Sequence[RunResults]) -> list[str]:
    if not baseline:
        return []
    retained = {baseline[-1].find_check(name, current) for name in current.check_ids}
    return [name for name in baseline[-1].check_ids if name not in retained]


def find_violations(results: CheckResults, policy: Policy) -> Violations:
    """Return the violations of the minimum and of the must-pass cases, which need no baseline."""
    must_pass = [results.cases[case] for case in policy.must_pass if case in results.cases]
    minimum, counts = policy.min_pass_rate, results.counts
    return Violations(
        must_pass=sorted(result.row for result in must_pass if result.outcome not in ("passed", "not_applicable")),
        must_pass_missing=len(policy.must_pass) - len(must_pass),
        floor=minimum if minimum is not None and (counts.worst_rate < minimum or not counts.graded) else None,
    )


def _decide_without_baseline(current: RunResults, name: str, policy: Policy) -> CheckVerdict:
    results, check_id = current.checks[name], current.check_ids[name]
    pass_rate = results.counts.worst_rate if results.counts.graded else None
    violations = find_violations(results, policy)
    return CheckVerdict(name, check_id, policy.alert, why="no_suite", pass_rate=pass_rate, violations=violations)


def _find_valid_proofs(alignment: BaselineAlignment, evidence: Evidence) -> list[Proof]:
    """Return the open incident's proofs whose cases are unedited, and still worse than throughout the baseline."""
    incident, ranks = evidence.incidents.get(alignment.name), alignment.ranks
    proofs = [proof for proof in incident.verdict.proofs if proof.case in ranks] if incident else []
    return [
        replace(proof, row=alignment.results.cases[proof.case].row)
        for proof in proofs
        if find_lost_rank(alignment.case_histories[proof.case], ranks[proof.case]) is not None
    ]


def _apply_strictness(verdict: CheckVerdict, alignment: BaselineAlignment, policy: Policy) -> CheckVerdict:
    """Find the failures that are new. Under a strict policy each is a regression, even if a recheck passed."""
    if alignment.incomparable_reason in ("first", "other_judge"):
        return verdict
    ranks = {case: result.rank for case, result in alignment.results.cases.items()}
    failing = [case for case, rank in ranks.items() if ERROR_RANK < rank < PASSED]
    without_baseline = [case for case in failing if alignment.comparable_runs and case not in alignment.case_histories]
    newly_failing = (case for case in failing if ranks[case] < alignment.case_histories.get(case, [PASSED])[-1])
    verdict = replace(verdict, new_failures=alignment.get_rows(without_baseline))
    if not (rows := alignment.get_rows(filter(policy.is_strict_on, newly_failing))):
        return verdict
    return replace(
        verdict,
        status="regressed",
        violations=replace(verdict.violations, strict=rows),
        telling=sorted({*rows, *(verdict.telling if verdict.status == "regressed" else ())}),
        newly_broke=list(dict.fromkeys([*rows, *verdict.newly_broke])),
        is_too_few=False,
    )


def _apply_completeness(
    verdict: CheckVerdict, alignment: BaselineAlignment, evidence: Evidence, missing_checks: list[str]
) -> CheckVerdict:
    """Find the cases, checks and verdicts that the run lacks. Without them it cannot be called unchanged."""
    results, counts = alignment.results, alignment.results.counts
    max_ungraded = MAX_UNGRADED_SHARE * (counts.graded + counts.ungraded)
    settled_rows = {*verdict.asked_again.passed, *(proof.row for proof in verdict.proofs)}
    newly_ungraded_rows = alignment.get_rows(case for case, rank in alignment.ranks.items() if rank == ERROR_RANK)
    proved_count = sum(proof.row in newly_ungraded_rows for proof in verdict.proofs)
    is_incomplete = counts.ungraded - proved_count > max_ungraded or not settled_rows.issuperset(newly_ungraded_rows)
    violations = replace(
        verdict.violations,
        lost=sum(case not in evidence.removed_cases for case in alignment.removed_cases),
        missing_checks=missing_checks,
        unanswered=counts.ungraded if is_incomplete else 0,
        is_chronic=is_incomplete and not newly_ungraded_rows and results.error_count <= max_ungraded,
    )
    verdict = replace(verdict, violations=violations)
    if verdict.status == "regressed" or not (is_incomplete or violations.lost or missing_checks):
        return verdict
    reason = "incomplete" if is_incomplete and verdict.why != "first" else verdict.why
    return replace(verdict, status="not_comparable", why=reason, is_too_few=False)
