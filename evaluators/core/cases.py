"""Cases (inputs and expected outputs) and answers (a target's output in one run).

Per-row values are named tuples, which are three times faster to construct than frozen dataclasses.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evaluators.core.assertions import Assertion

NO_METADATA: Mapping[str, str] = {}
# Copying a hash object is faster than constructing one.
_EMPTY_HASH = hashlib.blake2b(digest_size=8)
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True)


@dataclass(frozen=True)
class ToolCall:
    name: str
    # None in an expected call whose arguments do not matter.
    arguments: Mapping[str, Any] | None = None
    # The provider's id for the call, which its result refers to.
    id: str | None = None


@dataclass(frozen=True)
class Message:
    """One message of a chat. Its role is system, developer, user, assistant or tool."""

    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    # In a tool's result, the id of the call that it answers.
    call_id: str | None = None


class Turn(NamedTuple):
    """A case's position in a multi-turn conversation."""

    conversation: str
    number: int = 1
    # A digest of the preceding turns, so that editing one turn changes the later turns' fingerprints.
    earlier: str = ""


@dataclass(frozen=True)
class Chat:
    """The messages around one answer that are not part of the case."""

    # The messages before the question, with the target's earlier replies. None means `Case.messages`.
    before: tuple[Message, ...] | None = None
    # The messages after the question in a file: tool calls, their results and the final reply.
    after: tuple[Message, ...] = ()
    # Whether this is a finished conversation, in which every reply is under test and not only the last.
    is_log: bool = False


@dataclass(frozen=True)
class Usage:
    """`calls` counts successful requests, and `cached` counts verdicts and embeddings served from the cache."""

    calls: int = 0
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Case(NamedTuple):
    """A test case: its input and its expected output."""

    id: str
    question: str | None = None
    references: tuple[str, ...] = ()
    # The reference as JSON, if the file had a list or an object. JSON evaluators compare against it.
    reference_json: str | None = None
    context: str | None = None
    metadata: Mapping[str, str] = NO_METADATA
    # Whether the right answer is to decline.
    should_decline: bool = False
    # The messages that came before the question.
    messages: tuple[Message, ...] = ()
    expected_tools: tuple[ToolCall, ...] | None = None
    assertions: tuple[Assertion, ...] = ()
    turn: Turn | None = None
    # The keys of `metadata` whose values are JSON-encoded, because the file had a non-string there.
    json_columns: tuple[str, ...] = ()

    @property
    def reference(self) -> str | None:
        """All the references as one cell's text."""
        return self.reference_json or (self.references[0] if self.references else None)

    @property
    def fingerprint(self) -> str:
        """A digest that changes when an edit could change a grade.

        Fingerprints are stored. A new field counts only when a case has it, or every stored case would look edited.
        """
        texts = [self.question or "", self.context or "", *self.references]
        if self.should_decline:
            texts.append("\0decline")
        if self.messages:
            texts.append("\0messages" + serialize_for_digest(self.messages))
        if self.turn and self.turn.earlier:
            texts.append("\0turn" + self.turn.earlier)
        if self.expected_tools:
            texts.append("\0tools" + serialize_for_digest(self.expected_tools))
        if self.assertions:
            texts.append(self.assertions_text)
        return compute_digest(*texts)

    @property
    def assertions_text(self) -> str:
        """The canonical serialization of the assertions, for digests."""
        assertions = [assertion.as_fingerprint_json() for assertion in self.assertions]
        return "\0assertions" + _CANONICAL_ENCODER.encode(assertions)


class Answer(NamedTuple):
    """A target's output for one case in one run."""

    prediction: str | None = None
    prediction_b: str | None = None
    retrieved: tuple[str, ...] | None = None
    # A human verdict, if the file has one.
    label: bool | None = None
    # Why the target gave no answer.
    error: str | None = None
    # The file's raw answer, if `prediction` is only a part of it. It is stored in the trace.
    as_given: str | None = None
    tool_calls: tuple[ToolCall, ...] | None = None
    # The target's latency, token usage and cost in US dollars.
    seconds: float | None = None
    usage: Usage | None = None
    cost: float | None = None
    # Time to first token, for a streamed answer.
    first_token_seconds: float | None = None
    chat: Chat | None = None

    @property
    def messages(self) -> tuple[Message, ...]:
        """The messages after the question."""
        after = self.chat.after if self.chat else ()
        if self.prediction is None or (self.chat and self.chat.is_log):
            return after
        calls = () if any(message.tool_calls for message in after) else self.tool_calls or ()
        has_prediction = any(message.role == "assistant" and message.content == self.prediction for message in after)
        text = "" if has_prediction else self.prediction
        return after if after and not (text or calls) else (*after, Message("assistant", text, calls))

    @property
    def has_only_tool_calls(self) -> bool:
        return bool(self.tool_calls) and not (self.prediction or "").strip()


class Row(NamedTuple):
    """A case with its answer. `number` counts a file's rows from 1, leaving out the header and blank rows."""

    number: int
    case: Case
    answer: Answer


def compute_digest(*texts: str) -> str:
    hasher = _EMPTY_HASH.copy()
    hasher.update("\x1f".join(texts).encode())
    return hasher.hexdigest()


def serialize_for_digest(parts: Sequence[Message | ToolCall]) -> str:
    """Serialize messages or tool calls canonically. Call ids differ between runs, so they are omitted."""
    fields = [
        [part.name, part.arguments]
        if isinstance(part, ToolCall)
        else [part.role, part.content, serialize_for_digest(part.tool_calls)]
        for part in parts
    ]
    return _CANONICAL_ENCODER.encode(fields)
