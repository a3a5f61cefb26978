"""Look up monitors, and build the request that grades a monitor's traffic."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from bot.monitor_options import MonitorOptions
from bot.operations.runs.preparation import apply_defaults
from bot.operations.runs.suite_definitions import apply_suite_settings
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from storage import suites
from storage.run_requests import RunRequest
from storage.scope import UNRESTRICTED_SCOPE

_FIELDS_ABSENT_FROM_TRAFFIC = ("reference", "context", "expected_tools", "prediction_b")


class Monitor(NamedTuple):
    suite: suites.Suite
    options: MonitorOptions

    @property
    def name(self) -> str:
        return self.suite.name


def get_unix_time() -> float:
    return time.time()


def format_iso_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def format_utc_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


async def list_monitors(context: Context) -> list[Monitor]:
    """Return the configured monitors, except those whose name is taken by an ordinary suite."""
    options, all_suites = context.settings.monitors, await context.store.read(suites.list_suites, UNRESTRICTED_SCOPE)
    return [Monitor(suite, options[suite.name]) for suite in all_suites if suite.is_monitor and suite.name in options]


@operation(Permission.READ)
async def find_monitor(context: Context, name: str) -> Monitor:
    for monitor in await list_monitors(context):
        if monitor.name == name:
            return monitor
    raise InputError("monitor.name_taken" if name in context.settings.monitors else "monitor.unknown", name=name)


@operation(Permission.READ)
def build_monitor_request(context: Context, monitor: Monitor) -> RunRequest:
    """Return the request for the monitor's checks and custom rules. Raises `InputError` if one cannot grade traffic."""
    suite, options = monitor.suite, monitor.options
    specs = [*options.checks, *suite.custom_checks]
    request = apply_defaults(context, RunRequest(specs, options.judge, suite=suite.name, named=suite.custom_checks))
    for name, check in request.checks.items():
        if need := next((need for need in check.needs if need in _FIELDS_ABSENT_FROM_TRAFFIC), None):
            field = Notice(f"input.{need}")
            raise InputError("monitor.needs_reference", name=monitor.name, check=name, field=field)
    return apply_suite_settings(suite, request, context.settings.named_checks)
