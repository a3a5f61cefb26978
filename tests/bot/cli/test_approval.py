"""The question before more than `confirm_above` paid calls, through a real pseudo-terminal."""

import json
import os
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.data import write_dataset
from tests.support.messages import has_message

pty = pytest.importorskip("pty")
pytestmark = pytest.mark.slow

TIMEOUT_SECONDS = 60
PROMPT = "[y/N]"
# Makes the pseudo-terminal the controlling one, so that Ctrl-C sends SIGINT.
LAUNCHER = (
    "import fcntl, runpy, termios; fcntl.ioctl(0, termios.TIOCSCTTY); runpy.run_module('bot', run_name='__main__')"
)


@pytest.fixture(autouse=True)
def dataset(endpoint):
    Path("gradebot.toml").write_text("confirm_above = 5")
    return write_dataset(8)


@contextmanager
def start_on_terminal(*arguments, stderr=None):
    """Yield the process and the terminal's controller descriptor. Standard output is a pipe."""
    controller, terminal = pty.openpty()
    command = [sys.executable, "-c", LAUNCHER, *arguments, "--json"]
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": stderr or terminal}
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        try:
            yield process, controller
        finally:
            process.kill()
            os.close(controller)
            os.close(terminal)


def read_until(controller, expected):
    output = b""
    while expected.encode() not in output:
        assert select.select([controller], [], [], TIMEOUT_SECONDS)[0], output
        output += os.read(controller, 4096)
    return output.decode()


def read_run_status(process):
    return json.loads(process.communicate(timeout=TIMEOUT_SECONDS)[0])["status"], process.returncode


def test_a_terminal_is_asked_before_the_first_paid_call(dataset, endpoint):
    with start_on_terminal("evaluate", dataset) as (process, controller):
        assert has_message(read_until(controller, PROMPT), "run.confirm", calls=8)
        assert endpoint.requests == 0
        os.write(controller, b"y\n")
        assert (*read_run_status(process), endpoint.requests) == ("finished", 0, 8)


@pytest.mark.parametrize("keys", [b"n\n", b"\x03", b"\x04"], ids=["no", "ctrl_c", "ctrl_d"])
def test_declining_cancels_the_run_and_spends_nothing(dataset, endpoint, gradebot, keys):
    with start_on_terminal("evaluate", dataset) as (process, controller):
        read_until(controller, PROMPT)
        os.write(controller, keys)
        assert process.wait(TIMEOUT_SECONDS) == 3
        assert has_message(read_until(controller, "spent."), "run.declined")
    assert ([run["status"] for run in gradebot("runs", "--json")], endpoint.requests) == (["cancelled"], 0)
    with start_on_terminal("resume", "1", "--yes") as (process, _):
        assert (*read_run_status(process), endpoint.requests) == ("finished", 0, 8)


@pytest.mark.parametrize(
    ("flags", "row_count", "stderr"),
    [(["--yes"], 8, None), ([], 5, None), ([], 8, subprocess.PIPE)],
    ids=["yes", "at_the_limit", "redirected_stderr"],
)
def test_the_question_is_skipped(endpoint, flags, row_count, stderr):
    with start_on_terminal("evaluate", write_dataset(row_count), *flags, stderr=stderr) as (process, _):
        assert (*read_run_status(process), endpoint.requests) == ("finished", 0, row_count)
