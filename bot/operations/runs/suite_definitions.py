"""Maintain a suite's definition: the first run sets it, and a later run that differs gets a warning."""

import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.errors import InputError
from evaluators.scoring.checks import NamedChecks, load_checks, parse_checks
from storage import datasets, runs, suites
from storage.datasets import DatasetVersion
from storage.run_requests import RunRequest
from storage.runs import StoredRun
from storage.suites import Suite, SuiteDefinition


async def resolve_suite_rules(context: Context, request: RunRequest) -> RunRequest:
    """Return `request` with its suite's custom rules in `named`, so that it can refer to them by name.

    A calibration has no suite. It can refer to a rule of any suite, provided that the name is unambiguous.
    """
    if request.kind != "calibrate":
        return replace(request, named=await _load_suite_rules(context, request) | request.named)
    visible_suites, named = await context.store.read(suites.list_suites, context.scope), dict(request.named)
    for name in set(request.evaluators) - context.settings.named_checks.keys():
        tables = {suite.name: suite.custom_checks[name] for suite in visible_suites if name in suite.custom_checks}
        if any(named.setdefault(name, table) != table for table in tables.values()):
            raise InputError("rule.in_several_suites", name=name, suites=list(tables))
    return replace(request, named=named)


async def add_suite_rules(context: Context, request: RunRequest) -> RunRequest:
    """Add the suite's custom rules to a request that specified no checks.

    A rubric is omitted if the run has no model judge, so that a rule added in Slack cannot fail a CI upload.
    """
    usable_rules = {}
    for name, table in (await _load_suite_rules(context, request)).items():
        with suppress(InputError):
            load_checks(parse_checks([name], {name: table}), context.settings.models, request.judge)
            usable_rules[name] = table
    return replace(request, evaluators=[*request.evaluators, *usable_rules], named=request.named | usable_rules)


async def _load_suite_rules(context: Context, request: RunRequest) -> dict[str, dict[str, Any]]:
    visible_suites = await context.store.read(suites.list_suites, context.scope) if request.suite else []
    suite_name = " ".join((request.suite or "").split())
    return next((suite.custom_checks for suite in visible_suites if suite.name == suite_name), {})


def apply_suite_settings(suite: Suite, request: RunRequest, named: NamedChecks) -> RunRequest:
    definition = suite.definition or SuiteDefinition([], request.judge)
    defined_checks = parse_checks([*definition.checks, *suite.custom_checks], {**named, **suite.custom_checks})
    examples = {}
    for name, check_examples in suite.rules.examples.items():
        check = defined_checks.get(name)
        examples[(check and check.is_known and request.find_check_name(check)) or name] = check_examples
    is_other_target = bool(request.target and definition.target and request.target != definition.target)
    return replace(request, examples=examples, is_other_target=is_other_target)


def update_suite_definition(db: Any, run: StoredRun, named: NamedChecks) -> None:
    """Apply a new run to its suite's definition, in the transaction that stores the run."""
    if not run.suite_id:
        return
    request, suite = run.request, suites.get_suite(db, run.suite_id)
    if suite.is_monitor:
        raise InputError("monitor.not_a_suite", name=suite.name)
    runs.add_warnings(db, run.id, _build_rule_warnings(suite, request, named))
    if request.trial:
        return
    definition = suite.definition or SuiteDefinition(
        request.evaluators, request.judge, request.is_default_judge, code_folders=request.code_folders
    )
    suite_version = datasets.get_version(db, definition.version_id) if definition.version_id else None
    if not request.is_other_target:
        # The first target also sets the dataset version, since no cases were sent before it.
        is_first_target = request.target and not definition.target
        if not (suite_version and suite_version.name) or (is_first_target and run.version.name):
            definition, suite_version = replace(definition, version_id=run.version.id), run.version
        if request.target:
            corpus_id = run.corpus_id if run.source.documents else None
            definition = replace(definition, target=request.target, documents=run.source.documents, corpus_id=corpus_id)
        suites.save_definition(db, suite.id, definition)
    if request.target and (flags := _build_update_flags(definition, suite_version, run, named)):
        command = shlex.join(["gradebot", "suite", suite.name, *flags])
        code = "suite.other_target" if request.is_other_target else "suite.differs"
        runs.add_warnings(db, run.id, [Notice(code, name=suite.name, target=definition.target, command=command)])


def _build_rule_warnings(suite: Suite, request: RunRequest, named: NamedChecks) -> list[Notice]:
    """Return warnings for suite rules that the run omits, or that shadow a named check in the settings."""
    missing_rules = [name for name in suite.custom_checks if name not in request.checks]
    shadowing_rules = [name for name in suite.custom_checks if name in named and name in request.checks]
    names_by_code = {"rule.left_out": missing_rules, "rule.hides_check": shadowing_rules}
    return [Notice(code, names=names, suite=suite.name) for code, names in names_by_code.items() if names]


def _build_update_flags(
    definition: SuiteDefinition, suite_version: DatasetVersion | None, run: StoredRun, named: NamedChecks
) -> list[str]:
    """Return the `gradebot suite` flags that would make `definition` match `run`."""
    request, flags = run.request, []
    if request.is_other_target:
        flags += ["--target", request.target or ""]
    if run.version.name and (not suite_version or suite_version.id != run.version.id):
        flags += ["--dataset", f"{run.version.name}@{run.version.number}"]
    rule_names = {rule.name for rule in definition.own_rules}
    defined_ids = {check.id for name, check in parse_checks(definition.checks, named).items() if name not in rule_names}
    run_check_ids = {check.id for name, check in request.checks.items() if name not in rule_names}
    if defined_ids != run_check_ids:
        flags += [argument for spec in request.evaluators for argument in ("-e", spec)]
    if request.judge != definition.judge:
        flags += ["--judge", request.judge or ""]
    return flags
