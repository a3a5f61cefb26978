"""OTLP JSON traces, and a server that receives them."""

import os
import secrets
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import MAIN_CHANNEL
from bot.server.process import serve_socket_mode
from tests.support.slack import SlackDriver, build_sandbox_settings, wait_until

TOKEN = "only-for-traces"
UNHELPFUL_ANSWER = "Sorry, call us."


def define_monitor(monitor="", traffic="", checks='["helpful"]', top=""):
    os.environ["GRADEBOT_TRACE_TOKEN"] = TOKEN
    with Path("gradebot.toml").open("w", encoding="utf-8") as file:
        file.write(f"""{top}
            [checks.helpful]
            kind = "contains"
            value = "call us"
            negate = true
            [monitors.prod]
            service = "shop"
            channel = "{MAIN_CHANNEL}"
            checks = {checks}
            {monitor}
            [traffic]
            settle_seconds = 0
            {traffic}
        """)


def build_span(trace_id, attributes, parent="", start=0, end=1, **fields):
    return {
        "traceId": trace_id,
        "spanId": secrets.token_hex(8),
        "parentSpanId": parent,
        "startTimeUnixNano": str(start * 10**9),
        "endTimeUnixNano": end * 10**9,
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        **fields,
    }


def build_exchange_span(question, answer, **attributes):
    return build_span(secrets.token_hex(16), {"input.value": question, "output.value": answer, **attributes})


def build_chat(*texts):
    """Return alternating user and assistant messages, starting with the user."""
    return [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]


def build_daily_spans(size=40, failing=()):
    """Return `size` spans. The questions in `failing` get UNHELPFUL_ANSWER."""
    passing_spans = [
        build_exchange_span(f"Where is parcel {index}?", "On its way.", release="v1")
        for index in range(size - len(failing))
    ]
    return passing_spans + [build_exchange_span(question, UNHELPFUL_ANSWER, release="v2") for question in failing]


def build_export_request(spans, service="shop"):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


class TraceSender(SlackDriver):
    url = ""

    async def post(self, headers=None, **body):
        """Return the reply, with its body as `data`."""
        headers = {"Authorization": f"Bearer {TOKEN}", **(headers or {})}
        async with aiohttp.ClientSession() as http, http.post(self.url, headers=headers, **body) as reply:
            reply.data = await (reply.json() if reply.content_type == "application/json" else reply.read())
            return reply

    async def send(self, spans, service="shop"):
        reply = await self.post(json=build_export_request(spans, service))
        assert reply.status == 200, reply.data
        return reply.data


@asynccontextmanager
async def run_trace_receiver(sandbox, port):
    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)) as bot,
    ):
        await wait_until(lambda: sandbox.socket.sockets)
        sender = TraceSender(sandbox, bot)
        sender.url = f"http://127.0.0.1:{port}/v1/traces"
        yield sender
