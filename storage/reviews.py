"""Human reviews of answers. The judge's results are never modified."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from sqlite_utils import Database

from evaluators.core.cases import Answer, Row, compute_digest, serialize_for_digest
from evaluators.core.checks import Check
from evaluators.core.grades import Outcome
from storage import text_deduplication
from storage.bulk import insert_row
from storage.codec import decode_row, encode_json, encode_row, to_optional_bool
from storage.results import OUTCOME_SQL, StoredResult, Tally
from storage.runs import StoredRun
from storage.store import get_timestamp

# A spot check is a blind review. "fixed" and "retired" concern the case, not the judge.
ReviewKind = Literal["review", "spot_check", "fixed", "retired"]


@dataclass(frozen=True)
class Review:
    id: int
    run_id: int | None
    evaluator: str
    person: str
    name: str
    kind: ReviewKind
    passed: bool | None
    reason: str | None
    created_at: str
    # The judge's verdict in the loaded run, or when a whole suite is loaded, at the time of the review.
    judged: bool | None
    # The judge's outcome in the loaded run. If it is undecided, `judged` is only an estimate.
    judge_outcome: Outcome | None = None


@dataclass(frozen=True)
class ReviewedAnswer:
    row: Row
    judge_version: tuple[str | None, str | None]
    reviews: list[Review]


@dataclass(frozen=True)
class ReviewCounts:
    reviewed: int
    overturned: int
    disputed: int


def get_consensus(reviews: Sequence[Review]) -> bool | None:
    """Return the reviewers' unanimous verdict, or None if there is no review or they disagree."""
    return verdicts.pop() if len(verdicts := _get_current_verdicts(reviews)) == 1 else None


def is_disputed(reviews: Sequence[Review]) -> bool:
    return len(_get_current_verdicts(reviews)) > 1


def get_verdict_after_fix(reviews: Sequence[Review]) -> bool | None:
    """Return the answer's verdict against its latest fixed reference, if there is one."""
    return next((review.passed for review in reversed(reviews) if review.kind == "fixed"), None)


def _get_current_verdicts(reviews: Sequence[Review]) -> set[bool]:
    """Return each reviewer's last verdict. Fixing the reference invalidates earlier verdicts."""
    last_fix_id = max((review.id for review in reviews if review.kind == "fixed"), default=0)
    current = (review for review in reviews if review.passed is not None and review.id >= last_fix_id)
    return set({review.person: bool(review.passed) for review in current}.values())


def get_review_outcome(reviews: Sequence[Review]) -> Outcome | None:
    """Return the outcome that overrides the judge's, or None if there is no review or reviewers disagree."""
    if any(review.kind == "retired" for review in reviews):
        return "not_applicable"
    if (consensus := get_consensus(reviews)) is not None:
        return "passed" if consensus else "failed"
    # A fixed reference without a verdict means that the judge was undecided against it.
    return "undecided" if reviews and reviews[-1].kind == "fixed" else None


def apply_to_tally(tally: Tally, by_row: Sequence[Sequence[Review]]) -> Tally:
    """Return `tally` with the reviewers' outcomes overriding the judge's."""
    counts: dict[str, Any] = {outcome: getattr(tally, outcome) for outcome in get_args(Outcome)}
    for row_reviews in by_row:
        if (outcome := get_review_outcome(row_reviews)) and (judge_outcome := row_reviews[0].judge_outcome):
            counts[judge_outcome] -= 1
            counts[outcome] += 1
    return replace(tally, **counts, unanswered=min(tally.unanswered, counts["ungraded"]))


def count_reviews(by_row: Sequence[Sequence[Review]]) -> ReviewCounts:
    outcome_pairs = ({get_review_outcome(row_reviews), row_reviews[0].judge_outcome} for row_reviews in by_row)
    overturned = sum(outcomes == {"passed", "failed"} for outcomes in outcome_pairs)
    return ReviewCounts(len(by_row), overturned, sum(map(is_disputed, by_row)))


def group_by_check(by_row: Mapping[int, Sequence[Review]], evaluator: str) -> dict[int, list[Review]]:
    filtered = {row: [review for review in by_row[row] if review.evaluator == evaluator] for row in by_row}
    return {row: row_reviews for row, row_reviews in filtered.items() if row_reviews}


