import asyncio
import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import MAIN_CHANNEL
from bot.server.process import serve_socket_mode
from tests.support.endpoint import build_error_response, build_verdict_json
from tests.support.messages import get_text, has_message
from tests.support.processes import start_process
from tests.support.slack import (
    SlackDriver,
    build_sandbox_settings,
    get_visible_text,
    run_bot,
    set_sandbox_environment,
    shows_message,
    wait_until,
)
from tests.support.suites import build_answers_csv, define_target, submit_suite_runs


async def get_http_status(url, **headers):
    async with aiohttp.ClientSession() as http, http.get(url, headers=headers) as response:
        return response.status


@pytest.mark.slow
async def test_a_server_reports_health_is_exclusive_reconnects_and_stops_cleanly(sandbox, faults, port, gradebot):
    set_sandbox_environment(sandbox)
    slack, health = SlackDriver(sandbox), f"http://127.0.0.1:{port}/health"
    async with start_process("serve", "--port", port) as server:
        await server.stdout.readline()
        assert (await get_http_status(health), await get_http_status(f"http://127.0.0.1:{port}/api/runs/1")) == (
            200,
            404,
        )
        async with start_process("serve") as second_server:
            assert has_message((await second_server.communicate())[1].decode(), "error.second_server")
            assert second_server.returncode == 2
        assert await asyncio.to_thread(gradebot, "runs", "--json") == []

        outage_statuses = []

        async def probe_health_before_reconnect(request, handler):
            outage_statuses.append(await get_http_status(health))
            return await handler(request)

        faults["apps.connections.open"].append(probe_health_before_reconnect)
        await sandbox.socket.close()
        await wait_until(lambda: outage_statuses and sandbox.socket.sockets)
        assert outage_statuses == [503]
        await slack.you.type(MAIN_CHANNEL, "/grade q | a | a")
        # The reply reaches Slack before the job has recorded its end, and a stop in between leaves the job pending.
        log = await asyncio.wait_for(server.stderr.readuntil(b"Job ended"), 60)
        assert [message["text"] for message in slack.bot_messages] == ["✅ CORRECT"]
        assert await get_http_status(health) == 200
        server.terminate()
        log += (await server.communicate())[1]
    entries = [json.loads(line) for line in log.splitlines()]
    assert server.returncode == 0
    assert {"Started", "Stopping"} <= {entry["message"] for entry in entries}
    assert [entry["kind"] for entry in entries if "job" in entry] == ["grade"]
    assert not any(
        secret in log.decode() for secret in (sandbox.api.bot_token, sandbox.api.app_token, sandbox.api.socket_path)
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_delivered", [False, True])
async def test_a_command_is_answered_once_if_the_server_stops_while_posting(sandbox, faults, is_delivered):
    set_sandbox_environment(sandbox)
    slack, has_stopped, posts = SlackDriver(sandbox), asyncio.Event(), []

    async def withhold_response(request, handler):
        posts.append(await handler(request) if is_delivered else None)
        await has_stopped.wait()
        return web.Response(status=503)

    faults["chat.postMessage"].append(withhold_response)
    async with start_process("serve") as server:
        await server.stdout.readline()
        await slack.you.type(MAIN_CHANNEL, "/grade q | a | a")
        await wait_until(lambda: posts)
        server.terminate()
        assert await server.wait() == 0
    has_stopped.set()
    async with start_process("serve") as server:
        await asyncio.wait_for(server.stderr.readuntil(b"Job ended"), 60)
    assert [message["text"] for message in slack.bot_messages] == ["✅ CORRECT"]


async def test_a_key_that_a_server_echoes_reaches_neither_slack_nor_the_database(endpoint, slack, caplog):
    key = os.environ["OPENAI_API_KEY"]

    def echo_key(call):
        authorization = call.headers["Authorization"]
        if call.number == 1:
            return build_error_response(400, f"Bad request with {authorization}", code="content_filter")
        return build_verdict_json("INCORRECT", f"You sent {authorization}")

    endpoint.script = echo_key
    _, *thread = await slack.upload(build_answers_csv(count=2))
    thread_text = " ".join(map(get_visible_text, thread))
    assert "Bad request with Bearer ${OPENAI_API_KEY}" in thread_text
    assert "You sent Bearer ${OPENAI_API_KEY}" in thread_text
    outputs = [str(slack.bot_messages).encode(), slack.get_file_contents(thread[-1]), caplog.text.encode()]
    outputs += [Path(name).read_bytes() for name in ("gradebot.db", "gradebot.db-wal")]
    assert not any(key.encode() in output for output in outputs)


@pytest.mark.slow
async def test_a_key_that_a_target_prints_does_not_reach_slack(endpoint, sandbox):
    define_target()
    Path("app.py").write_text("import os\nraise SystemExit('Bearer ' + os.environ['OPENAI_API_KEY'])")
    async with run_bot(sandbox) as slack:
        (report,) = await slack.upload(build_answers_csv(), text="@Gradebot target=app")
    assert "Bearer" in get_visible_text(report)
    assert os.environ["OPENAI_API_KEY"] not in get_visible_text(report)


@pytest.mark.slow
async def test_ci_has_the_running_bot_do_the_run_post_it_and_return_the_verdict(sandbox, port, gradebot, monkeypatch):
    monkeypatch.setattr("bot.cli.remote.POLL_SECONDS", 0.05)
    os.environ["GRADEBOT_API_TOKEN"] = "a-long-token"
    url = f"http://127.0.0.1:{port}"

    async def run_ci(wrong_rows, *arguments, status=0):
        Path("faq.csv").write_bytes(build_answers_csv(wrong_rows))
        return await asyncio.to_thread(
            gradebot,
            "evaluate",
            "faq.csv",
            "--suite",
            "faq",
            "--server",
            url,
            "--fail-on-regression",
            *arguments,
            status=status,
        )

    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)) as bot,
    ):
        slack = SlackDriver(sandbox, bot)
        assert has_message(await run_ci((), status=2), "error.suite_homeless")
        assert "/invite" in await run_ci((), "--channel", "#typo", status=2)
        assert has_message(await run_ci((), "--channel", MAIN_CHANNEL, status=1), "gate.first")
        summary = await run_ci(range(1, 11), "--trial", "--label", "abc123", "--json", "-o", "summary.md", status=1)
        assert (summary["comparison"]["status"], summary["trial"]) == ("regressed", True)
        assert (
            Path("summary.md")
            .read_text("utf-8")
            .startswith(f"## {get_text('gate.title.gate')}\n\n- {get_text('gate.regressed')}")
        )
        assert has_message(await run_ci(()), "headline.unchanged")
        assert has_message(await run_ci((), "--target", "elsewhere", status=2), "error.no_target")
        await slack.wait_until_idle()
        assert [message["text"][0] for message in slack.bot_messages if "thread_ts" not in message] == [
            "📊",
            "🔴",
            "⚪",
        ]
        assert (
            await get_http_status(f"{url}/api/runs/1")
            == await get_http_status(f"{url}/api/runs/1/csv", Authorization="Bearer")
            == 401
        )
        os.environ["GRADEBOT_API_TOKEN"] = "another"
        assert has_message(await run_ci((), status=2), "cli.server_refused")
    assert has_message(await run_ci((), status=3), "cli.server_failed")


