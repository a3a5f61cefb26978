"""Parse chats in each provider's and tool's format."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeGuard

from evaluators.core.cases import Message, ToolCall
from evaluators.datasets.answers import THINKING_TYPES
from evaluators.datasets.calls import CALL_TYPES, MalformedCellError, parse_actual_calls, parse_tool_call
from evaluators.datasets.cells import as_text, parse_structure
from evaluators.datasets.thinking import strip_thinking
from evaluators.text import replace_surrogates, truncate_text

# The placeholder for an image, audio or file part.
ATTACHMENT = "[attachment]"

_ROLES = {
    name: role
    for role, names in {
        "system": "system",
        "developer": "developer",
        "user": "user human",
        "assistant": "assistant ai gpt model bot chatgpt",
        "tool": "tool function observation function_response ipython",
        "call": "function_call tool_call",
    }.items()
    for name in names.split()
}
_CONTENT_KEYS = ("content", "value", "parts", "text")
_CALL_KEYS = ("tool_calls", "tools_called", "toolsCalled", "function_call")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
_CHAT_START = re.compile(r"""\s*\[\s*\{\s*["'](?:role|from|content)["']""")


def get_chat_items(cell: object) -> list[Any] | None:
    """Return the raw messages in `cell`, or None unless it is a chat with a user message."""
    match value := parse_structure(cell):
        case {"messages": [*items]} | {"contents": [*items]}:
            pass
        case _:
            items = value if isinstance(value, list) else []
    messages = (_unwrap_message(item) for item in items if isinstance(item, dict))
    has_question = any(_get_role(message) == "user" and message.keys() & _CONTENT_KEYS for message in messages)
    return items if has_question else None


def is_chat_like(cell: object) -> bool:
    """Return whether `cell` resembles a chat, even a truncated one or one with no user message."""
    if isinstance(cell, str):
        return bool(_CHAT_START.match(cell))
    return isinstance(cell, list) and any(isinstance(item, dict) and _get_role(item) for item in cell)


def parse_chat(cell: object) -> tuple[Message, ...]:
    """Return the messages in `cell`. Raises `MalformedCellError` with the number of an invalid message."""
    items = get_chat_items(cell) or parse_structure(cell)
    if not isinstance(items, list):
        raise MalformedCellError("chat.not_a_list")
    messages: list[Message] = []
    for number, item in enumerate(items, 1):
        try:
            for message in _parse_item(item):
                if messages and messages[-1].role == "assistant" and message.tool_calls and not message.content:
                    # A message with only calls belongs to the preceding reply.
                    messages[-1] = replace(messages[-1], tool_calls=messages[-1].tool_calls + message.tool_calls)
                else:
                    messages.append(message)
        except MalformedCellError as error:
            raise MalformedCellError("chat.in_message", number=number, cause=error) from None
    return tuple(messages)


def extract_reply_calls(reply: object) -> tuple[ToolCall, ...]:
    """Return the calls in a message, a provider's response, or a list of messages after its last user message."""
    match value := parse_structure(reply):
        case {"choices": [{"message": inner}]} | {"candidates": [{"content": inner}]} | {"message": dict(inner)}:
            return extract_reply_calls(inner)
        case {"object": "response", "output": [*items]} | {"messages": [*items]}:
            return extract_reply_calls(items)
    try:
        messages = parse_chat(value if isinstance(value, list) else [value])
    except MalformedCellError:
        return ()
    start = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    return collect_calls(messages[start:])


def collect_calls(messages: Iterable[Message]) -> tuple[ToolCall, ...]:
    return tuple(call for message in messages for call in message.tool_calls)


def filter_replies(messages: Iterable[Message]) -> list[Message]:
    return [message for message in messages if message.role == "assistant"]


def is_chat(cell: object) -> bool:
    """Return whether `cell` is or resembles a chat, or is a history of [question, reply] pairs."""
    if get_chat_items(cell) or is_chat_like(cell):
        return True
    return isinstance(items := parse_structure(cell), list) and bool(items) and all(map(_is_pair, items))


def _is_pair(item: object) -> TypeGuard[list[str]]:
    return isinstance(item, list) and len(item) == 2 and all(isinstance(text, str) for text in item)


def _parse_item(item: object) -> Iterator[Message]:
    if _is_pair(item):
        yield from map(Message, ("user", "assistant"), map(replace_surrogates, item), strict=False)
        return
    if not isinstance(item, dict):
        raise MalformedCellError("chat.not_a_message", value=truncate_text(as_text(item) or "null", 40))
    fields = _unwrap_message(item)
    kind, role = fields.get("type"), _get_role(fields)
    content = next((fields[key] for key in _CONTENT_KEYS if key in fields), None)
    if kind in CALL_TYPES and "name" in fields and "role" not in fields:
        yield Message("assistant", "", (parse_tool_call(fields),))
    elif kind in _RESULT_TYPES:
        yield _parse_tool_result(fields)
    elif role == "call":
        yield Message("assistant", "", parse_actual_calls(content))
    elif role == "tool":
        yield _parse_tool_result(fields | {"content": content})
    elif role:
        yield from _parse_role_message(role, content or fields.get("refusal"), fields)
    elif kind not in THINKING_TYPES:
        if raw_role := as_text(fields.get("role", fields.get("from", kind))):
            raise MalformedCellError("chat.unknown_role", role=truncate_text(raw_role, 40))
        raise MalformedCellError("chat.no_role")


def _parse_role_message(role: str, content: object, fields: dict[str, Any]) -> Iterator[Message]:
    """Yield a message, and the tool results that Anthropic and Gemini nest in it."""
    calls = [call for key in _CALL_KEYS for call in parse_actual_calls(fields.get(key))]
    texts, results = [], []
    parts: list[Any] = content if isinstance(content, list) else [as_text(content) or ""]
    for part in parts:
        match part:
            case {"thought": True} | {"reasoningContent": _}:
                pass
            case {"type": kind} if kind in THINKING_TYPES:
                pass
            case {"type": kind} if kind in CALL_TYPES:
                # LangChain lists a call both among the parts and under `tool_calls`.
                calls += [] if fields.get("tool_calls") else [parse_tool_call(part)]
            case {"functionCall": _} | {"toolUse": _}:
                calls.append(parse_tool_call(part))
            case {"type": str(kind)} if kind.endswith("tool_result"):
                results.append(_parse_tool_result(part))
            case {"functionResponse": dict(result)} | {"toolResult": dict(result)}:
                results.append(_parse_tool_result(result))
            case _:
                texts.append(_get_part_text(part))
    text = strip_thinking("".join(texts)) if role == "assistant" else "\n".join(texts)
    messages = [Message(role, text, tuple(calls))] if text or calls or not results else []
    yield from (*messages, *results) if role == "assistant" else (*results, *messages)


def _parse_tool_result(fields: dict[str, Any]) -> Message:
    value = next((fields[key] for key in ("content", "output", "response") if key in fields), None)
    are_parts = isinstance(value, list) and all(isinstance(part, dict) and part.get("text") for part in value)
    text = "\n".join(map(_get_part_text, value)) if isinstance(value, list) and value and are_parts else as_text(value)
    call_id = next(filter(None, map(fields.get, ("tool_call_id", "tool_use_id", "call_id", "toolUseId"))), None)
    return Message("tool", text or "", call_id=as_text(call_id))


def _get_part_text(part: object) -> str:
    if isinstance(part, dict):
        part = next((part[key] for key in ("text", "content", "refusal") if isinstance(part.get(key), str)), ATTACHMENT)
    return as_text(part) or ""


def _unwrap_message(item: dict[str, Any]) -> dict[str, Any]:
    """Return a message's fields, which LangChain may nest."""
    match item:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)} | {"type": str(kind), "data": dict(fields)}:
            return fields | {"type": kind}
    return item


def _get_role(fields: dict[str, Any]) -> str | None:
    raw_role = fields.get("role") or fields.get("from") or fields.get("type")
    return _ROLES.get(re.sub("message(chunk)?$", "", raw_role.strip().lower())) if isinstance(raw_role, str) else None
