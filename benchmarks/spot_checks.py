"""Coverage of the corrected pass rate's interval: python benchmarks/spot_checks.py FILE.jsonl

The builtin judge grades the file, and its labels simulate 25 human spot checks of each verdict.
"""

import json
import random
import sys
from pathlib import Path

from evaluators import load_evaluator
from evaluators.statistics import corrected_pass_rate

TRIAL_COUNT, SAMPLE_SIZE = 1000, 25


def measure_coverage(rows: list[dict]) -> tuple[float, float]:
    """Return the share of intervals that contain the true rate, and their mean width."""
    judge, generator = load_evaluator("qa", judge="builtin"), random.Random(0)
    verdicts = [
        judge.evaluate_strings(input=row["question"], reference=row["reference"], prediction=row["prediction"]).leaning
        for row in rows
    ]
    strata = [[index for index, passed in enumerate(verdicts) if passed == verdict] for verdict in (True, False)]
    true_rate = sum(row["label"] for row in rows) / len(rows)
    intervals = [
        corrected_pass_rate(
            verdicts,
            {index: rows[index]["label"] for stratum in strata for index in generator.sample(stratum, SAMPLE_SIZE)},
        )
        for _ in range(TRIAL_COUNT)
    ]
    return sum(interval.low <= true_rate <= interval.high for interval in intervals) / TRIAL_COUNT, sum(
        interval.high - interval.low for interval in intervals
    ) / TRIAL_COUNT


if __name__ == "__main__":
    coverage, width = measure_coverage(
        [json.loads(line) for line in Path(sys.argv[1]).read_text("utf-8").split("\n") if line]
    )
    print(f"{coverage:.1%} of intervals held the true rate. Their mean width was {width * 100:.1f} points.")
