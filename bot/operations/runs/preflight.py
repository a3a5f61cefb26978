"""Notes and warnings computed before a run sends its first request."""

import re
from collections.abc import Iterable, Iterator, Mapping

from bot.operations.runs.targets import resolve_target_model
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.assertions import flatten_assertions
from evaluators.core.cases import Row
from evaluators.core.evaluator import Evaluator
from evaluators.datasets.columns import format_names
from evaluators.scoring.assertions import RowAssertions, restrict_assertion_types
from evaluators.scoring.structured import JsonSchemaValidation
from evaluators.scoring.tool_calls import ToolCalls
from storage.run_requests import RunRequest
lazy from evaluators.targets.fields import BUILTIN_FIELDS, find_placeholders


def build_check_notes(
    context: Context, request: RunRequest, evaluators: Mapping[str, Evaluator], rows: Iterable[Row]
) -> list[Notice]:
    """Return notes on case expectations that no check evaluates, and on a judge that grades its own output."""
    has_assertions = has_tools = False
    for _, case, _ in rows:
        has_assertions |= bool(case.assertions)
        has_tools |= case.expected_tools is not None
    if checks_assertions := any(isinstance(evaluator, RowAssertions) for evaluator in evaluators.values()):
        types = {assertion.type for row in rows for assertion in flatten_assertions(row.case.assertions)}
        evaluators = restrict_assertion_types(evaluators, types)
    notes, judge, checks = [], context.settings.models.judge_model, evaluators.values()
    if any(check.method.sends_requests and check.method.judge == judge for check in checks):
        target_config = resolve_target_model(context, request.target) if request.target else None
        has_generated_cases = any(row.case.metadata.get("origin") == f"written by {judge}" for row in rows)
        if has_generated_cases or (target_config and target_config.writer == judge):
            notes.append(Notice("run.own_work", judge=judge))
    # Passing rows are not displayed, so an unvalidated `format` keyword would go unnoticed.
    ignores_formats = any(isinstance(check, JsonSchemaValidation) and not check.formats for check in checks)
    if ignores_formats and any(re.search(r'"format"\s*:\s*"', row.case.reference or "") for row in rows):
        notes.append(Notice("run.formats_unchecked"))
    if has_assertions and not checks_assertions:
        notes.append(Notice("run.assertions_unchecked"))
    if has_tools and not any(isinstance(check, ToolCalls) for check in checks):
        notes.append(Notice("run.tools_unchecked"))
    return notes


def iter_target_warnings(context: Context, name: str | None, rows: Iterable[Row]) -> Iterator[Notice]:
    """Yield warnings for unknown placeholders, and for conversation history that the target will not receive."""
    settings = context.settings.targets.get(name or "")
    if not name or (settings and settings.kind in ("model", "command")):
        return
    columns: set[str] = set()
    has_messages = has_turns = False
    for _, case, _ in rows:
        columns.update(case.metadata)
        has_messages |= bool(case.messages)
        has_turns |= bool(case.turn and case.turn.number > 1)
    if not settings or settings.kind != "http":
        yield from [Notice("run.docs_lack_history")] if has_messages or has_turns else []
        return
    placeholders = find_placeholders(settings)
    if unknown_names := [f"{{{field}}}" for field in placeholders if field not in (*BUILTIN_FIELDS, *columns)]:
        known_names = format_names([*BUILTIN_FIELDS, *sorted(columns.difference(BUILTIN_FIELDS))])
        yield Notice("run.unknown_placeholders", name=name, names=unknown_names, known=known_names)
    if has_messages and "messages" not in placeholders:
        yield Notice("run.messages_not_sent", name=name)
    if has_turns and not {"messages", "session"} & set(placeholders):
        yield Notice("run.turns_not_linked", name=name)
