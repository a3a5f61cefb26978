"""Find "Label: value" in text."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from evaluators.datasets.names import normalize_name
from evaluators.documents.markdown import find_code_lines
from evaluators.documents.numbering import strip_list_number

# A longer value is prose, and would not make a reference that can be graded.
MAX_VALUE_LENGTH = 200

_LABEL = r"(?:[^\W_][^\s:：，,;；。!！?？*|]*(?:[ \xa0](?:[-–][ \xa0])?[^\s:：，,;；。!！?？*|]+){0,3}?)"
_COLON = r"\**\s?(?:：|:(?!//)(?!(?<=\d:)\d))\**"
_LABELLED_LINE = re.compile(rf"\s*(?:[-*•・] ?)?\**(?P<label>{_LABEL}){_COLON}\s*(?P<value>.*)")
# The full stop of an abbreviation, as in "Specs: Approx. weight: 2 kg", does not end a value.
_FULL_STOP = r"(?i:(?<!approx)(?<!\bavg)(?<!\best)(?<!\bmax)(?<!: min))\. (?![a-z])"
_LABEL_SEPARATOR = re.compile(rf"(?:[，；;。]|, |{_FULL_STOP})\s*(?=\**{_LABEL}{_COLON})")
_SUBJECT_LABEL = re.compile(
    r"(?:product|item|full|display|company|plan|book)?(?:name|title)|product|item"
    r"|(?:商品|製品|产品|项目|书|品)?(?:名|名称|全称|名前|标题|タイトル)|商品|製品|产品"
)
# Syntax that occurs in unfenced code, but not in a property's name.
_CODE_IN_LABEL = re.compile(r"""[={}<>\[\]`"\\$@]|'(?!s\b)|\w\(\)|\w\.\w+\(|^\W*(?:def|class|import|if|for|else)\b""")
_CODE_IN_VALUE = re.compile(r"[{\[(]\s*$|^[|>]-?$|^[:=]")


class Fact(NamedTuple):
    """A label and its value, with their subject. In an FAQ, the label is the question and there is no subject."""

    subject: str | None
    label: str
    value: str
    # The text that the fact was taken from.
    quote: str
    is_faq: bool = False


def is_subject_label(label: str) -> bool:
    return bool(_SUBJECT_LABEL.fullmatch(normalize_name(re.sub(r"[(（].*", "", label))))


def starts_with_label(text: str) -> bool:
    return bool(_LABELLED_LINE.match(text))


def is_heading(line: str) -> bool:
    """Return whether a line looks like a heading. A page's number and a line of code do not."""
    has_words = len(line.strip()) <= 60 and re.search(r"[^\W\d]", line) and " = " not in line
    return bool(has_words) and not _LABELLED_LINE.match(line) and not re.search(r"[.。!！?？,，|]\s*$", line)


def extract_facts(text: str, title: str | None, is_row: bool, is_section: bool) -> Iterator[Fact]:
    """Yield the "Label: value" facts in a text, apart from its code.

    A fact's subject is the title, unless a "Name:" line or a short heading above the labels gives another.
    """
    all_lines = text.split("\n")
    code_indexes = find_code_lines(all_lines)
    prose = "\n".join("" if index in code_indexes else line for index, line in enumerate(all_lines))
    paragraphs = [paragraph.split("\n") for paragraph in re.split(r"\n\s*\n", prose.strip())]
    headed = [lines for lines in paragraphs if is_heading(lines[0]) and any(map(_match_labelled_line, lines[1:]))]
    # In a section that has a real heading, a single short line such as "Key points" is not a subject.
    subject_paragraphs = [] if is_row or (is_section and len(headed) == 1) else headed
    subject = title
    for lines in paragraphs:
        subject = strip_list_number(lines[0].strip("#* ")) if lines in subject_paragraphs else subject
        for label, value, quote in _iter_labelled_values(lines):
            if is_subject_label(label):
                subject = subject if is_row else value
            elif not _CODE_IN_LABEL.search(label) and not _CODE_IN_VALUE.search(value):
                yield Fact(subject, label, value, quote)


def _match_labelled_line(line: str) -> re.Match[str] | None:
    return _LABELLED_LINE.match(strip_list_number(line.strip()))


def _iter_labelled_values(lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the label, the value and the quoted text of each "Label: value" in the lines.

    An empty value continues on the lines below until the next label.
    """
    for index, line in enumerate(lines):
        if not (match := _match_labelled_line(line)):
            continue
        if not match["value"].strip():
            continuation_lines = list(takewhile(lambda other: not _match_labelled_line(other), lines[index + 1 :]))
            if value := "\n".join(continuation_lines).strip():
                yield match["label"], value, "\n".join([line, *continuation_lines]).strip()
            continue
        for part in _LABEL_SEPARATOR.split(line):
            if part_match := _match_labelled_line(part):
                yield part_match["label"], part_match["value"].strip(), part.strip().lstrip("-•・ ")
