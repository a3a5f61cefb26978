"""Parse tool calls in provider, evaluation-tool and hand-written formats."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from evaluators import limits
from evaluators.core.cases import ToolCall
from evaluators.datasets.cells import as_text, parse_structure
from evaluators.errors import InputError
from evaluators.text import replace_surrogates, truncate_text

# The key for arguments that are not a JSON object. No expected call matches it.
INVALID_ARGUMENTS = "(invalid JSON)"
# The key for the parse error of a malformed cell.
UNREADABLE = "(unreadable)"
CALL_TYPES = ("function", "function_call", "tool_call", "tool_use", "server_tool_use", "mcp_call", "custom_tool_call")

_WRAPPER_KEYS = ("function", "functionCall", "function_call", "toolUse")
_ARGUMENT_KEYS = ("arguments", "args", "input", "input_parameters", "inputParameters", "parameters", "kwargs")
_NO_CALL_VALUES = ("none", "no call", "なし", "無し", "无", "無", "没有")
_BLANK_VALUES = ("", "-", "–", "—", "n/a")
_STRING = r'"(?:\\.|[^"\\])*"'
# A name, optional arguments in parentheses, and a trailing separator.
_CALL_EXPRESSION = re.compile(
    rf"\s*([^][(){{}},;|\n、，；]+?)(?:\(((?:{_STRING}|[^()\"])*)\))? *(?:[,;|\r\n、，；]+\s*|$)"
)
_KEYWORD_ARGUMENT = re.compile(rf"\s*(\w+)\s*=((?:{_STRING}|(?!,\s*\w+\s*=)[^\"])*),?")
_BRACKET = re.compile(r"[][(){}（）]")


class MalformedCellError(InputError):
    """A chat or tool call cannot be parsed. Only its row is affected."""


def parse_actual_calls(cell: object) -> tuple[ToolCall, ...]:
    """Return the tool calls in `cell`, ignoring other parts of a reply, such as text."""
    return tuple(parse_tool_call(item) for item in _list_call_items(cell) if not _is_non_call_part(item))


def parse_expected_calls(cell: object) -> tuple[ToolCall, ...] | None:
    """Return the calls that a case expects, or None for a blank cell. An empty list expects no call."""
    if cell is None or (isinstance(cell, str) and cell.strip().lower() in _BLANK_VALUES):
        return None
    calls = tuple(map(parse_tool_call, _list_call_items(cell)))
    if any(INVALID_ARGUMENTS in (call.arguments or ()) for call in calls):
        raise _build_call_error(cell)
    return tuple(ToolCall(call.name, call.arguments) for call in calls)


def parse_tool_call(item: object) -> ToolCall:
    if isinstance(item, str) and item.strip() and not _BRACKET.search(item):
        return ToolCall(replace_surrogates(item.strip()))
    if not isinstance(item, dict):
        raise _build_call_error(item)
    fields = next((item[key] for key in _WRAPPER_KEYS if isinstance(item.get(key), dict)), item)
    if not isinstance(name := fields.get("name"), str) or not name.strip():
        raise _build_call_error(item)
    arguments = next((fields[key] for key in _ARGUMENT_KEYS if fields.get(key) is not None), None)
    call_id = as_text(item.get("call_id") or item.get("id") or fields.get("toolUseId"))
    return ToolCall(replace_surrogates(name.strip()), _parse_arguments(arguments), call_id)


def _list_call_items(cell: object) -> list[Any]:
    if not isinstance(value := parse_structure(cell), str):
        return value if isinstance(value, list) else [] if value is None else [value]
    if value.strip().lower() in (*_NO_CALL_VALUES, *_BLANK_VALUES):
        return []
    return list(map(_parse_call_expression, _match_consecutively(_CALL_EXPRESSION, value.strip())))


def _parse_call_expression(call: re.Match[str]) -> dict[str, Any]:
    """Parse a call such as `refund(order=A18)`. An argument that is not valid JSON is a string."""
    if call[2] is None:
        return {"name": call[1]}
    arguments = {}
    for key, text in (match.groups() for match in _match_consecutively(_KEYWORD_ARGUMENT, call[2].strip(), call[0])):
        try:
            arguments[key] = json.loads(text)
        except ValueError, RecursionError:
            arguments[key] = text.strip().removeprefix("'").removesuffix("'")
    return {"name": call[1], "arguments": arguments}


def _match_consecutively(pattern: re.Pattern[str], text: str, source_text: str = "") -> Iterator[re.Match[str]]:
    """Yield contiguous matches that cover `text`. Raises `MalformedCellError` at a gap."""
    offset = 0
    while offset < len(text):
        if not (match := pattern.match(text, offset)):
            raise _build_call_error(source_text or text)
        offset = match.end()
        yield match


def _is_non_call_part(item: object) -> bool:
    if not isinstance(item, dict) or not item.keys().isdisjoint(("name", *_WRAPPER_KEYS)):
        return False
    return "text" in item or item.get("type", CALL_TYPES[0]) not in CALL_TYPES


def _parse_arguments(arguments: object) -> dict[str, Any] | None:
    """Return `arguments` as storable JSON values. OpenAI sends them as a string, which may be invalid JSON."""
    if (text := as_text(arguments)) is None:
        return None
    try:
        value = json.loads(text.strip() or "{}", strict=False, parse_constant=str, parse_float=_parse_finite_float)
        if isinstance(value, dict) and not limits.is_too_deep(value):
            return dict(json.loads(as_text(value) or ""))
    except ValueError, RecursionError:
        pass
    return {INVALID_ARGUMENTS: text}


def _parse_finite_float(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _build_call_error(value: object) -> MalformedCellError:
    return MalformedCellError("chat.not_a_call", value=truncate_text(as_text(value) or "null", 80))
