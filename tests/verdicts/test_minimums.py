"""Minimums and must-pass cases use the worst-case pass rate, with or without a baseline."""

import asyncio
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bot.sandbox.workspace import MAIN_CHANNEL
from evaluators import evaluate, load_evaluator
from tests.support.data import from_csv
from tests.support.front_ends import build_rows
from tests.support.messages import find_message, format_pass_rate, get_text, has_message, raises_error

UNDECIDED_ROW = {
    "question": "Who wrote Hamlet?",
    "reference": "Shakespeare",
    "prediction": "Marlowe wrote it, long before Shakespeare",
}


def write_rows(rows):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "rows.jsonl"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("rows", "highest_minimum"),
    [
        ([*build_rows(9), UNDECIDED_ROW], 0.9),
        (build_rows(10, ungraded=[4]), 0.9),
        ([*build_rows(9), "not a row"], 0.9),
        (build_rows(10, failed=[1], undecided=[2], ungraded=[3]), 0.7),
    ],
    ids=["undecided", "ungraded", "skipped", "mixed"],
)
async def test_undecided_ungraded_and_skipped_rows_count_as_not_passed(front_ends, gradebot, rows, highest_minimum):
    command = ("evaluate", write_rows(rows), "--fail-under")
    server_flags = ("--suite", "faq", "--channel", MAIN_CHANNEL, "--server", front_ends.url)
    for flags in ((), server_flags):
        await asyncio.to_thread(gradebot, *command, highest_minimum, *flags)
        output = await asyncio.to_thread(gradebot, *command, highest_minimum + 0.01, *flags, status=1)
        assert has_message(output, "gate.under_in_doubt")
    run = await asyncio.to_thread(evaluate, "rows.jsonl")
    run.assert_passed(highest_minimum)
    with raises_error("library.under", AssertionError):
        run.assert_passed(highest_minimum + 0.01)
    await asyncio.to_thread(run.send, front_ends.url, "sent", channel=MAIN_CHANNEL)
    await asyncio.to_thread(gradebot, "report", "sent", "--fail-under", highest_minimum + 0.01, status=1)


def test_an_undecided_answer_has_no_score_and_a_distinct_outcome(gradebot):
    result = load_evaluator("qa").evaluate_strings(
        input=UNDECIDED_ROW["question"], reference=UNDECIDED_ROW["reference"], prediction=UNDECIDED_ROW["prediction"]
    )
    assert (result["score"], result["value"], result.passed, result.outcome) == (None, None, None, "undecided")
    assert 0 < result["probability"] < 1
    output_flags = [f"-oout.{extension}" for extension in ("csv", "xml", "md", "html")]
    assert "qa: UNDECIDED" in gradebot("evaluate", write_rows([UNDECIDED_ROW]), *output_flags)
    (csv_row,) = from_csv(Path("out.csv").read_bytes())
    assert (csv_row["outcome"], csv_row["score"], float(csv_row["probability"])) == (
        "undecided",
        "",
        pytest.approx(result["probability"], abs=1e-3),
    )
    assert ElementTree.parse("out.xml").find(".//error").get("type") == "undecided"
    assert all("UNDECIDED" in Path(name).read_text("utf-8") for name in ("out.md", "out.html"))
    assert [row["row"] for row in gradebot("show", 1, "--rows", "undecided", "--json")] == [1]
    assert gradebot("show", 1, "--rows", "passed", "--json") == []


def test_the_gate_and_the_headline_cover_every_check(gradebot):
    rows = [row | {"must_contain": "absent"} for row in build_rows(5)]
    gradebot("evaluate", write_rows(rows), "--fail-under", "90%", "-o", "out.md", status=1)
    assert f"assertions: {format_pass_rate('0%')}" in Path("out.md").read_text("utf-8").splitlines()[2]
    gradebot("evaluate", "rows.jsonl", "--suite", "faq", "-o", "out.md")
    assert f"(assertions): {format_pass_rate('0%')}" in Path("out.md").read_text("utf-8").splitlines()[0]


async def test_a_must_pass_row_is_enforced_without_a_baseline(gradebot, slack):
    rows = [row | {"must_pass": number == 2} for number, row in enumerate(build_rows(5, failed=[2]), 1)]
    summary = await asyncio.to_thread(gradebot, "evaluate", write_rows(rows), "--json", status=1)
    assert (summary["alerts"], summary["comparison"]) == (["must_pass"], None)
    with raises_error("library.must_pass", AssertionError) as raised:
        (await asyncio.to_thread(evaluate, rows)).assert_passed(0.5)
    assert "Question 2" in str(raised.value)[find_message(str(raised.value), "library.must_pass").end() :]
    report, *_ = await slack.upload(Path("rows.jsonl").read_bytes(), "rows.jsonl")
    assert has_message(report["text"], "headline.must_pass", count=1)
    await slack.click(slack.get_row_message(report, 2), "actually_correct")
    assert format_pass_rate("100%") in report["text"]


@pytest.mark.slow
@pytest.mark.parametrize("raised_before", [False, True])
def test_a_second_check_that_raises_on_most_rows_fails_the_gate(gradebot, raised_before):
    Path("checks.py").write_text(
        "import os\n\ndef fragile(case, answer):\n"
        "    return case.question == 'Question 1?' or not os.path.exists('broken') or 1 / 0\n"
    )
    command = ("evaluate", write_rows(build_rows(200)), "--suite", "faq", "-eexact_match", "-echecks.py:fragile")
    if raised_before:
        Path("broken").touch()
    gradebot(*command)
    Path("broken").touch()
    reason = get_text("gate.incomplete", count=199, rows=200, run=2)
    assert f"fragile: {reason}" in gradebot(*command, "--fail-on-regression", status=1)


@pytest.mark.slow
async def test_an_unknown_check_in_a_gate_is_rejected_before_any_run(front_ends, gradebot):
    command = ("evaluate", write_rows(build_rows(2)), "--fail-under", "qaa=90%")
    for flags in ((), ("--suite", "faq", "--channel", MAIN_CHANNEL, "--server", front_ends.url)):
        output = await asyncio.to_thread(gradebot, *command, *flags, status=2)
        assert has_message(output, "gate.unknown_check", name="qaa")
    assert await asyncio.to_thread(gradebot, "runs", "--json") == []
