"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from typing import Any

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.answers import extract_message_text
from evaluators.datasets.cells import DECODER, as_text
from evaluators.datasets.chats import get_chat_items
from evaluators.datasets.content import Content, DecodedFile
from evaluators.datasets.grids import BOM
from evaluators.datasets.names import Role, build_placeholder_name, get_column_role, is_known_column
from evaluators.datasets.promptfoo.rows import (
    PromptfooFlattener,
    flatten_config,
    is_promptfoo_config,
    is_promptfoo_test,
)
from evaluators.datasets.tables import RecordPage, Table, TableRecord, is_code_fence, paginate_records
from evaluators.errors import InputError
from evaluators.spool import Spool

_GROUP_KEYS = frozenset({"input", "inputs", "output", "outputs", "reference_outputs", "metadata"})
_SCALAR_ROLES = (Role.QUESTION, Role.PREDICTION)
# Concatenated files have a BOM between them.
_WHITESPACE = re.compile(rf"[\s{BOM}]*")
# A bracket alone is not enough, since a log line may start with one.
_DOCUMENT_START = re.compile(r'\{$|\[\s*(?:$|[][{"])')


def read_json(name: str, content: Content) -> Table:
    text = DecodedFile(content)
    nonblank_lines = filter(str.strip, filterfalse(is_code_fence, text.read_lines()))
    first_lines = [line.removeprefix(BOM).strip() for line in islice(nonblank_lines, 3)]
    # The extension is unreliable: users save JSON Lines as .json and arrays as .jsonl.
    if len(first_lines) > 1 and not _DOCUMENT_START.match(first_lines[0]) and any(map(_is_object, first_lines)):
        text.check_row_count(line for line in text.read_lines() if not line.isspace() and not is_code_fence(line))
        return _build_table(_parse_lines(text), text.notes)
    document_text = "".join("\n" if is_code_fence(line) else line for line in text.read_lines())
    return build_table_from_documents(_parse_documents(name, document_text), text.notes)


def build_table_from_documents(documents: list[Any], notes: Sequence[Notice] = ()) -> Table:
    if len(documents) == 1 and is_promptfoo_config(documents[0]):
        entries, extra_notes = flatten_config(documents[0])
    else:
        values, extra_notes = (documents, []) if all(map(is_promptfoo_test, documents)) else _extract_entries(documents)
        flattener, entries = PromptfooFlattener(), []
        for value in values:
            entries += flattener.flatten_test(value) if is_promptfoo_test(value) else [value]
    limits.check_table_size(len(entries), 1)
    return build_table_from_entries(entries, (*notes, *extra_notes))


def build_table_from_entries(entries: Iterable[object], notes: Sequence[Notice] = ()) -> Table:
    return _build_table((_build_validated_record(None, entry) for entry in entries), notes)


def _build_table(records: Iterator[TableRecord], notes: Sequence[Notice]) -> Table:
    """Consume all of `records` first, since the header is known only after the last one."""
    pages: Spool[RecordPage] = Spool()
    header: dict[str, None] = {}
    for page in paginate_records(records):
        pages.append(page)
        header |= dict.fromkeys(page.cells)
    return Table(tuple(header), pages.drain(), notes)


def _is_object(line: str) -> bool:
    try:
        return isinstance(DECODER.decode(line), dict)
    except ValueError:
        return False
    except RecursionError:
        return line.startswith("{")


def _parse_lines(text: DecodedFile) -> Iterator[TableRecord]:
    max_line_length, max_cell_length = limits.MAX_JSON_LINE_CHARACTERS, limits.MAX_CELL_CHARACTERS
    flattener = PromptfooFlattener()
    for line_number, line in enumerate(text.read_lines(), 1):
        if not (length := len(stripped := line.removeprefix(BOM).strip())) or (line[0] == "`" and is_code_fence(line)):
            continue
        if length > max_line_length:
            yield TableRecord(line_number, {}, Notice("limit.line", limit=max_line_length))
            continue
        try:
            entry, end = DECODER.raw_decode(stripped)
            # `decode` is slower, and is needed only to raise the error for trailing data.
            entry = entry if end == length else DECODER.decode(line)
        except ValueError as error:
            cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)
            yield TableRecord(line_number, {}, Notice("row.not_json", cause=cause))
        except RecursionError:
            yield TableRecord(line_number, {}, Notice("limit.depth", limit=limits.MAX_JSON_DEPTH))
        else:
            # Ordered by cost: search for a bracket, count brackets, then traverse the value.
            is_nested = "[" in stripped or stripped.rfind("{") > 0
            may_be_deep = is_nested and stripped.count("[") + stripped.count("{") > limits.MAX_JSON_DEPTH
            build_record = _build_validated_record if may_be_deep or length > max_cell_length else _build_record
            record = build_record(line_number, entry)
            if ("vars" in record.values or "assert" in record.values) and is_promptfoo_test(entry):
                yield from (_build_record(line_number, row) for row in flattener.flatten_test(entry))
            else:
                yield record


def _parse_documents(name: str, text: str) -> list[Any]:
    documents, offset = [], 0
    try:
        while (whitespace := _WHITESPACE.match(text, offset)) and whitespace.end() < len(text):
            document, offset = DECODER.raw_decode(text, whitespace.end())
            documents.append(document)
    except ValueError as error:
        raise InputError("file.not_json", name=name, cause=error) from None
    except RecursionError:
        raise limits.build_limit_error("depth", limits.MAX_JSON_DEPTH) from None
    return documents


