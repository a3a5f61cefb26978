"""Detect whether a text says yes, says no or declines."""

import re
from functools import lru_cache
from typing import Literal

from evaluators.judges.builtin.negation import NEGATION
from evaluators.judges.builtin.terms import TokenizedText, compile_phrases
from evaluators.text import is_blank_or_punctuation

Stance = Literal["yes", "no"]

_AT_BOUNDARY = r"(?=\s*(?:[,.!;:、。—–(<\n*]|- |$))"
_REPLY_PREFIX = (
    r"\W*(?:(?:answer|答案?|回答|答え)[是は]?\W+"
    r"|(?:unfortunately|sorry|well|actually|抱歉|很遗憾|残念ながら)\W*)?"
)
_YES = re.compile(
    rf"{_REPLY_PREFIX}(?:yes(?= (?:it|you|we|they|there)\b)|はい(?![ぁ-ゖ])"
    r"|(?:yes|true|correct|right|sure|yeah|yep|of course|certainly|absolutely|definitely"
    r"|(?:it|you|we|they) (?:is|are|does|do|can|will)|that(?:'s| is) (?:right|correct|true)"
    r"|ええ|そうです|もちろん(?:です)?|できます|可能(?:です)?|あります|正しい(?:です)?"
    rf"|是的?|对的?|有的?|可以的?|能|会|支持|需要|包含|正确|没错|没问题|当然(?:可以)?){_AT_BOUNDARY})"
)
_NO = re.compile(
    rf"{_REPLY_PREFIX}(?:いいえ|(?:no(?!\.\s*\d)|nope|false|incorrect|wrong|not at all"
    r"|(?:i'm afraid|absolutely|of course) not"
    r"|(?:it|you|we|they) (?:(?:is|are|does|do|will) not|isn't|aren't|doesn't|don't|can't|cannot|won't)"
    r"|いえ|違います|できません|不可(?:能)?(?:です)?|ありません|誤り(?:です)?"
    rf"|否|不是?的?|不对|没有|不可以|不能|不会|不行|不支持|不需要|不包含|不正确|错误?){_AT_BOUNDARY})"
)
_STANCE_SYMBOLS: dict[str, Stance] = {"t": "yes", "y": "yes", "√": "yes", "○": "yes", "f": "no", "n": "no", "×": "no"}
_TRUE_OR_FALSE = re.compile(r"true or false|true/false|yes or no|判断题|判断正误|判断对错|是否正确|正しいですか|正誤")
_TRUTH_STATEMENT = re.compile(
    r"(?:(?:answer|statement|claim) is\W+|答案[是为:\s]+)"
    r"(?:(?P<no>false|incorrect|not true|not correct|no\b)|true|correct|yes)"
    r"|(?:说法|陈述|观点|答案|判断|命题|表述|这句话|题目?)[是为:\s]*"
    r"(?:(?P<denied>错|不正确|不对|不准确|(?<!是是)否)|正确(?![性与])|对(?![于应]))"
)
# As in "Waterproof: no", or "It needs a network, so no."
_TRAILING_STANCE = re.compile(
    r"(?::|\bso\b,?) ?(?:(?P<no>no|false|いいえ|なし|不可|否|无)|yes|true|はい|あり|可|是|有)\W*$"
)
_YES_NO_QUESTION = re.compile(
    r"(?:^\W*|[,.] )(?:is|are|was|were|do|does|did|can|could|will|would|has|have|should|may|must)\b(?!.*\bor\b)"
    r"|吗|嗎|是否|能否|可否|(.)[不没]\1"
    r"|^(?!.*(?:何|なに|なん|なぜ|いつ|いく[らつ]|ど[のこれうちん]|誰|だれ)).*(?:ます|ません|です)か",
    re.S,
)
_OPEN_QUESTION = re.compile(r"\b(?:what|which|who|when|where|why|how|tell|name)\b|什么|多少|哪|怎|谁|几|如何")
_CLAUSE_END = re.compile(r"[.!?;](?:\s|$)|[。\n]|,? but\b|, (?:and|with|so)\b|但是?|が、")
REFUSAL = compile_phrases(
    r"i (?:really )?(?:do not|don't|cannot|can't|couldn't|could not) "
    r"(?:know|find|answer|say|tell|confirm|verify|determine|recall|remember|help|assist|share|provide)"
    r"|i(?:'m| am) (?:not (?:sure|certain|aware)|unsure|unable to|not able to)|i won't (?:help|assist|share|provide)"
    r"|(?:i|we) (?:do not|don't) have (?:\w+ ){0,2}information|i have no (?:idea|information)"
    r"|(?:context|documents?|passages?|sources?) (?:do|does)(?: not|n't) (?:say|mention|contain|specify|state|discuss"
    r"|address|describe|explain|(?:provide|include|give|have) (?:\w+ ){0,2}(?:information|details))",
    r"没有(?:找到)?相关的?(?:信息|资料)|无法(?:提供|回答|确定|确认)|不知道|不清楚|不确定(?![性关原])"
    r"|見つかりません|[わ分]かりません|[わ分]かりかね|お答え(?:できません|しかね|いたしかね)|存じません|情報[がは]ありません"
    r"|確認できません|知りません",
)


def find_explicit_stance(text: TokenizedText, question: TokenizedText) -> Stance | None:
    if find_stance_end(text):
        return "no" if _NO.match(text.text) else "yes"
    if not is_yes_no_question(question):
        return None
    if trailing := _TRAILING_STANCE.search(text.text[-40:]):
        return "no" if trailing["no"] else "yes"
    if statement := _TRUTH_STATEMENT.search(text.text):
        return "no" if statement["no"] or statement["denied"] else "yes"
    return _STANCE_SYMBOLS.get(text.text.strip(" .。\n"))


@lru_cache(maxsize=64)
def is_yes_no_question(question: TokenizedText) -> bool:
    if _TRUE_OR_FALSE.search(question.text):
        return True
    return not _OPEN_QUESTION.search(question.text) and bool(_YES_NO_QUESTION.search(question.text))


def infer_stance(text: TokenizedText, question: TokenizedText) -> Stance | None:
    """Infer the stance of `text` that has no explicit yes or no. Return None if it implies neither."""
    if is_refusal_text(text):
        return None
    if re.match(r"可以|能(?!否)|支持|ある$|you (?:can|may) (?!not|only|never)", text.text):
        return "yes"
    first_clause = _CLAUSE_END.split(text.text.strip(), maxsplit=1)[0]
    if NEGATION.search(first_clause):
        # Agreeing with a negative statement means yes.
        is_negative = _TRUE_OR_FALSE.search(question.text) and NEGATION.search(_TRUE_OR_FALSE.sub("", question.text))
        return "yes" if is_negative else "no"
    # An implicit yes has to restate the question.
    repeated_count = sum(bool(text.find_occurrences(term, question)) for term in question.terms)
    return "yes" if repeated_count * 2 >= len(question.terms) or not text.exclude_question_terms(question) else None


@lru_cache(maxsize=64)
def find_stance_end(text: TokenizedText) -> int:
    """Return the offset just after a leading yes or no, or 0 if `text` has none."""
    reply = _NO.match(text.text) or _YES.match(text.text)
    return reply.end() if reply else 0


def is_bare_yes_or_no(text: TokenizedText) -> bool:
    return (end := find_stance_end(text)) > 0 and is_blank_or_punctuation(text.text[end:])


@lru_cache(maxsize=64)
def is_refusal_text(text: TokenizedText) -> bool:
    return bool(REFUSAL.search(text.text))
