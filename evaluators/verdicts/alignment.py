"""Align one check's cases in a run with the same cases in its baseline."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from evaluators.statistics.confirmation import ERROR_RANK
from evaluators.statistics.regression import get_case_history
from evaluators.statistics.student_t import estimate_mean_difference
from evaluators.verdicts.results import CaseResult, CheckResults, RunResults
from evaluators.verdicts.verdict import Baseline, ExcludedCounts, IncomparableReason

# With fewer units, the test against one run could not be significant even if every case broke.
MIN_GROUP_COUNT = 6
# With less than this share of the baseline's cases unedited, the sample is not representative.
MIN_UNEDITED_SHARE = 0.5


class BaselineRun(NamedTuple):
    run: RunResults
    results: CheckResults


@dataclass(frozen=True)
class BaselineAlignment:
    """The check `name` of the run `current`. `baseline` is oldest first."""

    name: str
    current: RunResults
    baseline: Sequence[RunResults]

    @property
    def results(self) -> CheckResults:
        return self.current.checks[self.name]

    @cached_property
    def candidate_runs(self) -> list[BaselineRun | None]:
        """The runs in this check's baseline, with None for each that lacks the check."""
        names = [(run, run.find_check(self.name, self.current)) for run in self.baseline]
        return [
            None if name is None else BaselineRun(run, run.checks[name])
            for run, name in names
            if name is None or name in run.checks
        ]

    @cached_property
    def comparable_runs(self) -> list[BaselineRun]:
        """The baseline runs that the same judge and prompt graded. A run without any verdict had no judge."""
        judges = self.results.judges
        graded_runs = [candidate for candidate in self.candidate_runs if candidate and candidate.results.judges]
        return [candidate for candidate in graded_runs if candidate.results.judges == judges or not judges]

    @cached_property
    def unedited_results(self) -> list[dict[str, CaseResult]]:
        """Each comparable run's results for the cases that the current run has unedited."""
        cases = self.results.cases
        return [
            {
                case: result
                for case, result in results.cases.items()
                if case in cases and result.fingerprint in (None, cases[case].fingerprint)
            }
            for _, results in self.comparable_runs
        ]

    @cached_property
    def history(self) -> list[dict[str, int]]:
        """Each comparable run's ranks, without the ungraded rows."""
        return [
            {case: rank for case, result in cases.items() if (rank := result.rank) != ERROR_RANK}
            for cases in self.unedited_results
        ]

    @cached_property
    def case_histories(self) -> dict[str, list[int]]:
        """The baseline's ranks for each case that has some, and that the check still applies to."""
        applicable = (case for case, result in self.results.cases.items() if result.applies)
        return {case: case_history for case in applicable if (case_history := get_case_history(self.history, case))}

    @cached_property
    def ranks(self) -> dict[str, int]:
        """The current rank of each case in `case_histories`."""
        return {case: self.results.cases[case].rank for case in self.case_histories}

    @cached_property
    def graded_ranks(self) -> dict[str, int]:
        return {case: rank for case, rank in self.ranks.items() if rank != ERROR_RANK}

    @cached_property
    def groups(self) -> Mapping[str, str]:
        """Each case's unit in the test. A conversation is always one, and a passage is one if there are enough."""
        sizes = Counter(self.current.conversations.values())
        turns = {case: f"conversation {name}" for case, name in self.current.conversations.items() if sizes[name] > 1}
        groups = {**self.current.passages, **turns}
        return groups if len({groups.get(case, case) for case in self.case_histories}) >= MIN_GROUP_COUNT else turns

    @cached_property
    def removed_cases(self) -> list[str]:
        """The cases of the latest baseline run that the current run lacks, whatever graded them."""
        latest = next(filter(None, reversed(self.candidate_runs)), None)
        return [case for case in latest.results.cases if case not in self.results.cases] if latest else []

    @cached_property
    def excluded_counts(self) -> ExcludedCounts:
        if not self.comparable_runs:
            return ExcludedCounts()
        cases = self.results.cases
        shared = {case for _, results in self.comparable_runs for case in results.cases if case in cases}
        unedited = set[str]().union(*self.unedited_results)
        ungraded_count = sum(cases[case].applies for case in unedited) - len(self.graded_ranks)
        added_count, edited_count = len(cases) - len(shared), len(shared) - len(unedited)
        return ExcludedCounts(added_count, len(self.removed_cases), edited_count, ungraded_count)

    @cached_property
    def incomparable_reason(self) -> IncomparableReason | None:
        if not self.candidate_runs:
            return "first"
        if not any(self.candidate_runs):
            return "no_evaluator"
        if not self.comparable_runs:
            has_verdicts = any(candidate and candidate.results.judges for candidate in self.candidate_runs)
            return "other_judge" if has_verdicts else "no_cases"
        latest_cases = self.comparable_runs[-1].results.cases
        edited_count = sum(case in self.results.cases for case in latest_cases) - len(self.unedited_results[-1])
        is_mostly_edited = (1 - MIN_UNEDITED_SHARE) * len(latest_cases) < edited_count <= self.excluded_counts.edited
        return "no_cases" if is_mostly_edited or not self.case_histories else None

    @property
    def has_baseline_failures(self) -> bool:
        """Whether the baseline has any case that did not pass. If not, noise can hardly raise an alarm."""
        return any(results.counts.failed or results.counts.undecided for _, results in self.comparable_runs)

    def summarize_baseline(self) -> Baseline:
        runs = [baseline_run.run for baseline_run in self.comparable_runs]
        other_count = 0 if self.incomparable_reason == "no_cases" and not runs else len(self.candidate_runs) - len(runs)
        is_exported = any(run.run_id is None for run in self.baseline)
        run_ids = [run.run_id for run in runs if run.run_id]
        return Baseline(len(runs), run_ids, other_count, runs[-1].label if runs else None, is_exported)

    def compute_mean_change(self) -> list[float] | None:
        """Return the change in the mean score with its interval, or None if the score only repeats the verdict."""
        scores = defaultdict(list)
        for cases in self.unedited_results:
            for case, result in cases.items():
                if result.score is not None:
                    scores[case].append(result.score)
        differences, distinct_scores = defaultdict(list), set()
        for case, baseline_scores in scores.items():
            if (score := self.results.cases[case].score) is not None:
                # Rounding keeps a spreadsheet's last digit from showing as a change.
                differences[self.groups.get(case, case)].append(round(score - fmean(baseline_scores), 12))
                distinct_scores.update([score, *baseline_scores])
        change = None if distinct_scores <= {0, 1} else estimate_mean_difference(list(differences.values()))
        return [change.value, change.low, change.high] if change else None

    def get_rows(self, cases: Iterable[str]) -> list[int]:
        return sorted(self.results.cases[case].row for case in cases)
