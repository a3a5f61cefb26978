"""Format a run's summary."""

from bot.operations.records import RunStatus, StoredRun, Tally
from bot.reports.wording import quantities
from bot.reports.wording.datasets import format_column_mapping
from bot.reports.wording.quantities import SEPARATOR, describe_counts, format_cost, format_percent, format_timestamp
from bot.reports.wording.reviews import describe_calibration, summarize_reviews
from evaluators.catalogue import Notice, translate
from evaluators.text import truncate_text
from evaluators.verdicts.verdict import CheckVerdict
lazy from bot.operations.reports.run_report import RunReport
lazy from bot.operations.runtime.spending import ApprovalRequired

# Above this fraction of undecided rows, a report includes advice about them.
UNDECIDED_ADVICE_THRESHOLD = 0.2


def get_run_title(run: StoredRun) -> str:
    return run.suite or str(run.source.name or "") or run.version.name or translate("summary.single")


def format_check_spec(run: StoredRun, evaluator: str) -> str:
    check = run.request.checks[evaluator]
    return check.name if check.code_directory else check.spec


def format_pass_rate(tally: Tally, interval: bool = True) -> str:
    """Format the pass rate, as a range if some rows are unresolved."""
    if not (bounds := tally.rate):
        no_answer = translate("summary.no_answer", count=tally.no_answer, rows=tally.applicable)
        return no_answer if tally.no_answer > 1 else translate("summary.nothing_graded")
    if interval and not tally.unresolved:
        rate, low, high = map(format_percent, (bounds.value, bounds.low, bounds.high))
        return translate("summary.rate", rate=rate, low=low, high=high)
    return append_unresolved_counts(translate("summary.short_rate", rate=format_tally_rate(tally)), tally)


def format_tally_rate(tally: Tally) -> str:
    return format_range(tally.worst_rate, tally.best_rate)


def format_baseline_rate(verdict: CheckVerdict) -> str:
    return format_range(verdict.before or 0, (verdict.before or 0) + verdict.undecided_before)


def format_range(low: float, high: float) -> str:
    low_text, high_text = format_percent(low), format_percent(high)
    return low_text if low_text == high_text else translate("summary.range", low=low_text, high=high_text)


def get_headline_parameters(summary: RunReport, verdict: CheckVerdict, zone: str) -> dict[str, object]:
    """Return the parameters that the headlines of suites and of monitors share."""
    tally, down_at = summary.tallies[verdict.evaluator], verdict.incident.down_at
    return {
        "rate": format_pass_rate(tally, interval=False),
        "after": format_tally_rate(tally),
        "before": format_baseline_rate(verdict),
        "since": down_at and quantities.format_day(down_at, summary.run.created_at, zone),
        "floor": format_percent(verdict.violations.floor or 0),
        "unanswered": verdict.violations.unanswered,
        "rows": summary.run.version.case_count,
    }


def append_unresolved_counts(text: str, tally: Tally) -> str:
    counts = {"doubt_undecided": tally.undecided, "doubt_no_answer": tally.no_answer}
    counts |= {"doubt_ungraded": tally.ungraded - tally.no_answer, "doubt_skipped": tally.skipped}
    for description in describe_counts("summary", **counts):
        text = translate("summary.with_doubt", text=text, doubt=description)
    return text


def format_undecided(tally: Tally) -> str:
    return translate("summary.and_undecided", count=tally.undecided) if tally.undecided else ""


def format_outcome_counts(summary: RunReport, evaluator: str) -> str:
    tally = summary.tallies[evaluator]
    counts = vars(tally) | {"undecided": format_undecided(tally)}
    parts = [translate("summary.counts", count=summary.row_count, **counts)]
    parts += describe_counts("summary", not_applicable=tally.not_applicable)
    # A mean that equals the pass rate is redundant.
    is_redundant = abs((tally.mean or 0) * (tally.passed + tally.failed) - tally.passed) < 1e-6
    if tally.mean is not None and not (is_redundant or summary.group_reviews_by_row(evaluator)):
        parts.append(translate("summary.mean", mean=tally.mean))
    return SEPARATOR.join(parts)


def list_findings(summary: RunReport, causes: bool = True) -> list[str]:
    """Return lines on failure causes, target errors, undecided rows and reviews."""
    cause_list = ", ".join(f"{count:,} {translate(f'cause.{cause}.short')}" for cause, count in summary.causes.items())
    lines = [translate("summary.causes", causes=cause_list)] if cause_list and causes else []
    if any(tally.independence < 1 for tally in summary.tallies.values()):
        lines.append(translate("summary.by_conversation"))
    lines += describe_counts("summary", target_errors=summary.target_error_count)
    if summary.run.request.judge == "cascade":
        lines += describe_counts("summary", saved=sum(tally.by_builtin for tally in summary.tallies.values()))
    if any(tally.undecided > UNDECIDED_ADVICE_THRESHOLD * tally.graded for tally in summary.tallies.values()):
        lines.append(translate("summary.undecided_advice"))
    return lines + (describe_calibration(summary.agreement) if summary.agreement else []) + summarize_reviews(summary)


def explain_unfinished_run(summary: RunReport) -> str | None:
    """Return why the run's results are incomplete, or None if it finished."""
    if summary.run.status is RunStatus.FINISHED:
        return None
    return translate(f"trouble.{summary.run.status}", cause=summary.run.error)


