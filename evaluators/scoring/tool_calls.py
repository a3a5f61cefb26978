"""The evaluator that compares actual tool calls with expected ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case, ToolCall
from evaluators.core.conversations import format_argument_value, format_tool_call, is_chat_log, number_messages_by_turn
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.core.grades import Grade
from evaluators.datasets.calls import UNREADABLE, parse_actual_calls
from evaluators.errors import InputError
from evaluators.scoring.bipartite_matching import find_maximum_matching, has_ordered_matching
from evaluators.scoring.registry import register
from evaluators.scoring.structured import to_json_key
from evaluators.scoring.tool_names import is_read_only
from evaluators.text import truncate_text

TOOL_CALLS = "tool_calls"

_MAX_LISTED_CALLS = 3
_MAX_VALUE_LENGTH = 200
# A call that is longer than this is shown with only the arguments that differ.
_MAX_CALL_LENGTH = 100

# A failure message, and the index of the actual call that it refers to, if any.
_Mismatch = tuple[str, int | None]


@register(TOOL_CALLS)
@dataclass(frozen=True, kw_only=True)
class ToolCalls(Evaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("expected_tools", "tool_calls")

    order: Literal["any", "in_order"] = "any"
    # Which unexpected calls pass: those whose names mark them as read-only, all of them, or none.
    extra: Literal["read_only", "allow", "forbid"] = "read_only"
    arguments: Literal["subset", "exact", "ignore"] = "subset"
    # Tools that must never be called, whatever the case expects.
    forbid: str | list[str] | None = None
    # Tools that may be called without being expected. `forbid` takes precedence.
    allow: str | list[str] | None = None

    def __post_init__(self) -> None:
        for key, names in self._tool_names.items():
            if getattr(self, key) is not None and not names:
                raise InputError("load.blank", key=key)

    @cached_property
    def inputs(self) -> tuple[InputField, ...]:
        return ("tool_calls",) if self.forbid else self.needs

    def get_effective_option(self, option: str) -> object:
        return sorted(self._tool_names[option]) if option in self._tool_names else super().get_effective_option(option)

    @cached_property
    def _tool_names(self) -> dict[str, frozenset[str]]:
        return {"forbid": _parse_tool_names(self.forbid), "allow": _parse_tool_names(self.allow)}

    def grade(self, case: Case, answer: Answer) -> Grade:
        actual_calls = answer.tool_calls or ()
        for call in (*(case.expected_tools or ()), *actual_calls):
            if UNREADABLE in (arguments := call.arguments or {}):
                return Grade.ungraded(str(arguments[UNREADABLE]))
        mismatches = self._find_mismatches(case.expected_tools, actual_calls)
        if not mismatches:
            key = "tools.as_expected" if case.expected_tools else "tools.nothing_wrong"
            return Grade(1, True, translate(key, calls=_format_calls(actual_calls)))
        lines = [text for text, _ in mismatches[:10]]
        if len(mismatches) > 10:
            lines.append(translate("tools.more", number=len(mismatches) - 10))
        failed_index = next((index for _, index in mismatches if index is not None), None)
        turn = _find_call_turn(failed_index, case, answer) if is_chat_log(answer) else None
        return Grade(0, False, "\n".join(lines), turn=turn)

    def _find_mismatches(
        self, expected_calls: Sequence[ToolCall] | None, actual_calls: Sequence[ToolCall]
    ) -> list[_Mismatch]:
        mismatches: list[_Mismatch] = []
        for index, call in enumerate(actual_calls):
            if call.name in self._tool_names["forbid"]:
                mismatches.append((translate("tools.forbidden", call=_format_call(call)), index))
        if expected_calls is None:
            return mismatches
        candidates = [
            [index for index, call in enumerate(actual_calls) if self._matches_call(expected_call, call)]
            for expected_call in expected_calls
        ]
        matching = find_maximum_matching(candidates)
        unmatched_indexes = sorted(set(range(len(actual_calls))) - set(matching.values()))
        missing_calls = [call for index, call in enumerate(expected_calls) if index not in matching]
        mismatches += [_describe_missing_call(call, actual_calls, unmatched_indexes) for call in missing_calls]
        if not missing_calls and self.order == "in_order" and not has_ordered_matching(candidates):
            matched_calls = [actual_calls[index] for index in sorted(matching.values())]
            expected_text, actual_text = _format_calls(expected_calls, 10), _format_calls(matched_calls, 10)
            mismatches.append((translate("tools.order", expected=expected_text, got=actual_text), None))
        reported_indexes = {index for _, index in mismatches}
        for index in unmatched_indexes:
            call = actual_calls[index]
            if index not in reported_indexes and not self._permits_unexpected(call):
                text = translate("tools.unexpected", call=_format_call(call), name=truncate_text(call.name, 100))
                mismatches.append((text, index))
        return mismatches

    def _permits_unexpected(self, call: ToolCall) -> bool:
        if self.extra == "allow" or call.name in self._tool_names["allow"]:
            return True
        return self.extra == "read_only" and is_read_only(call.name)

    def _matches_call(self, expected: ToolCall, actual: ToolCall) -> bool:
        if expected.name != actual.name or self.arguments == "ignore" or expected.arguments is None:
            return expected.name == actual.name
        is_extra_allowed = self.arguments == "subset" or (actual.arguments or {}).keys() <= expected.arguments.keys()
        return is_extra_allowed and not _find_differing_arguments(expected, actual)


def _parse_tool_names(option_value: str | list[str] | None) -> frozenset[str]:
    """Return the names in a list, a JSON list, or a string that separates them with `+`, commas or spaces."""
    if isinstance(option_value, str) and "[" not in option_value:
        option_value = re.sub(r"[+\s]", ",", option_value)
    return frozenset(call.name for call in parse_actual_calls(option_value))


def _describe_missing_call(
    expected: ToolCall, actual_calls: Sequence[ToolCall], unmatched_indexes: list[int]
) -> _Mismatch:
    """Describe a missing `expected` call, and remove the most similar call from `unmatched_indexes`."""
    if indexes := [index for index in unmatched_indexes if actual_calls[index].name == expected.name]:
        index = min(reversed(indexes), key=lambda index: len(_find_differing_arguments(expected, actual_calls[index])))
        unmatched_indexes.remove(index)
        expected_text, actual_text = _format_call_diff(expected, actual_calls[index])
        return translate("tools.instead", expected=expected_text, got=actual_text), index
    if not unmatched_indexes:
        return translate("tools.no_other" if actual_calls else "tools.no_call", expected=_format_call(expected)), None
    actual_text = _format_calls([actual_calls[index] for index in unmatched_indexes])
    call_index = unmatched_indexes[0] if len(unmatched_indexes) == 1 else None
    return translate("tools.instead", expected=_format_call(expected), got=actual_text), call_index


def _format_call_diff(expected: ToolCall, actual: ToolCall) -> list[str]:
    """Format both calls. If either exceeds `_MAX_CALL_LENGTH`, include only the arguments that differ."""
    if max(len(format_tool_call(expected)), len(format_tool_call(actual))) <= _MAX_CALL_LENGTH:
        return [format_tool_call(expected), format_tool_call(actual)]
    keys = _find_differing_arguments(expected, actual) or set(actual.arguments or ()) - set(expected.arguments or ())
    texts = []
    for call in (expected, actual):
        arguments = call.arguments or {}
        parts = [f"{key}={format_argument_value(value)}" for key, value in arguments.items() if key in keys]
        texts.append(f"{call.name}({', '.join([*(truncate_text(part, 600) for part in parts), '…'])})")
    return texts


def _find_differing_arguments(expected: ToolCall, actual: ToolCall) -> list[str]:
    """Return the names of the expected arguments that are missing or different in `actual`."""
    arguments, others = expected.arguments or {}, actual.arguments or {}
    return [key for key in arguments if key not in others or to_json_key(arguments[key]) != to_json_key(others[key])]


def _find_call_turn(call_index: int | None, case: Case, answer: Answer) -> int:
    """Return the turn that contains the call at `call_index`, or 0 if that is None or the turn is unknown."""
    turns = [turn for turn, message in number_messages_by_turn(case, answer) for _ in message.tool_calls]
    return turns[call_index] if call_index is not None and len(turns) == len(answer.tool_calls or ()) else 0


def _format_call(call: ToolCall) -> str:
    return format_tool_call(call, _MAX_VALUE_LENGTH)


def _format_calls(calls: Sequence[ToolCall], max_count: int = _MAX_LISTED_CALLS) -> str:
    """Format `calls` with their arguments, or only their names if there are more than `max_count`."""
    if len(calls) <= max_count:
        return ", ".join(truncate_text(_format_call(call), 300) for call in calls) or translate("tools.none")
    return truncate_text(", ".join(call.name for call in calls), 300)
