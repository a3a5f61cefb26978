"""Strip section numbers from headings and questions, keeping numbers that are part of a name."""

import re
from collections.abc import Iterable

from evaluators.judges.builtin.numbers import UNIT

_NUMERAL = "[0-9０-９一二三四五六七八九十百]+"
_MARKED_NUMBER = re.compile(
    r"(?:\d{1,3}(?:[.．]\d{1,3})*[.．)）、](?!\d)|[(（](?:\d{1,3}|[一二三四五六七八九十]+)[)）]|[①-⑳]|[一二三四五六七八九十]+、"
    rf"|第{_NUMERAL}(?:[章節节条條項]|部分?)(?=[\s:：、（(])[:：、]?|§ ?\d+(?:\.\d+)*|[IVX]{{1,4}}\.(?= )"
    r"|(?i:chapter|section|article|part|step) \d+(?:\.\d+)*(?:[.:]| [-–—]))\s*(?=\S)"
)
_BARE_NUMBER = re.compile(r"(\d{1,3}(?:\.\d{1,3})*)\s+(?=\S)")
_UNIT_PREFIX = re.compile(rf"[a-z]|(?i:(?:{UNIT}|[kmg]hz)(?![a-z]))")


def strip_list_number(text: str) -> str:
    """Return `text` without an unambiguous leading list number, such as "2." or "第3章"."""
    return text[match.end() :] if (match := _MARKED_NUMBER.match(text)) else text


def strip_section_numbers(headings: Iterable[str]) -> dict[str, str]:
    """Map each of a document's `headings` to its text without the section number.

    A bare number is stripped if the outline has an adjacent number, or if it is dotted and has no unit. So "2 Setup"
    loses its number beside "1 Introduction", and "2.4 GHz" and "30 Day Trial" keep theirs.
    """
    matches = {heading: _BARE_NUMBER.match(heading) for heading in headings}
    numbers = {heading: tuple(map(int, match[1].split("."))) for heading, match in matches.items() if match}
    outline = set(numbers.values())

    def strip_number(heading: str) -> str:
        if not (match := matches[heading]):
            return strip_list_number(heading)
        *parent, last = numbers[heading]
        rest = heading[match.end() :]
        in_outline = outline & {(*parent, last - 1), (*parent, last + 1), (*parent, last, 1), tuple(parent)}
        is_quantity = bool(_UNIT_PREFIX.match(rest)) and tuple(parent) not in outline
        return rest if (in_outline or parent) and not is_quantity else heading

    return {heading: strip_number(heading) for heading in matches}
