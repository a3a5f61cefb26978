"""Uploaded files, and merging their cases into a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from bot.operations.datasets import saving
from bot.operations.datasets.datasets import derive_dataset_name, validate_name
from bot.operations.datasets.file_merge import FileMerge, compute_digests, find_differences, merge_file
from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Row
from evaluators.datasets.changes import MAX_EXAMPLES
from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.content import Content
from evaluators.datasets.grids import ReadOptions
from evaluators.datasets.names import Role
from evaluators.datasets.reader import DatasetFile
from evaluators.spool import SpooledList
from evaluators.text import truncate_text
from evaluators.threads import run_in_new_thread
from storage import datasets, saves, suites, uploads
from storage.datasets import DatasetVersion
from storage.run_requests import RunRequest
from storage.runs import RunSource
from storage.scope import Scope
from storage.suites import Suite
from storage.uploads import UploadRecord

_CASE_ROLES = ("id", "question", "reference", "context", "messages", "conversation_id", "expected_tools")


@dataclass(frozen=True)
class Upload:
    name: str
    data: Content = field(repr=False)
    # The user's explicit column mapping.
    columns: Mapping[str, str] = field(default_factory=dict)
    save_as: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    # Whether the user can be prompted to select a sheet or to confirm an overwrite.
    can_ask: bool = False
    # Whether to replace the dataset's cases for every suite that uses it.
    replaces: bool = False
    # Whether the file has results, so that its cases must stay unedited.
    is_graded: bool = False

    async def read(self) -> DatasetFile:
        file = await run_in_new_thread(DatasetFile, self.name, self.data, self.columns, self.options)
        if self.can_ask and not self.options.sheet and file.grid and len(file.grid.sheets) > 1:
            raise AmbiguousColumnsError(Notice("run.which_sheet"), Role.QUESTION, file.header, file.columns, file.grid)
        return file

    @property
    def dataset_name(self) -> str:
        return validate_name(self.save_as) if self.save_as else derive_dataset_name(self.name)


@dataclass(frozen=True)
class StoredUpload:
    """The rows that the run grades, and their version. `version` is None if they are kept only with the run."""

    rows: SpooledList[Row]
    version: DatasetVersion | None = None
    notes: list[Notice] = field(default_factory=list)
    save_id: int | None = None
    # The dataset whose overwrite awaits the user's confirmation.
    spared_dataset: str | None = None
    # The error to raise unless the caller sets `Upload.replaces`.
    refusal: Notice | None = None
    warnings: list[Notice] = field(default_factory=list)

    def describe_in(self, source: RunSource) -> RunSource:
        notes, warnings = source.notes + self.notes, source.warnings + self.warnings
        return replace(source, notes=notes, warnings=warnings, spared_dataset=self.spared_dataset, save_id=self.save_id)


def store_upload(db: Any, scope: Scope, request: RunRequest, upload: Upload, file: DatasetFile) -> StoredUpload:
    """Merge the file's cases into its dataset, unless that would overwrite cases that the run does not own."""
    suite = next((suite for suite in suites.list_suites(db, scope) if suite.name == request.suite), None)
    # A trial's cases must not become the version that the suite's next run uses.
    if request.trial and not (upload.save_as or upload.replaces):
        return StoredUpload(file.rows) if upload.is_graded else _prepare_trial(db, suite, upload, file)
    if latest_version := datasets.find_version_by_name(db, scope, upload.dataset_name):
        update = _DatasetUpdate(db, scope, request, upload, file, None if request.trial else suite, latest_version)
        return update.check_overwrite() or update.save()
    version = datasets.save_version(db, scope, upload.dataset_name, saving.extract_file_cases(file).cases)
    uploads.record_upload(db, version, UploadRecord(version.id, suite=_get_owner_name(request)))
    return StoredUpload(file.rows, version)


