"""Use rechecks to distinguish a broken case from a flaky one, and a regression from a noisy run.

`RecheckPlanner` is a pure function of the rechecks so far, so a run can be resumed or decided again from stored
rechecks. benchmarks/alerts.py measures the error rates.

1. A suspect is a case whose rank is below all its baseline ranks. It is rechecked until it recovers, and is proved
   broken if it fails every recheck.
2. A model judge's cached verdict was a single observation, so the judge must pass the last good answer again.
3. While the other cases look worse together, fresh runs are made. The drop must pass the case-by-case test, and a test
   of the runs' totals, which holds when cases fail together.
4. A caching target repeats every failure, so flaky cases are rechecked until they vary. These controls must pass
   in the current run, so that a further regression is not mistaken for a cache.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from evaluators.statistics.regression import (
    ALPHA,
    CONFIRMED_ALPHA,
    Ranks,
    Regression,
    Status,
    compute_drop_p_value,
    detect_regression,
    find_lost_rank,
    get_case_history,
    is_noiseless_drop,
)
from evaluators.statistics.student_t import compute_totals_p_value

BASELINE_RUN_COUNT = 7
# The rank of a case that got no verdict. It is below every other rank, and the tests of whole runs leave it out.
ERROR_RANK = -1
RECHECK_COUNT = 15
# An error can be a slow timeout, so this many end a case's rechecks.
MAX_RECHECK_ERRORS = 4
REGRADE_COUNT = BASELINE_RUN_COUNT - 1
FRESH_RUN_COUNT = 3
# Another fresh run is made while the case-by-case p-value is at most this.
FRESH_RUN_THRESHOLD = 0.1
MAX_CONTROLS = 20
CONTROL_RECHECK_COUNT = 40


class RecheckRequest[K](NamedTuple):
    """The next step: recheck `ids`, make a fresh run, or regrade the last good answers of `ids`."""

    kind: Literal["cases", "run", "judge"]
    ids: list[K]


@dataclass(frozen=True)
class Rechecks[K]:
    """The ranks from the rechecks so far, oldest first."""

    cases: dict[K, list[int]] = field(default_factory=dict)
    fresh_runs: list[Ranks[K]] = field(default_factory=list)
    # The judge's new ranks for each last good answer. Only a case with a key here needs them.
    regrades: dict[K, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Confirmation[K]:
    """The result of the rechecks. `proved` has the ids of the broken cases."""

    status: Status
    proved: list[K] = field(default_factory=list)
    # The suspects that recovered in a recheck.
    flaky: list[K] = field(default_factory=list)
    # Whether a known flaky case never varied. Nothing is proved then.
    seems_to_cache: bool = False
    # The suspects whose last good answer the judge now fails too.
    doubted: list[K] = field(default_factory=list)
    # The suspects whose rechecks were inconclusive.
    unsettled: list[K] = field(default_factory=list)
    # Whether the run has regressed even without its proved cases.
    has_fallen: bool = False
    is_incomplete: bool = False


@dataclass(frozen=True)
class RecheckPlanner[K]:
    """Plans and evaluates one check's rechecks for one run. Only `current` may contain `ERROR_RANK`."""

    baseline: Sequence[Ranks[K]]
    current: Ranks[K]
    groups: Mapping[K, Hashable] | None = None
    # How many checks share the significance levels.
    check_count: int = 1
    # The cases that an earlier run proved broken, which are not rechecked.
    known_broken: Collection[K] = ()
    # No further suspect is rechecked once this many have failed every recheck.
    max_proofs: int | None = None
    # Cache for `_test_fresh_runs`, which every round of rechecks calls.
    _test_results: dict[tuple[frozenset[K], int], bool | None] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def suspects(self) -> dict[K, int]:
        """Each suspect's lowest rank in the baseline, before any failures that lead up to the current run."""
        top_rank = max((max(run.values(), default=0) for run in self.baseline), default=0)
        return {
            case: lowest_rank
            for case, rank in self.current.items()
            if rank < top_rank
            if (lowest_rank := find_lost_rank(get_case_history(self.baseline, case), rank)) is not None
        }

    @cached_property
    def regression(self) -> Regression:
        """The test of the current run alone, without its errors and its known broken cases."""
        return detect_regression(self.baseline, self._get_ranks_without(()), self.groups, checks=self.check_count)

    def plan_request(self, rechecks: Rechecks[K]) -> RecheckRequest[K] | None:
        """Return the next request, or None if `rechecks` are sufficient."""
        states = self._classify_suspects(rechecks)
        remaining_proofs = self.max_proofs and self.max_proofs - len(states["regrading"] + states["proved"])
        if ids := states["rechecking"][:remaining_proofs]:
            return RecheckRequest("cases", ids)
        if states["regrading"]:
            return RecheckRequest("judge", states["regrading"])
        has_regressed = self._test_fresh_runs(states["proved"] + states["doubted"], rechecks)
        if has_regressed is None:
            return RecheckRequest("run", list(self.current))
        if states["proved"] or has_regressed:
            recheck_counts = self._find_constant_controls(rechecks)
            if ids := [case for case, count in recheck_counts.items() if count < CONTROL_RECHECK_COUNT]:
                return RecheckRequest("cases", ids)
        return None

    def build_confirmation(self, rechecks: Rechecks[K] | None) -> Confirmation[K]:
        """Evaluate `rechecks`. If it is None, there was no target, and the current run alone decides."""
        status = self.regression.status
        if status == "not_comparable" and not self.suspects:
            return Confirmation(status)
        default_status: Status = "improved" if status == "improved" else "unchanged"
        if rechecks is None:
            has_dropped = status == "regressed" or is_noiseless_drop(self.baseline, self._get_ranks_without(()))
            return Confirmation("regressed" if has_dropped else default_status, has_fallen=has_dropped)

        states = self._classify_suspects(rechecks)
        proved, unsettled = states["proved"], states["regrading"] + states["rechecking"]
        is_incomplete = self.plan_request(rechecks) is not None
        has_fallen = self._test_fresh_runs(proved + states["doubted"], rechecks)
        constant_counts = self._find_constant_controls(rechecks).values()
        seems_to_cache = bool(proved or has_fallen) and max(constant_counts, default=0) >= CONTROL_RECHECK_COUNT
        if seems_to_cache:
            proved, unsettled = [], proved + unsettled
        if seems_to_cache or has_fallen is None or (is_incomplete and unsettled and not has_fallen):
            unexplained = self._get_ranks_without(proved + states["doubted"] + states["flaky"])
            level = (CONFIRMED_ALPHA if seems_to_cache else ALPHA) / self.check_count
            is_significant = compute_drop_p_value(self.baseline, [unexplained], self.groups) <= level
            has_fallen = is_significant or is_noiseless_drop(self.baseline, unexplained)
        status = "regressed" if proved or has_fallen else default_status
        flaky, doubted = states["flaky"], states["doubted"]
        return Confirmation(status, proved, flaky, seems_to_cache, doubted, unsettled, bool(has_fallen), is_incomplete)

    def _classify_suspects(self, rechecks: Rechecks[K]) -> dict[str, list[K]]:
        states: dict[str, list[K]] = {state: [] for state in ("rechecking", "flaky", "regrading", "doubted", "proved")}
        for case, lowest_rank in self.suspects.items():
            if case not in self.known_broken:
                ranks, regrades = rechecks.cases.get(case, []), rechecks.regrades.get(case)
                states[_classify_suspect(lowest_rank, ranks, regrades)].append(case)
        return states

    def _test_fresh_runs(self, excluded: Collection[K], rechecks: Rechecks[K]) -> bool | None:
        """Return whether the cases not in `excluded` regressed, or None if another fresh run is needed."""
        key = frozenset(excluded), len(rechecks.fresh_runs)
        if key not in self._test_results:
            ranks = self._get_ranks_without(excluded)
            current = {case: rank for case, rank in ranks.items() if get_case_history(self.baseline, case)}
            earlier, fresh = (
                [{case: rank for case in current if (rank := run.get(case, ERROR_RANK)) != ERROR_RANK} for run in runs]
                for runs in (self.baseline, rechecks.fresh_runs)
            )
            p_value = compute_drop_p_value(earlier, [current, *fresh], self.groups) * self.check_count
            if len(fresh) < FRESH_RUN_COUNT:
                self._test_results[key] = None if p_value <= FRESH_RUN_THRESHOLD else False
            else:
                totals_p_value = compute_totals_p_value(earlier, [current, *fresh]) * self.check_count
                self._test_results[key] = max(p_value, totals_p_value) <= CONFIRMED_ALPHA
        return self._test_results[key]

    @cached_property
    def _controls(self) -> list[K]:
        """The flaky cases that are at their best rank, those that have reached it least often first."""
        best_rank_rates = {}
        for case, rank in self.current.items():
            history = get_case_history(self.baseline, case)
            # A case that failed once may pass for a long time, and one that failed only at first has been fixed.
            is_at_best = rank == max(history, default=None)
            if is_at_best and len(history) - history.count(rank) > 1 and history != sorted(history):
                best_rank_rates[case] = history.count(rank) / len(history)
        return sorted(best_rank_rates, key=best_rank_rates.__getitem__)[:MAX_CONTROLS]

    def _find_constant_controls(self, rechecks: Rechecks[K]) -> dict[K, int]:
        """Return the recheck count of each control whose rank never varied."""
        recheck_counts = {}
        for case in self._controls:
            ranks = [*rechecks.cases.get(case, ()), *(run[case] for run in rechecks.fresh_runs if case in run)]
            if all(rank == self.current[case] for rank in ranks):
                recheck_counts[case] = len(ranks)
        return recheck_counts

    def _get_ranks_without(self, cases: Collection[K]) -> dict[K, int]:
        """Return the current ranks without `cases`, the known broken cases and the errors."""
        excluded = {*cases, *self.known_broken}
        return {case: rank for case, rank in self.current.items() if rank != ERROR_RANK and case not in excluded}


