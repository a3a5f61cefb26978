"""The storage interface of the run loop."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

from evaluators.core.cases import Row
from evaluators.core.evaluator import GradingMethod
from evaluators.core.grades import Grade
from evaluators.core.trace import Trace
from evaluators.models.config import ModelConfig
from evaluators.models.prices import Price
from evaluators.models.session import Models


class GradeBatch(NamedTuple):
    check: str
    method: GradingMethod
    rows: list[int]
    grades: list[Grade]


class ResultSink(Protocol):
    """Rows are paged, so memory use is independent of run size. Any method may raise `SinkError`."""

    def iter_unanswered(self) -> AsyncIterator[list[list[Row]]]:
        """Yield pages of the conversations that lack an answer, each with all its rows. Most have a single row."""

    def iter_ungraded(self, checks: Sequence[str]) -> AsyncIterator[list[Row]]:
        """Yield the rows that have yet to be graded under one of these checks."""

    async def save_answer(self, row: Row, trace: Trace | None) -> None:
        """Return once the row's answer is stored."""

    async def save_grades(self, *batches: GradeBatch) -> None:
        """Return once the grades and the model usage so far are stored."""

    async def has_answers(self) -> bool:
        """Return whether the target has answered any row, now or before the run was resumed."""

    async def has_verdicts(self, check: str) -> bool:
        """Return whether the check's judge has given any verdict, now or before the run was resumed."""

    async def get_price(self, model: str) -> Price | None:
        """Return the price of a model that a target uses, if it is known."""

    def open_model_session(self, config: ModelConfig, for_target: bool = False) -> Models:
        """Return a session whose usage and cached replies are stored with the results."""
