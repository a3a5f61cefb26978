"""Run the stages in order: load evaluators, collect answers, grade."""

import asyncio
from collections.abc import Awaitable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from evaluators.core.cases import Row
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.errors import InputError, ModelError
from evaluators.redaction import load_secrets
from evaluators.running.answer_collection import collect_answers
from evaluators.running.offline import grade_offline_checks
from evaluators.running.remote import RemoteGrader
from evaluators.running.sink import GradeBatch, ResultSink
from evaluators.running.state import RunState
from evaluators.running.unsealing import unseal_row
from evaluators.scoring.base import as_remote_evaluator
from evaluators.targets.base import Target
from evaluators.threads import run_in_new_thread


async def run_evaluation_loop(
    sink: ResultSink,
    state: RunState,
    evaluators: Mapping[str, Evaluator],
    target: tuple[str, Target] | None = None,
    shared_executor: ThreadPoolExecutor | None = None,
    stops_if_unreadable: bool = True,
) -> None:
    """Process the pending rows in `sink`, recording progress and any stop cause in `state`.

    `evaluators` is keyed by check name, and `target` is a (name, target) pair. Quick checks run on `shared_executor` if
    it is given. With `stops_if_unreadable`, the run stops if none of a judge's replies can be parsed.
    """
    load_secrets()
    try:
        await _load_evaluators(evaluators, state)
        if state.halt.is_set():
            return
        if target:
            await collect_answers(*target, sink, state)
        # Offline evaluators run first, so that their results are saved even if a model error stops the run.
        await grade_offline_checks(evaluators, sink, state, shared_executor)
        for name, evaluator in evaluators.items():
            if evaluator.method.work == "function":
                await _grade_with_function(name, evaluator, sink, state)
            elif (remote := as_remote_evaluator(evaluator)) and not state.halt.is_set():
                await RemoteGrader(name, remote, sink, state).grade_all(stops_if_unreadable)
    finally:
        for evaluator in evaluators.values():
            if evaluator.runs_code:
                await run_in_new_thread(evaluator.close)


async def _load_evaluators(evaluators: Mapping[str, Evaluator], state: RunState) -> None:
    """Load local models and functions first, so that a load error stops the run before any paid request."""
    try:
        for load in filter(None, (evaluator.method.load for evaluator in evaluators.values())):
            await run_in_new_thread(load)
    except (InputError, ModelError) as error:
        state.stop(error.notice)


async def _grade_with_function(name: str, evaluator: Evaluator, sink: ResultSink, state: RunState) -> None:
    async def grade_rows(rows: Iterator[Row]) -> None:
        while not state.halt.is_set() and (row := next(rows, None)):
            with unseal_row(row, evaluator) as unsealed:
                case, answer, _, grade = unsealed
                grade = unsealed.redact_grade(grade or await cast(Awaitable[Grade], evaluator.grade(case, answer)))
            await sink.save_grades(GradeBatch(name, evaluator.method, [row.number], [grade]))
            state.graded += 1

    async for page in sink.iter_ungraded([name]):
        pending_rows = iter(page)
        await asyncio.gather(*(grade_rows(pending_rows) for _ in range(state.concurrency)))
