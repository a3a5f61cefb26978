"""The state, replies and error handling shared by Slack jobs."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import Field

from bot.operations.records import Event
from bot.operations.runtime.context import Job, JobState, JobSuspended
from bot.operations.runtime.events import EventHandler
from bot.operations.runtime.jobs import TransientError
from bot.slack.context import Bot, format_error
from bot.slack.sender import ChannelAccessError, ReplyDestination, SlackError
from bot.slack.views.blocks import SlackMessage, build_button_row, build_message, to_message
from bot.slack.views.channels import CHANNEL
from bot.slack.views.runs import render_suspension
from evaluators.catalogue import current_language, translate

log = logging.getLogger(__name__)

TOKEN_ERRORS = ("invalid_auth", "token_revoked", "token_expired", "account_inactive")


class DeliveryError(SlackError):
    """A Slack error with a `message` for the user that names what could not be posted and the channel."""

    def __init__(self, error: SlackError, message: SlackMessage) -> None:
        super().__init__(*error.args)
        self.message = message


def format_channel_error(error: SlackError) -> str:
    """Return why Slack refused a message, as a sentence for `build_channel_message`."""
    if not isinstance(error, ChannelAccessError):
        return format_error(error)
    cause = {"is_archived": "archived", "restricted_action": "restricted"}.get(str(error), "not_invited")
    return translate(f"undelivered.{cause}", channel=CHANNEL)


class SlackJobState(JobState):
    # As in `ReplyDestination`.
    thread_ts: str | None = None
    response_url: str | None = None
    reply_to: str | None = None
    # The job's own message, which it updates.
    ts: str | None = None
    # The steps whose ephemeral messages were sent. Slack does not store those, so the outbox cannot find them.
    sent: list[str] = []
    locale: str = Field(default_factory=lambda: current_language.get())

    def with_destination(self, dest: ReplyDestination) -> Self:
        return self.model_copy(update={name: getattr(dest, name) for name in ("thread_ts", "response_url", "reply_to")})


@dataclass
class SlackJob[S: SlackJobState = Any](Job[S]):
    bot: Bot = field(kw_only=True)

    @property
    def dest(self) -> ReplyDestination:
        return ReplyDestination(self.actor.channel, self.actor.user, self.state.thread_ts, self.state.response_url)

    @property
    def thread_ts(self) -> str | None:
        """The thread for the job's replies. Threads do not nest, so a job that was requested in one uses that."""
        return self.state.reply_to or self.state.thread_ts or self.state.ts

    async def show(self, message: SlackMessage | str) -> None:
        """Update the job's own message, or post it if there is no editable one."""
        state, message = self.state, to_message(message)
        if not (state.ts and await self.bot.sender.update(self.actor.channel, state.ts, message)):
            thread_ts = state.reply_to or state.thread_ts
            state.ts = await self.bot.outbox.post(self, f"in place of {state.ts}", message, thread_ts, update=True)
            await self.save()

    async def post_reply(self, step: str, message: SlackMessage) -> str:
        """Post in the job's thread, once."""
        return await self.bot.outbox.post(self, f"{step} under {self.state.ts}", message, self.thread_ts)

    async def post_ephemeral(self, message: SlackMessage | str, replace: bool = False) -> None:
        await self.bot.sender.post_ephemeral(self.dest, to_message(message), replace)

    async def send_once(self, step: str, send: Callable[[], Awaitable[object]]) -> None:
        if step not in self.state.sent:
            await send()
            self.state.sent.append(step)
            await self.save()


def wrap_event_handler(bot: Bot, handler: Callable[[Bot, list[Event]], Awaitable[None]]) -> EventHandler:
    """Wrap `handler` so that its events are retried until the operator replaces an invalid token."""

    async def handle_events(events: list[Event]) -> None:
        try:
            await handler(bot, events)
        except SlackError as error:
            raise (TransientError(error) if str(error) in TOKEN_ERRORS else error) from None

    return handle_events


def wrap_handler(bot: Bot, handler: Callable[[SlackJob], Awaitable[None]]) -> Callable[[Job[Any]], Awaitable[None]]:
    """Wrap `handler` so that its errors are sent to the job's creator."""

    async def report_error(job: SlackJob, message: SlackMessage) -> None:
        if job.actor.is_operator:
            log.error("Job %s could not be done in %s: %s", job.id, job.actor.channel, message.text)
        else:
            await job.post_ephemeral(message)

    async def run_job(stored_job: Job[Any]) -> None:
        # The copy shares `state` with `stored_job`, which the runner saves.
        job: SlackJob = SlackJob(**vars(stored_job), bot=bot)
        current_language.set(job.state.locale)
        try:
            try:
                await handler(job)
            except JobSuspended as suspension:
                await job.show(render_suspension(suspension, job.ticket))
        except TransientError:
            raise
        except SlackError as error:
            # No message can be sent until the operator replaces the token, so the job is retried.
            if str(error) in TOKEN_ERRORS:
                raise TransientError(error) from None
            message = error.message if isinstance(error, DeliveryError) else build_message(format_error(error))
            await report_error(job, message.with_blocks(build_button_row("try_again", job.ticket, "primary")))
        except Exception as error:
            await report_error(job, build_message(format_error(error)))

    return run_job
