"""A fake model server with a fixed delay: python benchmarks/endpoint.py PORT SECONDS"""

import asyncio
import json
import sys

from aiohttp import web


def create_app(delay: float) -> web.Application:
    async def handle_completion(request: web.Request) -> web.Response:
        body = await request.json()
        await asyncio.sleep(delay)
        verdict_json = json.dumps(
            {"reasoning": "The answer names the same thing as the reference.", "verdict": "CORRECT"}
        )
        message = {"role": "assistant", "content": verdict_json if "response_format" in body else "GRADE: CORRECT"}
        return web.json_response(
            {
                "id": "benchmark",
                "object": "chat.completion",
                "created": 0,
                "model": body["model"],
                "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
                "usage": {"prompt_tokens": 300, "completion_tokens": 30, "total_tokens": 330},
            }
        )

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle_completion)
    return app


if __name__ == "__main__":
    port, delay = int(sys.argv[1]), float(sys.argv[2])
    web.run_app(create_app(delay), host="127.0.0.1", port=port, access_log=None, print=lambda _: print(flush=True))
