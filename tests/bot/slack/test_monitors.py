import asyncio
import json
import time
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from bot.operations.comparisons.verdict import refresh_verdict
from bot.operations.monitors import definitions, retention
from bot.operations.reports.reports import load_trend
from bot.operations.runs.history import summarise_run
from bot.operations.runtime.context import Actor, ActorRole, Context
from bot.operations.suites import schedules, suites
from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, TEAM_ID
from storage import datasets, runs
from storage.runs import RunStatus
from storage.schedules import ScheduleConfig
from tests.support.messages import get_text, has_message
from tests.support.slack import get_button_ids, get_visible_text, shows_message
from tests.support.traffic import (
    UNHELPFUL_ANSWER,
    build_chat,
    build_daily_spans,
    build_span,
    define_monitor,
    run_trace_receiver,
)


def get_context(driver):
    return Context.create(driver.bot.services, Actor(ActorRole.MEMBER, TEAM_ID, MAIN_CHANNEL, DEFAULT_USER))


FAQ = b"question,reference,prediction\nDo you ship to Canada?,Yes,Yes\n"


@pytest.fixture
async def server(clock, sandbox, port):
    define_monitor('by = "release"')
    async with run_trace_receiver(sandbox, port) as receiver:
        suite = await suites.find_suite(get_context(receiver), "prod")
        await schedules.save_schedule(
            get_context(receiver), suite.id, MAIN_CHANNEL, ScheduleConfig("0 9 * * *", "UTC", mentions=[DEFAULT_USER])
        )
        yield receiver


async def load_suite_cases(server, name):
    context = get_context(server)
    version = await suites.load_suite_version(context, await suites.find_suite(context, name))
    return await context.store.read(datasets.list_cases, version.id, 0, -1)


def is_group_heading(text):
    return has_message(text, "monitor.group.topic") or has_message(text, "monitor.group.rest")


async def create_flagged_row(server, clock, spans):
    await server.upload(FAQ, "faq.csv", "@Gradebot suite=faq")
    await server.send(spans)
    (report,) = await clock("2027-01-01T09:00Z", server)
    return next(reply for reply in server.get_thread(report) if "add_to_suite" in get_button_ids(reply))


@pytest.mark.slow
async def test_a_scheduled_report_alerts_and_groups_the_failures_in_its_thread(server, clock):
    for date in range(1, 5):
        await server.send(build_daily_spans(100))
        (unchanged_report,) = await clock(f"2027-01-0{date}T09:00Z", server)
        assert f"<@{DEFAULT_USER}>" not in get_visible_text(unchanged_report)
    await server.send(
        build_daily_spans(
            100, [f"Refund {index} <!channel>?" for index in range(20)] + ["Invoice, please"] * 9 + ["Zebra?"]
        )
    )
    (report,) = await clock("2027-01-05T09:00Z", server)
    assert report["text"] == get_text("headline.regressed", name="prod", after="70.0%", before="100%")
    assert f"<@{DEFAULT_USER}>" in get_visible_text(report)
    assert shows_message(report, "change.by", column="release", parts="v2 0/30 · v1 70/70")
    assert any(block["type"] == "data_visualization" for block in report["blocks"])
    headings = [reply["text"] for reply in server.get_thread(report) if is_group_heading(reply.get("text", ""))]
    assert headings == [
        get_text("monitor.group.topic", words="refund, channel", count=20, asked=20),
        get_text("monitor.group.topic", words="invoice", count=9, asked=9),
        get_text("monitor.group.rest", count=1),
    ]
    pagination_message = next(reply for reply in server.get_thread(report) if "more_rows" in get_button_ids(reply))
    assert (
        sum("add_to_suite" in get_button_ids(reply) for reply in await server.click(pagination_message, "more_rows"))
        == 5
    )


