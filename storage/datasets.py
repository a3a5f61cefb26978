"""Versioned datasets of cases."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, compress, count, islice
from operator import attrgetter
from typing import Any

from pydantic_core import from_json
from sqlite_utils import Database

from evaluators import spool
from evaluators.core.assertions import describe_phrase_lists
from evaluators.core.cases import Case, compute_digest
from evaluators.datasets.changes import CaseChanges, CaseLoader, diff_cases
from evaluators.datasets.turns import renumber_turns
from evaluators.spool import SpooledList
from storage.bulk import insert_columns, insert_row
from storage.codec import CASE_COLUMNS, decode_case, encode_assertions, encode_json, encode_optional
from storage.scope import Scope, build_visibility_condition
from storage.store import get_timestamp

# The metadata column that marks a case which was added from a failed answer.
FAILED_CHECK = "failed_check"


@dataclass(frozen=True)
class DatasetVersion:
    id: int
    dataset_id: int
    name: str | None
    number: int
    case_count: int
    created_at: str
    scope: Scope


@dataclass(frozen=True)
class Dataset:
    latest: DatasetVersion
    run_count: int


_VERSIONS = """select versions.id, dataset_id, name, number, cases, created_at, workspace, channel, creator
    from versions join datasets on datasets.id = dataset_id"""


def save_version(db: Database, scope: Scope, name: str | None, cases: CaseLoader) -> DatasetVersion:
    """Return the latest version if its cases equal `cases`, or else store a new one."""
    row = db.execute("select id from datasets where channel = ? and name = ?", [scope.channel, name]).fetchone()
    dataset_id = row[0] if row else insert_row(db, "datasets", {"name": name, **scope.columns})
    query = "select id, number, digest from versions where dataset_id = ? order by number desc"
    latest_id, latest_number, latest_digest = db.execute(query, [dataset_id]).fetchone() or (0, 0, None)
    fingerprints = SpooledList(case.fingerprint for case in cases())
    if (digest := compute_version_digest(fingerprints, cases)) == latest_digest:
        return get_version(db, latest_id)
    row = {"dataset_id": dataset_id, "number": latest_number + 1, "digest": digest, "cases": len(fingerprints)}
    version_id = insert_row(db, "versions", row | {"created_at": get_timestamp()})
    positions, fingerprint_iterator = count(), iter(fingerprints)
    for page in batched(cases(), spool.SPOOL_PAGE_SIZE, strict=False):
        columns = list(zip(*page, strict=True))
        ids, questions, references, reference_jsons, contexts, metadata, decline_flags = columns[:7]
        messages, expected_tools, assertions, turns, json_columns = columns[7:]
        insert_columns(
            db,
            f"insert into cases (version_id, position, fingerprint, {CASE_COLUMNS})",
            [version_id],
            islice(positions, len(page)),
            islice(fingerprint_iterator, len(page)),
            ids,
            questions,
            map(encode_json, references),
            reference_jsons,
            contexts,
            [encode_json(case_metadata) if case_metadata else None for case_metadata in metadata],
            [should_decline or None for should_decline in decline_flags],
            [encode_json(chat) if chat else None for chat in messages],
            map(encode_optional, expected_tools),
            map(encode_assertions, assertions),
            map(encode_optional, turns),
            [encode_json(keys) if keys else None for keys in json_columns],
        )
    return get_version(db, version_id)


def find_or_save_version(db: Database, latest: DatasetVersion, cases: CaseLoader) -> DatasetVersion:
    """Return any version of the dataset whose cases equal `cases`, or else store a new one."""
    version_digest = compute_version_digest((case.fingerprint for case in cases()), cases)
    query = "select max(id) from versions where dataset_id = ? and digest = ?"
    (version_id,) = db.execute(query, [latest.dataset_id, version_digest]).fetchone()
    return get_version(db, version_id) if version_id else save_version(db, latest.scope, latest.name, cases)


def set_suite_version(db: Database, suite_id: int, version_id: int) -> None:
    db.execute("update suites set asked_version = ? where id = ?", [version_id, suite_id])


def move_suites_to_version(db: Database, new_version: DatasetVersion, only_from: DatasetVersion | None = None) -> None:
    """Point the dataset's suites, or only those that use `only_from`, at `new_version`."""
    query = """update suites set asked_version = ?
        where asked_version in (select id from versions where dataset_id = ? and id = coalesce(?, id))"""
    db.execute(query, [new_version.id, (only_from or new_version).dataset_id, only_from and only_from.id])


