"""Compare several runs as variants, and select the best."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import NamedTuple

from bot.operations.comparisons.gates import Gate
from bot.operations.experiments.variants import CaseKey, CaseOutcome, Measure, Variant, combine_outcomes, load_variant
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import find_run, list_experiment_runs, load_graded_row, summarise_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators import spool
from evaluators.catalogue import translate
from evaluators.errors import InputError
from evaluators.statistics.variants import Standing, VariantGap, choose_leader, measure_gap
from evaluators.verdicts.decision import decide_verdict
from storage import run_results, suites
from storage.results import GradedRow
from storage.runs import StoredRun

# In increasing severity. A challenger's standing is its most severe one on any measure.
_SEVERITY: tuple[Standing, ...] = ("not_worse", "needs_cases", "needs_review", "worse")


class Disqualification(NamedTuple):
    """Why a variant is ineligible: `run` is unfinished, or raises the alert `kind` under `check`."""

    kind: str
    run: StoredRun
    check: str = ""
    floor: float | None = None


class Challenger(NamedTuple):
    """An eligible variant other than the leader, with its gap on the measure that decides its standing."""

    variant: Variant
    measure: Measure
    gap: VariantGap


class CheckTradeoff(NamedTuple):
    """A deciding check on which `variant` is ahead of the leader."""

    check: str
    variant: Variant
    is_clear: bool


class VariantAnswer(NamedTuple):
    """One variant's answer to a case. Of several repeats, it is the first with the worst outcome."""

    variant: Variant
    graded: GradedRow
    # That answer's outcome under all the checks together.
    outcome: CaseOutcome
    # The number of runs in which the case passed every check, and the number of runs.
    pass_count: int
    attempt_count: int


@dataclass(frozen=True)
class VariantRanking:
    """A comparison of variants. `disqualifications` is keyed by each variant's run id."""

    variants: Sequence[Variant]
    disqualifications: Mapping[int, Sequence[Disqualification]]
    # The names of the shared checks that can alert, and of the checks that not every run has.
    deciding_checks: Sequence[str]
    unshared_checks: Sequence[str]

    @property
    def checks(self) -> list[str]:
        """The names of the shared checks, the deciding ones first."""
        return list(dict.fromkeys([*self.deciding_checks, *self.variants[0].checks]))

    @property
    def measures(self) -> list[Measure]:
        """The deciding checks together, and each alone. One that most answers fail would hide a loss on the others."""
        return [None, *sorted(self.deciding_checks)] if self.deciding_checks[1:] else [None]

    @property
    def repeats(self) -> int:
        return max(len(variant.summaries) for variant in self.variants)

    @property
    def is_finished(self) -> bool:
        return not any(variant.unfinished_run for variant in self.variants)

    @property
    def can_retry(self) -> bool:
        return any(summary.can_retry for variant in self.variants for summary in variant.summaries)

    @cached_property
    def best(self) -> Variant | None:
        """The eligible variant whose answers most often pass every deciding check."""
        eligible = {variant.run.id: variant for variant in self.variants if not self.disqualifications[variant.run.id]}
        scores = {key: [variant.scores[measure] for measure in self.measures] for key, variant in eligible.items()}
        return eligible.get(choose_leader(scores) or 0)

    @cached_property
    def challengers(self) -> list[Challenger]:
        leader, challengers = self.best, []
        for variant in self.variants:
            if leader and variant is not leader and not self.disqualifications[variant.run.id]:
                gaps = [(measure, self._measure_gap(leader, variant, measure)) for measure in self.measures]
                measure, gap = max(gaps, key=lambda pair: (_SEVERITY.index(pair[1].standing), pair[1].more_cases or 0))
                challengers.append(Challenger(variant, measure, gap))
        return challengers

    @property
    def not_worse(self) -> list[Variant]:
        """The leader, then the variants that are non-inferior on every measure."""
        variants = [challenger.variant for challenger in self.get_challengers("not_worse")]
        return [self.best, *variants] if self.best else []

    @property
    def tied_with_best(self) -> list[Variant]:
        """The challengers whose pass rate under all the deciding checks together equals the leader's."""
        leader, variants = self.best, [challenger.variant for challenger in self.challengers]
        return [variant for variant in variants if leader and not self._measure_gap(leader, variant, None).difference]

    @cached_property
    def tradeoffs(self) -> list[CheckTradeoff]:
        """Each check on which the leader is behind, with the variant that is furthest ahead of it there."""
        if not (leader := self.best) or not self.challengers:
            return []
        tradeoffs = []
        for check in filter(None, self.measures):
            gaps = [(variant, self._measure_gap(variant, leader, check)) for variant, _, _ in self.challengers]
            variant, gap = max(gaps, key=lambda pair: (pair[1].standing == "worse", pair[1].difference))
            if gap.difference > 0:
                tradeoffs.append(CheckTradeoff(check, variant, gap.standing == "worse"))
        return tradeoffs

    @cached_property
    def cases(self) -> list[CaseKey]:
        """The cases shared by all variants."""
        return [case for case in self.variants[0].rows if all(case in variant.rows for variant in self.variants)]

    @cached_property
    def disagreements(self) -> list[CaseKey]:
        """The cases that passed a check in one variant or repeat, and did not pass it in another."""
        return [case for case in self.cases if any(self._has_disagreement(case, check) for check in self.checks)]

    def get_challengers(self, standing: Standing) -> list[Challenger]:
        return [challenger for challenger in self.challengers if challenger.gap.standing == standing]

    def _has_disagreement(self, case: CaseKey, check: str) -> bool:
        # An unfinished variant's ungraded rows are pending.
        outcomes = {
            outcome
            for variant in self.variants
            for outcome in variant.outcomes[check][case]
            if outcome != "not_applicable" and not (outcome == "ungraded" and variant.unfinished_run)
        }
        return "passed" in outcomes and len(outcomes) > 1

    def _measure_gap(self, ahead: Variant, behind: Variant, measure: Measure) -> VariantGap:
        scores = ahead.scores[measure], behind.scores[measure]
        return measure_gap(*scores, ahead.conversations, len(self.variants), len(self.measures))


