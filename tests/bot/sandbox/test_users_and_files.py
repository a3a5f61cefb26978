import asyncio

import pytest
from playwright.async_api import expect

from bot.sandbox.workspace import SECOND_USER
from tests.bot.sandbox.test_page import send_message
from tests.support.browser import open_page, save_screenshot, switch_user
from tests.support.data import EXAMPLES
from tests.support.messages import format_row_title
from tests.support.suites import build_answers_csv

pytestmark = pytest.mark.slow


def build_document(name):
    text = f"# {name} tent\n\n- Price: ${len(name)}9\n- Weight: {len(name)} kg\n"
    return {"name": f"{name}.md", "mimeType": "text/markdown", "buffer": text.encode()}


async def test_ephemeral_messages_direct_messages_forms_and_drafts_are_per_user(slack):
    async with open_page(slack.sandbox.url) as page:
        channel, form = page.locator("main"), page.locator("dialog")
        await send_message(page, "/gradebot runs")
        await expect(channel).to_contain_text("Only visible to you")
        await page.locator("#channels").get_by_role("button", name="Gradebot").click()
        await send_message(page, "Capital of Peru? | Lima | Lima")
        await expect(channel).to_contain_text("✅ CORRECT")
        await send_message(page, "/grade")
        await form.get_by_label("Answer").fill("half written")
        await save_screenshot(page, "form-and-people")

        await switch_user(page, "Colleague")
        await expect(form).to_be_hidden()
        await expect(channel.locator("article")).to_have_count(0)
        await page.locator("#channels").get_by_role("button", name="Gradebot").click()
        await expect(channel.locator("article")).to_have_count(0)
        await send_message(page, "/grade")
        await expect(form.get_by_label("Answer")).to_have_value("")
        await form.get_by_role("button", name="Cancel").click()
        await channel.locator("textarea").fill("not sent yet")

        await switch_user(page, "You")
        await expect(form.get_by_label("Answer")).to_have_value("half written")
        await expect(channel.locator("textarea")).to_have_value("")
        await switch_user(page, "Colleague")
        await expect(channel.locator("textarea")).to_have_value("not sent yet")
        await page.reload()
        await expect(page.get_by_role("button", name="Colleague", pressed=True)).to_be_visible()


async def test_two_users_dispute_a_row_and_each_has_an_app_home(slack):
    await slack.upload(build_answers_csv([2]), "faq.csv", "@Gradebot suite=faq")
    async with open_page(slack.sandbox.url) as page:
        row, upload = (
            page.locator("aside article", has_text=format_row_title(2, "")),
            page.locator("main article").first,
        )
        await page.get_by_role("button", name="replies").click()
        await row.get_by_role("button", name="Agree").click()
        await expect(upload.get_by_role("button", name="Remove")).to_have_count(1)
        await switch_user(page, "Colleague")
        await expect(upload.get_by_role("button", name="Remove")).to_have_count(0)
        await row.get_by_role("button", name="Actually correct").click()
        for text in ("DISPUTED", "@You", "@Colleague"):
            await expect(row).to_contain_text(text)
        await save_screenshot(page, "two-people")

        await page.get_by_role("button", name="App Home").click()
        await expect(page.locator("#home")).to_contain_text("faq")
        assert list(slack.workspace.homes) == [SECOND_USER]
        await switch_user(page, "You")
        await expect(page.locator("#home")).to_contain_text("faq")
        assert len(slack.workspace.homes) == 2


async def test_a_message_waits_for_all_its_file_uploads(slack):
    async def delay_request(route):
        await asyncio.sleep(0.5)
        await route.continue_()

    async with open_page(slack.sandbox.url) as page:
        channel = page.locator("main")
        file_input = channel.locator("input[type=file]")
        await file_input.set_input_files([EXAMPLES / "faq-ja.csv", EXAMPLES / "products.md"])
        await channel.get_by_role("button", name="products.md ✕").click()
        await page.route("**/page/files?*", delay_request)
        await file_input.set_input_files(EXAMPLES / "support-faq.csv")
        await send_message(page, "@Gradebot")
        await expect(channel.locator("article").first.locator(".file b")).to_have_text(
            ["📄 faq-ja.csv", "📄 support-faq.csv"]
        )
        for text in ("8 rows read", "24 rows read"):
            await expect(channel).to_contain_text(text)


async def test_a_form_enforces_the_file_limit_of_its_field(slack):
    async with open_page(slack.sandbox.url) as page:
        form = page.locator("dialog")
        await send_message(page, "/evaluate")
        await form.get_by_role("button", name="faq-ja.csv").click()
        await expect(form.locator("#block-file").get_by_role("button")).to_have_text(["faq-ja.csv ✕"])
        await form.get_by_role("button", name="Cancel").click()
        await expect(form).to_be_hidden()

        await send_message(page, "/genqa")
        file_input, chips = form.locator("input[type=file]"), form.locator("#block-documents .chip")
        await file_input.set_input_files([build_document("Alpine"), build_document("Glacier")])
        await expect(chips).to_have_text(["Alpine.md ✕", "Glacier.md ✕"])
        await save_screenshot(page, "several-files")
        await file_input.set_input_files([build_document("Z" * length) for length in range(1, 10)])
        await expect(chips).to_have_count(11)
        await form.locator("footer .primary").click()
        await expect(form.get_by_role("alert")).to_contain_text("10 files at most")
        for _ in range(9):
            await chips.last.click()
        await form.locator("footer .primary").click()
        await page.get_by_role("button", name="Review pairs").click()
        for text in ("Alpine tent", "Glacier tent"):
            await expect(page.locator("main")).to_contain_text(text)
        await expect(page.locator("main")).not_to_contain_text("ZZ")
