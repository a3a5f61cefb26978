"""Assemble a row's messages, and serialize them in OpenAI's chat format."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from evaluators.core.cases import Answer, Case, Message, ToolCall
from evaluators.text import truncate_text

# This is sent to a model, so it is not in the catalogue.
_NO_RESULT = "The result of this call was not recorded."


def get_message_history(case: Case, answer: Answer) -> tuple[Message, ...]:
    """Return the messages that preceded the question when `answer` was produced."""
    return case.messages if answer.chat is None or answer.chat.before is None else answer.chat.before


def build_input_messages(case: Case) -> tuple[Message, ...]:
    return (*case.messages, Message("user", case.question or ""))


def build_recorded_messages(case: Case, answer: Answer) -> tuple[Message, ...]:
    """Return the messages up to the question, and those that a file had after it."""
    input_messages = build_input_messages(case._replace(messages=get_message_history(case, answer)))
    return input_messages + answer.chat.after if answer.chat else input_messages


def number_messages_by_turn(case: Case, answer: Answer) -> list[tuple[int, Message]]:
    """Return all messages with their turn numbers. Each user message starts a turn."""
    turn, numbered = 0, []
    for message in (*build_input_messages(case._replace(messages=get_message_history(case, answer))), *answer.messages):
        turn += message.role == "user"
        numbered.append((max(turn, 1), message))
    return numbered


def is_chat_log(answer: Answer) -> bool:
    return bool(answer.chat and answer.chat.is_log)


def is_conversation(case: Case, answer: Answer) -> bool:
    """Return whether the row has more messages than one question and one reply."""
    return bool(get_message_history(case, answer) or (answer.chat and answer.chat.after[1:]))


def format_tool_call(call: ToolCall, max_value_length: int = 2000) -> str:
    """Format `call` for display, as in `refund(order=A18)`."""
    if call.arguments is None:
        return call.name
    texts = {key: format_argument_value(value) for key, value in call.arguments.items()}
    arguments = ", ".join(f"{key}={truncate_text(text, max_value_length)}" for key, text in texts.items())
    return f"{call.name}({arguments})"


def format_argument_value(value: object) -> str:
    """Return `value` as JSON. A string is unquoted unless that would be ambiguous."""
    if isinstance(value, str) and value and value == value.strip() and value.isprintable():
        try:
            json.loads(value)
        except ValueError, RecursionError:
            return value
    return json.dumps(value, ensure_ascii=False)


def serialize_tool_call(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name} | ({} if call.arguments is None else {"arguments": call.arguments})


def serialize_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Return the messages in OpenAI's chat format, with nothing added or left out."""
    return [
        {"role": message.role, "content": message.content}
        | ({"tool_calls": list(map(_serialize_openai_call, message.tool_calls))} if message.tool_calls else {})
        | ({"tool_call_id": message.call_id} if message.call_id else {})
        for message in messages
    ]


def build_request_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Serialize `messages` for a model request, in which every tool call needs an id and a result."""
    return serialize_messages(list(_pair_calls_with_results(messages)))


def _pair_calls_with_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield `messages` with an id and a result for each tool call.

    A reply that has text and no results loses its calls, as it would in a chat client.
    """
    next_index = 0
    for index, message in enumerate(messages):
        if index < next_index:
            continue
        later_messages = messages[index + 1 :] if message.tool_calls else ()
        results = list(takewhile(lambda later: later.role == "tool", later_messages))
        if not message.tool_calls or (message.content and not results):
            yield Message(message.role, message.content, call_id=message.call_id)
            continue
        next_index = index + 1 + len(results)
        call_ids = [call.id or f"call_{index}_{call_index}" for call_index, call in enumerate(message.tool_calls)]
        calls = (replace(call, id=call_id) for call, call_id in zip(message.tool_calls, call_ids, strict=True))
        yield Message(message.role, message.content, tuple(calls))
        unmatched_ids = [call_id for call_id in call_ids if all(result.call_id != call_id for result in results)]
        for result in results:
            call_id = result.call_id if result.call_id in call_ids or not unmatched_ids else unmatched_ids.pop(0)
            yield Message("tool", result.content, call_id=call_id or call_ids[-1])
        yield from (Message("tool", _NO_RESULT, call_id=call_id) for call_id in unmatched_ids)


def _serialize_openai_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments or {}, ensure_ascii=False)}
    return ({"id": call.id} if call.id else {}) | {"type": "function", "function": function}
