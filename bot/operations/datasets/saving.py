"""Preview and save cases to a named dataset, by merging, adding or replacing."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import starmap, zip_longest
from typing import Any, Literal, NamedTuple

from bot.operations.datasets import file_merge
from bot.operations.datasets.datasets import validate_name
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Case, compute_digest
from evaluators.datasets.changes import CaseChanges, CaseLoader, merge_cases
from evaluators.datasets.reader import DatasetFile
from evaluators.errors import InputError
from evaluators.spool import SpooledList
from storage import datasets, events, generations, saves, uploads
from storage.datasets import FAILED_CHECK, DatasetVersion
from storage.runs import RunStatus
from storage.scope import Scope

# "merge" adds new cases and updates those that differ. "add" only adds new cases.
SaveMode = Literal["merge", "add", "replace"]
SAVE_MODES: tuple[SaveMode, ...] = ("merge", "add", "replace")


class NewCases(NamedTuple):
    cases: CaseLoader
    # The source generation, and the ids of its pairs that a user rejected.
    generation_id: int | None = None
    dropped_ids: Collection[str] = ()
    # The unnamed version that stages the cases.
    staged_version: DatasetVersion | None = None
    # Whether they are all of a file's cases, so that the run which graded it can move to the dataset.
    is_file: bool = False
    # Used by a merge instead of `cases`: returns the revised cases of a version.
    revise: Callable[[Any, DatasetVersion], list[Case]] | None = None
    # Whether the file has the `FAILED_CHECK` column, so that a missing failure case means a deletion.
    lists_failure_cases: bool = False
    # The suite's upload that they were merged from, if removing cases awaits confirmation.
    pending_upload: uploads.UploadRecord | None = None


class Effect(NamedTuple):
    """The changes that a save makes to one version of a dataset, and the suites that use that version."""

    base: DatasetVersion
    changes: CaseChanges
    suites: list[str | Notice]


class SavePreview(NamedTuple):
    """The effects of each save mode: on the newest version first, then on older ones that suites use."""

    effects: dict[SaveMode, list[Effect]]

    @property
    def base(self) -> DatasetVersion:
        return self.effects["merge"][0].base

    @property
    def suites(self) -> list[str | Notice]:
        return [name for effect in self.effects["merge"] for name in effect.suites]

    @property
    def choices(self) -> dict[SaveMode, list[Effect]]:
        """The modes that change something, without those whose effects equal an earlier mode's."""
        effects_by_mode: dict[SaveMode, list[Effect]] = {}
        for mode, effects in self.effects.items():
            if any(effect.changes for effect in effects) and effects not in effects_by_mode.values():
                effects_by_mode[mode] = effects
        return effects_by_mode

    @property
    def replaces_all_cases(self) -> bool:
        return self.effects["replace"][0].changes.removed == self.base.case_count

    @property
    def digest(self) -> str:
        """Digest of `effects`, so that a confirmation applies only to the preview that was shown."""
        return compute_digest(repr(self.effects))


class SaveResult(NamedTuple):
    version: DatasetVersion
    # Ordered as in `SavePreview`. Empty for a new dataset.
    effects: list[Effect]
    # Number of existing cases that differ from the new ones and were not updated.
    skipped_count: int = 0
    # The id by which the save can be undone, or None if it changed nothing.
    save_id: int | None = None
    # Number of cases from outside the file that a replacement preserved.
    kept_count: int = 0

    @property
    def changes(self) -> CaseChanges:
        case_count = self.version.case_count
        return self.effects[0].changes if self.effects else CaseChanges(case_count, total=case_count)

    @property
    def suites(self) -> list[str | Notice]:
        return [name for effect in self.effects for name in effect.suites]


class DatasetChanged(Exception):
    """The dataset has changed since it was previewed."""


async def preview_save(context: Context, name: str, new_cases: NewCases) -> SavePreview | None:
    """Return None if the channel has no dataset of that name."""

    def read_preview(db: Any) -> SavePreview | None:
        if not (base := datasets.find_version_by_name(db, context.scope, validate_name(name))):
            return None
        return SavePreview(
            {mode: compute_save_effects(db, context.scope, base, new_cases, mode) for mode in SAVE_MODES}
        )

    return await context.store.read(read_preview)


