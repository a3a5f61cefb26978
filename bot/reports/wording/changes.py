"""Describe a run's comparison with its baseline."""

import shlex

from bot.reports.wording import monitors, quantities, runs
from bot.reports.wording.certainty import describe_broken_rows, describe_confidence, list_caveats
from bot.reports.wording.quantities import SEPARATOR, describe_counts, describe_rows, format_p_value, format_percent
from bot.reports.wording.reviews import describe_corrected_rate
from evaluators.catalogue import translate
from evaluators.text import truncate_text
from evaluators.verdicts.verdict import CheckVerdict, sort_by_severity
lazy from bot.operations.reports.run_report import MetadataSlice, RunReport

# The headlines that give the run's rate beside the baseline's.
_REGRESSION_HEADLINES = ("regressed", "still_down", "fell_further")
_HEADLINES_WITH_RATES = (*_REGRESSION_HEADLINES, "recovered", "improved", "unchanged", "too_few")


def format_headline(summary: RunReport, zone: str = "UTC") -> str:
    """Return the headline for the check with the most severe verdict."""
    verdict, name = summary.comparison, truncate_text(runs.get_run_title(summary.run), 100)
    if not verdict:
        has_multiple_checks = len(summary.tallies) > 1
        rates = (
            f"{truncate_text(check, 60)} " * has_multiple_checks + runs.format_pass_rate(tally, False)
            for check, tally in summary.tallies.items()
        )
        return f"{name}: {SEPARATOR.join(rates)}"
    if summary.run.is_traffic:
        return monitors.format_monitor_headline(summary, verdict, zone)
    if len(summary.comparisons) > 1:
        name = translate("change.under_check", name=name, check=truncate_text(verdict.evaluator, 60))
    return _format_check_headline(summary, verdict, name, zone)


def _format_check_headline(summary: RunReport, verdict: CheckVerdict, name: str, zone: str = "UTC") -> str:
    """Return one check's headline. It includes the baseline's rate only if both rates cover the same cases."""
    headline_key, tally = select_headline_key(verdict, summary.run.id), summary.tallies[verdict.evaluator]
    key, row_descriptions = f"headline.{headline_key}", describe_broken_rows(verdict)
    if headline_key in _REGRESSION_HEADLINES and not verdict.has_more_than_proofs:
        key = f"{key}_proved"
    elif headline_key in _HEADLINES_WITH_RATES and has_new_cases(verdict):
        key += "_proved" if headline_key in _REGRESSION_HEADLINES else "_new_cases"
        row_descriptions = [runs.format_pass_rate(tally, interval=False)]
    text = translate(
        key,
        name=name,
        proved=SEPARATOR.join(row_descriptions),
        checks=", ".join(verdict.violations.missing_checks),
        unsettled=quantities.format_row_numbers(verdict.asked_again.unsettled),
        count=len(verdict.violations.must_pass) + verdict.violations.must_pass_missing,
        failing=verdict.incident.still_failing,
        watched=verdict.incident.watched,
        lost=verdict.violations.lost,
        **runs.get_headline_parameters(summary, verdict, zone),
    )
    has_rates = key.removeprefix("headline.") in _HEADLINES_WITH_RATES
    return runs.append_unresolved_counts(text, tally) if has_rates else text


def has_new_cases(verdict: CheckVerdict) -> bool:
    return bool(verdict.left_out.added or verdict.left_out.edited)


def describe_missing(summary: RunReport, verdict: CheckVerdict, with_command: bool = False) -> list[str]:
    """Describe the baseline's cases and checks that the run lacks, and how to accept their removal."""
    run, violations = summary.run, verdict.violations
    command = shlex.join(["gradebot", "suite", run.suite or "", "--accept", str(run.id)])
    stored_kind = "trial" if run.request.trial else "command" if with_command else "accept"
    kind = "export" if verdict.baseline.is_exported else stored_kind
    remedy = translate(f"change.remedy_{kind}", command=command)
    parameters = {"count": violations.lost, "checks": ", ".join(violations.missing_checks), "remedy": remedy}
    return [translate(f"change.{key}", **parameters) for key in ("lost", "missing_checks") if getattr(violations, key)]


def describe_new_failures(verdict: CheckVerdict) -> list[str]:
    rows = [row for row in verdict.new_failures if row not in verdict.violations.strict]
    return describe_rows("change.new_failures", rows)


def list_details(summary: RunReport, zone: str = "UTC") -> list[str]:
    """Return the evidence for the verdict, followed by a line for each other check."""
    if summary.run.is_traffic:
        return monitors.list_monitor_details(summary, zone)
    other_lines = [format_check_line(summary, verdict, zone) for verdict in sort_by_severity(summary.comparisons)[1:]]
    return runs.format_warnings(summary.run) + list_evidence(summary) + other_lines


