"""Limit the number of concurrent requests to one endpoint."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# Request starts are staggered. Requests sent in a burst return in a burst, where each waits for the event loop to
# handle the others, and the burst never disperses.
MAX_START_INTERVAL_SECONDS = 0.0025
# Starting a full window takes at most this fraction of the latency, so that staggering never limits throughput.
MAX_RAMP_FRACTION = 0.8


class Limiter:
    """An adaptive concurrency limit. It halves on a 429, and grows by one for each full window of successes.

    Urgent (interactive) requests have their own queue and slots. Priority in a shared queue is not enough, since a
    run's slow requests could occupy every slot.
    """

    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._window = float(max_concurrency)
        self._active_counts = {False: 0, True: 0}
        self._queues: dict[bool, deque[asyncio.Future[None]]] = {False: deque(), True: deque()}
        self._resume_at = 0.0
        self._last_decrease_at = 0.0
        self._start_interval = MAX_START_INTERVAL_SECONDS
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def acquire_slot(self, is_urgent: bool) -> AsyncIterator[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues[is_urgent].append(waiter)
        self._admit_waiters()
        try:
            await waiter
            yield
        finally:
            if not waiter.cancelled():
                self._active_counts[is_urgent] -= 1
                self._admit_waiters()

    def record_success(self, seconds: float) -> None:
        self._start_interval = min(MAX_START_INTERVAL_SECONDS, MAX_RAMP_FRACTION * seconds / self._window)
        self._window = min(self._max_concurrency, self._window + 1 / self._window)

    def record_throttle(self, sent_at: float, delay: float) -> None:
        now = time.monotonic()
        # Requests that were sent together are throttled together, so the window is halved only once.
        if sent_at > self._last_decrease_at:
            self._window = max(1.0, self._window / 2)
            self._last_decrease_at = now
        self._resume_at = max(self._resume_at, now + delay)

    def _admit_waiters(self) -> None:
        for is_urgent in (True, False):
            queue = self._queues[is_urgent]
            while queue and self._active_counts[is_urgent] < int(self._window):
                now = time.monotonic()
                if now < self._resume_at:
                    if self._timer:
                        self._timer.cancel()
                    self._timer = asyncio.get_running_loop().call_later(self._resume_at - now, self._admit_waiters)
                    return
                waiter = queue.popleft()
                if not waiter.cancelled():
                    self._active_counts[is_urgent] += 1
                    self._resume_at = max(self._resume_at, now - self._start_interval) + self._start_interval
                    waiter.set_result(None)
