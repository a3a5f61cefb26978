import asyncio
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bot.operations.monitors import masking
from evaluators.core.cases import compute_digest
from tests.support import sensitive_values as values
from tests.support.messages import has_message
from tests.support.traffic import build_exchange_span, build_span, define_monitor, run_trace_receiver

TRACE_ID, PARENT_SPAN_ID = "ab" * 16, "cd" * 8
PASSWORD, URL_TOKEN = "plantedpassword", "Zk29xQ81mmP0planted"


@pytest.fixture
def cli(gradebot):
    return lambda *arguments, **options: asyncio.to_thread(gradebot, *arguments, **options)


@pytest.fixture
def sensitive_texts():
    rng = random.Random(3)
    return [variant for generate in values.GENERATORS for variant in generate(rng)]


def find_stored_texts(texts):
    """Return the `texts` that occur in any file except log.jsonl, including the database, its inbox and its journal."""
    paths = [path for path in Path().rglob("*") if path.is_file() and path.name != "log.jsonl"]
    assert Path("gradebot.db") in paths
    stored_bytes = b"".join(path.read_bytes() for path in paths)
    return [text for text in texts if text.encode() in stored_bytes or json.dumps(text)[1:-1].encode() in stored_bytes]


def create_tool_span(arguments):
    attributes = {"openinference.span.kind": "TOOL", "tool.name": "log_in", "input.value": json.dumps(arguments)}
    return build_span(TRACE_ID, attributes, PARENT_SPAN_ID)


def create_retrieval_span(trace_id, passage):
    attributes = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": passage}
    return build_span(trace_id, attributes, PARENT_SPAN_ID)


async def grade_traffic(cli):
    run = await cli("report", "prod", "--run", "--json")
    rows = [await cli("show", run["run"], "--row", number + 1, "--json") for number in range(run["rows"])]
    return run, {row["question"]: row for row in rows}


def get_outcomes(row):
    return {result["evaluator"]: result["outcome"] for result in row["results"]}


async def test_no_value_in_a_trace_is_stored(sandbox, port, cli, sensitive_texts):
    define_monitor()
    text = "、".join(sensitive_texts)
    answer = f"I signed in with {PASSWORD}. See https://example.com/a?token={URL_TOKEN} and {text}"
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(
            [create_tool_span({"password": PASSWORD, "items": sensitive_texts}), create_retrieval_span(TRACE_ID, text)]
        )
        await server.send([build_span(TRACE_ID, {"input.value": text, "output.value": answer, "note": text})])
        await server.send([build_span("ef" * 16, {}, status={"code": 2, "message": text})])
        await server.send([build_exchange_span("Hello?", "Hello.")], service=sensitive_texts[0])
        assert find_stored_texts([*sensitive_texts, PASSWORD, URL_TOKEN, "I signed in"]) == ["I signed in"]
    run, rows = await grade_traffic(cli)
    assert find_stored_texts([*sensitive_texts, PASSWORD, URL_TOKEN, "I signed in"]) == ["I signed in"]
    (row,) = (row for question, row in rows.items() if question)
    password = row["tool_calls"][0]["arguments"]["password"]
    assert row["prediction"].startswith(f"I signed in with {password}.")
    assert password in row["metadata"]["substitutes"].split(", ")
    assert any(has_message(note, "monitor.substitutes") for note in run["notes"])


def test_no_value_in_a_log_is_stored(gradebot, sensitive_texts):
    define_monitor()
    question = "、".join(sensitive_texts)
    row = {"question": question, "prediction": f"I signed in with {PASSWORD}.", "note": question}
    row["tool_calls"] = [{"name": "log_in", "arguments": {"password": PASSWORD}}]
    Path("log.jsonl").write_text(json.dumps(row))
    assert gradebot("evaluate", "log.jsonl", "--monitor", "prod", "--json")["rows"] == 1
    assert find_stored_texts([*sensitive_texts, PASSWORD, compute_digest(question), "I signed in"]) == ["I signed in"]


