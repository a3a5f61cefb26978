"""Adapt a library user's functions as targets and checks. They run in the user's process."""

import inspect
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.conversations import get_message_history
from evaluators.core.evaluator import Evaluator, GradingMethod, InputField
from evaluators.core.grades import Grade
from evaluators.datasets.answers import extract_message_text
from evaluators.datasets.chats import extract_reply_calls
from evaluators.errors import InputError
from evaluators.functions.child import describe_failed_assertion, parse_return_value
from evaluators.library.identity import compute_function_identity, get_function_name
from evaluators.library.json_conversion import is_json_serializable, to_json_value
from evaluators.scoring.python import build_function_grade
from evaluators.targets.base import Target, TargetError
from evaluators.targets.replies import build_answer, parse_answer_fields
from evaluators.text import replace_surrogates, truncate_text
from evaluators.threads import run_in_executor

Function = Callable[..., object]


@dataclass(frozen=True)
class FunctionInvoker:
    """Validates `function` against `parameters` and calls it. A sync function runs on `executor`."""

    function: Function
    executor: ThreadPoolExecutor
    parameters: tuple[str, ...]

    def __post_init__(self) -> None:
        try:
            with suppress(ValueError):
                inspect.signature(self.function).bind(*self.parameters)
        except TypeError:
            name = get_function_name(self.function)
            raise InputError("library.signature", name=name, parameters=", ".join(self.parameters)) from None

    async def __call__(self, *arguments: object) -> object:
        if inspect.iscoroutinefunction(self.function):
            return await self.function(*arguments)
        call = partial(_call_wrapping_stop_iteration, self.function, *arguments)
        returned = await run_in_executor(self.executor, call)
        return await returned if inspect.isawaitable(returned) else returned


class FunctionTarget(Target):
    detects_outages = False

    def __init__(self, function: Function, executor: ThreadPoolExecutor, concurrency: int) -> None:
        self.concurrency = concurrency
        self._invoke = FunctionInvoker(function, executor, ("case",))

    def receives_column(self, column: str) -> bool:
        return True

    async def ask(self, case: Case, session: str = "") -> Answer:
        try:
            returned = await self._invoke(case)
        except (Exception, SystemExit) as error:
            raise TargetError(_format_exception(error)) from None
        with suppress(TypeError, ValueError, RecursionError):
            if (answer := _parse_answer(returned)) is not None:
                return Answer(error=answer.error) if answer.error else answer
        return Answer(error=translate("library.not_an_answer", returned=_format_excerpt(repr(returned), 200)))


@dataclass(frozen=True, kw_only=True)
class FunctionCheck(Evaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("prediction",)
    grades_tool_calls: ClassVar[bool] = True

    invoker: FunctionInvoker

    @cached_property
    def method(self) -> GradingMethod:
        return GradingMethod("function", *compute_function_identity(self.invoker.function))

    def grade(self, case: Case, answer: Answer) -> Awaitable[Grade]:
        return self._grade(case._replace(messages=get_message_history(case, answer)), answer)

    async def _grade(self, case: Case, answer: Answer) -> Grade:
        name = get_function_name(self.invoker.function)
        try:
            verdict = parse_return_value(await self.invoker(case, answer))
        except BaseException as error:
            if reason := describe_failed_assertion(error):
                return Grade(0, False, _format_excerpt(reason, 2000))
            if not isinstance(error, Exception | SystemExit):
                raise
            return Grade.ungraded(_format_exception(error))
        text = _format_excerpt(verdict["text"], 2000)
        if "problem" in verdict:
            return Grade.ungraded(translate("python.returned", name=name, detail=truncate_text(text, 200)))
        return build_function_grade(name, verdict["value"], text)


def _parse_answer(returned: object) -> Answer | None:
    """Parse a string, a number, a dict of `Answer` fields or a provider's message. Return None for anything else."""
    if isinstance(returned, str):
        return build_answer(returned, None, False)
    if isinstance(returned, dict) and "prediction" in returned:
        returned = {key: item for key, item in returned.items() if key in Answer._fields or is_json_serializable(item)}
    match value := to_json_value(returned._asdict() if isinstance(returned, Answer) else returned):
        case dict() if extract_message_text(value) is not None or extract_reply_calls(value):
            return build_answer(value, None, False)
        case dict() if value.keys() & {"prediction", "tool_calls", "error"}:
            return parse_answer_fields(value, _format_excerpt(repr(returned), 200))
        case int() | float():
            return build_answer(value, None, False)
    return None


def _format_exception(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = translate("python.line", file=Path(frame.filename).name, line=frame.lineno)
    return translate("python.raised", detail=_format_excerpt(f"{type(error).__name__}: {error}", 500), place=location)


def _format_excerpt(text: str, max_length: int) -> str:
    return truncate_text(replace_surrogates(text), max_length)


def _call_wrapping_stop_iteration(function: Function, *arguments: object) -> object:
    """Convert `StopIteration` to `RuntimeError`. A future cannot hold the former, and would never complete."""
    try:
        return function(*arguments)
    except StopIteration as stop:
        raise RuntimeError("StopIteration").with_traceback(stop.__traceback__) from None
