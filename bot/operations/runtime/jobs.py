"""The job runner, which stores long work so that it survives a restart and can wait for a person's decision.

A handler saves its state after each step and skips completed steps, so running it again is safe.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from bot.operations.runtime.context import Actor, Context, Job, JobState
from bot.operations.runtime.services import Services
from storage import jobs
from storage.jobs import StoredJob
from storage.store import StorageError

log = logging.getLogger(__name__)

INITIAL_DELAY_SECONDS = 2.0
MAX_DELAY_SECONDS = 120.0
# The delay doubles each time, so these take about a minute.
MAX_RETRIES = 5

type JobHandler[S: JobState] = Callable[[Job[S]], Awaitable[None]]


class TransientError(Exception):
    """A dependency of the job is temporarily unavailable, so the job should be retried."""


class RetriesExhausted(Exception):
    """A step still failed after `MAX_RETRIES`. The message is the last cause."""


async def run_with_retries[T](step: Callable[[], Awaitable[T]]) -> T:
    """Run `step`, and retry it with backoff while it raises `TransientError`."""
    for retry in range(MAX_RETRIES):
        with suppress(TransientError):
            return await step()
        await asyncio.sleep(INITIAL_DELAY_SECONDS * 2**retry)
    try:
        return await step()
    except TransientError as cause:
        log.warning("A step failed after %s retries: %s", MAX_RETRIES, cause)
        raise RetriesExhausted(cause) from None


async def retry_until_done(name: str, step: Callable[[], Awaitable[None]]) -> None:
    """Run `step`, and retry it with backoff for as long as a dependency or the database is unavailable."""
    delay = INITIAL_DELAY_SECONDS
    while True:
        try:
            return await step()
        except (TransientError, StorageError) as cause:
            log.warning("%s is postponed for %.0f s: %s", name, delay, cause)
        await asyncio.sleep(delay)
        delay = min(MAX_DELAY_SECONDS, delay * 2)


class JobRunner:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._handlers: dict[str, tuple[type[JobState], JobHandler[Any]]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def register[S: JobState](self, state_type: type[S], handler: JobHandler[S]) -> None:
        self._handlers[state_type.kind] = (state_type, handler)

    async def submit(self, context: Context, key: str, state: JobState) -> None:
        """Start a job, unless one with the idempotency `key` was ever started."""
        stored = await self._store.write(jobs.add_job, context.scope, state.kind, key, state.model_dump_json(), True)
        if stored:
            self._start(stored)

    async def submit_exclusive(self, context: Context, group: str, key: str, state: JobState) -> bool:
        """Start a job as `submit` does. Return False, and start none, if another job of `group` is pending."""
        stored = await self._store.write(
            jobs.add_exclusive_job, context.scope, state.kind, group, key, state.model_dump_json()
        )
        if isinstance(stored, StoredJob):
            self._start(stored)
        return bool(stored)

    async def store_paused(self, context: Context, key: str, state: JobState) -> None:
        await self._store.write(jobs.add_job, context.scope, state.kind, key, state.model_dump_json(), False)

    async def get_paused_ticket(self, key: str) -> str:
        """Return the ticket that starts a paused job. If there is no such job, the ticket starts nothing."""
        # Writes run in order, so reading through `write` sees a `store_paused` that is still queued.
        return f"{await self._store.write(jobs.find_job_id, key) or 0}:0"

    async def restart(self, context: Context, ticket: str, changes: Mapping[str, object]) -> bool:
        """Run a job again with `changes` to its state. Return False if `ticket` is used or is not the actor's."""
        job_id, turn = map(int, ticket.split(":"))
        # A job posts its buttons shortly before it ends, so a quick click has to wait for it.
        if (task := self._tasks.get(job_id)) and await self._store.read(jobs.get_turn, job_id) == turn:
            await asyncio.wait([task])
        if stored := await self._store.write(jobs.restart_job, context.scope, job_id, turn, changes):
            self._start(stored)
        return stored is not None

    async def restart_unapproved(self, context: Context, run_id: int) -> None:
        """Restart the job that asks for approval of a run which has ended meanwhile, so that it shows the outcome."""
        if stored := await self._store.read(jobs.find_unapproved_job, run_id):
            await self.restart(context.on_behalf_of(stored.scope), f"{stored.id}:{stored.turn}", {})

    async def resume_pending(self, workspace: str | None) -> None:
        """Start the pending jobs. One with no handler, such as Slack's in a server without Slack, stays pending."""
        for stored in await self._store.read(jobs.list_pending_jobs, workspace):
            if stored.kind in self._handlers:
                self._start(stored)

    async def wait_for(self, key: str) -> None:
        """Wait until the job with `key` has ended, if it is running."""
        job_id = await self._store.read(jobs.find_job_id, key)
        if job_id and (task := self._tasks.get(job_id)):
            await asyncio.wait([task])

    def list_tasks(self) -> list[asyncio.Task[None]]:
        return list(self._tasks.values())

    async def close(self) -> None:
        """Cancel all tasks. Their jobs stay pending for the next start."""
        for task in self._tasks.values():
            task.cancel()
        while self._tasks:
            await asyncio.wait(self._tasks.values())

    def _start(self, stored: StoredJob) -> None:
        self._tasks[stored.id] = asyncio.create_task(self._run(stored))
        self._tasks[stored.id].add_done_callback(lambda _: self._tasks.pop(stored.id))

    async def _run(self, stored: StoredJob) -> None:
        state_type, handler = self._handlers[stored.kind]
        state = state_type.model_validate_json(stored.state)
        job = Job(self._services, Actor.from_owner(stored.scope), state, stored.id, stored.turn)

        async def run_handler() -> None:
            await handler(job)
            await job.save(is_pending=False)

        try:
            await retry_until_done(f"Job {job.id}", run_handler)
            log.info("Job ended", extra={"job": job.id, "kind": stored.kind, "channel": job.actor.channel})
        except Exception:
            log.exception("Job %s failed without notifying its creator", job.id)
            await job.save(is_pending=False)
