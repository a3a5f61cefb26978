"""Add FAQ entries to passages, kinds and evidence to drafts, cancellation and refusals, and `stale_cases`."""

from sqlite_utils import Database


def verify_and_renew_pairs(db: Database) -> None:
    db.execute("alter table passages add column question text")
    db.execute("alter table passages add column answer text")
    db.execute("alter table drafts add column kind text not null default 'direct'")
    db.execute("alter table drafts add column second_passage integer")
    for column in ("second_quote", "follow_up", "follow_up_reference", "evidence"):
        db.execute(f"alter table drafts add column {column} text not null default ''")
    db.execute("alter table drafts add column is_edited integer not null default 0")
    db.execute("alter table generations add column cancelled integer not null default 0")
    db.execute("alter table generations add column refusals text not null default '{}'")
    # A renewal is valid while its case has this fingerprint. `renewal` is null if the case can only be retired.
    db.execute("""create table stale_cases (
        dataset_id integer not null references datasets on delete cascade,
        case_id text not null,
        fingerprint text not null,
        basis text not null,
        renewal text,
        primary key (dataset_id, case_id)
    )""")
