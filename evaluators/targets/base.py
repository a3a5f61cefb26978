"""The base class of targets."""

import asyncio
import time
from collections.abc import Sequence

from evaluators.core.cases import Answer, Case
from evaluators.core.trace import Trace, collect_trace_steps
from evaluators.errors import EndpointDown, ModelError
from evaluators.models.failures import HaltedError
from evaluators.targets.conversation import Conversation


class TargetError(Exception):
    """The target failed to answer one question. This is neither a wrong answer nor a judge error."""


class Target:
    """The system under test. A subclass implements `ask`, or `ask_all` if it takes many questions at once."""

    concurrency = 4
    # Whether many consecutive errors count as an outage, which stops the run.
    detects_outages = True
    # Whether any latency was measured from the previous answer, which is exact only for a sequential target.
    has_approximate_latency = False
    # Whether the turns of some conversation went to different processes.
    is_restarted_between_turns = False

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def receives_column(self, column: str) -> bool:
        """Return whether the target is sent this key of a case's metadata."""
        return False

    async def ask(self, case: Case, session: str = "") -> Answer:
        """Return the answer. The turns of one conversation come in order, with the same `session`."""
        raise NotImplementedError

    async def ask_all(self, conversations: Sequence[Conversation], halt: asyncio.Event) -> None:
        """Run `conversations` concurrently. Raise `EndpointDown` if the target becomes unavailable."""
        pending = iter(conversations)
        outages: list[EndpointDown] = []

        async def run_worker() -> None:
            for conversation in pending:
                while not conversation.is_finished:
                    if halt.is_set() or outages:
                        return
                    try:
                        await conversation.record(*await self._ask_with_trace(conversation))
                    except HaltedError:
                        return
                    except EndpointDown as error:
                        outages.append(error)

        async with asyncio.TaskGroup() as workers:
            for _ in range(self.concurrency):
                workers.create_task(run_worker())
        if outages:
            raise outages[0]

    async def _ask_with_trace(self, conversation: Conversation) -> tuple[Answer, Trace]:
        start_time = time.monotonic()
        with collect_trace_steps() as steps:
            try:
                answer = await self.ask(conversation.case, conversation.session)
            except EndpointDown:
                raise
            except (TargetError, ModelError) as error:
                answer = Answer(error=str(error))
        return answer, Trace(time.monotonic() - start_time, steps)
