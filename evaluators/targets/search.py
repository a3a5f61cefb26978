"""Hybrid BM25 and embedding search over passages."""

import re
import unicodedata
from collections.abc import Sequence

import bm25s
import numpy as np

from evaluators.documents.passages import Passage
from evaluators.text import normalize_for_comparison

CANDIDATE_COUNT = 50
# The usual constant of reciprocal rank fusion.
RRF_K = 60

_CJK = "ぁ-ヿ一-鿿가-힣"
_TOKEN = re.compile(rf"[{_CJK}]+|[^\W_{_CJK}]+")
_CJK_START = re.compile(f"[{_CJK}]")


def tokenize_for_search(text: str) -> list[str]:
    """Split text into search tokens: words, and for Chinese, Japanese and Korean, characters and their bigrams."""
    search_tokens = []
    for run in _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()):
        if _CJK_START.match(run):
            search_tokens += [*run, *(run[offset : offset + 2] for offset in range(len(run) - 1))]
        else:
            search_tokens.append(run.removesuffix("s") if len(run) > 3 else run)
    return search_tokens


def mentions_title(question: str, title: str | None) -> bool:
    """Return whether `question` contains `title`, other than inside a longer word or number."""
    if not title or normalize_for_comparison(title) not in normalize_for_comparison(question):
        return False
    return set(tokenize_for_search(title)) <= set(tokenize_for_search(question))


class PassageIndex:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages
        self.vectors: np.ndarray | None = None
        self._bm25 = bm25s.BM25()
        # A title counts three times, so that it outweighs a long description that mentions another's.
        corpus = (tokenize_for_search(entry.text) + tokenize_for_search(entry.title or "") * 2 for entry in passages)
        self._bm25.index([tokens or [""] for tokens in corpus], show_progress=False)

    def add_vectors(self, vectors: Sequence[Sequence[float]]) -> None:
        matrix = np.array(vectors, dtype=np.float32)
        self.vectors = matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-9)

    def search(self, question: str, count: int, vector: Sequence[float] | None = None) -> list[Passage]:
        bm25_scores = self._bm25.get_scores(tokenize_for_search(question) or [""])
        rankings = [[index for index in _get_top_indexes(bm25_scores) if bm25_scores[index] > 0]]
        if vector is not None and self.vectors is not None:
            rankings.append(_get_top_indexes(self.vectors @ np.array(vector, dtype=np.float32)))
        fused_scores: dict[int, float] = {}
        for ranking in rankings:
            for rank, index in enumerate(ranking):
                fused_scores[index] = fused_scores.get(index, 0) + 1 / (RRF_K + rank)

        # Fusion favours passages that rank fairly well in both lists, and could drop the top match of just one.
        top_indexes = {index for ranking in rankings for index in ranking[:1]}

        def get_sort_key(index: int) -> tuple[int, bool, float]:
            """Return a sort key that ranks rows named in the question highest, and longer names above shorter."""
            passage = self.passages[index]
            title_length = len(passage.title or "") if passage.is_row and mentions_title(question, passage.title) else 0
            return title_length, index in top_indexes, fused_scores[index]

        return [self.passages[index] for index in sorted(fused_scores, key=get_sort_key, reverse=True)[:count]]


def _get_top_indexes(scores: np.ndarray) -> list[int]:
    return [int(index) for index in np.argsort(-scores, kind="stable")[:CANDIDATE_COUNT]]
