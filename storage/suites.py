"""Suites: their definitions, rules and runs."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from sqlite_utils import Database

from evaluators.core.cases import compute_digest
from storage import runs
from storage.codec import encode_json
from storage.runs import StoredRun
from storage.scope import Scope, build_visibility_condition

# Matches a suite's regular runs, and not its trials, confirmations or regrades.
IS_REGULAR_RUN = "kind = 'evaluate' and not json_extract(plan, '$.trial')"
# Excludes runs of a target other than the suite's, unless that has since become its target.
IS_SUITE_TARGET = """(json_extract(plan, '$.is_other_target') is not 1 or json_extract(plan, '$.target')
    is (select json_extract(definition, '$.target') from suites as own where own.id = suite_id))"""
_SUITES = "select *, id in (select suite_id from monitors) as is_monitor from suites"


@dataclass(frozen=True)
class SuiteRules:
    """Stored as JSON, so a new field needs a default."""

    floor: float | None = None
    # Case ids.
    must_pass: list[str] = field(default_factory=list)
    pinned: int | None = None
    # The run that was accepted as the baseline. No earlier one counts.
    baseline_from: int = 0
    # The metadata column that reports break results down by.
    by: str | None = None
    # The ids of retired cases, and the checks taken out of the definition. A run may lack these of its baseline's.
    removed_cases: list[str] = field(default_factory=list)
    removed_checks: list[str] = field(default_factory=list)
    # As `RunRequest.examples`.
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


RuleKind = Literal["rubric", "must_contain", "must_not_contain"]


@dataclass(frozen=True)
class CustomRule:
    """A user-defined check of one suite. Stored as JSON, so a new field needs a default."""

    name: str
    kind: RuleKind
    # A rubric's sentence, or a phrase on each line.
    text: str
    min_pass_rate: float | None = None

    @property
    def phrases(self) -> list[str]:
        return [phrase.strip() for phrase in self.text.splitlines() if phrase.strip()]

    @property
    def check_settings(self) -> dict[str, Any]:
        """The rule as a named check's settings. The phrases are always a list, whose items are never parsed."""
        if self.kind == "rubric":
            return {"kind": "rubric", "value": self.text, "min_pass_rate": self.min_pass_rate}
        options = {"match": "any", "negate": True} if self.kind == "must_not_contain" else {}
        base_settings = {"kind": "contains", "ignore_case": True, **options}
        return {**base_settings, "value": self.phrases, "min_pass_rate": self.min_pass_rate}

    @classmethod
    def from_check_settings(cls, name: str, settings: Mapping[str, Any]) -> Self:
        if settings["kind"] == "rubric":
            return cls(name, "rubric", settings["value"], settings["min_pass_rate"])
        kind: RuleKind = "must_not_contain" if settings.get("negate") else "must_contain"
        return cls(name, kind, "\n".join(settings["value"]), settings["min_pass_rate"])

    @property
    def version(self) -> str:
        """The name and a digest, with which an edit detects a concurrent change."""
        return f"{self.name}:{compute_digest(self.kind, self.text, str(self.min_pass_rate))}"


@dataclass(frozen=True)
class SuiteDefinition:
    """A suite's cases, target and checks. Stored as JSON, so a new field needs a default."""

    # As they were typed. A named check follows the settings.
    checks: list[str]
    judge: str | None
    is_default_judge: bool = False
    target: str | None = None
    # The names of the documents that were given for the docs target to search, and their stored passages.
    documents: list[str] = field(default_factory=list)
    corpus_id: int | None = None
    # The dataset version that it runs. None once that dataset has been deleted.
    version_id: int | None = None
    # As `RunRequest.code_folders`.
    code_folders: dict[str, str] = field(default_factory=dict)
    # These run after `checks`, unless that has their names.
    own_rules: list[CustomRule] = field(default_factory=list)

    @property
    def check_names(self) -> list[str]:
        return [*self.checks, *(rule.name for rule in self.own_rules)]


@dataclass(frozen=True)
class Suite:
    id: int
    name: str
    scope: Scope
    rules: SuiteRules
    # None until the suite has a non-trial run.
    definition: SuiteDefinition | None
    # Whether its dataset was deleted and has not been replaced.
    is_dataset_deleted: bool = False
    # Whether it is a suite over live traffic, which the settings define.
    is_monitor: bool = False

    @property
    def custom_rules(self) -> list[CustomRule]:
        return self.definition.own_rules if self.definition else []

    @property
    def custom_checks(self) -> dict[str, dict[str, Any]]:
        return {rule.name: rule.check_settings for rule in self.custom_rules}

    def is_other_target(self, run: StoredRun) -> bool:
        """Return whether the target of `run` differs from the suite's, both at its creation and now."""
        return run.request.is_other_target and run.request.target != (self.definition and self.definition.target)


