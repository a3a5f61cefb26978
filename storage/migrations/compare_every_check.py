"""Give a run a comparison for each of its checks, and group a comparison's fields."""

import json

from sqlite_utils import Database

from evaluators.scoring.checks import parse_checks

# Each group's fields, by their names before and after.
_GROUPS = {
    "baseline": {"nights": "size", "baseline": "runs", "judged_otherwise": "judged_otherwise", "before_label": "label"},
    "left_out": {name: name for name in ("added", "removed", "edited", "ungraded")},
    "violations": {name: name for name in ("must_pass", "must_pass_missing", "lost", "floor", "unanswered")},
    "incident": {
        name: name
        for name in "down_since down_at lowest down_cases watched still_failing fell_further recovered".split()  # noqa: SIM905
    },
}


def compare_every_check(db: Database) -> None:
    query = "select run_id, in_baseline, rate, detail, plan from comparisons join runs on id = run_id"
    rows = db.execute(query).fetchall()
    # No table refers to this one, so dropping it deletes nothing else.
    db.execute("drop table comparisons")
    db.execute("""create table comparisons (
        run_id integer not null references runs on delete cascade,
        evaluator text not null,
        check_id text not null,
        in_baseline integer not null,
        rate real,
        detail text not null,
        primary key (run_id, evaluator)
    )""")
    for run_id, in_baseline, rate, detail_json, plan in rows:
        detail = json.loads(detail_json)
        detail |= {
            group: {new_name: detail.pop(old_name) for old_name, new_name in fields.items() if old_name in detail}
            for group, fields in _GROUPS.items()
        }
        check = parse_checks(json.loads(plan)["evaluators"])[detail["evaluator"]]
        values = [run_id, check.name, check.id, in_baseline, rate, json.dumps(detail | {"check_id": check.id})]
        db.execute("insert into comparisons values (?, ?, ?, ?, ?, ?)", values)
