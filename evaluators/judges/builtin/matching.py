"""Align an answer's terms with those of one reference."""

import re
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import pairwise

from rapidfuzz.distance import Indel, Levenshtein, Prefix

from evaluators.judges.builtin.contrasts import find_contrast_mentions
from evaluators.judges.builtin.numbers import get_dimension, to_base_unit
from evaluators.judges.builtin.stance import find_stance_end
from evaluators.judges.builtin.terms import Term, TokenizedText, count_term_words

# In a longer text, an apparent contradiction is often about another subject.
MAX_SHORT_WORDS = 15
# The quadratic comparisons of reference and answer terms are skipped above this many pairs.
MAX_TERM_PAIRS = 50_000

WHO_QUESTION = re.compile(r"\bwho(?:m|se)?\b|誰|だれ|谁|哪位")
WHEN_QUESTION = re.compile(r"\b(?:when|(?:what|which) (?:year|date))\b|いつ|何年|什么时候|哪一?年|何时")
AMOUNT_QUESTION = re.compile(
    r"how (?:many|much|long|old|far|heavy|big|tall|high)|^when\b|version"
    r"|いくら|いつ|何[日年人時回個]|どのくらい|多[少久长大]|几"
)
LIST_SEPARATOR = re.compile(r"\b(?:and|or)\b|[,、&/和及与とや]")
_YEAR = re.compile(r"1\d{3}|20\d\d")
_APPROXIMATION = re.compile(
    r"(?:(?<![a-z])(?:about|around|approximately|roughly|nearly|almost|over|than|some)|[~約约]|およそ|大约) ?$"
)
_ACRONYM = re.compile(r"[A-Z](?<![A-Za-z].)\.?(?:[A-Z]\.?){1,5}(?![A-Za-z])")
_NAME_SUFFIX = re.compile("i?a?n|es|ish|ism|ist|ic|al|[a-z]")
_PUNCTUATION = re.compile(r"[,;:!?()、。\n]|(?<=\w\w)\.")
_LIST_ITEM_PREFIX = re.compile(r"(?:^|[\n:;。.] ?)\s*\(?$")


@lru_cache(maxsize=64)
def find_new_terms(text: TokenizedText, question: TokenizedText) -> list[Term]:
    """Return the terms that a text adds to the question, without list numbers and footnote marks."""
    terms = text.exclude_question_terms(question)
    return [term for term in terms if term.kind != "number" or not _is_list_or_footnote_marker(text, term)]


