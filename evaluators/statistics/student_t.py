"""Student's t distribution for integer degrees of freedom, and its tests. SciPy is not a runtime dependency."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean

from evaluators.statistics.intervals import Rate


def compute_t_tail(t: float, degrees_of_freedom: int) -> float:
    """Return P(T > `t`), by the finite series of Abramowitz and Stegun 26.7.3 and 26.7.4."""
    angle, is_odd = math.atan(t / math.sqrt(degrees_of_freedom)), degrees_of_freedom % 2
    total, term = 0.0, math.cos(angle) if is_odd else 1.0
    for step in range(1 + is_odd, degrees_of_freedom, 2):
        total += term
        term *= math.cos(angle) ** 2 * step / (step + 1)
    central_probability = (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
    return min(1.0, max(0.0, (1 - central_probability) / 2))


def compute_t_quantile(probability: float, degrees_of_freedom: int) -> float:
    """Return the t for which P(T <= t) is `probability`, by Newton's method on `compute_t_tail`."""
    exponent = (degrees_of_freedom + 1) / 2
    gamma_ratio = math.exp(math.lgamma(exponent) - math.lgamma(exponent - 0.5))
    peak_density = gamma_ratio / math.sqrt(degrees_of_freedom * math.pi)
    # The normal quantile is nearer to 0 than the root, so the iteration converges monotonically.
    t, step = NormalDist().inv_cdf(probability), math.inf
    while abs(step) > 1e-6 * max(1, abs(t)):
        density = peak_density * (1 + t**2 / degrees_of_freedom) ** -exponent
        t += (step := (compute_t_tail(t, degrees_of_freedom) - (1 - probability)) / density)
    return t


def estimate_mean_difference(groups: Sequence[Sequence[float]]) -> Rate | None:
    """Return the mean of the cases' differences with its 95% interval, or None for fewer than two groups.

    Cases in one group may be correlated, so the standard error is clustered by group.
    """
    if len(groups) < 2:
        return None
    case_count = sum(map(len, groups))
    mean = math.fsum(map(math.fsum, groups)) / case_count
    sum_of_squares = math.fsum((math.fsum(group) - mean * len(group)) ** 2 for group in groups)
    standard_error = math.sqrt(sum_of_squares * len(groups) / (len(groups) - 1)) / case_count
    margin = compute_t_quantile(0.975, len(groups) - 1) * standard_error
    return Rate(mean, mean - margin, mean + margin)


def compute_totals_p_value[K](before: Sequence[Mapping[K, int]], after: Sequence[Mapping[K, int]]) -> float:
    """Return the one-sided p-value of Student's t-test on the runs' pass rates.

    It stays valid when cases have an unknown correlation. Each verdict is measured from its case's own mean, so that
    a run which lacks some cases is not biased by that.
    """
    verdicts = defaultdict(list)
    for run in (*before, *after):
        for case, passed in run.items():
            verdicts[case].append(passed)
    means = {case: sum(case_verdicts) / len(case_verdicts) for case, case_verdicts in verdicts.items()}
    old_rates, new_rates = (
        [fmean(passed - means[case] for case, passed in run.items()) for run in runs if run] for runs in (before, after)
    )
    degrees_of_freedom = len(old_rates) + len(new_rates) - 2
    if not (old_rates and new_rates) or degrees_of_freedom < 1 or (drop := fmean(old_rates) - fmean(new_rates)) < 1e-12:
        return 1.0
    sum_of_squares = math.fsum((rate - fmean(rates)) ** 2 for rates in (old_rates, new_rates) for rate in rates)
    standard_error = math.sqrt(sum_of_squares / degrees_of_freedom * (1 / len(old_rates) + 1 / len(new_rates)))
    return compute_t_tail(drop / standard_error, degrees_of_freedom) if standard_error > 1e-12 else 0.0
