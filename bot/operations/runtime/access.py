"""Access rules: who may call an operation, and who may change, delete or share a record."""

from collections.abc import Callable
from enum import Enum, auto
from functools import wraps
from typing import Concatenate

from bot.operations.runtime.context import ActorRole, Context
from bot.settings import Settings
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from storage import suites
from storage.runs import StoredRun
from storage.scope import Scope
from storage.suites import Suite

type Operation[**P, T] = Callable[Concatenate[Context, P], T]


class Permission(Enum):
    READ = auto()
    # Changes stored data, or spends money.
    WRITE = auto()
    # Reads the operator's files or secrets, or affects every channel.
    OPERATE = auto()


def operation[**P, T](permission: Permission) -> Callable[[Operation[P, T]], Operation[P, T]]:
    """Mark a function as one that front ends may call. Every call first checks the actor's access."""

    def decorate(function: Operation[P, T]) -> Operation[P, T]:
        @wraps(function)
        def call(context: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
            if denial := find_denial(context, permission):
                raise InputError(denial)
            return function(context, *args, **kwargs)

        call.__dict__["permission"] = permission
        return call

    return decorate


def find_denial(context: Context, permission: Permission = Permission.READ) -> Notice | None:
    """Return why the actor lacks `permission`, or None. An admin is always an allowed user."""
    actor, settings = context.actor, context.settings
    if permission is Permission.OPERATE and not actor.is_operator:
        return Notice("error.operator_only")
    if actor.role is not ActorRole.MEMBER:
        return None
    if settings.allowed_users is not None and actor.user not in (*settings.allowed_users, *settings.admins):
        return Notice("error.user_not_allowed")
    if not is_channel_allowed(settings, actor.channel):
        return Notice("error.channel_not_allowed")
    return None


def is_channel_allowed(settings: Settings, channel: str) -> bool:
    return not channel or settings.allowed_channels is None or channel in settings.allowed_channels


@operation(Permission.READ)
async def can_modify_run(context: Context, run: StoredRun) -> bool:
    """Return whether the actor sees the run's suite or, without one, is in its channel or is the operator.

    A run that was shared without its suite is read-only.
    """
    if run.suite_id:
        return any(suite.id == run.suite_id for suite in await context.store.read(suites.list_suites, context.scope))
    return context.actor.is_operator or run.scope.channel == context.actor.channel


def require_owner(context: Context, home: Scope) -> None:
    if not _is_owner(context, home):
        raise InputError("error.not_creator")


def require_suite_editor(context: Context, suite: Suite) -> None:
    if not _is_owner(context, suite.scope) and context.actor.channel != suite.scope.channel:
        raise InputError("error.suite_read_only", name=suite.name)


def _is_owner(context: Context, home: Scope) -> bool:
    return context.actor.is_operator or context.actor.user in (home.creator, *context.settings.admins)
