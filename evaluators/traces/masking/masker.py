"""Mask records so that checks reach the verdicts that they would on the real text."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import filterfalse
from typing import NamedTuple

from evaluators.traces.masking.decoding import DecodedText
from evaluators.traces.masking.detection import Detector, KnownValues
from evaluators.traces.masking.literals import CheckLiteral
from evaluators.traces.masking.records import map_texts
from evaluators.traces.masking.substitutes import derive_substitute
from evaluators.traces.masking.values import CASE_INSENSITIVE_KINDS, SensitiveValue, ValueMatch

# What a text becomes if one of the operator's patterns times out on it.
TIMEOUT_PLACEHOLDER = "[masked]"
MAX_LISTED_SUBSTITUTES = 20
MAX_LISTED_LENGTH = 64
# A listed substitute may be cut short, so only this many of its characters are compared.
_MATCHED_LENGTH = 16
_CACHE_SIZE = 4096


class Masked[T](NamedTuple):
    record: T
    # The first few substitutes in the record. They look like real values, so a reader needs the list.
    substitutes: tuple[str, ...]


class Masker:
    """Under one `key`, a value always has the same substitute. `patterns` are the operator's regular expressions.

    A value that one of the checks' `literals` spells out is not masked: it is stored with the check anyway.
    """

    def __init__(self, key: bytes, patterns: Sequence[str] = (), literals: Sequence[CheckLiteral] = ()) -> None:
        self._key, self._patterns, self._literals = key, patterns, literals
        self._fragments = frozenset(fragment for literal in literals for fragment in literal.fragments)
        # The spans of a trace repeat its messages, and each text is read once to learn and once to mask.
        self._detect = lru_cache(_CACHE_SIZE)(Detector(patterns).find_values)
        self._substitutes: dict[SensitiveValue, str] = {}

    def collect_values(self, record: object, known: KnownValues) -> None:
        def collect(text: str, field_name: str) -> str:
            with suppress(TimeoutError):
                known.add(*self._detect(text, field_name))
            return text

        map_texts(record, collect)

    def mask[T](self, record: T, known: KnownValues | None = None) -> Masked[T]:
        """Mask a copy of a text, container or record. `known` defaults to the record's own values."""
        return self._replace_values(record, known, self._get_substitute)

    def restore_literals[T](self, masked: Masked[T]) -> Masked[T]:
        """Undo the masking of the literals' values, in a record that was masked before their check was added."""
        if not (masked.substitutes and (originals := self._originals)):
            return masked
        # Reading the whole record is slow, and a complete list of its substitutes shows whether that is needed.
        listed = "".join(filter(str.isalnum, "".join(masked.substitutes))).lower()
        is_complete = len(masked.substitutes) < MAX_LISTED_SUBSTITUTES
        if is_complete and not any(value.characters[:_MATCHED_LENGTH].lower() in listed for value in originals):
            return masked
        record, spellings = self._replace_values(masked, None, lambda value: originals.get(value, value.characters))[0]
        return Masked(record, tuple(filterfalse(self._is_literal, spellings)))

    def _is_literal(self, text: str) -> bool:
        findings = self._find_in_literal(text)
        return bool(findings) and all(finding.value in self._literal_values for finding in findings)

    def _get_substitute(self, value: SensitiveValue) -> str:
        if value in self._literal_values:
            return value.characters
        if value not in self._substitutes:
            self._substitutes[value] = derive_substitute(self._key, value, self._fragments)
        return self._substitutes[value]

    def _find_in_literal(self, text: str) -> list[ValueMatch]:
        try:
            return self._detect(text, "")[1]
        except TimeoutError:
            return []

    @cached_property
    def _literal_values(self) -> frozenset[SensitiveValue]:
        return frozenset(finding.value for literal in self._literals for finding in self._find_in_literal(literal.text))

    @cached_property
    def _originals(self) -> dict[SensitiveValue, str]:
        """The characters of each value in the literals, by the substitute that it had before they were added."""
        originals = {}
        for literal in self._literals:
            if not (findings := self._find_in_literal(literal.text)):
                continue
            by_position = {tuple(finding.indexes): finding.value for finding in findings}
            others = [other for other in self._literals if other != literal]
            for earlier_literals in ([], others):
                masked = Masker(self._key, self._patterns, earlier_literals).mask(literal.text).record
                for finding in self._find_in_literal(masked):
                    if (value := by_position.get(tuple(finding.indexes))) and value != finding.value:
                        originals[finding.value] = value.characters
        return originals

    def _replace_values[T](
        self, record: T, known: KnownValues | None, replace: Callable[[SensitiveValue], str]
    ) -> Masked[T]:
        if known is None:
            self.collect_values(record, known := KnownValues())
        substitutes: list[str] = []

        def transform(text: str, field_name: str) -> str:
            try:
                decoded, findings = self._detect(text, field_name)
                findings = [*findings, *known.find_values(decoded)] if known else findings
                return _replace_findings(decoded, findings, replace, substitutes) if findings else text
            except TimeoutError:
                return TIMEOUT_PLACEHOLDER

        masked = map_texts(record, transform)
        return Masked(masked, tuple(dict.fromkeys(substitutes))[:MAX_LISTED_SUBSTITUTES])


def _replace_findings(
    text: DecodedText, findings: Iterable[ValueMatch], replace: Callable[[SensitiveValue], str], substitutes: list[str]
) -> str:
    """Return the new text, and append to `substitutes`. Of overlapping findings the longer, or else the first, wins."""
    characters: dict[int, str] = {}
    changed_spans = []
    for finding in sorted(findings, key=lambda finding: finding.start - finding.end):
        part = slice(finding.offset, finding.offset + len(finding.indexes))
        replacement = replace(finding.value)[part]
        if replacement != finding.value.characters[part] and finding.indexes[-1] not in characters:
            changed_spans.append(range(finding.start, finding.end))
        for index, character in zip(finding.indexes, replacement, strict=True):
            if finding.value.kind in CASE_INSENSITIVE_KINDS and text.folded[index].isupper():
                character = character.upper()[0]
            characters.setdefault(index, character)
    for span in changed_spans:
        substitutes.append("".join(characters.get(index, text.folded[index]) for index in span[:MAX_LISTED_LENGTH]))
    return text.replace_characters(characters)
