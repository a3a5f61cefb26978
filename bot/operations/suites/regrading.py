"""Regrade a baseline after a change of judge, so that runs stay comparable."""

from dataclasses import replace
from typing import Any

from bot.operations.comparisons.verdict import compare_with_baseline
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import approval, grading, history, runner
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.suites.suites import find_editable_suite
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from storage import comparisons, results, runs, suites
from storage.comparability import is_graded_alike
from storage.runs import RunStatus, StoredRun
from storage.suites import Suite


@operation(Permission.WRITE)
async def regrade_baseline(context: Context, run_id: int) -> RunReport:
    """Regrade the run's baseline with the run's judge, then recompute every verdict since the judge changed."""
    summary = await history.summarise_run(context, run_id)
    suite = await find_editable_suite(context, summary.run.suite_id)
    if suite.is_monitor:
        raise InputError("monitor.no_fixed_cases", name=suite.name)
    first_run_id, regrade_runs = await _ensure_regrade_runs(context, suite, summary)
    await approval.require_approval(context, [run.id for run in regrade_runs])
    context.job.report_progress(Notice("suite.regrading"))
    for run in regrade_runs:
        if run.status in (RunStatus.STOPPED, RunStatus.CANCELLED):
            await runner.reopen_run(context, run.id)
        await runner.execute_to_completion(context, run.id)
    for run in await context.store.read(suites.list_runs_after, suite.id, first_run_id - 1):
        has_verdict = await context.store.read(comparisons.load_comparisons, run.id)
        if has_verdict and await _has_same_judges(context, run, summary):
            await compare_with_baseline(context, await history.summarise_run(context, run.id))
    if summary.run.request.trial:
        return await compare_with_baseline(context, summary)
    return await history.summarise_run(context, run_id)


async def _ensure_regrade_runs(context: Context, suite: Suite, summary: RunReport) -> tuple[int, list[StoredRun]]:
    """Return the id of the judge's first run, and the regrade runs. Matching stored ones are reused."""
    run = summary.run

    async def load_judges(run_id: int) -> dict[str, set[Any]]:
        return {name: await context.store.read(results.get_judge_versions, run_id, name) for name in run.request.checks}

    expected_judges = await load_judges(run.id)
    for name, evaluator in (await grading.load_run_evaluators(context, replace(run, id=0))).items():
        if expected_judges[name] - {(evaluator.method.judge, evaluator.method.prompt_version)}:
            raise InputError("suite.judge_changed_again", run=run.id)
    # Runs since the judge changed may be in the baseline only because they had nothing to be compared with.
    first_run_id, baseline = run.id, await _list_baseline_runs(context, suite, run, run.id)
    for earlier_run in reversed(baseline):
        first_run_id = earlier_run.id if await _has_same_judges(context, earlier_run, summary) else first_run_id
    earlier_runs = await _list_baseline_runs(context, suite, run, first_run_id)
    earlier_runs += [earlier_run for earlier_run in baseline if earlier_run not in earlier_runs]
    pinned_id = suite.rules.pinned
    pinned = await context.store.read(runs.find_visible_run, context.scope, pinned_id) if pinned_id else None
    if pinned and pinned not in earlier_runs:
        earlier_runs.append(pinned)
    request = replace(run.request, kind="regrade", target=None, label=None, trial=False, is_other_target=False)

    async def ensure_run(earlier_run: StoredRun) -> StoredRun:
        for stored in await context.store.read(runs.list_repeat_runs, earlier_run.id, "regrade"):
            judges = await load_judges(stored.id)
            if stored.request == request and all(judges[name] <= expected_judges[name] for name in judges):
                return stored
        return await context.store.write(runs.create_repeat_run, earlier_run, request)

    outdated_runs = [earlier for earlier in earlier_runs if not await _has_same_judges(context, earlier, summary)]
    return first_run_id, [await ensure_run(earlier) for earlier in outdated_runs]


async def _list_baseline_runs(context: Context, suite: Suite, run: StoredRun, before_run_id: int) -> list[StoredRun]:
    """Return the runs in the baseline of any of the run's checks, oldest first."""
    runs_by_id, target = dict[int, StoredRun](), run.request.target
    for check in run.request.checks.values():
        baseline = await context.store.read(comparisons.select_baseline_runs, suite, check, target, before_run_id)
        runs_by_id |= {baseline_run.id: baseline_run for baseline_run in baseline}
    return [runs_by_id[run_id] for run_id in sorted(runs_by_id)]


async def _has_same_judges(context: Context, earlier_run: StoredRun, summary: RunReport) -> bool:
    checks = summary.run.request.checks.values()
    return all([await context.store.read(is_graded_alike, earlier_run, summary.run, check) for check in checks])
