"""Convert a run's failed rows into cases of a dataset or a suite."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bot.operations.datasets import saving
from bot.operations.datasets.saving import NewCases, SaveResult
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.reviews import ReviewSubject, load_review_subject
from bot.operations.runs.history import iter_graded_pages
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.suites import custom_rules, suites
from evaluators.catalogue import Notice
from evaluators.core.cases import Case, Message, compute_digest, serialize_for_digest
from evaluators.core.conversations import get_message_history, is_chat_log, number_messages_by_turn
from evaluators.datasets.changes import get_question_key, merge_cases
from evaluators.datasets.ids import compute_case_id
from evaluators.errors import InputError
from evaluators.text import truncate_text
from storage import datasets
from storage.datasets import FAILED_CHECK, DatasetVersion
from storage.results import GradedRow
from storage.runs import StoredRun
from storage.scope import UNRESTRICTED_SCOPE
from storage.suites import CustomRule, Suite


class NewCaseRequest(NamedTuple):
    """Add a run's row to a suite. Exactly one of `reference` and `should_decline` is required."""

    run: int
    row: int
    check_index: int
    suite_id: int
    # Blank text keeps the row's question.
    question: str = ""
    reference: str = ""
    should_decline: bool = False
    # Whether to add the check at `check_index` to the suite.
    should_add_check: bool = False


class AddedCase(NamedTuple):
    suite: Suite
    # False if an existing case was updated.
    is_new: bool
    added_check: str | None
    # The other suites that use the new dataset version.
    other_suites: list[str | Notice]
    save_id: int | None


def list_failed_checks(graded: GradedRow) -> list[str]:
    """Return the checks that the row failed. A human review overrides the judge's verdict."""
    return [result.evaluator for result in graded.results if result.outcome == "failed"]


def find_failed_turn(graded: GradedRow, check_names: Sequence[str]) -> int | None:
    """Return the first turn of a logged conversation that failed one of `check_names`, or None for other rows.

    A grade without a turn refers to the last reply. Turn 0, the whole conversation, maps to the first turn.
    """
    if not is_chat_log(graded.row.answer):
        return None
    failed_turns = [result.grade.turn for result in graded.results if result.evaluator in check_names] or [None]
    turns = (_find_last_answered_turn(graded) if turn is None else turn for turn in failed_turns if turn != 0)
    return min(turns, default=1)


def _find_last_answered_turn(graded: GradedRow) -> int:
    messages = number_messages_by_turn(graded.row.case, graded.row.answer)
    answered_turns = (turn for turn, message in messages if message.role == "assistant" and message.content.strip())
    return max(answered_turns, default=messages[-1][0])


def _truncate_at_failure(graded: GradedRow, check_names: Sequence[str]) -> Case:
    """Return the row's case with the question that failed, and the messages before that question."""
    _, case, answer = graded.row
    case = case._replace(messages=get_message_history(case, answer), turn=None)
    turn = find_failed_turn(graded, check_names)
    question_indexes = [index for index, message in enumerate(case.messages) if message.role == "user"]
    if turn is None or turn > len(question_indexes) or not case.messages[question_indexes[turn - 1]].content.strip():
        return case
    question, history = case.messages[question_indexes[turn - 1]].content, case.messages[: question_indexes[turn - 1]]
    if turn != _find_last_answered_turn(graded):
        # The row's expectations, such as its reference, apply to a later reply.
        case = Case(case.id, context=case.context, metadata=case.metadata, json_columns=case.json_columns)
    return case._replace(id=_compute_case_id(question, history), question=question, messages=history)


def _compute_case_id(question: str, history: Sequence[Message]) -> str:
    return compute_case_id(compute_digest(question, serialize_for_digest(history)) if history else None, question)


def build_failure_case(
    run: StoredRun, graded: GradedRow, check_names: Sequence[str], question: str | None = None
) -> Case:
    """Return the row as a self-contained case, with its history and `check_names` in its metadata.

    For traffic, drop the attributes, which can identify a customer, and the system prompt, since a target has its own.
    """
    case, failure_metadata = _truncate_at_failure(graded, check_names), {FAILED_CHECK: ", ".join(check_names)}
    if not run.is_traffic:
        return case._replace(metadata={**case.metadata, **failure_metadata})
    history = tuple(message for message in case.messages if message.role not in ("system", "developer"))
    question = question or case.question
    new_id = _compute_case_id(question, history) if question else case.id
    metadata = {"origin": f"traffic of {run.suite}", **failure_metadata}
    return case._replace(id=new_id, question=question, messages=history, metadata=metadata, json_columns=())


