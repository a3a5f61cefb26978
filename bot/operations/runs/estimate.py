"""Estimate a run's cost with a dry run that counts requests and tokens."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any

from bot.operations.runs.grading import load_run_evaluators
from bot.operations.runs.result_writer import ResultWriter
from bot.operations.runs.targets import resolve_target_model
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.spending import Estimate
from evaluators.errors import InputError
from evaluators.models.prices import TokenCounts
from evaluators.models.requests import BYTES_PER_TOKEN
from evaluators.models.session import ModelReply, Models
from evaluators.running.fallback_grades import grade_missing_input
from evaluators.running.state import RunState
from evaluators.scoring.base import as_remote_evaluator
from storage import answers
from storage.runs import StoredRun

TOKENS_PER_VERDICT = 120
# Substitutes for an answer that the target has not returned yet.
_PLACEHOLDER_ANSWER = "word " * 80
# Input tokens of a model target, keyed by whether the prompt includes retrieved passages.
TOKENS_PER_QUESTION = {True: 1000, False: 100}


class _DryRunReader(ResultWriter):
    """Reads a run's pending rows and the cache. Cache writes only add to `requested_keys`."""

    def __init__(self, context: Context, run: StoredRun, requested_keys: set[str]) -> None:
        super().__init__(context, run, RunState())
        self._requested_keys = requested_keys

    def get(self, key: str) -> bytes | None:
        return b"asked" if self._run.request.use_cache and key in self._requested_keys else super().get(key)

    def put(self, key: str, value: bytes) -> None:
        # Placeholder answers are identical, but a target's real answers may not be.
        if not self._run.request.target:
            self._requested_keys.add(key)


class _DryRunModels(Models):
    async def request_parsed_reply[T](
        self, body: dict[str, Any], read: Callable[[ModelReply], T | None], reminder: str
    ) -> T | ModelReply:
        text = "".join(message["content"] for message in body["messages"])
        self._count_request(self._add_reasoning_effort(body), body["model"], text, TOKENS_PER_VERDICT)
        verdicts = body["response_format"]["json_schema"]["schema"]["properties"]["verdict"]["enum"]
        return read(ModelReply(json.dumps({"verdict": verdicts[0]}))) or ModelReply("")

    async def embed(self, text: str) -> Sequence[float]:
        model = self.config.embedding_model
        self._count_request([model, text], model, text, 0)
        return [1.0]

    def _count_request(self, request: object, model: str, text: str, output_tokens: int) -> None:
        if self._read_cache(key := self._compute_cache_key(request), model):
            return
        if self._cache:
            self._cache.put(key, b"")
        self._record_usage(model, TokenCounts(len(text.encode()) // BYTES_PER_TOKEN, output_tokens))


@operation(Permission.WRITE)
async def estimate_cost(context: Context, runs: Sequence[StoredRun]) -> Estimate:
    requested_keys: set[str] = set()
    total = Estimate()
    for run in runs:
        total += await _estimate_target_cost(context, run)
        async for estimate in _iter_check_estimates(context, run, _DryRunReader(context, run, requested_keys)):
            total += estimate
    return total


async def _estimate_target_cost(context: Context, run: StoredRun) -> Estimate:
    if not (run.request.target and (config := resolve_target_model(context, run.request.target))):
        return Estimate()
    call_count = await context.store.read(answers.count_unanswered, run.id)
    input_tokens = call_count * TOKENS_PER_QUESTION[bool(run.corpus_id)]
    if not run.corpus_id:
        # A later turn is sent with every question and reply before it.
        byte_count, turn_count = await context.store.read(answers.measure_unanswered_history, run.id, run.version.id)
        input_tokens += byte_count // BYTES_PER_TOKEN + turn_count * (TOKENS_PER_QUESTION[False] + TOKENS_PER_VERDICT)
    tokens = TokenCounts(input_tokens, call_count * TOKENS_PER_VERDICT)
    price = context.services.get_price(config.writer)
    return Estimate(call_count, 0, tokens.input + tokens.output, price.compute_cost(tokens) if price else None)


async def _iter_check_estimates(context: Context, run: StoredRun, reader: _DryRunReader) -> AsyncIterator[Estimate]:
    for name, check_evaluator in (await load_run_evaluators(context, run)).items():
        if not (evaluator := as_remote_evaluator(check_evaluator)):
            continue
        dry_run_models = _DryRunModels(context.services.get_endpoint(evaluator.config), evaluator.config, reader)
        evaluator = evaluator.with_session(dry_run_models)
        async for rows in reader.iter_ungraded([name]):
            for _, case, answer in rows:
                if run.request.target and answer.prediction is None:
                    answer = answer._replace(prediction=_PLACEHOLDER_ANSWER, retrieved=(_PLACEHOLDER_ANSWER,))
                with suppress(InputError):
                    if not grade_missing_input(evaluator, case, answer._replace(error=None)):
                        await evaluator.request_grade(case, answer)
                # A dry run never suspends, so yield to the event loop explicitly.
                await asyncio.sleep(0)
        batch_size = evaluator.config.provider.embedding_batch_size if evaluator.method.work == "embeddings" else 1
        for model, usage in dry_run_models.take_usage().items():
            price = context.services.get_price(model)
            cost = price.compute_cost(usage.tokens) if price else None if usage.calls else 0.0
            call_count = math.ceil(usage.calls / (batch_size or 1))
            yield Estimate(call_count, usage.cached, usage.tokens.input + usage.tokens.output, cost)
