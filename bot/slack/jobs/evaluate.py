"""Evaluate a file. One message shows any prompts, then progress, then the summary."""

from dataclasses import replace

from bot.operations.datasets import datasets, saving
from bot.operations.experiments.evaluation import create_run, finish_run
from bot.operations.experiments.variant_ranking import VariantRanking
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import history
from bot.operations.runs.options import RunOptions
from bot.operations.runs.uploads import Upload
from bot.operations.runtime.context import JobSuspended
from bot.operations.runtime.jobs import TransientError
from bot.operations.runtime.spending import SpendingDeclined
from bot.reports import wording
from bot.slack.context import format_error
from bot.slack.jobs import experiment
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.progress import show_progress
from bot.slack.jobs.save import SaveJob
from bot.slack.jobs.thread import post_run_results
from bot.slack.sender import SlackError
from bot.slack.views import columns, runs
from bot.slack.views.blocks import build_button, build_message
from bot.slack.views.runs import RenderOptions
from evaluators import InputError
from evaluators.catalogue import Notice, translate
from evaluators.datasets.columns import AmbiguousColumnsError, MissingColumnError
from evaluators.datasets.exported import is_export
from evaluators.datasets.grids import ReadOptions
from evaluators.datasets.names import Role, is_assertion_column


class EvaluateJob(SlackJobState):
    kind = "evaluate"

    # A file or a saved version, and its name.
    name: str
    file_id: str | None = None
    version: int | None = None
    run_request: RunOptions = RunOptions()
    documents: list[str] = []
    save_as: str | None = None
    # The sheet and header row that the user selected, and whether the menus must be re-rendered for them.
    sheet: str | None = None
    header_line: int | None = None
    redraw: bool = False
    # The header that the menus list, and the column index selected for each role.
    header: list[str] = []
    positions: dict[str, str] = {}
    run: int | None = None


async def run_evaluate_job(job: SlackJob[EvaluateJob]) -> None:
    state, is_resumed = job.state, job.state.run is not None
    try:
        if state.run is None or not state.ts:
            await job.show(runs.render_reading(state.name))
        if state.run is None:
            state.run = await _create_run(job)
            await job.save()
        if state.run is None:
            return None
        summary = await _finish_run(job, state.run)
        if isinstance(summary, VariantRanking):
            return await experiment.post_ranking(job, summary, state.run)
    except TransientError, SlackError, JobSuspended:
        raise
    except Exception as error:
        # Retrying cannot fix invalid input, but an existing run has results to resume from.
        run_exists = state.run and await history.has_run(job.context, state.run)
        buttons = [build_button("resume", job.ticket)] if run_exists or not isinstance(error, InputError) else []
        text = translate("run.failed", name=state.name, cause=format_error(error))
        return await job.show(build_message(text, buttons=buttons))
    await post_run_results(job, summary, RenderOptions(ticket=job.ticket), is_resumed=is_resumed)
    if (name := summary.run.source.spared_dataset) and not summary.run.version.name:
        save = SaveJob(name=name, version=summary.run.version.id, run=summary.run.id, reply_to=job.thread_ts)
        await _submit_save_job(job, save)
    return None


async def _submit_save_job(job: SlackJob[EvaluateJob], save: SaveJob) -> None:
    """Submit a job that saves the file's cases and replies to this job's destination, once per run."""
    save = save.with_destination(replace(job.dest, reply_to=save.reply_to or job.state.reply_to))
    save.is_file, save.intent = True, "replace"
    await job.bot.jobs.submit(job.context, f"save run {save.run}" if save.run else f"save job {job.id}", save)


async def _create_run(job: SlackJob[EvaluateJob]) -> int | None:
    """Store the run and return its id, or None if user input is needed or there is nothing to grade."""
    state = job.state
    documents = [await job.bot.download_file(file_id) for file_id in state.documents]
    if not state.file_id:
        version = await datasets.get_version_by_id(job.context, state.version or 0)
        return (await create_run(job.context, state.run_request, version, documents)).id
    name, data = await job.bot.download_file(state.file_id)
    indexes = {} if state.redraw else state.positions
    selected = {role: "" if index == columns.NO_COLUMN else state.header[int(index)] for role, index in indexes.items()}
    upload = Upload(name, data, selected, state.save_as, ReadOptions(state.sheet, state.header_line), can_ask=True)
    try:
        if state.redraw:
            file = await upload.read()
            raise AmbiguousColumnsError(Notice.from_text(""), Role.QUESTION, file.header, file.columns, file.grid)
        return (await create_run(job.context, state.run_request, upload, documents)).id
    except AmbiguousColumnsError as error:
        unused = {name for name in set(error.header) - set(error.columns.values()) if not is_assertion_column(name)}
        unused = set() if is_export(error.header) else unused
        lacks_answers = isinstance(error, MissingColumnError) and error.role is Role.PREDICTION
        if lacks_answers and (not unused or selected):
            file = await upload.read()
            pending = await saving.stage_file_cases(job.context, file)
            notes = wording.describe_parsed_file(file)
            await _submit_save_job(job, SaveJob(name=upload.dataset_name, version=pending.id, notes=notes, ts=state.ts))
        else:
            is_update = bool(state.header)
            state.header, state.sheet = list(error.header), error.grid.sheet if error.grid else None
            await job.show(columns.render_column_picker(name, error, job.ticket, is_update))
        return None


async def _finish_run(job: SlackJob[EvaluateJob], run_id: int) -> RunReport | VariantRanking:
    async with show_progress(job):
        try:
            return await finish_run(job.context, run_id)
        except SpendingDeclined:
            # The run is now cancelled, and its summary has the button that resumes it.
            return await finish_run(job.context, run_id)
