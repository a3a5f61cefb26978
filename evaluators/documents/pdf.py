"""Convert a PDF to the text of its pages, with their tables in Markdown."""

import io
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import pdfplumber
from pdfplumber.utils.clustering import cluster_objects
from pdfplumber.utils.exceptions import MalformedPDFException, PdfminerException
from pypdf import PdfReader
from pypdf.errors import LimitReachedError

from evaluators import limits
from evaluators.documents import faq
from evaluators.documents.markdown import format_markdown_table

# This repeats pypdf's own limit, and is used only in the error message.
_MAX_STREAM_MB = 75
# The smallest gaps between two words and between two cells, as multiples of the text's height.
_WORD_GAP, _CELL_GAP = 0.15, 0.8
# Aligned columns with more characters per cell than this are prose.
_MAX_MEAN_CELL_LENGTH = 25
_PAGE_NUMBER = re.compile(r"\n\W*(?:page )?(\d+)(?: ?(?:of|/) ?\d+)?\W*\Z", re.I)

Rows = list[list[str]]


class _PageBlock(NamedTuple):
    """A line of text or a table, with its distance from the top of the page."""

    top: float
    content: str | Rows


def extract_pdf_pages(data: bytes) -> tuple[list[str], bool]:
    """Return each page's text, and whether the pages could be searched for tables.

    A table or an FAQ's answer that runs over a page break is read as one.
    """
    # Both libraries log a warning for each flaw that they work around.
    for library in ("pypdf", "pdfminer"):
        logging.getLogger(library).setLevel(logging.ERROR)
    texts = _extract_page_texts(data)
    try:
        return _join_split_answers(_add_tables(data, texts)), True
    except PdfminerException, MalformedPDFException:
        return _join_split_answers(texts), False


def _add_tables(data: bytes, page_texts: Sequence[str]) -> list[str]:
    """Return `page_texts`, with each page that has a table extracted again by layout."""
    texts = list(page_texts)
    header: list[str] = []
    with pdfplumber.open(io.BytesIO(data)) as document:
        for page_index, page in enumerate(document.pages[: len(texts)]):
            blocks = _extract_blocks(page) if texts[page_index].strip() else []
            page.close()
            if blocks and isinstance(last := blocks[-1], str) and _is_page_number(f"\n{last}", page_index):
                blocks.pop()
            if blocks and isinstance(first := blocks[0], list) and len(first[0]) == len(header) and first[0] != header:
                first.insert(0, header)
            header = last[0] if blocks and isinstance(last := blocks[-1], list) else []
            if any(isinstance(block, list) for block in blocks):
                parts = (block if isinstance(block, str) else format_markdown_table(block) for block in blocks)
                texts[page_index] = "\n".join(parts)
    return texts


