"""The default checks of a run that specifies none."""

from collections.abc import Iterable

from evaluators.core.cases import Row
from evaluators.datasets.names import Role
from evaluators.datasets.reader import DatasetFile
from evaluators.scoring.assertions import ASSERTIONS
from evaluators.scoring.tool_calls import TOOL_CALLS

DEFAULT_EVALUATORS = ("qa",)


def get_default_checks_for_file(file: DatasetFile, has_calls: bool) -> list[str]:
    if {"label", "context"} <= file.columns.keys() and "reference" not in file.columns:
        return ["context_qa", *([ASSERTIONS] if Role.ASSERTIONS in file.columns else [])]
    if not file.columns.keys() & {Role.ASSERTIONS, Role.EXPECTED_TOOLS}:
        return list(DEFAULT_EVALUATORS)
    specs = get_default_checks_for_rows(file.rows, has_calls)
    if Role.QUESTION in file.columns:
        return specs
    return [name for name in specs if name not in DEFAULT_EVALUATORS] or specs


def get_default_checks_for_rows(rows: Iterable[Row], has_calls: bool) -> list[str]:
    """Return a check for each kind of expectation in `rows`. Tool calls are checked only if `has_calls`."""
    row_checks = [ASSERTIONS] if any(row.case.assertions for row in rows) else []
    row_checks += [TOOL_CALLS] if has_calls and any(row.case.expected_tools is not None for row in rows) else []
    needs_defaults = not row_checks or any(row.case.references or row.case.should_decline for row in rows)
    return [*(DEFAULT_EVALUATORS if needs_defaults else ()), *row_checks]
