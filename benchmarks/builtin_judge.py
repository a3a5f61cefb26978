"""How often the builtin judge agrees with people on held-out questions: python benchmarks/builtin_judge.py DIRECTORY

DIRECTORY has the labelled sets. "Sure" rows are those that the cascade decides without a model request.
"""

import re
import sys
import time
from pathlib import Path
from statistics import mean

from judge_sets import EVALUATION_ONLY_SETS, TRAINING_SETS, LabelledRow, load_project_cases, load_public_set

from evaluators import Result, load_evaluator
from evaluators.statistics import pass_rate
from evaluators.text import detect_language_by_script


def judge_rows(rows: list[LabelledRow], judge: str) -> list[Result]:
    evaluators = {name: load_evaluator(name, judge=judge) for name in ("qa", "context_qa")}
    return [
        evaluators[row.evaluator].evaluate_strings(input=row.question, reference=row.references, prediction=row.answer)
        for row in rows
    ]


def strip_final_answer(row: LabelledRow) -> LabelledRow:
    """Remove a GSM8K solution's calculator notes and its closing "A: 42", as a chat model would omit them."""
    return row._replace(answer=re.sub(r"<<.*?>>|\nA:.*$", "", row.answer))


def format_rate(outcomes: list[bool]) -> str:
    rate = pass_rate(passed=sum(outcomes), graded=len(outcomes))
    return f"{mean(outcomes):.1%} ({100 * rate.low:.1f} to {100 * rate.high:.1f})"


def measure_agreement(name: str, rows: list[LabelledRow]) -> str:
    """Return a table row. An ungraded answer counts as a disagreement."""
    started_at = time.process_time()
    results = judge_rows(rows, "builtin")
    rows_per_second = len(rows) / (time.process_time() - started_at)
    agreements = [result.leaning is row.label for row, result in zip(rows, results, strict=True)]
    sensitivity, specificity = (
        mean(agrees for agrees, row in zip(agreements, rows, strict=True) if row.label is label)
        for label in (True, False)
    )
    confident_agreements = [
        agrees for agrees, result in zip(agreements, results, strict=True) if result.get("unsure") is False
    ]
    return (
        f"| {name} | {len(rows):,} | {format_rate(agreements)} | {(sensitivity + specificity) / 2:.1%} "
        f"| {1 - specificity:.1%} | {1 - sensitivity:.1%} | {len(confident_agreements) / len(rows):.1%} "
        f"| {f'{mean(confident_agreements):.1%}' if confident_agreements else 'none'} | {rows_per_second:,.0f} |"
    )


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    adversarial_rows = load_project_cases("held_out")
    judge_rows(load_project_cases("fitting_context"), "builtin")
    print(
        "| Set | Rows | Agreement | Balanced | Wrong passed | Right failed | Sure | Agreement if sure | Rows a second |"
    )
    for name in TRAINING_SETS + EVALUATION_ONLY_SETS:
        print(measure_agreement(name, load_public_set(directory, name, held_out=True)))
    print(
        measure_agreement(
            "evouna, both",
            [row for name in TRAINING_SETS[:2] for row in load_public_set(directory, name, held_out=True)],
        )
    )
    for name in EVALUATION_ONLY_SETS[1:]:
        print(measure_agreement(f"{name}, strict", load_public_set(directory, name, held_out=True, strict=True)))
    for evaluator in ("qa", "context_qa"):
        print(measure_agreement(f"traps, {evaluator}", [row for row in adversarial_rows if row.evaluator == evaluator]))
    print(measure_agreement("contradictions", load_project_cases("held_out_contradictions")))
    print(
        measure_agreement(
            "gsm8k, no last line",
            list(map(strip_final_answer, load_public_set(directory, "gsm8k_solutions", held_out=True))),
        )
    )
    for language in ("en", "ja", "zh"):
        print(
            measure_agreement(
                f"traps, {language}",
                [row for row in adversarial_rows if detect_language_by_script(row.question) == language],
            )
        )
