"""Split `parent_id` into `copied_from`, `confirms` and `regrades`."""

from sqlite_utils import Database


def split_parent_links(db: Database) -> None:
    db.execute("drop index runs_by_parent")
    db.execute("alter table runs rename column parent_id to copied_from")
    for kind, column in {"confirm": "confirms", "regrade": "regrades"}.items():
        db.execute(f"alter table runs add column {column} integer references runs on delete cascade")
        db.execute(f"update runs set {column} = copied_from, copied_from = null where kind = ?", [kind])
    for column in ("copied_from", "confirms", "regrades"):
        db.execute(f"create index runs_by_{column} on runs ({column}) where {column} is not null")
