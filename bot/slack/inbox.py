"""Store each request before acknowledging it, and replay unfinished requests after a restart.

A request is deleted when its listener returns. An interrupted one is dispatched again from the start, so listeners must
be idempotent. Submitting a job is, since its key derives from the request.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, closing
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from slack_bolt import BoltResponse
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.request.async_request import AsyncBoltRequest
from slack_sdk.signature import SignatureVerifier

from bot.operations.delivery.delivery import open_pending_requests
from bot.operations.records import PendingRequests, StorageError
from bot.slack.context import Bot, get_destination, is_replay
from bot.slack.listeners.messages import is_relevant_event
from bot.slack.router import Body
from evaluators import InputError
from evaluators.catalogue import Notice
from evaluators.redaction import seal_request

log = logging.getLogger(__name__)

# How long shutdown waits for listeners. Unfinished requests are replayed at the next start.
SHUTDOWN_TIMEOUT_SECONDS = 3


class _Ack(AsyncAck):
    """Bolt's `ack`, with a future that resolves as soon as a listener acknowledges."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.future: asyncio.Future[BoltResponse] = asyncio.get_running_loop().create_future()

    async def __call__(self, *args: Any, **kwargs: Any) -> BoltResponse:
        return self.resolve(await super().__call__(*args, **kwargs))

    def resolve(self, response: BoltResponse) -> BoltResponse:
        if not self.future.done():
            self.future.set_result(response)
        return response


class Inbox:
    """A durable queue between Slack and the Bolt app, which stores a request before dispatching it.

    The app must have `process_before_response` set, so that a dispatch lasts as long as its listener.
    """

    def __init__(self, app: AsyncApp, bot: Bot, pending: PendingRequests) -> None:
        self._app = app
        self._bot = bot
        self._pending = pending

    async def receive(self, request: AsyncBoltRequest) -> BoltResponse:
        """Store the request and return its acknowledgement. Its listener continues in the background."""
        request.body = seal_request(request.body)
        ack = request.context["ack"] = _Ack()
        self._start_task(self._store_and_dispatch(request, ack))
        return await ack.future

    async def resume(self) -> None:
        """Start replaying the requests that an earlier process left unfinished."""
        self._start_task(self._replay(await self._pending.list_requests(self._bot.workspace)))

    async def close(self) -> None:
        if self._bot.request_tasks:
            await asyncio.wait(self._bot.request_tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
        for task in self._bot.request_tasks:
            task.cancel()
        await asyncio.gather(*self._bot.request_tasks, return_exceptions=True)

    async def _store_and_dispatch(self, request: AsyncBoltRequest, ack: _Ack) -> None:
        try:
            request_id = await self._store(request.body)
            # An event's listener does not acknowledge it.
            if "event" in request.body:
                await ack()
            ack.resolve(await self._app.async_dispatch(request))
            if request_id is not None:
                await self._pending.remove_request(request_id)
        except Exception:
            log.exception("A request from Slack failed")
        finally:
            ack.resolve(BoltResponse(status=500))

    async def _store(self, body: Body) -> int | None:
        """Store a request that may start work and return its id, or None if it was not stored."""
        try:
            if self._may_start_work(body):
                # `token` is the app's verification token, which nothing here needs.
                payload = {key: value for key, value in body.items() if key != "token"}
                return await self._pending.add_request(self._bot.workspace, json.dumps(payload))
        except StorageError as cause:
            log.error("A request could not be stored, so it will not survive a restart: %s", cause)
        return None

    def _may_start_work(self, body: Body) -> bool:
        if event := body.get("event"):
            return is_relevant_event(self._bot, event)
        # An action in an open form only re-renders the form.
        if body.get("type") == "block_actions":
            return "view" not in body
        return "command" in body or body.get("type") in ("view_submission", "message_action")

    async def _replay(self, requests: list[tuple[int, str]]) -> None:
        """Dispatch stored requests again, one at a time, since a later request may undo an earlier one."""
        is_replay.set(True)
        for request_id, payload in requests:
            try:
                await self._dispatch_stored(json.loads(payload))
            except Exception:
                log.exception("A request from before the restart failed")
            await self._pending.remove_request(request_id)

    async def _dispatch_stored(self, body: dict[str, Any]) -> None:
        response = await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=body))
        # The form has closed by now, so its errors have to go in a message.
        if body.get("type") == "view_submission" and (errors := json.loads(response.body or "{}").get("errors")):
            async with self._bot.handle_request(get_destination(body)):
                raise InputError(Notice.from_text("\n".join(errors.values())))

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._bot.request_tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._bot.request_tasks.discard)


@asynccontextmanager
async def open_inbox(app: AsyncApp, bot: Bot) -> AsyncIterator[Inbox]:
    with closing(open_pending_requests(bot.operator_context)) as pending:
        inbox = Inbox(app, bot, pending)
        await inbox.resume()
        try:
            yield inbox
        finally:
            await inbox.close()


def create_events_handler(inbox: Inbox, signing_secret: str) -> Handler:
    """Return a handler that checks a request's signature before its body is parsed."""
    verifier = SignatureVerifier(signing_secret)

    async def handle_event(request: web.Request) -> web.Response:
        try:
            is_signed = verifier.is_valid_request(await request.read(), dict(request.headers))
        except ValueError, TypeError, OverflowError:
            is_signed = False
        if not is_signed:
            raise web.HTTPUnauthorized
        return await to_aiohttp_response(await inbox.receive(await to_bolt_request(request)))

    return handle_event
