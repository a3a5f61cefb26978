"""Inject marked secrets into every input, and search everything that is stored, logged, posted or exported."""

import asyncio
import io
import json
import logging
import os
import re
from pathlib import Path

import pytest
from aiohttp import web

import evaluators
from bot.cli.logs import JsonLogFormatter
from bot.sandbox.workspace import MAIN_CHANNEL
from evaluators.documents.passages import MAX_PASSAGE_CHARACTERS, read_documents
from evaluators.redaction import SecretSet, load_secrets
from storage.inbox import PendingRequests
from tests.support import traffic
from tests.support.data import as_csv
from tests.support.endpoint import build_verdict_json
from tests.support.secrets import SECRET_MARKER, find_leaks, make_secret, read_outputs

pytestmark = pytest.mark.slow

KEY, MODEL_KEY, BODY_KEY, HEADER_KEY, URL_KEY, COLUMN_KEY, NESTED_KEY, IMPORTED_KEY = map(
    make_secret, ("env", "model", "body", "header", "url", "column", "nested", "import")
)
INPUTS = ("gradebot.toml", "log.jsonl", "cases.csv", "handbook.md", "promptfoo.yaml")
FORMATS = ("csv", "xlsx", "jsonl", "html", "xml", "md")
ROWS = [
    {
        "question": f"Is {KEY} valid?",
        "reference": f"Yes, {KEY} is.",
        # The repeated keys span the offsets at which output is truncated.
        "prediction": f"No. {KEY} and {COLUMN_KEY} expired. " + f"{KEY} " * 120,
        "retrieved": [f"The key {KEY} is in the vault, on the second shelf from the top."],
        "tool_calls": [{"name": "check_key", "arguments": {"key": KEY}}],
        "note": f"Sent with {KEY}",
        "api_key": COLUMN_KEY,
        "request": {"headers": {"Authorization": f"Bearer {NESTED_KEY}"}},
    },
    {"id": KEY, "question": "Where is it?", "reference": "Here", "prediction": "Here"},
]
LOG = "\n".join(map(json.dumps, ROWS))


def reply_with_secrets(call):
    """Echo the whole request, as the target and as the judge."""
    echo = f"{call.headers['Authorization']} {call.path} {json.dumps(call.body)}"
    if "query" not in call.body:
        return build_verdict_json(
            "INCORRECT", f"{call.headers['Authorization']} {call.body['messages'][-1]['content']}"
        )
    return (
        web.Response(status=401, text=echo) if "refuse" in call.body["query"] else web.json_response({"answer": echo})
    )


def write_inputs(endpoint):
    os.environ |= {"SHOP_API_KEY": KEY, "OPENAI_API_KEY": MODEL_KEY}
    endpoint.script = reply_with_secrets
    traffic.define_monitor()
    with Path("gradebot.toml").open("a") as settings:
        settings.write(f"""
            [targets.app]
            kind = "http"
            url = "{endpoint.url}/ask?key={URL_KEY}"
            headers = {{ Authorization = "Bearer {HEADER_KEY}" }}
            body = {{ query = "{{question}}", api_key = "{BODY_KEY}" }}
        """)
    Path("log.jsonl").write_text(LOG)
    Path("cases.csv").write_bytes(as_csv([(f"Use {KEY}", "a"), ("refuse", "b")], ["question", "reference"]))
    Path("handbook.md").write_text(f"# FAQ\n\n## What is the key?\n\nIt is {KEY}.\n\n## Who pays?\n\nThe store pays.\n")
    provider = {"id": f"{endpoint.url}/ask", "config": {"body": {"q": "{{prompt}}", "api_key": IMPORTED_KEY}}}
    tests = [{"vars": {"topic": f"{IMPORTED_KEY} {KEY}"}, "assert": [{"type": "not-contains", "value": KEY}]}]
    Path("promptfoo.yaml").write_text(json.dumps({"providers": [provider], "prompts": ["{{topic}}"], "tests": tests}))


def run_commands(gradebot):
    def list_outputs(stem):
        return [argument for extension in FORMATS for argument in ("-o", f"{stem}.{extension}")]

    commands = [
        ("evaluate", "log.jsonl", "-e", "qa", "-e", "exact_match", *list_outputs("file")),
        ("evaluate", "cases.csv", "--target", "app", "-e", "qa", *list_outputs("target")),
        *(("show", run, "--row", row, *flags) for run in (1, 2) for row in (1, 2) for flags in ((), ("--json",))),
        ("generate", "handbook.md", "--by-rule", "-o", "pairs.csv"),
        ("import", "promptfoo.yaml"),
    ]
    return "\n".join(str(gradebot(*command)) for command in commands)


