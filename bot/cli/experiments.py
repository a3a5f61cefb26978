"""Show an experiment's estimate, and the ranking of several runs."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from bot.cli import common
from bot.cli.common import UNFINISHED, OutputOptions, echo, report_gate, report_written, show_json, warn
from bot.operations.comparisons.gates import Gate
from bot.operations.experiments import experiments
from bot.operations.experiments.variant_ranking import VariantRanking
from bot.operations.records import StoredRun
from bot.operations.reports.reports import load_run_report
from bot.operations.runs.estimate import estimate_cost
from bot.operations.runs.history import list_experiment_runs
from bot.reports.export import export_experiment, export_run
from bot.reports.exports.summaries import serialize_ranking
from bot.reports.wording import experiments as wording
from bot.reports.wording.gates import list_gate_failures
from bot.reports.wording.quantities import format_cost
from evaluators.catalogue import translate
lazy from bot.operations.runtime.context import Context


async def show_estimate(context: Context, member: StoredRun) -> None:
    """Print the experiment's warnings and estimated cost, before its first request."""
    members = await list_experiment_runs(context, member)
    for warning in dict.fromkeys(warning for run in members for warning in run.source.warnings):
        warn(f"⚠️ {warning}")
    if (cost_estimate := await estimate_cost(context, members)).calls:
        cost = format_cost(cost_estimate.cost)
        echo(translate("experiment.estimate", runs=len(members), calls=cost_estimate.calls, cost=cost), err=True)


async def report_experiment(context: Context, ranking: VariantRanking, options: OutputOptions) -> int:
    """Show the ranking, and return the exit status."""
    gate = options.gate
    await show_ranking(context, ranking, options.outputs, options.as_json, gate)
    if not ranking.is_finished:
        echo(translate("cli.resume", run=ranking.variants[0].run.experiment), err=True, fg="red")
        return UNFINISHED
    reasons = [
        translate("experiment.gate_failure", name=variant.name, run=summary.run.id, reason=reason)
        for variant in ranking.variants
        for summary in variant.summaries
        for reason in list_gate_failures(await load_run_report(context, summary, gate=gate))
    ]
    return report_gate(reasons)


async def show_ranking(
    context: Context, ranking: VariantRanking, outputs: Sequence[Path], as_json: bool, gate: Gate | None = None
) -> None:
    for path in outputs:
        await _export_ranking(context, ranking, path, gate)
    if as_json:
        return show_json(serialize_ranking(ranking))
    echo(wording.format_experiment_heading(ranking), bold=True)
    table = wording.build_variant_table(ranking)
    widths = [max(map(_get_display_width, column)) for column in zip(*table, strict=True)]
    for index, row in enumerate(table):
        cells = (cell + " " * (width - _get_display_width(cell)) for cell, width in zip(row, widths, strict=True))
        echo("  ".join(cells).rstrip(), dim=not index)
    echo("\n".join(["", *wording.describe_decision(ranking), ""]))
    first_run, run_ids = ranking.variants[0].run, " ".join(str(variant.run.id) for variant in ranking.variants)
    is_one_experiment = {variant.run.experiment for variant in ranking.variants} == {first_run.experiment or 0}
    runs = first_run.id if is_one_experiment else run_ids
    hints = [translate("experiment.side_by_side", count=len(ranking.disagreements), runs=runs)]
    if ranking.is_finished and ranking.can_retry and is_one_experiment:
        hints.append(translate("cli.retry", run=first_run.experiment))
    suite = await experiments.find_adopting_suite(context, first_run)
    target = ranking.best and ranking.best.run.request.target
    if suite and suite.definition and target and target != suite.definition.target:
        hints.append(translate("experiment.adopt_command", suite=common.quote_argument(suite.name), target=target))
    return echo("\n".join([*wording.list_experiment_footnotes(ranking), *hints]), dim=True)


async def _export_ranking(context: Context, ranking: VariantRanking, path: Path, gate: Gate | None) -> None:
    """Write one HTML file for all variants, or one file per run in any other format."""
    if path.suffix.lower() == ".html":
        await export_experiment(context, ranking, path)
        return report_written(path)
    for summary in (summary for variant in ranking.variants for summary in variant.summaries):
        run_path = path.with_stem(f"{path.stem}-{summary.run.id}")
        await export_run(context, await load_run_report(context, summary, gate=gate), run_path)
        report_written(run_path)
    return None


def _get_display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
