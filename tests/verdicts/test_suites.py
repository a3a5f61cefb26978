"""Effects of a suite's run history, target and reviews on the verdict."""

import asyncio
import json
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from bot.operations.runtime.context import Context
from bot.operations.suites import schedules
from bot.operations.suites.reporting import start_slot
from bot.sandbox.workspace import MAIN_CHANNEL
from evaluators import compare
from tests.support.data import as_csv
from tests.support.messages import format_pass_rate, get_text, has_message
from tests.support.slack import get_button_ids, get_visible_text, run_bot, walk_nodes
from tests.support.suites import WRONG_ANSWER, build_answers_csv, define_target, set_wrong_rows, submit_suite_run

pytestmark = pytest.mark.slow

SLOT_NUMBERS = count()
GATED_REPORT_COMMAND = ("report", "faq", "--run", "--fail-on-regression", "--json")


def start_suite(gradebot, run_count=1, settings=""):
    define_target(settings)
    for _ in range(run_count):
        submit_suite_run(gradebot, (), "--target", "app", "--channel", MAIN_CHANNEL)


async def upload_to_suite(slack, csv_bytes):
    return (await slack.upload(csv_bytes, "faq.csv", "@Gradebot suite=faq"))[0]


@pytest.mark.parametrize("run_count", [1, 2])
@pytest.mark.parametrize("answer", [WRONG_ANSWER, None], ids=["wrong", "error"])
def test_one_regressed_row_alerts_until_it_passes_even_with_a_short_history(gradebot, run_count, answer):
    start_suite(gradebot, run_count)
    set_wrong_rows([12], wrong_answer=answer)
    for _ in range(3):
        summary = gradebot(*GATED_REPORT_COMMAND, status=1)
        assert (summary["alerts"], len(summary["comparison"]["proved"])) == (["regressed"], 1)
        assert len(summary["comparison"]["baseline"]) == run_count
    set_wrong_rows(())
    assert gradebot(*GATED_REPORT_COMMAND)["comparison"]["recovered"]


def test_a_confirmed_regression_does_not_report_an_undecided_answer_as_failed(gradebot):
    start_suite(gradebot)
    set_wrong_rows([12], wrong_answer="something else")
    output = gradebot("report", "faq", "--run")
    assert has_message(output, "proof.worse", count=1, rows=12, runs="1 run", times=16)


def test_an_error_that_passes_on_recheck_does_not_alert(gradebot):
    start_suite(gradebot)
    set_wrong_rows([12], (), wrong_answer=None)
    assert gradebot(*GATED_REPORT_COMMAND)["alerts"] == []


def test_three_regressions_against_one_baseline_file_are_confirmed(gradebot):
    define_target()
    set_wrong_rows([30])
    submit_suite_run(gradebot, (), "--target", "app", "-o", "baseline.jsonl")
    set_wrong_rows([1, 2, 3])
    command = ("evaluate", "faq.csv", "--target", "app", "--baseline", "baseline.jsonl", "--fail-on-regression")
    assert len(gradebot(*command, "--json", status=1)["comparison"]["proved"]) == 3


def test_a_gate_without_a_baseline_fails_with_instructions(gradebot):
    submit_suite_run(gradebot)
    output = gradebot("evaluate", "faq.csv", "--suite", "fqa", "--fail-on-regression", status=1)
    assert has_message(output, "gate.first")


@pytest.mark.parametrize("change", [{"count": 29}, {}], ids=["case", "check"])
def test_a_missing_case_or_check_fails_until_the_run_is_accepted(gradebot, change):
    submit_suite_run(gradebot, (), "-eqa", *([] if change else ["-eexact_match"]))
    submit_suite_run(gradebot, (), "-eqa", **change)
    command = ("evaluate", "faq.csv", "--suite", "faq", "-eqa", "--fail-on-regression")
    assert "gradebot suite faq --accept 3" in gradebot(*command, status=1)
    gradebot("suite", "faq", "--accept", 3)
    gradebot(*command)


def test_a_check_removed_from_the_definition_is_not_missing(gradebot):
    submit_suite_run(gradebot, (), "-eqa", "-eexact_match")
    gradebot("suite", "faq", "-eqa")
    assert submit_suite_run(gradebot, (), "-eqa", "--fail-on-regression")["alerts"] == []


@pytest.mark.parametrize(
    ("settings", "alerts"),
    [
        ("negate = true", ["regressed"]),
        ("negate = true\nstrict = false", []),
        ("strict = true", ["regressed"]),
        ("", []),
    ],
)
def test_strict_overrides_the_default_and_ignores_a_passing_recheck(gradebot, settings, alerts):
    value = "know" if "negate" in settings else "item"
    define_target(f'[checks.rule]\nkind = "contains"\nvalue = "{value}"\n{settings}')
    submit_suite_run(gradebot, (), "--target", "app", "-erule")
    set_wrong_rows([12], ())
    assert gradebot("report", "faq", "--run", "--json")["alerts"] == alerts


