"""Add the undecided outcome, and convert stored comparisons and rechecks to the `CheckVerdict` format."""

import json

from sqlite_utils import Database

from evaluators.scoring.checks import parse_checks

_OUTCOME = """case when not_applicable then 'not_applicable' when passed is null then 'ungraded'
    when unsure then 'undecided' when passed then 'passed' else 'failed' end"""


def store_verdicts(db: Database) -> None:
    db.execute("alter table results add column probability real")
    db.execute("update runs set plan = json_set(plan, '$.gradebot_version', '0.1.0')")
    # A recheck's verdict becomes a rank, in which 3 is a pass and 0 a failure.
    db.execute("""update rechecks set verdicts =
        (select json_group_object(key, iif(value, 3, 0)) from json_each(verdicts))""")
    db.execute("drop view result_list")
    db.execute(f"""create view result_list as
        select results.run_id as run, results.row, case_id as id, question, refs as reference, context, prediction,
            evaluator, {_OUTCOME} as outcome,
            score, value, reasoning, judge, prompt_version, cause, answers.error as target_error
        from results
        join runs on runs.id = results.run_id
        join answers on answers.run_id = results.run_id and answers.row = results.row
        join cases on cases.version_id = runs.version_id and cases.position = answers.position""")
    _rewrite_comparisons(db)


def _rewrite_comparisons(db: Database) -> None:
    """Give each check of a compared run a comparison, with the check's id and its pass rate as they are computed now.

    Format 1 compared only a run's first check. The others are in the baseline if that one is.
    """
    query = "select id, plan, suite_id from runs where id in (select run_id from comparisons)"
    for run_id, plan_text, suite_id in db.execute(query).fetchall():
        plan = json.loads(plan_text)
        query = "select evaluator, check_id, in_baseline, detail from comparisons where run_id = ? order by rowid"
        stored = {name: fields for name, *fields in db.execute(query, [run_id])}
        _, first_in_baseline, _ = next(iter(stored.values()))
        db.execute("delete from comparisons where run_id = ?", [run_id])
        for name, check in parse_checks(plan["evaluators"], plan.get("named")).items():
            default_detail = json.dumps({"evaluator": name, "can_alert": check.alert, "why": "first"})
            old_id, in_baseline, detail = stored.get(name, (check.id, first_in_baseline, default_detail))
            if old_id != check.id:
                # An id omits default options, so it changes for a check that specifies a former default.
                query = "update reviews set check_id = ? where check_id = ? and suite_id = ? and evaluator = ?"
                db.execute(query, [check.id, old_id, suite_id, name])
                query = "update or ignore traffic_rates set check_id = ? where check_id = ? and suite_id = ?"
                db.execute(query, [check.id, old_id, suite_id])
            rate = _compute_pass_rate(db, run_id, name)
            verdict = _convert_comparison(detail) | {"check_id": check.id, "pass_rate": rate}
            values = [run_id, name, check.id, in_baseline, rate, json.dumps(verdict)]
            db.execute("insert into comparisons values (?, ?, ?, ?, ?, ?)", values)


def _convert_comparison(detail: str) -> dict[str, object]:
    converted = json.loads(detail)
    converted.pop("broke_again", None)
    converted["proofs"] = [proof for proof in converted.get("proofs", ()) if not proof.pop("is_accepted", False)]
    for part in ("asked_again", "baseline", "left_out", "violations", "incident"):
        converted.setdefault(part, {})
    converted["violations"].setdefault("unanswered", 0)
    return dict(converted)


def _compute_pass_rate(db: Database, run_id: int, name: str) -> float | None:
    query = f"""select iif(count(passed), total({_OUTCOME} = 'passed')
            / (count(*) - count(not_applicable) + (select count(*) from skipped where run_id = ?1)), null)
        from results where run_id = ?1 and evaluator = ?2"""
    rate: float | None = db.execute(query, [run_id, name]).fetchone()[0]
    return rate
