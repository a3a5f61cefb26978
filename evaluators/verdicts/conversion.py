"""Convert in-memory rows and grades, from the library or an export, to the inputs of `decide_verdict`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from evaluators.core.cases import Answer, Row, compute_digest
from evaluators.datasets.saved_runs import CheckGrades
from evaluators.scoring.checks import parse_checks
from evaluators.statistics.confirmation import ERROR_RANK
from evaluators.verdicts.policy import Policy, find_cases_with_prohibitions, find_must_pass_cases
from evaluators.verdicts.results import CaseResult, CheckResults, OutcomeCounts, RunResults


def build_run_results(rows: Sequence[Row], checks: Mapping[str, CheckGrades], skipped_count: int = 0) -> RunResults:
    fingerprints = [row.case.fingerprint for row in rows]

    def build_check_results(check: CheckGrades) -> CheckResults:
        cases = {}
        for (number, case, _), fingerprint in zip(rows, fingerprints, strict=True):
            grade, review = check.grades.get(case.id), check.reviews.get(case.id)
            outcome = review or (grade.outcome if grade else "ungraded")
            score, leaning = (grade.score, grade.passed) if grade else (None, None)
            cases[case.id] = CaseResult(number, fingerprint, outcome, score, leaning, bool(review))
        counts: Mapping[str, int] = {**Counter(str(result.outcome) for result in cases.values())}
        return CheckResults(OutcomeCounts(**counts, skipped=skipped_count), cases, check.judges)

    return RunResults(
        {name: check.id or next(iter(parse_checks([name]).values())).id for name, check in checks.items()},
        {name: build_check_results(check) for name, check in checks.items()},
        passages={case.id: compute_digest(case.context) for _, case, _ in rows if case.context is not None},
        conversations={case.id: case.turn.conversation for _, case, _ in rows if case.turn},
        matches_by_name=not any(check.id for check in checks.values()),
    )


def build_baseline_results(
    rows: Sequence[Row], checks: Mapping[str, CheckGrades], current: RunResults, get_answer: Callable[[int], Answer]
) -> RunResults:
    """Return a saved run as a baseline for `current`, whose answers `get_answer` returns by row number.

    `current` may lack the saved run's reviews. A reviewed answer that it repeats has not changed, so takes its result.
    """
    baseline, predictions = build_run_results(rows, checks), {row.case.id: row.answer.prediction for row in rows}
    aligned = dict(baseline.checks)
    for name, results in current.checks.items():
        if (earlier_name := baseline.find_check(name, current)) is None:
            continue
        cases = dict(aligned[earlier_name].cases)
        for case in checks[earlier_name].reviews:
            result = results.cases.get(case)
            if result and result.rank != ERROR_RANK and get_answer(result.row).prediction == predictions[case]:
                cases[case] = cases[case]._replace(outcome=result.outcome, leaning=result.leaning)
        aligned[earlier_name] = replace(aligned[earlier_name], cases=cases)
    return replace(baseline, checks=aligned)


def build_policies(rows: Sequence[Row], checks: Mapping[str, CheckGrades]) -> dict[str, Policy]:
    cases = [row.case for row in rows]
    flagged_cases = find_must_pass_cases(cases), find_cases_with_prohibitions(cases)
    return {name: Policy(**check.policy).with_cases(check.id, *flagged_cases) for name, check in checks.items()}
