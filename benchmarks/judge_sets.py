"""The labelled answers that the judges are fitted and measured on, and how they are split."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

CASES_DIRECTORY = Path(__file__).parents[1] / "tests/cases"
# Their licences allow shipped weights to be fitted on them. The others are for measuring only.
TRAINING_SETS = ("evouna_nq", "evouna_tq", "halluqa_zh", "begin_context", "jhars_context_ja", "gsm8k_solutions")
EVALUATION_ONLY_SETS = ("llmeval2_zh", "jsquad_answers_ja", "cmrc_answers_zh")


class LabelledRow(NamedTuple):
    question: str
    # The references, or the one passage.
    references: list[str]
    answer: str
    label: bool
    evaluator: str


def load_public_set(directory: Path, name: str, held_out: bool, strict: bool = False) -> list[LabelledRow]:
    """Return the held-out or the training split of a set. 30% of a training set is held out, and 50% of any other."""
    lines = read_jsonl(directory / f"{name}.jsonl")
    held_out_percent = 30 if name in TRAINING_SETS else 50
    if "label" not in lines[0]:
        return _build_paired_rows(
            [line for line in lines if (_hash_to_bucket(line["context"]) < held_out_percent) == held_out], strict
        )
    split = [line for line in lines if (_hash_to_bucket(line["question"]) < held_out_percent) == held_out]
    return [_build_row(line, line["prediction"], line["label"]) for line in split]


def load_project_cases(name: str) -> list[LabelledRow]:
    """Load our own cases. Each line has a question with its right and wrong answers."""
    lines = read_jsonl(CASES_DIRECTORY / f"{name}.jsonl")
    return [
        _build_row(line, answer, key == "right") for line in lines for key in ("right", "wrong") for answer in line[key]
    ]


def _build_row(line: dict, answer: str, label: bool) -> LabelledRow:
    if "reference" in line:
        return LabelledRow(line["question"], line["reference"], answer, label, "qa")
    return LabelledRow(line["question"], [line["context"]], answer, label, "context_qa")


def _build_paired_rows(lines: list[dict], strict: bool) -> list[LabelledRow]:
    """Use the first annotator's answer as the reference. Other annotators' are right, and other questions' are wrong.

    Questions on one passage often ask the same thing, so a superstring or substring of one of this question's answers
    is not counted as wrong. `strict` counts it, and leaves out the right answers that repeat the first.
    """
    by_passage = defaultdict(list)
    for line in lines:
        by_passage[line["context"]].append(line)
    rows = []
    for line in lines:
        references = line["reference"]
        reference, *alternatives = dict.fromkeys(references) if strict else references
        rows += [LabelledRow(line["question"], [reference], answer, True, "qa") for answer in alternatives]
        for answer in dict.fromkeys(other["reference"][0] for other in by_passage[line["context"]]):
            if not (answer in references if strict else any(answer in text or text in answer for text in references)):
                rows.append(LabelledRow(line["question"], [reference], answer, False, "qa"))
    return rows


def _hash_to_bucket(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "big") % 100


def read_jsonl(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]
