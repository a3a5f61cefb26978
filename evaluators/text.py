"""Shared text helpers."""

import re
import unicodedata

lazy from evaluators.redaction import redact

PASSAGE_SEPARATOR = "\n\n[…]\n\n"

_SURROGATE = re.compile("[\ud800-\udfff]")
_KANA = re.compile("[ぁ-ヿ]")
# Common kanji whose forms Chinese does not use, for tables that have no kana.
_JAPANESE_FORMS = re.compile("[円価県産発売駅込広気図転単様対関検険沢浜]")
_CHINESE_WORDS = re.compile("[吗么是哪怎几谁呢请这个]|多少|多久")
_ENGLISH_QUESTION = re.compile(r"\W*(?:wh(?:at|o|om|ose|ich|en|ere|y)|how|is|are|do|does|did|can|translate)\b", re.I)
_HAN = re.compile("[一-鿿]")


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can encode but SQLite and HTTP requests cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def is_blank(text: str) -> bool:
    """Return whether `text` has only white space and invisible characters. Punctuation, such as `[]`, is content."""
    return all(unicodedata.category(char).startswith(("Z", "Cc", "Cf")) for char in text)


def is_blank_or_punctuation(text: str) -> bool:
    return all(unicodedata.category(char).startswith(("P", "Z", "Cc", "Cf")) for char in text)


def detect_language_by_script(text: str) -> str:
    if _KANA.search(text):
        return "ja"
    return "zh" if _HAN.search(text) else "en"


def choose_reason_language(question: str, case_text: str = "") -> str:
    """Return the language of `question`, falling back on `case_text` where that is ambiguous."""
    if not any(map(str.isalpha, question)):
        return detect_main_language(case_text)
    # An English question may quote a word of another language.
    if _ENGLISH_QUESTION.match(question) and detect_main_language(question) == "en":
        return "en"
    language = detect_language_by_script(question)
    may_be_japanese = language == "zh" and not _CHINESE_WORDS.search(question)
    return "ja" if may_be_japanese and detect_main_language(question + case_text) == "ja" else language


def truncate_text(text: str, limit: int) -> str:
    """Truncate `text` to `limit` characters. It is redacted first, since a partial secret is undetectable."""
    text = text if len(text) <= limit else redact(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def detect_main_language(text: str) -> str:
    """Return the language that most of a long text is in. A kana or Han character counts as three letters."""
    kana_count, han_count = len(_KANA.findall(text)), len(_HAN.findall(text))
    if (kana_count + han_count) * 3 <= len(re.findall("[A-Za-z]", text)):
        return "en"
    return "ja" if (kana_count + 5 * len(_JAPANESE_FORMS.findall(text))) * 20 > han_count else "zh"


def normalize_for_comparison(text: str) -> str:
    """Normalise text for comparison: fold case and width, and drop white space, quotes and emphasis marks."""
    return re.sub(r"""[\s*`"'“”‘’]+""", "", unicodedata.normalize("NFKC", text).casefold())
