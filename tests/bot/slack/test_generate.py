import threading
from pathlib import Path

import pytest

from bot.sandbox.workspace import MAIN_CHANNEL, UNJOINED_CHANNEL
from evaluators.documents.passages import read_documents
from tests.support.data import EXAMPLES, as_csv, build_numbered_rows, from_csv
from tests.support.endpoint import build_error_response, wait_forever
from tests.support.messages import get_text, has_message
from tests.support.slack import get_button_ids, get_visible_text, run_bot, shows_message, wait_until, walk_nodes
from tests.support.writer import generate_writer_reply, write_guide

PRODUCTS = (EXAMPLES / "products.md").read_bytes()


def get_first_option(message, action_id):
    return next(node["options"][0]["value"] for node in walk_nodes(message) if node.get("action_id") == action_id)


async def test_pairs_are_reviewed_merged_and_run(slack):
    await slack.type("/grade Who are we? | A shop | A shop")
    await slack.click(slack.bot_messages[0], "add_to_dataset")
    (saved,) = await slack.submit(name="shop")
    assert shows_message(saved, "saving.created", name="shop", version=1, cases=get_text("datasets.cases", count=1))

    await slack.type("/genqa")
    assert has_message(
        (await slack.you.submit_form({"documents": [slack.add_file(PRODUCTS, "products.md")], "count": "many"}))[
            "count"
        ],
        "generate.count",
        most=10000,
    )
    summary, file = await slack.submit(documents=[slack.add_file(PRODUCTS, "products.md")], count="10")
    assert shows_message(summary, "generate.counts", kept=10)
    assert shows_message(summary, "generate.extracted")
    assert len(from_csv(slack.get_file_contents(file))) == 10

    (page,) = await slack.click(summary, "review_pairs")
    await slack.click(page, "edit_pair")
    await slack.submit(question="What does a Ridge tent cost?", reference="$250")
    assert "$250" in get_visible_text(page)
    await slack.click(page, "next_pairs")
    await slack.click(page, "drop_pair")
    assert shows_message(page, "generate.page", first=9, last=10, made=10, kept=9)

    await slack.click(summary, "save_pairs")
    (saved,) = await slack.submit(dataset=get_first_option(slack.form, "dataset"))
    assert shows_message(
        saved,
        "saving.saved",
        name="shop",
        version=2,
        cases=get_text("datasets.cases", count=10),
        counts=get_text("saving.counts", added=9, changed=0, removed=0),
        before=1,
    )

    run, *thread = await slack.click(saved, "ask_target", get_first_option(saved, "ask_target"))
    assert shows_message(run, "summary.counts", passed=8, failed=2)
    assert f"1 {get_text('cause.not_retrieved.short')}" in get_visible_text(run)
    assert f"1 {get_text('cause.faulty_case.short')}" in get_visible_text(run)
    await slack.click(thread[1], "trace")
    assert shows_message(slack.form, "trace.right_passage", rank=1)
    assert "BM25" in get_visible_text(slack.form)


async def test_a_saved_dataset_against_other_documents_and_the_comparison(slack):
    summary, _ = await slack.upload(PRODUCTS, "products.md", "@Gradebot generate 24 pairs")
    await slack.click(summary, "save_pairs")
    await slack.submit()
    for documents in ([], [slack.add_file(PRODUCTS.split(b"## Trail")[0], "fewer.md")]):
        await slack.type("/evaluate")
        dataset = get_first_option(slack.form, "dataset")
        assert "target" in await slack.you.submit_form({"dataset": dataset})
        await slack.collect_replies(slack.you.change_form("target", {"dataset": dataset, "target": "docs"}))
        run, *_ = await slack.submit(documents=documents)
    assert shows_message(run, "summary.causes", causes=f"12 {get_text('cause.not_retrieved.short')}")
    (comparison,) = await slack.type("/gradebot compare 1 2")
    assert shows_message(comparison, "compare.regressed", after=2, before=1)
    assert shows_message((await slack.type("/gradebot compare 1 2", UNJOINED_CHANNEL))[0], "error.no_run_here")


