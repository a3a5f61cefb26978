import asyncio
import json
from pathlib import Path

import pytest

from bot.assistant.questions import find_referenced_rows, parse_question
from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL
from tests.support.data import as_csv, from_csv, read_jsonl
from tests.support.endpoint import build_error_response, build_verdict_json
from tests.support.messages import format_pass_rate, format_row_title, get_text, has_message
from tests.support.slack import get_button_ids, get_visible_text, run_bot, shows_message
from tests.support.suites import WRONG_ANSWER, build_answers_csv, set_wrong_rows, submit_suite_runs


async def upload_report(slack, wrong, text="@Gradebot suite=faq", **csv_options):
    return (await slack.upload(build_answers_csv(wrong, **csv_options), "faq.csv", text))[0]


async def ask_in_thread(slack, report, question):
    return get_visible_text((await slack.type(f"@Gradebot {question}", thread_ts=report["ts"]))[0])


async def test_a_review_updates_the_row_and_the_summary_and_can_be_undone(slack, gradebot):
    report = await upload_report(slack, [2, 5])
    row = slack.get_row_message(report, 2)
    assert get_button_ids(row) == ["agree", "actually_correct", "fix_reference", "comment", "rule_from_row"]
    assert await slack.click(row, "actually_correct") == []
    await slack.click(row, "add_reason")
    await slack.submit(text="<!channel> a *synonym*")
    assert format_row_title(2, get_text("review.by_people", verdict="CORRECT", judged="INCORRECT")) in get_visible_text(
        row
    )
    assert f"<@{DEFAULT_USER}>" in get_visible_text(row)
    assert "“&lt;!channel&gt; a *synonym*”" in get_visible_text(row)
    assert report["text"] == f"📊 faq: {format_pass_rate('96.7%')}"
    assert shows_message(report, "review.tally", reviewed=1, overturned=1, disputed=0)
    stored_row = await asyncio.to_thread(gradebot, "show", 1, "--row", 2, "--json")
    assert (stored_row["results"][0]["outcome"], stored_row["reviews"][0]["name"]) == ("failed", "You")
    assert shows_message((await slack.click(row, "undo_review", user="UOTHER"))[0], "review.not_yours")
    await slack.click(row, "undo_review")
    assert row["text"] == f"❌ {format_row_title(2, 'INCORRECT')}"
    assert not shows_message(report, "review.tally")


async def test_an_undecided_row_offers_both_verdicts_and_no_agreement(slack):
    report = await upload_report(slack, [2], wrong_answer="something else")
    row = slack.get_row_message(report, 2)
    assert row["text"] == f"❔ {format_row_title(2, 'UNDECIDED')}"
    assert has_message(report["text"], "summary.short_rate", rate=get_text("summary.range", low="96.7%", high="100%"))
    assert get_button_ids(row) == [
        "actually_correct",
        "actually_incorrect",
        "fix_reference",
        "comment",
        "rule_from_row",
    ]
    await slack.click(row, "actually_incorrect")
    verdict_text = get_text("review.by_people", verdict="INCORRECT", judged="UNDECIDED")
    assert row["text"] == f"❌ {format_row_title(2, verdict_text)}"
    assert report["text"] == f"📊 faq: {format_pass_rate('96.7%')}"


async def test_a_row_that_broke_from_undecided_shows_its_previous_answer(slack):
    await upload_report(slack, [2], wrong_answer="item 99")
    row = get_visible_text(slack.get_row_message(await upload_report(slack, [2]), 2))
    assert f"{get_text('change.row.before')}  item 99" in row
    assert not any(has_message(row, f"change.row.{key}") for key in ("broke", "mostly", "before_drop"))


