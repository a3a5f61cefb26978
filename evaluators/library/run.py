"""The result of `evaluate`."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

lazy import pandas

from evaluators.catalogue import Notice, translate
from evaluators.core.cases import Answer, Case, Row
from evaluators.core.checks import Check
from evaluators.core.conversations import format_tool_call
from evaluators.core.grades import Outcome
from evaluators.datasets.exported import EXPORT_KEY_COLUMNS, METADATA_PREFIX
from evaluators.datasets.reader import DatasetFile
from evaluators.datasets.records import build_check_record, build_result_record, build_row_record, format_json_line
from evaluators.datasets.saved_runs import CheckGrades
from evaluators.errors import InputError
from evaluators.redaction import redact
from evaluators.statistics.intervals import Rate, compute_bounded_rate, compute_effective_sample_size
from evaluators.text import truncate_text
from evaluators.verdicts.conversion import build_policies, build_run_results
from evaluators.verdicts.decision import decide_verdict
from evaluators.verdicts.results import OutcomeCounts
lazy from evaluators.library.upload import upload_run

MAX_DISPLAYED_ROWS = 10
_OUTCOME_ORDER = ("failed", "undecided", "ungraded", "passed", "not_applicable")
# An export has these columns even if they are blank in every row.
_REQUIRED_COLUMNS = (*EXPORT_KEY_COLUMNS, "prediction", "score", "value", "reasoning", "judge", "prompt_version")


class RowResult(NamedTuple):
    """One check's result for one row."""

    id: str
    evaluator: str
    outcome: Outcome
    score: float | None
    reasoning: str | None
    case: Case
    answer: Answer


