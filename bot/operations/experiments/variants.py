"""One variant's results, aggregated over its repeats."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, get_args

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import list_rows_with_outcome
from bot.operations.runtime.context import Context
from evaluators.core.checks import Check
from evaluators.core.grades import Outcome
from evaluators.statistics.intervals import Rate, compute_effective_sample_size, compute_wilson_interval
from evaluators.statistics.variants import ScoreBounds
from evaluators.verdicts.results import RunResults
from storage import answers, run_results
from storage.answers import Latency
from storage.results import Tally
from storage.runs import RunStatus, StoredRun

# Fingerprint and id, so that runs of two versions share only identical cases.
CaseKey = str
# "no_answer" is an ungraded row caused by the target. No review can make it pass.
type CaseOutcome = Outcome | Literal["no_answer"]
# A check's name, or None for all the deciding checks together.
type Measure = str | None

# An answer's combined outcome is the first of these under any check.
_PRECEDENCE: tuple[CaseOutcome, ...] = ("no_answer", "failed", "ungraded", "undecided", "passed", "not_applicable")
FAILURE_OUTCOMES = frozenset({"no_answer", "failed"})
_AWAITING_REVIEW = frozenset({"undecided", "ungraded"})


@dataclass(frozen=True)
class Variant:
    """A run and its repeats. Checks are keyed by their names in the first variant."""

    name: str
    summaries: Sequence[RunReport]
    # The results of each of those runs, under its own names for the checks.
    results: Sequence[RunResults]
    # The run's own name for each check.
    checks: Mapping[str, str]
    # On each measure, each case's outcome in each of the runs. Reviews have replaced the judge's outcomes.
    outcomes: Mapping[Measure, Mapping[CaseKey, Sequence[CaseOutcome]]]
    rows: Mapping[CaseKey, int]
    conversations: Mapping[CaseKey, str]
    latency: Latency | None

    @property
    def run(self) -> StoredRun:
        return self.summaries[0].run

    @property
    def unfinished_run(self) -> StoredRun | None:
        return next((summary.run for summary in self.summaries if summary.run.status is not RunStatus.FINISHED), None)

    @property
    def cost(self) -> float | None:
        """The mean cost in US dollars of answering every case once."""
        costs = [summary.target_cost for summary in self.summaries if summary.run.status is RunStatus.FINISHED]
        return fmean(filter(None, costs)) if costs and all(costs) else 0.0 if set(costs) == {0} else None

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """Each check's counts over all the runs. A case's repeats count as one observation in the interval."""
        return {name: self._sum_tallies(name) for name in self.checks}

    @cached_property
    def overall_tally(self) -> Tally:
        """The counts of the answers under all the deciding checks together."""
        counts = Counter(outcome for outcomes in self.outcomes[None].values() for outcome in outcomes)
        counts["ungraded"] += counts["no_answer"]
        totals: dict[str, Any] = {outcome: counts[outcome] for outcome in _PRECEDENCE}
        return replace(next(iter(self.tallies.values())), **totals, independence=self._compute_independence(None))

    @cached_property
    def scores(self) -> dict[Measure, ScoreBounds]:
        return {measure: _compute_score_bounds(cases) for measure, cases in self.outcomes.items()}

    @property
    def missing_answer_count(self) -> int:
        """The number of answers that the target failed to give, or has yet to give."""
        return max(max(tally.no_answer, tally.pending) for tally in self.tallies.values())

    @cached_property
    def flaky_rows(self) -> list[int]:
        """The rows that passed a check in one run, and failed it or got no answer in another."""
        return self._find_rows(self.checks, lambda outcomes: "passed" in outcomes and outcomes & FAILURE_OUTCOMES)

    def find_review_rows(self, checks: Iterable[str]) -> list[int]:
        """Return the rows with an answer that the judge left undecided or ungraded under any of `checks`."""
        return self._find_rows(checks, _AWAITING_REVIEW.intersection)

    def compute_always_passed(self, measure: Measure) -> Rate | None:
        """Return the share of the applicable cases that passed in every run."""
        if not (shares := self.scores[measure].worst):
            return None
        rate = fmean(share == 1 for share in shares.values())
        return compute_wilson_interval(rate, self._compute_sample_size(shares))

    def _find_rows(self, checks: Iterable[str], predicate: Callable[[set[CaseOutcome]], object]) -> list[int]:
        cases = (entry for check in checks for entry in self.outcomes[check].items())
        return sorted({self.rows[case] for case, outcomes in cases if predicate(set(outcomes))})

    def _sum_tallies(self, check: str) -> Tally:
        tallies = [summary.tallies[self.checks[check]] for summary in self.summaries]
        fields = (*get_args(Outcome), "pending", "no_answer", "unanswered", "skipped")
        totals: dict[str, Any] = {name: sum(getattr(tally, name) for tally in tallies) for name in fields}
        return replace(tallies[0], **totals, independence=self._compute_independence(check))

    def _compute_independence(self, measure: Measure) -> float:
        by_case = self.outcomes[measure].items()
        cases = [case for case, outcomes in by_case for outcome in outcomes if outcome != "not_applicable"]
        return self._compute_sample_size(cases) / len(cases) if cases else 1

    def _compute_sample_size(self, cases: Iterable[CaseKey]) -> float:
        sizes = list(Counter(self.conversations.get(case, case) for case in cases).values())
        return compute_effective_sample_size(sum(sizes), sizes)


def combine_outcomes(outcomes: Iterable[CaseOutcome]) -> CaseOutcome:
    """Return an answer's outcome under several checks. It passes if it passes every one that applies."""
    return min(outcomes, key=_PRECEDENCE.index, default="not_applicable")


