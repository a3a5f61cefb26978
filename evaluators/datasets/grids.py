"""Find the header of a CSV file or a sheet, and name its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
lazy from statistics import multimode

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.names import (
    Role,
    build_placeholder_name,
    get_column_role,
    is_common_column_name,
    is_known_column,
    is_placeholder_name,
    normalize_name,
)
from evaluators.errors import InputError

# The maximum number of non-blank rows above the header.
MAX_TITLE_ROWS = 20
NO_HEADER = 0
BOM = "\ufeff"

_MAX_KNOWN_NAME_LENGTH = 1000
# A number other than a year, with or without a unit, a "Label: value" line, a sentence, or a long text.
_DATA_PATTERN = re.compile(
    r"(?!(?:19|20)\d\d(?![\d/.-]))[$€£¥￥]?-?\d.*|[^:：]+(?:: |：)\s*\S.*|.*\S\s+\S+\s+\S+\.|.*。|.{100,}", re.S
)

# The cells of non-blank rows, by line number.
RowsByLine = Mapping[int, Sequence[str]]


@dataclass(frozen=True)
class ReadOptions:
    """The user's choice of sheet and header line. Gradebot detects whatever is None."""

    sheet: str | None = None
    # The header's line number, or `NO_HEADER`.
    header: int | None = None


@dataclass(frozen=True)
class Grid:
    """The location of a table in a CSV file or a workbook."""

    first_rows: RowsByLine
    header_line: int
    # Whether the header row could be a title or data.
    is_header_ambiguous: bool = False
    sheet: str | None = None
    # The titles of the visible, non-empty sheets.
    sheets: tuple[str, ...] = ()

    @property
    def header(self) -> Sequence[str]:
        return self.first_rows.get(self.header_line, ())

    @property
    def body(self) -> list[Sequence[str]]:
        """The rows of `first_rows` below the header."""
        return [cells for line, cells in self.first_rows.items() if line > self.header_line]

    @property
    def width(self) -> int:
        """The column count: those in the header, and any further ones that most rows fill."""
        if self.header_line == NO_HEADER:
            return _find_modal_width(map(len, self.body))
        body_width = _find_modal_width(map(_find_end_index, self.body))
        return max(_find_end_index(self.header), min(len(self.header), body_width))

    @property
    def is_header_short(self) -> bool:
        """Whether each row has one cell more than the header, other than from a trailing separator."""
        body = self.body
        if not self.header or not body or any(len(cells) != len(self.header) + 1 for cells in body):
            return False
        nonblank_count = sum(bool(cells[-1].strip()) for cells in body)
        if all(cells[0].strip().isdecimal() for cells in body):
            return nonblank_count > 0 or get_column_role(self.header[0]) is Role.QUESTION
        return len(body) > 1 and 2 * nonblank_count > len(body)

    @property
    def known_name_count(self) -> int:
        return _count_known_names(self.header)

    @property
    def notes(self) -> list[Notice]:
        """Notes on the skipped sheets and the skipped lines above the header."""
        others = ", ".join(f"“{other}”" for other in self.sheets if other != self.sheet)
        notes = [Notice("file.sheets", title=self.sheet, others=others)] if others else []
        if any(line < self.header_line for line in self.first_rows):
            notes.append(Notice("file.above_header", line=self.header_line))
        return notes


class AmbiguousHeaderError(InputError):
    """The header line cannot be detected, so the user must specify it."""

    def __init__(self, message: Notice, name: str, grid: Grid) -> None:
        super().__init__(message)
        self.name = name
        self.grid = grid


def find_header(rows: RowsByLine, header_line: int | None = None) -> Grid:
    """Return the grid whose header is `header_line`, or else the first row that is not a title.

    A row with two recognised column names is the header at any position. One is not enough, since it may be an answer
    such as "context".
    """
    if header_line is not None or not rows:
        return Grid(rows, header_line or NO_HEADER)
    best_line = max(rows, key=lambda line: _count_known_names(rows[line]))
    if _count_known_names(rows[best_line]) >= 2:
        return Grid(rows, best_line)
    end_index = _find_modal_width(map(_find_end_index, rows.values()))
    line, *later_lines = [line for line, cells in rows.items() if not _is_title(cells, end_index)] or [min(rows)]
    # A title may have a second cell, such as a date. It then has a gap, and the next row has a common column name.
    has_title_shape = _has_gap(rows[line], end_index) and not _has_common_name(rows[line])
    if has_title_shape and later_lines and _has_common_name(rows[later_lines[0]]):
        line = later_lines[0]
    header, last_row = rows[line], list(rows.values())[-1]
    is_incomplete = _has_gap(header, end_index) or 2 * _count_nonblank(header) < end_index - _find_start_index(last_row)
    body = [cells for row_line, cells in rows.items() if row_line > line and not is_repeated_header(cells, header)]
    return Grid(rows, line, is_incomplete or not _is_plausible_header(header, body))


