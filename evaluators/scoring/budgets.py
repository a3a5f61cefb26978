"""Evaluators that limit an answer's latency or cost."""

from dataclasses import dataclass
from typing import ClassVar

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.scoring.registry import register


@register("latency")
@dataclass(frozen=True, kw_only=True)
class LatencyLimit(Evaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("seconds",)
    main_option: ClassVar[str] = "max_seconds"
    required_options: ClassVar[tuple[str, ...]] = ("max_seconds",)

    max_seconds: float | None = None

    def __post_init__(self) -> None:
        if (self.max_seconds or 0) < 0:
            raise InputError("load.negative", key="max_seconds")

    def grade(self, case: Case, answer: Answer) -> Grade:
        return grade_against_limit("latency", answer.seconds or 0.0, self.max_seconds or 0.0)


@register("cost")
@dataclass(frozen=True, kw_only=True)
class CostLimit(Evaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("cost",)
    main_option: ClassVar[str] = "max_cost"
    required_options: ClassVar[tuple[str, ...]] = ("max_cost",)

    # In US dollars, for one answer.
    max_cost: float | None = None

    def __post_init__(self) -> None:
        if (self.max_cost or 0) < 0:
            raise InputError("load.negative", key="max_cost")

    def grade(self, case: Case, answer: Answer) -> Grade:
        return grade_against_limit("cost", answer.cost or 0.0, self.max_cost or 0.0)


def grade_against_limit(kind: str, used: float, limit: float) -> Grade:
    key = f"{kind}.within" if used <= limit else f"{kind}.over"
    return Grade(used, used <= limit, translate(key, used=used, limit=limit))
