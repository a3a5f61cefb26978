"""Execute a schedule's slot (one fire time): collect its runs, and plan its reports."""

from asyncio import sleep
from dataclasses import replace
from typing import NamedTuple

from pydantic import TypeAdapter

from bot.operations.comparisons.verdict import grade_or_stop
from bot.operations.monitors import definitions, sampling
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import summarise_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.errors import to_notice
from bot.operations.suites import alerts, monitor_runs, suites
from bot.operations.suites import schedules as schedule_operations
from evaluators.catalogue import Notice
from storage import runs as stored_runs
from storage import schedules, traffic
from storage.schedules import Schedule

ACTIVE_RUN_TIMEOUT_SECONDS = 600
_STATE_ADAPTER = TypeAdapter[alerts.AlertState | None](alerts.AlertState | None)


class SlotOutcome(NamedTuple):
    runs: list[RunReport]
    # The error, if the slot failed.
    cause: Notice | None
    plan: alerts.ReportPlan
    # The plan's state as JSON, against which the next slot deduplicates.
    reported_state: str


async def run_slot(context: Context, schedule: Schedule, can_post: bool) -> SlotOutcome:
    """Run the suite or collect its new runs, and plan the reports. Without `can_post`, they go to the log."""
    state, cause, cursor = None, None, schedule.reported_run
    try:
        state = _STATE_ADAPTER.validate_json(schedule.reported_state or "null")
        has_unposted_alerts = False
        if state and state.is_logged and can_post:
            # The channel has not received the logged reports, so this one is not deduplicated against them.
            has_unposted_alerts, state = bool(state.alerts), None
        runs = await _collect_slot_runs(context, schedule)
        if has_unposted_alerts:
            owner_context = context.on_behalf_of(schedule.scope)
            runs = runs or await alerts.list_ended_runs(owner_context, schedule.suite_id, cursor - 1)
            # Report from before the open incidents, so that the rows that broke are listed.
            starts = [verdict.incident.down_since for summary in runs for verdict in summary.alerting_verdicts]
            cursor = min(filter(None, [cursor, *starts]), default=1) - 1
        plan = await alerts.plan_run_reports(context, runs, state, cursor)
    except Exception as error:
        runs, cause = [], to_notice(error)
        await context.store.write(schedules.set_failure, schedule, cause, schedule_operations.get_current_time())
        plan = await alerts.plan_failure_report(context, schedule.suite_id, cause, state, cursor)
    else:
        await context.store.write(schedules.clear_failure, schedule.id)
    plan_state = replace(plan.state, is_logged=not can_post)
    return SlotOutcome(runs, cause, plan, _STATE_ADAPTER.dump_json(plan_state).decode())


@operation(Permission.WRITE)
async def mark_undelivered(context: Context, schedule_id: int, reported_run: int) -> None:
    """Record a failed delivery, so that the next slot reports regardless of deduplication."""
    await context.store.write(schedules.mark_unreported, schedule_id, reported_run)


async def _collect_slot_runs(context: Context, schedule: Schedule) -> list[RunReport]:
    owner_context, job_id = context.on_behalf_of(schedule.scope), context.job.id
    suite = await suites.find_suite(owner_context, schedule.suite_id)
    if suite.is_monitor and not schedule.config.asks:
        return await _collect_unreported_runs(context, schedule)
    if not schedule.config.asks:
        return await alerts.list_ended_runs(owner_context, suite.id, schedule.reported_run)
    if suite.is_monitor:
        await monitor_runs.resume_abandoned_runs(context, suite.id)
    # A restarted job resumes its run, even if the suite's definition has changed since.
    run = await context.store.read(stored_runs.find_run_by_job, job_id)
    try:
        run = run or await suites.create_suite_run(context, suite, job_id)
    except sampling.NoTraffic:
        return await _collect_unreported_runs(context, schedule)
    earlier_runs = await _collect_intervening_runs(context, schedule, run.id) if suite.is_monitor else []
    return [*earlier_runs, await grade_or_stop(owner_context, run.id)]


async def _collect_intervening_runs(context: Context, schedule: Schedule, slot_run_id: int) -> list[RunReport]:
    """Return the runs created between the schedule's last report and `slot_run_id`, e.g. from the CLI.

    No later slot reports them, so wait up to `ACTIVE_RUN_TIMEOUT_SECONDS` for any that are still active.
    """
    for _ in range(ACTIVE_RUN_TIMEOUT_SECONDS):
        later_runs = await monitor_runs.list_monitor_runs_after(context, schedule.suite_id, schedule.reported_run)
        intervening_runs = [run for run in later_runs if run.id < slot_run_id]
        if not any(run.status in stored_runs.ACTIVE_STATUSES for run in intervening_runs):
            break
        await sleep(1)
    return [await summarise_run(context.on_behalf_of(schedule.scope), run.id) for run in intervening_runs]


async def _collect_unreported_runs(context: Context, schedule: Schedule) -> list[RunReport]:
    """Return the runs that the schedule has not reported yet, such as those of log files.

    Raises `NoTraffic` if there are none and the monitor's traffic has stopped. A short gap is not an alert, or pressing
    "Run now" twice would raise one.
    """
    monitor = await definitions.find_monitor(context, schedule.suite)
    owner_context = context.on_behalf_of(schedule.scope)
    summaries = await alerts.list_ended_runs(owner_context, schedule.suite_id, schedule.reported_run)
    if not summaries and await sampling.has_traffic_stopped(context, monitor):
        pending_traffic = await context.store.read(traffic.get_pending_traffic, schedule.suite_id)
        raise sampling.build_no_traffic_error(monitor, pending_traffic)
    return summaries