@operation(Permission.READ)
async def rank_runs_or_experiment(context: Context, run_ids: Sequence[int]) -> VariantRanking:
    """Rank several runs, or the experiment of a single run."""
    return await (_rank_runs(context, run_ids) if run_ids[1:] else rank_experiment(context, run_ids[0]))


async def rank_experiment(context: Context, run_id: int, gate: Gate | None = None) -> VariantRanking:
    """Rank the variants of the run's experiment. `gate` adds minimums to the checks' own."""
    run = await find_run(context, run_id)
    if not run.experiment:
        raise InputError("experiment.not_one", run=run_id)
    run_ids = [other.id for other in await list_experiment_runs(context, run) if not other.repeats]
    return await _rank_runs(context, run_ids, gate)


async def _rank_runs(context: Context, run_ids: Sequence[int], gate: Gate | None = None) -> VariantRanking:
    """Rank any runs, each with its repeats, under the checks that they share."""
    summary_groups = [await _load_with_repeats(context, run_id, run_ids) for run_id in dict.fromkeys(run_ids)]
    runs = [summaries[0].run for summaries in summary_groups]
    first_checks = runs[0].request.checks.values()
    checks = [check for check in first_checks if all(run.request.find_check_name(check) for run in runs)]
    if not checks:
        raise InputError("experiment.no_shared_check")
    named_groups = zip(_derive_variant_names(runs), summary_groups, strict=True)
    variants = [await load_variant(context, name, summaries, checks) for name, summaries in named_groups]
    for check in checks:
        results = [run.checks[variant.checks[check.name]] for variant in variants for run in variant.results]
        if len({judge for result in results for judge in result.judges}) > 1:
            raise InputError("experiment.other_judges", check=check.name)
    shared_ids = {check.id for check in checks}
    unshared_checks = {name for run in runs for name, check in run.request.checks.items() if check.id not in shared_ids}
    disqualifications = {variant.run.id: await _find_disqualifications(context, variant, gate) for variant in variants}
    deciding_checks = [check.name for check in checks if check.alert]
    ranking = VariantRanking(variants, disqualifications, deciding_checks, sorted(unshared_checks))
    if not ranking.cases:
        raise InputError("experiment.no_shared_case")
    return ranking


@operation(Permission.READ)
async def load_variant_answers(context: Context, ranking: VariantRanking, case: CaseKey) -> list[VariantAnswer]:
    variant_answers = []
    for variant in ranking.variants:
        outcomes_by_run = zip(*(variant.outcomes[check][case] for check in ranking.checks), strict=True)
        outcomes = list(map(combine_outcomes, outcomes_by_run))
        worst_outcome = combine_outcomes(outcomes)
        graded = await load_graded_row(context, variant.summaries[outcomes.index(worst_outcome)], variant.rows[case])
        variant_answers.append(VariantAnswer(variant, graded, worst_outcome, outcomes.count("passed"), len(outcomes)))
    return variant_answers


@operation(Permission.READ)
async def iter_variant_answers(
    context: Context, ranking: VariantRanking
) -> AsyncIterator[list[tuple[CaseKey, list[VariantAnswer]]]]:
    for page in batched(ranking.cases, spool.SPOOL_PAGE_SIZE, strict=False):
        yield [(case, await load_variant_answers(context, ranking, case)) for case in page]


async def _load_with_repeats(context: Context, run_id: int, variant_run_ids: Sequence[int]) -> list[RunReport]:
    """Return the summaries of the run and its repeats, except repeats in `variant_run_ids`."""
    summary = await summarise_run(context, run_id)
    experiment_runs = await list_experiment_runs(context, summary.run)
    repeat_ids = [run.id for run in experiment_runs if run.repeats == run_id and run.id not in variant_run_ids]
    return [summary, *[await summarise_run(context, repeat_id) for repeat_id in repeat_ids]]


def _derive_variant_names(runs: Sequence[StoredRun]) -> list[str]:
    """Return the runs' targets or else their labels, if those are distinct, and otherwise their ids."""
    for names in ([run.request.target for run in runs], [run.request.label for run in runs]):
        if all(names) and len(set(names)) == len(runs):
            return list(filter(None, names))
    return [translate("summary.run", run=run.id) for run in runs]


async def _find_disqualifications(context: Context, variant: Variant, gate: Gate | None) -> list[Disqualification]:
    """Decide each of the variant's runs separately, and return each alert with the first run that raises it."""
    if unfinished := variant.unfinished_run:
        return [Disqualification("unfinished", unfinished)]
    run = variant.run
    rules = (await context.store.read(suites.get_suite, run.suite_id)).rules if run.suite_id else None
    policies = (gate or Gate()).apply_minimums(await context.store.read(run_results.load_policies, run, rules))
    disqualifications: dict[tuple[str, str], Disqualification] = {}
    for summary, results in zip(variant.summaries, variant.results, strict=True):
        verdicts = decide_verdict(results, None, policies).checks
        for check, run_check_name in variant.checks.items():
            floor = verdicts[run_check_name].violations.floor
            for alert in verdicts[run_check_name].alerts:
                disqualifications.setdefault((check, alert), Disqualification(alert, summary.run, check, floor))
    return list(disqualifications.values())
