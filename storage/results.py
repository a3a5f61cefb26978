"""A run's rows and results. Every total is computed from them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json
from sqlite_utils import Database

from evaluators.core.cases import Row, Usage
from evaluators.core.grades import Grade, Outcome
from evaluators.running.sink import GradeBatch
from evaluators.statistics.intervals import Rate, compute_bounded_rate, compute_effective_sample_size
from evaluators.verdicts.results import CaseResult, OutcomeCounts
from storage import codec, text_deduplication
from storage.answers import UNANSWERED
from storage.bulk import insert_columns
from storage.codec import ANSWER_COLUMNS, CASE_COLUMNS, decode_answer, decode_case, encode_json, to_optional_bool
from storage.runs import StoredRun

# The prefix, in the usage table, of a model that was called as the target and not as a judge.
TARGET_MODEL_PREFIX = "target:"
# A case's row number in two runs, whether each run has an answer, and whether the answers differ.
type RowPair = tuple[int, int, bool, bool, bool]


class StoredResult(NamedTuple):
    row: int
    evaluator: str
    grade: Grade
    judge: str | None = None
    prompt_version: str | None = None
    # The reviewers' outcome, which overrides the judge's in `grade`.
    review: Outcome | None = None

    @property
    def outcome(self) -> Outcome:
        return self.review or self.grade.outcome


@dataclass(frozen=True)
class GradedRow:
    """A row with the results that it has so far."""

    row: Row
    results: list[StoredResult]
    # Why it failed, where that is known.
    cause: str | None = None
    # Whether a trace is stored for its answer.
    has_trace: bool = False


@dataclass(frozen=True, kw_only=True)
class Tally(OutcomeCounts):
    """One check's counts. `ungraded` includes `pending`, the rows that the run has not reached."""

    pending: int
    # Ungraded because the target or the file gave no answer.
    no_answer: int
    # Ungraded because of the model or its server.
    unanswered: int
    mean: float | None
    judges: list[str]
    # The number of a cascade's verdicts that its builtin judge gave.
    by_builtin: int
    # The effective sample size per row. It is below 1 if rows share a conversation.
    independence: float

    @property
    def rate(self) -> Rate | None:
        sample_size = self.independence * self.applicable
        return compute_bounded_rate(self.worst_rate, self.best_rate, sample_size) if self.graded else None


@dataclass(frozen=True)
class Spending:
    """`cost` is in US dollars, and None when a model that was called has no known price."""

    usage: Usage
    cost: float | None


_ROWS = f"""select answers.row, cause, answers.trace is not null, {CASE_COLUMNS}, {ANSWER_COLUMNS}
    from answers join cases on cases.version_id = :version and cases.position = answers.position
    where answers.run_id = :run and answers.row > :after"""
_CASE_SLICE = slice(3, 3 + len(CASE_COLUMNS.split(",")))
_ANSWER_SLICE = slice(_CASE_SLICE.stop, None)
OUTCOME_SQL = """case when not_applicable then 'not_applicable' when results.passed is null then 'ungraded'
    when unsure then 'undecided' when results.passed then 'passed' else 'failed' end"""
_FROM_CHECK_RESULTS = """from results
    where run_id = :run and evaluator in (select value from json_each(:checks)) and row = answers.row"""


def save_results(db: Database, run_id: int, batches: Iterable[GradeBatch]) -> None:
    insert_clause = """insert or replace into results (run_id, evaluator, judge, prompt_version, row,
        score, passed, reasoning, value, raw_reply, trace, decided_by, unsure, probability, not_applicable, turn)"""
    for check, method, rows, grades in batches:
        columns = list(zip(*grades, strict=True))
        scores, passed, reasons, _, values, replies, traces, deciders, unsure, probabilities, applies, turns = columns
        # An unset flag is stored as null, which is faster to bind.
        insert_columns(
            db,
            insert_clause,
            [run_id, check, method.judge, method.prompt_version],
            *(rows, scores, passed, reasons, values, replies),
            [trace and text_deduplication.pack_json(db, run_id, codec.get_trace_fields(trace)) for trace in traces],
            deciders,
            [is_unsure or None for is_unsure in unsure],
            probabilities,
            [None if is_applicable else True for is_applicable in applies],
            turns,
        )


def list_unanswered_rows(db: Database, run: StoredRun, after: int, limit: int) -> list[Row]:
    """Return the next rows that the target has yet to answer."""
    return _load_rows(db, run, f"{UNANSWERED} and question is not null", after, limit)


