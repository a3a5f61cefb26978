"""The evaluator that calls an operator's Python function."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator, GradingMethod, InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.functions import source
from evaluators.scoring.base import INTERNAL, UnconditionalFailure
from evaluators.scoring.registry import register
lazy from evaluators.functions.worker import FunctionWorker

MAX_TIMEOUT_SECONDS = 3600
DEFAULT_THRESHOLD = 0.5


@register("python")
@dataclass(frozen=True, kw_only=True)
class PythonFunction(Evaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("prediction",)
    main_option: ClassVar[str] = "function"
    required_options: ClassVar[tuple[str, ...]] = ("function",)
    runs_code: ClassVar[bool] = True
    grades_tool_calls: ClassVar[bool] = True

    function: str | None = None
    # The lowest score that passes.
    threshold: float = DEFAULT_THRESHOLD
    # Wall-clock seconds for one row.
    timeout: float = 30.0
    # The base directory of the path in `function`.
    code_directory: Path = field(default=Path(), metadata=INTERNAL)

    def __post_init__(self) -> None:
        if self.function is not None:
            source.parse_function_spec(self.function)
        if not 0 <= self.threshold <= 1:
            raise InputError("python.threshold")
        if not 0 < self.timeout <= MAX_TIMEOUT_SECONDS:
            raise InputError("python.timeout_range", limit=MAX_TIMEOUT_SECONDS)

    @cached_property
    def method(self) -> GradingMethod:
        judge = str(self.get_effective_option("function"))
        return GradingMethod("slow", judge, self._source.version, self._worker.load)

    def get_effective_option(self, option: str) -> object:
        """Return the option's value for the check id, which omits directories and `timeout`."""
        if option == "function" and self.function:
            file, name = source.parse_function_spec(self.function)
            return f"{file.name}:{name}"
        return None if option == "timeout" else super().get_effective_option(option)

    def grade(self, case: Case, answer: Answer) -> Grade:
        reply = self._worker.call(case, answer)
        if reply.value is None:
            return Grade.ungraded(reply.text)
        if reply.is_failed_assertion:
            # An assertion states a requirement. `negate` applies only to the value that the function returns.
            return UnconditionalFailure(0, False, reply.text)
        return build_function_grade(self._source.name, reply.value, reply.text, self.threshold)

    def close(self) -> None:
        self._worker.close()

    @cached_property
    def _source(self) -> source.FunctionSource:
        return source.read_function_source(self.function or "", self.code_directory)

    @cached_property
    def _worker(self) -> FunctionWorker:
        return FunctionWorker(self._source, self.timeout)


def build_function_grade(name: str, value: bool | float, reason: str, threshold: float = DEFAULT_THRESHOLD) -> Grade:
    """Return the grade for the `value` that a user's function returned."""
    if isinstance(value, bool):
        return Grade(int(value), value, reason or translate("python.bool", name=name, value=value), not reason)
    key = "python.reaches" if value >= threshold else "python.under"
    return Grade(value, value >= threshold, reason or translate(key, score=value, threshold=threshold), not reason)
