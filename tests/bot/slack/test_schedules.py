import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest
from aiohttp import web

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, UNJOINED_CHANNEL, Channel, User
from tests.support.endpoint import wait_forever
from tests.support.messages import format_fields, format_row_title, get_text, has_message
from tests.support.processes import start_process
from tests.support.slack import (
    get_button_ids,
    get_visible_text,
    run_bot,
    set_sandbox_environment,
    shows_message,
    wait_until,
    walk_nodes,
)
from tests.support.suites import WRONG_ANSWER, build_answers_csv, set_wrong_rows, submit_suite_runs

pytestmark = pytest.mark.slow

FIRST_TEN_ROWS = range(1, 11)


async def create_schedule(slack, **values):
    """Create a suite with one passing run of the target, schedule it, and return the schedule's message."""
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app label=v1")
    await slack.type("/gradebot schedule")
    (schedule_message,) = await slack.submit(**values)
    return schedule_message


async def test_the_form_starts_in_the_persons_zone_and_shows_the_next_three_times(target, clock, slack):
    slack.workspace.users[DEFAULT_USER] = User("You", tz="Asia/Tokyo")
    assert shows_message((await slack.type("/gradebot schedule"))[0], "suite.none")
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq")
    await slack.type("/gradebot schedule")
    monday, tuesday, wednesday = (get_text(f"time.weekday.{index}") for index in range(3))
    assert f"(Asia/Tokyo): {monday} 2027-01-04 09:00 · {tuesday} 2027-01-05 09:00 · {wednesday}" in get_visible_text(
        slack.form
    )
    await slack.collect_replies(slack.you.change_form("days", {"days": "cron"}))
    await slack.collect_replies(slack.you.change_form("cron", {"cron": "30 6 * * 0", "zone": "europe/berlin"}))
    assert f"(Europe/Berlin): {get_text('time.weekday.6')} 2027-01-03 06:30" in get_visible_text(slack.form)
    for field, value, cause in [
        ("cron", "0 9 30 2 *", get_text("schedule.never", text="0 9 30 2 *")),
        ("zone", "Mars", get_text("schedule.bad_zone", name="Mars")),
        ("source", "asks", get_text("suite.no_target", name="faq")),
    ]:
        assert cause in (await slack.you.submit_form({field: value}))[field]
    (schedule_message,) = await slack.submit()
    await slack.click(schedule_message, "edit_schedule")
    assert "30 6 * * 0" in [node.get("initial_value") for node in walk_nodes(slack.form)]
    await slack.submit(cron="@daily")
    assert shows_message(
        (await slack.type("/gradebot schedules"))[0],
        "schedule.next",
        time=f"{get_text('time.weekday.5')} 2027-01-02 00:00",
        zone="Europe/Berlin",
    )


async def test_a_regression_arrives_with_its_thread(target, clock, slack):
    await create_schedule(slack, mentions=["UOWNER"])
    (unchanged_report,) = await clock("2027-01-01T09:00Z", slack)
    assert has_message(unchanged_report["text"], "headline.unchanged", name="faq")
    assert "<@UOWNER>" not in get_visible_text(unchanged_report)
    # Every case passes its first recheck, so only the fresh runs can confirm the drop.
    set_wrong_rows(range(1, 13), (), range(1, 13))
    (report,) = await clock("2027-01-04T09:00Z", slack)
    assert report["text"] == get_text("headline.regressed", name="faq", after="60.0%", before="100%")
    assert "<@UOWNER>" in get_visible_text(report)
    assert (
        f"{get_text('change.counts', broke=12, fixed=0)} · {get_text('sure.held', count=3, run=4)}"
        in get_visible_text(report)
    )
    assert shows_message(report, "sure.held")
    (chart,) = [block["chart"] for block in report["blocks"] if block["type"] == "data_visualization"]
    assert [point["value"] for point in chart["series"][0]["data"]] == [100, 100, 60]
    thread = slack.get_thread(report)
    assert [reply["text"] for reply in thread[:10]] == [
        f"❌ {format_row_title(row, 'INCORRECT')}" for row in FIRST_TEN_ROWS
    ]
    assert shows_message(thread[0], "change.row.broke", count=2)
    assert format_fields(prediction=WRONG_ANSWER) in get_visible_text(thread[0])
    assert f"{get_text('change.row.before')}  item 1" in get_visible_text(thread[0])
    assert shows_message(thread[0], "builtin.declines")
    assert has_message(slack.get_file_contents(thread[-1]).decode(), "headline.regressed", name="faq")

    # The same rows are now proved broken, which must not raise a second alert.
    set_wrong_rows(range(1, 13))
    (next_report,) = await clock("2027-01-05T09:00Z", slack)
    assert has_message(next_report["text"], "headline.still_down_proved")
    assert "<@UOWNER>" not in get_visible_text(next_report)
    assert not [reply for reply in slack.get_thread(next_report) if "INCORRECT" in reply["text"]]
    await asyncio.gather(
        slack.start_click(next_report, "accept_baseline"), slack.start_click(next_report, "accept_baseline")
    )
    await slack.wait_until_idle()
    assert sum(has_message(reply["text"], "suite.accepted") for reply in slack.get_thread(next_report)) == 1
    assert "accept_baseline" not in get_button_ids(next_report)
    assert has_message((await clock("2027-01-06T09:00Z", slack))[0]["text"], "headline.unchanged")