def list_conversation_rows(db: Database, run: StoredRun, conversations: Collection[str]) -> list[Row]:
    """Return every row of these conversations that has a question, in order."""
    condition = """question is not null and turn is not null
        and json_extract(turn, '$[0]') in (select value from json_each(:conversations))"""
    return _load_rows(db, run, condition, 0, -1, conversations=encode_json(list(conversations)))


def list_rows_to_grade(
    db: Database, run: StoredRun, checks: Sequence[str], is_retry: bool, after: int, limit: int
) -> list[Row]:
    """Return the next rows that lack a result of `checks`, or with `is_retry`, have one marked for retry."""
    condition = f"(select count(*) {_FROM_CHECK_RESULTS}) < :count"
    if is_retry:
        condition = f"exists (select 1 {_FROM_CHECK_RESULTS} and again)"
    return _load_rows(db, run, condition, after, limit, checks=encode_json(checks), count=len(checks))


def list_rows_to_diagnose(db: Database, run: StoredRun, checks: Sequence[str], after: int, limit: int) -> list[Row]:
    condition = f"retrieved is not null and cause is null and exists (select 1 {_FROM_CHECK_RESULTS} and passed = 0)"
    return _load_rows(db, run, condition, after, limit, checks=encode_json(checks))


def set_failure_cause(db: Database, run_id: int, checks: Sequence[str], cause: str) -> None:
    """Set `cause` on every row that fails one of `checks`."""
    query = f"""update answers set cause = :cause
        where run_id = :run and exists (select 1 {_FROM_CHECK_RESULTS} and passed = 0)"""
    db.execute(query, {"run": run_id, "checks": encode_json(checks), "cause": cause})


def has_pending_retries(db: Database, run_id: int) -> bool:
    return bool(db.execute("select 1 from results where run_id = ? and again", [run_id]).fetchone())


def count_final_results(db: Database, run_id: int) -> int:
    return int(db.execute("select count(*) from results where run_id = ? and not again", [run_id]).fetchone()[0])


def mark_ungraded_for_retry(db: Database, run_id: int) -> None:
    db.execute("update results set again = 1 where run_id = ? and passed is null and not_applicable is null", [run_id])
    db.execute("update answers set error = null where run_id = ? and error is not null", [run_id])


def list_graded_rows(db: Database, run: StoredRun, checks: Sequence[str], after: int, limit: int) -> list[GradedRow]:
    return _attach_results(db, run, checks, _load_graded_rows(db, run, "true", after, limit))


def list_rows_with_outcome(
    db: Database,
    run: StoredRun,
    checks: Sequence[str],
    outcome: Outcome,
    after: int,
    limit: int,
    extra_rows: Collection[int] = (),
) -> list[GradedRow]:
    """Return the next rows that a judge gave `outcome` under any of `checks`, and those in `extra_rows`.

    A row that the run has not reached is ungraded.
    """
    condition = f"exists (select 1 {_FROM_CHECK_RESULTS} and {OUTCOME_SQL} = :outcome)"
    if outcome == "ungraded":
        condition = f"(select count(*) {_FROM_CHECK_RESULTS} and {OUTCOME_SQL} != :outcome) < :count"
    condition = f"({condition} or answers.row in (select value from json_each(:also)))"
    parameters = {"checks": encode_json(checks), "count": len(checks), "also": encode_json(list(extra_rows))}
    rows = _load_graded_rows(db, run, condition, after, limit, outcome=outcome, **parameters)
    return [graded for row in rows for graded in _attach_results(db, run, checks, [row])]


def list_paired_rows(db: Database, before: StoredRun, after: StoredRun) -> list[RowPair]:
    """Return a pair for each unedited case that both runs have."""
    run_query = """select case_id, fingerprint, row, prediction,
            (select json_group_array(json_remove(value, '$.id')) from json_each(tool_calls)) as calls
        from answers join cases on version_id = ? and cases.position = answers.position where run_id = ?"""
    query = f"""with old as materialized ({run_query}), new as materialized ({run_query})
        select old.row, new.row, old.prediction is not null, new.prediction is not null,
            old.prediction is not new.prediction or old.calls != new.calls
        from new join old using (case_id, fingerprint) order by new.row"""
    return db.execute(query, [before.version.id, before.id, after.version.id, after.id]).fetchall()


