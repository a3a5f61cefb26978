import re

import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.processes import start_process

pytestmark = pytest.mark.slow


async def test_a_review_of_a_scheduled_report_applies_to_the_next_run():
    async with start_process("demo", "--port", 0, "--no-browser") as demo:
        url = re.search(r"http://\S+", (await demo.stdout.readline()).decode())[0]
        async with open_page(url) as page:
            channel, thread, form = page.locator("main"), page.locator("aside"), page.locator("dialog")
            await page.set_viewport_size({"width": 1440, "height": 920})  # The whole report fits in the screenshot.
            headline = get_text("checks.regressed", name="support-nightly", count=2, checks=3)
            first_report = channel.locator("article", has_text=headline)
            await expect(first_report.locator("figure circle")).to_have_count(14)
            await first_report.get_by_role("button", name="replies").click()
            await expect(thread).to_contain_text("run-")
            await first_report.evaluate("report => report.scrollIntoView()")
            await thread.locator("article").nth(1).evaluate("row => row.scrollIntoView()")
            await save_screenshot(page, "sandbox")

            await page.get_by_role("button", name="Schedules").click()
            await channel.get_by_role("button", name="Edit", exact=True).click()
            await form.get_by_label("Time zone").fill("Asia/Tokyo")
            await form.get_by_label("Time zone").press("Enter")
            await expect(form).to_contain_text(get_text("schedule.upcoming", zone="Asia/Tokyo", times=""))
            await save_screenshot(page, "schedule-form")
            await form.get_by_role("button", name="Save").click()
            await channel.get_by_role("button", name="Run now").last.click()
            report = channel.locator("article", has_text="still down since")
            await expect(report).to_contain_text("@You")
            await report.get_by_role("button", name="replies").click()
            await thread.get_by_role("button", name="Show more").click()

            # If the row was sampled as a spot check, its button is "Correct".
            row = thread.locator("article", has_text="Who pays for return shipping?")
            await row.get_by_role("button", name=re.compile("^(Actually correct|Correct)$")).click()
            await expect(row).to_contain_text(get_text("review.by_people", verdict="CORRECT", judged="UNDECIDED"))
            await expect(report).to_contain_text("1 reviewed")
            await thread.locator("textarea").fill("@Gradebot when did 1 start failing?")
            await thread.locator("textarea").press("Enter")
            await expect(thread).to_contain_text("Row 1 began failing in run")
            await thread.locator("article").last.scroll_into_view_if_needed()
            await save_screenshot(page, "discussion")

            await channel.get_by_role("button", name="Run now").last.click()
            await expect(report.filter(has_text="1 reviewed")).to_have_count(2)
            await report.last.get_by_role("button", name="replies").click()
            await expect(thread).to_contain_text("run-")
            await expect(thread).not_to_contain_text("Who pays for return shipping?")
            await save_screenshot(page, "spot-checks")
            await page.get_by_role("button", name="App Home").click()
            await expect(page.locator("#home")).to_contain_text("still down since")
            await save_screenshot(page, "home")