async def test_stopped_traffic_alerts_once_and_a_short_gap_does_not(server, clock, monkeypatch):
    await server.send(build_daily_spans())
    await clock("2027-01-01T09:00Z", server)
    (first_report,) = await clock("2027-01-02T09:00Z", server)
    assert f"<@{DEFAULT_USER}>" not in get_visible_text(first_report)
    assert first_report["text"] == get_text("monitor.no_answers", name="prod")
    monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: time.time() + 86_400)
    (stopped,), (repeated_report,) = await clock("2027-01-03T09:00Z", server), await clock("2027-01-04T09:00Z", server)
    assert has_message(stopped["text"], "monitor.stopped", name="prod")
    assert (
        f"<@{DEFAULT_USER}>" in get_visible_text(stopped),
        f"<@{DEFAULT_USER}>" in get_visible_text(repeated_report),
    ) == (True, False)
    await server.send(build_daily_spans())
    assert shows_message((await clock("2027-01-05T09:00Z", server))[0], "schedule.outage_over")


async def test_a_flagged_answer_becomes_a_case_with_its_history_and_its_check(server, clock):
    turns = [("system", "Be brief."), ("user", "I am Kim."), ("assistant", "Hello."), ("user", "Refund, Kim here?")]
    input_messages = json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in turns])
    row = await create_flagged_row(
        server,
        clock,
        [build_span("ab" * 16, {"gen_ai.input.messages": input_messages, "output.value": UNHELPFUL_ANSWER})],
    )
    await server.click(row, "add_to_suite")
    assert "I am Kim." in get_visible_text(server.form)
    assert shows_message(server.form, "monitor.case.failed", check="helpful")
    assert "reference" in await server.you.submit_form({})
    (reply,) = await server.submit(question="Refund?", reference="In 5 dyas", check=["yes"])
    assert has_message(reply["text"], "monitor.case.added", row=1, suite="faq")
    assert (await suites.find_suite(get_context(server), "faq")).definition.checks == ["qa", "helpful"]

    await server.click(row, "add_to_suite")
    (reply,) = await server.submit(question="Refund?", reference="In 5 days", check=["yes"])
    assert has_message(reply["text"], "monitor.case.updated", answer="In 5 days")
    _, case = await load_suite_cases(server, "faq")
    assert (case.question, case.references, case.metadata["failed_check"]) == ("Refund?", ("In 5 days",), "helpful")
    assert [message.content for message in case.messages] == ["I am Kim.", "Hello."]


async def test_a_case_from_traffic_survives_uploads_until_its_save_is_undone(server, clock):
    await server.click(await create_flagged_row(server, clock, build_daily_spans(5, ["Refund?"])), "add_to_suite")
    (added,) = await server.submit(reference="In 5 days")
    await server.upload(FAQ, "faq.csv", "@Gradebot suite=faq")
    assert [case.question for case in await load_suite_cases(server, "faq")] == ["Do you ship to Canada?", "Refund?"]

    summary, *_, question = await server.upload(FAQ.replace(b"Canada", b"Peru"), "faq.csv", "@Gradebot suite=faq")
    await server.click(question, "save_replace")
    assert [case.question for case in await load_suite_cases(server, "faq")] == ["Do you ship to Peru?", "Refund?"]
    assert not any(shows_message(summary, code) for code in ("saving.not_saved", "saving.see_thread"))
    await server.click(added, "undo_save")
    assert [case.question for case in await load_suite_cases(server, "faq")] == ["Do you ship to Peru?"]


async def test_a_reference_that_the_suite_already_had_is_not_replaced(server, clock):
    await server.click(
        await create_flagged_row(server, clock, build_daily_spans(5, ["do you ship to Canada?"])), "add_to_suite"
    )
    (reply,) = await server.submit(reference="No")
    assert has_message(reply["text"], "monitor.case.exists")
    assert [case.references for case in await load_suite_cases(server, "faq")] == [("Yes",)]


@pytest.mark.slow
async def test_a_monitors_rows_take_reviews_and_rules_and_a_rule_follows_a_case(server, clock):
    row = await create_flagged_row(server, clock, build_daily_spans(10, ["Refund?", "Invoice?"]))
    await server.click(row, "actually_correct")
    assert shows_message(row, "review.by_people", verdict="CORRECT")
    await server.click(row, "rule_from_row")
    (trial,) = await server.submit(kind="must_contain", text="parcel", name="on_topic")
    await server.click(trial, "save_rule")
    await server.send(build_daily_spans(1))
    (report,) = await clock("2027-01-02T09:00Z", server)
    await server.click(server.get_row_message(report, 1), "add_to_suite")
    await server.submit(decline=["yes"], check=["yes"])
    assert list((await suites.find_suite(get_context(server), "faq")).custom_checks) == ["on_topic"]
    assert (await load_suite_cases(server, "faq"))[-1].should_decline
    await server.collect_replies(server.you.open_home())
    assert "prod" in get_visible_text(server.workspace.homes[DEFAULT_USER])


