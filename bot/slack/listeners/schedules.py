"""The schedule form, and the buttons on a schedule."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from bot.operations.records import ScheduleConfig
from bot.operations.runtime.access import require_owner
from bot.operations.suites import schedules, suites
from bot.operations.suites.reporting import start_slot
from bot.operations.suites.schedules import ScheduleChange
from bot.slack.context import is_replay
from bot.slack.jobs.schedules import RenderScheduleJob, submit_change_jobs
from bot.slack.router import FormErrors, SlackRequest, route
from bot.slack.views import schedules as views
from evaluators import InputError
from evaluators.catalogue import translate

# A suffix on the schedule id in the metadata of a form opened from the list of schedules.
_FROM_LIST = " from list"


async def open_schedule_form(request: SlackRequest, name: str) -> None:
    """Open the form for suite `name` or else the first, defaulting to 09:00 on weekdays in the user's time zone."""
    context, dest = request.context, request.dest
    visible = await suites.list_suites(context)
    suite = await suites.find_suite(context, name) if name or not visible else visible[0]
    zone = request.bot.profiles.get_cached(dest.user).zone
    config = ScheduleConfig("0 9 * * 1-5", zone, suites.can_run_suite(suite), mentions=[dest.user])
    inputs = views.to_form_values(suite.id, dest.channel, config)
    await request.open_form(views.render_schedule_form(inputs, request.build_metadata(), visible))


def _is_from_list(request: SlackRequest) -> bool:
    return bool(request.body["container"].get("is_ephemeral"))


async def _rerender_list(request: SlackRequest, schedule_id: int) -> None:
    visible = await schedules.list_schedules(request.context)
    await request.reply(views.render_page_containing(visible, schedule_id), replace=True)


@asynccontextmanager
async def _rerender_after_click(request: SlackRequest) -> AsyncIterator[int]:
    """Yield the schedule's id, then re-render the clicked message, which may be stale even if the click is rejected."""
    schedule_id = int(request.value)
    try:
        yield schedule_id
    finally:
        if _is_from_list(request):
            await _rerender_list(request, schedule_id)
        else:
            await request.submit_job(RenderScheduleJob(schedule=schedule_id))


async def _report_change(request: SlackRequest, change: ScheduleChange) -> None:
    """Display `change`, and notify the user of its effects in other channels."""
    # Before a restart, the change may have been stored without its owner being notified.
    change = replace(change, had_effect=change.had_effect or is_replay.get())
    await submit_change_jobs(request, change)
    if change.action in ("created", "edited") and change.schedule.scope.channel != request.dest.channel:
        await request.reply(views.render_saved_elsewhere(change.schedule))
    if change.former_channel:
        await request.reply(views.render_former_channel(change.former_channel))


@route("action", "days|time|cron|zone")
async def update_form(request: SlackRequest) -> None:
    view = views.render_schedule_form(*request.read_form(), await suites.list_suites(request.context))
    await request.bot.sender.update_form(request.body["view"]["id"], view)


@route("view", "schedule")
async def submit_schedule(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    context, field = request.context, "zone"
    suite_id, channel = int(inputs.get_choice("suite") or 0), inputs.get_text("channel") or request.dest.channel
    try:
        config, field = views.parse_schedule_form(inputs), "cron"
        schedules.list_upcoming_times(config)
    except InputError as error:
        # The form may be submitted before it has been re-rendered with the cron field.
        raise FormErrors({field if field in inputs.values else "days": error}) from None
    if errors := await schedules.find_schedule_errors(context, suite_id, channel, config):
        raise FormErrors(errors)
    await request.accept()
    # The config includes the user's language, which `accept` has only now fetched.
    config, schedule_id = views.parse_schedule_form(inputs), int(metadata.about.removesuffix(_FROM_LIST) or 0)
    change = await schedules.save_schedule(context, suite_id, channel, config, schedule_id)
    if metadata.about.endswith(_FROM_LIST):
        await _rerender_list(request, schedule_id)
    await _report_change(request, change)


@route("action", "edit_schedule")
async def edit_schedule(request: SlackRequest) -> None:
    async with _rerender_after_click(request) as schedule_id:
        schedule = await schedules.find_schedule(request.context, schedule_id)
        require_owner(request.context, schedule.scope)
        inputs = views.to_form_values(schedule.suite_id, schedule.scope.channel, schedule.config)
        metadata = request.build_metadata(f"{schedule_id}{_FROM_LIST if _is_from_list(request) else ''}")
        await request.open_form(views.render_schedule_form(inputs, metadata, await suites.list_suites(request.context)))


@route("action", "run_schedule")
async def run_schedule(request: SlackRequest) -> None:
    async with _rerender_after_click(request) as schedule_id:
        schedule = await schedules.find_schedule(request.context, schedule_id)
        is_started = await start_slot(request.context, request.bot.jobs, schedule, request.key, is_manual=True)
        text = translate("schedule.started" if is_started else "schedule.busy", name=schedule.suite)
        await request.reply(text)


@route("action", "pause_schedule|resume_schedule")
async def set_schedule_paused(request: SlackRequest) -> None:
    async with _rerender_after_click(request) as schedule_id:
        is_paused = request.action_id == "pause_schedule"
        await _report_change(request, await schedules.set_schedule_paused(request.context, schedule_id, is_paused))


@route("action", "delete_schedule")
async def delete_schedule(request: SlackRequest) -> None:
    async with _rerender_after_click(request) as schedule_id:
        await _report_change(request, await schedules.delete_schedule(request.context, schedule_id))


@route("action", "more_schedules")
async def show_more_schedules(request: SlackRequest) -> None:
    page = views.render_schedules(await schedules.list_schedules(request.context), int(request.value))
    await request.reply(page, replace=_is_from_list(request))
