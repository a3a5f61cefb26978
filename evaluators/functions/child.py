"""The worker script: import a function and call it for each row.

It imports no Gradebot module, so that the user's packages can have the same names. Requests and replies are JSON lines.
The first request has the source, and each later one has a row.
"""

import asyncio
import faulthandler
import inspect
import json
import linecache
import numbers
import os
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace
from typing import Any

Json = dict[str, Any]

# Much longer than the displayed text, so that the parent can redact a whole secret before truncating.
_MAX_TEXT_LENGTH = 100_000
# The time that a cancelled coroutine has to finish before the process exits.
_CANCEL_SECONDS = 1.0


class _UserPackageFinder:
    """An import hook. `sys.path` order is not enough, since a regular package shadows a namespace package."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in ("bot", "evaluators", "storage"):
            return None
        # Gradebot can be on the path twice, as a checkout and as an install, so detect it by a marker file.
        user_paths = [entry for entry in sys.path if not Path(entry, "evaluators/scoring/registry.py").is_file()]
        return PathFinder.find_spec(name, user_paths)


class _RequestHandler:
    def __init__(self, traceback_fd: int) -> None:
        self._traceback_fd = traceback_fd
        self._path = ""
        self._source_text = ""
        self._function: Callable[..., object]
        # All rows share one event loop, since a module-level client is bound to the loop that first used it.
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def handle_request(self, request: Json) -> Json:
        self._set_exit_timer(request["seconds"])
        try:
            return self._load(request) if "text" in request else self._call(request)
        except BaseException as error:
            # An assertion that fails during the import is an error in the file, and not a verdict on a row.
            if "text" not in request and (reason := describe_failed_assertion(error, {self._path: self._source_text})):
                return {"value": False, "text": reason[:_MAX_TEXT_LENGTH], "is_failed_assertion": True}
            cause = ": ".join(filter(None, (type(error).__name__, str(error))))
            return {"problem": "raised", "text": cause[:_MAX_TEXT_LENGTH], "line": self._find_error_line(error)}
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _set_exit_timer(self, seconds: float) -> None:
        """Dump the stack and exit after `seconds` of wall-clock time. The timer does not need the GIL."""
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._traceback_fd)

    def _load(self, request: Json) -> Json:
        self._path, self._source_text = request["path"], request["text"]
        function = _import_source(Path(self._path), request["text"], request["directory"])[request["name"]]
        try:
            inspect.signature(function, follow_wrapped=False).bind("case", "answer")
        except TypeError:
            return {"problem": "signature"}
        self._function = function
        return {}

    def _call(self, request: Json) -> Json:
        deadline = time.monotonic() + request["seconds"]
        value = self._function(_build_namespace(request["case"]), _build_namespace(request["answer"]))
        if inspect.isawaitable(value):
            return self._loop.run_until_complete(self._await_with_timeout(value, max(0, deadline - time.monotonic())))
        return parse_return_value(value)

    async def _await_with_timeout(self, awaitable: Awaitable[object], seconds: float) -> Json:
        """Cancel the coroutine on timeout, to get the line that it awaits at. The thread's stack has only the loop."""
        self._set_exit_timer(seconds + _CANCEL_SECONDS)
        timeout, line = asyncio.timeout(seconds), None
        try:
            async with timeout:
                return_value = await awaitable
        except TimeoutError as error:
            if not timeout.expired():
                raise
            line = self._find_error_line(error.__context__ or error)
        return {"problem": "timeout", "line": line} if timeout.expired() else parse_return_value(return_value)

    def _find_error_line(self, error: BaseException) -> int | None:
        frames = traceback.walk_tb(error.__traceback__)
        return next((line for frame, line in reversed(list(frames)) if frame.f_code.co_filename == self._path), None)


def _import_source(path: Path, text: str, code_directory: str) -> Json:
    """Execute `text` as the module at `path`, inside its package if it has one, and return its namespace."""
    root = next((parent for parent in path.parents if not (parent / "__init__.py").is_file()), path.parent)
    sys.path[:0] = dict.fromkeys([str(root), code_directory, str(path.parent)])
    sys.meta_path.insert(0, _UserPackageFinder)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if package := name.rpartition(".")[0]:
        import_module(package)
    elif name in sys.modules:
        name = f"_check_{name}"
    spec = spec_from_file_location(name, path) or ModuleSpec(name, None)
    module = sys.modules[name] = module_from_spec(spec)
    # With `optimize=0`, PYTHONOPTIMIZE cannot remove the file's assert statements.
    exec(compile(text, str(path), "exec", optimize=0), vars(module))
    return vars(module)


def _build_namespace(record: Json) -> SimpleNamespace:
    """Return a case, answer, message or call with attribute access, and with tuples in place of its lists."""
    for key in record.keys() & {"references", "retrieved", "messages", "expected_tools", "tool_calls"}:
        if record[key] is not None:
            record[key] = tuple(_build_namespace(item) if isinstance(item, dict) else item for item in record[key])
    return SimpleNamespace(**record)


def parse_return_value(return_value: Any) -> Json:
    is_pair = isinstance(return_value, tuple | list) and len(return_value) == 2
    value, reason = return_value if is_pair else (return_value, None)
    # A comparison of NumPy's numbers gives NumPy's own bool, which is neither a bool nor a number.
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, numbers.Real) and 0 <= float(value) <= 1 and isinstance(reason, str | None):
        return {"value": value if isinstance(value, bool) else float(value), "text": (reason or "")[:_MAX_TEXT_LENGTH]}
    return {"problem": "returned", "text": repr(return_value)[:_MAX_TEXT_LENGTH]}


def describe_failed_assertion(error: BaseException, source_by_path: Mapping[str, str] | None = None) -> str | None:
    """Return the message of a failed assertion, or else its source code. Return None for any other `error`.

    `source_by_path` has the text of files that may have been edited since they were compiled.
    """
    if isinstance(error, BaseExceptionGroup):
        reasons = [describe_failed_assertion(member, source_by_path) for member in error.exceptions]
        return "\n".join(filter(None, reasons)) if all(reasons) else None
    # `pytest.fail` and `pytest.raises` raise an exception that is not an `AssertionError`.
    pytest = sys.modules.get("pytest")
    if not (isinstance(error, AssertionError) or (pytest and type(error) is pytest.fail.Exception)):
        return None
    if message := str(error).strip():
        return message
    source_code = ""
    for frame in traceback.extract_tb(error.__traceback__)[-1:]:
        source_text = (source_by_path or {}).get(frame.filename) or "".join(linecache.getlines(frame.filename))
        lines = source_text.split("\n")[(frame.lineno or 1) - 1 : frame.end_lineno or frame.lineno]
        source_code = " ".join(map(str.strip, lines))
    return source_code or type(error).__name__


def main() -> None:
    # Duplicate the parent's pipes, so that `print`, `input` and subprocesses cannot use them.
    requests, replies, traceback_fd = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), os.dup(2)
    null_fd = os.open(os.devnull, os.O_RDWR)
    for standard_fd in (0, 1, 2):
        os.dup2(null_fd, standard_fd)
    faulthandler.enable(traceback_fd, c_stack=False)
    # Cached bytecode hides an edit that keeps a file's size and falls in the same second.
    sys.dont_write_bytecode = True
    handler = _RequestHandler(traceback_fd)
    for line in requests:
        # The leading newline terminates any output of a start-up hook.
        replies.write(f"\n{json.dumps({'reply': handler.handle_request(json.loads(line))})}\n".encode())
        replies.flush()


if __name__ == "__main__":
    main()