async def test_weekdays_only_and_each_slot_once(target, clock, slack):
    await create_schedule(slack, time="18:30")
    reports = [
        len(await clock(f"2027-01-0{day}T{time}Z", slack))
        for day in (1, 2, 3, 4)
        for time in ("18:29", "18:30", "18:31")
    ]
    assert reports == [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0]
    assert await clock("2027-01-01T18:30Z", slack) == []


@pytest.mark.parametrize(("day", "time", "hours"), [("03-14", "02:30", [7]), ("11-07", "01:30", [5])])
async def test_one_report_on_a_daylight_saving_transition(target, clock, slack, day, time, hours):
    await clock(f"2027-{day}T00:00Z")
    await create_schedule(slack, days="daily", time=time, zone="America/New_York")
    assert [hour for hour in range(3, 11) if await clock(f"2027-{day}T{hour:02}:45Z", slack)] == hours


async def test_slots_missed_while_down_make_one_run_on_return(target, clock, sandbox):
    async with run_bot(sandbox) as slack:
        await create_schedule(slack)
    await clock("2027-01-07T12:00Z")
    for _ in range(2):
        async with run_bot(sandbox) as slack:
            await wait_until(lambda: has_message(str(slack.bot_messages), "headline.unchanged"))
            await clock("2027-01-07T12:01Z", slack)
    assert sum(has_message(message["text"], "headline.unchanged") for message in slack.bot_messages) == 1


async def test_the_scheduler_starts_a_slot_at_its_stored_time(target, sandbox):
    async with run_bot(sandbox) as slack:
        await create_schedule(slack)
    due_at = (datetime.now(UTC) + timedelta(seconds=2)).isoformat(timespec="seconds")
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.execute("update schedules set next_at = ?", [due_at])
    with mock.patch("bot.server.scheduler.RELOAD_SECONDS", 3600):
        async with run_bot(sandbox) as slack:
            await wait_until(
                lambda: any(
                    has_message(message.get("text", ""), "headline.unchanged") for message in slack.bot_messages
                )
            )
            await slack.wait_until_idle()


async def test_pause_run_now_and_delete(target, clock, slack):
    schedule_message = await create_schedule(slack, often="only_changes")
    await slack.click(schedule_message, "pause_schedule")
    (listing,) = await slack.type("/gradebot schedules")
    assert await clock("2027-01-05T12:00Z", slack) == []
    await slack.click(listing, "resume_schedule")
    assert await clock("2027-01-05T12:01Z", slack) == []
    assert shows_message(listing, "schedule.next", time=f"{get_text('time.weekday.2')} 2027-01-06 09:00")
    await asyncio.gather(slack.start_click(listing, "run_schedule"), slack.start_click(listing, "run_schedule"))
    await slack.wait_until_idle()
    assert sum(has_message(message["text"], "headline.unchanged") for message in slack.bot_messages) == 1
    assert shows_message(
        (await slack.click(schedule_message, "delete_schedule", user="UOTHER"))[0], "error.not_creator"
    )
    await slack.click(listing, "delete_schedule")
    assert shows_message(listing, "schedule.none")
    assert get_visible_text(schedule_message) == get_text("schedule.was_deleted", name="faq")


