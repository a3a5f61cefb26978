"""Keep a function imported in a subprocess for the duration of a run, and format its errors."""

import os
import threading
import weakref

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.conversations import get_message_history
from evaluators.errors import InputError
from evaluators.functions.process import WORKER_VARIABLE, FunctionProcess, FunctionReply
from evaluators.functions.source import FunctionSource
from evaluators.text import replace_surrogates, truncate_text

# The minimum timeout for the import, which may load a model.
IMPORT_TIMEOUT_SECONDS = 120.0
_MAX_REASON_LENGTH = 2000
_MAX_DETAIL_LENGTH = 500

_CASE_FIELDS = ("id", "question", "expected_tools", "references", "context", "metadata")
_ANSWER_FIELDS = ("prediction", "messages", "retrieved", "tool_calls", "seconds", "first_token_seconds")


class FunctionWorker:
    """Calls one function, one row at a time. The process starts on first use, and restarts if it has exited."""

    def __init__(self, source: FunctionSource, timeout: float) -> None:
        self._source = source
        self._timeout = timeout
        self._lock = threading.RLock()
        self._process: FunctionProcess | None = None
        self._is_closed = False

    def load(self) -> FunctionProcess:
        """Return a process that has imported the function. Raises `InputError` if it cannot be imported."""
        with self._lock:
            if self._process and self._process.is_usable:
                return self._process
            if self._process:
                self._process.stop()
            process, source, timeout = self._start_process(), self._source, max(self._timeout, IMPORT_TIMEOUT_SECONDS)
            paths = {"path": str(source.path), "directory": str(source.directory)}
            request = paths | {"name": source.name, "text": source.text}
            if (reply := process.send_request(request, timeout)).problem:
                process.stop()
                raise self._build_load_error(self._format_problem(reply, timeout))
            return process

    def call(self, case: Case, answer: Answer) -> FunctionReply:
        """Return the function's reply. Its `text` is the reason for `value`, or the cause if `value` is None."""
        case_fields = {name: getattr(case, name) for name in _CASE_FIELDS}
        case_fields["messages"] = get_message_history(case, answer)
        request = {"case": case_fields, "answer": {name: getattr(answer, name) for name in _ANSWER_FIELDS}}
        with self._lock:
            reply = self.load().send_request(request, self._timeout)
        if reply.problem:
            return reply._replace(text=self._format_problem(reply, self._timeout))
        return reply._replace(text=truncate_text(replace_surrogates(reply.text), _MAX_REASON_LENGTH))

    def close(self) -> None:
        """Stop the process permanently, without waiting for a call in progress."""
        self._is_closed = True
        if self._process:
            self._process.stop()

    def _start_process(self) -> FunctionProcess:
        if self._is_closed:
            raise self._build_load_error(translate("python.closed"))
        # A script that loads a check from its own file would start workers recursively.
        if os.environ.get(WORKER_VARIABLE) == str(self._source.path):
            raise InputError("python.loads_itself")
        try:
            self._process = FunctionProcess(self._source)
        except OSError as error:
            raise self._build_load_error(str(error)) from None
        weakref.finalize(self, self._process.stop)
        return self._process

    def _build_load_error(self, cause: str) -> InputError:
        return InputError("python.not_loaded", function=f"{self._source.path.name}:{self._source.name}", cause=cause)

    def _format_problem(self, reply: FunctionReply, timeout: float) -> str:
        file, name = self._source.path.name, self._source.name
        location = translate("python.line", file=file, line=reply.line) if reply.line else file
        detail = truncate_text(replace_surrogates(reply.text), _MAX_DETAIL_LENGTH)
        return translate(f"python.{reply.problem}", place=location, name=name, detail=detail, seconds=timeout)
