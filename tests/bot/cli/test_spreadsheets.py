"""Hand-edited spreadsheets, and exports within Excel's limits."""

import json
from pathlib import Path

import openpyxl
import pytest

from evaluators.datasets.reader import DatasetFile
from tests.support.data import as_csv, as_xlsx, get_outcome_counts, read_jsonl, write_dataset
from tests.support.messages import has_message

HEADER = ("question", "reference", "prediction")
CASES = [("Total cost of shipping?", "5", "5"), ("合計はいくらですか", "7", "7")]


def read_file(name):
    return DatasetFile(name, Path(name).read_bytes())


def grade_phrases(gradebot, column, examples):
    """Return the outcome for each pair of a cell and an answer."""
    rows = [(f"Question {number}?", *example) for number, example in enumerate(examples)]
    gradebot("evaluate", write_dataset(rows, ("question", column, "prediction")), "-o", "out.jsonl")
    return dict(zip(examples, (result["outcome"] for result in read_jsonl(Path("out.jsonl"))), strict=True))


def test_a_prohibition_catches_each_listed_phrase_in_any_case_or_width(gradebot):
    examples = [
        *(
            (f"promise{separator}guarantee", "We Guarantee it")
            for separator in (", ", ",", ";", " | ", " / ", "\n", "\t")
        ),
        *((f"約束{separator}保証", "保証します") for separator in "、，；､｜・／\u3000"),
        ("承诺，保证", "我们保证退款"),
        ("「約束」「保証」", "保証します"),
        ("・約束\n・保証", "保証します"),
        ("- promise\n- guarantee", "Guaranteed!"),
        ("[guarantee, promise]", "I guarantee it"),
        ("ＧＵＡＲＡＮＴＥＥ", "we guarantee it"),
        ("キャンセル", "ｷｬﾝｾﾙできます"),
        ("AI", "私はａｉです"),
        ("I promise", "I\n**promise**"),
        ("can't", "I can’t"),
        ("free, $1,000", "You get $1000."),
        ("30,60", "60 days"),
        ('"Sorry, no", never', "sorry, no."),
        ('"Sorry, no", never', "Never."),
        ('"unclosed, never', "Never."),
        ("fund", "A refund"),
        (";", "a; b"),
        ("**", "**bold**"),
    ]
    assert grade_phrases(gradebot, "must_not_contain", examples) == dict.fromkeys(examples, "failed")


def test_a_prohibition_does_not_match_part_of_a_number_or_of_a_quoted_phrase(gradebot):
    examples = [
        ("1,000", "1 item for 2000 yen"),
        ("１，０００円", "1点で2000円"),
        ("1,000", "10000"),
        ("and/or", "This and that"),
        ("アマゾン・プライム", "アマゾンで"),
        ('"Sorry, no"', "Sorry about that"),
        ("「はい、必ず」", "はい、そうです"),
        ("“好的，保证”", "好的"),
        ('["Sorry, no"]', "Sorry about that"),
        ("AI", "He said air mail"),
        ("Promise", "A compromise"),
        ("sorry, ,", "Yes, gladly"),
        ("**", "plain"),
    ]
    assert grade_phrases(gradebot, "must_not_contain", examples) == dict.fromkeys(examples, "passed")


def test_a_requirement_needs_every_phrase_in_its_own_case(gradebot):
    expected = {
        ("30 days, receipt", "Bring the receipt within 30 days"): "passed",
        ("30日、レシート", "ﾚｼｰﾄがあれば３０日以内"): "passed",
        ("can’t\xa0refund", "We can't refund it"): "passed",
        ("30 days, receipt", "Within 30 days"): "failed",
        ("1,000", "1 of 2000"): "failed",
        ('"Paris, Texas"', "Paris, not Texas"): "failed",
        ("US", "contact us"): "failed",
    }
    assert grade_phrases(gradebot, "must_contain", list(expected)) == expected


@pytest.mark.parametrize("export_name", ["out.csv", "out.xlsx", "out.jsonl"])
def test_phrases_are_reported_and_read_back_unchanged(gradebot, export_name):
    rows = [("A?", "guarantee, promise", "We Guarantee it"), ("B?", '["a, b", "{{c}}"]', "a")]
    file_name = write_dataset(rows, ("question", "must_not_contain", "prediction"))
    assert has_message(
        gradebot("evaluate", file_name, "-o", export_name), "assertions.split", phrases="“guarantee”, “promise”"
    )
    assert list(read_file(export_name).rows) == list(read_file(file_name).rows)


def test_a_suite_stored_with_exact_assertions_keeps_its_baseline_and_gets_the_phrase_rules(gradebot):
    cells = {"guarantee, promise": "guarantee, promise", "Sorry, no": '["Sorry, no"]', "never": "never"}
    # This is what 0.1.0 stored for these cells. The repeated question makes the ids depend on the assertions.
    stored = [("Q?", "Yes", json.dumps({"type": "not-contains", "value": value})) for value in cells]
    gradebot("evaluate", write_dataset(stored, ("question", "prediction", "assert")), "--suite", "nightly")

    header, gate = ("question", "prediction", "must_not_contain"), ("--suite", "nightly", "--fail-on-regression")
    gradebot("evaluate", write_dataset([("Q?", "Yes", cell) for cell in cells.values()], header), *gate)
    broken = write_dataset([("Q?", "We Guarantee it", cell) for cell in cells.values()], header)
    summary = gradebot("evaluate", broken, *gate, "--json", status=1)
    assert (get_outcome_counts(summary, "assertions"), summary["comparison"]["status"]) == ((2, 1, 0), "regressed")