async def test_double_clicks_and_two_reviewers_at_once(slack):
    report = await upload_report(slack, [2, 5])
    row = slack.get_row_message(report, 2)
    clicks = [("actually_correct", DEFAULT_USER), ("agree", "UOTHER")] * 2
    await asyncio.gather(*(slack.start_click(row, action, user=user) for action, user in clicks))
    await slack.wait_until_idle()
    assert "DISPUTED" in row["text"]
    assert (get_visible_text(row).count(f"<@{DEFAULT_USER}>"), get_visible_text(row).count("<@UOTHER>")) == (1, 1)
    assert report["text"] == f"📊 faq: {format_pass_rate('93.3%')}"
    assert shows_message(report, "review.tally", reviewed=1, overturned=0, disputed=1)
    await slack.click(row, "actually_correct", user="UOTHER")
    assert has_message(row["text"], "review.by_people", verdict="CORRECT")


async def test_buttons_and_the_thread_work_after_a_restart(sandbox):
    async with run_bot(sandbox) as slack:
        report = await upload_report(slack, range(1, 8))
    async with run_bot(sandbox) as slack:
        await slack.click(slack.get_row_message(report, 1), "actually_correct")
        await slack.click(slack.get_thread(report)[5], "more_rows")
        assert format_row_title(7, "INCORRECT") in await ask_in_thread(slack, report, "why is 7 wrong?")
    assert shows_message(report, "review.tally", overturned=1)
    assert slack.get_row_message(report, 7)


async def test_show_more_pages_through_every_failure_once(slack):
    report = await upload_report(slack, range(1, 13))
    while pagination_messages := [reply for reply in slack.get_thread(report) if "more_rows" in get_button_ids(reply)]:
        stale_message = json.loads(json.dumps(pagination_messages[0]))
        await asyncio.gather(
            slack.start_click(stale_message, "more_rows"), slack.start_click(stale_message, "more_rows", user="UOTHER")
        )
        await slack.wait_until_idle()
    rows = [reply["text"] for reply in slack.get_thread(report) if has_message(reply["text"], "row.number")]
    assert rows == [f"❌ {format_row_title(number, 'INCORRECT')}" for number in range(1, 13)]


@pytest.mark.slow
async def test_a_review_holds_for_the_same_answer_in_the_suite_and_counts_in_the_comparison(endpoint, slack, gradebot):
    await upload_report(slack, [])
    first = await upload_report(slack, range(1, 7))
    for number in range(1, 7):
        await slack.click(slack.get_row_message(first, number), "actually_correct")
    call_count = len(endpoint.calls)
    second = await upload_report(slack, range(1, 7))
    assert len(endpoint.calls) == call_count
    assert has_message(second["text"], "headline.unchanged", after="100%")
    assert shows_message(second, "review.tally", reviewed=6, overturned=6, disputed=0)
    assert not [reply for reply in slack.get_thread(second) if has_message(reply["text"], "row.number")]
    assert shows_message((await slack.type("/gradebot show 3 1"))[0], "review.by_people", verdict="CORRECT")
    for other in (
        await upload_report(slack, [1], wrong_answer="reworded"),
        await upload_report(slack, [1], "@Gradebot suite=other"),
    ):
        assert slack.get_row_message(other, 1)["text"] == f"❌ {format_row_title(1, 'INCORRECT')}"
    await asyncio.to_thread(gradebot, "show", 3, "--output", "run.csv")
    assert [(row["outcome"], row["review"]) for row in from_csv(Path("run.csv").read_bytes())[5:7]] == [
        ("failed", "passed"),
        ("passed", ""),
    ]


