import re

import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.processes import start_process

pytestmark = pytest.mark.slow


async def test_a_row_of_a_monitor_report_is_added_to_the_nightly_suite():
    async with start_process("demo", "--port", 0, "--no-browser") as demo:
        url = re.search(r"http://\S+", (await demo.stdout.readline()).decode())[0]
        async with open_page(url) as page:
            channel, thread, form = page.locator("main"), page.locator("aside"), page.locator("dialog")
            report = channel.locator("article", has_text="support-live got worse")
            await expect(report.locator("figure circle")).to_have_count(14)
            await expect(report).to_contain_text(get_text("change.by", column="service.version", parts="v7"))
            await report.get_by_role("button", name="replies").click()
            await expect(thread).to_contain_text(get_text("monitor.group.topic", words="", count=15, asked=15))
            await report.scroll_into_view_if_needed()
            await thread.locator("article").nth(1).evaluate("row => row.scrollIntoView()")
            await save_screenshot(page, "monitor")

            await thread.get_by_role("button", name="Add to a suite").first.click()
            await form.get_by_label("The right answer").fill("As the rental page says")
            await save_screenshot(page, "monitor-form")
            await form.get_by_role("button", name="Add", exact=True).click()
            await expect(thread).to_contain_text("to support-nightly as a case")

            await page.get_by_role("button", name="Schedules").click()
            await channel.get_by_role("button", name="Run now").last.click()
            await expect(channel.locator("article", has_text="still down since")).to_contain_text(
                get_text("change.added", count=1)
            )
            await save_screenshot(page, "monitor-loop")
