"""Add `new_question` to a stale case's renewal. It is null if the question is unchanged."""

from sqlite_utils import Database


def store_reworded_questions(db: Database) -> None:
    db.execute("alter table stale_cases add column new_question text")
