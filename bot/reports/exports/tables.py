"""CSV, XLSX and JSONL."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy import xlsxwriter
lazy from xlsxwriter.exceptions import FileCreateError

from bot.reports.exports.records import ExportTable
from evaluators.datasets.cells import as_text, encode_reference_cell, escape_formula
from evaluators.datasets.long_cells import OVERFLOW_HEADER, OVERFLOW_SHEET, split_long_text
from evaluators.datasets.records import format_json_line
from evaluators.datasets.tables import MAX_EXCEL_ROWS
from evaluators.errors import InputError

_WIDE_COLUMNS = ("question", "reference", "prediction", "prediction_b", "reasoning", "context", "messages")


def write_jsonl(path: Path, table: ExportTable) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for record in table.records:
            file.write(format_json_line({column: record.get(column) for column in table.header}))


def write_csv(path: Path, table: ExportTable) -> None:
    # Without the byte-order mark, Excel reads the file in the machine's legacy encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.header)
        for values in _iter_rows(table):
            writer.writerow(escape_formula(value) if isinstance(value, str) else as_text(value) for value in values)


def write_xlsx(path: Path, table: ExportTable) -> None:
    try:
        _write_workbook(path, table)
    except FileCreateError as error:
        raise OSError(*error.args) from error


def _write_workbook(path: Path, table: ExportTable) -> None:
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.freeze_panes(1, 0)
        text_writer = _TextWriter(workbook)
        for column_index, column in enumerate(table.header):
            worksheet.set_column(column_index, column_index, 45 if column in _WIDE_COLUMNS else 12)
            worksheet.write_string(0, column_index, column, workbook.add_format({"bold": True}))
        row_index = 0
        for row_index, values in enumerate(_iter_rows(table), 1):
            if row_index == MAX_EXCEL_ROWS:
                raise InputError("export.too_many_rows")
            for column_index, value in enumerate(values):
                if type(value) in (int, float):
                    worksheet.write_number(row_index, column_index, value)
                elif text := as_text(value):
                    text_writer.write_text(worksheet, row_index, column_index, text)
        worksheet.autofilter(0, 0, row_index, len(table.header) - 1)


def _iter_rows(table: ExportTable) -> Iterator[Iterator[object]]:
    for record in table.records:
        yield map((record | {"reference": encode_reference_cell(record.get("reference"))}).get, table.header)


class _TextWriter:
    """Writes text cells. What exceeds Excel's limit goes to the overflow sheet, once for each distinct text."""

    def __init__(self, workbook: Any) -> None:
        self._workbook = workbook
        self._written_keys: set[str] = set()
        self._overflow_row = 0

    def write_text(self, worksheet: Any, row: int, column: int, text: str) -> None:
        cell, key, parts = split_long_text(text)
        # `write` would convert "=1+1" to a formula and a URL to a hyperlink.
        worksheet.write_string(row, column, cell)
        if not parts or key in self._written_keys:
            return
        if not self._written_keys:
            self._workbook.add_worksheet(OVERFLOW_SHEET).write_row(0, 0, OVERFLOW_HEADER)
        self._written_keys.add(key)
        overflow = self._workbook.get_worksheet_by_name(OVERFLOW_SHEET)
        for number, part in enumerate(parts, 1):
            self._overflow_row += 1
            overflow.write_row(self._overflow_row, 0, (key, number, len(parts)))
            overflow.write_string(self._overflow_row, OVERFLOW_HEADER.index("text"), part)
