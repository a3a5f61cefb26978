"""The entry point."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
lazy import traceback

import click

# Importing a module registers its commands.
from bot.cli import admin, datasets, generate, grading, history, promptfoo, schedules, servers, suites  # noqa: F401
from bot.cli.common import COMMANDS, UNFINISHED, discard_unwritable_output, echo, exit_with_error
from evaluators.catalogue import translate
from evaluators.version import VERSION
lazy from evaluators.redaction import load_secrets


class _RootGroup(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _exit_on_unexpected_error():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_on_unexpected_error():
            return super().invoke(ctx)


@contextmanager
def _exit_on_unexpected_error() -> Iterator[None]:
    """Exit with `UNFINISHED`. Python and click would exit with 1, which is a failed gate's status."""
    try:
        yield
    except click.ClickException, click.exceptions.Exit, SystemExit:
        raise
    except click.Abort, KeyboardInterrupt:
        exit_with_error(translate("cli.interrupted"), UNFINISHED)
    except BrokenPipeError:
        discard_unwritable_output()
        sys.exit(UNFINISHED)
    except BaseException as error:
        if os.environ.get("GRADEBOT_TRACEBACK"):
            load_secrets()
            echo(traceback.format_exc(), err=True)
        exit_with_error(translate("cli.unexpected", kind=type(error).__name__), UNFINISHED)


@click.group(cls=_RootGroup, help=translate("cli.gradebot"), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="gradebot")
def main() -> None:
    # Imports and large files make millions of objects and almost no cycles, so the default of 700 only wastes time.
    gc.set_threshold(200_000)
    # Skip the collection at exit too.
    atexit.register(gc.freeze)
    # While a thread is grading, the event loop and SQLite's thread wait this long for the GIL after every call.
    sys.setswitchinterval(0.0005)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


main.commands.update(COMMANDS)
