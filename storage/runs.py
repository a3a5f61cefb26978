"""Runs: their requests and status."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from operator import attrgetter
from typing import Any

from sqlite_utils import Database

from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Row
from evaluators.datasets.rows import SkippedRow
from evaluators.spool import SpooledList
from storage import answers, datasets
from storage.bulk import insert_row
from storage.codec import decode_notice, encode_json
from storage.datasets import DatasetVersion
from storage.run_requests import RunKind, RunRequest
from storage.scope import Scope, build_visibility_condition
from storage.store import get_timestamp


class RunStatus(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    CANCELLING = "cancelling"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    STOPPED = "stopped"
    # Never stored: the stored status is running, but no process holds the run's lock.
    INTERRUPTED = "interrupted"


ACTIVE_STATUSES = (RunStatus.RUNNING, RunStatus.CANCELLING)


@dataclass(frozen=True)
class RunSource:
    """The file that a run's rows came from, and how it was read. Stored as JSON."""

    name: str | Notice | None = None
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[Notice] = field(default_factory=list)
    # The names of the documents that were given for the docs target to search.
    documents: list[str] = field(default_factory=list)
    # Caveats about the run's results, such as a judge other than the configured one.
    warnings: list[Notice] = field(default_factory=list)
    # The dataset that the cases were not saved to, because they would overwrite some of its own.
    spared_dataset: str | None = None
    # The id of the save by which the run changed its dataset.
    save_id: int | None = None
    # For a monitor's run, how many answers its rows were sampled from, and a digest of the log file that had them.
    traffic: int = 0
    file_digest: str | None = None


@dataclass(frozen=True)
class StoredRun:
    id: int
    request: RunRequest
    status: RunStatus
    scope: Scope
    version: DatasetVersion
    source: RunSource
    error: Notice | None
    seconds: float
    created_at: str
    corpus_id: int | None
    suite_id: int | None
    # The run that this one confirms or regrades. It is deleted with that run.
    confirms: int | None
    regrades: int | None
    # The first run of this one's experiment, and the run of it that this one repeats.
    experiment: int | None
    repeats: int | None

    @property
    def kind(self) -> RunKind:
        return self.request.kind

    @property
    def suite(self) -> str | None:
        return self.request.suite

    @property
    def is_traffic(self) -> bool:
        return self.source.traffic > 0


class SuiteNameConflictError(Exception):
    """The suite's name belongs to another channel."""


_RUNS = "select runs.*, suites.name as suite from runs left join suites on suites.id = suite_id"
# These fields of a request have columns of their own.
_NOT_IN_JSON = ("kind", "suite", "private")
_UNCONVERTED_COLUMNS = ("id", "seconds", "created_at", "corpus_id", "suite_id", "confirms", "regrades", "experiment")
_REPEAT_LINKS = {"confirm": "confirms", "regrade": "regrades"}
_VISIBLE = f"{build_visibility_condition('runs')} and (not private or :creator in ('', runs.creator))"


def create_run(
    db: Database,
    scope: Scope,
    request: RunRequest,
    rows: SpooledList[Row] | Sequence[Row],
    dataset: DatasetVersion | str | None = None,
    source: RunSource | None = None,
    *,
    job_id: int | None = None,
    corpus_id: int | None = None,
    copied_from: int | None = None,
    created_at: str | None = None,
) -> StoredRun:
    """Store a run with its cases and answers. A restarted job gets the run that it already created.

    `dataset` is the saved version of the cases in `rows`, or the name to save them under. `copied_from` is the id of
    the run that `rows` were copied from. Deleting that run deletes this one.
    """
    if existing := find_run_by_job(db, job_id):
        return existing
    if not isinstance(dataset, DatasetVersion):
        dataset = datasets.save_version(db, scope, dataset, lambda: map(attrgetter("case"), rows))
    suite_id = _get_or_create_suite(db, scope, request.suite) if request.suite else None
    links = {"job_id": job_id, "corpus_id": corpus_id, "copied_from": copied_from, "version_id": dataset.id}
    record = {"kind": request.kind, "private": request.private, "suite_id": suite_id, "plan": _encode_request(request)}
    record |= {"source": encode_json(source or RunSource()), "created_at": created_at or get_timestamp()}
    run_id = insert_row(db, "runs", {**scope.columns, **links, **record, "status": RunStatus.WAITING})
    unanswered_rows = (row._replace(answer=Answer(prediction_b=row.answer.prediction_b)) for row in rows)
    answers.add_answers(db, run_id, unanswered_rows if request.target else rows)
    return get_run(db, run_id)


