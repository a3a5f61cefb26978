"""The log of changes to datasets. Each entry has the dataset's state before and after one save."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlite_utils import Database

from storage import suites
from storage.scope import Scope


class SuiteState(NamedTuple):
    version_id: int
    must_pass: list[str]


@dataclass(frozen=True)
class DatasetState:
    """The id of a dataset's newest version, or None if it does not exist, and its suites by id."""

    newest_id: int | None = None
    suites: dict[int, SuiteState] = field(default_factory=dict)


@dataclass(frozen=True)
class SaveRecord:
    id: int
    dataset_id: int
    creator: str
    before: DatasetState
    after: DatasetState
    # The review that made the change, if it fixed a reference or retired a question.
    review_id: int | None
    is_undone: bool


def get_dataset_state(db: Database, dataset_id: int | None) -> DatasetState:
    (newest_id,) = db.execute("select max(id) from versions where dataset_id = ?", [dataset_id]).fetchone()
    query = "select suites.id, asked_version from suites join versions on versions.id = asked_version"
    rows = db.execute(f"{query} where dataset_id = ?", [dataset_id]).fetchall()
    states = {suite: SuiteState(version, suites.get_suite(db, suite).rules.must_pass) for suite, version in rows}
    return DatasetState(newest_id, states)


def record_save(
    db: Database, scope: Scope, dataset_id: int, before: DatasetState, review_id: int | None = None
) -> int | None:
    """Log the change from `before` to the dataset's current state. Return its id, or None if nothing changed."""
    if (after := get_dataset_state(db, dataset_id)) == before:
        return None
    states = [json.dumps([state.newest_id, list(state.suites.items())]) for state in (before, after)]
    query = "insert into saves (dataset_id, creator, before_state, after_state, review_id) values (?, ?, ?, ?, ?)"
    return db.execute(query, [dataset_id, scope.creator, *states, review_id]).lastrowid


def get_save(db: Database, save_id: int) -> SaveRecord | None:
    query = "select dataset_id, creator, before_state, after_state, review_id, is_undone from saves where id = ?"
    if not (row := db.execute(query, [save_id]).fetchone()):
        return None
    dataset_id, creator, before, after, review_id, is_undone = row
    return SaveRecord(save_id, dataset_id, creator, _parse_state(before), _parse_state(after), review_id, is_undone > 0)


def mark_undone(db: Database, save: SaveRecord) -> None:
    """Mark the save as undone, and delete the review that made it."""
    db.execute("update saves set is_undone = 1 where id = ?", [save.id])
    db.execute("delete from reviews where id = ?", [save.review_id])


def _parse_state(text: str) -> DatasetState:
    newest_id, suite_states = json.loads(text)
    return DatasetState(newest_id, {suite_id: SuiteState(*state) for suite_id, state in suite_states})
