"""Add the tables in which a passage or a prompt is stored once, however many answers and traces hold it."""

from sqlite_utils import Database


def share_long_texts(db: Database) -> None:
    db.execute("create table texts (id integer primary key, digest blob not null unique, text text not null)")
    db.execute("""create table text_uses (
        run_id integer not null references runs on delete cascade,
        text_id integer not null,
        primary key (run_id, text_id)
    ) without rowid""")
