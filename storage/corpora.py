"""Corpora: documents stored as their passages."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlite_utils import Database

from evaluators.core.cases import compute_digest
from evaluators.documents.passages import Passage
from evaluators.redaction import seal
from storage.bulk import insert_columns
from storage.scope import Scope, build_visibility_condition

_USE_COLUMNS = "generations.id, corpus_id, channel, json_extract(brief, '$.sheet') is not null"
_VISIBLE = build_visibility_condition("generations")


class CorpusUse(NamedTuple):
    """A generation's use of a corpus. Instances sort from oldest to newest."""

    generation_id: int
    corpus_id: int
    channel: str
    is_single_sheet: bool


def save_corpus(db: Database, passages: Sequence[Passage]) -> int:
    """Store the passages as a corpus and return its id. An identical corpus is reused."""
    passages = seal(list(passages))
    corpus_digest = compute_digest(*map(_serialize_passage, passages))
    if row := db.execute("select id from corpora where digest = ?", [corpus_digest]).fetchone():
        return int(row[0])
    corpus_id = db.execute("insert into corpora (digest) values (?)", [corpus_digest]).lastrowid or 0
    if passages:
        digests, columns = (compute_digest(passage.text) for passage in passages), zip(*passages, strict=True)
        insert_columns(db, "insert into passages", [corpus_id], range(len(passages)), digests, *columns)
    return corpus_id


def load_passages(db: Database, corpus_id: int) -> list[Passage]:
    query = """select text, source, title, is_row, language, question, answer from passages
        where corpus_id = ? order by position"""
    rows = db.execute(query, [corpus_id])
    return [Passage(text, source, title, bool(is_row), *rest) for text, source, title, is_row, *rest in rows]


def find_latest_uses(db: Database, scope: Scope, digests: Iterable[str]) -> dict[str, CorpusUse]:
    """Return the last visible generation that read each passage, by digest. The caller's channel comes first."""
    query = f"""select {_USE_COLUMNS} from passages join generations using (corpus_id)
        where digest = :digest and {_VISIBLE} order by channel = :channel desc, generations.id desc limit 1"""
    rows = {digest: db.execute(query, {"digest": digest, **scope.columns}).fetchone() for digest in set(digests)}
    return {digest: CorpusUse(*row) for digest, row in rows.items() if row}


def list_later_uses(db: Database, scope: Scope, after: CorpusUse) -> list[CorpusUse]:
    """Return the visible generations since `after`, oldest first."""
    query = f"select {_USE_COLUMNS} from generations where id > :after and {_VISIBLE} order by id"
    return [CorpusUse(*row) for row in db.execute(query, {"after": after.generation_id, **scope.columns})]


def has_file(db: Database, corpus_id: int, file_name: str) -> bool:
    """Return whether a source starts with the stem of `file_name`, which also matches a second download."""
    query = "select 1 from passages where corpus_id = ? and instr(source, ?) = 1"
    return bool(db.execute(query, [corpus_id, file_name.rpartition(".")[0]]).fetchone())


def _serialize_passage(passage: Passage) -> str:
    """Serialize `passage` for the corpus digest. Digests are stored, so a newer field is included only if set."""
    return repr(passage).replace(", question=None, answer=None)", ")")