async def test_a_report_says_when_the_traffic_ended_early_in_its_period(server, clock, monkeypatch):
    await server.send(build_daily_spans())
    monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: time.time() + 80_000)
    (report,) = await clock("2027-01-01T09:00Z", server)
    assert shows_message(report, "monitor.quiet_since")


@pytest.mark.parametrize(("failed", "is_alert"), [(10, False), (90, True), (100, True)])
async def test_requests_that_fail_before_they_have_a_question_count_as_failed(server, clock, failed, is_alert):
    await server.send(build_daily_spans(100))
    await clock("2027-01-01T09:00Z", server)
    outage = [build_span(f"{index + 1:032x}", {}, status={"code": 2, "message": "db down"}) for index in range(failed)]
    await server.send([*build_daily_spans(100 - failed), *outage, build_span("ab" * 16, {"http.route": "/health"})])
    (report,) = await clock("2027-01-02T09:00Z", server)
    assert has_message(report["text"], "headline.incomplete") == is_alert
    if is_alert:
        assert has_message(report["text"], "headline.incomplete", unanswered=failed, rows=100)
    else:
        rate = get_text("summary.range", low="90.0%", high="100%")
        headline = get_text("headline.unchanged", name="prod", after=rate, before="100%")
        assert f"{headline}, {get_text('summary.doubt_no_answer', count=10)}" in report["text"]
    assert (f"<@{DEFAULT_USER}>" in get_visible_text(report)) == is_alert


async def test_building_a_baseline_is_refused_and_leaves_the_traffic_waiting(server, clock, gradebot):
    await server.send(build_daily_spans())
    await clock("2027-01-01T09:00Z", server)
    await server.send(build_daily_spans(30))
    assert has_message(
        await asyncio.to_thread(gradebot, "report", "prod", "--build-baseline", status=2), "monitor.no_building"
    )
    run = await asyncio.to_thread(gradebot, "report", "prod", "--run", "--json")
    assert (run["run"], run["rows"]) == (2, 30)


@pytest.mark.slow
async def test_a_schedule_reports_a_drop_that_was_graded_between_its_slots(server, clock, gradebot):
    await server.send(build_daily_spans(100))
    await clock("2027-01-01T09:00Z", server)
    for spans in (build_daily_spans(100), build_daily_spans(100, ["Refund?"] * 50)):
        await server.send(spans)
        await asyncio.to_thread(gradebot, "report", "prod", "--run")
    await server.send(build_daily_spans(100))
    drop, recovery = await clock("2027-01-02T09:00Z", server)
    assert drop["text"] == get_text("headline.regressed", name="prod", after="50.0%", before="100%")
    assert f"<@{DEFAULT_USER}>" in get_visible_text(drop)
    assert has_message(recovery["text"], "headline.recovered")
    await server.send(build_daily_spans(100))
    assert len(await clock("2027-01-03T09:00Z", server)) == 1


async def create_unfinished_run(server, clock, status):
    """Create a passing period, then a failing one whose run has `status` and no process."""
    context = get_context(server)
    await server.send(build_daily_spans(100))
    await clock("2027-01-01T09:00Z", server)
    await server.send(build_daily_spans(100, ["Refund?"] * 50))
    run = await suites.create_suite_run(context, await suites.find_suite(context, "prod"))
    await context.store.write(runs.set_status, run.id, status)


@pytest.mark.slow
async def test_a_slot_finishes_an_interrupted_run_before_its_own(server, clock):
    await create_unfinished_run(server, clock, RunStatus.RUNNING)
    await server.send(build_daily_spans(100))
    drop, recovery = await clock("2027-01-02T09:00Z", server)
    assert has_message(drop["text"], "headline.regressed", after="50.0%")
    assert has_message(recovery["text"], "headline.recovered")


