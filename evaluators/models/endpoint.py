"""The connection to a model server, shared by the whole process: its client, limiter, timeouts and retries.

Importing the SDK takes over a second, so import this module only once a model is needed.
"""

import asyncio
import random
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import httpx2
import openai
from pydantic_core import to_json

from evaluators import limits
from evaluators.errors import EndpointDown, ModelError, NoReply
from evaluators.models.config import ModelConfig
from evaluators.models.dialect import Dialect
from evaluators.models.failures import (
    HaltedError,
    ReplyTooLargeError,
    RequestRejectedError,
    ThrottledError,
    UnreachableError,
    classify_http_error,
    parse_retry_after,
)
from evaluators.models.limiter import Limiter
from evaluators.models.requests import RequestContext
from evaluators.redaction import redact, register_secret
from evaluators.text import replace_surrogates, truncate_text

MAX_ATTEMPTS = 3
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 20.0
# How long to retry while every response is a 429. Rate limits are per minute.
THROTTLE_TIMEOUT_SECONDS = 180.0
# A request fails after this many 429s if others succeed, since the throttling is specific to it.
MAX_THROTTLES = 20
_MARKUP = re.compile(r"<(script|style)\b.*?</\1>|<[^<>]*>", re.S | re.I)


class Endpoint:
    def __init__(self, config: ModelConfig) -> None:
        config.require_key()
        self._config = config
        register_secret("API_KEY", config.api_key)
        self._limiter = Limiter(config.concurrency)
        provider = config.provider
        self._dialects = defaultdict[str, Dialect](lambda: Dialect(provider, provider.token_parameter))
        # The maximum number of texts per request, by embedding model.
        self.embedding_batch_sizes = defaultdict[str, int](lambda: provider.embedding_batch_size)
        self._last_success_time = 0.0
        # Both limiter queues can be at capacity, and waiting for a pooled connection would count towards the timeout.
        pool_limits = httpx2.Limits(max_connections=2 * config.concurrency)
        http_client = openai.DefaultAioHttpClient(limits=pool_limits, event_hooks={"response": [_limit_response_size]})
        key_headers = {provider.key_header: config.api_key} if provider.key_header and config.api_key else {}
        base_url = config.url.partition("?")[0]
        self._client = openai.AsyncOpenAI(api_key=config.api_key or "none", base_url=base_url, http_client=http_client)
        # The SDK deep-copies the default of each omitted option.
        self._options = openai.RequestOptions(
            max_retries=0, timeout=None, headers=key_headers, params={}, security={"bearer_auth": True}
        )

    async def close(self) -> None:
        await self._client.close()

    async def chat[T](
        self, body: dict[str, Any], parse: Callable[[Any], T], context: RequestContext, can_disable_reasoning: bool
    ) -> tuple[T, list[str]]:
        """Return the reply as parsed by `parse`, and the parameters of `body` that had to be omitted."""
        model = body["model"]
        dialect = self._dialects[model]
        while True:
            payload = dialect.adapt_request(body, can_disable_reasoning)
            try:
                reply = await self.post("/chat/completions", payload, parse, context)
            except RequestRejectedError as rejection:
                if not (fallback := dialect.get_fallback(rejection, payload, can_disable_reasoning)):
                    raise
                dialect = fallback
            else:
                if dialect is not self._dialects[model]:
                    self._dialects[model] = self._dialects[model].merge_learned(dialect, payload)
                return reply, sorted(dialect.omitted_parameters.intersection(body))

    async def post[T](self, path: str, body: dict[str, Any], parse: Callable[[Any], T], context: RequestContext) -> T:
        """Send a request with retries. No attempt starts once `context.stop_event` is set."""
        started_at = time.monotonic()
        failure_count = throttle_count = 0
        while True:
            async with self._limiter.acquire_slot(context.is_urgent):
                if context.stop_event.is_set():
                    raise HaltedError
                sent_at = time.monotonic()
                try:
                    reply = await self._send(path, body, parse)
                except asyncio.CancelledError:
                    context.on_abandoned(body)
                    raise
                except openai.APIStatusError as status_error:
                    error = self._classify_status_error(status_error, body["model"])
                    delay = parse_retry_after(status_error.response.headers)
                except ModelError as model_error:
                    error, delay = model_error, 0.0
                else:
                    self._last_success_time = time.monotonic()
                    self._limiter.record_success(self._last_success_time - sent_at)
                    return reply
                if isinstance(error, ThrottledError):
                    delay = delay or _compute_backoff(throttle_count)
                    throttle_count += 1
                    if throttle_count >= MAX_THROTTLES and self._last_success_time > started_at:
                        raise error
                    if time.monotonic() + delay - max(started_at, self._last_success_time) > THROTTLE_TIMEOUT_SECONDS:
                        raise EndpointDown(error.notice)
                    self._limiter.record_throttle(sent_at, delay)
                    continue
            failure_count += 1
            is_down = isinstance(error, UnreachableError) and self._last_success_time < started_at
            if is_down and failure_count == MAX_ATTEMPTS:
                raise EndpointDown(error.notice)
            if not isinstance(error, NoReply) or failure_count == MAX_ATTEMPTS or delay > THROTTLE_TIMEOUT_SECONDS:
                raise error
            await asyncio.sleep(delay or _compute_backoff(failure_count - 1))

    async def _send[T](self, path: str, body: dict[str, Any], parse: Callable[[Any], T]) -> T:
        try:
            # The SDK's timeout is for each read, which a server that trickles bytes never trips.
            async with asyncio.timeout(self._config.timeout):
                # `post` skips the SDK's parameter transform, which is over half the CPU of a call.
                url = self._config.build_request_url(path, body["model"])
                reply = await self._client.post(url, content=to_json(body), cast_to=object, options=self._options)
            return parse(reply)
        except TimeoutError:
            raise NoReply("model.timeout", seconds=self._config.timeout) from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, ReplyTooLargeError):
                raise error.__cause__ from None
            raise UnreachableError("model.unreachable") from None
        except LookupError, TypeError, ValueError, AttributeError:
            raise NoReply("model.not_a_reply") from None

    def _classify_status_error(self, error: openai.APIStatusError, model: str) -> ModelError:
        # Gemini wraps its error in a list.
        detail: Any = error.body[0] if isinstance(error.body, list) and error.body else error.body
        for key in ("error", "message"):
            detail = detail.get(key, detail) if isinstance(detail, dict) else detail
        codes = f"{error.code} {error.type} {error.param}"
        key_variable = self._config.provider.key_variable if self._config.provider_name else "OPENAI_API_KEY"
        return classify_http_error(error.status_code, self._format_error_detail(detail), codes, model, key_variable)

    def _format_error_detail(self, detail: object) -> str:
        text = redact(replace_surrogates(str(detail or "")))[:20_000]
        # A firewall responds with an HTML page, so strip the markup around its reason.
        text = " ".join((_MARKUP.sub(" ", text) if text.lstrip().startswith("<") and "</" in text else text).split())
        return truncate_text(text.replace(self._config.api_key, "[key]") if self._config.api_key else text, 400)


@dataclass
class _SizeLimitedStream(httpx2.AsyncByteStream):
    stream: httpx2.AsyncByteStream
    limit: int

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self.stream:
            if (size := size + len(chunk)) > self.limit:
                raise ReplyTooLargeError(self.limit)
            yield chunk

    async def aclose(self) -> None:
        await self.stream.aclose()


async def _limit_response_size(response: httpx2.Response) -> None:
    """Stop reading at the size limit, so that an oversized response fails only its own row."""
    is_embeddings = response.request.url.path.endswith("/embeddings")
    if isinstance(response.stream, httpx2.AsyncByteStream):
        limit = limits.MAX_EMBEDDINGS_REPLY_BYTES if is_embeddings else limits.MAX_REPLY_BYTES
        response.stream = _SizeLimitedStream(response.stream, limit)


def _compute_backoff(retry_count: int) -> float:
    return min(MAX_BACKOFF_SECONDS, INITIAL_BACKOFF_SECONDS * 2.0 ** min(retry_count, 10)) * random.uniform(0.75, 1.0)
