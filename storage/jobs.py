"""Store jobs, so that a restart does not lose them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlite_utils import Database

from storage.codec import encode_json
from storage.scope import Scope, build_visibility_condition
from storage.store import get_timestamp


@dataclass(frozen=True)
class StoredJob:
    id: int
    kind: str
    scope: Scope
    state: str
    turn: int


def add_job(db: Database, scope: Scope, kind: str, key: str, state: str, pending: bool) -> StoredJob | None:
    """Store a new job and return it. Return None if a job with this key already exists."""
    cursor = db.execute(
        """insert or ignore into jobs (key, kind, workspace, channel, creator, state, pending, created_at)
        values (:key, :kind, :workspace, :channel, :creator, :state, :pending, :now)""",
        {"key": key, "kind": kind, "state": state, "pending": pending, "now": get_timestamp(), **scope.columns},
    )
    return StoredJob(cursor.lastrowid or 0, kind, scope, state, 0) if cursor.rowcount else None


def list_pending_jobs(db: Database, workspace: str | None) -> list[StoredJob]:
    """Return the pending jobs of `workspace` and of the operator, or all if `workspace` is None."""
    query = "select * from jobs where pending and (?1 is null or workspace in (?1, '')) order by id"
    return list(map(_parse_job, db.query(query, [workspace])))


def add_exclusive_job(db: Database, scope: Scope, kind: str, group: str, key: str, state: str) -> StoredJob | bool:
    """Store a pending job under the key `group + key`, and return it.

    Store nothing and return True if that job already exists, or False if another job of `group` is pending.
    """
    if db.execute("select 1 from jobs where key = ?", [group + key]).fetchone():
        return True
    is_busy = db.execute("select 1 from jobs where pending and instr(key, ?) = 1", [group]).fetchone()
    return not is_busy and (add_job(db, scope, kind, group + key, state, True) or True)


def save_job(db: Database, job_id: int, state: str, pending: bool) -> None:
    db.execute("update jobs set state = ?, pending = ? where id = ?", [state, pending, job_id])


def restart_job(db: Database, scope: Scope, job_id: int, turn: int, changes: Mapping[str, object]) -> StoredJob | None:
    """Make a job pending again with changes to its state, and return it.

    Return None if the job is no longer on this turn, or the caller neither created it nor can see it.
    """
    cursor = db.execute(
        f"""update jobs set pending = 1, turn = turn + 1, state = json_patch(state, :changes)
        where id = :id and turn = :turn and (creator = :creator or {build_visibility_condition("jobs")})""",
        {"id": job_id, "turn": turn, "changes": encode_json(changes), **scope.columns},
    )
    return _parse_job(db.table("jobs").get(job_id)) if cursor.rowcount else None


def find_unapproved_job(db: Database, run_id: int) -> StoredJob | None:
    """Return the job that still asks for approval of the run, if the run and the rest of its experiment have ended."""
    query = """select jobs.* from runs join runs as first on first.id = coalesce(runs.experiment, runs.id)
        join jobs on jobs.id = first.job_id
        where runs.id = ? and jobs.kind = 'evaluate' and not pending and not state ->> 'approved' and not exists (
            select 1 from runs as other where (other.id = first.id or other.experiment = first.id)
                and other.status in ('waiting', 'running', 'cancelling'))"""
    return next(map(_parse_job, list(db.query(query, [run_id]))), None)


def get_turn(db: Database, job_id: int) -> int | None:
    row = db.execute("select turn from jobs where id = ?", [job_id]).fetchone()
    return row[0] if row else None


def find_job_id(db: Database, key: str) -> int | None:
    row = db.execute("select id from jobs where key = ?", [key]).fetchone()
    return row[0] if row else None


def _parse_job(row: Mapping[str, Any]) -> StoredJob:
    return StoredJob(row["id"], row["kind"], Scope.from_row(row), row["state"], row["turn"])
