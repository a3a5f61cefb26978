"""The outbox, the inbox, users' names, and the messages that display runs and schedules."""

from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from storage import outbox, reviews, schedules
from storage.inbox import PendingRequests
from storage.outbox import OutboxEntry, TrackedMessage
from storage.schedules import Schedule, ScheduleMessage


@operation(Permission.WRITE)
async def begin_delivery(context: Context, step: str) -> OutboxEntry:
    """Record that the job is about to send the message of `step`, or return the entry of an earlier attempt."""
    return await context.store.write(outbox.begin_delivery, context.job.id, step)


@operation(Permission.WRITE)
async def mark_delivered(context: Context, step: str, ts: str) -> None:
    await context.store.write(outbox.mark_delivered, context.job.id, step, ts)


@operation(Permission.WRITE)
async def track_message(context: Context, message: TrackedMessage) -> None:
    await context.store.write(outbox.track_message, message)


@operation(Permission.READ)
async def find_tracked_message(context: Context, ts: str) -> TrackedMessage | None:
    return await context.store.read(outbox.find_tracked_message, context.actor.channel, ts)


@operation(Permission.READ)
async def list_run_messages(context: Context, run_id: int) -> list[TrackedMessage]:
    return await context.store.read(outbox.list_run_messages, run_id)


@operation(Permission.READ)
def list_thread_messages(context: Context, thread_ts: str | None) -> list[TrackedMessage]:
    """Return the tracked messages of a thread in the actor's channel. It reads inline, so it can precede an ack."""
    return context.store.read_inline(outbox.list_tracked_in_thread, context.actor.channel, thread_ts or "")


@operation(Permission.OPERATE)
async def load_schedule_messages(context: Context, schedule_id: int) -> tuple[Schedule | None, list[ScheduleMessage]]:
    """Return the schedule, or None if it was deleted, and its messages in every channel."""
    schedule = await context.store.read(schedules.find_schedule, schedule_id)
    return schedule, await context.store.read(schedules.list_schedule_messages, schedule_id)


@operation(Permission.OPERATE)
async def save_schedule_message(context: Context, message: ScheduleMessage) -> None:
    await context.store.write(schedules.save_message, message)


@operation(Permission.OPERATE)
async def delete_schedule_message(context: Context, message: ScheduleMessage) -> None:
    await context.store.write(schedules.delete_message, message)


@operation(Permission.OPERATE)
async def save_user_name(context: Context, user: str, name: str) -> None:
    await context.store.write(reviews.save_person_name, user, name)


@operation(Permission.OPERATE)
def open_pending_requests(context: Context) -> PendingRequests:
    return PendingRequests(context.store.path)