def _is_plausible_header(header: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Require no data-like cell, and a common column name, an index column, or a word above data."""
    columns = [
        (cell.strip(), [text for cells in body if index < len(cells) and (text := cells[index].strip())])
        for index, cell in enumerate(header)
        if cell.strip() and not is_placeholder_name(cell.strip())
    ]
    if any(_is_data(name, values) for name, values in columns):
        return False
    has_index = not header[0].strip() and all(cells[0].strip().isdecimal() for cells in body)
    is_above_data = any(values and all(map(_matches_data_pattern, values)) for _, values in columns)
    return has_index or _has_common_name(header) or is_above_data


def _is_data(cell: str, values: Sequence[str]) -> bool:
    """Return whether a header's cell looks like data, a value of its column, or a question above other questions."""
    return _matches_data_pattern(cell) or cell in values or all(text.endswith(("?", "？")) for text in (cell, *values))


def _matches_data_pattern(cell: str) -> bool:
    return bool(_DATA_PATTERN.fullmatch(cell[:200]))


def _has_common_name(cells: Sequence[str]) -> bool:
    return any(map(is_common_column_name, cells))


def _has_gap(cells: Sequence[str], end_index: int) -> bool:
    """Return whether a cell is blank between the first non-blank cell and `end_index`."""
    return _count_nonblank(cells[:end_index]) < end_index - _find_start_index(cells)


def build_column_names(header: Sequence[str], width: int = 0) -> tuple[str, ...]:
    """Return a unique name for each column. A column that the header leaves blank is named by its position."""
    if any(len(cell) > limits.MAX_CELL_CHARACTERS for cell in header):
        raise limits.build_limit_error("cell", limits.MAX_CELL_CHARACTERS)
    name_counts: Counter[str] = Counter()
    names = []
    for index in range(width or len(header)):
        name = (header[index].strip() if index < len(header) else "") or build_placeholder_name(index + 1)
        name_counts[name] += 1
        names.append(f"{name} ({name_counts[name]})" if name_counts[name] > 1 else name)
    return tuple(names)


def is_repeated_header(cells: Sequence[str], header: Sequence[str]) -> bool:
    # In concatenated files, the next file's BOM is in the first cell, outside its quotes.
    first_cell = cells[0][1:].strip('"') if cells[0].startswith(BOM) else cells[0]
    if not header or first_cell.strip() != header[0].strip():
        return False
    other_cells, other_names = ([cell.strip() for cell in row[1 : _find_end_index(row)]] for row in (cells, header))
    return other_cells == other_names


def _is_title(cells: Sequence[str], end_index: int) -> bool:
    """Return whether at most half of the cells from the first non-blank one to `end_index` are non-blank.

    Leading blank cells are ignored, because pandas and R leave the index column unnamed.
    """
    if _count_nonblank(cells) > 1 and _count_known_names(cells):
        return False
    return 2 * _count_nonblank(cells) <= end_index - _find_start_index(cells)


def _count_known_names(cells: Sequence[str]) -> int:
    short_cells = (cell for cell in cells if len(cell) <= _MAX_KNOWN_NAME_LENGTH)
    return len(set(map(normalize_name, filter(is_known_column, short_cells))))


def _count_nonblank(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_start_index(cells: Sequence[str]) -> int:
    return next((index for index, cell in enumerate(cells) if cell.strip()), 0)


def _find_end_index(cells: Sequence[str]) -> int:
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def _find_modal_width(widths: Iterable[int]) -> int:
    """Return the most common width. A tie goes to the larger one."""
    return max(multimode(widths), default=0)
