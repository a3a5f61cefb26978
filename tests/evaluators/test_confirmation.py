"""Rechecks that distinguish a broken case from a flaky one."""

from collections import Counter

import pytest

from benchmarks.alerts import World, simulate_nights
from evaluators.statistics import confirm_regression

ALL_PASSED = dict.fromkeys(range(200), True)


def run_confirmation(run_count, failing_cases, get_verdict):
    """Return the confirmation and each case's recheck count. `get_verdict` takes a case and that count."""
    recheck_counts = Counter()

    def ask(ids):
        recheck_counts.update(ids)
        return {case: get_verdict(case, recheck_counts[case]) for case in ids}

    return confirm_regression(
        [ALL_PASSED] * run_count, ALL_PASSED | dict.fromkeys(failing_cases, False), ask
    ), recheck_counts


@pytest.mark.parametrize("run_count", [1, 2, 7, 30])
def test_a_case_that_fails_every_recheck_is_broken_however_short_its_history(run_count):
    confirmation, recheck_counts = run_confirmation(run_count, [5], lambda case, _: case != 5)
    assert (confirmation.status, confirmation.proved, recheck_counts) == ("regressed", [5], {5: 15})


def test_only_the_case_that_keeps_failing_is_proved():
    confirmation, recheck_counts = run_confirmation(
        7, [5, 6], lambda case, attempt: attempt >= 3 if case == 6 else case != 5
    )
    assert (confirmation.status, confirmation.proved, confirmation.flaky, recheck_counts[5]) == (
        "regressed",
        [5],
        [6],
        15,
    )


def test_an_error_is_not_a_recovery():
    confirmation, _ = run_confirmation(7, [5], lambda case, attempt: None if attempt < 3 else True)
    assert (confirmation.status, confirmation.flaky) == ("unchanged", [5])
    confirmation, recheck_counts = run_confirmation(7, [5], lambda case, attempt: None)
    assert (confirmation.status, confirmation.proved, recheck_counts[5]) == ("regressed", [5], 4)


@pytest.mark.parametrize(("caches", "expected"), [(True, ("unchanged", [], True)), (False, ("regressed", [5], False))])
def test_flaky_cases_that_never_vary_show_a_cache(caches, expected):
    history = [ALL_PASSED | dict.fromkeys((1, 2, 3), run_index % 2 == 1) for run_index in range(7)]
    current = ALL_PASSED | {5: False}
    confirmation = confirm_regression(history, current, lambda ids: {case: current[case] and caches for case in ids})
    assert (confirmation.status, confirmation.proved, confirmation.seems_to_cache) == expected


def test_nothing_is_rechecked_without_a_suspect():
    assert run_confirmation(7, [], lambda *_: True)[1] == {}
    assert confirm_regression([], ALL_PASSED, lambda ids: 1 / 0).status == "not_comparable"


@pytest.mark.slow
def test_alarms_are_rare_and_single_cases_are_caught():
    _, alert_rate, _, question_count = simulate_nights(World(), 400)
    assert (alert_rate <= 0.005, question_count <= 60) == (True, True)
    for run_count in (1, 2, 7):
        assert simulate_nights(World(1, nights=run_count), 60)[1] >= 0.95
    assert simulate_nights(World(nights=1), 200)[1] <= 0.02
    assert simulate_nights(World(cached=0.2), 300)[1] <= 0.02
    assert simulate_nights(World(20, 0.5), 100)[1] >= 0.8


def test_a_case_that_failed_in_recent_baseline_runs_can_be_proved():
    current = ALL_PASSED | {5: False}
    confirmation = confirm_regression(
        [ALL_PASSED] * 7 + [current] * 3, current, lambda ids: {case: case != 5 for case in ids}
    )
    assert confirmation.proved == [5]


def test_failing_flaky_cases_are_not_used_as_cache_controls():
    history = [ALL_PASSED | dict.fromkeys((1, 2, 3), run_index not in (1, 4)) for run_index in range(7)]
    current = ALL_PASSED | dict.fromkeys((1, 2, 3, 5), False)
    confirmation = confirm_regression(history, current, lambda ids: {case: current[case] for case in ids})
    assert (confirmation.seems_to_cache, confirmation.proved) == (False, [5])
