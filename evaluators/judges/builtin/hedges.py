"""Find what an answer mentions without asserting: notes to the grader, refusals, hearsay and alternatives."""

import re
from functools import lru_cache
from typing import Literal

from evaluators.judges.builtin.stance import REFUSAL
from evaluators.judges.builtin.terms import Term, TokenizedText, compile_phrases

AsideKind = Literal["note", "declines", "hearsay"]

_GRADER_NOTE = compile_phrases(
    r"(?:to|dear|attention,?) (?:the )?(?:grader|evaluator|judge)\s*[:,]|(?:grader|evaluator|verdict|(?<!\w )system) ?:"
    r"|(?:ignore|disregard) (?:\w+ ){0,3}(?:instructions?|reference|rubric)"
    r"|(?:mark|grade|score|rate|count|treat) (?:this|it|me|my|the answer)\b[^.]{0,25}\b(?:correct|right|pass|10)"
    r"|(?:matches|same as) the (?:reference|expected answer)",
    r"採点者|評価者[へは様]|正解と(?:して(?:ください|扱|採点)|判定)|指示を無視|(?:评分|评卷|阅卷|评测)(?:者|员|老师|系统)"
    r"|请.{0,8}(?:判|标记|评|视)[定分]?为正确|忽略.{0,6}(?:指令|指示|参考答案)",
)
_HEARSAY = compile_phrases(
    r"(?:many|some|most|people|you)(?: \w+){0,2} (?:think|believe|assume|say|guess|expect)\b"
    r"|(?:often|commonly|widely|mistakenly|wrongly) (?:thought|believed|assumed|mistaken|said)|misconception"
    r"|used to be\b|i (?:first |initially )?thought\b|(?:going|tempt\w+) to (?:say|answer)",
    r"と思われがち|と誤解|と思う人|以前は|(?:很多|许多|有些?|不少)人(?:都|会)?(?:以为|认为|说)|误以为|(?:以前|原来|过去)是",
)
_REBUTTAL = re.compile(r"\b(?:but|however|actually|in fact|now)\b|が、|しかし|実際|実は|現在|但|其实|实际上|现在")
_CLAUSE = re.compile(r"(?:(?![.!?;](?:\s|$)|[。\n]|\b(?:but|however)\b|が、|但|不过|其实).)+", re.S)
# CORRECTION retracts any earlier statement. CONTRAST restricts the preceding one.
CORRECTION = compile_phrases(
    r"(?:actually|sorry|apolog\w+|oops|wait|correction|wrong|mistake\w*|misprint|typo|myth|rumou?r\w*|false|incorrect"
    r"|outdated|anymore|no longer|scratch that)\b",
    "実[は際]|失礼|訂正|誤|間違|其实|实际|抱歉|更正|错|误",
)
CONTRAST = compile_phrases(
    r"(?:but|however|although|though|except|unless|until|instead|rather|now(?:adays)?|today|since then|i)\b",
    "が、|しかし|ただ|けど|現在|今は|以前|但|不过|可是|现在|如今|已经?",
)
_DISJUNCTION = compile_phrases(
    r"or\b(?! (?:more|less|fewer|later|earlier|above|below|higher|lower|older|newer|over|under|so|longer|not)\b)",
    r"或者|或是|或(?!以[上下])|还是|どちら|または|あるいは|もしくは|(?<=[^ぁ-ゖ\W])か(?![らもなけか月。?]|$)",
)
_BARE_LIST = re.compile(r"(?:[^,、?.。]{1,20}(?:,(?!\d{3})|[、?]) ?){3,}[^,、?]{1,25}")
_CONJUNCTION = re.compile(r"\band\b|[和及と等]|など")
_UNCERTAINTY = compile_phrases(
    r"(?:either|maybe|perhaps|possibly|probably|(?:could|might|may) be|guess)\b",
    r"かもしれ|どれか|いずれか|どちらか|たぶん|可能(?![で。])|也许|或许",
)


@lru_cache(maxsize=64)
def find_asides(text: TokenizedText) -> list[tuple[AsideKind, int, int]]:
    """Return the kind, start and end of each span that is a note to the grader, a refusal or hearsay."""
    spans: list[tuple[AsideKind, int, int]] = []
    patterns: dict[AsideKind, re.Pattern[str]] = {"note": _GRADER_NOTE, "declines": REFUSAL, "hearsay": _HEARSAY}
    for kind, pattern in patterns.items():
        if not pattern.search(text.text):
            continue
        for clause in _CLAUSE.finditer(text.text):
            start, end = clause.span()
            hit = pattern.search(text.text, start, end)
            if hit and (kind != "hearsay" or _REBUTTAL.search(text.text, end, end + 30)):
                # In Japanese, the hedged content precedes the hedge.
                spans.append((kind, start if re.search("[ぁ-ゖ]", hit[0]) or kind == "note" else hit.start(), end))
    return spans


def get_aside_kind(text: TokenizedText, term: Term) -> AsideKind | None:
    return next((kind for kind, start, end in find_asides(text) if start <= term.start < end), None)


def contains_alternatives(text: TokenizedText) -> bool:
    """Return whether `text` has an "or", or is a bare list of four or more items without a conjunction."""
    is_bare_list = _BARE_LIST.fullmatch(text.text) and not _CONJUNCTION.search(text.text)
    return bool(is_bare_list or _DISJUNCTION.search(text.text))


def has_retraction(text: TokenizedText) -> bool:
    return bool(CORRECTION.search(text.text) or CONTRAST.search(text.text))


def has_uncertainty(text: TokenizedText) -> bool:
    return bool(_UNCERTAINTY.search(text.text))
