"""/gradebot, and the buttons on what it lists."""

import re
from typing import Any, cast

from bot.operations.datasets import datasets
from bot.operations.experiments.variant_ranking import rank_runs_or_experiment
from bot.operations.operating import deletion, sharing
from bot.operations.records import ShareKind
from bot.operations.reports.reports import load_run_report
from bot.operations.reviews import judge_calibration
from bot.operations.reviews.flags import load_initial_rows
from bot.operations.runs import history, runner
from bot.operations.runs.targets import MAX_VARIANTS, list_target_names
from bot.operations.runtime.access import require_owner
from bot.operations.runtime.context import Context
from bot.operations.suites import schedules, suites
from bot.operations.suites.schedules import ScheduleChange
from bot.reports import wording
from bot.slack import markup, parsing
from bot.slack.context import Bot
from bot.slack.jobs import experiment
from bot.slack.jobs.export import ExportJob
from bot.slack.jobs.schedules import submit_change_jobs
from bot.slack.jobs.thread import load_run_view
from bot.slack.listeners.results import load_comparison_page, load_runs_page
from bot.slack.listeners.schedules import open_schedule_form
from bot.slack.listeners.suites import submit_report_job
from bot.slack.router import SlackRequest, route
from bot.slack.views import datasets as dataset_views
from bot.slack.views import results, runs
from bot.slack.views import reviews as review_views
from bot.slack.views import schedules as schedule_views
from bot.slack.views import suites as suite_views
from bot.slack.views.blocks import SlackMessage, build_button, build_message
from bot.slack.views.channels import render_sharing_result
from bot.slack.views.help import render_help
from bot.slack.views.runs import RenderOptions
from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.text import truncate_text

MAX_SHOWN_ROWS = 3
# The possessive "?+" keeps the word "suite" in "share suite #channel" from being read as a name.
_SHARE_ARGUMENTS = re.compile(
    r"(?:(?P<kind>suite|dataset|run) )?+(?P<name>(?:(?!<#).)+?) (?:with |to |from )?<#(?P<channel>\w+)(?:\|[^>]*)?>",
    re.I,
)


async def _show_run(bot: Bot, context: Context, text: str) -> SlackMessage:
    text, _, by = text.partition(" by ")
    run_id, *row = _parse_ids(text, "show", max_count=2)
    summary = await history.summarise_run(context, run_id)
    if summary.run.kind == "grade":
        return results.render_grade(summary, await history.load_graded_row(context, summary, 1))
    if row:
        return await load_run_view(bot, context.actor.channel, summary, row[0], RenderOptions())
    column = await suites.resolve_column_name(context, summary.run, by) if by else None
    summary = await load_run_report(context, summary, column)
    return runs.render_summary_with_rows(summary, (await load_initial_rows(context, summary))[:MAX_SHOWN_ROWS])


async def _cancel_run(bot: Bot, context: Context, text: str) -> SlackMessage:
    run_id = _parse_ids(text, "cancel")[0]
    summary = await history.summarise_run(context, run_id)
    cancelled = await runner.cancel_run(context, run_id)
    identity = wording.format_run_identity(summary)
    return build_message(translate("run.cancelling" if cancelled else "run.already_ended", run=run_id, what=identity))


async def _load_datasets_page(context: Context, start: int = 0) -> SlackMessage:
    return dataset_views.render_datasets(await datasets.list_datasets(context), list_target_names(context), start)


async def _compare_runs(context: Context, text: str) -> SlackMessage:
    run_ids = _parse_ids(text, "compare", max_count=MAX_VARIANTS)
    if len(run_ids) == 2:
        return await load_comparison_page(context, *run_ids)
    return await experiment.load_standings_view(context, await rank_runs_or_experiment(context, run_ids), run_ids)


async def _show_agreement(context: Context, text: str) -> SlackMessage:
    """Show the agreement for `SUITE`, or for one of its checks with `SUITE -e CHECK`."""
    name, _, check = f" {text}".partition(" -e ")
    suite = await suites.find_suite(context, name.strip())
    agreement = await judge_calibration.load_judge_agreement(context, suite, check.strip('"“”'))
    return review_views.render_agreement(agreement)


