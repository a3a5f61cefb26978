"""Shared click options, terminal output and exit statuses."""

import json
import os
import re
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn
lazy import asyncio

import click

from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.judges import JUDGES
from evaluators.text import replace_surrogates
lazy from bot.operations.comparisons.gates import Gate
lazy from bot.operations.records import StorageError
lazy from bot.operations.runs.uploads import Upload
lazy from bot.operations.runtime.context import Actor, ActorRole, Context, Job, JobState
lazy from bot.operations.runtime.errors import to_notice
lazy from bot.operations.runtime.services import open_services
lazy from bot.operations.suites.suites import parse_pass_rate
lazy from bot.reports import wording
lazy from bot.reports.export import get_export_format
lazy from bot.settings import Settings
lazy from evaluators import ModelError
lazy from evaluators.datasets.columns import AmbiguousColumnsError
lazy from evaluators.datasets.grids import NO_HEADER, AmbiguousHeaderError, ReadOptions
lazy from evaluators.limits import read_limited_file
lazy from evaluators.redaction import redact_output
lazy from evaluators.scoring.checks import is_code_evaluator, parse_evaluator_name
lazy from evaluators.scoring.registry import get_all_kinds

GATE_FAILED = 1
BAD_INPUT = 2
UNFINISHED = 3

FILE_PATH = click.Path(dir_okay=False, path_type=Path)
# The subcommands of `gradebot`, by name.
COMMANDS: dict[str, click.Command] = {}

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class OutputOptions(NamedTuple):
    """The output and gate flags of a command. The field names match the click parameters."""

    outputs: Sequence[Path] = ()
    as_json: bool = False
    by: str | None = None
    fail_on_regression: bool = False
    # (check name, minimum pass rate) pairs. A name of None applies to all checks.
    fail_under: Sequence[tuple[str | None, float]] = ()
    baselines: Sequence[Path] = ()

    @property
    def is_gated(self) -> bool:
        return self.fail_on_regression or bool(self.fail_under)

    @property
    def gate(self) -> Gate:
        return Gate(self.fail_on_regression, self.fail_under)


class MinPassRateType(click.ParamType):  # type: ignore[type-arg]
    name = "[name=]rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str | None, float]:
        name, _, rate = value.rpartition("=")
        try:
            return name.strip() or None, parse_pass_rate(rate)
        except InputError as error:
            self.fail(str(error), param, ctx)


