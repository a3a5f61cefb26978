from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.messages import get_text
from tests.support.slack import run_bot
from tests.support.writer import generate_writer_reply, write_guide

pytestmark = pytest.mark.slow


async def test_generated_pairs_are_reviewed_and_updated_when_the_document_changes(endpoint, sandbox):
    endpoint.script = lambda call: (
        (reply := generate_writer_reply(call)) and reply.replace('"answer": "500"', '"answer": "77"')
    )
    guide = Path(write_guide(12)).read_bytes()
    async with run_bot(sandbox) as slack, open_page(sandbox.url) as page:
        summary, _ = await slack.upload(guide, "guide.md", "@Gradebot generate 8 pairs")
        await save_screenshot(page, "pairs-summary")
        await page.get_by_role("button", name="Review pairs").click()
        drop_reason = get_text("generate.dropped", why=get_text("flaw.not_in_quote"))
        await expect(page.locator("main")).to_contain_text(drop_reason)
        await save_screenshot(page, "pairs-review")
        await slack.click(summary, "save_pairs")
        await slack.submit()
        await slack.upload(
            guide.replace(b"code 50", b"code 70").partition(b"# Gate 9")[0], "guide.md", "@Gradebot generate 1 pair"
        )
        await expect(page.locator("main")).to_contain_text("would become")
        await save_screenshot(page, "stale-cases")
        await page.get_by_role("button", name="unedited").click()
        await expect(page.locator("main")).to_contain_text("Saved guide v2")
        await save_screenshot(page, "stale-updated")
