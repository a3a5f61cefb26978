import asyncio
import json

import pytest
from playwright.async_api import expect

from bot.cli.demo import build_example_targets
from tests.support.browser import open_page, save_screenshot
from tests.support.data import EXAMPLES
from tests.support.messages import get_text

pytestmark = pytest.mark.slow


async def test_the_demos_agent_shows_its_failing_turn_in_the_thread(slack):
    slack.bot.services.settings.targets.update(build_example_targets())
    await slack.upload((EXAMPLES / "agent-chats.csv").read_bytes(), "agent-chats.csv", "@Gradebot target=shop-agent")
    async with open_page(slack.sandbox.url) as page:
        await page.locator("main").get_by_role("button", name="replies").click()
        row = page.locator("aside article", has_text=get_text("row.number", row=7))
        await expect(row).to_contain_text("expected cancel_order(order=C7), got lookup_order(order=C7)")
        await expect(row.locator("code").last).to_have_text("lookup_order(order=C7)")
        await row.scroll_into_view_if_needed()
        await save_screenshot(page, "conversation-row")
        await row.get_by_role("button", name="Trace").click()
        await expect(page.locator("dialog")).to_contain_text("❌ 3. User")
        await save_screenshot(page, "conversation-trace")


async def test_a_long_transcript_in_the_report_collapses_to_its_failing_turn(gradebot, tmp_path):
    messages = []
    for turn in range(1, 21):
        tool_call = {"name": "refund" if turn == 9 else "look", "arguments": {"order": f"<b>{turn}"}}
        messages += [{"role": "user", "content": f"Question {turn}."}, {"role": "assistant", "tool_calls": [tool_call]}]
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": messages}))
    await asyncio.to_thread(gradebot, "evaluate", "log.jsonl", "-e", "tool_calls:forbid=refund", "-o", "report.html")
    async with open_page((tmp_path / "report.html").as_uri()) as page:
        visible_messages = page.locator(".transcript p:visible")
        await expect(visible_messages).to_have_text(["❌ 9. User Question 9.", "→ Call refund(order=<b>9)"])
        await page.locator(".transcript button").click()
        await expect(visible_messages).to_have_count(40)
