"""Cases whose source passage has changed, with their proposed replacements."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from sqlite_utils import Database

from evaluators.core.cases import Case, compute_digest
from evaluators.datasets.ids import replace_question
from storage import datasets
from storage.codec import encode_json
from storage.datasets import DatasetVersion

_RENEWED_FIELDS = ("references", "reference_json", "context", "metadata", "should_decline")


class StaleCase(NamedTuple):
    case: Case
    # The case updated from the current documents, or None if it can only be retired.
    renewed: Case | None
    # The renewal's cache key: the documents and method that produced it. Empty until the model has been called.
    basis: str


def list_stale_cases(db: Database, version: DatasetVersion) -> list[StaleCase]:
    """Return the version's cases that were found stale, and have not been changed since."""
    query = "select case_id, fingerprint, basis, renewal, new_question from stale_cases where dataset_id = ?"
    records = {case_id: columns for case_id, *columns in db.execute(query, [version.dataset_id])}
    if not records:
        return []
    stale = []
    for case in datasets.iter_cases(db, version.id):
        fingerprint, basis, renewal, new_question = records.get(case.id, (None, "", None, None))
        if fingerprint == _compute_fingerprint(case):
            stale.append(StaleCase(case, _decode_renewal(case, renewal, new_question) if renewal else None, basis))
    return stale


def add_stale_cases(db: Database, dataset_id: int, stale: Iterable[StaleCase]) -> None:
    rows = (
        (dataset_id, case.id, _compute_fingerprint(case), basis, *_encode_renewal(case, renewed))
        for case, renewed, basis in stale
    )
    db.conn.executemany("insert or replace into stale_cases values (?, ?, ?, ?, ?, ?)", rows)


def is_marked_stale(db: Database, case: Case) -> bool:
    """Return whether any dataset's last check marked `case`, with this exact content, as stale."""
    query = "select 1 from stale_cases where case_id = ? and fingerprint = ?"
    return bool(db.execute(query, [case.id, _compute_fingerprint(case)]).fetchone())


def delete_stale_cases(db: Database, dataset_id: int, case_ids: Iterable[str]) -> None:
    query = "delete from stale_cases where dataset_id = ? and case_id = ?"
    db.conn.executemany(query, ((dataset_id, case_id) for case_id in case_ids))


def _compute_fingerprint(case: Case) -> str:
    return compute_digest(case.fingerprint, encode_json(sorted(case.metadata.items())))


def _encode_renewal(case: Case, renewed: Case | None) -> tuple[str | None, str | None]:
    if not renewed:
        return None, None
    new_question = None if renewed.question == case.question else renewed.question
    return encode_json([getattr(renewed, name) for name in _RENEWED_FIELDS]), new_question


def _decode_renewal(case: Case, renewal: str, new_question: str | None) -> Case:
    case = replace_question(case, new_question) if new_question else case
    fields = dict(zip(_RENEWED_FIELDS, json.loads(renewal), strict=True))
    return case._replace(**fields)._replace(references=tuple(fields["references"]))
