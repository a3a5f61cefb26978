"""Fill a suite's baseline by running the suite repeatedly."""

from functools import partial
from typing import NamedTuple

from bot.operations.comparisons.verdict import run_and_compare
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import approval, history
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.spending import SpendingDeclined
from bot.operations.suites import suites
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from evaluators.statistics.confirmation import BASELINE_RUN_COUNT
from storage import comparisons, deletion
from storage.runs import RunStatus
from storage.suites import Suite


class BaselineResult(NamedTuple):
    suite: Suite
    last_summary: RunReport
    is_complete: bool


@operation(Permission.WRITE)
async def build_baseline(context: Context, suite_key: str | int) -> BaselineResult:
    """Run the suite until its baseline is full. If a run stops or raises an alert, delete the later ones."""
    suite = await suites.find_editable_suite(context, suite_key)
    planned_ids = await context.job.run_once("runs", partial(_create_runs, context, suite))
    run_ids = [run_id for run_id in planned_ids if await history.has_run(context, run_id)]
    try:
        await approval.require_approval(context, run_ids)
    except SpendingDeclined:
        # Left as cancelled, they would be the suite's latest attempt and fail its gate.
        for run_id in run_ids:
            await context.store.write(deletion.delete_run, run_id)
        raise
    context.job.report_progress(Notice("suite.building", count=len(run_ids)))
    for index, run_id in enumerate(run_ids):
        summary = await run_and_compare(context, run_id)
        is_finished = summary.run.status is RunStatus.FINISHED
        if not is_finished or not all(verdict.joins_baseline for verdict in summary.alerting_verdicts):
            for remaining_id in run_ids[index + 1 :]:
                await context.store.write(deletion.delete_run, remaining_id)
            break
    is_complete = run_id == planned_ids[-1] and is_finished and "regressed" not in summary.alerts
    return BaselineResult(suite, summary, is_complete)


async def _create_runs(context: Context, suite: Suite) -> list[int]:
    """Store the runs needed to reach `BASELINE_RUN_COUNT`, without executing them, and return their ids."""
    if suite.is_monitor:
        raise InputError("monitor.no_building", name=suite.name)
    request = suites.build_suite_request(context, suite, suites.require_runnable_definition(suite))
    latest_summary = await suites.load_latest_summary(context, suite)
    is_down = any(verdict.incident.down_since or verdict.is_too_few for verdict in latest_summary.alerting_verdicts)
    if is_down and latest_summary.run.id != suite.rules.baseline_from:
        raise InputError("suite.build_while_down", name=suite.name)
    baseline_sizes = []
    for check in request.checks.values():
        baseline_runs = await context.store.read(comparisons.select_baseline_runs, suite, check, request.target, 2**62)
        baseline_sizes.append(sum(bool(run.request.find_check_name(check)) for run in baseline_runs))
    if (missing_count := BASELINE_RUN_COUNT - min(baseline_sizes)) <= 0:
        raise InputError("suite.baseline_full", name=suite.name, runs=BASELINE_RUN_COUNT)
    label = latest_summary.run.request.label
    return [(await suites.create_suite_run(context, suite, label=label)).id for _ in range(missing_count)]
