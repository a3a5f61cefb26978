"""Read a file as documents, and split those into passages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

lazy from semantic_text_splitter import TextSplitter

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.cells import as_text
from evaluators.datasets.columns import format_names
from evaluators.datasets.content import DecodedFile
from evaluators.datasets.formats import FORMATS, get_extension, read_table
from evaluators.datasets.grids import NO_HEADER, AmbiguousHeaderError, ReadOptions
from evaluators.datasets.tables import Table
from evaluators.documents.document import Passage
from evaluators.documents.faq import parse_faq_question
from evaluators.documents.html import convert_html
from evaluators.documents.prose import split_prose
from evaluators.documents.rows import build_row_passages, drop_index_columns, find_faq_columns, find_title_columns
from evaluators.errors import InputError
from evaluators.redaction import seal
from evaluators.text import detect_main_language, replace_surrogates, truncate_text
lazy from evaluators.datasets.workbook import build_sheet_table, read_visible_sheets
lazy from evaluators.documents.pdf import extract_pdf_pages
lazy from evaluators.documents.word import convert_docx

__all__ = ["PROSE_FORMATS", "Documents", "Passage", "read_documents"]

MAX_PASSAGE_CHARACTERS = 1000
# A longer FAQ entry is split like prose.
MAX_ENTRY_CHARACTERS = 8000


class Documents(NamedTuple):
    passages: list[Passage]
    # Warnings about skipped content and inferred structure.
    notes: list[Notice]


_HTML_FORMATS = ("html", "htm")
_MARKDOWN_FORMATS = ("md", "markdown")
_TEXT_FORMATS = (*_MARKDOWN_FORMATS, "txt", *_HTML_FORMATS)
PROSE_FORMATS = (*_TEXT_FORMATS, "docx", "pdf")


def read_documents(files: Sequence[tuple[str, bytes]], options: Mapping[str, ReadOptions] | None = None) -> Documents:
    """Read `files`, given as names and contents, and return their passages with notes on how they were read.

    `options` locates each table, keyed by `AmbiguousHeaderError.name`. Pass it only if the user can be prompted: an
    ambiguous header then raises that error instead of adding a note.
    """
    splitter = TextSplitter(MAX_PASSAGE_CHARACTERS)
    passages: list[Passage] = []
    notes: list[Notice] = []
    for name, data in files:
        limits.check_file_size(name, len(data))
        with limits.name_file_in_limit_errors(name):
            documents = [document for document in _read_file(name, data, options, notes) if document.text.strip()]
        if not documents:
            raise InputError("documents.scanned" if get_extension(name) == "pdf" else "file.empty", name=name)
        language = detect_main_language("".join(document.text[:2000] for document in documents[:200]))
        for document in documents:
            passages += _split_document(document._replace(language=language), splitter, notes)
    if not passages:
        raise InputError("file.empty", name=files[0][0])
    return Documents(passages, notes)


def _split_document(document: Passage, splitter: TextSplitter, notes: list[Notice]) -> Iterator[Passage]:
    # Seal before splitting, since a secret that spans two chunks would not be detected.
    text = seal(replace_surrogates(document.text))
    fields = (document.title, document.question, document.answer)
    title, question, answer = (field and replace_surrogates(field) for field in fields)
    sanitized = document._replace(text=text, title=title, question=question, answer=answer)
    if question and answer:
        if len(text) <= MAX_ENTRY_CHARACTERS:
            yield sanitized
            return
        notes.append(Notice("documents.long_answer", question=truncate_text(question, 80), most=MAX_ENTRY_CHARACTERS))
        sanitized = sanitized._replace(answer="")
    for chunk in splitter.chunks(text):
        if chunk.strip("# ") != title:
            # Prefix the title, so that a later chunk keeps its subject.
            yield sanitized._replace(text=f"{title}\n\n{chunk}" if title and title not in chunk else chunk)


def _read_file(name: str, data: bytes, options: Mapping[str, ReadOptions] | None, notes: list[Notice]) -> list[Passage]:
    file_format = get_extension(name)
    if file_format not in PROSE_FORMATS and file_format not in FORMATS:
        raise InputError("documents.format", name=name)
    try:
        if file_format in PROSE_FORMATS:
            return _read_prose(name, data, notes)
        file_options = (options or {}).get(name) or ReadOptions()
        if file_format == "xlsx" and not file_options.sheet:
            return _read_workbook(name, data, options, notes)
        table = read_table(name, data, file_options)
        source = f"{name}, {table.grid.sheet}" if table.grid and table.grid.sheets[1:] else name
        return _read_table_rows(source, table, options is not None, notes)
    except InputError:
        raise
    except UnicodeError:
        raise InputError("file.encoding", name=name) from None
    except Exception as error:  # A damaged file surfaces as whatever its parser raises.
        raise InputError("documents.damaged", name=name) from error


def _read_prose(name: str, data: bytes, notes: list[Notice]) -> list[Passage]:
    """Read a non-tabular file. The readers' large libraries are imported on first use."""
    file_format = get_extension(name)
    if file_format == "pdf":
        texts, were_tables_read = extract_pdf_pages(data)
        notes += [] if were_tables_read else [Notice("documents.no_pdf_tables", name=name)]
        pages = enumerate(texts, 1)
        return [document for page, text in pages for document in split_prose(text, f"{name}, page {page}")]
    if file_format == "docx":
        return list(split_prose(convert_docx(data), name))
    decoded = DecodedFile(data)
    notes += decoded.notes
    text = decoded.open().read()
    text = convert_html(text) if file_format in _HTML_FORMATS else text
    return list(split_prose(text, name, "markdown" if file_format in _MARKDOWN_FORMATS else "text"))


