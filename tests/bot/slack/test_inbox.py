"""An acknowledged request is executed exactly once, whenever the process is killed."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import pytest

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL
from tests.bot.slack.test_operating import query_database
from tests.support.endpoint import wait_forever
from tests.support.processes import start_process
from tests.support.slack import SlackDriver, run_bot, set_sandbox_environment, shows_message, wait_until
from tests.support.suites import build_answers_csv


@contextmanager
def hold_write_lock():
    """Hold the database's one write lock, as storing a large upload does."""
    with closing(sqlite3.connect("gradebot.db", timeout=60)) as db:
        db.execute("begin immediate")
        yield


@asynccontextmanager
async def start_server_process(sandbox):
    set_sandbox_environment(sandbox)
    await wait_until(lambda: not sandbox.socket.sockets)
    async with start_process("serve") as server:
        await server.stdout.readline()
        yield server


async def kill_server(server):
    server.kill()
    await server.wait()


async def restart_server(sandbox):
    """Start a server, and return the messages that it posts until it is idle."""
    previous_count = len(SlackDriver(sandbox).bot_messages)
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    return slack.bot_messages[previous_count:]


def get_timeout_messages(sandbox):
    return [message for message in sandbox.workspace.messages if "operation_timeout" in message.get("text", "")]


@pytest.mark.slow
async def test_each_kind_of_request_survives_a_kill_right_after_its_acknowledgement(sandbox, faults):
    async with run_bot(sandbox) as slack:
        summary, *_ = await slack.upload(build_answers_csv())
        (question,) = await slack.upload(b"one,two,three\nA?,x,x\nB?,y,y\n", "unclear.csv")
    previous_count = len(slack.bot_messages)
    faults["users.info"].append(lambda request, handler: wait_forever())
    async with start_server_process(sandbox) as server:
        with hold_write_lock():
            await slack.you.type(MAIN_CHANNEL, "/grade")
            await wait_until(lambda: slack.form)
            assert await slack.you.submit_form({"question": "form", "reference": "a", "prediction": "a"}) == {}
            await slack.you.type(MAIN_CHANNEL, "/grade command | a | a")
            await slack.you.type(MAIN_CHANNEL, "@Gradebot mention | a | a")
            await slack.start_click(summary, "export", "1:jsonl")
            await slack.start_click(question, "use_columns")
            await kill_server(server)
    assert (get_timeout_messages(sandbox), slack.bot_messages[previous_count:]) == ([], [])

    messages = await restart_server(sandbox)
    graded_questions = query_database(
        "select question from result_list join run_list using (run) where kind = 'grade' order by 1"
    )
    assert graded_questions == [("command",), ("form",), ("mention",)]
    assert [message.get("text") for message in messages].count("✅ CORRECT") == 3
    assert [file["name"] for message in messages for file in message.get("files", [])].count("run-1.jsonl") == 1
    assert query_database("select turn from jobs where state like '%unclear.csv%'") == [(1,)]
    assert await restart_server(sandbox) == []


@pytest.mark.slow
async def test_a_schedule_that_was_saved_just_before_a_kill_is_not_saved_twice(sandbox, faults):
    async with run_bot(sandbox) as slack:
        await slack.upload(build_answers_csv(), text="@Gradebot suite=faq")
        await slack.type("/gradebot schedule")
    async with start_server_process(sandbox) as server:
        faults["chat.postMessage"].append(lambda request, handler: wait_forever())
        assert await slack.you.submit_form({}) == {}
        await wait_until(lambda: not faults["chat.postMessage"])
        await kill_server(server)
    assert len(await restart_server(sandbox)) == 1
    assert query_database("select count(*) from schedules") == [(1,)]


@pytest.mark.slow
async def test_a_form_interrupted_by_a_kill_is_reported(sandbox, faults, monkeypatch):
    monkeypatch.setattr("bot.sandbox.workspace.TRIGGER_TTL_SECONDS", -1)
    faults["views.open"].append(lambda request, handler: wait_forever())
    async with start_server_process(sandbox) as server:
        await sandbox.act_as().type(MAIN_CHANNEL, "/evaluate")
        await wait_until(lambda: not faults["views.open"])
        await kill_server(server)
    (message,) = await restart_server(sandbox)
    assert message["only"] == DEFAULT_USER
    assert shows_message(message, "connection.form_too_late")


@pytest.mark.slow
async def test_a_form_for_a_long_message_opens_during_a_long_write(slack):
    long_message = slack.workspace.add_message(MAIN_CHANNEL, "UOTHER", text="Tokyo " * 1000)
    with hold_write_lock():
        await slack.you.use_shortcut(MAIN_CHANNEL, long_message["ts"])
        await wait_until(lambda: slack.form, 10)
        assert await slack.you.submit_form({"question": "Capital?", "reference": "Tokyo"}) == {}
    await slack.wait_until_idle()
    assert query_database("select length(prediction) > 5000 from result_list") == [(1,)]


async def test_someone_who_is_not_allowed_is_acknowledged_during_a_long_write(sandbox):
    Path("gradebot.toml").write_text('allowed_users = ["UOTHER"]')
    async with run_bot(sandbox) as slack:
        with hold_write_lock():
            await slack.you.type(MAIN_CHANNEL, "/grade q | a | a")
        await slack.wait_until_idle()
    assert (get_timeout_messages(sandbox), [message["only"] for message in slack.bot_messages]) == ([], [DEFAULT_USER])


async def test_only_unfinished_requests_for_the_bot_are_on_disk(slack, faults):
    release_event = asyncio.Event()

    async def delay_request(request, handler):
        await release_event.wait()
        return await handler(request)

    def read_inbox_files():
        return b"".join(path.read_bytes() for path in Path().glob("gradebot.db-inbox*"))

    chat = await slack.you.type(MAIN_CHANNEL, "lunch?")
    await slack.wait_until_idle()
    initial_contents = read_inbox_files()
    await slack.type("noodles", thread_ts=chat["event"]["ts"])
    assert read_inbox_files() == initial_contents
    faults["views.open"].append(delay_request)
    await slack.you.type(MAIN_CHANNEL, "/genqa confidential")
    assert b"confidential" in read_inbox_files()
    release_event.set()
    await slack.wait_until_idle()
    assert b"confidential" not in read_inbox_files()


@pytest.mark.parametrize("damage", [b"", b"not a database" * 500], ids=["empty", "garbled"])
async def test_a_damaged_inbox_does_not_stop_the_server(sandbox, damage):
    Path("gradebot.db-inbox").write_bytes(damage)
    async with run_bot(sandbox) as slack:
        assert (await slack.type("/grade q | a | a"))[0]["text"] == "✅ CORRECT"
