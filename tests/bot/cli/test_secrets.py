"""Verdicts on text with secrets, imported keys, and text that only resembles a secret."""

import asyncio
import json
import os
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web
from sqlite_utils import Database

from bot.operations.comparisons.rechecks import recheck_rows
from bot.operations.runs.history import load_graded_row, summarise_run
from bot.operations.runs.runner import execute_run
from bot.operations.runtime.context import Context
from bot.operations.runtime.services import open_services
from bot.settings import Settings
from storage import runs
from storage.migrations import drop_secret_flags
from tests.support.data import get_outcome_counts, read_jsonl, write_dataset
from tests.support.endpoint import build_error_response
from tests.support.messages import has_message
from tests.support.processes import start_process
from tests.support.secrets import SECRET_MARKER, find_leaks, make_secret, read_outputs
from tests.support.slack import wait_until

API_KEY = make_secret("env")


@pytest.fixture(autouse=True)
def shop_key(isolated):
    os.environ["SHOP_API_KEY"] = API_KEY


def evaluate_rows(gradebot, rows, *arguments, **options):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    gradebot("evaluate", "rows.jsonl", "-o", "out.jsonl", *arguments, **options)
    return read_jsonl(Path("out.jsonl"))


def define_target(endpoint, settings='body = { query = "{question}" }'):
    Path("gradebot.toml").write_text(f'[targets.app]\nkind = "http"\nurl = "{endpoint.url}/ask"\n{settings}')


@pytest.mark.parametrize("key", [API_KEY, f'{SECRET_MARKER}"\\/&<é {SECRET_MARKER}'])
def test_checks_grade_the_real_text(gradebot, key):
    os.environ["SHOP_API_KEY"] = key
    rows = [
        {"question": "a", "reference": key, "prediction": key},
        {"question": "b", "reference": "${SHOP_API_KEY}", "prediction": key},
    ]
    results = evaluate_rows(gradebot, rows, "-e", "exact_match")
    assert [(result["prediction"], result["outcome"]) for result in results] == [
        ("${SHOP_API_KEY}", "passed"),
        ("${SHOP_API_KEY}", "failed"),
    ]
    assert find_leaks(read_outputs(["rows.jsonl"])) == []


@pytest.mark.slow
async def test_a_killed_run_resumes_on_the_real_text(endpoint, gradebot):
    endpoint.delay = 60
    async with start_process(
        "evaluate", write_dataset([("Q?", SECRET_MARKER, f"Use {API_KEY}")]), "-e", "qa"
    ) as process:
        await wait_until(lambda: endpoint.calls)
        process.kill()
        await process.wait()
    endpoint.delay = 0
    assert get_outcome_counts(await asyncio.to_thread(gradebot, "resume", 1, "--json")) == (1, 0, 0)
    assert endpoint.calls[-1].material["answer"] == f"Use {API_KEY}"


def test_a_row_is_ungraded_while_its_secret_differs(endpoint, gradebot):
    endpoint.script = lambda call: build_error_response(401)
    gradebot("evaluate", write_dataset([("Q?", "Use", f"Use {API_KEY}")]), "-e", "qa", status=3)
    endpoint.script, os.environ["SHOP_API_KEY"] = lambda call: None, make_secret("rotated")
    assert get_outcome_counts(gradebot("resume", 1, "--json")) == (0, 0, 1)
    assert has_message(" ".join(gradebot("show", 1, "--row", 1).split()), "secrets.unavailable", name="SHOP_API_KEY")
    os.environ["RENAMED_KEY"] = API_KEY
    assert get_outcome_counts(gradebot("resume", 1, "--json")) == (1, 0, 0)


async def test_a_recheck_grades_the_real_text(gradebot):
    await asyncio.to_thread(gradebot, "evaluate", write_dataset([("Q?", "mark-env-4f", API_KEY)]), "-e", "contains")
    async with open_services(Settings.load()) as services:
        summary = await summarise_run(Context.for_operator(services), 1)
        row = (await load_graded_row(Context.for_operator(services), summary, 1)).row
        results = await recheck_rows(
            Context.for_operator(services), summary.run, [row], ["contains"], query_target=False
        )
    assert results[row.case.id]["contains"].outcome == "passed"


async def test_a_regrade_grades_the_real_text(gradebot):
    await asyncio.to_thread(gradebot, "evaluate", write_dataset([("Q?", "mark-env-4f", API_KEY)]), "-e", "contains")
    async with open_services(Settings.load()) as services:
        run = (await summarise_run(Context.for_operator(services), 1)).run
        regrade = await services.store.write(runs.create_repeat_run, run, replace(run.request, kind="regrade"))
        assert (await execute_run(Context.for_operator(services), regrade.id)).tallies["contains"].passed == 1


async def test_a_pasted_answer_is_graded_on_the_real_text(slack):
    [reply] = await slack.type(f"/grade -e contains mark-env-4f | Use {API_KEY}")
    assert "PASSED" in reply["text"]


