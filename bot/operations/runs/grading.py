"""Execute the library's run loop on a stored run, and classify the cause of each failed row."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from bot.operations.runs.result_writer import ResultWriter
from bot.operations.runs.targets import build_run_target
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Case
from evaluators.core.checks import Check
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.errors import ModelError
from evaluators.judges.model import Example
from evaluators.models.failures import HaltedError
from evaluators.running.loop import run_evaluation_loop
from evaluators.running.state import RunState
from evaluators.scoring.assertions import RowAssertions, restrict_assertion_types
from evaluators.scoring.base import as_remote_evaluator, grade_offline
from evaluators.scoring.checks import load_checks
from evaluators.scoring.judged import JudgedEvaluator
from evaluators.scoring.registry import build_evaluator
from evaluators.scoring.tool_calls import TOOL_CALLS
from storage import answers, comparability, datasets, results, runs
from storage.runs import StoredRun
lazy from evaluators.diagnosis import diagnose_by_rule, diagnose_with_judge
lazy from evaluators.traces.masking.placeholders import resolve_placeholders

DIAGNOSIS_PAGE_SIZE = 200


async def load_run_evaluators(context: Context, run: StoredRun) -> dict[str, Evaluator]:
    """Return the evaluators by check name. One that has graded rows keeps its model even if the settings changed."""
    evaluators = load_checks(run.request.checks, context.settings.models, run.request.judge)
    if any(isinstance(evaluator, RowAssertions) for evaluator in evaluators.values()):
        assertion_types = await context.store.read(datasets.get_assertion_types, run.version.id)
        evaluators = restrict_assertion_types(evaluators, assertion_types)
    for name, evaluator in evaluators.items():
        remote = as_remote_evaluator(evaluator)
        if remote and (judge_models := (await context.store.read(results.compute_tally, run, name)).judges):
            evaluators[name] = remote.with_model(judge_models[0])
        if isinstance(judged := evaluators[name], JudgedEvaluator) and (examples := run.request.examples.get(name)):
            evaluators[name] = replace(judged, examples=tuple(Example(**fields) for fields in examples))
        if run.is_traffic:
            patterns = context.settings.traffic.mask
            evaluators[name] = resolve_placeholders(run.request.checks[name], evaluators[name], patterns)
    return evaluators


async def add_warning(context: Context, run: StoredRun, code: str, **parameters: object) -> None:
    await context.store.write(runs.add_warnings, run.id, [Notice(code, **parameters)])


async def grade_stored_run(context: Context, run: StoredRun, evaluators: dict[str, Evaluator], state: RunState) -> None:
    """Answer and grade the remaining rows of `run`, then diagnose its failures."""
    # A resumed run must not mix the grades of two versions of a Python check.
    versions = {name: evaluator.method.prompt_version for name, evaluator in evaluators.items() if evaluator.runs_code}
    for name, version in versions.items():
        if await context.store.write(comparability.mark_other_versions, run.id, name, version):
            await add_warning(context, run, "python.edited", name=name)
    writer, target, target_name = ResultWriter(context, run, state), None, run.request.target
    unanswered_rows = await context.store.read(results.list_unanswered_rows, run, 0, 1) if target_name else []
    if target_name and unanswered_rows:
        target = target_name, await build_run_target(context, run, target_name, writer)
    # A single grade is interactive: it bypasses the bulk thread, and reports an unparsable judge reply.
    is_bulk = run.kind != "grade"
    bulk_thread = context.services.bulk_thread if is_bulk else None
    await run_evaluation_loop(writer, state, evaluators, target, bulk_thread, is_bulk)
    if target:
        inputs = {field for evaluator in evaluators.values() for field in evaluator.inputs}
        if target[1].has_approximate_latency and "seconds" in inputs:
            await add_warning(context, run, "run.timed_roughly")
        if target[1].is_restarted_between_turns:
            await add_warning(context, run, "run.restarted_between_turns")
        expects_calls = "tool_calls" in inputs and not state.halt.is_set()
        if expects_calls and await context.store.read(answers.has_only_empty_tool_calls, run.id):
            await add_warning(context, run, "run.no_calls")
    if not state.halt.is_set():
        await _diagnose_failures(context, run, evaluators, writer, state)


async def _diagnose_failures(
    context: Context, run: StoredRun, evaluators: Mapping[str, Evaluator], sink: ResultWriter, state: RunState
) -> None:
    """Store a cause for each row that fails a check of correctness or of tools, if that check can alert."""
    checks = {name: check for name, check in run.request.checks.items() if check.alert and not evaluators[name].negate}
    if tool_check_names := [name for name, check in checks.items() if check.kind == TOOL_CALLS]:
        await context.store.write(results.set_failure_cause, run.id, tool_check_names, "wrong_tools")
    check_names = [name for name, check in checks.items() if _is_correctness_check(check)]
    if not check_names or not (run.request.target or "retrieved" in run.source.columns):
        return
    # No passages for any question most likely means a misconfigured `retrieved` path.
    if run.request.target and not run.corpus_id and not await context.store.read(answers.has_passages, run.id):
        return
    # A run without a model judge makes no paid requests, so its diagnosis uses the builtin judge.
    remotes = (as_remote_evaluator(evaluators[name]) for name in check_names)
    model_evaluator = next((remote for remote in remotes if remote and remote.method.prompt_version), None)
    config = model_evaluator.config if model_evaluator else context.settings.models
    judge = build_evaluator("context_qa", {}, config, run.request.judge if model_evaluator else "builtin")
    remote = as_remote_evaluator(judge)
    remote = remote and remote.with_session(sink.open_model_session(config))

    async def is_supported(case: Case, answer: Answer) -> bool | None:
        if not remote:
            return _get_decision(await context.services.compute(grade_offline, judge, case, answer))
        try:
            return _get_decision(await remote.request_grade(case, answer))
        except ModelError:
            return None
        finally:
            await sink.save_grades()

    after = 0
    while not state.halt.is_set() and (
        rows := await context.store.read(results.list_rows_to_diagnose, run, check_names, after, DIAGNOSIS_PAGE_SIZE)
    ):
        after = rows[-1][0]
        causes = await context.services.compute(
            lambda page: {row: diagnose_by_rule(case, answer) for row, case, answer in page}, rows
        )
        undiagnosed_rows = (row for row in rows if not causes[row.number])
        requests = {row: diagnose_with_judge(case, answer, is_supported) for row, case, answer in undiagnosed_rows}
        for row, cause in zip(requests, await asyncio.gather(*requests.values(), return_exceptions=True), strict=True):
            if isinstance(cause, str):
                causes[row] = cause
            elif not isinstance(cause, HaltedError):
                raise cause
        await context.store.write(answers.set_causes, run.id, [(row, cause) for row, cause in causes.items() if cause])


def _get_decision(grade: Grade) -> bool | None:
    """Return `grade.passed`, or None for an unsure grade, which is too weak to assign a cause."""
    return None if grade.unsure else grade.passed


def _is_correctness_check(check: Check) -> bool:
    """Return whether the check tests the answer's facts. Retrieval does not explain a slow or impolite answer."""
    return "prediction" in check.needs and bool({"reference", "context"} & set(check.needs))
