"""Grade one answer. It is stored as a run of one row."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import load_graded_row
from bot.operations.runs.options import RunOptions
from bot.operations.runs.preparation import apply_defaults
from bot.operations.runs.runner import execute_run, reopen_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Case, Chat, Message, Row
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.datasets.answers import as_answer, get_original_answer
from evaluators.datasets.cells import as_passages, as_references
from evaluators.datasets.ids import compute_case_id
from evaluators.errors import InputError
from evaluators.redaction import seal
from evaluators.scoring.base import grade_offline
from evaluators.scoring.checks import NamedChecks, load_checks, parse_checks, parse_evaluator_name
from evaluators.scoring.registry import get_evaluator_kind
from evaluators.text import replace_surrogates
from storage import runs
from storage.results import GradedRow

FIELDS: tuple[InputField, ...] = ("question", "reference", "context", "prediction", "prediction_b", "retrieved")


def get_required_fields(specs: Sequence[str], named: NamedChecks | None = None) -> list[InputField]:
    """Return the input fields that the checks in `specs` require. A spec may lack its options."""
    required_fields: set[InputField] = set()
    for spec in specs:
        try:
            (check,) = parse_checks([spec], named).values()
            required_fields.update(check.needs or get_evaluator_kind(check.kind).implementation.needs)
        except InputError:
            required_fields.update(get_evaluator_kind(parse_evaluator_name(spec)).implementation.needs)
    return [field for field in FIELDS if field in required_fields]


def build_row_from_fields(fields: Mapping[InputField, str], more_references: Sequence[str] = ()) -> Row:
    texts = {field: replace_surrogates(text) for field, text in fields.items()}
    reference_cell = [texts["reference"], *more_references] if more_references else texts.get("reference")
    references, whole_reference = as_references(reference_cell)
    question, context = texts.get("question"), texts.get("context")
    case = Case(compute_case_id(None, question, references, context), question, references, whole_reference, context)
    raw_predictions = texts.get("prediction"), texts.get("prediction_b")
    prediction, prediction_b = map(as_answer, raw_predictions)
    as_given = get_original_answer(raw_predictions, (prediction, prediction_b))
    return seal(Row(1, case, Answer(prediction, prediction_b, as_passages(texts.get("retrieved")), as_given=as_given)))


def attach_conversation(row: Row, messages: Sequence[Message]) -> Row:
    """Return `row` as the reply to the last user message in `messages`. An existing question is preserved."""
    question_index = max(index for index, message in enumerate(messages) if message.role == "user")
    question = row.case.question or messages[question_index].content
    earlier_messages, later_messages = tuple(messages[:question_index]), tuple(messages[question_index + 1 :])
    case = row.case._replace(id=compute_case_id(None, question), question=question, messages=earlier_messages)
    return Row(row.number, case, row.answer._replace(chat=Chat(after=later_messages) if later_messages else None))


@operation(Permission.WRITE)
async def grade_single_answer(
    context: Context,
    options: RunOptions,
    row: Row,
    is_private: bool = False,
    code_directories: Mapping[str, str] | None = None,
) -> tuple[RunReport, GradedRow]:
    """Grade `row`. A restarted job resumes its run. Only the CLI may pass `code_directories`."""
    request = options.to_request(kind="grade", private=is_private, code_folders=dict(code_directories or {}))
    default_check = "context_qa" if row.case.context and not row.case.references else "qa"
    request = apply_defaults(context, replace(request, evaluators=request.evaluators or [default_check]))
    await asyncio.to_thread(_require_gradable, row, load_checks(request.checks, context.settings.models, request.judge))
    run = await context.store.write(runs.create_run, context.scope, request, [row], job_id=context.job.id or None)
    if run.error:
        await reopen_run(context, run.id)
    summary = await execute_run(context, run.id)
    return summary, await load_graded_row(context, summary, row.number)


@operation(Permission.READ)
def find_field_errors(context: Context, options: RunOptions, row: Row) -> dict[InputField, Notice]:
    """Return validation errors by form field, without grading the answer."""
    request = apply_defaults(context, options.to_request())
    for name, evaluator in load_checks(request.checks, context.settings.models, request.judge).items():
        if need := evaluator.find_missing_input(row.case, row.answer):
            return {need: Notice("error.field_needed", evaluator=name, field=Notice(f"input.{need}"))}
        # Rules read a pattern, a schema or JSON from the reference before they look at the answer.
        if "reference" in evaluator.inputs and not evaluator.method.judge:
            try:
                grade_offline(evaluator, row.case, row.answer._replace(prediction=""))
            except InputError as error:
                return {"reference": error.notice}
    return {}


def _require_gradable(row: Row, evaluators: Mapping[str, Evaluator]) -> None:
    """Raise `InputError` if any of `evaluators` would leave `row` ungraded."""
    for name, evaluator in evaluators.items():
        if need := evaluator.find_missing_input(row.case, row.answer):
            raise InputError("error.field_needed", evaluator=name, field=Notice(f"input.{need}"))
        if not (evaluator.method.sends_requests or evaluator.runs_code):
            grade_offline(evaluator, row.case, row.answer)