async def test_fixing_a_reference_and_retiring_a_question_reach_the_next_run(target, slack, gradebot):
    set_wrong_rows([2, 3])
    report = await upload_report(slack, [], "@Gradebot suite=faq target=app")
    await slack.click(slack.get_row_message(report, 2), "fix_reference")
    assert has_message((await slack.you.submit_form({}))["reference.0"], "form.reference_needed")
    (reply,) = await slack.submit(another=WRONG_ANSWER)
    assert shows_message(
        reply, "review.reference_fixed", dataset=get_text("summary.dataset", name="faq", version=2), verdict="CORRECT"
    )
    assert shows_message(slack.get_row_message(report, 2), "review.fixed", reference=f"item 2 / {WRONG_ANSWER}")
    await slack.click(slack.get_row_message(report, 3), "fix_reference")
    assert shows_message(
        (await slack.submit(retire=["yes"]))[0],
        "review.question_retired",
        dataset=get_text("summary.dataset", name="faq", version=3),
    )
    assert "RETIRED" in slack.get_row_message(report, 3)["text"]
    assert report["text"] == f"📊 faq: {format_pass_rate('100%')}"
    next_run = await asyncio.to_thread(gradebot, "report", "faq", "--run", "--json")
    assert (next_run["rows"], next_run["evaluators"]["qa"]["failed"]) == (29, 0)
    # The baseline's row 2 was graded against the new reference too, so it is still compared.
    assert [next_run["comparison"][key] for key in ("edited", "removed", "fixed", "compared")] == [0, 1, 0, 29]
    assert next_run["alerts"] == []
    assert (await asyncio.to_thread(gradebot, "show", 1, "--row", 2, "--json"))["reference"] == ["item 2"]


async def test_a_second_fix_builds_on_the_first_and_erases_no_review(slack, gradebot):
    row = slack.get_row_message(await upload_report(slack, [2]), 2)
    await slack.click(row, "agree")
    for reference in ("the second item", WRONG_ANSWER):
        await slack.click(row, "fix_reference")
        await slack.submit(another=reference)
    assert has_message(row["text"], "review.by_people", verdict="CORRECT")
    assert shows_message(row, "review.agrees", verdict=get_text("review.incorrect"))
    assert f"item 2 / the second item / {WRONG_ANSWER}" in get_visible_text(row)


@pytest.mark.slow
async def test_a_review_does_not_carry_over_to_another_question_about_the_answer(endpoint, slack):
    endpoint.script = lambda call: build_verdict_json("N")

    async def get_flagged_row(evaluator, retrieved):
        data = as_csv([("Q?", "An answer", retrieved)], ("question", "prediction", "retrieved"))
        messages = await slack.upload(data, text=f"@Gradebot suite=s -e {evaluator}")
        return next((reply for reply in messages if has_message(reply["text"], "row.number", row=1)), None)

    for evaluator in ("criteria:criteria=conciseness", "faithfulness"):
        await slack.click(await get_flagged_row(evaluator, "a page"), "actually_correct")
    assert await get_flagged_row("criteria:criteria=conciseness", "another page") is None
    assert await get_flagged_row("criteria:criteria=depth", "a page")
    assert await get_flagged_row("faithfulness", "another page")


@pytest.mark.parametrize(
    ("question", "intent"),
    [
        ("don't regrade 5, just tell me why", "why"),
        ("why is 2 wrong when it says the same?", "why"),
        ("regrade 5 and say why", "regrade"),
        ("再採点しないで、理由を教えて", "why"),
        ("请重新评分第5行", "regrade"),
    ],
)
def test_the_first_intent_in_a_question_wins(question, intent):
    assert parse_question(question).intent == intent


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("12 looks right to me", [12]),
        ("see row 7 and #9, and 12.", [7, 9, 12]),
        ("１２行目は正しいです", [12]),
        ("第12行没问题", [12]),
        ("为什么12错了？", [12]),
        ("refunds take 12 days, cost $12 or 12.50 and rose 12%", []),
        ("返品は12日以内、run 12 と v12 で", []),
        ("実行 12 はなぜ？ 运行 12 呢", []),
        ("at 12:30 on 2026-12-12, 7 people", []),
        ("PR #9 broke row 7", [7]),
        ("see issues #9 and #12, ticket 12, shop/bot#12 and sprint #9", []),
        ("チケット＃９とプルリク12、工单 #12，银行 9 点开门", []),
        ("it dropped from 14 to 12", []),
        ("honestly 12 is fine", [12]),
    ],
)
def test_a_thread_message_refers_to_the_rows_that_it_names(text, rows):
    assert find_referenced_rows(text, {12}) == rows


