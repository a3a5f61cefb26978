"""Monitors' suites, their runs, and the counts that outlive those runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from sqlite_utils import Database

from evaluators.verdicts.verdict import Incident, Metric
from storage import run_results, suites
from storage.bulk import insert_row
from storage.codec import encode_json
from storage.runs import StoredRun
from storage.suites import SuiteDefinition


@dataclass(frozen=True, kw_only=True)
class Period:
    """One check's counts in one report, after reviews. `is_whole` is False if too many answers are ungraded."""

    run: int
    judge: str = ""
    created_at: str = ""
    passed: int
    graded: int
    # None where a release without this outcome stored the counts, and the results were deleted before the upgrade.
    # `passed` then equals `estimated_passed`.
    undecided: int | None = 0
    # The passed rows, and the undecided ones that the judge estimates to pass.
    estimated_passed: int
    ungraded: int = 0
    not_applicable: int = 0
    is_whole: bool = True
    # The suite's accepted run when this period was compared.
    baseline_from: int = 0
    incident: Incident = field(default_factory=Incident)

    @property
    def failed(self) -> int:
        return self.graded - self.passed - (self.undecided or 0)

    @property
    def coverage(self) -> tuple[int, int]:
        """The number of answers that the check applied to, and the total."""
        return self.graded, self.graded + self.not_applicable

    @property
    def worst_rate(self) -> float:
        return self.passed / (self.graded + self.ungraded)

    def has_metric(self, metric: Metric) -> bool:
        return bool(self.graded) and (self.undecided is not None or metric == "estimated")

    def get_counts(self, metric: Metric) -> tuple[int, int]:
        """Return how many rows pass under `metric`, and how many were graded."""
        if metric == "estimated":
            return self.estimated_passed, self.graded
        return self.passed if metric == "passed" else self.graded - self.failed, self.graded


@dataclass(frozen=True)
class Volume:
    """How many answers arrived in one period. Times are in Unix seconds."""

    run: int
    started_at: float
    ended_at: float
    answer_count: int
    # By hours since the epoch. None for a log file, which has no arrival times.
    hourly_counts: Mapping[int, int] | None = None
    # The usual `answer_count` of such a period. Set only if this period's is anomalously low.
    expected_count: int | None = None

    @property
    def duration(self) -> float:
        return self.ended_at - self.started_at

    @property
    def is_low(self) -> bool:
        return self.expected_count is not None


def is_monitor_registered(db: Database, name: str, channel: str, checks: Sequence[str], judge: str | None) -> bool:
    """Return whether the monitor's suite matches the settings, or `name` belongs to an ordinary suite."""
    if not (row := db.execute("select id from suites where name = ?", [name]).fetchone()):
        return False
    suite = suites.get_suite(db, row[0])
    stored_settings = suite.definition and (suite.definition.checks, suite.definition.judge)
    return not suite.is_monitor or (suite.scope.channel, stored_settings) == (channel, (list(checks), judge))


def register_monitor(db: Database, name: str, channel: str, checks: Sequence[str], judge: str | None) -> None:
    """Create or update the monitor's suite, preserving its custom rules."""
    if is_monitor_registered(db, name, channel, checks, judge):
        return
    query = """insert into suites (name, workspace, channel, creator) values (?, '', ?, '')
        on conflict do update set channel = excluded.channel returning id"""
    ((suite_id,),) = db.execute(query, [name, channel]).fetchall()
    db.execute("insert or ignore into monitors (suite_id) values (?)", [suite_id])
    definition = suites.get_suite(db, suite_id).definition or SuiteDefinition([], None)
    suites.save_definition(db, suite_id, replace(definition, checks=list(checks), judge=judge))


def save_period(db: Database, run: StoredRun, check_id: str, period: Period) -> None:
    """Replace the check's counts for this run. A period without a graded row has none."""
    db.execute("delete from traffic_rates where run_id = ? and check_id = ?", [run.id, check_id])
    if period.graded:
        row = vars(period) | {"incident": encode_json(period.incident), "file_digest": run.source.file_digest}
        row |= {"suite_id": run.suite_id, "run_id": row.pop("run"), "check_id": check_id}
        insert_row(db, "traffic_rates", row)


def load_periods(db: Database, suite_id: int, check_id: str, up_to: int) -> list[Period]:
    """Return the check's periods up to that run, oldest first."""
    columns = ", ".join(column.name for column in fields(Period))
    query = f"""select {columns} from (select run_id as run, * from traffic_rates)
        where suite_id = ? and check_id = ? and run <= ? order by run"""
    periods = []
    for row in db.query(query, [suite_id, check_id, up_to]):
        row.update(is_whole=bool(row["is_whole"]), incident=Incident(**json.loads(row["incident"])))
        periods.append(Period(**row))
    return periods