class Match:
    """An answer aligned with one reference.

    `expected_terms` are those that the reference adds to the question. `occurrences` maps each to its answer terms.
    """

    def __init__(self, question: TokenizedText, reference: TokenizedText, answer: TokenizedText) -> None:
        self.question, self.reference, self.answer = question, reference, answer
        self.new_reference_terms = find_new_terms(reference, question)
        self.expected_terms = self.new_reference_terms or reference.terms
        self.new_answer_terms = find_new_terms(answer, question)
        self.is_within_pair_limit = len(reference.terms) * len(answer.terms) <= MAX_TERM_PAIRS
        self.occurrences = {term: self._find_occurrences(term) for term in self.expected_terms}
        self.matched = [term for term in self.expected_terms if self.occurrences[term]]
        self.absent = [term for term in self.expected_terms if not self.occurrences[term]]
        self.recall = len(self.matched) / len(self.expected_terms)
        # Repeats of a term share one list of occurrences.
        distinct_lists = {id(occurrences): occurrences for occurrences in self.occurrences.values()}.values()
        aligned = {occurrence for occurrences in distinct_lists for occurrence in occurrences}
        body_start = find_stance_end(answer)
        # The answer's terms that are in neither the question nor the reference.
        self.extra = [
            term
            for term in self.new_answer_terms
            if term.start >= body_start
            and term not in aligned
            and not (reference.get_terms_by_key(term.key) and reference.find_occurrences(term, answer))
        ]
        # The absent terms with an approximate match: another form of the word, or a rounded number.
        self.near_matches = [term for term in self.absent if self.is_within_pair_limit and self._has_near_match(term)]

    @property
    def is_short(self) -> bool:
        return max(count_term_words(self.new_answer_terms), count_term_words(self.expected_terms)) <= MAX_SHORT_WORDS

    @property
    def is_complete(self) -> bool:
        """Whether the answer has every expected term, except possibly a middle name."""
        return all(self.reference.is_name(term) and term in self.expected_terms[1:-1] for term in self.absent)

    @property
    def is_near_copy(self) -> bool:
        """Whether the answer differs from the reference by only a few words, each of which can invert its meaning."""
        return self.is_within_pair_limit and self.recall >= 0.8 and count_term_words(self.extra) <= 3

    @cached_property
    def is_out_of_order(self) -> bool:
        """Whether the reference's terms are reordered: "from Osaka to Tokyo" for "from Tokyo to Osaka".

        The parts of a date may be in any order.
        """
        if not self.is_within_pair_limit or any(term.key.startswith("month ") for term in self.expected_terms):
            return False
        offset = -1
        for term in self.matched:
            if not (later_offsets := [other.start for other in self.occurrences[term] if other.start >= offset]):
                return True
            offset = min(later_offsets)
        return False

    def find_conflicting_numbers(self, number: Term) -> list[Term]:
        """Return the answer's extra numbers that could replace the reference's `number`."""
        if not self.is_within_pair_limit:
            return []
        category, answer_length = classify_number(self.reference, number), len(self.new_answer_terms)
        return [
            other
            for other in self.extra
            if other.kind == "number"
            and (other.key == number.key or _can_replace(category, classify_number(self.answer, other), answer_length))
        ]

    @cached_property
    def replacements(self) -> list[tuple[Term, Term]]:
        """Pair each missing term of the reference with the term that the answer has beside the same neighbour."""
        reference, answer = self.reference, self.answer
        if not (self.matched and self.extra and self.is_within_pair_limit) or len(reference.terms) < 2:
            return []
        unsearched_terms = (term for term in reference.terms if term not in self.occurrences)
        occurrences = self.occurrences | {term: answer.find_occurrences(term, reference) for term in unsearched_terms}
        missing = {term for term in reference.terms if not occurrences[term]}
        missing -= {term for term in self.near_matches if term.kind != "han"}
        indexes = {term: index for index, term in enumerate(answer.terms)} if missing else {}
        pairs = []
        for left, right in pairwise(reference.terms):
            for term, neighbour, step in ((left, right, -1), (right, left, 1)):
                if term not in missing or _PUNCTUATION.search(reference.text, left.end, right.start):
                    continue
                for occurrence in occurrences[neighbour][:3]:
                    index = indexes.get(occurrence, -2) + step
                    if 0 <= index < len(answer.terms) and (other := answer.terms[index]) in self.extra:
                        connector = _get_connector(answer, *(occurrence, other)[::step])
                        if connector == _get_connector(reference, left, right):
                            pairs.append((term, other))
        return pairs

    def _find_occurrences(self, term: Term) -> list[Term]:
        question, reference, answer = self.question, self.reference, self.answer
        hits = answer.find_occurrences(term, reference)
        if term.key == "a" and term in reference.content_terms and len(reference.terms) > 1:
            # The article in "a good guess" is not the A of "Vitamin A".
            name = reference.text[: term.end].split()[-2:]
            hits = [hit for hit in hits if hit in answer.content_terms or answer.text[: hit.end].split()[-2:] == name]
        if term.unit and self.new_reference_terms:
            # "A week" is seven days, but not where it only repeats "How many days are in a week?".
            hits = [hit for hit in hits if hit.key == term.key or not question.find_occurrences(hit, answer)]
        return hits or (self._find_variants(term) if self.is_within_pair_limit else [])

    def _find_variants(self, term: Term) -> list[Term]:
        """Return the occurrences of `term` in another form, such as a numeric date, a synonym or an acronym."""
        reference, answer = self.reference, self.answer
        if term.kind == "number":
            if month := next((other.key for other in reference.terms if other.key.startswith("month ")), None):
                # Beside a month's name, 12/31 is a date and no fraction.
                month_terms = reference.get_terms_by_key(month)
                dates = {f"{month[6:]}/{day.key}" for day in reference.terms if term in (day, *month_terms)}
                if date_terms := [other for other in answer.terms if answer.get_spelling(other) in dates]:
                    return date_terms
            if _YEAR.fullmatch(term.key) and not term.unit and WHEN_QUESTION.search(self.question.text):
                # No year has five digits: in "opened in 19791." a footnote's number has lost its superscript.
                pattern = rf"{term.key}[1-9]{{1,3}}"
                return [other for other in answer.terms if re.fullmatch(pattern, answer.get_spelling(other))]
            return []
        for mention in find_contrast_mentions(reference):
            if mention.contains(term):
                for other in find_contrast_mentions(answer):
                    if other[:2] == mention[:2]:
                        return [token for token in answer.tokens if other.contains(token)]
        if term.kind != "word":
            return []
        word = reference.get_spelling(term)
        if answer.has_missing_spaces and len(word) >= 3:
            prefixed_terms = [other for other in answer.terms if answer.get_spelling(other).startswith(word)]
            if prefixed_terms:
                return prefixed_terms
        return self._find_compounds(term) or self._find_abbreviations(term)

    def _find_compounds(self, term: Term) -> list[Term]:
        """Find the term where one text joins two words that the other splits: "beekeeper" and "bee keeper"."""
        reference, answer = self.reference, self.answer
        word = reference.get_spelling(term)
        if term.key.isascii() and term.key not in answer.letters:
            return []
        for left, right in pairwise(reference.tokens):
            if term in (left, right) and (joined := answer.get_terms_by_key(reference.get_spelling(left) + right.key)):
                return joined
        pairs = pairwise(answer.tokens)
        return [left for left, right in pairs if answer.get_spelling(left) + answer.get_spelling(right) == word]

    def _find_abbreviations(self, term: Term) -> list[Term]:
        """Find the term where one text abbreviates the other's name: "WHO" and "World Health Organization"."""
        reference, answer = self.reference, self.answer
        if not reference.is_name(term):
            return []
        if (word := reference.get_spelling(term)) in _find_acronyms(reference):
            return answer.get_terms_by_key(word[0]) if word in _find_acronyms(answer) else _find_expansion(word, answer)
        for acronym in _find_acronyms(answer):
            if acronym not in _find_acronyms(self.question) and term in _find_expansion(acronym, reference):
                return next(filter(None, map(answer.get_terms_by_key, (acronym, acronym[:-1], acronym[0]))), [])
        return []

    def _has_near_match(self, term: Term) -> bool:
        if term.kind == "number":
            others = [other for other in self.extra if other.kind == "number"]
            return any(self._is_rounding(term, other) or self._is_same_decade(term, other) for other in others)
        if term.kind != "word":
            return bool(self.answer.get_terms_by_key(term.key))
        return any(self._is_similar_word(term, other) for other in self.extra)

    def _is_similar_word(self, term: Term, other: Term) -> bool:
        if not term.key.isascii() and Indel.normalized_similarity(term.key, other.key) >= 0.75:
            return True
        if other.key[0] != term.key[0] or other.kind != "word":
            return False
        prefix_length, min_length = Prefix.similarity(term.key, other.key), min(len(term.key), len(other.key))
        if min_length >= 3 and self.reference.is_name(term):
            # Zoroastrianism is Zoroastrian, but Nigeria is not Niger, nor Australia Austria.
            suffix = max(term.key, other.key)[prefix_length:]
            # Beside the rest of a name, a shorter form is a nickname or an abbreviation.
            if prefix_length == min_length and (self.matched or _NAME_SUFFIX.fullmatch(suffix)):
                return True
            return prefix_length >= 6 or (min_length > 4 and Levenshtein.distance(term.key, other.key) == 1)
        if min_length == 1 and self.matched and self.reference.is_name(term) and self.answer.is_name(other):
            return True
        shares_stem = prefix_length >= 5 or prefix_length == min_length >= 3
        return shares_stem or Indel.normalized_similarity(term.key, other.key) >= 0.8

    def _is_same_decade(self, year: Term, other: Term) -> bool:
        """Return whether one is a decade and the other a year in it."""
        is_decade = _is_decade(self.reference, year) or _is_decade(self.answer, other)
        return is_decade and len(year.key) == 4 and year.key[:3] == other.key[:-1]

    def _is_rounding(self, number: Term, other: Term) -> bool:
        """Return whether one rounds the other, after a word such as "about" or to three figures of a measurement."""
        categories = {classify_number(self.reference, number), classify_number(self.answer, other)}
        if categories & {"year", "month", "clock", "day of month"}:
            return False
        quantities = [to_base_unit(term.key, term.unit) for term in (number, other)]
        if "percent" in (number.unit, other.unit) and not (number.unit and other.unit):
            quantities = [quantity or term.key for quantity, term in zip(quantities, (number, other), strict=True)]
        if quantities[0] and quantities[1] and quantities[0].split()[1:] == quantities[1].split()[1:]:
            expected, actual = (Decimal(quantity.split()[0]) for quantity in quantities if quantity)
        elif number.unit and other.unit and number.unit != other.unit:
            return False
        else:
            expected, actual = Decimal(number.key), Decimal(other.key)
        is_approximate = _is_approximate(self.reference, number) or _is_approximate(self.answer, other)
        least_precise = max(expected.normalize(), actual.normalize(), key=lambda value: int(value.as_tuple().exponent))
        _, digits, exponent = least_precise.as_tuple()
        is_measurement = len(digits) >= 3 and not 0 <= int(exponent) < 4
        difference = abs(expected - actual)
        if number.unit != other.unit and difference * 100 <= abs(expected):
            return True
        is_close = difference * 2 <= Decimal(10) ** int(exponent) and difference * 20 <= abs(expected)
        return is_close and (is_approximate or is_measurement)


