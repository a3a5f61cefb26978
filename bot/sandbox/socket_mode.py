"""A fake of Slack's Socket Mode server."""

import asyncio
import time
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from bot.sandbox.workspace import Json, generate_id

ACK_TIMEOUT_SECONDS = 3
TICKET_TTL_SECONDS = 30


class NotAcknowledgedError(Exception):
    """The bot is not connected, or did not acknowledge within `ACK_TIMEOUT_SECONDS`."""


@dataclass
class SocketMode:
    sockets: list[web.WebSocketResponse] = field(default_factory=list)
    _pending_acks: dict[str, asyncio.Future[Json]] = field(default_factory=dict)
    _ticket_expiries: dict[str, float] = field(default_factory=dict)

    def issue_ticket(self) -> str:
        """Return a single-use token for the socket URL, valid for `TICKET_TTL_SECONDS`."""
        ticket = generate_id("T")
        self._ticket_expiries[ticket] = time.monotonic() + TICKET_TTL_SECONDS
        return ticket

    async def accept_connection(self, request: web.Request) -> web.WebSocketResponse:
        if self._ticket_expiries.pop(request.query.get("ticket", ""), 0) < time.monotonic():
            raise web.HTTPUnauthorized
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            await socket.send_json({"type": "hello"})
            async for frame in socket:
                ack = frame.json() if frame.type is WSMsgType.TEXT else {}
                if (pending_ack := self._pending_acks.get(ack.get("envelope_id", ""))) and not pending_ack.done():
                    pending_ack.set_result(ack.get("payload") or {})
        finally:
            self.sockets.remove(socket)
        return socket

    async def deliver(self, kind: str, payload: Json, retry_attempt: int = 0) -> Json:
        """Send an envelope to the bot, and return the payload of its acknowledgement."""
        envelope_id = generate_id("E")
        self._pending_acks[envelope_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(ACK_TIMEOUT_SECONDS):
                frame = {"envelope_id": envelope_id, "type": kind, "payload": payload, "retry_attempt": retry_attempt}
                await self.sockets[-1].send_json(frame)
                return await self._pending_acks[envelope_id]
        except TimeoutError, IndexError, ConnectionError:
            raise NotAcknowledgedError from None
        finally:
            del self._pending_acks[envelope_id]

    async def close(self) -> None:
        for socket in list(self.sockets):
            await socket.close()
