"""Suites' report schedules, and the messages that display them."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from sqlite_utils import Database

from evaluators.catalogue import Notice
from storage.codec import encode_json
from storage.scope import Scope, build_visibility_condition
from storage.suites import IS_REGULAR_RUN


@dataclass(frozen=True)
class ScheduleConfig:
    """Stored as JSON, so a new field needs a default."""

    cron: str
    zone: str
    # Whether it runs the suite. If False, it summarizes the runs since its last report.
    asks: bool = True
    only_changes: bool = False
    mentions: list[str] = field(default_factory=list)
    language: str = "en"
    # Whether nobody chose `asks`, so that the schedule runs the suite as soon as that has a target.
    follows_suite: bool = False


@dataclass(frozen=True)
class SlotFailure:
    """Why a slot could not make its run. Stored as JSON, so a new field needs a default."""

    cause: Notice
    at: str
    # The suite's newest run at the time, or 0.
    after_run: int


@dataclass(frozen=True)
class Schedule:
    id: int
    suite_id: int
    suite: str
    scope: Scope
    config: ScheduleConfig
    is_paused: bool
    next_at: datetime
    reported_run: int
    reported_state: str | None
    # Set if its last slot could not make a run.
    failure: SlotFailure | None


@dataclass(frozen=True)
class ScheduleMessage:
    """A message that displays a schedule, with the fields needed to render it after a deletion or a move."""

    schedule_id: int
    channel: str
    ts: str
    suite: str | None
    language: str


_SCHEDULES = """select schedules.*, suites.name as suite,
    iif(json_valid(definition), definition ->> 'target', null) as target
    from schedules join suites on suites.id = suite_id"""


def save_schedule(
    db: Database, schedule_id: int | None, suite_id: int, scope: Scope, config: ScheduleConfig, next_at: datetime
) -> int:
    """Store a new or edited schedule and return its id. Its first report on a suite starts from the latest run."""
    record = {
        **scope.columns,
        "suite_id": suite_id,
        "terms": encode_json(config),
        "next_at": _format_timestamp(next_at),
    }
    table = db.table("schedules")
    existing = find_schedule(db, schedule_id) if schedule_id else None
    if not existing or existing.suite_id != suite_id:
        query = f"select coalesce(max(id), 1) - 1 from runs where suite_id = ? and {IS_REGULAR_RUN}"
        record |= {"reported_run": db.execute(query, [suite_id]).fetchone()[0], "failure": None}
    if not existing or (existing.suite_id, existing.scope.channel) != (suite_id, scope.channel):
        # Nothing has been reported to this channel, so any state counts as a change.
        record["reported_state"] = None
    return int((table.update(schedule_id, record) if schedule_id else table.insert(record)).last_pk or 0)


def list_schedules(db: Database, scope: Scope) -> list[Schedule]:
    """Return the schedules that report in the caller's channel, or on a suite that was made there."""
    query = (
        f"{_SCHEDULES} where {build_visibility_condition('schedules')} "
        "or (suites.channel = :channel and schedules.channel != '') order by schedules.id"
    )
    return list(map(_parse_schedule, db.query(query, scope.columns)))


def list_suite_schedules(db: Database, suite_id: int) -> list[Schedule]:
    return list(map(_parse_schedule, db.query(f"{_SCHEDULES} where suite_id = ? order by schedules.id", [suite_id])))


def find_schedule(db: Database, schedule_id: int) -> Schedule | None:
    return next(map(_parse_schedule, list(db.query(f"{_SCHEDULES} where schedules.id = ?", [schedule_id]))), None)


def advance_schedule(db: Database, schedule: Schedule, next_at: datetime) -> None:
    """Store the next slot, unless the schedule was edited meanwhile."""
    query = "update schedules set next_at = ? where id = ? and next_at = ?"
    db.execute(query, [_format_timestamp(next_at), schedule.id, _format_timestamp(schedule.next_at)])


def set_paused(db: Database, schedule_id: int, is_paused: bool, next_at: datetime) -> bool:
    """Pause or resume the schedule. Return False, and change nothing, if it was in that state already."""
    query = "update schedules set paused = ?1, next_at = ?2 where id = ?3 and paused != ?1"
    return bool(db.execute(query, [is_paused, _format_timestamp(next_at), schedule_id]).rowcount)


def mark_reported(db: Database, schedule_id: int, run_id: int, state: str | None) -> None:
    query = "update schedules set reported_run = max(reported_run, ?), reported_state = ? where id = ?"
    db.execute(query, [run_id, state, schedule_id])


def mark_unreported(db: Database, schedule_id: int, reported_run: int) -> None:
    query = "update schedules set reported_run = min(reported_run, ?), reported_state = null where id = ?"
    db.execute(query, [reported_run, schedule_id])


def delete_schedule(db: Database, schedule_id: int) -> None:
    db.execute("delete from schedules where id = ?", [schedule_id])


def set_failure(db: Database, schedule: Schedule, cause: Notice, failed_at: datetime) -> None:
    """Record why the slot made no run, unless the schedule has been given another suite meanwhile."""
    latest_run_id = db.execute("select max(id) from runs where suite_id = ?", [schedule.suite_id]).fetchone()[0]
    failure = encode_json(SlotFailure(cause, _format_timestamp(failed_at), latest_run_id or 0))
    query = "update schedules set failure = ? where id = ? and suite_id = ?"
    db.execute(query, [failure, schedule.id, schedule.suite_id])


def clear_failure(db: Database, schedule_id: int) -> None:
    db.execute("update schedules set failure = null where id = ?", [schedule_id])


def list_schedule_messages(db: Database, schedule_id: int) -> list[ScheduleMessage]:
    query = "select * from schedule_messages where schedule_id = ? order by ts"
    return [ScheduleMessage(**row) for row in db.query(query, [schedule_id])]


def save_message(db: Database, message: ScheduleMessage) -> None:
    db.execute("insert or replace into schedule_messages values (?, ?, ?, ?, ?)", astuple(message))


def delete_message(db: Database, message: ScheduleMessage) -> None:
    db.execute("delete from schedule_messages where channel = ? and ts = ?", [message.channel, message.ts])


def _format_timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds")


def _parse_schedule(row: Mapping[str, Any]) -> Schedule:
    config, failure = ScheduleConfig(**json.loads(row["terms"])), json.loads(row["failure"] or "null")
    return Schedule(
        row["id"],
        row["suite_id"],
        row["suite"],
        Scope.from_row(row),
        replace(config, asks=True) if config.follows_suite and row["target"] else config,
        bool(row["paused"]),
        datetime.fromisoformat(row["next_at"]),
        row["reported_run"],
        row["reported_state"],
        failure and SlotFailure(**failure | {"cause": Notice.from_json(failure["cause"])}),
    )