def _is_list_or_footnote_marker(text: TokenizedText, number: Term) -> bool:
    """Return whether `number` numbers a list item, or is a footnote marker attached to a word."""
    digits, before, end = text.get_spelling(number), text.text[max(0, number.start - 6) : number.start], number.end
    if not digits.isdigit() or len(digits) > 3:
        return False
    if text.text[end : end + 1] == "." and len(text.terms) > 6 and re.search(r"[a-z]{4}$|[)”]$", before):
        return True
    is_list_item = re.match(r"[.)、] ?[^\d\s]", text.text[end : end + 3]) and _LIST_ITEM_PREFIX.search(before)
    return bool(is_list_item and text.get_terms_by_key("1") and text.get_terms_by_key("2"))


def _is_approximate(text: TokenizedText, number: Term) -> bool:
    return bool(_APPROXIMATION.search(text.text, max(0, number.start - 15), number.start))


def _is_decade(text: TokenizedText, number: Term) -> bool:
    return text.text.startswith(("0s", "0年代"), number.start + 3)


def classify_number(text: TokenizedText, number: Term) -> str:
    """Return a category such as "year" or "money". A "count" has no unit, and a "vague" one may not be a number."""
    if number.key.startswith("month"):
        return "month"
    if _YEAR.fullmatch(number.key) and number.unit in (None, "year", "second") and "," not in text.get_spelling(number):
        return "year"
    if number.key.isdigit() and len(number.key) <= 2 and number.unit in (None, "day"):
        month_terms = (term for month in range(1, 13) for term in text.get_terms_by_key(f"month {month}"))
        if any(term.start - 5 <= number.end and number.start <= term.end + 2 for term in month_terms):
            return "day of month"
    if text.text.startswith((" century", "世紀", "世纪"), number.end):
        return "century"
    if number.unit:
        return get_dimension(number.unit)
    return "vague" if text.get_spelling(number) in ("one", "first", "second", "一") else "count"


def _can_replace(category: str, other_category: str, answer_length: int) -> bool:
    if category == other_category:
        return True
    categories = {category, other_category}
    is_unitless = categories & {"count", "vague"} and not categories & {"month", "day of month", "century"}
    return bool(is_unitless) and (answer_length <= 3 or not categories & {"year", "vague"})


def _get_connector(text: TokenizedText, left: Term, right: Term) -> str:
    """Return the stop words between `left` and `right`, without articles and quotation marks."""
    return re.sub(r"\b(?:an?|the|your)\b|[\s\"'“”「」『』《》-]", "", text.text[left.end : right.start])


@lru_cache(maxsize=64)
def _find_acronyms(text: TokenizedText) -> list[str]:
    return list(dict.fromkeys(acronym.replace(".", "").lower() for acronym in _ACRONYM.findall(text.raw)))


def _find_expansion(acronym: str, text: TokenizedText) -> list[Term]:
    index = "".join(text.text[term.start] for term in text.terms).find(acronym)
    expansion = text.terms[index : index + len(acronym)] if index >= 0 else []
    return expansion if len(acronym) > 2 or all(map(text.is_name, expansion)) else []