def _read_workbook(
    name: str, data: bytes, options: Mapping[str, ReadOptions] | None, notes: list[Notice]
) -> list[Passage]:
    """Read every visible sheet. Beside other sheets, one with a single row or column is text, such as a cover."""
    sheets, options_by_name = read_visible_sheets(name, data), options or {}
    if len(sheets) < 2:
        return _read_table_rows(name, read_table(name, data, options_by_name.get(name)), options is not None, notes)
    documents: list[Passage] = []
    for title, rows in sheets.items():
        source = f"{name}, {title}"
        header = (options_by_name.get(source) or options_by_name.get(name) or ReadOptions()).header
        nonblank_rows = [[cell for cell in cells if cell.strip()] for cells in rows.values()]
        if len(nonblank_rows) == 1 or all(len(cells) == 1 for cells in nonblank_rows):
            documents += split_prose("\n".join(" ".join(cells) for cells in nonblank_rows), source)
        elif header in (None, NO_HEADER, *rows):
            documents += _read_table_rows(source, build_sheet_table(sheets, title, header), options is not None, notes)
        else:
            raise InputError("file.blank_header", name=source, line=header)
    return documents


def _read_table_rows(name: str, table: Table, can_prompt: bool, notes: list[Notice]) -> list[Passage]:
    records = list(enumerate(table.iter_records(), 1))
    if not records:
        raise InputError("file.no_rows", name=name, cause=Notice("file.only_header"))
    valid_rows = ((row, record.values) for row, record in records if not record.problem)
    cells = {row: {key: as_text(value) or "" for key, value in values.items()} for row, values in valid_rows}
    header = drop_index_columns(table.header, cells.values())
    notes += [_describe_table(name, table, header, find_title_columns(header, cells.values())), *table.notes]
    if grid := table.grid:
        # `name` already includes the sheet.
        notes += replace(grid, sheets=()).notes
        faq_columns = grid.is_header_ambiguous and find_faq_columns(header, cells.values())
        # An FAQ's header is certain, unless it is itself a question.
        if grid.is_header_ambiguous and (not faq_columns or parse_faq_question(faq_columns[0])):
            warning = Notice("documents.doubtful_header", name=name, line=grid.header_line, names=format_names(header))
            if can_prompt:
                raise AmbiguousHeaderError(warning, name, grid)
            notes.append(warning)
    skipped = [(row, record.problem) for row, record in records if record.problem]
    notes += [Notice("documents.skipped", name=name, row=row, cause=problem) for row, problem in skipped[:10]]
    notes += [Notice("documents.more_skipped", count=len(skipped) - 10)] if skipped[10:] else []
    return build_row_passages(header, cells, name)


def _describe_table(name: str, table: Table, header: Sequence[str], title_columns: Sequence[str]) -> Notice:
    sentences = [Notice("documents.columns", name=name, names=format_names(header))]
    sentences += [Notice("file.header_line", line=table.grid.header_line)] if table.grid and table.grid.header else []
    sentences += [Notice("documents.named_by", names=format_names(title_columns))] if title_columns else []
    return Notice.join(sentences)