def _classify_suspect(lowest_rank: int, ranks: Sequence[int], regrades: Sequence[int] | None) -> str:
    if any(rank >= lowest_rank for rank in ranks):
        return "flaky"
    if len(ranks) < RECHECK_COUNT and ranks.count(ERROR_RANK) < MAX_RECHECK_ERRORS:
        return "rechecking"
    if regrades is None:
        return "proved"
    if any(ERROR_RANK < rank < lowest_rank for rank in regrades):
        return "doubted"
    return "proved" if len(regrades) >= REGRADE_COUNT else "regrading"


def confirm_regression[K](
    history: Sequence[Mapping[K, bool]],
    current: Mapping[K, bool],
    ask: Callable[[list[K]], Mapping[K, bool]],
    groups: Mapping[K, Hashable] | None = None,
    *,
    checks: int = 1,
) -> Confirmation[K]:
    """Test `current` against the last seven runs in `history`, oldest first, with rechecks where needed.

    `ask(ids)` reruns those cases and returns whether each passed. It omits, or maps to None, a case that
    got no verdict, which is not a recovery. The other arguments are as in `detect_regression`.
    """
    *baseline, ranks = (_convert_to_ranks(run) for run in (*history[-BASELINE_RUN_COUNT:], current))
    planner, rechecks = RecheckPlanner(baseline, ranks, groups, checks), Rechecks[K]()
    while request := planner.plan_request(rechecks):
        new_ranks = _convert_to_ranks(ask(list(request.ids)))
        if request.kind == "run":
            rechecks.fresh_runs.append(new_ranks)
        else:
            for case in request.ids:
                rechecks.cases.setdefault(case, []).append(new_ranks.get(case, ERROR_RANK))
    return planner.build_confirmation(rechecks)


def _convert_to_ranks[K](verdicts: Mapping[K, bool]) -> dict[K, int]:
    return {case: int(bool(passed)) for case, passed in verdicts.items() if passed is not None}
