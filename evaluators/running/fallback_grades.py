"""Fallback grades for rows that an evaluator cannot grade."""

import logging
import traceback

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.errors import InputError, ModelError
from evaluators.redaction import redact

log = logging.getLogger(__name__)


def grade_missing_input(evaluator: Evaluator, case: Case, answer: Answer) -> Grade | None:
    """Return the grade of a row that lacks an input of `evaluator`, or None if it lacks none.

    A case with `should_decline`, assertions or expected tools omits its reference on purpose, so it is not applicable.
    Otherwise a missing input is an error in the file, and the row is ungraded.
    """
    missing_field = evaluator.find_missing_input(case, answer)
    if case.should_decline and missing_field in ("reference", "context"):
        return Grade.not_applicable(translate("result.declines", field=translate(f"input.{missing_field}")))
    if missing_field == "reference" and (case.assertions or case.expected_tools is not None):
        return Grade.not_applicable(translate("result.expects_otherwise", field=translate("input.reference")))
    if missing_field == "expected_tools":
        return Grade.not_applicable(translate("result.lacks", field=translate("input.expected_tools")))
    if answer.error:
        return Grade.ungraded(translate("result.target_error", cause=answer.error))
    if missing_field == "tool_calls":
        return Grade.ungraded(translate("result.calls_unknown"))
    if missing_field:
        return Grade.ungraded(translate("result.lacks", field=translate(f"input.{missing_field}")))
    if not (answer.tool_calls and answer.has_only_tool_calls):
        return None
    if "prediction" in evaluator.inputs and not evaluator.grades_tool_calls:
        reason = translate("result.only_calls", calls=", ".join(call.name for call in answer.tool_calls[:10]))
        return Grade.not_applicable(reason) if case.expected_tools else Grade.ungraded(reason)
    return None


def grade_exception(error: Exception) -> Grade:
    """Return an ungraded result, so that `error` affects only this row."""
    if isinstance(error, InputError | ModelError):
        return Grade.ungraded(str(error))
    log.error("A row could not be graded\n%s", redact("".join(traceback.format_exception(error))))
    return Grade.ungraded(translate("result.unexpected", kind=type(error).__name__))
