"""The `evaluate` and `aevaluate` entry points."""

import asyncio
import os
import sys
import threading
import warnings
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

lazy from tqdm import tqdm

from evaluators.catalogue import Notice, translate
from evaluators.core.assertions import flatten_assertions
from evaluators.core.cases import Answer, Case
from evaluators.core.grades import Grade
from evaluators.datasets.names import TARGET_OUTPUT_ROLES, Role
from evaluators.datasets.saved_runs import CheckGrades
from evaluators.errors import InputError
from evaluators.library.functions import FunctionTarget
from evaluators.library.inputs import ChecksArgument, RowsArgument, load_checks_argument, load_rows_argument
from evaluators.library.memory_sink import DirectoryCache, MemorySink
from evaluators.library.run import Run
from evaluators.models.config import ModelConfig
from evaluators.redaction import load_secrets
from evaluators.running.loop import run_evaluation_loop
from evaluators.running.state import RunState
from evaluators.scoring.assertions import restrict_assertion_types
from evaluators.scoring.defaults import get_default_checks_for_file
from evaluators.scoring.registry import get_default_judge, get_judge_warnings
from evaluators.threads import run_in_new_thread
from evaluators.verdicts.policy import Policy

_THREAD_NAME = "evaluate"


def evaluate(
    rows: RowsArgument,
    target: Callable[[Case], object] | None = None,
    checks: ChecksArgument | None = None,
    concurrency: int = 8,
    *,
    judge: str | None = None,
    columns: Mapping[str, str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Run:
    """Call `target` on each row, or use the rows' own answers, and grade them under each check.

    `rows` is a file path, dicts or a DataFrame, and `columns` maps roles to column names. `target` and any function in
    `checks` may be sync or async. `cache` is a directory for model verdicts. The progress bar is shown by default in a
    terminal or a notebook.
    """
    if threading.current_thread().name == _THREAD_NAME:
        raise InputError("library.nested")
    coroutine = _run_evaluation(rows, target, checks, concurrency, judge, columns, cache, progress)
    future = asyncio.run_coroutine_threadsafe(coroutine, _get_background_loop(os.getpid()))
    try:
        return _emit_warnings(future.result())
    finally:
        future.cancel()


async def aevaluate(
    rows: RowsArgument,
    target: Callable[[Case], object] | None = None,
    checks: ChecksArgument | None = None,
    concurrency: int = 8,
    *,
    judge: str | None = None,
    columns: Mapping[str, str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Run:
    """Like `evaluate`, but async functions run on the caller's event loop."""
    return _emit_warnings(await _run_evaluation(rows, target, checks, concurrency, judge, columns, cache, progress))


async def _run_evaluation(
    rows: RowsArgument,
    target: Callable[[Case], object] | None,
    specs: ChecksArgument | None,
    concurrency: int,
    judge: str | None,
    columns: Mapping[str, str] | None,
    cache: str | os.PathLike[str] | None,
    progress: bool | None,
) -> Run:
    if not isinstance(concurrency, int) or concurrency < 1:
        raise InputError("library.concurrency")
    load_secrets()
    file = await run_in_new_thread(load_rows_argument, rows, columns)
    config = replace(ModelConfig.from_environment(), concurrency=concurrency)
    executor = ThreadPoolExecutor(concurrency, "function")
    named_target = None if target is None else ("target", FunctionTarget(target, executor, concurrency))
    if specs is None:
        specs = get_default_checks_for_file(file, bool(named_target) or Role.TOOL_CALLS in file.columns)
    checks, evaluators = load_checks_argument(specs, config, judge, executor)
    for name, check in checks.items():
        file.require_roles([role for role in check.needs if not (named_target and role in TARGET_OUTPUT_ROLES)], name)
    assertion_types = {assertion.type for row in file.rows for assertion in flatten_assertions(row.case.assertions)}
    evaluators = restrict_assertion_types(evaluators, assertion_types)

    state = RunState(concurrency)
    unanswered_rows = (row._replace(answer=Answer(prediction_b=row.answer.prediction_b)) for row in file.rows)
    reply_cache = DirectoryCache(Path(cache)) if cache else None
    sink = MemorySink(unanswered_rows if named_target else file.rows, evaluators, state, reply_cache)
    try:
        async with _show_progress(state, len(sink.rows) * (len(evaluators) + bool(named_target)), progress):
            await run_evaluation_loop(sink, state, evaluators, named_target)
    finally:
        state.halt.set()
        executor.shutdown(wait=False, cancel_futures=True)
        await sink.close()

    stopped_grade, results = Grade.ungraded(translate("library.stopped", cause=state.cause)), {}
    for name, check in checks.items():
        grades = {row.case.id: sink.grades[name].get(number, stopped_grade) for number, row in sink.rows.items()}
        method, has_verdicts = evaluators[name].method, await sink.has_verdicts(name)
        judges = {(method.judge, method.prompt_version)} if has_verdicts else set()
        results[name] = CheckGrades(check.id, grades, judges, policy=Policy.from_check(check).get_settings())
    run_warnings = [*get_judge_warnings(evaluators.values(), config, judge), *sink.warnings]
    if state.cause:
        run_warnings.append(Notice("library.stopped", cause=state.cause))
    if file.skipped:
        run_warnings.append(Notice("library.skipped", count=len(file.skipped), cause=file.skipped[0].cause))
    return Run(list(sink.rows.values()), checks, results, file, judge or get_default_judge(config), run_warnings)


def _emit_warnings(run: Run) -> Run:
    for text in run.warnings:
        warnings.warn(text, stacklevel=3)
    return run


@cache
def _get_background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Return this process's event loop for `evaluate`.

    It has a dedicated thread because a notebook already runs a loop, and is reused because an async client is bound to
    one loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop


@asynccontextmanager
async def _show_progress(state: RunState, total: int, is_enabled: bool | None) -> AsyncIterator[None]:
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules if is_enabled is None else is_enabled):
        yield
        return

    async def update_periodically() -> None:
        while True:
            bar.update(state.answered + state.graded - bar.n)
            await asyncio.sleep(0.1)

    with tqdm(total=total, desc=translate("library.progress"), unit="") as bar:
        task = asyncio.create_task(update_periodically())
        try:
            yield
        finally:
            task.cancel()
            bar.update(state.answered + state.graded - bar.n)
