"""Fit the builtin judge: python benchmarks/fit_judge.py DIRECTORY [OUTPUT]

DIRECTORY has the labelled sets. OUTPUT defaults to the weights that are shipped.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from judge_sets import LabelledRow, load_project_cases, load_public_set
from sklearn.linear_model import LogisticRegression

from evaluators.judges.builtin import WEIGHTS_PATH
from evaluators.judges.builtin.features import extract_match_features
from evaluators.judges.builtin.grounding import PassageAlignment
from evaluators.judges.builtin.probabilities import Features, RuleVerdict, get_rule_prior
from evaluators.judges.builtin.reference import apply_reference_rules
from evaluators.judges.builtin.stance import is_refusal_text
from evaluators.judges.builtin.terms import tokenize_text
from evaluators.text import is_blank_or_punctuation

# The sample weight of our own cases, relative to a public row. They are few, and closest to real use.
PROJECT_CASE_WEIGHT = 3
# The sample weight of a rule's prior.
PRIOR_WEIGHT = 5

Observations = list[RuleVerdict | Features]


def observe_references(row: LabelledRow) -> Observations:
    observations: Observations = []
    for text in filter(str.strip, row.references):
        observation = apply_reference_rules(tokenize_text(row.question), tokenize_text(text), tokenize_text(row.answer))
        if isinstance(observation, RuleVerdict) and observation.is_correct:
            return [observation]
        observations.append(observation)
    return [
        extract_match_features(observation) for observation in observations if not isinstance(observation, RuleVerdict)
    ] or observations[:1]


def observe_context(row: LabelledRow) -> Observations:
    grounds = PassageAlignment(tokenize_text(row.question), tokenize_text(row.references[0]), tokenize_text(row.answer))
    return [ruling] if (ruling := grounds.apply_rules()) else [grounds.extract_features()] if grounds.claims else []


def fit_weights(samples: list[tuple[Observations, bool, float]]) -> dict[str, dict[str, float]]:
    """Fit on `samples`, each of which is (one observation per reference, label, sample weight)."""
    samples_by_rule, feature_samples = defaultdict(list), []
    for observations, label, sample_weight in samples:
        if observations and isinstance(observations[0], RuleVerdict):
            samples_by_rule[observations[0].name, get_rule_prior(observations[0])].append((label, sample_weight))
        elif observations:
            feature_samples.append(
                (
                    np.array([list(feature_values.values()) for feature_values in observations], float),
                    label,
                    sample_weight,
                )
            )
            feature_names = list(observations[0])
    matrices, labels, sample_weights = zip(*feature_samples, strict=True)
    # An answer is right if it agrees with any reference, so each round fits on the one that the last found closest.
    weights = np.array([name.startswith("share of the") for name in feature_names], float)
    for _ in range(3):
        closest = [matrix[(matrix @ weights).argmax()] for matrix in matrices]
        model = LogisticRegression(C=2, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
        weights = model.fit(closest, labels, sample_weight=sample_weights).coef_[0]
    rates = {
        name: (sum(label * sample_weight for label, sample_weight in rows) + PRIOR_WEIGHT * prior_rate)
        / (sum(sample_weight for _, sample_weight in rows) + PRIOR_WEIGHT)
        for (name, prior_rate), rows in sorted(samples_by_rule.items())
    }
    return {
        "weights": {name: round(float(weight), 2) for name, weight in zip(feature_names, weights, strict=True)},
        "rules": {name: min(max(round(rate, 2), 0.01), 0.99) for name, rate in rates.items()},
    }


def fit_judge(directory: Path) -> dict[str, dict[str, dict[str, float]]]:
    def load_rows(name: str) -> list[LabelledRow]:
        return [
            row for row in load_public_set(directory, name, held_out=False) if not is_blank_or_punctuation(row.answer)
        ]

    # HalluQA accepts a refusal for any question with a false premise. Here a refusal is no answer.
    answered_rows = [row for row in load_rows("halluqa_zh") if not is_refusal_text(tokenize_text(row.answer))]
    english_rows = load_rows("evouna_nq")
    qa_samples = [(row, 1) for row in english_rows + load_rows("evouna_tq") + load_rows("gsm8k_solutions")] + [
        (row, 0.5) for row in answered_rows
    ]
    # The sets have few off-topic answers, so accidental word overlap would not be penalized.
    mismatched_pairs = [
        (row, other)
        for row, other in zip(english_rows, english_rows[::-1], strict=True)
        if row.question != other.question
    ]
    qa_samples += [(row._replace(answer=other.answer, label=False), 1) for row, other in mismatched_pairs[::7]]
    qa_samples += [(row, PROJECT_CASE_WEIGHT) for row in load_project_cases("fitting_qa")]
    # JHARS has thirteen right answers to a wrong one.
    context_samples = [(row, 1) for row in load_rows("begin_context")] + [
        (row, PROJECT_CASE_WEIGHT) for row in load_project_cases("fitting_context")
    ]
    context_samples += [(row, 0.35 if row.label else 2.5) for row in load_rows("jhars_context_ja")]
    return {
        "reference": fit_weights([(observe_references(row), row.label, weight) for row, weight in qa_samples]),
        "context": fit_weights([(observe_context(row), row.label, weight) for row, weight in context_samples]),
    }


if __name__ == "__main__":
    output = Path(sys.argv[2]) if len(sys.argv) > 2 else WEIGHTS_PATH
    output.write_text(json.dumps(fit_judge(Path(sys.argv[1])), indent=2) + "\n", "utf-8")