async def run_doctor(gradebot, status):
    report = await asyncio.to_thread(gradebot, "doctor", "--json", status=status)
    return {check["check"]: (check["status"], check["detail"]) for check in report["checks"]}


@pytest.mark.slow
async def test_the_doctor_detects_each_fault_and_suggests_a_fix(endpoint, sandbox, gradebot, monkeypatch):
    define_target()
    async with run_bot(sandbox) as slack:
        await slack.upload(build_answers_csv(), text="@Gradebot suite=faq target=app")
        await slack.type("/gradebot schedule")
        await slack.submit()
    monkeypatch.setenv("SLACK_APP_TOKEN", sandbox.api.app_token)
    monkeypatch.setenv("SLACK_API_URL", sandbox.api_url)
    assert "SLACK_BOT_TOKEN" in (await run_doctor(gradebot, 1))["bot token"][1]
    set_sandbox_environment(sandbox)
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 51, 3))
    Path("app.py").write_text(
        "import json\nprint(json.dumps({'id': json.loads(input())['id'], 'prediction': 'Hello'}))"
    )
    healthy_checks = await run_doctor(gradebot, 0)
    assert set(healthy_checks) == {
        "bot token",
        "app token",
        "scopes",
        "channels",
        "database",
        "judge",
        "embeddings",
        "target app",
        "schedule 1",
    }
    assert {status for status, _ in healthy_checks.values()} == {"ok"}

    os.environ["SLACK_APP_TOKEN"] = "wrong"
    sandbox.workspace.manifest["oauth_config"]["scopes"]["bot"].remove("files:read")
    sandbox.workspace.channels[MAIN_CHANNEL].has_bot = False
    endpoint.script = lambda call: build_error_response(401)
    Path("gradebot.toml").write_text(Path("gradebot.toml").read_text().replace("targets.app", "targets.renamed"))
    Path("app.py").write_text("raise SystemExit('out of memory')")
    failing_checks = await run_doctor(gradebot, 1)
    hints = {
        "app token": get_text("error.token", variable="SLACK_APP_TOKEN", code="invalid_auth"),
        "scopes": get_text("doctor.scopes_missing", scopes="files:read"),
        "channels": "/invite",
        "judge": "OPENAI_API_KEY",
        "target renamed": "out of memory",
        "schedule 1": get_text("error.no_target", name="app", known="renamed, docs"),
    }
    assert {
        check
        for check, hint in hints.items()
        if failing_checks[check][0] == "failed" and hint in failing_checks[check][1]
    } == set(hints)
    Path("gradebot.db").write_bytes(b"not a database" * 100)
    assert has_message((await run_doctor(gradebot, 1))["database"][1], "doctor.no_database")


