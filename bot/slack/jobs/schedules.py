"""Update a schedule's messages, and notify its owner of other users' changes."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from bot.operations.delivery import delivery
from bot.operations.records import Event, Schedule, ScheduleConfig, ScheduleMessage
from bot.operations.suites.schedules import ScheduleAction, ScheduleChange
from bot.slack.context import Bot
from bot.slack.jobs.base import DeliveryError, SlackJob, SlackJobState, format_channel_error
from bot.slack.router import SlackRequest
from bot.slack.sender import ChannelAccessError, SlackError
from bot.slack.views import schedules as views
from bot.slack.views.blocks import SlackMessage, build_message
from bot.slack.views.channels import CHANNEL, build_channel_message
from evaluators.catalogue import current_language, translate, use_language

_locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()


class RenderScheduleJob(SlackJobState):
    """Re-renders a schedule's messages from stored data."""

    kind = "draw_schedule"

    schedule: int
    # Whether to post a message if the schedule has none in the job's channel.
    may_post: bool = False


class NotifyOwnerJob(SlackJobState):
    """Notifies a schedule's owner of a change. It copies the schedule's fields, since that may be deleted."""

    kind = "tell_owner"

    owner: str
    action: ScheduleAction
    suite: str
    channel: str
    terms: ScheduleConfig


def _get_language(bot: Bot, schedule: Schedule) -> str:
    return bot.services.settings.language or schedule.config.language


async def submit_change_jobs(request: SlackRequest, change: ScheduleChange) -> None:
    """Submit the jobs that display `change` and notify the owner, once per request."""
    bot, dest, key, schedule = request.bot, request.dest, request.key, change.schedule
    # An event updates the messages after the other actions.
    if change.action in ("created", "edited", "unshared"):
        may_post = change.action != "unshared"
        render_job = RenderScheduleJob(schedule=schedule.id, may_post=may_post, response_url=dest.response_url)
        context = request.context.with_channel(schedule.scope.channel)
        await bot.jobs.submit(context, f"{key} draws schedule {schedule.id}", render_job)
    if change.should_notify_owner:
        owner, channel, terms = schedule.scope.creator, schedule.scope.channel, schedule.config
        state = NotifyOwnerJob(owner=owner, action=change.action, suite=schedule.suite, channel=channel, terms=terms)
        state = state.with_destination(dest)
        await bot.jobs.submit(request.context, f"{key} tells the owner of schedule {schedule.id}", state)


async def handle_schedule_events(bot: Bot, events: list[Event]) -> None:
    await _rerender_schedule(bot, int(events[0].payload))


async def run_render_schedule_job(job: SlackJob[RenderScheduleJob]) -> None:
    await _rerender_schedule(job.bot, job.state.schedule, job if job.state.may_post else None)


async def _rerender_schedule(
    bot: Bot, schedule_id: int, posting_job: SlackJob[RenderScheduleJob] | None = None
) -> None:
    # Reading under the lock makes the last update the newest when two users click at once.
    async with _locks.setdefault(schedule_id, asyncio.Lock()):
        schedule, messages = await delivery.load_schedule_messages(bot.operator_context, schedule_id)
        are_live = [await _rerender_message(bot, message, schedule) for message in messages]
        if posting_job and schedule and schedule.scope.channel == posting_job.actor.channel and not any(are_live):
            await _post_schedule(posting_job, schedule)


async def _rerender_message(bot: Bot, message: ScheduleMessage, schedule: Schedule | None) -> bool:
    """Update one message and return whether it still shows the schedule. If not, delete its record."""
    live = schedule if schedule and schedule.scope.channel == message.channel else None
    with use_language(message.language):
        view = await _load_view(bot, live) if live else views.render_removed_schedule(message.suite, bool(schedule))
    exists = True
    # While the bot is out of the channel, the message has to wait for the next change or click.
    with suppress(ChannelAccessError):
        exists = await bot.sender.update(message.channel, message.ts, view)
    if live and exists:
        await _save_message(bot, live, message.ts)
        return True
    await delivery.delete_schedule_message(bot.operator_context, message)
    return False


async def _post_schedule(job: SlackJob[RenderScheduleJob], schedule: Schedule) -> None:
    try:
        ts = await job.bot.outbox.post(job, "schedule", await _load_view(job.bot, schedule), None, update=True)
    except ChannelAccessError as error:
        text = translate("schedule.not_posted", name=schedule.suite, channel=CHANNEL)
        message = build_channel_message(job.actor.channel, text, format_channel_error(error))
        raise DeliveryError(error, message) from None
    await _save_message(job.bot, schedule, ts)


async def _load_view(bot: Bot, schedule: Schedule) -> SlackMessage:
    # A schedule from the command line has no owner in Slack, so the bot is shown.
    schedule = replace(schedule, scope=replace(schedule.scope, creator=schedule.scope.creator or bot.user_id))
    owner = await bot.profiles.fetch(schedule.scope.creator)
    with use_language(_get_language(bot, schedule)):
        return views.render_schedule(schedule, owner.name)


async def _save_message(bot: Bot, schedule: Schedule, ts: str) -> None:
    message = ScheduleMessage(schedule.id, schedule.scope.channel, ts, schedule.suite, _get_language(bot, schedule))
    await delivery.save_schedule_message(bot.operator_context, message)


async def run_notify_owner_job(job: SlackJob[NotifyOwnerJob]) -> None:
    state, user = job.state, job.actor.user
    name = (await job.bot.profiles.fetch(user)).name

    async def send_dm() -> None:
        with use_language(current_language.get()):
            job.bot.set_language(await job.bot.profiles.fetch(state.owner))
            message = views.render_owner_notification(state.action, state.suite, state.channel, state.terms, user, name)
        await job.bot.sender.post(await job.bot.sender.open_dm(state.owner), message)

    try:
        await job.send_once("told", send_dm)
    except SlackError as error:
        text = translate("schedule.owner_not_told", name=state.suite, code=error)
        raise DeliveryError(error, build_message(text)) from None
