"""The write-ahead log stays small, and no connection can commit during a checkpoint."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from storage.store import Store

CHECKPOINT_BYTES = 2**18


@pytest.fixture
def store(isolated, monkeypatch):
    monkeypatch.setattr("storage.store.CHECKPOINT_BYTES", CHECKPOINT_BYTES)
    with closing(Store(Path("gradebot.db"))) as open_store:
        yield open_store


def insert_person(db):
    db.execute("insert into people values (hex(randomblob(8)), ?)", ["x" * 20_000])


def can_write():
    with closing(sqlite3.connect("gradebot.db", timeout=0)) as connection:
        try:
            connection.execute("begin immediate")
        except sqlite3.OperationalError:
            return False
    return True


@pytest.mark.parametrize("method", ["write", "write_inline"])
async def test_checkpoints_bound_the_log_and_exclude_writers(store, monkeypatch, method):
    checkpoint, was_writable = store._checkpoint, []

    def probe_and_checkpoint():
        was_writable.append(can_write())
        checkpoint()

    monkeypatch.setattr(store, "_checkpoint", probe_and_checkpoint)
    for _ in range(100):
        await getattr(store, method)(insert_person)
    assert 5 < len(was_writable) < 50
    assert not any(was_writable)
    assert Path("gradebot.db-wal").stat().st_size < 2 * CHECKPOINT_BYTES
    assert await store.read(lambda db: db.table("people").count) == 100
    assert await store.write(lambda db: db.execute("pragma wal_autocheckpoint").fetchone()) == (0,)
