"""The server's events, the server without Slack, and the jobs that an older release left pending."""

import asyncio
import json
import logging
import os
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
from aiohttp import web

from bot.operations.comparisons.verdict import run_and_compare
from bot.operations.records import StorageError
from bot.operations.runtime.context import Context
from bot.operations.runtime.services import open_services
from bot.operations.suites.reporting import SlotJob, run_slot_job
from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, TEAM_ID
from bot.server.process import serve_without_slack
from bot.settings import Settings
from tests.support.messages import get_text, has_message
from tests.support.processes import start_process
from tests.support.schedules import create_daily_schedule
from tests.support.slack import get_button_ids, run_bot, shows_message, wait_for_jobs_and_events, wait_until
from tests.support.suites import WRONG_ANSWER, build_answers_csv, define_target, set_wrong_rows, submit_suite_run
from tests.support.traffic import build_daily_spans, define_monitor, run_trace_receiver

YEARLY = "0 9 1 1 *"


@pytest.fixture(autouse=True)
def target(isolated):
    define_target()


@pytest.fixture
def cli(gradebot):
    return lambda *arguments, **options: asyncio.to_thread(gradebot, *arguments, **options)


def execute_sql(sql, *parameters):
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        return db.execute(sql, parameters).fetchall()


def insert_job(kind, state, creator=DEFAULT_USER):
    """Store a pending job, with the fields that every job had while all were Slack's."""
    state = {"thread_ts": None, "response_url": None, "ts": None, "sent": [], "locale": "en"} | state
    execute_sql(
        """insert into jobs (key, kind, workspace, channel, creator, state, pending, created_at)
        values (hex(randomblob(8)), ?, ?, ?, ?, ?, 1, '2027')""",
        *(kind, TEAM_ID, MAIN_CHANNEL, creator, json.dumps(state)),
    )


def revert_events_migration():
    execute_sql("drop table events")
    execute_sql("delete from _sqlite_migrations where name = 'store_events'")


def make_schedules_due(day=1):
    execute_sql("update schedules set next_at = ?", f"2020-01-0{day}T00:00:00+00:00")


async def wait_for_slot(server):
    await wait_until(lambda: not execute_sql("select 1 from schedules where next_at < '2021'"))
    await wait_for_jobs_and_events(server)


def list_reports(slack):
    return [message for message in slack.bot_messages if "thread_ts" not in message and "only" not in message]


@asynccontextmanager
async def run_without_slack(address=None):
    async with open_services(Settings.load()) as services, serve_without_slack(services, address) as server:
        yield server


async def test_a_resume_in_the_terminal_updates_the_messages_of_a_running_server(slack, cli):
    set_wrong_rows([1, 2], wrong_answer=None)
    summary, *_ = await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot target=app")
    set_wrong_rows(())
    await cli("resume", 1)
    await wait_until(lambda: shows_message(summary, "summary.counts", passed=30))
    assert slack.get_row_message(summary, 1)["text"].startswith("✅")
    await wait_until(lambda: not execute_sql("select * from events"))


async def test_an_acceptance_while_the_server_is_down_is_shown_after_an_outage(sandbox, cli, faults):
    async with run_bot(sandbox) as slack:
        await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq")
        report, *_ = await slack.upload(build_answers_csv(range(1, 11)), "faq.csv", "@Gradebot suite=faq")
    assert "accept_baseline" in get_button_ids(report)
    await cli("suite", "faq", "--accept", 2)
    async with run_without_slack() as server:
        await wait_for_jobs_and_events(server)
    assert execute_sql("select kind, run_id from events") == [("baseline_accepted", 2)]
    faults["chat.update"] += [web.json_response({"ok": False, "error": "invalid_auth"})]
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    assert "accept_baseline" not in get_button_ids(report)


async def test_an_undo_in_the_terminal_restores_the_verdict_and_its_event_goes_with_the_run(sandbox, cli):
    async with run_bot(sandbox) as slack:
        report, *_ = await slack.upload(build_answers_csv([2], count=4), "faq.csv", "@Gradebot suite=faq")
        await cli("suite", "faq", "--floor", "90")
        await slack.click(slack.get_row_message(report, 2), "fix_reference")
        await slack.submit(another=WRONG_ANSWER)
    assert execute_sql("select detail ->> '$.violations.floor' from comparisons") == [(None,)]
    await cli("datasets", "undo", execute_sql("select max(id) from saves")[0][0])
    assert execute_sql("select detail ->> '$.violations.floor' from comparisons") == [(0.9,)]
    assert ("review_propagated", 2) in execute_sql("select kind, row from events")
    await cli("delete", 1, "--yes")
    assert execute_sql("select * from events") == []