def use_library(server):
    def answer_case(case):
        if "Where" in case.question:
            raise ValueError(f"{'x' * 470} {KEY}")
        return f"It is {KEY}"

    runs = [evaluators.evaluate(ROWS, target, ["qa", "exact_match"], cache="cache") for target in (None, answer_case)]
    for index, run in enumerate(runs):
        run.save(f"library-{index}.jsonl")
        run.send(server, f"library-{index}", token=traffic.TOKEN, channel=MAIN_CHANNEL)
    return "\n".join(f"{run!r} {run.results} {run._repr_html_()}" for run in runs)


@pytest.fixture
def server_log():
    handler, logger = logging.StreamHandler(io.StringIO()), logging.getLogger()
    handler.setFormatter(JsonLogFormatter())
    logger.addHandler(handler)
    yield handler.stream
    logger.removeHandler(handler)


@pytest.fixture
def collect_outputs(endpoint, sandbox, port, gradebot, server_log, monkeypatch):
    async def keep_request(self, number):
        """Leave each request in the inbox, as a killed server would."""

    async def collect():
        write_inputs(endpoint)
        os.environ["GRADEBOT_API_TOKEN"] = traffic.TOKEN
        monkeypatch.setattr(PendingRequests, "remove_request", keep_request)
        settings_before = Path("gradebot.toml").read_text()
        outputs = {"terminal": await asyncio.to_thread(run_commands, gradebot)}
        outputs["imported settings"] = Path("gradebot.toml").read_text().removeprefix(settings_before)
        async with traffic.run_trace_receiver(sandbox, port) as slack:
            await slack.type(f"/grade Is {KEY} valid? | {KEY} | It is {KEY}")
            report, *_ = await slack.upload(LOG.encode(), "upload.jsonl")
            await slack.type(f"Row 1 leaks {KEY}", thread_ts=report["ts"])
            await slack.send([traffic.build_exchange_span(f"Is {KEY} valid?", f"Use {KEY}")])
            outputs["library"] = await asyncio.to_thread(use_library, f"http://127.0.0.1:{port}")
            await slack.wait_until_idle()
            logging.getLogger("bot").error("Refused %s", BODY_KEY, exc_info=ValueError(KEY), extra={"cause": KEY})
            await asyncio.to_thread(gradebot, "backup", "backup.db")
            # The WAL exists only while the database is open.
            outputs |= await asyncio.to_thread(read_outputs, INPUTS)
            posted_files = [file for file in slack.workspace.files.values() if file.name != "upload.jsonl"]
            outputs["slack"] = json.dumps(slack.bot_messages) + "".join(repr(file.data) for file in posted_files)
        return outputs | {"log": server_log.getvalue()}

    return collect


async def test_no_marked_secret_is_stored_logged_posted_or_exported(collect_outputs):
    outputs = await collect_outputs()
    assert find_leaks(outputs) == []
    # A tag in the input resolves to its secret, so tags may appear only in storage.
    texts = {name: content if isinstance(content, str) else repr(content) for name, content in outputs.items()}
    tagged = [name for name, text in texts.items() if re.search("#[a-p]{8}", text)]
    assert [name for name in tagged if ".db" not in name and not name.startswith("cache")] == []


async def test_the_search_finds_every_output_when_redaction_is_disabled(collect_outputs, monkeypatch):
    monkeypatch.setattr(SecretSet, "replace", lambda self, text, get_replacement: text)
    outputs = await collect_outputs()
    expected = {"terminal", "library", "slack", "log", "pairs.csv", "library-0.jsonl", "library-1.jsonl", "backup.db"}
    expected |= {"gradebot.db", "gradebot.db-wal", "gradebot.db-inbox"}
    expected |= {f"{stem}.{extension}" for stem in ("file", "target") for extension in FORMATS}
    assert expected - set(find_leaks(outputs)) == set()
    stored_labels = set(re.findall(f"{SECRET_MARKER}-([a-z]+)-4f9a".encode(), outputs["backup.db"]))
    assert stored_labels == {b"env", b"model", b"body", b"header", b"url", b"column", b"nested", b"import"}


def test_a_secret_is_not_split_across_passages():
    os.environ["SHOP_KEY"] = "sk-firsthalf0123-secondhalf4567"
    load_secrets()
    document = "x-" * (MAX_PASSAGE_CHARACTERS // 2 - 10) + os.environ["SHOP_KEY"]
    passages = read_documents([("guide.txt", document.encode())]).passages
    assert len(passages) == 2
    assert "half" not in "".join(passage.text for passage in passages)
