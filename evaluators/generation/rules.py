"""Validation of a pair that needs no model."""

import re
from collections.abc import Iterable, Sequence

from rapidfuzz import fuzz

from evaluators.documents.passages import Passage
from evaluators.generation.languages import is_question_in_language, is_reference_in_language, resolve_language
from evaluators.generation.pairs import Pair, PairRejection
from evaluators.judges.builtin.negation import has_negation, is_affirmed, is_negated
from evaluators.judges.builtin.terms import Term, TokenizedText, count_term_words
from evaluators.targets.search import mentions_title
from evaluators.text import (
    detect_language_by_script,
    detect_main_language,
    is_blank_or_punctuation,
    normalize_for_comparison,
)

_GENERIC_NOUN = "product|item|device|model|company|service|plan|book|tool|person|app|feature|policy"
_TEXT_REFERENCE = re.compile(
    r"\b(?:th(?:e|is)|above|given|provided) (?:passage|text|document|excerpt|context|paragraph|section|article)s?\b"
    r"(?! (?:\w+ )?of\b| \w+ in\b)"
    r"|\bthe (?:author|writer|narrator)(?:'s (?:view|opinion|point|argument)"
    r"| (?:say|said|think|mean|mention|argue|claim|suggest|recommend|describe|believe|state|conclude))"
    r"|\baccording to the (?:author|writer)\b(?! of\b)"
    r"|\b(?:mentioned|described|listed|stated|discussed) (?:above|here|earlier)\b|\bmentioned\s*\?|\baforementioned\b"
    r"|^[上本]文|根据[上本]?文|(?:(?<![一-鿿])|[在据照])(?:[本上原]?文|文[章本档]|段落)[中里]|上述|这[篇段]"
    r"|作者(?:认为|提到|说|指出|建议|的观点)|[筆笔]者|(?<!の)[著作]者[はが]"
    r"|(?:この|その)(?:文章|文書|記事|資料|段落)|上記|(?<![一-鿿の])本文[でにの]|前述",
    re.I,
)
_UNNAMED_SUBJECT = re.compile(
    rf"\b(?:this|these|that) (?:{_GENERIC_NOUN})s?\b|\bthe (?:{_GENERIC_NOUN})(?:'s|\s*\?)"
    r"|^\W*(?:\w+ ){0,2}(?:is|are|does|do|can) (?-i:it|they)\b(?!.*\bto\b)|^\W*what (?:is|are) (?:its|their)\b"
    r"|(?:这[个款种些]?|(?<!应)该|此|(?<![一-鿿])本)(?:产品|商品|设备|物品|公司|服务|文章|文档|段落)|^它"
    r"|(?:この|その|(?<![一-鿿])[本当])(?:製品|商品|サービス|文章|文書|記事|資料)",
    re.I,
)
YES_OR_NO = re.compile(r"(?:yes|no|true|false|はい|いいえ|あり|なし|是|否|有|无)[.。]?", re.I)
# A question with fewer terms, such as "What is the price?", has to name its section. A Han character counts as half.
MIN_QUESTION_TERMS = 2.5
# A question with more than this share of its terms in one sentence counts as copied from it.
MAX_TERM_OVERLAP = 0.6

_YES_OR_NO_PREFIX = re.compile(
    r"(?:yes|no|はい|いいえ|[不没]?(?:是的?|有|能|可以?|行|会|用|需?要|支持))(?:[,.!，、。！]|$)", re.I
)
SENTENCE_END = re.compile(r"(?<=[.!?])\s|[。！？\n]")
_SHORT_HAN = re.compile("[一-鿿]{2,4}。?")
_KATAKANA = re.compile("[ァ-ヺー]+")
_CAPITALISED_MID_SENTENCE = re.compile(r"(?<![.!?:;] )(?<!^)(?<![A-Za-z\n])[A-Z][A-Za-z]+")


def is_context_dependent(question: str) -> bool:
    """Return whether `question` refers to something that the system under test is not given."""
    return bool(_TEXT_REFERENCE.search(question) or _UNNAMED_SUBJECT.search(question))


