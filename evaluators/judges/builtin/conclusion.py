"""Find the conclusion that an answer states, so that a worked answer is judged by its result and not by its steps."""

import re
from functools import lru_cache
from typing import NamedTuple

from evaluators.judges.builtin.latex import BOXED, strip_latex

_LABEL = re.compile(
    r"^####(?= *[-$\d])|(?<=\n)A:|\b(?:final |correct )?answer\**(?: is\b|:)[*:]*"
    r"|(?:最终|正确)?答案(?:[是为][:：]?|[:：])|(?:^|(?<=[。\s]))答[:：]|(?:答え|正解)(?:は[、:：]?|[:：])",
    re.I | re.M,
)
# A sentence, or a line. A full stop after one capital letter belongs to an initial.
_SENTENCE = re.compile(r"[\s*]*(?:(?!(?<![\s.][A-Z])[.!?](?:\s|$))[^\n。！？])+[.!?。！？]?")
_CLAUSE_END = re.compile(r"[.,;:!?\n。、，：]")
_NEUTRAL_PREFIX = re.compile(r"(?:\W|so|therefore|thus|hence|and|the|my|our|所以|因此|故|よって|したがって)*", re.I)
_EQUATION = re.compile(r"[-+*/×÷x−][ ($]*\d[^=＝\n]{0,30}[=＝][ $]*-?\d")
_STEP = re.compile(r"[\s*]*(?:1[.)] +\S|1、|step\b|第一步)", re.I)
_MAX_RESULT_LENGTH = 30
_BEFORE_RESULT = re.compile(r"(?s).*(?:[=＝]|>>)")


class Conclusion(NamedTuple):
    text: str
    # Whether a label such as "Answer:" or a box marks it. Otherwise it is the end of a calculation.
    is_labelled: bool
    trailing_text: str
    # False for an attributed conclusion, such as "A common answer is 42".
    is_asserted: bool = True


@lru_cache(maxsize=64)
def find_conclusion(answer: str) -> Conclusion | None:
    text = strip_latex(answer)
    if boxes := list(BOXED.finditer(text)):
        return Conclusion(", ".join(dict.fromkeys(box[1].strip() for box in boxes)), True, text[boxes[-1].end() :])
    labels = list(_LABEL.finditer(text))
    if labels and (statement := _SENTENCE.match(text, labels[-1].end())) and not _is_followed_by_steps(text, statement):
        prefix = _CLAUSE_END.split(text[: labels[-1].start()][-100:])[-1]
        is_asserted = bool(_NEUTRAL_PREFIX.fullmatch(prefix))
        return Conclusion(_extract_result(statement[0]), True, text[statement.end() :], is_asserted)
    if not _EQUATION.search(text):
        return None
    numeric = [sentence for sentence in _SENTENCE.finditer(text) if re.search(r"\d", sentence[0])]
    return Conclusion(_extract_result(numeric[-1][0]), False, text[numeric[-1].end() :]) if numeric else None


def _is_followed_by_steps(text: str, first_sentence: re.Match[str]) -> bool:
    """Return whether a label is followed by the steps of a calculation, and not by its result."""
    is_long = len(first_sentence[0].strip()) > _MAX_RESULT_LENGTH
    is_step = is_long or _STEP.match(text, first_sentence.start()) or _EQUATION.search(first_sentence[0])
    return bool(is_step and _EQUATION.search(text, first_sentence.end()))


def _extract_result(sentence: str) -> str:
    """Return what follows the sentence's last calculation, or all of it if it has none."""
    calculation = _BEFORE_RESULT.match(sentence) if _EQUATION.search(sentence) else None
    return sentence[calculation.end() if calculation else 0 :].strip(" \n*.。")
