"""Grade one answer at a time, with the method names and result keys of LangChain's string evaluators."""

import asyncio
import dataclasses
import json
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade, Outcome
from evaluators.errors import InputError
from evaluators.models.config import ModelConfig
from evaluators.redaction import load_secrets, redact
from evaluators.scoring.base import ModelEvaluator, as_remote_evaluator, grade_offline
from evaluators.scoring.checks import is_code_evaluator
from evaluators.scoring.names import EvaluatorType
from evaluators.scoring.registry import build_evaluator, get_judge_warnings
from evaluators.scoring.structured import JsonEvaluator
from evaluators.text import replace_surrogates
lazy from evaluators.models.background import submit_model_call

# The argument for each `Case` field whose name differs from it.
_ARGUMENT_BY_FIELD = {"question": "input", "context": "reference"}

type Texts = str | Sequence[str] | None


class Result(dict[str, Any]):
    """A result under LangChain's keys. `passed` is None for an answer that is undecided or ungraded."""

    passed: bool | None
    outcome: Outcome
    # The same as `passed`, except that for an undecided answer it is the judge's best guess.
    leaning: bool | None

    def __bool__(self) -> bool:
        """Return True like any non-empty dict, but warn if the answer did not pass."""
        if getattr(self, "passed", True) is not True:
            warnings.warn(translate("library.truth_value"), stacklevel=2)
        return len(self) > 0


@dataclasses.dataclass(frozen=True)
class StringEvaluator:
    """The return type of `load_evaluator`."""

    evaluator: Evaluator

    def evaluate_strings(
        self, *, prediction: str, reference: Texts = None, input: str | None = None, retrieved: Texts = None
    ) -> Result:
        return self._evaluate(*self._build_row(reference, input, prediction=prediction, retrieved=retrieved))

    async def aevaluate_strings(
        self, *, prediction: str, reference: Texts = None, input: str | None = None, retrieved: Texts = None
    ) -> Result:
        return await self._aevaluate(*self._build_row(reference, input, prediction=prediction, retrieved=retrieved))

    def evaluate_string_pairs(
        self, *, prediction: str, prediction_b: str, reference: Texts = None, input: str | None = None
    ) -> Result:
        return self._evaluate(*self._build_row(reference, input, prediction=prediction, prediction_b=prediction_b))

    async def aevaluate_string_pairs(
        self, *, prediction: str, prediction_b: str, reference: Texts = None, input: str | None = None
    ) -> Result:
        case, answer = self._build_row(reference, input, prediction=prediction, prediction_b=prediction_b)
        return await self._aevaluate(case, answer)

    def _build_row(self, reference: object, input: object, **outputs: object) -> tuple[Case, Answer]:
        is_pairwise = "prediction_b" in outputs
        if is_pairwise != ("prediction_b" in self.evaluator.needs):
            raise InputError("call.not_pairwise" if is_pairwise else "call.pairwise")
        is_json = isinstance(self.evaluator, JsonEvaluator) and isinstance(reference, dict | list | tuple | int | float)
        references = () if is_json else _validate_texts("reference", reference)
        reference_json = json.dumps(reference) if is_json else None
        answer = Answer(
            _validate_text("prediction", outputs["prediction"]),
            _validate_text("prediction_b", outputs.get("prediction_b")),
            None if outputs.get("retrieved") is None else _validate_texts("retrieved", outputs["retrieved"]),
        )
        case = Case("", _validate_text("input", input), references, reference_json, "\n\n".join(references) or None)
        if missing_field := self.evaluator.find_missing_input(case, answer):
            raise InputError("call.missing", argument=_ARGUMENT_BY_FIELD.get(missing_field, missing_field))
        return case, answer

    def _evaluate(self, case: Case, answer: Answer) -> Result:
        if remote := as_remote_evaluator(self.evaluator):
            return self._build_result(_submit_grading(remote, case, answer).result())
        return self._build_result(grade_offline(self.evaluator, case, answer))

    async def _aevaluate(self, case: Case, answer: Answer) -> Result:
        if remote := as_remote_evaluator(self.evaluator):
            return self._build_result(await asyncio.wrap_future(_submit_grading(remote, case, answer)))
        if self.evaluator.method.work == "slow":
            return await asyncio.to_thread(self._evaluate, case, answer)
        return self._evaluate(case, answer)

    def _build_result(self, grade: Grade) -> Result:
        grade = redact(grade)
        result, method = Result(score=grade.score), self.evaluator.method
        result.outcome, result.leaning = grade.outcome, grade.passed
        result.passed = None if grade.unsure else grade.passed
        if method.prompt_version:
            judge = grade.decided_by or method.judge
            result.update(value=grade.value, judge=judge, prompt_version=method.prompt_version)
        optional_fields = {
            "reasoning": None if grade.restates_score else grade.reasoning,
            "raw_reply": grade.raw_reply,
            "unsure": grade.unsure,
            "probability": grade.probability and round(grade.probability, 3),
        }
        result.update((key, value) for key, value in optional_fields.items() if value is not None)
        return result


def load_evaluator(
    evaluator: EvaluatorType | str, *, llm: object = None, judge: str | None = None, **options: Any
) -> StringEvaluator:
    """Build an evaluator by name.

    `llm` is a model's name or an object with a `model_name`. `judge` is "builtin", "model", "local" or "cascade";
    the default is "model" when an endpoint is set or `llm` is given. Other keywords are the evaluator's options.
    """
    load_secrets()
    config = ModelConfig.from_environment()
    if llm is not None:
        model = llm if isinstance(llm, str) else getattr(llm, "model_name", None)
        if not isinstance(model, str) or not model:
            raise InputError("load.llm")
        config = dataclasses.replace(config, judge_model=model)
        judge = judge or "model"
    code_directory = str(Path.cwd()) if is_code_evaluator(evaluator) else None
    instance = build_evaluator(evaluator, options, config, judge, code_directory)
    for warning in get_judge_warnings([instance], config, judge):
        warnings.warn(str(warning), stacklevel=2)
    return StringEvaluator(instance)


def _submit_grading(evaluator: ModelEvaluator, case: Case, answer: Answer) -> Future[Grade]:
    config = evaluator.config
    return submit_model_call(config, lambda models: evaluator.with_session(models).request_grade(case, answer))


def _validate_text(argument: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value and replace_surrogates(value)
    raise InputError("call.not_text", argument=argument, kind=type(value).__name__)


def _validate_texts(argument: str, value: object) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(text for element in values if (text := _validate_text(argument, element)) is not None)
