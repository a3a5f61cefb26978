"""Every database in tests/releases migrates without data loss, and its runs and jobs can be resumed."""

import asyncio
import gzip
import json
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from bot.operations.runs.options import RunOptions
from bot.operations.suites.reporting import GradeAndReportJob, SlotJob
from bot.slack.app import _JOB_HANDLERS
from evaluators.catalogue import use_language
from evaluators.generation.cases import is_case_edited
from storage.codec import CASE_COLUMNS, decode_case
from storage.store import get_database_lock
from tests.support.messages import has_message
from tests.support.processes import start_process
from tests.support.releases import export_database
from tests.support.slack import get_visible_text
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows

RELEASED_DATABASES = sorted((Path(__file__).parent / "releases").glob("*.sqlite.gz"))
only_format_1 = pytest.mark.parametrize("release_snapshot", RELEASED_DATABASES[:1], indirect=True)


@pytest.fixture(params=RELEASED_DATABASES, ids=lambda path: path.name)
def release_snapshot(request, isolated, monkeypatch):
    """Install a released database, and return the data that its release read from it. No schedule is due."""
    monkeypatch.setattr("bot.operations.suites.schedules.get_current_time", lambda: datetime(2026, 1, 1, tzinfo=UTC))
    Path("gradebot.db").write_bytes(gzip.decompress(request.param.read_bytes()))
    return json.loads(
        gzip.decompress(request.param.with_name(request.param.name.replace("sqlite", "json")).read_bytes())
    )


def fetch_rows(sql, path="gradebot.db"):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def drop_new_keys(actual, expected):
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: drop_new_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(drop_new_keys, actual, expected, strict=False))
    return pytest.approx(actual) if isinstance(actual, float) else actual


def drop_derived_values(contents):
    """Remove the values that each release derives differently. The stored rows are still compared."""
    contents = json.loads(json.dumps(contents))
    for run in contents["runs"]:
        for part in (run, run["comparison"] or {}, *run.get("comparisons", {}).values()):
            if "not_recovered" in part.get("alerts", ()):
                part["alerts"].remove("not_recovered")
        for tally in run["evaluators"].values():
            del tally["pass_rate"]
            if run["reviews"]:
                tally["passed"] += tally.pop("failed")
    return contents


def assert_matches_snapshot(expected):
    expected = drop_derived_values(expected)
    assert drop_new_keys(drop_derived_values(export_database()), expected) == expected


@pytest.mark.slow
def test_runs_and_datasets_match_the_release_snapshot(release_snapshot):
    assert_matches_snapshot(release_snapshot)


def test_migrated_schema_equals_that_of_a_new_database(release_snapshot, gradebot, monkeypatch):
    gradebot("runs")
    monkeypatch.setenv("GRADEBOT_DB", "new.db")
    gradebot("runs")
    schema = "select name, sql from sqlite_master where name not like 'sqlite_%' order by name"
    assert fetch_rows(schema) == fetch_rows(schema, "new.db")


def test_stored_job_states_deserialize(release_snapshot, gradebot):
    original_states = dict(fetch_rows("select id, state from jobs where kind != 'redraw'"))
    gradebot("runs")
    states = {state.kind: state for state in (*_JOB_HANDLERS, SlotJob, GradeAndReportJob)}
    jobs = fetch_rows("select id, kind, state from jobs")
    assert len(jobs) == len(original_states) > 0
    for job_id, kind, stored in jobs:
        expected = json.loads(original_states[job_id])
        if kind == "grade":
            # A restarted job finds its stopped run by the run's link to the job.
            expected.pop("stopped", None)
        if request := expected.get("run_request"):
            # Slack only ever set the fields of `RunOptions`.
            expected["run_request"] = {key: request[key] for key in request.keys() & RunOptions.model_fields}
        if kind == "slot":
            # A slot finds its run by the run's own link to the job, and no longer has Slack's fields or its reports.
            expected = {key: expected[key] for key in ("schedule", "by_hand")}
        elif kind in ("build_baseline", "lesson") and (run_ids := expected.pop("runs")):
            expected["checkpoints"] = {"runs": run_ids}
        elif kind == "try_rule" and (trial_id := expected.pop("trial")):
            expected["checkpoints"] = {"runs": [expected["run"], trial_id]}
        actual = states[kind].model_validate_json(stored).model_dump(mode="json")
        assert drop_new_keys(actual.get("run_request", {}) | actual, expected) == expected


def test_a_resumed_run_calls_the_model_only_for_pending_rows(release_snapshot, endpoint, gradebot):
    stopped = next(run for run in release_snapshot["runs"] if run["status"] == "stopped")
    resumed = gradebot("resume", stopped["run"], "--json")
    assert (resumed["status"], len(endpoint.calls)) == ("finished", stopped["evaluators"]["qa"]["pending"])


def test_a_suite_is_compared_with_the_baseline_that_it_had(release_snapshot, gradebot):
    define_target()
    set_wrong_rows(range(1, 11))
    comparison = gradebot("report", "nightly", "--run", "--json")["comparison"]
    assert (comparison["status"], comparison["broke"]) == ("regressed", 10)


