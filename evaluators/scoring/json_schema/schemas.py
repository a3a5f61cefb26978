"""Validate JSON against a JSON Schema, with JavaScript's patterns, decimal multiples and optional checks of formats."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from itertools import product
from typing import Any

import regex
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from evaluators.catalogue import translate
from evaluators.errors import InputError
from evaluators.scoring.json_schema.keywords import SUBSCHEMA_MAP_KEYWORDS, unwrap_schema
from evaluators.scoring.json_schema.linting import lint_schema
from evaluators.scoring.json_schema.patterns import compile_translated_pattern, translate_ecma_pattern
from evaluators.text import truncate_text

# jsonschema checks a format only if its optional package is installed. A fixed list keeps grades the same on every
# machine.
FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uri-reference", "uuid")

# An RFC 5321 mailbox: a dot-string or quoted string, then a domain or an address literal.
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]++"
_DOMAIN_LABEL = r"[A-Za-z0-9]++(?:-++[A-Za-z0-9]++)*+"
_EMAIL = re.compile(
    rf'(?:{_ATOM}(?:\.{_ATOM})*+|"(?:[ !#-\[\]-~]|\\[ -~])*+")'
    rf"@(?:{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})*+|\[(?:[0-9.]++|IPv6:[0-9A-Fa-f:.]++)\])"
)
# The keywords whose values are data.
_DATA_KEYWORDS = ("const", "default", "enum", "examples")

_Errors = Iterator[ValidationError]


class SchemaValidator:
    """The constructor raises `InputError` for an invalid or unsupported `schema`."""

    def __init__(self, schema: Any, checks_formats: bool) -> None:
        schema = unwrap_schema(schema)
        draft, subschemas = lint_schema(schema, _build_pattern_checker())
        # A $ref to a root that names its draft would switch back to jsonschema's own keywords.
        root = {key: value for key, value in schema.items() if key != "$schema"} if isinstance(schema, dict) else schema
        try:
            root = _translate_pattern_keys(root)
        except regex.error as error:
            raise InputError("schema.broken", cause=error) from None
        checker = _build_format_checker() if checks_formats else None
        # Without an empty registry, jsonschema would fetch any URL or file that a $ref names.
        self._validator = _extend_draft(draft)(root, registry=Registry(), format_checker=checker)
        formats = {subschema["format"] for subschema in subschemas if isinstance(subschema.get("format"), str)}
        self.unchecked_formats = sorted(formats - set(FORMATS if checks_formats else ()))

    def find_violation(self, instance: Any) -> str | None:
        """Return the path and cause of the most relevant validation error, or None if `instance` is valid."""
        try:
            error = best_match(self._validator.iter_errors(instance))
        except Unresolvable as unresolvable:
            raise InputError("schema.reference", ref=unresolvable.ref) from None
        except (re.error, regex.error, OverflowError) as pattern_error:
            raise InputError("schema.broken", cause=pattern_error) from None
        if error is None:
            return None
        cause = truncate_text(error.message, 500)
        return translate("schema.violated", path=error.json_path, rule=error.validator or "false", cause=cause)


class _PatternProperties(dict[str, Any]):
    """A `patternProperties` with translated keys, in which a `$ref` can still look up the original pattern."""

    def __missing__(self, original_pattern: str) -> Any:
        return dict(self)[translate_ecma_pattern(original_pattern)]


def _translate_pattern_keys(schema: Any) -> Any:
    """Translate the keys of each `patternProperties`, which jsonschema's `unevaluatedProperties` gives to `re`."""
    if isinstance(schema, list):
        return list(map(_translate_pattern_keys, schema))
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in SUBSCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            copy[keyword] = {name: _translate_pattern_keys(subschema) for name, subschema in value.items()}
            if keyword == "patternProperties":
                patterns = map(translate_ecma_pattern, value)
                copy[keyword] = _PatternProperties(zip(patterns, copy[keyword].values(), strict=True))
        elif keyword not in _DATA_KEYWORDS:
            copy[keyword] = _translate_pattern_keys(value)
    return copy


def _search_pattern(translated_pattern: str, text: str) -> bool:
    return bool(compile_translated_pattern(translated_pattern).search(text))


def _is_multiple(number: float, step: float) -> bool:
    """Divide as decimals, since in binary floating point 19.99 is not a multiple of 0.01."""
    return math.inf not in (abs(number), step) and Fraction(str(number)) % Fraction(str(step)) == 0


def _build_bound_validator(is_satisfied: Callable[[float, float], bool]) -> Callable[..., Iterator[ValidationError]]:
    """Return the validator function for one of `PYDANTIC_KEYWORDS`."""

    def validate_bound(validator: Any, bound: Any, instance: Any, schema: Any) -> _Errors:
        are_numbers = validator.is_type(instance, "number") and validator.is_type(bound, "number")
        if are_numbers and not is_satisfied(instance, bound):
            yield ValidationError(f"{instance!r} does not satisfy the bound {bound!r}")

    return validate_bound


@cache
def _extend_draft(draft: Any) -> Any:
    """Return `draft` with `_search_pattern` in each pattern keyword, decimal multiples and pydantic's bounds."""

    def validate_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> _Errors:
        if isinstance(instance, str) and not _search_pattern(translate_ecma_pattern(pattern), instance):
            yield ValidationError(f"{instance!r} does not match {pattern!r}")

    def validate_pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> _Errors:
        if isinstance(instance, dict):
            for pattern, key in product(patterns, instance):
                if _search_pattern(pattern, key):
                    yield from validator.descend(instance[key], patterns[pattern], path=key, schema_path=pattern)

    def validate_additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> _Errors:
        if isinstance(instance, dict) and (patterns := schema.get("patternProperties")):
            extra_keys = (key for key in instance if not any(_search_pattern(pattern, key) for pattern in patterns))
            instance, schema = {key: instance[key] for key in extra_keys}, {"properties": schema.get("properties", {})}
        yield from draft.VALIDATORS["additionalProperties"](validator, allowed, instance, schema)

    def validate_multiple_of(validator: Any, step: Any, instance: Any, schema: Any) -> _Errors:
        if validator.is_type(instance, "number") and not _is_multiple(instance, step):
            yield ValidationError(f"{instance!r} is not a multiple of {step}")

    keywords = {
        **{name: _build_bound_validator(getattr(operator, name)) for name in ("ge", "gt", "le", "lt")},
        "multiple_of": _build_bound_validator(lambda number, step: step > 0 and _is_multiple(number, step)),
        "multipleOf": validate_multiple_of,
        "pattern": validate_pattern,
        "patternProperties": validate_pattern_properties,
        "additionalProperties": validate_additional_properties,
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


@cache
def _build_pattern_checker() -> FormatChecker:
    def validate_regex(pattern: object) -> bool:
        if isinstance(pattern, str):
            _search_pattern(translate_ecma_pattern(pattern), "")
        return True

    checker = FormatChecker(())
    checker.checks("regex", raises=(regex.error, OverflowError))(validate_regex)
    return checker


@cache
def _build_format_checker() -> FormatChecker:
    checker = FormatChecker(())
    checker.checkers = {name: Draft202012Validator.FORMAT_CHECKER.checkers[name] for name in FORMATS}
    # jsonschema accepts any string that contains @ as an email address.
    checker.checks("email")(lambda text: not isinstance(text, str) or bool(_EMAIL.fullmatch(text)))
    return checker
