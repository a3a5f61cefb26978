"""Backup, restore and retention."""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import Timeout

from bot.operations.monitors import retention
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.services import describe_storage_error
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from storage import backup, connection, deletion, inbox
from storage.store import StorageError, get_database_lock, is_database_open

log = logging.getLogger(__name__)


@operation(Permission.OPERATE)
async def apply_retention(context: Context) -> None:
    await retention.apply_traffic_retention(context)
    if days := context.settings.retention_days:
        cutoff = (datetime.now(UTC) - timedelta(days=days)).isoformat(timespec="seconds")
        if deleted_count := await context.store.erase(deletion.delete_older_than, cutoff):
            log.info("Runs past their retention were deleted", extra={"runs": deleted_count})


def back_up_database(database: Path, backup_path: Path) -> None:
    if not database.is_file():
        raise InputError("backup.no_database", path=database)
    if backup_path.exists():
        raise InputError("backup.exists", path=backup_path)
    if not backup_path.parent.is_dir():
        raise InputError("cli.no_folder", folder=backup_path.parent)
    backup.create_backup(database.resolve(), backup_path)


def restore_database(database: Path, backup_path: Path) -> Path | None:
    """Replace `database` with `backup_path`. Return the path to which the previous database was moved, if any.

    The previous database is moved without being opened, since it may be corrupt.
    """
    try:
        backup.validate_database(backup_path)
    except StorageError as error:
        raise InputError("backup.unusable", path=backup_path, cause=describe_storage_error(error)) from None
    database = database.expanduser().resolve()
    if database == backup_path.resolve():
        raise InputError("backup.unusable", path=backup_path, cause=Notice("backup.is_the_database"))
    previous_path = database.with_name(f"{database.name}.before-{datetime.now(UTC):%Y%m%dT%H%M%S%f}")
    staging_path = database.with_name(f"{database.name}.restored")
    try:
        with get_database_lock(database, "server", timeout=0.5), get_database_lock(database, "schema", timeout=5):
            if is_database_open(database):
                raise InputError("backup.in_use")
            backup.copy_database(backup_path, staging_path)
            backup.skip_used_ids(staging_path, database)
            backup.extract_inbox(staging_path)
            has_inbox = inbox.get_inbox_path(staging_path).exists()
            for suffix in ("", "-wal", "-shm", *(("-inbox", "-inbox-journal") if has_inbox else ())):
                if (old_file := Path(f"{database}{suffix}")).exists():
                    # Only a file's owner can change its mode.
                    with suppress(PermissionError):
                        old_file.chmod(old_file.stat().st_mode & connection.PRIVATE_MODE)
                    old_file.rename(f"{previous_path}{suffix}")
            staging_path.rename(database)
            if has_inbox:
                inbox.get_inbox_path(staging_path).rename(inbox.get_inbox_path(database))
    except Timeout:
        raise InputError("backup.server_running") from None
    return previous_path if previous_path.exists() else None
