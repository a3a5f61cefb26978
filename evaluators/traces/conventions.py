"""Read a span's attributes in the OpenTelemetry GenAI, OpenInference and OpenLLMetry conventions."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from evaluators.core.cases import Message, ToolCall
from evaluators.datasets.calls import MalformedCellError, parse_tool_call
from evaluators.datasets.cells import as_text
from evaluators.datasets.chats import get_chat_items, parse_chat
from evaluators.traces.spans import RawSpan, Span, SpanKind

_KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("retriever", "retrieval", "reranker", "vector_db_retrieve"), "retrieval"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
}
# These spans have an input and an output, which are not the application's question and answer.
_AUXILIARY_KINDS = ("embedding", "embeddings", "guardrail", "evaluator", "prompt")
_INPUT_KEYS = ("input.value", "traceloop.entity.input")
_OUTPUT_KEYS = ("output.value", "traceloop.entity.output")
_QUESTION_KEYS = ("question", "query", "input", "user_input", "message", "prompt", "inputs", "kwargs", "args")
_ANSWER_KEYS = ("answer", "output", "response", "result", "reply", "content", "text", "outputs")
_SESSION_KEYS = ("session.id", "gen_ai.conversation.id", "session_id", "thread_id", "conversation_id")
# OpenInference writes this in place of content that it was told to hide.
_REDACTED = "__REDACTED__"
_PROPERTY_PREFIX = "traceloop.association.properties."
# Of these families, only the names of the model and the agent describe an answer.
_EXCLUDED_ATTRIBUTE = re.compile(
    r"(?:gen_ai|llm|input|output|retrieval|reranker|embedding|tool|traceloop|openinference|db|telemetry|process)\."
    r"|metadata$",
    re.I,
)
_CREDENTIAL = re.compile(
    r"header|authorization|cookie|passw(?:or)?d|secret|credential|(?:api|access|private).?key"
    r"|(?:^|access|auth|api|bearer|refresh|session|id).?token$|url\.(?:full|query)|http\.(?:url|target)",
    re.I,
)
_JSON_KEY = re.compile(r'"([^"\\]{1,100})\\*"\s*:')
_INCLUDED_ATTRIBUTES = ("gen_ai.request.model", "gen_ai.agent.name", "gen_ai.conversation.id", "llm.model_name")


def parse_span(raw: RawSpan) -> Span:
    """Normalize `raw`. Raises `MalformedCellError` if its messages or its tool call cannot be parsed."""
    attributes = {key: value for event in raw.events for key, value in event.items() if key.startswith("gen_ai.")}
    attributes |= {key: value for key, value in raw.attributes.items() if value != _REDACTED}
    declared_kinds = [str(attributes[key]).lower() for key in _KIND_KEYS if key in attributes]
    kinds = [_KINDS[declared] for declared in declared_kinds if declared in _KINDS]
    kind: SpanKind = kinds[0] if kinds else "step"
    content: dict[str, Any] = {}
    if kind == "tool":
        content = {"call": _read_tool_call(attributes, raw.name)}
    elif (passages := _read_passages(attributes, raw, kind)) is not None:
        kind, content = "retrieval", {"passages": passages}
    elif kind != "retrieval" and not any(declared in _AUXILIARY_KINDS for declared in declared_kinds):
        instructions = _try_parse_json(attributes.get("gen_ai.system_instructions"))
        inputs = parse_chat([{"role": "system", "content": instructions}]) if instructions else ()
        inputs += _read_messages(attributes, "input", "gen_ai.prompt", "user")
        outputs = _read_messages(attributes, "output", "gen_ai.completion", "assistant")
        kind = "model" if inputs and not declared_kinds else kind
        is_raw_input = is_raw_output = False
        if not inputs:
            inputs, is_raw_input = _parse_step_payload(_get_first(attributes, _INPUT_KEYS), "user", _QUESTION_KEYS)
        if not outputs:
            payload = _get_first(attributes, _OUTPUT_KEYS)
            outputs, is_raw_output = _parse_step_payload(payload, "assistant", _ANSWER_KEYS)
        if kind == "model":
            # A model's raw input and output are its whole request and response, and no question or answer.
            inputs, outputs = () if is_raw_input else inputs, () if is_raw_output else outputs
        content = {"asked": inputs, "replied": outputs, "is_asked_raw": is_raw_input, "is_replied_raw": is_raw_output}
    error = None if raw.error is None else raw.error or as_text(attributes.get("error.type")) or raw.name or "error"
    return Span(kind, raw.start, raw.end, raw.is_root, error=error, attributes=_select_metadata(raw), **content)


def may_contain_credentials(name: str, text: str) -> bool:
    """Return whether an attribute or a column is named as credentials are, or is JSON with a key that is."""
    keys = _JSON_KEY.findall(text) if text.lstrip().startswith(("{", "[")) else []
    return any(map(_CREDENTIAL.search, (name.strip(), *keys)))


def _read_messages(attributes: Mapping[str, Any], direction: str, prefix: str, role: str) -> tuple[Message, ...]:
    """Return the "input" or "output" messages in any of the three conventions. `prefix` is OpenLLMetry's key."""
    if messages := _try_parse_json(attributes.get(f"gen_ai.{direction}.messages")):
        if not isinstance(messages, list):
            raise MalformedCellError("chat.not_a_list")
        return parse_chat([_normalize_parts(genai_message) for genai_message in messages])
    chat = []
    for flat_message in _unflatten_list(attributes, f"llm.{direction}_messages") or _unflatten_list(attributes, prefix):
        fields = {key.removeprefix("message."): value for key, value in flat_message.items()}
        parts = [
            {"text": part.get("message_content.text")}
            for part in _unflatten_list(fields, "contents")
            if part.get("message_content.type") != "reasoning"
        ]
        flat_calls = _unflatten_list(fields, "tool_calls")
        calls = [{key.rpartition(".")[2]: value for key, value in call.items()} for call in flat_calls]
        if (content := parts or fields.get("content")) or calls or fields.get("role"):
            message = {"role": fields.get("role") or role, "content": content}
            chat.append(message | {"tool_calls": calls, "tool_call_id": fields.get("tool_call_id")})
    return parse_chat(chat)


