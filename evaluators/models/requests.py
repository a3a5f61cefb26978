"""A request's context and estimated size, which the session, the endpoint and the dialect share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Approximate for English, and for Japanese and Chinese, where a 3-byte character is a little under a token.
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class RequestContext:
    # True for an interactive request.
    is_urgent: bool
    stop_event: asyncio.Event
    # Called with the body of a request that was sent and then cancelled.
    on_abandoned: Callable[[dict[str, Any]], None]


def estimate_prompt_tokens(body: dict[str, Any]) -> int:
    texts = body.get("input") or (message["content"] for message in body["messages"])
    return sum(len(text.encode()) for text in texts) // BYTES_PER_TOKEN