def compute_tally(db: Database, run: StoredRun, evaluator: str) -> Tally:
    """Return the check's counts as its judge gave them, before any review."""
    query = """select count(*), count(passed), count(*) filter (where passed and unsure is null), count(unsure),
        count(not_applicable), count(trace) filter (where passed is null), avg(score) filter (where unsure is null),
        json_group_array(distinct judge) filter (where judge is not null and passed is not null),
        count(*) filter (where decided_by = 'builtin') from results where run_id = ? and evaluator = ?"""
    totals = db.execute(query, [run.id, evaluator]).fetchone()
    result_count, graded, passed, undecided, not_applicable, unanswered, mean, judges, by_builtin = totals
    ungraded = run.version.case_count - graded - not_applicable
    query = """select count(*) from results join answers using (run_id, row)
        where run_id = ? and evaluator = ? and passed is null and not_applicable is null and prediction is null"""
    (no_answer,) = db.execute(query, [run.id, evaluator]).fetchone() if ungraded else (0,)
    effective_size = compute_effective_sample_size(graded, _count_graded_turns(db, run, evaluator)) if graded else 0
    return Tally(
        passed=passed,
        failed=graded - passed - undecided,
        undecided=undecided,
        ungraded=ungraded,
        not_applicable=not_applicable,
        skipped=count_skipped(db, run.id),
        pending=run.version.case_count - result_count,
        no_answer=no_answer,
        unanswered=unanswered,
        mean=mean,
        judges=from_json(judges),
        by_builtin=by_builtin,
        independence=effective_size / graded if graded else 1,
    )


def _count_graded_turns(db: Database, run: StoredRun, evaluator: str) -> list[int]:
    if not db.execute("select 1 from cases where version_id = ? and turn is not null", [run.version.id]).fetchone():
        return []
    query = """select count(*) from results join answers using (run_id, row)
        join cases on version_id = ? and cases.position = answers.position
        where run_id = ? and evaluator = ? and passed is not null and cases.turn is not null
        group by json_extract(cases.turn, '$[0]')"""
    return [row_count for (row_count,) in db.execute(query, [run.version.id, run.id, evaluator])]


def list_undecided_and_failed_rows(db: Database, run_id: int) -> tuple[list[int], list[int]]:
    """Return the rows that a judge left undecided, and the rows that one failed."""
    query = "select distinct row from results where run_id = ? and {} order by row"
    conditions = ("unsure", "passed = 0 and unsure is null")
    undecided, failed = ([row for (row,) in db.execute(query.format(condition), [run_id])] for condition in conditions)
    return undecided, failed


def get_estimated_verdicts(db: Database, run_id: int, evaluator: str) -> dict[int, bool]:
    """Return the judge's verdict on each graded row. For an undecided row it is the judge's estimate."""
    query = "select row, passed from results where run_id = ? and evaluator = ? and passed is not null order by row"
    return {row: bool(passed) for row, passed in db.execute(query, [run_id, evaluator])}


def list_labelled_verdicts(db: Database, run_id: int, evaluator: str) -> list[tuple[int, bool, bool]]:
    """Return the number, the judge's verdict and the label of each graded row that has a label."""
    query = """select row, passed, label from results join answers using (run_id, row)
        where run_id = ? and evaluator = ? and passed is not null and label is not null order by row"""
    return [(row, bool(passed), bool(label)) for row, passed, label in db.execute(query, [run_id, evaluator])]


def list_outcomes_by_metadata(
    db: Database, run: StoredRun, evaluator: str, key: str
) -> list[tuple[int, str | None, Outcome]]:
    """Return each result's row, the row's value in that column, and the judge's outcome."""
    query = f"""select row, (select value from json_each(metadata) where key = ?), {OUTCOME_SQL}
        from results join answers using (run_id, row)
        join cases on version_id = ? and cases.position = answers.position
        where run_id = ? and evaluator = ?"""
    return db.execute(query, [key, run.version.id, run.id, evaluator]).fetchall()


def get_case_results(db: Database, run: StoredRun, evaluator: str) -> dict[str, CaseResult]:
    """Return the judge's outcome for each case, by the case's id."""
    query = f"""select case_id, answers.row, fingerprint, {OUTCOME_SQL}, score, passed
        from answers join cases on version_id = ? and cases.position = answers.position
        left join results on results.run_id = answers.run_id and evaluator = ? and results.row = answers.row
        where answers.run_id = ? order by answers.row"""
    return {case_id: CaseResult(*fields) for case_id, *fields in db.execute(query, [run.version.id, evaluator, run.id])}


