"""A client and a server of different versions."""

import asyncio
import os
import re
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import MAIN_CHANNEL
from bot.server.process import serve_socket_mode
from evaluators import InputError, evaluate
from evaluators.version import VERSION
from tests.support.data import ROOT
from tests.support.messages import has_message
from tests.support.slack import build_sandbox_settings
from tests.support.suites import build_answers_csv


@pytest.fixture(autouse=True)
def api_token(isolated):
    os.environ["GRADEBOT_API_TOKEN"] = "a-long-token"


@pytest.fixture
async def server_url(sandbox, port):
    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)),
    ):
        yield f"http://127.0.0.1:{port}"


def collect_client_errors(gradebot, url):
    Path("faq.csv").write_bytes(build_answers_csv(count=2))
    with pytest.raises(InputError) as raised:
        evaluate("faq.csv").send(url, suite="faq", channel=MAIN_CHANNEL)
    return str(raised.value), gradebot(
        "evaluate", "faq.csv", "--suite", "faq", "--channel", MAIN_CHANNEL, "--server", url, status=2
    )


async def test_a_mismatch_reports_both_versions_and_creates_no_run(server_url, gradebot, monkeypatch):
    monkeypatch.setattr("bot.server.api.VERSION", "9.0.0")
    for message in await asyncio.to_thread(collect_client_errors, gradebot, server_url):
        assert has_message(message, "library.version_mismatch", client=VERSION, server="9.0.0")
    assert await asyncio.to_thread(gradebot, "runs", "--json") == []


async def test_a_client_without_a_version_header_gets_the_message_as_json(server_url):
    async with (
        aiohttp.ClientSession(headers={"Authorization": "Bearer a-long-token"}) as http,
        http.post(f"{server_url}/api/runs", json={}) as response,
    ):
        assert has_message((await response.json())["error"], "library.version_mismatch", client="0.1.0", server=VERSION)


async def test_a_server_without_a_version_header_is_reported_as_0_1_0(gradebot):
    async def reject(_):
        return web.json_response({"error": "unknown request"}, status=400)

    app = web.Application()
    app.router.add_post("/api/{route}", reject)
    async with Server(app) as server:
        for message in await asyncio.to_thread(collect_client_errors, gradebot, str(server.make_url("/"))):
            assert has_message(message, "library.version_mismatch", server="0.1.0")


def test_the_changelog_starts_with_the_current_version(gradebot):
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1] == VERSION
    assert VERSION in gradebot("--version")
