"""Add a case's turn and JSON columns, an answer's chat and first token, and the turn that a result names."""

from sqlite_utils import Database


def store_conversations(db: Database) -> None:
    db.execute("alter table cases add column turn text")
    db.execute("alter table cases add column json_columns text")
    db.execute("create index cases_in_turns on cases (version_id, json_extract(turn, '$[0]')) where turn is not null")
    db.execute("alter table answers add column first_token_seconds real")
    db.execute("alter table answers add column chat text")
    db.execute("alter table results add column turn integer")
