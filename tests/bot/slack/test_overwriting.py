"""Overwriting a dataset in Slack needs confirmation, and every save can be undone."""

import asyncio
import os
from pathlib import Path

import pytest

from bot.operations.runtime.context import Context
from bot.operations.runtime.services import open_services
from bot.operations.suites import suites
from bot.sandbox.workspace import MAIN_CHANNEL, Channel
from bot.server.process import serve_socket_mode
from evaluators import evaluate
from storage import datasets
from tests.bot.slack.test_generate import PRODUCTS, get_first_option
from tests.bot.slack.test_saving import TWO_CASES, download_references, generate_products
from tests.support.messages import has_message
from tests.support.slack import (
    SlackDriver,
    build_sandbox_settings,
    get_button_ids,
    get_visible_text,
    shows_message,
    wait_until,
)
from tests.support.suites import WRONG_ANSWER, build_answers_csv, set_wrong_rows

OTHER_CHANNEL, COLLEAGUE = "COTHER", "UOTHER"


async def get_suite(slack, name="nightly"):
    return await suites.find_suite(Context.for_operator(slack.bot.services), name)


async def get_suite_cases(slack, name="nightly"):
    version = await suites.load_suite_version(Context.for_operator(slack.bot.services), await get_suite(slack, name))
    return await slack.bot.services.store.read(datasets.list_cases, version.id, 0, -1)


async def submit_as_colleague(slack, **values):
    assert await slack.sandbox.act_as(COLLEAGUE).submit_form(values) == {}
    await slack.wait_until_idle()


async def save_pairs(slack, summary, choice=None):
    await slack.click(summary, "save_pairs")
    (message,) = await slack.submit(dataset=get_first_option(slack.form, "dataset"))
    if choice:
        await slack.click(message, choice)
    return message


@pytest.mark.parametrize("options", [{}, {"trial": ["yes"], "save_as": "faq"}])
async def test_an_upload_in_another_suite_asks_before_it_replaces_the_dataset(slack, options):
    await slack.upload(build_answers_csv(count=24), "faq.csv", "@Gradebot suite=nightly")
    await slack.type("/evaluate")
    *_, confirmation = await slack.submit(
        file=[slack.add_file(build_answers_csv(count=2), "faq.csv")], suite="scratch", **options
    )
    assert len(await get_suite_cases(slack)) == len(await download_references(slack, "faq")) == 24
    assert shows_message(confirmation, "saving.counts", removed=22)
    assert "nightly" in get_visible_text(confirmation)
    await slack.click(confirmation, "save_replace")
    assert len(await get_suite_cases(slack)) == 2

    await asyncio.gather(slack.start_click(confirmation, "undo_save"), slack.start_click(confirmation, "undo_save"))
    await slack.wait_until_idle()
    assert len(await get_suite_cases(slack)) == len(await download_references(slack, "faq")) == 24
    assert sum(shows_message(message, "undo.by_person", name="faq") for message in slack.bot_messages) == 1
    assert "undo_save" not in get_button_ids(confirmation)


async def test_a_new_suite_uses_its_file_under_the_name_that_is_chosen(slack):
    await slack.upload(build_answers_csv(count=24), "faq.csv", "@Gradebot suite=nightly")
    *_, confirmation = await slack.upload(build_answers_csv(count=2), "faq.csv", "@Gradebot suite=scratch")
    await slack.click(confirmation, "save_elsewhere")
    await slack.submit(name="small")
    version = await suites.load_suite_version(
        Context.for_operator(slack.bot.services), await get_suite(slack, "scratch")
    )
    assert (version.name, version.case_count, len(await get_suite_cases(slack))) == ("small", 2, 24)


async def test_a_suites_own_upload_asks_only_before_it_removes_cases(target, slack):
    await slack.upload(build_answers_csv(count=4), "faq.csv", "@Gradebot suite=nightly")
    *_, confirmation = await slack.upload(build_answers_csv(count=2), "faq.csv", "@Gradebot suite=nightly target=app")
    await slack.click(confirmation, "save_nothing")
    assert len(await get_suite_cases(slack)) == 4
    *_, saved = await slack.upload(build_answers_csv(count=6), "faq.csv", "@Gradebot suite=nightly")
    assert len(await get_suite_cases(slack)) == 6
    await slack.click(saved, "undo_save", user=COLLEAGUE)
    assert len(await get_suite_cases(slack)) == 4