def has_judged_answers(db: Database, run_id: int, evaluator: str) -> bool:
    """Return whether any answer has a verdict, apart from blank ones, which fail without a request."""
    query = """select 1 from results join answers using (run_id, row)
        where run_id = ? and evaluator = ? and passed is not null
        and trim(prediction, char(9, 10, 13, 32, 12288)) != ''"""
    return db.execute(query, [run_id, evaluator]).fetchone() is not None


def get_judge_versions(db: Database, run_id: int, evaluator: str) -> set[tuple[str | None, str | None]]:
    query = """select distinct judge, prompt_version from results
        where run_id = ? and evaluator = ? and passed is not null"""
    return set(db.execute(query, [run_id, evaluator]))


def count_skipped(db: Database, run_id: int) -> int:
    return int(db.execute("select count(*) from skipped where run_id = ?", [run_id]).fetchone()[0])


def add_usage(db: Database, run_id: int, spending_by_model: Iterable[tuple[str, Spending]]) -> None:
    query = """insert into usage values (?, ?, ?, ?, ?, ?, ?) on conflict (run_id, model) do update set
        calls = calls + excluded.calls, cached = cached + excluded.cached, cost = cost + excluded.cost,
        input_tokens = input_tokens + excluded.input_tokens, output_tokens = output_tokens + excluded.output_tokens"""
    rows = ((run_id, model, *vars(spending.usage).values(), spending.cost) for model, spending in spending_by_model)
    db.conn.executemany(query, rows)


def compute_spending(db: Database, run_id: int, by: Literal["all", "target", "judge"] = "all") -> Spending:
    """Return the run's usage and cost, including its confirmation run."""
    query = """select total(calls), total(cached), total(input_tokens), total(output_tokens), total(cost),
        total(cost is null and calls) from usage where (?2 = 'all' or (instr(model, ?3) = 1) = (?2 = 'target'))
        and run_id in (select ?1 union select id from runs where confirms = ?1)"""
    *usage, cost, unpriced_count = db.execute(query, [run_id, by, TARGET_MODEL_PREFIX]).fetchone()
    return Spending(Usage(*map(int, usage)), None if unpriced_count else cost)


def _select_rows(db: Database, run: StoredRun, condition: str, after: int, limit: int, **bindings: object) -> list[Any]:
    parameters = {"run": run.id, "version": run.version.id, "after": after, "limit": limit, **bindings}
    return db.execute(f"{_ROWS} and {condition} order by answers.row limit :limit", parameters).fetchall()


def _decode_row(values: Sequence[Any], unpack: Callable[[str], str]) -> Row:
    return Row(values[0], decode_case(values[_CASE_SLICE]), decode_answer(values[_ANSWER_SLICE], unpack))


def _load_rows(db: Database, run: StoredRun, condition: str, after: int, limit: int, **bindings: object) -> list[Row]:
    unpack = text_deduplication.create_unpacker(db)
    return [_decode_row(values, unpack) for values in _select_rows(db, run, condition, after, limit, **bindings)]


def _load_graded_rows(
    db: Database, run: StoredRun, condition: str, after: int, limit: int, **bindings: object
) -> list[GradedRow]:
    unpack, records = text_deduplication.create_unpacker(db), _select_rows(db, run, condition, after, limit, **bindings)
    return [GradedRow(_decode_row(values, unpack), [], values[1], bool(values[2])) for values in records]


def _attach_results(db: Database, run: StoredRun, checks: Sequence[str], rows: list[GradedRow]) -> list[GradedRow]:
    if not rows:
        return rows
    query = """select row, judge, prompt_version, score, passed, reasoning, value, raw_reply, decided_by, unsure,
        probability, not_applicable, turn from results where run_id = ? and evaluator = ? and row between ? and ?"""
    results_by_row = {graded.row.number: graded.results for graded in rows}
    for check in checks:
        for record in db.execute(query, [run.id, check, rows[0].row.number, rows[-1].row.number]):
            number, judge, prompt_version = record[:3]
            score, passed, reason, value, reply, decider, unsure, probability, not_applicable, turn = record[3:]
            passed, unsure, applies = to_optional_bool(passed), to_optional_bool(unsure), not not_applicable
            grade = Grade(score, passed, reason, False, value, reply, None, decider, unsure, probability, applies, turn)
            results_by_row[number].append(StoredResult(number, check, grade, judge, prompt_version))
    return rows
