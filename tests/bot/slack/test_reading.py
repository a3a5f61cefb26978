"""Displayed results are complete, stay up to date, and name the cause of a failure."""

import asyncio
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from evaluators import load_evaluator
from tests.support.data import as_csv
from tests.support.messages import Prefix, format_fields, format_pass_rate, format_row_title, get_text, has_message
from tests.support.slack import get_button_ids, get_visible_text, run_bot, shows_message
from tests.support.suites import WRONG_ANSWER, build_answers_csv, define_target, set_wrong_rows, submit_suite_run


async def run_target(slack, options="target=app", count=30):
    return (await slack.upload(build_answers_csv(count=count), "faq.csv", f"@Gradebot {options}"))[0]


async def test_compare_shows_each_changed_row_with_pages_and_a_file(slack):
    await slack.upload(build_answers_csv([20, 21], wrong_answer=f"{WRONG_ANSWER} Not the <b>wrong</b> one."), "faq.csv")
    await slack.upload(build_answers_csv([*range(1, 18), 21]), "faq.csv")
    (page,) = await slack.type("/gradebot compare 1 vs 2")
    assert format_row_title(1, get_text("compare.row.broke")) in get_visible_text(page)
    assert "Question 1?" in get_visible_text(page)
    assert f"{get_text('summary.run', run=1)} (CORRECT)  item 1" in get_visible_text(page)
    assert f"{get_text('summary.run', run=2)} (INCORRECT)  {WRONG_ANSWER}" in get_visible_text(page)
    assert shows_message(page, "compare.count.reworded", count=1)
    for _ in range(3):
        await slack.click(page, "next_changes")
    assert format_row_title(17, get_text("compare.row.broke")) in get_visible_text(page)
    assert format_row_title(20, get_text("compare.row.fixed")) in get_visible_text(page)
    assert format_row_title(21, get_text("compare.row.reworded")) in get_visible_text(page)
    assert shows_message(page, "compare.page", first=16, last=19, count=19)
    assert get_button_ids(page) == ["previous_changes", "side_by_side"]
    (file,) = await slack.click(page, "side_by_side")
    html = slack.get_file_contents(file).decode()
    assert (html.count("<article>"), "the &lt;b&gt;wrong" in html) == (19, True)


def test_between_two_targets_the_terminal_says_which_won_each_row(gradebot):
    define_target()
    Path("gradebot.toml").write_text(
        (table := Path("gradebot.toml").read_text()) + table.replace("targets.app", "targets.new")
    )
    Path("faq.csv").write_bytes(build_answers_csv())
    for target, wrong_rows in {"app": [1], "new": range(2, 27)}.items():
        set_wrong_rows(wrong_rows)
        gradebot("evaluate", "faq.csv", "--target", target)
    assert format_row_title(2, get_text("compare.row.won", winner="app")) in (first_output := gradebot("compare", 1, 2))
    assert has_message(first_output, "compare.next_page", page=2)
    assert format_row_title(1, get_text("compare.row.won", winner="new")) in gradebot(
        "compare", 1, 2, "--page", 2, "-o", "both.html"
    )
    assert Path("both.html").read_text().count("<article>") == 26
    assert gradebot("compare", 1, 2, "--json")["changes"][-1] == {"change": "fixed", "row_before": 1, "row": 1}


@pytest.mark.slow
async def test_every_rate_includes_the_count_of_missing_answers(target, slack):
    set_wrong_rows([1, 2])
    await run_target(slack)
    Path("app.py").write_text(Path("app.py").read_text().replace("else {}", 'else {"error": "Timed out."}'))
    set_wrong_rows([n for n in range(1, 31) if n % 3], wrong_answer=None)
    summary = await run_target(slack)
    set_wrong_rows([1], wrong_answer=None)
    assert (
        f"{format_pass_rate('96.7%', '100%')}, {get_text('summary.doubt_no_answer', count=1)}"
        in (await run_target(slack))["text"]
    )
    (listing,), (comparison,) = await slack.type("/gradebot runs"), await slack.type("/gradebot compare 1 2")
    for message in (summary, listing, comparison):
        assert (
            f"{format_pass_rate('33.3%', '100%')}, {get_text('summary.doubt_no_answer', count=20)}"
            in get_visible_text(message)
        )
    assert shows_message(comparison, "compare.count.one_answer", count=20)
    assert f"returns 3/3 ({get_text('change.slice_ungraded', count=7)})" in get_visible_text(
        (await slack.type("/gradebot show 2 by topic"))[0]
    )

    (page,), ungraded_count = await slack.click(summary, "ungraded_rows"), 0
    while True:
        ungraded_count += get_visible_text(page).count("UNGRADED")
        if "next_ungraded" not in get_button_ids(page):
            break
        (page,) = await slack.click(page, "next_ungraded")
    assert ungraded_count == 20


