"""A run's summary in Markdown, for a pull request or a CI job's page."""

import re
from collections.abc import Sequence
from pathlib import Path

from bot.operations.records import GradedRow
from bot.operations.reports.run_report import RunReport
from bot.reports import wording
from evaluators.catalogue import translate
from evaluators.redaction import redact_output
from evaluators.text import truncate_text


def write_markdown(path: Path, summary: RunReport, rows: Sequence[GradedRow]) -> None:
    totals = [
        f"{wording.format_check_spec(summary.run, name)}: {wording.format_pass_rate(tally)}. "
        f"{wording.format_outcome_counts(summary, name)}"
        for name, tally in summary.tallies.items()
    ]
    bullets = [*wording.list_details(summary), *totals, *wording.list_findings(summary)]
    bullets += wording.list_footnotes(summary, 20)
    blocks = []
    for failure in wording.list_failures(summary):
        blocks += [f"## {_escape_text(failure.title)}", _format_list(failure.reasons)]
    blocks += [f"{'###' if blocks else '##'} {_escape_text(wording.format_headline(summary))}", _format_list(bullets)]
    for graded in rows:
        fields = wording.list_row_fields(graded.row, brief=True, max_length=400)
        for result in graded.results:
            fields.append((f"{result.evaluator}: {wording.format_final_verdict(result)}", result.grade.reasoning or ""))
        blocks.append(f"### {translate('row.number', row=graded.row.number)}")
        blocks.append("\n".join(f"- **{_escape_text(label)}** {_format_code(text)}" for label, text in fields))
    path.write_text("\n\n".join([*blocks, _escape_text(wording.format_footer(summary))]) + "\n", "utf-8")


def _format_list(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {_escape_text(sentence)}" for sentence in sentences)


def _escape_text(text: str) -> str:
    """Escape Markdown. A word joiner stops sites such as GitHub from creating mentions and links."""
    escaped = re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", " ".join(redact_output(text).split()))
    return re.sub(r"(?<=[@#])|(?<=:)(?=//)|(?<=www)(?=\.)", "\u2060", escaped)


def _format_code(text: str) -> str:
    """Return the text as a code span, with a fence longer than any run of backticks in it."""
    line = truncate_text(" ".join(redact_output(text).split()), 500)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if line else ""