def format_warnings(run: StoredRun) -> list[str]:
    return [f"⚠️ {warning}" for warning in run.source.warnings]


def format_footer(summary: RunReport) -> str:
    run, usage = summary.run, summary.spending.usage
    parts = [translate("summary.run", run=run.id)]
    if run.version.name:
        parts.append(translate("summary.dataset", name=run.version.name, version=run.version.number))
    if run.request.target:
        parts.append(translate("summary.target", target=run.request.target))
    if label := run.request.label:
        baseline_label = summary.comparison and summary.comparison.baseline.label
        parts.append(f"{baseline_label} → {label}" if baseline_label and baseline_label != label else label)
    if run.request.trial:
        parts.append(translate("experiment.part_of" if run.experiment else "summary.trial", run=run.experiment))
    if judges := list(dict.fromkeys(judge for tally in summary.tallies.values() for judge in tally.judges)):
        parts.append(translate("summary.judge", judge=judges))
    elif any(tally.graded for tally in summary.tallies.values()):
        parts.append(translate("summary.by_rule"))
    parts.append(quantities.format_duration(run.seconds))
    if summary.latency:
        parts.append(translate("summary.latency", **summary.latency._asdict()))
    if summary.first_token:
        parts.append(translate("summary.first_token", **summary.first_token._asdict()))
    if summary.agreement and run.seconds:
        parts.append(translate("summary.speed", speed=summary.tally.graded / run.seconds))
    if usage.calls:
        tokens = usage.input_tokens + usage.output_tokens
        parts.append(translate("summary.calls", count=usage.calls))
        # Some servers report no usage, so both token counts are 0.
        parts += [translate("summary.tokens", tokens=tokens)] if tokens else []
    parts += _format_costs(summary)
    if usage.cached:
        parts.append(translate("summary.cached", cached=usage.cached))
    return SEPARATOR.join(parts)


def _format_costs(summary: RunReport) -> list[str]:
    """Format the run's cost, with the target's separate from the judge's if there is any."""
    usage = summary.judge_spending.usage
    judge_costs = [format_cost(summary.judge_spending.cost)] if usage.input_tokens + usage.output_tokens else []
    if summary.target_cost is None and usage == summary.spending.usage:
        return judge_costs
    target_cost = translate("summary.target_cost", cost=format_cost(summary.target_cost))
    return [target_cost, *(translate("summary.judge_cost", cost=cost) for cost in judge_costs)]


def format_run_name(summary: RunReport) -> str:
    """Return the run's title, target and label, or the question of a single grade."""
    run, question = summary.run, " ".join((summary.question or "").split())
    target = run.request.target and translate("summary.target", target=run.request.target)
    title = f"“{truncate_text(question, 60)}”" if question else get_run_title(run)
    return SEPARATOR.join(filter(None, [title, target, run.request.label]))


def format_run_identity(summary: RunReport) -> str:
    """Return the text that identifies the run, beside its id, in a confirmation prompt."""
    rows = [] if summary.run.kind == "grade" else [translate("summary.rows", count=summary.row_count)]
    return SEPARATOR.join([format_run_name(summary), *rows, format_timestamp(summary.run.created_at)])


def format_run_line(summary: RunReport, name: str | None = None) -> str:
    """Return the run's results in one line, after `name` or else its title."""
    run = summary.run
    parts = [name or get_run_title(run)]
    parts += [f"{check} {format_pass_rate(tally, interval=False)}" for check, tally in summary.tallies.items()]
    if run.kind != "grade":
        parts.append(translate("summary.rows", count=summary.row_count))
    if run.experiment:
        code = "experiment.repeat_of" if run.repeats else "experiment.part_of"
        parts.append(translate(code, run=run.repeats or run.experiment))
    if run.kind in ("confirm", "regrade"):
        parts.append(translate(f"summary.{run.kind}s", run=run.confirms or run.regrades))
    if summary.comparison and summary.comparison.can_alert and summary.comparison.status in ("regressed", "improved"):
        parts.append(translate(f"status.{summary.comparison.status}"))
    if run.status is not RunStatus.FINISHED:
        parts.append(translate(f"status.{run.status}"))
    return SEPARATOR.join(parts)


def describe_run_source(run: StoredRun) -> list[str]:
    """Return how the run's file was read, and whether its cases were left unsaved."""
    lines = [format_column_mapping(run.source.columns)] if run.source.columns else []
    if run.source.spared_dataset and not run.version.name:
        lines.append(translate("saving.see_thread", name=run.source.spared_dataset))
    return [*lines, *map(str, run.source.notes)]


def format_run_list_entry(summary: RunReport) -> str:
    return format_timestamp(summary.run.created_at) + SEPARATOR + format_run_line(summary, format_run_name(summary))


def format_approval_question(question: ApprovalRequired) -> str:
    if isinstance(estimate := question.estimate, Notice):
        return str(estimate)
    cost = translate("run.about", cost=format_cost(estimate.cost)) if estimate.cost else format_cost(estimate.cost)
    code = "run.confirm_several" if question.runs[1:] else "run.confirm"
    return translate(code, count=len(question.runs), **vars(estimate) | {"cost": cost})
