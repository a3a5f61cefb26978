"""Markdown parsers, and helpers that read or write code blocks, tables and inline markup."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

# Indented code and HTML blocks are recognised only in "markdown".
SourceFormat = Literal["markdown", "text"]

_MARKUP = re.compile(r"[*_`\[<&\\]")
# Parsing the markup of a longer line can take quadratic time.
_MAX_INLINE_LENGTH = 2000


def find_code_lines(lines: Sequence[str]) -> set[int]:
    if "```" not in (text := "\n".join(lines)) and "~~~" not in text:
        return set()
    fences = (token.map for token in get_block_parser("text").parse(text) if token.type == "fence" and token.map)
    return {index for start, end in fences for index in range(start, end)}


def strip_inline_markup(text: str) -> str:
    if len(text) > _MAX_INLINE_LENGTH or not _MARKUP.search(text):
        return text.strip()
    children = _get_inline_parser().parseInline(text)[0].children or []
    return strip_bold("".join(map(_get_visible_text, children)))


def format_code_block(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return "\n".join([fence, code.strip("\n"), fence])


def format_markdown_table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    if not (width := max(map(len, cells), default=0)):
        return ""
    # A parser drops the cells that are beyond the header.
    header = cells[0] + [""] * (width - len(cells[0]))
    return "\n".join(["", "", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * width, *cells[1:])), "", ""])


def _get_visible_text(token: Token) -> str:
    if token.type == "html_inline":
        # "<name>" is a placeholder, not a tag.
        is_tag = re.match(r"</?(?:a|b|i|u|em|strong|span|code|kbd|su[bp]|small|img|font)\b|<!--", token.content, re.I)
        return " " if token.content.lower().startswith("<br") else "" if is_tag else token.content
    return " " if token.type.endswith("break") else token.content


def strip_bold(text: str) -> str:
    # CommonMark leaves the marks where Japanese or Chinese punctuation touches them.
    return re.sub(r"\*\*(\S.*?)\*\*", r"\1", text).strip()


@cache
def get_block_parser(source_format: SourceFormat) -> MarkdownIt:
    disabled_rules = ["inline", "code", "html_block"] if source_format == "text" else ["inline"]
    return MarkdownIt().enable("table").disable(disabled_rules)


@cache
def _get_inline_parser() -> MarkdownIt:
    return MarkdownIt()
