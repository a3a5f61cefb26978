"""Run blocking work on threads, so that it does not delay other tasks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial


async def run_in_executor[T](executor: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    """Run `function` on `executor` with the caller's context variables, such as the current language."""
    return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, function)


async def run_in_new_thread[*Ts, T](function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Run `function` on a new thread, and return its result.

    `asyncio.to_thread` has a small shared pool, which a few large files could fill.
    """
    executor = ThreadPoolExecutor(1, "own")
    try:
        return await run_in_executor(executor, partial(function, *args))
    finally:
        executor.shutdown(wait=False)
