"""A suite whose answers a test controls."""

import asyncio
import json
import sys
from pathlib import Path

from bot.sandbox.workspace import MAIN_CHANNEL
from tests.support.data import as_csv

# An answer that the builtin judge fails. It leaves most other incorrect answers undecided.
WRONG_ANSWER = "I don't know."

_TARGET_SOURCE = """
import json, sys
from pathlib import Path

invocations = json.loads(Path("nights.json").read_text())
Path("nights.json").write_text(json.dumps(invocations[1:] or invocations))
for line in sys.stdin:
    request = json.loads(line)
    number = request["question"].split()[1].rstrip("?")
    answer = invocations[0].get(number, f"item {number}")
    print(json.dumps({"id": request["id"], **({"prediction": answer} if answer else {})}), flush=True)
"""


def build_answers_csv(wrong=(), count=30, wrong_answer=WRONG_ANSWER):
    rows = [
        (
            f"Question {number}?",
            f"item {number}",
            wrong_answer if number in wrong else f"item {number}",
            "returns" if number <= 10 else "other",
        )
        for number in range(1, count + 1)
    ]
    return as_csv(rows, ("question", "reference", "prediction", "topic"))


def define_target(settings=""):
    """Define the target `app`, whose answers `set_wrong_rows` controls."""
    Path("app.py").write_text(_TARGET_SOURCE)
    command = json.dumps([sys.executable, "-S", "app.py"])
    Path("gradebot.toml").write_text(f'{settings}\n[targets.app]\nkind = "command"\ncommand = {command}\n')
    set_wrong_rows(())


def set_wrong_rows(*invocations, wrong_answer=WRONG_ANSWER):
    """Set the rows that get `wrong_answer`, for each invocation of the target. The last entry repeats.

    If `wrong_answer` is None, those rows get no answer.
    """
    Path("nights.json").write_text(
        json.dumps([dict.fromkeys(map(str, wrong_rows), wrong_answer) for wrong_rows in invocations])
    )


def submit_suite_run(gradebot, wrong=(), *arguments, data=None, status=0, **csv_options):
    """Submit a run to the suite `faq` from the CLI."""
    Path("faq.csv").write_bytes(data or build_answers_csv(wrong, **csv_options))
    return gradebot("evaluate", "faq.csv", "--suite", "faq", "--json", *arguments, status=status)


async def submit_suite_runs(gradebot, *wrong_rows_per_run, arguments=()):
    """Submit one run per entry of `wrong_rows_per_run` from a worker thread, in the home channel."""
    return [
        await asyncio.to_thread(submit_suite_run, gradebot, wrong_rows, "--channel", MAIN_CHANNEL, *arguments)
        for wrong_rows in wrong_rows_per_run
    ]