async def test_undoing_a_new_dataset_in_the_terminal_updates_the_summary_that_names_it(slack, cli):
    Path("typo.csv").write_bytes(build_answers_csv(count=4))
    await cli("datasets", "add", "typo.csv", "--channel", MAIN_CHANNEL)
    summary, *_ = await slack.upload(build_answers_csv(count=4), "typo.csv")
    assert shows_message(summary, "summary.dataset", name="typo", version=1)
    await cli("datasets", "undo", 1)
    await slack.wait_until_idle()
    assert not shows_message(summary, "summary.dataset", name="typo", version=1)


def test_a_run_with_no_messages_leaves_no_events(gradebot):
    for wrong_rows in ((), range(1, 11)):
        submit_suite_run(gradebot, wrong_rows)
    gradebot("suite", "faq", "--accept", 2)
    assert execute_sql("select * from events") == []


def test_schedules_are_managed_in_the_terminal(gradebot):
    assert has_message(gradebot("schedules"), "cli.no_schedules")
    submit_suite_run(gradebot)
    assert has_message(gradebot("schedules", "add", "faq", "daily", status=2), "schedule.bad_cron")
    assert has_message(gradebot("schedules", "add", "faq", YEARLY, "--zone", "Mars", status=2), "schedule.bad_zone")
    added = gradebot("schedules", "add", "faq", YEARLY, "--zone", "Asia/Tokyo", "--only-changes", "--json")
    assert (added["channel"], added["runs_suite"], added["only_changes"]) == (None, False, True)
    assert added["next_at"].endswith("-01-01T00:00:00+00:00")
    assert has_message(gradebot("schedules", "pause", 1), "schedule.paused")
    assert gradebot("schedules", "--json") == [added | {"paused": True, "next_at": None}]
    assert gradebot("schedules", "resume", 1, "--json") == added
    assert has_message(gradebot("schedules", "delete", 1), "schedule.was_deleted", name="faq")
    assert has_message(gradebot("schedules", "pause", 1, status=2), "schedule.unknown", id=1)


async def test_a_pause_in_the_terminal_updates_the_schedules_message(slack, cli):
    message = await create_daily_schedule(slack)
    await cli("schedules", "pause", 1)
    await wait_until(lambda: shows_message(message, "schedule.is_paused"))


async def test_a_logged_alert_is_still_posted_once_slack_is_attached(sandbox, gradebot, cli, caplog):
    caplog.set_level(logging.INFO, "bot.server.reports")
    await asyncio.to_thread(submit_suite_run, gradebot, (), "--target", "app", "--channel", MAIN_CHANNEL)
    await cli("schedules", "add", "faq", YEARLY, "--only-changes")
    insert_job("report", {"text": "left pending"})
    set_wrong_rows(range(1, 11))
    make_schedules_due()
    async with run_without_slack() as server:
        await wait_for_slot(server)
    (record,) = list_logged_reports(caplog)
    assert (record.levelname, record.run) == ("WARNING", 2)
    assert record.getMessage().startswith("Report: 🔴 faq")
    assert execute_sql("select kind from jobs where pending") == [("report",)]
    make_schedules_due(day=2)
    async with run_bot(sandbox) as slack:
        await wait_for_slot(slack.bot)
        (listing,) = await slack.type("/gradebot schedules")
        await slack.click(listing, "edit_schedule")
    pending, report = list_reports(slack)
    assert pending["text"] == "left pending"
    assert report["text"].startswith("🔴 faq")


def list_logged_reports(caplog):
    return [record for record in caplog.records if record.name == "bot.server.reports"]


@pytest.mark.parametrize("options", [(), ("--target", "app")])
async def test_an_alert_is_logged_once_and_posted_once(sandbox, gradebot, cli, caplog, options):
    caplog.set_level(logging.INFO, "bot.server.reports")
    for wrong_rows in ((), range(1, 11)):
        set_wrong_rows(wrong_rows)
        await asyncio.to_thread(submit_suite_run, gradebot, wrong_rows, *options, "--channel", MAIN_CHANNEL)
    await cli("schedules", "add", "faq", YEARLY, "--only-changes")
    for day in (1, 2):
        make_schedules_due(day)
        async with run_without_slack() as server:
            await wait_for_slot(server)
    assert [record.levelname for record in list_logged_reports(caplog)] == ["WARNING"]
    assert execute_sql("select reported_run from schedules")[0][0] >= 2
    for day in (3, 4):
        make_schedules_due(day)
        async with run_bot(sandbox) as slack:
            await wait_for_slot(slack.bot)
    (report,) = list_reports(slack)
    assert report["text"].startswith("🔴 faq")
    assert slack.get_row_message(report, 1)


