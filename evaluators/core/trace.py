"""Record the requests and responses behind one answer or verdict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

MAX_TRACE_TEXT_LENGTH = 20_000


@dataclass(frozen=True)
class TraceStep:
    """A request and its response. For a model, `sent` is keyed by role. A new field needs a default for stored JSON."""

    to: str
    sent: dict[str, str]
    reply: str
    seconds: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cached: bool = False
    # The HTTP status of a reply from a target, or why there was no reply.
    status: int | None = None
    error: str | None = None
    # How many of the input tokens were read from a prompt cache and written to it, if any were.
    cache_tokens: Sequence[int] = ()


@dataclass(frozen=True)
class Trace:
    seconds: float
    steps: list[TraceStep] = field(default_factory=list)
    # The raw answer from a file or a user, including the ungraded reasoning or message wrapper.
    as_given: str | None = None


_current_steps: ContextVar[list[TraceStep] | None] = ContextVar("steps", default=None)


@contextmanager
def collect_trace_steps() -> Iterator[list[TraceStep]]:
    """Yield a list of the steps that this task records inside the block."""
    steps: list[TraceStep] = []
    with _current_steps.set(steps):
        yield steps


def record_trace_step(step: TraceStep) -> None:
    if (steps := _current_steps.get()) is not None:
        steps.append(step)