@pytest.mark.parametrize(
    ("version", "is_buggy"),
    [
        *((version, True) for version in ("3.40.1", "3.44.5", "3.46.1", "3.50.6", "3.51.2")),
        *((version, False) for version in ("3.44.6", "3.50.7", "3.51.3", "3.54.0")),
    ],
)
async def test_the_doctor_warns_of_a_sqlite_with_the_checkpoint_bug(gradebot, monkeypatch, version, is_buggy):
    monkeypatch.setattr("sqlite3.sqlite_version_info", tuple(map(int, version.split("."))))
    status, detail = (await run_doctor(gradebot, 0)).get("sqlite", (None, ""))
    assert (status == "warning", version in detail) == (is_buggy, is_buggy)


@pytest.mark.slow
async def test_a_backup_of_a_running_server_restores_completely(sandbox, gradebot):
    async def run_command(*arguments, **status):
        return await asyncio.to_thread(gradebot, *arguments, **status)

    async with run_bot(sandbox) as slack:
        report, row, *_ = await slack.upload(build_answers_csv([1]), text="@Gradebot suite=faq")
        await slack.click(row, "actually_correct")
        before = await run_command("show", 1, "--json")
        await run_command("backup", "copy.db")
        assert has_message(await run_command("backup", "copy.db", status=2), "backup.exists")
        assert has_message(await run_command("restore", "copy.db", status=2), "backup.server_running")
        await submit_suite_runs(gradebot, ())
    for name, data in {
        "cut.db": Path("copy.db").read_bytes()[:20_000],
        "text.db": b"text" * 99,
        "empty.db": b"",
    }.items():
        Path(name).write_bytes(data)
        assert has_message(await run_command("restore", name, status=2), "backup.unusable")
    await run_command("restore", "copy.db")
    assert (await run_command("show", 1, "--json"), len(await run_command("runs", "--json"))) == (before, 1)
    async with run_bot(sandbox) as slack:
        await slack.click(row, "undo_review")
    assert not shows_message(report, "review.tally")
    assert (await submit_suite_runs(gradebot, ()))[0]["run"] == 3
    (os.environ["GRADEBOT_DB"],) = map(str, Path().glob("gradebot.db.before-*[0-9]"))
    assert len(await run_command("runs", "--json")) == 2


def query_database(sql):
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        return db.execute(sql).fetchall()


