"""Read Gradebot's own exports. They have one record per result, so a row may repeat."""

from collections.abc import Iterable, Iterator, Sequence

from evaluators.datasets.cells import as_label, decode_reference_cell, unescape_formula, unquote_json_string
from evaluators.datasets.long_cells import flag_truncated_rows
from evaluators.datasets.tables import RecordPage, Table

# These leading columns identify an export.
EXPORT_KEY_COLUMNS = ("row", "id", "question")
RESULT_COLUMNS = (
    "evaluator",
    "outcome",
    "score",
    "value",
    "reasoning",
    "judge",
    "prompt_version",
    "raw_reply",
    "cause",
    "target_error",
    "decided_by",
    "unsure",
    "review",
    "no_answer",
    "check_id",
    "results_in_run",
    "leaning",
    "probability",
    "check_policy",
)
METADATA_PREFIX = "metadata."
# Columns that only the exports of some runs have.
IS_LOG_COLUMN = "is_log"
JSON_COLUMNS = "json_columns"
FIRST_TOKEN_COLUMN = "first_token_seconds"
# The columns of an export that are not a case's metadata.
RESERVED_COLUMNS = ("row", *RESULT_COLUMNS, IS_LOG_COLUMN, JSON_COLUMNS, FIRST_TOKEN_COLUMN)


def has_results(header: Iterable[str]) -> bool:
    """Return whether this is an exported run, even one whose columns a tool has sorted."""
    return {*EXPORT_KEY_COLUMNS, "evaluator", "outcome", "prompt_version"} <= set(header)


def is_export(header: Sequence[str]) -> bool:
    return tuple(header[: len(EXPORT_KEY_COLUMNS)]) == EXPORT_KEY_COLUMNS or has_results(header)


def decode_pages(table: Table, is_csv: bool) -> Iterator[RecordPage]:
    """Return the pages of `table` without the escaping and repeated rows of Gradebot's or Langfuse's exports."""
    is_own_export = is_export(table.header)
    pages = _deduplicate_rows(table.pages) if is_own_export else table.pages
    if is_csv and (is_own_export or "expectedOutput" in table.header):
        unescape = unescape_formula if is_own_export else unquote_json_string
        pages = (page.map_cells(unescape, table.header, str) for page in pages)
    if is_own_export and table.grid:
        pages = (flag_truncated_rows(page).map_cells(decode_reference_cell, ["reference"], str) for page in pages)
    return pages


def _deduplicate_rows(pages: Iterable[RecordPage]) -> Iterator[RecordPage]:
    seen_keys = set()
    for page in pages:
        # A missing answer and an empty one are both blank cells, so `no_answer` distinguishes them. It is ignored if
        # the cell has since been filled in.
        page.cells["prediction"] = [
            None if answer == "" and as_label(no_answer) else answer
            for answer, no_answer in page.select_columns("prediction", "no_answer")
        ]
        is_first = []
        for evaluator, *cells in page.select_columns("evaluator", *EXPORT_KEY_COLUMNS):
            key = tuple(map(str, cells))
            is_first.append(key not in seen_keys or not evaluator)
            seen_keys.add(key)
        yield page.filter_records(is_first)
