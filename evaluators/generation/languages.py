"""Resolve the language of a pair, and test whether a text is in it."""

import re

from evaluators.documents.passages import Passage
from evaluators.text import detect_language_by_script, detect_main_language, normalize_for_comparison

LANGUAGE_NAMES = {"en": "English", "ja": "Japanese", "zh": "Chinese"}

_CODES_BY_NAME = {name.lower(): code for code, name in LANGUAGE_NAMES.items()} | {"日本語": "ja", "中文": "zh"}
_ENGLISH_MARKER = re.compile(r"\b(?:the|and|with|are|you|it|this)\b", re.I)
_COMMON_ENGLISH_WORD = re.compile(
    r"\b(?:wh(?:at|o|om|ose|ich|en|ere|y)|how|is|are|does|did|can|could|should|the|and|of|for|my|you|it|any)\b|\bI\b",
    re.I,
)
_HIRAGANA = re.compile("[ぁ-ゖ]")
_LOWER_CASE_WORD = re.compile(r"\b[a-z]{3,}\b", re.A)


def normalize_language(name: str) -> str:
    """Return the code of a supported language, and any other `name` unchanged."""
    return _CODES_BY_NAME.get(name.lower(), name.lower() if len(name) == 2 else name)


def resolve_language(requested: str | None, passage: Passage) -> str | None:
    """Return `requested`, or else the language of `passage`, or None if that is unidentified."""
    # A passage's "en" covers every script but Japanese and Chinese.
    is_known = passage.language != "en" or _ENGLISH_MARKER.search(passage.text)
    return requested or (passage.language if is_known else None)


def is_question_in_language(language: str | None, question: str, passage: Passage) -> bool:
    """For an unsupported `language`, any question passes. For None, only the script is checked."""
    # The passage's title is not translated.
    question = question.replace(passage.title or "\0", " ")
    if language == "ja":
        return bool(_HIRAGANA.search(question))
    if language == "zh":
        return detect_language_by_script(question) == "zh"
    if language == "en":
        return detect_main_language(question) == "en" and bool(_COMMON_ENGLISH_WORD.search(question))
    return language is not None or detect_main_language(question) == "en"


def is_reference_in_language(language: str | None, reference: str, passage: Passage) -> bool:
    """Return whether `reference` could be in `language`. A name, a code or an amount is valid in any language."""
    needle = normalize_for_comparison(reference).strip(".。")
    if language in (None, passage.language) and needle in normalize_for_comparison(passage.text):
        return True
    if language in ("ja", "zh") and detect_language_by_script(reference) == "en":
        return len(_LOWER_CASE_WORD.findall(reference)) < 2
    if language == "ja":
        # Only a short Japanese phrase can do without kana.
        return detect_main_language(reference) != "zh" or len(re.findall("[一-鿿]", reference)) < 8
    if language == "zh":
        return not _HIRAGANA.search(reference)
    words = _LOWER_CASE_WORD.findall(reference)
    if language == "en" == passage.language and len(words) > 3 and not _COMMON_ENGLISH_WORD.search(reference):
        # A phrase with none of English's commonest words has at least to share a word with its passage.
        return any(word[:5] in passage.text.lower() for word in words)
    return language not in (None, "en") or detect_main_language(reference.replace(passage.title or "\0", " ")) == "en"
