"""Run a monitor now, and resume its interrupted runs. Each holds the only sample of its period."""

from typing import NamedTuple

from bot.operations.comparisons.verdict import grade_or_stop
from bot.operations.monitors import definitions, sampling
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import history
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.suites.suites import start_suite_run
from evaluators.catalogue import Notice
from storage import comparisons, monitors, suites
from storage.runs import RunStatus, StoredRun

# A run that is still waiting after this long counts as abandoned.
START_TIMEOUT_SECONDS = 120


class MonitorStart(NamedTuple):
    resumed: list[RunReport]
    # The runs since the last finished one that could not be resumed.
    unfinished: list[StoredRun]
    # The new run or, with no traffic, the last resumed one.
    run_id: int | None
    no_traffic: Notice | None = None
    # Whether the traffic has been absent for `max_silence_hours`.
    is_silent: bool = False
    # With no traffic, the last run if it graded a log file.
    file_run_id: int | None = None


@operation(Permission.WRITE)
async def start_monitor_run(context: Context, monitor: definitions.Monitor) -> MonitorStart:
    """Resume the abandoned runs, then store a run of the pending traffic and get its paid calls approved."""
    suite = monitor.suite

    async def resume_runs() -> list[list[int]]:
        latest = await context.store.read(suites.list_regular_runs, suite.id, 1)
        summaries = await resume_abandoned_runs(context, suite.id)
        later_runs = await list_monitor_runs_after(context, suite.id, latest[0].id if latest else 0)
        resumed_ids = [summary.run.id for summary in summaries if summary.comparisons]
        return [resumed_ids, [run.id for run in later_runs if run.status is not RunStatus.FINISHED]]

    resumed_ids, unfinished_ids = await context.job.run_once("resumed", resume_runs)
    resumed = [await history.summarise_run(context.as_operator(), run_id) for run_id in resumed_ids]
    unfinished = [await history.find_run(context.as_operator(), run_id) for run_id in unfinished_ids]
    try:
        return MonitorStart(resumed, unfinished, await start_suite_run(context, suite))
    except sampling.NoTraffic as error:
        if await sampling.has_traffic_stopped(context, monitor):
            return MonitorStart(resumed, unfinished, None, error.notice, is_silent=True)
        latest = await context.store.read(suites.list_regular_runs, suite.id, 1)
        file_run_id = latest[0].id if latest and latest[0].source.file_digest else None
        return MonitorStart(resumed, unfinished, max(resumed_ids, default=None), error.notice, file_run_id=file_run_id)


async def list_monitor_runs_after(context: Context, suite_id: int, run_id: int) -> list[StoredRun]:
    """Return the runs after `run_id` with their current status, except those whose log file another run counted."""
    later_runs = []
    for run in await context.store.read(suites.list_runs_after, suite_id, run_id):
        if not await context.store.read(monitors.is_counted_by_other_run, run):
            later_runs.append(await history.find_run(context.as_operator(), run.id))
    return later_runs


async def resume_abandoned_runs(context: Context, suite_id: int) -> list[RunReport]:
    """Finish the abandoned runs, oldest first, and return their summaries."""
    runs = await list_monitor_runs_after(context, suite_id, 0)
    return [await grade_or_stop(context.as_operator(), run.id) for run in runs if await _is_abandoned(context, run)]


async def _is_abandoned(context: Context, run: StoredRun) -> bool:
    if run.status is RunStatus.FINISHED:
        return not await context.store.read(comparisons.load_comparisons, run.id)
    if run.status is RunStatus.WAITING:
        return run.created_at < definitions.format_iso_timestamp(definitions.get_unix_time() - START_TIMEOUT_SECONDS)
    return run.status is RunStatus.INTERRUPTED
