"""Grade rows concurrently with an evaluator that sends model requests."""

import asyncio
import time

from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Case, Row
from evaluators.core.grades import Grade
from evaluators.core.trace import Trace, collect_trace_steps
from evaluators.errors import EndpointDown, ModelError, SinkError
from evaluators.models.failures import HaltedError, can_affect_every_row
from evaluators.running.fallback_grades import grade_exception
from evaluators.running.sink import GradeBatch, ResultSink
from evaluators.running.state import RunState
from evaluators.running.unsealing import unseal_row
from evaluators.scoring.base import ModelEvaluator

# Enough concurrent rows for their texts to fill an embeddings request.
EMBEDDING_CONCURRENCY = 256
# After this many rows fail with no reply in between, the server is considered down.
MAX_CONSECUTIVE_FAILURES = 5


class RemoteGrader:
    def __init__(self, name: str, evaluator: ModelEvaluator, sink: ResultSink, state: RunState) -> None:
        self._name = name
        self._evaluator = evaluator.with_session(sink.open_model_session(evaluator.config))
        self._method = evaluator.method
        self._sink = sink
        self._state = state
        # The errors since the server's last reply, and its reply count at that time.
        self._consecutive_errors: list[Notice] = []
        self._reply_count = 0
        # The reason for the latest rejected request or unparsable reply.
        self._last_ungraded_reason: str | None = None

    async def grade_all(self, stops_if_unreadable: bool) -> None:
        """Grade every row, and stop the run if the judge gives no verdict at all."""
        rows = (row async for page in self._sink.iter_ungraded([self._name]) for row in page)
        concurrency = EMBEDDING_CONCURRENCY if self._method.work == "embeddings" else self._evaluator.config.concurrency
        semaphore = asyncio.Semaphore(concurrency)

        async def grade_and_save(row: Row) -> None:
            if grade := await self._grade_row(row):
                if stops_if_unreadable and grade.raw_reply is not None:
                    self._last_ungraded_reason = grade.reasoning
                # Awaiting the sink limits what a crash loses to the requests in flight.
                await self._sink.save_grades(GradeBatch(self._name, self._method, [row.number], [grade]))
                self._state.graded += 1
            semaphore.release()

        try:
            async with asyncio.TaskGroup() as tasks:
                async for row in rows:
                    await semaphore.acquire()
                    if len(self._consecutive_errors) >= MAX_CONSECUTIVE_FAILURES:
                        self._state.stop(self._consecutive_errors[-1])
                    if self._state.halt.is_set():
                        break
                    tasks.create_task(grade_and_save(row))
        finally:
            await self._sink.save_grades()
        if self._last_ungraded_reason and not (self._state.halt.is_set() or await self._sink.has_verdicts(self._name)):
            self._state.stop(Notice.from_text(self._last_ungraded_reason))

    async def _grade_row(self, row: Row) -> Grade | None:
        """Return the row's grade with its trace, or None if the run has been stopped."""
        with unseal_row(row, self._evaluator) as unsealed:
            grade = unsealed.fixed_grade or await self._request_grade(unsealed.case, unsealed.answer)
            return grade and unsealed.redact_grade(grade, is_by_model=grade.decided_by != "builtin")

    async def _request_grade(self, case: Case, answer: Answer) -> Grade | None:
        models = self._evaluator.models
        initial_reply_count, started_at = models.reply_count, time.monotonic()
        with collect_trace_steps() as steps:
            try:
                grade = await self._evaluator.request_grade(case, answer)
            except HaltedError:
                return None
            except EndpointDown as error:
                self._state.stop(error.notice)
                return None
            except SinkError:
                raise
            except ModelError as error:
                grade = grade_exception(error)
                self._last_ungraded_reason = grade.reasoning
                if can_affect_every_row(error) and models.reply_count == initial_reply_count:
                    self._consecutive_errors.append(error.notice)
            except Exception as error:
                grade = grade_exception(error)
        if models.reply_count > self._reply_count:
            self._reply_count, self._consecutive_errors = models.reply_count, []
        has_trace = steps or grade.outcome == "ungraded"
        return grade._replace(trace=Trace(time.monotonic() - started_at, steps)) if has_trace else grade