async def test_another_channel_cannot_undo_a_save(slack):
    slack.workspace.channels[OTHER_CHANNEL] = Channel("other")
    await slack.upload(build_answers_csv(count=4), "faq.csv")
    *_, saved = await slack.upload(build_answers_csv(count=6), "faq.csv")
    copy = slack.workspace.add_message(OTHER_CHANNEL, saved["user"], text="copy", blocks=saved["blocks"])
    assert shows_message((await slack.click(copy, "undo_save", user=COLLEAGUE))[0], "review.not_our_dataset")
    assert len(await download_references(slack, "faq")) == 6


async def test_pairs_can_be_saved_again_after_their_new_dataset_is_undone(slack):
    summary, _ = await slack.upload(PRODUCTS, "products.md", "@Gradebot generate 8 pairs")
    await slack.click(summary, "save_pairs")
    (saved,) = await slack.submit(name="typo")
    await slack.click(saved, "undo_save")
    await slack.click(summary, "save_pairs")
    await slack.submit()
    assert len(await download_references(slack, "products")) == 8
    assert "typo" not in get_visible_text((await slack.type("/gradebot datasets"))[0])


async def test_generating_again_repeats_a_persons_edits_and_drops(slack):
    summary, page = await generate_products(slack)
    original_questions = set(await download_references(slack, "products"))
    await slack.click(page, "drop_pair")
    second_edit_index = [index for index, block in enumerate(page["blocks"]) if block["type"] == "actions"][1]
    await slack.collect_replies(slack.you.click(page["channel"], page["ts"], second_edit_index, "edit_pair", {}))
    await slack.submit(question="Reworded?", reference="Corrected")
    await save_pairs(slack, summary, "save_merge")
    expected = await download_references(slack, "products")
    assert (len(original_questions & expected.keys()), expected["Reworded?"]) == (6, "Corrected")

    for _ in range(2):
        summary, *_ = await slack.upload(PRODUCTS, "products.md", "@Gradebot generate 8 pairs")
        assert shows_message(await save_pairs(slack, summary), "saving.unchanged")
    assert await download_references(slack, "products") == expected

    (page,) = await slack.click(summary, "review_pairs")
    await slack.click(page, "keep_pair")
    await save_pairs(slack, summary)
    summary, *_ = await slack.upload(PRODUCTS, "products.md", "@Gradebot generate 8 pairs")
    assert shows_message(summary, "generate.counts", kept=8)


async def test_two_people_editing_one_pair_lose_no_edit(slack):
    summary, page = await generate_products(slack)
    (colleagues_page,) = await slack.click(summary, "review_pairs", user=COLLEAGUE)

    async def open_both_forms():
        await slack.click(page, "edit_pair")
        await slack.click(colleagues_page, "edit_pair", user=COLLEAGUE)

    await open_both_forms()
    await submit_as_colleague(slack, question="Their question?")
    await slack.submit(reference="My reference")
    assert "Their question?\nMy reference" in get_visible_text(summary)

    await open_both_forms()
    await submit_as_colleague(slack, question="Their second question?", reference="Their reference")
    await slack.submit(reference="My second reference")
    assert shows_message(slack.form, "edit.conflict", theirs="Their reference")
    assert "Their second question?\nTheir reference" in get_visible_text(summary)
    await slack.submit()
    assert "Their second question?\nMy second reference" in get_visible_text(summary)


async def test_a_fixed_reference_names_every_suite_and_can_be_undone(slack):
    await slack.upload(build_answers_csv([2], count=4), "faq.csv", "@Gradebot suite=weekly")
    report, *_ = await slack.upload(build_answers_csv([2], count=4), "faq.csv", "@Gradebot suite=nightly")
    row, headline = slack.get_row_message(report, 2), report["text"]
    await slack.click(row, "fix_reference")
    assert "nightly, weekly" in get_visible_text(slack.form)
    (outcome,) = await slack.submit(another=WRONG_ANSWER)
    assert "nightly, weekly" in get_visible_text(outcome)
    assert report["text"] != headline
    await slack.click(outcome, "undo_save", user=COLLEAGUE)
    for name in ("nightly", "weekly"):
        assert (await get_suite_cases(slack, name))[1].references == ("item 2",)
    assert report["text"] == headline
    assert not shows_message(row, "review.fixed")


