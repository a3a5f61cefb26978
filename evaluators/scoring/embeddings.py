"""Evaluators that measure the distance between embeddings."""

import asyncio
import math
import operator
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import GradingMethod, InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError, ModelError
from evaluators.models import local
from evaluators.scoring.base import ModelEvaluator, build_distance_grade, build_rescaled_grade
from evaluators.scoring.registry import register

DEFAULT_THRESHOLD = 0.2

Vector = Sequence[float]


def _compute_cosine_distance(a: Vector, b: Vector) -> float:
    norms = math.hypot(*a) * math.hypot(*b)
    return max(0.0, 1 - math.fsum(map(operator.mul, a, b, strict=True)) / norms) if norms else 1.0


_METRICS: dict[str, Callable[[Vector, Vector], float]] = {
    "cosine": _compute_cosine_distance,
    "euclidean": math.dist,
    "manhattan": lambda a, b: math.fsum(map(abs, map(operator.sub, a, b, strict=True))),
    "chebyshev": lambda a, b: float(max(map(abs, map(operator.sub, a, b, strict=True)))),
    "hamming": lambda a, b: sum(map(operator.ne, a, b, strict=True)) / len(a),
}


@register("embedding_distance")
@dataclass(frozen=True, kw_only=True)
class EmbeddingDistance(ModelEvaluator):
    distance_metric: Literal["cosine", "euclidean", "manhattan", "chebyshev", "hamming"] = "cosine"
    threshold: float | None = None

    def get_effective_option(self, option: str) -> object:
        is_default = option == "threshold" and self.distance_metric == "cosine" and self.threshold == DEFAULT_THRESHOLD
        return None if is_default else super().get_effective_option(option)

    @property
    def method(self) -> GradingMethod:
        if model := self.config.local_embedding_model:
            return GradingMethod("slow", model, load=partial(local.load_embedding_model, model))
        return GradingMethod("embeddings", self.config.embedding_model)

    def grade(self, case: Case, answer: Answer) -> Grade | Awaitable[Grade]:
        if model := self.config.local_embedding_model:
            return self._grade_vectors(answer, list(local.embed_texts(model, self._get_texts_to_embed(case, answer))))
        return self._grade_remotely(case, answer)

    async def _grade_remotely(self, case: Case, answer: Answer) -> Grade:
        texts = self._get_texts_to_embed(case, answer)
        return self._grade_vectors(answer, await asyncio.gather(*map(self.models.embed, texts)))

    def _get_texts_to_embed(self, case: Case, answer: Answer) -> list[str]:
        """Return the comparison texts, followed by the prediction unless it is blank."""
        texts = (answer.prediction_b or "",) if "prediction_b" in self.needs else case.references
        if not (comparison_texts := list(filter(str.strip, texts))):
            raise InputError("embedding.blank_other")
        # The API rejects blank text, so a blank prediction gets the zero vector.
        return [*comparison_texts, answer.prediction or ""] if (answer.prediction or "").strip() else comparison_texts

    def _grade_vectors(self, answer: Answer, vectors: list[Vector]) -> Grade:
        is_blank = not (answer.prediction or "").strip()
        answer_vector = [0.0] * len(vectors[0]) if is_blank else vectors.pop()
        if not answer_vector or any(len(vector) != len(answer_vector) for vector in vectors):
            raise ModelError("embedding.sizes")
        score = min(_METRICS[self.distance_metric](answer_vector, vector) for vector in vectors)
        if is_blank:
            return Grade(score, False, translate("judge.blank"))
        if self.threshold is not None or self.distance_metric == "cosine":
            return build_distance_grade(score, DEFAULT_THRESHOLD if self.threshold is None else self.threshold)
        cosine_distance = min(_compute_cosine_distance(answer_vector, vector) for vector in vectors)
        return build_rescaled_grade(score, cosine_distance, DEFAULT_THRESHOLD, "distance.cosine")


@register("pairwise_embedding_distance")
class PairwiseEmbeddingDistance(EmbeddingDistance):
    needs: ClassVar[tuple[InputField, ...]] = ("prediction", "prediction_b")
