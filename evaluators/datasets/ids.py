"""Assign case ids that are stable when a file is reordered."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from evaluators.core.cases import Case, Row, compute_digest, serialize_for_digest
from evaluators.spool import SpooledList


def compute_case_id(
    explicit_id: str | None, question: str | None, references: Sequence[str] = (), context: str | None = None
) -> str:
    """Return `explicit_id`, or else a digest of `question`, or else a digest of `context` and `references`."""
    if explicit_id and explicit_id.strip():
        return explicit_id.strip()
    return compute_digest(question.strip()) if question else compute_digest(context or "", *references)


def replace_question(case: Case, question: str) -> Case:
    """Return `case` with another question. An id that was derived from the question follows it, except a turn's."""
    is_derived = not case.turn and case.id == compute_case_id(None, case.question)
    return case._replace(id=compute_case_id(None, question) if is_derived else case.id, question=question)


def deduplicate_ids(rows: SpooledList[Row]) -> SpooledList[Row]:
    """Suffix duplicate ids by content, then by occurrence, so that reordering a file changes no id."""
    # The hashes take a third of the memory that a set of all the ids would.
    hashes = sorted(hash(row.case.id) for row in rows)
    if not (duplicate_hashes := {first for first, second in pairwise(hashes) if first == second}):
        return rows
    id_counts = Counter(row.case.id for row in rows if hash(row.case.id) in duplicate_hashes)
    occurrences: Counter[str] = Counter()

    def add_suffix(row: Row) -> Row:
        suffixed_id = f"{row.case.id}-{compute_digest(*_get_distinguishing_texts(row.case))[:6]}"
        occurrences[suffixed_id] += 1
        suffix = f"-{occurrences[suffixed_id]}" if occurrences[suffixed_id] > 1 else ""
        return row._replace(case=row.case._replace(id=suffixed_id + suffix))

    return SpooledList(add_suffix(row) if id_counts[row.case.id] > 1 else row for row in rows)


def _get_distinguishing_texts(case: Case) -> list[str]:
    """Return the texts that distinguish cases with one question. Absent fields are omitted, since ids are stored."""
    optional = (
        case.assertions and case.assertions_text,
        case.messages and serialize_for_digest(case.messages),
        case.expected_tools and serialize_for_digest(case.expected_tools),
        case.turn and case.turn.earlier and f"{case.turn.conversation}\0{case.turn.number}",
    )
    return [*case.references, *(text for text in optional if isinstance(text, str) and text)]
