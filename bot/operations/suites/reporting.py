"""The server's jobs: run a schedule's slot or grade an API run, then publish the reports that are due."""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from bot.operations.comparisons.verdict import grade_or_stop
from bot.operations.runtime.access import Permission, is_channel_allowed, operation
from bot.operations.runtime.context import Context, JobState
from bot.operations.runtime.events import publish_event, write_with_event
from bot.operations.runtime.jobs import JobRunner
from bot.operations.suites import schedules as schedule_operations
from bot.operations.suites import slots
from bot.operations.suites.alerts import PlannedReport
from evaluators.catalogue import Notice, current_language
from storage import schedules
from storage.events import Event
from storage.jobs import save_job
from storage.schedules import Schedule, ScheduleConfig, mark_reported
from storage.scope import Scope


class SlotJob(JobState):
    kind: ClassVar[str] = "slot"

    schedule: int
    # Someone pressed "Run now", and expects a report even if nothing has changed.
    by_hand: bool = False


class GradeAndReportJob(JobState):
    kind: ClassVar[str] = "grade_and_report"

    run: int


class DueReports(BaseModel):
    """The payload of a `report_due` event. It is stored as JSON, so a new field needs a default."""

    job_id: int
    scope: Scope
    reports: list[PlannedReport]
    language: str = Field(default_factory=lambda: current_language.get())
    # The remaining fields are set by a slot only.
    schedule_id: int | None = None
    suite: str = ""
    config: ScheduleConfig | None = None
    # The text of a report that has no run.
    notice: Notice | None = None
    # The runs that a schedule which runs nothing itself has collected.
    collected_run_ids: list[int] = []


@operation(Permission.WRITE)
async def start_slot(context: Context, jobs: JobRunner, schedule: Schedule, key: str, is_manual: bool = False) -> bool:
    """Submit a slot's job, once per `key`. Return False while the previous slot is still running."""
    state = SlotJob(schedule=schedule.id, by_hand=is_manual)
    return await jobs.submit_exclusive(context.on_behalf_of(schedule.scope), f"schedule {schedule.id} at ", key, state)


@operation(Permission.OPERATE)
async def start_slot_if_due(context: Context, jobs: JobRunner, schedule_id: int) -> None:
    """Start the schedule's slot if it is due, then store the next fire time.

    The fire time is the job's idempotency key, so a slot runs once even if the process crashes in between. Slots that
    are missed while the previous one is running are coalesced into one.
    """
    schedule = await context.store.read(schedules.find_schedule, schedule_id)
    if not schedule or schedule.is_paused or schedule.next_at > schedule_operations.get_current_time():
        return
    is_allowed = is_channel_allowed(context.settings, schedule.scope.channel)
    if is_allowed and await start_slot(context, jobs, schedule, schedule.next_at.isoformat()):
        next_at = schedule_operations.list_upcoming_times(schedule.config)[0]
        await context.store.write(schedules.advance_schedule, schedule, next_at)


@operation(Permission.WRITE)
async def run_slot_job(context: Context, state: SlotJob, can_post: bool) -> None:
    """Run the slot and publish its reports. `can_post` is whether the server can deliver them to the channel."""
    schedule = await context.store.read(schedules.find_schedule, state.schedule)
    if not schedule or schedule.scope.channel != context.actor.channel:
        return
    config, name = schedule.config, schedule.suite
    current_language.set(context.settings.language or config.language)
    # The slot that has just begun is no longer one of the next times that the schedule's message lists.
    await publish_event(context, Event("schedule_changed", payload=str(schedule.id)))
    outcome = await slots.run_slot(context, schedule, can_post)
    plan = outcome.plan
    is_monitor = config.asks and name in context.settings.monitors
    notice = Notice("monitor.no_answers" if is_monitor else "schedule.no_runs", name=name)
    due = DueReports(
        job_id=context.job.id,
        scope=schedule.scope,
        reports=plan.reports if plan.is_new or state.by_hand or not config.only_changes else [],
        schedule_id=schedule.id,
        suite=name,
        config=config,
        notice=notice if outcome.cause is None else Notice("schedule.failed", name=name, cause=outcome.cause),
        collected_run_ids=[] if config.asks else [summary.run.id for summary in outcome.runs],
    )
    cursor = plan.reports[-1].run or 0
    await _complete_job(context, due, lambda db: mark_reported(db, schedule.id, cursor, outcome.reported_state))


@operation(Permission.WRITE)
async def run_grade_and_report_job(context: Context, state: GradeAndReportJob) -> None:
    await grade_or_stop(context, state.run)
    reports = [PlannedReport(state.run, 0, is_alert=False)]
    await _complete_job(context, DueReports(job_id=context.job.id, scope=context.scope, reports=reports))


async def _complete_job(context: Context, due: DueReports, change: Callable[[Any], None] = lambda _: None) -> None:
    """Apply `change`, publish any reports and end the job in one transaction, so that a restart repeats nothing."""

    def store_completion(db: Any) -> bool:
        change(db)
        save_job(db, context.job.id, context.job.state.model_dump_json(), pending=False)
        return bool(due.reports)

    await write_with_event(context, Event("report_due", payload=due.model_dump_json()), store_completion)
