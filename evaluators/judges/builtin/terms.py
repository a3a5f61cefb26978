"""Tokenize text into content terms."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from icu4py.breakers import WordBreaker
from rapidfuzz import process
from rapidfuzz.distance import Indel

from evaluators.judges.builtin import numbers
from evaluators.judges.builtin.latex import BOXED, strip_latex
from evaluators.judges.builtin.numbers import CURRENCIES, ERAS, FRACTION, KANJI, NUMBER, UNIT, UNITS, normalize_number
from evaluators.text import replace_surrogates

_ENGLISH_STOP_WORDS = (
    "a an the of in on at to for from by with as and or but is are was were be been being am do does did has have had "
    "it its this that these those there i you your we our he she his her they their them my me s t d ll re ve m "
    "what which who whom when where why how will would can could might shall should not no yes so also than then "
    "each every about around approximately don doesn didn isn aren wasn weren cannot"
)
_STOP_WORDS = frozenset(_ENGLISH_STOP_WORDS.split()) | frozenset(
    "从到的了是为為在和与及或吗呢吧啊这那该款个之也都就请您你我们约約"
)
_STANDALONE_STOP_WORDS = frozenset("都和约約款个到从")
_HAN = "一-鿿㐀-䶿々\U00020000-\U0003134f"
_MAX_QUOTED_PHRASES = 8
_COUNT = r"(?:\d{1,2}|[一二两三四五六七八九十]{1,3})"
_MORNING, _EVENING = "午前|朝|上午|早上|凌晨", "午後|夜|夕方|下午|晚上|傍晚"
_CLOCK = (
    r"(?<![\d:.])[0-2]?\d(?::[0-5]\d(?![\d:])(?: ?[ap]\.?m\b)?|(?:\.[0-5]\d)? ?[ap]\.?m\b| o'clock)"
    rf"|\b(?:noon|midnight)\b|(?:(?:{_MORNING}|{_EVENING})の? ?{_COUNT}(?:[時点]|:\d\d)"
    rf"|{_COUNT}(?:時(?![間代的期])|点(?=[半钟整])|点(?=\d\d?分))"
    rf"|(?:1[3-9]|2[0-3])点)(?:半|{_COUNT}分|[钟整])?"
)
_WORD = rf"[ァ-ヺー]+|[^\W\d_ぁ-ヿ{_HAN}]+(?:\+\+|#|(?<=\b[a-f])[+-](?!\w))?"
# Most words and characters cannot start a number, and trying each of its forms on them would double the time.
_NUMERIC_START = "zero|one|tw|three|thir|four|forty|five|fif|six|seven|eigh|nine|ten|eleven|noon|midn|half|an "
_NUMERIC_HAN = f"{KANJI}{''.join(ERAS)}{_MORNING}{_EVENING}半".replace("|", "")
_TERM = re.compile(
    rf"(?=[\w$€£−-])(?:(?P<plain>(?!{_NUMERIC_START})[a-z]{{2,}}(?![^\W\d_]|[+#]))"
    rf"|(?P<plain_han>(?![{_NUMERIC_HAN}])[{_HAN}])|(?P<kana>[ぁ-ゖ]+)"
    r"|(?P<date>(?<!\d)\d{4}(?P<dash>[-/.])\d\d?(?P=dash)\d\d?(?!\d))"
    r"|(?P<numeric_date>(?<![\d/])\d\d?/\d\d?/\d{4}(?!\d))"
    r"|(?P<years>(?<![\d-])(?:1\d|20)\d\d[-–]\d\d(?![\d-]))"
    rf"|(?P<era>{'|'.join(ERAS)})(?P<era_year>元|{_COUNT})年"
    r"|(?P<month>(?<![\d.])(?:1[0-2]|0?[1-9])|十[一二]?|[一二三四五六七八九])月"
    rf"|(?P<clock>{_CLOCK})"
    rf"|(?P<fraction>{FRACTION})(?: ?(?P<measure>{UNIT}))?"
    rf"|百分之(?P<percent>{NUMBER}|[一二三四五六七八九十百]{{1,4}})|(?P<tenths>[1-9一二三四五六七八九])割"
    r"|(?P<part>\bhalf an? |半个?|(?:^|(?<=\bin )|(?<=within )|(?<=\bfor )"
    r"|(?<=after )|(?<=about )|(?<=takes )|(?<=\bto ))an? )"
    r"(?P<period>(?:year|month|week|day|hour|minute)\b|年|小时)"
    r"|(?P<sign>[$€£])(?P<sum>\d{1,3}(?:\.\d{1,3})?)(?P<scale>m|bn?)\b"
    rf"|(?P<currency>[$€£] ?)?(?P<number>{NUMBER})(?:[ -]?(?P<unit>{UNIT})(?P<half>(?<=[年間])半)?)?"
    rf"|(?P<han>[{_HAN}])|(?P<word>{_WORD}))"
)
_NUMERIC_DATE = re.compile(r"(?<![\d/])(\d\d?)[/.-](\d\d?)[/.-]\d{4}(?!\d)")
_CITATION = re.compile(
    r"(?=[\[¹²³⁰⁴-⁹])(?:(?<=\S)\[\^?\d{1,2}\^?\]|(?:(?<=[^\W\d]{3})|(?<=\d{4})|(?<=[.”]))[¹²³⁰⁴-⁹]+)"
)
# Text copied from a page can lose the spaces around its emphasis: "painted byLeonardo da Vinciin 1498".
_MISSING_SPACE = re.compile(r"\b([a-z]{2,})(?=[A-Z][a-z])")
_MODAL_MAY = re.compile(r"(?<!\d )(?<!in )may (?!of\b)[a-z]")
# The A of "Vitamin A" and the I of "World War I" are not stop words.
_LETTER_AS_NAME = re.compile(r"[AIDMST](?<=[a-z] .)(?= *(?:[,;)]|\.?$))")
_BELOW_ZERO = re.compile(r"(?:(?<![\d胜])(?:マイナス|氷点下|零下|负)|(?<=[はが是为])[-−])(?=\d)")
_ACCENT = re.compile("[\u0300-\u036f]")
_SUFFIX = re.compile(r"(?<=\w{3})(?:ies|ied|ings?|ed|es|ys|(?<!s)s|e|y)$|(?<=[ァ-ヺー]{3})ー$")
_DOUBLED_CONSONANT_SUFFIX = re.compile(r"(?<=\w\w)([bdglmnprt])\1(?:ing|ed)$")
_IRREGULAR_VERBS = (
    "write wrote written, sing sang sung, win won, make made, build built, begin began begun, take took taken, "
    "give gave given, come came, become became, send sent, sell sold, pay paid, buy bought, hold held"
)
_IRREGULAR_LEMMAS = {form: forms.split()[0] for forms in _IRREGULAR_VERBS.split(", ") for form in forms.split()}
_CAPITALISED = re.compile(r"[A-ZÀ-Þ](?<![A-Za-z].)[A-Za-zÀ-ɏ]*")
_CJK_CHARACTER = re.compile(f"[ぁ-ヿ{_HAN}]")
# The hiragana that end a Japanese verb or adjective. A particle or "です" begins another word.
_INFLECTION = re.compile("(?:[^はがをにでとのもへやだ](?<=[ぁ-ゖ])(?:(?!です|[をはへ])[ぁ-ゖ])*)?")
_KATAKANA_TO_HIRAGANA = {code: code - 0x60 for code in range(ord("ァ"), ord("ヶ") + 1)}


class Term(NamedTuple):
    kind: Literal["word", "han", "kana", "number"]
    key: str
    start: int
    end: int
    unit: str | None = None


class TokenizedText:
    """Normalized text. `tokens` is every token, and `terms` the content terms.

    `source` is the original text, and `raw` is that without LaTeX and citation marks, with its case preserved.
    """

    def __init__(self, raw: str) -> None:
        self.source = raw
        raw = BOXED.sub(r"\1", strip_latex(raw))
        without_citations = raw if raw.isascii() and "[" not in raw else _CITATION.sub("", raw)
        self.raw, missing_space_count = _MISSING_SPACE.subn(r"\1 ", without_citations)
        self.has_missing_spaces = missing_space_count > 0
        self.text = _fold_text(self.raw)
        self.has_cjk = not raw.isascii() and bool(_CJK_CHARACTER.search(self.text))
        self.tokens = list(_iter_tokens(self.text))
        # Hiragana (mostly grammar) and stop words are dropped, unless the text has nothing else ("The Who", "りんご").
        letters = {letter.lower() for letter in _LETTER_AS_NAME.findall(raw)}
        non_kana = (token for token in self.tokens if token.kind != "kana")
        self.content_terms = [token for token in non_kana if token.key in letters or not self._is_stop_word(token)]
        self.terms = self.content_terms or self.tokens
        self._by_key: dict[str, list[Term]] = {}
        for term in self.tokens:
            self._by_key.setdefault(term.key, []).append(term)
            if term.unit and (quantity := numbers.to_base_unit(term.key, term.unit)):
                self._by_key.setdefault(quantity, []).append(term)
        self.words = [key for key, terms in self._by_key.items() if terms[0].kind == "word"]

    def _is_stop_word(self, token: Term) -> bool:
        """Return whether a token is a stop word. Some count only on their own: 都 does, but not in 成都."""
        if token.key in _STANDALONE_STOP_WORDS:
            return _STOP_WORDS.issuperset(self.text[slice(*self.get_word_span(token.start))])
        return self.get_spelling(token) in _STOP_WORDS

    def find_occurrences(self, term: Term, source: TokenizedText) -> list[Term]:
        """Return the occurrences in this text of a term from `source`."""
        candidates = self._by_key.get(term.key, [])
        if term.kind == "word":
            return candidates if candidates or len(term.key) < 6 else self._find_misspellings(term.key)
        if term.kind == "number":
            compatible = [other for other in candidates if numbers.are_units_compatible(term.unit, other.unit)]
            compatible = [other for other in compatible if other.key == term.key or not term.unit]
            quantity = numbers.to_base_unit(term.key, term.unit) or ""
            # 25% is 0.25, and is not 0.25%.
            converted = self._by_key.get(quantity, [])
            return compatible or [other for other in converted if other.key != quantity or not other.unit]
        if term.kind == "han":
            # One shared character is coincidence (北京, 南京), so it must share a bigram or start a word.
            if candidates and (bigrams := source._bigrams.get(term.start)):
                return [other for other in candidates if not bigrams.isdisjoint(self._bigrams.get(other.start, ()))]
            return [other for other in candidates if self.get_word_span(other.start)[0] == other.start]
        stem = re.sub("(?<=..)(?:です|でした|だ)$", "", term.key)
        matches = re.finditer(stem, self.text.translate(_KATAKANA_TO_HIRAGANA))
        return [Term("kana", stem, *match.span()) for match in matches]

    def get_word_span(self, offset: int) -> tuple[int, int]:
        """Return the start and end of the Chinese or Japanese word at `offset`."""
        index = bisect_right(self._word_boundaries, offset)
        return self._word_boundaries[index - 1], self._word_boundaries[index]

    @cached_property
    def _word_boundaries(self) -> list[int]:
        # ICU has one dictionary for both languages. It counts in UTF-16, so the lengths are taken from the words.
        return [0, *accumulate(map(len, WordBreaker(replace_surrogates(self.text), "ja")))]

    def _find_misspellings(self, key: str) -> list[Term]:
        closest = process.extractOne(key, self.words, scorer=Indel.normalized_similarity, score_cutoff=0.9)
        return self._by_key[closest[0]] if closest else []

    def get_terms_by_key(self, key: str) -> list[Term]:
        return self._by_key.get(key, [])

    @cached_property
    def _bigrams(self) -> dict[int, set[str]]:
        """Map each Han character's position to the bigrams that it is in.

        A bigram that starts inside a word and ends outside it is left out, so 東京都 does not contain 京都.
        """
        bigrams: dict[int, set[str]] = {}
        starts = {term.start for term in self.content_terms if term.kind == "han"}
        for term in self.content_terms:
            bigram = self.text[term.start : term.start + 2]
            if term.kind == "han" and term.start + 1 in starts:
                start, end = self.get_word_span(term.start)
                if start < term.start and end == term.end:
                    continue
                bigrams.setdefault(term.start, set()).add(bigram)
                bigrams.setdefault(term.start + 1, set()).add(bigram)
        return bigrams

    @cached_property
    def _capitalised_words(self) -> set[str]:
        return set(_fold_text(" ".join(_CAPITALISED.findall(self.raw))).split())

    def is_name(self, term: Term) -> bool:
        return term.kind == "word" and self.get_spelling(term) in self._capitalised_words

    @cached_property
    def ambiguous_dates(self) -> set[str]:
        """Return the dates such as 03/04/2025, which is in March to some readers and in April to others."""
        return {date[0] for date in _NUMERIC_DATE.finditer(self.text) if 12 >= int(date[1]) != int(date[2]) <= 12}

    @cached_property
    def letters(self) -> str:
        """Return the text without spaces and punctuation, and with katakana as hiragana."""
        letters = re.sub(r"[\W_]+", "", self.text)
        return letters.translate(_KATAKANA_TO_HIRAGANA) if self.has_cjk else letters

    def get_spelling(self, term: Term) -> str:
        return self.text[term.start : term.end]

    def exclude_question_terms(self, question: TokenizedText) -> list[Term]:
        keys = question._by_key
        return [term for term in self.terms if term.key not in keys or not question.find_occurrences(term, self)]

    def quote_terms(self, terms: Iterable[Term]) -> str:
        """Return the terms in quotation marks for a message, extended to whole words and with neighbours joined."""
        spans: list[list[int]] = []
        for term in terms:
            start, end = term.start, term.end
            if term.kind == "han":
                start, end = self.get_word_span(start)
                end = inflection.end() if (inflection := _INFLECTION.match(self.text, end)) else end
            if spans and start >= spans[-1][0] and not self.text[spans[-1][1] : start].strip():
                spans[-1][1] = max(end, spans[-1][1])
            else:
                spans.append([start, end])
        quoted = list(dict.fromkeys(self.text[start:end] for start, end in spans))
        ellipsis = ", …" if len(quoted) > _MAX_QUOTED_PHRASES else ""
        return ", ".join(f"“{phrase}”" for phrase in quoted[:_MAX_QUOTED_PHRASES]) + ellipsis


def count_term_words(terms: list[Term]) -> float:
    """Estimate the number of words in the terms. A Han character counts as half a word."""
    return len(terms) - [term.kind for term in terms].count("han") / 2


def compile_phrases(english: str, cjk: str) -> re.Pattern[str]:
    """Compile one pattern from an English and a Chinese or Japanese one, each tried only where it could start."""
    return re.compile(rf"\b(?=[a-z])(?:{english})|(?=[^\x00-\x7f])(?:{cjk})")


@lru_cache(maxsize=256)
def tokenize_text(raw: str) -> TokenizedText:
    return TokenizedText(raw)


def _fold_text(raw: str) -> str:
    if raw.isascii():
        return raw.lower()
    folded = unicodedata.normalize("NFKD", raw).casefold().replace("’", "'")
    return _BELOW_ZERO.sub(" -", unicodedata.normalize("NFC", _ACCENT.sub("", folded)))


@lru_cache(maxsize=8192)
def _normalize_word(word: str) -> tuple[Literal["word", "number"], str]:
    if word in numbers.NUMBER_WORDS:
        return "number", str(numbers.NUMBER_WORDS[word])
    if word in numbers.MONTHS:
        return "number", f"month {numbers.MONTHS[word]}"
    word = _IRREGULAR_LEMMAS.get(word, word)
    stem, doubled_count = _DOUBLED_CONSONANT_SUFFIX.subn(r"\1", word)
    return "word", stem if doubled_count else _SUFFIX.sub("", word)


def _iter_tokens(text: str) -> Iterator[Term]:
    for match in _TERM.finditer(text):
        start, end = match.span()
        kind = match.lastgroup
        if kind in ("plain", "word"):
            if match[0] != "may" or not _MODAL_MAY.match(text, start):
                yield Term(*_normalize_word(match[0]), start, end)
        elif kind in ("plain_han", "han", "kana"):
            yield Term("kana" if kind == "kana" else "han", match[0], start, end)
        else:
            if match["unit"] and match["unit"].endswith((" day", " days")):
                # The kind of day (working or calendar) stays in the unit, but is outside the quoted span.
                end = match.end("number")
            yield from (Term("number", key, start, end, unit) for key, unit in _parse_numbers(match))


def _parse_numbers(match: re.Match[str]) -> list[tuple[str, str | None]]:
    """Return the value and the unit of each number in a match."""
    if match["number"]:
        value = normalize_number(match["number"])
        unit = CURRENCIES[match["currency"][0]] if match["currency"] else UNITS.get(match["unit"])
        return [(f"{value}.5" if match["half"] and value.isdigit() else value, unit)]
    if match["sum"]:
        scale = "million" if match["scale"] == "m" else "billion"
        return [(normalize_number(f"{match['sum']} {scale}"), CURRENCIES[match["sign"]])]
    if match["date"] or match["numeric_date"]:
        parts = [int(part) for part in re.split("[-/.]", match[0])]
        year, month, day = parts if match["date"] else (parts[2], *parts[:2])
        month, day = (day, month) if month > 12 else (month, day)
        return [(str(year), None), (f"month {month}", None), (str(day), None)]
    if match["years"]:
        return [(normalize_number(match[0][:4]), None), (normalize_number(match[0][:2] + match[0][5:]), None)]
    if match["era"]:
        return [(str(ERAS[match["era"]] + int(normalize_number(match["era_year"].replace("元", "1")))), "year")]
    if match["month"]:
        return [(f"month {normalize_number(match['month'])}", None)]
    if match["percent"]:
        return [(normalize_number(match["percent"]), "percent")]
    if match["tenths"]:
        return [(f"{normalize_number(match['tenths'])}0", "percent")]
    if match["fraction"]:
        return [(numbers.normalize_fraction(match["fraction"]), UNITS.get(match["measure"]))]
    if match["period"]:
        return [("1" if match["part"].startswith("a") else "0.5", UNITS[match["period"]])]
    return [_parse_time_of_day(match["clock"])]


def _parse_time_of_day(clock: str) -> tuple[str, str]:
    """Return a time on the twelve-hour clock and its unit: "am", "pm", or "clock" if it could be either."""
    if clock in ("noon", "midnight"):
        return "12", "pm" if clock == "noon" else "am"
    parts = [int(normalize_number(part)) for part in re.findall(_COUNT, clock)]
    hour, minute, *_ = *parts, 30 if "半" in clock else 0
    if hour > 12 or re.search(f"p|{_EVENING}", clock):
        period = "am" if hour == 24 else "pm"
    else:
        period = "am" if re.search(f"^0|a|{_MORNING}", clock) else "clock"
    return f"{hour % 12 or 12}:{minute:02}".removesuffix(":00"), period
