"""Terminal and --json output of runs."""

import sys
import textwrap
from collections.abc import Collection, Mapping, Sequence

from bot.cli.common import echo, echo_lines, quote_argument
from bot.operations.comparisons.compare import ChangedRow, RunComparison
from bot.operations.records import ACTIVE_STATUSES, GradedRow, Review, RunStatus, StoredResult
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import load_initial_rows
from bot.operations.runs.history import list_skipped_rows
from bot.reports import wording
from evaluators.catalogue import translate
from evaluators.core.cases import Row
from evaluators.core.trace import Trace
from evaluators.text import truncate_text
lazy from bot.operations.runtime.context import Context

_OUTCOME_COLOURS = {"passed": "green", "failed": "red", "undecided": "yellow", "ungraded": "yellow"}


async def show_summary(context: Context, summary: RunReport, shown_warnings: Collection[str] = ()) -> None:
    run = summary.run
    echo(wording.format_headline(summary) if summary.comparison else wording.get_run_title(run), bold=True)
    echo_lines(line for line in wording.list_details(summary) if line not in shown_warnings)
    if explanation := wording.explain_unfinished_run(summary):
        echo(explanation, fg="yellow")
    for name, tally in summary.tallies.items():
        echo(f"{wording.format_check_spec(run, name)}: {wording.format_pass_rate(tally)}", bold=True)
        echo(f"  {wording.format_outcome_counts(summary, name)}")
    echo_lines([*wording.list_findings(summary), *wording.list_footnotes(summary, 50)])
    echo_lines([*wording.describe_run_source(run), wording.format_footer(summary)], dim=True)
    for graded in await load_initial_rows(context, summary):
        echo()
        show_row(graded, summary.reviews.get(graded.row.number, ()), limit=300)
    if summary.skipped_count:
        echo()
    echo_lines(map(wording.describe_skipped_row, await list_skipped_rows(context, summary, 20)), fg="yellow")
    echo()
    echo(translate("cli.see_all", run=run.id), dim=True)
    if any(tally.ungraded for tally in summary.tallies.values()):
        echo(translate("cli.see_ungraded", run=run.id), dim=True)
    if summary.can_regrade and run.suite:
        echo(translate("cli.regrade", suite=quote_argument(run.suite)), dim=True)
    is_first = summary.comparison and summary.comparison.why == "first" and not run.request.trial
    if is_first and run.suite and run.request.target and not run.request.is_other_target:
        echo(translate("cli.build", suite=quote_argument(run.suite)), dim=True)
    if summary.can_retry and run.status not in ACTIVE_STATUSES:
        echo(translate("cli.retry" if run.status is RunStatus.FINISHED else "cli.resume", run=run.id), dim=True)


def show_row(graded: GradedRow, reviews: Sequence[Review] = (), limit: int = sys.maxsize) -> None:
    """Print a graded row without its passages, which `show_trace` prints."""
    echo(translate("row.number", row=graded.row.number), bold=True)
    for label, text in wording.list_truncated_fields(graded, bool(graded.results), limit):
        echo(_indent_hanging(f"  {label}: {text}"))
    for result in graded.results:
        show_result(result, "  ", limit)
    if graded.cause:
        echo(f"  {translate('row.cause')}: {translate(f'cause.{graded.cause}.long')}")
    if graded.results and graded.row.answer.label is not None:
        echo(f"  {translate(f'row.label.{graded.row.answer.label}'.lower())}")
    for review in reviews:
        echo(f"  {review.name} {wording.describe_review(review)}")


def show_trace(row: Row, traces: Mapping[str | None, Trace]) -> None:
    for heading, text in (*wording.list_passage_sections(row), *wording.list_trace_sections(traces)):
        echo(heading, bold=True)
        echo(textwrap.indent(text, "  "))


def show_change(runs: RunComparison, row: ChangedRow, limit: int) -> None:
    echo(wording.format_change_heading(runs, row), bold=True)
    for label, text in wording.list_case_fields(row.after.row.case):
        echo(_indent_hanging(f"  {label}: {truncate_text(text, limit)}"))
    for name, verdicts, text in wording.format_compared_answers(runs, row):
        echo(_indent_hanging(f"  {name} ({verdicts}): {truncate_text(text, limit)}"))


def show_result(result: StoredResult, indent: str = "", limit: int = sys.maxsize) -> None:
    heading = f"{indent}{wording.format_result_source(result)}: {wording.format_final_verdict(result)}"
    echo(heading, fg=_OUTCOME_COLOURS.get(result.outcome), bold=True)
    echo(textwrap.indent(truncate_text(result.grade.reasoning or "", limit), f"{indent}  "))


def _indent_hanging(text: str) -> str:
    return text.strip("\n").replace("\n", "\n    ")