def list_evidence(summary: RunReport) -> list[str]:
    """Return the evidence for the most severe check's verdict."""
    lines: list[str] = []
    if not (verdict := summary.comparison):
        return lines
    if verdict.incident.recovered:
        lines.append(_describe_recovery(verdict))
        for row in summary.recovered_rows:
            lines.append(f"✅ {quantities.format_excerpt(row.case.question or row.case.id, 100)}")
    if verdict.compared and (verdict.broke or verdict.fixed or not verdict.incident.recovered):
        lines += describe_broken_rows(verdict) if verdict.has_more_than_proofs else []
        lines.append(format_evidence(verdict))
        if has_new_cases(verdict) and (verdict.broke or verdict.fixed):
            rates = {"after": format_percent(verdict.after or 0), "before": format_percent(verdict.before or 0)}
            lines.append(translate("change.shared_rates", count=verdict.compared, **rates))
    lines += describe_new_failures(verdict)
    lines += list_caveats(verdict)
    if verdict.why in ("other_judge", "no_evaluator"):
        lines.append(f"{translate(f'change.{verdict.why}')} {_format_regrade_hint(summary, verdict)}")
    elif verdict.why not in (None, "incomplete", "no_suite"):
        lines.append(translate(f"change.{verdict.why}"))
    for cause, count in list(verdict.causes.items())[:2]:
        cause_name = translate(f"cause.{cause}.short")
        lines.append(translate("change.cause", count=count, broke=len(verdict.broke), cause=cause_name))
    if verdict.status == "unchanged" and not verdict.proofs:
        cluster_key = "change.conversations" if verdict.has_conversations else "change.passages"
        lines += [translate(cluster_key, count=verdict.passages)] if verdict.passages else []
        lines += [] if verdict.is_too_few or verdict.asked_again.unsettled else [describe_sensitivity(verdict)]
    headline_key = select_headline_key(verdict, summary.run.id)
    lines += describe_rows("change.must_pass", verdict.violations.must_pass)
    lines += describe_counts("change", must_pass_missing=verdict.violations.must_pass_missing)
    lines += describe_missing(summary, verdict)
    incident = verdict.incident
    headline_shows_incident = verdict.status == "regressed" or headline_key == "not_recovered"
    if incident.watched and (incident.still_failing or verdict.why) and not headline_shows_incident:
        lines.append(translate("change.still_failing", failing=incident.still_failing, watched=incident.watched))
    if verdict.violations.floor and headline_key != "floor":
        lines.append(translate("change.floor", floor=format_percent(verdict.violations.floor)))
    if verdict.violations.unanswered and headline_key != "incomplete":
        lines.append(translate("change.incomplete", count=verdict.violations.unanswered))
    return lines


def format_check_line(summary: RunReport, verdict: CheckVerdict, zone: str) -> str:
    parts = [_format_check_headline(summary, verdict, truncate_text(verdict.evaluator, 60), zone)]
    parts += [_describe_recovery(verdict)] if verdict.incident.recovered else []
    parts += [format_evidence(verdict), *list_caveats(verdict)] if verdict.broke or verdict.fixed else []
    parts += describe_new_failures(verdict)
    parts += [translate("change.new_check")] if verdict.why == "new_check" else []
    if not verdict.can_alert:
        return SEPARATOR.join([*parts, translate("change.no_alerts")])
    parts += describe_rows("change.must_pass", verdict.violations.must_pass)
    if verdict.violations.floor and select_headline_key(verdict, summary.run.id) != "floor":
        parts.append(translate("change.floor", floor=format_percent(verdict.violations.floor)))
    if verdict.pinned and verdict.pinned["status"] == "regressed":
        parts.append(_describe_drift(verdict.pinned))
    return SEPARATOR.join(parts)


def _format_regrade_hint(summary: RunReport, verdict: CheckVerdict) -> str:
    if summary.has_client_side_checks:
        return translate("change.no_regrade")
    return translate("change.regrade_export" if verdict.baseline.is_exported else "change.regrade")


def _describe_recovery(verdict: CheckVerdict) -> str:
    rows, run_id = verdict.incident.passing_again, verdict.incident.was_down_since
    return translate("change.recovered", count=len(rows), run=run_id, rows=quantities.format_row_numbers(rows))


def _describe_drift(pinned: dict[str, object]) -> str:
    rates = {key: format_percent(fraction) for key in ("before", "after") if isinstance(fraction := pinned[key], float)}
    return translate(f"change.pinned.{pinned['status']}", **(pinned | rates))


