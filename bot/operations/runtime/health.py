"""The server's own checks: that it is the only one, and that it can read its database."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import Timeout

from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.errors import InputError
from storage import spending
from storage.store import StorageError


@operation(Permission.OPERATE)
@contextmanager
def hold_server_lock(context: Context) -> Iterator[None]:
    """Prevent a second server on this database, since both would resume the same jobs."""
    with ExitStack() as stack:
        try:
            stack.enter_context(context.store.get_lock("server", timeout=0.5))
        except Timeout:
            raise InputError("error.second_server", database=context.settings.database) from None
        yield


@operation(Permission.READ)
async def is_database_readable(context: Context) -> bool:
    try:
        await context.store.read(spending.get_cost_today)
    except StorageError:
        return False
    return True
