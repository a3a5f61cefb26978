"""Compare two library runs, case by case."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evaluators.core.cases import Row
from evaluators.datasets.saved_runs import CheckGrades, read_saved_run
from evaluators.errors import InputError
from evaluators.library.run import Run
from evaluators.statistics.regression import Regression
from evaluators.verdicts.conversion import build_baseline_results, build_policies, build_run_results
from evaluators.verdicts.decision import decide_verdict
from evaluators.verdicts.verdict import Status


@dataclass(frozen=True)
class Comparison:
    """A run compared with a baseline. `broke` and `fixed` are case ids, under any check."""

    status: Status
    alerts: list[str]
    # Whether `--fail-on-regression` would pass: the runs could be compared, and there is no alert.
    passed: bool
    broke: list[str]
    fixed: list[str]
    # The test of each check that both runs have, by its name in the later run.
    checks: Mapping[str, Regression]

    def __bool__(self) -> bool:
        """Return `passed`, so that `assert compare(before, after)` can fail."""
        return self.passed


def compare(before: Run | str | os.PathLike[str], after: Run | str | os.PathLike[str]) -> Comparison:
    """Return the verdict on `after`, with `before` as its baseline. Either may be a saved run's path."""
    baseline_rows, baseline_checks, _ = _read_run(before)
    rows, checks, skipped_count = _read_run(after)
    current = build_run_results(rows, checks, skipped_count)
    answers = {row.number: row.answer for row in rows}
    baseline = build_baseline_results(baseline_rows, baseline_checks, current, answers.__getitem__)
    verdict = decide_verdict(current, [baseline], build_policies(rows, checks))
    case_ids = {row.number: row.case.id for row in rows}
    broke, fixed, regressions = [], [], {}
    for name, check in verdict.checks.items():
        broke += [case_ids[row] for row in check.broke]
        fixed += [case_ids[row] for row in check.fixed]
        if baseline.find_check(name, current):
            p_value = 1.0 if check.p_value is None else check.p_value
            regressions[name] = Regression(check.status, len(check.broke), len(check.fixed), p_value)
    broke, fixed = list(dict.fromkeys(broke)), list(dict.fromkeys(fixed))
    return Comparison(verdict.status, verdict.alerts, verdict.passed, broke, fixed, regressions)


def _read_run(run: Run | str | os.PathLike[str]) -> tuple[Sequence[Row], Mapping[str, CheckGrades], int]:
    """Return the run's rows, its grades by check name, and the number of skipped rows."""
    if isinstance(run, Run):
        return run._rows, run._results, len(run._skipped)
    if not (path := Path(run)).is_file():
        raise InputError("library.no_file", path=path)
    saved = read_saved_run(path.name, path.read_bytes())
    return saved.rows, saved.checks, 0
