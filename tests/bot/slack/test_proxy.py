"""Every kind of connection to Slack treats the proxy variables alike."""

import os
from base64 import b64encode
from pathlib import Path

import pytest
from aiohttp import web

from bot.sandbox.server import open_sandbox
from tests.support.processes import start_process
from tests.support.proxy import VIA_HEADER, open_proxy
from tests.support.slack import run_bot, set_sandbox_environment, shows_message
from tests.support.suites import build_answers_csv

REQUEST_KINDS = {"api", "socket", "files", "upload", "respond"}


@pytest.fixture
def routes():
    """The kinds of request that came through the proxy, and those that came directly."""
    return {"proxy": set(), "direct": set()}


@pytest.fixture
async def sandbox(routes):
    @web.middleware
    async def record_route(request, handler):
        routes["proxy" if request.headers.get("Via") == VIA_HEADER else "direct"].add(request.path.split("/")[1])
        return await handler(request)

    async with open_sandbox(0, [record_route]) as server:
        yield server


@pytest.fixture
async def proxy(isolated, sandbox):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    async with open_proxy(sandbox) as server:
        yield server


async def use_every_connection(sandbox):
    async with run_bot(sandbox) as slack:
        summary, *_, file = await slack.upload(build_answers_csv())
        assert shows_message(summary, "summary.counts", passed=30)
        assert slack.get_file_contents(file)
        await slack.type("/gradebot help")


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY"])
async def test_everything_goes_through_the_proxy(sandbox, proxy, routes, variable):
    os.environ |= {variable: proxy.url, "NO_PROXY": "intranet.example"}
    await use_every_connection(sandbox)
    assert routes == {"proxy": REQUEST_KINDS, "direct": set()}


@pytest.mark.parametrize("exempt", ["intranet.example, 127.0.0.1", "*"])
async def test_a_host_in_no_proxy_bypasses_the_proxy(sandbox, proxy, routes, exempt):
    os.environ |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": exempt}
    await use_every_connection(sandbox)
    assert routes == {"proxy": set(), "direct": REQUEST_KINDS}


async def test_the_proxy_gets_its_password_and_netrc_is_not_read(sandbox, proxy):
    Path("netrc").write_text("default login someone password other\n")
    os.environ |= {"HTTPS_PROXY": proxy.url.replace("http://", "me:word@"), "NETRC": str(Path("netrc").resolve())}
    await use_every_connection(sandbox)
    assert proxy.request_heads
    assert all(f"Proxy-Authorization: Basic {b64encode(b'me:word').decode()}" in head for head in proxy.request_heads)
    assert not any("\nAuthorization: Basic" in head for head in proxy.request_heads)


@pytest.mark.slow
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(sandbox, proxy):
    set_sandbox_environment(sandbox)
    os.environ["HTTPS_PROXY"] = proxy.url.replace("http://", "socks5://me:hunter2@")
    async with start_process("serve") as server:
        stderr = (await server.communicate())[1].decode()
    assert (server.returncode, "HTTPS_PROXY" in stderr, "hunter2" in stderr) == (2, True, False)


@pytest.mark.slow
async def test_the_demo_does_not_use_the_proxy(proxy):
    os.environ |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": "intranet.example"}
    async with start_process("demo", "--port", 0, "--no-browser") as demo:
        assert b"http://127.0.0.1" in await demo.stdout.readline()
    assert proxy.request_heads == []
