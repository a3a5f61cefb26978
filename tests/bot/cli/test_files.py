"""Options for reading a file, and the report of how it was parsed."""

import json
from pathlib import Path

import pandas
import pytest

from tests.support.data import as_csv, as_xlsx, from_csv, write_dataset
from tests.support.messages import format_pass_rate, get_text, has_message


def test_a_file_without_a_header_is_refused_with_the_flag_that_reads_it(gradebot):
    Path("a.csv").write_text("Capital of Peru?,Lima,Lima\nHub price?,$49,$59\n")
    assert "--no-header" in gradebot("evaluate", "a.csv", status=2)
    summary = gradebot("evaluate", "a.csv", "--no-header", "--json")
    assert (summary["rows"], summary["evaluators"]["qa"]["passed"]) == (2, 1)
    assert has_message(gradebot("preview", "a.csv", "--no-header", "--header", 1, status=2), "cli.header_or_none")
    assert has_message(
        gradebot("preview", "a.csv", "--column", "question=1", "--column", "question=2", status=2), "cli.role_twice"
    )


def test_adding_a_dataset_reports_the_sheet_header_and_columns(gradebot):
    sheets = {
        "Old": [("question", "answer"), ("A", "a")],
        "New": [("Cases",), ("質問", "正解"), ("B", "b"), ("C", "c")],
    }
    Path("a.xlsx").write_bytes(as_xlsx(**sheets))
    assert has_message(gradebot("datasets", "add", "a.xlsx", "--sheet", "New"), "summary.header_line", line=2)
    saved = gradebot("datasets", "add", "a.xlsx", "--sheet", "New", "--json")
    assert (saved["cases"], saved["sheet"], saved["header_line"]) == (2, "New", 2)
    assert saved["columns"] == {"question": "質問", "reference": "正解"}


@pytest.mark.slow
def test_a_pandas_catalogue_goes_from_pairs_to_a_report(gradebot):
    weights = {f"Trail Pack {index}": f"{100 + index} g" for index in range(300)}
    pandas.DataFrame({"name": list(weights), "description": [f"Weight: {g}" for g in weights.values()]}).to_csv("a.csv")
    output = gradebot("generate", "a.csv", "--count", 40, "--kind", "direct", "--output", "pairs.csv")
    named_by = get_text("documents.named_by", names="“name”")
    assert f"“name”, “description”. {get_text('file.header_line', line=1)} {named_by}" in output
    pairs = {pair["question"]: pair["reference"] for pair in from_csv(Path("pairs.csv").read_bytes())}
    assert len(pairs) == 40
    assert pairs.items() <= {f"What is the weight of {name}?": grams for name, grams in weights.items()}.items()
    assert gradebot("evaluate", "a", "--target", "docs", "--json")["evaluators"]["qa"]["passed"] == 40


def test_an_ambiguous_header_stops_generation_until_it_is_confirmed(gradebot):
    Path("a.csv").write_text("size,10,20\nSmall box,$4,$7\nLarge box,$6,$11\n")
    assert "--header 1" in gradebot("generate", "a.csv", status=2)
    Path("b.csv").write_text("box,price,10\nSmall box,$4,$30\nLarge box,$6,$50\n")
    assert gradebot("generate", "b.csv", "--header", 1, "--json")["kinds"]["direct"] == 2


def test_options_reach_the_target_and_the_judge(gradebot, endpoint):
    endpoint.script = lambda call: None if "response_format" in call.body else "Zinc"
    Path("gradebot.toml").write_text('[targets.bot]\nkind = "model"\nmodel = "answerer"')
    Path("a.jsonl").write_text(json.dumps({"input": "Which is a metal?", "choices": ["Neon", "Zinc"], "target": "B"}))
    run = gradebot("evaluate", "a.jsonl", "--target", "bot", "--json")["run"]
    row = gradebot("show", run, "--row", 1, "--json")
    target_prompt, judge_prompt = (record["trace"]["steps"][0]["sent"]["user"] for record in (row, row["results"][0]))
    assert target_prompt == json.loads(judge_prompt)["question"] == "Which is a metal?\nA. Neon\nB. Zinc"


def test_thinking_is_shown_in_the_trace_and_not_graded(gradebot):
    answer = '<think>They want two.</think>\n{"qty":2}'
    Path("a.csv").write_bytes(as_csv([("Order as JSON", '{"qty": 2}', answer)]))
    from_file = gradebot("evaluate", "a.csv", "-e", "json_equality", "--json")
    pasted = gradebot("grade", "--reference", '{"qty": 2}', "--prediction", answer, "-e", "json_equality", "--json")
    for summary in (from_file, pasted):
        assert summary["evaluators"]["json_equality"]["passed"] == 1
        assert "They want two." in gradebot("show", summary["run"], "--row", 1)


def test_a_run_says_that_formats_went_unchecked(gradebot):
    Path("a.csv").write_bytes(as_csv([("When?", '{"format": "date"}', '"next Tuesday"')]))
    assert "formats=true" in gradebot("evaluate", "a.csv", "-e", "json_schema_validation:formats=false")
    checked = gradebot("evaluate", "a.csv", "-e", "json_schema_validation", "--json")
    assert (checked["evaluators"]["json_schema_validation"]["failed"], checked["notes"]) == (1, [])


def test_a_rate_with_undecided_rows_is_a_range(gradebot):
    decided_row, undecided_row = (
        ("Which carrier?", "DHL", "DHL."),
        ("Which carrier now?", "DHL", "We dropped DHL for UPS."),
    )
    Path("few.csv").write_bytes(as_csv([decided_row] * 9 + [undecided_row]))
    Path("many.csv").write_bytes(as_csv([decided_row] * 6 + [undecided_row] * 4))
    assert not has_message(gradebot("evaluate", "few.csv"), "summary.undecided_advice")
    output = gradebot("evaluate", "many.csv", "--output", "report.html", "--output", "report.md")
    for text in (output, Path("report.html").read_text("utf-8"), Path("report.md").read_text("utf-8")):
        assert f"{format_pass_rate('60.0%', '100%')}, {get_text('summary.doubt_undecided', count=4)}" in text
        # Markdown escapes the underscores in the message.
        assert has_message(text.replace("\\", ""), "summary.undecided_advice")


@pytest.mark.parametrize(("spec", "passed_count"), [("json_equality", 0), ("json_equality:ordered=false", 1)])
def test_json_equality_compares_arrays_in_order_by_default(gradebot, spec, passed_count):
    summary = gradebot("evaluate", write_dataset([("Ids?", "[1,2,3]", "[3,2,1]")]), "-e", spec, "--json")
    assert summary["evaluators"]["json_equality"]["passed"] == passed_count
