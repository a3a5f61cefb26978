"""Run a suite, and change its definition and its rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from bot.operations.datasets.datasets import find_dataset_version as find_dataset
from bot.operations.monitors import definitions, sampling
from bot.operations.reports.run_report import RunReport
from bot.operations.runs import approval, history, targets
from bot.operations.runs.preparation import StoredCorpus, apply_defaults, prepare_run
from bot.operations.runtime.access import Permission, operation, require_suite_editor
from bot.operations.runtime.context import Context
from bot.operations.runtime.events import write_with_event
from evaluators.errors import InputError
from evaluators.judges import JUDGES
from evaluators.scoring.checks import deduplicate_specs
from evaluators.scoring.defaults import DEFAULT_EVALUATORS
from storage import datasets, monitors, results, suites
from storage.events import Event
from storage.run_requests import RunRequest
from storage.runs import RunStatus, StoredRun
from storage.scope import Scope
from storage.suites import Suite, SuiteDefinition


class FieldError(InputError):
    field: str


@contextmanager
def attribute_errors(field: str) -> Iterator[None]:
    """Re-raise an `InputError` as a `FieldError` of `field`."""
    try:
        yield
    except InputError as error:
        field_error = FieldError(error.notice)
        field_error.field = field
        raise field_error from error


class SuiteEdit(NamedTuple):
    """A field that is None is unchanged. Blank text removes the target or the rule."""

    suite: str | int
    target: str | None = None
    dataset: str | None = None
    checks: Sequence[str] | None = None
    judge: str | None = None
    floor: str | None = None
    must_pass: str | None = None
    pinned: str | None = None
    by: str | None = None
    # The run at which the baseline restarts.
    accept: int | None = None
    # The run whose rows and columns `must_pass` and `by` refer to. The default is the suite's latest.
    run: int | None = None


class EditPlan(NamedTuple):
    # Has the new definition, and the stored rules.
    suite: Suite
    is_redefined: bool
    rule_changes: dict[str, object]


@operation(Permission.READ)
async def list_suites(context: Context) -> list[Suite]:
    return await context.store.read(suites.list_suites, context.scope)


@operation(Permission.READ)
async def find_suite(context: Context, name_or_id: str | int | None) -> Suite:
    """Return the suite with `name_or_id`. An empty name selects the caller's only suite."""
    visible_suites = await list_suites(context)
    for suite in visible_suites:
        if name_or_id in (suite.id, suite.name) or (name_or_id == "" and len(visible_suites) == 1):
            return suite
    if not isinstance(name_or_id, str):
        raise InputError("suite.gone")
    if not visible_suites:
        raise InputError("suite.none")
    names = ", ".join(suite.name for suite in visible_suites)
    raise InputError("suite.unknown" if name_or_id else "suite.which", name=name_or_id, known=names)


@operation(Permission.READ)
async def find_editable_suite(context: Context, name_or_id: str | int | None) -> Suite:
    """Call `find_suite`, and raise `InputError` if the suite is only shared with the caller."""
    suite = await find_suite(context, name_or_id)
    require_suite_editor(context, suite)
    return suite


@operation(Permission.READ)
async def find_latest_run(context: Context, suite: Suite) -> StoredRun | None:
    """Return the suite's last finished run, leaving out trials and the runs of other targets."""
    return next(iter(await context.store.read(suites.list_regular_runs, suite.id, 1, only_own_target=True)), None)


@operation(Permission.READ)
async def load_latest_summary(context: Context, suite: Suite) -> RunReport:
    if not (run := await find_latest_run(context, suite)):
        has_expired = await context.store.read(monitors.has_periods, suite.id)
        raise InputError("monitor.runs_expired" if has_expired else "suite.no_runs", name=suite.name)
    return await history.summarise_run(context, run.id)


def can_run_suite(suite: Suite) -> bool:
    return suite.is_monitor or bool(suite.definition and suite.definition.target)


def require_runnable_definition(suite: Suite) -> SuiteDefinition:
    """Return the suite's definition. Raises `InputError` if it has no dataset or no target."""
    definition = suite.definition
    if suite.is_monitor and definition:
        return definition
    if suite.is_dataset_deleted or (definition and not definition.version_id):
        raise InputError("suite.dataset_deleted", name=suite.name)
    if not (definition and definition.target):
        raise InputError("suite.no_target" if definition else "suite.no_definition", name=suite.name)
    return definition


def build_suite_request(context: Context, suite: Suite, definition: SuiteDefinition) -> RunRequest:
    """Return the request that runs `definition`. Raises `InputError` if its target, checks and judge conflict."""
    request = RunRequest([*definition.checks, *suite.custom_checks], definition.judge, definition.target, suite.name)
    request = replace(request, named=suite.custom_checks, code_folders=definition.code_folders)
    return apply_defaults(context, replace(request, is_default_judge=definition.is_default_judge))