def join_experiment(db: Database, run_id: int, experiment: int) -> None:
    db.execute("update runs set experiment = ? where id = ?", [experiment, run_id])


def list_experiment_runs(db: Database, scope: Scope, experiment: int) -> list[StoredRun]:
    condition = f"experiment = :experiment and {_VISIBLE} order by runs.id"
    return select_runs(db, condition, {"experiment": experiment, **scope.columns})


def save_skipped_rows(db: Database, run_id: int, rows: Iterable[SkippedRow]) -> None:
    query = "insert or ignore into skipped values (?, ?, ?, ?)"
    db.conn.executemany(query, ((run_id, row.number, row.line, encode_json(row.cause)) for row in rows))


def create_repeat_run(db: Database, run: StoredRun, request: RunRequest) -> StoredRun:
    """Store a confirmation, which reruns the cases of `run`, or a regrade of its answers."""
    copied_columns = "workspace, channel, creator, private, version_id, suite_id, corpus_id, source"
    query = f"""insert into runs (kind, status, plan, created_at, {_REPEAT_LINKS[request.kind]}, {copied_columns})
        select ?, ?, ?, ?, id, {copied_columns} from runs where id = ?"""
    values = [request.kind, RunStatus.WAITING, _encode_request(request), get_timestamp(), run.id]
    run_id = db.execute(query, values).lastrowid or 0
    answers.copy_answers(db, run.id, run_id, with_answers=request.kind == "regrade")
    return get_run(db, run_id)


def list_repeat_runs(db: Database, run_id: int, kind: RunKind) -> list[StoredRun]:
    """Return the run's confirmations or its regrades, newest first."""
    return select_runs(db, f"{_REPEAT_LINKS[kind]} = ? order by runs.id desc", [run_id])


def select_runs(db: Database, condition: str, values: Sequence[object] | dict[str, object]) -> list[StoredRun]:
    """Return the runs that meet an SQL condition. The caller has checked the scope."""
    return [_load_run(db, row) for row in list(db.query(f"{_RUNS} where {condition}", values))]


def find_run_by_job(db: Database, job_id: int | None) -> StoredRun | None:
    return next(iter(select_runs(db, "job_id = ?", [job_id])), None)


def get_run(db: Database, run_id: int) -> StoredRun:
    return select_runs(db, "runs.id = ?", [run_id])[0]


def find_visible_run(db: Database, scope: Scope, run_id: int) -> StoredRun | None:
    if not 0 < run_id < 2**63:
        return None
    return next(iter(select_runs(db, f"runs.id = :id and {_VISIBLE}", {"id": run_id, **scope.columns})), None)


def list_recent_runs(
    db: Database, scope: Scope, limit: int | None, suite: str | None = None, before: int | None = None
) -> list[StoredRun]:
    condition = f"""{_VISIBLE} and (:suite is null or suites.name = :suite)
        and (:before is null or runs.id < :before) order by runs.id desc limit :limit"""
    return select_runs(db, condition, {"limit": limit or -1, "suite": suite, "before": before, **scope.columns})


def get_status(db: Database, run_id: int) -> RunStatus:
    return RunStatus(db.execute("select status from runs where id = ?", [run_id]).fetchone()[0])


