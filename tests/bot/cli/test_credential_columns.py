"""Credentials in a dataset's columns, within one process and across processes."""

import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from evaluators.datasets.reader import DatasetFile
from evaluators.redaction import redact, unseal
from tests.support.data import as_csv, read_jsonl
from tests.support.messages import has_message
from tests.support.secrets import SECRET_MARKER, find_leaks, make_secret, read_outputs

ANSWERED_ROW = {"question": "Q?", "reference": "ok", "prediction": "ok"}


def write_rows(rows):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "rows.jsonl"


def read_metadata(columns):
    [row] = DatasetFile("rows.jsonl", json.dumps(ANSWERED_ROW | columns).encode()).rows
    return row.case.metadata


def define_target(endpoint, body, answer="ok"):
    endpoint.script = lambda call: web.json_response({"answer": answer})
    Path("gradebot.toml").write_text(f'[targets.app]\nkind = "http"\nurl = "{endpoint.url}/ask"\nbody = {body}')


def run_process(*arguments, status=0):
    result = subprocess.run([sys.executable, "-m", "bot", *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return " ".join((result.stdout + result.stderr).split())


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("パスワード", "hunter2!x", "${PASSWORD}"),
        ("ﾊﾟｽﾜｰﾄﾞ", "ひみつ", "${PASSWORD}"),
        ("用户密码", "1234", "${PASSWORD}"),
        ("APIキー", "abc", "${API_KEY}"),
        ("password", "admin", "${PASSWORD}"),
        ("password", 1234, "${PASSWORD}"),
        ("password", "a{b}c-123", "${PASSWORD}"),
        ("dbPassword", "root", "${DB_PASSWORD}"),
        ("pin", "0042", "${PIN}"),
        ("login", {"user": "kim", "密码": "12"}, '{"user": "kim", "密码": "${PASSWORD}"}'),
    ],
)
def test_a_credential_cell_is_sealed_reversibly(column, value, expected):
    metadata = read_metadata({column: value})
    assert redact(metadata) == {column: expected}
    assert unseal(metadata[column]) == (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def test_columns_that_only_resemble_credentials_are_unchanged():
    columns = {"must_pass": "yes", "has_password": "true", "reset_password": "Open settings", "トークン": "120"}
    assert read_metadata(columns) == columns


def test_a_short_password_reaches_the_target_and_is_not_stored(endpoint, gradebot):
    define_target(endpoint, '{ query = "{question}", user = "{パスワード}" }')
    Path("k.csv").write_bytes(as_csv([("Q?", "ok", "zQ7!")], ["question", "reference", "パスワード"]))
    gradebot("evaluate", "k.csv", "--target", "app", "-e", "exact_match", "-o", "out.jsonl", "-o", "out.html")
    assert endpoint.calls[0].body["user"] == "zQ7!"
    assert [name for name, content in read_outputs(["k.csv"]).items() if b"zQ7!" in content] == []


def test_a_short_password_is_ordinary_text_in_an_answer(gradebot):
    rows = [ANSWERED_ROW | {"prediction": "Ask an admin", "password": "admin"}]
    gradebot("evaluate", write_rows(rows), "-e", "exact_match", "-o", "out.jsonl")
    assert read_jsonl(Path("out.jsonl"))[0]["prediction"] == "Ask an admin"


@pytest.mark.parametrize("row_count", [2, 600])
def test_a_credential_is_sealed_in_every_row_of_its_file(gradebot, row_count):
    rows = [ANSWERED_ROW | {"question": f"Q{index}?", "api_key": make_secret(index)} for index in range(row_count)]
    quoting_row = {"question": "Key?", "reference": "4f9a8b7c", "prediction": f"Use {make_secret(row_count - 1)}."}
    terminal = gradebot("evaluate", write_rows([quoting_row, *rows]), "-e", "contains", "-o", "out.jsonl")
    terminal += gradebot("show", 1, "--row", 1)
    result = read_jsonl(Path("out.jsonl"))[0]
    assert (result["prediction"], result["outcome"]) == ("Use ${API_KEY}.", "passed")
    assert find_leaks(read_outputs(["rows.jsonl"]) | {"terminal": terminal}) == []


def test_a_credential_is_sealed_in_the_reply_to_another_row(endpoint, gradebot):
    define_target(endpoint, '{ query = "{question}" }', answer=f"ok {make_secret('other')}")
    rows = [{"question": "A?", "reference": "ok"}, {"question": "B?", "reference": "ok", "密钥": make_secret("other")}]
    gradebot("evaluate", write_rows(rows), "--target", "app", "-e", "contains", "-o", "out.jsonl")
    assert [result["prediction"] for result in read_jsonl(Path("out.jsonl"))] == ["ok ${API_KEY}"] * 2
    assert find_leaks(read_outputs(["rows.jsonl"])) == []


@pytest.mark.slow
def test_a_later_run_stops_only_if_its_target_needs_the_missing_column(endpoint):
    define_target(endpoint, '{ query = "{question}", k = "{api_key}" }')
    rows = [{"question": "Q?", "reference": "ok", "api_key": f"{SECRET_MARKER}11112222"}]
    run_process("evaluate", write_rows(rows), "--target", "app", "-e", "contains", "--suite", "kk")
    output = run_process("report", "kk", "--run", status=3)
    assert has_message(output, "secrets.missing_column", column="api_key")
    assert "got worse" not in output
    assert len(endpoint.calls) == 1
    define_target(endpoint, '{ query = "{question}" }')
    run_process("evaluate", "rows", "--target", "app", "-e", "contains")
    assert endpoint.calls[-1].body == {"query": "Q?"}


def test_a_redacted_column_of_an_export_is_not_sent(endpoint, gradebot):
    define_target(endpoint, '{ query = "{question}", k = "{api_key}" }')
    gradebot(
        "evaluate", write_rows([ANSWERED_ROW | {"api_key": make_secret("export")}]), "-e", "contains", "-o", "out.csv"
    )
    output = gradebot("evaluate", "out.csv", "--target", "app", "-e", "contains", status=3)
    assert has_message(" ".join(output.split()), "secrets.missing_column", column="api_key")
    assert endpoint.calls == []


@pytest.mark.slow
def test_a_file_with_a_password_keeps_its_version_across_processes(gradebot):
    write_rows([ANSWERED_ROW | {"password": "admin", "api_key": "ZQcol11112222aaaa"}])
    for suite in ("a", "b"):
        run_process("evaluate", "rows.jsonl", "-e", "contains", "--suite", suite)
    gradebot("evaluate", "rows.jsonl", "-e", "contains", "--suite", "a")
    assert [dataset["version"] for dataset in gradebot("datasets", "--json")] == [1]
    assert read_metadata({"password": "admin"}) != read_metadata({"password": "admin2"})


@pytest.mark.parametrize("password", ["admin", "correct-horse-battery-staple"])
def test_a_password_tag_depends_on_a_key_outside_the_database(gradebot, password):
    tags = []
    for database in ("first.db", "second.db"):
        os.environ["GRADEBOT_DB"] = database
        gradebot("evaluate", write_rows([ANSWERED_ROW | {"password": password}]), "-e", "contains")
        content, key_path = Path(database).read_bytes(), Path(f"{database}-key")
        assert key_path.read_bytes() not in content
        assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
        tags += set(re.findall(rb"PASSWORD#([a-p]{16})", content))
    assert len(tags) == len(set(tags)) == 2
