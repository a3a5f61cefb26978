"""Save a database snapshot in the current format: python -m tests.support.releases tests/releases/NAME"""

import asyncio
import gzip
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from click.testing import CliRunner

from bot.cli.main import main
from bot.sandbox.server import open_sandbox
from tests.support.data import as_csv
from tests.support.endpoint import ScriptedEndpoint, build_error_response
from tests.support.suites import build_answers_csv, set_wrong_rows
from tests.support.tour import visit_all_screens


def run_command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def export_database():
    """Return the CLI's JSON exports of the database in the working directory."""

    def export_rows(*arguments):
        run_command(*arguments, "out.jsonl")
        return list(map(json.loads, Path("out.jsonl").read_text("utf-8").splitlines()))

    exports = {name: json.loads(run_command(name, "--json")) for name in ("runs", "datasets", "suite")}
    for run in exports["runs"]:
        exports[f"run {run['run']}"] = export_rows("show", run["run"], "--output")
    for name in (dataset["name"] for dataset in exports["datasets"]):
        exports[f"dataset {name}"] = export_rows("datasets", "export", name)
    return exports


async def _populate_from_slack(endpoint):
    async with open_sandbox(0) as sandbox:
        await visit_all_screens(sandbox, endpoint, lambda limit: "words 言葉")


def _populate_from_cli(endpoint):
    endpoint.script = lambda call: None
    Path("nightly.csv").write_bytes(build_answers_csv(count=12))
    for wrong_rows in ((), range(1, 9)):
        set_wrong_rows(wrong_rows)
        run_command("evaluate", "nightly.csv", "--target", "app", "--suite", "nightly", "-e", "exact_match")
        if not wrong_rows:
            run_command("report", "nightly", "--build-baseline")
    Path("stopped.csv").write_bytes(as_csv([(f"Which is {n}?", f"no. {n}", f"It is no. {n}.") for n in range(6)]))
    last_successful_call = len(endpoint.calls) + 2
    endpoint.script = lambda call: (
        build_error_response(429, code="insufficient_quota") if call.number > last_successful_call else None
    )
    run_command("evaluate", "stopped.csv", "--concurrency", 1, status=3)


def save_snapshot(stem):
    endpoint = ScriptedEndpoint()
    os.environ.update(OPENAI_BASE_URL=endpoint.url, OPENAI_API_KEY="none", GRADEBOT_DB="gradebot.db")
    with closing(endpoint), tempfile.TemporaryDirectory() as directory, chdir(directory):
        asyncio.run(_populate_from_slack(endpoint))
        _populate_from_cli(endpoint)
        stem.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(export_database()).encode()))
        with closing(sqlite3.connect("gradebot.db")) as db:
            db.execute("vacuum into 'whole.db'")
        stem.with_suffix(".sqlite.gz").write_bytes(gzip.compress(Path("whole.db").read_bytes()))


if __name__ == "__main__":
    save_snapshot(Path(sys.argv[1]).resolve())
