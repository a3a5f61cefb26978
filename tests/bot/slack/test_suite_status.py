import asyncio
from pathlib import Path

import pytest

from bot.sandbox.workspace import DEFAULT_USER
from tests.support.endpoint import build_error_response
from tests.support.messages import find_message, get_text, has_message
from tests.support.schedules import OTHER_CHANNEL, create_daily_schedule
from tests.support.slack import get_visible_text, run_bot, shows_message, wait_until
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows, submit_suite_runs

pytestmark = pytest.mark.slow


def break_target(error_message="no database"):
    Path("app.py").write_text(f"raise SystemExit({error_message!r})")


async def collect_status_texts(slack, gradebot, status=0):
    """Return the suite's status on App Home, from the command, from the list's button, and in the terminal."""
    await slack.collect_replies(slack.you.open_home())
    (listing,) = await slack.type("/gradebot suites")
    messages = [(await slack.type("/gradebot report"))[0], (await slack.click(listing, "suite_report"))[0]]
    output = await asyncio.to_thread(gradebot, "report", "faq", status=status)
    home = {"blocks": slack.workspace.homes[DEFAULT_USER]["blocks"][1:]}
    return [*map(get_visible_text, (home, *messages)), output]


async def test_a_run_that_stopped_comes_before_the_last_verdict(target, clock, slack, gradebot):
    await create_daily_schedule(slack)
    for day, wrong_rows in enumerate([range(1, 13), ()], 1):
        set_wrong_rows(wrong_rows)
        await clock(f"2027-01-0{day}T09:00Z", slack)
    break_target()
    (stopped,) = await clock("2027-01-03T09:00Z", slack)
    for status_text in await collect_status_texts(slack, gradebot):
        assert status_text.startswith(
            get_text(
                "attempt.stopped",
                run=4,
                name="faq",
                cause=get_text(
                    "target.down", name="app", cause=get_text("target.exited", status=1, stderr="no database")
                ),
            )
        )
        assert (
            find_message(status_text, "attempt.last_finished", run=3).start()
            < find_message(status_text, "headline.recovered", name="faq").start()
        )
    status, report, *_ = await slack.type("/gradebot report")
    assert report["thread_ts"] == status["ts"]
    assert has_message(report["text"], "headline.recovered", name="faq")
    assert (await asyncio.to_thread(gradebot, "report", "faq", "--json"))["run"] == 3
    define_target()
    await slack.click(stopped, "resume")
    assert not any("stopped" in status_text for status_text in await collect_status_texts(slack, gradebot))


async def test_a_running_or_cancelled_run_is_shown_before_the_last_verdict(target, clock, slack, gradebot):
    message = await create_daily_schedule(slack)
    program = Path("app.py").read_text()
    wait_source = "import os, time\nopen('asked', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
    Path("app.py").write_text(wait_source + program)
    await slack.start_click(message, "run_schedule")
    await wait_until(Path("asked").exists)
    await slack.you.type(message["channel"], "/gradebot report")
    await wait_until(
        lambda: any(reply.get("text") == get_text("attempt.running", run=2, name="faq") for reply in slack.bot_messages)
    )
    await slack.you.type(message["channel"], "/gradebot cancel 2")
    await wait_until(lambda: not slack.bot.request_tasks)
    await asyncio.sleep(1)
    Path("go").touch()
    await slack.wait_until_idle()
    assert all(
        status_text.startswith(get_text("attempt.cancelled", run=2, name="faq"))
        for status_text in await collect_status_texts(slack, gradebot)
    )


async def test_a_slot_that_failed_to_start_is_shown_until_the_next_run(target, clock, sandbox, gradebot):
    async with run_bot(sandbox) as slack:
        await create_daily_schedule(slack)
    Path("gradebot.toml").unlink()
    async with run_bot(sandbox) as slack:
        await clock("2027-01-01T09:00Z", slack)
        await submit_suite_runs(gradebot, (), arguments=["--trial"])
        for status_text in await collect_status_texts(slack, gradebot):
            assert status_text.startswith(
                get_text(
                    "attempt.failed",
                    name="faq",
                    time="2027-01-01 09:00 UTC",
                    cause=get_text("error.no_target", name="app", known="docs"),
                )
            )
        await asyncio.to_thread(gradebot, "report", "faq", "--fail-on-regression", status=3)
        await submit_suite_runs(gradebot, ())
        assert not any(
            has_message(status_text, "attempt.failed") for status_text in await collect_status_texts(slack, gradebot)
        )


async def test_a_suite_whose_only_run_stopped_says_why(target, slack, gradebot):
    break_target()
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app")
    for status_text in await collect_status_texts(slack, gradebot, status=2):
        assert "no database" in status_text
        assert has_message(status_text, "suite.no_runs")


async def test_an_outage_is_reported_once_for_each_kind_of_cause_and_when_it_ends(target, endpoint, clock, slack):
    await create_daily_schedule(slack, often="only_changes")
    days = (f"2027-01-{day:02}T09:00Z" for day in range(1, 31))

    async def get_next_report():
        return "".join(map(get_visible_text, await clock(next(days), slack)))

    break_target("request a1f failed")
    assert has_message(await get_next_report(), "target.down")
    break_target("request c9e failed")
    assert await get_next_report() == ""
    define_target()
    set_wrong_rows(range(1, 3), wrong_answer="item 1 or item 2, which is not in the cache")
    script, endpoint.script = endpoint.script, lambda call: build_error_response(401)
    assert has_message(await get_next_report(), "model.key")
    assert await get_next_report() == ""
    endpoint.script = script
    assert (await get_next_report()).startswith(get_text("schedule.outage_over", name="faq"))
    assert await get_next_report() == ""
    break_target()
    assert f"<@{DEFAULT_USER}>" in await get_next_report()


async def test_an_outage_is_reported_again_after_a_resumed_run_or_a_move(target, clock, slack):
    message = await create_daily_schedule(slack, often="only_changes")
    break_target()
    (stopped,) = await clock("2027-01-01T09:00Z", slack)
    assert await clock("2027-01-02T09:00Z", slack) == []
    define_target()
    await slack.click(stopped, "resume")
    break_target()
    assert len(await clock("2027-01-03T09:00Z", slack)) == 1
    await slack.click(message, "edit_schedule")
    await slack.submit(channel=OTHER_CHANNEL)
    assert [reply["channel"] for reply in await clock("2027-01-04T09:00Z", slack)] == [OTHER_CHANNEL]


async def test_a_deleted_dataset_is_named_as_the_cause_once(target, clock, slack, gradebot):
    message = await create_daily_schedule(slack, often="only_changes")
    await slack.click((await slack.type("/gradebot datasets"))[0], "delete_dataset")
    cause = get_text("suite.dataset_deleted", name="faq")
    assert all(cause in status_text for status_text in await collect_status_texts(slack, gradebot, status=2))
    (failed,) = await clock("2027-01-01T09:00Z", slack)
    assert cause in get_visible_text(failed)
    assert await clock("2027-01-02T09:00Z", slack) == []
    assert cause in "".join(map(get_visible_text, await slack.click(message, "run_schedule")))
    assert all(cause in status_text for status_text in await collect_status_texts(slack, gradebot, status=2))
    assert cause in await asyncio.to_thread(gradebot, "report", "faq", "--run", status=2)
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app")
    assert shows_message((await clock("2027-01-03T09:00Z", slack))[0], "schedule.outage_over")
    for run in (2, 3):
        await slack.click((await slack.type(f"/gradebot delete {run}"))[0], "delete_run")
    assert shows_message((await clock("2027-01-04T09:00Z", slack))[0], "suite.no_definition")
