import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.suites import build_answers_csv

pytestmark = pytest.mark.slow


async def test_a_schedules_message_is_paused_edited_and_deleted_in_place(slack):
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq")
    async with open_page(slack.sandbox.url) as page:
        channel, form = page.locator("main"), page.locator("dialog")
        page.on("dialog", lambda confirmation: confirmation.accept())
        await channel.locator("textarea").fill("/gradebot schedule")
        await channel.locator("textarea").press("Enter")
        await form.get_by_role("button", name="Save").click()
        message = channel.locator("article", has_text=get_text("schedule.saved", name="faq"))
        await expect(message).to_contain_text(get_text("schedule.upcoming", zone="UTC", times=""))
        message_count = await channel.locator("article").count()

        await message.get_by_role("button", name="Pause").click()
        await expect(message).to_contain_text(get_text("schedule.is_paused"))
        await expect(message).not_to_contain_text(get_text("schedule.upcoming", zone="UTC", times=""))
        await save_screenshot(page, "schedule-paused")

        await message.get_by_role("button", name="Edit").click()
        await form.get_by_label("Time zone").fill("Asia/Tokyo")
        await form.get_by_role("button", name="Save").click()
        await message.get_by_role("button", name="Resume").click()
        await expect(message).to_contain_text(get_text("schedule.upcoming", zone="Asia/Tokyo", times=""))
        await save_screenshot(page, "schedule-edited")

        await message.get_by_role("button", name="Delete").click()
        await expect(channel.locator("article").last).to_contain_text(get_text("schedule.was_deleted", name="faq"))
        await expect(channel.get_by_role("button", name="Run now")).to_have_count(0)
        await expect(channel.locator("article")).to_have_count(message_count)
        await save_screenshot(page, "schedule-deleted")