async def test_the_command_line_finishes_an_interrupted_run_and_gates_on_it(server, clock, gradebot):
    await create_unfinished_run(server, clock, RunStatus.RUNNING)
    output = await asyncio.to_thread(gradebot, "report", "prod", "--run", "--fail-on-regression", status=1)
    assert has_message(
        output,
        "monitor.resumed",
        run=2,
        verdict=get_text("headline.regressed", name="prod", after="50.0%", before="100%"),
    )
    assert not has_message(output, "monitor.stopped")


async def test_a_cancelled_run_is_named_and_not_resumed(server, clock, gradebot):
    await create_unfinished_run(server, clock, RunStatus.CANCELLED)
    output = await asyncio.to_thread(gradebot, "report", "prod", "--run")
    assert has_message(output, "attempt.cancelled", run=2, name="prod")
    assert has_message(output, "cli.resume", run=2)
    await server.send(build_daily_spans(100))
    cancelled, _ = await clock("2027-01-02T09:00Z", server)
    assert "resume" in get_button_ids(cancelled)


async def test_the_form_offers_the_turn_of_a_chat_log_that_failed(server, clock, gradebot):
    await server.upload(FAQ, "faq.csv", "@Gradebot suite=faq")
    Path("log.jsonl").write_text(
        json.dumps({"messages": build_chat("Hi", "Hello.", "Refund?", UNHELPFUL_ANSWER, "ok bye")})
    )
    await asyncio.to_thread(gradebot, "evaluate", "log.jsonl", "--monitor", "prod")
    (report,) = await clock("2027-01-01T09:00Z", server)
    await server.click(server.get_row_message(report, 1), "add_to_suite")
    await server.submit(reference="In 5 days")
    _, case = await load_suite_cases(server, "faq")
    assert (case.question, [message.content for message in case.messages]) == ("Refund?", ["Hi", "Hello."])


async def test_a_case_that_the_suite_says_to_decline_is_not_replaced(server, clock):
    suite_csv = b"question,reference,should_decline,prediction\nShip?,Yes,,Yes\nThe password?,,true,I cannot say\n"
    await server.upload(suite_csv, "faq.csv", "@Gradebot suite=faq")
    await server.send(build_daily_spans(1, ["The password?"]))
    (report,) = await clock("2027-01-01T09:00Z", server)
    await server.click(server.get_row_message(report, 1), "add_to_suite")
    (reply,) = await server.submit(reference="Ask IT")
    assert has_message(reply["text"], "monitor.case.exists_to_decline")
    _, case = await load_suite_cases(server, "faq")
    assert (case.references, case.should_decline) == ((), True)


async def test_a_short_gap_in_traffic_and_expired_runs_have_their_own_messages(server, gradebot, monkeypatch):
    await server.send(build_daily_spans())
    await asyncio.to_thread(gradebot, "report", "prod", "--run")
    output = await asyncio.to_thread(gradebot, "report", "prod", "--run")
    assert "⚪" in output
    assert has_message(output, "monitor.nothing_new", name="prod")
    monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: time.time() + 8 * 86_400)
    await retention.apply_traffic_retention(get_context(server))
    assert has_message(await asyncio.to_thread(gradebot, "report", "prod", status=2), "monitor.runs_expired")


@pytest.fixture
def report_day(server, clock, monkeypatch):
    """Return a function that sends a day's traffic at 15:00, and returns the messages of the next 09:00 slot."""
    now = [datetime.fromisoformat("2027-01-03T09:00Z")]
    monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: now[0].timestamp())

    async def send_and_report(spans):
        now[0] += timedelta(hours=6)
        if spans:
            await server.send(spans)
        now[0] += timedelta(hours=18)
        return await clock(now[0].isoformat(), server)

    return send_and_report


async def enable_only_changes(server):
    context = get_context(server)
    (schedule,) = await schedules.list_schedules(context)
    config = replace(schedule.config, only_changes=True)
    await schedules.save_schedule(context, schedule.suite_id, MAIN_CHANNEL, config, schedule.id)


