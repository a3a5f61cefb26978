"""Async access to the SQLite database."""

import asyncio
import math
import secrets
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Concatenate

from filelock import FileLock, Timeout
from sqlite_utils import Database

from evaluators.errors import SinkError
from storage.connection import SealingConnection, create_private_file, restrict_permissions
from storage.migrations import migrations

# Long enough for another process to store a large upload.
BUSY_TIMEOUT_SECONDS = 60
CHECKPOINT_BYTES = 32 * 2**20
# The first releases without the race in which a commit during a checkpoint loses pages: sqlite.org/wal.html#walresetbug
_WAL_RESET_FIX = (3, 51, 3)
_WAL_RESET_BACKPORTS = {(3, 50): 7, (3, 44): 6}


type Transaction[**P, T] = Callable[Concatenate[Database, P], T]


class StorageError(SinkError):
    """The database cannot be used. The message is the cause."""


class NewerDatabaseError(StorageError):
    pass


class OlderServerRunningError(StorageError):
    pass


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def find_buggy_sqlite_version() -> str | None:
    major, minor, patch = version = sqlite3.sqlite_version_info
    is_fixed = version >= _WAL_RESET_FIX or patch >= _WAL_RESET_BACKPORTS.get((major, minor), math.inf)
    return None if is_fixed else ".".join(map(str, version))


def require_known_migrations(db: Database) -> None:
    # A name is pending in an empty database exactly when this version knows it.
    known = {migration.name for migration in migrations.pending(Database(memory=True, execute_plugins=False))}
    if any(applied.name not in known for applied in migrations.applied(db)):
        raise NewerDatabaseError


def get_database_lock(database: Path, name: str, timeout: float) -> FileLock:
    """Return the inter-process lock `name`. The OS releases it if its holder is killed."""
    return FileLock(Path(f"{database}-locks") / name, timeout=timeout, thread_local=False)


def is_database_open(database: Path) -> bool:
    """Return whether any process has the database open, and remove stale lock files.

    The caller must hold the "schema" lock, so that no process opens the database meanwhile.
    """
    is_open = False
    for path in Path(f"{database}-locks").glob("open-*"):
        try:
            # A lock that can be taken was left by a process that was killed.
            with get_database_lock(database, path.name, timeout=0):
                pass
            path.unlink(missing_ok=True)
        except Timeout:
            is_open = True
    return is_open


