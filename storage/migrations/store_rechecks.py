"""Store the results of rechecked cases, so that a restart does not rerun them."""

from sqlite_utils import Database


def store_rechecks(db: Database) -> None:
    db.execute("""create table rechecks (
        id integer primary key,
        run_id integer not null references runs (id) on delete cascade,
        kind text not null,
        case_id text not null,
        verdicts text not null
    )""")
    db.execute("create index rechecks_of_runs on rechecks (run_id)")
    db.execute("alter table runs add column rechecks_cancelled integer")
