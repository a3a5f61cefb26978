"""Find all the sensitive values in a text."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import regex

from evaluators.traces.masking.credentials import find_named_credentials, find_provider_keys, is_credential_name
from evaluators.traces.masking.decoding import DecodedText
from evaluators.traces.masking.emails import find_emails
from evaluators.traces.masking.fragments import FragmentIndex
from evaluators.traces.masking.identifiers import find_ibans, find_identity_and_card_numbers
from evaluators.traces.masking.phones import find_phones
from evaluators.traces.masking.values import SensitiveValue, ValueMatch, extract_characters

PATTERN_TIMEOUT_SECONDS = 1.0
# A shorter value, such as a PIN, is too likely to occur by chance.
MIN_KNOWN_LENGTH = 6
# Each of these is searched for in each text.
MAX_KNOWN_SPELLINGS = 256

_NUMBER = re.compile(r"[0-9](?:[ .()-]{0,2}[0-9]){7,}")
_LITERAL_PREFIX = re.compile(r"(?:\\b|\^)?((?:\w(?![*?{])|[ :#-])*)")


class Detector:
    """`patterns` are the operator's own regular expressions."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._patterns = [regex.compile(pattern) for pattern in patterns]

    def find_values(self, source: str, field_name: str = "") -> tuple[DecodedText, list[ValueMatch]]:
        """Return the text and its findings, which may overlap. Raises `TimeoutError` if a pattern takes too long.

        A format comes before a name, so that a value has the same kind in a field named `password` as elsewhere.
        """
        text = DecodedText(source)
        folded = text.folded
        findings = list(find_emails(folded))
        if _NUMBER.search(folded):
            findings += find_ibans(folded)
            findings += find_phones(folded, field_name)
            findings += find_identity_and_card_numbers(folded, field_name)
        findings += find_provider_keys(folded)
        findings += self._find_custom_values(text)
        findings += find_named_credentials(folded, field_name)
        return text, [finding for finding in findings if finding.indexes]

    def _find_custom_values(self, text: DecodedText) -> Iterator[ValueMatch]:
        for pattern in self._patterns:
            literal = _LITERAL_PREFIX.match(pattern.pattern)
            prefix = literal[1] if literal and "|" not in pattern.pattern else ""
            for spelling in dict.fromkeys((text.folded, text.unescaped)):
                for match in pattern.finditer(spelling, timeout=PATTERN_TIMEOUT_SECONDS):
                    characters, indexes = extract_characters(text.folded, *match.span())
                    # A pattern that is all literal, such as a name, keeps nothing.
                    prefix_length = sum(map(str.isalnum, prefix))
                    prefix_length = prefix_length if prefix_length < len(characters) else 0
                    repair = partial(_require_match, pattern, match[0], [index - match.start() for index in indexes])
                    value = SensitiveValue("custom", characters, prefix_length=prefix_length, repair=repair)
                    yield ValueMatch(value, *match.span(), indexes)


def _require_match(
    pattern: regex.Pattern[str], matched: str, indexes: Sequence[int], characters: str, candidate: str
) -> str | None:
    replaced = dict(zip(indexes, candidate, strict=True))
    spelling = "".join(replaced.get(index, character) for index, character in enumerate(matched))
    is_match = partial(pattern.fullmatch, timeout=PATTERN_TIMEOUT_SECONDS)
    # A pattern with a lookaround does not match its own match.
    return candidate if is_match(spelling) or not is_match(matched) else None


class KnownValues:
    """The values found in one trace or row, to be masked also where nothing marks them.

    A password from a tool's arguments may be repeated in the answer, and a phone number without its separators
    or only in part.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, SensitiveValue] = {}
        self._number_lengths: set[int] = set()
        self._spellings: dict[str, SensitiveValue] = {}
        self._fragments = FragmentIndex()

    def __bool__(self) -> bool:
        return bool(self._numbers or self._spellings or self._fragments)

    def add(self, text: DecodedText, findings: Sequence[ValueMatch]) -> None:
        self._fragments.add(text.folded, findings)
        for finding in findings:
            value, spelling = finding.value, text.folded[finding.start : finding.end]
            if len(spelling) < MIN_KNOWN_LENGTH or value.kind in ("email", "domain"):
                continue
            if value.kind not in ("credential", "custom"):
                if value.characters.isdigit():
                    self._numbers.setdefault(value.characters, value)
                    self._number_lengths.add(len(value.characters))
            # The password "password" must not replace the names of fields.
            elif len(self._spellings) < MAX_KNOWN_SPELLINGS and not is_credential_name(spelling):
                self._spellings.setdefault(spelling, value)

    def find_values(self, text: DecodedText) -> Iterator[ValueMatch]:
        folded = text.folded
        if self._numbers:
            for match in _NUMBER.finditer(folded):
                digits, indexes = extract_characters(folded, *match.span())
                for length in sorted(self._number_lengths):
                    for offset in range(len(digits) - length + 1):
                        if value := self._numbers.get(digits[offset : offset + length]):
                            own_indexes = indexes[offset : offset + length]
                            yield ValueMatch(value, own_indexes[0], own_indexes[-1] + 1, own_indexes)
        for spelling, value in self._spellings.items():
            start = folded.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                characters, indexes = extract_characters(folded, start, end)
                neighbours = folded[start - 1 : start], folded[end : end + 1]
                if characters == value.characters and not any(side.encode().isalnum() for side in neighbours):
                    yield ValueMatch(value, start, end, indexes)
                start = folded.find(spelling, end)
        yield from self._fragments.find_fragments(folded)
