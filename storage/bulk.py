"""Insert one row by its column names, or many rows by columns."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

from sqlite_utils import Database

ROWS_PER_STATEMENT = 500


def insert_row(db: Database, table: str, row: dict[str, Any]) -> int:
    return db.execute(f"insert into {table} ({', '.join(row)}) values (:{', :'.join(row)})", row).lastrowid or 0


def insert_columns(db: Database, insert_clause: str, constants: Sequence[object], *columns: Iterable[object]) -> None:
    """Insert rows that consist of `constants` followed by one value from each of `columns`.

    `executemany` reacquires the GIL for every row, whereas one long statement lets other threads run.
    """
    for chunk in zip(*(batched(column, ROWS_PER_STATEMENT, strict=False) for column in columns), strict=False):
        row_count = len(chunk[0])
        # Most columns are null in every row, and binding parameters dominates the cost.
        populated = {i: cells for i, cells in enumerate(chunk) if cells[0] is not None or cells.count(None) < row_count}
        parameters = [*constants, *[None] * (row_count * len(populated))]
        for index, cells in enumerate(populated.values(), len(constants)):
            parameters[index :: len(populated)] = cells
        placeholders = ",".join(["?" if index in populated else "null" for index in range(len(chunk))])
        values = ",".join([f"({placeholders})"] * row_count)
        db.conn.execute(f"{insert_clause} select {'?,' * len(constants)} * from (values {values})", parameters)
