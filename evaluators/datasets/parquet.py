"""Parquet, which needs the `parquet` extra."""

import math
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.json_records import build_table_from_entries
from evaluators.datasets.tables import Table, check_unpacked_table_size
from evaluators.errors import InputError

# A batch is decompressed whole before its size can be checked.
BATCH_ROWS = 100


def read_parquet(name: str, data: bytes) -> Table:
    if not find_spec("pyarrow"):
        raise InputError("file.needs_parquet")
    try:
        file = ParquetFile(pyarrow.BufferReader(data))
        limits.check_table_size(file.metadata.num_rows, len(file.schema_arrow))
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked_table_size(sum(row_group.total_byte_size for row_group in row_groups))
        binary_columns: dict[str, None] = {}
        table = build_table_from_entries(_read_rows(file, binary_columns))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError("file.not_parquet", name=name) from error
    notes = (
        [Notice("file.binary", names=", ".join(f"“{column}”" for column in binary_columns))] if binary_columns else []
    )
    return table._replace(notes=notes)


def _read_rows(file: Any, binary_columns: dict[str, None]) -> Iterator[dict[str, object]]:
    """Yield each row as JSON values. Columns with non-UTF-8 bytes are added to `binary_columns`."""

    def to_json_value(value: object, column: str) -> object:
        match value:
            case dict():
                return {key: to_json_value(item, column) for key, item in value.items()}
            case list() | tuple():
                return [to_json_value(item, column) for item in value]
            case float():
                # pandas stores a missing value as NaN, and whole numbers as floats once one is missing.
                return None if not math.isfinite(value) else int(value) if value.is_integer() else value
            case bytes():
                try:
                    return value.decode()
                except UnicodeError:
                    return binary_columns.setdefault(column)
            case None | str() | int():
                return value
        return str(value).removesuffix(" 00:00:00")

    byte_count = 0
    for batch in file.iter_batches(BATCH_ROWS):
        check_unpacked_table_size(byte_count := byte_count + batch.nbytes)
        # Casting through a string keeps a 32-bit 0.1 from becoming 0.10000000149.
        columns = [
            column.cast("string").cast("float64") if column.type == pyarrow.float32() else column for column in batch
        ]
        for values in zip(*(column.to_pylist() for column in columns), strict=True):
            yield {name: to_json_value(value, name) for name, value in zip(batch.schema.names, values, strict=True)}
