"""Coalesce concurrent async calls into batches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

DEBOUNCE_SECONDS = 0.01


class Batcher[T, R]:
    """A queue that groups submitted items into batches, and handles one batch at a time.

    A batch closes once no item has arrived for `DEBOUNCE_SECONDS`. `handle` returns one value per item. A value that is
    an exception is raised to that item's caller alone.
    """

    def __init__(self, handle: Callable[[list[T]], Awaitable[Sequence[R | Exception]]]) -> None:
        self._handle = handle
        self._pending: list[tuple[T, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: T) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._pending.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._process_batches())
        return future

    async def _process_batches(self) -> None:
        while self._pending:
            pending_count = len(self._pending)
            await asyncio.sleep(DEBOUNCE_SECONDS)
            if len(self._pending) > pending_count:
                continue
            batch, self._pending = self._pending, []
            try:
                outcomes = await self._handle([item for item, _ in batch])
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
