import re

import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.data import EXAMPLES, as_xlsx, from_csv
from tests.support.messages import format_pass_rate, format_row_title, get_text

pytestmark = pytest.mark.slow


async def send_message(page, text):
    await page.locator("main textarea").fill(text)
    await page.locator("main textarea").press("Enter")


async def test_grading_an_answer_and_uploading_a_file(slack):
    async with open_page(slack.sandbox.url) as page:
        channel, thread = page.locator("main"), page.locator("aside")
        await send_message(
            page, "/grade How long do I have to return an item? | 30 days | You have thirty days to return an item."
        )
        await expect(channel).to_contain_text("✅ CORRECT")
        await page.get_by_role("button", name="日本語で採点").click()
        await expect(channel).to_contain_text("❌ INCORRECT")

        await channel.locator("input[type=file]").set_input_files(EXAMPLES / "support-faq.csv")
        await expect(channel.locator(".chip")).to_be_visible()
        await send_message(page, "@Gradebot how did the support bot do?")
        undecided = get_text("summary.doubt_undecided", count=12)
        await expect(channel).to_contain_text(f"qa: {format_pass_rate('37.5%', '87.5%')}, {undecided}")
        await page.get_by_role("button", name="replies").click()
        await expect(thread).to_contain_text(format_row_title(9, "INCORRECT"))
        await save_screenshot(page, "upload")

        async with page.expect_download() as download:
            await thread.get_by_role("link", name="run-3.csv").click()
        assert len(from_csv((await (await download.value).path()).read_bytes())) == 24


async def test_forms_preserve_input_and_escape_markup(slack):
    async with open_page(slack.sandbox.url) as page:
        form, markup = page.locator("dialog"), "<img src=x onerror=boom()> <!channel> &amp;"
        await send_message(page, "/grade")
        await form.get_by_label("Answer").fill(markup)
        await form.get_by_role("combobox").select_option("exact_match")
        await form.get_by_role("button", name="qa ✕").click()
        await expect(form.get_by_label("Question")).to_be_hidden()
        await form.get_by_role("button", name="Grade").click()
        await expect(form.get_by_role("alert")).to_contain_text("required")
        await form.get_by_label("Reference").fill(markup)
        await save_screenshot(page, "grade-form")
        await form.get_by_role("button", name="Grade").click()
        await expect(page.locator("main blockquote")).to_contain_text(f"Answer  {markup}")
        await expect(page.locator("main")).to_contain_text("✅ PASSED")

        await send_message(page, "/evaluate")
        await form.get_by_role("button", name="faq-ja.csv").click()
        await expect(form.get_by_role("button", name="faq-ja.csv ✕")).to_be_visible()
        await save_screenshot(page, "evaluate-form")
        await form.get_by_role("button", name="Evaluate").click()
        await expect(page.locator("main")).to_contain_text("8 rows read: 1 passed, 2 failed, 5 undecided")


async def test_choosing_columns_from_menus(slack):
    async with open_page(slack.sandbox.url) as page:
        await slack.upload(b"Ask,Gold one,Bot said\nCapital?,Tokyo,Tokyo\n")
        for role, column in {"Question": "Ask", "Reference": "Gold one", "Answer under test": "Bot said"}.items():
            await page.locator(".section", has_text=role).get_by_role("combobox").select_option(label=column)
        await save_screenshot(page, "columns")
        await page.get_by_role("button", name="Use these columns").click()
        await expect(page.locator("main")).to_contain_text(f"qa: {format_pass_rate('100%')}")


async def test_pairs_are_generated_evaluated_and_a_failure_is_traced(slack):
    async with open_page(slack.sandbox.url) as page:
        channel, form = page.locator("main"), page.locator("dialog")
        await page.get_by_role("button", name="products.md").click()
        await expect(channel).to_contain_text("20 kept")
        await save_screenshot(page, "pairs")
        await channel.get_by_role("button", name="Review pairs").click()
        await channel.get_by_role("button", name="Edit", exact=True).first.click()
        await form.get_by_label("Reference").fill("$199")
        await form.get_by_role("button", name="Save").click()
        await expect(channel.locator("article").last.locator("blockquote").first).to_contain_text("$199")
        await save_screenshot(page, "review")
        await channel.get_by_role("button", name="Save as a dataset").last.click()
        await form.get_by_role("button", name="Save").click()
        await expect(channel).to_contain_text("Saved products v1")
        await channel.get_by_role("combobox").select_option(label="docs")
        await expect(channel).to_contain_text("19 passed, 1 failed")
        await page.get_by_role("button", name="2 replies").click()
        await save_screenshot(page, "diagnosis")
        await page.get_by_role("button", name="Trace").click()
        await expect(form).to_contain_text("Price: $249")
        await save_screenshot(page, "trace")


async def test_selecting_a_sheet_without_a_header(slack):
    rows = [("Capital of Peru?", "Lima", "Lima"), ("Hub price?", "$49", "$59")]
    async with open_page(slack.sandbox.url) as page:
        await slack.upload(as_xlsx(March=[("question", "answer"), ("Q?", "A")], April=rows), "months.xlsx")
        sheet, header, question = (
            page.locator(".section", has_text=re.compile(f"^{name}")).get_by_role("combobox")
            for name in ("Sheet", "Header", "Question")
        )
        await sheet.select_option(label="April")
        await expect(header).to_contain_text(get_text("run.header_on", line=1, cells="Capital of Peru?"))
        await header.select_option(label="There is no header")
        await expect(question).to_contain_text("column 1: Capital of Peru?")
        await save_screenshot(page, "sheet-and-header")
        await page.get_by_role("button", name="Use these columns").click()
        await expect(page.locator("main")).to_contain_text("2 rows read: 1 passed, 1 failed")
