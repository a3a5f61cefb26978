"""Apply a function to every text in a span, a row or a tool's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from evaluators.catalogue import Notice

# These fields contain Gradebot's own constants, which a broad pattern must not change.
_STRUCTURAL_FIELDS = ("kind", "role")
# In {"name": "password", "value": "…"}, as a tool that fills in forms takes, one member names the other.
_NAME_KEYS = ("name", "key", "field", "label", "selector", "element")
_VALUE_KEYS = ("value", "text")


def map_texts(record: Any, transform: Callable[[str, str], str], field_name: str = "") -> Any:
    """Return a copy in which each text and whole number is `transform(text, field_name)`. Numbers keep their type."""
    if isinstance(record, str):
        return transform(record, field_name)
    if isinstance(record, int | float) and not isinstance(record, bool) and record.is_integer():
        digits = str(int(record))
        if (transformed := transform(digits, field_name)) == digits:
            return record
        return type(record)(transformed) if transformed.lstrip("-").isdigit() else transformed
    if isinstance(record, tuple) and hasattr(record, "_make"):
        # A record's own numbers, such as a row's number, can equal a fragment of a value.
        return record._make(
            member if isinstance(member, int | float) else map_texts(member, transform, field_name) for member in record
        )
    if isinstance(record, tuple | list):
        return type(record)(map_texts(member, transform, field_name) for member in record)
    if isinstance(record, Mapping):
        sibling_name = next((record[key] for key in _NAME_KEYS if isinstance(record.get(key), str)), field_name)
        return {
            map_texts(key, transform): map_texts(member, transform, sibling_name if key in _VALUE_KEYS else str(key))
            for key, member in record.items()
        }
    if isinstance(record, Notice):
        texts = {name: value for name, value in record.parameters.items() if not isinstance(value, int | float)}
        return Notice(
            record.code, **record.parameters | {name: map_texts(text, transform) for name, text in texts.items()}
        )
    if is_dataclass(record) and not isinstance(record, type):
        # A record's own numbers are times and counts, which can look like a card's number.
        changes = {
            key: map_texts(member, transform)
            for key, member in vars(record).items()
            if member and key not in _STRUCTURAL_FIELDS and not isinstance(member, int | float)
        }
        return replace(record, **changes)
    return record
