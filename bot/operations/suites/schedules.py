"""Create, edit, pause and delete schedules."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from bot.operations.runtime.access import Permission, is_channel_allowed, operation, require_owner
from bot.operations.runtime.context import Context
from bot.operations.runtime.events import write_with_event
from bot.operations.suites import suites as suite_workflow
from bot.operations.suites.cron import compute_next_fire_times, parse_time_zone
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from storage import schedules, shares
from storage.events import Event
from storage.schedules import Schedule, ScheduleConfig
from storage.scope import Scope

# "unshared" is a deletion caused by unsharing the suite.
ScheduleAction = Literal["created", "edited", "paused", "resumed", "deleted", "unshared"]


class FormerChannel(NamedTuple):
    """A channel that has lost its last schedule for a shared suite."""

    channel: str
    suite: str
    # Whether the suite was also shared explicitly.
    is_still_shared: bool


@dataclass(frozen=True)
class ScheduleChange:
    """A user's action on a schedule. `schedule` is its current state, or its last state if it was deleted."""

    action: ScheduleAction
    schedule: Schedule
    user_id: str
    # False if the schedule was already in the requested state.
    had_effect: bool = True
    former_channel: FormerChannel | None = None

    @property
    def should_notify_owner(self) -> bool:
        return self.had_effect and self.schedule.scope.creator not in ("", self.user_id)


def get_current_time() -> datetime:
    return datetime.now(UTC)


def list_upcoming_times(config: ScheduleConfig, count: int = 1) -> list[datetime]:
    return compute_next_fire_times(config.cron, config.zone, get_current_time(), count)


@operation(Permission.READ)
async def list_schedules(context: Context) -> list[Schedule]:
    return await context.store.read(schedules.list_schedules, context.scope)


@operation(Permission.READ)
async def find_schedule(context: Context, schedule_id: int) -> Schedule:
    for schedule in await list_schedules(context):
        if schedule.id == schedule_id:
            return schedule
    raise InputError("schedule.unknown" if context.actor.is_operator else "schedule.gone", id=schedule_id)


@operation(Permission.READ)
async def find_schedule_errors(
    context: Context, suite_id: int, channel: str, config: ScheduleConfig
) -> dict[str, Notice]:
    """Return the first validation error, keyed by form field."""
    field_name = "suite"
    try:
        suite = await suite_workflow.find_suite(context, suite_id)
        field_name = "source"
        if config.asks:
            suite_workflow.require_runnable_definition(suite)
        field_name = "channel"
        if not is_channel_allowed(context.settings, channel):
            raise InputError("error.channel_not_allowed")
        if suite not in await suite_workflow.list_suites(context.with_channel(channel)):
            require_owner(context, suite.scope)
    except InputError as error:
        return {field_name: error.notice}
    return {}


@operation(Permission.WRITE)
async def save_schedule(
    context: Context, suite_id: int, channel: str, config: ScheduleConfig, schedule_id: int | None = None
) -> ScheduleChange:
    """Create or edit a schedule. If it reports to another channel, share the suite there for as long as it does."""
    config = replace(config, zone=parse_time_zone(config.zone).key)
    previous = await (
        find_schedule(context, schedule_id) if schedule_id else _find_equal(context, suite_id, channel, config)
    )
    if previous:
        require_owner(context, previous.scope)
    if errors := await find_schedule_errors(context, suite_id, channel, config):
        raise InputError(next(iter(errors.values())))
    suite = await suite_workflow.find_suite(context, suite_id)
    home = Scope(context.actor.workspace, channel, previous.scope.creator if previous else context.actor.user)

    def store_schedule(db: Any) -> tuple[int, FormerChannel | None]:
        if suite.scope.channel != channel:
            shares.add_share(db, shares.Share("suite", suite_id, channel), "for_schedule")
        saved_id = schedules.save_schedule(
            db, previous.id if previous else None, suite_id, home, config, list_upcoming_times(config)[0]
        )
        return saved_id, _release_share(db, previous) if previous else None

    saved_id, former_channel = await context.store.write(store_schedule)
    had_effect = not previous or (previous.suite_id, previous.scope, previous.config) != (suite_id, home, config)
    schedule = await find_schedule(context.on_behalf_of(home), saved_id)
    return ScheduleChange("edited" if previous else "created", schedule, context.actor.user, had_effect, former_channel)


@operation(Permission.WRITE)
async def set_schedule_paused(context: Context, schedule_id: int, paused: bool) -> ScheduleChange:
    """Pause or resume a schedule. The slots that pass while it is paused are skipped."""
    schedule = await find_schedule(context, schedule_id)
    event, next_at = Event("schedule_changed", payload=str(schedule_id)), list_upcoming_times(schedule.config)[0]
    had_effect = await write_with_event(context, event, schedules.set_paused, schedule_id, paused, next_at)
    action: ScheduleAction = "paused" if paused else "resumed"
    return ScheduleChange(action, await find_schedule(context, schedule_id), context.actor.user, had_effect)


@operation(Permission.WRITE)
async def delete_schedule(context: Context, schedule_id: int) -> ScheduleChange:
    schedule = await find_schedule(context, schedule_id)
    require_owner(context, schedule.scope)

    def delete_and_unshare(db: Any) -> FormerChannel | None:
        schedules.delete_schedule(db, schedule_id)
        return _release_share(db, schedule)

    former = await write_with_event(context, Event("schedule_changed", payload=str(schedule_id)), delete_and_unshare)
    return ScheduleChange("deleted", schedule, context.actor.user, former_channel=former)


async def _find_equal(context: Context, suite_id: int, channel: str, config: ScheduleConfig) -> Schedule | None:
    """Return the actor's equal schedule, so that a repeated or replayed request does not run the suite twice."""
    expected = (replace(context.scope, channel=channel), config)
    stored = await context.store.read(schedules.list_suite_schedules, suite_id)
    return next((other for other in stored if (other.scope, other.config) == expected), None)


def _release_share(db: Any, previous: Schedule) -> FormerChannel | None:
    """Remove a `for_schedule` share of the channel of `previous` if no schedule remains there."""
    share = shares.Share("suite", previous.suite_id, previous.scope.channel)
    reason = shares.find_share_reason(db, share)
    remaining_schedules = schedules.list_suite_schedules(db, previous.suite_id)
    if not reason or any(schedule.scope.channel == share.channel for schedule in remaining_schedules):
        return None
    if reason == "for_schedule":
        shares.remove_share(db, share)
    return FormerChannel(share.channel, previous.suite, is_still_shared=reason == "on_purpose")
