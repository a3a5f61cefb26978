"""Post reports, and run the baseline jobs under them. A report is its own job, so a Slack outage blocks no run."""

from bot.operations.comparisons.verdict import grade_or_stop
from bot.operations.records import get_timestamp
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import history, runner
from bot.operations.suites import regrading, slots, suites
from bot.operations.suites.alerts import PlannedReport
from bot.operations.suites.baseline_building import build_baseline
from bot.operations.suites.reporting import DueReports
from bot.operations.suites.status import load_suite_status
from bot.reports import wording
from bot.slack.context import Bot
from bot.slack.jobs.base import DeliveryError, SlackJob, SlackJobState, format_channel_error
from bot.slack.jobs.progress import show_progress
from bot.slack.jobs.thread import post_new_regressions, post_run_results
from bot.slack.sender import SlackError
from bot.slack.views.blocks import SlackMessage, build_mentions, build_message
from bot.slack.views.channels import CHANNEL, build_channel_message
from bot.slack.views.runs import RenderOptions
from bot.slack.views.suites import render_suite_status
from evaluators import InputError
from evaluators.catalogue import translate, use_language

MAX_LISTED_RUNS = 8


class ReportJob(SlackJobState):
    """Posts the report of `run`, or `text` if there is no run."""

    kind = "report"

    run: int | None = None
    text: str = ""
    # The suite's name, for a report that has no run to take it from.
    suite: str = ""
    look: RenderOptions | None = None
    # The originating schedule, and the last run that it had reported.
    schedule: int | None = None
    reported: int | None = None
    # Whether the job has reopened the run, and has yet to grade it.
    is_resuming: bool = False
    # The key of the job whose report has to be posted first, so that a recovery never comes before its drop.
    follows: str | None = None


class StatusReportJob(SlackJobState):
    """A suite's status, with the report on its last finished run in the thread."""

    kind = "status_report"

    suite_id: int
    look: RenderOptions


class RegradeJob(SlackJobState):
    kind = "regrade"

    run: int


async def submit_report_jobs(bot: Bot, due: DueReports) -> None:
    context, previous_key = bot.operator_context.on_behalf_of(due.scope), None
    run_ids = [run_id for run_id in due.collected_run_ids if await history.has_run(context, run_id)]
    collected_runs = [await history.summarise_run(context, run_id) for run_id in run_ids]
    for index, planned in enumerate(due.reports):
        if planned.run and not await history.has_run(context, planned.run):
            continue
        with use_language(due.language):
            report_job = _build_report_job(due, planned, collected_runs)
        report_job.follows, previous_key = previous_key, f"report {index} of job {due.job_id}"
        await bot.jobs.submit(context, previous_key, report_job)


def _build_report_job(due: DueReports, planned: PlannedReport, collected_runs: list[RunReport]) -> ReportJob:
    if not due.config:
        return ReportJob(run=planned.run)
    options = RenderOptions(zone=due.config.zone, mentions=due.config.mentions if planned.is_alert else [])
    if collected_runs and planned.run == collected_runs[-1].run.id:
        options.arrived = _format_new_runs(collected_runs)
    if planned.ends_outage:
        options.preface = [translate("schedule.outage_over", name=due.suite)]
    text = "" if planned.run else str(due.notice)
    schedule, reported = due.schedule_id, planned.after
    return ReportJob(run=planned.run, text=text, suite=due.suite, look=options, schedule=schedule, reported=reported)


def _format_new_runs(summaries: list[RunReport]) -> list[str]:
    """Return a line per run, up to `MAX_LISTED_RUNS`. Runs with alerts have priority."""
    listed = sorted(summaries, key=lambda summary: bool(summary.alerts))[-MAX_LISTED_RUNS:]
    lines = []
    for summary in sorted(listed, key=lambda summary: summary.run.id):
        title = translate("summary.run", run=summary.run.id)
        lines.append(" · ".join(filter(None, [title, summary.run.request.label, wording.format_run_line(summary)])))
    return [translate("schedule.arrived", count=len(summaries)), *(lines if summaries[1:] else [])]


async def run_report_job(job: SlackJob[ReportJob]) -> None:
    state = job.state
    if state.follows:
        await job.bot.jobs.wait_for(state.follows)
    try:
        await _post_report(job)
    except SlackError as error:
        if not state.ts:
            await slots.mark_undelivered(job.context, state.schedule or 0, state.reported or 0)
        run = await history.find_run(job.context, state.run) if state.run else None
        name = wording.get_run_title(run) if run else state.suite
        raise _build_delivery_error(error, job.actor.channel, name, is_partial=bool(state.ts)) from None


async def run_status_report_job(job: SlackJob[StatusReportJob]) -> None:
    suite = await suites.find_suite(job.context, job.state.suite_id)
    status = await load_suite_status(job.context, suite)
    try:
        await job.show(render_suite_status(status, job.state.look.zone, get_timestamp()))
    except SlackError as error:
        raise _build_delivery_error(error, job.actor.channel, suite.name) from None
    if status.finished:
        report_job = ReportJob(run=status.finished.run.id, look=job.state.look, reply_to=job.thread_ts)
        await job.bot.jobs.submit(job.context, f"report of job {job.id}", report_job)


def _build_delivery_error(error: SlackError, channel: str, name: str, is_partial: bool = False) -> DeliveryError:
    text = translate("undelivered.part" if is_partial else "undelivered.report", name=name, channel=CHANNEL)
    return DeliveryError(error, build_channel_message(channel, f"{text} {format_channel_error(error)}"))


async def _post_report(job: SlackJob[ReportJob]) -> None:
    context, state = job.context, job.state
    options = (state.look or RenderOptions()).model_copy(update={"ticket": job.ticket})
    if state.run is None:
        message = build_message(state.text)
        mentions = [build_mentions(options.mentions)] if options.mentions else []
        return await job.show(SlackMessage(message.text, [*mentions, *message.blocks]))
    if state.request == "resume":
        await runner.reopen_run(context, state.run)
        state.request, state.is_resuming = None, True
        await job.save()
    if state.is_resuming:
        await grade_or_stop(context, state.run)
        state.is_resuming = False
        await job.save()
    return await post_run_results(job, await history.summarise_run(context, state.run), options, state.reported)


async def run_regrade_job(job: SlackJob[RegradeJob]) -> None:
    try:
        async with show_progress(job):
            summary = await regrading.regrade_baseline(job.context, job.state.run)
    except InputError as error:
        return await job.show(f"⚠️ {error}")
    await job.show(build_message(translate("suite.regraded"), wording.format_headline(summary)))
    return await post_new_regressions(job, summary)


class BaselineJob(SlackJobState):
    kind = "build_baseline"

    suite_id: int


async def run_baseline_job(job: SlackJob[BaselineJob]) -> None:
    try:
        async with show_progress(job):
            suite, last, is_complete = await build_baseline(job.context, job.state.suite_id)
    except InputError as error:
        return await job.show(f"⚠️ {error}")
    text = translate("suite.built" if is_complete else "suite.not_built", name=suite.name, run=last.run.id)
    details = wording.explain_unfinished_run(last) or wording.format_headline(last)
    return await job.show(build_message(text, details))
