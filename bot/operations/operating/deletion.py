"""Delete a run or a dataset, with everything that was derived from it."""

from bot.operations.datasets.datasets import get_dataset_by_id
from bot.operations.runs.history import find_run
from bot.operations.runtime.access import Permission, operation, require_owner
from bot.operations.runtime.context import Context
from evaluators.errors import InputError
from storage import datasets, deletion, runs


@operation(Permission.WRITE)
async def delete_run(context: Context, run_id: int) -> None:
    """Delete the run with its results, traces, cached replies, reviews, thread messages, confirmations and regrades."""
    run = await find_run(context, run_id)
    require_owner(context, run.scope)
    confirmations = await context.store.read(runs.list_repeat_runs, run_id, "confirm")
    for related_run in (run, *confirmations, *await context.store.read(runs.list_repeat_runs, run_id, "regrade")):
        if (await find_run(context.as_operator(), related_run.id)).status in runs.ACTIVE_STATUSES:
            raise InputError("error.already_running", run=related_run.id)
    await context.store.erase(deletion.delete_run, run_id)


@operation(Permission.WRITE)
async def delete_dataset(context: Context, dataset_id: int) -> datasets.Dataset:
    """Delete every version, with the runs that used them."""
    dataset = await get_dataset_by_id(context, dataset_id)
    require_owner(context, dataset.latest.scope)
    for run_id in await context.store.read(datasets.list_run_ids, dataset_id, runs.ACTIVE_STATUSES):
        if (await find_run(context, run_id)).status in runs.ACTIVE_STATUSES:
            raise InputError("error.dataset_in_use", run=run_id)
    await context.store.erase(deletion.delete_dataset, dataset_id)
    return dataset
