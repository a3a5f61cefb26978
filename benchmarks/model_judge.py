"""Compare our `qa` prompt and LangChain's with people: python benchmarks/model_judge.py DIRECTORY PEER_PYTHON [ROWS]

Both ask the model that OPENAI_BASE_URL and GRADEBOT_JUDGE_MODEL name. Half of the rows are ones that people accepted.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from judge_sets import read_jsonl


def sample_rows(directory: Path, count: int) -> list[dict[str, object]]:
    rows = [row for name in ("evouna_nq", "evouna_tq") for row in read_jsonl(directory / f"{name}.jsonl")]
    random.Random(0).shuffle(rows)
    return [row for label in (True, False) for row in [row for row in rows if row["label"] is label][: count // 2]]


def run_gradebot(file: Path) -> list[bool | None]:
    results = file.with_name("results.jsonl")
    command = [sys.executable, "-m", "bot", "evaluate", file, "-e", "qa", "--judge", "model", "-o", results]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return [{"passed": True, "failed": False}.get(line["outcome"]) for line in read_jsonl(results)]


def run_langchain(file: Path, python: str) -> list[bool | None]:
    command = [python, Path(__file__).with_name("peer.py"), "verdicts", file]
    scores = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["scores"]
    return [None if score is None else bool(score) for score in scores]


def format_table_row(name: str, verdicts: list[bool | None], labels: list[object]) -> str:
    pairs = list(zip(verdicts, labels, strict=True))
    counts = [sum(verdict is label for verdict, label in pairs), pairs.count((True, False)), pairs.count((False, True))]
    return f"| {name} | {len(pairs)} | {' | '.join(map(str, counts))} | {verdicts.count(None)} |"


if __name__ == "__main__":
    rows = sample_rows(Path(sys.argv[1]), int(sys.argv[3]) if sys.argv[3:] else 150)
    labels = [row["label"] for row in rows]
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "rows.jsonl"
        fields = ("id", "question", "reference", "prediction")
        file.write_text("".join(json.dumps({name: row[name] for name in fields}) + "\n" for row in rows))
        print("| Prompt | Rows | Agrees with people | Passed wrongly | Failed wrongly | No verdict |")
        print(format_table_row("LangChain", peer_verdicts := run_langchain(file, sys.argv[2]), labels), flush=True)
        print(format_table_row("Gradebot", gradebot_verdicts := run_gradebot(file), labels))
    agreements = [
        (first is label, second is label)
        for first, second, label in zip(gradebot_verdicts, peer_verdicts, labels, strict=True)
    ]
    print(
        f"Only Gradebot is right on {agreements.count((True, False))}, "
        f"and only LangChain on {agreements.count((False, True))}."
    )
