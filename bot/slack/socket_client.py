"""Maintain a Socket Mode connection and dispatch its requests.

The SDK's client is not used: it retries a single-use URL forever after a failed attempt, and it ignores NO_PROXY.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal

import aiohttp
from slack_bolt import BoltResponse
from slack_bolt.request.async_request import AsyncBoltRequest

from bot.operations.runtime.jobs import TransientError
from bot.slack.sender import Sender, SlackError, describe_network_error
from evaluators.catalogue import translate

log = logging.getLogger(__name__)

RECONNECT_TIMEOUT_SECONDS = 300
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 1.0, 30.0
PING_INTERVAL_SECONDS = 20
HELLO_TIMEOUT_SECONDS = 10
# Slack waits this long for an acknowledgement, so a replaced socket stays open for as long.
ACK_TIMEOUT_SECONDS = 3

_ROUTINE_DISCONNECTS = ("warning", "refresh_requested")
_CLOSE_TIMEOUT = aiohttp.ClientWSTimeout(ws_close=2)

Socket = aiohttp.ClientWebSocketResponse[Literal[True]]
Dispatch = Callable[[AsyncBoltRequest], Awaitable[BoltResponse]]


class SocketClient:
    def __init__(self, sender: Sender, http: aiohttp.ClientSession, app_token: str, dispatch: Dispatch) -> None:
        self._sender = sender
        self._http = http
        self._app_token = app_token
        self._dispatch = dispatch
        self._socket: Socket | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def is_connected(self) -> bool:
        return self._socket is not None and not self._socket.closed

    async def request_url(self) -> str:
        response = await self._sender.call(self._sender.client.apps_connections_open, app_token=self._app_token)
        return str(response["url"])

    async def connect(self, url: str | None = None, delay: float = 0) -> Socket:
        """Open a socket, with a new URL for each attempt. Raise `ConnectionError` after `RECONNECT_TIMEOUT_SECONDS`."""
        cause = TimeoutError.__name__
        with suppress(TimeoutError):
            async with asyncio.timeout(RECONNECT_TIMEOUT_SECONDS):
                while True:
                    await asyncio.sleep(delay)
                    try:
                        self._socket = await self._open_socket(url or await self.request_url())
                        return self._socket
                    except (SlackError, TransientError) as error:
                        cause = str(error)
                    url, delay = None, min(MAX_BACKOFF_SECONDS, max(MIN_BACKOFF_SECONDS, delay * 2))
                    log.warning("The socket could not be opened (%s). The next attempt is in %.0f s", cause, delay)
        raise ConnectionError(translate("connection.down", seconds=RECONNECT_TIMEOUT_SECONDS, cause=cause))

    async def listen(self, socket: Socket) -> None:
        """Read from `socket` and its replacements until cancelled or `connect` times out."""
        while True:
            close_reasons: asyncio.Queue[str] = asyncio.Queue()
            reader = self._start_task(self._read_frames(socket, close_reasons))
            reason = await close_reasons.get()
            log.info("The socket is being replaced (%s)", reason)
            socket = await self.connect(delay=0 if reason in _ROUTINE_DISCONNECTS else MIN_BACKOFF_SECONDS)
            asyncio.get_running_loop().call_later(ACK_TIMEOUT_SECONDS, reader.cancel)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _open_socket(self, url: str) -> Socket:
        """Connect and wait for the hello frame, since Slack may accept the connection and then reject the URL."""
        try:
            async with AsyncExitStack() as on_failure, asyncio.timeout(HELLO_TIMEOUT_SECONDS):
                socket = await self._http.ws_connect(url, heartbeat=PING_INTERVAL_SECONDS, timeout=_CLOSE_TIMEOUT)
                on_failure.push_async_callback(socket.close)
                if _parse_frame(await socket.receive()).get("type") != "hello":
                    raise TransientError("no hello")
                on_failure.pop_all()
                return socket
        except (aiohttp.ClientError, OSError) as error:
            raise TransientError(describe_network_error(error)) from None

    async def _read_frames(self, socket: Socket, close_reasons: asyncio.Queue[str]) -> None:
        """Dispatch envelopes. On a disconnect frame or a close, put the reason in `close_reasons`."""
        try:
            async for message in socket:
                frame = _parse_frame(message)
                if frame.get("type") == "disconnect":
                    close_reasons.put_nowait(str(frame.get("reason")))
                elif "envelope_id" in frame:
                    self._start_task(self._handle_envelope(socket, frame))
        finally:
            close_reasons.put_nowait("closed")
            await socket.close()

    async def _handle_envelope(self, socket: Socket, envelope: dict[str, Any]) -> None:
        try:
            response = await self._dispatch(AsyncBoltRequest(mode="socket_mode", body=envelope["payload"]))
            if response.status == 200:
                payload = {"payload": json.loads(response.body)} if response.body else {}
                await socket.send_json({"envelope_id": envelope["envelope_id"], **payload})
        except Exception:
            log.exception("A request from Slack could not be acknowledged")

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task


def _parse_frame(message: aiohttp.WSMessage) -> dict[str, Any]:
    """Return the JSON object in a message, or an empty one if it has none."""
    with suppress(ValueError):
        if message.type is aiohttp.WSMsgType.TEXT and isinstance(frame := json.loads(message.data), dict):
            return frame
    return {}
