"""The messages of users and the bot in a run's Slack thread."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from sqlite_utils import Database

from storage.codec import encode_json

# The `person` of the bot's own replies. It cannot collide with a Slack id, and is also the display name.
BOT_AUTHOR = "Gradebot"


@dataclass(frozen=True)
class ThreadMessage:
    """`ts` is the message's id and its Unix time. `rows` are the row numbers that it refers to."""

    ts: str
    person: str
    text: str | None
    rows: Sequence[int] = ()
    name: str = ""

    @property
    def is_by_bot(self) -> bool:
        return self.person == BOT_AUTHOR


def save_thread_message(db: Database, run_id: int, channel: str, message: ThreadMessage, edited_ts: str) -> None:
    """Store `message`, or delete it if its text is None. The latest edit wins: events can arrive late or twice."""
    query = """insert into remarks select ?1, ?2, id, ?4, ?5, ?6, ?7 from runs where id = ?3 on conflict do update
        set text = excluded.text, rows = excluded.rows, edited_ts = excluded.edited_ts
        where text is not null and (excluded.text is null or excluded.edited_ts > edited_ts)"""
    db.execute(query, [channel, message.ts, run_id, message.person, message.text, encode_json(message.rows), edited_ts])


def list_thread_messages(db: Database, run_id: int, channel: str) -> list[ThreadMessage]:
    """Return the run's messages in `channel`, or in all channels if `channel` is empty."""
    query = """select ts, person, text, rows, coalesce(name, person) from remarks left join people on id = person
        where run_id = ? and ? in ('', channel) and text is not null order by ts"""
    cursor = db.execute(query, [run_id, channel])
    return [ThreadMessage(ts, person, text, json.loads(rows), name) for ts, person, text, rows, name in cursor]
