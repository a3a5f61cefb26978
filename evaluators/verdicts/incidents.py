"""Track a check's incident from the run that regressed until the run that recovers."""

from dataclasses import replace

from evaluators.statistics.confirmation import RecheckPlanner
from evaluators.verdicts.alignment import BaselineAlignment
from evaluators.verdicts.evidence import OpenIncident
from evaluators.verdicts.results import FAILED, LEANS_FAILED, PASSED
from evaluators.verdicts.verdict import CheckVerdict, Incident, Proof

# An incident stays open while more than this share of its broken cases still fail.
MAX_FAILING_SHARE = 0.25


def update_incident(
    verdict: CheckVerdict, alignment: BaselineAlignment, open_incident: OpenIncident | None, check_count: int
) -> CheckVerdict:
    """Return `verdict` with its incident opened, continued or closed."""
    run, cases, is_regressed = alignment.current, alignment.results.cases, verdict.status == "regressed"
    evidence_rows = set(verdict.telling if is_regressed else ())
    broken = [case for case, result in cases.items() if result.row in evidence_rows and _can_recover(alignment, case)]
    if not open_incident:
        opened = Incident(down_since=run.run_id, down_at=run.created_at, lowest=run.run_id, down_cases=broken)
        return replace(verdict, incident=opened) if is_regressed else verdict

    earlier, previous = open_incident.verdict, open_incident.verdict.incident
    # A removed case is ignored. An edited or ungraded case must pass to count as recovered.
    applicable = [case for case in previous.down_cases if case in cases and cases[case].applies]
    tracked_cases = [case for case in applicable if _can_recover(alignment, case)]
    recovered = [case for case in tracked_cases if _has_recovered(alignment, case)]
    failing_count = len(tracked_cases) - len(recovered)
    # A strict check that regressed in its first run has no baseline.
    never_had_baseline = earlier.check_id == verdict.check_id and not (earlier.baseline.size or verdict.baseline.size)
    is_strict_recovery = never_had_baseline and earlier.violations.strict and not verdict.alerts
    is_stable = verdict.status in ("unchanged", "improved") or is_strict_recovery
    # One run can miss a real regression. That run is not a recovery, and must not join the baseline.
    if is_stable and failing_count <= MAX_FAILING_SHARE * len(tracked_cases):
        closed = Incident(
            watched=len(tracked_cases),
            still_failing=failing_count,
            recovered=bool(tracked_cases),
            was_down_since=previous.down_since,
            passing_again=alignment.get_rows(recovered),
        )
        return replace(verdict, incident=closed)

    fell_further = is_regressed and _has_regressed_further(verdict, alignment, open_incident, check_count)
    incident = replace(
        previous,
        lowest=run.run_id if fell_further else previous.lowest,
        down_cases=list(dict.fromkeys([*previous.down_cases, *broken])),
        watched=len(tracked_cases),
        still_failing=failing_count,
        fell_further=fell_further,
    )
    known_rows = set(alignment.get_rows(tracked_cases))
    newly_broke = [row for row in verdict.newly_broke if row not in known_rows]
    proofs = [_backdate_proof(proof, open_incident) for proof in verdict.proofs]
    return replace(verdict, incident=incident, newly_broke=newly_broke, proofs=proofs)


def _backdate_proof(proof: Proof, open_incident: OpenIncident) -> Proof:
    """Attribute a new proof to the broad regression that included its case. That run is not in the baseline."""
    earlier, regressed_run = open_incident.verdict, open_incident.lowest_run
    is_new = all(proof.case != known.case for known in earlier.proofs)
    if regressed_run and is_new and earlier.has_more_than_proofs and proof.case in earlier.incident.down_cases:
        return replace(proof, run=regressed_run.run_id, label=regressed_run.label)
    return proof


def _can_recover(alignment: BaselineAlignment, case: str) -> bool:
    """Return False for a case that fails throughout the baseline, which has no pass to return to."""
    return max(alignment.case_histories.get(case, [PASSED])) > FAILED


def _has_recovered(alignment: BaselineAlignment, case: str) -> bool:
    """Return whether the case is back at its best rank in the baseline, or at one that it never fell below."""
    case_history, rank = alignment.case_histories.get(case, [PASSED]), alignment.results.cases[case].rank
    return rank >= max(case_history) or rank >= min(case_history) > LEANS_FAILED


def _has_regressed_further(
    verdict: CheckVerdict, alignment: BaselineAlignment, open_incident: OpenIncident, check_count: int
) -> bool:
    earlier, cases = open_incident.verdict, alignment.results.cases
    # A proof for a case of a known broad regression is not new. One for a case that had been fixed is.
    known_cases = {proof.case for proof in earlier.proofs}
    if earlier.has_more_than_proofs or earlier.violations.strict or not known_cases:
        known_cases.update(earlier.incident.down_cases)
    reported_rows = {*verdict.violations.strict, *(proof.row for proof in verdict.proofs)}
    if reported_rows - {cases[case].row for case in known_cases if case in cases}:
        return True
    if not (verdict.has_more_than_proofs and open_incident.lowest_run):
        return False
    against_lowest = replace(alignment, baseline=[open_incident.lowest_run])
    planner = RecheckPlanner(against_lowest.history, against_lowest.graded_ranks, against_lowest.groups, check_count)
    return planner.build_confirmation(None).has_fallen
