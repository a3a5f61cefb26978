"""Record the files that were saved to each dataset. A file is the merge base of the next upload."""

from sqlite_utils import Database


def record_uploads(db: Database) -> None:
    db.execute("""create table uploads (
        id integer primary key autoincrement,
        version_id integer not null references versions on delete cascade,
        differences text not null default '{}',
        suite text,
        moves_all_suites integer not null default 0,
        save_id integer references saves on delete set null
    )""")
    db.execute("create index uploads_by_version on uploads (version_id)")
    db.execute("create index uploads_by_save on uploads (save_id)")
    # Until this migration, the version of a file's run had the file's cases unedited.
    db.execute("""insert into uploads (version_id, suite)
        select version_id, suites.name from runs
        join versions on versions.id = version_id join datasets on datasets.id = dataset_id
        left join suites on suites.id = suite_id
        where kind = 'evaluate' and datasets.name is not null and json_extract(source, '$.name') != ''
        group by version_id, suites.name order by max(runs.id)""")
