"""A span as received, and its normalized form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evaluators.core.cases import Message, ToolCall

# A step is any span that is none of the others, such as a chain, an agent or a request.
SpanKind = Literal["model", "retrieval", "tool", "step"]


@dataclass(frozen=True)
class RawSpan:
    """Ids are in hex, and times in nanoseconds. A root span has no parent, or has one in another process."""

    trace_id: str
    span_id: str
    is_root: bool
    name: str
    start: int
    end: int
    attributes: Mapping[str, Any]
    resource: Mapping[str, Any]
    # The attributes of each event.
    events: Sequence[Mapping[str, Any]] = ()
    # The status message of a span that failed, which may be empty.
    error: str | None = None

    @property
    def service(self) -> str:
        return str(self.resource.get("service.name") or "unknown_service")

    @property
    def has_ids(self) -> bool:
        ids = self.trace_id, self.span_id
        return tuple(map(len, ids)) == (32, 16) and all(hex_id.strip("0") for hex_id in ids)


@dataclass(frozen=True)
class Span:
    """A span's content, independent of its convention. It is stored as JSON, so a new field needs a default."""

    kind: SpanKind
    start: int
    end: int
    is_root: bool = False
    # The input and output messages of a model or a step.
    asked: tuple[Message, ...] = ()
    replied: tuple[Message, ...] = ()
    # Whether those contain a step's raw JSON, because no single text could be extracted.
    is_asked_raw: bool = False
    is_replied_raw: bool = False
    passages: tuple[str, ...] | None = None
    call: ToolCall | None = None
    error: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    # The substitutes that masking wrote for sensitive values.
    substitutes: tuple[str, ...] = ()

    @property
    def has_question(self) -> bool:
        return any(message.role == "user" and message.content.strip() for message in self.asked)

    @property
    def is_request(self) -> bool:
        """Whether the span's trace counts as a request. A request can fail before its question is recorded."""
        return self.has_question or (self.is_root and self.error is not None)
