"""Convert a user's Python values to JSON, which the dataset and reply parsers take."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from evaluators.datasets.cells import DECODER


def to_json_text(value: object) -> str:
    return json.dumps(value, default=_to_serializable)


def to_json_value(value: object) -> Any:
    """Convert `value` to lists, dicts, strings and numbers. NaN becomes None."""
    return value if isinstance(value, str) else DECODER.decode(to_json_text(value))


def is_json_serializable(value: object) -> bool:
    try:
        to_json_text(value)
    except TypeError, ValueError:
        return False
    return True


def _to_serializable(value: Any) -> object:
    """Convert a non-JSON value, such as a NumPy array, a pandas missing value, a pydantic model or a date."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    for method in ("model_dump", "tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Mapping | set | frozenset):
        return dict(value) if isinstance(value, Mapping) else sorted(value, key=str)
    if not any("__str__" in vars(base_class) for base_class in type(value).__mro__[:-1]):
        raise TypeError(type(value).__name__)
    return str(value)