def test_a_target_is_asked_the_real_question_or_not_at_all(endpoint, gradebot):
    define_target(endpoint)
    endpoint.script = lambda call: web.json_response({"answer": "a"})
    rows = [{"question": question, "reference": "a"} for question in (f"Use {API_KEY}", "Use ${SHOP_API_KEY}")]
    evaluate_rows(gradebot, rows, "--target", "app", "-e", "exact_match")
    assert sorted(call.body["query"] for call in endpoint.calls) == ["Use ${SHOP_API_KEY}", f"Use {API_KEY}"]
    del os.environ["SHOP_API_KEY"]
    gradebot("evaluate", "rows", "--target", "app", "-e", "exact_match", "-o", "out.jsonl")
    assert [result["outcome"] for result in read_jsonl(Path("out.jsonl"))] == ["ungraded", "passed"]
    assert len(endpoint.calls) == 3


def test_a_credential_column_reaches_the_target_and_is_not_stored(endpoint, gradebot):
    define_target(endpoint, 'body = { query = "{question}", user = "{password}" }')
    endpoint.script = lambda call: web.json_response({"answer": call.body["user"]})
    rows = [{"question": "Q?", "reference": f"{SECRET_MARKER}!", "password": f"{SECRET_MARKER}!"}]
    [result] = evaluate_rows(gradebot, rows, "--target", "app", "-e", "exact_match")
    assert (endpoint.calls[0].body["user"], result["outcome"]) == (f"{SECRET_MARKER}!", "passed")
    assert find_leaks(read_outputs(["rows.jsonl"])) == []


def test_a_file_with_secrets_is_the_same_version_when_read_again(gradebot):
    rows = [{"question": API_KEY, "reference": "a", "prediction": "a", "api_key": make_secret("column")}]
    for _ in range(2):
        evaluate_rows(gradebot, rows, "-e", "exact_match")
    assert [dataset["version"] for dataset in gradebot("datasets", "--json")] == [1]


def test_grading_a_redacted_export_says_that_verdicts_may_differ(gradebot):
    evaluate_rows(gradebot, [{"question": "Q?", "reference": "a", "prediction": API_KEY}], "-e", "exact_match")
    assert has_message(
        gradebot("evaluate", "out.jsonl", "-e", "exact_match"), "secrets.redacted_export", name="SHOP_API_KEY"
    )


def test_ordinary_text_is_unchanged(endpoint, gradebot):
    os.environ |= {"SORT_KEY": "conversation_id", "DB_PASS": "finished"}
    define_target(endpoint, 'body = { api_key = "ollama", max_tokens = "1000000000000", password = "${DB_PASS}" }')
    text = "Sort ollama by conversation_id, unfinished, with ${path#abc} and 1000000000000."
    columns = {"token": "internationalization", "key": "order-2027-000123", "authorization": "not required"}
    [result] = evaluate_rows(gradebot, [{"question": "Q?", "reference": text, "prediction": text, **columns}])
    assert {text, *columns.values()} <= set(map(str, result.values()))
    assert gradebot("show", 1, "--json")["status"] == "finished"


def test_import_gives_each_literal_key_its_own_variable(gradebot):
    first, second, third, fourth = map(make_secret, ("first", "second", "third", "fourth"))
    providers = [
        {"id": f"http://app:{first}@localhost/a?key={second}&v=2", "config": {"body": {"auth": {"apiKey": third}}}},
        {"id": "http://localhost/b", "config": {"body": {"api_key": fourth, "note": f"Use {API_KEY}"}}},
    ]
    Path("promptfoo.yaml").write_text(json.dumps({"providers": providers}))
    output = gradebot("import", "promptfoo.yaml")
    targets = tomllib.loads(Path("gradebot.toml").read_text())["targets"].values()
    assert [(target["url"], target["body"]) for target in targets] == [
        ("http://app:${TARGET_PASSWORD}@localhost/a?key=${TARGET_KEY}&v=2", {"auth": {"apiKey": "${TARGET_API_KEY}"}}),
        ("http://localhost/b", {"api_key": "${TARGET_API_KEY_2}", "note": "Use ${SHOP_API_KEY}"}),
    ]
    assert all(
        has_message(output, "promptfoo.secret", variable=f"TARGET_{name}")
        for name in ("PASSWORD", "KEY", "API_KEY", "API_KEY_2")
    )
    assert find_leaks(read_outputs(["promptfoo.yaml"]) | {"terminal": output}) == []


def test_an_upgrade_has_an_irreversibly_redacted_answer_asked_again_if_it_is_ungraded(endpoint, gradebot):
    define_target(endpoint)
    endpoint.script = lambda call: web.json_response({"answer": "a"})
    gradebot("evaluate", write_dataset([("Q1?", "a", ""), ("Q2?", "a", "")]), "--target", "app", "-e", "exact_match")
    with closing(sqlite3.connect("gradebot.db")) as connection, connection:
        connection.execute("""update answers set trace = rtrim(trace, '}') || ',"hides_secret":true}'""")
        connection.execute("delete from results where row = 2")
        drop_secret_flags(Database(connection))
        assert connection.execute("select prediction from answers order by row").fetchall() == [("a",), (None,)]
    assert gradebot("show", 1, "--row", 1, "--json")["prediction"] == "a"
