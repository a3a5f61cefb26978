"""Classify the cause of a failed answer from its retrieved passages and tool calls."""

from collections.abc import Awaitable, Callable
from typing import Literal

from rapidfuzz import fuzz

from evaluators.core.cases import Answer, Case
from evaluators.judges.builtin.stance import is_bare_yes_or_no, is_refusal_text
from evaluators.judges.builtin.terms import tokenize_text
from evaluators.scoring.retrieval import find_context_rank
from evaluators.scoring.tool_calls import ToolCalls
from evaluators.text import detect_main_language

FailureCause = Literal[
    "not_retrieved",
    "wrong_answer",
    "declined",
    "faulty_case",
    "passage_changed",
    "should_decline",
    "wrong_tools",
    "unknown",
]


def diagnose_by_rule(case: Case, answer: Answer) -> FailureCause | None:
    """Return the cause, or None if `case` has no context and `diagnose_with_judge` has to decide."""
    if case.should_decline:
        return "should_decline"
    # Only a missing call counts here. Whether an unexpected call is a fault depends on the options of the run's check.
    has_calls_to_compare = case.expected_tools and answer.tool_calls is not None
    if has_calls_to_compare and ToolCalls(extra="allow").grade(case, answer).passed is False:
        return "wrong_tools"
    if not answer.retrieved:
        # A system that used a tool had no need to search, unless the case has a passage for it to find.
        return "unknown" if answer.tool_calls and not case.context else "not_retrieved"
    if not case.context:
        return None if case.references else "unknown"
    if not find_context_rank(case, answer):
        return "passage_changed" if _has_passage_changed(case, answer) else "not_retrieved"
    return "faulty_case" if _is_reference_unsupported(case) else _classify_generation_failure(answer)


async def diagnose_with_judge(
    case: Case, answer: Answer, is_supported: Callable[[Case, Answer], Awaitable[bool | None]]
) -> FailureCause:
    """Return the cause. Retrieval counts as successful if the retrieved text supports a reference."""
    context = "\n\n".join(answer.retrieved or ())
    verdicts = []
    for reference in case.references:
        verdicts.append(await is_supported(Case(case.id, case.question, context=context), Answer(reference)))
        if verdicts[-1]:
            return _classify_generation_failure(answer)
    return "unknown" if None in verdicts else "not_retrieved"


def _has_passage_changed(case: Case, answer: Answer) -> bool:
    """Return whether the case's passage was retrieved reworded, with the same first line and much the same text."""
    context = (case.context or "").strip()
    first_line, newline, _ = context.partition("\n")
    candidates = (text for text in answer.retrieved or () if text.strip().startswith(f"{first_line}\n"))
    return bool(newline) and any(fuzz.ratio(text, context) > 85 for text in candidates)


def _classify_generation_failure(answer: Answer) -> FailureCause:
    return "declined" if is_refusal_text(tokenize_text(answer.prediction or "")) else "wrong_answer"


def _is_reference_unsupported(case: Case) -> bool:
    """Return whether the case's passage lacks a number, or two thirds of the terms, of every reference."""
    context, question = tokenize_text(case.context or ""), tokenize_text(case.question or "")
    if detect_main_language(case.question or "") != detect_main_language(context.text):
        return False
    for reference in map(tokenize_text, case.references):
        claims = reference.exclude_question_terms(question)
        missing_terms = [term for term in claims if not context.find_occurrences(term, reference)]
        lacks_number = any(term.kind == "number" for term in missing_terms)
        if is_bare_yes_or_no(reference) or not (lacks_number or len(missing_terms) * 3 > len(claims) * 2):
            return False
    return bool(case.references)
