"""Suspend a job until a person approves its paid calls."""

from collections.abc import Sequence

from bot.operations.runs.estimate import estimate_cost
from bot.operations.runs.history import find_run
from bot.operations.runs.runner import cancel_run
from bot.operations.runtime.context import Context
from bot.operations.runtime.spending import ApprovalRequired, SpendingDeclined
from evaluators.catalogue import Notice
from storage.runs import RunStatus


async def require_approval(context: Context, run_ids: Sequence[int]) -> None:
    """Return if the job may execute the runs. If a person declined, cancel them."""
    state = context.job.state
    if state.approved and state.request != "decline":
        return
    runs = [await find_run(context, run_id) for run_id in run_ids]
    if state.request == "decline":
        for run_id in run_ids:
            await cancel_run(context, run_id)
        # Another process may have executed a run since the question was asked. The caller then reports its outcome.
        if all(run.status in (RunStatus.WAITING, RunStatus.CANCELLED) for run in runs):
            raise SpendingDeclined(Notice("run.declined"))
        state.request = None
    else:
        if (estimate := await estimate_cost(context, runs)).calls > context.settings.confirm_above:
            raise ApprovalRequired(estimate, runs)
        state.approved = True
        await context.job.save()
