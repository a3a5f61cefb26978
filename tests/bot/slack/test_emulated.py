"""The bot's Web API calls against vercel-labs/emulate, which shares none of the sandbox's assumptions."""

import asyncio
import json
import socket
from pathlib import Path

import aiohttp
import pytest
from slack_sdk.web.async_client import AsyncWebClient

from bot.operations.runtime.context import Actor, Context, Job, JobState
from bot.operations.runtime.services import Services
from bot.sandbox.workspace import Workspace
from bot.settings import Settings, SlackSettings
from bot.slack.app import open_sender
from bot.slack.downloads import download_file
from bot.slack.outbox import Outbox
from bot.slack.profiles import ProfileCache
from bot.slack.sender import ChannelAccessError, ReplyDestination, SlackError
from bot.slack.views.blocks import build_message, build_modal, build_paragraph
from storage import jobs
from storage.scope import Scope
from storage.store import Store
from tests.support.processes import start_process
from tests.support.tools import get_node_tools_directory

pytestmark = pytest.mark.slow


@pytest.fixture
async def emulated(monkeypatch):
    # Slack takes arguments in the query or in the body. The emulator reads only a POST's body.
    api_call = AsyncWebClient.api_call

    def call_with_form_body(client, method, *, params=None, http_verb=None, **options):
        form = {key: str(value) for key, value in (params or {}).items() if value is not None}
        return api_call(client, method, **({"data": form} if form else {}), **options)

    monkeypatch.setattr(AsyncWebClient, "api_call", call_with_form_body)
    tools, scopes = get_node_tools_directory(), Workspace().manifest["oauth_config"]["scopes"]["bot"]
    # Only the test needs channels:join, to add the bot to a channel.
    token = {"token": "xoxb-test", "user": "gradebot", "scopes": [*scopes, "channels:join"]}
    seed = {"strict_scopes": True, "users": [{"name": "gradebot"}, {"name": "reader"}], "tokens": [token]}
    Path("seed.json").write_text(json.dumps({"slack": seed}))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = SlackSettings(bot_token="xoxb-test", api_url=f"http://127.0.0.1:{port}/api/")
    arguments = (
        "start",
        "--service",
        "slack",
        "--seed",
        "seed.json",
        "--port",
        port,
        "--base-url",
        f"http://127.0.0.1:{port}",
    )
    async with (
        start_process(tools / "node_modules/.bin/emulate", *arguments, program=["node"]),
        open_sender(settings) as (sender, http),
    ):

        async def call(method, **arguments):
            headers = {"Authorization": "Bearer xoxb-test"}
            async with http.post(settings.api_url + method, json=arguments, headers=headers) as response:
                return await response.json()

        async with asyncio.timeout(60):
            while True:
                try:
                    await call("auth.test")
                    break
                except aiohttp.ClientError:
                    await asyncio.sleep(0.1)
        yield settings, sender, http, call


async def test_messages_files_and_outbox_deduplication(emulated):
    settings, sender, http, call = emulated
    user = (await sender.call(sender.client.auth_test))["user_id"]
    channel = (await call("conversations.list"))["channels"][0]["id"]
    store, scope = Store(Path("gradebot.db")), Scope("T", channel, user)
    stored = await store.write(jobs.add_job, scope, "kind", "key", "{}", True)
    job = Job(Services(Settings.load(), store), Actor.from_owner(scope), JobState(), stored.id)
    outbox, report = Outbox(sender, user), Path("report.csv")
    report.write_text("質問,答え\n", "utf-8")

    async def post_messages():
        root_ts = await outbox.post(job, "top", build_message("a < b"), None)
        reply_ts = await outbox.post(job, "reply", build_message("reply"), root_ts)
        await outbox.upload(job, "file", channel, report, "file", root_ts)
        return root_ts, reply_ts

    root_ts, reply_ts = await post_messages()
    await store.write(lambda db: db.execute("update outbox set ts = null"))
    assert await post_messages() == (root_ts, reply_ts)
    assert await sender.update(channel, reply_ts, build_message("edited"))
    assert not await sender.update(channel, "1.000001", build_message("gone"))
    thread = (await call("conversations.replies", channel=channel, ts=root_ts))["messages"]
    assert [message["text"] for message in thread] == ["a &lt; b", "edited", "file"]
    assert await download_file(sender, http, settings, thread[-1]["files"][0]["id"]) == (
        "report.csv",
        report.read_bytes(),
    )
    await call("conversations.join", channel=channel)
    await sender.post_ephemeral(ReplyDestination(channel, user), build_message("only for you"))
    with pytest.raises(ChannelAccessError):
        await sender.post("CNOWHERE", build_message("lost"))
    store.close()


async def test_people_direct_messages_and_views(emulated):
    _, sender, _, call = emulated
    reader = next(user["id"] for user in (await call("users.list"))["members"] if user["name"] == "reader")
    store = Store(Path("gradebot.db"))
    people = ProfileCache(sender, Context.for_operator(Services(Settings.load(), store)))
    await people.fetch(reader)
    await people.close()
    assert await store.read(lambda db: db.execute("select id from people").fetchall()) == [(reader,)]
    assert await sender.post(await sender.open_dm(reader), build_message("hello"))
    await sender.publish_home(reader, {"type": "home", "blocks": [build_paragraph("home")]})
    trigger = (await call("views.generateTriggerId", user_id=reader))["trigger_id"]
    await sender.open_form(trigger, build_modal("trace", [build_paragraph("first")], submit=False))
    with pytest.raises(SlackError):
        await sender.open_form(trigger, build_modal("trace", [build_paragraph("again")], submit=False))
    store.close()
