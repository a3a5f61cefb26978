"""Monitor support for `evaluate` and `report`, and the `datasets add-failures` command."""

from collections.abc import Sequence

import click

from bot.cli import common
from bot.cli.common import OutputOptions, echo, echo_lines, option, show_json, warn
from bot.cli.jobs import run_job
from evaluators.catalogue import translate
lazy from bot.cli.foreground import finish_run
lazy from bot.operations.datasets import datasets
lazy from bot.operations.monitors import definitions, sampling
lazy from bot.operations.records import ACTIVE_STATUSES, RunRequest
lazy from bot.operations.reviews import failure_cases
lazy from bot.operations.runs.history import summarise_run
lazy from bot.operations.runs.uploads import Upload
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.suites import monitor_runs
lazy from bot.reports import wording
lazy from bot.reports.exports.summaries import serialize_changes

# The parameters of `evaluate` that are valid with --monitor. The monitor's settings determine the rest.
_MONITOR_PARAMETERS = (
    "file monitor columns sheet header no_header label trial fail_on_regression fail_under concurrency no_cache by "
    "outputs as_json yes"
)


def reject_unsupported_flags() -> None:
    """Raise a usage error if `evaluate` was given a flag that a monitor would have to ignore."""
    click_context = click.get_current_context()
    for param in click_context.command.params:
        is_explicit = click_context.get_parameter_source(param.name or "") is click.core.ParameterSource.COMMANDLINE
        if is_explicit and param.name not in _MONITOR_PARAMETERS.split():
            raise click.UsageError(translate("cli.not_with_monitor", flag=param.opts[-1]))


async def evaluate_file(
    context: Context, name: str, upload: Upload, request: RunRequest, options: OutputOptions
) -> int:
    monitor = await definitions.find_monitor(context, name)
    options.gate.require_known_checks(definitions.build_monitor_request(context, monitor).checks)
    run = await sampling.create_log_file_run(context, monitor, upload, request)
    return await finish_run(context, run.id, options)


async def run_monitor(context: Context, name: str, options: OutputOptions) -> int | None:
    """Grade the pending traffic and return the exit status, or None if there is none and the last run graded a file."""
    monitor = await definitions.find_monitor(context, name)
    options.gate.require_known_checks(definitions.build_monitor_request(context, monitor).checks)
    start = await run_job(context, lambda: monitor_runs.start_monitor_run(context, monitor))
    for summary in start.resumed:
        warn(translate("monitor.resumed", run=summary.run.id, verdict=wording.format_headline(summary)))
    for run in start.unfinished:
        line = translate(f"attempt.{run.status}", name=name, run=run.id, cause=run.error or "")
        warn(line if run.status in ACTIVE_STATUSES else f"{line} {translate('cli.resume', run=run.id)}")
    if start.run_id:
        return await finish_run(context, start.run_id, options)
    if start.file_run_id:
        warn(translate("monitor.file_was_graded", run=start.file_run_id))
        return None
    if options.as_json:
        show_json({"run": None, "suite": name, "rows": 0, "alerts": ["no_traffic"], "error": str(start.no_traffic)})
    icon, colour = ("🔴", "red") if start.is_silent or options.is_gated else ("⚪", "yellow")
    echo(f"{icon} {start.no_traffic}", err=options.as_json, fg=colour)
    return common.GATE_FAILED if options.is_gated else 0


@click.command("add-failures", help=translate("cli.add_failures"))
@click.argument("run", type=int)
@click.argument("dataset")
@option("-e", "--evaluator", "checks", multiple=True, metavar="NAME", help_code="cli.failures_check")
@common.channel_option
@common.json_option
@common.pass_context
async def add_failures(context: Context, run: int, dataset: str, checks: Sequence[str], as_json: bool) -> None:
    summary, channel = await summarise_run(context, run), context.actor.channel
    if not channel and any(entry.latest.name == dataset for entry in await datasets.list_datasets(context)):
        context = context.with_channel((await datasets.find_dataset_version(context, dataset)).scope.channel)
    saved, cases = await failure_cases.add_failure_cases(context, summary, dataset, list(checks))
    if as_json:
        version = {"name": saved.version.name, "version": saved.version.number, "cases": saved.version.case_count}
        show_json(version | serialize_changes(saved.changes, saved.suites))
    echo_lines(wording.describe_save_with_command(saved), err=as_json)
    if saved.changes and not all(case.references or case.should_decline for case in cases):
        warn(translate("monitor.case.no_references", name=common.quote_argument(dataset)))