def _normalize_parts(message: object) -> object:
    """Convert a GenAI message's tool results and attachments to the format of `parse_chat`."""
    if not isinstance(message, dict) or not isinstance(message.get("parts"), list):
        return message
    parts, has_results = [], False
    for part in message["parts"]:
        match part:
            case {"type": "tool_call_response"}:
                result = part.get("response", part.get("result"))
                parts.append({"type": "tool_result", "tool_call_id": part.get("id"), "content": result})
                has_results = True
            case {"type": "blob" | "uri" | "file"}:
                parts.append({})
            case _:
                parts.append(part)
    return {**message, "parts": parts, **({"role": "user"} if has_results and message.get("role") == "tool" else {})}


def _parse_step_payload(payload: object, role: str, keys: tuple[str, ...]) -> tuple[tuple[Message, ...], bool]:
    """Return a step's input or output as messages, and whether they contain only its raw JSON."""
    node = _try_parse_json(payload)
    while True:
        if isinstance(node, dict | list) and get_chat_items(node):
            try:
                chat = parse_chat(node)
            except MalformedCellError:
                break
            return (chat if role == "user" else tuple(message for message in chat[-1:] if message.role == role)), False
        if isinstance(node, list) and len(node) == 1:
            node = node[0]
        elif isinstance(node, dict) and (key := next((key for key in keys if node.get(key)), None)):
            node = node[key]
        else:
            break
    if role == "assistant" and _is_empty_answer(node):
        return (Message(role, ""),), False
    text = node if isinstance(node, str) else as_text(_try_parse_json(payload))
    return ((Message(role, text),) if text and text.strip() else ()), isinstance(node, dict | list)


