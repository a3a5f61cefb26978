"""The connection class for all writes, and the database files' permissions."""

import glob
import logging
import sqlite3
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from evaluators.redaction import seal_parameters

log = logging.getLogger(__name__)

PRIVATE_MODE = 0o600


class SealingConnection(sqlite3.Connection):
    """Seals the secrets in every statement's parameters, so that no table, present or future, can store one."""

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return super().execute(sql, seal_parameters(parameters))

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> sqlite3.Cursor:
        return super().executemany(sql, map(seal_parameters, parameters))


def create_private_file(path: Path) -> None:
    """Create an empty file with mode 0600, unless `path` exists. SQLite gives its WAL and journal the same mode."""
    # Opening and closing an existing database would release this process's POSIX locks on it.
    with suppress(FileExistsError):
        path.touch(PRIVATE_MODE, exist_ok=False)


def restrict_permissions(database: Path) -> None:
    """Set mode 0600 on each of the database's files that every user can access.

    A file that only its group can access is left as it is, since an operator has chosen that mode.
    """
    suffixes = ("", "-wal", "-shm", "-inbox*", ".before-*")
    for path in (path for suffix in suffixes for path in database.parent.glob(glob.escape(database.name) + suffix)):
        try:
            if path.is_file() and path.stat().st_mode & stat.S_IRWXO:
                path.chmod(PRIVATE_MODE)
        except FileNotFoundError:
            continue
        except OSError as error:
            log.warning("%s is accessible to every user, and chmod 600 failed: %s", path, error.strerror)