@operation(Permission.READ)
async def load_suite_version(context: Context, suite: Suite) -> datasets.DatasetVersion | None:
    version_id = suite.definition and suite.definition.version_id
    return await context.store.read(datasets.get_version, version_id) if version_id else None


async def create_suite_run(
    context: Context, suite: Suite, job_id: int | None = None, label: str | None = None
) -> StoredRun:
    if suite.is_monitor:
        return await sampling.create_traffic_run(context, await definitions.find_monitor(context, suite.name), job_id)
    definition = require_runnable_definition(suite)
    if not (version := await load_suite_version(context, suite)):
        raise InputError("suite.dataset_deleted", name=suite.name)
    if not await _can_use_dataset(context, suite, version):
        raise InputError("suite.dataset_unshared", name=suite.name, dataset=version.name)
    corpus = StoredCorpus(definition.corpus_id, definition.documents) if definition.corpus_id else ()
    request = replace(build_suite_request(context, suite, definition), label=label, follows_definition=True)
    return await prepare_run(context.on_behalf_of(suite.scope), request, version, corpus, job_id)


@operation(Permission.WRITE)
async def start_suite_run(context: Context, suite: Suite) -> int:
    """Store a run of the suite, and return its id once its paid calls are approved."""

    async def create_run() -> int:
        return (await create_suite_run(context, suite)).id

    run_id = await context.job.run_once("run", create_run)
    await approval.require_approval(context, [run_id])
    return run_id


async def _can_use_dataset(context: Context, suite: Suite, version: datasets.DatasetVersion) -> bool:
    """Return whether the suite may use the dataset, which another channel may have stopped sharing."""
    dataset_scope = Scope(suite.scope.workspace, version.scope.channel, suite.scope.creator)
    if await context.store.read(datasets.find_visible_version, suite.scope, version.id):
        return True
    return version.scope.is_operator or suite in await list_suites(context.on_behalf_of(dataset_scope))


@operation(Permission.READ)
async def plan_suite_edit(
    context: Context, edit: SuiteEdit, code_directories: Mapping[str, str] | None = None
) -> EditPlan:
    """Validate `edit` without storing it. Raises `FieldError`.

    `code_directories` authorises the code that `edit.checks` run, so only the operator may pass it.
    """
    if code_directories is not None and not context.actor.is_operator:
        raise InputError("error.operator_only")
    with attribute_errors("suite"):
        suite = original = await find_editable_suite(context, edit.suite)
    for field in ("target", "dataset", "checks", "judge"):
        if (value := getattr(edit, field)) is not None:
            with attribute_errors(field):
                suite = await redefine_suite(context, suite, field, value if field == "checks" else [value])
    if edit.checks and code_directories is not None and suite.definition:
        suite = replace(suite, definition=replace(suite.definition, code_folders=dict(code_directories)))
    if is_redefined := suite.definition != original.definition:
        with attribute_errors("checks"):
            validate_definition(context, suite)
    rule_changes = {}
    for field in ("floor", "must_pass", "pinned", "by"):
        if (text := getattr(edit, field)) is not None:
            with attribute_errors(field):
                rule_changes[field] = await _parse_rule_value(context, suite, edit.run, field, text)
    if edit.accept is not None:
        with attribute_errors("accept"):
            await _find_acceptable_run(context, edit.accept, original)
    return EditPlan(suite, is_redefined, rule_changes)


@operation(Permission.WRITE)
async def edit_suite(context: Context, edit: SuiteEdit, code_directories: Mapping[str, str] | None = None) -> Suite:
    """Store `edit` if `plan_suite_edit` accepts all of it, and return the updated suite."""
    suite, is_redefined, rule_changes = await plan_suite_edit(context, edit, code_directories)
    if edit.accept is not None:
        await accept_as_baseline(context, edit.accept)
    return await update_suite_rules(context, suite, rule_changes, suite.definition if is_redefined else None)


async def _parse_rule_value(context: Context, suite: Suite, run_id: int | None, name: str, text: str) -> object:
    summary = await (history.summarise_run(context, run_id) if run_id else load_latest_summary(context, suite))
    if name == "floor":
        return (text.strip() and parse_pass_rate(text)) or None
    if name == "by":
        return await resolve_column_name(context, summary.run, text) if text.strip() else None
    tokens = re.findall(r"[^\s,，、;#]+", text)
    if tokens and suite.is_monitor:
        raise InputError("monitor.no_fixed_cases", name=suite.name)
    if not all(token.isdecimal() and len(token) < 10 for token in tokens) or (name == "pinned" and tokens[1:]):
        raise InputError(f"suite.bad_{name}", text=text)
    numbers = list(dict.fromkeys(map(int, tokens)))
    if name == "pinned":
        return (await _find_regular_run(context, numbers[0], suite)).id if any(numbers) else None
    return [(await history.load_graded_row(context, summary, row)).row.case.id for row in numbers]


