"""The inputs of a verdict other than the runs. The caller loads them."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from evaluators.statistics.confirmation import Rechecks
from evaluators.verdicts.results import RunResults
from evaluators.verdicts.verdict import CheckVerdict


class OpenIncident(NamedTuple):
    """A check's incident that was open at the previous run."""

    verdict: CheckVerdict
    # The run of the latest regression. Against the previous run, a gradual decline would never be significant.
    lowest_run: RunResults | None = None


@dataclass(frozen=True)
class Evidence:
    """The mappings are by check name. A check without `rechecks` had no target."""

    rechecks: Mapping[str, Rechecks[str]] = field(default_factory=dict)
    incidents: Mapping[str, OpenIncident] = field(default_factory=dict)
    # The ids of the cases and of the checks that were taken out of the suite on purpose.
    removed_cases: Set[str] = frozenset()
    removed_checks: Set[str] = frozenset()
    # The most cases of one check that are proved broken.
    max_proofs: int | None = None
