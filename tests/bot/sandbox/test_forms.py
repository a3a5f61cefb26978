"""Rendering of Block Kit form elements in the sandbox, driven by a minimal Bolt app."""

import pytest
from playwright.async_api import expect
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox.workspace import DEFAULT_USER
from bot.slack.views.blocks import (
    build_actions,
    build_input,
    build_option,
    build_paragraph,
    build_plain,
    build_text_box,
)
from tests.support.browser import open_page, save_screenshot
from tests.support.slack import wait_until

MERGE, REPLACE = build_option("merge", "Merge", "Adds 2 cases"), build_option("replace", "Replace", "Removes <8> cases")


def build_radio_buttons(name, **properties):
    return {"type": "radio_buttons", "action_id": name, "options": [MERGE, REPLACE], **properties}


def build_modal(title, *blocks):
    buttons = {"submit": build_plain("Save"), "close": build_plain("Not now")}
    return {"type": "modal", "callback_id": "form", "title": build_plain(title), "blocks": list(blocks), **buttons}


@pytest.fixture
async def app(sandbox):
    """A Bolt app that acknowledges each request with the next of `replies` and appends its body to `received`."""
    client = AsyncWebClient(sandbox.api.bot_token, base_url=sandbox.api_url)
    app = AsyncApp(client=client)
    app.replies, app.received = [], []

    @app.view("form")
    @app.action("preview")
    async def handle_request(ack, body):
        app.received.append(body)
        await ack(**(app.replies.pop(0) if app.replies else {}))

    handler = AsyncSocketModeHandler(app, sandbox.api.app_token)
    await handler.connect_async()
    await wait_until(lambda: sandbox.socket.sockets)
    app.open = lambda form: client.views_open(trigger_id=sandbox.workspace.issue_trigger(DEFAULT_USER), view=form)
    yield app
    await handler.close_async()


@pytest.mark.slow
async def test_a_submission_can_update_the_modal_with_radio_buttons(sandbox, app):
    name_input = build_input("Name", build_text_box("name"))
    note_input = build_input("Note", build_text_box("second", "fresh")) | {"block_id": "first"}
    second_view = build_modal(
        "It exists", name_input, note_input, build_input("How", build_radio_buttons("how", initial_option=MERGE))
    )
    app.replies = [{"response_action": "update", "view": second_view}]
    async with open_page(sandbox.url) as page:
        form = page.locator("dialog")
        await app.open(build_modal("Save cases", name_input, build_input("Note", build_text_box("first"))))
        await form.get_by_label("Note").fill("stale")
        await form.get_by_role("button", name="Save").click()
        await expect(form.get_by_role("alert")).to_contain_text("required")
        await form.get_by_label("Name").fill("faq")
        await form.get_by_role("button", name="Save").click()

        await expect(form.locator("header")).to_have_text("It exists")
        await expect(form.get_by_role("alert")).to_have_count(0)
        await expect(form.get_by_label("Name")).to_have_value("faq")
        await expect(form.get_by_label("Note")).to_have_value("fresh")
        await expect(form.get_by_role("button", name="Not now")).to_be_visible()
        radio_group = form.get_by_role("radiogroup", name="How")
        await expect(radio_group.get_by_role("radio", name="Merge")).to_be_checked()
        await radio_group.get_by_role("radio", name="Removes <8> cases").check()
        await expect(radio_group.get_by_role("radio", name="Merge")).not_to_be_checked()
        await save_screenshot(page, "radio-buttons")
        await form.get_by_role("button", name="Save").click()
        await expect(form).to_be_hidden()
    first_submission, last_submission = (body["view"] for body in app.received)
    assert last_submission["state"]["values"]["how"]["how"] == {"type": "radio_buttons", "selected_option": REPLACE}
    assert (first_submission["id"] == last_submission["id"], first_submission["hash"] == last_submission["hash"]) == (
        True,
        False,
    )


@pytest.mark.slow
async def test_radio_buttons_outside_an_input_dispatch_an_action(sandbox, app):
    async with open_page(sandbox.url) as page:
        await app.open(
            build_modal("Save cases", build_paragraph("Choose"), build_actions(build_radio_buttons("preview")))
        )
        await page.get_by_role("radio", name="Replace").check()
        (body,) = await wait_until(lambda: app.received)
        await page.keyboard.press("Escape")
        await expect(page.locator("dialog")).to_be_hidden()
    assert (body["type"], body["actions"][0]["selected_option"]) == ("block_actions", REPLACE)


async def test_a_form_stays_open_on_a_missing_choice_or_an_invalid_update(sandbox, app):
    app.replies = [
        {"response_action": "update", "view": build_modal("A title that is far too long", build_paragraph("Hi"))}
    ]
    await app.open(build_modal("Save cases", build_input("How", build_radio_buttons("how"))))
    assert "required" in (await sandbox.act_as().submit_form({}))["how"]
    assert "title of modal is over 24" in (await sandbox.act_as().submit_form({"how": "merge"}))[""]
    assert sandbox.workspace.views[DEFAULT_USER]["title"]["text"] == "Save cases"
