"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.content import Content, DecodedFile, get_content_size
from evaluators.datasets.grids import MAX_TITLE_ROWS, Grid, ReadOptions, build_column_names, find_header
from evaluators.datasets.tables import Table, TableRecord, build_grid_record, is_blank, is_code_fence, paginate_records
from evaluators.errors import InputError

_SEPARATORS = ",\t;|，"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)
_SPACE_SEPARATED_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+\n')


class _UnclosedQuoteError(InputError):
    """The end of a row is unknown, so the lines after it cannot be parsed."""


class _Source(NamedTuple):
    name: str
    text: DecodedFile
    # 1 if the file starts with a `sep=` line, and otherwise 0.
    skip_count: int


class _Dialect(NamedTuple):
    separator: str
    has_padding: bool
    grid: Grid

    @property
    def score(self) -> tuple[int, int, int]:
        """The sort key: recognised names, then rows as wide as the header, then the column count."""
        width = len(self.grid.header) or self.grid.width
        matching_row_count = sum(len(cells) == width > 1 for cells in self.grid.first_rows.values())
        return self.grid.known_name_count, matching_row_count, width


def read_delimited(name: str, content: Content, options: ReadOptions) -> Table:
    # The default limit of 128 KB is too low for a long passage.
    csv.field_size_limit(max(csv.field_size_limit(), get_content_size(content)))
    text = DecodedFile(content)
    first_line = next(text.read_lines(), "")
    if _SPACE_SEPARATED_HEADER.fullmatch(first_line):
        raise InputError("file.spaces")
    separator_line = _SEPARATOR_LINE.fullmatch(first_line)
    source = _Source(name, text, 1 if separator_line else 0)
    separators = separator_line[1] if separator_line else _SEPARATORS
    dialects = [_detect_dialect(source, separator, options.header) for separator in separators]
    separator, has_padding, grid = max(dialects, key=lambda dialect: dialect.score)
    header, width, notes = grid.header, grid.width, list(text.notes)
    limits.check_table_size(0, width)
    names = build_column_names(header, width)

    def read_body() -> Iterator[tuple[int, list[str] | None]]:
        return (row for row in _read_rows(source, separator, has_padding) if row[0] > grid.header_line)

    def iter_records() -> Iterator[TableRecord]:
        max_cell_length = limits.MAX_CELL_CHARACTERS
        for line, cells in read_body():
            if cells is None:
                yield TableRecord(line, {}, Notice("row.quote"))
            elif len(joined := "".join(cells)) > max_cell_length and max(map(len, cells)) > max_cell_length:
                yield TableRecord.from_long_cell(line)
            elif not is_blank(cells[width:]):
                yield TableRecord(line, {}, Notice("row.too_wide", cells=len(cells), columns=width))
            else:
                if "\n" in joined and notes == text.notes and _contains_rows(cells, separator):
                    notes.append(Notice("file.swallowed", line=line))
                yield build_grid_record(line, cells, names, header)

    text.check_row_count(read_body())
    return Table(names, paginate_records(iter_records(), names), notes, grid)


def _contains_rows(cells: list[str], separator: str) -> bool:
    """Detect rows enclosed by two stray quotes, which parse as one cell. Prose has a space after its commas."""
    pattern = re.compile(rf"{re.escape(separator)}(?! )")
    separator_counts = ({len(pattern.findall(line)) for line in cell.split("\n")[1:]} for cell in cells)
    return len(cells) > 1 and {len(cells) - 1} in separator_counts


