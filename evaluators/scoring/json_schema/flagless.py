"""Match a JavaScript pattern without flags. Without `u`, it matches UTF-16 code units and has fewer escapes."""

import re
from functools import lru_cache

import regex

from evaluators.errors import InputError
from evaluators.scoring.json_schema.patterns import MODIFIER_GROUP, compile_translated_pattern, translate_ecma_pattern

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_ESCAPE = r"\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\c[A-Za-z]|\\k<\w+>|\\."
# Python-only syntax, such as (?i) or a possessive quantifier.
_PYTHON_SYNTAX = rf"(?!{MODIFIER_GROUP})\(\?(?![:=!<])|\(\*|(?:[*+?]|\{{\d+,?\d*\}})\+"
_TOKEN = re.compile(rf"\[(?:[^\]\\]|\\.)*+\]|{_ESCAPE}|{_PYTHON_SYNTAX}|\{{(?!\d+,?\d*\}})", re.S)
_ESCAPE_LETTERS = "bBdDfnrsStvwW"


def search_flagless_pattern(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches anywhere in `text`. Raise `InputError` if `pattern` is invalid."""
    try:
        return bool(_compile_pattern(pattern).search(to_utf16_code_units(text)))
    except (regex.error, ValueError, OverflowError) as error:
        raise InputError("assertions.pattern", cause=getattr(error, "msg", error)) from None


def to_utf16_code_units(text: str) -> str:
    def to_surrogate_pair(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return text if text.isascii() else _ASTRAL.sub(to_surrogate_pair, text)


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> re.Pattern[str] | regex.Pattern[str]:
    return compile_translated_pattern(translate_ecma_pattern(_TOKEN.sub(_rewrite_token, to_utf16_code_units(pattern))))


def _rewrite_token(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] == "[":
        return re.sub(_ESCAPE, _rewrite_token, token, flags=re.S)
    if token[0] == "\\":
        if token[1] == "u" and len(token) > 2:
            return re.escape(chr(int(token[2:], 16)))
        is_identity_escape = len(token) == 2 and token[1].isalpha() and token[1] not in _ESCAPE_LETTERS
        return token[1] if is_identity_escape else token
    if token == "{":
        return r"\{"
    raise ValueError(token)
