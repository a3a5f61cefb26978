"""Extract search terms from a question, and match them against a row's text."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Set
from functools import cache
from pathlib import Path
from typing import NamedTuple

from icu4py.breakers import WordBreaker

from evaluators.text import replace_surrogates

_CJK = "ぁ-ヿ々一-鿿"
_HAS_CJK = re.compile(f"[{_CJK}]")
_HAN = re.compile("[一-鿿]")
_HIRAGANA = re.compile("[ぁ-ゖ]+")
_TOKEN = re.compile(rf"\d+(?:[.,]\d+)*|[{_CJK}]|[^\W\d_{_CJK}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_SUFFIX = re.compile(r"(?<=\w{3})(?:(?<=([bdglmnprt]))\1(?:ing|ed)|ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_ANY_SUFFIX = r"(?:ies|ied|e?s|e|y|[a-z]?(?:ing|ed))?"
_CONTRACTION = re.compile(r"['’](?:s|t|d|m|re|ve|ll)$")


class SearchTerm(NamedTuple):
    text: str
    start: int
    end: int


def fold_text(text: str) -> str:
    """Normalize case, width and accents."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", replace_surrogates(text))
    return unicodedata.normalize("NFC", _ACCENT.sub("", decomposed)).casefold()


def extract_terms(text: str, parsed_indexes: Set[int]) -> list[SearchTerm]:
    """Return the words of folded `text` that could distinguish rows.

    `parsed_indexes` has the indexes of characters that another pattern matched, such as those of "what happened".
    """
    stop_stems, cjk_stop_pattern = _load_stop_words()
    stop_indexes = {index for match in cjk_stop_pattern.finditer(text) for index in range(*match.span())}
    excluded_indexes = stop_indexes.union(parsed_indexes)
    terms: list[SearchTerm] = []
    for word, start, end in _iter_words(text):
        if _HIRAGANA.fullmatch(word):
            # Most hiragana are grammar, but a longer word before a particle is a noun, as in "りんごの質問".
            is_noun = len(word) > 2 and text.startswith(("の", "は", "が", "について"), end)
            word = word if is_noun and not _HAS_CJK.match(text[start - 1 : start]) else ""
        else:
            word = _HIRAGANA.split(word)[0] or word
        is_excluded = excluded_indexes.issuperset(range(start, start + len(word)))
        if is_excluded or not is_searchable(word) or _strip_suffix(word) in stop_stems:
            continue
        # The dictionary splits a word that it lacks into single characters.
        if terms and terms[-1].end == start and _HAN.fullmatch(word) and _HAN.fullmatch(terms[-1].text):
            word, start = terms[-1].text + word, terms.pop().start
        terms.append(SearchTerm(word, start, end))
    return terms


def build_term_matcher(term: str) -> Callable[[str], object]:
    """Return a predicate for whether folded text contains `term` as whole words, with any spacing and suffix."""
    *leading_tokens, last_token = tokens = _TOKEN.findall(term)
    left_boundary, right_boundary = _get_boundary_pattern(tokens[0]), _get_boundary_pattern(last_token)
    is_inflectable = last_token.isascii() and last_token.isalpha() and len(last_token) > 2
    stem, suffix = (_strip_suffix(last_token), _ANY_SUFFIX) if is_inflectable else (last_token, "")
    body = r"[\W_]*".join(map(re.escape, [*leading_tokens, stem]))
    pattern = re.compile(f"(?<!{left_boundary}){body}{suffix}(?!{right_boundary})")
    # A substring test is much faster than the pattern, and excludes most rows.
    return lambda text: stem in text and pattern.search(text)


def is_searchable(term: str) -> bool:
    return bool(_TOKEN.search(term))


def _get_boundary_pattern(token: str) -> str:
    """Return a pattern for the characters that would make `token` part of a longer word or number."""
    return r"\d" if token[0].isdigit() else "(?!)" if _HAS_CJK.match(token) else "[a-z]"


def _strip_suffix(word: str) -> str:
    return _SUFFIX.sub("", word)


def _iter_words(text: str) -> Iterator[SearchTerm]:
    start = 0
    for word in WordBreaker(text, "ja"):
        yield SearchTerm(_CONTRACTION.sub("", word), start, start + len(word))
        start += len(word)


@cache
def _load_stop_words() -> tuple[frozenset[str], re.Pattern[str]]:
    """Return the stems of the English words, and a pattern for the Japanese and Chinese ones."""
    words = re.sub("#.*", "", (Path(__file__).parent / "common_words.txt").read_text("utf-8")).split()
    cjk_words = sorted((word for word in words if not word.isascii()), key=len, reverse=True)
    return frozenset(_strip_suffix(word) for word in words if word.isascii()), re.compile("|".join(cjk_words))
