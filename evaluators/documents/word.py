"""Convert DOCX to text, with its headings, tables and code in Markdown."""

import io
import re
from itertools import groupby

import docx
from docx.table import Table
from docx.text.paragraph import Paragraph

from evaluators import limits
from evaluators.documents.labels import is_heading
from evaluators.documents.markdown import format_code_block, format_markdown_table

_CODE_STYLE = re.compile(r"\bcode\b|preformatted|verbatim", re.I)
_CODE_FONT = re.compile("courier|consolas|menlo|monaco|mono$", re.I)


def convert_docx(data: bytes) -> str:
    limits.check_unpacked_size(data, limits.MAX_UNPACKED_DOCUMENT_BYTES)
    content = list(docx.Document(io.BytesIO(data)).iter_inner_content())
    # A document that is typed wholly in a fixed-width font is not code.
    has_prose = any(isinstance(part, Paragraph) and part.text.strip() and not _is_code(part) for part in content)
    parts: list[str] = []
    for is_code, group in groupby(content, lambda part: has_prose and _is_code(part)):
        if is_code:
            parts.append(format_code_block("\n".join(part.text for part in group if isinstance(part, Paragraph))))
        else:
            parts += (_format_table(part) if isinstance(part, Table) else _format_paragraph(part) for part in group)
    return "\n".join(parts)


def _get_style_name(paragraph: Paragraph) -> str:
    return getattr(paragraph.style, "name", None) or ""


def _is_code(part: Paragraph | Table) -> bool:
    if isinstance(part, Table):
        return False
    fonts = [run.font.name or "" for run in part.runs if run.text.strip()]
    return bool(_CODE_STYLE.search(_get_style_name(part)) or (fonts and all(map(_CODE_FONT.search, fonts))))


def _format_table(table: Table) -> str:
    # A merged cell is repeated for each column in its declared span.
    widths = [sum(cell.grid_span for cell in row.tc_lst) for row in table._tbl.tr_lst]
    limits.check_table_size(len(widths) - 1, max(widths, default=0))
    return format_markdown_table([cell.text for cell in row.cells] for row in table.rows)


def _format_paragraph(paragraph: Paragraph) -> str:
    text = paragraph.text
    if heading := re.fullmatch(r"Title|Heading ([1-5])", _get_style_name(paragraph)):
        return f"\n{'#' * (int(heading[1] or 0) + 1)} {' '.join(text.split())}"
    runs = [run for run in paragraph.runs if run.text.strip()]
    if runs and all(run.bold for run in runs):
        if text.rstrip().endswith(("?", "？")):
            return f"**{text.strip()}**"
        if is_heading(text):
            return f"\n###### {' '.join(text.split())}"
    return text
