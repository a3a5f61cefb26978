"""Answer a question about a run with a model, given the run's stored data."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from bot.assistant.stored_answers import describe_common_factors
from bot.assistant.topics import AmbiguousTopic, QuestionTopic, RowsTopic
from bot.operations.discussion.discussion import load_case_history, request_model_answer
from bot.operations.records import ThreadMessage
from bot.operations.reports.reports import load_run_report
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import list_flagged_rows
from bot.operations.runs.history import load_graded_row, load_row_traces
from bot.operations.runtime.context import Context
from bot.reports import wording
from evaluators.text import truncate_text

MAX_PROMPT_ROWS, MAX_THREAD_MESSAGES = 15, 30
MAX_TEXT_LENGTH = 1500


async def answer_with_model(
    context: Context, summary: RunReport, question: str, topic: QuestionTopic, thread: Sequence[ThreadMessage]
) -> str:
    """Return the writer model's answer, or raise `ModelError`."""

    async def describe_rows(rows: Sequence[int], is_detailed: bool) -> list[dict[str, object]]:
        return [await _describe_row(context, summary, row, is_detailed) for row in rows[:MAX_PROMPT_ROWS]]

    selected_rows = topic.rows if isinstance(topic, RowsTopic) else []
    candidates = topic.candidates if isinstance(topic, AmbiguousTopic) else []
    listed_rows = {*selected_rows, *candidates[:MAX_PROMPT_ROWS]}
    other_rows = [row for row in await list_flagged_rows(context, summary) if row not in listed_rows]
    prompt_data = {
        "report": [wording.format_headline(summary), *wording.list_details(await load_run_report(context, summary))],
        "counted": await describe_common_factors(context, summary),
        "rows": await describe_rows(selected_rows, True),
        "candidate_rows": await describe_rows(candidates, False),
        "other_flagged_rows": await describe_rows(other_rows, False),
        "thread": [
            {"who": message.name, "rows": message.rows, "said": truncate_text(message.text or "", 500)}
            for message in thread[-MAX_THREAD_MESSAGES:]
        ],
        "question": question,
    }
    return await request_model_answer(context, prompt_data)


async def _describe_row(context: Context, summary: RunReport, number: int, is_detailed: bool) -> dict[str, object]:
    graded = await load_graded_row(context, summary, number)
    fields: dict[str, object] = {"row": number, "cause": graded.cause}
    fields |= dict(wording.list_truncated_fields(graded, not is_detailed, MAX_TEXT_LENGTH if is_detailed else 400))
    fields["columns"] = {key: truncate_text(text, 100) for key, text in list(graded.row.case.metadata.items())[:20]}
    fields["verdict"] = truncate_text(wording.explain_row(summary, graded), MAX_TEXT_LENGTH)
    if is_detailed:
        trace = (await load_row_traces(context, summary, graded.row)).get(None)
        trace_json = json.dumps(asdict(trace), ensure_ascii=False) if trace else None
        fields["target_trace"] = trace_json and truncate_text(trace_json, 2 * MAX_TEXT_LENGTH)
        fields["history"] = [
            [run.id, run.created_at, run.request.label, outcome, truncate_text(prediction or "", 200)]
            for run, outcome, prediction in await load_case_history(context, summary, graded)
        ]
    return fields
