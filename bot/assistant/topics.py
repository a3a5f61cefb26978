"""Resolve whether a question refers to the run or to specific rows, or is ambiguous."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bot.assistant.questions import ParsedQuestion
from bot.assistant.terms import build_term_matcher, fold_text
from bot.operations.records import GradedRow, ThreadMessage
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import iter_graded_pages
from bot.operations.runtime.context import Context
from evaluators.core.grades import Outcome

MAX_TOPIC_ROWS = 3
# The builtin judge leaves most wrong answers undecided, so a question about wrong answers covers both outcomes.
FLAGGED_OUTCOMES: tuple[Outcome, ...] = ("failed", "undecided")


@dataclass(frozen=True)
class RunTopic:
    # Whether the question describes a row that the run does not have.
    has_unmatched_terms: bool = False


@dataclass(frozen=True)
class RowsTopic:
    rows: Sequence[int]
    matched_by: Literal["number", "first_numbers", "words", "only_failure", "earlier", "only_row"]


@dataclass(frozen=True)
class AmbiguousTopic:
    candidates: Sequence[int]
    reason: Literal["several", "closest", "unnamed"]


QuestionTopic = RunTopic | RowsTopic | AmbiguousTopic


class _TermMatch(NamedTuple):
    row: int
    term_count: int
    outcome: Outcome


async def resolve_topic(
    context: Context,
    summary: RunReport,
    question: ParsedQuestion,
    thread: list[ThreadMessage],
    shown_rows: Sequence[int],
) -> QuestionTopic:
    """Return the topic of `question`. `shown_rows` are the rows that have a message in the thread."""
    valid_rows = range(1, summary.row_count + 1)
    if rows := list(dict.fromkeys(question.rows + [row for row in question.bare_numbers if row in valid_rows])):
        return RowsTopic(rows[:MAX_TOPIC_ROWS], "first_numbers" if len(rows) > MAX_TOPIC_ROWS else "number")
    if question.intent == "common" or (question.mentions_run and not question.mentions_one_row):
        return RunTopic()
    discussed_rows = [row for row in _find_last_discussed_rows(thread) if row in valid_rows][:MAX_TOPIC_ROWS]
    # The number in "why did it drop to 80?" describes no row.
    if question.suggests_run and not question.mentions_one_row and all(map(str.isdigit, question.terms)):
        return RunTopic()
    if question.terms:
        return await _resolve_by_terms(context, summary, question, discussed_rows)
    if question.intent == "which":
        return RunTopic()
    if discussed_rows:
        return RowsTopic(discussed_rows, "earlier")
    if len(shown_rows) == 1:
        return RowsTopic(shown_rows, "only_row")
    return AmbiguousTopic(shown_rows, "unnamed") if question.mentions_one_row or question.has_pronoun else RunTopic()


def get_worst_outcome(graded: GradedRow) -> Outcome:
    outcomes = {result.outcome for result in graded.results}
    worst_first: tuple[Outcome, ...] = ("failed", "undecided", "ungraded", "passed")
    return next((outcome for outcome in worst_first if outcome in outcomes), "not_applicable")


def _find_last_discussed_rows(thread: Sequence[ThreadMessage]) -> Sequence[int]:
    """Return the most recently mentioned rows, unless a later bot reply was about something else."""
    return next((message.rows for message in reversed(thread) if message.rows or message.is_by_bot), ())


async def _resolve_by_terms(
    context: Context, summary: RunReport, question: ParsedQuestion, discussed_rows: Sequence[int]
) -> QuestionTopic:
    """Select a row only if it matches all of `question.terms`. Partial matches are returned as candidates."""
    best_matches = await _find_best_matches(context, summary, question.terms)
    rows = [match.row for match in best_matches]
    flagged_rows = [match.row for match in best_matches if match.outcome in FLAGGED_OUTCOMES]
    if best_matches and best_matches[0].term_count == len(question.terms):
        if question.intent != "which" and len(rows) == 1:
            return RowsTopic(rows, "words")
        if question.intent != "which" and len(flagged_rows) == 1 and question.group in (*FLAGGED_OUTCOMES, "broke"):
            return RowsTopic(flagged_rows, "only_failure")
        return AmbiguousTopic(rows, "several")
    if question.mentions_run or question.intent == "which":
        return RunTopic(has_unmatched_terms=True)
    # In an open question such as "is it too strict?", the other words do not describe a row.
    if discussed_rows and question.has_pronoun and not question.intent:
        return RowsTopic(discussed_rows, "earlier")
    numbered_rows = [row for row in question.ambiguous_numbers if 0 < row <= summary.row_count]
    if closest_rows := list(dict.fromkeys(numbered_rows + rows)):
        return AmbiguousTopic(closest_rows, "closest")
    return RunTopic(has_unmatched_terms=True)


async def _find_best_matches(context: Context, summary: RunReport, terms: Sequence[str]) -> list[_TermMatch]:
    """Return the rows whose question, reference and answer have the most terms, failed and undecided first."""
    matchers = {term: build_term_matcher(term) for term in terms}

    def match_page(page: list[GradedRow]) -> list[_TermMatch]:
        matches = []
        for graded in page:
            case, answer = graded.row.case, graded.row.answer
            texts = (case.question, case.reference, *case.references, answer.prediction, answer.prediction_b)
            text = fold_text("\n".join(filter(None, texts)))
            matched_terms = [term for term, matcher in matchers.items() if matcher(text)]
            # A number that matches without its accompanying words is coincidental.
            if len(matched_terms) == len(terms) or not all(map(str.isdigit, matched_terms)):
                matches.append(_TermMatch(graded.row.number, len(matched_terms), get_worst_outcome(graded)))
        return matches

    matches = []
    async for page in iter_graded_pages(context, summary):
        matches += await asyncio.to_thread(match_page, page)
    max_term_count = max((match.term_count for match in matches), default=0)
    best_matches = (match for match in matches if match.term_count == max_term_count)
    return sorted(best_matches, key=lambda match: match.outcome not in FLAGGED_OUTCOMES)
