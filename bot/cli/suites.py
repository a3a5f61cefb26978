"""The `report`, `suite` and `judge` commands."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from bot.cli import common, monitors
from bot.cli.common import OutputOptions, echo, echo_lines, option, report_gate, report_written, show_json, warn
from bot.cli.jobs import run_job
from evaluators.catalogue import Notice, translate
from evaluators.judges import JUDGES
lazy from bot.cli import foreground
lazy from bot.operations.comparisons.verdict import run_and_compare
lazy from bot.operations.reports.run_report import serialize_agreement
lazy from bot.operations.reviews import judge_calibration
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.suites import baseline_building, regrading, suites
lazy from bot.operations.suites.status import load_suite_status
lazy from bot.reports import wording
lazy from bot.reports.export import DATASET_FORMATS, RUN_FORMATS, export_reviews
lazy from bot.reports.exports.summaries import serialize_suite
lazy from bot.reports.wording import suites as suite_wording
lazy from evaluators import InputError


@common.command("report")
@click.argument("suite")
@option("--run", is_flag=True)
@option("--regrade-baseline", is_flag=True)
@option("--build-baseline", is_flag=True)
@common.regression_option
@common.fail_under_option
@common.yes_option
@common.by_option
@common.output_option
@common.json_option
@common.reject_flags("cli.run_or_regrade", lambda flags: flags.run + flags.regrade_baseline + flags.build_baseline > 1)
@common.pass_context
async def report_suite(
    context: Context, suite: str, run: bool, regrade_baseline: bool, build_baseline: bool, **flags: Any
) -> int:
    options = OutputOptions(**flags)
    common.validate_outputs(options.outputs, RUN_FORMATS)
    stored_suite = await suites.find_suite(context, suite)
    if build_baseline:
        built = await run_job(context, lambda: baseline_building.build_baseline(context, suite))
        return await foreground.finish_run(context, built.last_summary.run.id, options)
    if run and stored_suite.is_monitor:
        if (exit_status := await monitors.run_monitor(context, stored_suite.name, options)) is not None:
            return exit_status
    elif run:
        run_id = await run_job(context, lambda: suites.start_suite_run(context, stored_suite))
        return await foreground.finish_run(context, run_id, options)
    status = await load_suite_status(context, stored_suite)
    echo_lines(suite_wording.describe_newer_attempts(status), err=options.as_json, fg="yellow")
    if not (summary := status.finished):
        raise InputError(Notice.from_text(suite_wording.describe_last_finished_run(status)))
    if status.has_newer_attempt:
        echo(f"{suite_wording.describe_last_finished_run(status)}\n", err=options.as_json)
    if not summary.comparisons:
        summary = await run_job(context, partial(run_and_compare, context, summary.run.id))
    if regrade_baseline:
        summary = await run_job(context, partial(regrading.regrade_baseline, context, summary.run.id))
    caveats = suite_wording.explain_outdated_results(status)
    summary = await foreground.report_run(context, summary, options, options.gate, caveats)
    if later := status.other_target:
        warn(translate("suite.later_other_target", run=later.id, target=later.request.target))
    if summary.caveats and options.is_gated:
        return common.UNFINISHED
    return report_gate(wording.list_gate_failures(summary))


@common.command("suite")
@click.argument("name", required=False)
@option("--target", metavar="NAME", help_code="cli.suite_target")
@option("--dataset", metavar="NAME", help_code="cli.suite_dataset")
@option("-e", "--evaluator", "checks", multiple=True, metavar="NAME", help_code="cli.suite_checks")
@option("--judge", type=click.Choice(JUDGES), help_code="cli.suite_judge")
@option("--floor", metavar="RATE")
@option("--must-pass", metavar="ROWS")
@option("--pin", "pinned", metavar="RUN")
@option("--accept", type=int, metavar="RUN")
@common.by_option
@common.json_option
def configure_suite(name: str | None, as_json: bool, **fields: Any) -> None:
    changes = {field: value for field, value in fields.items() if value not in (None, ())}
    if changes and not name:
        raise click.UsageError(translate("cli.which_suite"))
    common.run_with_context(lambda context: _edit_and_show_suites(context, name, changes, as_json))


async def _edit_and_show_suites(context: Context, name: str | None, changes: dict[str, Any], as_json: bool) -> None:
    if name and changes:
        code_directories = common.get_code_directories(changes.get("checks", ()))
        stored = await suites.edit_suite(context, suites.SuiteEdit(name, **changes), code_directories)
        echo(translate("suite.updated", name=stored.name), err=as_json, fg="green")
    selected = [await suites.find_suite(context, name)] if name else await suites.list_suites(context)
    entries = [(entry, await suites.load_suite_version(context, entry)) for entry in selected]
    if as_json:
        records = [serialize_suite(entry, version) for entry, version in entries]
        return show_json(records[0] if name else records)
    removed = {entry.name for entry in selected if entry.is_monitor} - context.settings.monitors.keys()
    lines = [
        f"{entry.name}  {wording.describe_suite_rules(entry)}\n"
        f"  {wording.describe_suite_definition(entry, version, entry.name in removed)}"
        for entry, version in entries
    ]
    return echo("\n".join(lines) or translate("suite.none"))


@common.command("judge")
@click.argument("suite")
@option("-e", "--evaluator", "check", metavar="NAME", help_code="cli.judge_check")
@option("-o", "--output", type=common.FILE_PATH, help_code="cli.reviews_output")
@common.json_option
@common.pass_context
async def show_judge_agreement(
    context: Context, suite: str, check: str | None, output: Path | None, as_json: bool
) -> None:
    stored_suite = await suites.find_suite(context, suite)
    calibration = await judge_calibration.load_judge_agreement(context, stored_suite, check)
    if output:
        common.validate_outputs([output], DATASET_FORMATS)
        await export_reviews(calibration.reviewed, output)
        report_written(output)
    if not as_json:
        return echo("\n".join(wording.describe_judge_agreement(calibration)))
    agreement = serialize_agreement(calibration.agreement) if calibration.agreement.row_count else None
    corrected = calibration.corrected_rate and asdict(calibration.corrected_rate)
    metrics = {"agreement": agreement, "disputed": calibration.disputed_count, "corrected": corrected}
    return show_json({"suite": suite, "check": calibration.check.name, **metrics})