def save_volume(db: Database, suite_id: int, volume: Volume) -> None:
    hourly_counts = None if volume.hourly_counts is None else json.dumps(list(volume.hourly_counts.items()))
    values = volume.run, volume.started_at, volume.ended_at, volume.answer_count, hourly_counts, volume.expected_count
    db.execute("insert or replace into traffic_volumes values (?, ?, ?, ?, ?, ?, ?)", [suite_id, *values])


def load_volumes(db: Database, suite_id: int, from_run_id: int, is_log_file: bool) -> list[Volume]:
    """Return the volumes of the monitor's log files or of its traces, from `from_run_id` on, oldest first."""
    query = """select run_id, started_at, ended_at, answer_count, hourly_counts, expected_count from traffic_volumes
        where suite_id = ? and run_id >= ? and (hourly_counts is null) = ? order by run_id"""
    volumes = []
    for run_id, start, end, count, hourly_counts, expected in db.execute(query, [suite_id, from_run_id, is_log_file]):
        volumes.append(Volume(run_id, start, end, count, hourly_counts and dict(json.loads(hourly_counts)), expected))
    return volumes


def get_expected_volume(db: Database, run: StoredRun) -> int | None:
    """Return the usual answer count of the run's period, or None unless its volume is anomalously low."""
    query = "select expected_count from traffic_volumes where suite_id = ? and run_id = ?"
    row = db.execute(query, [run.suite_id, run.id]).fetchone()
    return row[0] if row else None


def has_periods(db: Database, suite_id: int, before: int = 2**62) -> bool:
    """Return whether any check has counts from before that run, even if their runs have been deleted."""
    query = "select 1 from traffic_rates where suite_id = ? and run_id < ?"
    return bool(db.execute(query, [suite_id, before]).fetchone())


def find_run_by_file_digest(db: Database, suite_id: int, file_digest: str) -> int | None:
    """Return the id of the run that counted the file with `file_digest`, under any check."""
    query = "select run_id from traffic_rates where suite_id = ? and file_digest = ? order by run_id"
    row = db.execute(query, [suite_id, file_digest]).fetchone()
    return int(row[0]) if row else None


def is_counted_by_other_run(db: Database, run: StoredRun) -> bool:
    """Return whether another run has counted this run's log file, as one may while this one is unfinished."""
    query = "select 1 from traffic_rates where suite_id = ? and file_digest = ? and run_id != ?"
    return bool(db.execute(query, [run.suite_id, run.source.file_digest, run.id]).fetchone())


def truncate_sample(db: Database, run: StoredRun, row_count: int) -> None:
    """Truncate the sample of an unstarted run to `row_count` rows."""
    db.execute("delete from answers where run_id = ? and position >= ?", [run.id, row_count])
    db.execute("delete from cases where version_id = ? and position >= ?", [run.version.id, row_count])
    db.execute("update versions set cases = ? where id = ?", [row_count, run.version.id])


def exclude_rows_without_retrieval(db: Database, run_id: int, checks: Sequence[str]) -> None:
    """Mark `checks` as not applicable to the answers without retrieval, if any other answer has retrieval."""
    query = """update results set not_applicable = 1
        where run_id = ?1 and evaluator in (select value from json_each(?2)) and passed is null
        and row in (select row from answers where run_id = ?1 and retrieved is null and error is null)
        and exists (select 1 from answers where run_id = ?1 and retrieved is not null)"""
    db.execute(query, [run_id, encode_json(checks)])


def load_questions_and_failures(db: Database, run: StoredRun) -> tuple[dict[int, str], list[int]]:
    """Return the run's questions by row, and the rows that fail an alerting check after reviews.

    A logged conversation is represented by its first question, since its last is often only a thank-you.
    """
    first_question_query = """select json_extract(value, '$.content') from json_each(messages)
        where instr(chat, '"is_log":true') and json_extract(value, '$.role') = 'user' limit 1"""
    query = f"""select row, coalesce(({first_question_query}), question, '') from answers
        join cases on version_id = ? and cases.position = answers.position where run_id = ?"""
    checks = [name for name, check in run.request.checks.items() if check.alert] or list(run.request.checks)
    results = run_results.load_run(db, run).checks
    failed_rows = {case.row for name in checks for case in results[name].cases.values() if case.outcome == "failed"}
    return dict(db.execute(query, [run.version.id, run.id])), sorted(failed_rows)


def list_monitor_runs_before(db: Database, cutoff: str) -> list[int]:
    query = "select id from runs where suite_id in (select suite_id from monitors) and created_at < ?"
    return [run_id for (run_id,) in db.execute(query, [cutoff])]
