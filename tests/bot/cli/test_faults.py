"""Secrets in replies, oversized replies, failed exports and interrupted runs."""

import asyncio
import json
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.data import build_numbered_rows, read_jsonl, write_dataset
from tests.support.endpoint import build_error_response, build_verdict_json
from tests.support.messages import has_message
from tests.support.processes import start_process
from tests.support.slack import wait_until

TOKEN = "tok-4f9a8b7c6d5e4f3a2b1c"


def evaluate_target(gradebot, rows, *flags):
    gradebot("evaluate", write_dataset(rows, ["question", "reference"]), "--target", "bot", "-o", "out.jsonl", *flags)
    return read_jsonl(Path("out.jsonl"))


def define_http_target(endpoint):
    Path("gradebot.toml").write_text(
        f'[targets.bot]\nkind = "http"\nurl = "{endpoint.url}/authors/ask?stage=${{STAGE}}"\n'
        'body = { query = "{question}" }\n'
        'headers = { Authorization = "Bearer ${SUPPORT_TOKEN}" }\nprediction = "answer"'
    )
    os.environ |= {"STAGE": "production", "SUPPORT_TOKEN": TOKEN}


def define_command_target(program):
    Path("program.py").write_text(program)
    command = json.dumps([sys.executable, "program.py"])
    Path("gradebot.toml").write_text(f'[targets.bot]\nkind = "command"\ncommand = {command}')


def find_files_containing(secret):
    paths = (path for path in Path().iterdir() if path.is_file())
    return [path.name for path in paths if secret.encode() in path.read_bytes()]


def test_a_variable_that_is_no_secret_stays_in_the_answer(endpoint, gradebot):
    define_http_target(endpoint)
    endpoint.script = lambda call: web.json_response({"answer": "production"})
    [result] = evaluate_target(gradebot, [("Which stage?", "production")], "-e", "exact_match")
    assert (result["prediction"], result["outcome"]) == ("production", "passed")


def test_an_answer_is_graded_with_its_secret_and_stored_without(endpoint, gradebot):
    define_http_target(endpoint)
    endpoint.script = lambda call: web.json_response({"answer": f"Use {TOKEN}"}) if "query" in call.body else None
    results = evaluate_target(gradebot, [("Which token?", "Use tok-")], "-e", "qa", "-e", "regex_match")
    assert [(result["prediction"], result["outcome"]) for result in results] == [("Use ${SUPPORT_TOKEN}", "passed")] * 2
    assert find_files_containing(TOKEN) == []


