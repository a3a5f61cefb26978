import pytest
from playwright.async_api import expect

from tests.bot.slack.test_overwriting import COLLEAGUE, get_suite_cases, submit_as_colleague
from tests.bot.slack.test_saving import generate_products
from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.slack import run_bot
from tests.support.suites import build_answers_csv

pytestmark = pytest.mark.slow


async def test_a_replacement_is_confirmed_and_then_undone(sandbox):
    async with run_bot(sandbox) as slack, open_page(sandbox.url) as page:
        await slack.upload(build_answers_csv(count=24), "faq.csv", "@Gradebot suite=nightly")
        await slack.upload(build_answers_csv(count=2), "faq.csv", "@Gradebot suite=scratch")
        await page.get_by_role("button", name="replies").last.click()
        replace_button = page.get_by_role("button", name="Replace", exact=True)
        await expect(replace_button).to_be_visible()
        await save_screenshot(page, "save-question")
        await replace_button.click()
        await page.get_by_role("button", name="Undo", exact=True).click()
        await expect(page.locator("body")).to_contain_text(get_text("undo.by_person", name="faq"))
        await slack.wait_until_idle()
        await save_screenshot(page, "save-undone")
        assert len(await get_suite_cases(slack)) == 24


async def test_a_conflicting_edit_shows_both_texts(sandbox):
    async with run_bot(sandbox) as slack, open_page(sandbox.url) as page:
        summary, review_page = await generate_products(slack)
        (colleagues_page,) = await slack.click(summary, "review_pairs", user=COLLEAGUE)
        await slack.click(review_page, "edit_pair")
        await slack.click(colleagues_page, "edit_pair", user=COLLEAGUE)
        await submit_as_colleague(slack, reference="Their reference")
        dialog = page.get_by_role("dialog")
        await dialog.get_by_role("textbox").last.fill("My reference")
        await dialog.get_by_role("button", name="Save").click()
        await expect(dialog).to_contain_text(get_text("edit.conflict", theirs="Their reference"))
        await expect(dialog.get_by_role("textbox").last).to_have_value("My reference")
        await save_screenshot(page, "pair-conflict")
        await dialog.get_by_role("button", name="Save").click()
        await expect(page.locator("main")).to_contain_text("My reference")
