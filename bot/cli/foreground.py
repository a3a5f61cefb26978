"""Grade a run in the foreground and report it."""

import asyncio
import signal
from collections.abc import Collection, Sequence
from contextlib import suppress

from bot.cli import common, experiments
from bot.cli.common import UNFINISHED, OutputOptions, echo, report_gate, report_written, show_json, warn
from bot.cli.jobs import run_job
from bot.cli.output import show_summary
from bot.operations.comparisons.gates import Gate
from bot.operations.experiments import evaluation
from bot.operations.reports.reports import load_run_report
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import runner
from bot.operations.runs.history import find_run
from bot.operations.suites.suites import resolve_column_name
from bot.reports import wording
from bot.reports.export import export_run
from bot.reports.exports.summaries import serialize_report
from evaluators.catalogue import Notice, translate
from evaluators.datasets.saved_runs import SavedRun
lazy from bot.operations.runtime.context import Context


async def finish_run(context: Context, run_id: int, options: OutputOptions, baseline: Sequence[SavedRun] = ()) -> int:
    """Finish the run and return the exit status. The first Ctrl-C or SIGTERM cancels it, keeping replies in flight."""
    loop = asyncio.get_running_loop()
    cancel_tasks: list[asyncio.Task[bool]] = []

    def handle_signal(signum: signal.Signals) -> None:
        loop.remove_signal_handler(signum)
        echo(translate("cli.cancelling"), err=True)
        cancel_tasks.append(loop.create_task(runner.cancel_run(context, run_id)))

    for signum in (signal.SIGINT, signal.SIGTERM):
        # Windows and threads other than the main one have no signal handlers.
        with suppress(NotImplementedError, RuntimeError):
            loop.add_signal_handler(signum, handle_signal, signum)
    run = await find_run(context, run_id)
    # These are known before the first request, so the user can still cancel the run.
    shown_warnings = wording.format_warnings(run) if run.request.target and not run.experiment else []
    warn(*shown_warnings)
    if run.experiment:
        await experiments.show_estimate(context, run)
    summary = await run_job(context, lambda: evaluation.finish_run(context, run_id, baseline, options.gate))
    await asyncio.gather(*cancel_tasks)
    if not isinstance(summary, RunReport):
        return await experiments.report_experiment(context, summary, options)
    is_interrupted = cancel_tasks and any(verdict.asked_again.was_cut_short for verdict in summary.alerting_verdicts)
    caveats = [Notice("cli.asking_cancelled")] if is_interrupted else []
    summary = await report_run(context, summary, options, options.gate, caveats, shown_warnings)
    if summary.caveats:
        echo(" ".join([*map(str, summary.caveats), translate("cli.resume", run=run_id)]), err=True, fg="red")
        return UNFINISHED
    return report_gate(wording.list_gate_failures(summary))


async def report_run(
    context: Context,
    summary: RunReport,
    options: OutputOptions,
    gate: Gate | None = None,
    caveats: Sequence[Notice] = (),
    shown_warnings: Collection[str] = (),
) -> RunReport:
    """Load and return the full report, write the output files, and print it without the `shown_warnings`."""
    by = await resolve_column_name(context, summary.run, options.by) if options.by else None
    summary = await load_run_report(context, summary, by, gate, caveats, include_rows=options.as_json)
    for path in options.outputs:
        # A retry would compare the failing run with itself, and pass.
        if summary.is_blocked and common.is_same_file(path, options.baselines):
            warn(translate("gate.baseline_kept", path=path))
            continue
        await export_run(context, summary, path)
        report_written(path)
    # A reader such as `head` may close the pipe early, which does not fail the run.
    try:
        if options.as_json:
            warn(*(warning for warning in wording.format_warnings(summary.run) if warning not in shown_warnings))
            show_json(serialize_report(summary))
        else:
            await show_summary(context, summary, shown_warnings)
    except BrokenPipeError:
        common.discard_unwritable_output()
    return summary
