"""Evaluate the assertions that need no model, with promptfoo's semantics for each type."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from evaluators.catalogue import Notice, translate
from evaluators.core.assertions import INCLUDES_TYPE, Assertion
from evaluators.core.cases import Answer
from evaluators.core.phrases import find_exact_phrases, find_phrase_variants, split_phrases
from evaluators.datasets.promptfoo.templates import format_scalar
from evaluators.errors import InputError
from evaluators.scoring.budgets import grade_against_limit
from evaluators.scoring.structured import parse_strict_json, to_json_key
from evaluators.scoring.timeouts import MAX_INLINE_STEPS, is_fast_pattern, is_fast_schema
from evaluators.text import replace_surrogates
lazy from evaluators.scoring.json_schema.flagless import search_flagless_pattern, to_utf16_code_units
lazy from evaluators.scoring.json_schema.schemas import SchemaValidator
lazy from evaluators.workers import call_with_timeout

# The assertion types with unbounded running time, and the message key for each one's timeout.
TIMEOUT_KEYS_BY_KIND = {
    "regex": "pattern_time",
    "is-json": "schema_time",
    "contains-json": "schema_time",
    "levenshtein": "distance_time",
}
# A row with more unbounded assertions than this sends all of them to a worker.
_MAX_INLINE_ASSERTIONS = 10
_WORD = re.compile("[^\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]+")
_OBJECT_START = re.compile(r'\{\s*["}]')


class AssertionResult(NamedTuple):
    """Whether an assertion holds, or None if undecided. `detail` is the measurement, or why it is undecided."""

    holds: bool | None
    detail: str = ""
    # From 0 to 1, for a type with a non-binary result.
    score: float | None = None


_TRUE_RESULT, _FALSE_RESULT = AssertionResult(True), AssertionResult(False)


def evaluate_assertions(assertions: Sequence[Assertion], answer: Answer) -> list[AssertionResult]:
    """Return each assertion's result before negation. The slow assertions share one timeout."""
    unbounded = ((index, entry) for index, entry in enumerate(assertions) if entry.kind in TIMEOUT_KEYS_BY_KIND)
    slow_assertions = {index: entry for index, entry in unbounded if not entry.obstacle}
    if len(slow_assertions) <= _MAX_INLINE_ASSERTIONS:
        text = answer.prediction or ""
        slow_assertions = {index: entry for index, entry in slow_assertions.items() if not _is_fast(entry, text)}
    if not (batch := list(slow_assertions.values())):
        return _evaluate_inline(assertions, answer)
    try:
        timeout_key = TIMEOUT_KEYS_BY_KIND[batch[0].kind]
        slow_results = call_with_timeout(timeout_key, _evaluate_inline, batch, Answer(answer.prediction))
    except InputError as error:
        slow_results = [AssertionResult(None, str(error))] * len(batch)
    results = dict(zip(slow_assertions, slow_results, strict=True))
    return [results.get(index) or _evaluate_assertion(assertion, answer) for index, assertion in enumerate(assertions)]


def explain_undecidable(assertion: Assertion) -> str | None:
    """Return why no rule can evaluate `assertion` for any answer, or None if one can."""
    if assertion.kind in ("javascript", "python", "ruby"):
        return translate("assertions.code")
    if assertion.obstacle in ("file", "template", "variable", "unreadable"):
        return translate(f"assertions.{assertion.obstacle}")
    if assertion.obstacle:
        return translate("assertions.setting", name=assertion.obstacle)
    if assertion.kind in ("is-json", "contains-json") and assertion.value and isinstance(assertion.value, dict):
        try:
            _compile_schema(json.dumps(assertion.value))
        except InputError as error:
            return replace_surrogates(str(error))
        except RecursionError:
            return translate("json.too_deep")
    return None if assertion.kind in _RULES else translate("assertions.type", name=assertion.kind)


def _evaluate_inline(assertions: Sequence[Assertion], answer: Answer) -> list[AssertionResult]:
    return [_evaluate_assertion(assertion, answer) for assertion in assertions]


def _evaluate_assertion(assertion: Assertion, answer: Answer) -> AssertionResult:
    if assertion.obstacle or not (rule := _RULES.get(assertion.kind)):
        return AssertionResult(None, explain_undecidable(assertion) or "")
    try:
        outcome = rule(assertion, answer.prediction or "", answer)
    except InputError as error:
        return AssertionResult(None, replace_surrogates(str(error)))
    except RecursionError:
        return AssertionResult(None, translate("json.too_deep"))
    return _TRUE_RESULT if outcome is True else _FALSE_RESULT if outcome is False else outcome


def _is_fast(assertion: Assertion, text: str) -> bool:
    value = assertion.value
    if assertion.kind == "regex":
        return not isinstance(value, str) or is_fast_pattern(value, text, 0, True)
    if assertion.kind == "levenshtein":
        return len(str(value)) * len(text) <= MAX_INLINE_STEPS
    if assertion.kind == "contains-json" and text.count("{") * len(text) > MAX_INLINE_STEPS:
        return False
    return not value or is_fast_schema(json.dumps(value), text)


def _require_text(value: object) -> str:
    if not (text := format_scalar(value)):
        raise InputError("assertions.malformed")
    return text


def _format_texts(key: str, texts: Sequence[str]) -> str:
    return translate(key, texts=json.dumps(texts, ensure_ascii=False))