async def test_only_on_change(target, clock, slack):
    await create_schedule(slack, days="daily", often="only_changes")
    headlines = []
    for day, wrong_rows in enumerate([(), (), FIRST_TEN_ROWS, FIRST_TEN_ROWS, range(1, 21), (), ()], 1):
        set_wrong_rows(wrong_rows)
        headlines += [report["text"] for report in await clock(f"2027-01-0{day}T09:00Z", slack)]
    for headline, status in zip(
        headlines, ("unchanged", "regressed_proved", "fell_further_proved", "recovered"), strict=True
    ):
        assert has_message(headline, f"headline.{status}", name="faq")


async def test_a_schedule_can_sum_up_the_runs_that_arrive(clock, slack, gradebot):
    await submit_suite_runs(gradebot, ())
    await slack.type("/gradebot schedule faq")
    await slack.submit(days="daily", mentions=[DEFAULT_USER])
    await submit_suite_runs(gradebot, FIRST_TEN_ROWS, FIRST_TEN_ROWS)
    await submit_suite_runs(gradebot, (), arguments=["--trial"])
    alert, latest = sorted(
        await clock("2027-01-01T09:00Z", slack), key=lambda report: has_message(report["text"], "headline.still_down")
    )
    assert has_message(alert["text"], "headline.regressed")
    assert f"<@{DEFAULT_USER}>" in get_visible_text(alert)
    assert f"<@{DEFAULT_USER}>" not in get_visible_text(latest)
    assert shows_message(latest, "headline.still_down")
    assert shows_message(latest, "schedule.arrived", count=3)
    assert f"{get_text('summary.run', run=2)} · faq" in get_visible_text(latest)
    assert slack.get_row_message(alert, 10)
    assert not [reply for reply in slack.get_thread(latest) if "INCORRECT" in reply["text"]]
    assert has_message((await clock("2027-01-02T09:00Z", slack))[0]["text"], "schedule.no_runs", name="faq")


async def test_a_failed_scheduled_run_is_reported(target, clock, sandbox):
    async with run_bot(sandbox) as slack:
        await create_schedule(slack, days="daily", often="only_changes", mentions=[DEFAULT_USER])
        program = Path("app.py").read_text()
        Path("app.py").write_text("raise SystemExit('no database')")
        (stopped,) = await clock("2027-01-01T09:00Z", slack)
        assert shows_message(stopped, "trouble.stopped")
        assert "no database" in get_visible_text(stopped)
        assert f"<@{DEFAULT_USER}>" in get_visible_text(stopped)
        Path("app.py").write_text(program)
        await slack.click(stopped, "resume")
        assert has_message(stopped["text"], "headline.unchanged")
    Path("gradebot.toml").unlink()
    async with run_bot(sandbox) as slack:
        (failed,) = await clock("2027-01-02T09:00Z", slack)
    assert shows_message(
        failed, "schedule.failed", name="faq", cause=get_text("error.no_target", name="app", known="docs")
    )


async def test_a_report_arrives_without_a_chart_that_slack_rejects(target, clock, slack, faults):
    await create_schedule(slack)
    faults["chat.postMessage"].append(web.json_response({"ok": False, "error": "invalid_blocks"}))
    (report,) = await clock("2027-01-01T09:00Z", slack)
    assert [block["type"] for block in report["blocks"]] == ["rich_text", "context", "context", "actions"]


async def test_a_report_that_slack_refuses_is_not_marked_delivered(target, clock, slack, faults):
    await create_schedule(slack, days="daily", often="only_changes", mentions=[DEFAULT_USER])
    set_wrong_rows(FIRST_TEN_ROWS)
    faults["chat.postMessage"] += [web.json_response({"ok": False, "error": code}) for code in ("invalid_auth", "odd")]
    (refusal,) = await clock("2027-01-01T09:00Z", slack)
    assert (refusal["only"], get_button_ids(refusal)) == (DEFAULT_USER, ["try_again"])
    (report,) = await clock("2027-01-02T09:00Z", slack)
    assert shows_message(report, "headline.still_down_proved")
    assert f"<@{DEFAULT_USER}>" in get_visible_text(report)
    assert slack.get_row_message(report, 10)


async def fail_after_handling(request, handler):
    await handler(request)
    return web.Response(status=502)


async def test_an_outage_and_unclear_failures_neither_lose_nor_repeat_a_message(target, clock, slack, faults):
    await create_schedule(slack)
    set_wrong_rows(FIRST_TEN_ROWS)
    unavailable, throttled = web.Response(status=503), web.Response(status=429, headers={"Retry-After": "0"})
    faults["chat.postMessage"] += [unavailable, throttled, fail_after_handling, None, fail_after_handling]
    faults["conversations.history"].append(web.Response(status=503))
    faults["files.completeUploadExternal"].append(fail_after_handling)
    (report,) = await clock("2027-01-01T09:00Z", slack)
    texts = [reply["text"] for reply in slack.get_thread(report)]
    assert len(texts) == len(set(texts)) >= 11


