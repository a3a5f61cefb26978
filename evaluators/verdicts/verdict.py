"""The verdict on a run, and on each of its checks. Lists of numbers are rows of that run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

type Status = Literal["regressed", "improved", "unchanged", "not_comparable"]
# Why a check was not compared. "no_suite" is a run that has no baseline and is not meant to get one.
IncomparableReason = Literal["no_suite", "first", "new_check", "other_judge", "no_evaluator", "no_cases", "incomplete"]
# A monitor's pass rate, with its undecided rows counted as failed, as passed, or by the judge's estimate.
type Metric = Literal["passed", "not_failed", "estimated"]


@dataclass(frozen=True)
class Baseline:
    # How many runs there were, and those of them that are stored and not in exported files.
    size: int = 0
    runs: list[int] = field(default_factory=list)
    # How many more were left out for having another judge, or for lacking the check.
    judged_otherwise: int = 0
    label: str | None = None
    # Whether it came from exported files, which cannot be regraded in place.
    is_exported: bool = False


@dataclass(frozen=True)
class ExcludedCounts:
    added: int = 0
    removed: int = 0
    edited: int = 0
    ungraded: int = 0


@dataclass(frozen=True)
class Violations:
    """What raises an alert whatever the statistical test says."""

    # The must-pass rows that did not pass, and the number of such cases that the run lacks.
    must_pass: list[int] = field(default_factory=list)
    must_pass_missing: int = 0
    # The lowest pass rate allowed, where the run is under it.
    floor: float | None = None
    # The rows that newly fail a strict check.
    strict: list[int] = field(default_factory=list)
    # The number of the baseline's cases, and the names of its checks, that the run lacks.
    lost: int = 0
    missing_checks: list[str] = field(default_factory=list)
    # The number of rows without a verdict, where they are too many or used to have one.
    unanswered: int = 0
    # Whether those rows never had a verdict and no server is at fault. Such a run can still serve as a baseline.
    is_chronic: bool = False
    # For a monitor whose volume has collapsed, the usual number of answers in such a period. One check carries it.
    expected_volume: int | None = None


@dataclass(frozen=True)
class Incident:
    """A check's state from the run that regressed until the run that recovers."""

    # The id and time of the run that opened the incident, while it is open.
    down_since: int | None = None
    down_at: str | None = None
    # The run of the latest regression, and the ids of the affected cases.
    lowest: int | None = None
    down_cases: list[str] = field(default_factory=list)
    # How many of those cases this run has, and how many of them still fail.
    watched: int = 0
    still_failing: int = 0
    fell_further: bool = False
    recovered: bool = False
    # On recovery: the run that opened the incident, and the rows that pass again.
    was_down_since: int | None = None
    passing_again: list[int] = field(default_factory=list)
    # For a monitor: the rate that dropped, and after a gradual decline, the runs of its reference periods.
    metric: Metric = "passed"
    reference_runs: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Proof:
    """A case that passed in `passes` baseline runs, and then failed `failures` consecutive times."""

    case: str
    row: int
    failures: int
    passes: int
    # The run in which it began to fail, and the labels of the run in which it last passed and of that run.
    run: int | None
    label_before: str | None
    label: str | None
    # Whether the judge was undecided before or is now, so that the case is only shown to be graded worse.
    has_undecided: bool = False


@dataclass(frozen=True)
class RecheckSummary:
    # The extra questions, for all the run's checks together.
    questions: int = 0
    fresh_runs: int = 0
    # The rows that recovered, and those whose last good answer the judge now fails too.
    passed: list[int] = field(default_factory=list)
    doubted: list[int] = field(default_factory=list)
    # The rows whose rechecks were inconclusive.
    unsettled: list[int] = field(default_factory=list)
    # Whether the run looked significantly worse, and fresh runs did not.
    is_refuted: bool = False
    seems_to_cache: bool = False
    was_cut_short: bool = False
    # Whether a single broken case would have raised an alert.
    could_prove: bool = False


