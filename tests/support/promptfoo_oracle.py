"""Record promptfoo's verdicts on our cases: python -m tests.support.promptfoo_oracle PATH_TO_PROMPTFOO

Writes tests/cases/promptfoo.jsonl. promptfoo sends telemetry, so it only runs without network access.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.data import ROOT
from tests.support.promptfoo_cases import CELLS, TESTS

RECORDING_PATH = ROOT / "tests/cases/promptfoo.jsonl"
# promptfoo's `failureReason` for a test that raised an error and has no verdict.
_ERROR_FAILURE_REASON = 2


def run_offline(program, directory, *arguments):
    """Run promptfoo in a new network namespace. If none can be created, `unshare` fails and promptfoo does not run."""
    settings = {"PROMPTFOO_CONFIG_DIR": str(directory / "home"), "PROMPTFOO_FAILED_TEST_EXIT_CODE": "0"}
    settings |= {"PROMPTFOO_DISABLE_TELEMETRY": "1", "PROMPTFOO_DISABLE_UPDATE": "1"}
    # After a large run, promptfoo can crash as it closes its debug log.
    settings["PROMPTFOO_DISABLE_DEBUG_LOG"] = "1"
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), **settings}
    command = ["unshare", "-rn", program, *arguments]
    return subprocess.run(command, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def evaluate_tests(program, directory, tests):
    config = {"prompts": ["{{question}}"], "providers": ["echo"], "tests": tests}
    (directory / "config.json").write_text(json.dumps(config))
    run_offline(program, directory, "eval", "-c", "config.json", "-o", "out.json", "--no-cache", "--no-table")
    results = json.loads((directory / "out.json").read_text("utf-8"))["results"]["results"]
    return sorted(results, key=lambda result: result["testIdx"])


def main(program):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with (directory / "cells.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("question", "__expected"), *CELLS])
        results = evaluate_tests(program, directory, TESTS) + evaluate_tests(program, directory, "file://cells.csv")
        version = run_offline(program, directory, "--version").strip()
    cases = [{"test": test} for test in TESTS] + [{"cell": cell} for _, cell in CELLS]
    with RECORDING_PATH.open("w", encoding="utf-8") as file:
        for case, result in zip(cases, results, strict=True):
            is_error = result["failureReason"] == _ERROR_FAILURE_REASON
            verdict = {
                "passed": None if is_error else result["success"],
                "score": None if is_error else result["score"],
            }
            answer = (result.get("response") or {}).get("output", result["vars"]["question"])
            print(json.dumps({**case, "answer": answer, **verdict, "promptfoo": version}), file=file)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
