import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from sqlite_utils import Database

from bot.operations.operating.maintenance import back_up_database, restore_database
from storage import backup
from storage.inbox import PendingRequests
from storage.migrations import migrations
from storage.store import Store

DATABASE, BACKUP = Path("gradebot.db"), Path("backup.db")


@pytest.fixture(autouse=True)
def permissive_umask():
    previous = os.umask(0)
    yield
    os.umask(previous)


def get_modes():
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().glob("*.db*") if path.is_file()}


async def add_request(body):
    with closing(PendingRequests(DATABASE)) as inbox:
        await inbox.add_request("T1", body)


async def list_requests():
    with closing(PendingRequests(DATABASE)) as inbox:
        return [body for _, body in await inbox.list_requests("T1")]


async def test_files_are_private_from_their_creation(monkeypatch):
    # Without chmod, a file can be 0600 only if it was created so.
    monkeypatch.setattr(Path, "chmod", lambda *_: None)
    with closing(Store(DATABASE)):
        await add_request("{}")
        back_up_database(DATABASE, BACKUP)
        names = ["backup.db", *(f"gradebot.db{suffix}" for suffix in ("", "-wal", "-shm", "-inbox"))]
        assert get_modes() == dict.fromkeys(names, 0o600)
    restore_database(DATABASE, BACKUP)
    assert set(get_modes().values()) == {0o600}


def test_an_upgrade_makes_a_world_readable_database_and_its_copy_private():
    with closing(sqlite3.connect(DATABASE)) as connection:
        db = Database(connection)
        migrations.apply(db, stop_before="compare_every_check")
    Store(DATABASE).close()
    assert get_modes() == {"gradebot.db": 0o600, "gradebot.db.before-upgrade-1": 0o600}


def test_a_mode_that_admits_only_a_group_is_kept():
    Store(DATABASE).close()
    DATABASE.chmod(0o660)
    Store(DATABASE).close()
    assert get_modes() == {"gradebot.db": 0o660}


def test_restore_makes_both_databases_private():
    Store(DATABASE).close()
    back_up_database(DATABASE, BACKUP)
    for path in (DATABASE, BACKUP):
        path.chmod(0o644)
    replaced_path = restore_database(DATABASE, BACKUP)
    assert (get_modes()["gradebot.db"], get_modes()[replaced_path.name]) == (0o600, 0o600)


async def test_restore_recovers_the_inbox_and_keeps_a_copy_of_the_replaced_one():
    Store(DATABASE).close()
    await add_request("before")
    back_up_database(DATABASE, BACKUP)
    await add_request("after")
    replaced_path = restore_database(DATABASE, BACKUP)
    assert await list_requests() == ["before"]
    assert b"after" in Path(f"{replaced_path}-inbox").read_bytes()
    with closing(sqlite3.connect(DATABASE)) as connection:
        assert "backup_inbox" not in Database(connection).table_names()


async def test_a_backup_without_an_inbox_restores_and_leaves_the_inbox():
    Store(DATABASE).close()
    backup.copy_database(DATABASE, BACKUP)
    await add_request("pending")
    restore_database(DATABASE, BACKUP)
    assert await list_requests() == ["pending"]


async def test_a_corrupt_inbox_does_not_prevent_a_backup():
    Store(DATABASE).close()
    Path("gradebot.db-inbox").write_bytes(b"damaged" * 200)
    back_up_database(DATABASE, BACKUP)
    restore_database(DATABASE, BACKUP)
    assert await list_requests() == []
