"""Judge a worked answer by its stated conclusion alone."""

from evaluators.judges.builtin import choices
from evaluators.judges.builtin.conclusion import Conclusion, find_conclusion
from evaluators.judges.builtin.evidence import has_no_extra_content, is_reference_asserted
from evaluators.judges.builtin.hedges import find_asides, has_retraction
from evaluators.judges.builtin.matching import Match
from evaluators.judges.builtin.probabilities import RuleVerdict
from evaluators.judges.builtin.stance import find_explicit_stance, is_yes_no_question
from evaluators.judges.builtin.terms import count_term_words, tokenize_text
from evaluators.text import truncate_text


def check_conclusion(full_match: Match) -> RuleVerdict | None:
    """Judge an answer by the conclusion that it states. Return None if it has none, or that does not decide it.

    If the reference is a worked answer with a labelled conclusion, the two conclusions are compared.
    """
    question = full_match.question
    conclusion = find_conclusion(full_match.answer.source)
    if not conclusion or choices.parse_choice_options(question.raw) or find_asides(full_match.answer):
        return None
    if is_yes_no_question(question) and find_explicit_stance(full_match.reference, question):
        return None
    expected, actual = full_match.reference, tokenize_text(conclusion.text)
    if (reference_conclusion := find_conclusion(expected.source)) and reference_conclusion.is_labelled:
        expected = tokenize_text(reference_conclusion.text)
    if not expected.terms or not actual.terms:
        return None
    # The question is left out of this match, because a result may well be one of the question's own numbers.
    match = Match(tokenize_text(""), expected, actual)
    if [term.kind for term in match.expected_terms].count("number") == 1 and count_term_words(expected.terms) <= 2:
        return _check_numeric_conclusion(match, full_match, conclusion)
    if not conclusion.is_labelled:
        return None
    if not match.absent and is_reference_asserted(Match(question, expected, actual)):
        return _build_verdict(match, conclusion, is_correct=True, is_unambiguous=True)
    is_brief = count_term_words(actual.terms) <= count_term_words(expected.terms) + 2
    is_final = is_brief and not tokenize_text(conclusion.trailing_text).content_terms
    if is_final and not match.matched and not match.near_matches:
        return _build_verdict(match, conclusion, is_correct=False, is_unambiguous=False)
    return None


def _check_numeric_conclusion(match: Match, full_match: Match, conclusion: Conclusion) -> RuleVerdict | None:
    question, reference, actual = full_match.question, match.reference, match.answer
    expected = next(term for term in match.expected_terms if term.kind == "number")
    numbers = [term for term in actual.terms if term.kind == "number"]
    # "She earns $18 in 2 days" contains a number from the question as well as the result.
    candidates = [term for term in numbers if not question.find_occurrences(term, actual)] or numbers
    if not candidates or expected in match.near_matches:
        return None
    is_single = len({term.key for term in candidates}) == 1
    if (candidates[0] if conclusion.is_labelled else candidates[-1]) in match.occurrences[expected]:
        is_bare = has_no_extra_content(Match(question, reference, actual))
        return _build_verdict(match, conclusion, is_correct=True, is_unambiguous=is_single and is_bare)
    # A calculation may end with a check of its result, so there the reference has to be absent from every step.
    is_clear = is_single if conclusion.is_labelled else not full_match.answer.find_occurrences(expected, reference)
    return _build_verdict(match, conclusion, is_correct=False, is_unambiguous=is_clear)


def _build_verdict(match: Match, conclusion: Conclusion, is_correct: bool, is_unambiguous: bool) -> RuleVerdict:
    terms = match.reference.quote_terms(match.expected_terms)
    quotes = {"terms": terms, "others": f"“{truncate_text(conclusion.text, 100)}”"}
    is_confident = is_unambiguous and conclusion.is_asserted
    is_confident &= not has_retraction(tokenize_text(conclusion.trailing_text))
    return RuleVerdict("concludes" if is_correct else "concludes_otherwise", is_correct, is_confident, quotes)