async def redefine_suite(context: Context, suite: Suite, field_name: str, values: Sequence[str]) -> Suite:
    """Return `suite` with one field of its definition changed, without storing it.

    `field_name` is target, dataset, judge or checks. Only checks takes several `values`. A blank target removes it.
    """
    require_suite_editor(context, suite)
    if suite.is_monitor:
        raise InputError("monitor.defined_in_settings", name=suite.name)
    if not (definition := suite.definition):
        raise InputError("suite.no_runs", name=suite.name)
    text = values[0].strip() if values else ""
    if field_name == "target" and text != (definition.target or ""):
        if text:
            targets.resolve_target_model(context, text)
        definition = replace(definition, target=text or None, documents=[], corpus_id=None)
    elif field_name == "dataset":
        version = await find_dataset(context.with_channel(context.actor.channel or suite.scope.channel), text)
        if not await _can_use_dataset(context, suite, version):
            raise InputError("error.dataset_gone")
        definition = replace(definition, version_id=version.id)
    elif field_name == "judge" and text != definition.judge:
        if text not in JUDGES:
            raise InputError("load.judge", judge=text, known=", ".join(JUDGES))
        definition = replace(definition, judge=text, is_default_judge=False)
    elif field_name == "checks":
        checks = deduplicate_specs(values or DEFAULT_EVALUATORS, context.settings.named_checks)
        definition = replace(definition, checks=checks)
    return replace(suite, definition=definition)


def validate_definition(context: Context, suite: Suite) -> None:
    """Raise `InputError` if the suite's target, checks and judge conflict."""
    if suite.definition:
        build_suite_request(context, suite, suite.definition)


def parse_pass_rate(text: str) -> float:
    """Parse text such as 0.8, 80 or 80% as a rate from 0 to 1."""
    match = re.fullmatch(r"\s*(\d+(?:[.,]\d+)?|\.\d+)\s*([%％]?)\s*", text)
    if not match or (number := float(match[1].replace(",", "."))) > 100:
        raise InputError("suite.not_a_rate", text=text)
    return number / 100 if match[2] or number > 1 else number


async def update_suite_rules(
    context: Context, suite: Suite, changes: Mapping[str, object], definition: SuiteDefinition | None = None
) -> Suite:
    """Store `changes` to the rules, and `definition` if there is one. The stored custom rules are preserved."""
    require_suite_editor(context, suite)

    def store_changes(db: Any) -> Suite:
        if definition:
            stored_rules = suites.get_suite(db, suite.id).custom_rules
            suites.save_definition(db, suite.id, replace(definition, own_rules=stored_rules))
        return suites.update_rules(db, suite.id, changes)

    return await context.store.write(store_changes)


@operation(Permission.READ)
async def list_must_pass_rows(context: Context, summary: RunReport, suite: Suite) -> list[int]:
    if not suite.rules.must_pass:
        return []
    case_results = await context.store.read(results.get_case_results, summary.run, summary.evaluator)
    return sorted(case_results[case].row for case in suite.rules.must_pass if case in case_results)


@operation(Permission.READ)
async def resolve_column_name(context: Context, run: StoredRun, name: str) -> str:
    keys = await context.store.read(datasets.list_metadata_keys, run.version.id)
    for key in sorted(keys, key=lambda key: key != name):
        if key.casefold() == name.strip().casefold():
            return key
    raise InputError("suite.no_column", name=name, known=", ".join(keys)) if keys else InputError("suite.no_columns")


@operation(Permission.WRITE)
async def accept_as_baseline(context: Context, run_id: int) -> bool:
    """Restart the baseline at `run_id`. Return False if it already starts there."""
    suite_id = (await _find_acceptable_run(context, run_id)).suite_id or 0
    return await write_with_event(context, Event("baseline_accepted", run_id), suites.accept_baseline, suite_id, run_id)


async def _find_acceptable_run(context: Context, run_id: int, suite: Suite | None = None) -> StoredRun:
    """Return the run if the actor may restart its suite's baseline there. With `suite`, it must be in that suite."""
    run = await _find_regular_run(context, run_id, suite)
    suite = await find_editable_suite(context, run.suite_id)
    if suite.is_other_target(run):
        raise InputError("suite.accept_other_target", run=run.id, name=suite.name, target=run.request.target)
    if run.id < suite.rules.baseline_from:
        raise InputError("suite.accepted_later", run=suite.rules.baseline_from)
    return run


async def _find_regular_run(context: Context, run_id: int, suite: Suite | None) -> StoredRun:
    run = await history.find_run(context, run_id)
    in_suite = run.suite_id == suite.id if suite else run.suite_id
    if not in_suite or run.kind != "evaluate" or run.request.trial or run.status is not RunStatus.FINISHED:
        raise InputError("suite.not_regular", run=run_id)
    return run
