"""Parse an exported run, including its results."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

lazy from pydantic import TypeAdapter

from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.core.grades import Grade, Outcome
from evaluators.datasets.cells import as_label, as_stripped_text, unescape_formula
from evaluators.datasets.exported import has_results
from evaluators.datasets.formats import FORMATS, get_extension, read_table
from evaluators.datasets.reader import DatasetFile
from evaluators.errors import InputError

# A judge, and the version of its prompt.
JudgeVersion = tuple[str | None, str | None]

_PASSED = {"passed": True, "failed": False}
_REVIEW_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed", "retired": "not_applicable"}


class _PolicySettings(TypedDict, total=False):
    min_pass_rate: float
    alert: bool
    strict: bool


@dataclass
class CheckGrades:
    """One check's grades by case id. `id` is empty if the export has no `check_id` column."""

    id: str = ""
    grades: dict[str, Grade] = field(default_factory=dict)
    # Each judge that gave a verdict.
    judges: set[JudgeVersion] = field(default_factory=set)
    # Human review outcomes that override the judge's, by case id.
    reviews: dict[str, Outcome] = field(default_factory=dict)
    # The check's `min_pass_rate`, `alert` and `strict`, where they are set.
    policy: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SavedRun:
    file: DatasetFile
    rows: list[Row]
    checks: Mapping[str, CheckGrades]


def read_saved_run(name: str, data: bytes) -> SavedRun:
    """Raises `InputError` if the file is not an export, or is corrupt or truncated."""
    table = read_table(name, data)
    if not has_results(table.header):
        raise InputError("export.not_an_export", name=name)
    file = DatasetFile(name, data)
    if file.skipped:
        raise InputError("export.damaged_export", name=name, cause=file.skipped[0].cause)
    rows = {row.case.id: row for row in file.rows}
    checks: defaultdict[str, CheckGrades] = defaultdict(CheckGrades)
    record_count = expected_count = 0
    for record in table.iter_records():
        record_count += 1
        cells = defaultdict(str, {column: as_stripped_text(cell) for column, cell in record.values.items()})
        total = cells["results_in_run"].partition(".")[0]
        expected_count = max(expected_count, int(total) if total.isdecimal() else 0)
        key, check = cells["id"] if cells["id"] in rows else unescape_formula(cells["id"]), checks[cells["evaluator"]]
        try:
            row, check.grades[key] = rows[key], _parse_grade(cells)
            if cells["check_policy"] and not check.policy:
                check.policy = dict(TypeAdapter(_PolicySettings).validate_json(cells["check_policy"]))
        except KeyError, ValueError:
            cause = Notice("export.export_line", line=record.line)
            raise InputError("export.damaged_export", name=name, cause=cause) from None
        if cells["target_error"]:
            rows[key] = row._replace(answer=row.answer._replace(error=cells["target_error"]))
        check.id = cells["check_id"] or check.id
        if cells["review"] in _REVIEW_OUTCOMES:
            check.reviews[key] = _REVIEW_OUTCOMES[cells["review"]]
        if check.grades[key].passed is not None:
            check.judges.add((cells["judge"] or None, cells["prompt_version"] or None))
    # Without `results_in_run`, truncation is detectable only inside the last record.
    is_last_cell_missing = FORMATS[get_extension(name)] == "delimited" and record.values.get(table.header[-1]) is None
    if record_count < expected_count or (is_last_cell_missing and not data.endswith(b"\n")):
        raise InputError("export.cut_export", name=name, lines=record_count)
    return SavedRun(file, list(rows.values()), dict(checks))


def _parse_grade(cells: Mapping[str, str]) -> Grade:
    score, probability = (float(cells[name]) if cells[name] else None for name in ("score", "probability"))
    if not math.isfinite((score or 0) + (probability or 0)):
        raise ValueError(score, probability)
    is_undecided = cells["outcome"] == "undecided"
    return Grade(
        score,
        cells["leaning"] == "passed" if is_undecided else _PASSED.get(cells["outcome"]),
        cells["reasoning"] or None,
        value=cells["value"] or None,
        decided_by=cells["decided_by"] or None,
        unsure=is_undecided or as_label(cells["unsure"]),
        probability=probability,
        applies=cells["outcome"] != "not_applicable",
    )
