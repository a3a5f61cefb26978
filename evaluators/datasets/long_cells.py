"""Split a text that exceeds Excel's cell limit across a second sheet, and join it when the workbook is read.

The cell keeps the start of the text and ends in a key. A key, unlike a cell address, survives sorting and filtering.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from evaluators.catalogue import Notice
from evaluators.core.cases import compute_digest
from evaluators.datasets.tables import RecordPage, check_unpacked_table_size

# Excel counts UTF-16 code units, so an emoji counts twice.
EXCEL_CELL_LENGTH = 32_767
# These are part of the file format, and so are the same in every language.
OVERFLOW_SHEET = "Long texts"
OVERFLOW_HEADER = ("key", "part", "part_count", "text")

_PART_LENGTH = 32_000
_MARKER = re.compile(rf"… \[→ {OVERFLOW_SHEET}: (#[0-9a-f]{{16}})\]")
_MARKER_LENGTH = len(f"… [→ {OVERFLOW_SHEET}: #]") + 16


def split_long_text(text: str) -> tuple[str, str, list[str]]:
    """Return the cell's text, and the key and the parts of the remainder. A text that fits has no parts."""
    if len(text.encode("utf-16-le")) <= 2 * EXCEL_CELL_LENGTH and not _is_rich_text_markup(text):
        return text, "", []
    # The reader converts line endings in each cell, which would miss a pair that is split between two.
    prefix, *parts = _split_parts(text.replace("\r\n", "\n"))
    key = f"#{compute_digest(*parts)}"
    return (f"{prefix}… [→ {OVERFLOW_SHEET}: {key}]" if parts else prefix), key, parts


def _split_parts(text: str) -> Iterator[str]:
    while text:
        # Decoding drops half of a surrogate pair, which leaves that character for the next part.
        part = text[:_PART_LENGTH].encode("utf-16-le")[: 2 * _PART_LENGTH].decode("utf-16-le", "ignore")
        part = part[:-1] if _is_rich_text_markup(part) else part
        yield part
        text = text[len(part) :]


def _is_rich_text_markup(text: str) -> bool:
    """Return whether xlsxwriter would copy `text` into the sheet as XML. Splitting it keeps it text."""
    return text.startswith("<r>") and text.endswith("</r>")


def join_long_texts(sheets: dict[str, dict[int, list[str]]]) -> None:
    """Remove the overflow sheet from `sheets`, and append each complete remainder to the cells that have its key."""
    header, *rows = sheets.get(OVERFLOW_SHEET, {}).values() or [[]]
    if tuple(header[: len(OVERFLOW_HEADER)]) != OVERFLOW_HEADER:
        return
    del sheets[OVERFLOW_SHEET]
    remainders, added_length = _read_remainders(rows), 0
    for cells in (cells for sheet in sheets.values() for cells in sheet.values()):
        for index, cell in enumerate(cells):
            if remainder := remainders.get(_find_key(cell)):
                added_length += len(remainder)
                check_unpacked_table_size(added_length)
                cells[index] = cell[:-_MARKER_LENGTH] + remainder


def _read_remainders(rows: Iterable[Sequence[str]]) -> dict[str, str]:
    """Return the text for each key that has all of its parts."""
    parts: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for key, number, part_count, text, *_ in (row for row in rows if len(row) >= len(OVERFLOW_HEADER)):
        parts[key, part_count][number] = text
    remainders = {}
    for (key, part_count), texts in parts.items():
        ordered = [texts.get(str(number), "") for number in range(1, len(texts) + 1)]
        if key and part_count == str(len(ordered)) and all(ordered):
            remainders[key] = "".join(ordered)
    return remainders


def flag_truncated_rows(page: RecordPage) -> RecordPage:
    """Return `page` with a problem for each row that still has a key, as when only the first sheet was saved."""
    problems = list(page.problems)
    for column, cells in page.cells.items():
        for index, cell in enumerate(cells):
            if isinstance(cell, str) and _find_key(cell):
                problems[index] = Notice("file.truncated_cell", name=column, sheet=OVERFLOW_SHEET)
    return page._replace(problems=problems)


def _find_key(cell: str) -> str:
    marker = _MARKER.fullmatch(cell[-_MARKER_LENGTH:]) if cell.endswith("]") else None
    return marker[1] if marker else ""
