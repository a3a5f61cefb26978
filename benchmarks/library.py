"""Time `evaluate` beside pydantic-evals and DeepEval: python benchmarks/library.py PEER_PYTHON [ROWS] [REPEATS]

PEER_PYTHON is an interpreter that has both. Each program calls a sync function on every row, and checks the answers for
an exact match and for a required phrase. Every tenth answer is wrong.
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

PROLOGUE = """
import sys, time
rows = [{"question": f"What is item {n}?", "reference": f"It is item {n}."} for n in range(int(sys.argv[1]))]
def app(question):
    return "No idea." if question.endswith("0?") else f"It is {question[8:-1]}."
"""
# Each sets `started_at` after its imports, and `passed` to the number of passes under both checks.
PROGRAMS = {
    "Gradebot": """
from evaluators import evaluate
started_at = time.perf_counter()
run = evaluate(rows, lambda case: app(case.question), ["exact_match", "contains:item"])
passed = sum(result.outcome == "passed" for result in run.results)
""",
    "pydantic-evals": """
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected
started_at = time.perf_counter()
cases = [Case(inputs=row["question"], expected_output=row["reference"]) for row in rows]
dataset = Dataset(name="rows", cases=cases, evaluators=[EqualsExpected(), Contains("item")])
report = dataset.evaluate_sync(app, max_concurrency=8, progress=False)
passed = sum(result.value for case in report.cases for result in case.assertions.values())
""",
    "DeepEval": """
from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import ExactMatchMetric, PatternMatchMetric
from deepeval.test_case import LLMTestCase
started_at = time.perf_counter()
pairs = [(row["question"], row["reference"]) for row in rows]
cases = [LLMTestCase(input=text, actual_output=app(text), expected_output=expected) for text, expected in pairs]
report = evaluate(
    cases,
    [ExactMatchMetric(), PatternMatchMetric(pattern=".*item.*")],
    async_config=AsyncConfig(run_async=False),
    display_config=DisplayConfig(show_indicator=False, print_results=False),
    cache_config=CacheConfig(write_cache=False),
)
passed = sum(metric.success for test in report.test_results for metric in test.metrics_data)
""",
}
EPILOGUE = "print(passed, time.perf_counter() - started_at)"


def measure_seconds(python: str, program: str, row_count: int) -> tuple[float, float]:
    """Return the seconds that the whole process took, and those after its imports."""
    with tempfile.TemporaryDirectory() as directory:
        started_at, environment = time.perf_counter(), os.environ | {"DEEPEVAL_TELEMETRY_OPT_OUT": "1"}
        command = [python, "-c", PROLOGUE + program + EPILOGUE, str(row_count)]
        passed, evaluation_seconds = subprocess.check_output(command, cwd=directory, env=environment).split()[-2:]
    if int(passed) != 2 * (row_count - row_count // 10):
        sys.exit(f"A program passed {int(passed)} results, so it did not do the same work.")
    return time.perf_counter() - started_at, float(evaluation_seconds)


def main(peer: str, rows: str = "10000", repeats: str = "3") -> None:
    pythons = {name: sys.executable if name == "Gradebot" else peer for name in PROGRAMS}
    rounds = [
        {name: measure_seconds(pythons[name], program, int(rows)) for name, program in PROGRAMS.items()}
        for _ in range(int(repeats))
    ]
    for name in PROGRAMS:
        total_seconds, evaluation_seconds = (median(timings[name][index] for timings in rounds) for index in (0, 1))
        print(f"| {name} | {total_seconds:.2f} s | {evaluation_seconds:.2f} s |")


if __name__ == "__main__":
    main(*sys.argv[1:])
