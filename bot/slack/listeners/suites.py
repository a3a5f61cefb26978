"""A suite's rules and baseline, and App Home."""

from typing import Any

from slack_bolt.async_app import AsyncApp

from bot.operations.records import Suite
from bot.operations.reports.reports import load_trend
from bot.operations.runs import history
from bot.operations.runtime import access
from bot.operations.runtime.context import Context
from bot.operations.suites import schedules, suites
from bot.operations.suites.status import load_suite_status
from bot.reports import wording
from bot.reports.wording.suites import describe_last_finished_run
from bot.slack.context import Bot, is_replay
from bot.slack.jobs.report import BaselineJob, RegradeJob, ReportJob, StatusReportJob
from bot.slack.router import Body, FormErrors, SlackRequest, route
from bot.slack.sender import ReplyDestination
from bot.slack.views import suites as views
from bot.slack.views.runs import RenderOptions
from bot.slack.views.suites import SuiteOverview
from evaluators import InputError
from evaluators.catalogue import Notice, translate


async def submit_report_job(request: SlackRequest, suite_key: str | int) -> None:
    """Post the suite's last report, under its status if something newer has happened."""
    context, options = request.context, RenderOptions(zone=request.bot.profiles.get_cached(request.dest.user).zone)
    status = await load_suite_status(context, await suites.find_suite(context, suite_key))
    if status.has_newer_attempt:
        await request.submit_job(StatusReportJob(suite_id=status.suite.id, look=options))
    elif status.finished:
        await request.submit_job(ReportJob(run=status.finished.run.id, look=options))
    else:
        raise InputError(Notice.from_text(describe_last_finished_run(status)))


async def _load_overview(suite: Suite, contexts: list[Context]) -> SuiteOverview:
    """Gather what App Home shows of a suite. `contexts` are the viewer's channels that see it."""
    status = await load_suite_status(contexts[0], suite)
    points = await load_trend(contexts[0], status.finished) if status.finished else []
    by_id = {schedule.id: schedule for context in contexts for schedule in await schedules.list_schedules(context)}
    suite_schedules = [schedule for schedule in by_id.values() if schedule.suite_id == suite.id]
    return SuiteOverview(status, contexts[0].actor.channel, points, suite_schedules)


def register_events(app: AsyncApp, bot: Bot) -> None:
    @app.event("app_home_opened")
    async def publish_home(event: Body) -> None:
        if event.get("tab") != "home":
            return None
        user, sender = event["user"], bot.sender
        async with bot.handle_request(ReplyDestination(event["channel"], user)) as context:
            if refusal := access.find_denial(context.with_channel("")):
                return await sender.publish_home(user, views.render_denied_home(str(refusal)))
            visible: dict[int, tuple[Suite, list[Context]]] = {}
            for channel_context in map(context.with_channel, [*await sender.list_channels(user), event["channel"]]):
                if not access.find_denial(channel_context):
                    for suite in await suites.list_suites(channel_context):
                        visible.setdefault(suite.id, (suite, []))[1].append(channel_context)
            overviews = [await _load_overview(*entry) for entry in list(visible.values())[: views.MAX_HOME_SUITES]]
            overviews.sort(key=lambda overview: not overview.status.needs_attention)
            view = views.render_home(overviews, len(visible) - len(overviews), bot.profiles.get_cached(user).zone)
            await sender.publish_home(user, view)
        return None


@route("action", "accept_baseline", in_thread=True)
async def accept_baseline(request: SlackRequest) -> None:
    # Before a restart, the run may have been accepted without the channel being told.
    if await suites.accept_as_baseline(request.context, int(request.value)) or is_replay.get():
        await request.announce(translate("suite.accepted", run=int(request.value)))


@route("action", "regrade_baseline", in_thread=True)
async def regrade_baseline(request: SlackRequest) -> None:
    run = await history.find_run(request.context, int(request.value))
    await request.submit_job(RegradeJob(run=run.id), f"regrade {run.suite_id} ")


@route("action", "build_baseline", in_thread=True)
async def build_baseline(request: SlackRequest) -> None:
    run = await history.find_run(request.context, int(request.value))
    await request.submit_job(BaselineJob(suite_id=run.suite_id or 0), f"build {run.suite_id} ")


@route("action", "suite_report")
async def post_suite_report(request: SlackRequest) -> None:
    await submit_report_job(request, int(request.value))


@route("action", "more_suites")
async def show_more_suites(request: SlackRequest) -> None:
    await request.reply(views.render_suites(await suites.list_suites(request.context), int(request.value)))


@route("action", "edit_rules")
async def open_rules_form(request: SlackRequest) -> None:
    suite = await suites.find_editable_suite(request.context, int(request.value))
    latest = await suites.load_latest_summary(request.context, suite)
    rows = await suites.list_must_pass_rows(request.context, latest, suite)
    definition = views.format_definition(suite, await suites.load_suite_version(request.context, suite))
    metadata = request.build_metadata(f"{suite.id}:{latest.run.id}")
    await request.open_form(views.render_rules_form(suite, latest.run.id, rows, definition, metadata))


@route("view", "rules")
async def submit_rules(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    suite_id, run_id = map(int, metadata.about.split(":"))
    elements = {block.get("block_id"): block.get("element", {}) for block in request.body["view"]["blocks"]}
    block_ids = {block_id.removeprefix("suite_"): block_id for block_id in inputs.values}
    # A field that was left as it was must not undo what has changed since the form was opened.
    changes: dict[str, Any] = {
        field: [line for line in text.splitlines() if line.strip()] if field == "checks" else text
        for field, block_id in block_ids.items()
        if (text := inputs.get_text(block_id) or "") != elements[block_id].get("initial_value", "")
    }
    edit = suites.SuiteEdit(suite_id, run=run_id, **changes)
    try:
        plan = await suites.plan_suite_edit(request.context, edit)
    except InputError as error:
        raise FormErrors({block_ids.get(getattr(error, "field", ""), "floor"): error}) from None
    await request.accept()
    suite = await suites.edit_suite(request.context, edit)
    details = [wording.describe_suite_rules(suite)]
    if plan.is_redefined:
        version = await suites.load_suite_version(request.context, suite)
        details.insert(0, wording.describe_suite_definition(suite, version))
    await request.announce(translate("suite.saved", name=suite.name, rules=" · ".join(details)))
