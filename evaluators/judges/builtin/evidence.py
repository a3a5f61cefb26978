"""Decide whether an answer asserts the reference, or only contains it.

One word can invert an answer ("formerly", "apart from", 以外), and no denylist is complete. So the words allowed beside
the reference are an allowlist, and any other word makes the verdict unsure.
"""

import re
from itertools import islice, pairwise, takewhile

from evaluators.judges.builtin.hedges import CONTRAST, CORRECTION, contains_alternatives, find_asides
from evaluators.judges.builtin.matching import Match, classify_number
from evaluators.judges.builtin.negation import NEGATION
from evaluators.judges.builtin.terms import Term, compile_phrases, count_term_words, tokenize_text

# How many of a long question's terms a sentence has to repeat to count as restating it.
MIN_RESTATED_TERMS = 3
# Words that link a question to its answer and make no claim.
_LINKING_WORDS = tokenize_text(
    "answer correct final sure exactly total altogether currently now please thanks cost take get need use call name "
    "known refer locate situate base find found hold come run type kind term word place "
    "答案 答え 正解 目前 现在 現在 一共 总共 合計 位于 位於 叫做 名为 需要 必要 使用 由 有 即可"
)
_GRAMMATICAL_KANA = re.compile(
    "(?>です|ます|[あなお][りる]|いたし|する|され|かかり|ください|まで|[はがをにでとのもへやおごだしているねよ])*"
)
# Stop words that can negate, compare or hedge.
_QUALIFIER = compile_phrases(r"(?:no|but|or|than|would|could|might|may(?= [a-z])|should|used to be)\b", "或|吗")
# Symbols that tokenization drops but that change a formula. Each group lists one symbol's spellings.
_MATH_SYMBOLS = re.compile(
    r"(<=|≤|≦|\\leq?\b)|(>=|≥|≧|\\geq?\b)|(!=|≠|\\neq?\b)"
    r"|(±|\+/-|\\pm\b)|(√|sqrt)|(π|\\pi\b)|(<)|((?<![-=>\n])>)|(\+)|(\^)"
)
_PAST_AUXILIARY = re.compile(r"\b(?:was|were|had|did|used)\b")
_PAST_VERB = re.compile(
    rf"{_PAST_AUXILIARY.pattern}|\b(?:(?<=who )\w+ed|won|wrote|sang|made|built|said|took|became|came)\b"
)
_PRESENT_AUXILIARY = re.compile(r"\b(?:is|are|does|do|has|have|can)\b|'s\b")
_ARTICLE = r"""(?:(?:the|an?)\s)?[*“"‘'$]*"""
# As in "… is Canberra" and "… written by the novelist George Eliot".
_ANSWER_PREFIX = re.compile(
    rf"(?:\b(?:is|are|was|were|as|called|named|in|on|at)\s|:\s|\bby\s(?:(?!of|to|from)[\w-]+\s){{0,4}}){_ARTICLE}$"
)
_CLAUSE_END = re.compile(r"[,;:()!?、。\n—]|\.(?:\s|$)|$")
_SENTENCE_END = re.compile(r"(?<=[a-z\d)”\"]{2})(?<!\b[dmjs][rt])[.!?](?:\s|$)|[。\n]")


def is_reference_asserted(match: Match) -> bool:
    """Return whether the answer adds nothing to the reference, or starts by stating it as the answer."""
    reference, answer = match.reference, match.answer
    if not match.matched or find_asides(answer) or _is_rearranged(match):
        return False
    # Question terms are allowed, unless one could be an alternative or replace a missing term.
    is_alternative = contains_alternatives(match.question) and bool(match.absent or not match.new_reference_terms)
    other_terms = (term for term in answer.content_terms if not reference.find_occurrences(term, answer))
    has_only_reference = all(_LINKING_WORDS.find_occurrences(term, answer) for term in other_terms)
    if (has_only_reference or not (is_alternative or match.absent)) and has_no_extra_content(match):
        return True
    return not is_alternative and _is_asserted_in_first_clause(match)


def has_no_extra_content(match: Match) -> bool:
    """Return whether the answer has only the words of the question and the reference, and linking words."""
    return not _find_novel_terms(match, len(match.answer.text)) and not _is_qualified(match, len(match.answer.text))


def _find_novel_terms(match: Match, end: int) -> list[Term]:
    """Return the answer's terms before offset `end` that could change its claim about the reference."""
    # "Originally" is only another form of the question's "original".
    stems = {word[:6] for word in match.question.words}
    terms = (term for term in match.extra if term.start < end and term.key[:6] not in stems)
    return [term for term in terms if not _LINKING_WORDS.find_occurrences(term, match.answer)]


