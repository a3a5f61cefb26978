"""Select the runs that a schedule reports on, and deduplicate its alerts."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import find_run, is_being_rechecked, summarise_run
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from storage import runs, suites
from storage.suites import get_last_finished_run_id

MAX_ALERT_REPORTS = 3
# First word of an outage key: "failed" if a slot created no run, else the unfinished run's status.
_OUTAGE_PREFIXES = ("failed", runs.RunStatus.STOPPED, runs.RunStatus.INTERRUPTED)


@dataclass(frozen=True)
class AlertState:
    """Stable deduplication keys for a suite's alerts and informational notices (`remarks`)."""

    alerts: frozenset[str] = frozenset()
    remarks: frozenset[str] = frozenset()
    # Whether the state was reported to the server's log instead of a channel.
    is_logged: bool = False

    @property
    def is_outage(self) -> bool:
        return any(key.split()[0] in _OUTAGE_PREFIXES for key in self.alerts)

    def has_new_alerts_since(self, previous: AlertState) -> bool:
        return bool(self.alerts - previous.alerts)


@dataclass(frozen=True)
class PlannedReport:
    """A report to post. `run` is None if there is no run to show, and `after` is the last reported run's id."""

    run: int | None
    after: int
    is_alert: bool
    # Whether it is the first report on a finished run after an outage.
    ends_outage: bool = False


class ReportPlan(NamedTuple):
    """The reports of one slot. `is_new` is False if `state` adds nothing to the last delivered one."""

    reports: list[PlannedReport]
    state: AlertState
    is_new: bool


async def list_ended_runs(context: Context, suite_id: int, after_run_id: int) -> list[RunReport]:
    """Return the suite's runs after `after_run_id`, up to the first that is still being graded or confirmed."""
    summaries = []
    for run in await context.store.read(suites.list_runs_after, suite_id, after_run_id):
        related_runs = [run, *await context.store.read(runs.list_repeat_runs, run.id, "confirm")]
        if is_being_rechecked(context, run.id) or any(
            [(await find_run(context, related_run.id)).status in runs.ACTIVE_STATUSES for related_run in related_runs]
        ):
            break
        summaries += [] if run.status is runs.RunStatus.WAITING else [await summarise_run(context, run.id)]
    return summaries


async def plan_run_reports(
    context: Context, summaries: Sequence[RunReport], reported_state: AlertState | None, reported_run_id: int
) -> ReportPlan:
    """Plan the reports on `summaries`. `reported_state` and `reported_run_id` describe the last delivered report."""
    previous_state, is_new = reported_state or AlertState(), reported_state is None
    last_planned_state = previous_state
    reports = [] if summaries else [PlannedReport(None, reported_run_id, False)]
    for summary in summaries:
        state = _build_alert_state(summary) if summary.comparisons else await _load_outage_state(context, summary.run)
        is_new |= state.alerts != previous_state.alerts or bool(state.remarks - previous_state.remarks)
        is_alert = state.has_new_alerts_since(previous_state)
        # A run with a new alert gets its own report, so that a later run cannot hide it.
        if summary is summaries[-1] or (is_alert and len(reports) < MAX_ALERT_REPORTS):
            ends_outage = last_planned_state.is_outage and bool(summary.comparisons)
            reports.append(PlannedReport(summary.run.id, reported_run_id, is_alert, ends_outage))
            reported_run_id, last_planned_state = summary.run.id if summary.comparison else reported_run_id, state
        previous_state = state
    return ReportPlan(reports, previous_state, is_new)


async def plan_failure_report(
    context: Context, suite_id: int, cause: Notice, reported_state: AlertState | None, reported_run_id: int
) -> ReportPlan:
    """Plan the report on a slot that raised an error. It is new unless this outage was already reported."""
    last_finished_id = 0
    # Reading the suite may be what failed the slot, and must not prevent the report.
    with suppress(Exception):
        definition = (await context.store.read(suites.get_suite, suite_id)).definition
        target = definition.target if definition else None
        last_finished_id = await context.store.read(get_last_finished_run_id, suite_id, target)
    state = _build_outage_state("failed", cause, last_finished_id)
    is_new = state.has_new_alerts_since(reported_state or AlertState())
    return ReportPlan([PlannedReport(None, reported_run_id, is_new)], state, is_new)


async def _load_outage_state(context: Context, run: runs.StoredRun) -> AlertState:
    last_finished_id = await context.store.read(get_last_finished_run_id, run.suite_id or 0, run.request.target, run.id)
    return _build_outage_state(run.status, run.error, last_finished_id)


def _build_outage_state(status: str, cause: Notice | None, last_finished_id: int) -> AlertState:
    """Return a state that is stable until a run finishes or the kind of `cause` changes.

    Only the first sentence of `cause` is used, without digits. The rest often quotes a target or a server and can
    differ on every attempt, as can numbers such as an HTTP status.
    """
    cause_kind = re.sub(r"\d", "", re.split(r"\.\s|。", str(cause or ""))[0])
    return AlertState(frozenset([f"{status} after run {last_finished_id}: {cause_kind}"]))


def _build_alert_state(summary: RunReport) -> AlertState:
    alerts, remarks = set[str](), set[str]()
    for verdict in summary.alerting_verdicts:
        violations = verdict.violations
        # One check's floor or improvement must not hide another's.
        check_suffix = f" {verdict.check_id}" if len(summary.comparisons) > 1 else ""
        alert_conditions = {
            f"down at {verdict.incident.lowest}": verdict.incident.down_since,
            **{f"must pass {row}": True for row in violations.must_pass},
            "must pass missing": violations.must_pass_missing,
            f"floor{check_suffix}": violations.floor,
            "other_cases": violations.lost,
            "missing_checks": violations.missing_checks,
            "incomplete": violations.unanswered,
            f"inconclusive{check_suffix}": "inconclusive" in verdict.alerts,
            "low_volume": "low_volume" in verdict.alerts,
        }
        remark_conditions = {
            verdict.why or "": verdict.why,
            **{f"new failure {row}": True for row in verdict.new_failures},
            f"better{check_suffix}": verdict.status == "improved",
            f"drift{check_suffix}": verdict.pinned and verdict.pinned["status"] == "regressed",
        }
        alerts |= {key for key, applies in alert_conditions.items() if applies}
        remarks |= {key for key, applies in remark_conditions.items() if applies}
    return AlertState(frozenset(alerts), frozenset(remarks))
