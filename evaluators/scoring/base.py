"""The base class of model-based evaluators, and the helpers for negation and distance grades."""

import math
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace
from typing import Self, cast

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.models.config import ModelConfig
from evaluators.text import detect_main_language, is_blank, is_blank_or_punctuation
lazy from evaluators.models.session import Models

# Metadata for a field that Gradebot sets and that is not a user option.
INTERNAL = {"is_option": False}


class UnconditionalFailure(Grade):
    """A failed grade that `negate` does not invert."""

    __slots__ = ()


@dataclass(frozen=True, kw_only=True)
class ModelEvaluator(Evaluator):
    """An evaluator that may use a remote or local model."""

    config: ModelConfig = field(default=ModelConfig(), repr=False, metadata=INTERNAL)
    session: Models | None = field(default=None, repr=False, compare=False, metadata=INTERNAL)

    @property
    def models(self) -> Models:
        if self.session is None:
            raise RuntimeError("session is None: call with_session() before sending requests")
        return self.session

    def with_model(self, model: str) -> Self:
        return replace(self, config=replace(self.config, judge_model=model, embedding_model=model))

    def with_session(self, session: Models) -> Self:
        return replace(self, session=session)

    async def request_grade(self, case: Case, answer: Answer) -> Grade:
        """Call `grade` and apply `negate`, for a `method` that sends requests."""
        grade = await cast(Awaitable[Grade], self.grade(case, answer))
        return _negate_grade(grade, self, answer) if self.negate else grade


def grade_offline(evaluator: Evaluator, case: Case, answer: Answer) -> Grade:
    """Call `grade` and apply `negate`, for a `method` that sends no requests."""
    grade = cast(Grade, evaluator.grade(case, answer))
    return _negate_grade(grade, evaluator, answer) if evaluator.negate else grade


def _has_blank_prediction(evaluator: Evaluator, answer: Answer) -> bool:
    """Return whether a prediction is blank. Tool calls count as content unless `evaluator` reads only the text."""
    if answer.tool_calls and (evaluator.grades_tool_calls or "prediction" not in evaluator.inputs):
        return False
    predictions = [answer.prediction, answer.prediction_b if "prediction_b" in evaluator.inputs else None]
    # A judge fails a prediction of only punctuation without reading it, so that failure must not be negated either.
    is_judged = isinstance(evaluator, ModelEvaluator) and evaluator.method.prompt_version
    is_empty = is_blank_or_punctuation if is_judged else is_blank
    return any(prediction is not None and is_empty(prediction) for prediction in predictions)


def _negate_grade(grade: Grade, evaluator: Evaluator, answer: Answer) -> Grade:
    """Invert the verdict. A binary score is inverted with it, and a distance is unchanged."""
    if grade.passed is None or isinstance(grade, UnconditionalFailure):
        return grade
    if not grade.passed and _has_blank_prediction(evaluator, answer):
        return grade._replace(reasoning=translate("negated.blank"), restates_score=False, value=None, probability=None)
    # A judge writes in the question's language, and a rule in the reader's.
    language = detect_main_language(grade.reasoning) if grade.reasoning and evaluator.method.prompt_version else None
    reason = translate("negated.failed" if grade.passed else "negated.passed", language, reason=grade.reasoning or "")
    is_binary = grade.score == int(grade.passed) and not isinstance(grade.score, float)
    score = int(not grade.passed) if is_binary else grade.score
    return grade._replace(score=score, passed=not grade.passed, reasoning=reason.strip(), value=None, probability=None)


def as_remote_evaluator(evaluator: Evaluator) -> ModelEvaluator | None:
    return evaluator if isinstance(evaluator, ModelEvaluator) and evaluator.method.sends_requests else None


def _is_within_threshold(distance: float, threshold: float) -> bool:
    """Compare with a tolerance, so that rounding error in the last digit never decides a verdict."""
    return distance <= threshold or math.isclose(distance, threshold)


def build_distance_grade(score: float, threshold: float) -> Grade:
    passed = _is_within_threshold(score, threshold)
    key = "distance.within" if passed else "distance.beyond"
    return Grade(score, passed, translate(key, score=score, threshold=threshold), True)


def build_rescaled_grade(score: float, distance: float, threshold: float, rule_key: str) -> Grade:
    """Return a grade that reports `score`, but is decided by `distance`, which is on the scale of `threshold`."""
    reasoning = translate("distance.other_scale", score=score, rule=translate(rule_key, threshold=threshold))
    return Grade(score, _is_within_threshold(distance, threshold), reasoning, True)