_REVIEWS = "select reviews.*, coalesce(people.name, person) as name"
_APPLIES_TO_RUN = "(reviews.suite_id = :suite_id or reviews.run_id = :run_id)"
_IS_VERDICT = "kind in ('review', 'spot_check')"
_IS_SAME_ANSWER = "(check_id, fingerprint, answer_digest) = (:check_id, :fingerprint, :answer_digest)"
_IS_OWN_REVIEW = f"{_APPLIES_TO_RUN} and {_IS_VERDICT} and {_IS_SAME_ANSWER} and person = :person"


def add_review(
    db: Database,
    run: StoredRun,
    row: Row,
    result: StoredResult,
    person: str,
    kind: ReviewKind,
    passed: bool | None,
    reason: str | None,
) -> int | None:
    """Store a review and return its id.

    A verdict replaces the earlier one of `person` on that answer. If they are equal, store nothing and return None.
    """
    key = _build_review_key(run, row, result.evaluator, person)
    if kind in ("review", "spot_check"):
        query = f"""select 1 from reviews where {_IS_OWN_REVIEW} and passed = :passed
        and id > (select coalesce(max(id), 0)
            from reviews where {_APPLIES_TO_RUN} and kind = 'fixed' and fingerprint = :fingerprint)"""
        if db.execute(query, {**key, "passed": passed}).fetchone():
            return None
        delete_review(db, run, row, result.evaluator, person)
    answer = {"dataset_id": run.version.dataset_id, "evaluator": result.evaluator, "copy": encode_row(row)}
    judgement = {"judged": result.grade.passed, "judge": result.judge, "prompt_version": result.prompt_version}
    review = {"kind": kind, "passed": passed, "reason": reason, "created_at": get_timestamp()}
    return insert_row(db, "reviews", {**key, **answer, **judgement, **review})


def set_review_reason(db: Database, run: StoredRun, row: Row, evaluator: str, person: str, reason: str | None) -> bool:
    """Store the reason for a review. Return False if the person has no review of that answer."""
    values = {**_build_review_key(run, row, evaluator, person), "reason": reason}
    return bool(db.execute(f"update reviews set reason = :reason where {_IS_OWN_REVIEW}", values).rowcount)


def delete_review(db: Database, run: StoredRun, row: Row, evaluator: str, person: str) -> bool:
    key = _build_review_key(run, row, evaluator, person)
    return bool(db.execute(f"delete from reviews where {_IS_OWN_REVIEW}", key).rowcount)


def load_run_reviews(db: Database, run: StoredRun) -> dict[int, list[Review]]:
    values: dict[str, object] = {"suite_id": run.suite_id, "run_id": run.id, "version": run.version.id}
    if not db.execute(f"select 1 from reviews where {_APPLIES_TO_RUN}", values).fetchone():
        return {}
    values["checks"] = encode_json({name: check.id for name, check in run.request.checks.items()})
    query = f"""{_REVIEWS}, checks.key as check_name, answers.row, prediction, prediction_b, retrieved,
            results.passed as verdict, {OUTCOME_SQL} as judge_outcome
        from answers cross join cases on version_id = :version and cases.position = answers.position
        cross join reviews on reviews.fingerprint = cases.fingerprint and {_APPLIES_TO_RUN}
        cross join json_each(:checks) as checks on checks.value = reviews.check_id
        join results on (results.run_id, results.evaluator, results.row) = (:run_id, checks.key, answers.row)
        left join people on people.id = person
        where answers.run_id = :run_id and prediction is not null order by answers.row, reviews.id"""
    reviews_by_row, unpack = defaultdict(list), text_deduplication.create_unpacker(db)
    for record in db.query(query, values):
        answer = Answer(record["prediction"], record["prediction_b"], json.loads(unpack(record["retrieved"] or "null")))
        if record["answer_digest"] == _compute_answer_digest(run.request.checks[record["check_name"]], answer):
            record["evaluator"] = record["check_name"]
            reviews_by_row[record["row"]].append(_parse_review(record, record["verdict"]))
    return dict(reviews_by_row)


