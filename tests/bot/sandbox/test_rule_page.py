import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import format_pass_rate, get_text
from tests.support.rules import judge_refund_rubric
from tests.support.suites import build_answers_csv

pytestmark = pytest.mark.slow


async def test_a_rubric_is_started_from_a_flagged_row_tried_and_saved(endpoint, slack):
    endpoint.script = judge_refund_rubric
    csv_bytes = build_answers_csv([2, 5], wrong_answer="You will get a full refund today.")
    await slack.upload(csv_bytes, "faq.csv", "@Gradebot suite=faq")
    async with open_page(slack.sandbox.url) as page:
        channel, thread, form = page.locator("main"), page.locator("aside"), page.locator("dialog")
        await channel.get_by_role("button", name="replies").click()
        await thread.get_by_role("button", name="Add a rule").first.click()
        await form.get_by_label("Sentence or phrases").fill("Never promises a refund.")
        await form.get_by_label("Name").fill("qa")
        await form.get_by_label("Minimum pass rate").fill("100%")
        await form.get_by_role("button", name="Try it").click()
        await expect(form).to_contain_text(get_text("rule.name_of_evaluator", name="qa"))
        await save_screenshot(page, "rule-form")
        await form.get_by_label("Name").fill("no_refund")
        await form.get_by_role("button", name="Try it").click()

        title = get_text("rule.tried", name="no_refund", run=1, suite="faq", rate=format_pass_rate("93.3%"))
        trial = thread.locator("article", has_text=title)
        await trial.get_by_role("button", name="Save").scroll_into_view_if_needed()
        await save_screenshot(page, "rule-trial")
        await trial.get_by_role("button", name="Save").click()
        await thread.get_by_role("button", name="Saved rules").click()
        await expect(thread).to_contain_text(get_text("rule.list", suite="faq"))
        await slack.upload(csv_bytes, "faq.csv", "@Gradebot suite=faq")
        await expect(channel).to_contain_text(get_text("change.strict", count=2, rows="2, 5"))
        await expect(channel).to_contain_text(get_text("change.floor", floor="100%"))
        await save_screenshot(page, "rule-saved")