def set_status(db: Database, run_id: int, status: RunStatus, error: Notice | None = None) -> None:
    db.execute("update runs set status = ?, error = ? where id = ?", [status, error and encode_json(error), run_id])


def add_warnings(db: Database, run_id: int, warnings: Iterable[Notice]) -> None:
    query = """update runs set source = json_insert(source, '$.warnings[#]', json(?1))
        where id = ?2 and json(?1) not in (select value from json_each(source, '$.warnings'))"""
    db.conn.executemany(query, ((encode_json(warning), run_id) for warning in warnings))


def mark_running(db: Database, run_id: int) -> bool:
    """Mark the run as running. Return False if it has ended, or was being cancelled when its process died."""
    old_status = get_status(db, run_id)
    if old_status in (RunStatus.WAITING, *ACTIVE_STATUSES):
        set_status(db, run_id, RunStatus.CANCELLED if old_status is RunStatus.CANCELLING else RunStatus.RUNNING)
    return old_status in (RunStatus.WAITING, RunStatus.RUNNING)


def add_elapsed_time(db: Database, run_id: int, seconds: float) -> RunStatus:
    db.execute("update runs set seconds = seconds + ? where id = ?", [seconds, run_id])
    return get_status(db, run_id)


def request_cancellation(db: Database, run_id: int, is_alive: bool) -> bool:
    """Signal the process that owns the run to stop it. Return False if it had already ended."""
    old_status = get_status(db, run_id)
    if old_status not in (RunStatus.WAITING, *ACTIVE_STATUSES):
        return False
    set_status(db, run_id, RunStatus.CANCELLING if is_alive and old_status in ACTIVE_STATUSES else RunStatus.CANCELLED)
    return True


def list_skipped_rows(db: Database, run_id: int, limit: int | None = None) -> list[SkippedRow]:
    query = "select row, line, cause from skipped where run_id = ? order by row limit ?"
    rows = db.execute(query, [run_id, limit or -1])
    return [SkippedRow(row, line, decode_notice(cause)) for row, line, cause in rows]


def _get_or_create_suite(db: Database, scope: Scope, name: str) -> int:
    query = "insert or ignore into suites (name, workspace, channel, creator) values (?, ?, ?, ?)"
    db.execute(query, [name, scope.workspace, scope.channel, scope.creator])
    # A suite that was created by the CLI takes the first channel that the operator assigns.
    if scope.is_operator:
        db.execute("update suites set channel = ? where name = ? and channel = ''", [scope.channel, name])
    query = f"select id from suites where name = :name and {build_visibility_condition('suites')}"
    if not (row := db.execute(query, {"name": name, **scope.columns}).fetchone()):
        raise SuiteNameConflictError
    return int(row[0])


def _encode_request(request: RunRequest) -> str:
    return encode_json({name: value for name, value in asdict(request).items() if name not in _NOT_IN_JSON})


def _load_run(db: Database, row: Mapping[str, Any]) -> StoredRun:
    request = RunRequest(**json.loads(row["plan"]), kind=row["kind"], suite=row["suite"], private=bool(row["private"]))
    return StoredRun(
        request=request,
        status=RunStatus(row["status"]),
        scope=Scope.from_row(row),
        version=datasets.get_version(db, row["version_id"]),
        source=_decode_source(row["source"]),
        error=row["error"] and decode_notice(row["error"]),
        repeats=row["experiment"] and row["copied_from"],
        **{column: row[column] for column in _UNCONVERTED_COLUMNS},
    )


def _decode_source(text: str) -> RunSource:
    fields = json.loads(text)
    if isinstance(fields.get("name"), dict):
        fields["name"] = Notice.from_json(fields["name"])
    notices = {key: list(map(Notice.from_json, fields.get(key, ()))) for key in ("notes", "warnings")}
    return RunSource(**fields | notices)