def _is_qualified(match: Match, end: int) -> bool:
    """Return whether the answer, before offset `end`, adds a negation, hedge or past tense, or changes math symbols."""
    prefix, known_text = match.answer.text[:end], f"{match.question.text}\n{match.reference.text}"
    qualifiers = [hit[0] for pattern in (NEGATION, _QUALIFIER) for hit in pattern.finditer(prefix)]
    has_new_qualifier = any(not re.search(rf"(?<![a-z]){word}(?![a-z])", known_text) for word in qualifiers)
    if has_new_qualifier or "?" in prefix.lstrip("?"):
        return True
    if not _find_math_symbols(match.reference.text) <= _find_math_symbols(prefix) <= _find_math_symbols(known_text):
        return True
    changes_tense = _PAST_AUXILIARY.search(prefix) and _PRESENT_AUXILIARY.search(match.question.text)
    if changes_tense and not _PAST_VERB.search(known_text):
        return True
    # A run of hiragana may be a piece of the question or the reference, followed by particles and endings.
    runs = (token.key[:60] for token in match.answer.tokens if token.kind == "kana" and token.start < end)
    return not all(
        any(run[:index] in known_text and _GRAMMATICAL_KANA.fullmatch(run, index) for index in range(len(run) + 1))
        for run in runs
    )


def _find_math_symbols(text: str) -> set[int | None]:
    return {symbol.lastindex for symbol in _MATH_SYMBOLS.finditer(text)}


def _is_asserted_in_first_clause(match: Match) -> bool:
    """Return whether the first clause gives the reference as the answer to the question, and is not retracted."""
    question, answer = match.question, match.answer
    start, end = _find_mention_span(match)
    clause_end = next(_CLAUSE_END.finditer(answer.text, end)).start()
    sentence_ends = (boundary.end() for boundary in _SENTENCE_END.finditer(answer.text, end))
    next_end = next(islice(sentence_ends, 1, 2), len(answer.text))
    first_offsets = [hits[0].start for term in question.terms if (hits := answer.find_occurrences(term, question))]
    repeated_count = sum(offset < clause_end for offset in first_offsets)
    min_repeated_count = min(len(question.terms) / 2, MIN_RESTATED_TERMS)
    if _SENTENCE_END.search(answer.text, 0, end - 1) or repeated_count < min_repeated_count:
        return False
    is_retracted = CORRECTION.search(answer.text, end) or CONTRAST.search(answer.text, end, next_end)
    has_conflict = any(match.find_conflicting_numbers(term) for term in match.matched if term.kind == "number")
    if is_retracted or has_conflict or _is_qualified(match, clause_end):
        return False
    if not (novel_terms := _find_novel_terms(match, clause_end)):
        return match.expected_terms[-1] in match.matched
    # In "Oslo hosts staging. Production is in Bern", the question's subject is in the second sentence.
    if not match.is_complete or any(clause_end <= offset < next_end for offset in first_offsets):
        return False
    # One novel term is allowed per restated question term. Names and numbers count half.
    discounted_count = sum(term.kind == "number" or answer.is_name(term) for term in novel_terms)
    weight = count_term_words(novel_terms) - discounted_count / 2
    return weight <= repeated_count and _is_in_answer_position(match, start, end)


def _is_in_answer_position(match: Match, start: int, end: int) -> bool:
    """Return whether the mention follows "is" or "by", replaces the question's "which", or starts the sentence."""
    question, answer = match.question, match.answer
    # It may be the last of several names: "in Benghazi, Libya", or "by Warren and Mercer".
    if answer.text.endswith((", ", " and "), 0, start):
        names = takewhile(answer.is_name, reversed([term for term in answer.terms if term.end <= start]))
        start = min((name.start for name in names if name in match.extra), default=start)
    before = answer.text[max(0, start - 50) : start]
    previous_word = re.search(rf"(\w+)\s{_ARTICLE}$", before)
    if previous_word and re.search(rf"\b{previous_word[1]}(?: (?:which|what|whom?|how many)\b|\W*$)", question.text):
        return True
    if verb := re.fullmatch(rf"\W*{_ARTICLE}", before) and re.match(r"[*”\"]*\s(\w+)", answer.text[end : end + 40]):
        parsed_verb = tokenize_text(verb[1])
        is_in_question = any(question.find_occurrences(term, parsed_verb) for term in parsed_verb.content_terms)
        return is_in_question or verb[1] in ("is", "are", "was", "were")
    return bool(_ANSWER_PREFIX.search(before))


def _find_mention_span(match: Match) -> tuple[int, int]:
    """Return the start and end offsets of the answer's first mention of the reference."""
    reference, answer = match.reference, match.answer
    occurrences = [match.occurrences[term][0] for term in match.matched]
    start, end = min(occurrence.start for occurrence in occurrences), max(occurrence.end for occurrence in occurrences)
    # The mention may begin with a word that the question has too, and a year may come with its month and day.
    is_year = any(term.kind == "number" and classify_number(reference, term) == "year" for term in match.matched)
    for term in reversed([term for term in answer.terms if term.end <= start]):
        is_date_part = is_year and term.kind == "number" and classify_number(answer, term) in ("month", "day of month")
        if answer.text[term.end : start].strip(" ,") or not (is_date_part or reference.find_occurrences(term, answer)):
            break
        start = term.start
    return start, end


def _is_rearranged(match: Match) -> bool:
    """Return whether the same words have other roles, as in "Tom is Ann's manager" where Ann is Tom's."""
    question, answer = match.question, match.answer
    start, end = _find_mention_span(match)
    if match.is_out_of_order or (answer.text.startswith("'s ", end) and "whose" not in question.text):
        return True
    before = [term for term in answer.terms if term.end <= start][-2:]
    if len(before) < 2 or answer.text[before[1].end : start].strip():
        return False
    return any((verb.key, noun.key) == (before[1].key, before[0].key) for verb, noun in pairwise(question.terms))
