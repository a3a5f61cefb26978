"""Encode values as stored JSON, and decode stored columns."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from pydantic_core import from_json, to_json
lazy from pydantic import TypeAdapter

from evaluators.catalogue import Notice
from evaluators.core.assertions import Assertion
from evaluators.core.cases import NO_METADATA, Answer, Case, Chat, Message, Row, ToolCall, Turn, Usage
from evaluators.core.trace import Trace, TraceStep

CASE_COLUMNS = (
    "case_id, question, refs, reference_json, context, metadata, should_decline, messages, expected_tools, assertions, "
    "turn, json_columns"
)
ANSWER_COLUMNS = (
    "prediction, prediction_b, retrieved, label, error, tool_calls, seconds, usage, cost, first_token_seconds, chat"
)
_MESSAGES = tuple[Message, ...]
_TOOL_CALLS = tuple[ToolCall, ...]


def encode_json(value: object) -> str:
    return to_json(value).decode()


def encode_optional(value: object) -> str | None:
    return None if value is None else encode_json(value)


def to_optional_bool(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def decode_case(values: Sequence[Any]) -> Case:
    case_id, question, references, reference_json, context, metadata, should_decline = values[:7]
    messages, expected_tools, assertions, turn, json_columns = values[7:]
    return Case(
        case_id,
        question,
        tuple(from_json(references)),
        reference_json,
        context,
        from_json(metadata) if metadata else NO_METADATA,
        bool(should_decline),
        _get_decoder(_MESSAGES)(messages) if messages else (),
        expected_tools and _get_decoder(_TOOL_CALLS)(expected_tools),
        tuple(map(Assertion.from_json, from_json(assertions))) if assertions else (),
        turn and Turn(*from_json(turn)),
        tuple(from_json(json_columns)) if json_columns else (),
    )


def decode_answer(values: Sequence[Any], unpack: Callable[[str], str]) -> Answer:
    prediction, alternative, passages, label, error, calls, seconds, usage, cost, first_token, chat = values
    passages, label = passages and tuple(from_json(unpack(passages))), None if label is None else bool(label)
    calls, usage = calls and _get_decoder(_TOOL_CALLS)(calls), usage and Usage(*from_json(usage))
    chat = chat and _get_decoder(Chat)(unpack(chat))
    return Answer(prediction, alternative, passages, label, error, None, calls, seconds, usage, cost, first_token, chat)


def encode_usage(usage: Usage | None) -> str | None:
    return None if usage is None else encode_json(list(vars(usage).values()))


def encode_assertions(assertions: Sequence[Assertion]) -> str | None:
    return encode_json([assertion.as_json() for assertion in assertions]) if assertions else None


def encode_row(row: Row) -> str:
    """Serialize `row` for a review, which can outlive the row's run."""
    case = row.case._asdict() | {"assertions": [assertion.as_json() for assertion in row.case.assertions]}
    answer = row.answer._replace(label=None, seconds=None, usage=None, cost=None, first_token_seconds=None)
    return encode_json([case, answer._asdict()])


def decode_row(row_number: int, text: str) -> Row:
    case_fields, answer_fields = from_json(text)
    # An adapter would convert an assertion's integer weight to a float, which changes the case's fingerprint.
    assertions = tuple(map(Assertion.from_json, case_fields.pop("assertions")))
    case, answer = _get_decoder(tuple[Case, Answer])(to_json([case_fields, answer_fields]))
    return Row(row_number, case._replace(assertions=assertions), answer)


def get_trace_fields(trace: Trace | None) -> dict[str, Any] | None:
    """Return the fields of `trace` to store. Every answer has a trace, so default values are omitted."""
    if not trace:
        return None
    return _get_non_default_fields(trace) | {"steps": list(map(_get_non_default_fields, trace.steps))}


def decode_trace(text: str) -> Trace:
    trace: Trace = _get_decoder(Trace)(text)
    return trace


def _get_non_default_fields(record: Trace | TraceStep) -> dict[str, Any]:
    values = {field.name: value for field in fields(record) if (value := getattr(record, field.name)) != field.default}
    return values | {"seconds": round(record.seconds, 4)}


@cache
def _get_decoder(value_type: Any) -> Callable[[str | bytes], Any]:
    """Return the JSON decoder of `value_type`. Building it on first use keeps it out of the CLI's start."""
    return TypeAdapter(value_type).validator.validate_json


def decode_notice(text: str) -> Notice:
    return Notice.from_json(from_json(text))
