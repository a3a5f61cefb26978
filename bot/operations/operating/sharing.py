"""Share a suite, a dataset or a run with another channel, or unshare it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from bot.operations.datasets.datasets import find_dataset_version
from bot.operations.runs.history import find_run
from bot.operations.runtime.access import Permission, is_channel_allowed, operation, require_owner
from bot.operations.runtime.context import Context
from bot.operations.suites.suites import find_suite, list_suites
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from storage import runs, schedules, shares
from storage.scope import Scope
from storage.shares import Share, ShareKind

SharingOutcome = Literal["shared", "already_shared", "made_lasting", "unshared", "not_shared", "at_home"]


class SharedResource(NamedTuple):
    kind: ShareKind
    id: int
    name: str | Notice
    home: Scope
    # The suite that a run belongs to.
    suite: str | None = None


class SharingResult(NamedTuple):
    """The outcome of sharing or unsharing, and what remains visible to `channel` by other means."""

    resource: SharedResource
    channel: str
    outcome: SharingOutcome
    # Whether the run's suite is visible to the channel, which makes the run visible regardless of sharing.
    is_visible_through_suite: bool = False
    # Number of an unshared suite's runs that remain visible to the channel.
    visible_run_count: int = 0
    deleted_schedules: Sequence[schedules.Schedule] = ()


@operation(Permission.WRITE)
async def share_resource(context: Context, kind: ShareKind, name: str, channel: str) -> SharingResult:
    resource = await _find_resource(context, kind, name)
    require_owner(context, resource.home)
    if resource.home.channel == channel:
        return SharingResult(resource, channel, "at_home")
    if not is_channel_allowed(context.settings, channel):
        raise InputError("error.channel_not_allowed")
    new_share = Share(kind, resource.id, channel)

    def store_share(db: Any) -> SharingOutcome:
        previous_reason = shares.find_share_reason(db, new_share)
        shares.add_share(db, new_share, "on_purpose")
        if not previous_reason:
            return "shared"
        return "already_shared" if previous_reason == "on_purpose" else "made_lasting"

    outcome = await context.store.write(store_share)
    return SharingResult(resource, channel, outcome, await _is_suite_visible(context.with_channel(channel), resource))


@operation(Permission.WRITE)
async def unshare_resource(context: Context, kind: ShareKind, name: str, channel: str) -> SharingResult:
    """Remove the share. A suite's schedules in `channel` are deleted, since their reports would expose it."""
    resource = await _find_resource(context, kind, name)
    require_owner(context, resource.home)
    if resource.home.channel == channel:
        return SharingResult(resource, channel, "at_home")
    existing_share, channel_scope = Share(kind, resource.id, channel), replace(context.scope, channel=channel)
    is_visible_through_suite = await _is_suite_visible(context.on_behalf_of(channel_scope), resource)

    def remove_share(db: Any) -> SharingResult:
        outcome: SharingOutcome = "unshared" if shares.find_share_reason(db, existing_share) else "not_shared"
        shares.remove_share(db, existing_share)
        if kind != "suite":
            return SharingResult(resource, channel, outcome, is_visible_through_suite)
        suite_schedules = schedules.list_suite_schedules(db, resource.id)
        deleted_schedules = [schedule for schedule in suite_schedules if schedule.scope.channel == channel]
        for schedule in deleted_schedules:
            schedules.delete_schedule(db, schedule.id)
        visible_run_count = len(runs.list_recent_runs(db, channel_scope, None, str(resource.name)))
        return SharingResult(resource, channel, outcome, False, visible_run_count, deleted_schedules)

    return await context.store.write(remove_share)


async def _find_resource(context: Context, kind: ShareKind, name: str) -> SharedResource:
    if kind == "suite":
        suite = await find_suite(context, name)
        return SharedResource(kind, suite.id, suite.name, suite.scope)
    if kind == "dataset":
        version = await find_dataset_version(context, name)
        if version.name != name:
            raise InputError("share.one_version", name=version.name)
        return SharedResource(kind, version.dataset_id, name, version.scope)
    if not (name.isdecimal() and len(name) < 19):
        raise InputError("share.not_a_run", text=name)
    if (run := await find_run(context, int(name))).request.private:
        raise InputError("share.private", run=run.id)
    title = run.suite or run.source.name or run.version.name or Notice("summary.single")
    return SharedResource(kind, run.id, title, run.scope, run.suite)


async def _is_suite_visible(context: Context, resource: SharedResource) -> bool:
    return any(suite.name == resource.suite for suite in await list_suites(context))
