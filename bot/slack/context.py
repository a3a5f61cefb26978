"""Dependencies and request helpers shared by listeners and jobs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import aiohttp

from bot.operations.runtime.context import Actor, ActorRole, Context
from bot.operations.runtime.errors import to_notice
from bot.operations.runtime.events import EventDispatcher
from bot.operations.runtime.jobs import JobRunner, TransientError
from bot.operations.runtime.services import Services
from bot.slack.downloads import DownloadError, download_file, get_file_name
from bot.slack.form_values import FormMetadata
from bot.slack.outbox import Outbox
from bot.slack.profiles import ProfileCache, UserProfile
from bot.slack.sender import ChannelAccessError, ReplyDestination, Sender, SlackError
from bot.slack.views.blocks import SlackMessage, build_message
from evaluators.catalogue import current_language, parse_language, translate
from evaluators.errors import InputError

# True for a request that an earlier process received and may have partly handled.
is_replay = ContextVar("replaying", default=False)

_TRIGGER_ERRORS = ("expired_trigger_id", "exchanged_trigger_id", "invalid_trigger_id")
_render_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class Bot:
    services: Services
    jobs: JobRunner
    events: EventDispatcher
    sender: Sender
    outbox: Outbox
    profiles: ProfileCache
    http: aiohttp.ClientSession
    workspace: str
    user_id: str
    # Jobs that are displaying progress. They share Slack's rate limit for updates.
    progress_job_ids: set[int] = field(default_factory=set)
    # Running listeners, which shutdown waits for.
    request_tasks: set[asyncio.Task[None]] = field(default_factory=set)

    @property
    def operator_context(self) -> Context:
        return Context.for_operator(self.services)

    def get_context(self, dest: ReplyDestination) -> Context:
        return Context.create(self.services, Actor(ActorRole.MEMBER, self.workspace, dest.channel, dest.user))

    def get_channel_context(self, channel: str) -> Context:
        """Return the bot's own context, which sees what every member of `channel` sees."""
        return Context.create(self.services, Actor(ActorRole.DELEGATE, self.workspace, channel, self.user_id))

    async def download_file(self, file_id: str) -> tuple[str, bytes]:
        return await download_file(self.sender, self.http, self.services.settings.slack, file_id)

    async def get_file_names(self, files: Iterable[Mapping[str, Any]]) -> dict[str, str]:
        """Return the names of an event's or a form's files, by id."""
        return {file["id"]: await get_file_name(self.sender, file) for file in files}

    async def require_member(self, channel: str) -> None:
        """Raise `InputError` if the bot is not in `channel`. A failed lookup passes, so an outage blocks no run."""
        with suppress(TransientError, SlackError):
            if not channel.startswith("D") and channel not in await self.sender.list_channels(None):
                raise InputError("doctor.not_invited", channels=channel)

    @asynccontextmanager
    async def handle_request(self, dest: ReplyDestination) -> AsyncIterator[Context]:
        """Switch to the user's language, and send them any exception as an ephemeral message."""
        try:
            self.set_language(await self.profiles.fetch(dest.user))
            yield self.get_context(dest)
        except Exception as error:
            await self.sender.post_ephemeral(dest, build_message(format_error(error)))

    def set_language(self, profile: UserProfile) -> None:
        current_language.set(self.services.settings.language or parse_language(profile.locale) or "en")


def format_error(error: Exception) -> str:
    if isinstance(error, ChannelAccessError):
        return translate("error.invite")
    if isinstance(error, DownloadError):
        return translate("connection.download_failed", cause=error)
    if isinstance(error, TransientError):
        return translate("error.slack_busy")
    if isinstance(error, SlackError):
        return translate("connection.form_too_late" if str(error) in _TRIGGER_ERRORS else "error.slack", code=error)
    return str(to_notice(error))


def get_destination(body: Mapping[str, Any]) -> ReplyDestination:
    """Return where a command, click, shortcut, form or message came from."""
    if event := body.get("event"):
        return ReplyDestination(event["channel"], event["user"], event.get("thread_ts"))
    if "command" in body:
        return ReplyDestination(body["channel_id"], body["user_id"], None, body["response_url"])
    if view := body.get("view"):
        form = FormMetadata.model_validate_json(view["private_metadata"])
        return ReplyDestination(form.channel, body["user"]["id"], form.thread_ts, form.response_url, form.reply_to)
    message = body.get("message") or {}
    # In a thread's parent message, `thread_ts` equals `ts`.
    thread_ts = message.get("thread_ts") if message.get("thread_ts") != message.get("ts") else None
    return ReplyDestination(body["channel"]["id"], body["user"]["id"], thread_ts, body.get("response_url"))


def get_thread_destination(body: Mapping[str, Any]) -> ReplyDestination:
    """Return the request's destination, with `reply_to` set to the thread of the clicked message."""
    dest, message = get_destination(body), body.get("message")
    return replace(dest, reply_to=message.get("thread_ts") or message["ts"]) if message else dest


async def rerender_message(
    bot: Bot, channel: str, ts: str, render: Callable[[], Awaitable[SlackMessage | None]]
) -> None:
    """Replace the message with the result of `render`, unless that is None or the message is not editable."""
    # Rendering under the lock makes the last write the newest when two users click at once.
    async with _render_locks.setdefault((channel, ts), asyncio.Lock()):
        if message := await render():
            with suppress(ChannelAccessError):
                await bot.sender.update(channel, ts, message)
