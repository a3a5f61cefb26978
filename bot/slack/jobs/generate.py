"""Generate pairs from uploaded documents."""

from functools import partial

from bot.operations.datasets import generate
from bot.operations.runtime.context import Context
from bot.operations.runtime.jobs import TransientError
from bot.operations.runtime.spending import ApprovalRequired, SpendingDeclined
from bot.reports.export import build_filename, export_pairs
from bot.slack.context import Bot, format_error, rerender_message
from bot.slack.jobs.attachments import Attachment, send_file
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.progress import show_progress
from bot.slack.jobs.stale import submit_stale_job
from bot.slack.sender import SlackError
from bot.slack.views import columns, pairs, runs
from bot.slack.views.blocks import SlackMessage, build_button, build_message
from evaluators import InputError
from evaluators.catalogue import translate, use_language
from evaluators.datasets.grids import AmbiguousHeaderError, ReadOptions


class GenerateJob(SlackJobState, generate.PairRequest):
    kind = "generate"

    # Names, by file id.
    files: dict[str, str]
    # User-selected header rows, by file name. `header_line` is the selection for `file_in_doubt`.
    header_lines: dict[str, int] = {}
    file_in_doubt: str | None = None
    header_line: int | None = None


async def run_generate_job(job: SlackJob[GenerateJob]) -> None:
    context, state = job.context, job.state
    names = ", ".join(state.files.values())

    async def download_documents() -> list[tuple[str, bytes]]:
        await job.show(runs.render_reading(names))
        return [await job.bot.download_file(file_id) for file_id in state.files]

    if state.file_in_doubt and state.header_line is not None:
        state.header_lines[state.file_in_doubt] = state.header_line
    options = {name: ReadOptions(header=line) for name, line in state.header_lines.items()}
    try:
        async with show_progress(job):
            result = await generate.generate_pairs(context, state, download_documents, options)
    except TransientError, SlackError, ApprovalRequired:
        raise
    except AmbiguousHeaderError as header_error:
        state.file_in_doubt, state.header_line = header_error.name, None
        return await job.show(columns.render_header_picker(header_error, job.ticket))
    except Exception as error:
        return await job.show(await _load_error_view(job, names, error))
    await job.show(pairs.render_generation(result, job.bot.services.get_price))
    if not (generation := result.generation).is_finished:
        return None
    for name in result.dataset_names:
        await submit_stale_job(job, name, generation.id, posts_only_if_stale=name != generation.request.name)
    if any(not draft.flaw for draft in generation.recent_drafts):
        write = partial(export_pairs, await generate.build_generation_cases(context, generation))
        name = build_filename(f"{generation.request.name}-pairs", "csv")
        command = f"gradebot datasets export NAME {name} --channel {context.actor.channel}"
        hint = translate("attachment.pairs", command=command)
        await send_file(job, "file", Attachment(name, write, translate("generate.file"), hint))
    return None


async def _load_error_view(job: SlackJob[GenerateJob], file_names: str, error: Exception) -> SlackMessage:
    result = await generate.find_partial_result(job.context, job.state)
    if isinstance(error, SpendingDeclined):
        return pairs.render_generation(result, job.bot.services.get_price) if result else build_message(str(error))
    if result and result.generation.drafts:
        return pairs.render_generation(result, job.bot.services.get_price, format_error(error))
    buttons = [] if isinstance(error, InputError) else [build_button("resume", job.ticket, "primary")]
    return build_message(translate("generate.failed", name=file_names, cause=format_error(error)), buttons=buttons)


async def rerender_generation(bot: Bot, context: Context, generation_id: int) -> None:
    """Update a generation's summary message after its pairs were reviewed."""
    stored = await generate.find_generation_job_state(context, generation_id)
    if stored and (state := GenerateJob.model_validate_json(stored)).ts:

        async def render() -> SlackMessage:
            result = await generate.load_generation_result(context, generation_id)
            with use_language(state.locale):
                return pairs.render_generation(result, bot.services.get_price)

        await rerender_message(bot, context.actor.channel, state.ts, render)
