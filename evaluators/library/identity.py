"""Identify a user's check function across runs, and detect edits to it."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from evaluators.core.cases import compute_digest
from evaluators.errors import InputError
from evaluators.functions import source

_CONSTANT_TYPES = (str, bytes, int, float, re.Pattern, type(None))
_COLLECTION_TYPES = (list, tuple, set, frozenset)


def get_function_name(function: object) -> str:
    inner = function.func if isinstance(function, partial) else function
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def compute_function_identity(function: Any) -> tuple[str, str]:
    """Return `FILE:NAME` and a digest that changes when `function` is edited.

    A module-level function gets the same identity as a Python check on the command line, so their runs are comparable.
    """
    name, code = get_function_name(function), getattr(_unwrap_callable(function), "__code__", None)
    file = Path(code.co_filename if code else "")
    has_source_file = file.suffix == ".py" and file.is_file()
    if has_source_file and getattr(function, "__qualname__", None) == name:
        with suppress(InputError):
            return f"{file.name}:{name}", source.read_function_source(f"{file}:{name}", Path()).version
    digest = compute_digest(name, *_iter_digest_parts(function, set()))
    return f"{file.name if has_source_file else 'inline.py'}:{name}", digest


def _unwrap_callable(function: Any) -> Any:
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return inner if hasattr(inner, "__code__") else type(inner).__call__


def _iter_digest_parts(function: Any, visited: set[CodeType]) -> Iterator[str]:
    """Yield the source of `function` and the constants that it binds or reads, recursing into its module's helpers."""
    if isinstance(function, partial):
        yield re.sub(r" at 0x\w+", "", repr((function.args, function.keywords)))
    body = _unwrap_callable(function)
    if not (code := getattr(body, "__code__", None)) or code in visited:
        return
    visited.add(code)
    try:
        yield inspect.getsource(code)
    except OSError:
        yield code.co_code.hex()
    code_objects = list(_walk_code(code))
    names = (name for code_object in code_objects for name in code_object.co_names)
    values = [
        *(value for code_object in code_objects for value in code_object.co_consts),
        *(body.__globals__[name] for name in names if name in body.__globals__),
        *inspect.getclosurevars(body).nonlocals.values(),
        *(body.__defaults__ or ()),
        *getattr(getattr(function, "__self__", function), "__dict__", {}).values(),
    ]
    for value in values:
        if inspect.isfunction(value) and value.__module__ == body.__module__:
            yield from _iter_digest_parts(value, visited)
        elif isinstance(value, _CONSTANT_TYPES):
            yield repr(value)
        elif isinstance(value, _COLLECTION_TYPES) and all(isinstance(item, _CONSTANT_TYPES) for item in value):
            yield repr(sorted(map(repr, value)))


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _walk_code(inner)
