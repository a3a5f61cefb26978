"""How often the regression rules alert, by seeded simulation: python benchmarks/alerts.py [NIGHTS]

Of 200 units, 72% always pass, 8% always fail, and 20% pass with a probability between 0.3 and 0.9. With groups, a unit
is a passage with three questions that pass or fail together. The bot's own code decides each night.
"""

import random
import sys
from typing import NamedTuple

from evaluators.statistics import confirm_regression
from evaluators.statistics.confirmation import RecheckPlanner

STABLE_COUNT, FAILING_COUNT, FLAKY_COUNT = 144, 16, 40


class World(NamedTuple):
    # The number of stable units that changed, and their new pass rate.
    """A scenario. Its `repr` seeds the simulation, so renaming it or a field changes the published figures."""

    broken: int = 0
    to: float = 0.0
    # The questions per unit, and whether the grouping is declared to Gradebot.
    size: int = 1
    is_declared: bool = False
    # The share of units that the target answers from a cache for the rest of the night.
    cached: float = 0.0
    checks: int = 1
    # The numbers of stable, failing and flaky units, and of earlier nights.
    units: tuple[int, int, int] = (STABLE_COUNT, FAILING_COUNT, FLAKY_COUNT)
    nights: int = 7


class NightResult(NamedTuple):
    has_alert_without_rechecks: bool
    has_alert: bool
    is_exact: bool
    recheck_count: int


def simulate_check(generator: random.Random, scenario: World) -> NightResult:
    stable_count, failing_count, flaky_count = scenario.units
    old_rates = [1.0] * stable_count + [0.0] * failing_count + [generator.uniform(0.3, 0.9) for _ in range(flaky_count)]
    new_rates = [scenario.to] * scenario.broken + old_rates[scenario.broken :]
    cases = [(unit, case) for unit in range(len(old_rates)) for case in range(scenario.size)]

    def simulate_run(rates: list[float], ids: list[tuple[int, int]]) -> dict[tuple[int, int], bool]:
        outcomes = {unit: generator.random() < rates[unit] for unit in dict.fromkeys(unit for unit, _ in ids)}
        return {case: outcomes[case[0]] for case in ids}

    history, current = [simulate_run(old_rates, cases) for _ in range(scenario.nights)], simulate_run(new_rates, cases)
    cached_units = {unit for unit in range(len(old_rates)) if generator.random() < scenario.cached}
    groups, rechecked_ids = {case: case[0] for case in cases} if scenario.is_declared else None, []

    def recheck_cases(ids: list[tuple[int, int]]) -> dict[tuple[int, int], bool]:
        rechecked_ids.extend(ids)
        return {
            case: current[case] if case[0] in cached_units else passed
            for case, passed in simulate_run(new_rates, ids).items()
        }

    confirmation = confirm_regression(history, current, recheck_cases, groups, checks=scenario.checks)
    without_rechecks = RecheckPlanner(history, current, groups, scenario.checks).build_confirmation(None)
    is_exact = confirmation.proved == cases[: scenario.broken * scenario.size]
    return NightResult(
        without_rechecks.status == "regressed", confirmation.status == "regressed", is_exact, len(rechecked_ids)
    )


def simulate_nights(scenario: World, night_count: int) -> list[float]:
    """Return the mean of each field of `NightResult`. Checks vary independently, and only the first regresses."""
    generator, night_results = random.Random(str(scenario)), []
    for _ in range(night_count):
        check_results = [
            simulate_check(generator, scenario._replace(broken=0) if index else scenario)
            for index in range(scenario.checks)
        ]
        alerts_without_rechecks, alerts, exact_flags, recheck_counts = zip(*check_results, strict=True)
        night_results.append(
            NightResult(any(alerts_without_rechecks), any(alerts), all(exact_flags), sum(recheck_counts))
        )
    return [sum(column) / night_count for column in zip(*night_results, strict=True)]


SCENARIOS = {
    "Quiet": World(),
    "Quiet, in groups": World(size=3, is_declared=True),
    "Quiet, in groups that are not declared": World(size=3),
    "Quiet, and the target caches": World(cached=1),
    "Quiet, and the target caches half of the cases": World(cached=0.5),
    "Quiet, and the target caches a fifth of the cases": World(cached=0.2),
    "Quiet, under five checks": World(checks=5),
    "Quiet, with four flaky cases and one earlier night": World(units=(0, 0, 4), nights=1),
    "Quiet, with one earlier night": World(nights=1),
    "Quiet, with two earlier nights": World(nights=2),
    "1 case broke": World(1),
    "1 case broke, with one earlier night": World(1, nights=1),
    "1 case broke, with two earlier nights": World(1, nights=2),
    "3 cases broke": World(3),
    "5 cases broke": World(5),
    "10 cases broke": World(10),
    "1 case broke under one of five checks": World(1, checks=5),
    "10 cases broke, and the target caches": World(10, cached=1),
    "10 cases broke, with one earlier night": World(10, nights=1),
    "20 cases now pass half the time": World(20, 0.5),
    "40 cases now pass 80% of the time": World(40, 0.8),
    "All of four cases broke, with one earlier night": World(4, units=(4, 0, 0), nights=1),
}

if __name__ == "__main__":
    quiet_nights = int(sys.argv[1]) if sys.argv[1:] else 2000
    for title, scenario in SCENARIOS.items():
        unconfirmed_rate, alert_rate, exact_rate, rechecks = simulate_nights(
            scenario, quiet_nights // 5 if scenario.broken else quiet_nights
        )
        exact_text = f"{exact_rate:.1%}" if scenario.broken and not scenario.to else ""
        print(f"| {title} | {unconfirmed_rate:.2%} | {alert_rate:.2%} | {exact_text} | {rechecks:.0f} |", flush=True)
