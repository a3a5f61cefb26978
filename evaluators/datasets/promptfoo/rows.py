"""Flatten promptfoo's tests into rows, under the column names that its CSV files use."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, TypeGuard

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.cells import as_text
from evaluators.datasets.promptfoo.templates import is_external_reference
from evaluators.errors import InputError

# A column with this prefix only records that a test had a setting which Gradebot does not use.
UNUSED_PREFIX = "__unused:"
# This column marks rows whose other columns were variables, so that one named `rubric` is no assertion.
VARIABLES_MARKER = "__vars"

_COLUMN_KEYS = ("description", "threshold", "providerOutput")
_UNUSED_KEYS = ("provider", "providers", "prompts")
_KNOWN_KEYS = {"vars", "assert", "metadata", "options", "assertScoringFunction", *_COLUMN_KEYS, *_UNUSED_KEYS}
# These are code that changes what is graded, so a test that has one cannot be graded without it.
_CODE_KEYS = ("transform", "postprocess", "transformVars", "assertScoringFunction")
_SUPPORTED_OPTIONS = {"prefix", "suffix", "disableDefaultAsserts", "disableVarExpansion", *_CODE_KEYS}


def is_promptfoo_test(entry: object) -> TypeGuard[dict[str, Any]]:
    """Return whether an object is one of promptfoo's tests, and not a row that has a column of the same name."""
    if not isinstance(entry, dict) or ("vars" not in entry and "assert" not in entry):
        return False
    return entry.keys() <= _KNOWN_KEYS or ("vars" in entry and "assert" in entry)


def is_promptfoo_config(document: object) -> bool:
    """Return whether an object holds promptfoo's tests under `tests`."""
    if not isinstance(document, dict) or not isinstance(tests := document.get("tests"), list | str):
        return False
    return "defaultTest" in document or "providers" in document or any(map(is_promptfoo_test, as_list(tests)))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def flatten_config(config: Mapping[str, Any]) -> tuple[list[object], list[Notice]]:
    """Return the rows of the tests in `config`, and notes on ignored settings."""
    tests = as_list(config.get("tests"))
    external_paths = [test for test in tests if isinstance(test, str)]
    notes = [Notice("promptfoo.tests_elsewhere", name=name) for name in external_paths[:10]]
    if external_paths and len(external_paths) == len(tests):
        raise InputError(Notice.join(notes))
    if unused := [key for key in ("prompts", "providers", "targets", "scenarios", "extensions") if config.get(key)]:
        notes.append(Notice("promptfoo.only_tests", names=", ".join(unused)))
    flatten = PromptfooFlattener(config).flatten_test
    return [row for test in tests for row in (flatten(test) if isinstance(test, dict) else [test])], notes


class PromptfooFlattener:
    """Flattens one file's tests, and raises if defaults and list variables expand it beyond the limits."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self._config = config or {}
        default = self._config.get("defaultTest") or {}
        # Defaults that are in another file may hold assertions, so no row can pass without them.
        self._default = default if isinstance(default, dict) else {"assert": [default]}
        self._row_count = self._expanded_size = 0

    def flatten_test(self, test: Mapping[str, Any]) -> Iterator[dict[str, object]]:
        """Yield the test's row, or one for each combination if some of its variables are lists of texts."""
        variables, options = self._merge_defaults(test, "vars"), self._merge_defaults(test, "options")
        columns = self._build_columns(test, options)
        should_expand = not options.get("disableVarExpansion")
        choices = [
            value if should_expand and isinstance(value, list) and value and isinstance(value[0], str) else [value]
            for value in variables.values()
        ]
        combination_count = math.prod(map(len, choices))
        self._row_count += combination_count
        limits.check_table_size(self._row_count, 1)
        if combination_count > 1 or self._config:
            self._expanded_size += combination_count * len(as_text([columns, variables]) or "")
            if self._expanded_size > limits.MAX_EXPANDED_YAML_BYTES:
                raise limits.build_limit_error("unpacked", limits.MAX_EXPANDED_YAML_BYTES // limits.MB)
        columns |= {VARIABLES_MARKER: True} if variables else {}
        columns = {key: cell for key, cell in columns.items() if key not in variables or key == "assert"}
        for values in product(*choices):
            yield {"assert": None} | dict(zip(variables, values, strict=True)) | columns

    def _merge_defaults(self, test: Mapping[str, Any], key: str) -> dict[str, Any]:
        parts = (self._default.get(key), test.get(key))
        return {name: value for part in parts if isinstance(part, dict) for name, value in part.items()}

    def _build_columns(self, test: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, object]:
        settings = {**self._default, **test}
        defaults = [] if options.get("disableDefaultAsserts") else as_list(self._default.get("assert"))
        assertions = [self._resolve_ref(assertion) for assertion in (*defaults, *as_list(test.get("assert")))]
        columns: dict[str, object] = {key: value for key, value in test.items() if key not in _KNOWN_KEYS}
        columns["assert"] = assertions or None
        columns |= {f"__{key}": settings[key] for key in _COLUMN_KEYS if key in settings}
        columns |= {f"__{key}": options[key] for key in ("prefix", "suffix") if key in options}
        columns |= {f"__metadata:{key}": value for key, value in self._merge_defaults(test, "metadata").items()}
        unused = [key for key in _UNUSED_KEYS if key in settings]
        unused += [f"options.{key}" for key in options if key not in _SUPPORTED_OPTIONS]
        columns |= {UNUSED_PREFIX + key: True for key in unused}
        if any(map(is_external_reference, as_list(self._default.get("vars")) + as_list(test.get("vars")))):
            columns["__obstacle"] = "file"
        elif code := next((key for key in _CODE_KEYS if options.get(key) or settings.get(key)), None):
            columns["__obstacle"] = code
        return columns

    def _resolve_ref(self, assertion: object) -> object:
        """Return the assertion that a `$ref` points to in the same file, or else the assertion as it is."""
        pointer = assertion.get("$ref") if isinstance(assertion, dict) else None
        if not isinstance(pointer, str) or not pointer.startswith("#/"):
            return assertion
        target: object = self._config
        for key in pointer.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        return target or assertion
