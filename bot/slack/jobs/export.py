"""Send a run, a dataset or a suite's reviews as a file."""

import shlex
from functools import partial
from pathlib import Path

from bot.operations.comparisons.compare import compare_runs
from bot.operations.datasets import datasets
from bot.operations.experiments.variant_ranking import rank_runs_or_experiment
from bot.operations.reports.reports import load_run_report
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews import judge_calibration
from bot.operations.runs.history import summarise_run
from bot.operations.suites import suites
from bot.reports.export import build_filename, export_comparison, export_dataset, export_reviews, export_run
from bot.slack.jobs.attachments import Attachment, send_file
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.experiment import send_experiment_file
from evaluators.catalogue import translate


class ExportJob(SlackJobState):
    kind = "export"

    format: str
    run: int | None = None
    version: int | None = None
    # A suite id, and the id of the check whose reviews to export (by default the first).
    reviews_of: int | None = None
    check: str | None = None
    # The earlier run to compare `run` with.
    against: int | None = None
    # Several runs to compare, or one run of an experiment.
    variants: list[int] = []


async def run_export_job(job: SlackJob[ExportJob]) -> None:
    context, state = job.context, job.state
    if state.variants:
        await send_experiment_file(job, "file", await rank_runs_or_experiment(context, state.variants), state.variants)
    elif state.run and state.against:
        name, runs = (f"runs-{state.against}-{state.run}.html", await compare_runs(context, state.against, state.run))
        comment = translate("compare.file", before=state.against, after=state.run)
        command = _format_command_hint("compare", str(state.against), str(state.run), "-o", name)
        file = Attachment(name, partial(export_comparison, context, runs), comment, command)
        await send_file(job, "file", file, runs.before.run.request.private or runs.after.run.request.private)
    elif state.run:
        summary = await summarise_run(context, state.run)
        await send_run_file(job, "file", summary, state.format, translate("run.export", run=state.run))
    elif state.version:
        version = await datasets.get_version_by_id(context, state.version)
        name = build_filename(version.name or "", state.format)
        comment = translate("datasets.file", version=version.number)
        channel = ["--channel", version.scope.channel] if version.scope.channel else []
        command = _format_command_hint("datasets", "export", f"{version.name}@{version.number}", name, *channel)
        await send_file(job, "file", Attachment(name, partial(export_dataset, context, version), comment, command))
    else:
        suite = await suites.find_suite(context, state.reviews_of)
        agreement = await judge_calibration.load_judge_agreement(context, suite, state.check)
        check_names = [] if agreement.check.name == agreement.latest.evaluator else [agreement.check.name]
        name = build_filename("-".join([suite.name, *check_names, "reviews"]), state.format)
        comment = translate("agreement.file", name=agreement.title)
        flags = [f"--evaluator={check}" for check in check_names]
        command = _format_command_hint("judge", suite.name, *flags, "-o", name)
        await send_file(job, "file", Attachment(name, partial(export_reviews, agreement.reviewed), comment, command))


async def send_run_file(
    job: SlackJob, step: str, summary: RunReport, kind: str, comment: str, by_dm: bool = False
) -> None:
    async def write(path: Path) -> None:
        await export_run(job.context, await load_run_report(job.context, summary), path)

    name = build_filename(f"run-{summary.run.id}", kind)
    file = Attachment(name, write, comment, _format_command_hint("show", str(summary.run.id), "-o", name))
    await send_file(job, step, file, by_dm or summary.run.request.private)


def _format_command_hint(*arguments: str) -> str:
    return translate("attachment.by_command", command=shlex.join(["gradebot", *arguments]))
