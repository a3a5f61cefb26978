"""/grade, its form, and the message shortcut."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from bot.operations.runs import single_grade as workflow
from bot.operations.runs.options import RunOptions
from bot.operations.runs.single_grade import get_required_fields
from bot.operations.runtime.context import Context
from bot.operations.runtime.jobs import TransientError
from bot.slack import markup, parsing
from bot.slack.context import Bot
from bot.slack.form_values import FormMetadata
from bot.slack.jobs.grade import GradeJob
from bot.slack.listeners.forms import build_initial_values, validate_evaluators
from bot.slack.router import FormErrors, SlackRequest, route
from bot.slack.sender import SlackError
from bot.slack.views import forms
from bot.slack.views.blocks import INPUT_LIMIT
from evaluators.core.cases import Message
from evaluators.core.evaluator import InputField
from evaluators.text import replace_surrogates
from evaluators.threads import run_in_new_thread

# Slack waits three seconds for the reply to a form.
VALIDATION_TIMEOUT_SECONDS = 2.0
# The form has to open within three seconds of the click.
HISTORY_TIMEOUT_SECONDS = 1.5


async def _open_grade_form(
    request: SlackRequest,
    specs: Sequence[str],
    fields: Mapping[InputField, str],
    metadata: FormMetadata,
    thread: Sequence[Message] = (),
) -> None:
    context = request.context
    oversized = {field: text for field, text in fields.items() if len(text) > INPUT_LIMIT}
    if oversized or thread:
        metadata.held_key = request.key
        metadata.held = {field: text[: forms.PREVIEW_CHARS] + "…" for field, text in oversized.items()}
    inputs = build_initial_values(context, specs, fields.items())
    view = forms.render_grade_form(inputs, metadata, context.settings.named_checks)
    held_job = GradeJob(fields=oversized, thread=list(thread)).with_destination(request.dest)
    writes = [request.bot.jobs.store_paused(context, request.key, held_job)] if metadata.held_key else []
    # The form cannot wait for the job to be stored, which may be behind a large upload.
    stored = asyncio.gather(*writes)
    try:
        await request.open_form(view)
    finally:
        await stored


async def _validate_fields(
    context: Context, specs: list[str], fields: Mapping[InputField, str], metadata: FormMetadata
) -> dict[str, str]:
    """Return errors by field. On a timeout return none, and leave validation to the job."""
    names = [field for field in workflow.FIELDS if field in {*fields, *metadata.held}]
    row = workflow.build_row_from_fields({field: fields.get(field) or metadata.held[field] for field in names})
    try:
        async with asyncio.timeout(VALIDATION_TIMEOUT_SECONDS):
            errors = await run_in_new_thread(workflow.find_field_errors, context, RunOptions(evaluators=specs), row)
    except TimeoutError:
        return {}
    return {field: str(error) for field, error in errors.items() if field in fields}


@route("command", "/grade")
async def handle_grade_command(request: SlackRequest) -> None:
    specs, rest = parsing.split_flags(request.text)
    if rest:
        await request.submit_job(GradeJob(text=request.text))
    else:
        await _open_grade_form(request, specs, {}, request.build_metadata())


@route("shortcut", "grade_message", in_thread=True)
async def grade_message(request: SlackRequest) -> None:
    message, metadata = request.body["message"], request.build_metadata()
    # A bot's smart quotes do not come from autocorrect, so they are graded unchanged.
    metadata.straightened = not message.get("bot_id")
    text = markup.extract_text(message)
    text = markup.normalise_quotes(text) if metadata.straightened else text
    fields = parsing.parse_labelled_fields(text, get_required_fields(["qa"]))
    thread: list[Message] | None = []
    if "prediction" not in fields or len(fields) < 2:
        fields, thread = {"prediction": text}, await _fetch_thread_history(request.bot, request.dest.channel, message)
    if thread:
        fields["question"] = next(entry.content for entry in reversed(thread) if entry.role == "user")
    metadata.thread_messages = None if thread is None else len(thread)
    await _open_grade_form(request, [], fields, metadata, thread or ())


@route("view", "grade")
async def submit_grade(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    if errors := validate_evaluators(request.context, inputs):
        raise FormErrors(errors)
    required = get_required_fields(inputs.specs, request.context.settings.named_checks)
    fields = {name: text for name in required if (text := inputs.get_text(name))}
    if metadata.straightened:
        fields = {name: markup.normalise_quotes(text) for name, text in fields.items()}
    specs, private = inputs.specs, bool(inputs.get_choices("private"))
    if errors := await _validate_fields(request.context, specs, fields, metadata):
        raise FormErrors(errors)
    await request.accept()
    if metadata.held_key:
        ticket = await request.bot.jobs.get_paused_ticket(metadata.held_key)
        await request.restart_job(ticket, fields=fields, evaluators=specs, private=private)
    else:
        await request.submit_job(GradeJob(fields=fields, evaluators=specs, private=private))


async def _fetch_thread_history(bot: Bot, channel: str, message: Mapping[str, Any]) -> list[Message] | None:
    """Return the thread's messages before `message`, or None on a timeout or a Slack error.

    The author of `message` is the assistant, and all others are the user. Gradebot's other messages are omitted.
    """
    if message.get("thread_ts") in (None, message["ts"]):
        return []
    sender = bot.sender
    replies = sender.paginate(sender.client.conversations_replies, "messages", channel=channel, ts=message["thread_ts"])
    try:
        async with asyncio.timeout(HISTORY_TIMEOUT_SECONDS):
            # Slack repeats the thread's first message on every page.
            earlier = {reply["ts"]: reply async for reply in replies if float(reply["ts"]) < float(message["ts"])}
    except TimeoutError, SlackError, TransientError:
        return None
    history: list[Message] = []
    for reply in earlier.values():
        role = "assistant" if _get_author(reply) == _get_author(message) else "user"
        text = replace_surrogates(markup.extract_text(reply)).removeprefix(f"@{message.get('user')}").strip()
        if not text or (role == "user" and reply.get("user") == bot.user_id):
            continue
        # Users often split one question over several messages.
        if role == "user" and history and history[-1].role == "user":
            text = f"{history.pop().content}\n{text}"
        history.append(Message(role, text))
    return history if any(entry.role == "user" for entry in history) else []


def _get_author(message: Mapping[str, Any]) -> object:
    return message.get("bot_id") or message.get("user")
