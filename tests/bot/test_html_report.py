from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import open_page, save_screenshot
from tests.support.data import as_csv
from tests.support.messages import get_text

pytestmark = pytest.mark.slow

LONG_ANSWER = "Refunds go back to the card that paid, and the bank may take a while to show them. " * 20 + "The end."
ROWS = [
    ("What is the capital of Peru?", "Lima", "It is <b>Cusco</b>."),
    ("How long does a refund take?", "5 days", LONG_ANSWER),
    ("返品の期限は？", "30日以内", "到着から３０ 日以内です。ﾃﾝﾄも同じです。"),
    ("Where is the capital\nform?", "Online", "https://shop.example/" + "x" * 200),
]


@pytest.fixture
async def report_url(slack):
    """The file URL of an HTML report whose thread has a question and its answer."""
    summary, *_ = await slack.upload(as_csv(ROWS), "faq.csv", "@Gradebot suite=faq")
    await slack.type("@Gradebot why is the Peru one wrong?", thread_ts=summary["ts"])
    Path("report.html").write_bytes(slack.get_file_contents((await slack.click(summary, "full_report"))[0]))
    return Path("report.html").resolve().as_uri()


async def test_the_discussion_has_the_bots_replies(report_url):
    async with open_page(report_url) as page:
        await expect(page.locator("#discussion dt")).to_have_text(["You", "Gradebot"])
        await expect(page.locator("#discussion dd").last).to_contain_text("Answer: It is <b>Cusco</b>.")
        await expect(page.locator("article", has_text="I took this to mean")).to_contain_text("Row 1")
        await save_screenshot(page, "report-discussion")


async def test_search_matches_several_terms_ignoring_width_and_spacing(report_url):
    async with open_page(report_url) as page:
        for query, expected_rows in {
            "capital": [1, 4],
            "  LIMA   capital ": [1],
            "ｐｅｒｕ　ｌｉｍａ": [1],
            "から30日 テント": [3],
            "5days": [2],
            '"capital form"': [4],
            '"form capital"': [],
            "peru refund": [],
            "": [1, 2, 3, 4],
        }.items():
            await page.get_by_label("Search").fill(query)
            await expect(page.locator("article:visible h2")).to_contain_text(
                [get_text("row.number", row=row) for row in expected_rows]
            )
            await expect(page.locator("output")).to_have_text(f"{len(expected_rows)} of 4 rows")


async def test_a_long_answer_collapses_and_expands_in_a_mobile_viewport(report_url):
    async with open_page(report_url) as page:
        await page.set_viewport_size({"width": 375, "height": 700})
        await page.reload()
        answer = page.locator("dd", has_text="The end.")
        assert await page.evaluate("document.documentElement.scrollWidth") == 375
        collapsed_box = await answer.bounding_box()
        assert (collapsed_box["width"] > 320, collapsed_box["height"] < 300) == (True, True)
        await answer.scroll_into_view_if_needed()
        await save_screenshot(page, "report-phone")
        await answer.get_by_role("button", name="Show all").click()
        assert await answer.locator("div").evaluate("text => text.scrollHeight === text.clientHeight")
        await page.get_by_label("Search").fill("refund")
        await answer.get_by_role("button", name="Show less").click()
        assert (await answer.bounding_box())["height"] == collapsed_box["height"]
