"""Helpers for subprocesses that run user code: command targets and Python check workers."""

import os

# Takes a process group id, and kills the group when stdin closes, which happens however Gradebot exits.
WATCHDOG_COMMAND = ("/bin/sh", "-c", 'read -r line; kill -KILL "-$0"')


def build_subprocess_environment() -> dict[str, str]:
    """Return this process's environment without Gradebot's own tokens, which user code does not need."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SLACK_", "GRADEBOT_API_"))}
