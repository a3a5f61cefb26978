"""Adopt an experiment's variant as a suite's target."""

from dataclasses import replace
from typing import NamedTuple

from bot.operations.runs.history import find_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.suites import suites
from storage.runs import StoredRun
from storage.suites import Suite


class TargetChange(NamedTuple):
    suite: str
    before: str | None
    after: str | None


@operation(Permission.READ)
async def find_adopting_suite(context: Context, run: StoredRun) -> Suite | None:
    """Return the run's suite, or else the only suite that uses its dataset. The suite must have a definition."""
    defined_suites = [suite for suite in await suites.list_suites(context) if suite.definition]
    if run.suite_id:
        return next((suite for suite in defined_suites if suite.id == run.suite_id), None)
    matching_suites = []
    for suite in defined_suites:
        version = await suites.load_suite_version(context, suite)
        if version and version.dataset_id == run.version.dataset_id:
            matching_suites.append(suite)
    return matching_suites[0] if len(matching_suites) == 1 else None


@operation(Permission.WRITE)
async def adopt_variant(context: Context, suite_id: int, run_id: int) -> TargetChange | None:
    """Set the suite's target and documents to those of the run. Return None if it already has that target."""
    suite = await suites.find_suite(context, suite_id)
    run = await find_run(context, run_id)
    change = TargetChange(suite.name, suite.definition.target if suite.definition else None, run.request.target)
    if change.before == change.after:
        return None
    updated_suite = await suites.redefine_suite(context, suite, "target", [run.request.target or ""])
    if updated_suite.definition and run.source.documents:
        definition = replace(updated_suite.definition, documents=run.source.documents, corpus_id=run.corpus_id)
        updated_suite = replace(updated_suite, definition=definition)
    suites.validate_definition(context, updated_suite)
    await suites.update_suite_rules(context, updated_suite, {}, updated_suite.definition)
    return change
