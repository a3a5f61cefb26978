"""Divide a text into documents: its sections, its FAQ entries and the rows of its tables."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from evaluators.datasets.grids import build_column_names
from evaluators.documents import faq
from evaluators.documents.document import Passage
from evaluators.documents.labels import is_heading, is_subject_label
from evaluators.documents.markdown import SourceFormat
from evaluators.documents.numbering import strip_section_numbers
from evaluators.documents.rows import build_row_passages, drop_index_columns, find_faq_columns
from evaluators.documents.sections import Section, parse_sections

_FEATURE_COLUMN = re.compile(
    r"|features?|spec(?:s|ifications?)?|property|attribute|項目|機能|仕様|功能|参数|属性", re.I
)
_VALUE_COLUMN = re.compile(r"|values?|details?|description|内容|値|詳細|説明|值|详情|说明|描述", re.I)
_SECTION_NAME = re.compile(
    r"spec(?:s|ifications?)|details|overview|features|summary|description|仕様|概要|特徴|詳細|规格|参数|概述|简介", re.I
)


def split_prose(text: str, name: str, source_format: SourceFormat = "text") -> Iterator[Passage]:
    sections = parse_sections(text, source_format)
    # A lone question among the headings is as likely to be the whole document's title.
    is_faq = sum(map(_is_question_section, sections)) > 1
    sections = _merge_answer_subsections(sections) if is_faq else sections
    names = strip_section_numbers(heading.text for section in sections for heading in section.path)
    name_counts = Counter(names[section.path[-1].text] for section in sections if section.path)
    for section in sections:
        headings = [heading.text for heading in section.path]
        # "Specifications" is a part of something, and the heading above it says of what.
        subjects = (names[heading] for heading in reversed(headings) if not faq.parse_faq_question(heading))
        title = next((text for text in subjects if name_counts[text] == 1 and not _SECTION_NAME.fullmatch(text)), None)
        path = " > ".join(headings)
        template = Passage("", f"{name}, {path}" if path else name, title)
        entries = faq.find_faq_entries(section.lines)
        # In an FAQ, the text under a heading is its answer, unless that text starts with another question.
        is_answered = not entries or (is_faq and "".join(section.lines[: entries[0].start]).strip())
        question = faq.parse_faq_question(names[headings[-1]]) if headings and is_answered else None
        if question and (answer := faq.parse_faq_answer(section.lines)):
            yield template._replace(text=_join_with_heading(path, section.lines), question=question, answer=answer)
            continue
        lines: list[str | None] = list(section.lines)
        for entry in entries:
            lines[entry.start : entry.end] = [None] * (entry.end - entry.start)
        rows = _extract_tables(section, lines, template, source_format)
        body = _join_with_heading("", [line for line in lines if line is not None])
        if entries and is_heading(body) and body == _join_with_heading("", section.lines[: entries[0].start]):
            # A title that is not marked as a heading is prefixed to each entry instead of being a passage.
            path = " > ".join([*headings, body])
        elif body and path:
            yield template._replace(text=_join_with_heading(path, [body]))
        elif body:
            yield Passage(body, template.source, _find_unmarked_title(body))
        for start, end, question, answer in entries:
            entry_text = _join_with_heading(path, section.lines[start:end])
            yield template._replace(text=entry_text, question=question, answer=answer)
        yield from rows


def _join_with_heading(path: str, lines: Sequence[str]) -> str:
    return "\n\n".join([path, "\n".join(lines).strip()]).strip()


def _find_unmarked_title(text: str) -> str | None:
    first_line = text.partition("\n")[0].strip()
    return strip_section_numbers([first_line])[first_line] if is_heading(first_line) and first_line != text else None


def _is_question_section(section: Section) -> bool:
    return bool(section.path and faq.parse_faq_question(section.path[-1].text))


def _merge_answer_subsections(sections: Sequence[Section]) -> list[Section]:
    """Merge a question's subsections into its answer, unless one of them is itself a question."""
    is_question = list(map(_is_question_section, sections))
    merged, index = [], 0
    while index < len(sections):
        section, end = sections[index], index + 1
        depth = len(section.path)
        while is_question[index] and end < len(sections) and sections[end].path[depth:]:
            end += 1
        if any(is_question[index + 1 : end]):
            end = index + 1
        for subsection in sections[index + 1 : end]:
            section.lines += [subsection.path[-1].text, *subsection.lines]
        merged.append(section)
        index = end
    return merged


def _extract_tables(
    section: Section, lines: list[str | None], template: Passage, source_format: SourceFormat
) -> list[Passage]:
    """Remove the tables from `lines`, except those in an answer, and return a passage for each of their rows.

    A two-column table under a title lists that title's properties, so it stays in the text as "Label: value" lines.
    """
    rows: list[Passage] = []
    has_title = template.title or (not section.path and _find_unmarked_title("\n".join(section.lines).strip()))
    for start, end, (header, *body) in section.tables:
        if lines[start] is None:
            continue
        lines[start:end] = [None] * (end - start)
        if not header[0] and header[1:] and all(cells[0].isdecimal() for cells in body):
            # pandas writes its index as an unnamed first column.
            header, *body = (cells[1:] for cells in (header, *body))
        if len(header) > 2 and _FEATURE_COLUMN.fullmatch(header[0]):
            # A comparison table has a column for each item, so it is transposed.
            header, *body = map(list, zip_longest(["Name", *header[1:]], *body, fillvalue=""))
        if faq.parse_faq_question(header[0]) and len(header) == 2:
            header, body = ["Question", "Answer"], [header, *body]
        names = build_column_names(header)
        cells_by_row = {row_number: dict(zip(names, cells, strict=False)) for row_number, cells in enumerate(body, 1)}
        has_subjects = is_subject_label(header[0]) or find_faq_columns(names, cells_by_row.values())
        if len(header) == 2 and not has_subjects and (has_title or _has_digit(header[1])):
            lines[start] = "\n".join(_format_label_lines(header, body, source_format))
        elif body:
            rows += build_row_passages(drop_index_columns(names, cells_by_row.values()), cells_by_row, template.source)
        else:
            lines[start] = " | ".join(header)
    return rows


def _format_label_lines(header: Sequence[str], body: Sequence[Sequence[str]], source_format: SourceFormat) -> list[str]:
    """Return a two-column table as "Label: value" lines. Only in Markdown is the first row known to be a header."""
    if not _has_digit(header[1]):
        if _FEATURE_COLUMN.fullmatch(header[0]) or _VALUE_COLUMN.fullmatch(header[1]):
            return [": ".join(cells) for cells in body]
        if source_format == "markdown" or (body[1:] and all(_has_digit(value) for _, value in body)):
            # Under "Size" and "Price", a row gives the price of a size.
            return [f"{header[1]} ({name}): {value}" for name, value in body]
    return [": ".join(cells) for cells in (header, *body)]


def _has_digit(cell: str) -> bool:
    return any(char.isdigit() for char in cell)
