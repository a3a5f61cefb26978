"""Parse Markdown into sections. HTML, DOCX and PDF are converted to Markdown first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

lazy from markdown_it.token import Token

from evaluators import limits
from evaluators.documents import markdown
lazy from evaluators.documents.html import convert_html

_FRONT_MATTER = re.compile(r"\A---\n(?=[\w-]+:)(?:.*\n){1,100}?---\n")


class Heading(NamedTuple):
    level: int
    text: str


class MarkdownTable(NamedTuple):
    """A table's rows, header first. `start` and `end` are indexes into its section's lines."""

    start: int
    end: int
    rows: list[list[str]]


@dataclass
class Section:
    """The unmodified lines under a heading. `path` ends with that heading."""

    path: list[Heading]
    lines: list[str] = field(default_factory=list)
    tables: list[MarkdownTable] = field(default_factory=list)


def parse_sections(text: str, source_format: markdown.SourceFormat) -> list[Section]:
    text = re.sub(r"\r\n?", "\n", text)
    # CommonMark takes only an ASCII space after "#", so the section's facts would go to the heading above.
    text = re.sub(r"(?m)^(#{1,6})[\xa0\u3000]", r"\1 ", text)
    text = _normalize_blocks(_FRONT_MATTER.sub("", text)) if source_format == "markdown" else text
    lines, tokens = text.split("\n"), markdown.get_block_parser("text").parse(text)
    strip_markup = markdown.strip_inline_markup if source_format == "markdown" else markdown.strip_bold
    sections, section_start = [Section([])], 0
    for index, token in enumerate(tokens):
        token_start, token_end = token.map or (0, 0)
        # Unlike CommonMark, treat several lines above a row of dashes as a paragraph and a rule, not as a heading.
        if token.type == "heading_open" and token.level == 0 and token_end - token_start <= 2:
            heading = Heading(int(token.tag[1]), " ".join(strip_markup(tokens[index + 1].content).split()))
            sections[-1].lines, section_start = lines[section_start:token_start], token_end
            ancestors = [ancestor for ancestor in sections[-1].path if ancestor.level < heading.level]
            sections.append(Section([*ancestors, heading] if heading.text else ancestors))
        elif token.type == "table_open":
            table_tokens = map(tokens.__getitem__, range(index, len(tokens)))
            rows = [list(map(strip_markup, cells)) for cells in _iter_table_rows(table_tokens)]
            limits.check_table_size(len(rows) - 1, len(rows[0]))
            sections[-1].tables.append(MarkdownTable(token_start - section_start, token_end - section_start, rows))
    sections[-1].lines = lines[section_start:]
    return sections


def _iter_table_rows(tokens: Iterable[Token]) -> Iterator[list[str]]:
    cells: list[str] = []
    for token in takewhile(lambda token: token.type != "table_close", tokens):
        if token.type == "inline":
            cells.append(token.content)
        elif token.type == "tr_close":
            yield cells
            cells = []


def _normalize_blocks(text: str) -> str:
    """Return the text with its blocks of HTML converted, and its indented code fenced."""
    lines = text.split("\n")
    for token in reversed(markdown.get_block_parser("markdown").parse(text)):
        if token.map and token.type == "code_block":
            lines[slice(*token.map)] = [markdown.format_code_block(token.content)]
        elif token.map and token.type == "html_block":
            lines[slice(*token.map)] = [convert_html(token.content)]
    return "\n".join(lines)
