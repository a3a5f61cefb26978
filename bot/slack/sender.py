"""The Slack API client for all outgoing messages."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from bot.operations.runtime.jobs import TransientError
from bot.slack.views.blocks import Block, SlackMessage, escape_text, remove_charts
from evaluators.redaction import redact_output, seal

log = logging.getLogger(__name__)

ApiMethod = Callable[..., Awaitable[AsyncSlackResponse]]

# Slack allows about one message per second per channel, with short bursts.
POST_INTERVAL_SECONDS, BURST_SIZE = 1.0, 20

_CHANNEL_ERRORS = ("not_in_channel", "channel_not_found", "is_archived", "restricted_action", "user_not_in_channel")
_BLOCK_ERRORS = ("invalid_arguments", "invalid_blocks", "msg_blocks_too_long", "msg_too_long")
_EDIT_ERRORS = ("message_not_found", "edit_window_closed", "cant_update_message")
_SERVER_ERRORS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")
_TRANSIENT_ERRORS = (*_SERVER_ERRORS, "ratelimited", "rate_limited")
_NO_FORMATTING = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


class SlackError(Exception):
    """A permanent Slack API error. The message is its error code."""


class ChannelAccessError(SlackError):
    """The bot is not allowed in this channel."""


@dataclass(frozen=True)
class ReplyDestination:
    channel: str
    user: str
    thread_ts: str | None = None
    response_url: str | None = None
    # The message to reply under. It may have no thread yet, and Slack would not show a private message there.
    reply_to: str | None = None


class Sender:
    """Retries rate-limited calls, and raises `TransientError` for other transient failures."""

    def __init__(self, client: AsyncWebClient, http: aiohttp.ClientSession) -> None:
        self.client = client
        self._http = http
        # With a lock per channel, only one message at a time retries after a 429.
        self._channel_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._busy_until: defaultdict[str, float] = defaultdict(float)

    async def post(
        self, channel: str, message: SlackMessage, thread_ts: str | None = None, marker: str | None = None
    ) -> str:
        """`marker` goes into the message's metadata, by which it can be found again."""
        metadata = {"event_type": "gradebot_message", "event_payload": {"marker": marker}} if marker else None
        send = partial(self.client.chat_postMessage, channel=channel, thread_ts=thread_ts, metadata=metadata)
        # Only thread replies are throttled, so that top-level messages have priority.
        self._busy_until[channel] = max(self._busy_until[channel], time.monotonic()) + POST_INTERVAL_SECONDS
        delay = self._busy_until[channel] - time.monotonic() - BURST_SIZE * POST_INTERVAL_SECONDS
        await asyncio.sleep(delay if thread_ts else 0)
        async with self._channel_locks[channel]:
            return str((await self._send_message(send, message))["ts"])

    async def update(self, channel: str, ts: str, message: SlackMessage) -> bool:
        """Update a message. Return False if it was deleted or is no longer editable."""
        try:
            await self._send_message(partial(self.client.chat_update, channel=channel, ts=ts), message)
        except SlackError as error:
            if str(error) not in _EDIT_ERRORS:
                raise
            return False
        return True

    async def try_update(self, channel: str, ts: str, message: SlackMessage) -> None:
        """Update a message without retrying, for an update that a later one will replace."""
        with suppress(TransientError, SlackError):
            await self.call(self.client.chat_update, retry=False, channel=channel, ts=ts, **_build_payload(message))

    async def post_ephemeral(self, dest: ReplyDestination, message: SlackMessage, replace: bool = False) -> None:
        """Send a message that only `dest.user` sees: by response URL, else chat.postEphemeral, else a DM."""
        thread: dict[str, Any] = {"thread_ts": dest.thread_ts} if dest.thread_ts else {}
        send = partial(self.client.chat_postEphemeral, channel=dest.channel, user=dest.user, **thread)
        # Slack documents a thread for this method, and for a response URL only where the reply is public.
        if dest.thread_ts and not replace:
            with suppress(SlackError, TransientError):
                await self._send_message(send, message)
                return
        if dest.response_url:
            body = {**_build_payload(message), "response_type": "ephemeral", "replace_original": replace}
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._http.post(dest.response_url, json=redact_output(body) | thread) as response:
                    if response.ok:
                        return
        try:
            await self._send_message(send, message)
        except ChannelAccessError:
            await self.post(await self.open_dm(dest.user), message)

    async def open_dm(self, user: str) -> str:
        return str((await self.call(self.client.conversations_open, users=user))["channel"]["id"])

    async def upload(self, channel: str, path: Path, comment: str, thread_ts: str | None = None) -> None:
        data = await asyncio.to_thread(path.read_bytes)
        upload = partial(self.call, self.client.files_upload_v2, channel=channel, thread_ts=thread_ts)
        await upload(file=data, filename=path.name, title=path.name, initial_comment=escape_text(comment, 1000))

    async def open_form(self, trigger_id: str, view: Block) -> None:
        await self.call(self.client.views_open, retry=False, trigger_id=trigger_id, view=view)

    async def update_form(self, view_id: str, view: Block) -> None:
        await self.call(self.client.views_update, view_id=view_id, view=view)

    async def publish_home(self, user: str, view: Block) -> None:
        try:
            await self.call(self.client.views_publish, user_id=user, view=view)
        except SlackError:
            view = {**view, "blocks": remove_charts(view["blocks"])}
            await self.call(self.client.views_publish, user_id=user, view=view)

    async def paginate(self, method: ApiMethod, key: str, **arguments: Any) -> AsyncIterator[dict[str, Any]]:
        """Yield the items under `key` from every page of `method`."""
        cursor = None
        while True:
            page = await self.call(method, limit=200, cursor=cursor, **arguments)
            for item in page[key]:
                yield item
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return

    async def list_channels(self, user: str | None) -> list[str]:
        """Return the channels of `user`, or the bot's channels if `user` is None."""
        types = "public_channel,private_channel"
        channels = self.paginate(self.client.users_conversations, "channels", user=user, types=types)
        return [channel["id"] async for channel in channels]

    async def call(self, method: ApiMethod, retry: bool = True, **arguments: Any) -> AsyncSlackResponse:
        # The SDK sends these in the Authorization header.
        credentials = {name: arguments.pop(name) for name in ("token", "app_token") if name in arguments}
        arguments = _redact_arguments(arguments) | credentials
        while True:
            try:
                return await method(**arguments)
            except SlackApiError as error:
                status = getattr(error.response, "status_code", 500)
                if status == 429 and retry:
                    await asyncio.sleep(float(error.response.headers.get("Retry-After", 1)))
                    continue
                if 400 <= status < 500 and status not in (408, 429):
                    raise SlackError(f"HTTP {status}") from None
                code = error.response.get("error") if status == 200 else None
                if code is None or code in _TRANSIENT_ERRORS:
                    raise TransientError(code or f"HTTP {status}") from None
                raise (ChannelAccessError if code in _CHANNEL_ERRORS else SlackError)(code) from None
            except SlackRequestError as error:
                # The SDK reports a failed upload as "(status: 403, …".
                match = re.search(r"status: (4(?!08|29)\d\d)", str(error))
                raise (SlackError(f"HTTP {match[1]}") if match else TransientError("upload")) from None
            except (aiohttp.ClientError, TimeoutError) as error:
                raise TransientError(describe_network_error(error)) from None

    async def _send_message(self, send: ApiMethod, message: SlackMessage) -> AsyncSlackResponse:
        try:
            return await self.call(send, **_build_payload(message))
        except SlackError as error:
            if str(error) not in _BLOCK_ERRORS:
                raise
            if (blocks := remove_charts(message.blocks)) != message.blocks:
                log.warning("Slack rejected a message with a chart (%s), so it was sent without", error)
                return await self._send_message(send, SlackMessage(message.text, blocks))
            log.error("Slack rejected a message's blocks (%s), so its text was sent alone", error)
            return await self.call(send, **_build_payload(SlackMessage(message.text)))


def describe_network_error(error: Exception) -> str:
    """Return the HTTP status or exception type. The exception's text is omitted, since it may contain a secret URL."""
    return f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__


def _redact_arguments(value: Any) -> Any:
    """Redact a call's arguments. A form's initial values stay sealed, so that submitting them keeps their real text."""
    if isinstance(value, dict):
        return {key: seal(item) if key == "initial_value" else _redact_arguments(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_redact_arguments, value))
    return redact_output(value) if isinstance(value, str) else value


def _build_payload(message: SlackMessage) -> dict[str, Any]:
    return {"text": escape_text(message.text, 1000), "blocks": message.blocks, **_NO_FORMATTING}
