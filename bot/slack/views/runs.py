"""A run's one message, in each of its states, lists of runs, and two runs compared."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from bot.operations.comparisons.compare import ChangedRow, RunComparison
from bot.operations.records import ACTIVE_STATUSES, GradedRow, RunStatus, StoredRun, Suite, TrendPoint
from bot.operations.reports.run_report import RunReport
from bot.operations.runs.runner import Progress
from bot.operations.runtime.context import JobSuspended
from bot.operations.runtime.spending import ApprovalRequired
from bot.reports import wording
from bot.reports.export import RUN_FORMATS
from bot.reports.wording.check_lines import build_short_report
from bot.reports.wording.runs import format_undecided
from bot.slack.views import blocks as ui
from bot.slack.views import results
from bot.slack.views.blocks import Block, SlackMessage
from evaluators.catalogue import current_language, translate
from evaluators.text import truncate_text

BAR_WIDTH = 20
MAX_SLICES = 8
RUNS_PER_PAGE = 15
ROWS_PER_PAGE = 5
CHANGES_PER_PAGE = 5
MAX_FIELD_CHARS = 250


class RenderOptions(BaseModel):
    """Stored as JSON, so a new field needs a default."""

    locale: str = Field(default_factory=lambda: current_language.get())
    zone: str = "UTC"
    # Wakes the run's job, to resume it.
    ticket: str | None = None
    mentions: list[str] = []
    # Lines that come before the verdict.
    preface: list[str] = []
    # Lines about the other runs that a report summarises.
    arrived: list[str] = []
    spot_check: bool = False
    # The name of the spot-checked check. None means the run's first.
    check: str | None = None


def _build_title(icon: str, run: StoredRun) -> Block:
    return ui.build_bold(f"{icon} {truncate_text(wording.get_run_title(run), 100)}")


def render_reading(name: str) -> SlackMessage:
    return ui.build_message(translate("run.reading", name=truncate_text(name, 100)))


def render_progress(state: Progress) -> SlackMessage:
    filled = BAR_WIDTH * state.done // state.total
    text = translate(f"stage.{state.stage}", **vars(state))
    bar = ui.build_text(f"\n{'▰' * filled}{'▱' * (BAR_WIDTH - filled)}  {text}")
    warnings = map(ui.build_note, wording.format_warnings(state.run))
    title = ui.build_rich(ui.build_line(_build_title("⏳", state.run), bar))
    blocks = [title, *warnings, ui.build_button_row("cancel", state.run.id)]
    return SlackMessage(f"{wording.get_run_title(state.run)}: {text}", blocks)


def render_summary(summary: RunReport, options: RenderOptions) -> SlackMessage:
    run = summary.run
    error, comparison = wording.explain_unfinished_run(summary), summary.comparison
    is_multi_check = len(summary.tallies) > 1
    if len(summary.comparisons) > 1 and not run.is_traffic:
        short = build_short_report(summary, options.zone)
        text, details, footnotes = short.headline, wording.format_warnings(run) + short.lines, short.footnotes
    else:
        text = wording.format_headline(summary, options.zone) if comparison else wording.format_run_line(summary)
        details, footnotes = wording.list_details(summary, options.zone), []
    lines = [ui.build_line(ui.build_bold(text) if comparison else _build_title("⚠️" if error else "📊", run))]
    lines += [ui.build_line(*ui.clip_text(detail, 900)) for detail in (*filter(None, [error]), *details)]
    totals = []
    for name, tally in summary.tallies.items():
        if name == summary.leading_check or name not in summary.comparisons:
            rate = f"{truncate_text(wording.format_check_spec(run, name), 80)}: {wording.format_pass_rate(tally)}"
            totals.append((rate, wording.format_outcome_counts(summary, name)))
    if not comparison:
        separator = " · " if is_multi_check else "\n"
        lines += [ui.build_titled_line(rate, separator + counts) for rate, counts in totals]
    lines += map(ui.build_line, wording.list_findings(summary, causes=not (comparison and comparison.causes)))
    # With a comparison, the totals go in the footnotes.
    notes = [" · ".join(total) for total in totals if comparison] + footnotes
    notes += wording.list_footnotes(summary, MAX_SLICES) + options.arrived
    blocks = [
        *([ui.build_mentions(options.mentions)] if options.mentions else []),
        ui.build_rich(*options.preface, *lines),
        *build_trend_chart(summary.trend, translate("trend.title"), options.zone),
        *([ui.build_note("\n".join(notes), limit=2900)] if notes else []),
        *map(ui.build_note, (*wording.describe_run_source(run)[:10], wording.format_footer(summary))),
        ui.build_actions(*_build_buttons(summary, options.ticket)),
    ]
    return SlackMessage(text, blocks)


def render_check_heading(summary: RunReport, name: str | None) -> SlackMessage:
    """Return the line above a thread's rows that failed the check, or with no check, above its other rows."""
    text = translate("checks.other_rows")
    if name:
        tally, name = summary.tallies[name], truncate_text(name, 60)
        undecided = format_undecided(tally)
        text = translate("checks.failures", name=name, failed=tally.failed, graded=tally.graded, undecided=undecided)
    return SlackMessage(text, [ui.build_heading(text)])


def build_trend_chart(points: Sequence[TrendPoint], title: str, zone: str) -> list[Block]:
    """Return a chart if there are at least two points. Labels are dates, or run ids if two points share a date."""
    days = [f"{datetime.fromisoformat(point.created_at).astimezone(ZoneInfo(zone)):%m-%d}" for point in points]
    labels = days if len(set(days)) == len(days) else [f"#{point.run}" for point in points]
    values = {label: round(100 * point.rate, 1) for label, point in zip(labels, points, strict=True)}
    return [ui.build_chart(truncate_text(title, 50), translate("trend.series"), values)] if len(points) > 1 else []