def list_footnotes(summary: RunReport, max_slices: int) -> list[str]:
    verdict = summary.comparison
    lines = list_verdict_footnotes(verdict) if verdict else []
    if summary.run.is_traffic:
        lines.insert(0, monitors.describe_sample(summary))
    elif verdict and verdict.baseline.size:
        lines.insert(0, translate("change.against", count=verdict.baseline.size, cases=verdict.compared))
    if verdict and verdict.baseline.size and verdict.baseline.judged_otherwise:
        other_judge_note = translate("change.judged_otherwise", count=verdict.baseline.judged_otherwise)
        lines.append(f"{other_judge_note} {_format_regrade_hint(summary, verdict)}")
    if verdict and verdict.pinned:
        lines.append(_describe_drift(verdict.pinned))
    for name, estimate in summary.corrected_rates.items():
        prefix = f"{truncate_text(name, 40)}: " if len(summary.tallies) > 1 else ""
        lines += [prefix + describe_corrected_rate(estimate)] if estimate.rate else []
    if slices := summary.slices:
        parts = list(map(_format_slice, slices[:max_slices]))
        parts += [translate("change.more", count=len(slices) - max_slices)] if slices[max_slices:] else []
        column = truncate_text(summary.breakdown_column or "", 60)
        lines.append(translate("change.by", column=column, parts=SEPARATOR.join(parts)))
    return lines


def _format_slice(group: MetadataSlice) -> str:
    counts = {"broke": group.broke, "slice_undecided": group.undecided, "slice_ungraded": group.ungraded}
    notes = "".join(f" ({note})" for note in describe_counts("change", **counts))
    return f"{truncate_text(group.value or translate('row.blank'), 40)} {group.passed:,}/{group.graded:,}{notes}"


def select_headline_key(verdict: CheckVerdict, run_id: int) -> str:
    """Return the catalogue key, without its "headline." prefix, for `verdict`."""
    if not verdict.can_alert:
        return "floor" if verdict.alerts else "first"
    if verdict.status == "regressed":
        is_new = verdict.incident.down_since == run_id
        return "regressed" if is_new else "fell_further" if verdict.incident.fell_further else "still_down"
    conditions = {
        "incomplete": verdict.violations.unanswered,
        "other_cases": verdict.violations.lost,
        "must_pass": verdict.violations.must_pass or verdict.violations.must_pass_missing,
        "floor": verdict.violations.floor is not None,
        "not_recovered": verdict.incident.down_since and not verdict.why,
        "recovered": verdict.incident.recovered,
        "other_judge": verdict.why in ("other_judge", "no_evaluator"),
        "missing_checks": verdict.violations.missing_checks,
        "first": verdict.why in ("no_suite", "first", "new_check"),
        "too_few": verdict.is_too_few,
        "unsettled": verdict.asked_again.unsettled,
    }
    return next((key for key, is_met in conditions.items() if is_met), verdict.status)


def format_evidence(verdict: CheckVerdict) -> str:
    """Return the counts of changed cases, and the confidence in `verdict`."""
    counts = translate("change.counts", broke=len(verdict.broke), fixed=len(verdict.fixed))
    if (verdict.why and not verdict.violations.strict) or not (confidence := describe_confidence(verdict)):
        return counts
    # The counts include flaky cases, so they would disagree with the number that was proved broken.
    is_proved_only = verdict.status == "regressed" and not verdict.has_more_than_proofs
    return confidence if is_proved_only else SEPARATOR.join([counts, confidence])


def describe_sensitivity(verdict: CheckVerdict) -> str:
    rechecks = verdict.asked_again
    if rechecks.could_prove and not rechecks.was_cut_short:
        return translate("sure.would_name")
    if not verdict.visible_drop:
        return translate("change.blind")
    return translate("change.visible", count=verdict.visible_drop, points=100 * verdict.visible_drop / verdict.compared)


def list_verdict_footnotes(verdict: CheckVerdict) -> list[str]:
    excluded_counts, flaky_rows = describe_counts("change", **vars(verdict.left_out)), set(verdict.flaky)
    is_tested = not (verdict.proofs or verdict.why or verdict.is_noiseless or verdict.violations.strict)
    has_test = is_tested and verdict.p_value is not None and (verdict.broke or verdict.fixed)
    lines = [translate("change.test", p=format_p_value(verdict.p_value or 0))] if has_test else []
    lines += describe_counts("change", extra_questions=verdict.asked_again.questions)
    lines += [translate("change.left_out", counts=excluded_counts)] if excluded_counts else []
    for key in ("broke", "fixed"):
        lines += describe_rows(f"change.rows.{key}", [row for row in getattr(verdict, key) if row not in flaky_rows])
    lines += describe_rows("change.rows.flaky", verdict.flaky)
    for name, (value, low, high) in verdict.means.items():
        lines.append(translate("change.mean", name=truncate_text(name, 60), value=value, low=low, high=high))
    return lines
