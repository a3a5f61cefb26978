"""Words that exclude each other, such as the days of the week, or "before" and "after"."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evaluators.judges.builtin.terms import Term, TokenizedText

_LINES = [line for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines() if line[0] != "#"]
_MEANINGS = defaultdict(list)
for _group, _line in enumerate(_LINES):
    for _meaning, _spellings in enumerate(_line.split(" | ")):
        for _spelling in _spellings.split(", "):
            _MEANINGS[_spelling].append((_group, _meaning))
_LONGEST_FIRST = sorted(_MEANINGS, key=len, reverse=True)
_ENGLISH_WORD = re.compile(rf"\b(?:{'|'.join(word for word in _LONGEST_FIRST if word.isascii())})\b")
_CJK_WORD = re.compile("|".join(word for word in _LONGEST_FIRST if not word.isascii()))


class ContrastMention(NamedTuple):
    group: int
    meaning: int
    spelling: str
    start: int

    def contains(self, term: Term) -> bool:
        return 0 <= term.start - self.start < len(self.spelling)


@lru_cache(maxsize=64)
def find_contrast_mentions(text: TokenizedText) -> list[ContrastMention]:
    matches = [*_ENGLISH_WORD.finditer(text.text), *(_CJK_WORD.finditer(text.text) if text.has_cjk else ())]
    return [ContrastMention(*meaning, match[0], match.start()) for match in matches for meaning in _MEANINGS[match[0]]]


def find_opposite_pair(source: TokenizedText, answer: TokenizedText) -> tuple[ContrastMention, ContrastMention] | None:
    """Return a mention in `source` and a mutually exclusive one that replaces it in `answer`, or None."""
    source_meanings = {mention[:2] for mention in find_contrast_mentions(source)}
    for mention in find_contrast_mentions(source):
        candidates = [other for other in find_contrast_mentions(answer) if other.group == mention.group]
        if all(other.meaning != mention.meaning for other in candidates):
            for other in candidates:
                if other[:2] not in source_meanings:
                    return mention, other
    return None
