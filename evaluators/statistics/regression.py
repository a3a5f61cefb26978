"""Test whether a run is worse than the runs before it by more than chance.

If nothing changed, a case's result in the current run is exchangeable with its result in any earlier run that graded
it. Summing over the cases gives the exact null distribution of the run's total. With one earlier run and pass or fail
results, this is McNemar's test. Cases are assumed to vary independently unless they share a group.

A result is a rank, of which the higher is the better: False and True, or any small integers.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray

# The significance level of a test of one run, and that of a test which includes fresh runs.
ALPHA = 0.025
CONFIRMED_ALPHA = 0.005
POWER = 0.8
# A case is flaky if its verdict flips this often over the baseline and the current run. One bad run makes two flips.
MIN_FLAKY_FLIPS = 3

type Ranks[K] = Mapping[K, int]
type Groups[K] = Mapping[K, Hashable] | None
type Status = Literal["regressed", "improved", "unchanged", "not_comparable"]


@dataclass(frozen=True)
class Regression:
    """The result of a regression test. `p_value` tests for a drop, or for a rise if the status is improved."""

    status: Status
    broke: int
    fixed: int
    p_value: float


class _UnitTotals(NamedTuple):
    """A case's or a group's total rank in each run."""

    baseline: tuple[int, ...]
    current: tuple[int, ...]


def detect_regression[K](
    history: Sequence[Ranks[K]],
    current: Ranks[K],
    groups: Groups[K] = None,
    confirmation: Ranks[K] | None = None,
    *,
    checks: int = 1,
) -> Regression:
    """Test `current` against the runs in `history`, oldest first. Each maps a case's id to whether it passed.

    Cases with the same value in `groups`, such as a source passage, count as one unit. `confirmation` is a second
    run of the system as it is now. A case that is absent, or None, was not graded. Where several `checks` are
    tested on one run, each gets that share of the level, so that together they raise no more false alarms than one.
    """
    units = _count_units(history, [current, confirmation] if confirmation else [current], groups)
    if not units:
        return Regression("not_comparable", 0, 0, 1.0)
    broke, fixed = map(len, find_changed_cases(history, current))
    probabilities, observed = _compute_null_distribution(units)
    p_drop = min(1.0, float(probabilities[: observed + 1].sum()))
    p_gain = min(1.0, float(probabilities[observed:].sum()))
    alpha = (CONFIRMED_ALPHA if any(len(unit.current) > 1 for unit in units) else ALPHA) / checks
    if p_gain <= alpha:
        return Regression("improved", broke, fixed, p_gain)
    return Regression("regressed" if p_drop <= alpha else "unchanged", broke, fixed, p_drop)


def compute_drop_p_value[K](history: Sequence[Ranks[K]], runs: Sequence[Ranks[K]], groups: Groups[K]) -> float:
    """Return the one-sided p-value for a lower total rank in `runs` than in `history`."""
    probabilities, observed = _compute_null_distribution(_count_units(history, runs, groups))
    return min(1.0, float(probabilities[: observed + 1].sum()))


def is_noiseless_drop[K](history: Sequence[Ranks[K]], current: Ranks[K]) -> bool:
    """Return whether a case has lost a rank that it always had, while none is better than in its latest run.

    Noise moves cases in both directions, so such a drop is a regression even where it is too small for the test. Only
    a case that reaches the top rank offsets one that lost it.
    """
    cases = [(rank, baseline) for case, rank in current.items() if (baseline := get_case_history(history, case))]
    top_rank = max((max(baseline) for _, baseline in cases), default=0)
    lost_ranks = {find_lost_rank(baseline, rank) for rank, baseline in cases if rank < top_rank} - {None}
    gained_ranks = {rank for rank, baseline in cases if rank > baseline[-1]}
    return bool(lost_ranks) and max(gained_ranks, default=-1) < (top_rank if top_rank in lost_ranks else 0)


def find_lost_rank(case_history: Sequence[int], rank: int) -> int | None:
    """Return the rank that a case always reached until it fell to `rank` and stayed there, or None if there is none."""
    end = len(case_history)
    while end and case_history[end - 1] <= rank:
        end -= 1
    return lowest_rank if end and (lowest_rank := min(case_history[:end])) > rank else None


def get_case_history[K](history: Sequence[Ranks[K]], case: K) -> list[int]:
    return [int(rank) for run in history if (rank := run.get(case)) is not None]


def find_changed_cases[K](history: Sequence[Ranks[K]], current: Ranks[K]) -> tuple[list[K], list[K]]:
    """Return the cases that are worse, and those that are better, than their median rank in `history`.

    The latest run breaks a tie.
    """
    broke: list[K] = []
    fixed: list[K] = []
    for case, rank in current.items():
        if rank is not None and (baseline := get_case_history(history, case)):
            median = sorted(baseline if len(baseline) % 2 else [*baseline, baseline[-1]])[len(baseline) // 2]
            if rank != median:
                (fixed if rank > median else broke).append(case)
    return broke, fixed


def is_flaky(case_history: Iterable[int]) -> bool:
    return sum(before != after for before, after in pairwise(case_history)) >= MIN_FLAKY_FLIPS


def compute_min_detectable_drop[K](
    history: Sequence[Ranks[K]], current: Ranks[K], groups: Groups[K] = None, check_count: int = 1
) -> int | None:
    """Return how many steadily passing cases, in different groups, must break to be detected with 80% power.

    Ranks must be False or True. Return None if there are too few such cases.
    """
    units = _count_units(history, [current], groups)
    null_distribution, _ = _compute_null_distribution(units)
    noise_cdf = np.cumsum(null_distribution)
    run_counts = sorted((len(unit.baseline) for unit in units.elements() if min(unit.baseline) > 0), reverse=True)
    for broken_count, run_count in enumerate(run_counts, 1):
        # A broken case adds 0 to the current run's total, and 1 to that of any other run.
        null_distribution = np.convolve(null_distribution, [1 / (run_count + 1), run_count / (run_count + 1)])
        critical_total = int(np.searchsorted(np.cumsum(null_distribution), ALPHA / check_count, side="right"))
        if critical_total and noise_cdf[min(critical_total, len(noise_cdf)) - 1] >= POWER:
            return broken_count
    return None


def _count_units[K](history: Sequence[Ranks[K]], runs: Sequence[Ranks[K]], groups: Groups[K]) -> Counter[_UnitTotals]:
    """Count the units of the cases in `runs[0]`, the current run, by their totals. The other `runs` are fresh runs."""
    cases_by_unit: defaultdict[Hashable, list[K]] = defaultdict(list)
    for case, passed in runs[0].items():
        if passed is not None:
            group = groups.get(case) if groups else None
            cases_by_unit[(False, case) if group is None else (True, group)].append(case)
    units = []
    for cases in cases_by_unit.values():
        if len(cases) > 1:
            cases = _select_best_covered_cases(history, cases)
        if cases and (baseline_totals := _compute_totals(history, cases)):
            units.append(_UnitTotals(baseline_totals, _compute_totals(runs, cases)))
    return Counter(units)


def _compute_totals[K](runs: Sequence[Ranks[K]], cases: list[K]) -> tuple[int, ...]:
    """Return the total rank of `cases` in each run that graded all of them, in ascending order."""
    ranks_by_run = ([run.get(case) for case in cases] for run in runs)
    return tuple(sorted(sum(map(int, filter(None, ranks))) for ranks in ranks_by_run if None not in ranks))


def _select_best_covered_cases[K](history: Sequence[Ranks[K]], cases: list[K]) -> list[K]:
    """Return the subset of a group's cases that keeps the most verdicts in the test.

    Totals are comparable only between runs that graded the same cases.
    """
    subsets = [[case for case in cases if run.get(case) is not None] for run in history]
    graded_sets = list(map(set, subsets))
    return max(subsets, key=lambda subset: len(subset) * sum(map(set(subset).issubset, graded_sets)), default=[])


def _compute_null_distribution(units: Counter[_UnitTotals]) -> tuple[NDArray[np.float64], int]:
    """Return the null distribution of the total rank, and the observed total. Both are offsets from the minimum."""
    probabilities, observed = np.ones(1), 0
    for unit, count in units.items():
        sum_counts = _count_subset_sums(unit.baseline + unit.current, len(unit.current))
        observed += (sum(unit.current) - min(sum_counts)) * count
        if len(totals := range(min(sum_counts), max(sum_counts) + 1)) > 1:
            unit_pmf = np.array([sum_counts[total] for total in totals]) / sum_counts.total()
            for _ in range(count):
                probabilities = np.convolve(probabilities, unit_pmf)
    return probabilities, observed


@lru_cache(maxsize=4096)
def _count_subset_sums(totals: tuple[int, ...], size: int) -> Counter[int]:
    """Return the number of subsets of `totals` with `size` elements, by their sum."""
    sums_by_size = [Counter({0: 1}), *(Counter[int]() for _ in range(size))]
    for total in totals:
        for subset_size in range(size, 0, -1):
            for subtotal, count in sums_by_size[subset_size - 1].items():
                sums_by_size[subset_size][subtotal + total] += count
    return sums_by_size[size]