class Run:
    """A finished run. A method's `check` argument may be omitted if the run has only one check."""

    def __init__(
        self,
        rows: Sequence[Row],
        checks: Mapping[str, Check],
        results: Mapping[str, CheckGrades],
        file: DatasetFile,
        judge: str,
        warnings: Sequence[Notice],
    ) -> None:
        # A server that has the same secrets can grade the sealed rows again, so `send` uses those.
        self._sealed_rows = rows
        self._rows = redact(rows)
        self._checks = checks
        self._results = results
        self._skipped = redact(list(file.skipped))
        self._judge = judge
        # `warnings` are caveats on the results, and `notes` describe how the rows were parsed.
        self.warnings = redact(list(map(str, warnings)))
        self.notes = redact(list(map(str, file.notes)))

    @property
    def results(self) -> list[RowResult]:
        results = []
        for _, case, answer in self._rows:
            for name, check in self._results.items():
                grade = check.grades[case.id]
                results.append(RowResult(case.id, name, grade.outcome, grade.score, grade.reasoning, case, answer))
        return results

    def pass_rate(self, check: str | None = None) -> Rate:
        """Return the pass rate, with a 95% interval that covers either outcome of undecided and ungraded rows.

        Raises `InputError` if no row is graded.
        """
        names = self._select_checks(check)
        if names[1:]:
            raise InputError("library.which_check", known=", ".join(names))
        if not (rate := self._compute_pass_rate(names[0])):
            first_grade = next(iter(self._results[names[0]].grades.values()))
            raise InputError("library.nothing_graded", check=names[0], cause=first_grade.reasoning)
        return rate

    def assert_passed(self, min_pass_rate: float | None = None, check: str | None = None) -> None:
        """Raise `AssertionError` with the failing rows unless `check`, or every check, reaches `min_pass_rate`.

        Each check's own minimum and the must-pass rows apply too. With neither rate nor minimum, every row has to pass.
        """
        __tracebackhide__ = True
        if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
            raise InputError("library.not_a_rate", rate=min_pass_rate)
        policies = build_policies(self._rows, self._results)
        policy = {name: policies[name].with_minimum(min_pass_rate) for name in self._select_checks(check)}
        policy |= {name: policy[name].with_minimum(1) for name in policy if policy[name].min_pass_rate is None}
        results = build_run_results(self._rows, self._results, len(self._skipped))
        failure_lines = []
        for name, verdict in decide_verdict(results, None, policy).checks.items():
            if "must_pass" in verdict.alerts:
                heading = translate("library.must_pass", name=name)
                failure_lines += [heading, *self._format_rows(name, verdict.violations.must_pass)]
            if "floor" in verdict.alerts:
                cases = sorted(results.checks[name].cases.values(), key=lambda case: _OUTCOME_ORDER.index(case.outcome))
                row_numbers = [case.row for case in cases if case.outcome not in ("passed", "not_applicable")]
                heading = translate("library.under", summary=self._format_summary(name), floor=verdict.violations.floor)
                failure_lines += [heading, *self._format_rows(name, row_numbers)]
        if failure_lines:
            raise AssertionError("\n".join([*failure_lines, *self.warnings]))

    def to_pandas(self) -> Any:
        """Return a DataFrame with one row per result: the verdict columns, then the dataset's columns."""
        if not find_spec("pandas"):
            raise InputError("library.no_pandas")
        frame = pandas.DataFrame(self._build_records(self._rows))
        leading_columns = ["id", "evaluator", "outcome", "score", "reasoning"]
        excluded_columns = {*leading_columns, "check_id", "no_answer", "results_in_run", "json_columns", "check_policy"}
        frame = frame[leading_columns + [name for name in frame if name not in excluded_columns]]
        short_names = {name: name.removeprefix(METADATA_PREFIX) for name in frame}
        return frame.rename(columns={name: short for name, short in short_names.items() if short not in frame})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run as JSON lines, which `compare` and the command line's `--baseline` both take."""
        if (file := Path(path)).suffix != ".jsonl":
            raise InputError("library.not_jsonl", name=file.name)
        file.write_bytes(self._serialize_rows(self._rows))

    def send(
        self,
        server: str,
        suite: str,
        *,
        token: str | None = None,
        channel: str = "",
        label: str | None = None,
        trial: bool = False,
    ) -> int:
        """Upload the run to `suite` on `server`, which compares and reports it. Return the run's number there.

        `token` defaults to GRADEBOT_API_TOKEN. `channel` is needed only for a suite that has none yet.
        """
        options = {"suite": suite, "channel": channel, "label": label, "trial": trial, "judge": self._judge}
        return upload_run(server, token, options, self._checks, self._serialize_rows(self._sealed_rows), self._skipped)

    def __repr__(self) -> str:
        return "\n".join([*map(self._format_summary, self._results), *self.warnings])

    def _repr_html_(self) -> str:
        """Render the summary and the first results, failures first, for a notebook."""
        results = sorted(self.results, key=lambda result: _OUTCOME_ORDER.index(result.outcome))
        header = "".join(f"<th>{name}</th>" for name in ("evaluator", "outcome", "question", "prediction", "reasoning"))
        body = "</tr><tr>".join(map(_format_html_cells, results[: 2 * MAX_DISPLAYED_ROWS]))
        hidden_count = len(results) - 2 * MAX_DISPLAYED_ROWS
        notes = [translate("library.more_results", count=hidden_count), *self.notes] if hidden_count > 0 else self.notes
        summary = "".join(f"<p>{escape(line)}</p>" for line in repr(self).splitlines())
        footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
        return f"{summary}<table><tr>{header}</tr><tr>{body}</tr></table>{footer}"

    def _select_checks(self, check: str | None) -> list[str]:
        if check is not None and check not in self._results:
            raise InputError("library.no_such_check", name=check, known=", ".join(self._results))
        return list(self._results) if check is None else [check]

    def _count_outcomes(self, name: str) -> OutcomeCounts:
        counts = Counter(str(grade.outcome) for grade in self._results[name].grades.values())
        return OutcomeCounts(**counts, skipped=len(self._skipped))

    def _compute_pass_rate(self, name: str) -> Rate | None:
        grades, counts = self._results[name].grades, self._count_outcomes(name)
        turns = (case.turn for _, case, _ in self._rows if case.turn and grades[case.id].applies)
        turn_counts = Counter(turn.conversation for turn in turns)
        sample_size = compute_effective_sample_size(counts.applicable, list(turn_counts.values()))
        return compute_bounded_rate(counts.worst_rate, counts.best_rate, sample_size) if counts.graded else None

    def _format_summary(self, name: str) -> str:
        rate, counts = self._compute_pass_rate(name), self._count_outcomes(name)
        if not rate:
            text = translate("library.no_rate")
        elif counts.unresolved:
            text = translate("library.rate_range", low=counts.worst_rate, high=counts.best_rate)
        else:
            text = translate("library.rate", **vars(rate))
        overrides = {"ungraded": counts.ungraded + counts.skipped}
        return translate("library.summary", name=name, rate=text, **vars(counts) | overrides)

    def _format_rows(self, name: str, row_numbers: Sequence[int]) -> list[str]:
        rows, lines = {row.number: row for row in self._rows}, []
        for number, case, answer in map(rows.__getitem__, row_numbers[:MAX_DISPLAYED_ROWS]):
            grade = self._results[name].grades[case.id]
            texts = {"question": case.question, "reference": case.reference, "prediction": _format_prediction(answer)}
            lines.append(translate("library.row", row=number, id=case.id))
            lines += [f"    {key}: {truncate_text(text, 300)}" for key, text in texts.items() if text is not None]
            lines.append(f"    {grade.outcome}: {truncate_text(grade.reasoning or '', 600)}")
        if (hidden_count := len(row_numbers) - MAX_DISPLAYED_ROWS) > 0:
            lines.append(translate("library.more_rows", count=hidden_count))
        return lines

    def _build_records(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """Return a record for each result, without the columns that are blank in every one."""
        result_count, records = len(self._rows) * len(self._results), []
        for row in rows:
            row_fields = build_row_record(row) | {"results_in_run": result_count}
            for name, check in self._results.items():
                judge = next(iter(check.judges), (None, None))
                result_fields = build_result_record(check.grades[row.case.id], *judge)
                records.append(row_fields | build_check_record(name, check.id, check.policy) | result_fields)
        cells = (cell for record in records for cell in record.items())
        columns = dict.fromkeys(name for name, value in cells if value is not None or name in _REQUIRED_COLUMNS)
        return [{name: record.get(name) for name in columns} for record in records]

    def _serialize_rows(self, rows: Sequence[Row]) -> bytes:
        return "".join(map(format_json_line, self._build_records(rows))).encode()


def _format_prediction(answer: Answer) -> str | None:
    if answer.has_only_tool_calls:
        return ", ".join(map(format_tool_call, answer.tool_calls or ()))
    return answer.prediction


def _format_html_cells(result: RowResult) -> str:
    texts = result.evaluator, result.outcome, result.case.question, _format_prediction(result.answer), result.reasoning
    return "".join(f'<td style="text-align: left">{escape(truncate_text(text or "", 200))}</td>' for text in texts)
