"""Decode a text's escapes and full-width forms, and write replacements back in the original encoding."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

_FULL_WIDTH_OFFSET = 0xFEE0
# Each character becomes one character, so that folding changes no index.
_FOLDED = {code: code - _FULL_WIDTH_OFFSET for code in range(0xFF01, 0xFF5F)} | {
    **dict.fromkeys(map(ord, "‐‑‒–—―−ーｰ﹣"), ord("-")),
    **dict.fromkeys(map(ord, "\u3000\u00a0\u202f\u2009"), ord(" ")),
}
# JSON inside JSON doubles the backslashes. Of the percent escapes, those that would end a URL's parameter stay encoded.
_ESCAPE = re.compile(
    r"\\{1,8}(?:[bfnrt]|u(?i:d[89ab][0-9a-f]{2}\\{1,8}ud[c-f][0-9a-f]{2}|[0-9a-f]{4}))|%(?i:40|2b|2f|3a|3d)"
)


class DecodedText:
    """`unescaped` has the escapes of `source` decoded. `folded` has the same indexes, and no full-width forms."""

    def __init__(self, source: str) -> None:
        self.source = self.unescaped = source
        self._source_indexes: Sequence[int] = range(len(source) + 1)
        if ("\\" in source or "%" in source) and _ESCAPE.search(source):
            self.unescaped, self._source_indexes = _unescape(source)
        self.folded = fold_width(self.unescaped)

    def replace_characters(self, characters: Mapping[int, str]) -> str:
        """Return `source` with the character at each index of `folded` replaced, in the same width and escaping."""
        replacements = []
        for index, character in sorted(characters.items()):
            if character == self.folded[index]:
                continue
            if self.unescaped[index] != self.folded[index]:
                character = chr(ord(character) + _FULL_WIDTH_OFFSET)
            encoded = self.source[self._source_indexes[index] : self._source_indexes[index + 1]]
            if encoded.startswith("\\"):
                character = f"{encoded[: encoded.index('u') + 1]}{ord(character):04x}"
            replacements.append((index, index + 1, character))
        return self.replace_spans(replacements)

    def replace_spans(self, replacements: Sequence[tuple[int, int, str]]) -> str:
        """Return `source` with each (start, end, text) applied. They are sorted, and the first of an overlap wins."""
        parts, position = [], 0
        for start, end, text in replacements:
            if self._source_indexes[start] >= position:
                parts += [self.source[position : self._source_indexes[start]], text]
            position = max(position, self._source_indexes[end])
        return "".join([*parts, self.source[position:]])


def fold_width(text: str) -> str:
    return text if text.isascii() else text.translate(_FOLDED)


def _unescape(text: str) -> tuple[str, Sequence[int]]:
    """Return the decoded text, and the index in `text` of each of its characters and of its end."""
    parts: list[str] = []
    indexes: list[int] = []
    position = 0
    for escape in _ESCAPE.finditer(text):
        parts += [text[position : escape.start()], _decode_escape(escape[0])]
        indexes += range(position, escape.start() + 1)
        position = escape.end()
    return "".join([*parts, text[position:]]), [*indexes, *range(position, len(text) + 1)]


@lru_cache(maxsize=8192)
def _decode_escape(escape: str) -> str:
    if escape.startswith("%"):
        return chr(int(escape[1:], 16))
    character = str(json.loads('"' + re.sub(r"\\+", r"\\", escape.lower()) + '"'))
    # A lone surrogate, as in JSON that was cut short, cannot be encoded.
    return "\ufffd" if "\ud800" <= character <= "\udfff" else character