@operation(Permission.WRITE)
async def save_cases(
    context: Context, name: str, new_cases: NewCases, mode: SaveMode, expected_version_id: int | None = None
) -> SaveResult:
    """Save a version and move the dataset's suites to it. A suite on an older version gets a merge into that one.

    `expected_version_id` is the previewed version's id, or 0 if the name was unused. Raises `DatasetChanged` on a
    mismatch.
    """
    name, scope = validate_name(name), context.scope
    staged_file = new_cases.staged_version if new_cases.is_file else None

    def store_version(db: Any) -> SaveResult:
        base = datasets.find_version_by_name(db, scope, name)
        if expected_version_id not in (None, base.id if base else 0):
            raise DatasetChanged
        previous_state = saves.get_dataset_state(db, base.dataset_id if base else None)
        plan = _plan_save(db, scope, base, new_cases, mode) if base else ([], [new_cases.cases], [])
        effects, (resulting_cases, *older_cases), preserved_cases = plan
        skipped_count = 0
        if base and mode == "add":
            skipped_count = datasets.diff_against_version(db, base, _merge_into(db, base, new_cases, "merge")).changed
        # Save older versions' successors first, so that the newest version's successor gets the highest number.
        for effect, cases in zip(effects[1:], older_cases, strict=True):
            if effect.changes and mode != "replace":
                successor = datasets.save_version(db, scope, name, cases)
                datasets.move_suites_to_version(db, successor, only_from=effect.base)
        if staged_file:
            events.add_version_events(db, "dataset_named", staged_file.id)
            if base and preserved_cases and datasets.list_run_ids(db, staged_file.dataset_id, list(RunStatus)):
                datasets.move_runs(db, staged_file, datasets.find_or_save_version(db, base, new_cases.cases))
        version = datasets.save_version(db, scope, name, resulting_cases)
        datasets.move_suites_to_version(db, version, only_from=None if mode == "replace" else base)
        if base and (new_cases.generation_id or new_cases.revise):
            generations.unmark_removed_pairs(db, base, version)
        if new_cases.generation_id:
            case_ids = (case.id for case in new_cases.cases())
            generations.record_saved_pairs(db, new_cases.generation_id, version.dataset_id, case_ids)
        save_id = saves.record_save(db, scope, version.dataset_id, previous_state)
        if new_cases.is_file and (mode == "replace" or new_cases.pending_upload):
            _record_file(db, version, new_cases, mode, save_id, has_kept_cases=bool(preserved_cases))
        if staged_file:
            datasets.move_suites_to_version(db, version, only_from=staged_file)
            if all(starmap(operator.eq, zip_longest(resulting_cases(), new_cases.cases()))):
                datasets.move_runs(db, staged_file, version)
        if new_cases.staged_version:
            datasets.delete_if_unused(db, new_cases.staged_version)
        return SaveResult(version, effects, skipped_count, save_id, len(preserved_cases))

    result = await context.store.write(store_version)
    context.services.event_signal.set()
    return result


def _record_file(
    db: Any, version: DatasetVersion, new_cases: NewCases, mode: SaveMode, save_id: int | None, has_kept_cases: bool
) -> None:
    """Make the file that was saved as `version` the merge base of later uploads."""
    suite, differences = None, {}
    if pending := new_cases.pending_upload:
        file_digests = file_merge.load_file_digests(db, pending)
        suite, differences = pending.suite, file_merge.find_differences(db, version, file_digests)
    elif has_kept_cases:
        differences = file_merge.find_differences(db, version, file_merge.compute_digests(new_cases.cases()))
    # A file that was not uploaded may be an edited export, so a suite's own file remains that suite's merge base.
    moves_all_suites = mode == "replace" and new_cases.staged_version is not None
    uploads.record_upload(db, version, uploads.UploadRecord(version.id, differences, suite, moves_all_suites), save_id)


def compute_save_effects(
    db: Any, scope: Scope, latest: DatasetVersion, new_cases: NewCases, mode: SaveMode
) -> list[Effect]:
    return _plan_save(db, scope, latest, new_cases, mode)[0]


