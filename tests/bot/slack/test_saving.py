"""Changes to a dataset are previewed and confirmed."""

import asyncio
from pathlib import Path

from bot.sandbox.workspace import Channel
from tests.bot.slack.test_generate import PRODUCTS, get_first_option
from tests.support.data import as_csv, from_csv
from tests.support.messages import Prefix, get_text, has_message
from tests.support.slack import get_button_ids, get_visible_text, run_bot, shows_message
from tests.support.suites import build_answers_csv, define_target

TWO_CASES = as_csv([("Who are we?", "A shop"), ("Where are we?", "Osaka")], ("question", "reference"))


def format_merge_preview(case_count, **counts):
    cases = get_text("datasets.cases", count=case_count)
    outcome = get_text("saving.outcome", counts=get_text("saving.counts", **counts), cases=cases)
    return f"{get_text('button.save_merge')}: {outcome}"


async def download_references(slack, name):
    (file,) = await slack.type(f"/gradebot download {name}")
    return {row["question"]: row["reference"] for row in from_csv(slack.get_file_contents(file))}


async def generate_products(slack):
    """Save eight generated pairs as `products`, and return their summary and review page."""
    summary, _ = await slack.upload(PRODUCTS, "products.md", "@Gradebot generate 8 pairs")
    await slack.click(summary, "save_pairs")
    await slack.submit()
    return summary, (await slack.click(summary, "review_pairs"))[0]


async def test_pairs_that_are_saved_again_bring_their_edits_and_drops(slack):
    summary, page = await generate_products(slack)
    first, *rest = await download_references(slack, "products")
    await slack.click(page, "edit_pair")
    await slack.submit(question="What is new?", reference="This")
    await slack.click(summary, "save_pairs")
    (confirmation,) = await slack.submit()
    assert format_merge_preview(8, added=1, changed=0, removed=1) in get_visible_text(confirmation)
    assert f"− {first}" in get_visible_text(confirmation)
    await slack.click(confirmation, "save_merge")
    assert sorted(await download_references(slack, "products")) == sorted(["What is new?", *rest])

    await slack.click(page, "drop_pair")
    assert shows_message(summary, "generate.counts", kept=7, dropped=1)
    assert "What is new?" not in get_visible_text(summary)
    await slack.click(summary, "save_pairs")
    (confirmation,) = await slack.submit(dataset=get_first_option(slack.form, "dataset"))
    await slack.click(confirmation, "save_merge")
    assert shows_message(
        confirmation,
        "saving.saved",
        name="products",
        version=3,
        cases=get_text("datasets.cases", count=7),
        counts=get_text("saving.counts", added=0, changed=0, removed=1),
        before=2,
    )
    assert list(await download_references(slack, "products")) == rest


async def test_a_corrected_graded_answer_changes_its_case(slack):
    for reference in ("Kyoto", "Osaka"):
        (grade_reply,) = await slack.type(f"/grade Where are we? | {reference} | Osaka")
        await slack.click(grade_reply, "add_to_dataset")
        (message,) = await slack.submit(name="shop")
    assert f"{get_text('field.reference')}: Kyoto → Osaka" in get_visible_text(message)
    assert await download_references(slack, "shop") == {"Where are we?": "Kyoto"}
    await asyncio.gather(slack.start_click(message, "save_merge"), slack.start_click(message, "save_merge"))
    await slack.wait_until_idle()
    assert shows_message(message, "saving.saved", name="shop", version=2)
    assert await download_references(slack, "shop") == {"Where are we?": "Osaka"}


async def test_an_upload_under_a_datasets_name_offers_merge_replace_or_another_name(slack):
    await generate_products(slack)
    await slack.type("/evaluate")
    await slack.submit(dataset=get_first_option(slack.form, "dataset"), target="docs", suite="nightly")
    (confirmation,) = await slack.upload(TWO_CASES, "products.csv")
    assert format_merge_preview(10, added=2, changed=0, removed=0) in get_visible_text(confirmation)
    assert (
        f"{get_text('button.save_replace')}: {get_text('saving.counts', added=2, changed=0, removed=8)}"
        in get_visible_text(confirmation)
    )
    assert "nightly" in get_visible_text(confirmation)
    assert len(await download_references(slack, "products")) == 8
    await slack.click(confirmation, "save_elsewhere")
    await slack.submit(name="ours")
    assert shows_message(
        confirmation, "saving.created", name="ours", version=1, cases=get_text("datasets.cases", count=2)
    )

    (confirmation,) = await slack.upload(TWO_CASES, "products.csv")
    await slack.click(confirmation, "save_nothing")
    assert (get_button_ids(confirmation), len(await download_references(slack, "products"))) == ([], 8)

    (confirmation,) = await slack.upload(TWO_CASES, "products.csv")
    await slack.click(confirmation, "save_merge")
    assert shows_message(confirmation, "saving.followed", suites="nightly")
    assert len(await download_references(slack, "products")) == 10


