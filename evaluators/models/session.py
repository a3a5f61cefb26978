"""One job's model calls, with their cache, token usage and stop event."""

import asyncio
import hashlib
import json
import math
import time
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from weakref import WeakValueDictionary

from pydantic_core import to_json

from evaluators import limits
from evaluators.batching import Batcher
from evaluators.catalogue import Notice
from evaluators.core.cases import Usage
from evaluators.core.trace import TraceStep, record_trace_step
from evaluators.errors import EndpointDown, ModelError
from evaluators.models.config import ModelConfig
from evaluators.models.failures import ReplyTooLargeError, RequestRejectedError
from evaluators.models.prices import TokenCounts
from evaluators.models.requests import RequestContext, estimate_prompt_tokens
from evaluators.redaction import seal
from evaluators.text import replace_surrogates
lazy from evaluators.models.endpoint import Endpoint

# A request may hold 300,000 tokens, and a token is at least one byte.
MAX_BATCH_BYTES = 300_000


class Cache(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...


@dataclass
class ModelUsage:
    """One model's usage, with the token breakdown that its cost depends on."""

    calls: int = 0
    cached: int = 0
    tokens: TokenCounts = field(default_factory=TokenCounts)

    @property
    def usage(self) -> Usage:
        return Usage(self.calls, self.cached, self.tokens.input, self.tokens.output)


@dataclass(frozen=True)
class ModelReply:
    text: str
    is_truncated: bool = False
    # In the server's JSON format.
    tool_calls: Any = field(default=None, repr=False)


class Models:
    def __init__(
        self,
        endpoint: Endpoint,
        config: ModelConfig,
        cache: Cache | None = None,
        is_urgent: bool = False,
        stop_event: asyncio.Event | None = None,
    ) -> None:
        self.config = config
        self.reply_count = 0
        # An ordered set of warnings to show with the results.
        self.warnings: dict[Notice, None] = {}
        # The models that rejected a temperature, and those whose cached sampling flag has been read.
        self._sampled_models: set[str] = set()
        self._sampling_checked_models: set[str] = set()
        self._request_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._request_context = RequestContext(is_urgent, stop_event or asyncio.Event(), self._record_abandoned_request)
        self._endpoint = endpoint
        self._cache = cache
        self._usage: defaultdict[str, ModelUsage] = defaultdict(ModelUsage)
        self._embedding_batcher: Batcher[str, array[float]] = Batcher(self._embed_all)

    def take_usage(self) -> dict[str, ModelUsage]:
        """Return what each model has used since the last call."""
        usage, self._usage = self._usage, defaultdict(ModelUsage)
        return usage

    async def request_parsed_reply[T](
        self, body: dict[str, Any], parse: Callable[[ModelReply], T | None], reminder: str
    ) -> T | ModelReply:
        """Return the reply as parsed by `parse`, or the raw reply if a retry with `reminder` cannot be parsed either.

        Only parsed replies are cached.
        """
        body = self._add_reasoning_effort(body)
        key = self._compute_cache_key(body)
        # A second row with the same request waits for the first, and then finds its reply in the cache.
        async with self._request_locks.setdefault(key, asyncio.Lock()) if self._cache else nullcontext():
            cached_text = (self._read_cache(key, body["model"]) or b"").decode()
            if not (cached_text and (parsed := parse(ModelReply(cached_text)))):
                return await self._request_and_cache(key, body, parse, reminder)
        record_trace_step(TraceStep(body["model"], _format_trace_messages(body), cached_text, cached=True))
        self._warn_if_sampled(body)
        return parsed

    def _add_reasoning_effort(self, body: dict[str, Any]) -> dict[str, Any]:
        effort = self.config.get_reasoning_effort(body["model"])
        return body | {"reasoning_effort": effort} if effort else body

    async def _request_and_cache[T](
        self, key: str, body: dict[str, Any], parse: Callable[[ModelReply], T | None], reminder: str
    ) -> T | ModelReply:
        can_disable_reasoning = not self.config.reasoning_effort
        reply = await self.chat(body, can_disable_reasoning)
        if (parsed := parse(reply)) is None:
            # At temperature 0, the same request would only get the same reply.
            system_message, *other_messages = body["messages"]
            reminder_message = {**system_message, "content": f"{system_message['content']}\n\n{reminder}"}
            reply = await self.chat({**body, "messages": [reminder_message, *other_messages]}, can_disable_reasoning)
            if (parsed := parse(reply)) is None:
                return reply
        if self._cache:
            self._cache.put(key, seal(reply.text).encode())
            if body["model"] in self._sampled_models:
                self._cache.put(self._compute_sampling_key(body), b"sampled")
        return parsed

    def _warn_if_sampled(self, body: dict[str, Any]) -> None:
        """Warn, once, if this model's cached verdicts were made without a temperature."""
        if self._cache and (model := body["model"]) not in self._sampling_checked_models:
            self._sampling_checked_models.add(model)
            if self._cache.get(self._compute_sampling_key(body)):
                self.warnings[Notice("model.left_out_temperature", model=model)] = None

    def _compute_sampling_key(self, body: dict[str, Any]) -> str:
        return self._compute_cache_key(["sampled", body["model"], body.get("reasoning_effort")])

    async def embed(self, text: str) -> Sequence[float]:
        key = self._compute_cache_key([self.config.embedding_model, text])
        if cached_vector := self._read_cache(key, self.config.embedding_model):
            return array("f", cached_vector)
        vector = await self._embedding_batcher.submit(text)
        if self._cache:
            self._cache.put(key, vector.tobytes())
        return vector

    def _compute_cache_key(self, request: object) -> str:
        # The request holds the model, the prompt and the text, so a change to any of them is a new key.
        return hashlib.blake2b(to_json([self.config.url, request]), digest_size=24).hexdigest()

    def _read_cache(self, key: str, model: str) -> bytes | None:
        cached_value = self._cache.get(key) if self._cache else None
        if cached_value:
            self._usage[model].cached += 1
        return cached_value

    async def chat(self, body: dict[str, Any], can_disable_reasoning: bool = False) -> ModelReply:
        started_at, model, context_tokens = time.monotonic(), body["model"], self.config.context_tokens
        estimated_tokens = estimate_prompt_tokens(body) if context_tokens else 0
        if context_tokens and estimated_tokens > context_tokens:
            raise ModelError("model.would_be_cut", tokens=estimated_tokens, context=context_tokens)

        def parse_response(response: Any) -> tuple[ModelReply, TokenCounts]:
            choice = response["choices"][0]
            message = choice["message"]
            content = message.get("content") or message.get("refusal") or ""
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            text = replace_surrogates(text)
            tokens = self._record_usage(model, TokenCounts.from_response(response))
            # A reply can exceed the limit only after decompression.
            if len(text) > limits.MAX_REPLY_BYTES:
                raise ReplyTooLargeError(limits.MAX_REPLY_BYTES)
            trace_text, seconds = _append_tool_calls(text, message), time.monotonic() - started_at
            step = TraceStep(model, _format_trace_messages(body), trace_text, seconds, tokens.input, tokens.output)
            cache_tokens = tokens.cache_read, tokens.cache_write
            record_trace_step(replace(step, cache_tokens=cache_tokens) if any(cache_tokens) else step)
            is_truncated = choice.get("finish_reason") in ("length", "content_filter")
            return ModelReply(text, is_truncated, message.get("tool_calls")), tokens

        request = self._endpoint.chat(body, parse_response, self._request_context, can_disable_reasoning)
        (reply, tokens), omitted_parameters = await request
        if context_tokens and _was_prompt_truncated(estimated_tokens, tokens.input, context_tokens):
            raise ModelError("model.would_be_cut", tokens=estimated_tokens, context=context_tokens)
        if "temperature" in omitted_parameters:
            self._sampled_models.add(model)
        for name in omitted_parameters:
            key = "model.left_out_temperature" if name == "temperature" else "model.left_out"
            self.warnings[Notice(key, name=name, model=model)] = None
        return reply

    async def _embed_all(self, texts: list[str]) -> list[array[float] | Exception]:
        model = self.config.embedding_model
        if not self._endpoint.embedding_batch_sizes[model]:
            raise EndpointDown("model.no_embeddings", provider=self.config.provider.name)
        vectors: dict[str, array[float] | Exception] = {}
        pending = deque(dict.fromkeys(texts))
        while pending:
            batch = _pop_batch(pending, self._endpoint.embedding_batch_sizes[model])
            vectors.update(zip(batch, await self._embed_batch(batch), strict=True))
        return [vectors[text] for text in texts]

    async def _embed_batch(self, texts: list[str]) -> Sequence[array[float] | Exception]:
        """Embed `texts`, bisecting a rejected batch until it is accepted or the oversized text is isolated."""
        model = self.config.embedding_model

        def parse_response(response: Any) -> list[array[float]]:
            by_index = {entry.get("index", index): entry["embedding"] for index, entry in enumerate(response["data"])}
            vectors = [array("f", by_index[index]) for index in range(len(texts))]
            if not all(math.isfinite(sum(vector)) for vector in vectors):
                raise ValueError("not a number")
            self._record_usage(model, TokenCounts.from_response(response))
            return vectors

        if len(texts) > (batch_size := self._endpoint.embedding_batch_sizes[model]):
            return [*await self._embed_batch(texts[:batch_size]), *await self._embed_batch(texts[batch_size:])]
        try:
            body = {"model": model, "input": texts}
            return await self._endpoint.post("/embeddings", body, parse_response, self._request_context)
        except RequestRejectedError as error:
            if len(texts) == 1:
                return [error]
            rejection = error
        # If a single text is rejected too, the server rejects every request, and splitting cannot help.
        probe = [] if self.reply_count or rejection.is_content_error else await self._embed_batch(texts[:1])
        if probe and isinstance(probe[0], RequestRejectedError) and not probe[0].is_content_error:
            return [rejection] * len(texts)
        remaining, half = texts[len(probe) :], (len(texts) + 1) // 2
        head = await self._embed_batch(remaining[: half - len(probe) or 1])
        tail = await self._embed_batch(remaining[len(head) :]) if remaining[len(head) :] else []
        if not any(isinstance(vector, Exception) for vector in (*probe, *head, *tail)):
            self._endpoint.embedding_batch_sizes[model] = min(half, self._endpoint.embedding_batch_sizes[model])
        return [*probe, *head, *tail]

    def _record_usage(self, model: str, tokens: TokenCounts) -> TokenCounts:
        self.reply_count += 1
        self._usage[model].calls += 1
        self._usage[model].tokens += tokens
        return tokens

    def _record_abandoned_request(self, body: dict[str, Any]) -> None:
        """Record the usage of a cancelled request, since a provider may charge for it."""
        self._record_usage(body["model"], TokenCounts(estimate_prompt_tokens(body)))
        self.warnings[Notice("model.abandoned")] = None


def _format_trace_messages(body: dict[str, Any]) -> dict[str, str]:
    """Return the messages by role. If a role occurs more than once, the keys are numbered too."""
    keys = [message["role"] for message in body["messages"]]
    if len(set(keys)) < len(keys):
        keys = [f"{number}. {role}" for number, role in enumerate(keys, 1)]
    texts = (_append_tool_calls(message["content"], message) for message in body["messages"])
    return dict(zip(keys, texts, strict=True))


def _append_tool_calls(text: str, message: dict[str, Any]) -> str:
    calls = message.get("tool_calls")
    return f"{text}\n{replace_surrogates(json.dumps(calls, ensure_ascii=False))}".lstrip() if calls else text


def _was_prompt_truncated(estimated_tokens: int, reported_tokens: int, context_tokens: int) -> bool:
    """Ollama reports a prompt's tokens after truncating it to half or all of `context_tokens`."""
    is_at_limit = any(abs(reported_tokens - size) <= 4 for size in (context_tokens, context_tokens // 2))
    return is_at_limit and estimated_tokens > 0.6 * context_tokens


def _pop_batch(pending: deque[str], max_count: int) -> list[str]:
    batch = [pending.popleft()]
    byte_count = len(batch[0].encode())
    while pending and len(batch) < max_count and byte_count + len(pending[0].encode()) <= MAX_BATCH_BYTES:
        batch.append(pending.popleft())
        byte_count += len(batch[-1].encode())
    return batch
