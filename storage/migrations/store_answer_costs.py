"""Add each answer's cost."""

from sqlite_utils import Database


def store_answer_costs(db: Database) -> None:
    db.execute("alter table answers add column cost real")
