"""Format an experiment's table of variants and its recommendation."""

import math

from bot.operations.records import StoredResult, Tally
from bot.reports.wording.quantities import SEPARATOR, describe_rows, format_percent
from bot.reports.wording.rows import format_answer_or_error, format_judge_verdict, list_verdicts
from bot.reports.wording.runs import append_unresolved_counts, format_tally_rate, get_run_title
from evaluators.catalogue import translate
from evaluators.statistics import Rate
from evaluators.statistics.variants import MARGIN
from evaluators.text import truncate_text
lazy from bot.operations.experiments.variant_ranking import Disqualification, VariantAnswer, VariantRanking
lazy from bot.operations.experiments.variants import Variant

EMPTY_CELL = "–"


def format_experiment_heading(ranking: VariantRanking) -> str:
    parts = [translate("experiment.variants", count=len(ranking.variants))]
    parts.append(translate("datasets.cases", count=len(ranking.cases)))
    parts += [translate("experiment.times", repeats=ranking.repeats)] if ranking.repeats > 1 else []
    return f"🧪 {truncate_text(get_run_title(ranking.variants[0].run), 100)}: {SEPARATOR.join(parts)}"


def build_variant_table(ranking: VariantRanking) -> list[list[str]]:
    has_overall = len(ranking.deciding_checks) > 1
    has_always = ranking.repeats > 1 and bool(ranking.deciding_checks)
    columns = [*["overall"] * has_overall, *["always"] * has_always, "missing", "p50", "p95", "cost"]
    header = [translate("experiment.column.variant"), translate("experiment.column.run"), *ranking.checks]
    rows = [[*header, *(translate(f"experiment.column.{name}") for name in columns)]]
    for variant in ranking.variants:
        rates = [_format_tally(variant.tallies[check]) for check in ranking.checks]
        rates += [_format_tally(variant.overall_tally)] if has_overall else []
        rates += [_format_rate(variant.compute_always_passed(None))] if has_always else []
        latencies = [format_seconds(value) for value in variant.latency] if variant.latency else [EMPTY_CELL] * 2
        missing, cost = f"{variant.missing_answer_count:,}", format_precise_cost(variant.cost)
        rows.append([variant.name, str(variant.run.id), *rates, missing, *latencies, cost])
    return rows


def describe_decision(ranking: VariantRanking) -> list[str]:
    """Return the recommended variant, the confidence in it, and the objections to the others."""
    lines = _describe_ranking(ranking) if ranking.variants[1:] else []
    for variant in ranking.variants:
        lines += [_describe_objection(variant, objection) for objection in ranking.disqualifications[variant.run.id]]
    for variant in ranking.variants:
        review_rows = [] if variant.unfinished_run else variant.find_review_rows(ranking.deciding_checks)
        lines += describe_rows("experiment.review_rows", review_rows, name=variant.name)
        lines += describe_rows("experiment.flaky", variant.flaky_rows, name=variant.name)
    if ranking.repeats > 1 and ranking.is_finished and not any(variant.flaky_rows for variant in ranking.variants):
        lines.append(translate("experiment.steady"))
    return lines


def list_experiment_footnotes(ranking: VariantRanking) -> list[str]:
    runs = [variant.run for variant in ranking.variants]
    lines = [f"⚠️ {warning}" for warning in dict.fromkeys(warning for run in runs for warning in run.source.warnings)]
    if ranking.unshared_checks:
        lines.append(translate("experiment.left_out", checks=", ".join(ranking.unshared_checks)))
    if any(len(variant.rows) > len(ranking.cases) for variant in ranking.variants):
        lines.append(translate("experiment.other_cases", count=len(ranking.cases)))
    if skipped_count := max(variant.summaries[0].skipped_count for variant in ranking.variants):
        lines.append(translate("summary.skipped", count=skipped_count))
    if other_checks := ranking.checks[len(ranking.deciding_checks) :]:
        lines.append(translate("experiment.not_deciding", checks=", ".join(other_checks)))
    lines.append(translate("experiment.legend"))
    if any(tally.unresolved for variant in ranking.variants for tally in variant.tallies.values()):
        lines.append(translate("experiment.legend_doubt"))
    if ranking.repeats > 1 and ranking.deciding_checks:
        lines.append(translate("experiment.legend_repeats", check=describe_checks(ranking)))
    return lines + list(dict.fromkeys(str(note) for run in runs for note in run.source.notes))


