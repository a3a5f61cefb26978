"""A run's outcomes as inputs of a verdict. Human reviews have already replaced the judge's outcomes."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from evaluators.core.grades import Outcome
from evaluators.statistics.confirmation import ERROR_RANK

# A judge, and the version of its prompt.
type Judge = tuple[str | None, str | None]

# An answer's rank, worst first. Undecided answers rank by `leaning`, so a drop among them is detected too.
FAILED, LEANS_FAILED, LEANS_PASSED, PASSED = range(4)


class CaseResult(NamedTuple):
    row: int
    # None matches any edit of the case. It marks an answer that was graded again against a corrected reference.
    fingerprint: str | None
    outcome: Outcome
    score: float | None = None
    # The judge's best guess, which matters only where it is undecided.
    leaning: bool | None = None
    is_reviewed: bool = False

    @property
    def rank(self) -> int:
        if self.outcome == "undecided":
            return LEANS_PASSED if self.leaning else LEANS_FAILED
        return PASSED if self.outcome == "passed" else FAILED if self.outcome == "failed" else ERROR_RANK

    @property
    def applies(self) -> bool:
        return self.outcome != "not_applicable"


@dataclass(frozen=True, kw_only=True)
class OutcomeCounts:
    """One check's row counts. `skipped` counts the rows of the file that could not be read."""

    passed: int = 0
    failed: int = 0
    undecided: int = 0
    ungraded: int = 0
    not_applicable: int = 0
    skipped: int = 0

    @property
    def graded(self) -> int:
        return self.passed + self.failed + self.undecided

    @property
    def unresolved(self) -> int:
        return self.undecided + self.ungraded + self.skipped

    @property
    def applicable(self) -> int:
        return self.passed + self.failed + self.unresolved

    @property
    def worst_rate(self) -> float:
        """The pass rate if every unresolved row fails. With no applicable row it is 0."""
        return self.passed / (self.applicable or 1)

    @property
    def best_rate(self) -> float:
        return (self.passed + self.unresolved) / (self.applicable or 1)


@dataclass(frozen=True)
class CheckResults:
    counts: OutcomeCounts
    # By case id. A verdict without a baseline reads only the must-pass cases, so the others may be left out for it.
    cases: Mapping[str, CaseResult] = field(default_factory=dict)
    judges: Set[Judge] = frozenset()
    # How many of the ungraded rows the target or the judge's server failed on.
    error_count: int = 0


@dataclass(frozen=True)
class RunResults:
    """One run's results by check name. `run_id` is None for a file or a run of the library's."""

    # Every check that the run has.
    check_ids: Mapping[str, str]
    # A baseline run has no entry for a check whose baseline it is not part of.
    checks: Mapping[str, CheckResults]
    run_id: int | None = None
    label: str | None = None
    created_at: str | None = None
    # Each case's source passage, and the conversation of each case that is a turn. Such cases tend to fail together.
    passages: Mapping[str, str] = field(default_factory=dict)
    conversations: Mapping[str, str] = field(default_factory=dict)
    # Whether it is an export that recorded no check ids, so that checks are matched by name.
    matches_by_name: bool = False

    def find_check(self, name: str, later: RunResults) -> str | None:
        """Return this run's name for a check of the later run, or None if it lacks the check."""
        check_id = later.check_ids[name]
        if name in self.check_ids and (self.matches_by_name or self.check_ids[name] == check_id):
            return name
        # Functions from one factory share an id, so a check that the later run still has was not renamed.
        names = (own_name for own_name, own_id in self.check_ids.items() if check_id and own_id == check_id)
        return next((own_name for own_name in names if later.check_ids.get(own_name) != check_id), None)
