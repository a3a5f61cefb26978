"""Enforce the operator's daily budget for model calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

from evaluators.errors import EndpointDown
from evaluators.models.config import ModelConfig
from evaluators.models.endpoint import Endpoint
from evaluators.models.prices import Price, TokenCounts
from evaluators.models.requests import RequestContext
from storage import spending
from storage.store import Store


class MeteredEndpoint(Endpoint):
    """An endpoint that records what each request costs, and refuses paid requests once the day's budget is spent.

    The total is in the database, so the server and the command line share it. Requests in flight can exceed the budget.
    """

    def __init__(self, config: ModelConfig, store: Store, budget: float, price: Callable[[str], Price | None]) -> None:
        super().__init__(config)
        self._store = store
        self._budget = budget
        self._price = price

    async def post[T](self, path: str, body: dict[str, Any], read: Callable[[Any], T], caller: RequestContext) -> T:
        budget, price = self._budget, self._price(body["model"])
        if not price or not price.compute_cost(TokenCounts(1, 1)):
            return await super().post(path, body, read, caller)
        if self._store.read_inline(spending.get_cost_today) >= budget:
            raise EndpointDown("error.budget", budget=budget)

        def read_with_cost(response: Any) -> tuple[T, float]:
            return read(response), price.compute_cost(TokenCounts.from_response(response))

        value, cost = await super().post(path, body, read_with_cost, caller)
        await self._store.write_inline(partial(spending.add_daily_cost, cost=cost))
        return value