def get_version_to_edit(db: Database, dataset_id: int, suite_id: int | None = None) -> DatasetVersion:
    """Return the base version for an edit: that of `suite_id`, else the latest that a suite uses, else the latest.

    A version newer than a suite's may be an unrelated file with the same name.
    """
    query = """select versions.id from suites join versions on versions.id = asked_version
        where dataset_id = ?1 and (suites.id is ?2 or json_extract(definition, '$.target') is not null)
        order by suites.id is ?2 desc, number desc"""
    row = db.execute(query, [dataset_id, suite_id]).fetchone()
    return get_version(db, row[0]) if row else get_latest_version(db, dataset_id)


def find_version_by_name(db: Database, scope: Scope, name: str) -> DatasetVersion | None:
    """Return the latest version of the channel's own dataset `name`."""
    row = db.execute("select id from datasets where channel = ? and name = ?", [scope.channel, name]).fetchone()
    return get_latest_version(db, row[0]) if row else None


def list_generated_datasets(db: Database, scope: Scope) -> list[tuple[str, int]]:
    """Return the name and the newest version's id of each of the channel's datasets whose cases have an `origin`."""
    query = """select name, versions.id from datasets join versions on dataset_id = datasets.id
        where channel = ? and name is not null
        and number = (select max(number) from versions where dataset_id = datasets.id)
        and exists (select 1 from cases where version_id = versions.id and instr(metadata, '"origin":'))
        order by name"""
    return list(db.execute(query, [scope.channel]))


def iter_cases(db: Database, version_id: int) -> Iterator[Case]:
    query = f"select {CASE_COLUMNS} from cases where version_id = ? order by position"
    return map(decode_case, db.execute(query, [version_id]))


def list_failure_cases(db: Database, version_id: int) -> list[Case]:
    """Return the version's cases that were added from failed answers."""
    query = f"""select {CASE_COLUMNS} from cases
        where version_id = ? and json_extract(metadata, '$.{FAILED_CHECK}') != '' order by position"""
    return list(map(decode_case, db.execute(query, [version_id])))


def has_suite_run(db: Database, dataset_id: int, suite_id: int) -> bool:
    query = "select 1 from runs join versions on versions.id = version_id where dataset_id = ? and suite_id = ?"
    return bool(db.execute(query, [dataset_id, suite_id]).fetchone())


def diff_against_version(db: Database, base: DatasetVersion, after: CaseLoader) -> CaseChanges:
    """Return how `after` differs from `base`. The cases of `base` are not read if the digests match."""
    (base_digest,) = db.execute("select digest from versions where id = ?", [base.id]).fetchone()
    if base_digest == compute_version_digest((case.fingerprint for case in after()), after):
        return CaseChanges(total=base.case_count)
    return diff_cases(partial(iter_cases, db, base.id), after)


def group_suites_by_version(db: Database, scope: Scope, dataset_id: int) -> dict[int, list[str | None]]:
    """Return the names of the suites that use each version, with None for a suite not visible in `scope`."""
    query = f"""select asked_version, case when {build_visibility_condition("suites")} then name end
        from suites join versions on versions.id = asked_version where dataset_id = :dataset order by number, name"""
    suite_names: dict[int, list[str | None]] = {}
    for version_id, name in db.execute(query, {"dataset": dataset_id, **scope.columns}):
        suite_names.setdefault(version_id, []).append(name)
    return suite_names


