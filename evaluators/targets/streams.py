"""Assemble an answer from a stream of server-sent events or JSON lines."""

import codecs
import re
import time
from dataclasses import dataclass
from typing import Any

import jmespath

from evaluators.core.cases import Answer
from evaluators.datasets.calls import parse_actual_calls
from evaluators.datasets.cells import DECODER, as_amount, as_passages, as_text
from evaluators.datasets.thinking import strip_thinking
from evaluators.targets.base import TargetError
from evaluators.targets.settings import HttpSettings

_LINE_END = re.compile(r"\r\n|\n|\r(?!\Z)")
_FAILURE_EVENT_TYPES = ("error", "response.failed", "response.incomplete")


class StreamError(TargetError):
    """The stream failed or was truncated. `key` is the message key, and `text` may contain secrets."""

    def __init__(self, key: str, text: str = "") -> None:
        self.key = key
        self.text = text


@dataclass
class _PartialCall:
    index: object
    id: str | None
    name: str = ""
    arguments: str = ""


class StreamParser:
    """An incremental parser, which applies the target's JMESPath expressions to each event."""

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._start_time = time.monotonic()
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._unfinished_line = ""
        self._event_name = ""
        self._data: list[str] = []
        self._texts: list[str] = []
        self._passages: list[str] = []
        self._calls: list[_PartialCall] = []
        self._cost: float | None = None
        self._first_token_seconds: float | None = None
        # Whether the stream's protocol has a closing event that is still to come.
        self._awaits_end = bool(settings.done)
        self._has_ended = False
        # Whether nothing more has to be read.
        self.is_done = False

    def feed(self, chunk: bytes) -> None:
        *lines, self._unfinished_line = _LINE_END.split(self._unfinished_line + self._decoder.decode(chunk))
        for line in lines:
            self._handle_line(line)

    def finish(self) -> Answer:
        """Return the answer, whose prediction is None if no event had one. Raise `StreamError` if truncated."""
        # An unterminated line is the only sign that a plain-text stream was truncated.
        if self._settings.prediction == "@" and self._unfinished_line.strip() not in ("", "data: [DONE]"):
            raise StreamError("target.stream_broke")
        self.feed(b"\n\n")
        if self._awaits_end and not self._has_ended:
            raise StreamError("target.stream_broke")
        call_fields = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self._calls]
        settings, calls = self._settings, parse_actual_calls(call_fields)
        return Answer(
            strip_thinking(as_text("".join(self._texts)) or "") if self._texts or calls else None,
            retrieved=tuple(dict.fromkeys(self._passages)) if settings.retrieved else None,
            tool_calls=calls if settings.tool_calls else None,
            cost=self._cost,
            first_token_seconds=self._first_token_seconds,
        )

    def _handle_line(self, line: str) -> None:
        if self._settings.stream == "jsonl":
            self._handle_event(line if line.strip() else "")
        elif line:
            field, _, value = line.partition(":")
            self._data += [value.removeprefix(" ")] if field == "data" else []
            self._event_name = value.strip() if field == "event" else self._event_name
        else:
            self._handle_event("\n".join(self._data))
            self._event_name, self._data = "", []

    def _handle_event(self, data: str) -> None:
        if self.is_done:
            return
        if self._event_name == "error":
            raise StreamError("target.stream_error", data)
        if data.strip() == "[DONE]":
            self.is_done = self._has_ended = True
        elif data:
            event = self._parse_event(data)
            if isinstance(event, dict) and (event.get("error") or event.get("type") in _FAILURE_EVENT_TYPES):
                raise StreamError("target.stream_error", data)
            self._extract_fields(data if self._settings.prediction == "@" else event)
            self._update_protocol_state(event)

    def _parse_event(self, data: str) -> Any:
        """Return the event's JSON, or its text if it is not meant to be JSON."""
        try:
            return DECODER.decode(data)
        except ValueError, RecursionError:
            if self._settings.prediction != "@" and data.lstrip().startswith("{"):
                raise StreamError("target.stream_broke") from None
            return data

    def _extract_fields(self, event: Any) -> None:
        # A JMESPath condition evaluates to false for the events that it excludes.
        matches = self._settings.search_fields(event)
        text, passages, calls, cost = (None if match is False else match for match in matches)
        if text is not None:
            self._texts.append(text if isinstance(text, str) else as_text(text) or "")
        self._passages += as_passages(passages) or ()
        for delta in calls if isinstance(calls, list) else filter(None, [calls]):
            self._merge_call_delta(delta if isinstance(delta, dict) else {"name": delta})
        self._cost = self._cost if as_amount(cost) is None else as_amount(cost)
        if self._first_token_seconds is None and (text or self._calls):
            self._first_token_seconds = time.monotonic() - self._start_time

    def _merge_call_delta(self, delta: dict[str, Any]) -> None:
        """Start a call, or extend the one with the index of `delta`, which defaults to the last call."""
        fields = delta["function"] if isinstance(delta.get("function"), dict) else delta
        name, index, call_id = as_text(fields.get("name")), delta.get("index"), delta.get("call_id") or delta.get("id")
        call = next((call for call in reversed(self._calls) if index in (None, call.index)), None)
        is_new_call = call_id != call.id if call and call_id else index is None
        if (name and is_new_call) or (not call and (name or index is not None)):
            self._calls.append(call := _PartialCall(index, call_id))
        if call:
            arguments = next(filter(None, map(fields.get, ("arguments", "partial_json", "args", "input"))), "")
            call.name, call.arguments = call.name or name or "", call.arguments + (as_text(arguments) or "")

    def _update_protocol_state(self, event: Any) -> None:
        """Record whether `event` starts or ends an OpenAI, Anthropic or Ollama stream, or matches `done`."""
        if self._settings.done:
            self._has_ended |= bool(jmespath.search(self._settings.done, event))
            return
        match event:
            case {"choices": [{"finish_reason": str(reason)}, *_]} if reason:
                self._has_ended = True
            case {"type": "message_stop" | "response.completed"} | {"done": True}:
                self._has_ended = True
            case {"choices": list()} | {"type": "message_start" | "response.created"} | {"done": False}:
                self._awaits_end = True
