"""Each run's verdict against its baseline, per check."""

import json
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import NamedTuple, get_type_hints

from sqlite_utils import Database

from evaluators.core.checks import Check
from evaluators.core.grades import Outcome
from evaluators.statistics.confirmation import BASELINE_RUN_COUNT
from evaluators.verdicts.verdict import CheckVerdict, Proof
from storage import reviews, runs
from storage.codec import encode_json
from storage.results import OUTCOME_SQL
from storage.runs import StoredRun
from storage.suites import IS_REGULAR_RUN, Suite

_FIELD_TYPES = get_type_hints(CheckVerdict)
_VERDICT_PARTS = {name: _FIELD_TYPES[name] for name in _FIELD_TYPES if is_dataclass(_FIELD_TYPES[name])}


class TrendPoint(NamedTuple):
    run: int
    created_at: str
    rate: float


class CaseOutcomeRecord(NamedTuple):
    """A case's outcome in one run, after reviews."""

    run: StoredRun
    outcome: Outcome
    prediction: str | None

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


# A run of a target other than its suite's counts only for later runs of that same target.
_MATCHES_TARGET = "(json_extract(plan, '$.is_other_target') is not 1 or json_extract(plan, '$.target') is ?1)"


def save_comparisons(db: Database, run_id: int, verdicts: Iterable[CheckVerdict]) -> None:
    delete_comparisons(db, run_id)
    for verdict in verdicts:
        in_baseline = verdict.pass_rate is not None and verdict.joins_baseline
        values = [run_id, verdict.evaluator, verdict.check_id, in_baseline, verdict.pass_rate, encode_json(verdict)]
        db.execute("insert into comparisons values (?, ?, ?, ?, ?, ?)", values)


def load_comparisons(db: Database, run_id: int) -> dict[str, CheckVerdict]:
    """Return the run's comparisons by check name, in the order of its checks."""
    query = "select evaluator, detail from comparisons where run_id = ? order by rowid"
    return {name: _parse_verdict(detail) for name, detail in db.execute(query, [run_id])}


def load_previous_comparisons(db: Database, run: StoredRun, check: Check | None = None) -> list[CheckVerdict]:
    """Return the comparisons of the suite's last regular run before `run` that has any, or has one for `check`.

    A run of another target is preceded only by runs of that target, since its passing is not a recovery of the suite's
    own target.
    """
    target_condition = "json_extract(plan, '$.target') is ?1" if run.request.is_other_target else _MATCHES_TARGET
    query = f"""select max(id) from runs join comparisons on run_id = id
        where {target_condition} and suite_id = ?2 and {IS_REGULAR_RUN} and id < ?3
        and check_id = coalesce(?4, check_id)"""
    (last_run_id,) = db.execute(query, [run.request.target, run.suite_id, run.id, check and check.id]).fetchone()
    verdicts = load_comparisons(db, last_run_id).values()
    return [verdict for verdict in verdicts if not check or verdict.check_id == check.id]


def delete_comparisons(db: Database, run_id: int) -> None:
    db.execute("delete from comparisons where run_id = ?", [run_id])


def select_baseline_runs(
    db: Database, suite: Suite, check: Check, target: str | None, before: int, limit: int = BASELINE_RUN_COUNT
) -> list[StoredRun]:
    """Return the baseline of `check` for the run of `target` whose id is `before`, oldest first.

    A run without `check` is included, since it can be regraded, unless `check` or one of its own checks had regressed.
    If none of the latest runs has `check`, return the earlier runs that do.
    """
    start = suite.rules.baseline_from if suite.rules.baseline_from < before else 0
    state_query = "select min(in_baseline) from comparisons where run_id = runs.id"
    last_state_query = f"""select in_baseline from comparisons join runs as seen on seen.id = run_id
        where check_id = ?5 and seen.suite_id = ?2 and seen.id > ?3 and seen.id < runs.id and {IS_REGULAR_RUN}
        and {_MATCHES_TARGET} and json_extract(detail, '$.why') is not 'no_evaluator'
        order by seen.id desc limit 1"""

    def select_latest(fallback: str) -> list[StoredRun]:
        condition = f"""suite_id = ?2 and {IS_REGULAR_RUN} and status = 'finished' and runs.id >= ?3 and runs.id < ?4
            and (runs.id = ?3 or {_MATCHES_TARGET} and coalesce(({state_query} and check_id = ?5), {fallback}))
            order by runs.id desc limit {limit}"""
        return runs.select_runs(db, condition, [target, suite.id, start, before, check.id])[::-1]

    def has_check(candidates: list[StoredRun]) -> bool:
        return any(run.request.find_check_name(check) for run in candidates)

    recent = select_latest(f"({state_query}) and coalesce(({last_state_query}), 1)")
    if has_check(recent):
        return recent
    earlier = select_latest("0")
    return earlier if has_check(earlier) else recent


def load_trend(db: Database, run: StoredRun, check: Check, limit: int) -> list[TrendPoint]:
    """Return the pass rates of `check` in the suite up to `run`, oldest first, omitting incomplete runs."""
    query = f"""select distinct id, created_at, rate from runs join comparisons on run_id = id
        where {_MATCHES_TARGET} and suite_id = ?2 and {IS_REGULAR_RUN} and id <= ?3 and check_id = ?4
        and rate is not null
        and (not detail ->> '$.violations.unanswered' or detail ->> '$.violations.is_chronic')
        order by id desc limit ?5"""
    rows = db.execute(query, [run.request.target, run.suite_id, run.id, check.id, limit]).fetchall()
    return [TrendPoint(*row) for row in reversed(rows)]


def load_case_history(
    db: Database, candidate_runs: Iterable[StoredRun], case_id: str, fingerprint: str, check: Check
) -> list[CaseOutcomeRecord]:
    """Return the case's outcome in each of `candidate_runs` that graded it, unedited, under `check`."""
    query = f"""select {OUTCOME_SQL}, prediction, answers.row from answers
        join results on results.run_id = answers.run_id and evaluator = ? and results.row = answers.row
        where answers.run_id = ? and passed is not null
        and position = (select position from cases where version_id = ? and case_id = ? and fingerprint = ?)"""
    history = []
    for run in candidate_runs:
        name = run.request.find_check_name(check) or ""
        if record := db.execute(query, [name, run.id, run.version.id, case_id, fingerprint]).fetchone():
            outcome, prediction, row = record
            row_reviews = reviews.group_by_check(reviews.load_run_reviews(db, run), name).get(row, ())
            history.append(CaseOutcomeRecord(run, reviews.get_review_outcome(row_reviews) or outcome, prediction))
    return history


def _parse_verdict(detail: str) -> CheckVerdict:
    fields = json.loads(detail)
    fields["proofs"] = [Proof(**proof) for proof in fields["proofs"]]
    return CheckVerdict(**fields | {name: part_type(**fields[name]) for name, part_type in _VERDICT_PARTS.items()})