def _extract_page_texts(data: bytes) -> list[str]:
    try:
        pages = PdfReader(io.BytesIO(data)).pages
        if len(pages) > limits.MAX_PDF_PAGES:
            raise limits.build_limit_error("pages", limits.MAX_PDF_PAGES)
        # Decompressing is far quicker than extracting text, so the total size is checked first.
        unpacked_bytes = 0
        for page in pages:
            unpacked_bytes += _get_content_size(page)
            if unpacked_bytes > limits.MAX_UNPACKED_DOCUMENT_BYTES:
                raise limits.build_limit_error("unpacked", limits.MAX_UNPACKED_DOCUMENT_BYTES // limits.MB)
        return [page.extract_text() for page in pages]
    except LimitReachedError:
        raise limits.build_limit_error("pdf_part", _MAX_STREAM_MB) from None


def _get_content_size(page: Any) -> int:
    try:
        return len(page.get_contents().get_data())
    except AttributeError, KeyError:
        # `extract_text` takes such a page as blank.
        return 0


def _is_page_number(text: str, page_index: int) -> bool:
    """Return whether the last line of `text` is the number of the page at `page_index`."""
    match = _PAGE_NUMBER.search(text[-40:])
    return bool(match and int(match[1]) == page_index + 1)


def _extract_blocks(page: Any) -> list[str | Rows]:
    """Return a page's lines and tables from the top down. A table has ruled cells, or columns that line up."""
    blocks, remaining_area = [], page
    for table in page.find_tables():
        rows = _extract_ruled_rows(table)
        if len(rows) > 1 and len(rows[0]) > 1:
            blocks.append(_PageBlock(table.bbox[1], rows))
            remaining_area = remaining_area.outside_bbox(table.bbox, strict=False)
    lines = cluster_objects(remaining_area.extract_words(x_tolerance_ratio=_WORD_GAP), "top", 3)
    blocks += _detect_aligned_tables(list(map(_group_phrases, lines)))
    return [block.content for block in sorted(blocks, key=lambda block: block.top)]


def _extract_ruled_rows(table: Any) -> Rows:
    """Return a table's text. A cell that is merged downwards is repeated in each row that it covers."""
    rows: Rows = []
    last_cells: dict[int, tuple[float, str]] = {}
    for row, texts in zip(table.rows, table.extract(x_tolerance_ratio=_WORD_GAP), strict=True):
        last_cells |= {index: (box[3], texts[index] or "") for index, box in enumerate(row.cells) if box}
        covering_cells = [last_cells.get(index, (0, "")) for index in range(len(texts))]
        rows.append([text if bottom > row.bbox[1] + 1 else "" for bottom, text in covering_cells])
    return [row for row in rows if any(row)]


def _group_phrases(words: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join a line's words where they are too close to be in different cells."""
    phrases: list[dict[str, Any]] = []
    for word in sorted(words, key=lambda word: word["x0"]):
        if phrases and word["x0"] - phrases[-1]["x1"] < _CELL_GAP * word["height"]:
            phrases[-1] |= {"text": f"{phrases[-1]['text']} {word['text']}", "x1": word["x1"]}
        else:
            phrases.append(dict(word))
    return phrases


def _detect_aligned_tables(lines: Sequence[Sequence[dict[str, Any]]]) -> Iterator[_PageBlock]:
    """Yield the lines, and as one table each run of three or more whose short phrases stand in the same columns."""
    for width, group in groupby(lines, len):
        run = list(group)
        rows = [[phrase["text"].strip() for phrase in line] for line in run]
        columns = zip(*run, strict=True)
        spans = [(min(cell["x0"] for cell in column), max(cell["x1"] for cell in column)) for column in columns]
        are_separated = all(left_end < right_start for (_, left_end), (right_start, _) in pairwise(spans))
        is_short = sum(len(cell) for row in rows for cell in row) <= _MAX_MEAN_CELL_LENGTH * width * len(rows)
        # Lists and code also align, but have no header. Neither does a table continued from the previous page.
        has_header = run[0] is lines[0] or all(re.fullmatch(r"(?:[^\W\d]|20\d\d)[^:：=;]*", cell) for cell in rows[0])
        is_wide = width > 2 or (width == 2 and all(re.search(r"\d", row[1]) for row in rows[1:]))
        if is_wide and len(run) > 2 and are_separated and is_short and has_header:
            yield _PageBlock(run[0][0]["top"], rows)
        else:
            yield from (_PageBlock(line[0]["top"], " ".join(row)) for line, row in zip(run, rows, strict=True))


def _join_split_answers(texts: list[str]) -> list[str]:
    """Move the start of a page to the previous page if it continues an FAQ's answer."""
    texts = [_PAGE_NUMBER.sub("", text) if _is_page_number(text, index) else text for index, text in enumerate(texts)]
    pages = [text.split("\n") for text in texts]
    start_page = 0
    for page_index, lines in enumerate(pages[1:], 1):
        previous_lines = pages[start_page]
        entries = faq.find_faq_entries([*previous_lines, *lines])
        entry = next((entry for entry in entries if entry.start < len(previous_lines) < entry.end), None)
        # No question delimits the last answer, so it continues only from an unfinished sentence.
        if entry and (entry is not entries[-1] or not re.search(r"[.。!！]\s*\Z", "\n".join(previous_lines))):
            moved_count = entry.end - len(previous_lines)
            pages[start_page], pages[page_index] = previous_lines + lines[:moved_count], lines[moved_count:]
        start_page = page_index if pages[page_index] else start_page
    return ["\n".join(lines) for lines in pages]
