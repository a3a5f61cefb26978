"""Start a worker process, exchange JSON lines with it, and kill its process group."""

import json
import os
import re
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO, Any, NamedTuple, cast

from evaluators.functions.source import FunctionSource
from evaluators.subprocesses import WATCHDOG_COMMAND, build_subprocess_environment

# Set in a worker to the path of the file that it runs.
WORKER_VARIABLE = "GRADEBOT_CHECK_FILE"

# The worker enforces its own timeout. If that fails, the parent enforces it this much later.
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.2
# The time that an idle worker has to run its exit handlers.
_EXIT_SECONDS = 2.0


class FunctionReply(NamedTuple):
    """A verdict with its reason, or a problem with its detail. `problem` is a key under `python` in the catalogue."""

    value: bool | float | None = None
    problem: str | None = None
    text: str = ""
    # The line of the function's file where the problem arose.
    line: int | None = None
    # Whether `value` is False because an assertion failed, and not because the function returned it.
    is_failed_assertion: bool = False


class FunctionProcess:
    def __init__(self, source: FunctionSource) -> None:
        self._path = source.path
        self._parent_pid = os.getpid()
        self._is_busy = False
        self._stop_lock = threading.Lock()
        self._is_stopped = False
        # The worker dumps its stack here on a crash or a timeout.
        self._traceback_file = tempfile.TemporaryFile()  # noqa: SIM115
        variables = {"PYTHONIOENCODING": "utf-8:replace", WORKER_VARIABLE: str(source.path)}
        self._child = Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=PIPE,
            stdout=PIPE,
            stderr=self._traceback_file,
            cwd=source.directory,
            env=build_subprocess_environment() | variables,
            # Ctrl-C is for the parent to handle.
            start_new_session=True,
        )
        self._requests = cast(IO[bytes], self._child.stdin)
        self._watchdog = None
        if os.name == "posix":
            command = [*WATCHDOG_COMMAND, str(self._child.pid)]
            self._watchdog = Popen(command, stdin=PIPE, stderr=DEVNULL, env={}, start_new_session=True)
        # Read in a thread, since not every platform can read a pipe with a timeout.
        self._replies: SimpleQueue[FunctionReply | None] = SimpleQueue()
        threading.Thread(target=self._read_replies, name="python check", daemon=True).start()

    @property
    def is_usable(self) -> bool:
        """Whether the worker is alive and a child of this process, which it is not after a fork."""
        return os.getpid() == self._parent_pid and not self._is_stopped and self._child.poll() is None

    def send_request(self, request: dict[str, Any], seconds: float) -> FunctionReply:
        """Return the worker's reply. If there is none, stop the worker and return the timeout or crash."""
        line = f"{json.dumps(request | {'seconds': seconds}, default=vars)}\n".encode()
        deadline, self._is_busy = time.monotonic() + seconds + _GRACE_SECONDS, True
        try:
            with suppress(OSError):
                self._requests.write(line)
                self._requests.flush()
            reply = self._wait_for_reply(deadline)
            self._is_busy = reply is None
            return reply or self._diagnose_missing_reply(is_timed_out=time.monotonic() >= deadline)
        finally:
            if self._is_busy:
                self.stop()

    def stop(self) -> None:
        if os.getpid() != self._parent_pid:
            return
        with self._stop_lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            if not self._is_busy:
                with suppress(OSError, TimeoutExpired):
                    self._requests.close()
                    self._child.wait(_EXIT_SECONDS)
            if self._watchdog:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._child.pid, signal.SIGKILL)
                self._watchdog.kill()
                self._watchdog.communicate()
            self._child.kill()
            self._child.wait()
            self._traceback_file.close()
            with suppress(OSError):
                self._requests.close()

    def _read_replies(self) -> None:
        with cast(IO[bytes], self._child.stdout) as lines:
            for line in lines:
                if line.startswith(b'{"reply":'):
                    with suppress(ValueError):
                        self._replies.put(FunctionReply(**json.loads(line)["reply"]))
        self._replies.put(None)

    def _wait_for_reply(self, deadline: float) -> FunctionReply | None:
        # The pipe stays open after a crash if the function has forked, so the process is watched too.
        while True:
            with suppress(Empty):
                return self._replies.get(timeout=_POLL_SECONDS)
            if self._child.poll() is not None or time.monotonic() >= deadline:
                return None

    def _diagnose_missing_reply(self, is_timed_out: bool) -> FunctionReply:
        with suppress(TimeoutExpired):
            self._child.wait(_POLL_SECONDS)
        with self._stop_lock:
            stack = ""
            if not self._is_stopped:
                self._traceback_file.seek(0)
                stack = self._traceback_file.read().decode(errors="replace")
        # faulthandler escapes paths to ASCII, and prints the main thread last, innermost frame first.
        path_pattern = re.escape(str(self._path).encode("ascii", "backslashreplace").decode())
        match = re.search(rf'File "{path_pattern}", line (\d+)', stack.rpartition("most recent call first")[2])
        line = int(match[1]) if match else None
        if is_timed_out or "Timeout (" in stack:
            return FunctionReply(problem="timeout", line=line)
        return FunctionReply(problem="crashed", text=str(self._child.returncode), line=line)
