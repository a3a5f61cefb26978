"""The size of a database after many runs of one suite with retrieval: python benchmarks/size.py RUNS CHECK..."""

import json
import os
import random
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

from bot.cli.main import main

CASE_COUNT, RETRIEVED_COUNT = 200, 4
# The target randomizes its answer and the other passages, so that no two runs are identical.
TARGET_SOURCE = f"""
import json, random, sys
cases = [json.loads(line) for line in open("cases.jsonl")]
by_question = {{case["question"]: case for case in cases}}
for request in map(json.loads, sys.stdin):
    case = by_question[request["question"]]
    passages = [source["context"] for source in (case, *random.sample(cases, {RETRIEVED_COUNT - 1}))]
    answer = " ".join([case["reference"], *random.sample(case["context"].split(), 10)])
    print(json.dumps({{"id": request["id"], "prediction": answer, "retrieved": passages}}))
"""


def write_suite() -> None:
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=generator.randint(2, 9))) for _ in range(5000)]
    with Path("cases.jsonl").open("w") as file:
        for _ in range(CASE_COUNT):
            question, reference, filler = (" ".join(generator.choices(words, k=count)) for count in (8, 3, 50))
            case = {"question": f"{question}?", "reference": reference, "context": f"{reference} {filler}."}
            print(json.dumps(case), file=file)
    Path("target.py").write_text(TARGET_SOURCE)
    command = json.dumps([sys.executable, "target.py"])
    Path("gradebot.toml").write_text(f'[targets.app]\nkind = "command"\ncommand = {command}\n')


def measure_database_size(run_count: int, checks: list[str]) -> float:
    write_suite()
    command = ["evaluate", "cases.jsonl", "--target", "app", "--suite", "nightly", *(f"-e{name}" for name in checks)]
    for _ in range(run_count):
        result = CliRunner().invoke(main, [*command, "--judge", "builtin", "--json"], catch_exceptions=False)
        if result.exit_code or any(counts["ungraded"] for counts in json.loads(result.stdout)["evaluators"].values()):
            sys.exit(f"A run did not grade every row: {result.output}")
    return Path("size.db").stat().st_size / 2**20


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["GRADEBOT_DB"] = "size.db"
        print(f"{measure_database_size(int(sys.argv[1]), sys.argv[2:]):.1f} MB")