def _build_buttons(summary: RunReport, ticket: str | None) -> list[Block]:
    """Return the summary's buttons. `ticket` wakes the run's own job, and without it a new job resumes the run."""
    run, comparison = summary.run, summary.comparison
    buttons = []
    action = "resume" if run.status is not RunStatus.FINISHED else "retry" if summary.can_retry else None
    if action and ticket:
        buttons.append(ui.build_button(action, ticket, "primary"))
    elif action and run.kind in ("evaluate", "calibrate") and run.status not in ACTIVE_STATUSES:
        buttons.append(ui.build_button("resume_run", run.id, "primary", label=translate(f"button.{action}")))
    if any(tally.ungraded for tally in summary.tallies.values()):
        buttons.append(ui.build_button("ungraded_rows", f"{run.id}:0"))
    if comparison and run.suite:
        buttons.append(ui.build_button("full_report", f"{run.id}:html"))
        if summary.can_regrade:
            buttons.append(ui.build_button("regrade_baseline", run.id, "primary"))
        has_changed = any(not alert.joins_baseline or alert.status == "improved" for alert in summary.alerting_verdicts)
        if run.request.target and comparison.why == "first" and not (run.request.trial or run.request.is_other_target):
            buttons.append(ui.build_button("build_baseline", run.id))
        if has_changed and not (summary.is_accepted or run.request.trial or "incomplete" in summary.alerts):
            buttons.append(ui.build_button("accept_baseline", run.id))
    return [*buttons, ui.build_format_menu("export", run.id, RUN_FORMATS)]


def render_summary_with_rows(summary: RunReport, rows: Sequence[GradedRow]) -> SlackMessage:
    """Return the summary with some rows under it, for a reply that can have no thread."""
    below = [block for graded in rows for block in results.render_row(summary, graded, budget=1200).blocks]
    return render_summary(summary, RenderOptions()).with_blocks(*below)


def render_suspension(suspension: JobSuspended, ticket: str) -> SlackMessage:
    """Ask whether to spend the money, or say that it was declined."""
    if not isinstance(suspension, ApprovalRequired):
        return ui.build_message(str(suspension))
    buttons = ui.build_actions(ui.build_button("approve", ticket, "primary"), ui.build_button("decline", ticket))
    text = wording.format_approval_question(suspension)
    if len(suspension.runs) != 1:
        return ui.build_message(text, blocks=[buttons])
    (run,) = suspension.runs
    question = ui.build_rich(ui.build_line(_build_title("💬", run), f"\n{text}"))
    return SlackMessage(text, [question, *map(ui.build_note, wording.describe_run_source(run)), buttons])


def render_runs(summaries: Sequence[RunReport], suite: Suite | None) -> SlackMessage:
    """Return a page of runs. If there is one more summary than fits, it ends with a button for the older ones."""
    title = translate("run.recent_in_suite", name=suite.name) if suite else translate("run.recent")
    blocks = [ui.build_heading(title)]
    for summary in summaries[:RUNS_PER_PAGE]:
        text = f"{translate('summary.run', run=summary.run.id)} · {wording.format_run_list_entry(summary)}"
        blocks.append(ui.build_section(text, ui.build_button("show", summary.run.id), 400))
    if summaries[RUNS_PER_PAGE:]:
        cursor = f"{summaries[RUNS_PER_PAGE - 1].run.id}:{suite.id if suite else 0}"
        blocks.append(ui.build_button_row("older_runs", cursor))
    return SlackMessage(title, blocks)


def render_ungraded_rows(summary: RunReport, rows: Sequence[GradedRow]) -> SlackMessage:
    """Return a page of the run's ungraded rows. If there is one more row than fits, it ends with a button."""
    title, page = translate("run.ungraded_rows", run=summary.run.id), rows[:ROWS_PER_PAGE]
    blocks = [block for graded in page for block in results.render_row(summary, graded, budget=1000).blocks[:6]]
    if rows[ROWS_PER_PAGE:]:
        blocks.append(ui.build_button_row("next_ungraded", f"{summary.run.id}:{page[-1].row.number}"))
    return SlackMessage(title, [ui.build_heading(title), *blocks])


def render_comparison(runs: RunComparison, rows: Sequence[ChangedRow], start: int) -> SlackMessage:
    pair, count = f"{runs.before.run.id}:{runs.after.run.id}", len(runs.changes)
    if not rows:
        return ui.build_message(*wording.describe_run_comparison(runs))
    buttons = [ui.build_button("previous_changes", f"{pair}:{max(0, start - CHANGES_PER_PAGE)}")] if start else []
    if start + CHANGES_PER_PAGE < count:
        buttons.append(ui.build_button("next_changes", f"{pair}:{start + CHANGES_PER_PAGE}"))
    buttons.append(ui.build_button("side_by_side", pair))
    blocks = [_build_changed_row(runs, row) for row in rows]
    blocks.append(ui.build_note(translate("compare.page", first=start + 1, last=start + len(rows), count=count)))
    return ui.build_message(*wording.describe_run_comparison(runs), blocks=blocks, buttons=buttons)


def _build_changed_row(runs: RunComparison, row: ChangedRow) -> Block:
    fields = wording.list_case_fields(row.after.row.case)
    for name, verdicts, text in wording.format_compared_answers(runs, row):
        fields.append((truncate_text(f"{name} ({verdicts})", 150), text))
    return ui.build_heading(wording.format_change_heading(runs, row), ui.quote_fields(fields, MAX_FIELD_CHARS))
