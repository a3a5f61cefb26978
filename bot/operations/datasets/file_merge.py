"""Three-way merge of a file into a dataset's version, with the previous upload as the merge base."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from evaluators.core.cases import Case, Row
from evaluators.datasets.changes import CaseLoader, compute_case_digest, get_question_key
from evaluators.datasets.turns import TurnCounter
from storage import datasets
from storage.datasets import DatasetVersion
from storage.uploads import UploadRecord


@dataclass(frozen=True)
class FileMerge:
    """The changes made to a dataset outside its file, split into those that an upload preserves and conflicts."""

    # By id, the case that is used instead of the file's, or None if it was removed.
    edits: Mapping[str, Case | None] = field(default_factory=dict)
    # Cases that are not in the file and are preserved.
    additions: list[Case] = field(default_factory=list)
    # Cases that both the file and a user changed. The file's change is used.
    conflicts: list[Case] = field(default_factory=list)

    @property
    def kept_count(self) -> int:
        return len(self.edits) + len(self.additions)

    def edit_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        counter = TurnCounter()
        for row in rows:
            if case := self.edits.get(row.case.id, row.case):
                yield row._replace(case=counter.assign_turn(case))

    def merge_cases(self, cases: CaseLoader) -> CaseLoader:
        def iterate_cases() -> Iterator[Case]:
            edited = filter(None, (self.edits.get(case.id, case) for case in cases()))
            return map(TurnCounter().assign_turn, chain(edited, self.additions))

        return iterate_cases if self.kept_count else cases


def merge_file(
    db: Any, base: DatasetVersion, cases: CaseLoader, previous: UploadRecord | None, keeps_failure_cases: bool = True
) -> FileMerge:
    """Merge a file's `cases` into `base`. Without `previous`, only failure cases are known to be in no file."""
    previous_digests, changed = _find_changes(db, base, previous) if previous else ({}, {})
    failure_cases = datasets.list_failure_cases(db, base.id) if keeps_failure_cases else []
    additions = {case_id: case for case_id, case in changed.items() if case and case_id not in previous_digests}
    additions |= {case.id: case for case in failure_cases}
    if not (changed or additions):
        return FileMerge()
    ids_by_question = {_get_question_identity(case): case.id for case in additions.values()}
    edits, conflicts = {}, []
    for case in cases():
        additions.pop(case.id, None)
        if case.id in changed:
            current_case, file_digest = changed.pop(case.id), compute_case_digest(case)
            if file_digest == previous_digests.get(case.id):
                edits[case.id] = current_case
            elif not current_case or file_digest != compute_case_digest(current_case):
                conflicts.append(case)
        duplicate = additions.pop(ids_by_question.get(_get_question_identity(case), case.id), None)
        if duplicate and changed.pop(duplicate.id, None) and duplicate.fingerprint != case.fingerprint:
            conflicts.append(case)
    conflicts += [case for case in changed.values() if case and case.id not in additions]
    if not additions and not any(edits.get(case.id, case) for case in cases()):
        # A version cannot be empty, so a file that has only removed cases restores them.
        return FileMerge(conflicts=[*conflicts, *cases()])
    ordered_additions = [case for case in datasets.iter_cases(db, base.id) if case.id in additions] if additions else []
    return FileMerge(edits, ordered_additions, conflicts)


def compute_digests(cases: Iterable[Case]) -> dict[str, str]:
    return {case.id: compute_case_digest(case) for case in cases}


def load_file_digests(db: Any, upload: UploadRecord) -> dict[str, str]:
    """Return the digest of each case that the uploaded file had, by id."""
    digests = {**compute_digests(datasets.iter_cases(db, upload.version_id)), **upload.differences}
    return {case_id: digest for case_id, digest in digests.items() if digest}


def find_differences(db: Any, version: DatasetVersion, file_digests: Mapping[str, str]) -> dict[str, str | None]:
    """Return `UploadRecord.differences` for a file that was saved as `version`."""
    digests = compute_digests(datasets.iter_cases(db, version.id))
    file_entries = ((case_id, file_digests.get(case_id)) for case_id in chain(digests, file_digests))
    return {case_id: digest for case_id, digest in file_entries if digest != digests.get(case_id)}


def _find_changes(
    db: Any, base: DatasetVersion, previous: UploadRecord
) -> tuple[dict[str, str], dict[str, Case | None]]:
    """Return the previous file's digests, and the cases of `base` that differ from it, with None for a removed one."""
    if previous.version_id == base.id and not previous.differences:
        return {}, {}
    digests = load_file_digests(db, previous)
    changed: dict[str, Case | None] = dict.fromkeys(digests)
    for case in datasets.iter_cases(db, base.id):
        if compute_case_digest(case) == digests.get(case.id):
            del changed[case.id]
        else:
            changed[case.id] = case
    return digests, changed


def _get_question_identity(case: Case) -> tuple[str, str, str | None]:
    return get_question_key(case), repr(case.messages), case.turn.conversation if case.turn else None
