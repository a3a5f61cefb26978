"""Compute the logistic model's features for an answer and a reference. Each name is a key of weights.json."""

import math
import re
from collections.abc import Iterator

from rapidfuzz import fuzz

from evaluators.judges.builtin.hedges import contains_alternatives, find_asides, has_uncertainty
from evaluators.judges.builtin.matching import LIST_SEPARATOR, MAX_SHORT_WORDS, WHEN_QUESTION, WHO_QUESTION, Match
from evaluators.judges.builtin.negation import has_negation, is_affirmed, is_negated, is_rejected
from evaluators.judges.builtin.probabilities import Features
from evaluators.judges.builtin.stance import is_yes_no_question
from evaluators.judges.builtin.terms import Term, count_term_words

_SENTENCE_END = re.compile(r"(?<=[a-z\d)”\"]{2})[.!?]\s|[。\n]")
_COMPARISON_PREFIX = re.compile(r"(?:\b(?:than|unlike|followed by|although|whereas)\b(?: \w+)? |比)$")
_ALTERNATIVE_SEPARATOR = re.compile(r",? or |,(?!\d{3})|[、?或か]")


def extract_match_features(match: Match) -> Features:
    question, reference, answer = match.question, match.reference, match.answer
    expected, matched, absent = match.expected_terms, set(match.matched), set(match.absent)
    recall, near_ratio = match.recall, len(match.near_matches) / len(expected)
    names = [term for term in expected if reference.is_name(term)]
    is_name = len(names) == len(expected)
    numbers = [term for term in expected if term.kind == "number"]
    absent_numbers = [term for term in numbers if term in absent and term not in match.near_matches]
    first_offset = min((match.occurrences[term][0].start for term in matched), default=0)
    precision = 1 - len(match.extra) / (len(match.new_answer_terms) or 1) if matched else 0
    is_partial = bool(matched and absent)
    is_short_form = is_partial and not match.extra
    has_conflicting_number = any(match.find_conflicting_numbers(term) for term in numbers if term in matched)
    extra_count = count_term_words(match.extra)
    log_extra_count = math.log1p(min(extra_count, 100))
    has_month = any(term.key.startswith("month ") for term in numbers)
    han_near_count = sum(term.kind == "han" for term in match.near_matches)
    replaced_names = [pair for pair in match.replacements if reference.is_name(pair[0]) and answer.is_name(pair[1])]
    is_altered = bool(match.replacements) and extra_count <= count_term_words(match.absent) + 2
    has_no_match = not matched and not near_ratio
    is_brief = bool(matched) and count_term_words(match.new_answer_terms) <= MAX_SHORT_WORDS
    is_terse = len(answer.text) < 80 and count_term_words(answer.terms) - count_term_words(match.new_answer_terms) <= 2
    has_alternatives = is_brief and is_terse and contains_alternatives(answer) > contains_alternatives(reference)
    alternative_count = len(_ALTERNATIVE_SEPARATOR.split(answer.text)) if has_alternatives else 0
    is_compared = is_brief and bool(_COMPARISON_PREFIX.search(answer.text, max(0, first_offset - 25), first_offset))
    has_cjk, is_who_question = reference.has_cjk, bool(WHO_QUESTION.search(question.text))
    asks_who_or_when = is_who_question or bool(WHEN_QUESTION.search(question.text))
    # "World War I" is in "World War II" letter for letter, and so is 京都 in 東京都.
    is_fragment = has_no_match or bool(absent and (has_cjk or match.replacements))
    return {
        "constant": 1,
        "share of the reference's terms found": recall,
        "share found in a like form": near_ratio,
        "none found": not matched,
        "some found, and under a third": 0 < recall < 1 / 3,
        "partly found, in a long answer": is_partial * (1 - recall) * (extra_count > 2 * MAX_SHORT_WORDS),
        "how many are found": math.log1p(min(count_term_words(match.matched), MAX_SHORT_WORDS)),
        "how many are absent": math.log1p(count_term_words(match.absent)),
        "last term found": expected[-1] in matched,
        "the reference occurs letter for letter": not is_fragment and reference.letters in answer.letters,
        "likeness of the closest stretch": _compute_substring_similarity(match),
        "share of the answer that is in the reference": precision,
        "the answer is a part of the reference": is_short_form,
        "that part has the reference's last term": is_short_form and expected[-1] in matched,
        "how much else the answer says": log_extra_count,
        "how much else it says, with nothing found": has_no_match * log_extra_count,
        "found only after the first sentence": bool(_SENTENCE_END.search(answer.text, 0, first_offset)),
        "another term in an absent one's place": any(term in absent for term, _ in match.replacements),
        "another name in an absent one's place": bool(replaced_names),
        "a name, not found": is_name and not matched,
        "a name, partly found": is_name and is_partial,
        "a surname found": is_name and is_partial and expected[-1] in matched and is_who_question,
        "share of the names absent": sum(term in absent for term in names) / len(names) if names else 0,
        "an item of a list absent": is_partial and bool(LIST_SEPARATOR.search(reference.text)),
        "half of a list or more absent": is_partial and recall <= 0.5 and bool(LIST_SEPARATOR.search(reference.text)),
        "a number absent": bool(absent_numbers),
        "how many numbers are absent": math.log1p(max(0, len(absent_numbers) - 1)),
        "every number found, and not every word": bool(numbers and not absent_numbers and absent),
        "a date, partly given": is_partial and bool(absent_numbers) and has_month,
        "a rival number too": has_conflicting_number,
        "asks who or when, nothing found": has_no_match and asks_who_or_when,
        "only the reference has a negation": has_negation(reference) and not has_negation(answer),
        "the answer denies what the reference states": is_reference_denied(match),
        "the answer states what the reference denies": _is_negation_dropped(match),
        "the answer hedges": bool(find_asides(answer)),
        "a short answer offers alternatives": has_alternatives,
        "a short answer offers three or more": alternative_count > 2,
        "a short answer voices doubt": is_brief and bool(match.extra) and has_uncertainty(answer),
        "the answer is the reference with one term replaced": _is_single_substitution(match),
        "a short answer has a rival number too": is_brief and has_conflicting_number,
        "a short answer has it only in a comparison": is_compared,
        "Chinese or Japanese": has_cjk,
        "little differs but one term, in no name": is_altered and not names,
        "Chinese or Japanese, little differs but one term": has_cjk and is_altered,
        "Chinese or Japanese, share of lone characters": han_near_count / len(expected),
    }


