"""The sandbox rejects the requests that Slack rejects. Other tests depend on this."""

import aiohttp
import pytest
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL


def build_section(length):
    return {"type": "section", "text": {"type": "plain_text", "text": "x" * length}}


@pytest.fixture
def client(sandbox):
    return AsyncWebClient(sandbox.api.bot_token, base_url=sandbox.api_url)


@pytest.mark.parametrize(
    ("blocks", "code"),
    [
        ([build_section(3001)], "invalid_blocks"),
        ([build_section(0)], "invalid_blocks"),
        ([build_section(1)] * 51, "invalid_blocks"),
        ([{"type": "marquee"}], "invalid_blocks"),
        ([build_section(3000)] * 4, "msg_blocks_too_long"),
    ],
)
async def test_blocks_beyond_the_limits_are_rejected(client, blocks, code):
    with pytest.raises(SlackApiError, match=code):
        await client.chat_postMessage(channel=MAIN_CHANNEL, text="x", blocks=blocks)


async def test_a_trigger_id_is_single_use_and_expires(sandbox, client, monkeypatch):
    view = {"type": "modal", "title": {"type": "plain_text", "text": "Form"}, "blocks": [build_section(1)]}
    trigger_id = sandbox.workspace.issue_trigger(DEFAULT_USER)
    await client.views_open(trigger_id=trigger_id, view=view)
    with pytest.raises(SlackApiError, match="invalid_trigger_id"):
        await client.views_open(trigger_id=trigger_id, view=view)
    monkeypatch.setattr("bot.sandbox.workspace.TRIGGER_TTL_SECONDS", -1)
    with pytest.raises(SlackApiError, match="expired_trigger_id"):
        await client.views_open(trigger_id=sandbox.workspace.issue_trigger(DEFAULT_USER), view=view)


async def test_a_call_without_its_scope_is_rejected(sandbox, client):
    sandbox.workspace.manifest["oauth_config"]["scopes"]["bot"].remove("chat:write")
    with pytest.raises(SlackApiError, match="missing_scope"):
        await client.chat_postMessage(channel=MAIN_CHANNEL, text="x")


async def test_an_unacknowledged_command_times_out(sandbox, monkeypatch):
    monkeypatch.setattr("bot.sandbox.socket_mode.ACK_TIMEOUT_SECONDS", 0.05)
    async with aiohttp.ClientSession() as http, http.ws_connect(sandbox.api.create_socket_url()) as socket:
        await socket.receive()
        await sandbox.act_as().type(MAIN_CHANNEL, "/grade")
    assert "operation_timeout" in sandbox.workspace.messages[0]["text"]


async def test_a_used_or_expired_socket_url_is_rejected(sandbox, monkeypatch):
    used_url = sandbox.api.create_socket_url()
    monkeypatch.setattr("bot.sandbox.socket_mode.TICKET_TTL_SECONDS", -1)
    async with aiohttp.ClientSession() as http, http.ws_connect(used_url):
        for url in (used_url, sandbox.api.create_socket_url()):
            with pytest.raises(aiohttp.WSServerHandshakeError):
                await http.ws_connect(url)


@pytest.mark.parametrize("header", [{"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}])
async def test_a_cross_origin_request_is_rejected(sandbox, header):
    async with aiohttp.ClientSession() as http:
        response = await http.post(
            f"{sandbox.url}/page/type", json={"channel": MAIN_CHANNEL, "text": "hi"}, headers=header
        )
    assert (response.status, sandbox.workspace.messages) == (403, [])
