"""Paginated views of runs, a comparison and ungraded rows, and a row's trace."""

from bot.operations.comparisons.compare import compare_runs, load_changed_rows
from bot.operations.runs import history
from bot.operations.runtime.context import Context
from bot.operations.suites import suites
from bot.slack.jobs.export import ExportJob
from bot.slack.router import SlackRequest, route
from bot.slack.views import results, runs
from bot.slack.views.blocks import SlackMessage, build_message
from evaluators.catalogue import translate


async def load_runs_page(context: Context, suite_key: str | int | None, before: int | None = None) -> SlackMessage:
    suite = await suites.find_suite(context, suite_key) if suite_key else None
    name = suite.name if suite else None
    summaries = await history.list_recent_summaries(context, runs.RUNS_PER_PAGE + 1, name, before)
    if summaries:
        return runs.render_runs(summaries, suite)
    return build_message(
        translate("run.no_older" if before else "run.none_in_suite" if suite else "run.none", name=name)
    )


async def load_comparison_page(context: Context, before: int, after: int, start: int = 0) -> SlackMessage:
    comparison = await compare_runs(context, before, after)
    rows = await load_changed_rows(context, comparison, start, runs.CHANGES_PER_PAGE)
    return runs.render_comparison(comparison, rows, start)


@route("action", "older_runs")
async def show_older_runs(request: SlackRequest) -> None:
    before, suite_id = request.ids
    await request.reply(await load_runs_page(request.context, suite_id, before))


@route("action", "(previous|next)_changes")
async def show_changes(request: SlackRequest) -> None:
    await request.reply(await load_comparison_page(request.context, *request.ids), replace=True)


@route("action", "ungraded_rows|next_ungraded")
async def show_ungraded_rows(request: SlackRequest) -> None:
    run_id, after = request.ids
    summary = await history.summarise_run(request.context, run_id)
    if rows := await history.list_rows_with_outcome(
        request.context, summary, "ungraded", runs.ROWS_PER_PAGE + 1, after
    ):
        await request.reply(runs.render_ungraded_rows(summary, rows))
    else:
        await request.reply(translate("run.no_more_ungraded", run=run_id))


@route("action", "side_by_side")
async def export_comparison(request: SlackRequest) -> None:
    before, after = request.ids
    await request.submit_job(ExportJob(format="html", run=after, against=before))


@route("action", "trace")
async def show_trace(request: SlackRequest) -> None:
    run_id, row = request.ids
    summary = await history.summarise_run(request.context, run_id)
    graded = await history.load_graded_row(request.context, summary, row)
    traces = await history.load_row_traces(request.context, summary, graded.row)
    await request.open_form(results.render_trace(summary.run, graded, traces))