def test_an_unchanged_file_creates_no_version(release_snapshot, gradebot):
    Path("nightly.csv").write_bytes(build_answers_csv(count=12))
    assert gradebot("evaluate", "nightly.csv", "-e", "exact_match", "--json")["version"] == 1


async def test_slack_shows_its_schedule_reviews_and_comments(release_snapshot, endpoint, slack):
    (schedules,) = await slack.type("/gradebot schedules")
    assert "words 言葉" in get_visible_text(schedules)
    reviewed = next(run for run in release_snapshot["runs"] if run["suite"] and run["reviews"])
    (row,) = await slack.type(f"/gradebot show {reviewed['run']} 1")
    assert "rwords 言葉" in get_visible_text(row)


@only_format_1
def test_every_comparison_review_and_suite_is_migrated(release_snapshot, gradebot):
    counts = """select (select count(distinct run_id) from comparisons), (select count(*) from reviews),
        (select count(*) from suites)"""
    before = fetch_rows(counts)
    gradebot("runs")
    assert min(before[0]) > 0
    assert fetch_rows(counts) == before
    assert (
        fetch_rows("select id from reviews where check_id is null union select id from suites where definition is null")
        == []
    )
    assert fetch_rows("pragma foreign_key_check") == []
    assert fetch_rows(counts, "gradebot.db.before-upgrade-1") == before


@only_format_1
def test_generated_cases_gain_a_checksum_that_tells_whether_they_were_edited(release_snapshot, gradebot):
    gradebot("runs")
    cases = map(decode_case, fetch_rows(f"select {CASE_COLUMNS} from cases where metadata like '%extracted%'"))
    assert {(case.metadata["kind"], is_case_edited(case)) for case in cases if case.references == ("$5",)} == {
        ("direct", False)
    }


@pytest.mark.parametrize("release_snapshot", RELEASED_DATABASES[:2], indirect=True)
def test_a_pair_that_was_dropped_before_the_upgrade_counts_as_reviewed(release_snapshot, gradebot):
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.execute("update drafts set flaw = 'by_person' where number = 1")
    dropped = fetch_rows("select question, reference from drafts where number = 1")
    gradebot("runs")
    assert dropped
    assert (
        fetch_rows("select original_question, original_reference from drafts where reviewed_at is not null") == dropped
    )


@only_format_1
def test_a_recovery_gains_its_incident_and_rows(release_snapshot, gradebot):
    # Run 9 passed and run 10 regressed. Swapping their incidents makes run 10 a recovery.
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.execute("""update comparisons set detail = json_set(detail, '$.down_since', 9, '$.down_cases',
            json((select json_group_array(case_id) from cases
                where version_id = (select version_id from runs where id = 9) and position in (0, 11))))
            where run_id = 9""")
        db.execute("""update comparisons set detail = json_set(detail, '$.recovered', json('true'),
            '$.down_since', null, '$.status', 'unchanged') where run_id = 10""")
    gradebot("runs")
    ((incident,),) = fetch_rows("select detail -> '$.incident' from comparisons where run_id = 10")
    assert (json.loads(incident)["was_down_since"], json.loads(incident)["passing_again"]) == (9, [12])


@pytest.mark.slow
@only_format_1
async def test_a_kill_in_the_middle_of_the_upgrade_rolls_it_back(release_snapshot):
    schema = "select sql from sqlite_master order by name"
    before = fetch_rows(schema)
    kill = (
        "import os, storage.migrations as m; m.review_by_check.__globals__['compute_digest'] = lambda *_: os._exit(9)"
    )
    program = (sys.executable, "-c", f"{kill}; import runpy; runpy.run_module('bot', run_name='__main__')")
    async with start_process("runs", program=program) as process:
        assert await process.wait() == 9
    assert fetch_rows(schema) == before
    await asyncio.to_thread(assert_matches_snapshot, release_snapshot)


@only_format_1
def test_upgrade_is_refused_while_a_server_is_running(release_snapshot, gradebot):
    with get_database_lock(Path("gradebot.db"), "server", timeout=0):
        assert has_message(gradebot("runs", status=3), "error.older_server")
    assert gradebot("runs", "--json")


def test_a_stored_sentence_stays_literal_and_a_new_warning_follows_the_reader(release_snapshot, gradebot):
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.execute("""update runs set source = json_set(source, '$.warnings', json('["古い {警告}"]')) where id = 1""")
    assert gradebot("show", 1, "--json")["warnings"] == ["古い {警告}"]
    Path("total.csv").write_text('question,reference,prediction\nA?,1,1\nB?,2,2\nC?,3"x,3,extra\n', "utf-8")
    run_id = gradebot("evaluate", "total.csv", "-e", "exact_match", "--json")["run"]
    with use_language("ja"):
        (skipped,) = gradebot("show", run_id, "--json")["skipped_rows"]
    assert has_message(skipped["cause"], "row.too_wide", language="ja", cells=4)
