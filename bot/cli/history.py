"""The `runs`, `show`, `compare` and `delete` commands."""

from pathlib import Path
from typing import Any, get_args
lazy from dataclasses import replace

import click

from bot.cli import common
from bot.cli.common import echo, option, reject_flags, show_json
from evaluators.catalogue import Notice, translate
from evaluators.core.grades import Outcome
from evaluators.errors import InputError
lazy from bot.cli.experiments import show_ranking
lazy from bot.cli.foreground import report_run
lazy from bot.cli.output import show_change, show_row, show_trace
lazy from bot.operations.comparisons import compare as workflow
lazy from bot.operations.experiments.variant_ranking import rank_runs_or_experiment
lazy from bot.operations.operating.deletion import delete_run
lazy from bot.operations.reports.run_report import RunReport
lazy from bot.operations.runs import history
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.suites import suites
lazy from bot.reports import wording
lazy from bot.reports.export import RUN_FORMATS, export_comparison
lazy from bot.reports.exports.summaries import serialize_comparison, serialize_graded_row, serialize_traced_row

DEFAULT_RUN_LIMIT = 20
ROWS_PER_PAGE = 20


@common.command("runs")
@option("--suite", metavar="NAME")
@option("--limit", type=click.IntRange(1, 10**9), metavar="N")
@option("--before", type=click.IntRange(1, 10**18), metavar="RUN")
@common.json_option
@common.pass_context
async def list_runs(context: Context, suite: str | None, limit: int | None, before: int | None, as_json: bool) -> None:
    if as_json:
        summaries = await history.list_recent_summaries(context, limit, suite, before)
        return show_json(list(map(RunReport.serialize, summaries)))
    count = limit or DEFAULT_RUN_LIMIT
    summaries = await history.list_recent_summaries(context, count + 1, suite, before)
    for summary in summaries[:count]:
        echo(f"{summary.run.id:>5}  {wording.format_run_list_entry(summary)}")
    if summaries[count:]:
        echo(translate("cli.older_runs", run=summaries[count - 1].run.id), dim=True)
    if not summaries:
        try:
            name = suite and (await suites.find_suite(context, suite)).name
            echo(translate("run.no_older" if before else "run.none_in_suite" if name else "cli.no_runs", name=name))
        except InputError as error:
            echo(str(error))
    return None


@common.command("show")
@click.argument("run", type=int)
@option("--row", type=int, metavar="N")
@option("--rows", "outcome", type=click.Choice(get_args(Outcome)))
@common.by_option
@common.output_option
@common.json_option
@reject_flags("cli.row_or_output", lambda flags: flags.row is not None and flags.outputs)
@reject_flags("cli.rows_alone", lambda flags: flags.outcome and (flags.row is not None or flags.outputs or flags.by))
@common.pass_context
async def show_run(context: Context, run: int, row: int | None, outcome: Outcome | None, **flags: Any) -> None:
    options = common.OutputOptions(**flags)
    outputs, as_json = options.outputs, options.as_json
    common.validate_outputs(outputs, RUN_FORMATS)
    summary = await history.summarise_run(context, run)
    if outcome:
        return await _show_rows(context, summary, outcome, as_json)
    if outputs or (row is None and (as_json or summary.run.kind != "grade")):
        await report_run(context, summary, options)
        return None
    graded = await history.load_graded_row(context, summary, 1 if row is None else row)
    row_traces = await history.load_row_traces(context, summary, graded.row)
    if as_json:
        return show_json(serialize_traced_row(summary, graded, row_traces))
    without_context = graded.row._replace(case=graded.row.case._replace(context=None))
    show_row(replace(graded, row=without_context), summary.reviews.get(graded.row.number, ()))
    show_trace(graded.row, row_traces)
    return echo(wording.format_footer(summary), dim=True)


async def _show_rows(context: Context, summary: RunReport, outcome: Outcome, as_json: bool) -> None:
    cursor, records = 0, []
    while page := await history.list_rows_with_outcome(context, summary, outcome, history.PAGE_SIZE, cursor):
        cursor = page[-1].row.number
        for graded in page:
            if as_json:
                records.append(serialize_graded_row(graded))
            else:
                show_row(graded, summary.reviews.get(graded.row.number, ()), limit=300)
    if as_json:
        show_json(records)
    elif not cursor:
        echo(translate("run.no_such_rows", run=summary.run.id, outcome=translate(f"outcome.{outcome}")))


@common.command("compare")
@click.argument("before", type=int)
@click.argument("after", type=int, required=False)
@click.argument("more", type=int, nargs=-1)
@option("--page", type=click.IntRange(1), default=1, metavar="N")
@option("-o", "--output", type=common.FILE_PATH, help_code="cli.comparison_output")
@common.json_option
@common.pass_context
async def compare_runs(
    context: Context,
    before: int,
    after: int | None,
    more: tuple[int, ...],
    page: int,
    output: Path | None,
    as_json: bool,
) -> None:
    outputs = [output] if output else []
    common.validate_outputs(outputs, ("html",))
    if after is None or more:
        ranking = await rank_runs_or_experiment(context, [before, *filter(None, [after, *more])])
        return await show_ranking(context, ranking, outputs, as_json)
    comparison = await workflow.compare_runs(context, before, after)
    if output:
        await export_comparison(context, comparison, output)
        common.report_written(output)
    if as_json:
        return show_json(serialize_comparison(comparison))
    echo("\n".join(wording.describe_run_comparison(comparison)))
    start, count = (page - 1) * ROWS_PER_PAGE, len(comparison.changes)
    if rows := await workflow.load_changed_rows(context, comparison, start, ROWS_PER_PAGE):
        echo(f"\n{translate('compare.page', first=start + 1, last=start + len(rows), count=count)}", dim=True)
    elif start:
        echo(translate("compare.no_page", count=count, page=page))
    for row in rows:
        echo()
        show_change(comparison, row, limit=300)
    if start + ROWS_PER_PAGE < count:
        echo(f"\n{translate('compare.next_page', page=page + 1)}", dim=True)
    return None


@common.command("delete")
@click.argument("run", type=int)
@option("--yes", is_flag=True)
@common.pass_context
async def delete_stored_run(context: Context, run: int, yes: bool) -> None:
    identity = wording.format_run_identity(await history.summarise_run(context, run))
    if not yes:
        consequence = translate("run.deletion", run=run, what=identity)
        raise InputError(Notice.from_text(f"{consequence} {translate('cli.add_yes')}"))
    await delete_run(context, run)
    echo(translate("run.deleted", run=run, what=identity), err=True)