@pytest.mark.parametrize(
    "header", [("question", "answer", "must_contain"), ("質問", "答え", "必須語句"), ("问题", "答案", "必须包含")]
)
def test_an_answer_column_beside_assertions_is_graded(gradebot, header):
    file_name = write_dataset([("A?", "30 days", "30"), ("B?", "Soon", "5")], header)
    assert get_outcome_counts(gradebot("evaluate", file_name, "--json"), "assertions") == (1, 1, 0)
    assert [row.case.reference for row in read_file(file_name).rows] == [None, None]
    assert has_message(gradebot("preview", file_name), "file.answer_is_prediction")


@pytest.mark.parametrize(
    ("column", "cell", "flags"),
    [
        ("must_contain", "", ()),
        ("must_contain", "30", ("--column", "reference=answer")),
        ("assert", "contains: {{answer}}", ()),
        ("__expected", "contains: 30", ()),
    ],
)
def test_an_answer_column_stays_the_reference_without_evidence_of_answers(gradebot, column, cell, flags):
    gradebot("datasets", "add", write_dataset([("A?", "30 days", cell)], ("question", "answer", column)), *flags)
    gradebot("datasets", "export", "rows", "out.jsonl")
    assert read_jsonl(Path("out.jsonl"))[0]["reference"] == "30 days"


@pytest.mark.parametrize(
    "total_row",
    [
        ("Total", "", ""),
        ("TOTAL:", "2", "100%"),
        ("Grand total (2 questions)", "", "2/2"),
        ("Average", "6", "6.0"),
        ("合\u3000計", "", "２件"),
        ("総計：2問", "", ""),
        ("总计", "", "共2条"),
        ("", "合计", "2"),
    ],
)
@pytest.mark.parametrize("file_name", ["rows.csv", "rows.xlsx"])
def test_a_total_row_is_dropped_and_named(gradebot, file_name, total_row):
    rows = [*CASES, total_row]
    Path(file_name).write_bytes(as_csv(rows) if file_name == "rows.csv" else as_xlsx(Sheet=[HEADER, *rows]))
    output = gradebot("evaluate", file_name, "-e", "exact_match", "--fail-under", "1")
    assert has_message(output, "file.total_row", label=next(filter(None, total_row)), line=4)


def test_subtotals_and_a_label_in_another_column_are_dropped_across_pages():
    rows = [(number, f"Question {number}?", "a", "") for number in range(498)]
    rows[10:10] = [("", "小計", "", "9 of 10 are fine")]
    rows += [("", "Total", "498", ""), ("平均", "", "", "0.9")]
    file = DatasetFile("rows.csv", as_csv(rows, ("id", "question", "reference", "notes")))
    assert (len(file.rows), file.skipped, has_message(file.notes[-1], "file.total_rows", count=3)) == (498, [], True)


@pytest.mark.parametrize(
    "rows",
    [
        [("Total", "$120", "$120"), ("Vendor", "Acme", "Acme")],
        [*CASES, ("Total", "合計", "合計")],
        [*CASES, ("Total?", "3", "3")],
        [*CASES, ("Total 3 + 4", "7", "7")],
        [*CASES, ("50", "Average", "")],
    ],
)
def test_a_case_that_resembles_a_total_row_stays(rows):
    file = DatasetFile("rows.csv", as_csv(rows))
    assert (len(file.rows), file.notes) == (len(rows), ())


LONG_TEXTS = {
    "letters": "x" * 40_000 + " END",
    "emoji": "a" + "😀" * 20_000,
    "spaces": "a" + " " * 70_000 + "b",
    "markup": "a" * 32_000 + "<r>" + "=_x0041_\x07&" * 500 + "</r>",
    "limit": "東" * 32_767,
}


def export_long_text(gradebot, text):
    row = {"question": "Long?", "reference": text, "prediction": text, "retrieved": [text]}
    Path("in.jsonl").write_text(json.dumps(row))
    gradebot("evaluate", "in.jsonl", "-e", "exact_match", "-e", "contains", "-o", "out.xlsx")
    return openpyxl.load_workbook("out.xlsx")


@pytest.mark.parametrize("text", LONG_TEXTS.values(), ids=LONG_TEXTS)
def test_a_long_text_fits_excel_and_reads_back_whole(gradebot, text):
    book = export_long_text(gradebot, text)
    cells = [openpyxl.utils.escape.unescape(str(cell)) for sheet in book for row in sheet.values for cell in row]
    assert max(len(cell.encode("utf-16-le")) // 2 for cell in cells) <= 32_767
    file = read_file("out.xlsx")
    assert (list(file.rows), file.grid.notes) == (list(read_file("in.jsonl").rows), [])
    checks = ("-e", "exact_match", "-e", "contains")
    gradebot("evaluate", "in.jsonl", *checks, "--baseline", "out.xlsx", "--fail-on-regression")


@pytest.mark.parametrize("damage", ["sheet", "row"])
def test_a_long_text_without_its_remainder_is_refused(gradebot, damage):
    book = export_long_text(gradebot, "x" * 100_000)
    book.save("saved.xlsx")
    assert list(read_file("saved.xlsx").rows) == list(read_file("in.jsonl").rows)
    if damage == "sheet":
        del book["Long texts"]
    else:
        book["Long texts"].delete_rows(4)
    book.save("saved.xlsx")
    assert has_message(gradebot("evaluate", "saved.xlsx", status=2), "file.truncated_cell")
    assert has_message(gradebot("evaluate", "in.jsonl", "--baseline", "saved.xlsx", status=2), "file.truncated_cell")
