"""A durable queue of Slack requests, from receipt until they are handled."""

import asyncio
import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from storage.connection import SealingConnection, create_private_file
from storage.store import StorageError

log = logging.getLogger(__name__)

REQUEST_COLUMNS = "id integer primary key, workspace text, body text"


def get_inbox_path(database: Path) -> Path:
    return Path(f"{database}-inbox")


class PendingRequests:
    """Received requests that are not yet jobs, in a small SQLite file beside the database.

    The database has one writer at a time, and a large upload can hold its lock for longer than Slack's acknowledgement
    timeout. Only the server opens this file.
    """

    def __init__(self, database: Path) -> None:
        self._path = get_inbox_path(database)
        try:
            try:
                self._open()
            except sqlite3.OperationalError:
                # A disk or permission error does not mean that the file is corrupt.
                raise
            except sqlite3.DatabaseError as corruption:
                log.error("%s is corrupt (%s), and is replaced by an empty one", self._path, corruption)
                self._db.close()
                self._path.unlink()
                self._open()
        except (OSError, sqlite3.Error) as error:
            raise StorageError(str(error)) from error
        self._executor = ThreadPoolExecutor(1, "db-inbox")

    async def add_request(self, workspace: str, body: str) -> int:
        rows = await self._execute("insert into requests (workspace, body) values (?, ?) returning id", workspace, body)
        return int(rows[0][0])

    async def remove_request(self, request_id: int) -> None:
        await self._execute("delete from requests where id = ?", request_id)

    async def list_requests(self, workspace: str) -> list[tuple[int, str]]:
        """Return each request's id and body, oldest first."""
        return await self._execute("select id, body from requests where workspace = ? order by id", workspace)

    def close(self) -> None:
        self._executor.shutdown()
        self._db.close()

    def _open(self) -> None:
        create_private_file(self._path)
        self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False, factory=SealingConnection)
        # A write-ahead log would keep the text of requests that have been removed.
        self._db.execute("pragma journal_mode = delete")
        self._db.execute("pragma secure_delete = on")
        # Without syncing, the file survives a killed process, and a write never waits behind a large one to the same
        # disk. A power failure can corrupt the file.
        self._db.execute("pragma synchronous = off")
        self._db.execute(f"create table if not exists requests ({REQUEST_COLUMNS})")
        if (check_result := self._db.execute("pragma quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(check_result)

    async def _execute(self, sql: str, *values: object) -> list[Any]:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._executor, lambda: self._db.execute(sql, values).fetchall())
        except sqlite3.Error as error:
            raise StorageError(str(error)) from error
