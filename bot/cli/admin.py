"""The `doctor`, `backup` and `restore` commands."""

import sys
from pathlib import Path
lazy import asyncio
lazy from collections.abc import AsyncIterator

import click

from bot.cli import common
from bot.cli.common import echo, report_written, show_json
from evaluators.catalogue import Notice, translate
lazy from bot.operations.operating.doctor import HealthCheckResult, run_health_checks
lazy from bot.operations.operating.maintenance import back_up_database, restore_database
lazy from bot.operations.records import StorageError
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.runtime.services import open_services
lazy from bot.reports import wording
lazy from bot.settings import Settings
lazy from bot.slack import doctor as slack
lazy from evaluators import InputError

_STATUS_STYLES = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}


@common.command("doctor")
@common.json_option
def check_health(as_json: bool) -> None:
    async def run_command() -> list[HealthCheckResult]:
        results = []
        async for result in _run_checks():
            results.append(result)
            if not as_json:
                icon, colour = _STATUS_STYLES[result.status]
                echo(f"{icon} {result.check}: {_format_detail(result)}", fg=colour)
        return results

    with common.exit_on_error():
        results = asyncio.run(run_command())
    is_healthy = all(result.status != "failed" for result in results)
    if as_json:
        checks = [vars(result) | {"detail": _format_detail(result)} for result in results]
        show_json({"ok": is_healthy, "checks": checks})
    sys.exit(0 if is_healthy else common.GATE_FAILED)


def _format_detail(result: HealthCheckResult) -> str:
    detail = result.detail
    return str(detail) if isinstance(detail, Notice) else f"{detail.suite}: {wording.describe_schedule(detail)}"


async def _run_checks() -> AsyncIterator[HealthCheckResult]:
    try:
        async with open_services(Settings.load()) as services:
            context = Context.for_operator(services)
            for results in (slack.check_slack(context), run_health_checks(context)):
                async for result in results:
                    yield result
    except InputError as error:
        yield HealthCheckResult("settings", "failed", error.notice)
    except StorageError as error:
        yield HealthCheckResult("database", "failed", Notice("doctor.no_database", cause=error))


@common.command("backup")
@click.argument("file", type=common.FILE_PATH)
@common.json_option
def create_backup(file: Path, as_json: bool) -> None:
    with common.exit_on_error():
        back_up_database(Settings.load().database.expanduser(), file)
    if as_json:
        show_json({"file": str(file), "bytes": file.stat().st_size})
    report_written(file)


@common.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_backup(file: Path) -> None:
    with common.exit_on_error():
        old_path = restore_database(Settings.load().database, file)
    notes = [translate("backup.kept", path=old_path)] if old_path else []
    echo(" ".join([translate("backup.restored", path=file), *notes]), err=True)
