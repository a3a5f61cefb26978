"""Format one row's fields, verdicts and traces."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence

from bot.operations.records import GradedRow, StoredResult
from bot.reports.wording.quantities import SEPARATOR
from bot.reports.wording.transcripts import build_transcript_lines, get_failing_turns
from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case, Row, ToolCall
from evaluators.core.conversations import format_tool_call, is_conversation
from evaluators.core.trace import Trace
from evaluators.scoring.retrieval import find_context_rank
from evaluators.text import truncate_text


def format_final_verdict(result: StoredResult) -> str:
    """Return the judge's verdict, with the reviewers' if that differs."""
    if result.outcome == result.grade.outcome:
        return format_judge_verdict(result)
    message_keys = {"passed": "review.correct", "failed": "review.incorrect"}
    verdict = translate(message_keys.get(result.outcome, f"outcome.{result.outcome}"))
    return translate("compare.overturned", judged=format_judge_verdict(result), verdict=verdict)


def format_judge_verdict(result: StoredResult) -> str:
    grade = result.grade
    outcome = translate(f"outcome.{grade.outcome}").upper()
    if grade.outcome == "undecided":
        return outcome
    if grade.value in ("CORRECT", "INCORRECT"):
        return translate(f"outcome.{grade.value}")
    detail = grade.value or (None if grade.score is None or not result.prompt_version else f"{grade.score:g}")
    return f"{outcome} ({detail})" if detail else outcome


def list_verdicts(results: Sequence[StoredResult], describe: Callable[[StoredResult], str]) -> list[str]:
    """Describe each of `results`, after its check's name if there are several."""
    return [f"{truncate_text(result.evaluator, 40)} " * (len(results) > 1) + describe(result) for result in results]


def format_result_source(result: StoredResult) -> str:
    """Return the check's name, and the judge that decided if one is recorded."""
    grade = result.grade
    judge_parts = [translate("row.decided_by", judge=grade.decided_by)] if grade.decided_by else []
    return SEPARATOR.join([truncate_text(result.evaluator, 40), *judge_parts])


def format_answer_or_error(answer: Answer) -> str:
    """Return the tool calls and the text of `answer`, or why it has no text."""
    text = answer.error or translate("compare.no_answer") if answer.prediction is None else answer.prediction
    calls = [format_tool_call(call, 100) for call in answer.tool_calls or ()]
    return "\n".join(filter(None, [*calls, text])) or translate("row.blank")


def list_row_fields(row: Row, brief: bool = False, max_length: int = sys.maxsize) -> list[tuple[str, str]]:
    """Return the row's labels and values. `brief` omits the passages, which the trace shows.

    A conversation is truncated to `max_length` characters around its last turn.
    """
    return [*_list_conversation_fields(row, (), max_length), *list_non_transcript_fields(row, brief)]


def list_truncated_fields(graded: GradedRow, brief: bool, max_length: int) -> list[tuple[str, str]]:
    """Return the row's fields, truncated to `max_length`. A conversation gets more, with failing turns marked."""
    fields = [(label, truncate_text(text, max_length)) for label, text in list_non_transcript_fields(graded.row, brief)]
    return _list_conversation_fields(graded.row, get_failing_turns(graded), 4 * max_length) + fields


def list_non_transcript_fields(row: Row, brief: bool = False) -> list[tuple[str, str]]:
    """Return the row's fields without those that its transcript shows, if it is a conversation."""
    _, case, answer = row
    is_transcript = has_transcript(row)
    has_calls = not is_transcript and (answer.tool_calls or case.expected_tools)
    case = case._replace(question=None, messages=()) if is_transcript else case
    return list_case_fields(case, brief) + _label_fields(
        prediction=None if is_transcript or answer.has_only_tool_calls else answer.prediction,
        prediction_b=answer.prediction_b,
        tool_calls=_format_calls(answer.tool_calls) if has_calls else None,
        retrieved=None if brief or answer.retrieved is None else "\n\n".join(answer.retrieved),
    )