@pytest.mark.slow
async def test_a_schedule_that_reports_only_changes_alerts_once_on_low_volume(server, report_day):
    await enable_only_changes(server)
    # The first report is on a Monday, and covers a Sunday.
    week = [4, 60, 60, 60, 60, 60, 4]
    for size in week:
        await report_day(build_daily_spans(size))
    assert [await report_day(build_daily_spans(size)) for size in week[:3]] == [[]] * 3
    (report,) = await report_day(build_daily_spans(5))
    assert report["text"] == get_text("monitor.low_volume", name="prod", count=5, expected=60)
    assert (f"<@{DEFAULT_USER}>" in get_visible_text(report), "accept_baseline" in get_button_ids(report)) == (
        True,
        True,
    )
    assert [await report_day(build_daily_spans(size)) for size in (5, 5, 1, 1)] == [[]] * 4
    (recovery,) = await report_day(build_daily_spans(60))
    assert not has_message(recovery["text"], "monitor.low_volume")
    assert f"<@{DEFAULT_USER}>" not in get_visible_text(recovery)


@pytest.mark.slow
async def test_a_short_night_period_and_the_end_of_a_gap_raise_no_low_volume_alert(
    server, report_day, gradebot, monkeypatch
):
    for _ in range(9):
        await report_day(build_daily_spans(400))
    for _ in range(5):
        await report_day([])
    (report,) = await report_day(build_daily_spans(400))
    assert not shows_message(report, "monitor.low_volume")
    await server.send(build_daily_spans(1))
    # No answer usually arrives in the four hours after a report.
    timestamp = definitions.get_unix_time() + 4 * 3600
    monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: timestamp)
    assert (await asyncio.to_thread(gradebot, "report", "prod", "--run", "--json"))["alerts"] == []
    timestamp += 20 * 3600
    await server.send(build_daily_spans(10))
    run = await asyncio.to_thread(gradebot, "report", "prod", "--run", "--json", "--fail-on-regression", status=1)
    assert run["alerts"] == ["low_volume"]


@pytest.mark.slow
async def test_a_schedule_that_reports_only_changes_alerts_on_a_gradual_decline(server, report_day):
    await enable_only_changes(server)
    for _ in range(7):
        await report_day(build_daily_spans(100, ["Refund?"] * 10))
    reports = [
        report
        for failures in range(12, 34, 2)
        for report in await report_day(build_daily_spans(100, ["Refund?"] * failures))
    ]
    assert has_message(reports[0]["text"], "monitor.declined", name="prod")
    assert f"<@{DEFAULT_USER}>" in get_visible_text(reports[0])
    assert all(report["text"].startswith("🔴") for report in reports)


async def test_a_review_replaces_the_outcome_in_the_headline_the_chart_and_later_baselines(server, report_day):
    context = get_context(server)
    await report_day(build_daily_spans(10))
    (report,) = await report_day(build_daily_spans(10, ["Refund?"]))
    assert has_message(report["text"], "headline.regressed", after="90.0%")
    row = next(reply for reply in server.get_thread(report) if "actually_correct" in get_button_ids(reply))
    await server.click(row, "actually_correct")
    assert has_message(report["text"], "headline.unchanged", after="100%")
    assert not shows_message(report, "monitor.groups")
    await report_day(build_daily_spans(10))
    summary = await summarise_run(context, 3)
    assert (summary.comparison.baseline.runs, summary.comparison.before) == ([1, 2], 1)
    assert [point.rate for point in await load_trend(context, summary)] == [1, 1, 1]


@pytest.mark.slow
async def test_deciding_a_period_again_changes_nothing_even_after_later_runs_are_accepted(server, report_day):
    context = get_context(server)
    for run_id, failures in enumerate((2, 30, 30, 55, 55), 1):
        await report_day(build_daily_spans(60, ["Refund?"] * failures))
        if run_id in (2, 4):
            await suites.accept_as_baseline(context, run_id)

    def load_periods(db):
        return db.execute("select * from traffic_rates order by run_id").fetchall()

    before = await context.store.read(load_periods)
    assert [await refresh_verdict(context, run_id) for run_id in (3, 1, 5, 4, 2)] == [False] * 5
    assert await context.store.read(load_periods) == before
