"""The messages that jobs have sent or attempted, and the run or row that each displays."""

import secrets
import time
from dataclasses import astuple, dataclass

from sqlite_utils import Database


@dataclass(frozen=True)
class OutboxEntry:
    marker: str
    # The time of the first attempt, or None if this is the first.
    tried_at: float | None = None
    ts: str | None = None


@dataclass(frozen=True)
class TrackedMessage:
    """A message with a run's summary, or with one `row`. `view_state` is the JSON needed to render it again."""

    channel: str
    ts: str
    thread_ts: str
    run_id: int
    row: int | None
    view_state: str


def begin_delivery(db: Database, job_id: int, step: str) -> OutboxEntry:
    """Record that the message of `step` is about to be sent, or return the entry of an earlier attempt."""
    query = "select marker, tried_at, ts from outbox where job_id = ? and step = ?"
    if row := db.execute(query, [job_id, step]).fetchone():
        return OutboxEntry(*row)
    entry = OutboxEntry(secrets.token_hex(8))
    db.execute("insert into outbox values (?, ?, ?, ?, null)", [job_id, step, entry.marker, time.time()])
    return entry


def mark_delivered(db: Database, job_id: int, step: str, ts: str) -> None:
    db.execute("update outbox set ts = ? where job_id = ? and step = ?", [ts, job_id, step])


def track_message(db: Database, message: TrackedMessage) -> None:
    db.execute("insert or replace into shown values (?, ?, ?, ?, ?, ?)", astuple(message))


def find_tracked_message(db: Database, channel: str, ts: str) -> TrackedMessage | None:
    row = db.execute("select * from shown where channel = ? and ts = ?", [channel, ts]).fetchone()
    return TrackedMessage(*row) if row else None


def list_run_messages(db: Database, run_id: int) -> list[TrackedMessage]:
    return [TrackedMessage(*row) for row in db.execute("select * from shown where run_id = ? order by ts", [run_id])]


def list_tracked_in_thread(db: Database, channel: str, thread_ts: str) -> list[TrackedMessage]:
    """Return the thread's messages that show a run or a row, oldest first."""
    query = "select * from shown where channel = ? and thread_ts = ? order by ts"
    return [TrackedMessage(*row) for row in db.execute(query, [channel, thread_ts])]