def _detect_dialect(source: _Source, separator: str, header_line: int | None) -> _Dialect:
    def read_sample(has_padding: bool) -> dict[int, list[str]]:
        rows, sample = _read_rows(source, separator, has_padding, is_sample=True), {}
        # A wrong separator can make valid quoting look malformed. The full read reports a real error.
        with suppress(_UnclosedQuoteError):
            for line, cells in islice(rows, MAX_TITLE_ROWS + 1 + (header_line or 0)):
                if cells:
                    # One column over the limit is enough to reject the file.
                    sample[line] = cells[: limits.MAX_COLUMNS + 1]
        return sample

    grid = find_header(read_sample(has_padding=True), header_line)
    # A space after a separator is padding if the header or every row has it. Otherwise it is data.
    unstripped = Grid(read_sample(has_padding=False), grid.header_line)
    body_cells = [cell for cells in unstripped.body for cell in cells[1:] if cell]
    body_has_spaces = len(body_cells) > 1 and all(cell[0] == " " for cell in body_cells)
    return _Dialect(separator, unstripped.header != grid.header or body_has_spaces, grid)


def _strip_quote_padding(line: str, separator: str, is_inside_cell: bool) -> str:
    """Strip the spaces between a quoted cell and its separators, which `csv` parses as data."""
    escaped_separator = re.escape(separator)
    quoted_cell = rf'(?:^|(?<={escaped_separator})) *+("(?:[^"]++|"")*+(?:"(?= *+(?:{escaped_separator}|$))|\Z)) *+'
    opening_quote = '"' if is_inside_cell else ""
    return re.sub(quoted_cell, r"\1", opening_quote + line)[len(opening_quote) :]


def _read_rows(
    source: _Source, separator: str, has_padding: bool, is_sample: bool = False
) -> Iterator[tuple[int, list[str] | None]]:
    """Yield the first line number and the cells of each non-blank row, or None for a malformed single-line row.

    Raises `_UnclosedQuoteError` if a malformed row may continue on the next line.
    """
    row_lines: list[str] = []
    padded_quotes = (f'{separator} "', f'" {separator}', '  "', '"  ', '" \n')
    strips_padding, width = has_padding or not is_sample, 0

    def read_lines() -> Iterator[str]:
        for line in islice(source.text.read_lines(), source.skip_count, None):
            # A sample is parsed once per candidate separator, so its very long lines are truncated.
            row_lines.append(line := line[: 2 * limits.MAX_CELL_CHARACTERS] if is_sample else line)
            if strips_padding and '"' in line and (any(map(line.__contains__, padded_quotes)) or line[0] == " "):
                line = _strip_quote_padding(line, separator, len(row_lines) > 1)
            yield line

    reader = csv.reader(read_lines(), delimiter=separator, skipinitialspace=has_padding, strict=True)
    while True:
        line_number = source.skip_count + reader.line_num + 1
        row_lines.clear()
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error:
            cells = None
        if separator == "\t" and _has_literal_quotes(row_lines, cells, width):
            rows = enumerate((line.rstrip("\n").split("\t") for line in row_lines), line_number)
            yield from (row for row in rows if not is_blank(row[1]) and not is_code_fence(row[1][0]))
        elif cells is None and (len(row_lines) > 1 or row_lines[0].count('"') % 2):
            raise _UnclosedQuoteError("file.unclosed_quote", name=source.name, line=line_number)
        elif cells is None:
            yield line_number, None
        elif not is_blank(cells) and not is_code_fence(row_lines[0]):
            width = len(cells)
            yield line_number, cells


def _has_literal_quotes(lines: list[str], cells: list[str] | None, width: int) -> bool:
    """Return whether each of `lines` is a row of an unquoted TSV, as Google Sheets writes it.

    `cells` is the result of parsing them as one quoted row, or None if that failed. `width` is the previous row's.
    """
    if cells is None:
        return len(lines) == 1 or all("\t" in line for line in lines if line.strip() and not is_code_fence(line))
    if len(lines) == 1 and len(cells) == lines[0].count("\t") + 1:
        return False
    # Two unrelated quotes enclose a tab or a line break. An indented line is more likely to be code in a quoted cell.
    are_rows = all(line.count("\t") == width - 1 > 0 for line in lines if line.strip())
    return are_rows and not any(line.startswith("\t") for line in lines[1:])
