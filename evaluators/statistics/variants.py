"""Choose a leader among variants that answered the same cases, and compare the others with it.

A variant is worse by a sign-flip test: if two variants are equal, each unit's difference between them is as likely to
have the other sign, which gives the exact distribution of their total difference. A variant is not worse by a
non-inferiority test: the upper confidence bound of its paired loss is under `MARGIN`. Each test resolves the outcomes
that await a review against its own conclusion.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

lazy import numpy as np

from evaluators.statistics.intervals import compute_effective_sample_size

# The smallest loss of pass rate that matters. Ruling it out takes at least 73 cases, and 2 points would take 189.
MARGIN = 0.05
# The family-wise error rate of each of the two conclusions.
FAMILY_ALPHA = 0.05
POWER = 0.8
# Differences are counted in these steps, which are exact for up to six repeats.
_STEPS_PER_CASE = 60
# Above this many units that differ, the normal distribution is as good as the exact one.
_MAX_EXACT_UNITS = 500

# By case id.
type CasePassRates = Mapping[str, float]
type CaseGroups = Mapping[str, Hashable]
type Standing = Literal["not_worse", "needs_review", "needs_cases", "worse"]


class ScoreBounds(NamedTuple):
    """A variant's pass rates on one measure, if every outcome that awaits a review fails and if every one passes."""

    worst: CasePassRates
    best: CasePassRates


@dataclass(frozen=True)
class VariantGap:
    """How far one variant is behind another on one measure, over the cases that it applies to in both."""

    standing: Standing
    # The difference in pass rate, with unresolved outcomes counted as not passed, and its upper confidence bound.
    difference: float
    max_loss: float
    # The sign-flip test's one-sided p-value.
    p_value: float
    # About how many more cases would decide a standing of "needs_cases". None for the other standings.
    more_cases: int | None = None


class _Loss(NamedTuple):
    """Paired differences. `variance` is that of one of `sample_size` independent cases."""

    mean: float
    variance: float
    sample_size: float
    # The nonzero totals of the units, scaled by `_STEPS_PER_CASE`.
    steps: list[int]


def choose_leader(variants: Mapping[int, Sequence[ScoreBounds]]) -> int | None:
    """Return the key of the variant with the most passes on the first measure, or None if no variant has any pass.

    Only the cases that all variants share count. Ties go to the most passes over all measures, then to the first key.
    """
    by_measure = zip(*variants.values(), strict=True)
    shared_cases = [set.intersection(*(set(scores.worst) for scores in measure)) for measure in by_measure]

    def count_passes(key: int) -> tuple[float, float]:
        measures = zip(variants[key], shared_cases, strict=True)
        totals = [math.fsum(scores.worst[case] for case in cases) for scores, cases in measures]
        return round(totals[0], 9), round(math.fsum(totals), 9)

    leader = max(variants, key=count_passes, default=None)
    return leader if leader is not None and any(count_passes(leader)) else None


def measure_gap(
    leader: ScoreBounds, rival: ScoreBounds, groups: CaseGroups, variant_count: int, measure_count: int = 1
) -> VariantGap:
    """Compare `rival` with `leader`. Cases with the same value in `groups` are one unit.

    The leader is chosen by its results, so any ordered pair of variants might have been tested on any measure, and the
    sign-flip tests divide `FAMILY_ALPHA` among all those. The bound divides it only among the variants: a rival must be
    within the margin on every measure, and the leader scores at least as well as the variant that is truly best.
    """
    if not (cases := sorted(leader.worst.keys() & rival.worst.keys())):
        # Only a measure that applies to none of the leader's cases leaves nothing to lose.
        return VariantGap("needs_cases", 0.0, 1.0, 1.0) if leader.worst else VariantGap("not_worse", 0.0, 0.0, 1.0)
    test_alpha = FAMILY_ALPHA / (variant_count * (variant_count - 1) * measure_count)
    bound_z = NormalDist().inv_cdf(1 - FAMILY_ALPHA / variant_count)
    best_case = _compute_loss(leader.worst, rival.best, cases, groups)
    observed = _compute_loss(leader.worst, rival.worst, cases, groups)
    worst_case = _compute_loss(leader.best, rival.worst, cases, groups)
    p_value, max_loss = _compute_sign_flip_p_value(best_case.steps), _compute_upper_bound(worst_case, bound_z)
    if max_loss < MARGIN:
        return VariantGap("not_worse", observed.mean, max_loss, p_value)
    if p_value <= test_alpha:
        return VariantGap("worse", observed.mean, max_loss, p_value)
    # More cases have the same share of unresolved outcomes, so they cannot decide if that share spans `MARGIN`.
    spans_margin = best_case.mean <= 0 and worst_case.mean >= MARGIN
    could_be_not_worse = _compute_upper_bound(best_case, bound_z) < MARGIN
    if spans_margin or could_be_not_worse or _compute_sign_flip_p_value(worst_case.steps) <= test_alpha:
        return VariantGap("needs_review", observed.mean, max_loss, p_value)
    growth = min(_estimate_growth_to_test(best_case, test_alpha), _estimate_growth_to_bound(worst_case, bound_z))
    more_cases = max(1, math.ceil(len(cases) * (growth - 1)))
    return VariantGap("needs_cases", observed.mean, max_loss, p_value, round(more_cases, 2 - len(str(more_cases))))


