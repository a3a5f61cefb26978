"""Back up and restore the database through SQLite, so that each copy is consistent."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from storage.connection import create_private_file
from storage.inbox import REQUEST_COLUMNS, get_inbox_path
from storage.migrations import migrations
from storage.store import StorageError, require_known_migrations

log = logging.getLogger(__name__)

# How many ids a restore skips when it cannot read the replaced database to see which were used.
FALLBACK_ID_GAP = 100_000
# The table of a backup that holds the inbox's requests, so that a backup is one file.
_INBOX_TABLE = "backup_inbox"


def create_backup(database: Path, target: Path) -> None:
    """Copy the database and its inbox to `target`."""
    # The inbox is read first. A request that becomes a job meanwhile is then in both, and is safe to repeat.
    copy_database(database, target, _read_inbox(get_inbox_path(database)))


def copy_database(source: Path, target: Path, requests: Sequence[Any] | None = None) -> None:
    """Copy a database, with mode 0600. The target file appears only once the copy is complete."""
    partial = target.with_name(f"{target.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        create_private_file(partial)
        with _connect(source) as db:
            db.execute("vacuum into ?", [str(partial)])
        if requests is not None:
            _write_requests(partial, _INBOX_TABLE, requests)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def extract_inbox(restored: Path) -> None:
    """Move a backup's requests from its copy `restored` to that file's inbox. An older backup gets no inbox."""
    inbox = get_inbox_path(restored)
    inbox.unlink(missing_ok=True)
    with _connect(restored) as db:
        if db.execute("select 1 from sqlite_master where name = ?", [_INBOX_TABLE]).fetchone():
            create_private_file(inbox)
            _write_requests(inbox, "requests", db.execute(f"select * from {_INBOX_TABLE}").fetchall())
            db.execute("pragma secure_delete = on")
            db.execute(f"drop table {_INBOX_TABLE}")


@contextmanager
def _connect(path: Path, is_read_only: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection that commits and closes on exit. SQLite's errors become `StorageError`."""
    database = f"{path.resolve().as_uri()}?mode=ro" if is_read_only else path
    try:
        with closing(sqlite3.connect(database, uri=is_read_only)) as db, db:
            yield db
    except sqlite3.Error as error:
        raise StorageError(str(error)) from error


def _read_inbox(inbox: Path) -> list[Any]:
    if not inbox.exists():
        return []
    try:
        with closing(sqlite3.connect(inbox)) as db:
            has_table = db.execute("select 1 from sqlite_master where name = 'requests'").fetchone()
            return db.execute("select id, workspace, body from requests").fetchall() if has_table else []
    except sqlite3.OperationalError as error:
        raise StorageError(f"{inbox}: {error}") from error
    except sqlite3.DatabaseError as error:
        log.warning("%s is corrupt (%s), so the backup has no pending requests", inbox, error)
        return []


def _write_requests(path: Path, table: str, requests: Sequence[Any]) -> None:
    with _connect(path) as db:
        db.execute(f"drop table if exists {table}")
        db.execute(f"create table {table} ({REQUEST_COLUMNS})")
        db.executemany(f"insert into {table} values (?, ?, ?)", requests)


def validate_database(path: Path) -> None:
    """Raise `StorageError` unless `path` is an intact Gradebot database that this version can open."""
    with _connect(path, is_read_only=True) as connection:
        db = Database(connection, execute_plugins=False)
        if (check_result := db.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
            raise StorageError(check_result)
        require_known_migrations(db)
        if not migrations.applied(db):
            raise StorageError("no such table: runs")


def skip_used_ids(restored: Path, replaced: Path) -> None:
    """Advance the restored database's id counters past the ids that the replaced database used.

    Buttons in Slack carry ids, so an id that was assigned after the backup must not be reused for something else.
    """
    replaced_ids = None
    with suppress(StorageError), _connect(replaced, is_read_only=True) as db:
        replaced_ids = dict(db.execute("select name, seq from sqlite_sequence"))
    with _connect(restored) as db:
        restored_ids = dict(db.execute("select name, seq from sqlite_sequence").fetchall())
        tables = [name for (name,) in db.execute("select name from sqlite_master where sql like '%autoincrement%'")]
        db.execute("delete from sqlite_sequence")
        for name in tables:
            last_id = restored_ids.get(name, 0)
            last_id = last_id + FALLBACK_ID_GAP if replaced_ids is None else max(last_id, replaced_ids.get(name, 0))
            db.execute("insert into sqlite_sequence values (?, ?)", [name, last_id])
