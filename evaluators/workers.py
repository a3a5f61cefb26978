"""Run a check in a worker process, with a timeout.

Threads are unsuitable because `re` and RapidFuzz hold the GIL and cannot be interrupted, and `multiprocessing`
either forks a threaded process or imports the user's script again.

A worker exits on timeout or when its stdin closes, so it cannot outlive a killed parent.
"""

import atexit
import faulthandler
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any, cast

from evaluators import limits
from evaluators.catalogue import current_language, use_language

_MAX_IDLE_WORKERS = 8
_BOOTSTRAP_CODE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve_requests; serve_requests()"


class _TimeoutWorker:
    def __init__(self) -> None:
        # The package's directory is appended in case the parent imported it from a former working directory.
        paths = [*map(str, sys.path), str(Path(__file__).parents[1])]
        command = [sys.executable, "-c", _BOOTSTRAP_CODE, *paths]
        # In its own session, because Ctrl-C is for the parent to handle.
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
        self.requests = cast(IO[bytes], self.process.stdin)
        self.replies = cast(IO[bytes], self.process.stdout)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.replies.close()
        with suppress(OSError):
            self.requests.close()


# Each caller gets an exclusive worker, so it never waits for another caller's check.
_idle_workers: list[_TimeoutWorker] = []


def call_with_timeout[*Ts, T](kind: str, function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Call a module-level `function` in a worker. On timeout, raise the message `limit.{kind}`."""
    worker = _acquire_worker()
    try:
        worker.requests.write(pickle.dumps((limits.CHECK_TIMEOUT_SECONDS, current_language.get(), function, args)))
        worker.requests.flush()
        value, error = pickle.load(worker.replies)
    except (EOFError, OSError, pickle.UnpicklingError) as pipe_error:
        worker.stop()
        if worker.process.returncode == _TIMEOUT_EXIT_CODE:
            raise limits.build_limit_error(kind, limits.CHECK_TIMEOUT_SECONDS) from None
        raise ChildProcessError(f"A worker ended with status {worker.process.returncode}") from pipe_error
    except BaseException:
        worker.stop()
        raise
    if len(_idle_workers) < _MAX_IDLE_WORKERS:
        _idle_workers.append(worker)
    else:
        worker.stop()
    if error:
        raise error
    return cast(T, value)


def _acquire_worker() -> _TimeoutWorker:
    with suppress(IndexError):
        while (worker := _idle_workers.pop()).process.poll() is not None:
            worker.stop()
        return worker
    return _TimeoutWorker()


@atexit.register
def _stop_idle_workers() -> None:
    with suppress(IndexError):
        while True:
            _idle_workers.pop().stop()


if sys.platform == "win32":
    _TIMEOUT_EXIT_CODE = 1

    def _set_exit_timer(seconds: float) -> None:
        """Windows has no CPU timer. This watchdog uses wall-clock time, and does not need the GIL."""
        faulthandler.cancel_dump_traceback_later()
        if seconds:
            faulthandler.dump_traceback_later(seconds, exit=True)

else:
    _TIMEOUT_EXIT_CODE = -signal.SIGPROF
    # A forked child that shared its parent's workers would read the parent's replies.
    os.register_at_fork(after_in_child=_idle_workers.clear)

    def _set_exit_timer(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)


def serve_requests() -> None:
    """The worker process's main loop. `_BOOTSTRAP_CODE` calls it by name."""
    if sys.platform != "win32":
        # A parent's choice to ignore or block a signal is inherited.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while True:
        try:
            seconds, language, function, args = pickle.load(requests)
        except EOFError:
            return
        reply: tuple[Any, Exception | None]
        _set_exit_timer(seconds)
        try:
            with use_language(language):
                reply = function(*args), None
        except Exception as error:
            reply = None, error
        _set_exit_timer(0)
        replies.write(pickle.dumps(reply))
        replies.flush()
