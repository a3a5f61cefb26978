"""Convert between promptfoo's assertion format and `Assertion`."""

import json
import math
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from evaluators.core.assertions import GROUP_TYPE, Assertion
from evaluators.datasets.cells import as_stripped_text, as_text
from evaluators.datasets.promptfoo.shorthand import LIST_TYPES, parse_shorthand, split_items
from evaluators.datasets.promptfoo.templates import TemplateRenderError, is_external_reference, is_template_free
from evaluators.errors import InputError
from evaluators.text import replace_surrogates
lazy from evaluators.datasets.yaml_records import parse_yaml_documents

RenderTemplate = Callable[[str], str]

# Each of these changes what is graded, or how.
_UNSUPPORTED_KEYS = ("transform", "contextTransform", "rubricPrompt")
_SUPPORTED_KEYS = {"type", "value", "threshold", "weight", "metric", "assert", "provider", "config"}
# The keys that `serialize_promptfoo_assertion` adds.
_SUPPORTED_KEYS |= {"obstacle", "literal"}
_CODE_TYPES = ("javascript", "python", "ruby")


def parse_promptfoo_assertion(definition: object, render: RenderTemplate) -> Assertion:
    """Parse an object or a shorthand string. An unsupported assertion is returned with its `obstacle` set."""
    fields = parse_shorthand(definition.strip()) if isinstance(definition, str) else definition
    if not isinstance(fields, Mapping) or not isinstance(fields.get("type"), str):
        reason = "file" if is_external_reference(definition) else "unreadable"
        return Assertion("assert", as_text(definition), obstacle=reason)
    kind, value = replace_surrogates(fields["type"]), fields.get("value")
    if value is not None:
        value = replace_surrogates(value) if isinstance(value, str) else json.loads(as_text(value) or "")
    obstacle = as_text(fields.get("obstacle"))
    if not obstacle and not _SUPPORTED_KEYS.issuperset(fields):
        keys = (key for key in (*_UNSUPPORTED_KEYS, *fields) if key not in _SUPPORTED_KEYS)
        obstacle = next((replace_surrogates(key) for key in keys if fields.get(key) is not None), None)
    try:
        threshold = parse_non_negative_number(fields.get("threshold"))
        weight = parse_non_negative_number(fields.get("weight"))
    except ValueError:
        threshold, weight, obstacle = None, None, "unreadable"
    members: tuple[Assertion, ...] = ()
    if kind == GROUP_TYPE and isinstance(member_definitions := fields.get("assert"), list):
        members = tuple(parse_promptfoo_assertion(member, render) for member in member_definitions)
    if not obstacle and not fields.get("literal") and kind.removeprefix("not-") not in _CODE_TYPES:
        try:
            value = _parse_typed_value(kind.removeprefix("not-"), _render_value(value, render))
        except TemplateRenderError as error:
            obstacle = error.obstacle
    metric = as_text(fields.get("metric"))
    return Assertion(kind, value, threshold, 1 if weight is None else weight, metric, obstacle, members)


def serialize_promptfoo_assertion(assertion: Assertion) -> dict[str, Any]:
    """Return fields that `parse_promptfoo_assertion` parses to `assertion`, without rendering its value again."""
    fields = assertion.as_json()
    if assertion.members:
        fields["assert"] = list(map(serialize_promptfoo_assertion, assertion.members))
    return fields if assertion.obstacle or is_template_free(assertion.value) else fields | {"literal": True}


def parse_non_negative_number(cell: object) -> float | None:
    """Parse a threshold or weight, or None if blank. Raises `ValueError` unless it is finite and non-negative."""
    if cell is None or not (text := as_stripped_text(cell)):
        return None
    if not 0 <= (value := float(unicodedata.normalize("NFKC", text))) < math.inf:
        raise ValueError(text)
    return value


def _render_value(value: Any, render: RenderTemplate) -> Any:
    if isinstance(value, list):
        return [render(item) if isinstance(item, str) else item for item in value]
    return render(value) if isinstance(value, str) else value


def _parse_typed_value(kind: str, value: Any) -> Any:
    """Parse a string as a list or schema, if `kind` takes one. An invalid string is returned unchanged."""
    if not isinstance(value, str):
        return value
    if kind in LIST_TYPES:
        return split_items(value) or value
    if kind in ("is-json", "contains-json") and value.strip():
        try:
            documents, _ = parse_yaml_documents(kind, value)
        except InputError:
            return value
        is_schema = len(documents) == 1 and isinstance(documents[0], dict)
        return json.loads(as_text(documents[0]) or "") if is_schema else value
    return value