@pytest.mark.slow
async def test_deleting_leaves_nothing_that_was_derived(endpoint, sandbox, gradebot):
    async with run_bot(sandbox) as slack:
        await slack.type("/grade Confidential? | yes | confidential")
        report, row, *_ = await slack.upload(
            build_answers_csv([1], wrong_answer="confidential"), "faq.csv", "@Gradebot suite=faq"
        )
        await slack.click(row, "agree")
        await slack.type("@Gradebot regrade 1, it is confidential", thread_ts=report["ts"])
        await slack.click(row, "comment")
        await slack.submit(text="still confidential")
        await asyncio.to_thread(gradebot, "delete", 1, "--yes")
        await slack.click((await slack.type("/gradebot datasets"))[0], "delete_dataset")
        assert not any(b"onfidential" in Path(name).read_bytes() for name in ("gradebot.db", "gradebot.db-wal"))
    for table in ("runs", "cases", "cache", "reviews", "remarks", "shown", "suites"):
        assert query_database(f"select * from {table}") == [], table


@pytest.mark.slow
async def test_retention_keeps_the_runs_that_the_next_report_needs(sandbox, gradebot):
    async with run_bot(sandbox) as slack:
        _, row, *_ = await slack.upload(build_answers_csv([1]), "faq.csv", "@Gradebot suite=faq")
        await slack.click(row, "actually_correct")
        await slack.type("/grade q | a | a")
    await submit_suite_runs(gradebot, *[[1]] * 9)
    await asyncio.to_thread(gradebot, "suite", "faq", "--pin", 3)
    query_database("update runs set created_at = '2001-01-01T00:00:00+00:00'")
    Path("gradebot.toml").write_text("retention_days = 30")
    async with run_bot(sandbox):
        await wait_until(lambda: len(query_database("select id from runs")) < 11)
    assert query_database("select id from runs order by id") == [(run,) for run in (3, *range(5, 12))]
    (after,) = await submit_suite_runs(gradebot, [1])
    assert (len(after["comparison"]["baseline"]), after["reviews"]["overturned"]) == (7, 1)


@pytest.mark.slow
async def test_a_full_disk_gives_an_error_and_a_run_that_can_be_resumed(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=10_000))
    # The cases fit in the limit, and the results of this many checks do not.
    checks = [f"--evaluator=contains:word {n}" for n in range(8)]
    # RLIMIT_FSIZE makes writes fail as on a full disk. Python ignores SIGXFSZ.
    limited_script = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20)); runpy.run_module('bot')"
    )
    async with start_process(
        "-c", limited_script, "evaluate", "faq.csv", "-e", "exact_match", *checks, program=[sys.executable]
    ) as process:
        _, stderr = await process.communicate()
    assert process.returncode == 3
    assert has_message(stderr.decode(), "error.storage")
    assert query_database("pragma integrity_check") == [("ok",)]
    resumed = await asyncio.to_thread(gradebot, "resume", 1, "--json")
    assert resumed["evaluators"]["exact_match"]["passed"] == 10_000


@pytest.mark.slow
async def test_a_backtracking_regex_blocks_no_other_command_and_can_be_cancelled(slack):
    rows = b"question,reference,prediction\n" + b"".join(b"Q%d,(a+)+$,%s!\n" % (n, b"a" * 40) for n in range(500))
    await slack.you.type(MAIN_CHANNEL, "@Gradebot regex_match", [slack.add_file(rows)])
    progress = await wait_until(
        lambda: next((message for message in slack.bot_messages if shows_message(message, "button.cancel")), None)
    )
    await slack.you.type(MAIN_CHANNEL, "@Gradebot", [slack.add_file(build_answers_csv())])
    await wait_until(
        lambda: has_message("".join(map(get_visible_text, slack.bot_messages)), "summary.counts", passed=30)
    )
    await slack.click(progress, "cancel")
    assert shows_message(progress, "trouble.cancelled")


async def test_a_grade_and_a_report_say_that_the_named_judge_was_not_asked(sandbox):
    os.environ["GRADEBOT_JUDGE_MODEL"] = "my-judge"
    async with run_bot(sandbox) as slack:
        (grade,) = await slack.type("/grade Capital of Peru? | Lima | Lima")
        report, *_ = await slack.upload(build_answers_csv())
    assert all(shows_message(message, "load.judge_ignored", model="my-judge") for message in (grade, report))