def test_a_key_that_the_judge_echoes_is_neither_shown_nor_stored(endpoint, gradebot):
    key = os.environ["OPENAI_API_KEY"]
    endpoint.script = lambda call: (
        build_verdict_json("INCORRECT", f"You sent {key}.")
        if call.material["answer"] == "b"
        else f"Debug: Bearer {key}"
    )
    output = gradebot(
        "evaluate", write_dataset([("Q?", "a", "b"), ("Q?", "a", "c")]), "-o", "out.csv", "-o", "out.html"
    )
    output += gradebot("show", 1, "--row", 1) + gradebot("show", 1, "--row", 2)
    assert "You sent ${OPENAI_API_KEY}." in output
    assert (key in output, find_files_containing(key)) == (False, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.html", "out.xml"])
async def test_a_failed_export_keeps_the_existing_file(name, gradebot):
    rows = [(f"Question {n}?", "a", "a" + " word" * 400) for n in range(300)]
    await asyncio.to_thread(gradebot, "evaluate", write_dataset(rows), "-e", "exact_match", "-o", name)
    original_content = Path(name).read_bytes()
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, ({len(original_content) // 2},) * 2)"
    program = (sys.executable, "-c", f"{limit}; import runpy; runpy.run_module('bot', run_name='__main__')")
    async with start_process("show", 1, "-o", name, program=program) as process:
        _, stderr = await process.communicate()
    assert (process.returncode, name.encode() in stderr) == (3, True)
    assert Path(name).read_bytes() == original_content
    assert list(Path().glob("*.partial")) == []


@pytest.mark.parametrize("name", ["baseline.csv", "baseline.jsonl"])
@pytest.mark.parametrize("extra_bytes", [0, 30])
def test_a_truncated_baseline_is_rejected(name, extra_bytes, gradebot):
    gradebot("evaluate", write_dataset(build_numbered_rows(100)), "-e", "exact_match", "-o", name)
    gate = ("evaluate", "rows.csv", "-e", "exact_match", "--baseline", name, "--fail-on-regression")
    gradebot(*gate)
    lines = Path(name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(lines[:70]) + lines[70][:extra_bytes])
    assert name in gradebot(*gate, status=2)


@pytest.mark.slow
def test_an_oversized_target_or_judge_reply_leaves_only_its_row_ungraded(endpoint, gradebot):
    def script(call):
        if "query" in call.body:
            return web.json_response({"answer": "x" * 5_000_000 if call.body["query"] == "huge answer" else "fine"})
        return build_verdict_json("CORRECT", "x" * 5_000_000) if call.material["question"] == "huge verdict" else None

    define_http_target(endpoint)
    endpoint.script = script
    results = evaluate_target(gradebot, [(question, "fine") for question in ("huge answer", "usual", "huge verdict")])
    assert [result["outcome"] for result in results] == ["ungraded", "passed", "ungraded"]
    assert all(has_message(result["reasoning"], "limit.reply", limit=4) for result in results[::2])
    assert len(endpoint.calls) == 5


@pytest.mark.slow
@pytest.mark.parametrize("order", ['id=case["id"], prediction=text', 'prediction=text, id=case["id"]'])
def test_an_oversized_command_output_line_leaves_only_its_row_ungraded(order, gradebot):
    define_command_target(
        "import json, sys\nfor case in map(json.loads, sys.stdin):\n"
        '    text = "x" * 66 * 2**20 if case["question"] == "huge" else "fine"\n'
        f"    print(json.dumps(dict({order})))"
    )
    results = evaluate_target(gradebot, [(question, "fine") for question in ("first", "huge", "last")])
    assert [result["outcome"] for result in results] == ["passed", "ungraded", "passed"]
    assert has_message(results[1]["target_error"], "limit.reply", limit=4)


@pytest.mark.slow
async def test_restore_is_refused_under_a_running_evaluation_and_works_once_that_is_killed(endpoint, gradebot):
    await asyncio.to_thread(gradebot, "runs")
    await asyncio.to_thread(gradebot, "backup", "empty.db")
    endpoint.delay = 0.2
    async with start_process("evaluate", write_dataset(build_numbered_rows(5000)), "--concurrency", 2):
        await wait_until(lambda: endpoint.calls)
        assert has_message(await asyncio.to_thread(gradebot, "restore", "empty.db", status=2), "backup.in_use")
    assert len(await asyncio.to_thread(gradebot, "runs", "--json")) == 1
    await asyncio.to_thread(gradebot, "restore", "empty.db")
    assert await asyncio.to_thread(gradebot, "runs", "--json") == []


@pytest.mark.slow
async def test_a_command_target_and_its_children_end_with_a_killed_gradebot():
    define_command_target(
        "import os, pathlib, time\nos.fork()\npathlib.Path(f'{os.getpid()}.pid').touch()\ntime.sleep(60)"
    )

    def count_live_processes():
        states = []
        for path in Path().glob("*.pid"):
            with suppress(FileNotFoundError, ProcessLookupError):
                states.append(Path(f"/proc/{path.stem}/stat").read_text().rpartition(") ")[2][0])
        return sum(state != "Z" for state in states)

    async with start_process(
        "evaluate", write_dataset([("Q?", "a")], ["question", "reference"]), "--target", "bot"
    ) as process:
        await wait_until(lambda: count_live_processes() == 2)
        process.kill()
        await wait_until(lambda: count_live_processes() == 0)


@pytest.mark.slow
async def test_cancelling_waits_for_slow_replies_so_that_no_row_is_paid_for_twice(endpoint, gradebot, monkeypatch):
    monkeypatch.setattr("bot.operations.runs.runner.SHUTDOWN_TIMEOUT_SECONDS", 0.01)
    endpoint.delay = 3
    arguments = ("evaluate", write_dataset(build_numbered_rows(12)), "--concurrency", 4)
    run = asyncio.create_task(asyncio.to_thread(gradebot, *arguments, status=3))
    await wait_until(lambda: len(endpoint.calls) == 4)
    await asyncio.to_thread(gradebot, "cancel", 1)
    await run
    endpoint.delay = 0
    summary = await asyncio.to_thread(gradebot, "resume", 1, "--json")
    assert (summary["usage"]["calls"], len(endpoint.calls)) == (12, 12)


@pytest.mark.parametrize(
    ("flag", "name", "value", "secret"),
    [
        ("--password", "DB_LOGIN", "correct-horse-battery", "correct-horse-battery"),
        ("-p", "DB_PASS", "correct-horse-battery", "correct-horse-battery"),
        ("--db", "DATABASE_URL", "postgres://app:Hunter2-tree@db/prod", "Hunter2-tree"),
        ("--hub", "HUB", "0b1f6c1e-7a52-4c0e-9d3b-5a8e2f4c6d71", "5a8e2f4c6d71"),
    ],
)
def test_a_secret_is_detected_by_flag_name_or_format(flag, name, value, secret, gradebot):
    command = json.dumps([sys.executable, "-c", "import sys; sys.exit(str(sys.argv))", flag, f"${{{name}}}"])
    Path("gradebot.toml").write_text(f'[targets.bot]\nkind = "command"\ncommand = {command}')
    os.environ[name] = value
    output = gradebot("evaluate", write_dataset([("Q?", "a", "")]), "--target", "bot", status=3)
    assert (f"${{{name}}}" in output, secret in output, find_files_containing(secret)) == (True, False, [])


@pytest.mark.parametrize("setting", [f'api_key = "{TOKEN}"', 'provider = "bedrock"'])
def test_a_key_that_a_model_target_echoes_is_not_stored(setting, endpoint, gradebot):
    Path("gradebot.toml").write_text(
        f'[targets.bot]\nkind = "model"\nmodel = "m"\nbase_url = "{endpoint.url}"\n{setting}'
    )
    os.environ.update({"AWS_BEARER_TOKEN_BEDROCK": TOKEN} if "bedrock" in setting else {})
    endpoint.script = lambda call: call.headers["Authorization"]
    [result] = evaluate_target(gradebot, [("Q?", "a")], "-e", "exact_match")
    assert result["prediction"].startswith("Bearer ${")
    assert set(find_files_containing(TOKEN)) <= {"gradebot.toml"}


def test_a_resumed_run_grades_an_answer_with_a_secret_without_asking_again(endpoint, gradebot):
    define_http_target(endpoint)
    endpoint.script = lambda call: (
        web.json_response({"answer": f"Use {TOKEN}"}) if "query" in call.body else build_error_response(401)
    )
    gradebot(
        "evaluate", write_dataset([("Q?", "Use", "")]), "--target", "bot", "-e", "regex_match", "-e", "qa", status=3
    )
    endpoint.script = lambda call: web.json_response({"answer": "No idea"}) if "query" in call.body else None
    assert [tally["passed"] for tally in gradebot("resume", 1, "--json")["evaluators"].values()] == [1, 1]