async def load_variant(context: Context, name: str, summaries: Sequence[RunReport], checks: Sequence[Check]) -> Variant:
    """Load the runs' outcomes under `checks`, of which those with `alert` set are the deciding ones."""
    own_names = {check.name: summaries[0].run.request.find_check_name(check) or "" for check in checks}
    outcomes: dict[Measure, dict[CaseKey, list[CaseOutcome]]] = {key: defaultdict(list) for key in (None, *own_names)}
    conversations: dict[CaseKey, str] = {}
    all_results, rows, seconds = [], {}, []
    for summary in summaries:
        seconds += await context.store.read(answers.list_durations, summary.run.id)
        all_results.append(results := await context.store.read(run_results.load_run, summary.run))
        unanswered_rows = await _find_unanswered_rows(context, summary)
        for check_name, run_check_name in own_names.items():
            for case_id, result in results.checks[run_check_name].cases.items():
                rows[case := f"{result.fingerprint} {case_id}"] = result.row
                is_unanswered = result.outcome == "ungraded" and result.row in unanswered_rows
                outcomes[check_name][case].append("no_answer" if is_unanswered else result.outcome)
                if case_id in results.conversations:
                    conversations[case] = results.conversations[case_id]
        for case in rows:
            deciding_outcomes = (outcomes[check.name][case][-1] for check in checks if check.alert)
            outcomes[None][case].append(combine_outcomes(deciding_outcomes))
    seconds.sort()
    latency = Latency(*(seconds[math.ceil(len(seconds) * share) - 1] for share in (0.5, 0.95))) if seconds else None
    return Variant(name, summaries, all_results, own_names, outcomes, rows, conversations, latency)


async def _find_unanswered_rows(context: Context, summary: RunReport) -> set[int]:
    """Return the rows for which the target or the file gave no answer, without those that have yet to be asked."""
    if not any(tally.no_answer for tally in summary.tallies.values()):
        return set()
    rows = [graded.row for graded in await list_rows_with_outcome(context, summary, "ungraded", summary.row_count)]
    is_finished = summary.run.status is RunStatus.FINISHED
    return {row.number for row in rows if row.answer.prediction is None and (is_finished or row.answer.error)}


def _compute_score_bounds(cases: Mapping[CaseKey, Sequence[CaseOutcome]]) -> ScoreBounds:
    """Return each applicable case's pass rate if every pending review fails, and if every one passes."""
    worst, best = {}, {}
    for case, outcomes in cases.items():
        if applicable_count := len(outcomes) - outcomes.count("not_applicable"):
            worst[case] = outcomes.count("passed") / applicable_count
            best[case] = sum(map(outcomes.count, ("passed", *_AWAITING_REVIEW))) / applicable_count
    return ScoreBounds(worst, best)