async def test_a_fix_and_a_retirement_survive_a_colleagues_upload(slack, gradebot):
    data = build_answers_csv([2, 3], count=4)
    report, *_ = await slack.upload(data, "faq.csv", "@Gradebot suite=nightly")
    for row_number, values in ((2, {"another": WRONG_ANSWER}), (3, {"retire": ["yes"]})):
        await slack.click(slack.get_row_message(report, row_number), "fix_reference")
        await slack.submit(**values)
    expected = await get_suite_cases(slack)
    report, *_ = await slack.upload(data, "faq.csv", "@Gradebot suite=nightly", user=COLLEAGUE)
    assert await get_suite_cases(slack) == expected
    assert shows_message(report, "saving.changes_kept", count=2)
    run = await asyncio.to_thread(gradebot, "report", "nightly", "--json")
    assert (run["rows"], run["evaluators"]["qa"]["passed"]) == (3, 3)


@pytest.mark.parametrize(("choice", "case_count"), [("save_replace", 4), ("save_merge", 5)])
async def test_consent_to_remove_cases_keeps_edits_and_additions(slack, gradebot, choice, case_count):
    report, *_ = await slack.upload(build_answers_csv([2], count=4), "faq.csv", "@Gradebot suite=nightly")
    await slack.click(slack.get_row_message(report, 2), "fix_reference")
    await slack.submit(another=WRONG_ANSWER)
    Path("more.csv").write_text("question,reference\nNew?,Yes\n")
    await asyncio.to_thread(
        gradebot, "datasets", "add", "more.csv", "--save-as", "faq", "--append", "--channel", MAIN_CHANNEL
    )
    shorter_file = build_answers_csv([2], count=3).replace(b"item 1", b"new")
    *_, confirmation = await slack.upload(shorter_file, "faq.csv", "@Gradebot suite=nightly")
    await slack.click(confirmation, choice)
    cases = await get_suite_cases(slack)
    assert (len(cases), cases[0].references, cases[-1].question) == (case_count, ("new",), "New?")
    assert WRONG_ANSWER in cases[1].references
    await slack.upload(shorter_file, "faq.csv", "@Gradebot suite=nightly")
    assert await get_suite_cases(slack) == cases


async def test_undoing_a_retirement_makes_the_case_must_pass_again(slack, gradebot):
    report, *_ = await slack.upload(build_answers_csv([2], count=4), "faq.csv", "@Gradebot suite=nightly")
    await asyncio.to_thread(gradebot, "suite", "nightly", "--must-pass", "2")
    rules, cases = (await get_suite(slack)).rules, await get_suite_cases(slack)
    await slack.click(slack.get_row_message(report, 2), "fix_reference")
    (outcome,) = await slack.submit(retire=["yes"])
    assert (await get_suite(slack)).rules.must_pass == []
    await slack.click(outcome, "undo_save")
    assert ((await get_suite(slack)).rules, await get_suite_cases(slack)) == (rules, cases)


async def test_a_fix_does_not_overwrite_one_made_since_its_form_was_opened(slack):
    report, *_ = await slack.upload(build_answers_csv([2], count=4), "faq.csv", "@Gradebot suite=nightly")
    for user in (None, COLLEAGUE):
        await slack.click(slack.get_row_message(report, 2), "fix_reference", user=user)
    await submit_as_colleague(slack, **{"reference.0": "theirs"})
    assert has_message(
        (await slack.you.submit_form({"reference.0": "mine"}))["another"], "edit.case_changed", reference="theirs"
    )
    assert (await get_suite_cases(slack))[1].references == ("theirs",)


async def test_two_people_editing_a_suites_rules_lose_no_edit(slack):
    await slack.upload(build_answers_csv(count=4), "faq.csv", "@Gradebot suite=nightly")
    (listing,) = await slack.type("/gradebot suites")
    for user in (None, COLLEAGUE):
        await slack.click(listing, "edit_rules", user=user)
    await submit_as_colleague(slack, floor="80%")
    await slack.submit(by="topic")
    rules = (await get_suite(slack)).rules
    assert (rules.floor, rules.by) == (0.8, "topic")


@pytest.mark.slow
async def test_a_shared_suite_can_be_read_and_reviewed_but_not_changed(target, slack):
    slack.workspace.channels[OTHER_CHANNEL] = Channel("other")
    for wrong_rows in ((), range(1, 14)):
        set_wrong_rows(wrong_rows)
        await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=nightly target=app")
    await slack.type("/gradebot share suite nightly #other")
    suite = await get_suite(slack)
    report, *_ = await slack.type("/gradebot report nightly", OTHER_CHANNEL, COLLEAGUE)
    (listing,) = await slack.type("/gradebot suites", OTHER_CHANNEL, COLLEAGUE)
    row = slack.get_row_message(report, 1)
    for message, action in (
        (listing, "edit_rules"),
        (report, "accept_baseline"),
        (row, "fix_reference"),
        (row, "rule_from_row"),
    ):
        (refusal,) = await slack.click(message, action, user=COLLEAGUE)
        assert shows_message(refusal, "error.suite_read_only"), action
    (refusal,) = await slack.upload(
        build_answers_csv(), "faq.csv", "@Gradebot suite=nightly", channel=OTHER_CHANNEL, user=COLLEAGUE
    )
    assert shows_message(refusal, "error.suite_read_only")
    await slack.click(row, "actually_correct", user=COLLEAGUE)
    assert has_message(row["text"], "review.by_people", verdict="CORRECT")
    assert await get_suite(slack) == suite

    await slack.click(listing, "edit_rules")
    await slack.submit(suite_target="docs")
    assert (await get_suite(slack)).definition.target == "docs"


