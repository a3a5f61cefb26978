"""The `grade`, `evaluate`, `calibrate`, `resume` and `cancel` commands."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from bot.cli import common, monitors
from bot.cli.common import OutputOptions, echo, echo_lines, option, run_with_context, show_json, warn
from evaluators.catalogue import translate
lazy from bot.cli.foreground import finish_run
lazy from bot.cli.output import show_result
lazy from bot.cli.remote import evaluate_on_server
lazy from bot.operations.datasets import datasets
lazy from bot.operations.experiments import evaluation
lazy from bot.operations.runs import history, runner
lazy from bot.operations.runs import single_grade as workflow
lazy from bot.operations.runs.options import RunOptions
lazy from bot.operations.runs.targets import expand_targets
lazy from bot.operations.runtime.context import Context
lazy from bot.reports import wording
lazy from bot.reports.export import RUN_FORMATS
lazy from bot.reports.exports.summaries import serialize_result
lazy from evaluators import ModelError
lazy from evaluators.datasets.saved_runs import read_saved_run


@common.command("grade", cls=common.EvaluatorHelpCommand)
@option("--question")
@option("--reference", "references", multiple=True)
@option("--context")
@option("--prediction", required=True)
@option("--prediction-b")
@option("--retrieved", multiple=True)
@common.evaluator_option
@common.judge_option
@common.channel_option
@common.json_option
@common.pass_context
async def grade_answer(context: Context, /, specs: Sequence[str], as_json: bool, **fields: Any) -> None:
    references, judge = fields["references"], fields["judge"]
    fields["retrieved"] = json.dumps(fields["retrieved"]) if fields["retrieved"] else None
    fields["reference"] = references[0] if references else None
    values = {name: fields[name] for name in workflow.FIELDS if fields[name] is not None}
    row = workflow.build_row_from_fields(values, references[1:])
    options, directories = RunOptions(evaluators=list(specs), judge=judge), common.get_code_directories(specs)
    summary, graded = await workflow.grade_single_answer(context, options, row, code_directories=directories)
    if summary.run.error:
        raise ModelError(summary.run.error)
    warn(*wording.format_warnings(summary.run))
    if as_json:
        show_json({**summary.serialize(), "results": list(map(serialize_result, graded.results))})
        return
    for result in graded.results:
        show_result(result)
    echo(wording.format_footer(summary), dim=True)


@common.command("evaluate", cls=common.EvaluatorHelpCommand)
@click.argument("file", metavar="FILE|DATASET", type=click.Path(path_type=Path))
@option("--target", "targets", multiple=True, metavar="NAME")
@option("--repeat", "repeats", type=int, default=1, metavar="N")
@option("--documents", multiple=True, type=click.Path(path_type=Path))
@common.evaluator_option
@common.judge_option
@common.column_option
@common.table_options
@option("--save-as", metavar="NAME")
@option("--replace", "replaces", is_flag=True)
@option("--suite", metavar="NAME")
@option("--monitor", metavar="NAME")
@option("--label", metavar="TEXT")
@option("--trial", is_flag=True)
@option("--baseline", "baselines", multiple=True, type=click.Path(path_type=Path), metavar="FILE")
@common.regression_option
@common.fail_under_option
@option("--server", metavar="URL")
@common.concurrency_option
@option("--no-cache", is_flag=True)
@common.yes_option
@common.by_option
@common.output_option
@common.channel_option
@common.json_option
def evaluate_dataset(
    file: Path, specs: Sequence[str], documents: Sequence[Path], server: str | None, channel: str, **flags: Any
) -> None:
    options = OutputOptions(*map(flags.pop, OutputOptions._fields))
    build_upload = partial(common.build_upload, file, flags.pop("columns"), flags.pop("table"))
    save_as, replaces, targets, concurrency = map(flags.pop, ("save_as", "replaces", "targets", "concurrency"))
    baselines = options.baselines
    file_exists = file.exists() and not file.is_dir()
    if monitor := flags.pop("monitor"):
        monitors.reject_unsupported_flags()
    if options.fail_on_regression and not (flags["suite"] or baselines or monitor):
        raise click.UsageError(translate("cli.gate_needs_baseline"))
    if server and (documents or baselines or concurrency or options.by or not flags["suite"]):
        raise click.UsageError(translate("cli.server_options"))
    if server and (targets[1:] or flags["repeats"] != 1):
        raise click.UsageError(translate("experiment.not_on_server"))
    # A run that is compared with a --baseline file must not enter its suite's baseline.
    flags["trial"] = flags["trial"] or bool(baselines and flags["suite"])
    flags["use_cache"] = not flags.pop("no_cache")
    target, *more_targets = targets or [None]
    run_options = RunOptions(evaluators=list(specs), target=target, more_targets=more_targets, **flags)
    with common.exit_on_error():
        common.validate_outputs(options.outputs, RUN_FORMATS, file, *documents)
        if server:
            cases = build_upload(save_as, replaces) if file_exists else str(file)
            sys.exit(evaluate_on_server(server, cases, run_options, channel, options))

    async def run_command(context: Context) -> int:
        context = context.with_channel(channel)
        request = expand_targets(context, run_options.to_request())
        if monitor:
            return await monitors.evaluate_file(context, monitor, build_upload(), request, options)
        if request.is_experiment and (options.fail_on_regression or baselines or options.by):
            raise click.UsageError(translate("experiment.no_baseline"))
        baseline = [read_saved_run(*common.read_file(path)) for path in baselines]
        is_file = file_exists or not await datasets.is_dataset_saved(context, str(file))
        cases = build_upload(save_as, replaces) if is_file else str(file)
        contents, directories = list(map(common.read_file, documents)), common.get_code_directories(specs)
        run = await evaluation.create_run(
            context, run_options, cases, contents, options.gate, code_directories=directories
        )
        echo_lines(wording.describe_undo_command(run.source.save_id), err=True)
        return await finish_run(context, run.id, options, baseline)

    sys.exit(run_with_context(run_command, concurrency))


@common.command("calibrate")
@click.argument("file", type=click.Path(path_type=Path))
@common.evaluator_option
@common.judge_option
@common.column_option
@common.table_options
@common.concurrency_option
@option("--no-cache", is_flag=True)
@common.yes_option
@common.output_option
@common.channel_option
@common.json_option
@common.pass_context
async def calibrate_judge(
    context: Context, file: Path, specs: Sequence[str], outputs: Sequence[Path], as_json: bool, **flags: Any
) -> int:
    common.validate_outputs(outputs, RUN_FORMATS, file)
    run_options = RunOptions(evaluators=list(specs), judge=flags["judge"], use_cache=not flags["no_cache"])
    upload = common.build_upload(file, flags["columns"], flags["table"])
    directories = common.get_code_directories(specs)
    run = await evaluation.create_run(context, run_options, upload, kind="calibrate", code_directories=directories)
    return await finish_run(context, run.id, OutputOptions(outputs, as_json))


@common.command("resume", "cli.resume_command")
@click.argument("run", type=int)
@common.concurrency_option
@common.yes_option
@common.output_option
@common.json_option
@common.pass_context
async def resume_run(context: Context, run: int, outputs: tuple[Path, ...], as_json: bool) -> int:
    common.validate_outputs(outputs, RUN_FORMATS)
    await evaluation.resume_run(context, run)
    return await finish_run(context, run, OutputOptions(outputs, as_json))


@common.command("cancel")
@click.argument("run", type=int)
@common.json_option
@common.pass_context
async def cancel_run(context: Context, run: int, as_json: bool) -> None:
    cancelled = await runner.cancel_run(context, run)
    if as_json:
        return show_json({"run": run, "cancelled": cancelled})
    identity = wording.format_run_identity(await history.summarise_run(context, run))
    return echo(translate("run.cancelling" if cancelled else "run.already_ended", run=run, what=identity))
