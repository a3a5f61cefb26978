"""A job's cost estimate, and the exceptions that suspend it for approval."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.operations.runtime.context import JobSuspended
from evaluators.catalogue import Notice
from storage.runs import StoredRun


@dataclass(frozen=True)
class Estimate:
    calls: int = 0
    cached: int = 0
    tokens: int = 0
    cost: float | None = 0.0

    def __add__(self, other: Estimate) -> Estimate:
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Estimate(self.calls + other.calls, self.cached + other.cached, self.tokens + other.tokens, cost)


class ApprovalRequired(JobSuspended):
    """The job needs more paid calls than `confirm_above`. The front end asks, and runs it again with the decision."""

    def __init__(self, estimate: Estimate | Notice, runs: Sequence[StoredRun] = ()) -> None:
        self.estimate = estimate
        self.runs = runs


class SpendingDeclined(JobSuspended):
    """A person declined the paid calls. The argument is a `Notice`."""