def _plan_save(
    db: Any, scope: Scope, latest: DatasetVersion, new_cases: NewCases, mode: SaveMode
) -> tuple[list[Effect], list[CaseLoader], list[Case]]:
    """Return the effect on each version in use, the resulting cases of each, and those that a replacement preserves."""
    suites_by_version = datasets.group_suites_by_version(db, scope, latest.dataset_id)
    older = [datasets.get_version(db, version_id) for version_id in suites_by_version if version_id != latest.id]
    # A replacement preserves failure cases, and for a suite's upload all that came from no file.
    preserved: list[Case] = []
    if mode == "replace":
        upload = new_cases.pending_upload and uploads.find_upload(db, latest, new_cases.pending_upload.suite)
        keeps_failure_cases = not new_cases.lists_failure_cases
        preserved = file_merge.merge_file(db, latest, new_cases.cases, upload, keeps_failure_cases).additions
    replacement = file_merge.FileMerge(additions=preserved).merge_cases(new_cases.cases)
    effects, resulting_cases = [], []
    for base in (latest, *older):
        cases = replacement if mode == "replace" else _merge_into(db, base, new_cases, mode)
        suite_names = [name or Notice("saving.unseen_suite") for name in suites_by_version.get(base.id, ())]
        effects.append(Effect(base, datasets.diff_against_version(db, base, cases), suite_names))
        resulting_cases.append(cases)
    return effects, resulting_cases, preserved


def describe_older_versions(effects: Sequence[Effect]) -> list[Notice]:
    """Return a message for each older version that suites use, if the save changes its cases."""
    return [
        Notice("saving.older", suites=suites, version=base.number, counts=format_change_counts(changes))
        for base, changes, suites in effects[1:]
        if changes
    ]


def format_change_counts(changes: CaseChanges) -> Notice:
    return Notice("saving.counts", added=changes.added, changed=changes.changed, removed=changes.removed)


def extract_file_cases(file: DatasetFile) -> NewCases:
    has_column = any(name.removeprefix("metadata.") == FAILED_CHECK for name in file.header)
    return NewCases(lambda: (row.case for row in file.rows), is_file=True, lists_failure_cases=has_column)


@operation(Permission.WRITE)
async def stage_file_cases(context: Context, file: DatasetFile) -> DatasetVersion:
    """Store a file's cases as an unnamed version until the user selects a save mode."""
    return await context.store.write(datasets.save_version, context.scope, None, extract_file_cases(file).cases)


async def load_staged_cases(context: Context, version_id: int, is_file: bool) -> NewCases:
    """Return the cases of an unnamed version: from `stage_file_cases`, a run that did not save them, or a grade."""
    if not (version := await context.store.read(datasets.find_unnamed_version, version_id)):
        raise InputError("saving.gone")
    cases = await context.store.read(lambda db: SpooledList(datasets.iter_cases(db, version_id)))
    has_failure_cases = bool(await context.store.read(datasets.list_failure_cases, version_id))
    upload = await context.store.read(uploads.find_upload, version)
    new_cases = NewCases(partial(iter, cases), staged_version=version, is_file=is_file, pending_upload=upload)
    return new_cases._replace(lists_failure_cases=has_failure_cases)


def _merge_into(db: Any, base: DatasetVersion, new_cases: NewCases, mode: SaveMode) -> CaseLoader:
    """Return the cases after a merge or an add. A merge removes the pairs edited or rejected since the last save."""
    if new_cases.revise:
        return partial(iter, new_cases.revise(db, base))
    withdrawn_ids: set[str] = set()
    if new_cases.generation_id and mode == "merge":
        saved_ids = generations.get_saved_case_ids(db, new_cases.generation_id, base.dataset_id)
        withdrawn_ids = {*saved_ids, *new_cases.dropped_ids} - {case.id for case in new_cases.cases()}
    merged_cases = merge_cases(datasets.iter_cases(db, base.id), new_cases.cases(), mode == "merge", withdrawn_ids)
    return partial(iter, merged_cases)
