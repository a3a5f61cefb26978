"""CI gates: the conditions under which a finished run fails a job."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from bot.operations.comparisons.verdict import decide_requirements
from bot.operations.reports.run_report import GateResult, RunReport
from bot.operations.runtime.context import Context
from evaluators.errors import InputError
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.verdict import RunVerdict
from storage import run_results, suites

ALL_CHECKS = "all"


class Gate(NamedTuple):
    fail_on_regression: bool = False
    # Each minimum pass rate with its check's name, which is None for every check.
    fail_under: Sequence[tuple[str | None, float]] = ()

    @property
    def is_set(self) -> bool:
        return self.fail_on_regression or bool(self.fail_under)

    def require_known_checks(self, names: Collection[str]) -> None:
        """Raise `InputError` if `fail_under` refers to a check that is not in `names`."""
        for name, _ in self.fail_under:
            if name not in (None, ALL_CHECKS, *names):
                raise InputError("gate.unknown_check", name=name, known=list(names))

    def apply_minimums(self, policies: dict[str, Policy]) -> dict[str, Policy]:
        self.require_known_checks(policies)
        gated_policies = {}
        for name, policy in policies.items():
            minimums = [rate for key, rate in self.fail_under if key in (None, ALL_CHECKS, name)]
            gated_policies[name] = policy.with_minimum(max(minimums, default=None))
        return gated_policies


async def apply_gate(context: Context, summary: RunReport, gate: Gate) -> GateResult:
    """A check's minimum and a dataset's must-pass rows always apply. A suite's rules apply only if `gate.is_set`."""
    run = summary.run

    def decide(db: Any) -> RunVerdict:
        rules = suites.get_suite(db, run.suite_id).rules if run.suite_id and gate.is_set else None
        return decide_requirements(db, run, gate.apply_minimums(run_results.load_policies(db, run, rules)))

    comparison = summary.verdict if gate.fail_on_regression else None
    return GateResult(await context.store.read(decide), comparison, gate.is_set)