@operation(Permission.WRITE)
async def add_failure_cases(
    context: Context, summary: RunReport, name: str, checks: list[str]
) -> tuple[SaveResult, list[Case]]:
    """Add the rows that failed one of `checks` (any check if empty) to the dataset `name`. Existing cases are kept."""
    for check in checks:
        if check not in summary.tallies:
            raise InputError("monitor.case.unknown_check", name=check, known=", ".join(summary.tallies))
    cases: dict[str, Case] = {}
    async for page in iter_graded_pages(context, summary):
        for graded in page:
            if failed_names := [check for check in list_failed_checks(graded) if check in checks or not checks]:
                case = build_failure_case(summary.run, graded, failed_names)
                cases.setdefault(case.id, case)
    if not cases:
        raise InputError("monitor.case.no_failures", run=summary.run.id)
    return await saving.save_cases(context, name, NewCases(cases.values), "add"), list(cases.values())


@operation(Permission.READ)
async def list_extendable_suites(context: Context) -> list[tuple[Suite, DatasetVersion]]:
    """Return the channel's suites whose dataset it may edit. Those with a target are first, as they ask new cases."""
    extendable = []
    for suite in await suites.list_suites(context):
        version = suite.scope.channel == context.actor.channel and await suites.load_suite_version(context, suite)
        if version and version.name and version.scope.channel in (context.actor.channel, ""):
            extendable.append((suite, version))
    return sorted(extendable, key=lambda entry: not suites.can_run_suite(entry[0]))


@operation(Permission.READ)
async def validate_new_case(context: Context, request: NewCaseRequest) -> tuple[ReviewSubject, Suite, DatasetVersion]:
    """Return the row, the suite and its dataset version. Raises `FieldError` for reference, suite or check."""
    with suites.attribute_errors("reference"):
        if bool(request.reference) == request.should_decline:
            raise InputError("monitor.case.answer_needed")
    with suites.attribute_errors("suite"):
        subject = await load_review_subject(context, request.run, request.row, request.check_index)
        matches = [entry for entry in await list_extendable_suites(context) if entry[0].id == request.suite_id]
        if not matches:
            raise InputError("suite.gone")
    if request.should_add_check:
        with suites.attribute_errors("check"):
            await _plan_check_addition(context, matches[0][0], subject)
    return subject, *matches[0]


@operation(Permission.WRITE)
async def add_case_to_suite(context: Context, request: NewCaseRequest) -> AddedCase:
    subject, suite, version = await validate_new_case(context, request)
    case = build_failure_case(subject.summary.run, subject.graded, list_failed_checks(subject.graded), request.question)
    references = (request.reference,) if request.reference else ()
    saved = await _save_case(context, version, case._replace(references=references, should_decline=not references))
    # The save changed the suite's dataset version.
    suite = await suites.find_suite(context, suite.id)
    change = await _plan_check_addition(context, suite, subject) if request.should_add_check else None
    if isinstance(change, CustomRule):
        await custom_rules.save_rule(context, suite, change)
    elif change:
        await suites.update_suite_rules(context, change, {}, change.definition)
    is_new = any(effect.changes.added for effect in saved.effects if suite.name in effect.suites)
    others = [name for effect in saved.effects if effect.changes for name in effect.suites if name != suite.name]
    return AddedCase(suite, is_new, subject.result.evaluator if change else None, others, saved.save_id)


async def _plan_check_addition(context: Context, suite: Suite, subject: ReviewSubject) -> Suite | CustomRule | None:
    """Return the updated suite or the rule to store so that `suite` has the subject's check, or None if it has it."""
    run = subject.summary.run
    check = run.request.checks[subject.result.evaluator]
    if not suite.definition or suites.build_suite_request(context, suite, suite.definition).find_check_name(check):
        return None
    source_suite = await suites.find_suite(context, run.suite_id)
    if rule := next((rule for rule in source_suite.custom_rules if rule.name == check.name), None):
        if errors := custom_rules.find_rule_errors(context, suite, rule, None):
            raise InputError(next(iter(errors.values())))
        return rule
    updated_suite = await suites.redefine_suite(context, suite, "checks", [*suite.definition.checks, check.spec])
    suites.validate_definition(context, updated_suite)
    return updated_suite


async def _save_case(context: Context, version: DatasetVersion, case: Case) -> SaveResult:
    """Add `case` to the dataset. Raises `InputError` instead of overwriting a user-written case's expectation."""
    key = get_question_key(case)
    matches = await context.store.read(
        lambda db: [stored for stored in datasets.iter_cases(db, version.id) if get_question_key(stored) == key]
    )
    for existing_case, merged_case in zip(matches, merge_cases(matches, [case], should_update=True), strict=False):
        if merged_case == existing_case or FAILED_CHECK in existing_case.metadata:
            continue
        if existing_case.should_decline:
            raise InputError("monitor.case.exists_to_decline", name=version.name)
        if existing_case.references:
            reference = truncate_text(existing_case.reference or "", 300)
            raise InputError("monitor.case.exists", name=version.name, reference=reference)
    scope = replace(context.scope, channel=version.scope.channel) if version.scope.channel else UNRESTRICTED_SCOPE
    return await saving.save_cases(context.on_behalf_of(scope), version.name or "", NewCases(lambda: [case]), "merge")
