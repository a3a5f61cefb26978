"""Check `tool_calls` against agentevals and a benchmark's own reward: python benchmarks/tool_calls.py FILE PEER_PYTHON

FILE has logs with `messages`, `expected_tools` and `reward`. PEER_PYTHON is an interpreter that has agentevals.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from evaluators.statistics.agreement import Agreement

# Each check, with the two modes that mean the same in agentevals, or None if agentevals has no equivalent.
CHECKS = {
    "tool_calls": None,
    "tool_calls:allow=transfer_to_human_agents": None,
    "tool_calls:extra=allow": ("superset", "superset"),
    "tool_calls:extra=allow,arguments=exact": ("superset", "exact"),
    "tool_calls:extra=allow,arguments=ignore": ("superset", "ignore"),
    "tool_calls:extra=forbid,arguments=exact": ("unordered", "exact"),
}
PEER_SOURCE = """
import json, sys
from agentevals.trajectory.match import create_trajectory_match_evaluator

match = create_trajectory_match_evaluator(trajectory_match_mode=sys.argv[2], tool_args_match_mode=sys.argv[3])
for row in map(json.loads, open(sys.argv[1], encoding="utf-8")):
    calls = [{"function": {**call, "arguments": json.dumps(call["arguments"])}} for call in row["expected_tools"]]
    expected = [{"role": "assistant", "content": "", "tool_calls": calls}]
    print(int(match(outputs=row["messages"], reference_outputs=expected)["score"]))
"""


def run_gradebot(file: str, check: str) -> list[bool]:
    with tempfile.TemporaryDirectory() as directory:
        results, environment = Path(directory, "results.jsonl"), os.environ | {"GRADEBOT_DB": f"{directory}/runs.db"}
        command = [sys.executable, "-m", "bot", "evaluate", file, "-e", check, "-o", str(results)]
        subprocess.run(command, check=True, capture_output=True, env=environment)
        return [json.loads(line)["outcome"] == "passed" for line in results.read_bytes().splitlines()]


def count_peer_agreements(verdicts: list[bool], file: str, peer: str, modes: tuple[str, str]) -> int:
    output = subprocess.run([peer, "-c", PEER_SOURCE, file, *modes], check=True, capture_output=True).stdout
    return sum(passed == (peer_verdict == b"1") for passed, peer_verdict in zip(verdicts, output.split(), strict=True))


def main(file: str, peer: str) -> None:
    rewards = [json.loads(line)["reward"] == 1 for line in Path(file).read_bytes().splitlines()]
    print("| Check | Passed | Same as agentevals | Same as `reward` | Kappa | Passed, no reward | Failed, rewarded |")
    for check, modes in CHECKS.items():
        verdicts = run_gradebot(file, check)
        peer_agreement_count = count_peer_agreements(verdicts, file, peer, modes) if modes else "n/a"
        pairs = list(zip(verdicts, rewards, strict=True))
        agreement, counts = Agreement.from_verdicts(pairs), Counter(pairs)
        cells = (
            sum(verdicts),
            peer_agreement_count,
            agreement.agreed_count,
            f"{agreement.kappa:.2f}",
            counts[True, False],
            counts[False, True],
        )
        print(f"| `{check}` | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
