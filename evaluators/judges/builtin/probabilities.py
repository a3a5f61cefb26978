"""The builtin judge's result types, and its probabilities from the weights that benchmarks/fit_judge.py fits."""

import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from evaluators.catalogue import translate
from evaluators.judges.builtin import WEIGHTS_PATH

Task = Literal["reference", "context"]
Features = Mapping[str, float]

# The minimum probability of a confident verdict.
CONFIDENCE_THRESHOLD = 0.95


class RuleVerdict(NamedTuple):
    """The verdict of a deterministic rule. It takes precedence over the logistic model."""

    rule: str
    is_correct: bool
    is_confident: bool
    quotes: Mapping[str, str] = {}

    @property
    def name(self) -> str:
        return self.rule if self.is_confident else f"{self.rule}, unsure"


class BuiltinVerdict(NamedTuple):
    """A verdict with its reasoning.

    `probability` is the probability that the answer is correct. `is_correct` is None if there was nothing to check.
    """

    is_correct: bool | None
    probability: float | None
    is_confident: bool
    reasoning: str
    # The reason for low confidence.
    caveat: str = ""
    # True if the texts share no term, or a short answer has terms beyond the reference.
    is_lexically_inconclusive: bool = False

    @property
    def explanation(self) -> str:
        return f"{self.reasoning} {self.caveat}".rstrip()


@cache
def _load_weights(task: Task) -> dict[str, dict[str, float]]:
    return dict(json.loads(WEIGHTS_PATH.read_text("utf-8"))[task])


def predict_probability(task: Task, features: Features) -> float:
    weights = _load_weights(task)["weights"]
    return 1 / (1 + math.exp(-sum(weights[name] * value for name, value in features.items() if value)))


def get_rule_probability(task: Task, verdict: RuleVerdict) -> float:
    """Return the fraction of correct answers among the training rows that the rule decided, or else its prior."""
    return _load_weights(task)["rules"].get(verdict.name, get_rule_prior(verdict))


def get_rule_prior(verdict: RuleVerdict) -> float:
    """Return the probability that an answer is correct under a rule that has no training rows."""
    confidence = 0.95 if verdict.is_confident else 0.7
    return confidence if verdict.is_correct else round(1 - confidence, 2)


def is_confident_probability(probability: float) -> bool:
    return max(probability, 1 - probability) >= CONFIDENCE_THRESHOLD


def format_caveat(probability: float, caveat_code: str | None, language: str) -> str:
    """Return the sentence that ends the reasoning of an unsure verdict."""
    return translate(f"builtin.unsure_{caveat_code}" if caveat_code else "builtin.unsure", language, chance=probability)