class DuplicatePairIndex:
    """The accepted pairs. `pair in index` tests whether `pair` duplicates one."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._questions: set[str] = set()
        self._questions_by_answer: dict[tuple[int, str], list[str]] = {}
        for pair in pairs:
            self.add(pair)

    def __contains__(self, pair: Pair) -> bool:
        question = _normalize_text(pair.question)
        same_answer_questions = self._questions_by_answer.get((pair.passage, _normalize_text(pair.reference)), [])
        return question in self._questions or any(fuzz.ratio(question, other) > 80 for other in same_answer_questions)

    def add(self, pair: Pair) -> None:
        self._questions.add(question := _normalize_text(pair.question))
        self._questions_by_answer.setdefault((pair.passage, _normalize_text(pair.reference)), []).append(question)


def validate_extracted_pair(pair: Pair, passage: Passage) -> PairRejection | None:
    """Return the rejection of a pair whose reference is the document's own text, or None."""
    if is_blank_or_punctuation(pair.question) or is_blank_or_punctuation(pair.reference):
        return PairRejection("no_pair")
    if not _is_self_contained(pair.question, passage):
        return PairRejection("not_standalone")
    return PairRejection("gives_away") if _is_answer_leaked(pair.question, pair.reference) else None


def validate_written_pair(pair: Pair, passages: Sequence[Passage], language: str | None) -> PairRejection | None:
    """Return the rejection for the first rule that a model's pair breaks, or None. `language` is the requested one."""
    sources = [passages[index] for index in pair.passage_indexes]
    language = resolve_language(language, sources[0])
    turns = [(pair.question, pair.reference, pair.quote)]
    if pair.kind == "conversation":
        turns.append((pair.follow_up, pair.follow_up_reference, pair.second_quote))
    required_texts = [pair.question] if pair.kind == "unanswerable" else [text for turn in turns for text in turn[:2]]
    if any(map(is_blank_or_punctuation, required_texts)):
        return PairRejection("no_pair")
    for question, reference, _ in turns:
        if not is_question_in_language(language, question, sources[0]):
            return PairRejection("wrong_language", question)
        if reference and not is_reference_in_language(language, reference, sources[0]):
            return PairRejection("wrong_language", reference)
    if not all(_is_self_contained(pair.question, passage) for passage in sources):
        return PairRejection("not_standalone")
    if pair.kind == "unanswerable":
        return None
    quoted = [(pair.quote, sources[0]), *([(pair.second_quote, sources[-1])] if sources[1:] or turns[1:] else [])]
    for quote, passage in quoted:
        if not has_quote(passage.text, quote):
            return PairRejection("unsupported", quote)
    if sources[1:]:
        turns = [(pair.question, pair.reference, f"{pair.quote}\n{pair.second_quote}")]
    for question, reference, quote in turns:
        # A comparison's answer may be one of the things that it names.
        if not sources[1:] and _is_answer_leaked(question, reference):
            return PairRejection("gives_away")
        if rejection := validate_reference(question, reference, quote, sources, may_echo=pair.kind == "false_premise"):
            return rejection
    return None


def has_quote(text: str, quote: str) -> bool:
    """Return whether `text` contains `quote`, which may omit parenthesized text."""
    needle, haystack = normalize_for_comparison(quote).strip(".。"), normalize_for_comparison(text)
    return not is_blank_or_punctuation(quote) and (needle in haystack or needle in re.sub(r"\([^()]*\)", "", haystack))


def find_answering_sentence(question: str, passages: Sequence[Passage], subject: str | None) -> str | None:
    """Return a sentence that has most of the terms of `question`, ignoring those of `subject`, or None."""
    question_text = TokenizedText(question)
    terms = question_text.exclude_question_terms(TokenizedText(subject or ""))
    if count_term_words(terms) < MIN_QUESTION_TERMS:
        return None
    sentences = (TokenizedText(part) for passage in passages for part in SENTENCE_END.split(passage.text))
    return next((text.source.strip() for text in sentences if _has_high_overlap(terms, question_text, text)), None)


def validate_reference(
    question: str, reference: str, quote: str, passages: Sequence[Passage], may_echo: bool = False
) -> PairRejection | None:
    """Return why a reference does not follow from its quote: a number, a name or a negation of its own.

    The reference may repeat what the question takes from the passages. With `may_echo`, it may repeat anything in the
    question, as a correction does.
    """
    reference_text, question_text, quote_text = TokenizedText(reference), TokenizedText(question), TokenizedText(quote)
    passage_text = TokenizedText("\n".join(passage.text for passage in passages))
    titles = TokenizedText(" ".join(passage.title or "" for passage in passages))
    is_translated = detect_main_language(question) != passages[0].language

    def is_supported(term: Term) -> bool:
        for text in (quote_text, titles):
            if text.find_occurrences(term, reference_text) or (is_translated and text.get_terms_by_key(term.key)):
                return True
        is_in_question = bool(question_text.find_occurrences(term, reference_text))
        is_in_passage = bool(passage_text.find_occurrences(term, reference_text))
        if _KATAKANA.fullmatch(term.key):
            # Katakana is used for common nouns as well as names.
            return is_in_question or is_in_passage
        return is_in_question and (may_echo or is_in_passage)

    claims = [term for term in reference_text.terms if term.kind == "number" and not _is_bare_one(reference_text, term)]
    # A translation transliterates names.
    claims += [] if is_translated else _find_proper_names(reference_text)
    if unsupported := sorted((term for term in claims if not is_supported(term)), key=lambda term: term.start):
        return PairRejection("not_in_quote", reference_text.quote_terms(unsupported))
    is_contradicted = not may_echo and _has_contradiction(reference_text, quote_text)
    return PairRejection("contradicts", reference) if is_contradicted else None