class EvaluatorHelpCommand(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section(translate("cli.evaluators")):
            formatter.write_dl([(name, kind.summary) for name, kind in get_all_kinds().items()])


def command(name: str, help_code: str = "", **kwargs: Any) -> Callable[[Any], Any]:
    """Return a decorator that registers a subcommand. Its help is by default the catalogue entry for `name`."""
    create_command = click.command(name, help=translate(help_code or f"cli.{name}"), **kwargs)
    return lambda callback: COMMANDS.setdefault(name, create_command(callback))


def group(name: str) -> Callable[[Any], click.Group]:
    """Return a decorator that registers a group, whose callback also runs without a subcommand."""
    return command(name, cls=click.Group, invoke_without_command=True)


def option(*names: str, help_code: str = "", **kwargs: Any) -> Callable[[Any], Any]:
    """Return a click option. Its help is by default the catalogue entry for its long name."""
    flag = next(name for name in names if name.startswith("--"))
    return click.option(*names, help=translate(help_code or f"cli.option.{flag[2:]}"), **kwargs)


# A subcommand inherits the flag from its group.
json_option = option(
    "--json", "as_json", is_flag=True, callback=lambda ctx, _, value: value or bool(ctx.parent.params.get("as_json"))
)
evaluator_option = option("-e", "--evaluator", "specs", multiple=True, metavar="NAME")
judge_option = option("--judge", type=click.Choice(JUDGES))
channel_option = option("--channel", default="", metavar="ID")
column_option = option("--column", "columns", multiple=True, metavar="ROLE=NAME")
concurrency_option = option("--concurrency", type=click.IntRange(1, 1000), metavar="N")
output_option = option("-o", "--output", "outputs", multiple=True, type=FILE_PATH)
by_option = option("--by", metavar="COLUMN")
regression_option = option("--fail-on-regression", is_flag=True)
fail_under_option = option("--fail-under", type=MinPassRateType(), multiple=True)
# `run_with_context` reads the flag, so the command needs no parameter for it.
yes_option = option(
    "--yes",
    is_flag=True,
    expose_value=False,
    callback=lambda ctx, param, value: ctx.meta.update(is_spending_approved=value),
    help_code="cli.approve_spending",
)


def table_options(callback: Callable[..., None]) -> Any:
    """Add --sheet, --header and --no-header, and pass them to `callback` as the `ReadOptions` argument `table`."""

    @option("--sheet", metavar="NAME")
    @option("--header", type=click.IntRange(1, 100_000), metavar="LINE")
    @option("--no-header", is_flag=True)
    @wraps(callback)
    def wrapper(sheet: str | None, header: int | None, no_header: bool, **kwargs: Any) -> None:
        if header and no_header:
            raise click.UsageError(translate("cli.header_or_none"))
        callback(table=ReadOptions(sheet, NO_HEADER if no_header else header), **kwargs)

    return wrapper


def pass_context(callback: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Pass `callback` a context that has --concurrency and --channel applied. Its result is the exit status."""

    @wraps(callback)
    def wrapper(concurrency: int | None = None, channel: str = "", **kwargs: Any) -> None:
        sys.exit(run_with_context(lambda context: callback(context.with_channel(channel), **kwargs), concurrency))

    return wrapper


def reject_flags(code: str, is_invalid: Callable[[Any], object]) -> Callable[[Any], Any]:
    """Return a decorator that raises the usage error `code`, before the database is opened, if `is_invalid(flags)`."""

    def decorate(callback: Callable[..., None]) -> Callable[..., None]:
        @wraps(callback)
        def wrapper(**kwargs: Any) -> None:
            if is_invalid(SimpleNamespace(kwargs)):
                raise click.UsageError(translate(code))
            callback(**kwargs)

        return wrapper

    return decorate


def echo(text: str = "", err: bool = False, **style: Any) -> None:
    """Print `text` with secrets redacted, replacing control characters that the terminal would interpret."""
    sanitized = _CONTROL_CHARACTERS.sub("\ufffd", redact_output(text).replace("\r\n", "\n"))
    click.secho(sanitized, err=err, **style)


def echo_lines(lines: Iterable[object], **style: Any) -> None:
    for line in lines:
        echo(str(line), **style)


def warn(*lines: str) -> None:
    echo_lines(lines, err=True, fg="yellow")


def report_written(path: Path) -> None:
    echo(translate("cli.wrote", path=path), err=True)


def report_gate(failures: Sequence[str]) -> int:
    """Print why the gate failed, and return the exit status."""
    echo_lines([translate("gate.failed", why=reason) for reason in failures], err=True, fg="red")
    return GATE_FAILED if failures else 0


def show_json(value: object) -> None:
    click.echo(json.dumps(redact_output(value), default=str))


def run_with_context[T](command: Callable[[Context], Awaitable[T]], concurrency: int | None = None) -> T:
    """Run `command` as the operator. Spending needs approval only on a terminal, and without --yes."""
    is_interactive = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    state = JobState(approved=click.get_current_context().meta.get("is_spending_approved") or not is_interactive)

    async def run_command() -> T:
        async with open_services(Settings.load(concurrency=concurrency)) as services:
            return await command(Job(services, Actor(ActorRole.OPERATOR), state).context)

    with exit_on_error():
        return asyncio.run(run_command())


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (AmbiguousColumnsError, AmbiguousHeaderError) as error:
        exit_with_error(wording.format_error_with_flags(error), BAD_INPUT)
    except (InputError, ModelError, StorageError) as error:
        exit_with_error(str(to_notice(error)), BAD_INPUT if isinstance(error, InputError) else UNFINISHED)
    except BrokenPipeError:
        raise
    except OSError as error:
        exit_with_error(str(error), UNFINISHED)


def get_code_directories(specs: Sequence[str]) -> dict[str, str]:
    """Map each spec that runs code to the working directory, which authorises it as the operator's code."""
    return {spec.strip(): str(Path.cwd()) for spec in specs if is_code_evaluator(parse_evaluator_name(spec))}


def build_upload(
    path: Path, columns: Sequence[str], table: ReadOptions, save_as: str | None = None, replaces: bool = False
) -> Upload:
    mapping: dict[str, str] = {}
    for column in columns:
        role, separator, name = column.partition("=")
        if not separator:
            raise InputError("cli.column_shape", given=column)
        if mapping.setdefault(role.strip().lower(), name) != name:
            raise InputError("cli.role_twice", role=role)
    # A pipe can be read only once, and `read_file` raises the error for an unreadable file.
    data = path if path.is_file() and os.access(path, os.R_OK) else read_file(path)[1]
    return Upload(replace_surrogates(path.name), data, mapping, save_as, table, replaces=replaces)


def read_file(path: Path) -> tuple[str, bytes]:
    try:
        return replace_surrogates(path.name), read_limited_file(path)
    except OSError as error:
        raise InputError("cli.cannot_read", path=path, cause=error.strerror) from None


def quote_argument(argument: str) -> str:
    return argument if re.fullmatch(r"[\w.-]+", argument) else shlex.quote(argument)


def validate_outputs(outputs: Sequence[Path], formats: tuple[str, ...], *sources: Path) -> None:
    """Raise `InputError` for an unusable output path. Call it before any paid model call."""
    for path in outputs:
        get_export_format(path, formats)
        if not path.parent.is_dir():
            raise InputError("cli.no_folder", folder=path.parent)
        if is_same_file(path, sources):
            raise InputError("cli.would_overwrite", path=path)


def is_same_file(path: Path, candidates: Sequence[Path]) -> bool:
    """Return whether `path` is the same file as one of `candidates`, following links."""
    return path.exists() and any(candidate.exists() and path.samefile(candidate) for candidate in candidates)


def exit_with_error(message: str, status: int) -> NoReturn:
    with suppress(OSError):
        echo(translate("cli.error", message=message), err=True, fg="red")
    discard_unwritable_output()
    sys.exit(status)


def discard_unwritable_output() -> None:
    """Point each stream that cannot be flushed at the null device. A failed flush at exit sets the status to 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
