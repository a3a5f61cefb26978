"""Answer a question about a run from stored data, without a model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile

from bot.assistant.questions import ParsedQuestion, RowGroup
from bot.assistant.topics import FLAGGED_OUTCOMES, AmbiguousTopic, QuestionTopic, RowsTopic, RunTopic, get_worst_outcome
from bot.operations.discussion.discussion import list_metadata_columns, load_case_history
from bot.operations.records import CaseOutcomeRecord, GradedRow
from bot.operations.reports.reports import load_metadata_slices, load_run_report
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import select_primary_result
from bot.operations.runs.history import iter_graded_pages, list_rows_with_outcome, load_graded_row
from bot.operations.runtime.context import Context
from bot.reports import wording
from evaluators.catalogue import translate
from evaluators.text import truncate_text

MAX_LISTED_ROWS = 10

# Each outcome's suffix in the catalogue's keys, and its mark in a row's history.
_HISTORY_STATES = {"passed": ("passing", "✅"), "failed": ("failing", "❌"), "undecided": ("undecided", "❔")}


def can_answer_from_storage(question: ParsedQuestion, topic: QuestionTopic) -> bool:
    """Return whether `question` has a supported intent, or only refers to rows, as in "the Peru one?"."""
    if question.intent == "change":
        return False
    match topic:
        case RowsTopic(matched_by="number" | "first_numbers"):
            return bool(question.intent) or all(map(str.isdigit, question.terms))
        case RowsTopic(matched_by="words" | "only_failure") | AmbiguousTopic(reason="several"):
            return True
        case RunTopic() if question.mentions_run or question.suggests_run:
            return bool(question.intent) or not question.terms
    return bool(question.intent)


async def answer_from_storage(
    context: Context, summary: RunReport, question: ParsedQuestion, topic: QuestionTopic
) -> list[str]:
    match topic:
        case RowsTopic(rows):
            return [line for row in rows for line in await _describe_row(context, summary, question, row)]
        case AmbiguousTopic():
            return await build_clarification(context, summary, question, topic)
    lines = await _describe_run(context, summary, question)
    if topic.has_unmatched_terms:
        lines.insert(0, translate("discussion.no_match", words=quote_terms(question.terms)))
    return lines


async def build_clarification(
    context: Context, summary: RunReport, question: ParsedQuestion, topic: AmbiguousTopic
) -> list[str]:
    if not topic.candidates:
        return [translate("discussion.which_row")]
    words = quote_terms(question.terms)
    heading = translate(f"discussion.unclear.{topic.reason}", words=words, count=len(topic.candidates))
    prompt = translate("discussion.which_row" if question.intent == "which" else "discussion.ask_again")
    return [heading, *await _format_row_list(context, summary, topic.candidates), prompt]


def quote_terms(terms: Sequence[str]) -> str:
    quoted_terms = [translate("discussion.term", text=truncate_text(term, 40)) for term in terms]
    return translate("discussion.term_gap").join(quoted_terms)


def _format_history(row: int, history: Sequence[CaseOutcomeRecord]) -> str:
    """Return when the row's outcome last changed. `history` is oldest first."""
    if len(history) < 2:
        return translate("discussion.no_history", row=row)
    outcome = history[-1].outcome
    streak = list(takewhile(lambda entry: entry.outcome == outcome, reversed(history)))
    first_run, state = streak[-1].run, _HISTORY_STATES[outcome][0]
    if len(streak) == len(history):
        return translate(f"discussion.always_{state}", row=row, count=len(history))
    began = ", ".join(filter(None, [wording.format_timestamp(first_run.created_at), first_run.request.label]))
    before = truncate_text(history[-len(streak) - 1].prediction or "", 300)
    record = "".join(_HISTORY_STATES[entry.outcome][1] for entry in history)
    return translate(f"discussion.began_{state}", row=row, run=first_run.id, began=began, before=before, record=record)


async def describe_common_factors(context: Context, summary: RunReport) -> list[str]:
    """Return the causes, column values and repeated answers that the failed and undecided rows share."""
    lines = wording.list_findings(summary)
    flagged_counts = {name: tally.failed + tally.undecided for name, tally in summary.tallies.items()}
    name = next((name for name in (summary.leading_check, *summary.tallies) if flagged_counts[name]), None)
    if not name:
        return [translate("discussion.none.failed"), *lines]
    tally, flagged_count = summary.tallies[name], flagged_counts[name]
    section = "with_undecided" if any(check_tally.undecided for check_tally in summary.tallies.values()) else "failures"
    for column in await list_metadata_columns(context, summary):
        slices = await load_metadata_slices(context, summary, column, name)
        worst = max(slices, key=lambda group: group.graded - group.passed)
        slice_count = worst.graded - worst.passed
        if worst.value and slice_count > 1 and slice_count / flagged_count > 1.25 * worst.graded / tally.graded:
            counts = {"failed": slice_count, "failures": flagged_count, "rows": worst.graded, "graded": tally.graded}
            value = truncate_text(worst.value, 80)
            lines.append(translate(f"discussion.{section}.gather", column=column, value=value, **counts))
    predictions = {
        graded.row.number: (graded.row.answer.prediction or "").strip()
        for outcome in FLAGGED_OUTCOMES
        for graded in await list_rows_with_outcome(context, summary, outcome, 1000)
    }
    text, count = Counter(predictions.values()).most_common(1)[0]
    if count > 1:
        lines.append(translate(f"discussion.{section}.same_answer", count=count, text=truncate_text(text, 200)))
    return lines or [translate(f"discussion.{section}.nothing_common", count=flagged_count)]


