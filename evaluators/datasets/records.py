"""Serialise cases, answers and grades to export records, which `DatasetFile` can read back."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from evaluators.core import conversations
from evaluators.core.cases import Case, Row, ToolCall
from evaluators.core.conversations import serialize_messages
from evaluators.core.grades import Grade
from evaluators.datasets.exported import FIRST_TOKEN_COLUMN, IS_LOG_COLUMN, JSON_COLUMNS, METADATA_PREFIX
from evaluators.datasets.promptfoo.assertions import serialize_promptfoo_assertion

ExportRecord = dict[str, object]

# JSON allows these in a string, but some readers split lines on them.
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
# The columns that an export has only if some case or answer has that field.
_OPTIONAL_COLUMNS = {
    "assertions": ["assert"],
    "turn": ["conversation_id"],
    "messages": ["messages"],
    "chat": ["messages", IS_LOG_COLUMN],
    "expected_tools": ["expected_tools"],
    "tool_calls": ["tool_calls"],
    "first_token_seconds": [FIRST_TOKEN_COLUMN],
    "json_columns": [JSON_COLUMNS],
}


def format_json_line(record: ExportRecord) -> str:
    return _LINE_BREAK.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(record, ensure_ascii=False)) + "\n"


def build_row_record(row: Row) -> ExportRecord:
    answer = row.answer
    return {
        **build_case_record(row.number, row.case),
        **build_chat_record(row),
        "prediction": answer.prediction,
        "prediction_b": answer.prediction_b,
        "retrieved": answer.retrieved,
        "label": answer.label,
        "answer_seconds": answer.seconds,
        "answer_cost": answer.cost,
        FIRST_TOKEN_COLUMN: answer.first_token_seconds,
        "target_error": answer.error,
        "no_answer": answer.prediction is None or None,
    }


def build_check_record(name: str, check_id: str, policy: Mapping[str, object]) -> ExportRecord:
    return {"evaluator": name, "check_id": check_id, "check_policy": json.dumps(policy) if policy else None}


def build_result_record(grade: Grade, judge: str | None, prompt_version: str | None) -> ExportRecord:
    return {
        "outcome": grade.outcome,
        "score": grade.score,
        "value": grade.value,
        "reasoning": grade.reasoning,
        "judge": judge,
        "prompt_version": prompt_version,
        "raw_reply": grade.raw_reply,
        "decided_by": grade.decided_by,
        "unsure": grade.unsure,
        "leaning": ("passed" if grade.passed else "failed") if grade.unsure else None,
        "probability": grade.probability,
    }


def build_case_record(number: int, case: Case) -> ExportRecord:
    return {
        "row": number,
        "id": case.id,
        "question": case.question,
        "reference": json.loads(case.reference_json) if case.reference_json else case.reference,
        "context": case.context,
        "should_decline": case.should_decline or None,
        "assert": list(map(serialize_promptfoo_assertion, case.assertions)) or None,
        "messages": serialize_messages(conversations.build_input_messages(case)) if case.messages else None,
        "conversation_id": case.turn and case.turn.conversation,
        "expected_tools": _serialize_calls(case.expected_tools),
        JSON_COLUMNS: case.json_columns or None,
        **dict(zip(add_metadata_prefix(case.metadata), case.metadata.values(), strict=True)),
    }


def build_chat_record(row: Row) -> ExportRecord:
    """Return the row's recorded conversation, excluding a target's reply."""
    _, case, answer = row
    has_chat = case.messages or answer.chat
    return {
        "messages": serialize_messages(conversations.build_recorded_messages(case, answer)) if has_chat else None,
        "tool_calls": _serialize_calls(answer.tool_calls),
        IS_LOG_COLUMN: conversations.is_chat_log(answer) or None,
    }


def _serialize_calls(calls: Sequence[ToolCall] | None) -> object:
    return None if calls is None else list(map(conversations.serialize_tool_call, calls))


def get_optional_columns(present_fields: Collection[str]) -> list[str]:
    column_lists = (columns for name, columns in _OPTIONAL_COLUMNS.items() if name in present_fields)
    return list(dict.fromkeys(column for columns in column_lists for column in columns))


def add_metadata_prefix(keys: Iterable[str]) -> list[str]:
    return [METADATA_PREFIX + key for key in keys]
