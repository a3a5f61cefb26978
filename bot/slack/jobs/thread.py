"""Post, paginate and update a run's summary and its thread."""

from collections.abc import Sequence
from typing import Final

from bot.operations.delivery import delivery
from bot.operations.monitors.failures import load_failure_groups
from bot.operations.records import ACTIVE_STATUSES, Event, RunStatus, TrackedMessage
from bot.operations.reports.reports import load_baseline_history, load_run_report
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews import flags, spot_checks
from bot.operations.runs import history
from bot.operations.runtime.access import can_modify_run
from bot.reports.wording.monitors import format_group_heading
from bot.slack.context import Bot, rerender_message
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.export import send_run_file
from bot.slack.views import results, reviews, runs
from bot.slack.views.blocks import SlackMessage, build_heading, build_message
from bot.slack.views.datasets import build_undo_blocks
from bot.slack.views.runs import RenderOptions
from evaluators.catalogue import translate, use_language

MAX_SKIPPED_ROWS = 10
_ALL_ROWS_EVENT_KINDS: Final = "run_finished", "dataset_named", "dataset_unnamed"
RUN_EVENT_KINDS: Final = *_ALL_ROWS_EVENT_KINDS, "verdict_changed", "baseline_accepted", "review_propagated"


class NextPageJob(SlackJobState):
    """The next page of a thread's flagged rows. `button_ts` is the message whose button asked for it."""

    kind = "more"

    run: int
    button_ts: str
    rows: list[int] | None = None


async def post_run_results(
    job: SlackJob,
    summary: RunReport,
    options: RenderOptions,
    last_reported: int | None = None,
    is_resumed: bool = False,
) -> None:
    """Post the run's summary and fill its thread. `last_reported` is the id of a schedule's last reported run."""
    await job.show(await load_run_view(job.bot, job.actor.channel, summary, None, options))
    await _record_message(job, job.state.ts or "", summary, None, options)
    # The event of a resumed run may have just re-rendered this message with its previous options.
    if job.turn or is_resumed:
        await _rerender_tracked(job.bot, summary.run.id, job.actor.channel, job.state.ts or "")
    if summary.run.status is RunStatus.FINISHED:
        await _fill_thread(job, summary, last_reported)
    if (save_id := summary.run.source.save_id) and summary.run.scope.channel == job.actor.channel:
        text = translate("undo.saved_by_run", name=summary.run.version.name)
        await job.post_reply("undo", build_message(text, blocks=build_undo_blocks(save_id)))


async def _fill_thread(job: SlackJob, summary: RunReport, last_reported: int | None) -> None:
    rows = await flags.select_initial_rows(job.context, summary, last_reported)
    await _post_flagged(job, summary, rows)
    if last_reported is not None and (check := spot_checks.select_sampled_check(summary)):
        sample = await spot_checks.draw_spot_checks(job.context, summary, check, rows)
        await _post_rows(job, summary, sample, RenderOptions(spot_check=True, check=check))
    await _post_more_button(job, summary)
    if skipped := await history.list_skipped_rows(job.context, summary, MAX_SKIPPED_ROWS):
        await job.post_reply("skipped", results.render_skipped(skipped, summary.skipped_count))
    kind = "html" if summary.comparison else "csv"
    await send_run_file(job, f"file {job.turn}", summary, kind, translate("run.file", run=summary.run.id))


async def post_new_regressions(job: SlackJob, summary: RunReport) -> None:
    """Post the regressed rows that the thread lacks, after the run was compared again."""
    regressed = set(summary.get_changed_rows("broke"))
    rows = [row for row in (await _get_unposted_rows(job, summary))[: flags.MAX_BROKEN_ROWS] if row in regressed]
    await _post_flagged(job, summary, rows)


async def load_run_view(
    bot: Bot, channel: str, summary: RunReport, row: int | None, options: RenderOptions
) -> SlackMessage:
    """Return the run's summary, or the message for one of its rows."""
    context = bot.get_channel_context(channel)
    with use_language(options.locale):
        if row is None:
            return runs.render_summary(await load_run_report(context, summary), options)
        graded = await history.load_graded_row(context, summary, row)
        if options.spot_check and row not in summary.reviews:
            return results.render_spot_check(summary.run, graded, options.check or summary.evaluator)
        has_regressed = row in summary.get_changed_rows("broke") and await can_modify_run(context, summary.run)
        baseline = await load_baseline_history(context, summary, graded.row) if has_regressed else ()
        return results.render_row(summary, graded, baseline)


async def run_next_page_job(job: SlackJob[NextPageJob]) -> None:
    state = job.state
    summary = await history.summarise_run(job.context, state.run)
    if state.rows is None:
        state.rows = (await _get_unposted_rows(job, summary))[: flags.PAGE_SIZE]
        await job.save()
    text = translate("review.shown" if state.rows else "review.none_left")
    await job.bot.sender.update(job.actor.channel, state.button_ts, build_message(text))
    await _post_flagged(job, summary, state.rows)
    await _post_more_button(job, summary)