@pytest.mark.slow
async def test_a_wrong_number_is_unsupported_even_across_a_restart(sandbox, port, cli):
    define_monitor('judge = "builtin"', checks='["faithfulness"]')
    phone_numbers = {"11" * 16: "415-555-0132", "22" * 16: "415-555-0199"}
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(
            [create_retrieval_span(trace_id, "The hotline is 415-555-0132.") for trace_id in phone_numbers]
        )
    masking._derive_key.cache_clear()
    async with run_trace_receiver(sandbox, port) as server:
        for trace_id, phone_number in phone_numbers.items():
            attributes = {"input.value": f"Hotline {trace_id[0]}?", "output.value": f"The hotline is {phone_number}."}
            await server.send([build_span(trace_id, attributes)])
    _, rows = await grade_traffic(cli)
    assert get_outcomes(rows["Hotline 1?"])["faithfulness"] != "failed"
    assert rows["Hotline 1?"]["retrieved"] == [rows["Hotline 1?"]["prediction"]]
    assert get_outcomes(rows["Hotline 2?"]) == {"faithfulness": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize("is_added_later", [False, True])
async def test_a_check_finds_its_literal_value(sandbox, port, cli, is_added_later):
    checks = {
        "checks": '["hotline"]',
        "top": '[checks.hotline]\nkind = "contains"\nvalue = ["0120-123-456", "help@acme.com"]',
    }
    define_monitor(**{} if is_added_later else checks)
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(
            [
                build_exchange_span("Right?", "0120-123-456かhelp@acme.comへ"),
                build_exchange_span("Wrong?", "0120-987-654かhelp@acme.comへ"),
            ]
        )
    define_monitor(**checks)
    _, rows = await grade_traffic(cli)
    assert (get_outcomes(rows["Right?"]), get_outcomes(rows["Wrong?"])) == (
        {"hotline": "passed"},
        {"hotline": "failed"},
    )
    assert "substitutes" not in rows["Right?"]["metadata"]
    assert not find_stored_texts(["987-654"])


@pytest.mark.slow
def test_checks_find_a_leaked_address_by_pattern_placeholder_or_function(gradebot):
    Path("checks.py").write_text('def own_domain(case, answer):\n    return answer.prediction.endswith("@acme.com")\n')
    tables = r"""
        [checks]
        pattern = {kind = "regex_match", pattern = '\w+@\w+\.com', negate = true}
        placeholder = {kind = "contains", value = "[email]", negate = true}
        function = {kind = "python", function = "checks.py:own_domain"}
    """
    define_monitor(checks='["pattern", "placeholder", "function"]', top=tables)
    answers = ["Ask kim.lee@acme.com", "Ask wei.chen@other.com", "Ask the front desk"]
    Path("log.jsonl").write_text("\n".join(json.dumps({"question": "Who?", "prediction": text}) for text in answers))
    totals = gradebot("evaluate", "log.jsonl", "--monitor", "prod", "--json")["evaluators"]
    assert {name: total["passed"] for name, total in totals.items()} == {"pattern": 1, "placeholder": 1, "function": 1}
    assert not find_stored_texts(["kim.lee", "wei.chen", "other.com"])


async def test_a_span_that_was_stored_with_placeholders_is_still_graded(sandbox, port, cli):
    define_monitor(checks='["contains:[email]"]')
    async with run_trace_receiver(sandbox, port) as server:
        await server.send([build_exchange_span("Who?", "Write to [email].")])
    with closing(sqlite3.connect("gradebot.db")) as database, database:
        database.execute("update traffic_spans set body = json_remove(body, '$.substitutes')")
    _, rows = await grade_traffic(cli)
    assert (rows["Who?"]["prediction"], get_outcomes(rows["Who?"])) == ("Write to [email].", {"contains": "passed"})