async def _confirm_deletion(context: Context, text: str) -> SlackMessage:
    """Ask whether to delete the run with this number, or the dataset with this name."""
    name = re.sub("(?i)^dataset ", "", text)
    matches = [dataset for dataset in await datasets.list_datasets(context) if dataset.latest.name in (text, name)]
    run_ids = parsing.parse_numbers(text) or []
    if matches and len(run_ids) == 1 and await history.has_run(context, run_ids[0]):
        raise InputError("error.run_or_dataset", text=text)
    if matches or name != text:
        version = await datasets.find_dataset_version(context, matches[0].latest.name or "" if matches else name)
        require_owner(context, version.scope)
        return dataset_views.render_delete_prompt(await datasets.get_dataset_by_id(context, version.dataset_id))
    summary = await history.summarise_run(context, _parse_ids(text, "delete")[0])
    require_owner(context, summary.run.scope)
    question = translate("run.deletion", run=summary.run.id, what=wording.format_run_identity(summary))
    return build_message(question, buttons=[build_button("delete_run", summary.run.id, "danger")])


def _parse_ids(text: str, command: str, max_count: int = 1) -> list[int]:
    numbers, usage = parsing.parse_numbers(text), translate(f"help.{command}.usage")
    if numbers is None or len(numbers) > max_count:
        raise InputError("error.not_numbers", text=truncate_text(text, 100), usage=usage)
    if not numbers:
        raise InputError("error.which_run", usage=usage)
    return numbers


@route("command", "/gradebot")
async def dispatch_subcommand(request: SlackRequest) -> None:
    bot, context = request.bot, request.context
    name, _, rest = " ".join(request.text.split()).partition(" ")
    match name.lower():
        case "" | "help":
            await request.reply(render_help(context.settings.models))
        case "runs":
            await request.reply(await load_runs_page(context, rest))
        case "show":
            await request.reply(await _show_run(bot, context, rest))
        case "compare":
            await request.reply(await _compare_runs(context, rest))
        case "cancel":
            await request.reply(await _cancel_run(bot, context, rest))
        case "datasets":
            await request.reply(await _load_datasets_page(context))
        case "download":
            version = await datasets.find_dataset_version(context, rest)
            await request.submit_job(ExportJob(format="csv", version=version.id))
        case "schedule":
            await open_schedule_form(request, rest)
        case "schedules":
            await request.reply(schedule_views.render_schedules(await schedules.list_schedules(context)))
        case "suite" | "suites":
            matching = [suite for suite in await suites.list_suites(context) if rest in suite.name]
            await request.reply(suite_views.render_suites(matching))
        case "report":
            await submit_report_job(request, rest)
        case "judge":
            await request.reply(await _show_agreement(context, rest))
        case "share" | "unshare":
            await _handle_share_command(request)
        case "delete":
            await request.reply(await _confirm_deletion(context, rest))
        case _:
            error = translate("error.no_subcommand", name=truncate_text(name, 50))
            await request.reply(render_help(context.settings.models, error))


@route("action", "show")
async def show_run(request: SlackRequest) -> None:
    await request.reply(await _show_run(request.bot, request.context, request.value))


@route("action", "export|download|full_report", in_thread=True)
async def export_file(request: SlackRequest) -> None:
    source_id, kind = request.value.split(":")
    source: dict[str, Any] = {"version" if request.action_id == "download" else "run": int(source_id)}
    await request.submit_job(ExportJob(format=kind, **source))


@route("action", "more_datasets")
async def show_more_datasets(request: SlackRequest) -> None:
    await request.reply(await _load_datasets_page(request.context, int(request.value)))


@route("action", "delete_dataset")
async def delete_dataset(request: SlackRequest) -> None:
    deleted = await deletion.delete_dataset(request.context, int(request.value))
    await request.reply(translate("datasets.deleted", name=deleted.latest.name), replace=True)


@route("action", "delete_run")
async def delete_run(request: SlackRequest) -> None:
    description = wording.format_run_identity(await history.summarise_run(request.context, int(request.value)))
    await deletion.delete_run(request.context, int(request.value))
    await request.reply(translate("run.deleted", run=request.value, what=description), replace=True)


async def _handle_share_command(request: SlackRequest) -> None:
    """Run share or unshare. The raw text keeps Slack's markup, which has the channel id."""
    command, _, arguments = " ".join(request.body["text"].split()).partition(" ")
    if not (match := _SHARE_ARGUMENTS.fullmatch(arguments)):
        raise InputError("share.usage", command=command.lower())
    kind, name = cast(ShareKind, (match["kind"] or "suite").lower()), markup.strip_markup(match["name"])
    operation = sharing.share_resource if command.lower() == "share" else sharing.unshare_resource
    result = await operation(request.context, kind, name, match["channel"])
    for schedule in result.deleted_schedules:
        await submit_change_jobs(request, ScheduleChange("unshared", schedule, request.dest.user))
    await request.reply(render_sharing_result(result))
