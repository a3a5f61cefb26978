import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from evaluators import EvaluatorType
from tests.support.data import EXAMPLES, as_csv, read_jsonl
from tests.support.messages import format_pass_rate, get_text, has_message

FAQ = EXAMPLES / "support-faq.csv"
WRONG_ANSWER_FLAGS = [
    "--question",
    "日本の首都はどこですか?",
    "--reference",
    "東京です。",
    "--prediction",
    "名古屋です。",
]


def test_grade_prints_verdict_reason_and_judge_and_stores_them(gradebot):
    output = gradebot("grade", *WRONG_ANSWER_FLAGS)
    assert f"qa: {get_text('outcome.INCORRECT')}" in output
    assert "“東京”" in output
    assert has_message(output, "summary.judge", judge="builtin")
    assert "名古屋です。" in gradebot("show", 1)


def test_grade_with_several_evaluators_and_references(gradebot):
    specs = ["-e", "exact_match", "-e", "string_distance", "-e", "string_distance:distance=indel,normalize_score=false"]
    results = gradebot("grade", "--reference", "abc", "--reference", "xyz", "--prediction", "xyz", *specs, "--json")[
        "results"
    ]
    assert [(result["evaluator"], result["score"]) for result in results] == list(
        zip(specs[1::2], (1, 0, 0), strict=True)
    )


def test_evaluate_runs_and_show_agree(gradebot):
    gradebot("grade", *WRONG_ANSWER_FLAGS)
    summary = gradebot("evaluate", FAQ, "--suite", "shop", "--label", "v7", "--output", "out.jsonl", "--json")
    assert (summary["run"], summary["rows"], summary["comparison"]) == (2, 24, None)
    assert summary["evaluators"]["qa"].items() >= {"passed": 9, "failed": 3, "undecided": 12, "mean": 9 / 12}.items()
    assert gradebot("show", 2, "--json") == summary
    assert [(run["run"], run["status"]) for run in gradebot("runs", "--json")] == [(2, "finished"), (1, "finished")]
    rate = f"{format_pass_rate('37.5%', '87.5%')}, {get_text('summary.doubt_undecided', count=12)}"
    assert f"shop · v7 · qa {rate} · {get_text('summary.rows', count=24)}" in gradebot("runs", "--suite", "shop")
    line = read_jsonl(Path("out.jsonl"))[1]
    assert (line["evaluator"], line["outcome"], line["score"], line["value"]) == ("qa", "failed", 0, "INCORRECT")
    assert gradebot("show", 2, "--row", 2, "--json")["id"] == line["id"]


def test_an_invalid_reference_leaves_only_its_row_ungraded(gradebot):
    Path("a.csv").write_bytes(as_csv([("*", "a"), ("a+", "aa"), ("b", "a")], ["reference", "prediction"]))
    output = gradebot("evaluate", "a.csv", "-e", "regex_match")
    assert has_message(output, "summary.counts", passed=1, failed=1, undecided="", ungraded=1)
    assert has_message(output, "regex.broken")


def test_preview_grades_and_stores_nothing(gradebot):
    Path("a.csv").write_text("Query;Ground Truth\nWhy?;Because\n")
    preview = gradebot("preview", "a.csv", "--json")
    assert (preview["rows"], preview["columns"]) == (1, {"question": "Query", "reference": "Ground Truth"})
    assert preview["sample"][0].items() >= {"question": "Why?", "reference": ["Because"], "prediction": None}.items()
    assert "question ← “Query”" in gradebot("preview", "a.csv")
    assert not Path("gradebot.db").exists()


def test_an_ambiguous_column_error_suggests_the_column_flag(gradebot):
    Path("a.csv").write_text("question,answer,output\nQ,R,R\n")
    assert "--column reference=NAME" in gradebot("evaluate", "a.csv", status=2)
    assert has_message(
        gradebot("evaluate", "a.csv", "--column", "reference=answer"), "summary.counts", passed=1, count=1
    )


def test_datasets_are_added_exported_and_deleted(gradebot):
    assert gradebot("datasets", "add", FAQ, "--save-as", "shop", "--json")["version"] == 1
    gradebot("datasets", "export", "shop", "shop.xlsx")
    assert gradebot("datasets", "add", "shop.xlsx", "--json")["version"] == 1
    assert "--yes" in gradebot("datasets", "delete", "shop", status=2)
    gradebot("datasets", "delete", "shop", "--yes")
    assert gradebot("datasets", "--json") == []


