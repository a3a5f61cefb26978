"""Simulate experiments through the code that decides real ones: python benchmarks/experiments.py [COUNT]"""

import random
import sys
from typing import NamedTuple

from evaluators.statistics.variants import MARGIN, ScoreBounds, choose_leader, measure_gap

EXPERIMENT_COUNT = 2000
# The share of cases that no variant passes.
FAILING_SHARE = 0.08


class Scenario(NamedTuple):
    """Variant 0's true pass rate is lower than the others' by `loss`."""

    loss: float = 0.0
    variant_count: int = 6
    case_count: int = 200
    # The share of cases on which each variant has its own random pass probability.
    noisy_share: float = 0.32
    repeats: int = 1
    turns: int = 1


class Decision(NamedTuple):
    """`is_called_worse` is about any variant if all are equal. The other fields are about variant 0."""

    is_called_worse: bool
    is_called_not_worse: bool
    is_leader: bool


SCENARIOS = (
    Scenario(),
    Scenario(repeats=3),
    Scenario(turns=4),
    Scenario(noisy_share=0.02),
    Scenario(0, 2, 200, 0.02),
    Scenario(0, 2, 1000),
    Scenario(MARGIN),
    Scenario(MARGIN, noisy_share=0.02),
    Scenario(MARGIN, 2, 40),
    Scenario(MARGIN, 2, 80, 0),
    Scenario(MARGIN, 2, 200, 0.02),
    Scenario(MARGIN, 2, 400, 0.02, turns=4),
    Scenario(MARGIN, 2, 200, repeats=3),
    Scenario(MARGIN, 2, 1000),
    Scenario(0.1),
    Scenario(0.1, repeats=3),
)


def simulate_experiment(generator: random.Random, scenario: Scenario) -> Decision:
    """Draw a dataset and each variant's results on it. The turns of a conversation pass or fail together."""
    draws = [generator.random() for _ in range(scenario.case_count // scenario.turns)]
    groups = {f"{unit}.{turn}": unit for unit in range(len(draws)) for turn in range(scenario.turns)}
    variants = []
    for index in range(scenario.variant_count):
        failing_share = FAILING_SHARE + (0 if index else scenario.loss)
        probabilities = [
            generator.random() if draw > 1 - scenario.noisy_share else float(draw >= failing_share) for draw in draws
        ]
        passes = [
            sum(generator.random() < probability for _ in range(scenario.repeats)) for probability in probabilities
        ]
        shares = {case: passes[unit] / scenario.repeats for case, unit in groups.items()}
        variants.append(ScoreBounds(shares, shares))
    # Variant 0 is listed last, so that it wins no tie.
    leader = choose_leader({index: [variants[index]] for index in reversed(range(len(variants)))})
    standings = {
        index: measure_gap(variants[leader or 0], variants[index], groups, len(variants)).standing
        for index in ([0] if scenario.loss else range(len(variants)))
        if index != leader
    }
    return Decision("worse" in standings.values(), standings.get(0) == "not_worse", leader == 0)


def measure_rates(scenario: Scenario, experiment_count: int) -> list[float]:
    """Return the share of experiments in which each field of `Decision` is true."""
    generator = random.Random(str(scenario))
    decisions = [simulate_experiment(generator, scenario) for _ in range(experiment_count)]
    return [sum(column) / experiment_count for column in zip(*decisions, strict=True)]


if __name__ == "__main__":
    print("|", " | ".join([*Scenario._fields, *Decision._fields]), "|")
    for scenario in SCENARIOS:
        rates = measure_rates(scenario, int(sys.argv[1]) if sys.argv[1:] else EXPERIMENT_COUNT)
        print("|", " | ".join([*map(str, scenario), *(f"{rate:.1%}" for rate in rates)]), "|", flush=True)
