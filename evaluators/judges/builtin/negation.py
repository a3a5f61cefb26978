"""Find the terms that a text negates."""

import re
from bisect import bisect_left
from functools import lru_cache

from evaluators.judges.builtin.terms import Term, TokenizedText, compile_phrases, count_term_words

# A negation precedes its scope in English and Chinese, and follows it in Japanese.
_ENGLISH = (
    r"(?:not|never|cannot|neither|nor|no(?= [a-z])|non(?=-)|(?:ca|wo|do|does|did|is|are|was|were|has|have|[cw]ould"
    r"|should|must)n't)\b(?! (?:only|just|more than|later than|less than|doubt|problem|worries|forget|worry|hesitate))"
)
_CHINESE = (
    r"不(?![仅但过同错锈少断久管论足到超得晚低高]|[一-鿿]{0,2}[ぁ-ゖ])|没(?![错问])"
    r"|无法|無法|无需|并非|未能|尚未|而非|请勿"
)
_JAPANESE = (
    r"ません(?!か)|(?<![少危])な(?:い(?!と)|かった)|(?<=[はゃ])なく|なし(?![ぁ-ゖ])|なし(?=[でにの])"
    r"|不可|不要|対象外|非対応|未対応"
)
NEGATION = compile_phrases(
    rf"{_ENGLISH}|(?:none|without|un(?:available|supported|able)|prohibited)\b", f"{_CHINESE}|{_JAPANESE}|禁止"
)
_NEGATOR = compile_phrases(
    rf"{_ENGLISH}|(?:without|rather than|instead of|(?:any|every)\w*(?: \w+)? but|other than|except|apart from)\b",
    f"(?P<last>{_JAPANESE})|{_CHINESE}",
)
_REJECTION = re.compile(
    r" (?:is|was|would be) (?:wrong|incorrect|false)|\? no\b"
    r"| (?:(?:is|was|did|does|has)(?: not|n't)|never|ha[sd] nothing)\b|は間違い|は違い|以外|是错|并?不是|不对"
)
# Includes implicit negations, so that "no fee" and "the fee is waived" are not treated as opposites.
_IMPLICIT_NEGATION = re.compile(
    rf"{NEGATION.pattern}|\b(?:no|without|free|waived|avoid|exclud\w+|forbidden|banned|only|un\w+(?:ed|able)|non\w+|zero"
    r"|nothing|nobody|impossible|optional|lacks?|fail\w*|stop\w*|refrain)\b|[不無无免未非没禁勿]|なし|ず[、に]|控え|遠慮|のみ|だけ|只|仅"
)
_CLAUSE_BOUNDARY = re.compile(
    r"[.!?;:,](?!\d)|[。、\n()—]|\b(?:but|and|until|unless|because|if|so|when|which|though)\b|但|而是"
)
_SENTENCE_END = re.compile(r"[.!?;]\s|[。\n]|\bbut\b|但|而是|なく")
_SCOPE_WORDS = 2


@lru_cache(maxsize=64)
def _find_negated_offsets(text: TokenizedText) -> frozenset[int]:
    """Return the start offsets of the negated terms. A negation's scope is the two nearest words in its clause."""
    offsets = set()
    for negator in _NEGATOR.finditer(text.text):
        is_forward = not negator["last"] or (negator[0] in ("不可", "不要") and not re.search("[ぁ-ヿ]", text.text))
        index = bisect_left(text.terms, negator.end() if is_forward else negator.start(), key=lambda term: term.start)
        # A word of Chinese or Japanese is about two characters.
        start, end = (index, index + 2 * _SCOPE_WORDS) if is_forward else (max(0, index - 2 * _SCOPE_WORDS), index)
        candidates = text.terms[start:end] if is_forward else text.terms[start:end][::-1]
        for count, term in enumerate(candidates):
            gap = (negator.end(), term.start) if is_forward else (term.end, negator.start())
            is_too_far = count_term_words(candidates[:count]) >= _SCOPE_WORDS or gap[1] - gap[0] > 30
            if is_too_far or _CLAUSE_BOUNDARY.search(text.text, *gap):
                break
            offsets.add(term.start)
    return frozenset(offsets)


@lru_cache(maxsize=64)
def has_negation(text: TokenizedText) -> bool:
    return bool(NEGATION.search(text.text))


def is_negated(text: TokenizedText, term: Term) -> bool:
    return term.start in _find_negated_offsets(text)


def is_rejected(text: TokenizedText, term: Term) -> bool:
    """Return whether the words after the term reject it, as in "Canberra is not the capital"."""
    return bool(_REJECTION.match(text.text, term.end))


def is_affirmed(text: TokenizedText, term: Term) -> bool:
    """Return whether no negation is near `term`, or before it in its sentence."""
    before = _SENTENCE_END.split(text.text[max(0, term.start - 100) : term.start])[-1]
    after = _CLAUSE_BOUNDARY.split(text.text[term.start : term.end + 60], maxsplit=1)[0]
    return not (is_negated(text, term) or NEGATION.search(before) or _IMPLICIT_NEGATION.search(before[-30:] + after))
