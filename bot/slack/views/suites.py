"""Suites: a channel's list, a suite's status, the form for their rules, and App Home."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bot.operations.records import DatasetVersion, Schedule, Suite, TrendPoint
from bot.operations.suites.status import SuiteStatus
from bot.reports import wording
from bot.reports.wording.suites import describe_last_finished_run, describe_newer_attempts
from bot.slack.form_values import FormMetadata
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import INPUT_LIMIT, Block, SlackMessage
from bot.slack.views.channels import build_channel_link
from bot.slack.views.custom_rules import build_rule_buttons
from bot.slack.views.runs import build_trend_chart
from evaluators.catalogue import translate

PAGE_SIZE = 15
MAX_HOME_SUITES = 25
# Slack draws two charts in a message, and does not say how many on App Home.
MAX_HOME_CHARTS = 2


class SuiteOverview(NamedTuple):
    """A suite as one of the viewer's channels sees it."""

    status: SuiteStatus
    channel: str
    points: list[TrendPoint]
    schedules: list[Schedule]


def render_suites(suites: Sequence[Suite], start: int = 0) -> SlackMessage:
    if not suites[start:]:
        return ui.build_message(translate("suite.none"))
    blocks = []
    for suite in suites[start : start + PAGE_SIZE]:
        line = ui.build_titled_line(suite.name, f"  {wording.describe_suite_rules(suite)}")
        buttons = [ui.build_button(name, suite.id) for name in ("suite_report", "edit_rules")]
        blocks += [ui.build_rich(line), ui.build_actions(*buttons, *build_rule_buttons(suite))]
    more = ui.build_page_button("more_suites", suites, start + PAGE_SIZE)
    return SlackMessage(translate("suite.title"), blocks + more)


def render_suite_status(status: SuiteStatus, zone: str, now: str) -> SlackMessage:
    """Return the message that replaces a report when the suite has a newer attempt."""
    first, *rest = _format_status(status, zone)
    notes = [translate("attempt.as_of", time=wording.format_timestamp(now))]
    notes += [translate("attempt.in_thread")] if status.finished else []
    show = [ui.build_button_row("show", status.unfinished.id)] if status.unfinished else []
    return SlackMessage(first, [ui.build_heading(first, *rest), ui.build_note(" · ".join(notes)), *show])


def _format_status(status: SuiteStatus, zone: str) -> list[str]:
    verdict = [wording.format_headline(status.finished, zone)] if status.finished else []
    if status.has_newer_attempt:
        return [*describe_newer_attempts(status), describe_last_finished_run(status), *verdict]
    deleted = [translate("suite.dataset_deleted", name=status.suite.name)] if status.suite.is_dataset_deleted else []
    return [*deleted, *verdict] or [status.suite.name]


def format_definition(suite: Suite, version: DatasetVersion | None) -> dict[str, str]:
    """Return each part of the definition as the form shows it."""
    if suite.is_monitor or not (definition := suite.definition):
        return {}
    dataset = f"{version.name}@{version.number}" if version and version.name else ""
    checks = "\n".join(definition.checks)
    return {"target": definition.target or "", "dataset": dataset, "checks": checks, "judge": definition.judge or ""}


def render_rules_form(
    suite: Suite, latest_run_id: int, must_pass: Sequence[int], definition: Mapping[str, str], metadata: FormMetadata
) -> Block:
    rules, blocks = suite.rules, [ui.build_paragraph(suite.name)]
    values: dict[str, object] = {f"suite_{part}": text for part, text in definition.items()}
    floor = rules.floor and f"{rules.floor * 100:g}%"
    values |= {"floor": floor, "must_pass": ", ".join(map(str, must_pass)), "pinned": rules.pinned, "by": rules.by}
    for name, value in values.items():
        if len(str(value)) <= INPUT_LIMIT:
            box = ui.build_text_box(name, str(value or ""), multiline=name == "suite_checks")
            hint = translate(f"form.{name}_hint", run=latest_run_id)
            blocks.append(ui.build_input(translate(f"form.{name}"), box, hint, optional=True))
    return ui.build_modal("rules", blocks, metadata)


def render_home(overviews: Sequence[SuiteOverview], omitted: int, zone: str) -> Block:
    blocks: list[Block] = [{"type": "header", "text": ui.build_plain(translate("home.title"), 150)}]
    for index, overview in enumerate(overviews):
        status = overview.status
        charts = build_trend_chart(overview.points, status.suite.name, zone) if index < MAX_HOME_CHARTS else []
        rates = [point.rate for point in overview.points]
        details = [wording.render_sparkline(rates)] if rates[1:] and not charts else []
        if status.finished and not status.has_newer_attempt:
            run = status.finished.run
            details += [translate("summary.run", run=run.id), wording.format_timestamp(run.created_at)]
        channel_line = ui.build_line(build_channel_link(overview.channel), f"  {' · '.join(details)}")
        first, *rest = _format_status(status, zone)
        upcoming = "\n".join(map(wording.describe_schedule, overview.schedules)) or translate("home.no_schedule")
        blocks += [ui.build_heading(first, *rest, channel_line), *charts, ui.build_note(upcoming)]
    footer = translate("home.more", count=omitted) if omitted else None if overviews else translate("home.none")
    return {"type": "home", "blocks": blocks + ([ui.build_paragraph(footer)] if footer else [])}


def render_denied_home(refusal: str) -> Block:
    return {"type": "home", "blocks": [ui.build_paragraph(refusal)]}
