"""What all operations in a process share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module

from bot.settings import Settings
from evaluators.catalogue import Notice, current_language
from evaluators.models.config import ModelConfig
from evaluators.models.prices import Price, get_list_price
from evaluators.threads import run_in_executor
from storage import monitors
from storage.store import NewerDatabaseError, OlderServerRunningError, StorageError, Store
lazy from bot.operations.runtime.budget import MeteredEndpoint
lazy from evaluators.models.endpoint import Endpoint


class Services:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self._endpoints: dict[tuple[str, str | None], Endpoint] = {}
        # One thread, because each busy thread is one more that the event loop waits behind for the GIL.
        self.bulk_thread = ThreadPoolExecutor(1, "bulk")
        # Set when this process has stored an event, so that its server need not wait for the next poll.
        self.event_signal = asyncio.Event()

    def get_endpoint(self, config: ModelConfig) -> Endpoint:
        """Return the one endpoint for this server and key, so that all work on it shares a limiter."""
        if (server := (config.url, config.api_key)) not in self._endpoints:
            budget = self.settings.daily_budget
            self._endpoints[server] = (
                Endpoint(config) if budget is None else MeteredEndpoint(config, self.store, budget, self.get_price)
            )
        return self._endpoints[server]

    def get_price(self, model: str) -> Price | None:
        """Return the operator's price, else that of the judge's provider, else OpenAI's for a model of that name."""
        price_list = self.settings.models.provider.price_list
        return (
            self.settings.prices.get(model)
            or (price_list and get_list_price(model, price_list))
            or get_list_price(model)
        )

    def preload_modules(self) -> None:
        """Do the slow imports now, so that a server never does them with an acknowledgement due."""
        import_module("evaluators.targets.docs")
        if self.settings.models.is_available or self.settings.targets:
            import_module("bot.operations.runtime.budget")
            self.get_price(self.settings.models.judge_model)

    async def compute[*Ts, T](self, work: Callable[[*Ts], T], *args: *Ts) -> T:
        """Do a short piece of a run's CPU work off the event loop. Work on a whole file needs a thread of its own."""
        return await run_in_executor(self.bulk_thread, partial(work, *args))

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()
        self.bulk_thread.shutdown(cancel_futures=True)
        self.store.close()


def describe_storage_error(error: StorageError) -> Notice:
    if isinstance(error, OlderServerRunningError):
        return Notice("error.older_server")
    return Notice("error.newer_database") if isinstance(error, NewerDatabaseError) else Notice.from_text(str(error))


async def _register_monitors(services: Services) -> None:
    """Give each monitor in the settings its suite. A command that changes nothing does not wait for the write lock."""
    for name, options in services.settings.monitors.items():
        definition = name, options.channel or "", options.checks, options.judge
        if not await services.store.read(monitors.is_monitor_registered, *definition):
            await services.store.write(monitors.register_monitor, *definition)


@asynccontextmanager
async def open_services(settings: Settings) -> AsyncIterator[Services]:
    if settings.language:
        current_language.set(settings.language)
    try:
        services = Services(settings, Store(settings.database))
    except StorageError as error:
        raise StorageError(f"{settings.database}: {describe_storage_error(error)}") from error
    try:
        await _register_monitors(services)
        yield services
    finally:
        await services.close()
