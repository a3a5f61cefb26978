"""Trial, save and remove a suite's custom rules."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from bot.operations.reports.run_report import RunReport
from bot.operations.runs import approval, preparation, runner
from bot.operations.runs.history import find_run, iter_graded_pages, list_rows_with_outcome
from bot.operations.runtime.access import Permission, operation, require_suite_editor
from bot.operations.runtime.context import Context
from bot.operations.runtime.spending import SpendingDeclined
from bot.operations.suites.suites import find_editable_suite, load_latest_summary
from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.errors import InputError
from evaluators.scoring.checks import load_checks, parse_checks
from evaluators.scoring.defaults import DEFAULT_EVALUATORS
from evaluators.scoring.registry import get_all_kinds
from evaluators.spool import SpooledList
from evaluators.text import is_blank_or_punctuation
from storage import suites
from storage.results import GradedRow
from storage.run_requests import RunRequest
from storage.runs import RunSource, RunStatus, StoredRun, create_run
from storage.suites import CustomRule, Suite

MAX_RULES = 20
MAX_RULE_NAME_LENGTH = 40
MAX_RULE_TEXT_LENGTH = 1000
MAX_FAILURES_SHOWN = 5
# Check names with a built-in meaning: in gates, and for a row's assertions.
_RESERVED_NAMES = ("all", "assertions")


class RuleConflict(Exception):
    """Saving would overwrite another user's edit of the rule."""

    def __init__(self, stored_rule: CustomRule) -> None:
        super().__init__(stored_rule.name)
        self.stored_rule = stored_rule


class RuleTrial(NamedTuple):
    suite: Suite
    source_run_id: int
    summary: RunReport
    failures: list[GradedRow]
    # The first ungraded row, whose reasoning has the error.
    ungraded: list[GradedRow]


@operation(Permission.READ)
def find_rule_errors(
    context: Context, suite: Suite, rule: CustomRule, replaced_version: str | None
) -> dict[str, Notice]:
    """Return validation errors by form field. `replaced_version` is the version of the rule being edited."""
    errors = _find_standalone_errors(context, suite, rule)
    replaced_name = _parse_rule_name(replaced_version)
    other_names = [other.name.casefold() for other in suite.custom_rules if other.name != replaced_name]
    if rule.name.casefold() in other_names:
        errors["name"] = Notice("rule.name_in_use", name=rule.name)
    elif len(other_names) >= MAX_RULES:
        errors["name"] = Notice("rule.too_many", limit=MAX_RULES)
    return errors


def _find_standalone_errors(context: Context, suite: Suite, rule: CustomRule) -> dict[str, Notice]:
    errors, name = {}, rule.name.casefold()
    named_checks = context.settings.named_checks
    defined_checks = parse_checks(suite.definition.checks if suite.definition else [], named_checks).values()
    if not re.fullmatch(rf"\w[\w.-]{{0,{MAX_RULE_NAME_LENGTH - 1}}}", rule.name):
        errors["name"] = Notice("rule.bad_name", limit=MAX_RULE_NAME_LENGTH)
    elif name in (*get_all_kinds(), *_RESERVED_NAMES):
        errors["name"] = Notice("rule.name_of_evaluator", name=rule.name)
    elif name in map(str.casefold, [*named_checks, *(check.name for check in defined_checks if check.is_known)]):
        errors["name"] = Notice("rule.name_of_check", name=rule.name)
    if not rule.text.strip() or (rule.kind == "rubric" and is_blank_or_punctuation(rule.text)):
        errors["text"] = Notice("rule.blank")
    if rule.kind == "rubric" and (cause := _find_rubric_error(context, suite)):
        errors["kind"] = cause
    if not errors:
        try:
            checks = parse_checks([rule.name], {rule.name: rule.check_settings})
            load_checks(checks, context.settings.models, _get_judge(suite))
        except InputError as error:
            errors["text"] = error.notice
    return errors


def _find_rubric_error(context: Context, suite: Suite) -> Notice | None:
    if not context.settings.models.is_available:
        return Notice("rule.needs_model")
    judge = _get_judge(suite)
    return Notice("rule.needs_model_judge", suite=suite.name, judge=judge) if judge in ("builtin", "local") else None


@operation(Permission.READ)
def build_blank_rule(context: Context, suite: Suite) -> CustomRule:
    """Return a new form's initial rule: a rubric if the suite supports one."""
    return CustomRule("", "must_not_contain" if _find_rubric_error(context, suite) else "rubric", "")


