"""Whole-process time for rows with three literal assertions each, beside promptfoo.

python -m benchmarks.assertions PATH_TO_PROMPTFOO [ROWS] [PROMPTFOO_ROWS] [REPEATS]

Both read the same CSV layout, with the answers in it, and store their results. promptfoo takes the first rows only, so
the times are compared per row. It also runs on one row, to give a second figure that leaves out its start-up.
"""

import csv
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.promptfoo_oracle import run_offline

HEADER = ("question", "__providerOutput", "__expected1", "__expected2", "__expected3")


def generate_rows(count: int) -> list[tuple[str, ...]]:
    """Return rows of about 400 bytes that all differ. Every tenth fails one assertion."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=generator.randint(2, 9))) for _ in range(5000)]
    rows = []
    for number in range(1, count + 1):
        question, answer_words = " ".join(generator.choices(words, k=10)), generator.choices(words, k=40)
        expected = answer_words[10] if number % 10 else f"absent {number}"
        assertions = f"contains: {expected}", f"icontains: {answer_words[30].upper()}", f"not-contains: error {number}"
        rows.append((question, " ".join(answer_words), *assertions))
    return rows


def run_gradebot(directory: Path) -> int:
    command = [sys.executable, "-m", "bot", "evaluate", "rows.csv", "--json"]
    process = subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return int(json.loads(process.stdout)["evaluators"]["assertions"]["passed"])


def run_promptfoo(program: str, directory: Path) -> int:
    flags = [
        "--prompts",
        "{{question}}",
        "--providers",
        "echo",
        "--tests",
        "rows.csv",
        "--no-table",
        "--no-progress-bar",
    ]
    output = run_offline(program, directory, "eval", *flags)
    return int(re.findall(r"([\d,]+) passed", output)[-1].replace(",", ""))


def measure_seconds(program: str | None, rows: list[tuple[str, ...]]) -> float:
    """Time promptfoo at the path `program`, or Gradebot if it is None. Exit if the pass count is wrong."""
    with tempfile.TemporaryDirectory() as directory:
        with Path(directory, "rows.csv").open("w", newline="") as file:
            csv.writer(file).writerows([HEADER, *rows])
        started_at = time.perf_counter()
        pass_count = run_promptfoo(program, Path(directory)) if program else run_gradebot(Path(directory))
        elapsed = time.perf_counter() - started_at
    if pass_count != len(rows) - len(rows) // 10:
        sys.exit(f"{program or 'Gradebot'} passed {pass_count} of {len(rows)} rows")
    return elapsed


def main(program: str, row_count: int = 50_000, peer_row_count: int = 5_000, repeats: int = 3) -> None:
    rows = generate_rows(max(row_count, peer_row_count))
    runs = [(None, row_count), (program, peer_row_count), (program, 1)]
    # The programs are interleaved, so that machine load affects them equally.
    timings = [[measure_seconds(executable, rows[:size]) for executable, size in runs] for _ in range(repeats)]
    gradebot_seconds, peer_seconds, startup_seconds = map(median, zip(*timings, strict=True))
    print("| Program | Rows | Seconds | Milliseconds a row | Times Gradebot's |\n|---|---|---|---|---|")
    for name, size, elapsed in (
        ("Gradebot", row_count, gradebot_seconds),
        ("promptfoo", peer_row_count, peer_seconds),
        ("promptfoo, less its start-up", peer_row_count - 1, peer_seconds - startup_seconds),
    ):
        ratio = elapsed / size / (gradebot_seconds / row_count)
        print(f"| {name} | {size:,} | {elapsed:.2f} | {elapsed / size * 1000:.3f} | {ratio:.1f} |")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()), *map(int, sys.argv[2:]))
