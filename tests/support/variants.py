"""Targets for experiments, whose wrong answers a test controls."""

import json
import sys
from pathlib import Path

from tests.support.suites import build_answers_csv

# Each invocation consumes one entry of `rounds`, which maps row numbers to answers. The last entry repeats.
_TARGET_SOURCE = """
import json, sys
from pathlib import Path

file = Path(f"{sys.argv[1]}.json")
plan = json.loads(file.read_text())
file.write_text(json.dumps(plan | {"rounds": plan["rounds"][1:] or plan["rounds"]}))
for request in map(json.loads, sys.stdin):
    number = request["question"].split()[1].rstrip("?")
    answer = plan["rounds"][0].get(number, f"item {number}")
    reply = {"prediction": answer, "cost": plan["cost"], "seconds": plan["seconds"]} if answer else {"error": "Busy."}
    print(json.dumps({"id": request["id"], **reply}), flush=True)
"""


def set_variant_answers(name, *rounds, wrong_answer="<b>no</b>", cost=0.01, seconds=1):
    plan = {
        "rounds": [dict.fromkeys(map(str, wrong_rows), wrong_answer) for wrong_rows in rounds or [()]],
        "cost": cost,
        "seconds": seconds,
    }
    Path(f"{name}.json").write_text(json.dumps(plan))


def define_variants(settings=""):
    """Define the targets `good`, `cheap` (slightly less accurate) and `bad`. Return the name of a 30-question file."""
    Path("variant.py").write_text(_TARGET_SOURCE)
    tables = (
        f'[targets.{name}]\nkind = "command"\ncommand = {json.dumps([sys.executable, "-S", "variant.py", name])}\n'
        for name in ("good", "cheap", "bad")
    )
    Path("gradebot.toml").write_text(f"{settings}\n{''.join(tables)}")
    set_variant_answers("good", [1])
    set_variant_answers("cheap", [1, 2, 3], cost=0.001, seconds=2)
    set_variant_answers("bad", range(1, 16), seconds=0.5)
    Path("faq.csv").write_bytes(build_answers_csv())
    return "faq.csv"