def test_the_terminal_lists_every_ungraded_row(gradebot):
    define_target()
    set_wrong_rows(range(1, 8), wrong_answer=None)
    submit_suite_run(gradebot, (), "--target", "app")
    assert [row["row"] for row in gradebot("show", 1, "--rows", "ungraded", "--json")] == list(range(1, 8))
    assert has_message(gradebot("show", 1, "--rows", "failed"), "run.no_such_rows", outcome=get_text("outcome.failed"))


@pytest.mark.slow
async def test_a_trace_opens_with_the_row_and_shows_the_status_or_the_timeout(sandbox):
    async def reply(request):
        question = (await request.json())["question"]
        await asyncio.sleep(2 if "slow" in question else 0)
        passages = ["Shipping is free.", *["The lamp weighs 2 kg."] * ("lamp" in question)]
        return web.json_response({"answer": "5 kg", "found": passages}, status=503 if "down" in question else 200)

    app = web.Application()
    app.router.add_post("/", reply)
    questions = ["How heavy is the lamp?", "Is the product's weight listed for the Dune?", "slow?", "down?"]
    rows = as_csv(
        [(question, "2 kg", "The lamp weighs 2 kg.") for question in questions], ("question", "reference", "context")
    )
    async with TestServer(app) as server:
        Path("gradebot.toml").write_text(
            f'[targets.app]\nkind = "http"\nurl = "{server.make_url("/")}"\nretrieved = "found"\ntimeout = 0.5'
        )
        async with run_bot(sandbox) as slack:
            summary, *_ = await slack.upload(rows, "faq.csv", "@Gradebot target=app")
            traces = []
            for number in range(1, 5):
                await slack.click(slack.get_row_message(summary, number), "trace")
                traces.append(get_visible_text(slack.form))
    fields = {"question": "How heavy is the lamp?", "reference": "2 kg", "prediction": "5 kg"}
    assert traces[0].startswith(
        "".join(get_text(f"field.{name}") + text for name, text in fields.items()) + "qa: INCORRECT"
    )
    assert has_message(traces[0], "trace.right_passage", rank=2)
    assert f"{get_text('row.cause')}{get_text('cause.not_retrieved.long')}" in traces[1]
    assert has_message(traces[2], "trace.no_reply", who=get_text("trace.target"))
    assert has_message(traces[3], "trace.status", status=503)


async def test_the_run_list_identifies_each_run_and_is_paginated(target, slack):
    await run_target(slack, "target=app suite=nightly label=v7", count=2)
    for number in range(16):
        await slack.type(f"/grade Is it {number}? | yes | yes")
    (page,) = await slack.type("/gradebot runs")
    assert "“Is it 15?”" in get_visible_text(page)
    (older_page,) = await slack.click(page, "older_runs")
    assert f"nightly · {get_text('summary.target', target='app')} · v7" in get_visible_text(older_page)
    assert get_button_ids(older_page) == ["show", "show"]
    assert "“nope”" in get_visible_text((await slack.type("/gradebot runs nope"))[0])


async def test_a_retry_redraws_the_ungraded_rows_and_repeats_none(target, slack):
    set_wrong_rows([1, 2], wrong_answer=None)
    summary = await run_target(slack)
    set_wrong_rows([2])
    await slack.click(summary, "retry")
    rows = [reply["text"] for reply in slack.get_thread(summary) if has_message(reply.get("text", ""), "row.number")]
    assert rows == [f"✅ {format_row_title(1, 'CORRECT')}", f"❌ {format_row_title(2, 'INCORRECT')}"]


@pytest.mark.slow
async def test_a_stopped_run_is_resumed_from_wherever_it_is_shown(target, slack):
    set_wrong_rows(range(1, 31), wrong_answer=None)
    original_summary = await run_target(slack)
    set_wrong_rows(())
    (shown_summary,) = await slack.type("/gradebot show 1")
    resumed, *_ = await slack.click(shown_summary, "resume_run")
    for message in (original_summary, resumed):
        assert shows_message(message, "summary.counts", passed=30)
        assert "resume" not in get_button_ids(message)
    assert shows_message((await slack.click(shown_summary, "resume_run"))[0], "run.already_ended")


