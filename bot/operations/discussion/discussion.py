"""Store and load the messages of a run's thread, and supply the data and the model call that answer its questions."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import select_primary_result
from bot.operations.runs.history import has_run
from bot.operations.runtime.access import Permission, can_modify_run, operation
from bot.operations.runtime.context import Context
from evaluators.errors import ModelError
from evaluators.judges.model import MAX_TOKENS
from evaluators.models.session import Models
from storage import comparisons, datasets, suites, thread_messages
from storage.comparisons import CaseOutcomeRecord
from storage.results import GradedRow
from storage.thread_messages import BOT_AUTHOR, ThreadMessage

HISTORY_RUNS = 30


class DiscussionReply(NamedTuple):
    lines: list[str]
    # The rows that it is about, which a later "this one" refers to.
    rows: Sequence[int] = ()


@operation(Permission.WRITE)
async def store_thread_message(context: Context, run_id: int, message: ThreadMessage, edited_ts: str) -> None:
    await context.store.write(thread_messages.save_thread_message, run_id, context.actor.channel, message, edited_ts)


@operation(Permission.WRITE)
async def store_bot_reply(context: Context, run_id: int, ts: str, reply: DiscussionReply) -> None:
    """Store the bot's reply, unless the run is no longer visible to the channel."""
    if await has_run(context, run_id):
        message = ThreadMessage(ts, BOT_AUTHOR, "\n".join(reply.lines), reply.rows)
        await store_thread_message(context, run_id, message, ts)


@operation(Permission.READ)
async def list_thread_messages(context: Context, summary: RunReport) -> list[ThreadMessage]:
    """Return the messages in the actor's channel. A shared run's threads stay in their own channels."""
    return await context.store.read(thread_messages.list_thread_messages, summary.run.id, context.actor.channel)


@operation(Permission.READ)
async def list_metadata_columns(context: Context, summary: RunReport) -> list[str]:
    return await context.store.read(datasets.list_metadata_keys, summary.run.version.id)


@operation(Permission.READ)
async def load_case_history(context: Context, summary: RunReport, graded: GradedRow) -> list[CaseOutcomeRecord]:
    """Return the case's passed, failed and undecided outcomes in the suite up to this run, oldest first."""
    run, case, read = summary.run, graded.row.case, context.store.read
    suite_id = run.suite_id if await can_modify_run(context, run) else None
    earlier_runs = await read(suites.list_regular_runs, suite_id or 0, HISTORY_RUNS, run.id - 1)
    check = run.request.checks[select_primary_result(summary, graded).evaluator]
    history = await read(comparisons.load_case_history, [*earlier_runs[::-1], run], case.id, case.fingerprint, check)
    return [entry for entry in history if entry.outcome != "not_applicable"]


@operation(Permission.WRITE)
async def request_model_answer(context: Context, prompt_data: Mapping[str, object]) -> str:
    """Return the writer model's answer to `prompt_data`, which discussion.txt describes. Raises `ModelError`."""
    config = context.settings.models
    messages = [
        {"role": "system", "content": (Path(__file__).parent / "discussion.txt").read_text("utf-8")},
        {"role": "user", "content": json.dumps(prompt_data, ensure_ascii=False)},
    ]
    body = {"model": config.writer, "messages": messages, "max_completion_tokens": MAX_TOKENS, "store": False}
    reply = await Models(context.services.get_endpoint(config), config, is_urgent=True).chat(body)
    if not (text := re.sub(r"<think>.*?(?:</think>|$)", "", reply.text, flags=re.S).strip()):
        raise ModelError("discussion.empty")
    return text
