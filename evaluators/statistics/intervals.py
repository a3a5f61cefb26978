"""Confidence intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

from evaluators.errors import InputError

_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Rate:
    value: float
    low: float
    high: float


def pass_rate(passed: int, graded: int) -> Rate:
    """Return the pass rate with its 95% Wilson interval, which unlike the normal one has width at 0% and 100%."""
    if graded < 1 or not 0 <= passed <= graded:
        raise InputError("statistics.counts", passed=passed, graded=graded)
    return compute_wilson_interval(passed / graded, graded)


def compute_bounded_rate(worst_rate: float, best_rate: float, sample_size: float) -> Rate:
    """Return `worst_rate`, with an interval from its lower 95% bound to the upper bound of `best_rate`."""
    worst, best = compute_wilson_interval(worst_rate, sample_size), compute_wilson_interval(best_rate, sample_size)
    return Rate(worst_rate, worst.low, best.high)


class Stratum(NamedTuple):
    """Counts for the rows with one judge verdict: in total, audited, and passed in the audit."""

    row_count: int
    audited_count: float
    passed_count: float


def corrected_pass_rate(judged: Sequence[bool], audited: Mapping[int, bool]) -> Rate:
    """Estimate the pass rate that people would give, with its 95% interval.

    `judged` is the judge's verdicts. `audited` maps an index to a person's verdict, for rows drawn at random within
    each of the judge's verdicts. Where none of a verdict's rows was audited, the interval allows them to be anything.
    """
    if not len(judged):
        raise InputError("statistics.no_rows")
    for index in audited:
        if not 0 <= index < len(judged):
            raise InputError("statistics.index", index=index, count=len(judged))

    def build_stratum(verdict: bool) -> Stratum:
        labels = [bool(passed) for index, passed in audited.items() if bool(judged[index]) == verdict]
        return Stratum(sum(bool(judged_verdict) == verdict for judged_verdict in judged), len(labels), sum(labels))

    return compute_stratified_rate(build_stratum(True), build_stratum(False))


def pool_samples(samples: Sequence[tuple[int, Sequence[bool]]]) -> Stratum:
    """Pool one verdict's rows over several runs. `samples` has each run's row count and human labels.

    Each label is weighted by the rows that it represents. Uneven weights lower the effective sample size (Kish).
    """
    weights = [(row_count / len(labels), passed) for row_count, labels in samples for passed in labels]
    total_weight, row_count = math.fsum(weight for weight, _ in weights), sum(row_count for row_count, _ in samples)
    if not total_weight:
        return Stratum(row_count, 0, 0)
    sample_size = total_weight**2 / math.fsum(weight**2 for weight, _ in weights)
    passed_weight = math.fsum(weight for weight, passed in weights if passed)
    return Stratum(row_count, sample_size, sample_size * (passed_weight / total_weight))


def compute_stratified_rate(passes: Stratum, failures: Stratum) -> Rate:
    """Return the pass rate over both strata, with its 95% interval.

    Each stratum's Wilson margins are weighted by its size and added in quadrature (Newcombe's method).
    """
    estimate = 0.0
    lower_margins, upper_margins = [], []
    for (row_count, audited_count, passed_count), judged_rate in ((passes, 1.0), (failures, 0.0)):
        weight = row_count / (passes.row_count + failures.row_count)
        if not audited_count:
            rate = Rate(judged_rate, 0.0, 1.0)
        elif audited_count >= row_count:
            rate = Rate(*[passed_count / row_count] * 3)
        else:
            # Finite population correction: rows are drawn without replacement.
            correction = (row_count - 1) / (row_count - audited_count)
            rate = compute_wilson_interval(passed_count / audited_count, audited_count * correction)
        estimate += weight * rate.value
        lower_margins.append(weight * (rate.value - rate.low))
        upper_margins.append(weight * (rate.high - rate.value))
    estimate = min(1.0, estimate)
    low, high = estimate - math.hypot(*lower_margins), estimate + math.hypot(*upper_margins)
    return Rate(estimate, max(0.0, low), min(1.0, high))


def compute_effective_sample_size(row_count: int, group_sizes: Sequence[int]) -> float:
    """Return the effective sample size if each group's rows are perfectly correlated. Other rows are independent."""
    return row_count**2 / (sum(size**2 for size in group_sizes) + row_count - sum(group_sizes)) if row_count else 0


def compute_wilson_interval(rate: float, sample_size: float) -> Rate:
    """Return `rate` with its 95% Wilson interval for `sample_size` independent rows."""
    centre = (rate * sample_size + _Z_95**2 / 2) / (sample_size + _Z_95**2)
    margin = _Z_95 * math.sqrt(rate * (1 - rate) * sample_size + _Z_95**2 / 4) / (sample_size + _Z_95**2)
    return Rate(rate, centre - margin if rate else 0.0, centre + margin if rate < 1 else 1.0)
