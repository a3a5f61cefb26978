"""The `schedules` commands."""

import re
from collections.abc import Awaitable, Callable

import click

from bot.cli.common import echo, group, json_option, option, run_with_context, show_json
from evaluators.catalogue import current_language, translate
lazy from bot.operations.records import Schedule, ScheduleConfig
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.suites import schedules
lazy from bot.operations.suites.suites import can_run_suite, find_suite
lazy from bot.options import CHANNEL_ID_PATTERN
lazy from bot.reports import wording

_id_argument = click.argument("schedule_id", metavar="ID", type=int)


@group("schedules")
@json_option
@click.pass_context
def list_schedules(click_context: click.Context, as_json: bool) -> None:
    if click_context.invoked_subcommand:
        return
    stored = run_with_context(schedules.list_schedules)
    if as_json:
        show_json(list(map(_serialize_schedule, stored)))
    else:
        echo("\n".join(map(_format_schedule, stored)) or translate("cli.no_schedules"))


@list_schedules.command("add", help=translate("cli.schedules_add"))
@click.argument("name", metavar="SUITE")
@click.argument("cron")
@option("--zone", default="UTC", show_default=True, metavar="NAME")
@option("--channel", metavar="ID", help_code="cli.schedule_channel")
@option("--only-changes", is_flag=True)
@json_option
def add_schedule(name: str, cron: str, zone: str, channel: str | None, only_changes: bool, as_json: bool) -> None:
    if channel and not re.fullmatch(CHANNEL_ID_PATTERN, channel):
        raise click.UsageError(translate("cli.channel_id", value=channel))

    async def save_schedule(context: Context) -> schedules.ScheduleChange:
        suite = await find_suite(context, name)
        config = ScheduleConfig(
            cron, zone, can_run_suite(suite), only_changes, language=current_language.get(), follows_suite=True
        )
        return await schedules.save_schedule(context, suite.id, channel or suite.scope.channel, config)

    _apply_change(save_schedule, as_json)


@list_schedules.command("pause", help=translate("cli.schedules_pause"))
@_id_argument
@json_option
def pause_schedule(schedule_id: int, as_json: bool) -> None:
    _apply_change(lambda context: schedules.set_schedule_paused(context, schedule_id, True), as_json)


@list_schedules.command("resume", help=translate("cli.schedules_resume"))
@_id_argument
@json_option
def resume_schedule(schedule_id: int, as_json: bool) -> None:
    _apply_change(lambda context: schedules.set_schedule_paused(context, schedule_id, False), as_json)


@list_schedules.command("delete", help=translate("cli.schedules_delete"))
@_id_argument
@json_option
def delete_schedule(schedule_id: int, as_json: bool) -> None:
    _apply_change(lambda context: schedules.delete_schedule(context, schedule_id), as_json)


def _apply_change(operation: Callable[[Context], Awaitable[schedules.ScheduleChange]], as_json: bool) -> None:
    change = run_with_context(operation)
    if as_json:
        show_json(_serialize_schedule(change.schedule))
    elif change.action == "deleted":
        echo(translate("schedule.was_deleted", name=change.schedule.suite))
    else:
        echo(_format_schedule(change.schedule))


def _format_schedule(schedule: Schedule) -> str:
    return f"{schedule.id}  {schedule.suite}  {wording.describe_schedule(schedule)}  {schedule.scope.channel}".rstrip()


def _serialize_schedule(schedule: Schedule) -> dict[str, object]:
    return {
        "id": schedule.id,
        "suite": schedule.suite,
        "cron": schedule.config.cron,
        "zone": schedule.config.zone,
        "channel": schedule.scope.channel or None,
        "runs_suite": schedule.config.asks,
        "only_changes": schedule.config.only_changes,
        "paused": schedule.is_paused,
        "next_at": None if schedule.is_paused else schedule.next_at.isoformat(),
    }
