import asyncio

import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.slack import run_bot
from tests.support.suites import build_answers_csv
from tests.support.variants import define_variants

pytestmark = pytest.mark.slow


async def test_an_experiment_is_started_from_the_form_and_its_best_variant_is_adopted(sandbox):
    define_variants()
    async with run_bot(sandbox) as slack, open_page(sandbox.url) as page:
        await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot exact_match suite=faq target=bad")
        await slack.type("/evaluate exact_match")
        form, channel = page.locator("dialog"), page.locator("main")
        await form.locator("#block-dataset select").select_option(label="faq")
        await form.locator("#block-target select").select_option("bad")
        for name in ("good", "cheap"):
            await form.locator("#block-more_targets select").select_option(name)
            await slack.wait_until_idle()
        await save_screenshot(page, "experiment-form")
        await form.get_by_role("button", name="Evaluate").click()
        await expect(channel.locator("table tr")).to_have_count(4)
        await channel.get_by_role("button", name="replies").last.click()
        await save_screenshot(page, "experiment")
        page.on("dialog", lambda dialog: dialog.accept())
        await channel.get_by_role("button", name="Use good").click()
        await expect(channel).to_contain_text(get_text("experiment.suite_asks", suite="faq", target="good"))


async def test_the_page_opens_on_the_disagreements_and_plots_each_variant(gradebot, tmp_path):
    targets = [f"--target={name}" for name in ("good", "cheap", "bad")]
    await asyncio.to_thread(gradebot, "evaluate", define_variants(), *targets, "-e", "exact_match", "-o", "all.html")
    async with open_page((tmp_path / "all.html").as_uri()) as page:
        await expect(page.locator("article:visible")).to_have_count(14)
        await expect(page.locator("svg circle")).to_have_count(6)
        await expect(page.locator("article:visible .failed .text").first).to_have_text("<b>no</b>")
        await save_screenshot(page, "experiment-report")
        await page.get_by_label("Show only").uncheck()
        await expect(page.locator("article:visible")).to_have_count(30)