async def test_stopped_traffic_is_logged_after_the_last_run(sandbox, port, cli, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "bot.server.reports")
    define_monitor()
    async with run_trace_receiver(sandbox, port) as receiver:
        await receiver.send(build_daily_spans())
    await cli("schedules", "add", "prod", YEARLY, "--only-changes")
    for day in (1, 2, 3):
        make_schedules_due(day)
        async with run_without_slack() as server:
            await wait_for_slot(server)
        monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: time.time() + 86_400)
    first, stopped = list_logged_reports(caplog)
    assert (first.run, stopped.levelname) == (1, "WARNING")
    assert has_message(stopped.getMessage(), "monitor.stopped", name="prod")


async def test_a_monitors_verdict_is_stored_only_with_its_event(sandbox, port, cli):
    define_monitor()
    async with run_trace_receiver(sandbox, port) as receiver:
        await receiver.send(build_daily_spans())
        await cli("schedules", "add", "prod", YEARLY)
        await receiver.click((await receiver.type("/gradebot schedules"))[0], "run_schedule")
        execute_sql("delete from comparisons")
        execute_sql("create trigger reject_events before insert on events begin select raise(abort, 'rejected'); end")
        with pytest.raises((StorageError, sqlite3.IntegrityError), match="rejected"):
            await run_and_compare(receiver.bot.operator_context, 1)
    assert execute_sql("select * from comparisons") == []


@pytest.mark.parametrize("sql", ["update schedules set reported_state = '['", "update suites set definition = '['"])
async def test_a_slot_that_crashes_is_reported_as_failed(gradebot, cli, caplog, sql):
    await asyncio.to_thread(submit_suite_run, gradebot)
    await cli("schedules", "add", "faq", YEARLY, "--only-changes")
    execute_sql(sql)
    make_schedules_due()
    async with run_without_slack() as server:
        await wait_for_slot(server)
    (record,) = list_logged_reports(caplog)
    assert has_message(record.getMessage(), "schedule.failed", name="faq")
    assert has_message(record.getMessage(), "error.unexpected")


@pytest.mark.parametrize("source", [None, "schedule", "monitor"])
def test_the_doctor_passes_without_slack_and_warns_of_a_channel(gradebot, source):
    monitor = f'[monitors.prod]\nchannel = "{MAIN_CHANNEL}"\nchecks = ["contains:value=a"]'
    Path("gradebot.toml").write_text(monitor if source == "monitor" else "")
    submit_suite_run(gradebot)
    gradebot("schedules", "add", "faq", YEARLY, *(["--channel", MAIN_CHANNEL] if source == "schedule" else []))
    detail = get_text("doctor.slack_needed", channels=MAIN_CHANNEL) if source else get_text("doctor.no_slack")
    expected = {"check": "slack", "status": "warning" if source else "ok", "detail": detail}
    assert gradebot("doctor", "--json")["checks"][0] == expected


async def test_the_api_needs_no_channel_without_slack(cli, port):
    os.environ["GRADEBOT_API_TOKEN"] = "a-token-for-this-test"
    Path("faq.csv").write_bytes(build_answers_csv([1]))
    async with run_without_slack(("127.0.0.1", port)):
        summary = await cli("evaluate", "faq.csv", "--suite", "faq", "--server", f"http://127.0.0.1:{port}", "--json")
    assert (summary["status"], summary["rows"]) == ("finished", 30)


@pytest.mark.slow
async def test_serve_says_that_it_runs_without_slack():
    async with start_process("serve") as server:
        assert (await server.stdout.readline()).decode().strip() == get_text("cli.ready_without_slack")
        server.terminate()
        assert await server.wait() == 0


@pytest.mark.parametrize("reports", [None, [{"run": 1, "schedule": 1, "reported": 0, "request": None}]])
async def test_a_slot_that_an_older_release_left_pending_reports_once(sandbox, reports):
    async with run_bot(sandbox) as slack:
        await create_daily_schedule(slack)
    previous_count = len(list_reports(slack))
    revert_events_migration()
    insert_job("slot", {"schedule": 1, "by_hand": True, "reports": reports})
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    assert len(list_reports(slack)) == previous_count + 1
    assert execute_sql("select reported_run from schedules") == [(1 if reports else 2,)]


async def test_an_api_run_that_an_older_release_left_pending_is_graded_and_reported(sandbox, gradebot):
    await asyncio.to_thread(submit_suite_run, gradebot, [1], "--channel", MAIN_CHANNEL)
    for sql in ("delete from results", "delete from comparisons", "update runs set status = 'waiting'"):
        execute_sql(sql)
    revert_events_migration()
    insert_job("report", {"run": 1, "request": "grade"}, creator="")
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    (report,) = list_reports(slack)
    assert shows_message(report, "summary.counts", passed=29)


