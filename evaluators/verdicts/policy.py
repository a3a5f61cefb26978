"""What one check requires of a run."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import Any, Self

from evaluators.core.assertions import flatten_assertions
from evaluators.core.cases import Case
from evaluators.core.checks import Check
from evaluators.datasets.flags import is_must_pass_column, parse_flag
from evaluators.scoring.registry import coerce_options, get_evaluator_kind


@dataclass(frozen=True)
class Policy:
    """`min_pass_rate` is judged on the worst case, and holds even where `alert` is off."""

    min_pass_rate: float | None = None
    alert: bool = True
    # Whether any case that newly fails raises an alert. With None, that holds only for `strict_cases`.
    strict: bool | None = None
    # Case ids.
    must_pass: Set[str] = frozenset()
    strict_cases: Set[str] = frozenset()

    @classmethod
    def from_check(cls, check: Check) -> Self:
        """Return the check's own policy. A prohibition is strict unless the check says otherwise."""
        options = coerce_options(get_evaluator_kind(check.kind), check.options) if check.is_known else {}
        is_prohibition = bool(options.get("negate") or options.get("forbid"))
        return cls(check.min_pass_rate, check.alert, (is_prohibition or None) if check.strict is None else check.strict)

    def get_settings(self) -> dict[str, Any]:
        """Return the fields that an export records, without those at their defaults."""
        names = ("min_pass_rate", "alert", "strict")
        return {name: value for name in names if (value := getattr(self, name)) != getattr(Policy, name)}

    def with_minimum(self, rate: float | None) -> Self:
        """Return the policy with the higher of `min_pass_rate` and `rate`."""
        return self if rate is None else replace(self, min_pass_rate=max(rate, self.min_pass_rate or 0))

    def with_cases(self, check_id: str, must_pass: Set[str], with_prohibitions: Set[str]) -> Self:
        """Return the policy with a dataset's marked cases. A row's own prohibition is graded by `assertions` alone."""
        strict_cases = with_prohibitions if check_id == "assertions" else frozenset()
        return replace(self, must_pass=must_pass, strict_cases=strict_cases)

    def is_strict_on(self, case_id: str) -> bool:
        if self.strict is None:
            return self.min_pass_rate == 1 or case_id in self.strict_cases
        return self.strict


def find_must_pass_cases(cases: Iterable[Case]) -> set[str]:
    return {
        case.id
        for case in cases
        for name, cell in case.metadata.items()
        if is_must_pass_column(name) and parse_flag(cell)
    }


def find_cases_with_prohibitions(cases: Iterable[Case]) -> set[str]:
    return {case.id for case in cases if any(leaf.type != leaf.kind for leaf in flatten_assertions(case.assertions))}
