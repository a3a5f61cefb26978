"""Parse checks, which are evaluators with options, from a `NAME:key=value,key=value` spec or the settings."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from evaluators.core.checks import Check
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.errors import InputError
from evaluators.models.config import ModelConfig
from evaluators.redaction import find_secret_name, load_secrets
from evaluators.scoring.literals import LiteralEvaluator, parse_literal_value
from evaluators.scoring.registry import build_evaluator, coerce_options, get_all_kinds, get_evaluator_kind

# The settings table of each named check: `kind`, the evaluator's options and the policy settings. A check that runs
# code also has the settings file's directory, under `CODE_DIRECTORY_KEY`.
NamedChecks = Mapping[str, Mapping[str, Any]]
CODE_DIRECTORY_KEY = "code_folder"

# A Python check's short form starts with its file path, with an optional drive, as in `checks.py:no_pii`.
_PYTHON_FILE = re.compile(r"\s*(?:[A-Za-z]:[\\/])?[^:]*\.py(?::|\s*$)")

# A comma starts another option only before `key=`, and never inside quotes.
_OPTION = re.compile(r'\s*(\w+)\s*=((?:"(?:\\.|[^"\\])*"|(?!,\s*\w+\s*=).)*),?', re.S)


def parse_options(text: str) -> dict[str, str]:
    options, offset = {}, 0
    while text[offset:].strip():
        if not (match := _OPTION.match(text, offset)):
            raise InputError("load.spec", text=text)
        options[match[1]] = match[2].strip()
        offset = match.end()
    return options


def parse_evaluator_name(spec: str) -> str:
    return "python" if _PYTHON_FILE.match(spec) else spec.partition(":")[0].strip().lower()


def parse_checks(
    specs: Sequence[str], named_checks: NamedChecks | None = None, code_directories: Mapping[str, str] | None = None
) -> dict[str, Check]:
    """Return the checks by name: the evaluator's or function's name, or the whole spec if that is not unique.

    `code_directories` has the directory of each spec that runs code and that the operator supplied.
    """
    named_checks, checks = named_checks or {}, []
    for spec in specs:
        name = spec.partition(":")[0].strip()
        if spec.strip() not in named_checks and name in named_checks and name not in get_all_kinds():
            raise InputError("load.named_options", name=name)
    for spec in dict.fromkeys(map(str.strip, specs)):
        table = named_checks.get(spec)
        checks.append(_parse_spec(spec, code_directories or {}) if table is None else _parse_named_check(spec, table))
    name_counts = Counter(check.name.lower() for check in checks)
    checks = [check if name_counts[check.name.lower()] == 1 else replace(check, name=check.spec) for check in checks]
    return {check.name: check for check in checks}


def is_code_evaluator(kind: str) -> bool:
    return kind in get_all_kinds() and get_evaluator_kind(kind).implementation.runs_code


def deduplicate_specs(specs: Sequence[str], named_checks: NamedChecks) -> list[str]:
    first_spec_by_key: dict[str, str] = {}
    for check in parse_checks(specs, named_checks).values():
        # An id omits the function's directory, but same-named files in two directories are distinct.
        key = check.id and check.id + os.path.normpath(check.options.get("function", ""))
        first_spec_by_key.setdefault(check.spec if check.spec in named_checks else key or check.spec, check.spec)
    return list(first_spec_by_key.values())


def load_checks(checks: Mapping[str, Check], config: ModelConfig, judge: str | None) -> dict[str, Evaluator]:
    load_secrets()
    for check in checks.values():
        if secret := find_secret_name(dict(check.options)):
            raise InputError("load.secret", kind=check.kind, variable=secret)
    return {
        name: build_evaluator(check.kind, check.options, config, judge, check.code_directory)
        for name, check in checks.items()
    }


def _parse_named_check(name: str, table: Mapping[str, Any]) -> Check:
    options = dict(table)
    kind = options.pop("kind")
    settings = {key: options.pop(key) for key in ("min_pass_rate", "alert", "strict") if key in options}
    code_directory = options.pop(CODE_DIRECTORY_KEY, None)
    return replace(_build_check(name, kind, options, name), code_directory=code_directory, **settings)


def _parse_spec(spec: str, code_directories: Mapping[str, str]) -> Check:
    kind = parse_evaluator_name(spec) if parse_evaluator_name(spec) in get_all_kinds() else spec
    text = spec if _PYTHON_FILE.match(spec) else spec.partition(":")[2]
    if kind != "python":
        return _build_check(kind, kind, _parse_spec_options(kind, text), spec)
    # A path has no `,key=` in it, so other options may follow a function that has no key.
    options = parse_options(text if _OPTION.match(text) or not text.strip() else f"function={text}")
    check = _build_check(options.get("function", "").rpartition(":")[2], kind, options, spec)
    return replace(check, code_directory=code_directories.get(spec))


def _parse_spec_options(kind: str, text: str) -> dict[str, Any]:
    """Parse the `text` after the evaluator's colon. A leading value without a key is the main option."""
    if kind not in get_all_kinds():
        return {}
    implementation = get_evaluator_kind(kind).implementation
    if implementation.main_option and text.strip() and not _OPTION.match(text):
        text = f"{implementation.main_option}={text}"
    options: dict[str, Any] = parse_options(text)
    is_literal = issubclass(implementation, LiteralEvaluator) and "value" in options
    return options | {"value": parse_literal_value(options["value"])} if is_literal else options


def _build_check(name: str, kind: str, options: Mapping[str, Any], spec: str) -> Check:
    if kind not in get_all_kinds():
        return Check(name, kind, options, "", (), spec)
    return Check(name, kind, options, *_compute_id_and_inputs(kind, json.dumps(options)), spec)


@lru_cache(maxsize=1024)
def _compute_id_and_inputs(name: str, options_json: str) -> tuple[str, tuple[InputField, ...]]:
    """Return the check's id and inputs. The id omits default options, so adding an option changes no id."""
    kind = get_evaluator_kind(name)
    evaluator, default = kind.implementation(**coerce_options(kind, json.loads(options_json))), kind.implementation()
    options = {key: evaluator.get_effective_option(key) for key in kind.options}
    changed_options = {key: value for key, value in options.items() if value != default.get_effective_option(key)}
    digest = hashlib.blake2b(json.dumps(changed_options, sort_keys=True).encode(), digest_size=6).hexdigest()
    return f"{name}-{digest}" if changed_options else name, evaluator.inputs
