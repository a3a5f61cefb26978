"""Record which cases a generation saved to which dataset, so that saving again can replace an edited pair."""

from sqlite_utils import Database


def remember_saved_pairs(db: Database) -> None:
    db.execute("""create table saved_pairs (
        generation_id integer not null references generations on delete cascade,
        dataset_id integer not null references datasets on delete cascade,
        case_id text not null,
        primary key (generation_id, dataset_id, case_id)
    ) without rowid""")
