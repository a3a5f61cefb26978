"""Find the sections of the documents that have no question."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from evaluators.core.cases import Case
from evaluators.documents.passages import Passage
from evaluators.generation.cases import get_case_contexts
from evaluators.generation.pairs import Pair


class Coverage(NamedTuple):
    """A section is one source: the text under a heading, a table's row or a PDF's page."""

    section_count: int
    # The indexes of the passages of each section that has no question, by its source.
    gaps: dict[str, list[int]]


def compute_coverage(
    passages: Sequence[Passage], pairs: Iterable[Pair], saved_cases: Collection[Case] = ()
) -> Coverage:
    """Return the sections that neither `pairs` nor `saved_cases` cover. An unanswerable question covers none."""
    contexts = {context for case in saved_cases for context in get_case_contexts(case)}
    answerable_pairs = (pair for pair in pairs if pair.kind != "unanswerable")
    covered = {passages[index].source for pair in answerable_pairs for index in pair.passage_indexes}
    covered |= {passage.source for passage in passages if passage.text in contexts}
    gaps: dict[str, list[int]] = {}
    for index, passage in enumerate(passages):
        if passage.source not in covered:
            gaps.setdefault(passage.source, []).append(index)
    return Coverage(len(covered) + len(gaps), gaps)