async def test_replies_are_kept_follow_edits_and_reach_the_html_report(slack):
    report = await upload_report(slack, [2, 5])
    for text in ("5 is a <b>typo</b>", "lunch?", "forget this"):
        assert await slack.type(text, thread_ts=report["ts"]) == []
    typo, lunch, deleted_reply = slack.get_thread(report)[-3:]
    event = {"type": "event_callback", "team_id": "TSANDBOX", "event_id": "Ev1", "event": dict(deleted_reply)}
    await slack.collect_replies(slack.you.edit(MAIN_CHANNEL, lunch["ts"], "row 2 too"))
    await slack.collect_replies(slack.you.edit(MAIN_CHANNEL, deleted_reply["ts"], None))
    await slack.collect_replies(slack.sandbox.socket.deliver("events_api", event, 1))
    bot_mention = {**typo, "type": "app_mention", "ts": "9.9", "text": "<@UGRADEBOT> beep", "bot_id": "BOTHER"}
    assert (
        await slack.collect_replies(slack.sandbox.socket.deliver("events_api", {**event, "event": bot_mention})) == []
    )
    await slack.click(slack.get_row_message(report, 2), "comment")
    assert shows_message((await slack.submit(text="The policy changed."))[0], "review.comment", row=2)

    page = slack.get_file_contents((await slack.click(report, "full_report"))[0]).decode()
    rows = page.split("<article")[1:]
    assert "5 is a &lt;b&gt;typo&lt;/b&gt;" in rows[4]
    assert all(text in rows[1] for text in ("row 2 too", "The policy changed."))
    assert not any(text in page for text in ("lunch", "forget this", "beep"))


async def test_with_no_model_it_answers_the_common_questions_from_stored_data(slack, gradebot):
    await submit_suite_runs(gradebot, (), ())
    await submit_suite_runs(gradebot, range(1, 7), arguments=["--label", "v7"])
    report = await upload_report(slack, range(1, 7))
    explanation = await ask_in_thread(slack, report, "why is 4 wrong?")
    assert explanation.startswith(format_row_title(4, "INCORRECT (qa"))
    assert has_message(explanation.splitlines()[0], "builtin.declines")
    history_reply = await ask_in_thread(slack, report, "when did this start failing?")
    assert has_message(history_reply, "discussion.began_failing", row=4, run=3)
    assert "v7" in history_reply
    assert "“item 4”" in history_reply
    assert "✅✅❌❌" in history_reply
    common_cause_reply = await ask_in_thread(slack, report, "これらの失敗の共通点は？")
    assert has_message(
        common_cause_reply, "discussion.failures.gather", failed=6, failures=6, column="topic", value="returns"
    )
    assert has_message(common_cause_reply, "discussion.failures.same_answer", count=6)
    assert format_row_title(4, "INCORRECT") in await ask_in_thread(
        slack, report, "why 4?\nReference: item 4\nAnswer: something else"
    )
    assert has_message(await ask_in_thread(slack, report, "why is row 99 wrong?"), "error.no_row", row=99)
    assert has_message(await ask_in_thread(slack, report, "mark 4 as correct"), "discussion.abilities")
    assert slack.get_row_message(report, 4)["text"] == f"❌ {format_row_title(4, 'INCORRECT')}"