def test_a_strict_check_that_fails_its_first_run_recovers_when_it_passes(gradebot):
    submit_suite_run(gradebot, [3])
    checks = ("-eqa", "-econtains:know,negate=true")
    assert [submit_suite_run(gradebot, wrong_rows, *checks)["alerts"] for wrong_rows in ([3], [3], (), ())] == [
        ["regressed"]
    ] * 2 + [[]] * 2


async def test_a_schedule_that_posts_only_changes_posts_a_repeated_error(gradebot, sandbox):
    await asyncio.to_thread(start_suite, gradebot)
    async with run_bot(sandbox) as slack:
        await slack.type("/gradebot schedule")
        await slack.submit(often="only_changes")
        await run_slot(slack)
        assert await run_slot(slack) == []
        set_wrong_rows([12], wrong_answer=None)
        (report,) = await run_slot(slack)
    assert has_message(report["text"], "proof.broke", count=1, rows=12)
    assert format_pass_rate("100%") not in report["text"]


async def run_slot(slack):
    (schedule,) = await schedules.list_schedules(Context.for_operator(slack.bot.services))
    messages = await slack.collect_replies(
        start_slot(slack.bot.operator_context, slack.bot.jobs, schedule, f"slot {next(SLOT_NUMBERS)}")
    )
    return [message for message in messages if "thread_ts" not in message]


async def test_a_review_updates_the_headline_the_chart_and_the_baseline(slack):
    await upload_to_suite(slack, build_answers_csv())
    report = await upload_to_suite(slack, build_answers_csv([1]))
    assert report["text"].startswith("🔴")
    await slack.click(slack.get_row_message(report, 1), "actually_correct")
    assert report["text"] == get_text("headline.unchanged", name="faq", after="100%", before="100%")
    assert [node["value"] for node in walk_nodes(report["blocks"]) if "label" in node and "value" in node] == [100, 100]
    repeated_report = await upload_to_suite(slack, build_answers_csv([1]))
    assert (repeated_report["text"], get_text("report.broke") in get_visible_text(repeated_report)) == (
        report["text"],
        False,
    )
    assert (await upload_to_suite(slack, build_answers_csv([1], wrong_answer="I cannot say.")))["text"].startswith("🔴")
    await slack.click(slack.get_row_message(report, 1), "undo_review")
    assert report["text"].startswith("🔴")


async def test_a_regression_after_a_reference_edit_alerts(slack):
    await upload_to_suite(slack, build_answers_csv())
    report = await upload_to_suite(slack, build_answers_csv([1], wrong_answer="gadget 1"))
    await slack.click(slack.get_row_message(report, 1), "fix_reference")
    await slack.submit(**{"reference.0": "gadget 1"})
    assert report["text"].startswith("⚪")
    next_report = await upload_to_suite(
        slack, build_answers_csv([1]).replace(b"Question 1?,item 1,", b"Question 1?,gadget 1,")
    )
    assert next_report["text"].startswith("🔴")


async def test_a_new_case_that_fails_is_in_the_headline_and_the_thread(slack):
    await upload_to_suite(slack, build_answers_csv())
    report = await upload_to_suite(slack, build_answers_csv([31], count=31))
    assert format_pass_rate("96.8%") in report["text"]
    assert has_message(get_visible_text(report), "change.new_failures", count=1, rows=31)
    assert "actually_correct" in get_button_ids(slack.get_row_message(report, 31))


def test_a_rule_that_an_earlier_release_graded_leniently_is_no_regression(gradebot):
    rows = [(f"List {number}?", "[1, 2, 3]", "[3, 2, 1]" if number < 3 else "[1, 2, 3]") for number in range(9)]
    submit_suite_run(gradebot, (), "-ejson_equality", data=as_csv(rows))
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.execute("update results set passed = 1, score = 1")
        db.execute("update runs set plan = json_set(plan, '$.gradebot_version', '0.1.0')")
    comparison = submit_suite_run(gradebot, (), "-ejson_equality", "--fail-on-regression", data=as_csv(rows))[
        "comparison"
    ]
    assert (comparison["status"], comparison["baseline"], comparison["broke"]) == ("unchanged", [1], 0)


def test_an_answer_reviewed_in_the_baseline_file_regresses_only_when_it_changes(gradebot):
    def evaluate(output, *options, status=0, **answer_options):
        Path("faq.csv").write_bytes(build_answers_csv([3], **answer_options))
        gradebot("evaluate", "faq.csv", "-o", output, *options, status=status)

    evaluate("baseline.jsonl")
    rows = [json.loads(line) for line in Path("baseline.jsonl").read_text("utf-8").splitlines()]
    rows[2]["review"] = "passed"
    Path("baseline.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")
    gate_flags = ("--baseline", "baseline.jsonl", "--fail-on-regression")
    evaluate("same.jsonl", *gate_flags)
    evaluate("changed.jsonl", *gate_flags, status=1, wrong_answer="I cannot say.")
    assert [compare("baseline.jsonl", name).broke != [] for name in ("same.jsonl", "changed.jsonl")] == [False, True]
