"""Link an experiment's runs by the id of its first run. That run may be deleted, so there is no foreign key."""

from sqlite_utils import Database


def link_experiments(db: Database) -> None:
    db.execute("alter table runs add column experiment integer")
    db.execute("create index runs_of_experiments on runs (experiment) where experiment is not null")