@dataclass(frozen=True)
class CheckVerdict:
    """One check's verdict. It is stored as JSON, so a new field needs a default."""

    # The check's name in the run.
    evaluator: str
    check_id: str
    can_alert: bool = True
    status: Status = "not_comparable"
    why: IncomparableReason | None = None
    # Over all the run's rows, with unresolved ones counted as not passed. None if no row is graded.
    pass_rate: float | None = None
    p_value: float | None = None
    broke: list[int] = field(default_factory=list)
    fixed: list[int] = field(default_factory=list)
    flaky: list[int] = field(default_factory=list)
    # The best evidence of a drop: rows that had always passed, or else any whose rank fell.
    telling: list[int] = field(default_factory=list)
    # The rows that broke, without those already in the open incident.
    newly_broke: list[int] = field(default_factory=list)
    # The new and edited cases that are failed or undecided.
    new_failures: list[int] = field(default_factory=list)
    # How many source passages or conversations the broken cases are in, where some share one.
    passages: int | None = None
    has_conversations: bool = False
    compared: int = 0
    # The shares of the compared cases that passed, and that were undecided in the baseline.
    before: float | None = None
    after: float | None = None
    undecided_before: float = 0.0
    confirmed_by: int | None = None
    visible_drop: int | None = None
    # The change in each graded score's mean: value, low and high, for every check of the run that has a score.
    means: dict[str, list[float]] = field(default_factory=dict)
    # The causes of what broke, with their counts.
    causes: dict[str, int] = field(default_factory=dict)
    # Against the pinned run: run, status, broke, fixed, before and after.
    pinned: dict[str, object] | None = None

    proofs: list[Proof] = field(default_factory=list)
    # Whether the check would have regressed even without its proved cases and its strict failures.
    has_more_than_proofs: bool = False
    # Whether that is only because cases broke and none was fixed, without a significant test.
    is_noiseless: bool = False
    # Whether the drop is large, but there are too few cases or baseline runs for significance.
    is_too_few: bool = False

    asked_again: RecheckSummary = RecheckSummary()
    baseline: Baseline = Baseline()
    left_out: ExcludedCounts = ExcludedCounts()
    violations: Violations = Violations()
    incident: Incident = Incident()

    @property
    def alerts(self) -> list[str]:
        is_unsettled = self.asked_again.unsettled and not self.asked_again.seems_to_cache
        conditions = {
            "regressed": self.status == "regressed",
            "must_pass": self.violations.must_pass or self.violations.must_pass_missing,
            "other_cases": self.violations.lost,
            "missing_checks": self.violations.missing_checks,
            "floor": self.violations.floor is not None,
            "incomplete": self.violations.unanswered,
            "not_recovered": self.status != "regressed" and self.incident.down_since,
            "inconclusive": self.status != "regressed" and (self.is_too_few or is_unsettled),
            "low_volume": self.violations.expected_volume is not None,
        }
        enabled = conditions.keys() if self.can_alert else ("floor", "low_volume")
        return [name for name in enabled if conditions[name]]

    @property
    def flagged_rows(self) -> list[int]:
        """The rows that a report highlights for this check."""
        return [*self.violations.strict, *self.violations.must_pass, *self.broke, *self.new_failures]

    @property
    def joins_baseline(self) -> bool:
        """Whether this run may be in later baselines. A suspect run would hide the same regression in later runs."""
        is_incomplete = self.violations.unanswered and not self.violations.is_chronic
        is_doubtful = "inconclusive" in self.alerts or self.asked_again.is_refuted
        is_partial = self.violations.lost or self.violations.missing_checks or "low_volume" in self.alerts
        return not (self.incident.down_since or is_incomplete or is_doubtful or is_partial)

    @property
    def is_blocked(self) -> bool:
        """Whether the check has a baseline that it could not be compared with."""
        return self.why not in (None, "no_suite", "first", "new_check")

    @property
    def severity(self) -> tuple[float, ...]:
        """A sort key that is higher for a worse verdict, and among equals for a lower pass rate."""
        flags = (
            self.can_alert and self.status == "regressed",
            self.alerts,
            self.can_alert,
            self.incident.down_since,
            self.asked_again.unsettled,
            self.is_blocked,
            self.new_failures,
            self.incident.recovered or self.status == "improved",
            self.pass_rate is not None,
        )
        return *map(bool, flags), -(self.pass_rate or 0)


@dataclass(frozen=True)
class RunVerdict:
    """A run's verdict. `checks` is by check name."""

    checks: Mapping[str, CheckVerdict]

    @property
    def status(self) -> Status:
        """The worst status among the checks that can alert. A check that is new beside compared ones is left out."""
        alerting = [check for check in self.checks.values() if check.can_alert]
        statuses = {check.status for check in alerting if check.why != "new_check" or check.status == "regressed"}
        ranking: tuple[Status, ...] = ("regressed", "not_comparable", "improved", "unchanged")
        return next((status for status in ranking if status in statuses), "not_comparable")

    @property
    def alerts(self) -> list[str]:
        return list(dict.fromkeys(alert for check in sort_by_severity(self.checks) for alert in check.alerts))

    @property
    def passed(self) -> bool:
        """Whether the run is shown to be no worse than its baseline, and meets every requirement."""
        return not self.alerts and self.status != "not_comparable"


def sort_by_severity(checks: Mapping[str, CheckVerdict]) -> list[CheckVerdict]:
    """Return the verdicts, most severe first. The sort is stable."""
    return sorted(checks.values(), key=lambda check: check.severity, reverse=True)