def _is_single_substitution(match: Match) -> bool:
    """Return whether the answer is the reference with a term replaced: "carbon monoxide" for "carbon dioxide"."""
    reference, answer = match.reference, match.answer
    length_difference = abs(count_term_words(answer.terms) - count_term_words(reference.terms))
    if not match.replacements or count_term_words(match.extra) > 2 or length_difference > 1:
        return False
    is_last = any(term == match.expected_terms[-1] for term, _ in match.replacements)
    return is_last or reference.has_cjk or (len(answer.terms) == len(reference.terms) > 2)


def is_reference_denied(match: Match) -> bool:
    # "When did they not attend?" is rightly answered with "They did not attend in 1980".
    if has_negation(match.question) and not is_yes_no_question(match.question):
        return False
    answer, last = match.answer, match.expected_terms[-1]
    return any(
        all(is_negated(answer, other) or (term == last and is_rejected(answer, other)) for other in occurrences)
        and (is_affirmed(match.reference, term) or not (match.absent or has_negation(match.reference)))
        for term, occurrences in _iter_shared_terms(match)
    )


def _is_negation_dropped(match: Match) -> bool:
    if has_negation(match.question) or not has_negation(match.reference) or not (match.is_short or match.is_near_copy):
        return False
    negated = (occurrences for term, occurrences in _iter_shared_terms(match) if is_negated(match.reference, term))
    return any(all(is_affirmed(match.answer, other) for other in occurrences) for occurrences in negated)


def _iter_shared_terms(match: Match) -> Iterator[tuple[Term, list[Term]]]:
    """Yield each of the reference's terms that the answer has, with its occurrences in the answer.

    Terms from the question are included, since a negation may apply to one of them.
    """
    reference = match.reference
    if not match.matched or (count_term_words(reference.terms) > MAX_SHORT_WORDS and not match.is_near_copy):
        return
    for term in reference.terms:
        occurrences = match.occurrences.get(term)
        if occurrences or (not match.absent and (occurrences := match.answer.find_occurrences(term, reference))):
            yield term, occurrences


def _compute_substring_similarity(match: Match) -> float:
    """Return the similarity of the answer's best substring to the expected terms, from 0 (random) to 1."""
    if not match.absent:
        return 1
    if match.reference.has_cjk and not match.matched:
        return 0
    expected = "".join(match.reference.get_spelling(term) for term in match.expected_terms)[:60]
    return max(0, fuzz.partial_ratio(expected, match.answer.letters[:2000], score_cutoff=50) / 50 - 1)
