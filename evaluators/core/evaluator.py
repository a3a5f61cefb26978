"""The base class of all evaluators."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from evaluators.core.cases import Answer, Case
from evaluators.core.grades import Grade

# A field of a case or of an answer.
InputField = Literal[
    "question", "reference", "context", "expected_tools",
    "prediction", "prediction_b", "retrieved", "tool_calls", "seconds", "cost",
]  # fmt: skip
CASE_INPUT_FIELDS = ("question", "reference", "context", "expected_tools")


@dataclass(frozen=True)
class GradingMethod:
    """How an evaluator grades. The run loop schedules by `work`, and stores `judge` and `prompt_version`."""

    # "quick" shares a thread with other runs. "slow" can take seconds per row, and gets a dedicated thread. "chat" and
    # "embeddings" send model requests, the latter in batches. "function" awaits a library user's function, for several
    # rows concurrently.
    work: Literal["quick", "slow", "chat", "embeddings", "function"] = "quick"
    judge: str | None = None
    prompt_version: str | None = None
    # Loads a local model or a function. A run calls it first, to fail before any paid request.
    load: Callable[[], object] | None = field(default=None, compare=False)

    @property
    def sends_requests(self) -> bool:
        return self.work in ("chat", "embeddings")


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """A subclass's fields are its options, and it has to implement only `grade`."""

    needs: ClassVar[tuple[InputField, ...]] = ("reference", "prediction")
    # The option whose key may be omitted, as in `contains:refund`.
    main_option: ClassVar[str | None] = None
    required_options: ClassVar[tuple[str, ...]] = ()
    # Whether its options name code to run, from a directory that only the operator can set.
    runs_code: ClassVar[bool] = False
    # Whether it can grade a reply that has tool calls and no text.
    grades_tool_calls: ClassVar[bool] = False

    # Inverts pass and fail. The caller of `grade` applies it.
    negate: bool = False

    def grade(self, case: Case, answer: Answer) -> Grade | Awaitable[Grade]:
        """Grade a row that has all of `inputs`. The result is awaitable if it needs a request or a user's function."""
        raise NotImplementedError

    def validate_options(self) -> None:
        """Raise `InputError` for options that must not be used for grading.

        Opening a stored run constructs its evaluators, so a rule that stored options may violate belongs here and not
        in `__post_init__`.
        """

    def close(self) -> None:
        """Stop the worker process of an evaluator that runs code. Called at the end of a run."""

    @property
    def method(self) -> GradingMethod:
        return GradingMethod()

    @cached_property
    def inputs(self) -> tuple[InputField, ...]:
        """The required fields under the current options. A main option that is set replaces the reference."""
        is_set = self.main_option and getattr(self, self.main_option) is not None
        return tuple(input_field for input_field in self.needs if not (is_set and input_field == "reference"))

    def find_missing_input(self, case: Case, answer: Answer) -> InputField | None:
        for input_field in self.inputs:
            if getattr(case if input_field in CASE_INPUT_FIELDS else answer, input_field) is None:
                return input_field
        return None

    def get_effective_option(self, option: str) -> object:
        """Return the value of `option`, normalized so that equivalent values compare equal."""
        return getattr(self, option)
