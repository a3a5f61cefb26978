import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.async_api import expect

from evaluators.datasets.reader import DatasetFile
from tests.support.browser import open_page, save_screenshot
from tests.support.data import EXAMPLES, from_csv

EDGE_CASE_TEXTS = [
    "=1+1",
    "+A1",
    "-2",
    "@SUM(A1)",
    "'=quoted",
    "\t=1",
    "007",
    "東京",
    'a,"b"\nc',
    "https://example.com",
    "x\u2028y",
]
MARKUP = "<script>boom()</script>]]></failure>\x07"


def write_rows(texts):
    rows = [
        {
            "question": f"{text}?",
            "reference": [text, "b"] if index % 2 else text,
            "prediction": text,
            "retrieved": [text],
            "topic": text,
        }
        for index, text in enumerate(texts)
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))


def read_rows(name):
    return DatasetFile(name, Path(name).read_bytes()).rows


def assert_round_trip(gradebot, texts):
    write_rows(texts)
    outputs = ["out.csv", "out.xlsx", "out.jsonl"]
    gradebot(
        "evaluate", "in.jsonl", "-e", "exact_match", "-e", "string_distance", *(f"--output={name}" for name in outputs)
    )
    for name in outputs:
        assert read_rows(name) == read_rows("in.jsonl"), name


@pytest.mark.slow
def test_a_long_run_with_sparse_columns_round_trips(gradebot):
    rows = [{"question": f"Q{index}?", "reference": "a", "prediction": str(index)} for index in range(1201)]
    for index in (499, 501, 1200):
        rows[index] |= {"context": f"Passage {index}", "retrieved": [f"Found {index}"], "topic": "rare"}
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    gradebot(
        "evaluate", "in.jsonl", *("-e", "exact_match", "-e", "string_distance", "-e", "regex_match"), "-o", "a.jsonl"
    )
    assert read_rows("a.jsonl") == read_rows("in.jsonl")


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.jsonl"])
def test_an_empty_answer_and_a_missing_answer_stay_distinct(gradebot, name):
    rows = [{"question": "Blank?", "prediction": ""}, {"question": "None?", "reference": "a", "prediction": None}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    gradebot("evaluate", "in.jsonl", "-e", "exact_match", "-e", "json_validity", "-o", name)
    assert [row.answer.prediction for row in read_rows(name)] == ["", None]


def test_exports_can_be_uploaded_again(gradebot):
    assert_round_trip(gradebot, EDGE_CASE_TEXTS)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.text("=+-'\",;\t\n []東a1", min_size=1, max_size=6).filter(str.strip), min_size=1, max_size=5))
def test_any_text_round_trips(gradebot, texts):
    assert_round_trip(gradebot, texts)


def test_no_text_becomes_a_formula_a_link_or_markup_in_a_spreadsheet(gradebot):
    write_rows([*EDGE_CASE_TEXTS, "<r><t>x</t></r>"])
    gradebot("evaluate", "in.jsonl", "-e", "exact_match", "-o", "out.csv", "-o", "out.xlsx")
    csv_bytes = Path("out.csv").read_bytes()
    assert csv_bytes.startswith(b"\xef\xbb\xbf")
    assert not any(cell.startswith(tuple("=+-@\t")) for row in from_csv(csv_bytes) for cell in row.values())
    cells = [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)
    assert read_rows("out.xlsx")[-1].answer.prediction == "<r><t>x</t></r>"


@pytest.fixture
def mixed_outcome_exports(gradebot):
    text = (EXAMPLES / "support-faq.csv").read_text(
        "utf-8"
    ) + f"Markup?,Tokyo,{MARKUP},x\nNo reference?,,a,x\na,b,c,d,e\n"
    Path("faq.csv").write_text(text, "utf-8")
    gradebot("evaluate", "faq.csv", "-o", "out.xml", "-o", "out.html")


def test_junit_counts_match_its_cases(mixed_outcome_exports):
    suite = ElementTree.parse("out.xml").find("testsuite")
    stated_counts = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert (
        stated_counts
        == [len(suite.findall(f".//{tag}")) for tag in ("testcase", "failure", "error", "skipped")]
        == [27, 3, 15, 0]
    )
    assert Counter(error.get("type") for error in suite.iter("error")) == {
        "undecided": 13,
        "ungraded": 1,
        "unreadable": 1,
    }
    assert any(MARKUP[:-1] in (error.text or "") for error in suite.iter("error"))


@pytest.mark.slow
async def test_the_html_report_filters(mixed_outcome_exports):
    async with open_page(Path("out.html").resolve().as_uri()) as page:
        rows = page.locator("article:visible")
        await expect(rows).to_have_count(26)
        await page.get_by_label("Outcome").select_option("failed")
        await expect(rows).to_have_count(3)
        await page.get_by_label("Outcome").select_option("undecided")
        await expect(rows).to_have_count(13)
        await save_screenshot(page, "report")
        await page.get_by_label("Search").fill("<SCRIPT>")
        await expect(rows).to_contain_text(MARKUP[:-1])
        await expect(page.locator("output")).to_have_text("1 of 26 rows")
