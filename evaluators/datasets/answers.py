"""Extract an answer's text from a chat message, without leading thinking blocks."""

from collections.abc import Sequence
from typing import Any

from evaluators.datasets.cells import as_references, as_text, parse_structure
from evaluators.datasets.thinking import strip_thinking
from evaluators.text import replace_surrogates

_ASSISTANT_ROLES = ("assistant", "ai", "model")
_LANGCHAIN_TYPES = ("ai", "AIMessage", "AIMessageChunk")
_TEXT_PARTS = ("text", "output_text")
THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning")
_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def as_answer(value: object) -> str | None:
    """Return the text to grade, without leading thinking. A message object yields its content."""
    content = None if isinstance(value, str) else extract_message_text(value)
    text = as_text(value if content is None else content)
    return text and strip_thinking(text)


def as_stored_answer(cell: object, reference: object) -> str | None:
    """Return the text to grade in `cell`, which may be a serialised message.

    That is either a logged message or requested JSON output. It is unwrapped if `reference` is plain text, or if the
    message's content is JSON.
    """
    if type(cell) is str and "{" not in cell:
        return strip_thinking(replace_surrogates(cell))
    if (content := parse_serialized_message(cell)) is None:
        return as_answer(cell)
    has_text_reference = reference not in (None, "") and not contains_objects(reference)
    return as_answer(content if has_text_reference or contains_objects(strip_thinking(content)) else cell)


def as_expected(cell: object, answer: object) -> tuple[tuple[str, ...], str | None]:
    """Return `as_references` of `cell`. A message yields its content, and a serialised one also its JSON."""
    if (type(cell) is str and "{" not in cell) or (content := extract_message_text(parse_structure(cell))) is None:
        return as_references(cell)
    texts, reference_json = as_references(content)
    is_serialized = isinstance(cell, str) or parse_serialized_message(answer) is not None
    return texts, as_text(cell) if is_serialized and not contains_objects(content) else reference_json


def get_original_answer(cells: Sequence[object], graded_texts: Sequence[str | None]) -> str | None:
    """Return the original text of the `cells` that differ from `graded_texts`."""
    pairs = zip(map(as_text, cells), graded_texts, strict=True)
    return "\n\n".join(original for original, text in pairs if original and original != text) or None


def parse_serialized_message(cell: object) -> str | None:
    """Return the content of a message serialised as a string, or None for any other value."""
    return extract_message_text(parse_structure(cell)) if isinstance(cell, str) and "{" in cell else None


def extract_message_text(value: object) -> str | None:
    """Return the text of an assistant message, a list of parts, or a provider response.

    A message with only thinking yields "". A tool call or any other value yields None.
    """
    match value:
        case {"choices": [{"message": message}]} | {"candidates": [{"content": message}]}:
            return extract_message_text(message)
        case {"object": "text_completion", "choices": [{"text": str(text)}]}:
            return text
        case {"choices": [{"text": str(text), "finish_reason": _}]} | {"response": str(text), "done": bool()}:
            return text
        case {"object": "response", "output": [*items]} | {"messages": [*items]}:
            return extract_message_text(items)
        case {"message": {"role": "assistant"} as message} | {"output": {"message": {"role": "assistant"} as message}}:
            return extract_message_text(message)
        case [*_, last] if (message := _get_assistant_fields(last)) is not None:
            return _extract_content_text(message)
        case _ if (message := _get_assistant_fields(value)) is not None:
            return _extract_content_text(message)
    return _join_text_parts(value, is_in_message=False)


def contains_objects(cell: object) -> bool:
    value = parse_structure(cell)
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def _get_assistant_fields(value: object) -> dict[str, Any] | None:
    """Return the fields of an assistant's message, which LangChain may nest."""
    match value:
        case {"lc": _, "id": [*_, kind], "kwargs": dict(fields)} | {"type": kind, "data": dict(fields)}:
            return fields if kind in _LANGCHAIN_TYPES else None
        case dict() if value.get("role") in _ASSISTANT_ROLES or value.get("type") in _LANGCHAIN_TYPES:
            return value
    return None


def _extract_content_text(message: dict[str, Any]) -> str | None:
    content = message.get("content", message.get("parts"))
    if not content and not message.get("tool_calls") and any(map(message.get, _THINKING_FIELDS)):
        return ""
    return content if isinstance(content, str) else _join_text_parts(content, is_in_message=True)


def _join_text_parts(parts: object, is_in_message: bool) -> str | None:
    """Join the text parts. Outside a message, a list with any non-text, non-thinking item may be a JSON answer.

    Providers split a sentence at a citation, so only a part of another type inserts a line break.
    """
    if not isinstance(parts, list) or not parts:
        return None
    lines = [""]
    for part in parts:
        match part:
            case {"thought": True} | {"reasoningContent": _}:
                pass
            case {"type": kind} if kind in THINKING_TYPES:
                pass
            case {"text": str(text)} if is_in_message or part.get("type") in _TEXT_PARTS:
                lines[-1] += text
            case str(text) if is_in_message:
                lines[-1] += text
            case _ if is_in_message:
                lines.append("")
            case _:
                return None
    return "\n".join(filter(None, lines)) or (None if len(lines) > 1 else "")
