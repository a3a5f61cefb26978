"""Columns specified by a path into another column's objects, such as `output.choices[0].text`."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evaluators.datasets.cells import parse_structure
from evaluators.datasets.tables import RecordPage

_PATH_SEGMENT = re.compile(r"[^.\[\]]+")
_INDEX = re.compile(r"-?\d{1,9}")


class NestedColumn(NamedTuple):
    name: str
    # The source columns: the path's root, or each key of a flattened object.
    parents: tuple[str, ...]

    def extract_cells(self, page: RecordPage) -> list[object]:
        if self.name.startswith(self.parents[0]):
            segments = _PATH_SEGMENT.findall(self.name.removeprefix(self.parents[0]))
            return [_resolve_path(cell, segments) for cell in page.get_column(self.parents[0])]
        keys = [parent.removeprefix(f"{self.name}.") for parent in self.parents]
        objects = (zip(keys, cells, strict=True) for cells in page.select_columns(*self.parents))
        return [{key: cell for key, cell in pairs if cell is not None} or None for pairs in objects]


def resolve_nested_columns(names: Iterable[str], header: Sequence[str]) -> list[NestedColumn]:
    """Return a column for each name that is not in the header, but is a path into a column or a parent of some."""
    columns = []
    for name in dict.fromkeys(name for name in names if name and name not in header):
        if ancestors := [column for column in header if name.startswith((f"{column}.", f"{column}["))]:
            columns.append(NestedColumn(name, (max(ancestors, key=len),)))
        elif children := [column for column in header if column.startswith(f"{name}.")]:
            columns.append(NestedColumn(name, tuple(children)))
    return columns


def add_nested_columns(page: RecordPage, columns: Sequence[NestedColumn]) -> RecordPage:
    return page._replace(cells=page.cells | {column.name: column.extract_cells(page) for column in columns})


def _resolve_path(value: object, segments: Sequence[str]) -> object:
    for segment in segments:
        match parse_structure(value):
            case dict(fields):
                value = fields.get(segment)
            case list(items) if _INDEX.fullmatch(segment) and -len(items) <= int(segment) < len(items):
                value = items[int(segment)]
            case _:
                return None
    return value
