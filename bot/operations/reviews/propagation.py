"""Propagate a review to the stored verdicts of its run and of the suite's other affected runs."""

from collections.abc import Callable
from typing import Any

from bot.operations.comparisons.verdict import refresh_verdict
from bot.operations.runs.history import load_graded_row, summarise_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from storage import events, reviews, suites

# Older reports are not refreshed, since Slack allows only 50 message updates per minute.
MAX_REFRESHED_RUNS = 14


async def write_review[*Ts, T](context: Context, event: events.Event, change: Callable[[Any, *Ts], T], *args: *Ts) -> T:
    """Store `change` with its `review_changed` event, then propagate it unless `change` returns False."""
    # `write_with_event` would wake the server's dispatcher, which would propagate the review a second time.
    value = await context.store.write(events.apply_with_event, event, lambda db: change(db, *args))
    if value is not False:
        await propagate_review(context.as_operator(), event)
    return value


@operation(Permission.OPERATE)
async def propagate_review(context: Context, event: events.Event) -> None:
    """Recompute the verdicts of the runs that have the reviewed answer, and of later runs compared with them.

    Then replace the `review_changed` event with a `review_propagated` event for each run that has the answer.
    """
    summary = await summarise_run(context, event.run_id or 0)
    run, reviewed_row = summary.run, (await load_graded_row(context, summary, event.row or 0)).row
    recent_runs = await context.store.read(suites.list_regular_runs, run.suite_id or 0, MAX_REFRESHED_RUNS)
    row_by_run = {run.id: reviewed_row.number}
    for other_run in recent_runs:
        if matching_row := await context.store.read(reviews.find_matching_row, other_run, reviewed_row):
            row_by_run.setdefault(other_run.id, matching_row)
    first_id = min(row_by_run)
    for affected_id in sorted({*row_by_run, *(other_run.id for other_run in recent_runs if other_run.id > first_id)}):
        await refresh_verdict(context, affected_id)

    def replace_event(db: Any) -> None:
        events.delete_equal_event(db, event)
        for run_id, row in row_by_run.items():
            events.add_event(db, events.Event("review_propagated", run_id, row))

    await context.store.write(replace_event)
    context.services.event_signal.set()
