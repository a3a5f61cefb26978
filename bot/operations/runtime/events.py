"""Publish events in the transaction of their change, and dispatch them in the server."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Concatenate

from bot.operations.runtime.context import Context
from bot.operations.runtime.jobs import retry_until_done
from bot.operations.runtime.services import Services
from storage import events
from storage.events import Event, EventKind
from storage.store import StorageError

log = logging.getLogger(__name__)

# The polling interval for the events of other processes.
POLL_INTERVAL_SECONDS = 1.0

type EventHandler = Callable[[list[Event]], Awaitable[None]]


async def write_with_event[**P, T](
    context: Context, event: Event, change: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run `change` as `Store.write` does, and store `event` in its transaction unless it returns False."""
    value = await context.store.write(events.apply_with_event, event, lambda db: change(db, *args, **kwargs))
    context.services.event_signal.set()
    return value


async def publish_event(context: Context, event: Event) -> None:
    await write_with_event(context, event, lambda _: None)


class EventDispatcher:
    """Calls a handler at least once with its events of one run and payload, then deletes them.

    Each such batch has its own task, so one that waits for Slack delays no other. An event with no handler is kept.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._handlers: dict[EventKind, EventHandler] = {}
        self._tasks: dict[object, asyncio.Task[None]] = {}
        # Keeps a poll from dispatching events that are deleted while it reads.
        self._lock = asyncio.Lock()

    def register(self, handler: EventHandler, *kinds: EventKind) -> None:
        self._handlers |= dict.fromkeys(kinds, handler)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        poll_task = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            for task in (tasks := [poll_task, *self._tasks.values()]):
                task.cancel()
            await asyncio.wait(tasks)

    async def dispatch(self) -> list[asyncio.Task[None]]:
        """Start handling the stored events, and return all running tasks."""
        batches: dict[tuple[EventHandler, int | None, str], dict[int, Event]] = defaultdict(dict)
        async with self._lock:
            for event_id, event in (await self._services.store.read(events.list_events)).items():
                if handler := self._handlers.get(event.kind):
                    batches[handler, event.run_id, event.payload][event_id] = event
            self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}
            for key, batch in batches.items():
                if key not in self._tasks:
                    self._tasks[key] = asyncio.create_task(self._handle(key[0], batch))
        return list(self._tasks.values())

    async def _poll(self) -> None:
        signal = self._services.event_signal
        while True:
            signal.clear()
            try:
                await self.dispatch()
            except StorageError as cause:
                log.warning("Events could not be read: %s", cause)
            with suppress(TimeoutError):
                await asyncio.wait_for(signal.wait(), POLL_INTERVAL_SECONDS)

    async def _handle(self, handler: EventHandler, batch: dict[int, Event]) -> None:
        async def delete_batch() -> None:
            async with self._lock:
                await self._services.store.write(events.delete_events, list(batch))

        name = f"Event {min(batch)}"
        try:
            await retry_until_done(name, lambda: handler(list(batch.values())))
        except Exception:
            log.exception("%s could not be handled", name)
        await retry_until_done(name, delete_batch)
        # Events with the same key may have been stored meanwhile.
        self._services.event_signal.set()
