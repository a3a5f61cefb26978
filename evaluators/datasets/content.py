"""File content, as bytes or a path, and its decoding to text."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

lazy import chardet

from evaluators import limits
from evaluators.catalogue import Notice

# A path is parsed as a stream, where its format allows that.
Content = bytes | Path

# The encodings used for English, Japanese and Chinese. Excluding others prevents misdetection of short files.
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_UNICODE_ENCODINGS, "cp932", "gb18030", "big5", "cp1252")
# Four adjacent non-ASCII bytes or double-byte characters. Western text has such a run only of one repeated character.
_NON_WESTERN_RUN = re.compile(rb"(?:([\x80-\xff])(?!\1)){4}|(?:([\x81-\xfe])(?!\2)[@-\xfe]){4}")


def open_content(content: Content) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def read_content(content: Content, limit: int = -1) -> bytes:
    with open_content(content) as file:
        return file.read(limit)


def get_content_size(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


class DecodedFile:
    """File content as text, with line endings normalised to line feeds. Raises `UnicodeError` if it is undecodable."""

    def __init__(self, content: Content) -> None:
        self._content = content
        data = read_content(content)
        detection = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS, compat_names=False)
        # None for data that looks binary, which `TextIOWrapper` decodes with its default, UTF-8.
        self._encoding = detection["encoding"]
        # chardet answers cp1252 when the non-ASCII text is too sparse or too late in the file for it to score.
        if self._encoding == "cp1252" and _NON_WESTERN_RUN.search(data):
            raise UnicodeError("The content is not cp1252, and no other encoding was detected.")
        self._newline_count = data.count(b"\n")
        # Detection of a legacy encoding can be wrong when few characters are non-ASCII, so a note names it.
        is_legacy = self._encoding not in (None, *_UNICODE_ENCODINGS)
        self.notes = [Notice("file.guessed", encoding=self._encoding)] if is_legacy else []

    def read_lines(self) -> Iterator[str]:
        with self.open() as file:
            yield from file

    def open(self) -> TextIO:
        return io.TextIOWrapper(open_content(self._content), self._encoding)

    def check_row_count(self, rows: Iterator[object]) -> None:
        """Raise if `rows` exceeds `limits.MAX_ROWS`. Counting rows is much faster than parsing them."""
        if self._newline_count > limits.MAX_ROWS:
            limits.check_table_size(sum(1 for _ in islice(rows, limits.MAX_ROWS + 1)), 1)
