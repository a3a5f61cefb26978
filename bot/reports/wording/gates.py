"""Why a run did not pass."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from bot.operations.records import RunStatus, Tally
from bot.reports.wording.changes import describe_missing
from bot.reports.wording.quantities import format_percent
from bot.reports.wording.runs import format_pass_rate
from evaluators.catalogue import translate
from evaluators.verdicts.verdict import CheckVerdict
lazy from bot.operations.reports.run_report import RunReport


class Failure(NamedTuple):
    kind: Literal["unfinished", "gate", "alerts"]
    reasons: Sequence[str]

    @property
    def title(self) -> str:
        return translate(f"gate.title.{self.kind}")


def list_failures(summary: RunReport, include_alerts: bool = False) -> list[Failure]:
    """Return the failures that the run's headline omits, and with `include_alerts` also those that it shows."""
    gate_failures = list_gate_failures(summary)
    failures = [Failure("unfinished", list(map(str, summary.caveats))), Failure("gate", gate_failures)]
    if include_alerts and summary.run.status is RunStatus.FINISHED and not (summary.gate and summary.gate.is_set):
        alerts = _explain_checks(summary, [verdict for verdict in summary.comparisons.values() if verdict.alerts])
        failures.append(Failure("alerts", [alert for alert in alerts if alert not in gate_failures]))
    return [failure for failure in failures if failure.reasons]


def list_gate_failures(summary: RunReport) -> list[str]:
    """Return a sentence for each reason. There is at least one if the gate failed."""
    if not (gate := summary.gate) or gate.passed:
        return []
    verdicts = list(gate.comparison.checks.values()) if gate.comparison else []
    reasons = _explain_checks(summary, [*gate.requirements.checks.values(), *verdicts])
    if any(verdict.can_alert and verdict.why == "first" for verdict in verdicts):
        reasons.append(translate("gate.first"))
    return reasons or [translate("gate.no_alerting_check")]


def describe_shortfall(tally: Tally, minimum: float) -> str:
    key = "gate.under_in_doubt" if tally.graded and tally.unresolved else "gate.under"
    return translate(key, rate=format_pass_rate(tally, interval=False), floor=format_percent(minimum))


def _explain_checks(summary: RunReport, verdicts: Sequence[CheckVerdict]) -> list[str]:
    reasons = [
        f"{verdict.evaluator}: {reason}" if len(summary.tallies) > 1 else reason
        for verdict in verdicts
        for reason in _explain_check(summary, verdict)
    ]
    for verdict in verdicts:
        if verdict.can_alert:
            reasons += describe_missing(summary, verdict, with_command=True)
    return list(dict.fromkeys(reasons))


def _explain_check(summary: RunReport, verdict: CheckVerdict) -> Iterator[str]:
    violations, run = verdict.violations, summary.run
    for alert in verdict.alerts:
        if alert == "floor":
            yield describe_shortfall(summary.tallies[verdict.evaluator], violations.floor or 0)
        elif alert not in ("other_cases", "missing_checks"):
            yield translate(f"gate.{alert}", count=violations.unanswered, rows=run.version.case_count, run=run.id)
    if verdict.can_alert and verdict.is_blocked and verdict.why != "incomplete":
        yield translate("gate.not_comparable")
