"""Deterministic verdict rules. benchmarks/judge_rules.py measures each rule by disabling it."""

import re
from collections.abc import Callable
from itertools import groupby

from evaluators.judges.builtin import choices, stance
from evaluators.judges.builtin.contrasts import find_contrast_mentions, find_opposite_pair
from evaluators.judges.builtin.evidence import has_no_extra_content
from evaluators.judges.builtin.hedges import find_asides, get_aside_kind, has_retraction
from evaluators.judges.builtin.matching import LIST_SEPARATOR, MAX_SHORT_WORDS, Match
from evaluators.judges.builtin.negation import has_negation
from evaluators.judges.builtin.probabilities import RuleVerdict
from evaluators.judges.builtin.terms import TokenizedText, count_term_words
from evaluators.judges.builtin.worked_answers import check_conclusion

_IDENTIFIER = re.compile(
    r"(?<![\w.+-])(?P<email>[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)|https?://(?:www\.)?(?P<url>[\w./-]*\w)"
    r"|(?:(?<=version )|(?<=\bv)|(?<![\d.])(?=\d\d?\.\d+\.\d))(?P<version>\d+(?:\.\d+)+)",
    re.ASCII,
)
_NAME_QUESTION = re.compile(r"\b(?:who|capital|which (?:city|country))\b|誰|だれ|首都|谁")
_NEGATION = re.compile(r"\bnot?\b|n't|\bnever|[不没]|ません|ない")
_VERSION_QUESTION = re.compile("version|バージョン|版本")
_DOTTED_VERSION = re.compile(r"(?<![\d.])(?P<version>\d+(?:\.\d+)+)")


def check_choice(match: Match) -> RuleVerdict | None:
    options = choices.parse_choice_options(match.question.raw)
    if not options or not (expected := choices.parse_selection(match.reference.source, options).labels):
        return None
    actual, is_explicit = choices.parse_selection(match.answer.source, options)
    quotes = {"terms": ", ".join(sorted(expected)), "others": ", ".join(sorted(actual))}
    if not actual:
        return RuleVerdict("no_choice", False, False, quotes)
    is_consistent = not has_retraction(match.answer) and has_negation(match.answer) <= has_negation(match.question)
    rule = "same_choice" if actual == expected else "other_choice"
    return RuleVerdict(rule, actual == expected, is_explicit and is_consistent, quotes)


def check_refusal(match: Match) -> RuleVerdict | None:
    """Judge an answer that declines, or has the reference only in a refusal, hearsay or a note to the grader."""
    kinds = {kind for kind, _, _ in find_asides(match.answer)}
    if not kinds:
        return None
    if stance.is_refusal_text(match.reference):
        is_only_refusal = match.is_short and not re.search(r"\bbut\b|が、|但|不过", match.answer.text)
        return RuleVerdict("both_decline", True, is_only_refusal) if "declines" in kinds else None
    aside_kinds = [get_aside_kind(match.answer, other) for term in match.matched for other in match.occurrences[term]]
    if aside_kinds and all(aside_kinds):
        quotes = {"terms": match.reference.quote_terms(match.matched)}
        return RuleVerdict(str(aside_kinds[0]), False, aside_kinds[0] != "hearsay", quotes)
    if "declines" in kinds and not match.matched and not stance.find_explicit_stance(match.answer, match.question):
        return RuleVerdict("declines", False, match.is_short)
    return None


def check_echo(match: Match) -> RuleVerdict | None:
    question, answer = match.question, match.answer
    is_copy = answer.letters == question.letters
    has_no_new_terms = match.new_reference_terms and not match.new_answer_terms and not match.matched
    if is_copy or (has_no_new_terms and answer.content_terms and not stance.is_yes_no_question(question)):
        return RuleVerdict("echo", False, is_copy or len(match.new_reference_terms) == len(match.reference.terms))
    return None


def check_yes_or_no(match: Match) -> RuleVerdict | None:
    question, reference, answer = match.question, match.reference, match.answer
    is_yes_no = stance.is_yes_no_question(question) or stance.is_bare_yes_or_no(reference)
    explicit_expected = stance.find_explicit_stance(reference, question)
    if not (expected := explicit_expected or (is_yes_no and stance.infer_stance(reference, question))):
        return None
    explicit_actual = stance.find_explicit_stance(answer, question)
    actual = explicit_actual or (is_yes_no and stance.infer_stance(answer, question))
    detail_terms = [term for term in match.new_reference_terms if term.start >= stance.find_stance_end(reference)]
    if explicit_expected and not explicit_actual and detail_terms and not set(detail_terms) & set(match.absent):
        # The answer contains the reference's reason, so term matching can decide.
        return None
    if not actual:
        is_bare = explicit_expected and (not detail_terms or len(reference.terms) == 1)
        return RuleVerdict(f"no_{expected}", False, False) if is_bare else None
    # "Yes, for Pro users. Yours is not covered" contradicts its initial yes.
    is_contradicted = explicit_actual == "yes" and has_negation(answer) > has_negation(reference)
    is_explicit = bool(explicit_actual and (explicit_expected or not detail_terms))
    is_minimal = not match.extra and match.is_short
    is_unambiguous = (is_explicit or is_minimal) and not is_contradicted and not has_retraction(answer)
    if expected != actual:
        return RuleVerdict(f"should_be_{expected}", False, is_unambiguous)
    if contradiction := check_number(match) or check_contrast(match):
        return contradiction
    # "Yes, at any time" is not clearly "Yes, until it ships".
    has_same_detail = not detail_terms or not match.extra or has_no_extra_content(match)
    return RuleVerdict(f"both_{expected}", True, is_unambiguous and has_same_detail)


