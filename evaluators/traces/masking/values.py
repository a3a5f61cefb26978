"""A sensitive value, and its occurrence in a text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

SensitiveKind = Literal["email", "domain", "phone", "card", "iban", "identity", "credential", "custom"]
CASE_INSENSITIVE_KINDS = ("email", "domain", "iban", "identity")

_SIGNIFICANT = re.compile(r"%[0-9A-Fa-f]{2}|([^\W_])")
# Replacing a quote or a backslash could make JSON invalid.
_SYMBOL = re.compile(r"""[^\s"'\\\x00-\x1f]""")


@dataclass(frozen=True)
class SensitiveValue:
    """A value without its formatting, so that all of its spellings are equal and get one substitute."""

    kind: SensitiveKind
    # As `extract_characters` returns them.
    characters: str
    # What else distinguishes the value, such as the domain of an address's local part.
    context: str = ""
    # How many characters at each end identify a format and not a person, and so stay.
    prefix_length: int = field(default=0, compare=False)
    suffix_length: int = field(default=0, compare=False)
    # Takes `characters` and a candidate substitute. Returns the candidate made valid, or None to reject it.
    repair: Callable[[str, str], str | None] | None = field(default=None, compare=False)


class ValueMatch(NamedTuple):
    """One occurrence of `value`. `indexes` has the text index of each of its characters from `offset` on."""

    value: SensitiveValue
    start: int
    end: int
    indexes: Sequence[int]
    offset: int = 0


def extract_characters(text: str, start: int, end: int) -> tuple[str, list[int]]:
    """Return the letters and digits in `text[start:end]`, apart from percent escapes, and their indexes.

    A text that has none, such as a password of symbols, is made of its symbols instead.
    """
    indexes = [match.start() for match in _SIGNIFICANT.finditer(text, start, end) if match[1]]
    indexes = indexes or [match.start() for match in _SYMBOL.finditer(text, start, end)]
    return "".join(text[index] for index in indexes), indexes