def _compute_loss(ahead: CasePassRates, behind: CasePassRates, cases: list[str], groups: CaseGroups) -> _Loss:
    units: defaultdict[Hashable, list[float]] = defaultdict(list)
    for case in cases:
        units[(True, groups[case]) if case in groups else (False, case)].append(ahead[case] - behind[case])
    totals, sizes = list(map(math.fsum, units.values())), list(map(len, units.values()))
    mean, sample_size = round(math.fsum(totals) / len(cases), 12), compute_effective_sample_size(len(cases), sizes)
    sum_of_squares = math.fsum((total - mean * size) ** 2 for total, size in zip(totals, sizes, strict=True))
    steps = [step for total in totals if (step := round(total * _STEPS_PER_CASE))]
    return _Loss(mean, sum_of_squares * sample_size / len(cases) ** 2, sample_size, steps)


def _compute_upper_bound(loss: _Loss, z: float) -> float:
    """Return the score bound: the mean that lies `z` of its own standard errors above the observed one.

    The variance at a higher mean is that of the observed differences mixed with enough total losses to reach it. So
    variants that agree on every case get Wilson's bound, where a normal interval would have no width.
    """
    if (max_increase := 1 - loss.mean) <= 0:
        return 1.0
    quadratic, linear = loss.sample_size + z**2, z**2 * (max_increase - loss.variance / max_increase)
    return loss.mean + (linear + math.sqrt(linear**2 + 4 * quadratic * z**2 * loss.variance)) / (2 * quadratic)


def _estimate_growth_to_bound(loss: _Loss, z: float) -> float:
    """Return the factor by which the cases must grow for the bound to fall under `MARGIN` with `POWER`."""
    if (distance := MARGIN - loss.mean) <= 0:
        return math.inf
    variance_at_margin = (1 - MARGIN) * (loss.variance / (1 - loss.mean) + distance)
    required_distance = z * math.sqrt(variance_at_margin) + NormalDist().inv_cdf(POWER) * math.sqrt(loss.variance)
    return (required_distance / distance) ** 2 / loss.sample_size


def _estimate_growth_to_test(loss: _Loss, alpha: float) -> float:
    """Return the factor by which the cases must grow for the sign-flip test to reject with `POWER`."""
    if loss.mean <= 0:
        return math.inf
    z = NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(POWER)
    return z**2 * (loss.variance + loss.mean**2) / loss.mean**2 / loss.sample_size


def _compute_sign_flip_p_value(steps: Sequence[int]) -> float:
    if len(steps) > _MAX_EXACT_UNITS:
        corrected_total = sum(steps) - math.gcd(*steps)
        return 1 - NormalDist().cdf(corrected_total / math.hypot(*steps))
    divisor, probabilities = math.gcd(*steps) or 1, np.ones(1)
    for size, count in Counter(abs(step) // divisor for step in steps).items():
        for _ in range(count):
            probabilities = (np.pad(probabilities, (0, size)) + np.pad(probabilities, (size, 0))) / 2
    return min(1.0, float(probabilities[sum(step for step in steps if step > 0) // divisor :].sum()))
