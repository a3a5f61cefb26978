"""Add each case's own assertions."""

from sqlite_utils import Database


def store_assertions(db: Database) -> None:
    db.execute("alter table cases add column assertions text")