def is_reworded(pair: Pair, passage: Passage) -> bool:
    """Return whether the question's term overlap with its quote, ignoring the title, is at most `MAX_TERM_OVERLAP`."""
    question, quote = TokenizedText(pair.question), TokenizedText(pair.quote)
    terms = question.exclude_question_terms(TokenizedText(passage.title or ""))
    return not _has_high_overlap(terms, question, quote)


def _has_high_overlap(terms: list[Term], question: TokenizedText, text: TokenizedText) -> bool:
    shared_terms = [term for term in terms if text.find_occurrences(term, question)]
    return count_term_words(shared_terms) > MAX_TERM_OVERLAP * count_term_words(terms)


def _is_bare_one(text: TokenizedText, term: Term) -> bool:
    """Return whether a number is a bare "one", which is as often a pronoun or part of a word."""
    return not term.unit and text.get_spelling(term) in ("one", "一") and len(text.terms) > 2


def _find_proper_names(text: TokenizedText) -> list[Term]:
    """Return the capitalised and the katakana words. A sentence's first word counts only if the text is all names.

    Han characters have no capitals, so they count where they are the whole text and short enough to be one name.
    """
    if _SHORT_HAN.fullmatch(text.raw) and not _is_yes_or_no(text.raw):
        return [term for term in text.terms if term.kind == "han"]
    words = [term for term in text.terms if term.kind == "word"]
    if not YES_OR_NO.fullmatch(text.raw) and all(map(text.is_name, words)):
        return words
    capitalised = {word.lower() for word in _CAPITALISED_MID_SENTENCE.findall(text.raw)}
    return [term for term in words if text.get_spelling(term) in capitalised or _KATAKANA.fullmatch(term.key)]


def _has_contradiction(reference: TokenizedText, quote: TokenizedText) -> bool:
    """Return whether one of the texts denies a term that the other, which has no negation at all, affirms."""
    for negated, other in ((reference, quote), (quote, reference)):
        if has_negation(negated) and not has_negation(other):
            for term in negated.terms:
                is_denied = all(is_negated(negated, match) for match in negated.get_terms_by_key(term.key))
                matches = other.find_occurrences(term, negated) if is_denied else None
                if matches and all(is_affirmed(other, match) for match in matches):
                    return True
    return False


def _is_yes_or_no(reference: str) -> bool:
    return bool(YES_OR_NO.fullmatch(reference) or _YES_OR_NO_PREFIX.match(reference))


def _is_answer_leaked(question: str, reference: str) -> bool:
    return not TokenizedText(reference).exclude_question_terms(TokenizedText(question)) and not _is_yes_or_no(reference)


def _normalize_text(text: str) -> str:
    return normalize_for_comparison(text).rstrip("?.。")


def _is_self_contained(question: str, passage: Passage) -> bool:
    question_text, title = TokenizedText(question), TokenizedText(passage.title or "")
    # A few words of a long name are enough.
    min_title_terms = min(0.75 * len(title.terms), 8 if passage.language != "en" else 3)
    match_count = sum(bool(question_text.find_occurrences(term, title)) for term in title.terms)
    is_named = mentions_title(question, passage.title) or match_count >= min_title_terms
    if title.terms and is_named:
        # A heading such as "Weight" names no thing, and a product's name may have any words in it.
        return not is_context_dependent(question.replace(passage.title or "", " X "))
    has_ascii_title = normalize_for_comparison(passage.title or "").isascii()
    is_translated = detect_language_by_script(question) != passage.language and not has_ascii_title
    needs_name = passage.is_row or count_term_words(question_text.terms) < MIN_QUESTION_TERMS
    if title.terms and needs_name and not is_translated:
        subjects = (normalize_for_comparison(fact.subject or fact.label) for fact in passage.facts)
        if not any(subject in normalize_for_comparison(question) for subject in subjects):
            return False
    return not is_context_dependent(question)
