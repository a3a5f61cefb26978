"""List a dataset's stale cases in one message, which changes as people update or retire them."""

from typing import Literal

from bot.operations.datasets.stale import check_staleness, load_stale_cases, resolve_stale_cases
from bot.reports import wording
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.views.datasets import STALE_CASES_PER_PAGE, build_undo_blocks, render_stale_cases
from evaluators.errors import InputError


class StaleCasesJob(SlackJobState):
    kind = "stale"

    name: str
    generation: int
    # True for a dataset that the user did not name, so notes alone do not trigger a message.
    posts_only_if_stale: bool = False
    is_checked: bool = False
    # What could not be checked, and what the last click did.
    notes: list[str] = []
    outcome: list[str] = []
    save_id: int | None = None
    # A digest of the list that is shown, and the position at which its page starts.
    seen: str | None = None
    start: int = 0
    # The user's action for the case at index `position`, or if that is None for all unedited cases.
    choice: Literal["update", "retire"] | None = None
    position: int | None = None


async def submit_stale_job(job: SlackJob, name: str, generation_id: int, posts_only_if_stale: bool = False) -> None:
    """Check the dataset `name` against a generation's documents, once, and reply where `job` does."""
    state = StaleCasesJob(name=name, generation=generation_id, posts_only_if_stale=posts_only_if_stale)
    await job.bot.jobs.submit(job.context, f"stale {generation_id} {name}", state.with_destination(job.dest))


async def run_stale_job(job: SlackJob[StaleCasesJob]) -> None:
    context, state = job.context, job.state
    if not state.is_checked:
        checked = await check_staleness(context, state.name, state.generation)
        if not checked or not (checked.stale or (checked.notes and not state.posts_only_if_stale)):
            return
        state.is_checked, state.notes = True, list(map(str, checked.notes))
    if state.choice:
        is_update, selection = state.choice == "update", () if state.position is None else state.position
        try:
            *_, saved = await resolve_stale_cases(context, state.name, is_update, not is_update, selection, state.seen)
            state.outcome, state.save_id = (wording.describe_save(saved), saved.save_id) if saved else ([], None)
        except InputError as error:
            state.outcome, state.save_id = [str(error)], None
        state.choice = state.position = None
    staleness = await load_stale_cases(context, state.name)
    state.seen = staleness.digest
    state.start = max(0, min(state.start, (len(staleness.stale) - 1) // STALE_CASES_PER_PAGE * STALE_CASES_PER_PAGE))
    await job.save()
    message = render_stale_cases(staleness, state.start, job.ticket, [*state.outcome, *state.notes])
    await job.show(message.with_blocks(*build_undo_blocks(state.save_id)))