def check_identifier(match: Match) -> RuleVerdict | None:
    """Fail an answer that has another email address, URL or version in place of the reference's, however similar."""
    pattern = _DOTTED_VERSION if _VERSION_QUESTION.search(match.question.text) else _IDENTIFIER
    for expected in pattern.finditer(match.reference.text):
        kind = expected.lastgroup or 0
        actual = [hit[kind] for hit in pattern.finditer(match.answer.text) if hit.lastgroup == kind]
        known = {hit[kind] for text in (match.reference, match.question) for hit in pattern.finditer(text.text)}
        others = [text for text in actual if text not in known]
        if others and not any(f"{text}.".startswith(f"{expected[kind]}.") for text in actual):
            quotes = {"terms": f"“{expected[kind]}”", "others": f"“{others[0]}”"}
            return RuleVerdict("instead", False, match.is_short, quotes)
    return None


def check_number(match: Match) -> RuleVerdict | None:
    """Fail an answer that lacks a number of the reference and has another of the same kind."""
    for term in match.absent:
        if term.kind != "number" or term in match.near_matches:
            continue
        conflicting = match.find_conflicting_numbers(term)
        is_vague = match.reference.get_spelling(term) in ("one", "first", "一") and len(match.expected_terms) > 2
        shares_unit = any(term.unit == other.unit is not None for other in conflicting)
        if conflicting and not is_vague and (shares_unit or count_term_words(match.expected_terms) <= MAX_SHORT_WORDS):
            quotes = {"terms": match.reference.quote_terms([term]), "others": match.answer.quote_terms(conflicting)}
            return RuleVerdict("number", False, match.is_short, quotes)
    return None


def check_contrast(match: Match) -> RuleVerdict | None:
    """Fail an answer with a word that excludes one of the reference's, such as "after" for "before"."""
    is_comparable = find_contrast_mentions(match.reference) and (match.is_short or match.is_near_copy)
    if not is_comparable or not (pair := find_opposite_pair(match.reference, match.answer)):
        return None
    expected, actual = pair
    # "Not before noon" and "after noon" agree.
    for text, mention in ((match.reference, expected), (match.answer, actual)):
        if _NEGATION.search(text.text[max(0, mention.start - 25) : mention.start + 15]):
            return None
    is_in_question = any(mention[:2] == actual[:2] for mention in find_contrast_mentions(match.question))
    quotes = {"terms": f"“{expected.spelling}”", "others": f"“{actual.spelling}”"}
    return RuleVerdict("contrast", False, all(map(expected.contains, match.absent)) and not is_in_question, quotes)


def check_other_name(match: Match) -> RuleVerdict | None:
    """Fail a bare name that shares no term with the reference's, if the question asks for a person or place."""
    reference, answer = match.reference, match.answer
    word_count = max(count_term_words(match.expected_terms), count_term_words(match.new_answer_terms))
    if match.matched or not match.extra or word_count > 3:
        return None
    if not _NAME_QUESTION.search(match.question.text) or any(term.kind != "han" for term in match.near_matches):
        return None
    text_terms = [(reference, term) for term in match.expected_terms] + [(answer, term) for term in match.extra]
    if all(term.kind == "han" for _, term in text_terms) or all(text.is_name(term) for text, term in text_terms):
        quotes = {"terms": reference.quote_terms(match.expected_terms)}
        return RuleVerdict("lacks", False, len(match.near_matches) < len(match.expected_terms), quotes)
    return None


def check_swap(match: Match) -> RuleVerdict | None:
    """Fail an answer that swaps the reference's words: "from Osaka to Tokyo" for "from Tokyo to Osaka"."""
    if match.absent or match.extra or not match.is_short or not match.is_out_of_order:
        return None
    # The stop words must keep their positions: "to Tokyo, from Osaka" has the same meaning.
    is_directed = len(match.reference.tokens) > 2 and not LIST_SEPARATOR.search(match.reference.text)
    is_swapped = is_directed and _build_template(match.reference) == _build_template(match.answer)
    return RuleVerdict("swapped", False, False) if is_swapped else None


def _build_template(text: TokenizedText) -> list[str]:
    """Return the stop words of `text`, with an empty string for each run of content terms."""
    tokens = (token for token in text.tokens if token.key != "です")
    keys = ("" if token in text.content_terms else token.key.removesuffix("です") for token in tokens)
    return [key for key, _ in groupby(keys)]


# The first rule that applies gives the verdict.
RULES: list[Callable[[Match], RuleVerdict | None]] = [
    check_conclusion,
    check_choice,
    check_refusal,
    check_echo,
    check_yes_or_no,
    check_identifier,
    check_number,
    check_contrast,
    check_swap,
    check_other_name,
]
