"""Drive the real bot through the sandbox."""

import asyncio
import os
from contextlib import asynccontextmanager

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import BOT_USER, MAIN_CHANNEL
from bot.server.process import serve_socket_mode
from bot.settings import Settings, SlackSettings
from tests.support.messages import get_text, has_message


async def wait_until(condition, timeout_seconds=60):
    async with asyncio.timeout(timeout_seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


async def wait_for_jobs_and_events(server):
    """Wait until `server`, a `Server` or a `Bot`, is idle. Jobs publish events, and events submit jobs."""
    async with asyncio.timeout(90):
        while tasks := await server.events.dispatch() + server.jobs.list_tasks():
            await asyncio.wait(tasks)
        # A job that ended during the last poll may have published an event.
        if await server.events.dispatch() or server.jobs.list_tasks():
            await wait_for_jobs_and_events(server)


def walk_nodes(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from walk_nodes(child)


def get_visible_text(message):
    if not message.get("blocks"):
        return message.get("text", "")
    parts = []
    for node in walk_nodes(message["blocks"]):
        if isinstance(node.get("text"), str):
            parts.append(node["text"] if node["type"] == "text" else f"\n{node['text']}")
    return "".join(parts)


def shows_message(message, code, /, **parameters):
    """Return whether a Slack message or view shows the catalogue entry `code` with `parameters`."""
    return has_message(get_visible_text(message), code, **parameters)


def get_button_ids(message):
    return [node["action_id"] for node in walk_nodes(message.get("blocks")) if node.get("type") == "button"]


def set_sandbox_environment(sandbox):
    """Set the environment variables that make subprocesses connect to `sandbox`."""
    os.environ.update(
        SLACK_BOT_TOKEN=sandbox.api.bot_token, SLACK_APP_TOKEN=sandbox.api.app_token, SLACK_API_URL=sandbox.api_url
    )


def build_sandbox_settings(sandbox, **slack):
    tokens = {"bot_token": sandbox.api.bot_token, "app_token": sandbox.api.app_token}
    return Settings.load().model_copy(update={"slack": SlackSettings(**tokens, api_url=sandbox.api_url, **slack)})


class SlackDriver:
    """Each action waits until the bot is idle, and returns the bot's new messages."""

    def __init__(self, sandbox, bot=None):
        self.sandbox = sandbox
        self.workspace = sandbox.workspace
        self.you = sandbox.act_as()
        self.bot = bot

    @property
    def form(self):
        return self.workspace.views.get(self.you.id)

    @property
    def bot_messages(self):
        return [message for message in self.workspace.messages if message["user"] == BOT_USER]

    async def wait_until_idle(self):
        await wait_until(lambda: not self.bot.request_tasks)
        await wait_for_jobs_and_events(self.bot)

    async def collect_replies(self, action):
        previous_count = len(self.bot_messages)
        await action
        await self.wait_until_idle()
        return self.bot_messages[previous_count:]

    async def type(self, text, channel=MAIN_CHANNEL, user=None, **options):
        return await self.collect_replies(self._get_person(user).type(channel, text, **options))

    def add_file(self, data, name="answers.csv"):
        return self.workspace.add_file(name, data).id

    async def upload(self, data, name="answers.csv", text="@Gradebot", **options):
        return await self.type(text, files=[self.add_file(data, name)], **options)

    def start_click(self, message, action_id, choice=None, user=None, values=None):
        block_index = next(
            index
            for index, block in enumerate(message["blocks"])
            for node in walk_nodes(block)
            if node.get("action_id") == action_id
        )
        values = values or {str(block_index): choice}
        return self._get_person(user).click(message["channel"], message["ts"], block_index, action_id, values)

    async def click(self, *args, **kwargs):
        return await self.collect_replies(self.start_click(*args, **kwargs))

    async def submit(self, **values):
        previous_count = len(self.bot_messages)
        assert await self.you.submit_form(values) == {}
        await self.wait_until_idle()
        return self.bot_messages[previous_count:]

    def get_thread(self, message):
        return [reply for reply in self.workspace.messages if reply.get("thread_ts") == message["ts"]]

    def get_row_message(self, message, number):
        """Return the reply for row `number` in the thread of `message`."""
        return next(
            reply
            for reply in self.get_thread(message)
            if f"{get_text('row.number', row=number)}:" in reply.get("text", "")
        )

    def get_file_contents(self, message):
        return self.workspace.files[message["files"][0]["id"]].data

    def _get_person(self, user):
        return self.sandbox.act_as(user) if user else self.you


@asynccontextmanager
async def run_bot(sandbox):
    async with open_services(build_sandbox_settings(sandbox)) as services, serve_socket_mode(services) as bot:
        await wait_until(lambda: sandbox.socket.sockets)
        yield SlackDriver(sandbox, bot)
