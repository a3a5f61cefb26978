"""Parse the options of a multiple-choice question, and those that a reply selects."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from evaluators.judges.builtin.latex import BOXED, strip_latex

_OPTION = re.compile(r"(?<![A-Za-z])([A-J]|[a-j](?=\)|\. ))(?:[.):、]\s*|\s+|(?=[^\x00-\x7f]))")
# Options on lines of their own, at the end of the question. Only there can they be numbered, or be just two.
_OPTION_LINES = re.compile(r"(?:\n(?:[A-J]|[1-9])\. [^\n]+){2,10}\Z")
_LETTERS = r"\(?((?:[A-J](?:[\s,、和与と或か&)(]|and|or)*){1,8})(?<![a-z] )(?![A-Za-z])"
_DIGITS = r"\(?((?:[1-9](?:[\s,、和与と或か&)(番]|and|or)*){1,8})(?!\d|[.,]\d)"
_ANSWER_LABEL = (
    r"(?i:answer(?: is)?|option is|choice is|choose|答案|正确的?选项|故选|本题选|应该?选择?|选择|^选|正解|答え)"
    r"[应该是为は:\s*]*(?i:option |选项|選択肢)?"
)
_LEADING_LETTER = re.compile(
    rf"\W*(?:{_LETTERS}(?=\s*(?:[^\w\s]|$|\n|[^\x00-\x7f])|(?<=[)\s])[^a-z])|([a-j])(?:[.)]|\W*$))"
)
_LEADING_DIGIT = re.compile(rf"\W*{_DIGITS}(?=\s*(?:[^\w\s]|$|\n|です)|(?<=[)番]))")
_SENTENCE_END = re.compile(r"\. |[。\n]")


class OptionSelection(NamedTuple):
    labels: set[str]
    # False if the reply only mentions the option, possibly to exclude it.
    is_explicit: bool = False


@lru_cache(maxsize=64)
def parse_choice_options(question: str) -> dict[str, str]:
    """Return the text of each option by its label, or nothing if the question lists none."""
    text = unicodedata.normalize("NFKC", question)
    if lines := _OPTION_LINES.search(text):
        return {line[0]: line[3:].strip(" .。") for line in lines[0].split("\n")[1:]}
    if not re.search(r"C|c[.)]", text):
        return {}
    label_matches: list[re.Match[str]] = []
    for label_match in _OPTION.finditer(text):
        letter = label_match[1].upper()
        if letter == "A" and len(label_matches) < 3:
            label_matches = [label_match]
        elif label_matches and ord(letter) == ord("A") + len(label_matches):
            label_matches.append(label_match)
    if len(label_matches) < 3:
        return {}
    ends = [*(match.start() for match in label_matches[1:]), len(text)]
    spans = zip(label_matches, ends, strict=True)
    return {match[1].upper(): text[match.end() : end].strip(" \n,;.。(") for match, end in spans}


def parse_selection(reply: str, option_texts: dict[str, str]) -> OptionSelection:
    """Return the labels that `reply` states as its answer or starts with, or else the one option that it quotes."""
    text = unicodedata.normalize("NFKC", BOXED.sub(r" Answer: \1", strip_latex(reply))).strip()
    is_numbered = "1" in option_texts
    normalized = text.strip(" .。").casefold()
    exact_labels = {label for label, option in option_texts.items() if option.casefold() == normalized}
    # An option's text may start with a letter, as "C. S. Lewis" does.
    if len(exact_labels) == 1 and len(normalized) > 1:
        return OptionSelection(exact_labels, True)
    mentioned = set(re.findall(r"(?<![A-Za-z])[A-J](?![A-Za-z]| [a-z])", text)) & option_texts.keys()
    quoted = {label for label, option in option_texts.items() if option and _contains_option(text, option)}
    labelled_answers = re.findall(_ANSWER_LABEL + (_DIGITS if is_numbered else _LETTERS), text)
    # A reply that repeats the options starts with the first without selecting it.
    options_length = sum(len(option) + 4 for option in option_texts.values())
    repeats_options = len(quoted) == len(option_texts) and len(text) < 2 * options_length
    leading = None if repeats_options else (_LEADING_DIGIT if is_numbered else _LEADING_LETTER).match(text)
    stated_labels = labelled_answers[-1] if labelled_answers else (leading[1] or leading[2].upper()) if leading else ""
    if labels := set(stated_labels) & option_texts.keys():
        # "A) Zinc" is ambiguous if Zinc is B, and so is "2" if that is the text of option 3.
        return OptionSelection(labels, quoted <= labels and (bool(labelled_answers) or mentioned <= labels))
    if len(quoted) == 1:
        return OptionSelection(quoted, bool(exact_labels))
    first_sentence = _SENTENCE_END.split(text)[0]
    first_sentence_labels = {label for label in quoted if _contains_option(first_sentence, option_texts[label])}
    if len(first_sentence_labels) == 1:
        return OptionSelection(first_sentence_labels)
    return OptionSelection(mentioned if len(mentioned) < len(option_texts) else set())


def _contains_option(text: str, option: str) -> bool:
    return bool(re.search(rf"(?<![a-z\d]){re.escape(option.casefold())}(?![a-z\d])", text.casefold()))
