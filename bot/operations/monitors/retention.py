"""Delete stored traffic once a report has sampled it, or once it exceeds `traffic.retention_days`."""

from bot.operations.monitors import definitions
from bot.operations.runs.history import find_run
from bot.operations.runtime.context import Context
from storage import deletion, monitors, runs, suites, traffic
from storage.scope import UNRESTRICTED_SCOPE

# Traces per delete transaction, so that ingestion can write in between.
DELETE_BATCH_SIZE = 2000


def get_retention_seconds(context: Context) -> int:
    days = context.settings.traffic.retention_days
    return 86_400 * min(days, context.settings.retention_days or days)


async def apply_traffic_retention(context: Context) -> None:
    """Delete expired traffic and the runs that sampled it, even for a monitor that is no longer configured."""
    store, now = context.store, definitions.get_unix_time()
    monitor_suites = [suite for suite in await store.read(suites.list_suites, UNRESTRICTED_SCOPE) if suite.is_monitor]
    if not monitor_suites:
        return
    cutoff = now - get_retention_seconds(context)
    for suite in monitor_suites:
        await store.write(traffic.expire_traces, suite.id, suite.name, cutoff)
    await purge_reported_spans(context)
    await store.write(traffic.delete_old_records, now, cutoff)
    expired_run_ids = await store.read(monitors.list_monitor_runs_before, definitions.format_iso_timestamp(cutoff))
    expired_runs = [await find_run(context.as_operator(), run_id) for run_id in expired_run_ids]
    if inactive_run_ids := [run.id for run in expired_runs if run.status not in runs.ACTIVE_STATUSES]:
        await store.erase(deletion.delete_traffic_runs, inactive_run_ids)


async def purge_reported_spans(context: Context) -> None:
    if await context.store.write(traffic.delete_reported_spans, DELETE_BATCH_SIZE):
        while await context.store.write(traffic.delete_reported_spans, DELETE_BATCH_SIZE):
            pass
        # This empties the write-ahead log, which still has the text.
        await context.store.erase(traffic.delete_reported_spans, DELETE_BATCH_SIZE)
