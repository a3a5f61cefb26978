"""Mentions, direct messages, and replies in a run's thread."""

from typing import Any

from slack_bolt.async_app import AsyncApp

from bot.assistant import questions
from bot.operations.datasets.generate import DEFAULT_PAIR_COUNT
from bot.operations.delivery.delivery import list_thread_messages
from bot.operations.discussion import discussion
from bot.operations.records import ThreadMessage, TrackedMessage
from bot.operations.runs import history
from bot.operations.runs.options import RunOptions
from bot.operations.runs.single_grade import get_required_fields
from bot.operations.runs.targets import DOCS_TARGET, MAX_REPEATS, MAX_VARIANTS
from bot.operations.runtime import access
from bot.slack import markup, parsing
from bot.slack.context import Bot, get_destination
from bot.slack.jobs.base import SlackJobState
from bot.slack.jobs.evaluate import EvaluateJob
from bot.slack.jobs.generate import GenerateJob
from bot.slack.jobs.grade import GradeJob
from bot.slack.jobs.help_reply import HelpJob
from bot.slack.jobs.review import QuestionJob
from bot.slack.router import Body
from bot.slack.sender import ReplyDestination
from evaluators import InputError
from evaluators.datasets.formats import FORMATS, get_extension
from evaluators.documents.passages import PROSE_FORMATS

EDIT_WINDOW_SECONDS = 600

_USER_SUBTYPES = (None, "file_share", "thread_broadcast")


def _is_complete_grade_request(text: str) -> bool:
    """Return whether the text asks for a grade. In a report's thread, people also quote fields to ask about them."""
    labelled = parsing.parse_labelled_fields(text, get_required_fields(["qa"]))
    return bool(parsing.split_flags(text)[0]) or (len(labelled) >= 3 if labelled else parsing.is_grade_request(text))


def _parse_run_options(bot: Bot, text: str) -> RunOptions:
    settings, (target, *other_targets) = parsing.parse_settings(text), parsing.parse_targets(text) or [""]
    if not (repeats := parsing.parse_numbers(settings.get("repeat", "1"))) or repeats[1:]:
        raise InputError("experiment.too_large", variants=MAX_VARIANTS, repeats=MAX_REPEATS)
    specs = parsing.parse_evaluators(text, bot.services.settings.named_checks)
    names: dict[str, Any] = {name: settings.get(name) for name in ("judge", "suite", "label")}
    return RunOptions(evaluators=specs, target=target or None, more_targets=other_targets, repeats=repeats[0], **names)


def _is_addressed(event: Body) -> bool:
    """Return whether a person has mentioned the bot or written to it directly."""
    is_for_bot = event["type"] == "app_mention" or event.get("channel_type") == "im"
    return is_for_bot and not event.get("bot_id") and event.get("subtype") in _USER_SUBTYPES


def is_relevant_event(bot: Bot, event: Body) -> bool:
    """Return whether an event is a message that the bot acts on. Most are people talking to each other."""
    return event["type"] in ("app_mention", "message") and (_is_addressed(event) or _is_reply_to_run(bot, event))


def register_events(app: AsyncApp, bot: Bot) -> None:
    @app.event("app_mention")
    @app.event("message")
    async def handle_message(body: Body, event: Body) -> None:
        await _store_reply(bot, event)
        if not _is_addressed(event):
            return
        # Slack sends a mention again when it is edited. An old one's job may have been deleted with its data.
        if event.get("edited") and float(event["edited"]["ts"]) - float(event["ts"]) > EDIT_WINDOW_SECONDS:
            return
        # A message can arrive as both event types and again on retries, always with the same channel and `ts`.
        key = f"{event['channel']}:{event['ts']}"
        async with bot.handle_request(dest := get_destination(body)) as context:
            if refusal := access.find_denial(context):
                raise InputError(refusal)
            text = markup.strip_markup(event.get("text", "").replace(f"<@{bot.user_id}>", "", 1))
            files = await bot.get_file_names(event.get("files") or [])
            documents = {key: name for key, name in files.items() if get_extension(name) in PROSE_FORMATS}
            has_table = any(get_extension(name) in FORMATS or not name for name in files.values())
            records = await _get_thread_records(bot, dest.channel, dest.thread_ts)

            async def submit_job(state: SlackJobState, key_suffix: str = "") -> None:
                await bot.jobs.submit(context, key + key_suffix, state.with_destination(dest))

            if records and not (has_table or documents or _is_complete_grade_request(text)):
                rows = [record.row for record in records if record.row]
                await submit_job(QuestionJob(run=records[0].run_id, text=text, shown=rows))
            elif parsing.is_grade_request(text) and not has_table:
                await submit_job(GradeJob(text=text))
            elif files and (documents == files or parsing.is_generate_request(text)):
                count, language = parsing.parse_count_and_language(text)
                await submit_job(GenerateJob(files=files, count=count or DEFAULT_PAIR_COUNT, language=language))
            elif files:
                options = _parse_run_options(bot, text)
                document_ids = list(documents) if DOCS_TARGET in (options.target, *options.more_targets) else []
                for file_id, name in files.items():
                    if file_id not in document_ids:
                        state = EvaluateJob(file_id=file_id, name=name, run_request=options, documents=document_ids)
                        await submit_job(state, f":{file_id}")
            else:
                await submit_job(GradeJob(text=text) if parsing.split_flags(text)[0] else HelpJob())


async def _get_thread_records(bot: Bot, channel: str, thread_ts: str | None) -> list[TrackedMessage]:
    """Return the thread's messages about its run, or about its last run if it has several."""
    thread = list_thread_messages(bot.get_channel_context(channel), thread_ts)
    summaries = [record for record in thread if record.row is None]
    return [record for record in thread if summaries and record.run_id == summaries[-1].run_id]


def _get_reply(event: Body) -> Body | None:
    """Return the person's reply in a thread that the event posts, edits or deletes, if it is about one."""
    nested = {"message_changed": "message", "message_deleted": "previous_message"}.get(event.get("subtype") or "", "")
    message: Body = event.get(nested, event)
    if not message.get("user") or message.get("bot_id") or message.get("thread_ts") in (None, message["ts"]):
        return None
    return message


def _is_reply_to_run(bot: Bot, event: Body) -> bool:
    """Return whether the event is a reply under a run. It reads inline, since the event awaits acknowledgement."""
    message = _get_reply(event)
    return bool(message and list_thread_messages(bot.get_channel_context(event["channel"]), message["thread_ts"]))


async def _store_reply(bot: Bot, event: Body) -> None:
    """Store a person's reply, or its edit or deletion."""
    if not (message := _get_reply(event)):
        return
    is_deleted, user, channel = event.get("subtype") == "message_deleted", message["user"], event["channel"]
    if not (records := await _get_thread_records(bot, channel, message["thread_ts"])):
        return
    context, run_id = bot.get_context(ReplyDestination(channel, user)), records[0].run_id
    is_denied = access.find_denial(context) or not await history.has_run(context, run_id)
    if is_denied and not is_deleted:
        return
    text = markup.strip_markup((message.get("text") or "").replace(f"<@{bot.user_id}>", "@Gradebot"))
    rows = questions.find_referenced_rows(text, {record.row for record in records if record.row})
    remark = ThreadMessage(message["ts"], user, None if is_deleted else text, [] if is_deleted else rows)
    context = bot.get_channel_context(channel) if is_denied else context
    await discussion.store_thread_message(context, run_id, remark, event["ts"])
    await bot.profiles.fetch(user)
