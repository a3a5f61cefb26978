"""Undo a save. Changes that were made to the dataset since then are kept."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from bot.operations.reviews.propagation import propagate_review
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Case
from evaluators.datasets.changes import CaseChanges
from evaluators.datasets.turns import renumber_turns
from evaluators.errors import InputError
from storage import datasets, events, generations, saves, suites
from storage.datasets import DatasetVersion
from storage.saves import DatasetState, SaveRecord
from storage.scope import Scope


class UndoResult(NamedTuple):
    name: str
    # The dataset's newest version, or None if the save had created the dataset.
    version: DatasetVersion | None
    changes: CaseChanges
    suites: list[str | Notice]
    # Number of cases that changed again after the save, and were not reverted.
    conflict_count: int = 0
    # The id of the save that records this undo.
    save_id: int | None = None


class AlreadyUndone(InputError):
    pass


@operation(Permission.WRITE)
async def undo_save(context: Context, save_id: int) -> UndoResult:
    """Revert the cases that the save changed, in the newest version and in each suite that it moved."""
    review_events: list[events.Event] = []

    def revert_save(db: Any) -> UndoResult:
        save = saves.get_save(db, save_id)
        if not save or not (latest := datasets.get_latest_version(db, save.dataset_id)).name:
            raise InputError("undo.not_found", id=save_id)
        state = saves.get_dataset_state(db, save.dataset_id)
        if not _can_undo(db, context.scope, save, latest, state):
            raise InputError("review.not_our_dataset")
        if save.is_undone:
            raise AlreadyUndone("undo.already_undone")
        for event in events.build_review_events(db, save.review_id):
            events.add_event(db, event)
            review_events.append(event)
        saves.mark_undone(db, save)
        if save.before.newest_id:
            return _revert_dataset(db, context.scope, save, latest, state)
        if state.suites or latest.id != save.after.newest_id:
            raise InputError("undo.in_use", name=latest.name)
        generations.detach_dataset(db, save.dataset_id)
        events.add_version_events(db, "dataset_unnamed", latest.id)
        datasets.remove_name(db, latest)
        return UndoResult(latest.name, None, CaseChanges(), [])

    result = await context.store.write(revert_save)
    for event in review_events:
        await propagate_review(context.as_operator(), event)
    return result


def _can_undo(db: Any, scope: Scope, save: SaveRecord, latest: DatasetVersion, state: DatasetState) -> bool:
    """A dataset from the command line has no channel, and can be changed in the channels of its suites."""
    channels = [latest.scope.channel] if latest.scope.channel else []
    channels = channels or [suites.get_suite(db, suite_id).scope.channel for suite_id in state.suites]
    return scope.is_operator or scope.creator == save.creator or scope.channel in channels


def _revert_dataset(db: Any, scope: Scope, save: SaveRecord, latest: DatasetVersion, state: DatasetState) -> UndoResult:
    newest_ids = (save.before.newest_id or 0, save.after.newest_id or 0, latest.id)
    cases, conflicts = _revert_cases(db, *newest_ids)
    save_version = partial(datasets.save_version, db, latest.scope, latest.name)
    following_suite_ids, version_ids = [], {}
    for suite_id, current in state.suites.items():
        before, after = save.before.suites.get(suite_id), save.after.suites.get(suite_id)
        ids = (before.version_id, after.version_id, current.version_id) if before and after else None
        if ids is None or ids == newest_ids or ids[0] == ids[1]:
            following_suite_ids += [suite_id] if current.version_id == latest.id else []
        elif ids[1] == ids[2]:
            version_ids[suite_id] = ids[0]
        else:
            suite_cases, suite_conflicts = _revert_cases(db, *ids)
            conflicts |= suite_conflicts
            version_ids[suite_id] = save_version(partial(iter, suite_cases)).id
    # This is saved last, so that it is the newest version.
    version = save_version(partial(iter, cases))
    version_ids |= dict.fromkeys(following_suite_ids, version.id)
    for suite_id, version_id in version_ids.items():
        datasets.set_suite_version(db, suite_id, version_id)
        _restore_rules(db, save, suite_id, version_id)
    generations.unmark_removed_pairs(db, latest, version)
    visible_names = {suite.id: suite.name for suite in suites.list_suites(db, scope)}
    moved_ids = [suite_id for suite_id in version_ids if version_ids[suite_id] != state.suites[suite_id].version_id]
    suite_names = [visible_names.get(suite_id) or Notice("saving.unseen_suite") for suite_id in moved_ids]
    changes = datasets.diff_against_version(db, latest, partial(iter, cases))
    save_id = saves.record_save(db, scope, save.dataset_id, state)
    return UndoResult(latest.name or "", version, changes, suite_names, len(conflicts), save_id)


def _revert_cases(db: Any, *version_ids: int) -> tuple[list[Case], set[str]]:
    """Three-way revert, given the ids of the versions before the save, after it, and now.

    Return the resulting cases, and the ids of those that were changed again after the save.
    """
    versions = (datasets.iter_cases(db, version_id) for version_id in version_ids)
    before, after, current = ({case.id: case for case in version} for version in versions)
    cases, conflicts = [], set()
    for case_id in before | after | current:
        original_case, saved_case, case = before.get(case_id), after.get(case_id), current.get(case_id)
        if case == saved_case:
            case = original_case
        elif original_case not in (saved_case, case):
            conflicts.add(case_id)
        if case:
            cases.append(case)
    if not cases:
        raise InputError("undo.would_be_empty")
    return renumber_turns(cases), conflicts


def _restore_rules(db: Any, save: SaveRecord, suite_id: int, version_id: int) -> None:
    """Make a restored case required again, and must-pass if it was before the save."""
    rules = suites.get_suite(db, suite_id).rules
    before, after = save.before.suites.get(suite_id), save.after.suites.get(suite_id)
    if before and after:
        unmarked_ids = [case_id for case_id in before.must_pass if case_id not in (*after.must_pass, *rules.must_pass)]
        rules = replace(rules, must_pass=[*rules.must_pass, *unmarked_ids])
    case_ids = {case.id for case in datasets.iter_cases(db, version_id)}
    # The undo removes these cases deliberately, so their absence from a run is not an alert.
    added_ids = {case.id for case in datasets.iter_cases(db, after.version_id)} if after else set()
    must_pass = [case_id for case_id in rules.must_pass if case_id in case_ids]
    removed_ids = sorted({*rules.removed_cases, *added_ids} - case_ids)
    suites.update_rules(db, suite_id, {"must_pass": must_pass, "removed_cases": removed_ids})