def list_column_mappings(db: Database, version_id: int) -> list[dict[str, str]]:
    """Return the distinct role-to-column mappings of the version's runs."""
    query = "select distinct json_extract(source, '$.columns') from runs where version_id = ?"
    return [from_json(columns) for (columns,) in db.execute(query, [version_id])]


def move_runs(db: Database, unnamed: DatasetVersion, saved: DatasetVersion) -> None:
    """Reassign the runs and reviews of `unnamed` to `saved`, which has the same cases."""
    db.execute("update runs set version_id = ? where version_id = ?", [saved.id, unnamed.id])
    db.execute("update reviews set dataset_id = ? where dataset_id = ?", [saved.dataset_id, unnamed.dataset_id])


def find_unnamed_version(db: Database, version_id: int) -> DatasetVersion | None:
    row = db.execute(f"{_VERSIONS} where versions.id = ? and name is null", [version_id]).fetchone()
    return _parse_version(row) if row else None


def delete_if_unused(db: Database, unnamed: DatasetVersion) -> None:
    query = """delete from datasets where id = ? and name is null
        and not exists (select 1 from runs where version_id = ?)"""
    db.execute(query, [unnamed.dataset_id, unnamed.id])


def remove_name(db: Database, saved: DatasetVersion) -> None:
    """Free the dataset's name. Its cases are kept only if a run has them."""
    db.execute("update datasets set name = null where id = ?", [saved.dataset_id])
    delete_if_unused(db, saved)


def get_latest_version(db: Database, dataset_id: int) -> DatasetVersion:
    return list_versions(db, dataset_id)[-1]


def replace_case(
    db: Database, dataset_id: int, suite_id: int | None, case_id: str, replacement: Case | None
) -> DatasetVersion | None:
    """Save a version with `case_id` replaced, or removed if `replacement` is None, and move the base's suites to it.

    Return None if the version would be empty, or `case_id` no longer exists.
    """
    base = get_version_to_edit(db, dataset_id, suite_id)
    old_cases = list_cases(db, base.id, 0, -1)
    new_cases = renumber_turns(filter(None, (replacement if case.id == case_id else case for case in old_cases)))
    if not new_cases or all(case.id != case_id for case in old_cases):
        return None
    saved = save_version(db, base.scope, base.name, lambda: new_cases)
    move_suites_to_version(db, saved, only_from=base)
    return saved


def get_context_digests(db: Database, version_id: int) -> dict[str, str]:
    query = "select case_id, context from cases where version_id = ? and context is not null"
    return {case_id: compute_digest(context) for case_id, context in db.execute(query, [version_id])}


def get_conversation_ids(db: Database, version_id: int) -> dict[str, str]:
    query = "select case_id, json_extract(turn, '$[0]') from cases where version_id = ? and turn is not null"
    return dict(db.execute(query, [version_id]).fetchall())


def get_populated_case_columns(db: Database, version_id: int) -> set[str]:
    names = ("assertions", "messages", "expected_tools", "turn", "json_columns")
    query = f"select count({'), count('.join(names)}) from cases where version_id = ?"
    return set(compress(names, db.execute(query, [version_id]).fetchone()))


def get_metadata_column(db: Database, version_id: int, key: str) -> dict[str, str]:
    """Return a metadata column's values by case id."""
    query = "select case_id, each.value from cases, json_each(metadata) as each where version_id = ? and each.key = ?"
    return dict(db.execute(query, [version_id, key]).fetchall())


def get_version(db: Database, version_id: int) -> DatasetVersion:
    return _parse_version(db.execute(f"{_VERSIONS} where versions.id = ?", [version_id]).fetchone())


def find_visible_version(db: Database, scope: Scope, version_id: int) -> DatasetVersion | None:
    """Return the version if it belongs to a named dataset that is visible in `scope`."""
    query = f"{_VERSIONS} where versions.id = :id and name is not null and {build_visibility_condition('datasets')}"
    row = db.execute(query, {"id": version_id, **scope.columns}).fetchone()
    return _parse_version(row) if row else None