async def test_a_choice_holds_only_for_the_changes_that_were_shown(slack):
    await generate_products(slack)
    (stale_confirmation,), (other_confirmation,) = [await slack.upload(TWO_CASES, "products.csv") for _ in range(2)]
    await slack.click(other_confirmation, "save_merge", user="UOTHER")
    await slack.click(stale_confirmation, "save_replace")
    assert shows_message(stale_confirmation, "saving.changed_meanwhile")
    assert len(await download_references(slack, "products")) == 10
    await slack.click(stale_confirmation, "save_replace")
    assert len(await download_references(slack, "products")) == 2


async def test_a_graded_file_overwrites_a_dataset_only_after_confirmation(slack):
    await slack.upload(build_answers_csv(count=8), "faq.csv")
    summary, *thread = await slack.upload(build_answers_csv([1], count=2), "faq.csv")
    assert shows_message(summary, "saving.see_thread", name="faq")
    assert (
        f"{get_text('button.save_replace')}: {get_text('saving.counts', added=0, changed=0, removed=6)}"
        in get_visible_text(thread[-1])
    )
    assert len(await download_references(slack, "faq")) == 8
    await slack.click(thread[-1], "save_replace")
    assert shows_message(summary, "summary.dataset", name="faq", version=2)
    assert not any(shows_message(summary, code) for code in ("saving.not_saved", "saving.see_thread"))
    assert "fix_reference" in get_button_ids(thread[0])
    next_summary, *_ = await slack.upload(build_answers_csv(count=3), "faq.csv")
    assert shows_message(
        next_summary, "saving.new_version", counts=get_text("saving.counts", added=1, changed=0, removed=0)
    )


async def test_merging_into_an_existing_name_needs_confirmation(slack):
    await generate_products(slack)
    (grade_reply,) = await slack.type("/grade Who are we? | A shop | A shop")
    await slack.click(grade_reply, "add_to_dataset")
    assert has_message(
        (await slack.you.submit_form({"name": "new", "dataset": get_first_option(slack.form, "dataset")}))["name"],
        "form.name_or_dataset",
    )
    (confirmation,) = await slack.submit(name="products", dataset="")
    assert shows_message(confirmation, "saving.question", name="products")
    assert len(await download_references(slack, "products")) == 8


async def test_an_edit_cannot_blank_repeat_or_revive_a_pair(slack):
    summary, page = await generate_products(slack)
    first, second, *_ = await download_references(slack, "products")
    await slack.click(page, "edit_pair")
    assert has_message((await slack.you.submit_form({"question": "　 "}))["question"], "generate.blank")
    assert has_message((await slack.you.submit_form({"question": second.upper()}))["question"], "generate.duplicate")
    await slack.submit(question=first)
    await slack.click(page, "drop_pair")
    await slack.click(page, "edit_pair")
    await slack.submit(question=second)
    assert shows_message(page, "generate.page", kept=7)
    assert shows_message((await slack.click(page, "keep_pair"))[0], "generate.duplicate")
    await slack.click(page, "edit_pair")
    await slack.submit(question="Is it back?", keep=["yes"])
    assert shows_message(summary, "generate.counts", kept=8)


async def test_arguments_are_parsed_strictly_and_a_confirmation_names_the_item(slack):
    await slack.upload(build_answers_csv(count=3), "unclear2.csv")
    await slack.type("/grade Capital of Peru? | Lima | Lima")
    (confirmation,) = await slack.type("/gradebot delete unclear2")
    assert get_button_ids(confirmation) == ["delete_dataset"]
    assert shows_message(confirmation, "datasets.deletion", name="unclear2")
    for command in (
        "delete other2",
        "delete 1 2",
        "cancel v2",
        "show faq2",
        "compare 1 2 v3",
        "compare v1 v2",
        "delete 1.2",
    ):
        (refusal,) = await slack.type(f"/gradebot {command}")
        assert get_button_ids(refusal) == []
        assert shows_message(refusal, "error.not_numbers")
    await slack.upload(build_answers_csv(count=3), "2.csv")
    assert shows_message((await slack.type("/gradebot delete 2"))[0], "error.run_or_dataset")
    (confirmation,) = await slack.type("/gradebot delete run #2")
    assert shows_message(confirmation, "run.deletion", run=2, what=Prefix("“Capital of Peru?”"))
    await slack.click(confirmation, "delete_run")
    assert shows_message(confirmation, "run.deleted", run=2, what=Prefix("“Capital of Peru?”"))


