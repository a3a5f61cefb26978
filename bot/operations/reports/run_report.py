"""A run's report, from which its JSON, messages and exports are rendered."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, model_serializer

from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.core.checks import Check
from evaluators.datasets.rows import SkippedRow
from evaluators.statistics import Rate
from evaluators.statistics.agreement import Agreement
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.verdict import CheckVerdict, RunVerdict, sort_by_severity
from storage.answers import Latency
from storage.comparisons import TrendPoint
from storage.results import Spending, Tally
from storage.reviews import Review, count_reviews, group_by_check
from storage.runs import StoredRun

_COMPARISON_FIELDS = "status p_value evaluator why compared before after confirmed_by visible_drop pinned"
_INTERNAL_TALLY_FIELDS = ("unanswered", "no_answer", "skipped", "independence")


@dataclass
class MetadataSlice:
    """The rows with one value in a metadata column."""

    value: str | None
    graded: int = 0
    passed: int = 0
    broke: int = 0
    undecided: int = 0
    ungraded: int = 0


@dataclass(frozen=True)
class CorrectedRate:
    """A pass rate over the runs with an answered spot check. `rate` is None below `MIN_REVIEWS_PER_VERDICT`."""

    checks: int
    runs: int
    since: str
    until: str
    judged: float
    rate: Rate | None


@dataclass(frozen=True)
class FailureGroup:
    """A topic from `evaluators.traces.topics`. `example` is the question of its first row."""

    words: tuple[str, ...]
    rows: list[int]
    question_count: int
    example: str


class GateResult(NamedTuple):
    """The verdict on the minimums and must-pass cases, and under `fail_on_regression` the one against the baseline."""

    requirements: RunVerdict
    comparison: RunVerdict | None
    # Whether gate flags, and not the verdict's alerts, define the failure conditions.
    is_set: bool

    @property
    def passed(self) -> bool:
        return not self.requirements.alerts and (self.comparison is None or self.comparison.passed)


class RunReport(BaseModel, frozen=True, defer_build=True):
    """A run's report. Per check, every row has one outcome or is skipped. `tallies` include human reviews.

    `summarise_run` fills the required fields, and `load_run_report` the costly ones, which have defaults. Create it
    with `model_construct`: validation would build the schema, which slows the CLI's startup.
    """

    run: StoredRun
    tallies: dict[str, Tally]
    skipped_count: int
    spending: Spending
    # Rows for which the target returned no answer. They count as ungraded.
    target_error_count: int
    causes: dict[str, int]
    # By check name. It is empty until the run has been compared.
    comparisons: dict[str, CheckVerdict]
    # Reviews that apply to the run's answers, by row number.
    reviews: dict[int, list[Review]]
    # Agreement of the first check with the file's labels.
    agreement: Agreement | None
    # The question of a single grade.
    question: str | None
    latency: Latency | None
    first_token: Latency | None
    # Cost of the answers (None if unknown) and of the grades, in US dollars.
    target_cost: float | None
    judge_spending: Spending

    trend: Sequence[TrendPoint] = ()
    # The column that the caller passed as `by`, and the column of `slices`, which may be a default.
    requested_column: str | None = None
    breakdown_column: str | None = None
    slices: Sequence[MetadataSlice] = ()
    # By check name, for the checks that have had a spot check answered.
    corrected_rates: dict[str, CorrectedRate] = {}
    # Whether this run, or a later one, has been accepted as the baseline.
    is_accepted: bool = False
    # After a recovery, a few rows that pass again.
    recovered_rows: Sequence[Row] = ()
    # For a monitor's run, its failures by topic.
    failure_groups: Sequence[FailureGroup] = ()
    # None if the caller enforces no gate, or the run has not finished.
    gate: GateResult | None = None
    # Why the results are not final, or not the latest.
    caveats: Sequence[Notice] = ()
    # Loaded only with `include_rows`. `disagreements` are the unreviewed rows whose label differs from the grade.
    skipped_rows: Sequence[SkippedRow] | None = None
    disagreements: Sequence[int] = ()

    @property
    def is_blocked(self) -> bool:
        """Whether `caveats` or `gate` fail the run, whatever its verdict."""
        return bool(self.caveats or (self.gate and not self.gate.passed))

    @property
    def evaluator(self) -> str:
        """The name of the first check, to which labels and spot checks apply."""
        return next(iter(self.tallies))

    @property
    def tally(self) -> Tally:
        return self.tallies[self.evaluator]

    @property
    def comparison(self) -> CheckVerdict | None:
        """The verdict shown first in a report: the most severe, or the one with the lowest pass rate."""
        return next(iter(sort_by_severity(self.comparisons)), None)

    @property
    def leading_check(self) -> str:
        """The name of the check shown first in a report."""
        if verdict := self.comparison:
            return verdict.evaluator
        return min(self.tallies, key=lambda name: (not self.tallies[name].graded, self.tallies[name].worst_rate))

    @property
    def verdict(self) -> RunVerdict:
        return RunVerdict(self.comparisons)

    @property
    def alerting_verdicts(self) -> list[CheckVerdict]:
        """The verdicts of the checks that can raise an alert, most severe first."""
        return [verdict for verdict in sort_by_severity(self.comparisons) if verdict.can_alert or verdict.alerts]

    @property
    def alerts(self) -> list[str]:
        return self.verdict.alerts

    @property
    def can_regrade(self) -> bool:
        """Whether regrading the baseline would add comparable runs for some check."""
        has_other_judges = any(verdict.baseline.judged_otherwise for verdict in self.comparisons.values())
        return has_other_judges and not self.has_client_side_checks

    @property
    def has_client_side_checks(self) -> bool:
        """Whether the run was uploaded with results of Python checks whose code only the client has."""
        return any(check.kind == "python" and not check.code_directory for check in self.run.request.checks.values())

    def get_changed_rows(self, change: Literal["broke", "fixed", "flaky"]) -> list[int]:
        return list(dict.fromkeys(row for verdict in self.alerting_verdicts for row in getattr(verdict, change)))

    def get_row_comparison(self, row: int) -> CheckVerdict | None:
        """Return the most severe verdict that flags `row`, or else `comparison`."""
        flagging_verdicts = (verdict for verdict in self.alerting_verdicts if row in verdict.flagged_rows)
        return next(flagging_verdicts, self.comparison)

    def get_row_reviews(self, row: int, evaluator: str) -> list[Review]:
        return [review for review in self.reviews.get(row, ()) if review.evaluator == evaluator]

    def group_reviews_by_row(self, evaluator: str) -> list[list[Review]]:
        return list(group_by_check(self.reviews, evaluator).values())

    @property
    def row_count(self) -> int:
        return self.run.version.case_count + self.skipped_count

    @property
    def can_retry(self) -> bool:
        """Whether a retry could grade more rows. Rule checks are deterministic, so their errors do not count."""
        return self.target_error_count > 0 or any(tally.pending or tally.unanswered for tally in self.tallies.values())

    @model_serializer
    def serialize(self) -> dict[str, Any]:
        """Return the documented JSON. It equals `model_dump()`, but does not build the schema."""
        run, tally, checks = self.run, self.tallies[self.leading_check], self.run.request.checks
        reviews = self.group_reviews_by_row(self.leading_check)
        review_counts = asdict(count_reviews(reviews)) | {"passed": tally.passed, "graded": tally.graded}
        comparisons = {
            name: serialize_check_verdict(verdict)
            for name, verdict in self.comparisons.items()
            if verdict.why not in ("first", "no_suite")
        }
        document: dict[str, Any] = {
            "run": run.id,
            "kind": run.kind,
            "status": run.status,
            "error": run.error and str(run.error),
            "created_at": run.created_at,
            "dataset": run.version.name,
            "version": run.version.number,
            "suite": run.suite,
            "label": run.request.label,
            "target": run.request.target,
            "target_errors": self.target_error_count,
            "causes": self.causes,
            "rows": self.row_count,
            "skipped": self.skipped_count,
            "columns": run.source.columns,
            "notes": list(map(str, run.source.notes)),
            "warnings": list(map(str, run.source.warnings)),
            "evaluators": {name: serialize_tally(tally, checks[name]) for name, tally in self.tallies.items()},
            "usage": {**asdict(self.spending.usage), "cost": self.spending.cost},
            "latency": self.latency and self.latency._asdict(),
            "first_token": self.first_token and self.first_token._asdict(),
            "target_cost": self.target_cost,
            "judge_cost": self.judge_spending.cost,
            "seconds": round(run.seconds, 3),
            "trial": run.request.trial,
            "experiment": run.experiment,
            "comparison": comparisons.get(self.leading_check),
            "comparisons": comparisons,
            "alerts": self.alerts,
            "verdict": serialize_verdict(self.verdict) | {"passed": self.verdict.passed and not self.is_blocked},
            "agreement": serialize_agreement(self.agreement) if self.agreement else None,
            "reviews": review_counts if reviews else None,
        }
        if self.skipped_rows is not None:
            document["skipped_rows"] = list(map(SkippedRow.to_json, self.skipped_rows))
            if self.requested_column:
                document["slices"] = list(map(asdict, self.slices))
            if self.agreement:
                document["disagreements"] = self.disagreements
            if run.is_traffic:
                document |= {"traffic": run.source.traffic, "groups": list(map(asdict, self.failure_groups))}
        return document


def serialize_verdict(verdict: RunVerdict) -> dict[str, Any]:
    return {"status": verdict.status, "alerts": verdict.alerts, "passed": verdict.passed}


def serialize_check_verdict(verdict: CheckVerdict) -> dict[str, Any]:
    return {
        **{key: getattr(verdict, key) for key in _COMPARISON_FIELDS.split()},
        "proved": [proof.case for proof in verdict.proofs],
        "unsettled": verdict.asked_again.unsettled,
        "too_few": verdict.is_too_few,
        "seems_to_cache": verdict.asked_again.seems_to_cache,
        "extra_questions": verdict.asked_again.questions,
        "broke": len(verdict.broke),
        "fixed": len(verdict.fixed),
        **vars(verdict.left_out),
        "left_out": sum(vars(verdict.left_out).values()),
        "baseline": verdict.baseline.runs,
        "down_since": verdict.incident.down_since,
        "recovered": verdict.incident.recovered,
        "alerts": verdict.alerts,
        "rows": {
            "broke": verdict.broke,
            "fixed": verdict.fixed,
            "flaky": verdict.flaky,
            "must_pass": verdict.violations.must_pass,
            "strict": verdict.violations.strict,
            "new_failures": verdict.new_failures,
        },
        "means": {name: dict(zip(("value", "low", "high"), mean, strict=True)) for name, mean in verdict.means.items()},
    }


def serialize_agreement(agreement: Agreement) -> dict[str, Any]:
    accuracy = asdict(agreement.accuracy)
    return {"rows": agreement.row_count, "accuracy": accuracy, "kappa": agreement.kappa, **asdict(agreement)}


def serialize_tally(tally: Tally, check: Check) -> dict[str, Any]:
    return {
        **{key: value for key, value in asdict(tally).items() if key not in _INTERNAL_TALLY_FIELDS},
        "unsure": tally.undecided,
        "pass_rate": tally.rate and asdict(tally.rate),
        "min_pass_rate": check.min_pass_rate,
        "alert": check.alert,
        "strict": Policy.from_check(check).is_strict_on(""),
    }
