"""Give an evaluator a row's real text, and keep that text out of the grade."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from evaluators.catalogue import translate
from evaluators.core.cases import NO_METADATA, Answer, Case, Row
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.redaction import find_references, may_contain_reference, redact, unseal, use_column_secrets
from evaluators.running.fallback_grades import grade_missing_input


class UnsealedRow(NamedTuple):
    case: Case
    answer: Answer
    # Whether the text that the evaluator reads has a secret.
    has_secret: bool = False
    # The row's grade, if it cannot be graded.
    fixed_grade: Grade | None = None

    def redact_grade(self, grade: Grade, is_by_model: bool = False) -> Grade:
        """Redact `grade`. A rule or a function may quote a fragment of a secret, so its reason is withheld."""
        if self.has_secret and not is_by_model and not self.fixed_grade and grade.applies:
            code = "result.secret" if grade.passed is not None else "secrets.no_cause"
            grade = grade._replace(reasoning=translate(code))
        return redact(grade)


def find_sealed_rows(rows: Sequence[Row]) -> set[int]:
    """Return the numbers of the rows that have a reference outside their metadata."""
    if not may_contain_reference(rows):
        return set()
    return {row.number for row in rows if may_contain_reference((row.case._replace(metadata=NO_METADATA), row.answer))}


@contextmanager
def unseal_row(row: Row, evaluator: Evaluator) -> Iterator[UnsealedRow]:
    """Yield the row's real text. Call `redact_grade` inside the block, where the row's own credentials are known."""
    _, case, answer = row
    fixed_grade = grade_missing_input(evaluator, case, answer)
    if not may_contain_reference(row):
        yield UnsealedRow(case, answer, fixed_grade=fixed_grade)
        return
    # Only a user's function reads metadata, and no evaluator reads `as_given`.
    is_function = evaluator.runs_code or evaluator.method.work == "function"
    inputs = case if is_function else case._replace(metadata=NO_METADATA), answer._replace(as_given=None)
    if not fixed_grade and (unresolved := find_references(unseal(inputs))):
        fixed_grade = Grade.ungraded(translate("secrets.unavailable", name=unresolved[0][0]))
    with use_column_secrets(find_references(row)):
        yield UnsealedRow(unseal(case), unseal(answer), bool(find_references(inputs)), fixed_grade)