@dataclass
class _DatasetUpdate:
    """An upload's change to an existing dataset. Construction selects the base version and merges, without writing."""

    db: Any
    scope: Scope
    request: RunRequest
    upload: Upload
    file: DatasetFile
    suite: Suite | None
    latest: DatasetVersion

    def __post_init__(self) -> None:
        db, suite, upload, dataset_id = self.db, self.suite, self.upload, self.latest.dataset_id
        self.previous_state = saves.get_dataset_state(db, dataset_id)
        suite_ids = self.previous_state.suites
        self.own_suite_id = suite.id if suite and suite.id in suite_ids else None
        # The suite owns the dataset if it uses it or, if no suite does, has had a run of it.
        has_earlier_run = suite and not suite_ids and datasets.has_suite_run(db, dataset_id, suite.id)
        self.is_owner = bool(self.own_suite_id or has_earlier_run)
        self.moves_all_suites = upload.replaces or bool(upload.save_as and not self.is_owner)
        base = self.latest
        if self.own_suite_id and not self.moves_all_suites:
            base = datasets.get_version_to_edit(db, dataset_id, self.own_suite_id)
        owner_name = self.request.suite if self.is_owner else None
        previous_upload = None if upload.replaces else uploads.find_upload(db, base, owner_name)
        self.file_cases = saving.extract_file_cases(self.file).cases
        # A file under version control may be an old export, so a run keeps the failure cases whatever its columns are.
        self.merge = merge_file(db, base, self.file_cases, previous_upload)
        self.base, self.cases = base, self.merge.merge_cases(self.file_cases)
        if self.moves_all_suites:
            self.effects = saving.compute_save_effects(db, self.scope, base, saving.NewCases(self.cases), "replace")
        else:
            self.effects = [saving.Effect(base, datasets.diff_against_version(db, base, self.cases), [])]

    def check_overwrite(self) -> StoredUpload | None:
        """Return an unsaved `StoredUpload` if saving needs the user's confirmation, otherwise None."""
        upload, rows = self.upload, self.file.rows
        effect = next((effect for effect in self.effects if effect.changes.overwrites), None)
        if upload.replaces or not effect:
            return None
        base = effect.base
        if self.is_owner:
            return self._store_pending(base.name) if upload.can_ask and effect.changes.removed else None
        if upload.can_ask:
            return StoredUpload(rows, spared_dataset=base.name)
        not_saved, replace_flag = _describe_effect("saving.not_saved", effect), Notice("saving.replace_flag")
        names_by_version = datasets.group_suites_by_version(self.db, self.scope, base.dataset_id)
        suite_names = [name or Notice("saving.unseen_suite") for names in names_by_version.values() for name in names]
        used_by = [Notice("saving.used_by", suites=suite_names)] if suite_names else []
        if self.request.suite or (suite_names and upload.save_as):
            refusal = Notice.join([_describe_effect("saving.refused", effect), *used_by, replace_flag])
            return StoredUpload(rows, notes=[Notice.join([not_saved, *used_by])], refusal=refusal)
        if suite_names:
            return StoredUpload(rows, notes=[Notice.join([not_saved, *used_by, replace_flag])])
        if not upload.save_as and self._is_read_differently(base):
            return StoredUpload(rows, notes=[Notice.join([not_saved, Notice("saving.other_columns")])])
        return None

    def save(self) -> StoredUpload:
        rows, graded_version = self._select_rows()
        db, merge, version = self.db, self.merge, self._save_version()
        save_id = saves.record_save(db, self.scope, self.latest.dataset_id, self.previous_state)
        differences = find_differences(db, version, compute_digests(self.file_cases())) if merge.kept_count else {}
        record = UploadRecord(version.id, differences, _get_owner_name(self.request), self.moves_all_suites)
        uploads.record_upload(db, version, record, save_id)
        notes = _describe_save(self.effects, merge.kept_count)
        return StoredUpload(rows, graded_version or version, notes, save_id, warnings=_describe_conflicts(merge))

    def _select_rows(self) -> tuple[SpooledList[Row], DatasetVersion | None]:
        """Return the rows to grade, and their own version if they differ from the merged cases."""
        merge, is_graded = self.merge, self.upload.is_graded
        # A file's own answers do not cover the added cases, so only a target's run includes them.
        if merge.additions and self.request.target and not is_graded:
            return _append_rows(self.file, merge), None
        rows = self.file.rows if is_graded else _edit_rows(self.file, merge)
        if merge.additions or (merge.edits and is_graded):
            return rows, datasets.find_or_save_version(self.db, self.latest, lambda: (row.case for row in rows))
        return rows, None

    def _save_version(self) -> DatasetVersion:
        """Save the merged cases, and move the affected suites to their version."""
        if self.base != self.latest and not self.effects[0].changes:
            version = datasets.find_or_save_version(self.db, self.latest, self.cases)
        else:
            version = datasets.save_version(self.db, self.scope, self.upload.dataset_name, self.cases)
        if self.moves_all_suites:
            datasets.move_suites_to_version(self.db, version)
        elif self.own_suite_id and not self.request.is_other_target:
            datasets.set_suite_version(self.db, self.own_suite_id, version.id)
        return version

    def _store_pending(self, dataset_name: str | None) -> StoredUpload:
        """Store the edited rows as an unnamed version, with the record needed to save them after confirmation."""
        db, merge, rows = self.db, self.merge, _edit_rows(self.file, self.merge)
        version = datasets.save_version(db, self.scope, None, lambda: (row.case for row in rows))
        differences = find_differences(db, version, compute_digests(self.file_cases())) if merge.edits else {}
        uploads.record_upload(db, version, UploadRecord(version.id, differences, self.request.suite))
        notes = _describe_kept(len(merge.edits))
        return StoredUpload(rows, version, notes, spared_dataset=dataset_name, warnings=_describe_conflicts(merge))

    def _is_read_differently(self, base: DatasetVersion) -> bool:
        """Return whether the user's column mapping differs from that of every earlier run of `base`."""
        explicit_roles = self.upload.columns.keys() & _CASE_ROLES
        columns = {(role, name) for role, name in self.file.columns.items() if role in explicit_roles}
        earlier_mappings = datasets.list_column_mappings(self.db, base.id) if columns else []
        return bool(columns) and not any(columns.issubset(mapping.items()) for mapping in earlier_mappings)