@pytest.mark.parametrize(
    ("arguments", "code", "parameters"),
    [
        (["evaluate", FAQ, "-e", "context_qa"], "columns.needed", {"role": "context"}),
        (["evaluate", FAQ, "-e", "exact_match:yes"], "load.spec", {"text": "yes"}),
        (["evaluate", FAQ, "--output", "nowhere/out.csv"], "cli.no_folder", {}),
        (["evaluate", FAQ, "--output", FAQ], "cli.would_overwrite", {}),
        (["evaluate", FAQ, "--column", "reference=gold"], "columns.no_column", {"name": "gold"}),
        (["grade", "--reference", "a", "--prediction", "a"], "error.field_needed", {"field": "question"}),
        (["show", 10**30], "error.no_run", {}),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_stores_nothing(gradebot, arguments, code, parameters):
    assert has_message(gradebot(*arguments, status=2), code, **parameters)
    assert gradebot("runs", "--json") == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["missing.csv"], "missing.csv"),
        ([FAQ, "-e", "criteria"], "OPENAI_API_KEY"),
        ([FAQ, "--output", "out.pdf"], ".jsonl"),
    ],
)
def test_bad_input_names_the_file_variable_or_extension_and_stores_nothing(gradebot, arguments, expected):
    assert expected in gradebot("evaluate", *arguments, status=2)
    assert gradebot("runs", "--json") == []


def test_settings_come_from_dotenv_and_a_typo_in_them_is_named(gradebot):
    Path(".env").write_text("\ufeffGRADEBOT_DB=data/mine.db\r\n", "utf-8")
    gradebot("runs")
    assert Path("data/mine.db").exists()
    Path("gradebot.toml").write_text("concurency = 4")
    assert "concurency" in gradebot("runs", status=2)


def test_control_characters_in_an_answer_do_not_reach_the_terminal(gradebot):
    gradebot("grade", "--question", "q", "--reference", "a", "--prediction", "\x1b]0;title\x07")
    assert "\x1b" not in gradebot("show", 1)


@pytest.mark.slow
def test_help_names_every_evaluator_and_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bot", "evaluate", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert set(EvaluatorType) <= set(re.findall(r"\w+", process.stdout))
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in loaded
    assert not {"openai", "aiohttp", "pydantic", "sqlite_utils", "slack_bolt"} & loaded


def test_a_concurrent_database_reader_does_not_block_a_run(gradebot):
    gradebot("grade", *WRONG_ANSWER_FLAGS)
    with closing(sqlite3.connect("gradebot.db")) as db:
        db.execute("begin")
        assert db.execute("select run from run_list").fetchall() == [(1,)]
        assert gradebot("evaluate", FAQ, "--json")["status"] == "finished"
        db.rollback()
        assert db.execute("select run from run_list order by run").fetchall() == [(1,), (2,)]


def test_the_documented_views_give_a_run_and_its_failed_rows(gradebot):
    gradebot("evaluate", FAQ, "--label", "v7")
    with closing(sqlite3.connect("gradebot.db")) as db:
        assert db.execute("select run, dataset, version, label from run_list").fetchall() == [
            (1, "support-faq", 1, "v7")
        ]
        assert db.execute("select row from result_list where outcome = 'failed'").fetchall() == [(2,), (9,), (20,)]


def test_a_newer_or_corrupt_database_is_rejected(gradebot):
    gradebot("runs")
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.execute("insert into _sqlite_migrations (migration_set, name) values ('gradebot', 'from_the_future')")
    assert has_message(gradebot("runs", status=3), "error.newer_database")
    Path("gradebot.db").write_text("Not a database. " * 20)
    assert "not a database" in gradebot("runs", status=3)


@pytest.mark.slow
def test_unencodable_characters_are_escaped_on_stdout():
    command = [sys.executable, "-m", "bot", "preview", EXAMPLES / "faq-ja.csv"]
    process = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True)
    assert rb"\u8cea\u554f" in process.stdout


@pytest.mark.slow
def test_a_new_process_can_ask_a_judge_and_compare_embeddings(endpoint):
    """A command skips imports at startup, which only a fresh process can exercise."""
    endpoint.vectors = {"north": [1, 0], "east": [0, 1]}
    flags = ["--question", "Which way?", "--reference", "north", "--prediction", "east"]
    command = [sys.executable, "-m", "bot", "grade", *flags, "-e", "qa", "-e", "embedding_distance", "--json"]
    qa_result, distance = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["results"]
    assert (qa_result["value"], distance["score"], len(endpoint.calls)) == ("INCORRECT", pytest.approx(1), 2)
