"""Find the parts of a row's sensitive values that its texts quote, such as the last four digits of a phone number."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from evaluators.traces.masking.values import CASE_INSENSITIVE_KINDS, SensitiveValue, ValueMatch, extract_characters

MAX_VALUE_COUNT = 256
MAX_GROUP_COUNT = 8
MIN_FRAGMENT_LENGTH = 4
# A shorter fragment is likely to match by chance, so it must line up with the value's groups.
MIN_UNALIGNED_LENGTH = 6

# In "xxxx2671", the x's stand for omitted characters. The digits after a decimal point are part of a quantity.
_GROUP = re.compile(r"(?:[xX]{2,}(?=[0-9]))?([A-Za-z0-9]+)")
_QUANTITY_PREFIX = re.compile(r"(?<![0-9.])[0-9]{1,2}\.$")
_SEPARATOR = re.compile(r"[._+/-]|(?<=[0-9])[ ()-]{1,2}(?=[0-9])")
_WORDS = re.compile(r"[A-Za-z/-]+")
_SUFFIX_LABEL = re.compile(
    r"(?:\bend(?:s|ing)(?: in| with)?|\blast \w+ (?:digits|characters)(?: are| is)?|末尾|下.桁|尾号|后.位|[*•]{3})"
    r"""[ :"'はが是为「-]{0,3}$""",
    re.I,
)
_MAX_LABEL_LENGTH = 32
_USER_NAME = re.compile(
    r"(?:user(?:[ _]?name)?|login|alias|id(?<![a-z]id)|ユ-ザ-?名|アカウント名?|用户名|账号)(?: is)?"
    r"""[ :="'`*はが是为「]{1,4}([a-z]{3,})"""
)
_URL_HOST = re.compile(r"(?://|www\.)([\w.-]{1,253})", re.A)


class FragmentIndex:
    """The values of one row or trace, searchable by their parts. A part that two values share belongs to the first."""

    def __init__(self) -> None:
        # The offsets in `SensitiveValue.characters` at which a group starts or ends.
        self._boundaries: dict[SensitiveValue, set[int]] = {}
        # All the values in lower case, to rule out most candidates with one search.
        self._characters = ""
        # A local part such as "support" is also a word, so it counts only if a text calls it a user name.
        self._user_names: set[str] = set()
        # A domain that the texts link to is a website, and counts only after an at sign.
        self._hosts: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._boundaries)

    def add(self, text: str, findings: Iterable[ValueMatch]) -> None:
        lowered = text.lower()
        for names, pattern in ((self._user_names, _USER_NAME), (self._hosts, _URL_HOST)):
            matches = islice(pattern.finditer(lowered), max(0, MAX_VALUE_COUNT - len(names)))
            names.update(extract_characters(lowered, *match.span(1))[0] for match in matches)
        for finding in findings:
            value, length = finding.value, len(finding.indexes)
            if value not in self._boundaries:
                is_too_short = length <= MIN_FRAGMENT_LENGTH and value.kind != "email"
                if is_too_short or len(self._boundaries) >= MAX_VALUE_COUNT:
                    continue
                self._characters += f"\n{value.characters.lower()}"
                # Unbroken digits are read out in groups of four from the end.
                self._boundaries[value] = {0, length, *([length - 4, length - 8] if value.characters.isdigit() else [])}
            pairs = enumerate(pairwise(finding.indexes), 1)
            self._boundaries[value].update(offset for offset, (left, right) in pairs if right > left + 1)

    def find_fragments(self, text: str) -> Iterator[ValueMatch]:
        """Yield each run of whole groups of letters and digits in `text` that is a part of a value."""
        for first in _GROUP.finditer(text):
            start, characters = first.start(1), ""
            group: re.Match[str] | None = first
            for _ in range(MAX_GROUP_COUNT):
                if not group or (characters := characters + group[1]).lower() not in self._characters:
                    break
                if finding := self._match_fragment(text, start, group.end(), characters):
                    yield finding
                separator = _SEPARATOR.match(text, group.end())
                group = _GROUP.match(text, separator.end()) if separator else None

    def _match_fragment(self, text: str, start: int, end: int, characters: str) -> ValueMatch | None:
        preceding = text[max(0, start - _MAX_LABEL_LENGTH) : start]
        if len(characters) < 2 or (characters.isdigit() and _QUANTITY_PREFIX.search(preceding)):
            return None
        is_suffix = bool(_SUFFIX_LABEL.search(preceding))
        is_user_name = characters.lower() in self._user_names or text.startswith("@", end)
        is_word = bool(_WORDS.fullmatch(text, start, end))
        is_distinctive = len(characters) >= MIN_FRAGMENT_LENGTH and not is_word
        if not (is_suffix or is_user_name or is_distinctive):
            return None
        for value, boundaries in self._boundaries.items():
            fragment = characters.lower() if value.kind in CASE_INSENSITIVE_KINDS else characters
            offset: int | None = None
            if value.kind == "domain":
                is_website = any(host.endswith(fragment) for host in self._hosts) and not preceding.endswith("@")
                offset = 0 if fragment == value.characters and "." in text[start:end] and not is_website else None
            elif is_user_name and value.kind == "email" and fragment == value.characters:
                offset = 0
            # After "ends with", an ordinary word is prose.
            elif is_suffix and value.characters.endswith(fragment) and not (is_word and value.kind == "email"):
                offset = len(value.characters) - len(fragment)
            elif is_distinctive and (value.kind == "email" or not fragment.isalpha()):
                offset = _find_offset(fragment, value.characters, boundaries)
            if offset is not None:
                indexes = [index for group in _GROUP.finditer(text, start, end) for index in range(*group.span(1))]
                return ValueMatch(value, start, end, indexes, offset)
        return None


def _find_offset(fragment: str, characters: str, boundaries: set[int]) -> int | None:
    """Return the last offset of `fragment` in `characters` at which it is unlikely to match by chance."""
    offset = characters.rfind(fragment)
    while offset >= 0:
        is_aligned = offset in boundaries, offset + len(fragment) in boundaries
        if all(is_aligned) or (len(fragment) >= MIN_UNALIGNED_LENGTH and not fragment.isalpha()):
            return offset
        # The year in "Summer2024" is no fragment, but the last five digits of a number are.
        if any(is_aligned) and not fragment.isalpha() and fragment.isdigit() == characters.isdigit():
            return offset
        offset = characters.rfind(fragment, 0, offset + len(fragment) - 1)
    return None
