"""Compare one check with its baseline, using any rechecks."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from evaluators.statistics.confirmation import ERROR_RANK, RecheckPlanner, Rechecks
from evaluators.statistics.regression import (
    ALPHA,
    compute_drop_p_value,
    compute_min_detectable_drop,
    detect_regression,
    find_changed_cases,
    is_flaky,
)
from evaluators.verdicts.alignment import BaselineAlignment
from evaluators.verdicts.results import LEANS_FAILED, LEANS_PASSED, PASSED
from evaluators.verdicts.verdict import CheckVerdict, Proof, RecheckSummary

# A net drop in this share of the cases, and in two or half of them, is too large to be called "no change".
LARGE_DROP_SHARE = 0.25


def compare_check(
    verdict: CheckVerdict,
    alignment: BaselineAlignment,
    planner: RecheckPlanner[str],
    rechecks: Rechecks[str] | None,
    earlier_proofs: Sequence[Proof],
) -> CheckVerdict:
    """Return `verdict` with its status and changed cases. `earlier_proofs` are still valid from earlier runs."""
    history, case_histories = alignment.history, alignment.case_histories
    ranks, groups = alignment.graded_ranks, alignment.groups
    # The report's test includes the cases that are known to be broken.
    regression = planner.regression
    if earlier_proofs:
        regression = detect_regression(history, ranks, groups, checks=planner.check_count)
    confirmation = planner.build_confirmation(rechecks)
    proofs = [*earlier_proofs, *(_build_proof(alignment, case, rechecks) for case in confirmation.proved if rechecks)]
    proved = {proof.case for proof in proofs}
    status = "regressed" if proofs else confirmation.status

    worse, better = find_changed_cases(history, ranks)
    fixed = [case for case in better if ranks[case] == PASSED]
    if confirmation.has_fallen and not worse:
        # These regressed in a run that was classed as noise, and so joined the baseline.
        worse = [case for case in planner.suspects if case in ranks]
    broke = {*worse, *proved}
    below_latest = [case for case, rank in ranks.items() if rank < case_histories[case][-1]]
    cleared = {*confirmation.flaky, *confirmation.doubted}
    below_minimum = [case for case in worse if ranks[case] < min(case_histories[case])]
    evidence_cases = set(proved)
    if confirmation.has_fallen or not proofs:
        candidates = below_minimum or worse or below_latest
        evidence_cases.update([case for case in candidates if case not in cleared] or candidates)
    flaky = {*confirmation.flaky, *(case for case, rank in ranks.items() if is_flaky([*case_histories[case], rank]))}
    compared = [case for case in case_histories if case in ranks or case in proved]
    unit_count = len({groups.get(case, case) for case in broke})
    fresh_runs = rechecks.fresh_runs if rechecks else []
    p_value = regression.p_value
    if fresh_runs:
        graded_runs = [{case: rank for case, rank in run.items() if rank != ERROR_RANK} for run in fresh_runs]
        p_value = compute_drop_p_value(history, [ranks, *graded_runs], groups)
    is_unchanged = status == "unchanged"
    # Rechecks settle the compared cases. They say nothing of the edited ones, which have no baseline.
    net_drop = max(0, len(worse) - len(fixed)) if rechecks is None else 0
    with_edited = net_drop + _count_edited_breaks(alignment), len(ranks) + alignment.excluded_counts.edited
    is_large_drop = _is_large_drop(net_drop, len(ranks)) or _is_large_drop(*with_edited)
    has_gain = any(rank > case_histories[case][-1] for case, rank in ranks.items())
    broken_rows, evidence_rows = alignment.get_rows(broke), alignment.get_rows(evidence_cases)
    # Suspects that were skipped because of `max_proofs` are reported only as broken cases.
    is_inconclusive = confirmation.is_incomplete or confirmation.seems_to_cache
    return replace(
        verdict,
        status=status,
        p_value=p_value,
        broke=broken_rows,
        fixed=alignment.get_rows(fixed),
        flaky=alignment.get_rows(flaky - proved),
        telling=evidence_rows,
        newly_broke=list(dict.fromkeys([*(evidence_rows if status == "regressed" else ()), *broken_rows])),
        passages=unit_count if unit_count < len(broke) else None,
        has_conversations=any(case in alignment.current.conversations for case in broke),
        compared=len(compared),
        before=_compute_baseline_share(alignment, compared, [PASSED]),
        undecided_before=_compute_baseline_share(alignment, compared, [LEANS_FAILED, LEANS_PASSED]) or 0.0,
        after=fmean(ranks.get(case) == PASSED for case in compared) if compared else None,
        visible_drop=_compute_detectable_drop(alignment, planner.check_count) if is_unchanged and has_gain else None,
        proofs=sorted(proofs, key=lambda proof: proof.row),
        has_more_than_proofs=confirmation.has_fallen,
        is_noiseless=confirmation.has_fallen and p_value > ALPHA / planner.check_count,
        is_too_few=is_unchanged and is_large_drop,
        asked_again=RecheckSummary(
            fresh_runs=len(fresh_runs),
            passed=alignment.get_rows(confirmation.flaky),
            doubted=alignment.get_rows(confirmation.doubted),
            unsettled=alignment.get_rows(confirmation.unsettled if is_inconclusive else ()),
            is_refuted=regression.status == "regressed" and is_unchanged and bool(fresh_runs),
            seems_to_cache=confirmation.seems_to_cache,
            was_cut_short=confirmation.is_incomplete,
            could_prove=not has_gain or not (rechecks is None or confirmation.seems_to_cache),
        ),
    )


def _is_large_drop(drop_count: int, case_count: int) -> bool:
    return drop_count > 0 and drop_count >= min(max(2, LARGE_DROP_SHARE * case_count), case_count / 2)


def _count_edited_breaks(alignment: BaselineAlignment) -> int:
    """Return how many cases passed in the latest baseline run, and do not pass now that they are edited."""
    earlier = alignment.comparable_runs[-1].results.cases
    return sum(
        case in earlier and earlier[case].rank == PASSED and result.applies and result.rank < PASSED
        for case, result in alignment.results.cases.items()
        if case not in alignment.case_histories
    )


def _build_proof(alignment: BaselineAlignment, case: str, rechecks: Rechecks[str]) -> Proof:
    run_ranks = zip(alignment.comparable_runs, alignment.history, strict=True)
    runs = [run for (run, _), ranks in run_ranks if case in ranks]
    case_history, rank = alignment.case_histories[case], alignment.ranks[case]
    pass_count = sum(earlier_rank > rank for earlier_rank in case_history)
    last_good, first_bad = [*runs, alignment.current][pass_count - 1 : pass_count + 1]
    row, failure_count = alignment.results.cases[case].row, 1 + len(rechecks.cases[case])
    run_id = first_bad.run_id or alignment.current.run_id
    has_undecided = not {LEANS_FAILED, LEANS_PASSED}.isdisjoint([*case_history, rank])
    return Proof(case, row, failure_count, pass_count, run_id, last_good.label, first_bad.label, has_undecided)


def _compute_baseline_share(alignment: BaselineAlignment, cases: Sequence[str], ranks: Sequence[int]) -> float | None:
    histories = map(alignment.case_histories.__getitem__, cases)
    return fmean(sum(map(history.count, ranks)) / len(history) for history in histories) if cases else None


def _compute_detectable_drop(alignment: BaselineAlignment, check_count: int) -> int | None:
    runs = (*alignment.history, alignment.graded_ranks)
    *history, current = ({case: rank == PASSED for case, rank in run.items()} for run in runs)
    return compute_min_detectable_drop(history, current, alignment.groups, check_count)
