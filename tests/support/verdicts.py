"""In-memory runs for `decide_verdict`."""

from collections import Counter

from evaluators.verdicts.results import CaseResult, CheckResults, OutcomeCounts, RunResults


def build_run(outcomes, passages):
    """`outcomes` has each case's outcome and leaning, by check name and case id."""
    checks = {
        name: CheckResults(
            OutcomeCounts(**Counter(outcome for outcome, _ in cases.values())),
            {case: CaseResult(int(case), case, outcome, None, leaning) for case, (outcome, leaning) in cases.items()},
            {("judge", "1")},
        )
        for name, cases in outcomes.items()
    }
    return RunResults({name: name for name in checks}, checks, passages=passages)
