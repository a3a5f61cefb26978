import asyncio
import http.server
import io
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docx
import pypdf
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf.generic import DecodedStreamObject
from rapidfuzz.distance import DamerauLevenshtein

from evaluators import limits, load_evaluator
from evaluators.catalogue import use_language
from evaluators.datasets.reader import DatasetFile
from evaluators.documents.passages import read_documents
from evaluators.scoring.timeouts import is_fast_pattern
from tests.support.data import ROOT, as_csv
from tests.support.messages import has_message, raises_error

HEADER = ("question", "reference", "prediction")
BACKTRACKING_PATTERN, BACKTRACKING_INPUT = "(a+)+$", "a" * 60 + "!"
TABLE_FILE_NAMES = ["a.csv", "a.jsonl", "a.json", "a.xlsx"]


def serialize_table(name, rows, header=HEADER):
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if name.endswith("xlsx"):
        with xlsxwriter.Workbook(data := io.BytesIO()) as workbook:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate([header, *rows]):
                sheet.write_row(row_index, 0, row)
        return data.getvalue()
    if name.endswith("csv"):
        return as_csv(rows, list(header))
    return ("\n".join(map(json.dumps, records)) if name.endswith("jsonl") else json.dumps(records)).encode()


def build_rows(row_count):
    return [(f"Q{index}?", "a", "a") for index in range(row_count)]


def read_as_document(name, data):
    return read_documents([(name, data)])


def repack_zip(archive, old=b"", new=b"", padding=0):
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as source,
        zipfile.ZipFile(data := io.BytesIO(), "w", 8, True, 1) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
        with target.open("padding.xml", "w") as part:
            for _ in range(padding // limits.MB):
                part.write(bytes(limits.MB))
    return data.getvalue()


def build_docx():
    document = docx.Document()
    document.add_paragraph("Price: $5")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].merge(cells[1])
    document.save(data := io.BytesIO())
    return data.getvalue()


def build_pdf(page_count, stream_bytes=0):
    writer = pypdf.PdfWriter()
    stream = DecodedStreamObject()
    stream.set_data(b" " * stream_bytes)
    compressed_stream = stream.flate_encode(1)
    for _ in range(page_count):
        writer.add_blank_page(10, 10).replace_contents(compressed_stream)
    writer.write(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize("read", [DatasetFile, read_as_document])
@pytest.mark.parametrize("name", TABLE_FILE_NAMES)
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 5), ("MAX_CELLS", 18)])
def test_a_table_is_read_up_to_its_limit_and_refused_past_it(read, name, limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    read(name, serialize_table(name, build_rows(5)))
    with raises_error(f"limit.{limit.lower().removeprefix('max_')}", limit=value) as raised:
        read(name, serialize_table(name, build_rows(6 if limit == "MAX_ROWS" else 7)))
    assert has_message(str(raised.value), "limit.file", name=name)


@pytest.mark.parametrize("read", [DatasetFile, read_as_document])
@pytest.mark.parametrize("name", TABLE_FILE_NAMES)
def test_too_many_columns_are_refused(read, name):
    header = [*HEADER, *(f"c{index}" for index in range(limits.MAX_COLUMNS - 2))]
    read(name, serialize_table(name, [header[:-1][::-1]] * 2, header[:-1]))
    with raises_error("limit.columns", limit=1000):
        read(name, serialize_table(name, [["x"] * len(header)] * 2, header))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("read", "name"), [(DatasetFile, "a.csv"), (read_as_document, "a.pdf"), (read_as_document, "a.md")]
)
def test_an_oversized_file_is_refused(read, name):
    with raises_error("limit.file_size", limit=1024):
        read(name, bytes(limits.MAX_FILE_BYTES + 1))


def test_too_many_columns_after_an_unnamed_index_are_refused():
    with raises_error("limit.columns", limit=1000):
        DatasetFile("a.csv", b",question" + b",c" * 2000 + b"\n0,Q" + b",x" * 2000)


