"""Grade one answer and reply."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bot.operations.runs import single_grade as workflow
from bot.operations.runs.options import RunOptions
from bot.operations.runtime.jobs import TransientError
from bot.slack import parsing
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.export import send_run_file
from bot.slack.sender import ChannelAccessError, SlackError
from bot.slack.views import results
from bot.slack.views.blocks import build_button, build_message, build_note
from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.core.cases import Message
from evaluators.core.evaluator import InputField

# The delay before the user is notified that grading is still in progress.
SLOW_NOTICE_SECONDS = 2.0


class GradeJob(SlackJobState):
    kind = "grade"

    # The command's text, or the form's fields.
    text: str | None = None
    fields: dict[InputField, str] = {}
    # The messages before the answer, where that is a reply in a thread.
    thread: list[Message] = []
    evaluators: list[str] = []
    private: bool = False


async def run_grade_job(job: SlackJob[GradeJob]) -> None:
    state = job.state
    try:
        specs, text = parsing.split_flags(state.text) if state.text else (state.evaluators, "")
        named = job.bot.services.settings.named_checks
        fields = parsing.parse_grade_fields(text, specs, named) if state.text else state.fields
        row = workflow.build_row_from_fields(fields)
        row = workflow.attach_conversation(row, state.thread) if state.thread else row
        async with _notify_if_slow(job):
            options = RunOptions(evaluators=specs)
            summary, graded = await workflow.grade_single_answer(job.context, options, row, state.private)
    except InputError as error:
        # Slack has cleared the message input, so this is the user's only copy.
        user_input = state.text or "\n".join(state.fields.values())
        return await job.post_ephemeral(translate("error.you_sent", cause=error, text=user_input))
    if summary.run.error:
        text = translate("run.not_graded", cause=summary.run.error)
        return await job.post_ephemeral(build_message(text, buttons=[build_button("try_again", job.ticket, "primary")]))

    message = results.render_grade(summary, graded)
    by_dm = state.private
    if state.private:
        await job.send_once("reply", lambda: job.post_ephemeral(message))
    else:
        try:
            await job.show(message)
        except ChannelAccessError:
            by_dm = True
            with_hint = message.with_blocks(build_note(translate("error.invite")))
            await job.send_once("reply", lambda: job.post_ephemeral(with_hint))
    if message.is_truncated:
        await send_run_file(job, "file", summary, "csv", translate("run.whole_text"), by_dm)
    return None


@asynccontextmanager
async def _notify_if_slow(job: SlackJob[GradeJob]) -> AsyncIterator[None]:
    done = asyncio.Event()

    async def notify_after_delay() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), SLOW_NOTICE_SECONDS)
            return
        # A failed notification must not delay the result.
        with suppress(TransientError, SlackError):
            await job.post_ephemeral(translate("run.still_grading"))

    task = asyncio.create_task(notify_after_delay())
    try:
        yield
    finally:
        done.set()
        await task
