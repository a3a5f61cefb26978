import json
import os
import time
from urllib.parse import urlencode

import aiohttp
import pytest
from slack_sdk.signature import SignatureVerifier

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, TEAM_ID
from bot.server.process import serve_http_mode
from tests.support.data import as_csv, build_numbered_rows
from tests.support.endpoint import wait_forever
from tests.support.messages import has_message
from tests.support.processes import start_process
from tests.support.slack import SlackDriver, build_sandbox_settings, set_sandbox_environment, shows_message, wait_until


@pytest.fixture
async def send(sandbox):
    async with (
        open_services(build_sandbox_settings(sandbox, signing_secret="secret")) as services,
        serve_http_mode(services, "127.0.0.1", 0) as url,
        aiohttp.ClientSession() as http,
    ):

        async def post(body, secret="secret", age=0, **headers):
            timestamp = str(int(time.time() - age))
            signed_headers = {
                "X-Slack-Request-Timestamp": timestamp,
                "Content-Type": "application/x-www-form-urlencoded",
            }
            if secret:
                signed_headers["X-Slack-Signature"] = SignatureVerifier(secret).generate_signature(
                    timestamp=timestamp, body=body
                )
            async with http.post(url, data=body, headers=signed_headers | headers) as response:
                return response.status, await response.text()

        yield post


def build_command_body(sandbox):
    identifiers = {"team_id": TEAM_ID, "channel_id": MAIN_CHANNEL, "user_id": DEFAULT_USER, "trigger_id": "t"}
    url = sandbox.workspace.create_response_url(MAIN_CHANNEL, DEFAULT_USER)
    return urlencode({"command": "/grade", "text": "q | a | a", "response_url": url, **identifiers})


async def test_a_signed_request_is_answered(sandbox, send):
    assert (await send(build_command_body(sandbox)))[0] == 200
    assert (await wait_until(lambda: sandbox.workspace.messages))[0]["text"] == "✅ CORRECT"
    challenge = json.dumps({"type": "url_verification", "challenge": "abc"})
    assert "abc" in (await send(challenge, **{"Content-Type": "application/json"}))[1]


@pytest.mark.parametrize(
    "request_options",
    [{"secret": None}, {"secret": "wrong"}, {"age": 400}, {"age": -400}, {"X-Slack-Request-Timestamp": "soon"}],
)
async def test_unsigned_and_stale_requests_are_refused(sandbox, send, request_options):
    assert (await send(build_command_body(sandbox), **request_options))[0] == 401


def test_serve_names_what_is_not_set(gradebot):
    assert "SLACK_BOT_TOKEN, SLACK_SIGNING_SECRET" in gradebot("serve", "--http", status=2)
    os.environ["SLACK_BOT_TOKEN"] = "xoxb-1"
    assert has_message(gradebot("serve", status=2), "error.unset", variables="SLACK_APP_TOKEN")
    os.environ.update(SLACK_BOT_TOKEN="", SLACK_APP_TOKEN="xapp-1")
    assert has_message(gradebot("serve", status=2), "error.unset", variables="SLACK_BOT_TOKEN")


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"])
async def test_a_wrong_token_is_named(sandbox, variable):
    set_sandbox_environment(sandbox)
    os.environ[variable] = "wrong"
    async with start_process("serve") as server:
        _, stderr = await server.communicate()
    assert server.returncode == 2
    assert has_message(stderr.decode(), "error.token", variable=variable)


@pytest.mark.slow
async def test_a_killed_server_resumes_and_finishes_the_same_message(endpoint, sandbox):
    set_sandbox_environment(sandbox)
    slack = SlackDriver(sandbox)
    endpoint.script = lambda call: wait_forever() if call.number > 100 else None
    async with start_process("serve"):
        await wait_until(lambda: sandbox.socket.sockets)
        await slack.you.type(MAIN_CHANNEL, "@Gradebot", [slack.add_file(as_csv(build_numbered_rows(300)))])
        await wait_until(lambda: len(endpoint.calls) == 116)
    endpoint.script = lambda call: None
    async with start_process("serve") as server:
        await wait_until(lambda: "files" in slack.bot_messages[-1])
        server.terminate()
        assert await server.wait() == 0
    (message,) = [message for message in slack.bot_messages if "thread_ts" not in message]
    assert shows_message(message, "summary.counts", count=300, passed=225, failed=75, undecided="", ungraded=0)
    assert len(endpoint.calls) == 300 + 16