async def test_prose_without_a_model_says_what_is_needed(slack):
    (message,) = await slack.upload(b"It was a long and rainy spring in the valley.", "story.txt")
    assert shows_message(message, "generate.needs_model")


@pytest.fixture
def low_confirmation_threshold():
    Path("gradebot.toml").write_text("confirm_above = 5\nconcurrency = 2")


async def test_generation_needs_confirmation_and_resumes_after_a_restart(low_confirmation_threshold, endpoint, sandbox):
    endpoint.script = lambda call: wait_forever() if call.number > 4 else generate_writer_reply(call)
    async with run_bot(sandbox) as slack:
        (message,) = await slack.upload(
            Path(write_guide(10)).read_bytes(), "guide.md", "@Gradebot 10問作って", channel=MAIN_CHANNEL
        )
        assert shows_message(message, "generate.confirm")
        assert endpoint.calls == []
        await slack.start_click(message, "approve")
        await wait_until(lambda: len(endpoint.calls) == 6)
    endpoint.script = generate_writer_reply
    async with run_bot(sandbox) as slack:
        await slack.wait_until_idle()
    assert shows_message(message, "generate.counts", count=10, kept=10)


@pytest.mark.slow
async def test_generation_is_cancelled_fails_resumes_and_fills_its_gaps(endpoint, sandbox):
    Path("gradebot.toml").write_text("concurrency = 1")
    endpoint.script = lambda call: wait_forever() if call.number > 4 else generate_writer_reply(call)
    async with run_bot(sandbox) as slack:
        await slack.you.type(
            MAIN_CHANNEL,
            "@Gradebot generate 6 pairs",
            files=[slack.add_file(Path(write_guide(9)).read_bytes(), "guide.md")],
        )
        await wait_until(lambda: len(endpoint.calls) == 5 and "cancel_pairs" in get_button_ids(slack.bot_messages[0]))
        await slack.click(message := slack.bot_messages[0], "cancel_pairs")
        assert shows_message(message, "generate.counts", kept=2)
        assert "save_pairs" in get_button_ids(message)

        endpoint.script = lambda call: build_error_response(400, "Unknown field.")
        await slack.click(message, "resume_pairs")
        assert "Unknown field." in get_visible_text(message)
        assert not shows_message(message, "generate.short")
        endpoint.script = generate_writer_reply
        await slack.click(message, "resume_pairs")
        assert shows_message(message, "generate.counts", kept=6)
        assert shows_message(message, "generate.gaps")
        await slack.click(message, "fill_pairs")
        assert shows_message(message, "generate.covered", count=9)
        assert "refused" not in get_visible_text(message)


async def test_filling_is_offered_without_a_model_only_while_the_rules_have_more_to_ask(slack):
    text = b"# Returns\nWindow: 30 days\n\n# Gifts\nWrapping: $2\n\n# Story\nWe began in a shed by the sea.\n"
    for count, is_offered in (("1", True), ("5", False)):
        await slack.type("/genqa")
        summary, _ = await slack.submit(documents=[slack.add_file(text, "shop.md")], count=count)
        assert ("fill_pairs" in get_button_ids(summary)) == is_offered
        assert (shows_message(summary, "generate.gaps_need_model")) != is_offered


async def test_a_conversation_and_an_unanswerable_question_are_edited_by_their_own_fields(endpoint, sandbox):
    endpoint.script = generate_writer_reply
    async with run_bot(sandbox) as slack:
        for kind, edit in (("conversation", "follow_up"), ("unanswerable", "question")):
            await slack.type("/genqa")
            guide = slack.add_file(Path(write_guide(1)).read_bytes(), "guide.md")
            summary, _ = await slack.submit(documents=[guide], count="1", kinds=[kind])
            (page,) = await slack.click(summary, "review_pairs")
            await slack.click(page, "edit_pair")
            await slack.submit(**{edit: "And who painted it?"})
            assert "And who painted it?" in get_visible_text(summary)


