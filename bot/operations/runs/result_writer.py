"""The run loop's database sink: reads pending rows, and stores results as they arrive."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Any

from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.core.trace import Trace
from evaluators.datasets.turns import group_by_conversation
from evaluators.models.config import ModelConfig
from evaluators.models.prices import Price
from evaluators.models.session import Models
from evaluators.running.sink import GradeBatch
from evaluators.running.state import RunState
from storage import answers, cache, results, runs
from storage.results import Spending
from storage.runs import StoredRun

PAGE_SIZE = 1000


class ResultWriter:
    """Result sink and model cache of a run. A cache entry is stored in the transaction of the next result."""

    def __init__(self, context: Context, run: StoredRun, state: RunState) -> None:
        self._services = context.services
        self._store = context.store
        self._run = run
        self._state = state
        # Maps each session to the prefix of its model names in the usage table.
        self._sessions: dict[Models, str] = {}
        self._pending_cache_entries: dict[str, bytes] = {}
        self._pending_batches: list[GradeBatch] = []
        self._stored_warnings: set[Notice] = set()
        self._write_lock = asyncio.Lock()
        self._prices_future: asyncio.Future[Price | None] | None = None

    async def iter_unanswered(self) -> AsyncIterator[list[list[Row]]]:
        async for page in self._iter_pages(results.list_unanswered_rows):
            yield group_by_conversation([*(row for row in page if not row.case.turn), *await self._load_turns(page)])

    async def iter_ungraded(self, checks: Sequence[str]) -> AsyncIterator[list[Row]]:
        """Yield new rows before retries, so that rows which always fail cannot block the rest."""
        has_retries = await self._store.read(results.has_pending_retries, self._run.id)
        for is_retry in (False, True) if has_retries else (False,):
            async for page in self._iter_pages(results.list_rows_to_grade, checks, is_retry):
                yield page

    async def save_answer(self, row: Row, trace: Trace | None) -> None:
        await self._store.write_inline(partial(answers.save_answer, run_id=self._run.id, row=row, trace=trace))
        if self._sessions:
            await self.save_grades()

    async def save_grades(self, *batches: GradeBatch) -> None:
        """Store `batches`. Concurrent calls share one transaction."""
        self._pending_batches += batches
        await asyncio.sleep(0)
        # Await the prices, so that a result and its cost are committed atomically.
        if self._prices_future:
            await self._prices_future
        async with self._write_lock:
            if self._pending_batches or (self._sessions and not batches):
                await self._flush()

    async def has_answers(self) -> bool:
        return await self._store.read(answers.has_answers, self._run.id)

    async def has_verdicts(self, check: str) -> bool:
        return await self._store.read(results.has_judged_answers, self._run.id, check)

    def open_model_session(self, config: ModelConfig, for_target: bool = False) -> Models:
        # Loading the price list is slower than a request, so it overlaps with the first requests.
        if not self._prices_future:
            self._prices_future = asyncio.ensure_future(asyncio.to_thread(self._services.get_price, config.judge_model))
        is_urgent = self._run.kind == "grade"
        session = Models(self._services.get_endpoint(config), config, self, is_urgent, self._state.halt)
        self._sessions[session] = results.TARGET_MODEL_PREFIX if for_target else ""
        return session

    async def get_price(self, model: str) -> Price | None:
        if self._prices_future:
            await self._prices_future
        return self._services.get_price(model)

    def get(self, key: str) -> bytes | None:
        if not self._run.request.use_cache:
            return None
        return self._pending_cache_entries.get(key) or self._store.read_inline(cache.get_cache_entry, key)

    def put(self, key: str, value: bytes) -> None:
        self._pending_cache_entries[key] = value

    async def _load_turns(self, rows: Iterable[Row]) -> list[Row]:
        """Return every turn of the conversations to which `rows` belong."""
        ids = {row.case.turn.conversation for row in rows if row.case.turn}
        return await self._store.read(results.list_conversation_rows, self._run, ids) if ids else []

    async def _iter_pages(self, query: Callable[..., list[Row]], *arguments: object) -> AsyncIterator[list[Row]]:
        last_row_number = 0
        while page := await self._store.read(query, self._run, *arguments, last_row_number, PAGE_SIZE):
            yield page
            last_row_number = page[-1].number

    async def _flush(self) -> None:
        batches, self._pending_batches = self._pending_batches, []
        cache_entries, self._pending_cache_entries = self._pending_cache_entries, {}
        spending_by_model: list[tuple[str, Spending]] = []
        warnings: list[Notice] = []
        for session, prefix in self._sessions.items():
            warnings += [warning for warning in session.warnings if warning not in self._stored_warnings]
            for model, usage in session.take_usage().items():
                cost = price.compute_cost(usage.tokens) if (price := self._services.get_price(model)) else None
                spending_by_model.append((prefix + model, Spending(usage.usage, cost)))
        self._stored_warnings.update(warnings)

        def write_pending(db: Any) -> None:
            results.save_results(db, self._run.id, batches)
            cache.put_cache_entries(db, self._run.id, cache_entries)
            results.add_usage(db, self._run.id, spending_by_model)
            if warnings:
                runs.add_warnings(db, self._run.id, warnings)

        is_bulk = any(len(batch.rows) > 1 for batch in batches)
        await (self._store.write(write_pending) if is_bulk else self._store.write_inline(write_pending))
