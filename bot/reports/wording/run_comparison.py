"""Describe the comparison of two runs."""

from collections import Counter
from dataclasses import replace

from bot.reports.wording.changes import describe_sensitivity, format_evidence, list_verdict_footnotes
from bot.reports.wording.quantities import SEPARATOR, describe_counts
from bot.reports.wording.rows import format_answer_or_error, format_final_verdict, list_verdicts
from bot.reports.wording.runs import format_pass_rate, get_run_title
from evaluators.catalogue import translate
from evaluators.text import truncate_text
from evaluators.verdicts.verdict import CheckVerdict, sort_by_severity
lazy from bot.operations.comparisons.compare import ChangedRow, RunComparison
lazy from bot.operations.reports.run_report import RunReport


def describe_run_comparison(runs: RunComparison) -> list[str]:
    """Return the verdict of each check that both runs have, most severe first."""
    lines = [line for verdict in sort_by_severity(runs.comparisons) for line in _describe_check(runs, verdict)]
    counts = Counter(change.kind for change in runs.changes)
    return lines + describe_counts("compare.count", reworded=counts["reworded"], one_answer=counts["one_answer"])


def _describe_check(runs: RunComparison, verdict: CheckVerdict) -> list[str]:
    check = runs.after.run.request.checks[verdict.evaluator]
    sides = []
    for side in (runs.before, runs.after):
        if name := side.run.request.find_check_name(check):
            rate = format_pass_rate(side.tallies[name], interval=False)
            sides.append(translate("compare.side", run=side.run.id, name=_format_name(side), rate=rate))
    why = translate(f"compare.{verdict.why or 'incomplete'}")
    headline = translate(f"compare.{verdict.status}", before=runs.before.run.id, after=runs.after.run.id, why=why)
    headline = f"{truncate_text(verdict.evaluator, 60)}: {headline}" if len(runs.comparisons) > 1 else headline
    if not verdict.compared:
        return [headline, *sides]
    evidence = format_evidence(verdict)
    counts = translate("compare.counts", evaluator=verdict.evaluator, cases=verdict.compared, evidence=evidence)
    caveats = [describe_sensitivity(verdict)] if verdict.status == "unchanged" else []
    check_mean = {name: change for name, change in verdict.means.items() if name == verdict.evaluator}
    footnotes = list_verdict_footnotes(replace(verdict, means=check_mean, broke=[], fixed=[], flaky=[]))
    return [headline, *sides, counts, *caveats, *footnotes]


def _format_name(summary: RunReport) -> str:
    request = summary.run.request
    return ", ".join(filter(None, [request.target or get_run_title(summary.run), request.label]))


def get_short_run_names(runs: RunComparison) -> list[str]:
    """Return a short name for each run: its target or its label where the two differ in that, and else its number."""
    requests = runs.before.run.request, runs.after.run.request
    for names in ([request.target for request in requests], [request.label for request in requests]):
        if all(names) and names[0] != names[1]:
            return [truncate_text(name or "", 40) for name in names]
    return [translate("summary.run", run=side.run.id) for side in (runs.before, runs.after)]


def format_change_heading(runs: RunComparison, row: ChangedRow) -> str:
    """Return the row's number and what happened to it. Between two targets, that is which of them won it."""
    change, (first, second) = row.change, get_short_run_names(runs)
    if change.kind in ("broke", "fixed") and runs.has_two_targets:
        description = translate("compare.row.won", winner=first if change.kind == "broke" else second)
    else:
        name = second if row.before.row.answer.prediction is None else first
        description = translate(f"compare.row.{change.kind}", name=name)
    return f"{translate('row.number', row=change.after)}: {description}"


def format_compared_answers(runs: RunComparison, row: ChangedRow) -> list[tuple[str, str, str]]:
    """Return each run's name, its verdicts on the row, and its answer or why it has none."""
    sides = []
    for name, graded in zip(get_short_run_names(runs), (row.before, row.after), strict=True):
        verdicts = SEPARATOR.join(list_verdicts(graded.results, format_final_verdict))
        sides.append((name, verdicts, format_answer_or_error(graded.row.answer)))
    return sides