def _check_contains_list(assertion: Assertion, text: str, _: Answer) -> bool | AssertionResult:
    if not isinstance(assertion.value, list) or not assertion.value:
        raise InputError("assertions.malformed")
    fold: Callable[[str], str] = str.lower if assertion.kind.startswith("i") else str
    folded_text = fold(text)
    absent = [substring for substring in map(_require_text, assertion.value) if fold(substring) not in folded_text]
    if assertion.kind.endswith("-any"):
        return len(absent) < len(assertion.value)
    return not absent or AssertionResult(False, _format_texts("assertions.absent", absent))


def _check_phrases(assertion: Assertion, text: str, _: Answer) -> bool | AssertionResult:
    """Look for every phrase of a requirement, or any phrase of a prohibition.

    Only a prohibition ignores case. A requirement that did would pass "contact us" for "US".
    """
    value = assertion.value
    phrases = list(map(_require_text, value)) if isinstance(value, list) else split_phrases(_require_text(value))
    if not phrases:
        raise InputError("assertions.malformed")
    if assertion.type != assertion.kind:
        present = find_phrase_variants(phrases, text)
        return bool(present) and AssertionResult(True, _format_texts("assertions.present", present))
    present = find_exact_phrases(phrases, text)
    absent = [phrase for phrase in phrases if phrase not in present]
    return not absent or AssertionResult(False, _format_texts("assertions.absent", absent))


def _check_equals(assertion: Assertion, text: str, _: Answer) -> bool:
    if assertion.value is None:
        raise InputError("assertions.malformed")
    if not isinstance(assertion.value, dict | list):
        return format_scalar(assertion.value) == text
    return any(to_json_key(parsed) == to_json_key(assertion.value) for parsed in _try_parse_json(text))


def _check_levenshtein(assertion: Assertion, text: str, _: Answer) -> AssertionResult:
    if (value := format_scalar(assertion.value)) is None:
        raise InputError("assertions.malformed")
    edit_count = Levenshtein.distance(to_utf16_code_units(text), to_utf16_code_units(value))
    max_edit_count = 5 if assertion.threshold is None else assertion.threshold
    return AssertionResult(edit_count <= max_edit_count, translate("assertions.edits", number=edit_count))


def _check_word_count(assertion: Assertion, text: str, _: Answer) -> AssertionResult:
    bounds = assertion.value if isinstance(assertion.value, dict) else {"min": assertion.value, "max": assertion.value}
    try:
        min_count, max_count = float(bounds.get("min", 0)), float(bounds.get("max", "inf"))
    except TypeError, ValueError, OverflowError:
        raise InputError("assertions.malformed") from None
    if not (min_count <= max_count and bounds.keys() & {"min", "max"}):
        raise InputError("assertions.malformed")
    word_count = len(_WORD.findall(text))
    return AssertionResult(min_count <= word_count <= max_count, translate("assertions.words", number=word_count))


def _check_budget(assertion: Assertion, _: str, answer: Answer) -> AssertionResult:
    if assertion.threshold is None:
        raise InputError("assertions.malformed")
    kind = assertion.kind
    # A latency's threshold is in milliseconds.
    used, limit = (answer.cost, assertion.threshold) if kind == "cost" else (answer.seconds, assertion.threshold / 1000)
    if used is None:
        raise InputError("result.lacks", field=Notice("input.cost" if kind == "cost" else "input.seconds"))
    grade = grade_against_limit(kind, used, limit)
    return AssertionResult(grade.passed, grade.reasoning or "")


def _check_json(assertion: Assertion, text: str, _: Answer) -> bool | AssertionResult:
    if assertion.value and not isinstance(assertion.value, dict):
        raise InputError("assertions.malformed")
    schema = _compile_schema(json.dumps(assertion.value)) if assertion.value else None
    violation = ""
    for parsed in _try_parse_json(text) if assertion.kind == "is-json" else _iterate_json_objects(text):
        if not schema:
            return True
        if not (violation := schema.find_violation(parsed)):
            if schema.unchecked_formats:
                raise InputError("assertions.formats", names=", ".join(schema.unchecked_formats[:10]))
            return True
    return AssertionResult(False, replace_surrogates(violation))


def _try_parse_json(text: str) -> list[Any]:
    """Return a list of the one JSON value that `text` encodes, or an empty list if it is invalid."""
    try:
        return [parse_strict_json(text)]
    except InputError:
        raise
    except ValueError:
        return []


def _iterate_json_objects(text: str) -> Iterator[Any]:
    decoder, offset = json.JSONDecoder(), 0
    while start := _OBJECT_START.search(text, offset):
        offset = start.start() + 1
        with suppress(ValueError):
            _, offset = decoder.raw_decode(text, start.start())
            yield from _try_parse_json(text[start.start() : offset])


@lru_cache(maxsize=64)
def _compile_schema(text: str) -> Any:
    return SchemaValidator(json.loads(text), checks_formats=True)


_RULES: dict[str, Callable[[Assertion, str, Answer], bool | AssertionResult]] = {
    "equals": _check_equals,
    "contains": lambda assertion, text, _: _require_text(assertion.value) in text,
    "icontains": lambda assertion, text, _: _require_text(assertion.value).lower() in text.lower(),
    **dict.fromkeys(("contains-any", "contains-all", "icontains-any", "icontains-all"), _check_contains_list),
    INCLUDES_TYPE: _check_phrases,
    "starts-with": lambda assertion, text, _: text.startswith(_require_text(assertion.value)),
    "regex": lambda assertion, text, _: search_flagless_pattern(_require_text(assertion.value), text),
    **dict.fromkeys(("is-json", "contains-json"), _check_json),
    "levenshtein": _check_levenshtein,
    "word-count": _check_word_count,
    **dict.fromkeys(("latency", "cost"), _check_budget),
}
