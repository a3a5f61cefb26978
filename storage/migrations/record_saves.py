"""Record what each save changed, so that it can be undone, and which generated pairs a person has reviewed."""

from sqlite_utils import Database


def record_saves(db: Database) -> None:
    db.execute("""create table saves (
        id integer primary key autoincrement,
        dataset_id integer not null references datasets on delete cascade,
        creator text not null,
        before_state text not null,
        after_state text not null,
        review_id integer references reviews on delete set null,
        is_undone integer not null default 0
    )""")
    db.execute("create index saves_by_dataset on saves (dataset_id)")
    db.execute("create index saves_by_review on saves (review_id)")
    for column in ("original_question", "original_reference", "reviewed_at"):
        db.execute(f"alter table drafts add column {column} text")
    # The generated text of an edited pair was not stored, so its current text is the best available.
    db.execute("""update drafts set original_question = question, original_reference = reference,
        reviewed_at = (select created_at from generations where id = generation_id)
        where flaw = 'by_person' or is_edited""")