def _extract_entries(documents: list[Any]) -> tuple[list[Any], list[Notice]]:
    """Return the rows and notes from an array, a wrapper object, an object of columns, or a series of objects."""
    if len(documents) != 1 or not isinstance(document := documents[0], dict):
        rows = [{"messages": value} if _is_single_chat(value) else value for value in documents]
        return [entry for value in rows for entry in (value if isinstance(value, list) else [value])], []
    if (indexed_rows := _extract_indexed_rows(document)) is not None:
        return indexed_rows, []
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = {key: rows for key, rows in lists.items() if _is_row_list(key, rows)}
    if tables and not _has_roles(document):
        case_keys = [key for key, rows in tables.items() if any(map(_has_roles, rows))]
        selected_key, *other_candidates = case_keys or tables
        if other_candidates:
            raise InputError("file.several_lists")
        other_keys = ", ".join(f"“{key}”" for key in tables if key != selected_key)
        return tables[selected_key], [Notice("file.lists", title=selected_key, others=other_keys)] if other_keys else []
    # pandas writes each column as an object, by row.
    objects = {key: value for key, value in document.items() if isinstance(value, dict) and value}
    indexed_columns = {key: list(cells.values()) for key, cells in objects.items() if all(map(str.isdigit, cells))}
    columns = lists | indexed_columns
    # A single row may have lists of references or messages, but not of questions or answers.
    scalar_columns = [cells for key, cells in columns.items() if get_column_role(key) in _SCALAR_ROLES]
    has_text_list = any(isinstance(cell, str) for cells in scalar_columns for cell in cells)
    if len(columns) > 1 and (indexed_columns or has_text_list):
        if len(set(map(len, columns.values()))) > 1:
            raise InputError("file.uneven")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], []
    return [document], []


def _is_row_list(key: str, items: list[Any]) -> bool:
    has_rows = any(_has_roles(item) if is_known_column(key) else isinstance(item, dict) for item in items)
    return has_rows and not _is_single_chat(items)


def _is_single_chat(value: object) -> bool:
    """Return whether `value` is a list of messages, as opposed to rows with a `role` or `type` column."""
    if not (isinstance(value, list) and get_chat_items(value)):
        return False
    return not any(get_column_role(key) in _SCALAR_ROLES for item in value if isinstance(item, dict) for key in item)


def _extract_indexed_rows(document: dict[str, Any]) -> list[dict[str, object]] | None:
    """Return the rows of pandas' `split` or `index` orientation, or of `columns` with a non-numeric index."""
    match document:
        case {"columns": [*names], "data": [*rows]} if all(isinstance(row, list) for row in rows):
            if any(len(row) != len(names) for row in rows):
                raise InputError("file.uneven")
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    if not document or not all(isinstance(value, dict) and value for value in document.values()):
        return None
    index_name = build_placeholder_name(1)
    are_rows = all(map(str.isdigit, document)) or all(map(_has_roles, document.values()))
    if are_rows and not any(map(is_known_column, document)):
        return [{index_name: key, **row} for key, row in document.items()]
    index, *other_indexes = (list(column) for column in document.values())
    are_columns = _has_roles(document) and len(index) > 1 and all(keys == index for keys in other_indexes)
    if are_columns and not any(key.isdigit() or is_known_column(key) for key in index):
        return [{index_name: key} | {name: column[key] for name, column in document.items()} for key in index]
    return None


def _has_roles(entry: object) -> bool:
    return isinstance(entry, dict) and sum(map(is_known_column, entry)) >= 2


def _build_validated_record(line: int | None, entry: object) -> TableRecord:
    """Return the record for `entry`, or an error record if it exceeds a limit."""
    record = _build_record(line, entry)
    for value in record.values.values():
        if type(value) is str:
            if len(value) > limits.MAX_CELL_CHARACTERS:
                return TableRecord.from_long_cell(line)
        elif isinstance(value, (list, dict)):
            # The row's own object is a level too.
            if limits.is_too_deep([value]):
                return TableRecord(line, {}, Notice("limit.depth", limit=limits.MAX_JSON_DEPTH))
            if len(as_text(value) or "") > limits.MAX_CELL_CHARACTERS:
                return TableRecord.from_long_cell(line)
    return record


def _build_record(line: int | None, entry: object) -> TableRecord:
    if not isinstance(entry, dict):
        return TableRecord(line, {}, Notice("row.not_object"))
    if _GROUP_KEYS.isdisjoint(entry):
        return TableRecord(line, entry)
    values: dict[str, object] = {}
    for key, value in entry.items():
        if isinstance(value, dict) and _is_group(key, entry):
            values.update((f"{key}.{nested_key}", nested_value) for nested_key, nested_value in value.items())
        else:
            values[key] = value
    return TableRecord(line, values)


def _is_group(key: str, entry: dict[str, object]) -> bool:
    """Return whether `entry[key]` is a group of columns, like LangSmith's `inputs`, rather than one JSON value."""
    if key not in _GROUP_KEYS or extract_message_text(entry[key]) is not None:
        return False
    return key != "output" or not any(get_column_role(other_key) is Role.REFERENCE for other_key in entry)
