"""A scripted OpenAI-compatible server on loopback. It runs on its own thread, so blocking clients can call it."""

import asyncio
import inspect
import json
import threading
import time
import zlib
from dataclasses import dataclass

from aiohttp import web


@dataclass
class EndpointCall:
    number: int
    body: dict
    headers: dict
    received_at: float
    path: str

    @property
    def material(self):
        return json.loads(self.body["messages"][-1]["content"])


def build_error_response(status, message="No.", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def build_completion_response(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 20}})


def build_verdict_json(value, reasoning="As scripted."):
    return json.dumps({"reasoning": reasoning, "verdict": value})


def judge_by_containment(call):
    material = call.material
    is_correct = any(reference in material["answer"] for reference in material["references"])
    return build_verdict_json("CORRECT" if is_correct else "INCORRECT")


class ScriptedEndpoint:
    """`script` takes a call and returns the reply text, a complete response, or None for the default reply."""

    def __init__(self):
        self.script = lambda call: None
        self.delay = 0
        self.vectors = {}
        self.calls = []
        self.requests = self.in_flight = self.max_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{prefix:v1|openai}/{path:(?s:.*)}", self._handle_request)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        self._run_coroutine(self._runner.setup())
        self._run_coroutine(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def close(self):
        if self._thread.is_alive():
            self._run_coroutine(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _run_coroutine(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _handle_request(self, request):
        self.requests += 1
        body = await request.json()
        call = EndpointCall(len(self.calls) + 1, body, dict(request.headers), time.monotonic(), request.path_qs)
        self.calls.append(call)
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay)
            reply = self.script(call)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        if isinstance(reply, web.StreamResponse):
            return reply
        if "input" in body:
            embeddings = [
                {"index": index, "embedding": self._get_vector(text)} for index, text in enumerate(body["input"])
            ]
            return web.json_response({"data": embeddings[::-1], "usage": {"prompt_tokens": len(embeddings)}})
        return build_completion_response(judge_by_containment(call) if reply is None else reply)

    def _get_vector(self, text):
        return self.vectors.get(text) or [
            zlib.crc32(f"{dimension}{text}{dimension}".encode()) % 201 - 100 for dimension in range(32)
        ]


async def wait_forever(call=None):
    await asyncio.Event().wait()
