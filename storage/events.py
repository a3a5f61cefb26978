"""Events: rows that tell the server what changed, whichever process changed it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from sqlite_utils import Database

from storage.jobs import find_unapproved_job

type EventKind = Literal[
    # The run ended, and its verdict is stored if it gets one.
    "run_finished",
    "verdict_changed",
    "baseline_accepted",
    # The file that the run graded was saved to a dataset.
    "dataset_named",
    # The save that named the run's dataset was undone.
    "dataset_unnamed",
    # A review of `row` was submitted, edited or withdrawn, and has yet to be propagated to the verdicts.
    "review_changed",
    "review_propagated",
    # `payload` is the schedule's id.
    "schedule_changed",
    # `payload` is a `DueReports` as JSON.
    "report_due",
]


class Event(NamedTuple):
    kind: EventKind
    run_id: int | None = None
    row: int | None = None
    payload: str = ""


def add_event(db: Database, event: Event) -> None:
    """Store `event` in place of an equal one. Skip it if its only use is to update messages, and there are none.

    These two rules bound the table when no server consumes it.
    """
    if event.kind == "schedule_changed":
        is_needed = db.table("schedule_messages").count_where("schedule_id = ?", [int(event.payload)]) > 0
    else:
        query = "select 1 from shown where run_id = ?"
        is_needed = event.kind in ("review_changed", "report_due") or db.execute(query, [event.run_id]).fetchone()
    if is_needed or (event.kind == "run_finished" and find_unapproved_job(db, event.run_id or 0)):
        delete_equal_event(db, event)
        # A run that was deleted meanwhile gets no event.
        db.execute(
            """insert into events (kind, run_id, row, payload)
            select ?1, ?2, ?3, ?4 where ?2 is null or ?2 in (select id from runs)""",
            event,
        )


def apply_with_event[T](db: Database, event: Event, change: Callable[[Database], T]) -> T:
    """Return the result of `change`, and store `event` unless that is False."""
    if (value := change(db)) is not False:
        add_event(db, event)
    return value


def add_version_events(db: Database, kind: EventKind, version_id: int) -> None:
    for (run_id,) in db.execute("select id from runs where version_id = ?", [version_id]).fetchall():
        add_event(db, Event(kind, run_id))


def list_events(db: Database) -> dict[int, Event]:
    """Return the events by id, oldest first."""
    query = "select id, kind, run_id, row, payload from events order by id"
    return {event_id: Event(*fields) for event_id, *fields in db.execute(query)}


def delete_events(db: Database, event_ids: list[int]) -> None:
    db.conn.executemany("delete from events where id = ?", zip(event_ids, strict=True))


def delete_equal_event(db: Database, event: Event) -> None:
    db.execute("delete from events where kind = ? and run_id is ? and row is ? and payload = ?", event)


def build_review_events(db: Database, review_id: int | None) -> list[Event]:
    """Return a `review_changed` event for each row of the review's run that has the reviewed case."""
    query = """select runs.id, row from reviews join runs on runs.id = reviews.run_id
        join cases on cases.version_id = runs.version_id and cases.fingerprint = reviews.fingerprint
        join answers on answers.run_id = runs.id and answers.position = cases.position where reviews.id = ?"""
    return [Event("review_changed", run_id, row) for run_id, row in db.execute(query, [review_id])]
