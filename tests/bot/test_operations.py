import ast
import inspect

import pytest

from bot.operations.operating.maintenance import apply_retention
from bot.operations.runs.history import find_run
from bot.operations.runtime.context import Actor, ActorRole, Context
from bot.operations.runtime.services import open_services
from bot.settings import Settings
from tests.support.data import ROOT
from tests.support.messages import raises_error

FRONT_END_PATHS = [
    path for name in ("cli", "server", "slack", "assistant", "reports") for path in (ROOT / "bot" / name).rglob("*.py")
]


def iter_operation_references(path):
    """Yield each object from bot.operations that the file imports, or reads from an imported module."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bot.operations"):
            for alias in node.names:
                module = __import__(node.module, fromlist=[alias.name])
                imported[alias.asname or alias.name] = getattr(module, alias.name)
    yield from imported.values()
    for node in nodes:
        if isinstance(node, ast.Attribute) and inspect.ismodule(module := imported.get(getattr(node.value, "id", ""))):
            yield getattr(module, node.attr, None)


def list_functions_with_context():
    functions = {value for path in FRONT_END_PATHS for value in iter_operation_references(path) if callable(value)}
    return [
        function
        for function in filter(inspect.isfunction, functions)
        if inspect.unwrap(function).__code__.co_varnames[:1] == ("context",)
        and function.__module__ != "bot.operations.runtime.access"
    ]


def test_a_front_end_passes_its_context_only_to_operations():
    functions = list_functions_with_context()
    assert len(functions) > 50
    assert [function.__name__ for function in functions if not hasattr(function, "permission")] == []


def test_no_front_end_touches_the_store():
    accesses = [
        f"{path.name}:{node.lineno}"
        for path in FRONT_END_PATHS
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "store"
    ]
    assert accesses == []


@pytest.mark.parametrize(
    ("user", "channel", "code"), [("U2", "C1", "error.user_not_allowed"), ("U1", "C2", "error.channel_not_allowed")]
)
async def test_every_operation_refuses_an_actor_outside_the_allow_lists(user, channel, code):
    settings = Settings.load().model_copy(update={"allowed_users": ["U1"], "allowed_channels": ["C1"]})
    async with open_services(settings) as services:
        context = Context.create(services, Actor(ActorRole.MEMBER, "T1", channel, user))
        for function in list_functions_with_context():
            with raises_error("error.operator_only" if function.permission.name == "OPERATE" else code):
                function(context)
        allowed = Context.create(services, Actor(ActorRole.MEMBER, "T1", "C1", "U1"))
        with raises_error("error.no_run_here", run=1):
            await find_run(allowed, 1)
        with raises_error("error.operator_only"):
            await apply_retention(allowed)


@pytest.mark.parametrize("role", [ActorRole.MEMBER, ActorRole.DELEGATE])
def test_an_actor_without_a_user_does_not_become_the_operator(role):
    with pytest.raises(ValueError, match=role.name):
        Actor(role, "T1", "C1")
