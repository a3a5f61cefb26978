"""The cache of model replies and embeddings, keyed by a hash of the request."""

from collections.abc import Mapping

from sqlite_utils import Database

from storage.bulk import insert_columns


def get_cache_entry(db: Database, key: str) -> bytes | None:
    row = db.conn.execute("select value from cache where key = ?", [key]).fetchone()
    return row[0] if row else None


def put_cache_entries(db: Database, run_id: int, entries: Mapping[str, bytes]) -> None:
    insert_columns(db, "insert or replace into cache (run_id, key, value)", [run_id], entries, entries.values())
