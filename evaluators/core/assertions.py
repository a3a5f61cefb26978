"""Per-case assertions on an answer. Most types have promptfoo's names."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

# A row's threshold is represented as a group around all its assertions.
GROUP_TYPE = "assert-set"
# Gradebot's own type, for `must_contain` and `must_not_contain`. Its value is a raw line or a list of phrases.
INCLUDES_TYPE = "includes"


class Assertion(NamedTuple):
    # A type such as `contains`, or its negation, such as `not-contains`.
    type: str
    # Any JSON value, with its variables already substituted.
    value: Any = None
    threshold: float | None = None
    weight: float = 1
    # A user-defined name.
    metric: str | None = None
    # Why it cannot be graded, if known at parse time: "file", "template", "variable", "unreadable", or the name of an
    # unsupported setting.
    obstacle: str | None = None
    members: tuple[Assertion, ...] = ()

    @property
    def kind(self) -> str:
        """The type without its negation."""
        return self.type.removeprefix("not-")

    def __str__(self) -> str:
        """Return the assertion on one line, in roughly the syntax of a cell."""
        value = self.value if isinstance(self.value, str | None) else json.dumps(self.value, ensure_ascii=False)
        name = f"[{self.metric}] " if self.metric else ""
        threshold = "" if self.threshold is None else f"({self.threshold:g})"
        weight = "" if self.weight == 1 else f" ×{self.weight:g}"
        body = "; ".join(map(str, self.members)) or value
        return f"{name}{self.type}{threshold}{weight}" + ("" if body is None else f": {body}")

    def as_json(self) -> dict[str, Any]:
        """Return the fields that are set, so that a new field changes no stored fingerprint."""
        names = ("type", "value", "threshold", "metric", "obstacle", "weight")
        fields = {name: value for name in names if (value := getattr(self, name)) != self._field_defaults.get(name)}
        if self.members:
            fields["assert"] = [member.as_json() for member in self.members]
        return fields

    def as_fingerprint_json(self) -> dict[str, Any]:
        """Return the fields that a case's fingerprint is computed from.

        Stored fingerprints have `contains` for a phrase column's line, and baselines and reviews are matched by them.
        """
        fields = self.as_json()
        if self.kind == INCLUDES_TYPE:
            fields["type"] = self.type.replace(INCLUDES_TYPE, "contains")
            if isinstance(self.value, list) and len(self.value) == 1:
                fields["value"] = self.value[0]
        if self.members:
            fields["assert"] = [member.as_fingerprint_json() for member in self.members]
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Assertion:
        get = fields.get
        members = tuple(map(cls.from_json, fields["assert"])) if "assert" in fields else ()
        value, threshold, weight = get("value"), get("threshold"), get("weight", 1)
        return cls(fields["type"], value, threshold, weight, get("metric"), get("obstacle"), members)


def describe_phrase_lists(assertions: Iterable[Assertion]) -> str:
    """Return the `includes` assertions as text. A fingerprint does not distinguish them from `contains`."""
    leaves = enumerate(flatten_assertions(assertions))
    return "".join(f"{index} {leaf}\n" for index, leaf in leaves if leaf.kind == INCLUDES_TYPE)


def flatten_assertions(assertions: Iterable[Assertion]) -> Iterator[Assertion]:
    """Yield the assertions in order, replacing each group with its members unless its `obstacle` is set."""
    for assertion in assertions:
        if assertion.members and not assertion.obstacle:
            yield from flatten_assertions(assertion.members)
        else:
            yield assertion