async def test_a_model_answers_from_the_record_and_a_regrade_changes_no_verdict(endpoint, slack):
    report = await upload_report(slack, [2, 5])
    await slack.type("I think 5 is fine", thread_ts=report["ts"])
    endpoint.script = lambda call: "It names <!channel> another item."
    assert await ask_in_thread(slack, report, "is 5 really wrong?") == "It names <!channel> another item."
    material = endpoint.calls[-1].material
    assert (material["rows"][0]["Answer"], material["thread"][0]["said"]) == (WRONG_ANSWER, "I think 5 is fine")
    assert [row["row"] for row in material["other_flagged_rows"]] == [2]
    endpoint.script = lambda call: build_verdict_json("CORRECT")
    assert has_message(
        await ask_in_thread(slack, report, "regrade 5"), "discussion.regraded", row=5, run=2, verdict="CORRECT"
    )
    assert slack.get_row_message(report, 5)["text"] == f"❌ {format_row_title(5, 'INCORRECT')}"
    endpoint.script = lambda call: build_error_response(401)
    fallback_reply = await ask_in_thread(slack, report, "why 2?")
    assert format_row_title(2, "INCORRECT") in fallback_reply
    assert has_message(fallback_reply, "model.key")


@pytest.mark.slow
async def test_spot_checks_are_blind_add_up_and_alone_correct_the_rate(clock, slack, gradebot):
    def build_csv(day):
        # The judge fails a fifth of the answers, and people will accept them all.
        return as_csv(
            [(f"Q{n}?", f"item {n}", f"item {n}" if n % 5 else WRONG_ANSWER + "." * day) for n in range(1, 501)]
        )

    await slack.upload(build_csv(0), "faq.csv", "@Gradebot suite=faq")
    await slack.type("/gradebot schedule")
    await slack.submit(days="daily")
    for day in range(1, 8):
        await slack.upload(build_csv(day), "faq.csv", "@Gradebot suite=faq")
        (report,) = await clock(f"2027-01-0{day}T09:00Z", slack)
        assert day > 5 or not shows_message(report, "agreement.corrected")
        for check in [reply for reply in slack.get_thread(report) if has_message(reply["text"], "review.spot_check")]:
            assert "CORRECT" not in get_visible_text(check)
            await slack.click(check, "spot_correct")
            assert "CORRECT" in check["text"]
    assert shows_message(report, "agreement.corrected", value="100%", count=7)

    before = (await asyncio.to_thread(gradebot, "judge", "faq", "--json"))["corrected"]
    await slack.click((await slack.type("/gradebot show 1 5"))[0], "agree")
    assert (await asyncio.to_thread(gradebot, "judge", "faq", "--json"))["corrected"] == before
    assert before["judged"] == 0.8


async def test_trying_examples_asks_before_many_paid_calls(endpoint, slack):
    report = await upload_report(slack, range(1, 6))
    for number in range(1, 6):
        await slack.click(slack.get_row_message(report, number), "actually_correct" if number < 5 else "agree")
    await slack.click((await slack.type("/gradebot show 1 9"))[0], "agree")
    slack.bot.services.settings = slack.bot.services.settings.model_copy(update={"confirm_above": 0})
    call_count = len(endpoint.calls)
    (trial,) = await slack.click((await slack.type("/gradebot judge faq"))[0], "try_examples")
    assert shows_message(trial, "run.confirm_several", calls=4)
    assert len(endpoint.calls) == call_count
    await slack.click(trial, "approve")
    assert shows_message(trial, "learning.after")
    assert len(endpoint.calls) == call_count + 4


