"""Evaluators for JSON predictions. Invalid JSON is never repaired."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, NoReturn

from evaluators import limits
from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.scoring.base import build_distance_grade
from evaluators.scoring.registry import register
from evaluators.scoring.strings import compute_min_distance
from evaluators.scoring.timeouts import BlockingEvaluator, is_fast_schema
from evaluators.text import replace_surrogates, truncate_text
lazy from evaluators.scoring.json_schema.linting import SchemaLintError
lazy from evaluators.scoring.json_schema.schemas import SchemaValidator
lazy from evaluators.workers import call_with_timeout

_CODE_FENCE = re.compile(r"```(?:json\b|[a-z]+(?=[ \t]*\r?\n))?(.*)```", re.S | re.I)


def parse_json(text: str) -> Any:
    """Parse `text`, or else its one fenced code block. Two blocks fail, since the match spans both."""
    try:
        return parse_strict_json(text)
    except ValueError:
        if fenced := _CODE_FENCE.search(text):
            return parse_strict_json(fenced[1].strip(" \t\r\n"))
        raise


def parse_strict_json(text: str) -> Any:
    def reject_constant(constant: str) -> NoReturn:
        raise ValueError(translate("json.constant", constant=constant))

    try:
        value = json.loads(text, parse_constant=reject_constant)
        if text.count("[") + text.count("{") <= limits.MAX_JSON_DEPTH or not limits.is_too_deep(value):
            return value
    except RecursionError:
        pass
    raise limits.build_limit_error("depth", limits.MAX_JSON_DEPTH)


class JsonEvaluator(Evaluator):
    invalid_json_score: ClassVar[float] = False

    def grade(self, case: Case, answer: Answer) -> Grade:
        try:
            # Parse the reference first: an invalid one is a dataset error for any prediction.
            reference = self.parse_expected(case.reference or "") if "reference" in self.needs else None
            try:
                parsed = parse_json(answer.prediction or "")
            except InputError:
                raise
            except ValueError as error:
                return Grade(self.invalid_json_score, False, reasoning=translate("json.answer_invalid", cause=error))
            return self.compare(parsed, reference)
        except RecursionError:
            raise InputError("json.too_deep") from None

    def parse_expected(self, reference: str) -> Any:
        return _parse_reference(reference)

    def compare(self, answer: Any, reference: Any) -> Grade:
        raise NotImplementedError


def _parse_reference(reference: str) -> Any:
    try:
        return parse_json(reference)
    except ValueError as error:
        raise InputError("json.reference_invalid", cause=error) from None


@register("json_validity")
class JsonValidity(JsonEvaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("prediction",)
    invalid_json_score: ClassVar[float] = 0

    def compare(self, answer: Any, reference: Any) -> Grade:
        return Grade(1, True, translate("json.valid"), True)


@register("json_equality")
@dataclass(frozen=True, kw_only=True)
class JsonEquality(JsonEvaluator):
    # False ignores the order of a top-level array.
    ordered: bool = True

    def compare(self, answer: Any, reference: Any) -> Grade:
        if isinstance(answer, list) and isinstance(reference, list) and not self.ordered:
            is_equal = Counter(map(to_json_key, answer)) == Counter(map(to_json_key, reference))
        else:
            is_equal = to_json_key(answer) == to_json_key(reference)
        return Grade(is_equal, is_equal, translate("json.equal" if is_equal else "json.different"), True)


def to_json_key(value: Any) -> Hashable:
    """Return a key that is equal for equal JSON values. Python's own `==` would make true equal 1."""
    if isinstance(value, dict):
        return frozenset((key, to_json_key(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("array", *map(to_json_key, value))
    return (isinstance(value, bool), value)


@register("json_edit_distance")
@dataclass(frozen=True, kw_only=True)
class JsonEditDistance(JsonEvaluator, BlockingEvaluator):
    invalid_json_score: ClassVar[float] = 1.0

    ensure_ascii: bool = True
    threshold: float = 0.1

    def compare(self, answer: Any, reference: Any) -> Grade:
        serialize = partial(json.dumps, separators=(",", ":"), sort_keys=True, ensure_ascii=self.ensure_ascii)
        score = compute_min_distance("damerau_levenshtein", serialize(answer), (serialize(reference),))
        return build_distance_grade(score, self.threshold)


@register("json_schema_validation")
@dataclass(frozen=True, kw_only=True)
class JsonSchemaValidation(JsonEvaluator, BlockingEvaluator):
    """Validates against `schema`, or against the case's reference if `schema` is None."""

    main_option: ClassVar[str] = "schema"

    # False treats `format` as an annotation.
    formats: bool = True
    # As JSON text, or as a table in the settings.
    schema: str | dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self._load_schema_option(_parse_reference)

    def validate_options(self) -> None:
        self._load_schema_option(self.parse_expected)

    def _load_schema_option(self, load: Callable[[str], object]) -> None:
        """Call `load` with the option `schema`, if it is set, and attribute any error to that option."""
        try:
            if self._schema_text is not None:
                load(self._schema_text)
        except SchemaLintError:
            raise
        except InputError as error:
            # The message refers to a reference, so keep only the cause after its colon.
            cause = re.split("[:：] ?", str(error), maxsplit=1)[-1]
            raise InputError("schema.broken_option", cause=cause) from None

    def get_effective_option(self, option: str) -> object:
        if option == "schema" and self._schema_text is not None:
            return parse_json(self._schema_text)
        return super().get_effective_option(option)

    @cached_property
    def _schema_text(self) -> str | None:
        return json.dumps(self.schema) if isinstance(self.schema, dict) else self.schema

    def grade(self, case: Case, answer: Answer) -> Grade:
        schema, text = self._schema_text or case.reference or "", answer.prediction or ""
        if is_fast_schema(schema, text):
            return super().grade(case._replace(reference_json=schema), answer)
        return call_with_timeout("schema_time", _check_schema, schema, text, self.formats)

    def parse_expected(self, reference: str) -> Any:
        return _compile_schema(reference, self.formats)

    def compare(self, answer: Any, reference: Any) -> Grade:
        if violation := reference.find_violation(answer):
            return Grade(False, False, replace_surrogates(violation))
        if not reference.unchecked_formats:
            return Grade(True, True, translate("schema.satisfied"), True)
        key = "schema.unknown_formats" if self.formats else "schema.unchecked_formats"
        names = truncate_text(", ".join(reference.unchecked_formats), 200)
        return Grade(True, True, replace_surrogates(translate(key, names=names)))


def _check_schema(schema: str, answer: str, formats: bool) -> Grade:
    return JsonEvaluator.grade(JsonSchemaValidation(formats=formats), Case("", reference_json=schema), Answer(answer))


@lru_cache(maxsize=64)
def _compile_schema(reference: str, formats: bool) -> Any:
    return SchemaValidator(_parse_reference(reference), formats)
