"""Monotonicity: degrading a passed row never turns a failing verdict into a passing one."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators.statistics.confirmation import ERROR_RANK, Rechecks
from evaluators.verdicts.decision import decide_verdict
from evaluators.verdicts.evidence import Evidence
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.results import FAILED, PASSED
from tests.support.verdicts import build_run

CHECKS = ("first", "second")
OUTCOMES = ("passed", "failed", "undecided", "ungraded")


def draw_outcomes(random, base_outcomes, noise_rate):
    return {
        name: {
            case: (random.choice(OUTCOMES), random.random() < 0.5) if random.random() < noise_rate else (outcome, True)
            for case, outcome in base_outcomes.items()
        }
        for name in CHECKS
    }


def draw_evidence(random, cases):
    def draw_ranks(count):
        pass_probability = random.choice([0, 0, 0.5, 1])
        return [
            PASSED if random.random() < pass_probability else random.choice([FAILED, FAILED, ERROR_RANK])
            for _ in range(count)
        ]

    def draw_rechecks():
        ranks_by_case = {case: draw_ranks(random.choice([0, 3, 15, 40, 40])) for case in cases}
        fresh_runs = [dict(zip(cases, draw_ranks(len(cases)), strict=True)) for _ in range(random.choice([0, 1, 3]))]
        return Rechecks(ranks_by_case, fresh_runs)

    return Evidence({name: draw_rechecks() for name in CHECKS} if random.random() < 0.5 else {})


@pytest.mark.slow
@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_degrading_a_passed_row_never_makes_a_failing_verdict_pass(random):
    cases = [str(number) for number in range(1, random.randint(3, 16))]
    base_outcomes = {case: random.choices(OUTCOMES[:3], [8, 1, 1])[0] for case in cases}
    passages = {case: str(int(case) // 2) for case in cases} if random.random() < 0.3 else {}
    noise_rate = random.choice([0, 0.1, 0.3])
    baseline = [
        build_run(draw_outcomes(random, base_outcomes, noise_rate), passages) for _ in range(random.choice([1, 2, 7]))
    ]
    policy = {
        name: Policy(random.choice([None, None, 0.5, 0.9]), strict=random.choice([None, None, None, True]))
        for name in CHECKS
    }
    policy["first"] = replace(policy["first"], must_pass=set(random.sample(cases, random.choice([0, 0, 1]))))
    evidence, outcomes = (draw_evidence(random, cases), draw_outcomes(random, base_outcomes, random.choice([0.1, 0.3])))

    def is_passing(run_outcomes):
        return decide_verdict(build_run(run_outcomes, passages), baseline, policy, evidence).passed

    if is_passing(outcomes):
        return
    for name in CHECKS:
        for case in (case for case in cases if outcomes[name][case][0] == "passed"):
            for worse_outcome in [("failed", False), ("undecided", True), ("undecided", False), ("ungraded", None)]:
                assert not is_passing(outcomes | {name: outcomes[name] | {case: worse_outcome}}), (
                    name,
                    case,
                    worse_outcome,
                )
            without_row = {
                check: {case_id: outcome for case_id, outcome in outcomes[check].items() if case_id != case}
                for check in CHECKS
            }
            assert not is_passing(without_row), case
