"""Server behaviour when the Socket Mode connection drops."""

import sys

import pytest
from aiohttp import web

from tests.support.messages import has_message
from tests.support.processes import start_process
from tests.support.slack import set_sandbox_environment, wait_until


@pytest.fixture
def socket_faults(sandbox, faults):
    return faults[sandbox.api.socket_path.rpartition("/")[2]]


@pytest.mark.slow
async def test_each_reconnect_attempt_requests_a_new_url(slack, sandbox, socket_faults):
    async def consume_socket_url(request, handler):
        # The sandbox consumes the ticket, then refuses the request because it has no Upgrade header.
        return await handler(request.clone(headers={"Host": request.host}))

    socket_faults.append(consume_socket_url)
    await sandbox.socket.close()
    await wait_until(lambda: not socket_faults and sandbox.socket.sockets, 30)
    assert (await slack.type("/grade q | a | a"))[0]["text"] == "✅ CORRECT"


@pytest.mark.slow
async def test_a_socket_that_slack_is_about_to_close_is_used_until_the_next_is_open(slack, sandbox, faults):
    replies = []

    async def send_command_during_reconnect(request, handler):
        replies.extend(await slack.type("/grade q | a | a"))
        return await handler(request)

    (old_socket,) = sandbox.socket.sockets
    faults["apps.connections.open"].append(send_command_during_reconnect)
    await old_socket.send_json({"type": "disconnect", "reason": "warning"})
    await wait_until(lambda: sandbox.socket.sockets and old_socket not in sandbox.socket.sockets)
    replies += await slack.type("/grade q | 1 | 2")
    assert [reply["text"] for reply in replies] == ["✅ CORRECT", "❌ INCORRECT"]


@pytest.mark.slow
@pytest.mark.parametrize("is_down_at_startup", [False, True])
async def test_a_server_whose_socket_stays_down_exits_with_the_cause(sandbox, socket_faults, is_down_at_startup):
    set_sandbox_environment(sandbox)
    short_timeout_script = (
        "import runpy, bot.slack.socket_client as client; client.RECONNECT_TIMEOUT_SECONDS = 4; runpy.run_module('bot')"
    )
    socket_faults += [] if is_down_at_startup else [None]
    socket_faults += [web.Response(status=503) for _ in range(20)]
    async with start_process("-c", short_timeout_script, "serve", program=[sys.executable]) as server:
        await server.stdout.readline()
        await sandbox.socket.close()
        log = (await server.communicate())[1].decode()
    assert server.returncode == 3, log
    assert has_message(log.splitlines()[-1], "connection.down", seconds=4, cause="HTTP 503")
    assert sandbox.api.socket_path not in log
