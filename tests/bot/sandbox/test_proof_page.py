import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.slack import run_bot
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows

pytestmark = pytest.mark.slow


async def test_a_regressed_row_is_reported_and_a_passing_review_clears_the_alert(sandbox):
    define_target()
    async with run_bot(sandbox) as slack, open_page(sandbox.url) as page:
        channel, thread = page.locator("main"), page.locator("aside")
        await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app label=v1")
        await channel.get_by_role("button", name="Build the baseline").click()
        await channel.get_by_role("button", name="repl").last.click()
        await expect(thread).to_contain_text("The baseline of faq is built")
        set_wrong_rows([3, 12], [12])
        await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app label=v2")
        await expect(channel).to_contain_text("1 answer broke: row 12")
        await channel.get_by_role("button", name="repl").last.click()
        await expect(thread).to_contain_text("It changed between v1 and v2")
        await save_screenshot(page, "proof")
        await thread.locator("article", has_text="Question 12?").get_by_role("button", name="Actually correct").click()
        headline = get_text("headline.unchanged", name="faq", after="96.7%", before="")
        await expect(channel).to_contain_text(headline)
        await expect(channel).not_to_contain_text("1 answer broke")
        await save_screenshot(page, "proof-accepted")
