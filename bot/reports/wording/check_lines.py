"""Format a short report of a run with several checks, one line per check."""

from collections import defaultdict
from dataclasses import dataclass

from bot.reports.wording import changes, runs
from bot.reports.wording.certainty import describe_broken_rows
from bot.reports.wording.changes import format_check_line, format_evidence, select_headline_key
from bot.reports.wording.quantities import SEPARATOR
from evaluators.catalogue import translate
from evaluators.text import truncate_text
from evaluators.verdicts.verdict import CheckVerdict, sort_by_severity
lazy from bot.operations.reports.run_report import RunReport


@dataclass(frozen=True)
class ShortReport:
    headline: str
    lines: list[str]
    footnotes: list[str]


def build_short_report(summary: RunReport, zone: str) -> ShortReport:
    """Return the report, most severe check first. Checks with nothing to report share a line."""
    first, *rest = ranked = sort_by_severity(summary.comparisons)
    regressed = [verdict for verdict in ranked if select_headline_key(verdict, summary.run.id) == "regressed"]
    lines = [_format_line(summary, verdict, zone) for verdict in rest if not _get_summary_group(summary, verdict)]
    lines += _format_summary_groups(summary)
    name, reasons = truncate_text(runs.get_run_title(summary.run), 100), changes.list_evidence(summary)
    if first in regressed:
        text = translate("checks.regressed", name=name, count=len(regressed), checks=len(ranked))
        reasons = [reason for reason in reasons if reason not in (format_evidence(first), *describe_broken_rows(first))]
        return ShortReport(text, [_format_rate_change(summary, first), *reasons, *lines], [])
    if not (group := _get_summary_group(summary, first)):
        return ShortReport(changes.format_headline(summary, zone), reasons + lines, [])
    is_unchanged = group == "unchanged" and all(_get_summary_group(summary, verdict) == group for verdict in rest)
    text = translate("checks.unchanged" if is_unchanged else "checks.plain", name=name, checks=len(ranked))
    return ShortReport(text, lines, [f"{truncate_text(first.evaluator, 60)}: {' '.join(reasons)}"] if reasons else [])


def _format_line(summary: RunReport, verdict: CheckVerdict, zone: str) -> str:
    is_only_regression = select_headline_key(verdict, summary.run.id) == "regressed" and verdict.alerts == ["regressed"]
    return _format_rate_change(summary, verdict) if is_only_regression else format_check_line(summary, verdict, zone)


def _format_rate_change(summary: RunReport, verdict: CheckVerdict) -> str:
    tally = summary.tallies[verdict.evaluator]
    rates = runs.format_pass_rate(tally, interval=False)
    if verdict.compared and not changes.has_new_cases(verdict):
        rates = translate("checks.was", after=runs.format_tally_rate(tally), before=runs.format_baseline_rate(verdict))
        rates = runs.append_unresolved_counts(rates, tally)
    details = SEPARATOR.join([rates, *describe_broken_rows(verdict), format_evidence(verdict)])
    return f"{truncate_text(verdict.evaluator, 60)}  {details}"


def _get_summary_group(summary: RunReport, verdict: CheckVerdict) -> str | None:
    """Return the key of the line that the check shares with others, or None if it needs its own line."""
    if verdict.alerts or verdict.new_failures:
        return None
    if not verdict.can_alert:
        return "no_alerts"
    if verdict.why == "no_suite":
        return verdict.why
    has_drifted = verdict.pinned and verdict.pinned["status"] == "regressed"
    headline_key = select_headline_key(verdict, summary.run.id)
    return headline_key if headline_key in ("unchanged", "first") and not has_drifted else None


def _format_summary_groups(summary: RunReport) -> list[str]:
    groups = defaultdict(list)
    for name, verdict in summary.comparisons.items():
        if group := _get_summary_group(summary, verdict):
            broke = f" ({translate('change.broke', count=len(verdict.broke))})" if verdict.broke else ""
            rate = runs.format_pass_rate(summary.tallies[name], interval=False)
            groups[group].append(f"{truncate_text(name, 60)} {rate}{broke}")
    return [translate(f"checks.quiet.{group}", checks=SEPARATOR.join(parts)) for group, parts in groups.items()]