def list_suites(db: Database, scope: Scope) -> list[Suite]:
    query = f"{_SUITES} where {build_visibility_condition('suites')} order by name"
    return list(map(_parse_suite, db.query(query, scope.columns)))


def get_suite(db: Database, suite_id: int) -> Suite:
    (row,) = db.query(f"{_SUITES} where id = ?", [suite_id])
    return _parse_suite(row)


def update_rules(db: Database, suite_id: int, changes: Mapping[str, object]) -> Suite:
    rules = SuiteRules(**{**vars(get_suite(db, suite_id).rules), **changes})
    db.execute("update suites set rules = ? where id = ?", [encode_json(rules), suite_id])
    return get_suite(db, suite_id)


def save_definition(db: Database, suite_id: int, definition: SuiteDefinition) -> Suite:
    """Store the suite's definition. Its two ids go in columns of their own, which have foreign keys."""
    suite = get_suite(db, suite_id)
    removed = [*suite.rules.removed_checks, *(suite.definition.check_names if suite.definition else ())]
    update_rules(db, suite_id, {"removed_checks": sorted(set(removed) - set(definition.check_names))})
    fields = dict(vars(definition))
    version_id, corpus_id = fields.pop("version_id"), fields.pop("corpus_id")
    query = """update suites set definition = ?1, asked_version = ?2, searched_corpus = ?3,
        is_dataset_deleted = is_dataset_deleted and ?2 is null where id = ?4"""
    db.execute(query, [encode_json(fields), version_id, corpus_id, suite_id])
    return get_suite(db, suite_id)


def accept_baseline(db: Database, suite_id: int, run_id: int) -> bool:
    is_new = get_suite(db, suite_id).rules.baseline_from != run_id
    update_rules(db, suite_id, {"baseline_from": run_id})
    return is_new


def record_retired_cases(db: Database, dataset_id: int, case_ids: Collection[str]) -> None:
    """Allow the runs of every suite that uses the dataset to omit `case_ids`."""
    query = "select id from suites where asked_version in (select id from versions where dataset_id = ?)"
    for (suite_id,) in db.execute(query, [dataset_id]).fetchall():
        update_rules(db, suite_id, {"removed_cases": sorted({*get_suite(db, suite_id).rules.removed_cases, *case_ids})})


def list_regular_runs(
    db: Database, suite_id: int, limit: int, up_to: int = 2**62, only_own_target: bool = False
) -> list[StoredRun]:
    """Return the suite's finished regular runs, newest first."""
    target_condition = f"and {IS_SUITE_TARGET}" if only_own_target else ""
    condition = f"suite_id = ? and {IS_REGULAR_RUN} {target_condition} and status = 'finished' and runs.id <= ?"
    return runs.select_runs(db, f"{condition} order by runs.id desc limit ?", [suite_id, up_to, limit])


def list_runs_after(db: Database, suite_id: int, run_id: int) -> list[StoredRun]:
    """Return the suite's later regular runs in any state, oldest first."""
    condition = f"suite_id = ? and {IS_REGULAR_RUN} and runs.id > ? order by runs.id"
    return runs.select_runs(db, condition, [suite_id, run_id])


def get_last_finished_run_id(db: Database, suite_id: int, target: str | None, before: int = 2**62) -> int:
    """Return the id of the last regular run of this target that finished, or 0 if there is none."""
    query = f"""select max(id) from runs where suite_id = ? and {IS_REGULAR_RUN} and status = 'finished'
        and json_extract(plan, '$.target') is ? and id < ?"""
    return db.execute(query, [suite_id, target, before]).fetchone()[0] or 0


def _parse_suite(row: Mapping[str, Any]) -> Suite:
    ids = {"version_id": row["asked_version"], "corpus_id": row["searched_corpus"]}
    definition = None
    if fields := json.loads(row["definition"] or "null"):
        own_rules = [CustomRule(**rule) for rule in fields.pop("own_rules", ())]
        definition = SuiteDefinition(**fields, **ids, own_rules=own_rules)
    rules = SuiteRules(**json.loads(row["rules"]))
    flags = bool(row["is_dataset_deleted"]), bool(row["is_monitor"])
    return Suite(row["id"], row["name"], Scope.from_row(row), rules, definition, *flags)