async def test_stale_cases_are_offered_and_an_edit_is_left_until_it_is_chosen(slack):
    handbook = b"# Returns\nWindow: 30 days\n\n# Shipping\nFee: $30\n\n# Gifts\nWrapping: $2\n"
    summary, _ = await slack.upload(handbook, "handbook.md")
    (page,) = await slack.click(summary, "review_pairs")
    await slack.click(page, "edit_pair")
    await slack.submit(reference="One month")
    await slack.click(summary, "save_pairs")
    await slack.submit()

    messages = await slack.upload(handbook.replace(b"30", b"60").partition(b"# Gifts")[0], "handbook.md")
    (listing,) = (message for message in messages if shows_message(message, "stale.count", count=3, name="handbook"))
    await slack.click(listing, "update_cases")
    await slack.click(listing, "retire_cases")
    assert shows_message(listing, "saving.saved", name="handbook", version=3)
    assert shows_message(listing, "stale.new_reference", old="One month", new="60 days")
    assert shows_message(listing, "stale.edited")
    await slack.click(listing, "update_case")
    assert "One month → 60 days" in get_visible_text(listing)
    assert shows_message(listing, "stale.none")


async def test_a_table_whose_first_line_looks_like_data_is_asked_about(slack):
    rows = b"Trail Kettle,Capacity: 1.2 litres.\nRidge Tent,Weight: 2.1 kg.\nDune Lamp,Battery life: 40 hours.\n"
    (message,) = await slack.upload(rows, "products.csv", "@Gradebot generate")
    assert shows_message(message, "documents.doubtful_header")
    await slack.click(message, "use_header", values={message["blocks"][1]["block_id"]: "0"})
    assert f"{get_text('kind.direct')} 3" in get_visible_text(message)
    assert "What is the capacity of Trail Kettle?" in get_visible_text(message)


async def test_a_slow_document_does_not_block_other_files(slack, monkeypatch):
    started_reads, release_event = [], threading.Event()

    def read_slowly(*arguments):
        started_reads.append(True)
        release_event.wait(60)
        return read_documents(*arguments)

    monkeypatch.setattr("bot.operations.datasets.generate.read_documents", read_slowly)
    try:
        for _ in range(3):
            await slack.you.type(
                MAIN_CHANNEL, "@Gradebot generate 4 pairs", files=[slack.add_file(PRODUCTS, "products.md")]
            )
        await wait_until(lambda: started_reads)
        await slack.you.type(MAIN_CHANNEL, "@Gradebot", files=[slack.add_file(as_csv(build_numbered_rows(3)))])
        await wait_until(
            lambda: any(shows_message(message, "summary.counts", passed=3) for message in slack.bot_messages), 30
        )
    finally:
        release_event.set()
    await slack.wait_until_idle()
    assert sum(shows_message(message, "generate.counts", kept=4) for message in slack.bot_messages) == 3


async def test_cases_go_stale_when_their_document_becomes_prose(slack):
    summary, _ = await slack.upload(b"# Returns\nWindow: 30 days\n", "handbook.md")
    await slack.click(summary, "save_pairs")
    await slack.submit()
    summary, listing = await slack.upload(b"# Returns\nYou may send things back for 60 days.\n", "handbook.md")
    assert shows_message(summary, "generate.needs_model")
    assert shows_message(listing, "stale.count", name="handbook", count=1)
    assert "save_pairs" not in get_button_ids(summary)


async def test_merging_new_pairs_preserves_an_edit_unless_the_new_pair_is_edited_too(slack):
    async def generate_and_save(handbook, reference=None):
        summary, *_ = await slack.upload(handbook, "handbook.md")
        if reference:
            (page,) = await slack.click(summary, "review_pairs")
            await slack.click(page, "edit_pair")
            await slack.submit(reference=reference)
        await slack.click(summary, "save_pairs")
        return (await slack.submit())[0]

    handbook = b"# Returns\nWindow: 30 days\n\n# Shipping\nFee: $30\n"
    await generate_and_save(handbook, "One month")
    question = await generate_and_save(handbook.replace(b"30", b"60"))
    await slack.click(question, "save_merge")
    assert shows_message(question, "saving.counts", added=0, changed=1)
    assert "$30 → $60" in get_visible_text(question)
    assert "One month → Two months" in get_visible_text(
        await generate_and_save(handbook.replace(b"30", b"60"), "Two months")
    )
