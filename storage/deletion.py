"""Delete datasets and runs, with all data derived from them."""

from collections.abc import Iterator

from sqlite_utils import Database

from storage import comparisons, suites, text_deduplication
from storage.codec import encode_json
from storage.runs import StoredRun
from storage.scope import UNRESTRICTED_SCOPE
from storage.suites import Suite

_DATASET_RUN_IDS = "select runs.id from runs join versions on versions.id = version_id where dataset_id = ?"


def delete_dataset(db: Database, dataset_id: int) -> None:
    versions_query = "select id from versions where dataset_id = ?"
    db.execute(f"update suites set is_dataset_deleted = 1 where asked_version in ({versions_query})", [dataset_id])
    _delete_runs(db, [run_id for (run_id,) in db.execute(_DATASET_RUN_IDS, [dataset_id])])
    db.execute("delete from datasets where id = ?", [dataset_id])
    _delete_orphans(db)


def delete_run(db: Database, run_id: int) -> None:
    db.execute("delete from traffic_rates where run_id = ?", [run_id])
    _delete_runs(db, [run_id])
    _delete_orphans(db)


def delete_traffic_runs(db: Database, run_ids: list[int]) -> None:
    """Delete monitors' runs, and keep their counts for later comparisons."""
    _delete_runs(db, run_ids)
    _delete_orphans(db)


def delete_older_than(db: Database, cutoff: str) -> int:
    """Delete the runs and ended jobs from before `cutoff`, except runs that a suite's next report needs.

    Return the number of deleted runs.
    """
    retained_ids: set[int | None] = set()
    for suite in suites.list_suites(db, UNRESTRICTED_SCOPE):
        retained_ids |= {suite.rules.pinned, *(retained_run.id for retained_run in _iter_retained_runs(db, suite))}
    query = """select id from runs where created_at < ? and status not in ('running', 'cancelling')
        and coalesce(confirms, regrades, copied_from) is null"""
    expired_ids = [run_id for (run_id,) in db.execute(query, [cutoff]) if run_id not in retained_ids]
    # A suite's reviews still apply to its later runs.
    detach_query = (
        "update reviews set run_id = null where suite_id is not null and run_id in (select value from json_each(?))"
    )
    db.execute(detach_query, [encode_json(expired_ids)])
    _delete_runs(db, expired_ids)
    db.execute("delete from jobs where created_at < ? and not pending", [cutoff])
    db.execute("delete from generations where created_at < ? and dataset_id is null", [cutoff])
    _delete_orphans(db)
    return len(expired_ids)


def _iter_retained_runs(db: Database, suite: Suite) -> Iterator[StoredRun]:
    """Yield the suite's latest run and its latest with the suite's own target, and their checks' baselines."""
    own_target_runs = suites.list_regular_runs(db, suite.id, 1, only_own_target=True)
    for latest_run in (*suites.list_regular_runs(db, suite.id, 1), *own_target_runs):
        yield latest_run
        for check in latest_run.request.checks.values():
            yield from comparisons.select_baseline_runs(db, suite, check, latest_run.request.target, 2**62)


def _delete_runs(db: Database, run_ids: list[int]) -> None:
    """Delete the runs. The cascade deletes their answers, results, cache entries, reviews, messages and repeats."""
    in_run_ids = "in (select value from json_each(?1))"
    # A job's state contains user text: pasted data, comments and questions.
    job_condition = (
        f"id in (select job_id from runs where id {in_run_ids}) or json_extract(state, '$.run') {in_run_ids}"
    )
    db.execute(f"delete from jobs where not pending and ({job_condition})", [encode_json(run_ids)])
    # A trial of examples has copies of reviewed answers from any of its suite's runs.
    suite_runs_query = f"select id from runs where suite_id in (select suite_id from runs where id {in_run_ids})"
    db.execute(
        f"delete from runs where kind = 'calibrate' and copied_from in ({suite_runs_query})", [encode_json(run_ids)]
    )
    db.execute(f"delete from runs where id {in_run_ids}", [encode_json(run_ids)])


def _delete_orphans(db: Database) -> None:
    text_deduplication.delete_unused_texts(db)
    db.execute("""delete from datasets where name is null
        and id not in (select dataset_id from versions join runs on version_id = versions.id)""")
    # Only its creator may delete a schedule, so its suite is retained, and its next report names what is missing.
    empty_condition = (
        "id not in (select suite_id from runs where suite_id is not null union select suite_id from monitors)"
    )
    db.execute(f"delete from suites where {empty_condition} and id not in (select suite_id from schedules)")
    db.execute(f"""update suites set rules = '{{}}', definition = null, asked_version = null, searched_corpus = null
        where {empty_condition}""")
    db.execute("""delete from corpora where id not in (select corpus_id from generations)
        and id not in (select corpus_id from runs where corpus_id is not null)
        and id not in (select searched_corpus from suites where searched_corpus is not null)""")