def test_blank_lines_and_lines_within_a_cell_are_not_rows(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    assert len(DatasetFile("a.csv", b'Title\n\nquestion,reference\n"A\n\n\nB",a\n\n,\nC,c\n').rows) == 2
    assert len(DatasetFile("a.jsonl", b'```\n{"question": "A"}\n\n\n{"question": "B"}\n```\n').rows) == 2


@pytest.mark.parametrize("name", TABLE_FILE_NAMES)
def test_a_row_with_an_oversized_cell_is_skipped(name):
    def build_table(length):
        rows = [("A?", "a", "a"), ("B?", "b", "LONG"), ("C?", "c", "c")]
        data, cell = serialize_table(name, rows), b"x" * length
        return repack_zip(data, b"LONG", cell) if name.endswith("xlsx") else data.replace(b"LONG", cell)

    assert not DatasetFile(name, build_table(limits.MAX_CELL_CHARACTERS)).skipped
    file = DatasetFile(name, data := build_table(limits.MAX_CELL_CHARACTERS + 1))
    assert [row.number for row in file.rows] == [1, 3]
    assert has_message(file.skipped[0].cause, "limit.cell", limit=1_000_000)
    assert has_message(read_as_document(name, data).notes[-1], "limit.cell", limit=1_000_000)


def build_nested_json(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("value", "code", "limit"),
    [
        (build_nested_json(limits.MAX_JSON_DEPTH), "limit.depth", 100),
        (build_nested_json(100_000), "limit.depth", 100),
        (json.dumps(["x" * 1000] * 1001), "limit.cell", 1_000_000),
        (json.dumps("x" * limits.MAX_JSON_LINE_CHARACTERS), "limit.line", 10_000_000),
    ],
    ids=["deep", "too deep to parse", "long list", "long line"],
)
def test_a_json_line_over_a_limit_is_skipped(value, code, limit, is_first):
    lines = [
        f'{{"question": "Q", "context": {context}}}'
        for context in (build_nested_json(limits.MAX_JSON_DEPTH - 1), value)
    ]
    file = DatasetFile("a.jsonl", "\n".join(lines[::-1] if is_first else lines).encode())
    assert (len(file.rows), [has_message(row.cause, code, limit=limit) for row in file.skipped]) == (1, [True])


def test_the_depth_limit_applies_to_a_json_array():
    rows = '[{"question": "A"}, {"question": "B", "context": %s}]'
    assert has_message(
        DatasetFile("a.json", (rows % build_nested_json(200)).encode()).skipped[0].cause, "limit.depth", limit=100
    )
    with raises_error("limit.depth", limit=100):
        DatasetFile("a.json", (rows % build_nested_json(100_000)).encode())


@pytest.mark.parametrize("depth", [101, 600, 100_000])
def test_a_cell_with_deep_json_is_read_as_text_and_refused_by_a_json_evaluator(depth):
    (row,) = DatasetFile(
        "a.csv", as_csv([("Q", build_nested_json(depth), build_nested_json(depth))], ["question", "context", "result"])
    ).rows
    assert row.case.context == build_nested_json(depth)
    with raises_error("limit.depth", limit=100):
        load_evaluator("json_validity").evaluator.grade(row.case, row.answer)


def test_a_workbook_over_the_uncompressed_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_TABLE_BYTES", 2 * limits.MB)
    padded = repack_zip(serialize_table("a.xlsx", build_rows(1)), padding=2 * limits.MB)
    one_text_many_times = serialize_table("a.xlsx", [("Q", "x" * 30_000, "a")] * 100)
    for data in (padded, one_text_many_times):
        with raises_error("limit.unpacked", limit=2):
            DatasetFile("a.xlsx", data)


@pytest.mark.slow
def test_a_workbook_with_a_huge_row_index_is_refused():
    with raises_error("limit.rows"):
        DatasetFile(
            "a.xlsx", repack_zip(serialize_table("a.xlsx", build_rows(1)), b'<row r="2"', b'<row r="2000000000"')
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "build_file", "code", "limit"),
    [
        ("a.docx", lambda: repack_zip(build_docx(), padding=limits.MAX_UNPACKED_DOCUMENT_BYTES), "unpacked", 256),
        ("a.docx", lambda: repack_zip(build_docx(), b'Span w:val="2"', b'Span w:val="2000000000"'), "columns", 1000),
        ("a.html", lambda: b"<table><tr><td>a<tr>" + b"<td colspan=100 rowspan=100>x</td>" * 5000, "columns", 1000),
        ("a.md", lambda: b"|a" * 1001 + b"\n" + b"|-" * 1001 + b"\n|b|\n", "columns", 1000),
        ("a.pdf", lambda: build_pdf(limits.MAX_PDF_PAGES + 1), "pages", 10_000),
        ("a.pdf", lambda: build_pdf(1, 76_000_000), "pdf_part", 75),
        ("a.pdf", lambda: build_pdf(30, 10 * limits.MB), "unpacked", 256),
    ],
)
def test_a_document_over_a_limit_is_refused(name, build_file, code, limit):
    with raises_error(f"limit.{code}", limit=limit) as raised:
        read_as_document(name, build_file())
    assert has_message(str(raised.value), "limit.file", name=name)


