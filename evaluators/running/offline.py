"""Grade rows with the evaluators that send no requests, on a thread."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import length_hint

from evaluators.core.cases import Answer, Case, Row
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.running.fallback_grades import grade_exception, grade_missing_input
from evaluators.running.sink import GradeBatch, ResultSink
from evaluators.running.state import RunState
from evaluators.running.unsealing import find_sealed_rows, unseal_row
from evaluators.scoring.base import grade_offline
from evaluators.threads import run_in_executor

# The interval at which slow checks save their grades and notice a cancellation.
SLICE_SECONDS = 0.5


async def grade_offline_checks(
    evaluators: Mapping[str, Evaluator], sink: ResultSink, state: RunState, shared_executor: ThreadPoolExecutor | None
) -> None:
    """Grade with the offline ones among `evaluators`. They run on `shared_executor` only if all are quick."""
    offline = {name: evaluator for name, evaluator in evaluators.items() if evaluator.method.work in ("quick", "slow")}
    if not offline or state.halt.is_set():
        return
    is_quick = all(evaluator.method.work == "quick" for evaluator in offline.values())
    dedicated_executor = ThreadPoolExecutor(1, "grading")
    executor = shared_executor if shared_executor and is_quick else dedicated_executor

    async def save_batches(batches: list[GradeBatch]) -> None:
        await sink.save_grades(*batches)
        state.graded += sum(len(batch.grades) for batch in batches)

    unsaved_batches: list[GradeBatch] = []
    try:
        async for page in sink.iter_ungraded(list(offline)):
            rows, sealed_rows = iter(page), find_sealed_rows(page)
            while length_hint(rows) and not state.halt.is_set():
                # The sink can store one slice while the next is graded.
                grading = run_in_executor(executor, partial(_grade_slice, offline, rows, sealed_rows))
                _, unsaved_batches = await asyncio.gather(save_batches(unsaved_batches), grading)
            if state.halt.is_set():
                break
    finally:
        dedicated_executor.shutdown(wait=False)
    await save_batches(unsaved_batches)


def _grade_slice(evaluators: Mapping[str, Evaluator], rows: Iterator[Row], sealed_rows: set[int]) -> list[GradeBatch]:
    """Grade `rows` for up to `SLICE_SECONDS`. `sealed_rows` has the numbers of the rows that contain a secret."""
    deadline = time.monotonic() + SLICE_SECONDS
    row_numbers: list[int] = []
    batches = [GradeBatch(name, evaluator.method, row_numbers, []) for name, evaluator in evaluators.items()]
    graders = [(evaluators[batch.check], batch.grades.append) for batch in batches]
    for row in rows:
        number, case, answer = row
        row_numbers.append(number)
        for evaluator, append_grade in graders:
            if number in sealed_rows or evaluator.runs_code:
                with unseal_row(row, evaluator) as unsealed:
                    grade = unsealed.fixed_grade or _grade_row(evaluator, unsealed.case, unsealed.answer)
                    append_grade(unsealed.redact_grade(grade))
            else:
                append_grade(_grade_row(evaluator, case, answer))
        if time.monotonic() > deadline:
            break
    return batches


def _grade_row(evaluator: Evaluator, case: Case, answer: Answer) -> Grade:
    try:
        return grade_missing_input(evaluator, case, answer) or grade_offline(evaluator, case, answer)
    except Exception as error:
        return grade_exception(error)
