"""Generated cases across the versions of their document, in Slack."""

from tests.bot.slack.test_generate import get_first_option
from tests.support.data import as_xlsx
from tests.support.messages import has_message
from tests.support.slack import get_button_ids, get_visible_text, shows_message

HANDBOOK = b"# Returns\nWindow: 30 days\n\n# Shipping\nCarrier: Posten\n"


async def generate_and_save(slack, data, file_name, **form_values):
    summary, *_ = await slack.upload(data, file_name, "@Gradebot generate")
    await slack.click(summary, "save_pairs")
    return (await slack.submit(**form_values))[0]


async def test_a_dataset_under_another_name_is_offered_a_reworded_heading(slack):
    await generate_and_save(slack, HANDBOOK, "handbook.md", name="shop")
    posted = await slack.upload(HANDBOOK.replace(b"Returns", b"Refunds").replace(b"30", b"60"), "handbook.md")
    (listing,) = (message for message in posted if shows_message(message, "stale.count", name="shop", count=1))
    assert "“What is the window of Refunds?”" in get_visible_text(listing)
    await slack.click(listing, "update_cases")
    assert shows_message(listing, "saving.saved", name="shop", version=2)
    assert shows_message(listing, "stale.none")


async def test_the_docs_target_searches_only_the_new_version_after_a_partial_update(slack):
    await generate_and_save(slack, HANDBOOK, "handbook.md")
    posted = await slack.upload(HANDBOOK.replace(b"30", b"60").replace(b"Posten", b"Bring"), "handbook.md")
    (listing,) = (message for message in posted if shows_message(message, "stale.count"))
    await slack.click(listing, "update_case")
    await slack.type("/evaluate")
    dataset = get_first_option(slack.form, "dataset")
    await slack.collect_replies(slack.you.change_form("target", {"dataset": dataset, "target": "docs"}))
    await slack.submit()
    failures = [
        get_visible_text(message)
        for message in slack.bot_messages
        if has_message(message.get("text", ""), "row.number")
    ]
    assert ["carrier of Shipping" in failure for failure in failures] == [True]


async def test_a_row_at_the_top_of_a_workbook_only_adds_cases(slack):
    header, rows = ("name", "price"), [("Cap", "$1"), ("Hat", "$2")]
    await generate_and_save(slack, as_xlsx(Hats=[header, *rows]), "hats.xlsx")
    message = await generate_and_save(slack, as_xlsx(Hats=[header, ("Fez", "$3"), *rows]), "hats.xlsx")
    assert shows_message(message, "saving.counts", changed=0)
    assert "save_add" not in get_button_ids(message)
