"""Store where each schedule's message is, why its last slot failed, and which shares exist only for a schedule."""

from sqlite_utils import Database


def track_schedules(db: Database) -> None:
    # There is no foreign key, since a message is re-rendered once after its schedule has been deleted.
    db.execute("""create table schedule_messages (
        schedule_id integer not null,
        channel text not null, ts text not null,
        suite text, language text not null,
        primary key (channel, ts)
    )""")
    db.execute("alter table schedules add column failure text")
    # The reason for an existing share is unknown, so it counts as explicit.
    db.execute("alter table shares add column for_schedule integer not null default 0")
    db.execute("alter table suites add column is_dataset_deleted integer not null default 0")