def has_transcript(row: Row) -> bool:
    return is_conversation(row.case, row.answer)


def list_case_fields(case: Case, brief: bool = True) -> list[tuple[str, str]]:
    turn = case.turn if case.turn and case.turn.number > 1 and case.question else None
    return _label_fields(
        turn=turn and translate("transcript.place", conversation=turn.conversation, turn=turn.number),
        question=case.question,
        reference=translate("row.decline") if case.should_decline else "\n".join(case.references) or case.reference,
        context=None if brief and case.references else case.context,
        expected_tools=_format_calls(case.expected_tools),
        assertions="\n".join(map(str, case.assertions)) or None,
    )


def _list_conversation_fields(row: Row, failed_turns: Collection[int], max_length: int) -> list[tuple[str, str]]:
    lines = build_transcript_lines(row, failed_turns, max_length) if has_transcript(row) else []
    return [(translate("field.conversation"), "\n" + "\n".join(map(str, lines)))] if lines else []


def _format_calls(calls: Sequence[ToolCall] | None) -> str | None:
    return None if calls is None else "\n".join(map(format_tool_call, calls)) or translate("transcript.no_calls")


def _label_fields(**texts: str | None) -> list[tuple[str, str]]:
    blank = translate("row.blank")
    return [(translate(f"field.{name}"), text or blank) for name, text in texts.items() if text is not None]


def list_overview_sections(graded: GradedRow) -> list[tuple[str, str]]:
    """Return the headings and texts that a trace opens with: the row, each verdict with its reason, and the cause."""
    row = graded.row
    parts = list_non_transcript_fields(row._replace(case=row.case._replace(context=None)), brief=True)
    parts += [
        (f"{format_result_source(result)}: {format_judge_verdict(result)}", result.grade.reasoning or "")
        for result in graded.results
    ]
    return parts + ([(translate("row.cause"), translate(f"cause.{graded.cause}.long"))] if graded.cause else [])


def list_passage_sections(row: Row) -> list[tuple[str, str]]:
    """Return headings and texts for the case's context and the retrieved passages, marking the matching one."""
    case, retrieved = row.case, row.answer.retrieved
    context_rank = find_context_rank(case, row.answer) if case.context and retrieved else None
    context_code = "trace.not_retrieved" if retrieved is not None and not context_rank else "field.context"
    return ([(translate(context_code), case.context)] if case.context else []) + [
        (translate("trace.right_passage" if rank == context_rank else "trace.retrieved", rank=rank), text)
        for rank, text in enumerate(retrieved or (), 1)
    ]


def list_trace_sections(traces: Mapping[str | None, Trace]) -> list[tuple[str, str]]:
    """Return headings and texts for each exchange with the target and with the judges."""
    parts = []
    for name, exchange_trace in traces.items():
        if exchange_trace.as_given:
            parts.append((translate("trace.as_given"), exchange_trace.as_given))
            continue
        participant = translate("trace.judge", name=name) if name else translate("trace.target")
        parts.append((participant, translate("trace.took", milliseconds=exchange_trace.seconds * 1000)))
        for step in exchange_trace.steps:
            duration = translate("trace.took", milliseconds=step.seconds * 1000)
            details = [step.to, translate("trace.cached") if step.cached else duration]
            if step.input_tokens:
                details.append(translate("trace.tokens", sent=step.input_tokens, received=step.output_tokens))
            details += [translate("trace.status", status=step.status)] if step.status else []
            parts += [(translate("trace.sent", who=participant, role=role), text) for role, text in step.sent.items()]
            code = "trace.no_reply" if step.error else "trace.reply"
            heading = translate(code, who=participant, facts=SEPARATOR.join(details))
            parts.append((heading, step.error or step.reply or translate("row.blank")))
    return parts
