"""Save an upload, generated pairs or a graded answer to a dataset. It asks before it overwrites anything."""

from bot.operations.datasets.save_requests import SaveRequest, save_or_preview
from bot.operations.datasets.saving import SavePreview
from bot.operations.runs.targets import list_target_names
from bot.reports import wording
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.stale import submit_stale_job
from bot.slack.sender import ChannelAccessError
from bot.slack.views import datasets as views
from bot.slack.views.blocks import SlackMessage, build_message
from evaluators.catalogue import translate
from evaluators.errors import InputError


class SaveJob(SlackJobState, SaveRequest):
    kind = "save"

    # The run that graded the file.
    run: int | None = None
    # Sentences on how the file was read.
    notes: list[str] = []
    # What was done, and the id of the version that it led to.
    outcome: list[str] = []
    saved_version: int = 0
    save_id: int | None = None


async def run_save_job(job: SlackJob[SaveJob]) -> None:
    state = job.state
    if not state.outcome:
        try:
            result = await save_or_preview(job.context, state)
        except InputError as error:
            return await _show_result(job, build_message(f"⚠️ {error}"))
        if isinstance(result, SavePreview):
            prompt = views.render_save_prompt(result, job.ticket, bool(state.choice), state.notes)
            state.choice, state.seen = None, result.digest
            await job.save()
            return await _show_result(job, prompt)
        if result:
            next_step = [translate("run.no_answers")] if state.is_file and not state.run else []
            state.outcome = [*wording.describe_save(result), *state.notes, *next_step]
            state.saved_version, state.save_id = result.version.id, result.save_id
        else:
            state.outcome = [translate("saving.cancelled", name=state.name)]
        await job.save()
    targets = list_target_names(job.context)
    await _show_result(job, views.render_save_result(state.outcome, state.saved_version, targets, state.save_id))
    if state.generation and state.saved_version:
        await submit_stale_job(job, state.name, state.generation)
    return None


async def _show_result(job: SlackJob[SaveJob], message: SlackMessage) -> None:
    try:
        await job.show(message)
    except ChannelAccessError:
        await job.post_ephemeral(message, replace=bool(job.turn))