def find_review_outcome(db: Database, run: StoredRun, row: Row, evaluator: str) -> Outcome | None:
    """Return the reviewers' outcome for the answer in `row`, which need not belong to `run`."""
    query = f"""{_REVIEWS} from reviews left join people on people.id = person
        where {_APPLIES_TO_RUN} and {_IS_SAME_ANSWER} order by reviews.id"""
    records = db.query(query, _build_review_key(run, row, evaluator, ""))
    return get_review_outcome([_parse_review(record, None) for record in records])


def load_suite_reviews(db: Database, suite_id: int, check: Check) -> list[ReviewedAnswer]:
    """Return the answers that have a reviewer's verdict, in the order of their first review."""
    query = f"""{_REVIEWS} from reviews left join people on people.id = person
        where suite_id = ? and coalesce(check_id = ?, evaluator = ?) and {_IS_VERDICT} order by reviews.id"""
    by_answer = defaultdict(list)
    for record in db.query(query, [suite_id, check.id, check.name]):
        by_answer[record["fingerprint"], record["answer_digest"]].append(record)
    return [
        ReviewedAnswer(
            decode_row(number, latest["copy"]),
            (latest["judge"], latest["prompt_version"]),
            [_parse_review(record, latest["judged"]) for record in (*earlier, latest)],
        )
        for number, (*earlier, latest) in enumerate(by_answer.values(), 1)
    ]


def find_matching_row(db: Database, run: StoredRun, row: Row) -> int | None:
    """Return the number of the run's row that has the same case and answer as another run's row."""
    query = """select row from cases join answers on run_id = ? and answers.position = cases.position
        where version_id = ? and case_id = ? and fingerprint = ? and prediction = ?"""
    cursor = db.execute(query, [run.id, run.version.id, row.case.id, row.case.fingerprint, row.answer.prediction])
    return next((number for (number,) in cursor.fetchall()), None)


def ensure_spot_checks(db: Database, run_id: int, rows: Mapping[int, bool]) -> dict[int, bool]:
    """Store `rows` (row number to `asked` flag) unless the run already has spot checks, and return the run's."""
    if not load_spot_checks(db, run_id):
        db.conn.executemany("insert into spot_checks values (?, ?, ?)", ((run_id, *item) for item in rows.items()))
    return load_spot_checks(db, run_id)


def load_spot_checks(db: Database, run_id: int) -> dict[int, bool]:
    query = "select row, asked from spot_checks where run_id = ? order by row"
    return {row: bool(asked) for row, asked in db.execute(query, [run_id])}


def list_spot_checked_runs(db: Database, suite_id: int, check: Check, up_to: int) -> list[int]:
    """Return the runs with an answered spot check about this check, oldest first."""
    query = """select distinct run_id from reviews where suite_id = ? and coalesce(check_id = ?, evaluator = ?)
        and kind = 'spot_check' and run_id <= ? order by 1"""
    return [run_id for (run_id,) in db.execute(query, [suite_id, check.id, check.name, up_to])]


def save_person_name(db: Database, person: str, name: str) -> None:
    db.execute("insert or replace into people values (?, ?)", [person, name])


def _compute_answer_digest(check: Check, answer: Answer) -> str:
    """Return a digest of the parts of the answer that the check grades."""
    retrieved = answer.retrieved if "retrieved" in check.needs else None
    chat = (*(answer.chat.before or ()), *answer.chat.after[:-1]) if answer.chat else ()
    steps = [serialize_for_digest(parts) for parts in (answer.tool_calls, chat) if parts]
    return compute_digest(answer.prediction or "", answer.prediction_b or "", *retrieved or (), *steps)


def _build_review_key(run: StoredRun, row: Row, evaluator: str, person: str) -> dict[str, object]:
    check = run.request.checks[evaluator]
    answer = {"fingerprint": row.case.fingerprint, "answer_digest": _compute_answer_digest(check, row.answer)}
    return {"suite_id": run.suite_id, "run_id": run.id, "check_id": check.id, "person": person, **answer}


def _parse_review(row: Mapping[str, Any], judged: int | None) -> Review:
    passed, verdict = to_optional_bool(row["passed"]), to_optional_bool(judged)
    identity = (row["id"], row["run_id"], row["evaluator"], row["person"], row["name"], row["kind"])
    return Review(*identity, passed, row["reason"], row["created_at"], verdict, row.get("judge_outcome"))