async def test_a_datasets_menu_reaches_every_target_and_runs_its_newest_version(sandbox):
    define_target("".join(f'[targets.t{n}]\nkind = "command"\ncommand = ["true"]\n' for n in range(12)))
    async with run_bot(sandbox) as slack:
        (old_message,) = await slack.upload(as_csv([("Question 1?", "item 1")], ("question", "reference")), "faq.csv")
        await slack.upload(
            as_csv([(f"Question {n}?", f"item {n}") for n in (1, 2)], ("question", "reference")), "faq.csv"
        )
        run, *_ = await slack.click(old_message, "ask_target", get_first_option(old_message, "ask_target"))
        assert shows_message(run, "summary.dataset", name="faq", version=2)
        await slack.click(old_message, "ask_target", get_first_option(old_message, "ask_target").removesuffix("t0"))
        run, *_ = await slack.submit(target="app")
        assert shows_message(run, "summary.counts", passed=2)


def test_the_terminal_prints_the_same_counts_and_can_append(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=8))
    gradebot("evaluate", "faq.csv", "--suite", "nightly")
    Path("more.csv").write_bytes(as_csv([("question 1?", "other"), ("New?", "Yes")], ("question", "reference")))
    add_command = ("datasets", "add", "more.csv", "--save-as", "faq")
    assert has_message(
        gradebot(*add_command, "--dry-run"),
        "saving.outcome",
        counts=get_text("saving.counts", added=2, changed=0, removed=8),
        cases=get_text("datasets.cases", count=2),
    )
    saved = gradebot(*add_command, "--append", "--json")
    assert [saved[key] for key in ("version", "cases", "added", "changed", "removed", "suites")] == [
        2,
        9,
        1,
        1,
        0,
        ["nightly"],
    ]
    assert has_message(gradebot(*add_command, "--append"), "saving.unchanged")
    assert has_message(
        gradebot(*add_command),
        "saving.saved",
        counts=get_text("saving.counts", added=1, changed=0, removed=8),
        before=2,
    )


def test_a_column_chosen_for_one_run_saves_no_version(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=8))
    gradebot("evaluate", "faq.csv")
    command = ("evaluate", "faq.csv", "--column", "reference=topic")
    assert has_message(
        gradebot(*command),
        "saving.not_saved",
        name="faq",
        version=1,
        counts=get_text("saving.counts", added=0, changed=8, removed=0),
    )
    assert [dataset["version"] for dataset in gradebot("datasets", "--json")] == [1]
    assert gradebot(*command, "--save-as", "faq", "--json")["version"] == 2
    Path("faq.csv").write_bytes(build_answers_csv(count=7))
    assert gradebot(*command, "--json")["version"] == 3


def test_a_merge_keeps_the_cases_of_the_newest_version_and_of_each_suite(gradebot):
    for data in (build_answers_csv(count=8), as_csv([("Other?", "a", "a")]), build_answers_csv(count=20)):
        Path("faq.csv").write_bytes(data)
        gradebot("datasets", "add", "faq.csv")
    for suite, version in {"nightly": "faq@1", "mine": "faq@2"}.items():
        gradebot("evaluate", "faq.csv", "--suite", suite)
        gradebot("suite", suite, "--dataset", version)
    Path("more.csv").write_bytes(TWO_CASES)
    assert has_message(
        gradebot("datasets", "add", "more.csv", "--save-as", "faq", "--dry-run"),
        "saving.older",
        suites="nightly",
        version=1,
        counts=get_text("saving.counts", added=2, changed=0, removed=8),
    )
    assert gradebot("datasets", "add", "more.csv", "--save-as", "faq", "--append", "--json")["cases"] == 22
    for suite, count in {"nightly": 10, "mine": 3}.items():
        gradebot("datasets", "export", f"faq@{gradebot('suite', suite, '--json')['version']}", "out.csv")
        assert len(from_csv(Path("out.csv").read_bytes())) == count


def test_a_merge_overwrites_no_case_that_only_shares_its_question(gradebot):
    header = ("question", "reference", "context")
    for rows in ([("Sum up", "a", "doc a"), ("Sum up", "b", "doc b")], [("Sum up", "c", "doc c")]):
        Path("faq.csv").write_bytes(as_csv(rows, header))
        saved = gradebot("datasets", "add", "faq.csv", "--append", "--json")
    assert (saved["cases"], saved["changed"]) == (3, 0)


async def test_a_preview_counts_a_suite_in_another_channel(slack):
    slack.workspace.channels["COTHER"] = Channel("other")
    await generate_products(slack)
    await slack.type("/gradebot share dataset products #other")
    await slack.type("/evaluate", "COTHER")
    await slack.submit(dataset=get_first_option(slack.form, "dataset"), target="docs", suite="theirs")
    (confirmation,) = await slack.upload(TWO_CASES, "products.csv")
    assert shows_message(confirmation, "saving.unseen_suite")
    assert "theirs" not in get_visible_text(confirmation)


async def test_a_downloaded_dataset_can_be_uploaded_again(slack):
    await generate_products(slack)
    (file,) = await slack.type("/gradebot download products")
    assert shows_message((await slack.upload(slack.get_file_contents(file), "products.csv"))[0], "saving.unchanged")