@pytest.mark.parametrize("is_delivered", [False, True])
async def test_killed_between_grading_and_posting_exactly_one_report_arrives(
    target, clock, sandbox, faults, is_delivered
):
    # The server subprocess uses the real clock, so the slot must be in the past.
    await clock("2020-01-01T00:00Z")
    async with run_bot(sandbox) as slack:
        await create_schedule(slack)
    set_wrong_rows(FIRST_TEN_ROWS)
    set_sandbox_environment(sandbox)
    post_started = asyncio.Event()

    async def stall(request, handler):
        if is_delivered:
            await handler(request)
        post_started.set()
        await wait_forever()

    faults["chat.postMessage"].append(stall)
    async with start_process("serve"):
        await asyncio.wait_for(post_started.wait(), 60)
    async with start_process("serve"):
        await wait_until(lambda: "run-2.html" in str(slack.bot_messages[-1].get("files")))
    assert sum(has_message(message["text"], "headline.regressed_proved") for message in slack.bot_messages) == 1


async def test_a_changed_judge_offers_to_regrade_the_baseline(endpoint, sandbox):
    async with run_bot(sandbox) as slack:
        await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq judge=builtin")
        report, *_ = await slack.upload(build_answers_csv(FIRST_TEN_ROWS), "faq.csv", "@Gradebot suite=faq")
        assert has_message(report["text"], "headline.other_judge")
        await slack.click(report, "regrade_baseline")
    assert has_message(report["text"], "headline.regressed")
    assert "regrade_baseline" not in get_button_ids(report)
    assert f"{get_text('change.row.before')}  item 10" in get_visible_text(slack.get_row_message(report, 10))


async def test_regrading_a_baseline_asks_before_many_paid_calls(endpoint, sandbox):
    Path("gradebot.toml").write_text("confirm_above = 12")
    async with run_bot(sandbox) as slack:
        for wrong_answer in ("something", "something", "nothing"):
            await slack.upload(
                build_answers_csv(FIRST_TEN_ROWS, wrong_answer=wrong_answer),
                "faq.csv",
                "@Gradebot suite=faq judge=builtin",
            )
        report, *_ = await slack.upload(
            build_answers_csv(FIRST_TEN_ROWS, wrong_answer="anything"), "faq.csv", "@Gradebot suite=faq"
        )
        await slack.click(report, "approve")
        call_count = len(endpoint.calls)

        (question,) = await slack.click(report, "regrade_baseline")
        assert shows_message(question, "run.confirm_several", count=3, calls=20)
        await slack.click(question, "decline")
        assert shows_message(question, "run.declined")
        assert len(endpoint.calls) == call_count

        (question,) = await slack.click(report, "regrade_baseline")
        await slack.click(question, "approve")
    assert shows_message(question, "suite.regraded")
    assert len(endpoint.calls) == call_count + 20
    assert has_message(report["text"], "headline.unchanged")


async def test_a_suites_rules_are_set_in_a_form(slack, gradebot):
    # Row 5 is fixed when row 3 breaks, so the must-pass rule alone raises the alert.
    await submit_suite_runs(gradebot, [5])
    await slack.click((await slack.type("/gradebot suites"))[0], "edit_rules")
    assert list(await slack.you.submit_form({"floor": "90", "must_pass": "31"})) == ["must_pass"]
    (reply,) = await slack.submit(floor="90", must_pass="2、3", pinned="1", by="topic")
    rules = {"floor": "90.0%", "must_pass": 2, "pinned": 1, "by": "topic"}
    assert " · ".join(get_text(f"suite.rule.{name}", count=value) for name, value in rules.items()) in get_visible_text(
        reply
    )
    await submit_suite_runs(gradebot, [3])
    report, row, *_ = await slack.type("/gradebot report")
    assert has_message(report["text"], "headline.must_pass", count=1)
    assert shows_message(report, "change.by", column="topic")
    assert shows_message(row, "change.row.must_pass")


