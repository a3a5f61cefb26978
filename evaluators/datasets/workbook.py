"""XLSX, with each cell formatted as the spreadsheet displays it."""

import datetime
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from evaluators import limits
from evaluators.datasets.grids import MAX_TITLE_ROWS, ReadOptions, build_column_names, find_header
from evaluators.datasets.long_cells import join_long_texts
from evaluators.datasets.names import normalize_name
from evaluators.datasets.tables import MAX_EXCEL_ROWS, Table, TableRecord, build_grid_record, is_blank, paginate_records
from evaluators.errors import InputError

# The cells of the rows that are not blank, by line number.
Sheet = dict[int, list[str]]

_PLAIN_FORMAT = re.compile(
    r"(?P<before>[$¥￥€£]?)(?P<grouped>#,##)?(?P<whole>0+)(?:\.(?P<places>0+))?(?P<after>%| ?[€円元])?"
)
# Quotes, escapes, padding and the locale around a currency sign.
_DECORATION = re.compile(r'_.|\*.|["\\]|\[\$|(?:-[0-9A-Fa-f]+)?\]')


def read_workbook(name: str, data: bytes, options: ReadOptions) -> Table:
    sheets = read_visible_sheets(name, data)
    if not sheets:
        return Table((), iter(()))
    title = _resolve_sheet(options.sheet, sheets) if options.sheet else _select_data_sheet(sheets, options.header)
    return build_sheet_table(sheets, title, options.header)


def build_sheet_table(sheets: dict[str, Sheet], title: str, header_line: int | None) -> Table:
    first_rows = _get_first_rows(sheets[title], header_line)
    grid = replace(find_header(first_rows, header_line), sheet=title, sheets=tuple(sheets))
    body = {line: cells for line, cells in sheets[title].items() if line > grid.header_line}
    # A column counts if it has a name or holds anything, so a table need not start in column A.
    rows = (grid.header, *body.values())
    used_indexes = sorted({index for cells in rows for index, cell in enumerate(cells) if cell.strip()})
    limits.check_table_size(0, len(used_indexes))
    all_names = build_column_names(grid.header, max(used_indexes, default=0) + 1)
    names = tuple(all_names[index] for index in used_indexes)
    header = _select_cells(grid.header, used_indexes) if grid.header else ()

    def iter_records() -> Iterator[TableRecord]:
        for line, cells in body.items():
            if max(map(len, cells)) > limits.MAX_CELL_CHARACTERS:
                yield TableRecord.from_long_cell(line)
            else:
                yield build_grid_record(line, _select_cells(cells, used_indexes), names, header)

    return Table(names, paginate_records(iter_records(), names), (), grid)


def _get_first_rows(sheet: Sheet, header_line: int | None) -> Sheet:
    return dict(islice(sheet.items(), MAX_TITLE_ROWS + 1 + (header_line or 0)))


def _select_cells(cells: Sequence[str], indexes: Sequence[int]) -> list[str]:
    return [cells[index] if index < len(cells) else "" for index in indexes]


def _resolve_sheet(name: str, sheets: dict[str, Sheet]) -> str:
    for title in sorted(sheets, key=lambda title: title != name):
        if normalize_name(title) == normalize_name(name):
            return title
    raise InputError("file.no_sheet", sheet=name, sheets=", ".join(f"“{title}”" for title in sheets))


def _select_data_sheet(sheets: dict[str, Sheet], header_line: int | None) -> str:
    """Return the sheet whose header has the most known names. A cover sheet, with one row or column, comes last."""
    grids = {title: find_header(_get_first_rows(rows, header_line)) for title, rows in sheets.items()}
    return max(grids, key=lambda title: (len(sheets[title]) > 1, grids[title].known_name_count, grids[title].width > 1))


def read_visible_sheets(name: str, data: bytes) -> dict[str, Sheet]:
    try:
        limits.check_unpacked_size(data, limits.MAX_UNPACKED_TABLE_BYTES)
        # It warns of styles and extensions that it would lose on saving, which we never do.
        with warnings.catch_warnings(action="ignore"):
            return _read_sheets(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True))
    except InputError:
        raise
    except Exception as error:  # A corrupt file raises arbitrary zip or XML errors.
        raise InputError("file.not_xlsx", name=name) from error


def _read_sheets(workbook: Any) -> dict[str, Sheet]:
    """Read the sheets within the size limits. A small workbook can expand to a great many cells."""
    sheets: dict[str, Sheet] = {}
    cell_count = character_count = 0
    for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
        # Some programs record the wrong size, and the rows beyond it would be dropped.
        sheet.reset_dimensions()
        for line, row in enumerate(sheet.iter_rows(), 1):
            cells = [_format_cell(cell) for cell in row]
            cell_count, character_count = cell_count + (len(cells) or 1), character_count + sum(map(len, cells))
            if line > MAX_EXCEL_ROWS:
                raise limits.build_limit_error("rows", limits.MAX_ROWS)
            if cell_count > limits.MAX_CELLS:
                raise limits.build_limit_error("cells", limits.MAX_CELLS)
            if character_count > limits.MAX_UNPACKED_TABLE_BYTES:
                raise limits.build_limit_error("unpacked", limits.MAX_UNPACKED_TABLE_BYTES // limits.MB)
            if not is_blank(cells):
                sheets.setdefault(sheet.title, {})[line] = cells
    join_long_texts(sheets)
    return sheets


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return unescape(value).replace("\r\n", "\n")
        case bool():
            return str(value).upper()
        case int() | float():
            return _format_number(value, cell.number_format or "")
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case datetime.time() if not value.second:
            return value.isoformat("minutes")
    return str(value)


def _format_number(value: float, number_format: str) -> str:
    """Apply `number_format`. Excel stores 50%, 1,000 or 1.50 as a bare number and a format."""
    # Excel shows 15 digits, which hides the binary error in 0.1 + 0.2.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if not (format_match := _PLAIN_FORMAT.fullmatch(_DECORATION.sub("", number_format.split(";")[0]))):
        return f"{number:f}"
    decimal_places = len(format_match["places"] or "")
    number = number * 100 if format_match["after"] == "%" else number
    number = number.quantize(Decimal(10) ** -decimal_places, context=Context(prec=400, rounding=ROUND_HALF_UP))
    digits = f"{number:,f}" if format_match["grouped"] else f"{number:f}"
    width = len(format_match["whole"]) + (decimal_places and decimal_places + 1)
    return format_match["before"] + digits.zfill(width) + (format_match["after"] or "")