def _prepare_trial(db: Any, suite: Suite | None, upload: Upload, file: DatasetFile) -> StoredUpload:
    """Return the file's rows with the edits of the suite's dataset, so that they are graded as in its regular runs."""
    version_id = suite.definition.version_id if suite and suite.definition else None
    if not (suite and version_id) or (base := datasets.get_version(db, version_id)).name != upload.dataset_name:
        return StoredUpload(file.rows)
    merge = merge_file(db, base, saving.extract_file_cases(file).cases, uploads.find_upload(db, base, suite.name))
    return StoredUpload(_edit_rows(file, merge), notes=_describe_kept(len(merge.edits)))


def _get_owner_name(request: RunRequest) -> str | None:
    """Return the suite to record as the upload's owner."""
    return None if request.trial or request.is_other_target else request.suite


def _edit_rows(file: DatasetFile, merge: FileMerge) -> SpooledList[Row]:
    """Return the file's rows with the edits. A run needs rows, so if all were removed they are returned unedited."""
    return (SpooledList(merge.edit_rows(file.rows)) or file.rows) if merge.edits else file.rows


def _append_rows(file: DatasetFile, merge: FileMerge) -> SpooledList[Row]:
    last_number = max(chain((row.number for row in file.rows), (row.number for row in file.skipped)))
    added_rows = (Row(number, case, Answer()) for number, case in enumerate(merge.additions, last_number + 1))
    return SpooledList(merge.edit_rows(chain(file.rows, added_rows)))


def _describe_kept(count: int) -> list[Notice]:
    return [Notice("saving.changes_kept", count=count)] if count else []


def _describe_conflicts(merge: FileMerge) -> list[Notice]:
    questions = " / ".join(truncate_text(case.question or case.id, 80) for case in merge.conflicts[:MAX_EXAMPLES])
    return [Notice("saving.file_wins", count=len(merge.conflicts), questions=questions)] if merge.conflicts else []


def _describe_effect(code: str, effect: saving.Effect) -> Notice:
    counts = saving.format_change_counts(effect.changes)
    return Notice(code, name=effect.base.name, version=effect.base.number, counts=counts)


def _describe_save(effects: list[saving.Effect], kept_count: int) -> list[Notice]:
    notes = [_describe_effect("saving.new_version", effects[0])] if effects[0].changes else []
    notes += [*_describe_kept(kept_count), *saving.describe_older_versions(effects)]
    if moved_suites := [suite for effect in effects if effect.changes for suite in effect.suites]:
        notes.append(Notice("saving.followed", suites=moved_suites))
    return notes