async def test_a_redraw_that_an_older_release_left_pending_is_completed(sandbox):
    async with run_bot(sandbox) as slack:
        report, *_ = await slack.upload(build_answers_csv([2]), "faq.csv", "@Gradebot suite=faq")
        row, original_headline = slack.get_row_message(report, 2), report["text"]
        await slack.click(row, "actually_correct")
    assert report["text"] != original_headline
    execute_sql("delete from reviews")
    revert_events_migration()
    insert_job("redraw", {"run": 1, "row": 2})
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    assert report["text"] == original_headline
    assert "actually_correct" in get_button_ids(row)


def test_the_runs_of_a_baseline_job_become_its_checkpoint(gradebot):
    gradebot("runs")
    revert_events_migration()
    for run_ids in ([2, 3], []):
        insert_job("build_baseline", {"suite_id": 1, "runs": run_ids})
    gradebot("runs")
    assert execute_sql("select state -> 'runs', state -> 'checkpoints' from jobs") == [
        (None, '{"runs":[2,3]}'),
        (None, None),
    ]


@pytest.fixture
def confirm_every_call(target, endpoint):
    settings = Path("gradebot.toml")
    settings.write_text(f"confirm_above = 0\n{settings.read_text()}")


@pytest.mark.parametrize(("command", "code"), [("resume", "summary.counts"), ("cancel", "trouble.cancelled")])
async def test_a_command_in_the_terminal_replaces_the_approval_question(confirm_every_call, slack, cli, command, code):
    (message,) = await slack.upload(build_answers_csv(count=4))
    assert "approve" in get_button_ids(message)
    await cli(command, 1)
    await wait_until(lambda: shows_message(message, code))
    assert "approve" not in get_button_ids(message)


async def test_declining_a_run_that_was_executed_meanwhile_shows_its_results(confirm_every_call, sandbox, cli):
    async with run_bot(sandbox) as slack:
        (message,) = await slack.upload(build_answers_csv(count=4))
    await cli("resume", 1)
    execute_sql("delete from events")
    async with run_bot(sandbox) as slack:
        await slack.click(message, "decline")
    assert (shows_message(message, "summary.counts"), shows_message(message, "run.declined")) == (True, False)


async def test_declining_to_build_a_baseline_leaves_no_runs(confirm_every_call, slack):
    (report,) = await slack.upload(build_answers_csv(count=4), "faq.csv", "@Gradebot suite=faq target=app")
    await slack.click(report, "approve")
    (question,) = await slack.click(report, "build_baseline")
    await slack.click(question, "decline")
    assert (shows_message(question, "run.declined"), execute_sql("select id from runs")) == (True, [(1,)])


async def test_a_schedule_is_normalised_saved_once_and_runs_a_target_that_is_added_later(gradebot, cli):
    await asyncio.to_thread(submit_suite_run, gradebot)
    for zone in ("asia/tokyo", "Asia/Tokyo"):
        added = await cli("schedules", "--json", "add", "faq", YEARLY, "--zone", zone)
        assert (added["id"], added["zone"], added["runs_suite"]) == (1, "Asia/Tokyo", False)
    await cli("schedules", "add", "faq", YEARLY, "--channel", "#general", status=2)
    await cli("suite", "faq", "--target", "app")
    assert [schedule["runs_suite"] for schedule in await cli("schedules", "--json")] == [True]


async def test_the_log_gives_the_cause_of_an_outage_and_says_when_it_is_over(gradebot, cli, caplog):
    await asyncio.to_thread(submit_suite_run, gradebot, (), "--target", "app")
    await cli("schedules", "add", "faq", YEARLY)
    caplog.set_level(logging.INFO, "bot.server.reports")
    async with run_without_slack() as server:
        set_wrong_rows(range(1, 31), wrong_answer=None)
        make_schedules_due()
        await wait_for_slot(server)
        set_wrong_rows(())
        make_schedules_due(2)
        await wait_for_slot(server)
    outage, recovery = (record for record in caplog.records if record.name == "bot.server.reports")
    assert (outage.levelno, has_message(outage.getMessage(), "trouble.stopped")) == (logging.WARNING, True)
    assert has_message(recovery.getMessage(), "schedule.outage_over", name="faq")


async def test_deleting_one_of_a_slots_runs_keeps_its_other_reports(sandbox, gradebot, cli):
    await asyncio.to_thread(submit_suite_run, gradebot, (), "--channel", MAIN_CHANNEL)
    await cli("schedules", "add", "faq", YEARLY)
    for _ in range(2):
        await asyncio.to_thread(submit_suite_run, gradebot, range(1, 11))
    async with open_services(Settings.load()) as services:
        await run_slot_job(
            Context.for_operator(services).with_channel(MAIN_CHANNEL), SlotJob(schedule=1), can_post=True
        )
    await cli("delete", 3, "--yes")
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    assert [shows_message(report, "summary.run", run=2) for report in list_reports(slack)] == [True]
