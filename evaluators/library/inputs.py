"""Parse the `rows` and `checks` arguments of `evaluate`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

from evaluators.core.cases import Answer, Case
from evaluators.core.checks import Check
from evaluators.core.evaluator import Evaluator
from evaluators.datasets.reader import DatasetFile
from evaluators.errors import InputError
from evaluators.library.functions import FunctionCheck, FunctionInvoker
from evaluators.library.identity import compute_function_identity, get_function_name
from evaluators.library.json_conversion import to_json_text
from evaluators.models.config import ModelConfig
from evaluators.scoring.checks import (
    CODE_DIRECTORY_KEY,
    is_code_evaluator,
    load_checks,
    parse_checks,
    parse_evaluator_name,
)


class DataFrameLike(Protocol):
    """A protocol, so that pandas need not be installed."""

    def to_dict(self, *arguments: Any, **keywords: Any) -> Any: ...


RowsArgument = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrameLike
# A string in the syntax of -e, a function, or a table as in gradebot.toml.
CheckSpec = str | Callable[[Case, Answer], object] | Mapping[str, Any]
ChecksArgument = CheckSpec | Sequence[CheckSpec] | Mapping[str, CheckSpec]


def load_rows_argument(rows: RowsArgument, columns: Mapping[str, str] | None) -> DatasetFile:
    if isinstance(rows, str | os.PathLike):
        if not (path := Path(rows)).is_file():
            raise InputError("library.no_file", path=path)
        return DatasetFile(path.name, path, columns)
    if isinstance(rows, Mapping) or not (hasattr(rows, "to_dict") or isinstance(rows, Iterable)):
        raise InputError("library.not_rows", kind=type(rows).__name__)
    if hasattr(rows, "iloc") and hasattr(rows, "to_dict"):
        rows = _restore_integers(rows.to_dict("records"))
    records = list(cast(Iterable[object], rows))
    if not records:
        raise InputError("library.no_rows")
    try:
        return DatasetFile("rows.json", to_json_text(records).encode(), columns)
    except TypeError as error:
        raise InputError("library.not_plain", kind=error) from None


def load_checks_argument(
    specs: ChecksArgument, config: ModelConfig, judge: str | None, executor: ThreadPoolExecutor
) -> tuple[dict[str, Check], dict[str, Evaluator]]:
    """Return the checks and their evaluators, by name. If `specs` is a dict of checks, its keys are the names."""
    named_specs: list[tuple[str | None, Any]]
    if isinstance(specs, Mapping) and "kind" not in specs:
        named_specs = list(specs.items())
    else:
        named_specs = [(None, spec) for spec in (specs if isinstance(specs, list | tuple) else [specs])]
    text_specs = [spec.strip() for name, spec in named_specs if isinstance(spec, str) and not name]
    # Text specs are parsed together, because two of one kind are named by their full text.
    checks_by_spec = {check.spec: check for check in _parse_text_specs(text_specs).values()}
    checks: dict[str, Check] = {}
    evaluators: dict[str, Evaluator] = {}
    for name, spec in named_specs:
        check = checks_by_spec[spec.strip()] if isinstance(spec, str) and not name else _parse_check(spec, name)
        if check.name in checks:
            raise InputError("library.same_name", name=check.name)
        checks[check.name] = check
        if callable(spec):
            evaluators[check.name] = FunctionCheck(invoker=FunctionInvoker(spec, executor, ("case", "answer")))
        else:
            evaluators |= load_checks({check.name: check}, config, judge)
    if not checks:
        raise InputError("library.no_checks")
    return checks, evaluators


def _restore_integers(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert 42.0 to 42. One blank cell or one fraction makes pandas store a whole column as floats."""
    return [
        {key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in record.items()}
        for record in records
    ]


def _parse_check(spec: object, name: str | None) -> Check:
    if isinstance(spec, str):
        (check,) = _parse_text_specs([spec.strip()]).values()
        return replace(check, name=name or check.name)
    if callable(spec):
        name = name or get_function_name(spec)
        table = {"kind": "python", "function": compute_function_identity(spec)[0]}
    elif isinstance(spec, Mapping) and isinstance(spec.get("kind"), str):
        name, table = name or spec["kind"], {**spec, CODE_DIRECTORY_KEY: str(Path.cwd())}
    else:
        raise InputError("library.not_a_check", kind=type(spec).__name__)
    return parse_checks([name], {name: table})[name]


def _parse_text_specs(specs: Sequence[str]) -> dict[str, Check]:
    code_directories = {spec: str(Path.cwd()) for spec in specs if is_code_evaluator(parse_evaluator_name(spec))}
    return parse_checks(specs, None, code_directories)
