"""Store each suite's definition, initialized from its last run that had a target."""

import json

from sqlite_utils import Database


def store_suite_definitions(db: Database) -> None:
    db.execute("alter table suites add column definition text")
    db.execute("alter table suites add column asked_version integer references versions on delete set null")
    db.execute("alter table suites add column searched_corpus integer references corpora")
    query = """select plan, source, corpus_id, (select max(id) from versions where dataset_id = used.dataset_id)
        from runs join versions as used on used.id = version_id
        where suite_id = ? and kind = 'evaluate' and not json_extract(plan, '$.trial')
        order by json_extract(plan, '$.target') is not null desc, status = 'finished' desc, runs.id desc limit 1"""
    for (suite_id,) in db.execute("select id from suites").fetchall():
        for stored_plan, source, corpus_id, newest_version in db.execute(query, [suite_id]).fetchall():
            plan, documents = json.loads(stored_plan), json.loads(source).get("documents") or []
            definition = {
                "checks": plan["evaluators"],
                "judge": plan["judge"],
                "target": plan.get("target"),
                "documents": documents,
            }
            db.execute(
                "update suites set definition = ?, asked_version = ?, searched_corpus = ? where id = ?",
                [json.dumps(definition), newest_version, corpus_id if documents else None, suite_id],
            )
