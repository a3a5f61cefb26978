"""Find the passages that are relevant to a question or to another passage."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice, zip_longest

from evaluators.documents.passages import Passage
from evaluators.targets.search import CANDIDATE_COUNT, PassageIndex

# This much text, with a prompt, fits the 4,096 tokens that local servers allow by default.
MAX_CONTEXT_BYTES = 8000


class PassageRetriever:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages

    @cached_property
    def _index(self) -> PassageIndex:
        return PassageIndex(self.passages)

    @cached_property
    def _indexes_by_passage(self) -> dict[Passage, int]:
        return {passage: index for index, passage in enumerate(self.passages)}

    def search(self, text: str, count: int = CANDIDATE_COUNT) -> list[int]:
        return [self._indexes_by_passage[passage] for passage in self._index.search(text, count)]

    def find_similar_passage(self, index: int, used: Collection[int | None] = ()) -> int | None:
        """Return the index of the most similar other passage, preferring one not in `used`, or None."""
        text = self.passages[index].text
        adjacent = (other for other in (index + 1, index - 1) if 0 <= other < len(self.passages))
        candidates = [other for other in (*self.search(text), *adjacent) if self.passages[other].text != text]
        return min(candidates, key=lambda other: other in used, default=None)

    def select_context(self, question: str, passage_index: int) -> list[Passage]:
        """Return the passages most likely to answer `question`, up to `MAX_CONTEXT_BYTES`.

        A translated question shares no words with the documents, so passages similar to its own are included too.
        """
        rankings = self.search(question), self.search(self.passages[passage_index].text)
        matches = chain.from_iterable(zip_longest(*rankings))
        fallback = islice(range(len(self.passages)), CANDIDATE_COUNT)
        ranked = [index for index in dict.fromkeys([passage_index, *matches, *fallback]) if index is not None]
        cumulative_bytes = accumulate(len(self.passages[index].text.encode()) for index in ranked)
        fitting_count = sum(total <= MAX_CONTEXT_BYTES for total in cumulative_bytes)
        return [self.passages[index] for index in sorted(ranked[: max(fitting_count, 2)])]