def evaluate_prediction(name, prediction, reference, **options):
    return load_evaluator(name, **options).evaluate_strings(prediction=prediction, reference=reference)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(limits, "CHECK_TIMEOUT_SECONDS", 1)


EXPONENTIAL_SCHEMA = {
    "$defs": {f"d{depth}": {"allOf": [{"$ref": f"#/$defs/d{depth + 1}"}] * 2} for depth in range(40)} | {"d40": True},
    "$ref": "#/$defs/d0",
}
LONG_TEXT_LENGTH = limits.MAX_CELL_CHARACTERS - 2
TIMEOUT_CASES = {
    "nested repeats": ("regex_match", BACKTRACKING_INPUT, BACKTRACKING_PATTERN),
    "many repeats": ("regex_match", "a" * 200, "a*" * 20 + "b"),
    "pattern": ("json_schema_validation", json.dumps(BACKTRACKING_INPUT), {"pattern": BACKTRACKING_PATTERN}),
    "escaped keyword": (
        "json_schema_validation",
        json.dumps(BACKTRACKING_INPUT),
        f'{{"p\\u0061ttern": "{BACKTRACKING_PATTERN}"}}',
    ),
    "patternProperties": (
        "json_schema_validation",
        json.dumps({BACKTRACKING_INPUT: 1}),
        {"patternProperties": {BACKTRACKING_PATTERN: True}},
    ),
    "references": ("json_schema_validation", "1", EXPONENTIAL_SCHEMA),
    "uniqueItems": ("json_schema_validation", json.dumps([{"k": k} for k in range(8000)]), {"uniqueItems": True}),
    "string_distance": ("string_distance", "abc" * (LONG_TEXT_LENGTH // 3), "xyz" * (LONG_TEXT_LENGTH // 3)),
    "json_edit_distance": (
        "json_edit_distance",
        json.dumps("ab" * (LONG_TEXT_LENGTH // 2)),
        json.dumps("cd" * (LONG_TEXT_LENGTH // 2)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", TIMEOUT_CASES)
def test_a_timeout_reports_the_limit_and_the_next_check_works(case, short_timeout):
    name = TIMEOUT_CASES[case][0]
    assert load_evaluator(name).evaluator.method.work == "slow"
    code = {"regex_match": "pattern_time", "json_schema_validation": "schema_time"}.get(name, "distance_time")
    with raises_error(f"limit.{code}", limit=1):
        evaluate_prediction(*TIMEOUT_CASES[case])
    assert evaluate_prediction("regex_match", "aaa", BACKTRACKING_PATTERN).passed


@pytest.mark.slow
def test_a_timeout_leaves_only_its_row_ungraded(gradebot, short_timeout):
    Path("a.csv").write_bytes(
        as_csv(
            [
                ("A?", BACKTRACKING_PATTERN, "aa"),
                ("B?", BACKTRACKING_PATTERN, BACKTRACKING_INPUT),
                ("C?", BACKTRACKING_PATTERN, "b"),
            ]
        )
    )
    counts = gradebot("evaluate", "a.csv", "-e", "regex_match", "--json")["evaluators"]["regex_match"]
    assert (counts["passed"], counts["failed"], counts["ungraded"]) == (1, 1, 1)


@pytest.mark.slow
async def test_a_slow_check_blocks_neither_the_event_loop_nor_other_checks():
    check = load_evaluator("regex_match").aevaluate_strings
    slow_check = asyncio.create_task(check(prediction=BACKTRACKING_INPUT, reference=BACKTRACKING_PATTERN))
    await asyncio.sleep(0.1)
    assert (await check(prediction="aaa", reference=BACKTRACKING_PATTERN)).passed
    assert not slow_check.done()
    with raises_error("limit.pattern_time", limit=3):
        await slow_check


@pytest.mark.slow
def test_threads_get_their_own_results():
    with ThreadPoolExecutor(4) as threads:
        verdicts = threads.map(
            lambda count: evaluate_prediction("regex_match", "ab" * count, "(?:abab)*$").passed, range(200)
        )
    assert list(verdicts) == [count % 2 == 0 for count in range(200)]


@pytest.mark.slow
def test_a_worker_uses_the_callers_language_and_computes_the_same_distance():
    with use_language("ja"), raises_error("limit.depth", language="ja"):
        evaluate_prediction("json_schema_validation", build_nested_json(101), {"pattern": "a"})
    prediction, reference = "abcde" * 400, "badce" * 400
    result = evaluate_prediction(
        "string_distance", prediction, reference, distance="damerau_levenshtein", normalize_score=False
    )
    assert result["score"] == DamerauLevenshtein.distance(prediction, reference)


PATTERN_TOKENS = [
    "a",
    "b",
    ".",
    r"\w",
    "[ab]",
    "(",
    "(?:",
    "(?=",
    ")",
    "*",
    "+",
    "?",
    "{2}",
    "|",
    "$",
    r"\1",
    "(?i)",
    "東",
]


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PATTERN_TOKENS), min_size=1, max_size=7).map("".join),
    st.text("abA東\n", max_size=8),
    st.booleans(),
)
def test_regex_results_equal_those_of_re(pattern, text, search):
    try:
        expected = bool((re.search if search else re.match)(pattern, text))
    except re.error:
        with raises_error("regex.broken"):
            evaluate_prediction("regex_match", text, pattern, search=search)
    else:
        assert evaluate_prediction("regex_match", text, pattern, search=search).passed == expected


@pytest.mark.parametrize(
    ("pattern", "flags"),
    [("(a+) +$", re.X), ("(?x)(a+) +$", 0), ("(a+)(?#)+$", 0), ("(a|a){60}$", 0), ("a?" * 40, 0), ("(a|a)" * 30, 0)],
)
def test_no_exponential_pattern_is_classified_as_fast(pattern, flags):
    assert not is_fast_pattern(pattern, BACKTRACKING_INPUT, int(flags), False)


SCRIPT = f"""
import sys
from evaluators import load_evaluator
from evaluators import workers

check = load_evaluator("regex_match").evaluate_strings
print(check(prediction="aa", reference={BACKTRACKING_PATTERN!r})["score"], workers._idle_workers[0].process.pid,
      flush=True)
check(prediction={BACKTRACKING_INPUT!r}, reference={BACKTRACKING_PATTERN!r}) if sys.argv[1] == "busy" else input()
"""


def get_process_state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def wait_for_state(pid, state):
    deadline = time.monotonic() + 60
    while get_process_state(pid) != state and time.monotonic() < deadline:
        time.sleep(0.02)
    return get_process_state(pid)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("activity", "state"), [("idle", "S"), ("busy", "R")])
def test_a_script_needs_no_main_guard_and_killing_it_leaves_no_worker(activity, state):
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py", activity], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as script:
        actual_score, worker_pid = map(int, script.stdout.readline().split())
        assert (actual_score, wait_for_state(worker_pid, state)) == (1, state)
        os.kill(script.pid, signal.SIGKILL)
    assert wait_for_state(worker_pid, "Z") == "Z"


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$id", "$schema"])
def test_a_schema_opens_no_file_or_url(keyword, tmp_path):
    """The file and the URL both contain `false`, which would fail the answer if it were read."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    (tmp_path / "schema.json").write_text("false")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for url in ((tmp_path / "schema.json").as_uri(), f"http://127.0.0.1:{server.server_port}/schema.json"):
            if keyword == "$schema":
                assert evaluate_prediction("json_schema_validation", "1", {keyword: url, "type": "integer"}).passed
                continue
            schema = {"$id": url.replace("schema", "root"), "$ref": "schema.json"}
            with raises_error("schema.reference"):
                evaluate_prediction("json_schema_validation", "1", schema if keyword == "$id" else {keyword: url})
        server.shutdown()
    assert requests == []


def test_the_manual_states_each_limit():
    table = (ROOT / "docs/datasets.md").read_text("utf-8").partition("## Limits")[2]
    for name, value in vars(limits).items():
        if name.isupper() and name != "MB":
            assert f"| {value // limits.MB if name.endswith('BYTES') else value:,} " in table, name
