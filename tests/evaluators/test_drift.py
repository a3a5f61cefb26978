import numpy as np
import pytest
from scipy import stats

from evaluators.statistics import detect_drift
from evaluators.statistics.drift import _compute_fisher_p_value, detect_decline
from tests.support.messages import raises_error

STABLE_HISTORY = [(450, 500)] * 14


@pytest.mark.parametrize(
    ("history", "current", "status"),
    [
        (STABLE_HISTORY, (400, 500), "regressed"),
        (STABLE_HISTORY, (440, 500), "unchanged"),
        (STABLE_HISTORY, (490, 500), "improved"),
        ([(400, 500), (490, 500)] * 7, (400, 500), "unchanged"),
        ([(450, 500)], (250, 500), "regressed"),
        ([(500, 500)] * 14, (499, 500), "unchanged"),
        ([(5, 5)] * 14, (500, 500), "unchanged"),
        ([(0, 5)] * 14, (0, 500), "unchanged"),
        (STABLE_HISTORY, (0, 1), "unchanged"),
        ([(0, 0)], (1, 2), "not_comparable"),
        (STABLE_HISTORY, (0, 0), "not_comparable"),
    ],
)
def test_drift_status_depends_on_the_change_and_the_variance(history, current, status):
    assert detect_drift(history, current).status == status


def test_invalid_counts_are_rejected():
    with raises_error("statistics.counts", passed=501, graded=500):
        detect_drift(STABLE_HISTORY, (501, 500))


def test_fisher_p_value_matches_scipy():
    for passed in (0, 41, 45, 50):
        expected = stats.fisher_exact([[passed, 50 - passed], [180, 20]], alternative="less").pvalue
        assert _compute_fisher_p_value((180, 200), (passed, 50)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("history", "recent", "reference"),
    [
        (STABLE_HISTORY, [(415, 500)] * 7, slice(0, 14)),
        ([(350, 500)] * 14 + STABLE_HISTORY + [(430, 500)] * 20, [(415, 500)] * 7, slice(14, 28)),
        ([(5, 5)] * 14 + STABLE_HISTORY, [(415, 500)] * 7, slice(14, 28)),
        ([(9000, 10_000)] * 14, [(8700, 10_000)] * 7, None),
        (STABLE_HISTORY, [(450, 500)] * 6 + [(0, 500)], None),
        (STABLE_HISTORY, [(250, 500)], None),
        ([], [(250, 500)] * 7, None),
    ],
)
def test_a_decline_is_measured_from_the_best_block_of_periods(history, recent, reference):
    decline = detect_decline(history, recent)
    assert (decline and decline.reference) == reference


@pytest.mark.slow
@pytest.mark.parametrize(("drop", "min_rate", "max_rate"), [(0, 0, 0.01), (0.1, 0.85, 1)])
def test_false_alert_rate_and_power_for_a_ten_point_drop(drop, min_rate, max_rate):
    rng = np.random.default_rng(7)
    rates = rng.normal(0.9, 0.015, (3000, 15)) - np.array([0] * 14 + [drop])
    trials = [[(passed, 500) for passed in trial] for trial in rng.binomial(500, rates).tolist()]
    assert (
        min_rate
        <= np.mean([detect_drift(periods[:-1], periods[-1]).status == "regressed" for periods in trials])
        <= max_rate
    )
