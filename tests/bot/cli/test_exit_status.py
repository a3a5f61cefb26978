"""Only a failed gate, or `doctor`, exits with 1."""

import asyncio
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from bot.cli.main import main


def crash_with(monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr("storage.store.Store._connect", raise_error)


@pytest.mark.parametrize("command", [["runs"], ["doctor"], ["grade", "--prediction", "a", "--reference", "a"]])
@pytest.mark.parametrize("error", [TypeError("detail"), asyncio.CancelledError("detail"), EOFError("detail")])
def test_an_unexpected_exception_exits_with_3_and_one_line(monkeypatch, command, error):
    monkeypatch.delenv("GRADEBOT_TRACEBACK")
    crash_with(monkeypatch, error)
    result = CliRunner().invoke(main, command)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 3
    assert type(error).__name__ in line
    assert "GRADEBOT_TRACEBACK=1" in line


def test_the_traceback_is_shown_on_request_without_secrets(monkeypatch):
    os.environ["SHOP_TOKEN"] = "a-secret-of-some-length"
    crash_with(monkeypatch, TypeError(f"rejected {os.environ['SHOP_TOKEN']}"))
    result = CliRunner().invoke(main, ["runs"])
    assert result.exit_code == 3
    assert "in raise_error" in result.stderr
    assert "TypeError: rejected ${SHOP_TOKEN}" in result.stderr


@pytest.mark.parametrize("error", [KeyboardInterrupt(), BrokenPipeError()])
def test_an_interruption_exits_with_3(monkeypatch, error):
    monkeypatch.setattr("bot.cli.history.show_json", Mock(side_effect=error))
    assert CliRunner().invoke(main, ["runs", "--json"]).exit_code == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected_status"), [("--help", 3), ("--version", 3), ("runs", 3), ("evaluate missing.csv", 2)]
)
def test_a_closed_pipe_is_no_failed_gate(monkeypatch, command, expected_status):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run([sys.executable, "-m", "bot", *command.split()], stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert process.returncode == expected_status
