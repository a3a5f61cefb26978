"""Seal the secrets in rows as they are read, so that ids, digests and stored text all agree."""

import re
from collections.abc import Iterable, Iterator
from itertools import batched

from evaluators.core.cases import NO_METADATA, Case, Row, compute_digest
from evaluators.datasets.cells import parse_structure
from evaluators.redaction import SecretSet, is_distinctive, may_contain_secret, seal, seal_column_values
from evaluators.secrets import (
    VARIABLE_PATTERN,
    Secret,
    classify_field,
    find_field_values,
    find_literal_secrets,
    is_secret_name,
)
from evaluators.spool import SPOOL_PAGE_SIZE, SpooledList


def seal_rows(rows: SpooledList[Row]) -> SpooledList[Row]:
    """Return a file's `rows` with references for the known secrets, and for the credentials in any row's columns."""
    secrets = dict.fromkeys(secret for row in rows if row.case.metadata for secret in _find_credentials(row.case))
    file_secrets = SecretSet(filter(is_distinctive, secrets))
    sealed_rows: SpooledList[Row] = SpooledList()
    has_credentials = bool(secrets) or any(any(_find_field_values(row.case)) for row in rows if row.case.metadata)
    for page in batched(rows, SPOOL_PAGE_SIZE, strict=False):
        if has_credentials:
            page = tuple(_seal_credentials(row, file_secrets) for row in page)
        sealed_rows.extend([_keep_id_opaque(row, seal(row)) for row in page] if may_contain_secret(page) else page)
    return sealed_rows


def find_redacted_name(rows: Iterable[Row]) -> str | None:
    """Return the name of the first secret that was redacted from a question, a reference or an answer."""
    texts = (text for _, case, answer in rows for text in (case.question, case.reference, answer.prediction))
    names = (name for text in texts if text and "${" in text for name in re.findall(VARIABLE_PATTERN, text))
    return next(filter(is_secret_name, names), None)


def _seal_credentials(row: Row, file_secrets: SecretSet) -> Row:
    metadata = dict(row.case.metadata)
    row_secrets = list(_find_credentials(row.case))
    # A value that is too short or too ordinary to search for is replaced in its own cell only.
    for key, values in _find_field_values(row.case):
        if cell_only_values := [value for value in values if not _is_searched(value, row_secrets)]:
            metadata[key] = seal_column_values(metadata[key], SecretSet([*row_secrets, *cell_only_values]))
    # The other fields seldom have a secret, and one scan of them is much faster than visiting each.
    sealed = row._replace(case=row.case._replace(metadata=NO_METADATA))
    for secret_set in (file_secrets, SecretSet(secret for secret in row_secrets if not is_distinctive(secret))):
        if secret_set.by_variant:
            sealed = seal_column_values(sealed, secret_set)
            metadata = {key: seal_column_values(text, secret_set) for key, text in metadata.items()}
    return _keep_id_opaque(row, sealed._replace(case=sealed.case._replace(metadata=metadata or NO_METADATA)))


def _is_searched(field_value: Secret, row_secrets: Iterable[Secret]) -> bool:
    """Return whether `field_value` is one of `row_secrets`, alone or after a scheme such as Bearer."""
    return any(secret.value in (field_value.value, field_value.value.partition(" ")[2]) for secret in row_secrets)


def _find_credentials(case: Case) -> Iterator[Secret]:
    return (secret for key, value in _parse_candidate_cells(case) for secret in find_literal_secrets(value, key))


def _find_field_values(case: Case) -> Iterator[tuple[str, list[Secret]]]:
    for key, value in _parse_candidate_cells(case):
        if values := list(find_field_values(value, key)):
            yield key, values


def _parse_candidate_cells(case: Case) -> Iterator[tuple[str, object]]:
    """Yield the key and the value of each cell that may have a credential: JSON, a URL or a credential column."""
    for key, text in case.metadata.items():
        if text.startswith(("{", "[")) and isinstance(parsed := parse_structure(text), dict | list):
            yield key, parsed
        elif classify_field(key) or "://" in text:
            yield key, text


def _keep_id_opaque(row: Row, sealed: Row) -> Row:
    """Replace an id that has a secret with its digest. An id has to be the same in storage and in an export."""
    if sealed.case.id == row.case.id:
        return sealed
    return sealed._replace(case=sealed.case._replace(id=compute_digest(sealed.case.id)))