async def test_an_undo_in_slack_keeps_a_colleagues_later_save(slack):
    await slack.upload(build_answers_csv(count=4), "faq.csv")
    (saved,) = await slack.upload(TWO_CASES, "faq.csv")
    await slack.click(saved, "save_replace")
    (grade_reply,) = await slack.type("/grade Open on Sunday? | No | No", user=COLLEAGUE)
    await slack.click(grade_reply, "add_to_dataset", user=COLLEAGUE)
    await submit_as_colleague(slack, dataset=get_first_option(slack.workspace.views[COLLEAGUE], "dataset"))
    await slack.click(saved, "undo_save")
    assert list(await download_references(slack, "faq")) == [
        *(f"Question {n}?" for n in range(1, 5)),
        "Open on Sunday?",
    ]


async def test_a_new_suite_whose_file_was_not_saved_can_run_and_take_a_later_file(target, slack, gradebot):
    await slack.upload(build_answers_csv(count=24), "faq.csv", "@Gradebot suite=nightly")
    *_, confirmation = await slack.upload(build_answers_csv(count=2), "faq.csv", "@Gradebot suite=scratch target=app")
    await slack.click(confirmation, "save_nothing")
    assert (await asyncio.to_thread(gradebot, "report", "scratch", "--run", "--json"))["rows"] == 2
    assert "None" not in await asyncio.to_thread(gradebot, "suite", "scratch")
    await slack.upload(build_answers_csv(count=3), "small.csv", "@Gradebot suite=scratch")
    assert [len(await get_suite_cases(slack, name)) for name in ("nightly", "scratch")] == [24, 3]


async def test_a_server_refuses_another_suites_dataset_until_the_flag_is_passed(sandbox, gradebot, port):
    os.environ["GRADEBOT_API_TOKEN"] = "a-made-up-token"
    Path("faq.csv").write_bytes(build_answers_csv(count=2))
    command = (
        "evaluate",
        "faq.csv",
        "--suite",
        "scratch",
        "--channel",
        MAIN_CHANNEL,
        "--server",
        f"http://127.0.0.1:{port}",
    )
    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)) as bot,
    ):
        await wait_until(lambda: sandbox.socket.sockets)
        slack = SlackDriver(sandbox, bot)
        await slack.upload(build_answers_csv(count=24), "faq.csv", "@Gradebot suite=nightly")
        assert "--replace" in await asyncio.to_thread(gradebot, *command, status=2)
        *_, saved = await slack.collect_replies(asyncio.to_thread(gradebot, *command, "--replace"))
        assert len(await get_suite_cases(slack)) == 2
        await slack.click(saved, "undo_save")
        assert len(await get_suite_cases(slack)) == 24


async def test_a_sent_run_keeps_its_own_cases_and_the_suite_keeps_its_edits(sandbox, gradebot, port):
    os.environ["GRADEBOT_API_TOKEN"] = "a-made-up-token"
    Path("faq.csv").write_bytes(build_answers_csv([1], count=3))
    run = await asyncio.to_thread(evaluate, "faq.csv")
    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)) as bot,
    ):
        await wait_until(lambda: sandbox.socket.sockets)
        slack = SlackDriver(sandbox, bot)

        async def send_run():
            return await slack.collect_replies(
                asyncio.to_thread(run.send, f"http://127.0.0.1:{port}", "nightly", channel=MAIN_CHANNEL)
            )

        report, *_ = await send_run()
        await slack.click(slack.get_row_message(report, 1), "fix_reference")
        await slack.submit(retire=["yes"])
        await send_run()
        assert [case.question for case in await get_suite_cases(slack)] == ["Question 2?", "Question 3?"]
        summary = await asyncio.to_thread(gradebot, "report", "nightly", "--json")
        assert (summary["rows"], summary["evaluators"]["qa"]["passed"]) == (3, 2)