async def test_app_home_shows_only_the_suites_of_the_viewers_channels(target, clock, slack):
    slack.workspace.channels["CSECRET"] = Channel("secret", is_private=True, members=["UOTHER"])
    await slack.upload(build_answers_csv(), "plans.csv", "@Gradebot suite=plans", channel="CSECRET", user="UOTHER")
    await create_schedule(slack)
    await clock("2027-01-01T09:00Z", slack)
    for person in (DEFAULT_USER, "UOTHER"):
        await slack.collect_replies(slack.sandbox.act_as(person).open_home())
    own_home, other_home = (slack.workspace.homes[person] for person in (DEFAULT_USER, "UOTHER"))
    assert shows_message(own_home, "headline.unchanged", name="faq")
    assert shows_message(own_home, "schedule.next", time=f"{get_text('time.weekday.0')} 2027-01-04 09:00")
    assert "data_visualization" in [block["type"] for block in own_home["blocks"]]
    assert ("plans" in str(own_home), "plans" in str(other_home)) == (False, True)


async def test_only_the_owner_can_report_to_another_channel(target, clock, slack):
    await create_schedule(slack)
    await slack.type("/gradebot schedule", user="UOTHER")
    assert has_message(
        (await slack.sandbox.act_as("UOTHER").submit_form({"channel": UNJOINED_CHANNEL}))["channel"],
        "error.not_creator",
    )
    await slack.type("/gradebot schedule")
    assert "/invite" in "".join(map(get_visible_text, await slack.submit(channel=UNJOINED_CHANNEL)))
    await slack.type("/invite", UNJOINED_CHANNEL)
    assert {report["channel"] for report in await clock("2027-01-01T09:00Z", slack)} == {MAIN_CHANNEL, UNJOINED_CHANNEL}
    await slack.type("/gradebot unshare faq #random")
    assert [report["channel"] for report in await clock("2027-01-04T09:00Z", slack)] == [MAIN_CHANNEL]


async def test_a_suites_definition_is_changed_in_the_form(target, slack, gradebot):
    await submit_suite_runs(gradebot, ())
    await slack.click((await slack.type("/gradebot suites"))[0], "edit_rules")
    for field, text in {"suite_target": "ap", "suite_checks": "qa\nexact", "suite_dataset": "faq@7"}.items():
        before = {"suite_target": "", "suite_checks": "qa", "suite_dataset": "faq@1"}
        assert list(await slack.you.submit_form(before | {field: text})) == [field]
    await submit_suite_runs(gradebot, (), arguments=("--label", "meanwhile"))
    (reply,) = await slack.submit(suite_target="app", suite_checks="exact_match\n\nqa", suite_dataset="faq@1")
    target_text, dataset_text = (
        get_text("summary.target", target="app"),
        get_text("summary.dataset", name="faq", version=1),
    )
    assert f"{target_text} · {dataset_text} · exact_match, qa" in get_visible_text(reply)
    run = await asyncio.to_thread(gradebot, "report", "faq", "--run", "--json")
    assert (run["target"], list(run["evaluators"])) == ("app", ["exact_match", "qa"])


async def test_a_new_summary_schedule_reports_the_latest_run_though_a_trial_came_after_it(clock, slack, gradebot):
    await submit_suite_runs(gradebot, (), FIRST_TEN_ROWS)
    await submit_suite_runs(gradebot, (), arguments=("--trial",))
    await slack.type("/gradebot schedule")
    await slack.submit()
    (report,) = await clock("2027-01-01T09:00Z", slack)
    assert has_message(report["text"], "headline.regressed", name="faq")


async def test_a_baseline_is_built_with_one_click_and_a_broken_answer_is_shown_beside_the_last_good_one(target, slack):
    (first, *_) = await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app label=v1")
    await asyncio.gather(slack.start_click(first, "build_baseline"), slack.start_click(first, "build_baseline"))
    await slack.wait_until_idle()
    assert sum(shows_message(reply, "suite.built", name="faq", run=7) for reply in slack.bot_messages) == 1
    set_wrong_rows([12])
    (report, *_) = await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app label=v2")
    assert has_message(
        report["text"], "proof.broke", rows="12", times="16", runs=get_text("proof.runs", number="7", count=7), count=1
    )
    (row,) = [reply for reply in slack.bot_messages if format_row_title(12, "INCORRECT") in reply["text"]]
    assert format_fields(prediction=WRONG_ANSWER) in get_visible_text(row)
    assert f"{get_text('change.row.before')}  item 12" in get_visible_text(row)
    assert shows_message(row, "proof.between_labels", before="v1", label="v2", run=8)
