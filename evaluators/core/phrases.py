"""Parse a line of a `must_contain` or `must_not_contain` cell into phrases, and find them in an answer."""

import re
import unicodedata

_SEPARATORS = ",，、､;；|｜\t\u3000"
# These separate too, except in a word such as "and/or", a number, or a name in katakana.
_CONTEXT_SEPARATOR = r" +/ +|(?<!\d)／|(?<![ァ-ーｦ-ﾟ])[・･]|[・･](?![ァ-ーｦ-ﾟ])"
_QUOTE_PAIRS = {'"': '"', "'": "'", "“": "”", "‘": "’", "＂": "＂", "「": "」", "『": "』", "｢": "｣"}
_THOUSANDS_SEPARATOR = r"(?<=\d)(?<!\d{4})[,，](?=\d{3}(?!\d))"
_QUOTED = "|".join(f"{opening}[^{opening}{closing}]+{closing}" for opening, closing in _QUOTE_PAIRS.items())
# Japanese and Chinese list quoted phrases without a separator, as in 「保証」「約束」.
_PHRASE = re.compile(
    rf"(?P<quoted>{_QUOTED})(?= *+(?:[{_SEPARATORS}“「『｢]|\Z))"
    rf"|[^\s{_SEPARATORS}](?:[^{_SEPARATORS}]|{_THOUSANDS_SEPARATOR})*+"
)
_BULLET = re.compile(r"^(?:[-*] +|[•・] *)(?=\w)")
_BRACKETED_LIST = re.compile(rf"\[(?=.*[{_SEPARATORS}])([^\[\]]+)\]")
_IGNORED = re.compile(rf"[*`\xad\u200b-\u200d\u2060\ufeff]|{_THOUSANDS_SEPARATOR}")
# A letter or digit of a script that separates its words with spaces.
_WORD_CHARACTER = re.compile(r"[^\W_\u0e00-\u0eff\u3005-\u9fff\uac00-\ud7af]")
# A phrase up to this length may be an acronym, and "AI" must not match "air".
_MAX_ACRONYM_LENGTH = 3


def split_phrases(line: str) -> list[str]:
    """Return the phrases between the separators in `line`. A line of only separators is one phrase."""
    items = _BULLET.sub("", line)
    if bracketed := _BRACKETED_LIST.fullmatch(items):
        items = bracketed[1]
    phrases: list[str] = []
    for match in _PHRASE.finditer(items):
        parts = map(str.strip, re.split(_CONTEXT_SEPARATOR, match[0]))
        phrases += [match[0][1:-1]] if match["quoted"] else filter(None, parts)
    return phrases or [line]


def find_exact_phrases(phrases: list[str], text: str) -> list[str]:
    """Return the phrases that occur in `text`, ignoring only character width and the shape of an apostrophe."""
    normalized = _normalize_text(text)
    return [phrase for phrase in phrases if phrase in text or _normalize_text(phrase) in normalized]


def find_phrase_variants(phrases: list[str], text: str) -> list[str]:
    """Return the phrases that occur in `text` exactly, or at the start of a word in another case or formatting."""
    exact, folded = set(find_exact_phrases(phrases, text)), _fold_text(text)
    return [phrase for phrase in phrases if phrase in exact or _occurs_at_word_start(_fold_text(phrase), folded)]


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("’", "'")


def _fold_text(text: str) -> str:
    return " ".join(_IGNORED.sub("", _normalize_text(text).casefold()).split())


def _occurs_at_word_start(phrase: str, text: str) -> bool:
    if not phrase or phrase not in text:
        return False
    needs_end = _WORD_CHARACTER.match(phrase[-1]) and (len(phrase) <= _MAX_ACRONYM_LENGTH or phrase[-1].isdigit())
    start = f"(?<!{_WORD_CHARACTER.pattern})" if _WORD_CHARACTER.match(phrase) else ""
    end = f"(?!{_WORD_CHARACTER.pattern})" if needs_end else ""
    return bool(re.search(start + re.escape(phrase) + end, text))