async def handle_run_events(bot: Bot, events: list[Event]) -> None:
    """Re-render the run's summaries, and the messages of the rows that `events` affect."""
    run_id, rows = events[0].run_id or 0, {event.row for event in events}
    affects_all_rows = any(event.kind in _ALL_ROWS_EVENT_KINDS for event in events)
    records = await delivery.list_run_messages(bot.operator_context, run_id)
    if not records:
        await bot.jobs.restart_unapproved(bot.operator_context, run_id)
    for record in sorted(records, key=lambda record: record.row is None):
        if affects_all_rows or record.row is None or record.row in rows:
            await _rerender_tracked(bot, run_id, record.channel, record.ts)


async def _rerender_tracked(bot: Bot, run_id: int, channel: str, ts: str) -> None:
    context = bot.get_channel_context(channel)

    async def render() -> SlackMessage | None:
        # The record is read under the message's lock, since a restarted job replaces its options.
        record = await delivery.find_tracked_message(context, ts)
        if not record or not await history.has_run(context, run_id):
            return None
        summary = await history.summarise_run(context, run_id)
        # The job that is grading a run shows its progress, and another event follows when it ends.
        if summary.run.status in (RunStatus.WAITING, *ACTIVE_STATUSES):
            return None
        options = RenderOptions.model_validate_json(record.view_state)
        return await load_run_view(bot, channel, summary, record.row, options)

    await rerender_message(bot, channel, ts, render)


async def use_run_thread(job: SlackJob, run_id: int) -> None:
    """Set `reply_to` to the run's thread if the job has no thread."""
    if not job.thread_ts:
        records = await delivery.list_run_messages(job.context, run_id)
        job.state.reply_to = next((record.thread_ts for record in records if record.channel == job.actor.channel), None)


async def _post_flagged(job: SlackJob, summary: RunReport, rows: Sequence[int]) -> None:
    """Post the rows. If the run has several checks, the rows that failed each come together under its name."""
    if summary.run.is_traffic:
        return await _post_by_topic(job, summary, rows)
    if len(summary.tallies) == 1:
        return await _post_rows(job, summary, rows, RenderOptions())
    posted, groups = _get_posted_rows(job, summary), await flags.group_rows_by_check(job.context, summary, rows)
    for name, group in groups.items():
        if not posted.issuperset(group) and (name or len(groups) > 1):
            await job.post_reply(f"check {name} from {group[0]}", runs.render_check_heading(summary, name))
        await _post_rows(job, summary, group, RenderOptions())
    return None


async def _post_by_topic(job: SlackJob, summary: RunReport, rows: Sequence[int]) -> None:
    """Post the rows of a monitor's run, each under the topic that it asks about."""
    posted, groups = _get_posted_rows(job, summary), await load_failure_groups(job.context, summary.run)
    for group in groups:
        if group_rows := [row for row in rows if row in group.rows and row not in posted]:
            text = format_group_heading(group)
            await job.post_reply(f"topic to {group_rows[-1]}", SlackMessage(text, [build_heading(text)]))
            await _post_rows(job, summary, group_rows, RenderOptions())
    if others := [row for row in rows if row not in posted and all(row not in group.rows for group in groups)]:
        if groups:
            await job.post_reply(f"others to {others[-1]}", runs.render_check_heading(summary, None))
        await _post_rows(job, summary, others, RenderOptions())


async def _post_rows(job: SlackJob, summary: RunReport, rows: Sequence[int], options: RenderOptions) -> None:
    """Post a message for each of the rows that the thread does not show yet."""
    posted = _get_posted_rows(job, summary)
    for row in (row for row in rows if row not in posted):
        graded = await history.load_graded_row(job.context, summary, row)
        view = await load_run_view(job.bot, job.actor.channel, summary, row, options)
        ts = await job.post_reply(f"row {row} {[result.grade.outcome for result in graded.results]}", view)
        await _record_message(job, ts, summary, row, options)


async def _post_more_button(job: SlackJob, summary: RunReport) -> None:
    if remaining := await _get_unposted_rows(job, summary):
        await job.post_reply("more", reviews.render_more_rows(summary.run.id, len(remaining)))


def _get_posted_rows(job: SlackJob, summary: RunReport) -> set[int | None]:
    thread = delivery.list_thread_messages(job.context, job.thread_ts)
    return {record.row for record in thread if record.run_id == summary.run.id}


async def _get_unposted_rows(job: SlackJob, summary: RunReport) -> list[int]:
    posted = _get_posted_rows(job, summary)
    return [row for row in await flags.list_flagged_rows(job.context, summary) if row not in posted]


async def _record_message(job: SlackJob, ts: str, summary: RunReport, row: int | None, options: RenderOptions) -> None:
    record = TrackedMessage(job.actor.channel, ts, job.thread_ts or ts, summary.run.id, row, options.model_dump_json())
    await delivery.track_message(job.context, record)
