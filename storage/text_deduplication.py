"""Deduplicate long texts. A suite's runs repeatedly retrieve the same passages and send the same prompts.

Retrieved passages and traces are JSON. Before it is stored, each long substring between two quotation marks is replaced
by the id of a row in `texts`. Escaped quotation marks count too, which finds a passage inside a stored reply. A trace
also repeats its row's question and answer, which are replaced by their indexes in `row_texts`.
"""

import hashlib
import re
import string
from collections.abc import Callable, Sequence
from functools import cache, partial

from sqlite_utils import Database

from storage.codec import encode_json

# A shorter text is smaller than its row in `texts` would be.
_MIN_LENGTH = 48
# JSON always escapes this character, so stored text has it only around an id.
_DELIMITER = "\x01"
_REFERENCE_PATTERN = re.compile(rf"{_DELIMITER}(?:(\d+){_DELIMITER}|([a-z]))")


def pack_json(db: Database, run_id: int, value: object, row_texts: Sequence[str | None] = ()) -> str | None:
    """Return `value` as JSON in which long texts are replaced by references."""
    if value is None:
        return None
    letters = {_escape_json(text): string.ascii_lowercase[index] for index, text in enumerate(row_texts) if text}

    def replace_with_reference(segment: str) -> str:
        text = segment.rstrip("\\")
        if text in letters:
            return f"{_DELIMITER}{letters[text]}{segment[len(text) :]}"
        if len(text) < _MIN_LENGTH:
            return segment
        return f"{_DELIMITER}{_store_text(db, run_id, text)}{_DELIMITER}{segment[len(text) :]}"

    return '"'.join(map(replace_with_reference, encode_json(value).split('"')))


def create_unpacker(db: Database, row_texts: Sequence[str | None] = ()) -> Callable[[str], str]:
    """Return a function that reverses `pack_json`. It reads each long text once."""

    @cache
    def load_text(text_id: str) -> str:
        return str(db.conn.execute("select text from texts where id = ?", [text_id]).fetchone()[0])

    def resolve_reference(match: re.Match[str]) -> str:
        text_id, letter = match.groups()
        return load_text(text_id) if text_id else _escape_json(row_texts[string.ascii_lowercase.index(letter)] or "")

    return partial(_REFERENCE_PATTERN.sub, resolve_reference)


def copy_text_uses(db: Database, source_run_id: int, run_id: int) -> None:
    """Retain the texts of `source_run_id` for as long as `run_id`, which has copies of its answers, exists."""
    db.execute("insert into text_uses select ?, text_id from text_uses where run_id = ?", [run_id, source_run_id])


def delete_unused_texts(db: Database) -> None:
    db.execute("delete from texts where id not in (select text_id from text_uses)")


def _escape_json(text: str) -> str:
    return encode_json(text)[1:-1]


def _store_text(db: Database, run_id: int, text: str) -> int:
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    row = db.conn.execute("select id from texts where digest = ?", [digest]).fetchone()
    text_id = row[0] if row else db.conn.execute("insert into texts values (null, ?, ?)", [digest, text]).lastrowid
    db.conn.execute("insert or ignore into text_uses values (?, ?)", [run_id, text_id])
    return int(text_id or 0)
