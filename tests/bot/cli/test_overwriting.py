"""Which cases a command may overwrite, and undoing saves."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.data import ROOT, as_csv, from_csv
from tests.support.messages import has_message
from tests.support.suites import build_answers_csv, define_target

PRODUCTS = ROOT / "bot/sandbox/examples/products.md"


def export_cases(gradebot, name):
    gradebot("datasets", "export", name, "export.csv")
    return from_csv(Path("export.csv").read_bytes())


def get_references(gradebot, name="faq", suite=None):
    version = f"@{gradebot('suite', suite, '--json')['version']}" if suite else ""
    return {row["question"]: row["reference"] for row in export_cases(gradebot, name + version)}


def evaluate_file(gradebot, data, *flags, status=0):
    Path("faq.csv").write_bytes(data)
    return gradebot("evaluate", "faq.csv", *flags, status=status)


def append_cases(gradebot, *rows):
    Path("more.csv").write_bytes(as_csv(rows, ("question", "reference")))
    return gradebot("datasets", "add", "more.csv", "--save-as", "faq", "--append")


def run_undo(gradebot, output, status=0):
    return gradebot(*re.search(r"gradebot (datasets undo \d+)", output)[1].split(), status=status)


def add_failure_case(gradebot):
    Path("log.csv").write_bytes(as_csv([("Question 77?", "item 77", "I don't know.")]))
    gradebot("datasets", "add-failures", gradebot("evaluate", "log.csv", "--json")["run"], "faq")


@pytest.mark.parametrize(
    "flags",
    [("--suite", "scratch"), ("--save-as", "faq"), ("--suite", "scratch", "--trial", "--save-as", "faq")],
    ids=" ".join,
)
def test_a_run_does_not_replace_another_suites_dataset_without_the_flag(gradebot, flags):
    evaluate_file(gradebot, build_answers_csv(count=24), "--suite", "nightly")
    refusal = evaluate_file(gradebot, build_answers_csv(count=2), *flags, status=2)
    assert "--replace" in refusal
    assert "nightly" in refusal
    assert has_message(refusal, "saving.counts", removed=22)
    assert (len(get_references(gradebot)), len(gradebot("runs", "--json"))) == (24, 1)

    output = evaluate_file(gradebot, build_answers_csv(count=2), *flags, "--replace")
    assert len(get_references(gradebot, suite="nightly")) == 2
    run_undo(gradebot, output)
    assert len(get_references(gradebot, suite="nightly")) == len(get_references(gradebot)) == 24


def test_a_file_graded_outside_the_suite_leaves_its_dataset_unchanged(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=24), "--suite", "nightly")
    assert "--replace" in evaluate_file(gradebot, build_answers_csv(count=2))
    assert len(get_references(gradebot)) == 24


def test_a_suites_upload_and_its_undo_change_only_that_suite(gradebot):
    for suite in ("nightly", "weekly"):
        evaluate_file(gradebot, build_answers_csv(count=8), "--suite", suite)
    output = evaluate_file(gradebot, build_answers_csv(count=6), "--suite", "weekly", "--save-as", "faq")
    assert [len(get_references(gradebot, suite=suite)) for suite in ("nightly", "weekly")] == [8, 6]
    append_cases(gradebot, ("New?", "Yes"))
    run_undo(gradebot, output)
    assert [len(get_references(gradebot, suite=suite)) for suite in ("nightly", "weekly")] == [9, 9]


def test_an_undo_keeps_later_changes_happens_once_and_can_be_undone(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=2), "--suite", "nightly")
    first_save = append_cases(gradebot, ("Question 1?", "first"), ("Question 2?", "first"), ("Added?", "first"))
    append_cases(gradebot, ("Question 2?", "second"), ("Later?", "second"))
    before_undo = get_references(gradebot)

    output = run_undo(gradebot, first_save)
    assert has_message(output, "undo.conflicts", count=1)
    expected = {"Question 1?": "item 1", "Question 2?": "second", "Later?": "second"}
    assert get_references(gradebot) == get_references(gradebot, suite="nightly") == expected
    assert has_message(run_undo(gradebot, first_save, status=2), "undo.already_undone")
    run_undo(gradebot, output)
    assert get_references(gradebot, suite="nightly") == before_undo
    assert has_message(gradebot("datasets", "undo", 99, status=2), "undo.not_found", id=99)


def test_undoing_the_first_save_removes_the_dataset_unless_it_is_in_use(gradebot):
    run_undo(gradebot, append_cases(gradebot, ("First?", "Yes")))
    assert gradebot("datasets", "--json") == []
    first_save = append_cases(gradebot, ("First?", "Yes"))
    append_cases(gradebot, ("Second?", "Yes"))
    assert has_message(run_undo(gradebot, first_save, status=2), "undo.in_use")
    assert len(get_references(gradebot)) == 2


@pytest.mark.parametrize(("flags", "row_count"), [((), 3), (("--target", "app"), 4)])
def test_uploading_a_suites_file_again_keeps_its_failure_cases(gradebot, flags, row_count):
    define_target()
    evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly", *flags)
    add_failure_case(gradebot)
    version_numbers = set()
    for _ in range(2):
        run = evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly", *flags, "--json")
        assert (run["rows"], run["evaluators"]["qa"]["passed"], run["alerts"]) == (row_count, row_count, [])
        version_numbers.add(gradebot("suite", "nightly", "--json")["version"])
    assert version_numbers == {2}
    evaluate_file(gradebot, build_answers_csv(count=5), "--suite", "nightly", *flags)
    assert list(get_references(gradebot, suite="nightly"))[-2:] == ["Question 5?", "Question 77?"]


@pytest.mark.parametrize(("flags", "row_count"), [((), 3), (("--target", "app"), 4), (("--trial",), 3)])
def test_an_unchanged_file_is_graded_with_later_edits_and_keeps_them(gradebot, flags, row_count):
    define_target()
    evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly")
    append_cases(gradebot, ("Question 1?", "edited"), ("Question 9?", "item 9"))
    expected = get_references(gradebot)
    for _ in range(2):
        evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly", *flags, "-o", "results.csv")
        graded = {row["question"]: row["reference"] for row in from_csv(Path("results.csv").read_bytes())}
        assert graded == dict(list(expected.items())[:row_count])
        assert get_references(gradebot) == get_references(gradebot, suite="nightly") == expected


def test_a_changed_row_overrides_an_edit_and_is_reported(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly")
    append_cases(gradebot, *((f"Question {number}?", "edited") for number in (1, 2, 3)))
    before_upload, changed_file = get_references(gradebot), build_answers_csv(count=2).replace(b"item 2", b"new")
    for _ in range(2):
        output = evaluate_file(gradebot, changed_file, "--suite", "nightly")
        assert "Question 2? / Question 3?" in " ".join(output.split())
        assert get_references(gradebot) == {"Question 1?": "edited", "Question 2?": "new"}
        run_undo(gradebot, output)
        assert get_references(gradebot) == before_upload


def test_a_row_that_adopts_an_edit_can_be_changed_back(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=1), "--suite", "nightly")
    append_cases(gradebot, ("Question 1?", "edited"))
    evaluate_file(gradebot, build_answers_csv(count=1).replace(b"item 1", b"edited"), "--suite", "nightly")
    assert not has_message(
        evaluate_file(gradebot, build_answers_csv(count=1), "--suite", "nightly"), "saving.file_wins"
    )
    assert get_references(gradebot) == {"Question 1?": "item 1"}


def test_each_suite_merges_against_its_own_previous_upload(gradebot):
    for suite, count in (("nightly", 4), ("weekly", 4), ("weekly", 2)):
        evaluate_file(gradebot, build_answers_csv(count=count), "--suite", suite)
    append_cases(gradebot, ("New?", "Yes"))
    evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly")
    assert list(get_references(gradebot, suite="nightly")) == ["Question 1?", "Question 2?", "Question 3?", "New?"]


def test_an_added_file_is_a_merge_base_and_the_replace_flag_discards_edits(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=1))
    gradebot("datasets", "add", "faq.csv")
    append_cases(gradebot, ("Question 1?", "edited"), ("New?", "Yes"))
    gradebot("evaluate", "faq.csv")
    assert get_references(gradebot) == {"Question 1?": "edited", "New?": "Yes"}
    gradebot("evaluate", "faq.csv", "--replace")
    assert get_references(gradebot) == {"Question 1?": "item 1"}


def test_an_edited_export_overrides_the_suites_file_unless_no_case_would_remain(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=2), "--suite", "nightly")
    Path("export.csv").write_bytes(as_csv([("Question 2?", "edited")], ("question", "reference")))
    gradebot("datasets", "add", "export.csv", "--save-as", "faq")
    evaluate_file(gradebot, build_answers_csv(count=2), "--suite", "nightly")
    assert get_references(gradebot) == {"Question 2?": "edited"}
    evaluate_file(gradebot, build_answers_csv(count=1), "--suite", "nightly")
    assert get_references(gradebot) == {"Question 1?": "item 1"}


def test_edits_in_a_database_without_an_upload_log_are_kept(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=1), "--suite", "nightly")
    append_cases(gradebot, ("Question 1?", "edited"), ("New?", "Yes"))
    with closing(sqlite3.connect(next(Path().rglob("gradebot.db")))) as connection:
        connection.executescript("drop table uploads; delete from _sqlite_migrations where name = 'record_uploads'")
    evaluate_file(gradebot, build_answers_csv(count=1), "--suite", "nightly")
    assert get_references(gradebot, suite="nightly") == {"Question 1?": "edited", "New?": "Yes"}


def test_only_an_export_that_lacks_a_failure_case_removes_it(gradebot):
    evaluate_file(gradebot, build_answers_csv(count=3), "--suite", "nightly")
    add_failure_case(gradebot)
    assert has_message(gradebot("datasets", "add", "faq.csv"), "saving.changes_kept", count=1)
    *rows, _ = export_cases(gradebot, "faq")
    Path("faq.csv").write_bytes(as_csv([row.values() for row in rows], list(rows[0])))
    assert gradebot("datasets", "add", "faq.csv", "--json")["removed"] == 1


def test_generating_again_leaves_out_a_pair_that_was_deleted_from_the_dataset(gradebot):
    gradebot("generate", PRODUCTS, "--count", 8)
    deleted, edited, *rows = export_cases(gradebot, "products")
    rows.append(edited | {"question": "Reworded?"})
    Path("products.csv").write_bytes(as_csv([row.values() for row in rows], list(deleted)))
    gradebot("datasets", "add", "products.csv")
    for _ in range(2):
        result = gradebot("generate", PRODUCTS, "--count", 8, "--json")
        assert (result["added"], result["dropped"].get("by_person")) == (0, 1)
    assert list(get_references(gradebot, "products")) == [row["question"] for row in rows]
    assert gradebot("generate", PRODUCTS, "--count", 8, "--save-as", "fresh", "--json")["added"] == 8


def test_pairs_whose_save_was_undone_can_be_generated_again(gradebot):
    gradebot("generate", PRODUCTS, "--count", 3)
    run_undo(gradebot, gradebot("generate", PRODUCTS, "--count", 8))
    assert len(get_references(gradebot, "products")) == 3
    gradebot("generate", PRODUCTS, "--count", 8)
    assert len(get_references(gradebot, "products")) >= 8
