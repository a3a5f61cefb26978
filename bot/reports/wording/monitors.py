"""Describe a monitor's run against earlier periods, and its failures by topic."""

from bot.reports.wording import runs
from bot.reports.wording.quantities import SEPARATOR, format_excerpt, format_percent
from evaluators.catalogue import translate
from evaluators.text import truncate_text
from evaluators.verdicts.verdict import CheckVerdict, sort_by_severity
lazy from bot.operations.reports.run_report import FailureGroup, RunReport

MAX_LISTED_GROUPS = 5
# The headlines that give the run's rate beside the baseline's.
_HEADLINES_WITH_RATES = (
    *(f"headline.{key}" for key in ("regressed", "still_down", "fell_further", "recovered", "improved", "unchanged")),
    "monitor.declined",
    "monitor.not_recovered",
)


def format_monitor_headline(summary: RunReport, verdict: CheckVerdict, zone: str) -> str:
    name = truncate_text(runs.get_run_title(summary.run), 100)
    if len(summary.comparisons) > 1 and _select_headline(verdict, summary.run.id) != "monitor.low_volume":
        name = translate("change.under_check", name=name, check=truncate_text(verdict.evaluator, 60))
    return _format_check_headline(summary, verdict, name, zone)


def list_monitor_details(summary: RunReport, zone: str) -> list[str]:
    """Return the evidence for the verdict, a line for each other check, and the failure groups."""
    run = summary.run
    lines = runs.format_warnings(run)
    for index, verdict in enumerate(sort_by_severity(summary.comparisons)):
        name = truncate_text(verdict.evaluator, 60)
        parts = [_format_check_headline(summary, verdict, name, zone)] if index else []
        if parts := parts + _list_evidence(summary, verdict, is_leading=not index):
            lines.append(SEPARATOR.join(parts))
    if summary.failure_groups:
        failure_count = sum(len(group.rows) for group in summary.failure_groups)
        lines.append(translate("monitor.groups", count=failure_count, rows=run.version.case_count))
        lines += [f"• {format_group_line(group)}" for group in summary.failure_groups[:MAX_LISTED_GROUPS]]
    if remaining_groups := summary.failure_groups[MAX_LISTED_GROUPS:]:
        lines.append(f"• {translate('monitor.group.rest', count=sum(len(group.rows) for group in remaining_groups))}")
    return lines


def describe_sample(summary: RunReport) -> str:
    verdict, run = summary.comparison, summary.run
    code = "monitor.whole" if run.version.case_count == run.source.traffic else "monitor.sampled"
    parts = [translate(code, count=run.source.traffic, rows=run.version.case_count)]
    parts += [translate("monitor.against", count=verdict.baseline.size)] if verdict and verdict.compared else []
    return SEPARATOR.join(parts)


def format_group_heading(group: FailureGroup) -> str:
    if not group.words:
        return translate("monitor.group.rest", count=len(group.rows))
    words = ", ".join(truncate_text(word, 30) for word in group.words)
    return translate("monitor.group.topic", words=words, count=len(group.rows), asked=group.question_count)


def format_group_line(group: FailureGroup) -> str:
    return f"{format_group_heading(group)}{SEPARATOR}“{format_excerpt(group.example, 80)}”"


def _select_headline(verdict: CheckVerdict, run_id: int) -> str:
    """Return the key of the headline for the check's most urgent alert, or without any, for its status."""
    incident, alerts, has_baseline = verdict.incident, verdict.alerts, verdict.before is not None
    is_regressed = "regressed" in alerts
    conditions = {
        "monitor.strict": is_regressed and not has_baseline,
        "headline.fell_further": is_regressed and incident.fell_further,
        "headline.still_down": is_regressed and incident.down_since not in (None, run_id),
        "monitor.declined": is_regressed and incident.reference_runs,
        "headline.regressed": is_regressed,
        "headline.incomplete": "incomplete" in alerts,
        "headline.floor": "floor" in alerts,
        "monitor.not_recovered": "not_recovered" in alerts and not verdict.why,
        "monitor.not_recovered_uncompared": "not_recovered" in alerts,
        "monitor.low_volume": "low_volume" in alerts,
        "headline.recovered": incident.recovered and has_baseline,
        "headline.recovered_new_cases": incident.recovered,
        "headline.first": not verdict.can_alert or verdict.why in ("first", "new_check"),
        "headline.other_judge": verdict.why == "other_judge",
    }
    return next((key for key, is_met in conditions.items() if is_met), f"headline.{verdict.status}")


def _format_check_headline(summary: RunReport, verdict: CheckVerdict, name: str, zone: str) -> str:
    key, parameters = _select_headline(verdict, summary.run.id), runs.get_headline_parameters(summary, verdict, zone)
    parameters |= {"count": summary.run.source.traffic, "expected": verdict.violations.expected_volume}
    text, tally = translate(key, name=name, **parameters), summary.tallies[verdict.evaluator]
    return runs.append_unresolved_counts(text, tally) if key in _HEADLINES_WITH_RATES else text


def _list_evidence(summary: RunReport, verdict: CheckVerdict, is_leading: bool) -> list[str]:
    """Return the evidence for the check's status, and each alert that its headline omits."""
    key, violations, parts = _select_headline(verdict, summary.run.id), verdict.violations, []
    tally, traffic = summary.tallies[verdict.evaluator], summary.run.source.traffic
    if key == "monitor.low_volume":
        parts.append(f"{truncate_text(verdict.evaluator, 60)} {runs.format_pass_rate(tally, interval=False)}")
    if not verdict.can_alert:
        parts += [] if verdict.alerts else [translate("change.no_alerts")]
    elif violations.strict:
        parts.append(translate("monitor.strict_failures", count=len(violations.strict)))
    elif verdict.incident.reference_runs:
        parts.append(translate("monitor.decline_reference", run=verdict.incident.reference_runs[-1]))
    elif verdict.status in ("regressed", "improved"):
        parts.append(translate("monitor.beyond_wander"))
    elif is_leading and key == "headline.unchanged":
        parts.append(translate("monitor.within_wander"))
    elif verdict.why in ("other_judge", "new_check") or (is_leading and verdict.why == "first"):
        parts.append(translate(f"monitor.{verdict.why}"))
    has_undecided = tally.undecided or verdict.undecided_before
    if verdict.incident.down_since and verdict.incident.metric != "passed" and has_undecided:
        parts.append(translate(f"monitor.drop.{verdict.incident.metric}"))
    if "floor" in verdict.alerts and key != "headline.floor":
        parts.append(translate("change.floor", floor=format_percent(violations.floor or 0)))
    if "incomplete" in verdict.alerts and key != "headline.incomplete":
        parts.append(translate("change.incomplete", count=violations.unanswered))
    if "not_recovered" in verdict.alerts and not key.startswith("monitor.not_recovered"):
        parts.append(translate("monitor.also_not_recovered"))
    if "low_volume" in verdict.alerts and key != "monitor.low_volume":
        parts.append(translate("monitor.also_low_volume", count=traffic, expected=violations.expected_volume))
    return parts
