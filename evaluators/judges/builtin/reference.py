"""Decide whether an answer agrees with a reference."""

from collections.abc import Sequence
from typing import NamedTuple

from evaluators.catalogue import translate
from evaluators.judges.builtin import probabilities
from evaluators.judges.builtin.evidence import is_reference_asserted
from evaluators.judges.builtin.features import extract_match_features, is_reference_denied
from evaluators.judges.builtin.hedges import find_asides
from evaluators.judges.builtin.matching import Match
from evaluators.judges.builtin.probabilities import BuiltinVerdict, RuleVerdict, format_caveat, is_confident_probability
from evaluators.judges.builtin.rules import RULES
from evaluators.judges.builtin.stance import is_yes_no_question
from evaluators.judges.builtin.terms import TokenizedText, count_term_words, tokenize_text
from evaluators.text import choose_reason_language

# Chinese or Japanese text of more words than this is long. The training data has hardly any such answers.
LONG_CJK_WORD_COUNT = 25
# The minimum probability of a confident pass when the answer explicitly asserts the reference.
ASSERTED_CONFIDENCE_THRESHOLD = 0.8


class _ReferenceScore(NamedTuple):
    is_correct: bool
    is_confident: bool
    probability: float
    evidence: RuleVerdict | Match
    # The reason for low confidence, as the suffix of a `builtin.unsure_*` catalogue key.
    caveat_code: str | None


def judge_against_references(question: str, references: Sequence[str], answer: str) -> BuiltinVerdict:
    """Judge whether the answer agrees with any reference, and give the reasoning in the question's language."""
    language = choose_reason_language(question, references[0])
    parsed_question, parsed_answer = tokenize_text(question), tokenize_text(answer)
    scores = []
    # References that occur verbatim go first, since a confident pass ends the search.
    for text in sorted(filter(str.strip, references), key=lambda text: text.lower() not in parsed_answer.text):
        scores.append(_score_reference(parsed_question, tokenize_text(text), parsed_answer))
        if scores[-1].is_correct and scores[-1].is_confident:
            break
    # A pass takes the confidence of its best reference, and a failure that of its least confident one.
    best = max(scores, key=lambda score: (score.is_correct, score.is_confident == score.is_correct, score.probability))
    is_correct, is_confident, probability, evidence, caveat_code = best
    if isinstance(evidence, RuleVerdict):
        reasoning, is_inconclusive = translate(f"builtin.{evidence.rule}", language, **evidence.quotes), False
    else:
        reasoning = _format_reasoning(evidence, is_correct, language)
        is_inconclusive = not evidence.matched or (caveat_code == "mixed" and evidence.is_short)
    caveat = "" if is_confident else format_caveat(probability, caveat_code, language)
    return BuiltinVerdict(is_correct, probability, is_confident, reasoning, caveat, is_inconclusive)


def apply_reference_rules(
    question: TokenizedText, reference: TokenizedText, answer: TokenizedText
) -> RuleVerdict | Match:
    """Return the verdict of the first rule that applies, or else the `Match` for the logistic model to score."""
    if reference.text.strip(" \n.。") == answer.text.strip(" \n.。"):
        return RuleVerdict("same", True, True)
    if not reference.terms:
        is_contained = reference.text.strip() in answer.text
        return RuleVerdict("has" if is_contained else "lacks", is_contained, False, {"terms": f"“{reference.text}”"})
    match = Match(question, reference, answer)
    return next(filter(None, (rule(match) for rule in RULES)), match)


def is_long_cjk(text: TokenizedText) -> bool:
    return text.has_cjk and count_term_words(text.terms) > LONG_CJK_WORD_COUNT


def _score_reference(question: TokenizedText, reference: TokenizedText, answer: TokenizedText) -> _ReferenceScore:
    evidence = apply_reference_rules(question, reference, answer)
    caveat_code = "date" if reference.ambiguous_dates != answer.ambiguous_dates else None
    if isinstance(evidence, RuleVerdict):
        probability = probabilities.get_rule_probability("reference", evidence)
        is_correct, is_confident = evidence.is_correct, evidence.is_confident
        ignores_length = evidence.rule == "same" or evidence.rule.startswith("concludes")
        caveat_code = caveat_code or ("long" if is_long_cjk(answer) and not ignores_length else None)
    else:
        probability = probabilities.predict_probability("reference", extract_match_features(evidence))
        is_correct, is_confident = probability >= 0.5, is_confident_probability(probability)
        caveat_code = caveat_code or _find_caveat(evidence, is_correct)
        # If the match is complete, `_find_caveat` has already required that the reference is asserted.
        is_confident |= probability >= ASSERTED_CONFIDENCE_THRESHOLD and evidence.is_complete
    return _ReferenceScore(is_correct, is_confident and not caveat_code, probability, evidence, caveat_code)


def _find_caveat(match: Match, passes: bool) -> str | None:
    """Return the code of a reason to distrust even a high probability, or None."""
    if any(kind == "note" for kind, _, _ in find_asides(match.answer)):
        return "note"
    if is_long_cjk(match.answer) or is_long_cjk(match.reference):
        return "long"
    if match.absent and match.reference.has_cjk != match.answer.has_cjk:
        return "languages"
    if match.matched:
        if passes and is_reference_asserted(match):
            return None
        return "mixed" if match.extra and not match.absent else "words"
    # A name of several words, or a number, has no synonyms.
    words = (term for term in match.expected_terms if term.kind != "number")
    has_no_synonyms = all(len(match.expected_terms) > 1 and match.reference.is_name(term) for term in words)
    return None if has_no_synonyms and not passes and not is_yes_no_question(match.question) else "words"


def _format_reasoning(match: Match, is_correct: bool, language: str) -> str:
    quote = match.reference.quote_terms
    if not is_correct and is_reference_denied(match):
        return translate("builtin.denies", language, terms=quote(match.matched))
    if not match.absent:
        return translate("builtin.has" if is_correct else "builtin.buried", language, terms=quote(match.expected_terms))
    if match.replacements and not is_correct:
        terms, others = zip(*match.replacements, strict=True)
        if all(term.kind == "word" for term in terms):
            return translate("builtin.instead", language, terms=quote(terms), others=match.answer.quote_terms(others))
    # A partially matched word is quoted only as absent.
    get_span = match.reference.get_word_span
    partial_words = {get_span(term.start) for term in match.absent if term.kind == "han"}
    matched_terms = [term for term in match.matched if term.kind != "han" or get_span(term.start) not in partial_words]
    if not matched_terms:
        key = "builtin.alike" if is_correct else "builtin.lacks"
        return translate(key, language, terms=quote(match.expected_terms))
    key = "builtin.enough" if is_correct else "builtin.too_little"
    return translate(key, language, terms=quote(matched_terms), absent=quote(match.absent))
