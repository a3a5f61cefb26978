"""The server's periodic jobs: start scheduled runs and apply the retention policy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from bot.operations.operating import maintenance
from bot.operations.runtime.context import Context
from bot.operations.runtime.jobs import JobRunner
from bot.operations.suites import schedules
from bot.operations.suites.cron import CrontabTrigger
from bot.operations.suites.reporting import start_slot_if_due

# The polling interval for schedules that were edited, or that another process deleted.
RELOAD_SECONDS = 5.0
RETENTION_SECONDS = 3600.0
_SLOT_JOBSTORE = "slots"


@asynccontextmanager
async def run_scheduler(context: Context, jobs: JobRunner, workspace: str | None) -> AsyncIterator[None]:
    """Run the schedules of `workspace` and of the operator, or all if `workspace` is None."""
    # A job runs once, regardless of how late it is or how many times were missed.
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    scheduler.add_jobstore("memory", _SLOT_JOBSTORE)
    lock = asyncio.Lock()

    async def run_locked(job: Callable[[], Awaitable[None]]) -> None:
        async with lock:
            await job()

    async def load_slots() -> None:
        """Give each schedule a job that first fires at its `next_at`.

        `next_at` advances only after its run is stored. An overdue slot was missed during downtime or blocked by the
        previous run, and starts now.
        """
        stored = await schedules.list_schedules(context)
        scheduler.remove_all_jobs(_SLOT_JOBSTORE)
        for schedule in stored:
            if schedule.is_paused or (workspace and schedule.scope.workspace not in ("", workspace)):
                continue
            start = partial(start_slot_if_due, context, jobs, schedule.id)
            if schedule.next_at <= schedules.get_current_time():
                await start()
            else:
                trigger = CrontabTrigger(schedule.config.cron, schedule.config.zone)
                scheduler.add_job(run_locked, trigger, [start], jobstore=_SLOT_JOBSTORE, next_run_time=schedule.next_at)

    apply_retention = partial(maintenance.apply_retention, context)
    for job, seconds in ((load_slots, RELOAD_SECONDS), (apply_retention, RETENTION_SECONDS)):
        scheduler.add_job(run_locked, "interval", [job], seconds=seconds, next_run_time=datetime.now(UTC))
    scheduler.start()
    try:
        yield
    finally:
        # `shutdown` cancels running jobs, so wait for one that may be writing to the database.
        scheduler.pause()
        async with lock:
            scheduler.shutdown()
