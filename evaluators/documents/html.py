"""Convert HTML to text, with headings, tables and code in Markdown. It takes one pass, however deep the nesting."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

from lxml import etree

from evaluators import limits
from evaluators.documents.markdown import find_code_lines, format_code_block, format_markdown_table

# The head is not among these, because without a body tag the parser leaves a page's first sections in it.
_HIDDEN_TAGS = frozenset(["title", "script", "style", "nav", "footer", "template"])
_BLOCK_TAGS = frozenset(["p", "div", "section", "article", "blockquote", "details", "ul", "ol", "dl"])
_LINE_TAGS = frozenset(["li", "br", "dd"])
_HEADING_TAGS = frozenset(f"h{level}" for level in range(1, 7))
_TERM_TAGS = frozenset(["dt", "summary"])
_CELL_TAGS = frozenset(["td", "th"])
_MAX_SPAN = 100


@dataclass
class _Cell:
    # Its text is `parts[start:end]` of the page.
    start: int
    end: int
    row_span: int
    column_span: int


@dataclass
class _HtmlTable:
    rows: list[list[_Cell]] = field(default_factory=list)
    # A table with a heading, a nested table or a single row is only for layout, and its text is left unconverted.
    is_layout: bool = False


class _TextCollector:
    """An lxml parser target that collects a page's text. The parser closes the tags that a page leaves open."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._tables: list[_HtmlTable] = []
        # The index in `_parts` at which the current heading or term starts.
        self._title_start: int | None = None
        self._hidden_depth = self._pre_depth = self._code_start = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._hidden_depth += tag in _HIDDEN_TAGS
        if self._hidden_depth:
            return
        if tag == "pre" and not self._pre_depth:
            self._code_start = len(self._parts)
        self._pre_depth += tag == "pre"
        if self._tables and (tag == "table" or tag in _HEADING_TAGS):
            self._tables[-1].is_layout = True
        if tag in _BLOCK_TAGS:
            self._parts.append("\n\n")
        elif tag == "table":
            self._tables.append(_HtmlTable())
        elif tag in _HEADING_TAGS or tag in _TERM_TAGS:
            self._title_start = len(self._parts)
        elif tag == "tr" and self._tables:
            self._tables[-1].rows.append([])
        elif tag in _CELL_TAGS and self._tables:
            spans = (attributes.get(name, "") for name in ("rowspan", "colspan"))
            row_span, column_span = (min(int(span[:9]), _MAX_SPAN) or 1 if span.isdecimal() else 1 for span in spans)
            rows = self._tables[-1].rows = self._tables[-1].rows or [[]]
            rows[-1].append(_Cell(len(self._parts), len(self._parts), row_span, column_span))

    def data(self, text: str) -> None:
        if not self._hidden_depth:
            self._parts.append(text if self._pre_depth else re.sub(r"\s+", " ", text))

    def end(self, tag: str) -> None:
        if self._hidden_depth:
            self._hidden_depth -= tag in _HIDDEN_TAGS
            return
        self._pre_depth -= tag == "pre"
        if tag == "pre" and not self._pre_depth:
            code = "".join(self._parts[self._code_start :])
            self._parts[self._code_start :] = [f"\n\n{format_code_block(code)}\n\n"]
        elif tag in _BLOCK_TAGS or tag in _LINE_TAGS:
            self._parts.append("\n\n" if tag in _BLOCK_TAGS else "\n")
        elif (tag in _HEADING_TAGS or tag in _TERM_TAGS) and self._title_start is not None:
            title = " ".join("".join(self._parts[self._title_start :]).split())
            self._parts[self._title_start :], self._title_start = [_format_title(tag, title)], None
        elif tag in _CELL_TAGS and self._tables and self._tables[-1].rows and self._tables[-1].rows[-1]:
            self._tables[-1].rows[-1][-1].end = len(self._parts)
            self._parts.append("\n")
        elif tag == "table" and self._tables:
            table = self._tables.pop()
            if table.is_layout or len(table.rows) < 2:
                return
            first_cell_start = next((cell.start for row in table.rows for cell in row), len(self._parts))
            # A caption comes before the first cell, and stays.
            self._parts[first_cell_start:] = [format_markdown_table(self._build_grid(table))]

    def close(self) -> str:
        lines = "".join(self._parts).split("\n")
        code_indexes = find_code_lines(lines)
        lines = [line if index in code_indexes else line.strip() for index, line in enumerate(lines)]
        return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))

    def _build_grid(self, table: _HtmlTable) -> list[list[str]]:
        """Return a table's text as rows, repeating a merged cell in each position that it covers."""
        grid: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for row_index, row in enumerate(table.rows):
            column_index = 0
            for cell in row:
                while column_index in grid[row_index]:
                    column_index += 1
                limits.check_table_size(row_index, column_index + cell.column_span)
                text = "".join(self._parts[cell.start : cell.end])
                for row_offset, column_offset in product(range(cell.row_span), range(cell.column_span)):
                    grid[row_index + row_offset][column_index + column_offset] = text
        return [[text for _, text in sorted(grid[row_index].items())] for row_index in range(len(table.rows))]


def _format_title(tag: str, title: str) -> str:
    """Return a heading, a `dt` term or a `summary` as Markdown."""
    if tag in _HEADING_TAGS:
        return f"\n\n{'#' * int(tag[1])} {title}\n"
    if title.endswith(("?", "？")):
        return f"\n\n**{title}**\n"
    return f"{title.rstrip(':：')}: " if tag == "dt" else f"{title}\n"


def convert_html(html: str) -> str:
    parser = etree.HTMLParser(target=_TextCollector(), huge_tree=True)
    parser.feed(html or " ")
    return str(parser.close())
