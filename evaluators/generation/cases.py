"""Convert pairs to cases whose metadata records their passages, and read that metadata."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from evaluators.core.cases import Case, Turn, compute_digest
from evaluators.datasets.ids import compute_case_id
from evaluators.documents.passages import Passage
from evaluators.generation.pairs import Pair
from evaluators.generation.retriever import PassageRetriever
from evaluators.text import PASSAGE_SEPARATOR, normalize_for_comparison

# An unanswerable case records this many of the passages that best match its question.
NEAREST_PASSAGE_COUNT = 3
# Replaces the checksum of a case that is known to have been edited.
EDITED_CHECKSUM = "edited"

_DUPLICATE_SUFFIX = re.compile(r" \(\d+\)(?=\.\w+$)")
_FILE_NAME = re.compile(r".*?\.\w{2,8}(?=, |$)")


def get_source_file(source: str) -> str:
    """Return the file name in `source`, without a browser's duplicate suffix: "faq (1).md" gives "faq.md"."""
    return _DUPLICATE_SUFFIX.sub("", match[0] if (match := _FILE_NAME.match(source)) else source)


def get_source_location(source: str) -> str:
    return source[match.end() :].removeprefix(", ") if (match := _FILE_NAME.match(source)) else ""


def group_by_file(passages: Iterable[Passage]) -> dict[str, list[Passage]]:
    passages_by_file: dict[str, list[Passage]] = {}
    for passage in passages:
        passages_by_file.setdefault(get_source_file(passage.source), []).append(passage)
    return passages_by_file


def get_case_sources(case: Case) -> list[str]:
    """Return the sources of a generated case's passages, or [] for any other case."""
    is_generated = case.metadata.get("origin", "").startswith(("extracted", "written by"))
    return case.metadata.get("source", "").splitlines() if is_generated else []


def get_case_contexts(case: Case) -> list[str]:
    return case.context.split(PASSAGE_SEPARATOR) if case.context else []


def get_case_quotes(case: Case) -> list[str]:
    return case.metadata.get("quote", "").split(PASSAGE_SEPARATOR)


def compute_case_checksum(case: Case) -> str:
    """Return a digest of the editable fields. A generated case stores it, so that an edit can be detected."""
    # A spreadsheet may change the spacing of a long cell.
    context = normalize_for_comparison(case.context or "")
    fields = (case.question or "", *case.references, str(case.should_decline), context, case.assertions_text)
    return compute_digest(*fields)


def is_case_edited(case: Case) -> bool:
    """Return whether `case` has, or may have, been edited since it was generated."""
    return case.metadata.get("checksum") != compute_case_checksum(case)


def add_case_checksum(case: Case, is_edited: bool) -> Case:
    checksum = EDITED_CHECKSUM if is_edited else compute_case_checksum(case)
    return case._replace(metadata={**case.metadata, "checksum": checksum})


class CaseBuilder:
    """Builds cases from pairs about `passages`. `writer` is None for pairs that were extracted by rule."""

    def __init__(self, passages: Sequence[Passage], writer: str | None) -> None:
        self._passages = passages
        self._origin = f"written by {writer}" if writer else "extracted"

    def build_cases(self, pair: Pair, is_edited: bool = False) -> list[Case]:
        """Return the pair's case, or a conversation's two."""
        passages = [self._passages[index] for index in pair.passage_indexes]
        source = "\n".join(passage.source for passage in passages)
        metadata = {"kind": pair.kind, "source": source, "origin": self._origin}
        case = Case(compute_case_id(None, pair.question), pair.question, (pair.reference,))
        if pair.kind == "unanswerable":
            # With a context, the case would count as a miss for retrieval.
            nearest = self.find_nearest_passages(pair.question, passages[0].source)
            digests = (compute_digest(passage.text) for passage in (passages[0], *nearest))
            metadata["passages"] = " ".join(dict.fromkeys(digests))
            cases = [case._replace(references=(), should_decline=True, metadata=metadata)]
        else:
            quote = PASSAGE_SEPARATOR.join([pair.quote, pair.second_quote][: len(passages)])
            context = PASSAGE_SEPARATOR.join(passage.text for passage in passages)
            cases = [case._replace(context=context, metadata=metadata | {"quote": quote})]
        if pair.kind == "conversation":
            first = cases[0]._replace(turn=Turn(case.id))
            second = first._replace(id=f"{case.id}-2", question=pair.follow_up, references=(pair.follow_up_reference,))
            cases = [first, second._replace(metadata=metadata | {"quote": pair.second_quote})]
        return [add_case_checksum(turn, is_edited) for turn in cases]

    def find_nearest_passages(self, question: str, source: str) -> list[Passage]:
        """Return the passages in the file of `source` that best match `question`."""
        if not (retriever := self._retrievers_by_file.get(get_source_file(source))):
            return []
        return [retriever.passages[index] for index in retriever.search(question, NEAREST_PASSAGE_COUNT)]

    @cached_property
    def _retrievers_by_file(self) -> dict[str, PassageRetriever]:
        return {name: PassageRetriever(passages) for name, passages in group_by_file(self._passages).items()}


def get_passage_digests(case: Case) -> list[str]:
    """Return the digests of a case's passages. An unanswerable case's own comes first, and then the nearest."""
    return list(map(compute_digest, get_case_contexts(case))) or case.metadata.get("passages", "").split()
