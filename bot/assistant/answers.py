"""Answer a question in a run's thread: by regrading a row, with a model, or from stored data."""

from collections.abc import Sequence

from bot.assistant import stored_answers
from bot.assistant.model_answers import answer_with_model
from bot.assistant.questions import parse_question
from bot.assistant.topics import AmbiguousTopic, RowsTopic, resolve_topic
from bot.operations.discussion.discussion import DiscussionReply, list_thread_messages
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import select_primary_result
from bot.operations.reviews.reviews import ReviewSubject, regrade_row
from bot.operations.runs.history import load_graded_row
from bot.operations.runtime.context import Context
from bot.reports import wording
from evaluators.catalogue import translate
from evaluators.errors import ModelError


async def answer_question(
    context: Context, summary: RunReport, text: str, shown_rows: Sequence[int], job_id: int
) -> DiscussionReply:
    """Answer `text`, and state which rows were selected unless it gave their numbers.

    If the model fails, fall back to an answer from stored data.
    """
    thread, question = await list_thread_messages(context, summary), parse_question(text)
    topic = await resolve_topic(context, summary, question, thread, shown_rows)
    rows = topic.rows if isinstance(topic, RowsTopic) else []
    lines, notes = [], []
    if isinstance(topic, RowsTopic) and topic.matched_by != "number":
        excerpt = stored_answers.format_row_excerpt(await load_graded_row(context, summary, rows[0]))
        parameters = {"rows": ", ".join(map(str, rows)), "words": stored_answers.quote_terms(question.terms)}
        lines.append(translate(f"discussion.taken.{topic.matched_by}", count=len(rows), text=excerpt, **parameters))
    if question.intent == "regrade":
        if len(rows) == 1:
            return DiscussionReply(lines + await _regrade_and_describe(context, summary, rows[0], job_id), rows)
        if isinstance(topic, AmbiguousTopic):
            return DiscussionReply(await stored_answers.build_clarification(context, summary, question, topic))
        return DiscussionReply([translate("discussion.one_row")])
    if context.settings.models.is_available:
        try:
            return DiscussionReply([*lines, await answer_with_model(context, summary, text, topic, thread)], rows)
        except ModelError as error:
            notes.append(translate("discussion.model_failed", cause=error))
    if not stored_answers.can_answer_from_storage(question, topic):
        return DiscussionReply([translate("discussion.abilities"), *notes])
    lines += await stored_answers.answer_from_storage(context, summary, question, topic)
    return DiscussionReply(lines + notes, rows)


async def _regrade_and_describe(context: Context, summary: RunReport, row: int, job_id: int) -> list[str]:
    graded = await load_graded_row(context, summary, row)
    subject = ReviewSubject(summary, graded, select_primary_result(summary, graded))
    regraded = await regrade_row(context, subject, graded.row, job_id, bypass_cache=True)
    verdict, reasoning = wording.format_judge_verdict(regraded.result), regraded.result.grade.reasoning or ""
    line = translate("discussion.regraded", row=row, run=regraded.summary.run.id, verdict=verdict, reasoning=reasoning)
    return [line, translate("discussion.unchanged")]
