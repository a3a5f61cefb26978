"""Find the columns of multiple-choice options, and parse a row's options."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from string import ascii_uppercase
from typing import NamedTuple

from evaluators.datasets.answers import extract_message_text
from evaluators.datasets.cells import as_stripped_text, as_text, parse_structure
from evaluators.datasets.names import normalize_name
from evaluators.datasets.tables import PageBuffer

_LIST_NAME = re.compile("(?:answer)?(?:choices|options)|endings|alternatives|選択肢|选项|選項")
# Columns with these stems are always options. With another stem, they could be several systems' answers.
_UNAMBIGUOUS_STEMS = "choice|option|opt?|ending|alternative|mcanswer|answer(?:choice|option)|選択肢|选项|選項"
_OPTION_NAME = re.compile(rf"(?P<stem>{_UNAMBIGUOUS_STEMS}|answer|ans|答案|回答|)\(?(?P<mark>[^\W\d]|\d\d?)\)?")
_CJK_LABELS = ("アイウエオカキクケコ", "イロハニホヘト", "甲乙丙丁戊")
# The sequences of suffixes in option column names.
_SUFFIX_SEQUENCES = ([*"abcdefghijklmnopqrstuvwxyz"], *([str(n) for n in range(first, 100)] for first in (0, 1)))
_SUFFIX_SEQUENCES += tuple(map(list, _CJK_LABELS))
_LABEL = re.compile(
    r"(?:^|(?<=[\s,;|，；、]))(?:[(（]?([A-Zアイウエオ]|\d\d?)[)）.．、:：](?!(?<=\d\.)\d)|([①-⑩]))\s*+(?=\S)"
)
_LABEL_SEQUENCES = (ascii_uppercase, "12345678910", _CJK_LABELS[0])
# A comma is not among them, because options have commas of their own.
_SEPARATORS = "\n|;；"


class ChoiceOption(NamedTuple):
    # The label in the file, if any.
    label: str | None
    text: str


def find_option_columns(header: Sequence[str], pages: PageBuffer) -> list[str]:
    """Return the one column of lists, or the run of columns such as A to D or choice0 to choice4."""
    for name in filter(lambda name: _LIST_NAME.fullmatch(normalize_name(name)), header):
        if any(_parse_option_list(cell) for cell in pages.iter_nonblank(name)):
            return [name]
    by_stem: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name in header:
        if match := _OPTION_NAME.fullmatch(normalize_name(name)):
            by_stem[match["stem"]][match["mark"]] = name
    runs = []
    for stem, names in by_stem.items():
        # `answer_a` and `answer_b` are a pair of answers to compare.
        min_count = 2 if not stem or re.fullmatch(_UNAMBIGUOUS_STEMS, stem) else 3
        for sequence in _SUFFIX_SEQUENCES:
            suffixes = list(takewhile(names.__contains__, sequence))
            runs += [[names[suffix] for suffix in suffixes]] if len(suffixes) >= min_count else []
    return max(runs, key=lambda run: (has_option_names(run), len(run)), default=[])


def has_option_names(columns: Sequence[str]) -> bool:
    """Return whether the names alone show that the columns hold options, as `choice0` does and `A` does not."""
    match = _OPTION_NAME.fullmatch(normalize_name(columns[0]))
    return not match or bool(re.fullmatch(_UNAMBIGUOUS_STEMS, match["stem"]) or match["mark"] in "".join(_CJK_LABELS))


def find_unparsed_option_columns(header: Sequence[str], pages: PageBuffer) -> list[str]:
    """Return the columns that are named as lists of options and hold something other than a model's `choices`."""
    first_cells = {name: pages.find_first(name) for name in header if _LIST_NAME.fullmatch(normalize_name(name))}
    responses = {name: {"choices": parse_structure(cell)} for name, cell in first_cells.items() if cell}
    return [name for name, response in responses.items() if extract_message_text(response) is None]


def parse_options(columns: Sequence[str], cells: Sequence[object]) -> list[ChoiceOption]:
    if len(cells) == 1:
        options = _parse_option_list(cells[0])
    else:
        suffixes = (normalize_name(name).rstrip(")")[-1:] for name in columns)
        labels = (suffix if suffix and suffix in "".join(_CJK_LABELS) else None for suffix in suffixes)
        options = list(map(ChoiceOption, labels, map(as_stripped_text, cells), strict=True))
        while options and not options[-1].text:
            options.pop()
    label_matches = [match for option in options if (match := _LABEL.match(option.text))]
    if len(label_matches) == len(options) and _is_label_sequence(label_matches):
        return [ChoiceOption(_normalize_label(match), match.string[match.end() :]) for match in label_matches]
    return options


def _parse_option_list(cell: object) -> list[ChoiceOption]:
    """Return the options in one cell. A cell of another shape, such as a model's `choices`, has none."""
    pairs: Iterable[tuple[object, object]]
    match parse_structure(cell):
        case {"text": [*texts], "label": [*labels]}:
            pairs = zip(labels, texts, strict=False)
        case dict(by_label) if all(len(label) <= 2 for label in by_label):
            pairs = by_label.items()
        case [*items] if all(isinstance(item, dict) and {"label", "text"} <= item.keys() for item in items):
            pairs = ((item["label"], item["text"]) for item in items)
        case [*items] if not any(isinstance(item, dict | list) for item in items):
            pairs = ((None, item) for item in items)
        case str(text):
            pairs = _split_options(text.strip())
        case _:
            pairs = ()
    return [ChoiceOption(as_text(label), as_stripped_text(text)) for label, text in pairs]


def _split_options(text: str) -> list[ChoiceOption]:
    """Split a text at labels that run in order from its start, or else at its strongest separator."""
    labels = list(islice(_LABEL.finditer(text), 27)) if _LABEL.match(text) else []
    if len(labels) > 1 and _is_label_sequence(labels):
        ends = [*(match.start() for match in labels[1:]), len(text)]
        parts = (text[match.end() : end].rstrip(" \n,;|，；、") for match, end in zip(labels, ends, strict=True))
        return list(map(ChoiceOption, map(_normalize_label, labels), parts, strict=False))
    separator = next((separator for separator in _SEPARATORS if separator in text), None)
    return [ChoiceOption(None, part) for part in text.split(separator) if part.strip()] if separator else []


def _normalize_label(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[1] or match[2])


def _is_label_sequence(labels: Sequence[re.Match[str]]) -> bool:
    return any(sequence.startswith("".join(map(_normalize_label, labels))) for sequence in _LABEL_SEQUENCES)
