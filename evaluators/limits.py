"""Size and time limits on input. The table in docs/datasets.md states the same numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import io
lazy import zipfile

from evaluators.errors import InputError

MB = 1024 * 1024

MAX_FILE_BYTES = 1024 * MB
MAX_UNPACKED_TABLE_BYTES = 1024 * MB
# Lower than a workbook's, since these are parsed whole and a workbook a row at a time.
MAX_UNPACKED_DOCUMENT_BYTES = 256 * MB
# The size of a YAML file after alias expansion.
MAX_EXPANDED_YAML_BYTES = 256 * MB
MAX_PDF_PAGES = 10_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
# Rows times columns. Blank cells count, since a small file can imply any number of them.
MAX_CELLS = 50_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_JSON_LINE_CHARACTERS = 10_000_000
MAX_JSON_DEPTH = 100
# The rows of one conversation. Each is stored with all those before it.
MAX_TURNS = 200
# A reply from a target or a model. A reply of embeddings holds hundreds of vectors.
MAX_REPLY_BYTES = 4 * MB
MAX_EMBEDDINGS_REPLY_BYTES = 64 * MB
# A streamed reply wraps each word in an event of its own.
MAX_STREAM_BYTES = 16 * MB
# CPU time, so that machine load does not change a grade.
CHECK_TIMEOUT_SECONDS = 3


class LimitExceededError(InputError):
    """Its message states the limit."""


def build_limit_error(kind: str, limit: int) -> LimitExceededError:
    return LimitExceededError(f"limit.{kind}", limit=limit)


@contextmanager
def name_file_in_limit_errors(name: str) -> Iterator[None]:
    """Re-raise a `LimitExceededError` as an `InputError` that includes the file's `name`."""
    try:
        yield
    except LimitExceededError as error:
        raise InputError("limit.file", name=name, cause=error) from None


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        with name_file_in_limit_errors(name):
            raise build_limit_error("file_size", MAX_FILE_BYTES // MB)


def read_limited_file(path: Path) -> bytes:
    check_file_size(path.name, path.stat().st_size)
    return path.read_bytes()


def check_table_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise build_limit_error("columns", MAX_COLUMNS)
    if rows > MAX_ROWS:
        raise build_limit_error("rows", MAX_ROWS)
    if rows * columns > MAX_CELLS:
        raise build_limit_error("cells", MAX_CELLS)


def check_unpacked_size(archive: bytes, limit: int) -> None:
    """Reject a zip that unpacks to over `limit` bytes. Declared sizes suffice, since `zipfile` reads no further."""
    entries = zipfile.ZipFile(io.BytesIO(archive)).infolist()
    # Office uses no other method, and `zipfile` unpacks the others with no bound.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise zipfile.BadZipFile
    if sum(entry.file_size for entry in entries) > limit:
        raise build_limit_error("unpacked", limit // MB)


def is_too_deep(value: object) -> bool:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_JSON_DEPTH):
        if not level:
            break
        members = (container.values() if isinstance(container, dict) else container for container in level)
        level = [child for children in members for child in children if isinstance(child, (list, dict))]
    return bool(level)
