"""An ablation of the builtin judge's rules: python benchmarks/judge_rules.py DIRECTORY

Each rule is switched off in turn, with the weights as they are. The rows are those that rules may be written against,
so that choosing rules by this table leaves the held-out rows unseen.
"""

import sys
from pathlib import Path

from judge_sets import EVALUATION_ONLY_SETS, TRAINING_SETS, LabelledRow, load_project_cases, load_public_set

from evaluators.judges.builtin.reference import judge_against_references
from evaluators.judges.builtin.rules import RULES


def compute_agreements(rows: list[LabelledRow]) -> list[bool]:
    return [judge_against_references(row.question, row.references, row.answer).is_correct is row.label for row in rows]


def format_rule_effect(with_rule: list[bool], without_rule: list[bool]) -> str:
    changed = [
        agrees for agrees, agreed_without in zip(with_rule, without_rule, strict=True) if agrees != agreed_without
    ]
    return f"{sum(changed)}, {len(changed) - sum(changed)}"


if __name__ == "__main__":
    public = [
        row
        for name in TRAINING_SETS + EVALUATION_ONLY_SETS
        for row in load_public_set(Path(sys.argv[1]), name, held_out=False)
    ]
    sets = [[row for row in public if row.evaluator == "qa" and row.answer.strip()], load_project_cases("fitting_qa")]
    all_rules, full_agreements = list(RULES), list(map(compute_agreements, sets))
    print(f"| Rule | Fixed, broke of {len(sets[0]):,} public rows | Of {len(sets[1]):,} of our own |")
    for rule in all_rules:
        RULES[:] = [other for other in all_rules if other is not rule]
        cells = map(format_rule_effect, full_agreements, map(compute_agreements, sets), strict=False)
        print(f"| `{rule.__name__.removeprefix('check_')}` | {' | '.join(cells)} |", flush=True)
