"""Read a file of any format into a table."""

from pathlib import PurePath
from typing import Literal

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.content import Content, get_content_size, read_content
from evaluators.datasets.delimited import read_delimited
from evaluators.datasets.grids import NO_HEADER, AmbiguousHeaderError, ReadOptions
from evaluators.datasets.json_records import build_table_from_documents, read_json
from evaluators.datasets.tables import Table
from evaluators.errors import InputError
lazy from evaluators.datasets.parquet import read_parquet
lazy from evaluators.datasets.workbook import read_workbook
lazy from evaluators.datasets.yaml_records import load_yaml

Format = Literal["delimited", "workbook", "json", "yaml", "parquet"]

FORMATS: dict[str, Format] = {
    **dict.fromkeys(("csv", "tsv", "txt"), "delimited"),
    "xlsx": "workbook",
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    "parquet": "parquet",
}


def get_extension(name: str) -> str:
    return PurePath(name).suffix.lower().removeprefix(".")


def read_table(name: str, content: Content, options: ReadOptions | None = None) -> Table:
    options = options or ReadOptions()
    if not (file_format := FORMATS.get(get_extension(name))):
        raise InputError("file.format", name=name)
    if read_content(content, 4) == b"PK\x03\x04" and file_format != "workbook":
        raise InputError("file.zipped", name=name)
    if options.sheet and file_format != "workbook":
        raise InputError("file.no_sheets", name=name)
    if options.header is not None and file_format not in ("delimited", "workbook"):
        raise InputError("file.no_header_line", name=name)
    limits.check_file_size(name, get_content_size(content))
    try:
        with limits.name_file_in_limit_errors(name):
            table = _parse_table(name, file_format, content, options)
            limits.check_table_size(0, len(table.header))
    except UnicodeError:
        raise InputError("file.encoding", name=name) from None
    if table.grid and options.header not in (None, NO_HEADER, *table.grid.first_rows):
        raise InputError("file.blank_header", name=name, line=options.header)
    if file_format == "delimited" and table.grid and table.grid.is_header_short:
        message = Notice("file.short_header", name=name, line=table.grid.header_line)
        raise (AmbiguousHeaderError(message, name, table.grid) if options.header is None else InputError(message))
    if not table.header:
        if problem := next((record.problem for record in table.iter_records()), None):
            raise InputError("file.no_rows", name=name, cause=problem)
        raise InputError("file.empty", name=name)
    return table


def _parse_table(name: str, file_format: Format, content: Content, options: ReadOptions) -> Table:
    """Dispatch to the parser for `file_format`. Parsers with large dependencies are imported lazily."""
    match file_format:
        case "delimited":
            return read_delimited(name, content, options)
        case "json":
            return read_json(name, content)
        case "workbook":
            return read_workbook(name, read_content(content), options)
        case "yaml":
            return build_table_from_documents(*load_yaml(name, read_content(content)))
        case "parquet":
            return read_parquet(name, read_content(content))
