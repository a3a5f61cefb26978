"""Test for a change in the pass rate of live traffic, allowing for variance between periods.

A period's rate varies for two reasons: only a sample is graded, and people ask different things each day. The second
part is estimated from the earlier periods, as in a random-effects meta-analysis. Rates are compared as arcsines, whose
sampling variance depends only on the sample's size.

`detect_drift` tests one period against the latest ones, which follow a gradual decline down. `detect_decline` tests
several periods against a reference that does not.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import NamedTuple

from evaluators.errors import InputError
from evaluators.statistics.regression import Status
from evaluators.statistics.student_t import compute_t_tail

DRIFT_ALPHA = 0.006
# The reference is the best of many blocks, which biases the test, so its level is far below the intended error rate.
DECLINE_ALPHA = 0.0003
# The smallest decline that is reported, as an arcsine: from 90% to 85%, or from 50% to 42.5%.
MIN_DECLINE = 0.075
# Multiples of 7, so that with daily periods a weekly pattern cancels out.
BASELINE_PERIODS = 14
RECENT_PERIODS = 7
# The prior for the standard deviation between periods, and its weight in periods.
# As an arcsine, it is 3 points at a pass rate of 50%, and 1.8 points at 90%.
PRIOR_DEVIATION = 0.03
PRIOR_PERIODS = 4

# (passed, graded)
Counts = tuple[int, int]


@dataclass(frozen=True)
class Drift:
    """`before` is the pass rate of the earlier periods together. `p_value` is for a drop, unless the rate improved."""

    status: Status
    p_value: float | None = None
    before: float | None = None
    after: float | None = None


class Decline(NamedTuple):
    """A significant decline from the periods `history[reference]`."""

    p_value: float
    reference: slice


def detect_drift(history: Sequence[Counts], current: Counts, *, checks: int = 1, min_variance: float = 0) -> Drift:
    """Compare one period's (passed, graded) with those of earlier periods. `checks` is how many share the level.

    `min_variance` is a lower limit for the variance between periods, from `estimate_detrended_variance` on more data.
    """
    for passed, graded in (*history, current):
        if not 0 <= passed <= graded:
            raise InputError("statistics.counts", passed=passed, graded=graded)
    earlier = [counts for counts in history if counts[1]]
    if not earlier or not current[1]:
        return Drift("not_comparable")
    pooled, alpha = pool_counts(earlier), DRIFT_ALPHA / max(1, checks)
    rates = pooled[0] / pooled[1], current[0] / current[1]
    variance = max(min_variance, _estimate_between_period_variance(earlier))
    p_lower = _compute_p_value(earlier, [current], variance, len(earlier) - 1)
    # The arcsine misleads for small samples near 0% or 100%, so an exact test has to agree with it.
    if 1 - p_lower <= alpha and (p_gain := _compute_fisher_p_value(current, pooled)) <= alpha:
        return Drift("improved", max(1 - p_lower, p_gain), *rates)
    p_drop = max(p_lower, _compute_fisher_p_value(pooled, current))
    return Drift("regressed" if p_drop <= alpha else "unchanged", p_drop, *rates)


def detect_decline(history: Sequence[Counts], recent: Sequence[Counts], *, checks: int = 1) -> Decline | None:
    """Compare the `recent` periods with the best block of `BASELINE_PERIODS` consecutive periods in `history`.

    A `history` shorter than one block is the reference as a whole. Every period must have a graded answer.
    """
    # One low period is a sudden drop. Among several, it inflates their variance too much to pass for a decline.
    if not history or len(recent) < 2:
        return None
    blocks = [block for block in batched(history, BASELINE_PERIODS, strict=False) if len(block) == BASELINE_PERIODS]
    # Ranked by a lower confidence bound, so that a block of small samples is not the best by chance.
    bounds = [_compute_lower_bound(block) for block in blocks]
    start_index = BASELINE_PERIODS * bounds.index(max(bounds)) if bounds else 0
    reference_slice = slice(start_index, start_index + BASELINE_PERIODS)
    reference = history[reference_slice]
    before, after = pool_counts(reference), pool_counts(recent)
    if _compute_arcsine(before) - _compute_arcsine(after) < MIN_DECLINE:
        return None
    # Successive differences overlap, so each contributes about two thirds of a degree of freedom.
    degrees_of_freedom = 2 * (len(reference) + len(recent) - 2) // 3
    p_lower = _compute_p_value(reference, recent, estimate_detrended_variance(reference, recent), degrees_of_freedom)
    p_value = max(p_lower, _compute_fisher_p_value(before, after))
    return Decline(p_value, reference_slice) if p_value <= DECLINE_ALPHA / max(1, checks) else None


def estimate_detrended_variance(*series: Sequence[Counts]) -> float:
    """Return the variance between periods, from the successive differences in each series (von Neumann's estimate).

    A trend inflates the variance about the mean, but hardly this one.
    """
    excesses = [
        (_compute_arcsine(first) - _compute_arcsine(second)) ** 2 - _compute_variance(first) - _compute_variance(second)
        for periods in series
        for first, second in pairwise(periods)
    ]
    return max(0.0, sum(excesses) / (2 * max(1, len(excesses))))


def pool_counts(periods: Sequence[Counts]) -> Counts:
    return sum(passed for passed, _ in periods), sum(graded for _, graded in periods)


def _compute_p_value(before: Sequence[Counts], after: Sequence[Counts], variance: float, degrees: int) -> float:
    """Return the one-sided p-value for a lower mean in `after`.

    `variance` is the estimate between periods, with `degrees` of freedom. It is shrunk towards the prior.
    """
    total_degrees = degrees + PRIOR_PERIODS
    variance = (degrees * variance + PRIOR_PERIODS * PRIOR_DEVIATION**2) / total_degrees
    old_weights = [1 / (_compute_variance(counts) + variance) for counts in before]
    new_weights = [1 / (_compute_variance(counts) + variance) for counts in after]
    drop = _compute_mean(before, old_weights) - _compute_mean(after, new_weights)
    standard_error = math.sqrt(1 / sum(old_weights) + 1 / sum(new_weights))
    return compute_t_tail(drop / standard_error, total_degrees)


def _estimate_between_period_variance(periods: Sequence[Counts]) -> float:
    """Return the variance between the periods that sampling does not explain (DerSimonian and Laird's estimate)."""
    if len(periods) < 2:
        return 0.0
    weights = [1 / _compute_variance(counts) for counts in periods]
    mean = _compute_mean(periods, weights)
    cochran_q = math.sumprod(weights, [(_compute_arcsine(counts) - mean) ** 2 for counts in periods])
    return max(0.0, (cochran_q - len(periods) + 1) / (sum(weights) - math.sumprod(weights, weights) / sum(weights)))


def _compute_lower_bound(periods: Sequence[Counts]) -> float:
    """Return the mean transformed rate, less three standard errors of sampling."""
    weights = [1 / _compute_variance(counts) for counts in periods]
    return _compute_mean(periods, weights) - 3 / math.sqrt(sum(weights))


def _compute_mean(periods: Sequence[Counts], weights: Sequence[float]) -> float:
    return math.sumprod(weights, map(_compute_arcsine, periods)) / sum(weights)


def _compute_arcsine(counts: Counts) -> float:
    """Return Anscombe's arcsine transform of the pass rate."""
    return math.asin(math.sqrt((counts[0] + 3 / 8) / (counts[1] + 3 / 4)))


def _compute_variance(counts: Counts) -> float:
    return 1 / (4 * counts[1] + 2)


def _compute_fisher_p_value(first: Counts, second: Counts) -> float:
    """Return the one-sided p-value of Fisher's exact test for a lower pass rate in `second`."""

    def compute_log_binomial(size: int, chosen: int) -> float:
        return math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)

    pass_count, p_value = first[0] + second[0], 0.0
    log_total = compute_log_binomial(first[1] + second[1], pass_count)
    for count in range(second[0], max(0, pass_count - first[1]) - 1, -1):
        log_term = compute_log_binomial(second[1], count) + compute_log_binomial(first[1], pass_count - count)
        p_value += (term := math.exp(log_term - log_total))
        # The distribution is unimodal, so the remaining terms are smaller still.
        if term < 1e-15 * p_value:
            break
    return min(1.0, p_value)
