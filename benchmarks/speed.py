"""Whole-process time and memory, beside LangChain's evaluators: python benchmarks/speed.py PEER_PYTHON [REPEATS]

PEER_PYTHON is the interpreter of an environment that has langchain-classic, langchain-openai and rapidfuzz.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
GRADEBOT = str(Path(sys.executable).parent / "gradebot")
DELAY_SECONDS, CONCURRENCY = 0.2, 64


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float


def write_dataset(directory: Path, row_count: int) -> str:
    """Write distinct rows of about 400 bytes, so that none is a cache hit. Return the file's path."""
    generator = random.Random(row_count)
    words = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=generator.randint(2, 9))) for _ in range(5000)]
    path = directory / f"rows-{row_count}.jsonl"
    with path.open("w") as file:
        for _ in range(row_count):
            question, reference, filler = (" ".join(generator.choices(words, k=count)) for count in (10, 3, 40))
            print(
                json.dumps({"question": question, "reference": reference, "prediction": f"{reference} {filler}"}),
                file=file,
            )
    return str(path)


def measure_command(command: list[str], row_count: int | None) -> ResourceUsage:
    with tempfile.TemporaryDirectory() as directory:
        started_at = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - started_at
    summary = json.loads(output) if row_count and not status else {}
    if (
        status
        or summary.get("rows") != row_count
        or any(counts["ungraded"] for counts in summary.get("evaluators", {}).values())
    ):
        sys.exit(f"{command} did not do all its work")
    return ResourceUsage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compare_commands(title: str, row_count: int | None, repeats: int, **commands: list[str]) -> list[ResourceUsage]:
    """Return each command's median usage. The commands are interleaved, so that machine load affects them equally."""
    rounds = [[measure_command(command, row_count) for command in commands.values()] for _ in range(repeats)]
    medians = []
    for name, samples in zip(commands, zip(*rounds, strict=True), strict=True):
        median_usage = ResourceUsage(*map(median, zip(*samples, strict=True)))
        wall_text = (
            f"{median_usage.wall_seconds:.2f} s ({min(samples).wall_seconds:.2f} to {max(samples).wall_seconds:.2f})"
        )
        print(
            f"| {title} | {name} | {wall_text} | {median_usage.cpu_seconds:.2f} s | {median_usage.megabytes:.0f} MB |",
            flush=True,
        )
        medians.append(median_usage)
    return medians


def main(peer_python: str, repeats: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1", OPENAI_API_KEY="none", GRADEBOT_DB="run.db")
    server = subprocess.Popen(
        [sys.executable, BENCHMARKS_DIRECTORY / "endpoint.py", str(port), str(DELAY_SECONDS)], stdout=subprocess.PIPE
    )
    server.stdout.readline()
    peer_command = [peer_python, str(BENCHMARKS_DIRECTORY / "peer.py")]
    judge_command = [GRADEBOT, "evaluate", "--json", "--concurrency", str(CONCURRENCY)]
    rules_command = [GRADEBOT, "evaluate", "--json", "-e", "exact_match", "-e", "string_distance"]
    try:
        with tempfile.TemporaryDirectory() as directory:
            files = {
                row_count: write_dataset(Path(directory), row_count)
                for row_count in (1000, 10_000, 50_000, 100_000, 1_000_000)
            }
            print("| Work | Program | Wall | CPU | Peak memory |")
            (help_usage,) = compare_commands("`--help`", None, repeats, Gradebot=[GRADEBOT, "--help"])
            file = files[1000]
            judged_usage, peer_judged_usage = compare_commands(
                "1,000 judged rows",
                1000,
                repeats,
                Gradebot=[*judge_command, file],
                LangChain=[*peer_command, "judged", file],
            )
            (judged_10k,) = compare_commands(
                "10,000 judged rows", 10_000, repeats, Gradebot=[*judge_command, files[10_000]]
            )
            file = files[50_000]
            rules_usage, peer_rules_usage = compare_commands(
                "50,000 rows by rule",
                50_000,
                repeats,
                Gradebot=[*rules_command, file],
                LangChain=[*peer_command, "rules", file],
            )
            (rules_10k,), (rules_100k,) = (
                compare_commands(
                    f"{row_count:,} rows by rule", row_count, repeats, Gradebot=[*rules_command, files[row_count]]
                )
                for row_count in (10_000, 100_000)
            )
            (rules_1m,) = compare_commands(
                "1,000,000 rows by rule", 1_000_000, 1, Gradebot=[*rules_command, files[1_000_000]]
            )
    finally:
        server.terminate()
    print("\n| Measure | At most | Measured |")
    for title, limit, value in (
        (
            "1,000 judged rows: CPU, as a share of LangChain's",
            0.6,
            judged_usage.cpu_seconds / peer_judged_usage.cpu_seconds,
        ),
        (
            "1,000 judged rows: wall, as a share of LangChain's",
            0.75,
            judged_usage.wall_seconds / peer_judged_usage.wall_seconds,
        ),
        (
            "10,000 judged rows: wall, over the delay alone",
            1.15,
            judged_10k.wall_seconds / (10_000 / CONCURRENCY * DELAY_SECONDS),
        ),
        (
            "50,000 rows by rule: wall, as a share of LangChain's",
            0.33,
            rules_usage.wall_seconds / peer_rules_usage.wall_seconds,
        ),
        ("100,000 rows by rule: wall, over that of 10,000", 10, rules_100k.wall_seconds / rules_10k.wall_seconds),
        ("1,000,000 rows by rule: megabytes", 300, rules_1m.megabytes),
        ("`--help`: seconds", 0.4, help_usage.wall_seconds),
    ):
        print(f"| {title} | {limit} | {value:.3g} |")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 7)
