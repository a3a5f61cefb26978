"""Send each job message once, despite outages and crashes.

Slack has no idempotency keys. So an entry is stored before a message is sent, and the message's metadata has the
entry's marker. A job that finds an entry without a `ts` searches for that marker before resending.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bot.operations.delivery.delivery import begin_delivery, mark_delivered
from bot.operations.records import OutboxEntry
from bot.operations.runtime.context import Job
from bot.slack.sender import Sender, SlackError
from bot.slack.views.blocks import SlackMessage

# The maximum by which the local clock may be ahead of Slack's.
CLOCK_SKEW_SECONDS = 300


class Outbox:
    def __init__(self, sender: Sender, bot_user: str) -> None:
        self._sender = sender
        self._bot_user = bot_user

    async def post(
        self, job: Job[Any], step: str, message: SlackMessage, thread_ts: str | None, update: bool = False
    ) -> str:
        """Post a job's message unless an earlier attempt did, and return its timestamp.

        With `update`, a message that an earlier attempt posted is updated.
        """
        channel, entry = job.actor.channel, await begin_delivery(job.context, step)

        def is_match(candidate: dict[str, Any]) -> bool:
            return bool(((candidate.get("metadata") or {}).get("event_payload") or {}).get("marker") == entry.marker)

        if ts := entry.ts or await self._find_sent(entry, channel, thread_ts, is_match):
            if update:
                await self._sender.update(channel, ts, message)
        else:
            ts = await self._sender.post(channel, message, thread_ts, entry.marker)
        await mark_delivered(job.context, step, ts)
        return ts

    async def upload(
        self, job: Job[Any], step: str, channel: str, path: Path, comment: str, thread_ts: str | None
    ) -> None:
        """Upload a file unless an earlier attempt did. A file's message has no metadata, so it is found by name."""
        entry = await begin_delivery(job.context, step)

        def is_match(message: dict[str, Any]) -> bool:
            is_recent = float(message["ts"]) >= (entry.tried_at or 0) - 1
            return is_recent and any(file.get("name") == path.name for file in message.get("files") or ())

        if not (entry.ts or await self._find_sent(entry, channel, thread_ts, is_match)):
            await self._sender.upload(channel, path, comment, thread_ts)
        await mark_delivered(job.context, step, "uploaded")

    async def _find_sent(
        self, entry: OutboxEntry, channel: str, thread_ts: str | None, is_match: Callable[[dict[str, Any]], bool]
    ) -> str | None:
        """Return the timestamp of the message that an earlier attempt sent, or None if there is none.

        Also return None if Slack refuses to show the history, since a duplicate is better than a lost message.
        """
        if entry.tried_at is None:
            return None
        client = self._sender.client
        query = {"channel": channel, "oldest": f"{entry.tried_at - CLOCK_SKEW_SECONDS:.6f}"}
        query |= {"ts": thread_ts} if thread_ts else {}
        method: Any = client.conversations_replies if thread_ts else client.conversations_history
        with suppress(SlackError):
            async for message in self._sender.paginate(method, "messages", include_all_metadata=True, **query):
                if is_match(message) and (message.get("user") == self._bot_user or message.get("bot_id")):
                    return str(message["ts"])
        return None
