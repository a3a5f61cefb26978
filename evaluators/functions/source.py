"""Validate and hash a function's source file without executing it."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path

from evaluators.core.cases import compute_digest
from evaluators.errors import InputError

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class FunctionSource:
    """A snapshot of a function's file. Workers run `text`, so `version` stays valid if the file is edited."""

    # The base directory of the operator's path, and the resolved path.
    directory: Path
    path: Path
    name: str
    text: str = field(repr=False)
    version: str


def parse_function_spec(function: str) -> tuple[Path, str]:
    """Return the file path and function name in a spec such as `checks.py:no_pii`."""
    file, _, name = function.strip().rpartition(":")
    if not (file.endswith(".py") and file.isprintable() and name.isidentifier()):
        raise InputError("python.shape", function=function)
    return Path(file), name


def read_function_source(function: str, directory: Path) -> FunctionSource:
    """Return the source of `function`. Raise `InputError` if its file is unreadable, invalid or does not define it."""
    file, name = parse_function_spec(function)
    try:
        text = decode_source((directory / file).read_bytes())
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, file.name)
            # Some mistakes, such as a `return` outside a function, are found only by compiling.
            compile(tree, file.name, "exec", dont_inherit=True)
        version = _compute_version(tree, name)
    except OSError as error:
        raise InputError("python.no_file", function=function, path=directory / file, cause=error.strerror) from None
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError("python.syntax", function=function, cause=error) from None
    if name not in _iterate_defined_names(tree):
        raise InputError("python.no_function", function=function, file=file.name, name=name)
    return FunctionSource(directory, (directory / file).resolve(), name, text, version)


def _iterate_defined_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a module defines or assigns. Imports are excluded, since the digest omits their code."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, ast.ClassDef):
            yield from _iterate_defined_names(child)


def _compute_version(tree: ast.Module, name: str) -> str:
    """Return a digest of `tree` without the functions that are unreachable from `name`, such as other checks."""
    # A decorator may register its function for others to call.
    unreached = [node for node in tree.body if isinstance(node, _Function) and not node.decorator_list]
    reached: Sequence[ast.stmt] = [statement for statement in tree.body if statement not in unreached]
    names = {name}
    while True:
        names.update(node.id for statement in reached for node in ast.walk(statement) if isinstance(node, ast.Name))
        reached = [function for function in unreached if names & {function.name, "globals", "eval"}]
        if not reached:
            return compute_digest(*(_serialize_ast(statement) for statement in tree.body if statement not in unreached))
        unreached = [function for function in unreached if function not in reached]


def _serialize_ast(node: object) -> str:
    """Serialize a syntax tree. The output of `ast.dump` is not stable across Python versions."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = sorted(ast.iter_fields(node))
        parts = [f"{key}={_serialize_ast(value)}" for key, value in fields if value not in (None, [])]
        return f"{type(node).__name__}({','.join(parts)})"
    return f"[{','.join(map(_serialize_ast, node))}]" if isinstance(node, list) else ascii(node)
