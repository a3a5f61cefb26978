"""The event loop on which the library's model calls run.

A client is bound to one loop. A loop on a dedicated thread lets synchronous, asynchronous and notebook callers share
connections, the limiter and the learned dialects.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache

from evaluators.models.config import ModelConfig
from evaluators.models.endpoint import Endpoint
from evaluators.models.session import Models

_startup_lock = threading.Lock()


@cache
def _get_background_loop(pid: int) -> tuple[asyncio.AbstractEventLoop, dict[tuple[str, str | None], Endpoint]]:
    """Return this process's loop, and its endpoints by URL and API key. A thread does not survive a fork."""
    loop = asyncio.new_event_loop()
    endpoints: dict[tuple[str, str | None], Endpoint] = {}
    threading.Thread(target=loop.run_forever, name="evaluators", daemon=True).start()

    @atexit.register
    def close_endpoints() -> None:
        if os.getpid() == pid:
            for endpoint in endpoints.values():
                asyncio.run_coroutine_threadsafe(endpoint.close(), loop).result()

    return loop, endpoints


def submit_model_call[T](config: ModelConfig, call: Callable[[Models], Awaitable[T]]) -> Future[T]:
    with _startup_lock:
        loop, endpoints = _get_background_loop(os.getpid())

    async def run_call() -> T:
        if (key := (config.url, config.api_key)) not in endpoints:
            endpoints[key] = Endpoint(config)
        return await call(Models(endpoints[key], config))

    return asyncio.run_coroutine_threadsafe(run_call(), loop)
