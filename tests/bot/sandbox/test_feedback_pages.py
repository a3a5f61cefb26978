"""Browser tests of save previews, run comparisons, retries and field errors."""

import pytest
from playwright.async_api import expect

from tests.bot.sandbox.test_page import send_message
from tests.bot.slack.test_saving import TWO_CASES
from tests.support.browser import open_page, save_screenshot
from tests.support.messages import format_pass_rate, format_row_title, get_text
from tests.support.slack import run_bot
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows

pytestmark = pytest.mark.slow


async def test_a_dataset_change_is_previewed_before_saving(slack):
    await slack.upload(build_answers_csv(count=8), "faq.csv", "@Gradebot suite=nightly")
    async with open_page(slack.sandbox.url) as page:
        channel = page.locator("main")
        await slack.upload(TWO_CASES, "faq.csv")
        counts = get_text("saving.counts", added=2, changed=0, removed=8)
        outcome = get_text("saving.outcome", counts=counts, cases=get_text("datasets.cases", count=2))
        await expect(channel).to_contain_text(f"Replace: {outcome}")
        await save_screenshot(page, "save-question")
        await channel.get_by_role("button", name="Merge").click()
        await expect(channel).to_contain_text("Saved faq v2: 10 cases")
        await expect(channel.get_by_role("button", name="Replace")).to_be_hidden()


async def test_a_comparison_is_paginated_and_exported_side_by_side(slack, tmp_path):
    await slack.upload(build_answers_csv([8], wrong_answer="It depends on the plan. " * 12), "faq.csv")
    await slack.upload(build_answers_csv(range(1, 8)), "faq.csv")
    async with open_page(slack.sandbox.url) as page:
        channel = page.locator("main")
        await send_message(page, "/gradebot compare 1 2")
        await expect(channel).to_contain_text(get_text("compare.page", first=1, last=5, count=8))
        await channel.get_by_role("button", name="Next").click()
        await expect(channel).to_contain_text(format_row_title(8, get_text("compare.row.fixed")))
        await save_screenshot(page, "compare")
        await channel.get_by_role("button", name="Side-by-side file").click()
        async with page.expect_download() as download:
            await channel.get_by_role("link", name="runs-1-2.html").click()
        await (await download.value).save_as(tmp_path / "both.html")
        await page.goto((tmp_path / "both.html").as_uri())
        await save_screenshot(page, "side-by-side")
        for width, is_side_by_side in ((1200, True), (375, False)):
            await page.set_viewport_size({"width": width, "height": 800})
            first_box, second_box = [
                await section.bounding_box() for section in (await page.locator("section").all())[:2]
            ]
            assert (first_box["y"] == second_box["y"]) is is_side_by_side
            assert await page.evaluate("document.documentElement.scrollWidth") <= width


async def test_a_retry_updates_the_thread(sandbox):
    define_target()
    set_wrong_rows([1, 2], wrong_answer=None)
    async with run_bot(sandbox) as slack, open_page(sandbox.url) as page:
        channel, thread = page.locator("main"), page.locator("aside")
        await slack.upload(build_answers_csv(count=6), "faq.csv", "@Gradebot target=app")
        unanswered = get_text("summary.doubt_no_answer", count=2)
        await expect(channel).to_contain_text(f"{format_pass_rate('66.7%', '100%')}, {unanswered}")
        await page.get_by_role("button", name="replies").click()
        await expect(thread).to_contain_text(format_row_title(1, "UNGRADED"))
        await save_screenshot(page, "missing-answers")
        set_wrong_rows(())
        await channel.get_by_role("button", name="Retry ungraded rows").click()
        await expect(thread).to_contain_text(format_row_title(2, "CORRECT"))
        await expect(thread).not_to_contain_text("UNGRADED")


async def test_an_invalid_pattern_shows_a_field_error(slack):
    async with open_page(slack.sandbox.url) as page:
        form = page.locator("dialog")
        await send_message(page, "/grade -e regex_match")
        await form.get_by_label("Reference").fill("[0-9")
        await form.get_by_label("Answer").fill("42")
        await form.get_by_role("button", name="Grade").click()
        await expect(form.get_by_role("alert")).to_contain_text("unterminated character set")
        await save_screenshot(page, "bad-pattern")
        await form.get_by_label("Reference").fill("[0-9]")
        await form.get_by_role("button", name="Grade").click()
        await expect(page.locator("main")).to_contain_text("✅ PASSED")
