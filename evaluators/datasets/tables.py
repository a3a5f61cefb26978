"""The output of every format's parser: a header, and records in pages."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain, compress, repeat
from typing import NamedTuple

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.grids import Grid, is_repeated_header
from evaluators.spool import Spool

PAGE_SIZE = 500
MAX_EXCEL_ROWS = 1_048_576


class TableRecord(NamedTuple):
    line: int | None
    values: dict[str, object]
    problem: Notice | None = None

    @classmethod
    def from_long_cell(cls, line: int | None) -> TableRecord:
        return cls(line, {}, Notice("limit.cell", limit=limits.MAX_CELL_CHARACTERS))


class RecordPage(NamedTuple):
    """A batch of records, stored by column. A missing cell is None."""

    lines: Sequence[int | None]
    problems: Sequence[Notice | None]
    cells: dict[str, list[object]]

    def get_column(self, name: str | None) -> list[object]:
        return self.cells[name] if name in self.cells else [None] * len(self.lines)

    def select_columns(self, *names: str | None) -> Iterator[tuple[object, ...]]:
        """Yield each record's cells in the columns `names`."""
        return zip(*map(self.get_column, names), strict=True)

    def iter_records(self) -> Iterator[TableRecord]:
        for index, (line, problem) in enumerate(zip(self.lines, self.problems, strict=True)):
            yield TableRecord(line, {name: column[index] for name, column in self.cells.items()}, problem)

    def filter_records(self, mask: Sequence[bool]) -> RecordPage:
        cells = {name: list(compress(column, mask)) for name, column in self.cells.items()}
        return RecordPage(list(compress(self.lines, mask)), list(compress(self.problems, mask)), cells)

    def map_cells[T](self, transform: Callable[[T], object], names: Iterable[str], cell_type: type[T]) -> RecordPage:
        """Return the page with `transform` applied to each cell of `cell_type` in the columns `names`."""
        cells = dict(self.cells)
        for name in cells.keys() & names:
            cells[name] = [transform(cell) if isinstance(cell, cell_type) else cell for cell in cells[name]]
        return self._replace(cells=cells)


class Table(NamedTuple):
    header: tuple[str, ...]
    pages: Iterator[RecordPage]
    # More may be added while the pages are read.
    notes: Sequence[Notice] = ()
    # None for a format whose records carry their own names, such as JSON.
    grid: Grid | None = None

    def iter_records(self) -> Iterator[TableRecord]:
        return (record for page in self.pages for record in page.iter_records())


class PageBuffer:
    """A single-pass iterable of pages with lookahead. Only the pages that a lookahead reached are buffered."""

    def __init__(self, pages: Iterator[RecordPage]) -> None:
        self._buffered: Spool[RecordPage] = Spool()
        self._unread = pages

    def select_columns(self, *names: str | None) -> Iterator[tuple[object, ...]]:
        for page in self._buffered:
            yield from page.select_columns(*names)
        for page in self._unread:
            self._buffered.append(page)
            yield from page.select_columns(*names)

    def iter_nonblank(self, name: str) -> Iterator[object]:
        cells = (cell for (cell,) in self.select_columns(name) if cell is not None)
        return (cell for cell in cells if not isinstance(cell, str) or cell.strip())

    def find_first(self, name: str) -> object:
        return next(self.iter_nonblank(name), None)

    def __iter__(self) -> Iterator[RecordPage]:
        yield from self._buffered.drain()
        yield from self._unread


def paginate_records(records: Iterator[TableRecord], header: Iterable[str] = ()) -> Iterator[RecordPage]:
    """Yield `records` in pages, and raise once the table exceeds a size limit."""
    row_count, column_names = 0, set(header)
    for batch in batched(records, PAGE_SIZE, strict=False):
        lines, values, problems = zip(*batch, strict=True)
        names = dict.fromkeys(chain.from_iterable(values))
        row_count += len(batch)
        column_names.update(names)
        limits.check_table_size(row_count, len(column_names))
        yield RecordPage(lines, problems, {name: list(map(dict.get, values, repeat(name))) for name in names})


def check_unpacked_table_size(size: int) -> None:
    if size > limits.MAX_UNPACKED_TABLE_BYTES:
        raise limits.build_limit_error("unpacked", limits.MAX_UNPACKED_TABLE_BYTES // limits.MB)


def is_code_fence(line: str) -> bool:
    """Return whether `line` is a Markdown code fence, as around a file pasted from a chat."""
    return line.startswith("```") and bool(re.fullmatch(r"```\w*\s*", line))


def build_grid_record(line: int, cells: Sequence[str], names: Sequence[str], header: Sequence[str]) -> TableRecord:
    if is_repeated_header(cells, header):
        return TableRecord(line, {}, Notice("row.header_again"))
    return TableRecord(line, dict(zip(names, cells, strict=False)))


def is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))