async def test_a_review_redraws_earlier_reports_and_clears_a_must_pass_alert(slack):
    data = as_csv(
        [("Capital?", "Tokyo", "Edo", "yes"), ("Two?", "2", "2", "")],
        ("question", "reference", "prediction", "must_pass"),
    )
    reports = [(await slack.upload(data, "faq.csv", "@Gradebot suite=faq"))[0] for _ in range(2)]
    await slack.click(slack.get_row_message(reports[1], 1), "actually_correct")
    for report in reports:
        assert "must-pass" not in get_visible_text(report)
        assert has_message(slack.get_row_message(report, 1)["text"], "review.by_people", verdict="CORRECT")
    await slack.click(slack.get_row_message(reports[0], 1), "undo_review")
    assert all(has_message(report["text"], "headline.must_pass", count=1) for report in reports)


async def test_a_recovery_names_what_passes_again(slack):
    for wrong_rows in ((), range(1, 13), ()):
        report, *_ = await slack.upload(build_answers_csv(wrong_rows), "faq.csv", "@Gradebot suite=faq")
    assert shows_message(report, "change.recovered", count=12, run=2, rows=Prefix("1, 2, 3"))
    assert "✅ Question 1?" in get_visible_text(report)
    assert not shows_message(report, "change.counts", broke=0)


async def test_agreeing_after_a_new_reference_is_no_dispute(slack):
    summary, row, *_ = await slack.upload(build_answers_csv([1], count=3), "faq.csv")
    await slack.click(row, "agree")
    await slack.click(row, "fix_reference")
    await slack.submit(another=WRONG_ANSWER)
    await slack.click(row, "agree")
    assert has_message(row["text"], "review.by_people", verdict="CORRECT")
    assert shows_message(summary, "review.tally", disputed=0)
    await slack.click(row, "actually_incorrect")
    assert row["text"] == f"❌ {format_row_title(1, 'INCORRECT')}"
    await slack.click(row, "agree", user="UOTHER")
    assert "DISPUTED" in row["text"]


@pytest.mark.parametrize(
    ("evaluator", "reference", "cause"),
    [
        ("regex_match", "(", "missing )"),
        ("json_schema_validation", '{"type": 3}', "schema"),
        ("json_equality", "{", "JSON"),
    ],
)
async def test_the_grade_form_stays_open_on_a_bad_reference(slack, monkeypatch, evaluator, reference, cause):
    monkeypatch.setattr("bot.slack.listeners.grade.VALIDATION_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr("bot.sandbox.socket_mode.ACK_TIMEOUT_SECONDS", 30)
    await slack.type(f"/grade -e {evaluator}")
    assert cause in (await slack.you.submit_form({"reference": reference, "prediction": "{}"}))["reference"]
    valid_json = '{"type": "object"}'
    assert "PASSED" in (await slack.submit(reference=valid_json, prediction=valid_json))[0]["text"]


async def test_a_slow_grade_says_that_it_is_being_graded(endpoint, slack, monkeypatch):
    monkeypatch.setattr("bot.slack.jobs.grade.SLOW_NOTICE_SECONDS", 0)
    progress_notice, result = await slack.type("/grade Capital? | Tokyo | It is Tokyo")
    assert shows_message(progress_notice, "run.still_grading")
    assert "CORRECT" in result["text"]


@pytest.mark.parametrize(
    "text",
    [
        "Question: Capital? Reference: Tokyo Answer: It is Tokyo",
        "Q: Capital?, Ref: Tokyo; A: It is Tokyo",
        "Question: Capital? Correct answer: Tokyo\nAnswer: It is Tokyo",
        "質問：Capital?　正解：Tokyo、回答：It is Tokyo",
        "问题：Capital?参考答案：Tokyo，回答：It is Tokyo",
    ],
)
async def test_labelled_fields_may_share_a_line(slack, text):
    (result,) = await slack.type(f"/grade {text}")
    assert format_fields(question="Capital?", reference="Tokyo", prediction="It is Tokyo") in get_visible_text(result)


async def test_a_label_that_occurs_twice_in_a_line_is_refused(slack):
    (refusal,) = await slack.type("/grade Question: What follows Answer: in the form? Reference: a box Answer: a box")
    assert shows_message(refusal, "error.you_sent")


@pytest.mark.parametrize(
    ("question", "reference", "word"),
    [
        ("What is the capital of Japan?", "Tokyo (東京)", "answer"),
        ("What does 猫 mean?", "cat", "answer"),
        ("她叫什么名字？", "玛丽・居里", "参考答案"),
        ("価格？", "千円です", "正解"),
        ("1+1=?", "二です", "正解"),
    ],
)
def test_a_reason_is_in_the_questions_language(question, reference, word):
    result = load_evaluator("qa").evaluate_strings(input=question, reference=reference, prediction="Osaka")
    assert word in result["reasoning"]
