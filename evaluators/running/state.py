"""Mutable state shared by a run's stages and its progress reporters."""

import asyncio
from dataclasses import dataclass, field

from evaluators.catalogue import Notice
from evaluators.redaction import redact


@dataclass
class RunState:
    # The number of rows that a library user's function grades concurrently.
    concurrency: int = 1
    # Once this is set, the requests in flight are finished and no more are sent.
    halt: asyncio.Event = field(default_factory=asyncio.Event)
    # Why the run stopped by itself.
    cause: Notice | None = None
    # The numbers of answers and grades saved to the sink.
    answered: int = 0
    graded: int = 0

    def stop(self, cause: Notice) -> None:
        self.cause = self.cause or redact(cause)
        self.halt.set()
