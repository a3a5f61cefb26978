"""Fill in what format 1 left out of its JSON records, so that no reader needs a fallback for it."""

import json
from functools import partial

from sqlite_utils import Database

from storage.codec import CASE_COLUMNS, decode_case, encode_json
lazy from evaluators.generation.cases import EDITED_CHECKSUM, compute_case_checksum
lazy from evaluators.generation.kinds import QUESTION_KINDS
lazy from storage.datasets import compute_version_digest, iter_cases

_REQUEST_FIELDS = ("evaluators", "judge", "target", "suite", "label", "trial")
_CASE_DEFAULTS: dict[str, object] = {
    "messages": [],
    "expected_tools": None,
    "assertions": [],
    "turn": None,
    "json_columns": [],
}
_ANSWER_DEFAULTS = {"tool_calls": None, "chat": None}


def complete_format_1_records(db: Database) -> None:
    _nest_run_requests(db)
    _name_report_suites(db)
    _extend_generation_keys(db)
    _complete_review_copies(db)
    _tag_generated_cases(db)
    _list_recovered_rows(db)


def _nest_run_requests(db: Database) -> None:
    query = "select id, state from jobs where kind = 'evaluate' and json_type(state, '$.run_request') is null"
    for job_id, text in db.execute(query).fetchall():
        state = json.loads(text)
        state["run_request"] = {name: state.pop(name) for name in _REQUEST_FIELDS if name in state}
        db.execute("update jobs set state = ? where id = ?", [json.dumps(state), job_id])


def _name_report_suites(db: Database) -> None:
    """Name each report's suite. Where its schedule is deleted, the report's text is the only record of the name."""
    db.execute("""update jobs set state = json_set(state, '$.suite', coalesce(
            (select name from suites join schedules on suite_id = suites.id
                where schedules.id = json_extract(state, '$.schedule')),
            json_extract(state, '$.text')))
        where kind = 'report' and json_type(state, '$.suite') is null""")


def _extend_generation_keys(db: Database) -> None:
    """Give every key its sorted kinds and its passage filter. A key without them meant all kinds."""
    for generation_id, key in db.execute("select id, key from generations where key like '[%'").fetchall():
        request = json.loads(key)
        kinds, passage_indexes = request[5:] or (QUESTION_KINDS, None)
        new_key = encode_json([*request[:5], sorted(kinds), passage_indexes])
        db.execute("update generations set key = ? where id = ?", [new_key, generation_id])


def _complete_review_copies(db: Database) -> None:
    for review_id, copy in db.execute("select id, copy from reviews").fetchall():
        case, answer = json.loads(copy)
        completed = encode_json([_CASE_DEFAULTS | case, _ANSWER_DEFAULTS | answer])
        db.execute("update reviews set copy = ? where id = ?", [completed, review_id])


def _tag_generated_cases(db: Database) -> None:
    """Add `kind` and `checksum`. A case is known to be unedited only if its extracted reference ends its quote."""
    query = f"""select version_id, position, {CASE_COLUMNS} from cases
        where json_type(metadata, '$.checksum') is null and json_type(metadata, '$.source') is not null
        and (metadata ->> '$.origin' = 'extracted' or metadata ->> '$.origin' like 'written by %')"""
    version_ids = set()
    for version_id, position, *columns in db.execute(query).fetchall():
        case = decode_case(columns)
        is_as_quoted = len(case.references) == 1 and case.metadata.get("quote", "").endswith(case.references[0])
        is_unedited = case.metadata["origin"] == "extracted" and is_as_quoted
        metadata = {
            "kind": "direct",
            **case.metadata,
            "checksum": compute_case_checksum(case) if is_unedited else EDITED_CHECKSUM,
        }
        update = "update cases set metadata = ? where version_id = ? and position = ?"
        db.execute(update, [encode_json(metadata), version_id, position])
        version_ids.add(version_id)
    for version_id in version_ids:
        cases = partial(iter_cases, db, version_id)
        digest = compute_version_digest((case.fingerprint for case in cases()), cases)
        db.execute("update versions set digest = ? where id = ?", [digest, version_id])


def _list_recovered_rows(db: Database) -> None:
    """Give each recovery the run at which its incident began, and the rows that pass again."""
    query = """select run_id, evaluator, check_id, suite_id, version_id from comparisons join runs on id = run_id
        where detail ->> '$.incident.recovered' and json_type(detail, '$.incident.passing_again') is null"""
    incident_query = """select detail ->> '$.incident.down_since', detail -> '$.incident.down_cases'
        from comparisons join runs on id = run_id
        where suite_id = ? and check_id = ? and run_id < ? and detail ->> '$.incident.down_since'
        order by run_id desc limit 1"""
    rows_query = """select json_group_array(row) from results join answers using (run_id, row)
        join cases on version_id = ? and cases.position = answers.position
        where run_id = ? and evaluator = ? and passed and case_id in (select value from json_each(?))"""
    update = """update comparisons
        set detail = json_set(detail, '$.incident.was_down_since', ?, '$.incident.passing_again', json(?))
        where run_id = ? and evaluator = ?"""
    for run_id, name, check_id, suite_id, version_id in db.execute(query).fetchall():
        down_since, case_ids = db.execute(incident_query, [suite_id, check_id, run_id]).fetchone() or (None, "[]")
        (rows,) = db.execute(rows_query, [version_id, run_id, name, case_ids]).fetchone()
        db.execute(update, [down_since, rows, run_id, name])