@pytest.mark.slow
async def test_the_judge_is_measured_exported_given_examples_and_versioned(endpoint, slack, gradebot):
    endpoint.script = lambda call: build_verdict_json("CORRECT") if "reviewed_examples" in call.material else None
    report = await upload_report(slack, range(1, 6))
    assert shows_message((await slack.type("/gradebot judge faq"))[0], "agreement.none")
    for number in range(1, 5):
        await slack.click(slack.get_row_message(report, number), "actually_correct")
    await slack.click(slack.get_row_message(report, 4), "add_reason")
    await slack.submit(text="Any item will do.")
    await slack.click(slack.get_row_message(report, 5), "agree")
    (agreement_message,) = await slack.type("/gradebot judge faq")
    assert shows_message((await slack.click(agreement_message, "try_examples"))[0], "learning.too_few")
    await slack.click((await slack.type("/gradebot show 1 9"))[0], "agree")
    (agreement_message,) = await slack.type("/gradebot judge faq")
    assert shows_message(agreement_message, "agreement.team", value="33.3%", rows=6)
    assert shows_message(agreement_message, "agreement.passes", wrong=0, count=1)
    assert shows_message(agreement_message, "agreement.failures", wrong=4, count=5)

    Path("reviews.csv").write_bytes(
        slack.get_file_contents((await slack.click(agreement_message, "export_reviews"))[0])
    )
    agreement = (await asyncio.to_thread(gradebot, "calibrate", "reviews.csv", "--json"))["agreement"]
    assert (agreement["rows"], agreement["wrong_failures"]) == (6, 4)

    (trial,) = await slack.click(agreement_message, "try_examples")
    prompts_with_examples = [call.material for call in endpoint.calls if "reviewed_examples" in call.material]
    assert [(example["question"], example["reason"]) for example in prompts_with_examples[0]["reviewed_examples"]] == [
        ("Question 4?", "Any item will do."),
        ("Question 1?", None),
    ]
    assert sorted(prompt["question"] for prompt in prompts_with_examples) == [f"Question {n}?" for n in (2, 3, 5, 9)]
    before = get_text("learning.figures", value="50.0%", low="15.0%", high="85.0%", wrong_passes=0, wrong_failures=2)
    after = get_text("learning.figures", value="75.0%", low="30.1%", high="95.4%", wrong_passes=1, wrong_failures=0)
    assert get_text("learning.before") + before in get_visible_text(trial)
    assert get_text("learning.after") + after in get_visible_text(trial)
    assert has_message((await upload_report(slack, range(1, 6)))["text"], "headline.unchanged")
    await slack.click(trial, "adopt_examples")
    # The review that confirms row 5 as incorrect overrides the new judge.
    assert has_message(
        (await upload_report(slack, range(1, 6)))["text"], "headline.other_judge", rate=format_pass_rate("96.7%")
    )
    await slack.click((await slack.type("/gradebot judge"))[0], "drop_examples")
    assert has_message((await upload_report(slack, range(1, 6)))["text"], "headline.unchanged")


async def test_each_check_of_a_row_can_be_reviewed_and_a_review_follows_its_check(slack, gradebot):
    await submit_suite_runs(gradebot, [2], arguments=("-e", "qa", "-e", "exact_match:ignore_case=True"))
    row = slack.get_row_message((await slack.type("/gradebot report"))[0], 2)
    block_index = max(index for index, block in enumerate(row["blocks"]) if block["type"] == "actions")
    await slack.collect_replies(slack.you.click(row["channel"], row["ts"], block_index, "actually_correct", {}))
    assert shows_message(row, "review.by_people", verdict="CORRECT")

    equivalent_spec = "exact_match:ignore_case=true"
    await submit_suite_runs(gradebot, [2], arguments=("-e", "exact_match", "-e", equivalent_spec))
    await asyncio.to_thread(gradebot, "show", 2, "-o", "out.jsonl")
    assert [(line["row"], line["evaluator"]) for line in read_jsonl(Path("out.jsonl")) if line["review"]] == [
        (2, equivalent_spec)
    ]


async def test_a_fixed_reference_starts_from_the_suites_cases_and_not_from_a_file_of_the_same_name(
    target, slack, gradebot
):
    set_wrong_rows([2, 3])
    report, *_ = await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app")
    for row in (2, 3):
        await slack.upload(build_answers_csv(count=4), "faq.csv")
        await slack.click(slack.get_row_message(report, row), "fix_reference")
        await slack.submit(another=WRONG_ANSWER)
    await slack.upload(build_answers_csv(count=4), "faq.csv")
    next_run = await asyncio.to_thread(gradebot, "report", "faq", "--run", "--json")
    assert (next_run["rows"], next_run["evaluators"]["qa"]["failed"]) == (30, 0)