def _is_empty_answer(output: object) -> bool:
    """Return whether a step recorded an empty answer, as opposed to no output."""
    if not isinstance(output, dict):
        return isinstance(output, str) and not output.strip()
    answers = [output[key] for key in _ANSWER_KEYS if key in output]
    # A null may be an unused field, beside an answer under a key that is not known here.
    return "" in answers or (None in answers and not any(isinstance(member, str) for member in output.values()))


def _read_tool_call(attributes: Mapping[str, Any], name: str) -> ToolCall:
    arguments = _try_parse_json(_get_first(attributes, ("gen_ai.tool.call.arguments", *_INPUT_KEYS)))
    match arguments:
        case {"args": [], "kwargs": dict(keyword_arguments)} | {"input_str": _, "inputs": dict(keyword_arguments)}:
            arguments = keyword_arguments
    name = _get_first(attributes, ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")) or name
    call_id = _get_first(attributes, ("gen_ai.tool.call.id", "tool.id"))
    arguments = arguments if isinstance(arguments, dict | None) else {"input": arguments}
    return parse_tool_call({"name": name, "id": call_id, "arguments": arguments})


def _read_passages(attributes: Mapping[str, Any], raw: RawSpan, kind: SpanKind) -> tuple[str, ...] | None:
    """Return the retrieved texts, or None if the span is not a retrieval or did not record them."""
    flattened = _unflatten_list(attributes, "retrieval.documents")
    flattened = flattened or _unflatten_list(attributes, "reranker.output_documents")
    events = [event for event in raw.events if "db.query.result.document" in event]
    documents = flattened or events or _try_parse_json(attributes.get("gen_ai.retrieval.documents"))
    if documents is None:
        match _try_parse_json(_get_first(attributes, _OUTPUT_KEYS)):
            case {"documents": [*retrieved]} if kind == "retrieval" or "retriever" in raw.name.lower():
                documents = retrieved
            case [*retrieved] if kind == "retrieval":
                documents = retrieved
            # OpenInference flattens a list into attributes, so a search that found nothing has none.
            case _ if kind == "retrieval" and attributes.get("input.value") and not attributes.get("output.value"):
                documents = []
    if not isinstance(documents, list):
        return None
    keys = ("document.content", "db.query.result.document", "content", "page_content", "text")
    contents = (_get_first(document, keys) if isinstance(document, dict) else document for document in documents)
    texts = tuple(filter(None, map(as_text, contents)))
    return texts if texts or not documents else None


def _select_metadata(raw: RawSpan) -> dict[str, str]:
    """Return the attributes that a report can be broken down by, with the session under one name."""
    custom = metadata if isinstance(metadata := _try_parse_json(raw.attributes.get("metadata")), dict) else {}
    merged = {**raw.resource, **custom, **raw.attributes}
    merged = {key.removeprefix(_PROPERTY_PREFIX): value for key, value in merged.items()}
    merged["session"] = _get_first(merged, _SESSION_KEYS)
    return {
        key: as_text(value) or ""
        for key, value in merged.items()
        if isinstance(value, str | int | float)
        and (key in _INCLUDED_ATTRIBUTES or not _EXCLUDED_ATTRIBUTE.match(key))
        and not may_contain_credentials(key, str(value))
    }


def _unflatten_list(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Return the items of a list that was flattened into keys such as `prefix.0.name`."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (match := re.fullmatch(r"\.([0-9]{1,6})\.(.+)", key[len(prefix) :])):
            items.setdefault(int(match[1]), {})[match[2]] = value
    return [items[index] for index in sorted(items)]


def _get_first(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((attributes[key] for key in keys if attributes.get(key) is not None), None)


def _try_parse_json(value: object) -> Any:
    """Parse `value` if it is the JSON text of a list, object or string, and else return it unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
        with suppress(ValueError):
            return from_json(value)
    return value
