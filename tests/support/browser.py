import os
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright, expect

from tests.support.tools import find_chromium

expect.set_options(timeout=30_000)


@asynccontextmanager
async def open_page(url):
    """Yield a page, and fail the test if it raised a script error."""
    executable, errors = find_chromium(), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])
        page = await browser.new_page(viewport={"width": 1360, "height": 820}, device_scale_factor=1.5)
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(url)
        yield page
        await browser.close()
    assert errors == []


async def switch_user(page, name):
    """Switch the sandbox page to the user `name`, and wait until the page shows their view."""
    button = page.get_by_role("group", name="Act as").get_by_role("button", name=name, exact=True)
    await button.click()
    await expect(button).to_have_attribute("aria-pressed", "true")


async def save_screenshot(page, name):
    """Save a screenshot if the SCREENSHOTS variable names a directory."""
    if output_directory := os.environ.get("SCREENSHOTS"):
        await page.mouse.move(0, 0)
        await page.screenshot(path=Path(output_directory) / f"{name}.png")
