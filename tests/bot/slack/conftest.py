from datetime import datetime

import pytest

from bot.operations.runtime.context import Context
from bot.operations.suites import schedules
from bot.operations.suites.reporting import start_slot_if_due
from tests.support.suites import define_target


@pytest.fixture
def target(isolated):
    """Request this fixture before `slack`."""
    define_target()


@pytest.fixture
def clock(monkeypatch):
    """A function that sets the scheduler's clock, which starts on a Friday. Given `slack`, it returns new top-level
    messages.
    """
    now = [datetime.fromisoformat("2027-01-01T00:00Z")]
    monkeypatch.setattr("bot.operations.suites.schedules.get_current_time", lambda: now[0])

    async def start_due_schedules(bot):
        for schedule in await schedules.list_schedules(Context.for_operator(bot.services)):
            await start_slot_if_due(bot.operator_context, bot.jobs, schedule.id)

    async def set_time(time, slack=None):
        now[0] = datetime.fromisoformat(time)
        messages = await slack.collect_replies(start_due_schedules(slack.bot)) if slack else []
        return [message for message in messages if "thread_ts" not in message]

    return set_time