@operation(Permission.WRITE)
async def try_rule(context: Context, suite_key: str | int, rule: CustomRule) -> RuleTrial:
    """Grade the answers of the suite's last run with `rule` only. The checkpoint `runs` has that run and the trial."""
    suite, state = await find_editable_suite(context, suite_key), context.job.state
    source_id, trial_id = await context.job.run_once("runs", partial(_create_trial, context, suite, rule))
    # The request is cleared, since the job runs again if the user saves or edits a declined rule.
    if state.request:
        await (runner.reopen_run if state.request == "resume" else runner.cancel_run)(context, trial_id)
        state.request = None
        await context.job.save()
    if not state.approved and (await find_run(context, trial_id)).status is RunStatus.CANCELLED:
        raise SpendingDeclined(Notice("run.declined"))
    await approval.require_approval(context, [trial_id])
    summary = await runner.execute_run(context, trial_id)
    failures = await list_rows_with_outcome(context, summary, "failed", MAX_FAILURES_SHOWN)
    return RuleTrial(suite, source_id, summary, failures, await list_rows_with_outcome(context, summary, "ungraded", 1))


async def _create_trial(context: Context, suite: Suite, rule: CustomRule) -> list[int]:
    """The trial has no suite, so it affects no baseline or report. It is deleted with the run that it copies."""
    latest = await load_latest_summary(context, suite)
    rows: SpooledList[Row] = SpooledList()
    async for page in iter_graded_pages(context, latest):
        rows.extend([graded.row for graded in page])
    request = RunRequest([rule.name], _get_judge(suite), trial=True, named={rule.name: rule.check_settings})
    request, run = preparation.apply_defaults(context, request), latest.run
    source = RunSource(Notice("rule.run", name=rule.name, run=run.id))
    trial = await context.store.write(create_run, context.scope, request, rows, run.version, source, copied_from=run.id)
    return [run.id, trial.id]


def get_trial_rule(trial: StoredRun) -> CustomRule:
    ((name, table),) = trial.request.named.items()
    return CustomRule.from_check_settings(name, table)


def find_rule(suite: Suite, version: str) -> CustomRule:
    """Return the current version of the rule that `version` identifies."""
    for rule in suite.custom_rules:
        if rule.name == _parse_rule_name(version):
            return rule
    raise InputError("rule.gone", name=_parse_rule_name(version), suite=suite.name)


@operation(Permission.WRITE)
async def save_rule(context: Context, suite: Suite, rule: CustomRule, replaced_version: str | None = None) -> None:
    """Store `rule` in place of `replaced_version`. Raises `RuleConflict` if that would overwrite another edit."""
    require_suite_editor(context, suite)
    if errors := _find_standalone_errors(context, suite, rule):
        raise InputError(Notice.join(errors.values()))

    def store_rule(db: Any) -> None:
        current_suite = suites.get_suite(db, suite.id)
        affected_rules = []
        for existing in current_suite.custom_rules:
            if existing.name.lower() == rule.name.lower() or existing.name == _parse_rule_name(replaced_version):
                if existing != rule and existing.version != replaced_version:
                    raise RuleConflict(existing)
                affected_rules.append(existing)
        if not affected_rules and len(current_suite.custom_rules) >= MAX_RULES:
            raise InputError("rule.too_many", limit=MAX_RULES)
        _replace_rules(db, current_suite, affected_rules, rule)

    await context.store.write(store_rule)


@operation(Permission.WRITE)
async def remove_rule(context: Context, suite: Suite, version: str) -> CustomRule:
    """Remove the rule and return it. Raises `InputError` if it was deleted or edited since `version`."""
    require_suite_editor(context, suite)

    def delete_rule(db: Any) -> CustomRule:
        current_suite = suites.get_suite(db, suite.id)
        if (rule := find_rule(current_suite, version)).version != version:
            raise InputError("rule.changed", name=rule.name)
        _replace_rules(db, current_suite, [rule], None)
        return rule

    return await context.store.write(delete_rule)


def _replace_rules(db: Any, suite: Suite, old_rules: list[CustomRule], new_rule: CustomRule | None) -> None:
    """Replace `old_rules` with `new_rule`. Their examples carry over only if the kind and text are unchanged."""
    if not (definition := suite.definition):
        raise InputError("suite.no_runs", name=suite.name)
    rules = [new_rule if rule in old_rules else rule for rule in suite.custom_rules] + [new_rule]
    new_names = {rule.name: new_rule.name if new_rule else None for rule in old_rules}
    checks = [name for spec in definition.checks if (name := new_names.get(spec, spec))] or list(DEFAULT_EVALUATORS)
    unique_rules = list(dict.fromkeys(filter(None, rules)))
    suites.save_definition(db, suite.id, replace(definition, checks=checks, own_rules=unique_rules))
    examples = dict(suite.rules.examples)
    for rule in old_rules:
        rule_examples = examples.pop(rule.name, None)
        if rule_examples and new_rule and (new_rule.kind, new_rule.text) == (rule.kind, rule.text):
            examples[new_rule.name] = rule_examples
    suites.update_rules(db, suite.id, {"examples": examples})


def _get_judge(suite: Suite) -> str | None:
    return suite.definition.judge if suite.definition else None


def _parse_rule_name(version: str | None) -> str:
    return (version or "").partition(":")[0]