def format_variant_answer(side: VariantAnswer) -> tuple[str, str]:
    """Return a variant's verdicts on a case, and its answer or why it has none."""
    verdicts = list_verdicts(side.graded.results, _describe_result)
    if side.attempt_count > 1:
        verdicts.append(translate("experiment.passes", passes=side.pass_count, times=side.attempt_count))
    return SEPARATOR.join(verdicts), format_answer_or_error(side.graded.row.answer)


def format_seconds(value: float) -> str:
    return translate("experiment.seconds", seconds=value)


def format_precise_cost(cost: float | None) -> str:
    """Format `cost` to the cent, or to two significant digits if less, to distinguish cheap variants."""
    if cost is None:
        return EMPTY_CELL
    integer_part, _, fraction = f"{cost:,.{max(2, 1 - math.floor(math.log10(cost))) if cost else 2}f}".partition(".")
    return f"${integer_part}.{fraction.rstrip('0'):0<2}"


def _describe_ranking(ranking: VariantRanking) -> list[str]:
    if not (leader := ranking.best):
        return [translate("experiment.no_best" if ranking.deciding_checks else "experiment.no_deciding_check")]
    parameters = {"name": leader.name, "check": describe_checks(ranking), "margin": round(100 * MARGIN)}
    tied = ranking.tied_with_best
    key = "experiment.level" if tied else "experiment.leads" if ranking.challengers else "experiment.only_one"
    lines = [translate(key, names=_join_names([leader, *tied]), **parameters)]
    if conflicts := ranking.tradeoffs:
        lines.append(translate("experiment.checks_disagree"))
    for check, variant, is_clear in conflicts:
        key = "experiment.better_on_check" if is_clear else "experiment.ahead_on_check"
        lines.append(translate(key, name=leader.name, check=check, other=variant.name))
    if not_worse := ranking.not_worse[1:]:
        names = _join_names(not_worse)
        lines.append(translate("experiment.not_worse", names=names, count=len(not_worse), **parameters))
        lines += _describe_savings(ranking.not_worse)
    for measure in ranking.measures:
        if worse := [rival.variant for rival in ranking.get_challengers("worse") if rival.measure == measure]:
            key = "experiment.worse_on_check" if measure else "experiment.worse"
            lines.append(translate(key, names=_join_names(worse), count=len(worse), check=measure))
    if undecided := [rival.variant for rival in ranking.get_challengers("needs_review")]:
        lines.append(translate("experiment.needs_review", names=_join_names(undecided), **parameters))
    if rivals := ranking.get_challengers("needs_cases"):
        estimates = [
            translate("experiment.more_cases", other=rival.name, more=gap.more_cases) if gap.more_cases else rival.name
            for rival, _, gap in rivals
        ]
        lines.append(translate("experiment.needs_cases", estimates=estimates, **parameters))
    return lines


def describe_checks(ranking: VariantRanking) -> str:
    checks = ranking.deciding_checks
    return translate("experiment.all_checks", count=len(checks)) if checks[1:] else checks[0]


def _describe_result(result: StoredResult) -> str:
    if result.review:
        return translate("experiment.by_review", outcome=translate(f"outcome.{result.review}").upper())
    return format_judge_verdict(result)


def _describe_savings(variants: list[Variant]) -> list[str]:
    """Name the cheapest and the fastest, each only if the value is known for all `variants` and differs."""
    costs = [(variant.cost, variant.name) for variant in variants if variant.cost is not None]
    latencies = [(variant.latency.p50, variant.name) for variant in variants if variant.latency]
    lines = []
    for key, values, format_value in (("cheapest", costs, format_precise_cost), ("fastest", latencies, format_seconds)):
        if len(values) == len(variants) and (figure := format_value(min(values)[0])) != format_value(max(values)[0]):
            lines.append(translate(f"experiment.{key}", name=min(values)[1], figure=figure))
    return lines


def _describe_objection(variant: Variant, objection: Disqualification) -> str:
    kind, run, check, floor = objection
    code, name = f"experiment.against.{kind}", variant.name
    if kind == "unfinished":
        return translate(code, name=name, status=translate(f"status.{run.status}"), cause=run.error or "").strip()
    return translate(code, name=name, run=run.id, check=check, floor=format_percent(floor or 0))


def _format_tally(tally: Tally) -> str:
    """Return the pass rate with its interval, or where rows are in doubt, the range that they allow."""
    if tally.graded and tally.unresolved:
        return append_unresolved_counts(format_tally_rate(tally), tally)
    return _format_rate(tally.rate)


def _format_rate(rate: Rate | None) -> str:
    return f"{format_percent(rate.value)} ({rate.low * 100:.0f}–{rate.high * 100:.0f})" if rate else EMPTY_CELL


def _join_names(variants: list[Variant]) -> str:
    return ", ".join(variant.name for variant in variants)
