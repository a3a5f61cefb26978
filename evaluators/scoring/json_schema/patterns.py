"""Translate a JSON Schema's patterns, which are ECMA-262 regular expressions, into Python's."""

import re
import sys
import warnings
from functools import lru_cache

import regex

_TOKEN = re.compile(
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u\{[0-9a-fA-F]+\}|\\[pP](?:\{[^}]*\}|[A-Z])"
    r"|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\k<\w+>|\\c[A-Za-z]|\\.|\(\?<(?![=!])|.",
    re.S,
)
# (?i:…) or (?s-i:…). It needs at least one flag, and repeats none.
MODIFIER_GROUP = r"\(\?(?!-?:|[ims-]*(?:i[ms-]*i|m[is-]*m|s[im-]*s))[ims]*-?[ims]*:"
_ATOM = re.compile(rf"\[(?:[^\]\\]|\\.)*+\]?|{MODIFIER_GROUP}|{_TOKEN.pattern}", re.S)
_CLASS_ESCAPES = ("\\s", "\\S", "\\p", "\\P")
_SPACE = r"\t-\r\p{Zs}\u2028\u2029\ufeff"
_LINE_CHARACTER, _ANY_CHARACTER = r"[^\n\r\u2028\u2029]", r"[\x00-\U0010ffff]"
_REPLACEMENTS = {".": _LINE_CHARACTER, "$": r"\Z", "(?<": "(?P<", "[]": "(?!)", "[^]": _ANY_CHARACTER}
_MULTILINE_ANCHORS = {"^": f"(?<!{_LINE_CHARACTER})", "$": f"(?!{_LINE_CHARACTER})"}
_MAY_BE_NON_ASCII = re.compile(r"[^\x00-\x7f]|\\[uxpP]")
_ASCII_RANGES = {r"\d": "0-9", r"\w": "_0-9A-Za-z"}


@lru_cache(maxsize=256)
def translate_ecma_pattern(pattern: str) -> str:
    """Return the `re` equivalent of the JavaScript `pattern` with the `u` flag.

    The `regress` library cannot replace this: jsonschema's `unevaluatedProperties` passes patterns to `re`, and
    `regress` has no UTF-16 mode and rejects lone surrogates.
    """
    # The flags in effect in each open group. A schema may start a pattern with Python's own (?s).
    parts, flag_stack = [], [{"s"} if re.match(r"\(\?[a-z]*s[a-z]*\)", pattern) else set()]
    for atom in _ATOM.findall(pattern):
        flags = flag_stack[-1]
        if atom.startswith("(?") and atom.endswith(":"):
            enabled, _, disabled = atom[2:-1].partition("-")
            flags = (flags | set(enabled)) - set(disabled)
            atom = "(?i:" if "i" in enabled else "(?-i:" if "i" in disabled else "(?:"
        if atom[0] == "(":
            flag_stack.append(flags)
        elif atom == ")" and len(flag_stack) > 1:
            flag_stack.pop()
        parts.append(_translate_atom(atom, flags))
    # In JavaScript, \d, \w and \b match only ASCII.
    return "(?a)" + "".join(parts)


@lru_cache(maxsize=256)
def compile_translated_pattern(pattern: str) -> re.Pattern[str] | regex.Pattern[str]:
    try:
        # `re` emits a FutureWarning for && or -- in a character class.
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except re.error:
        # `re` has no variable-length lookbehind, and rejects a class such as [\w-.]. In `regex`, a global (?a)
        # overrides (?u:…) when ignoring case.
        return regex.compile(f"(?a:{pattern.removeprefix('(?a)')})" if "(?u:" in pattern else pattern)


def _translate_atom(atom: str, flags: set[str]) -> str:
    if atom == "." and "s" in flags:
        return _ANY_CHARACTER
    if atom in _MULTILINE_ANCHORS and "m" in flags:
        return _MULTILINE_ANCHORS[atom]
    if atom in _REPLACEMENTS:
        return _REPLACEMENTS[atom]
    if atom.startswith("\\k<"):
        return f"(?P={atom[3:-1]})"
    # Under (?a), `re` ignores only the case of ASCII letters.
    needs_unicode = "i" in flags and _MAY_BE_NON_ASCII.search(atom)
    if atom[0] == "[" or atom.startswith(_CLASS_ESCAPES):
        tokens = _TOKEN.findall(atom[1:] if atom[0] == "[" else f"{atom}]")
        overrides = {"[": r"\["} | (_ASCII_RANGES if needs_unicode else {})
        translated = "[" + "".join(overrides.get(token) or _translate_token(token) for token in tokens)
    else:
        translated = _translate_token(atom)
    return f"(?u:{translated})" if needs_unicode else translated


def _translate_token(token: str) -> str:
    if token.startswith(_CLASS_ESCAPES):
        return _expand_to_ranges({r"\s": f"[{_SPACE}]", r"\S": f"[^{_SPACE}]"}.get(token, token))
    if token.startswith("\\u{"):
        return rf"\U{int(token[3:-1], 16):08x}"
    if token.count("\\u") == 2:
        return bytes.fromhex(token.replace("\\u", "")).decode("utf-16-be")
    return rf"\x{ord(token[2]) % 32:02x}" if token.startswith("\\c") and len(token) > 2 else token


@lru_cache(maxsize=64)
def _expand_to_ranges(character_class: str) -> str:
    """Return `character_class` as code point ranges, since `re` has no Unicode properties."""
    runs = regex.finditer(f"{character_class}+", "".join(map(chr, range(sys.maxunicode + 1))))
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)
