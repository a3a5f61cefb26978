"""Run lifecycle: execute, cancel, stop and resume."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from filelock import Timeout

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.grading import add_warning, grade_stored_run, load_run_evaluators
from bot.operations.runs.history import find_run, get_run_lock, is_being_rechecked, list_experiment_runs, summarise_run
from bot.operations.runs.targets import is_target_edited, resolve_target_model
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.events import write_with_event
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from evaluators.running.state import RunState
from evaluators.scoring.registry import get_judge_warnings
from storage import answers, comparisons, rechecks, results, runs
from storage.events import Event
from storage.runs import ACTIVE_STATUSES, RunStatus, StoredRun

# Interval between progress reports and checks for a cancellation, which another process may store.
POLL_INTERVAL_SECONDS = 0.25
# Maximum wait for in-flight requests at shutdown.
SHUTDOWN_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class Progress:
    run: StoredRun
    done: int
    total: int
    stage: str


async def execute_run(context: Context, run_id: int) -> RunReport:
    """Answer and grade the remaining rows of the run, and return its summary."""
    run = await find_run(context, run_id)
    # An imported run may have checks that cannot be built on this server.
    if run.status is RunStatus.FINISHED:
        return await summarise_run(context, run_id)
    lock = get_run_lock(context, run_id)
    try:
        await asyncio.to_thread(lock.acquire)
    except Timeout:
        raise InputError("error.already_running", run=run_id) from None
    try:
        evaluators = await load_run_evaluators(context, run)
        explicit_judge = None if run.request.is_default_judge else run.request.judge
        if warnings := get_judge_warnings(evaluators.values(), context.settings.models, explicit_judge):
            await context.store.write(runs.add_warnings, run_id, warnings)
        unanswered_count = await context.store.read(answers.count_unanswered, run_id) if run.request.target else 0
        if unanswered_count and is_target_edited(context, run.request):
            await add_warning(context, run, "error.target_edited", name=run.request.target)
        done_count, state = await context.store.read(results.count_final_results, run_id), RunState()
        case_count, result_count = run.version.case_count, _count_expected_results(run)

        def report_progress() -> None:
            stage = "cancelling" if state.halt.is_set() and not state.cause else "grading"
            progress = Progress(run, min(done_count + state.graded, result_count), result_count, stage)
            if state.answered < unanswered_count and not state.graded and stage == "grading":
                progress = Progress(run, case_count - unanswered_count + state.answered, case_count, "asking")
            context.job.report_progress(progress)

        if await context.store.write(runs.mark_running, run_id):
            task = asyncio.create_task(grade_stored_run(context, run, evaluators, state))
            await _supervise_run(context, run, task, state, report_progress)
    finally:
        lock.release()
    return await summarise_run(context, run_id)


async def execute_to_completion(context: Context, run_id: int) -> RunReport:
    """Call `execute_run`, and raise `InputError` unless the run finishes."""
    summary = await execute_run(context, run_id)
    if summary.run.status is not RunStatus.FINISHED:
        raise InputError(f"trouble.{summary.run.status}", cause=summary.run.error)
    return summary


def needs_verdict(run: StoredRun, status: RunStatus) -> bool:
    return status is RunStatus.FINISHED and run.kind == "evaluate" and not run.experiment


def _count_expected_results(run: StoredRun) -> int:
    return run.version.case_count * len(run.request.evaluators)


@operation(Permission.WRITE)
async def reopen_run(context: Context, run_id: int) -> None:
    """Reset the run to waiting. If it was finished or stopped, its ungraded rows are marked for a retry."""
    run = await find_run(context, run_id)
    if run.status in ACTIVE_STATUSES:
        raise InputError("error.already_running", run=run_id)
    await load_run_evaluators(context, run)
    if run.request.target and not run.corpus_id:
        resolve_target_model(context, run.request.target)
    if run.experiment and is_target_edited(context, run.request):
        raise InputError("experiment.target_edited", name=run.request.target)
    if run.status in (RunStatus.FINISHED, RunStatus.STOPPED):
        await context.store.write(results.mark_ungraded_for_retry, run_id)
    await context.store.write(comparisons.delete_comparisons, run_id)
    await context.store.write(runs.set_status, run_id, RunStatus.WAITING)


@operation(Permission.WRITE)
async def cancel_run(context: Context, run_id: int) -> bool:
    """Cancel the run's confirmation, or else the run with the rest of its experiment. Return False if all had ended."""
    run = await find_run(context, run_id)
    if is_rechecked := run.status is RunStatus.FINISHED and is_being_rechecked(context, run_id):
        await context.store.write(rechecks.set_rechecks_cancelled, run_id, True)
    for confirmation_run in await context.store.read(runs.list_repeat_runs, run_id, "confirm"):
        if await cancel_run(context, confirmation_run.id):
            return True
    is_cancelled = is_rechecked
    # Cancel in reverse order, or the next run would start as soon as the active one stopped.
    for other in reversed(await list_experiment_runs(context, run)):
        event, is_active = Event("run_finished", other.id), other.status in ACTIVE_STATUSES
        is_cancelled |= await write_with_event(context, event, runs.request_cancellation, other.id, is_active)
    return is_cancelled


async def mark_run_stopped(context: Context, run_id: int, cause: Notice) -> None:
    """Mark an inactive run as stopped, with `cause` as its error."""
    if (await find_run(context, run_id)).status not in ACTIVE_STATUSES:
        event = Event("run_finished", run_id)
        await write_with_event(context, event, runs.set_status, run_id, RunStatus.STOPPED, cause)


async def _supervise_run(
    context: Context, run: StoredRun, task: asyncio.Task[None], state: RunState, report_progress: Callable[[], None]
) -> None:
    last_tick_time = time.monotonic()
    try:
        while not task.done() and not state.halt.is_set():
            report_progress()
            await asyncio.wait([task], timeout=POLL_INTERVAL_SECONDS)
            elapsed, last_tick_time = time.monotonic() - last_tick_time, time.monotonic()
            if await context.store.write(runs.add_elapsed_time, run.id, elapsed) is RunStatus.CANCELLING:
                state.halt.set()
        report_progress()
        # Await in-flight requests, which are already billed. Each is bounded by its own timeout.
        target = context.settings.targets.get(run.request.target or "")
        max_timeout = max(context.settings.models.timeout, getattr(target, "timeout", 0))
        await asyncio.wait([task], timeout=max_timeout + 1)
    except asyncio.CancelledError:
        # The process is shutting down. The run stays marked as running, and is resumed from there.
        state.halt.set()
        await asyncio.wait([task], timeout=SHUTDOWN_TIMEOUT_SECONDS)
        raise
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled() and (error := task.exception()):
        raise error.exceptions[0] if isinstance(error, ExceptionGroup) else error
    report_progress()
    is_complete = await context.store.read(results.count_final_results, run.id) == _count_expected_results(run)
    status = RunStatus.STOPPED if state.cause else RunStatus.FINISHED if is_complete else RunStatus.CANCELLED
    # For a run that gets a verdict, the event is stored with that.
    if needs_verdict(run, status):
        await context.store.write(runs.set_status, run.id, status, state.cause)
    else:
        await write_with_event(context, Event("run_finished", run.id), runs.set_status, run.id, status, state.cause)