class Store:
    """The database, with async methods that run queries and changes in transactions.

    Writes run one at a time on one thread. Reads have their own threads, so a form opens while an upload is being
    stored.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._local = threading.local()
        self._connections: list[Database] = []
        self._write_lock = asyncio.Lock()
        self._wal_path = Path(f"{self.path}-wal")
        self._writer = ThreadPoolExecutor(1, "db-write")
        self._readers = ThreadPoolExecutor(3, "db-read")
        self._open_lock = self.get_lock(f"open-{secrets.token_hex(8)}", timeout=0)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.get_lock("schema", BUSY_TIMEOUT_SECONDS):
                create_private_file(self.path)
                restrict_permissions(self.path)
                self._inline_db = db = self._connect()
                require_known_migrations(db)
                db.execute("pragma page_size = 8192")
                db.enable_wal()
                self._migrate(db)
                self._open_lock.acquire()
            # The event loop's own connection never waits, for a lock or for the disk.
            db.execute("pragma busy_timeout = 0")
        except (OSError, sqlite3.Error) as error:
            raise StorageError(str(error)) from error

    async def read[**P, T](self, query: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run_in_executor(self._readers, "begin", lambda db: query(db, *args, **kwargs))

    async def write[**P, T](self, change: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        # A deferred transaction that reads first fails at once, without waiting, if another process wrote meanwhile.
        async with self._write_lock:
            value = await self._run_in_executor(self._writer, "begin immediate", lambda db: change(db, *args, **kwargs))
            await self._checkpoint_if_due()
        return value

    def read_inline[**P, T](self, query: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a small query, such as a lookup by key, directly on the event loop.

        No writer blocks a read, and handing it to a thread would cost ten times as much.
        """
        try:
            return query(self._inline_db, *args, **kwargs)
        except sqlite3.Error as error:
            raise StorageError(str(error)) from error

    async def write_inline(self, change: Callable[[Database], None]) -> None:
        """Write a row or two directly on the event loop, or on the writer thread if the database is locked.

        A thread has to reacquire the GIL after every statement, which takes 10 ms per write when the loop is busy.
        """
        try:
            async with self._write_lock:
                _run_transaction(self._inline_db, "begin immediate", change)
                await self._checkpoint_if_due()
        except StorageError:
            await self.write(change)

    async def erase[**P, T](self, delete: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a deletion as `write` does, then truncate the write-ahead log, which still holds the deleted data."""
        value = await self.write(delete, *args, **kwargs)
        async with self._write_lock:
            await asyncio.get_running_loop().run_in_executor(self._writer, self._truncate_wal)
        return value

    def get_lock(self, name: str, timeout: float) -> FileLock:
        return get_database_lock(self.path, name, timeout)

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        for db in self._connections:
            db.close()
        self._open_lock.release()
        Path(self._open_lock.lock_file).unlink(missing_ok=True)

    def _migrate(self, db: Database) -> None:
        """Apply pending migrations after backing up the database. Refuse while a server is using it."""
        applied = migrations.applied(db)
        if not applied or not migrations.pending(db):
            migrations.apply(db)
            return
        try:
            with self.get_lock("server", timeout=0):
                backup_path = Path(f"{self.path}.before-upgrade-{len(applied)}")
                partial_path = Path(f"{backup_path}.partial")
                partial_path.unlink(missing_ok=True)
                create_private_file(partial_path)
                db.execute("vacuum into ?", [str(partial_path)])
                partial_path.replace(backup_path)
                with db.atomic():
                    migrations.apply(db)
        except Timeout:
            raise OlderServerRunningError from None

    async def _run_in_executor[T](self, executor: ThreadPoolExecutor, begin_sql: str, body: Transaction[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            executor, lambda: _run_transaction(self._get_thread_connection(), begin_sql, body)
        )

    async def _checkpoint_if_due(self) -> None:
        """Checkpoint a write-ahead log of over `CHECKPOINT_BYTES`. After a failure, the next write tries again."""
        with suppress(OSError, StorageError):
            if self._wal_path.stat().st_size > CHECKPOINT_BYTES:
                await self._run_in_executor(self._writer, "begin immediate", lambda _: self._checkpoint())

    def _checkpoint(self) -> None:
        """Checkpoint on a second connection, while the caller's transaction holds the write lock.

        The lock keeps every process from committing meanwhile, which is what the WAL-reset bug needs. SQLite's
        automatic checkpoint takes no write lock, so it is off.
        """
        with closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
            connection.execute("pragma wal_checkpoint(passive)").fetchall()

    def _truncate_wal(self) -> None:
        """Empty the write-ahead log. This mode of checkpoint takes the write lock itself."""
        with suppress(sqlite3.Error):
            self._get_thread_connection().conn.execute("pragma wal_checkpoint(truncate)").fetchall()

    def _get_thread_connection(self) -> Database:
        if not hasattr(self._local, "db"):
            self._local.db = self._connect()
        db: Database = self._local.db
        return db

    def _connect(self) -> Database:
        connection = sqlite3.connect(
            self.path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False, factory=SealingConnection
        )
        db = Database(connection, execute_plugins=False)
        db.execute("pragma foreign_keys = on")
        # Without this, deleted text stays in the file's free pages.
        db.execute("pragma secure_delete = on")
        # In WAL mode this survives a killed process. A power failure can lose the last commits, but corrupts nothing.
        db.execute("pragma synchronous = normal")
        db.execute("pragma wal_autocheckpoint = 0")
        # Shrinks the log's file once it has been checkpointed, so that its size tells when the next checkpoint is due.
        db.execute(f"pragma journal_size_limit = {CHECKPOINT_BYTES}")
        self._connections.append(db)
        return db


def _run_transaction[T](db: Database, begin_sql: str, body: Transaction[[], T]) -> T:
    try:
        db.conn.execute(begin_sql)
        try:
            value = body(db)
            db.commit()
        finally:
            db.rollback()
    except sqlite3.Error as error:
        raise StorageError(str(error)) from error
    return value