def list_versions(db: Database, dataset_id: int) -> list[DatasetVersion]:
    return list(map(_parse_version, db.execute(f"{_VERSIONS} where dataset_id = ? order by number", [dataset_id])))


def list_datasets(db: Database, scope: Scope) -> list[Dataset]:
    """Return the named datasets that are visible in `scope`, most recently changed first."""
    query = f"""{_VERSIONS} where name is not null and {build_visibility_condition("datasets")}
        and number = (select max(number) from versions where dataset_id = datasets.id) order by versions.id desc"""
    versions = list(map(_parse_version, db.execute(query, scope.columns)))
    query = "select count(*) from runs join versions on versions.id = version_id where dataset_id = ?"
    return [Dataset(version, db.execute(query, [version.dataset_id]).fetchone()[0]) for version in versions]


def list_cases(db: Database, version_id: int, start: int, limit: int) -> list[Case]:
    query = f"select {CASE_COLUMNS} from cases where version_id = ? and position >= ? order by position limit ?"
    return list(map(decode_case, db.execute(query, [version_id, start, limit])))


def find_case(db: Database, version_id: int, case_id: str) -> Case | None:
    query = f"select {CASE_COLUMNS} from cases where version_id = ? and case_id = ?"
    return next(map(decode_case, db.execute(query, [version_id, case_id]).fetchall()), None)


def list_metadata_keys(db: Database, version_id: int) -> list[str]:
    query = "select distinct each.key from cases, json_each(metadata) as each where version_id = ?"
    return [key for (key,) in db.execute(query, [version_id])]


def get_assertion_types(db: Database, version_id: int) -> set[str]:
    """Return the types of the version's assertions, with those inside groups and without those inside values."""
    query = """select distinct part.atom from cases, json_tree(assertions) as part
        where version_id = ? and assertions is not null and part.key = 'type' and part.path not like '%.value%'"""
    return {name for (name,) in db.execute(query, [version_id])}


def find_cases_with_prohibitions(db: Database, version_id: int) -> set[str]:
    query = """select distinct case_id from cases, json_tree(assertions) as part
        where version_id = ? and assertions is not null and part.key = 'type' and part.path not like '%.value%'
        and part.atom like 'not-%'"""
    return {case_id for (case_id,) in db.execute(query, [version_id])}


def list_run_ids(db: Database, dataset_id: int, statuses: Sequence[str]) -> list[int]:
    query = "select runs.id, status from runs join versions on versions.id = version_id where dataset_id = ?"
    return [run_id for run_id, status in db.execute(query, [dataset_id]) if status in statuses]


def compute_version_digest(fingerprints: Iterable[str], cases: CaseLoader) -> str:
    hasher = hashlib.sha256()
    for page in batched(fingerprints, spool.SPOOL_PAGE_SIZE, strict=False):
        hasher.update("".join(page).encode())
    get_fields = attrgetter("id", "reference_json", "metadata", "turn", "json_columns", "expected_tools", "assertions")
    for case_id, reference_json, metadata, turn, json_columns, tools, assertions in map(get_fields, cases()):
        hasher.update(f"{case_id}\x1f{reference_json}\x1f{sorted(metadata.items()) if metadata else ''}\x1e".encode())
        # Digests are stored, so newer fields are hashed only if set.
        if turn or json_columns or tools is not None:
            hasher.update(encode_json([turn, json_columns, tools is not None]).encode())
        if assertions:
            hasher.update(describe_phrase_lists(assertions).encode())
    return hasher.hexdigest()


def _parse_version(row: Sequence[Any]) -> DatasetVersion:
    version_id, dataset_id, name, number, case_count, created_at, *scope_columns = row
    return DatasetVersion(version_id, dataset_id, name, number, case_count, created_at, Scope(*scope_columns))
