"""Link each review to its check's id instead of the check's spec text."""

import json

from sqlite_utils import Database

from evaluators.core.cases import compute_digest
from evaluators.scoring.checks import parse_checks, parse_evaluator_name


def review_by_check(db: Database) -> None:
    """A review may have outlived its run. Its digest covers the spec's options, and so identifies them.

    Where no run with those options is left, `check_id` stays null, and the review counts under its evaluator's name.
    """
    db.execute("alter table reviews add column check_id text")
    specs = [spec for (spec,) in db.execute("select distinct value from runs, json_each(plan, '$.evaluators')")]
    for review in list(db.query("select id, evaluator, answer_digest, copy from reviews")):
        _, answer = json.loads(review["copy"])
        for spec in (
            review["evaluator"],
            *(spec for spec in specs if parse_evaluator_name(spec) == parse_evaluator_name(review["evaluator"])),
        ):
            (check,) = parse_checks([spec]).values()
            retrieved = answer["retrieved"] if "retrieved" in check.needs else None
            texts = [answer["prediction"] or "", answer["prediction_b"] or "", *(retrieved or ())]
            if compute_digest(spec.strip().partition(":")[2], *texts) == review["answer_digest"]:
                query = "update reviews set check_id = ?, answer_digest = ? where id = ?"
                db.execute(query, [check.id, compute_digest(*texts), review["id"]])
                break
