"""Agreement between a judge's verdicts and human labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from evaluators.statistics.intervals import Rate, pass_rate


@dataclass(frozen=True)
class Agreement:
    """The confusion matrix of a judge against human labels. `wrong_passes` counts the false positives."""

    right_passes: int = 0
    wrong_passes: int = 0
    right_failures: int = 0
    wrong_failures: int = 0

    @classmethod
    def from_verdicts(cls, verdicts: Iterable[tuple[bool, bool]]) -> Self:
        """Count (judge's verdict, human label) pairs."""
        counts = Counter(verdicts)
        return cls(counts[True, True], counts[True, False], counts[False, False], counts[False, True])

    @property
    def pass_count(self) -> int:
        return self.right_passes + self.wrong_passes

    @property
    def failure_count(self) -> int:
        return self.right_failures + self.wrong_failures

    @property
    def row_count(self) -> int:
        return self.pass_count + self.failure_count

    @property
    def agreed_count(self) -> int:
        return self.right_passes + self.right_failures

    @property
    def accuracy(self) -> Rate:
        return pass_rate(self.agreed_count, self.row_count)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa, or None if every verdict and every label has the same value."""
        human_pass_count = self.right_passes + self.wrong_failures
        expected = self.pass_count * human_pass_count + self.failure_count * (self.row_count - human_pass_count)
        denominator = self.row_count**2 - expected
        return (self.agreed_count * self.row_count - expected) / denominator if denominator else None
