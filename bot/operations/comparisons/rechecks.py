"""Collect and store the rechecks that each check requests. They add to a run's cost, but do not change its results."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from filelock import Timeout

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.grading import load_run_evaluators
from bot.operations.runs.history import get_recheck_lock, load_graded_row
from bot.operations.runs.result_writer import ResultWriter
from bot.operations.runs.runner import Progress, execute_run
from bot.operations.runs.targets import build_run_target
from bot.operations.runtime.context import Context
from evaluators.core.cases import Answer, Row
from evaluators.core.grades import Grade
from evaluators.core.trace import Trace
from evaluators.datasets.turns import group_by_conversation
from evaluators.errors import InputError
from evaluators.running.loop import run_evaluation_loop
from evaluators.running.sink import GradeBatch
from evaluators.running.state import RunState
from evaluators.statistics.confirmation import FRESH_RUN_COUNT, RECHECK_COUNT, RecheckPlanner, RecheckRequest, Rechecks
from evaluators.verdicts.decision import MAX_UNGRADED_SHARE
from evaluators.verdicts.results import CaseResult
from storage import rechecks, reviews, run_results, runs, suites
from storage.runs import RunStatus, StoredRun

# Default limit on single-case rechecks per run, excluding its fresh runs.
MAX_CASE_QUESTIONS = 600


class _RecheckSink(ResultWriter):
    """In-memory sink. It bypasses the cache, since a cached verdict is not an independent observation."""

    def __init__(self, context: Context, run: StoredRun, state: RunState, rows: Sequence[Row]) -> None:
        super().__init__(context, replace(run, request=replace(run.request, use_cache=False)), state)
        self.rows = {row.number: row for row in rows}
        # By case id and check name.
        self.grades: dict[tuple[str, str], Grade] = {}

    async def iter_unanswered(self) -> AsyncIterator[list[list[Row]]]:
        other_turns = [row for row in await self._load_turns(self.rows.values()) if row.number not in self.rows]
        yield group_by_conversation([*self.rows.values(), *other_turns])

    async def iter_ungraded(self, checks: Sequence[str]) -> AsyncIterator[list[Row]]:
        yield list(self.rows.values())

    async def save_answer(self, row: Row, trace: Trace | None) -> None:
        self.rows[row.number] = row

    async def save_grades(self, *batches: GradeBatch) -> None:
        for batch in batches:
            for number, grade in zip(batch.rows, batch.grades, strict=True):
                self.grades[self.rows[number].case.id, batch.check] = grade
        await super().save_grades()

    def put(self, key: str, value: bytes) -> None:
        """Skip the cache write, so that later runs get the same cached verdicts as their baseline."""


async def recheck_rows(
    context: Context, run: StoredRun, rows: Sequence[Row], checks: Collection[str], query_target: bool
) -> dict[str, dict[str, CaseResult]] | None:
    """Return new results by case id and check name, or None if the target or judge failed or the budget ran out.

    With `query_target`, request new answers first. A turn's conversation is replayed in a new session.
    """
    all_evaluators = await load_run_evaluators(context, run)
    evaluators = {name: evaluator for name, evaluator in all_evaluators.items() if name in checks}
    if query_target:
        rows = [row._replace(answer=Answer(prediction_b=row.answer.prediction_b)) for row in rows]
    state, target = RunState(), None
    sink = _RecheckSink(context, run, state, rows)
    if query_target and (name := run.request.target):
        target = name, await build_run_target(context, run, name, sink)
    await run_evaluation_loop(sink, state, evaluators, target, stops_if_unreadable=False)
    if state.cause:
        return None

    def get_result(db: Any, row: Row, name: str) -> CaseResult:
        grade = sink.grades.get((row.case.id, name), Grade(None, None))
        review = None if row.answer.prediction is None else reviews.find_review_outcome(db, run, row, name)
        return CaseResult(row.number, row.case.fingerprint, review or grade.outcome, grade.score, grade.passed)

    return await context.store.read(
        lambda db: {row.case.id: {name: get_result(db, sink.rows[row.number], name) for name in checks} for row in rows}
    )


def get_question_limit(context: Context, case_count: int) -> int:
    limit = context.settings.max_extra_questions
    return FRESH_RUN_COUNT * case_count + MAX_CASE_QUESTIONS if limit is None else limit


def get_max_proofs(context: Context, case_count: int) -> int:
    """Return how many cases can get all `RECHECK_COUNT` rechecks. Spreading the limit wider could confirm none."""
    return min(get_question_limit(context, case_count), MAX_CASE_QUESTIONS) // RECHECK_COUNT or 1


@dataclass
class StoredRechecks:
    by_check: dict[str, Rechecks[str]]
    question_count: int = 0
    # Finished runs only.
    fresh_run_ids: Sequence[int] = ()
    # Whether a fresh run exceeded `MAX_UNGRADED_SHARE`. If so, no more are started.
    has_failed_run: bool = False

    def plan_requests(self, planners: Mapping[str, RecheckPlanner[str]]) -> dict[str, RecheckRequest[str]]:
        return {name: request for name in planners if (request := planners[name].plan_request(self.by_check[name]))}

    def add(self, kind: str, case: str, ranks: rechecks.RecheckRanks) -> None:
        self.question_count += kind == "cases"
        for name in ranks.keys() & self.by_check.keys():
            by_case = self.by_check[name].cases if kind == "cases" else self.by_check[name].regrades
            by_case.setdefault(case, []).append(ranks[name])

    def add_fresh_run(self, db: Any, run: StoredRun) -> None:
        self.fresh_run_ids = [*self.fresh_run_ids, run.id]
        self.question_count += run.version.case_count
        for name, results in run_results.load_run(db, run).checks.items():
            if results.error_count > MAX_UNGRADED_SHARE * results.counts.applicable:
                self.has_failed_run = True
            elif name in self.by_check:
                self.by_check[name].fresh_runs.append({case: result.rank for case, result in results.cases.items()})


def load_rechecks(db: Any, run: StoredRun, names: Collection[str]) -> StoredRechecks:
    stored = StoredRechecks({name: Rechecks() for name in names})
    for (kind, case), attempts in rechecks.load_rechecks(db, run.id).items():
        for ranks in attempts:
            stored.add(kind, case, ranks)
    for fresh_run in reversed(runs.list_repeat_runs(db, run.id, "confirm")):
        if fresh_run.status is RunStatus.FINISHED:
            stored.add_fresh_run(db, fresh_run)
    return stored


@dataclass(frozen=True)
class RecheckGatherer:
    """Executes one run's planners in lockstep, so that checks which request the same case share one question."""

    context: Context
    summary: RunReport
    # By case id.
    row_numbers: Mapping[str, int]
    # By check name and case id, the last good answers that a model judge has to pass again.
    last_good_rows: Mapping[str, Mapping[str, Row]]

    async def gather(self, planners: Mapping[str, RecheckPlanner[str]]) -> StoredRechecks:
        """Recheck until every planner is decided or no more requests are possible. Reuses rechecks already stored."""
        store, run = self.context.store, self.summary.run
        lock = get_recheck_lock(self.context, run.id)
        while True:
            with suppress(Timeout):
                lock.acquire(blocking=False)
                break
            await asyncio.sleep(0.25)
        try:
            await store.write(rechecks.set_rechecks_cancelled, run.id, False)
            stored = await store.read(load_rechecks, run, planners)
            for name, rows in self.last_good_rows.items():
                for case in rows:
                    stored.by_check[name].regrades.setdefault(case, [])
            # If the suite has a newer run, the target's current answers are not evidence about this one.
            latest_runs = [] if run.request.trial else await store.read(suites.list_regular_runs, run.suite_id or 0, 1)
            can_recheck = not latest_runs or latest_runs[0].id == run.id
            while can_recheck and (requests := await self.context.services.compute(stored.plan_requests, planners)):
                is_cancelled = await store.read(rechecks.are_rechecks_cancelled, run.id)
                can_recheck = not is_cancelled and await self._execute_requests(requests, stored)
            return stored
        finally:
            lock.release()

    async def _execute_requests(self, requests: Mapping[str, RecheckRequest[str]], stored: StoredRechecks) -> bool:
        """Execute the cheapest kind of request first, so that all checks share the fresh runs. Return success."""
        kind = min((request.kind for request in requests.values()), key=("cases", "judge", "run").index)
        ids_by_check = {name: request.ids for name, request in requests.items() if request.kind == kind}
        if kind == "run":
            return await self._execute_fresh_run(stored)
        if kind == "judge":
            name, ids = next(iter(ids_by_check.items()))
            rows = [self.last_good_rows[name][case] for case in ids]
            return await self._recheck_and_store(f"judge {name}", rows, [name], stored)
        ids = list(dict.fromkeys(case for ids in ids_by_check.values() for case in ids))
        if not (ids := ids[: max(0, self._question_limit - stored.question_count)]):
            return False
        rows = [(await load_graded_row(self.context, self.summary, self.row_numbers[case])).row for case in ids]
        return await self._recheck_and_store("cases", rows, ids_by_check, stored)

    async def _recheck_and_store(
        self, kind: str, rows: Sequence[Row], names: Collection[str], stored: StoredRechecks
    ) -> bool:
        run = self.summary.run
        self.context.job.report_progress(Progress(run, stored.question_count, self._question_limit, "rechecking"))
        # `InputError`: the target or a check was removed from the settings after the run.
        with suppress(InputError):
            if results := await recheck_rows(self.context, run, rows, names, query_target=kind == "cases"):
                by_case = {case: {name: by_check[name].rank for name in by_check} for case, by_check in results.items()}
                await self.context.store.write(rechecks.add_rechecks, run.id, kind, by_case)
                for case, ranks in by_case.items():
                    stored.add(kind, case, ranks)
                return True
        return False

    async def _execute_fresh_run(self, stored: StoredRechecks) -> bool:
        store, run = self.context.store, self.summary.run
        if stored.has_failed_run or stored.question_count + run.version.case_count > self._question_limit:
            return False
        repeat_runs = await store.read(runs.list_repeat_runs, run.id, "confirm")
        unfinished_runs = [repeat_run for repeat_run in repeat_runs if repeat_run.id not in stored.fresh_run_ids]
        request = replace(run.request, kind="confirm", use_cache=False)
        fresh_run = unfinished_runs[0] if unfinished_runs else await store.write(runs.create_repeat_run, run, request)
        context = self.context.map_progress(lambda progress: replace(progress, stage="confirming"))
        summary = await execute_run(context, fresh_run.id)
        if summary.run.status is RunStatus.FINISHED:
            await store.read(stored.add_fresh_run, summary.run)
        return summary.run.status is RunStatus.FINISHED

    @property
    def _question_limit(self) -> int:
        return get_question_limit(self.context, self.summary.run.version.case_count)
