"""What a run stores, and its storage size."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlite_utils import Database

from evaluators.core.cases import Answer, Case, Message, Row, ToolCall, Usage
from storage import results, runs, text_deduplication
from storage.migrations import migrations
from storage.run_requests import RunRequest
from storage.scope import Scope
from storage.store import Store
from tests.support.messages import get_text, has_message

PASSAGE = (
    'Refunds take five business days. The \\ "fast" option \x01 1\x01 is for members only. 返金は五営業日です。' * 2
)

ESCAPE_HEAVY_TEXT = st.lists(st.sampled_from(['"', "\\", "\x01", "1", "a", "\n", "語", "x" * 50])).map("".join)


def write_records(name, *records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return name


def query_database(sql):
    with closing(sqlite3.connect("gradebot.db")) as db:
        return db.execute(sql).fetchall()


def write_row_with_passage(name, passage):
    return write_records(name, {"question": "Q", "reference": "R", "prediction": "R", "retrieved": [passage, "short"]})


def test_a_passage_is_stored_once_and_read_back_whole(gradebot):
    sizes = []
    for _ in range(2):
        run = gradebot("evaluate", write_row_with_passage("a.jsonl", PASSAGE), "-e", "exact_match", "--json")["run"]
        assert gradebot("show", run, "--row", 1, "--json")["retrieved"] == [PASSAGE, "short"]
        sizes += query_database("select sum(length(text)) from texts")
    assert sizes[0] == sizes[1]
    assert query_database("select count(*) from answers where instr(retrieved, 'members only')") == [(0,)]


def test_a_passage_is_deleted_with_the_last_run_that_references_it(gradebot):
    for _ in range(2):
        gradebot("evaluate", write_row_with_passage("a.jsonl", PASSAGE), "-e", "exact_match")
    gradebot("delete", 1, "--yes")
    assert gradebot("show", 2, "--row", 1, "--json")["retrieved"][0] == PASSAGE
    gradebot("delete", 2, "--yes")
    assert b"members only" not in b"".join(path.read_bytes() for path in Path().glob("gradebot.db*") if path.is_file())


@pytest.mark.slow
@given(st.lists(ESCAPE_HEAVY_TEXT, min_size=1, max_size=4))
def test_any_trace_round_trips(parts):
    trace = {"sent": parts, "reply": json.dumps(parts), "wrapped": json.dumps({"text": json.dumps(parts)})}
    db = Database(memory=True)
    migrations.apply(db)
    assert (
        json.loads(
            text_deduplication.create_unpacker(db, parts[:2])(text_deduplication.pack_json(db, 1, trace, parts[:2]))
        )
        == trace
    )


async def test_chats_tool_calls_time_and_usage_are_stored():
    call = ToolCall("refund", {"order": "A18"})
    case = Case(
        "1", "When?", messages=(Message("user", "Hi"), Message("assistant", "", (call,))), expected_tools=(call,)
    )
    row = Row(1, case, Answer("Soon", tool_calls=(call,), seconds=1.5, usage=Usage(1, 0, 20, 3)))
    with closing(Store(Path("gradebot.db"))) as store:
        run = await store.write(runs.create_run, Scope("", "", ""), RunRequest(["exact_match"]), [row])
        assert await store.read(results.list_rows_to_grade, run, ["exact_match"], False, 0, 10) == [row]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_file_that_spills_to_disk_gives_the_same_run(name, gradebot, monkeypatch):
    rows = [
        {"question": f"Q{index % 1700}", "reference": str(index), "prediction": str(index - index % 3)}
        for index in range(1800)
    ]
    if name == "a.csv":
        Path(name).write_text("\n".join(["question,reference,prediction", *(",".join(row.values()) for row in rows)]))
    else:
        write_records(name, *rows)
    in_memory = gradebot("evaluate", name, "-e", "exact_match", "-o", "memory.jsonl", "--json")
    monkeypatch.setattr("evaluators.spool.PAGES_IN_MEMORY", 1)
    spilled = gradebot("evaluate", name, "-e", "exact_match", "-o", "disk.jsonl", "--json")
    assert (spilled["version"], spilled["evaluators"]["exact_match"]["passed"]) == (in_memory["version"], 600)
    assert Path("disk.jsonl").read_bytes() == Path("memory.jsonl").read_bytes()


def test_the_encoding_is_detected_after_megabytes_of_ascii(gradebot):
    lines = ["question,reference,prediction", *(f"{index} {'x' * 10_000},a,a" for index in range(400))]
    last = "日本の首都はどこですか。理由も教えてください。"
    Path("a.csv").write_bytes("\n".join([*lines, f"{last},東京です,東京です"]).encode())
    run = gradebot("evaluate", "a.csv", "-e", "exact_match", "--json")["run"]
    assert gradebot("show", run, "--row", 401, "--json")["question"] == last


def write_rows_with_declines(answered_count):
    answered_rows = [{"question": f"Q{index}", "reference": "R", "prediction": "R"} for index in range(answered_count)]
    declined_rows = [
        {"question": f"D{index}", "prediction": "I don't know.", "should_decline": True, "must_pass": True}
        for index in range(5)
    ]
    return write_records("a.jsonl", *[{"reference": None} | row for row in (*answered_rows, *declined_rows)])


def test_a_check_that_does_not_apply_counts_in_no_rate_and_fails_no_gate(gradebot):
    flags = ("-e", "exact_match", "-e", "qa", "--suite", "s", "--fail-under", "all=1", "--fail-on-regression")
    gradebot("evaluate", write_rows_with_declines(3), *flags[:-1], "-o", "run.csv", "-o", "run.xml")
    run = gradebot("evaluate", "a.jsonl", *flags, "--json")
    tally = run["evaluators"]["exact_match"]
    assert [tally[key] for key in ("passed", "ungraded", "not_applicable")] == [3, 0, 5]
    assert (run["evaluators"]["qa"]["passed"], run["comparison"]["left_out"], run["alerts"]) == (8, 0, [])
    assert query_database("select count(*) from result_list where run = 1 and outcome = 'not_applicable'") == [(5,)]
    assert len(ElementTree.parse("run.xml").findall(".//skipped")) == 5
    gradebot("evaluate", "a.jsonl", "-e", "exact_match", "-e", "qa", "--baseline", "run.csv", "--fail-on-regression")
    assert has_message(gradebot("resume", 2), "summary.not_applicable", count=5)


def test_a_gate_on_a_check_that_applies_to_no_row_fails(gradebot):
    assert has_message(
        gradebot("evaluate", write_rows_with_declines(0), "-e", "exact_match", "--fail-under", "0.5", status=1),
        "gate.under",
        rate=get_text("summary.nothing_graded"),
    )
