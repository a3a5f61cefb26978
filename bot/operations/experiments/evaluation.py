"""Create, finish and resume a run or an experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from bot.operations.comparisons.gates import Gate
from bot.operations.comparisons.verdict import run_and_compare
from bot.operations.datasets.datasets import find_dataset_version
from bot.operations.experiments.variant_ranking import VariantRanking, rank_experiment
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.approval import require_approval
from bot.operations.runs.history import find_run, list_experiment_runs, summarise_run
from bot.operations.runs.options import RunOptions
from bot.operations.runs.preparation import Documents, prepare_run
from bot.operations.runs.runner import Progress, execute_run, reopen_run
from bot.operations.runs.targets import expand_targets
from bot.operations.runs.uploads import Upload
from bot.operations.runtime.access import Permission, can_modify_run, operation
from bot.operations.runtime.context import Context
from evaluators.datasets.saved_runs import SavedRun
from evaluators.errors import InputError
from storage import suites
from storage.datasets import DatasetVersion
from storage.runs import ACTIVE_STATUSES, RunStatus, StoredRun
from storage.scope import UNRESTRICTED_SCOPE


@operation(Permission.WRITE)
async def create_run(
    context: Context,
    options: RunOptions,
    cases: Upload | DatasetVersion | str,
    documents: Documents = (),
    gate: Gate | None = None,
    kind: Literal["evaluate", "calibrate"] = "evaluate",
    code_directories: Mapping[str, str] | None = None,
) -> StoredRun:
    """Store a pending run, or an experiment's runs, once per job. `cases` may be a dataset's name.

    Only the CLI may pass `code_directories`, which authorise Python checks.
    """
    request = expand_targets(context, options.to_request(kind=kind, code_folders=dict(code_directories or {})))
    if context.actor.is_operator and not context.actor.channel:
        context = context.with_channel(await find_suite_channel(context, options.suite))
    source = await find_dataset_version(context, cases) if isinstance(cases, str) else cases
    validate_checks = gate.require_known_checks if gate else None
    return await prepare_run(context, request, source, documents, context.job.id or None, None, validate_checks)


@operation(Permission.OPERATE)
async def find_suite_channel(context: Context, name: str | None) -> str:
    """Return the channel of the suite `name`, which is empty if it has none or does not exist."""
    all_suites = await context.store.read(suites.list_suites, UNRESTRICTED_SCOPE)
    return next((suite.scope.channel for suite in all_suites if suite.name == name), "")


@operation(Permission.WRITE)
async def finish_run(
    context: Context, run_id: int, baseline: Sequence[SavedRun] = (), gate: Gate | None = None
) -> RunReport | VariantRanking:
    """After approval, grade the run and compare it with `baseline`, or run its experiment and rank it under `gate`."""
    if context.job.state.request == "resume":
        await resume_run(context, run_id)
        context.job.state.request = None
        await context.job.save()
    runs = await list_experiment_runs(context, await find_run(context, run_id))
    if pending_ids := [run.id for run in runs if run.status is not RunStatus.CANCELLED]:
        await require_approval(context, pending_ids)
    if not runs[0].experiment:
        return await run_and_compare(context, run_id, baseline)
    # The runs are sequential, so that none affects another's latency. A stopped run does not stop the rest.
    for index, run in enumerate(runs):

        def scale_progress(progress: Progress, finished_count: int = index) -> Progress:
            size = progress.total
            return replace(progress, done=finished_count * size + progress.done, total=len(runs) * size)

        await execute_run(context.map_progress(scale_progress), run.id)
    return await rank_experiment(context, run_id, gate)


@operation(Permission.WRITE)
async def find_resumable_run(context: Context, run_id: int) -> StoredRun:
    """Return the run. Raises `InputError` if the actor cannot resume it, or if it has nothing left to grade."""
    run = await find_run(context, run_id)
    await _require_resumable(context, [run])
    if not (run.experiment or await _has_remaining_rows(context, run)):
        raise InputError("run.already_ended", run=run_id)
    return run


@operation(Permission.WRITE)
async def resume_run(context: Context, run_id: int) -> None:
    """Reopen the run for `finish_run`. In an experiment, reopen every run that is unfinished or can be retried."""
    runs = await list_experiment_runs(context, await find_run(context, run_id))
    await _require_resumable(context, runs)
    for run in runs:
        if not run.experiment or await _has_remaining_rows(context, run):
            await reopen_run(context, run.id)


async def _require_resumable(context: Context, runs: Sequence[StoredRun]) -> None:
    for run in runs:
        if not await can_modify_run(context, run):
            raise InputError("run.resume_read_only", run=run.id)
        if run.status in ACTIVE_STATUSES:
            raise InputError("error.already_running", run=run.id)


async def _has_remaining_rows(context: Context, run: StoredRun) -> bool:
    return run.status is not RunStatus.FINISHED or (await summarise_run(context, run.id)).can_retry