async def _describe_row(context: Context, summary: RunReport, question: ParsedQuestion, row: int) -> list[str]:
    graded = await load_graded_row(context, summary, row)
    history = await load_case_history(context, summary, graded) if question.intent in ("when", "happened") else []
    # A history without this run would present an earlier verdict as the current one.
    if not history or history[-1].run.id != summary.run.id:
        return [wording.explain_row(summary, graded)]
    history_line = _format_history(row, history)
    return [history_line] if question.intent == "when" else [wording.explain_row(summary, graded), history_line]


async def _describe_run(context: Context, summary: RunReport, question: ParsedQuestion) -> list[str]:
    if question.intent == "common":
        return await describe_common_factors(context, summary)
    if question.intent == "which":
        return await _describe_group(context, summary, question.group or "failed")
    verdict = summary.comparison
    lines = [translate("discussion.whole_run", run=summary.run.id), wording.format_headline(summary)]
    lines += filter(None, [wording.explain_unfinished_run(summary)])
    if verdict and verdict.incident.down_since and verdict.incident.down_at:
        down_at = wording.format_timestamp(verdict.incident.down_at)
        lines.append(translate("discussion.down_since", run=verdict.incident.down_since, at=down_at))
    lines += wording.list_details(await load_run_report(context, summary))
    lines += [] if verdict else [translate("discussion.not_compared")]
    has_flagged_rows = any(tally.failed or tally.undecided for tally in summary.tallies.values())
    lines += await describe_common_factors(context, summary) if has_flagged_rows else wording.list_findings(summary)
    group: RowGroup = "broke" if summary.get_changed_rows("broke") else "failed"
    if question.group == "fixed" and summary.get_changed_rows("fixed"):
        group = "fixed"
    return [*lines, *await _describe_group(context, summary, group)]


async def _describe_group(context: Context, summary: RunReport, group: RowGroup) -> list[str]:
    """List the rows in `group`. The failed rows are followed by the others that did not pass."""
    match group:
        case "broke" | "fixed" | "flaky":
            if not any(verdict.compared for verdict in summary.alerting_verdicts):
                return [translate("discussion.not_compared"), *await _describe_group(context, summary, "failed")]
            rows = summary.get_changed_rows(group)
            lines = await _format_group(context, summary, group, rows)
            return lines + (await _describe_group(context, summary, "failed") if group == "broke" and not rows else [])
    rows_by_outcome: dict[str, list[int]] = defaultdict(list)
    async for page in iter_graded_pages(context, summary):
        for graded in page:
            rows_by_outcome[get_worst_outcome(graded)].append(graded.row.number)
            # A row that failed one check can still await a review under another.
            if group == "undecided" and {"failed", "undecided"} <= {result.outcome for result in graded.results}:
                rows_by_outcome["undecided"].append(graded.row.number)
    lines = await _format_group(context, summary, group, rows_by_outcome[group])
    if group == "failed":
        for outcome in ("undecided", "ungraded"):
            if rows := rows_by_outcome[outcome]:
                lines += await _format_group(context, summary, outcome, rows)
    return lines


async def _format_group(context: Context, summary: RunReport, group: RowGroup, rows: Sequence[int]) -> list[str]:
    if not rows:
        return [translate(f"discussion.none.{group}")]
    return [translate(f"discussion.rows.{group}", count=len(rows)), *await _format_row_list(context, summary, rows)]


async def _format_row_list(context: Context, summary: RunReport, rows: Sequence[int]) -> list[str]:
    lines = []
    for row in rows[:MAX_LISTED_ROWS]:
        graded = await load_graded_row(context, summary, row)
        code = "discussion.listed_reviewed" if row in summary.reviews else "discussion.listed"
        verdict = wording.format_judge_verdict(select_primary_result(summary, graded))
        lines.append(translate(code, row=row, verdict=verdict, text=format_row_excerpt(graded)))
    return lines + ([translate("discussion.more", count=len(rows) - MAX_LISTED_ROWS)] if rows[MAX_LISTED_ROWS:] else [])


def format_row_excerpt(graded: GradedRow) -> str:
    """Return a one-line excerpt of the row's question, or else of its answer."""
    text = graded.row.case.question or graded.row.answer.prediction or ""
    return truncate_text(" ".join(text.split()), 100) or translate("row.blank")
