"""The log of files that were saved to datasets. Each is stored as its differences from the version that it became."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlite_utils import Database

from storage.bulk import insert_row
from storage.datasets import DatasetVersion


@dataclass(frozen=True)
class UploadRecord:
    version_id: int
    # By case id, the digest of the file's case where the version's differs, or None where the file had no such case.
    differences: Mapping[str, str | None] = field(default_factory=dict)
    # The name of the suite whose run uploaded the file. A suite's first upload precedes its row in `suites`.
    suite: str | None = None
    moves_all_suites: bool = False


def find_upload(db: Database, base: DatasetVersion, suite: str | None = None) -> UploadRecord | None:
    """Return the last upload up to `base` that was not undone, preferring one that applied to `suite`."""
    query = """select version_id, differences, suite, moves_all_suites
        from uploads join versions on versions.id = version_id left join saves on saves.id = save_id
        where versions.dataset_id = ?1 and version_id <= ?2 and is_undone is not 1
        order by ?3 is not null and (suite is ?3 or moves_all_suites) desc, version_id desc, uploads.id desc limit 1"""
    if not (row := db.execute(query, [base.dataset_id, base.id, suite]).fetchone()):
        return None
    version_id, differences, suite_name, moves_all_suites = row
    return UploadRecord(version_id, json.loads(differences), suite_name, bool(moves_all_suites))


def record_upload(db: Database, version: DatasetVersion, upload: UploadRecord, save_id: int | None = None) -> None:
    """Log `upload`, unless it repeats the previous one. Undoing `save_id` withdraws it."""
    if upload != find_upload(db, version, upload.suite):
        insert_row(db, "uploads", vars(upload) | {"differences": json.dumps(upload.differences), "save_id": save_id})
