"""The evaluator that checks each answer against its row's assertions."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

from evaluators.catalogue import translate
from evaluators.core.assertions import Assertion, flatten_assertions
from evaluators.core.cases import Answer, Case
from evaluators.core.conversations import is_chat_log
from evaluators.core.evaluator import Evaluator, GradingMethod, InputField
from evaluators.core.grades import Grade
from evaluators.scoring import assertion_rules
from evaluators.scoring.assertion_rules import TIMEOUT_KEYS_BY_KIND, AssertionResult, evaluate_assertions
from evaluators.scoring.assertion_scores import combine_assertion_results
from evaluators.scoring.base import INTERNAL, ModelEvaluator
from evaluators.scoring.embeddings import EmbeddingDistance
from evaluators.scoring.registry import register
from evaluators.scoring.rubric import MeetsRubric
from evaluators.text import is_blank, is_blank_or_punctuation

ASSERTIONS = "assertions"

_FACTUALITY_KINDS = ("factuality", "model-graded-factuality")
_JUDGED_KINDS = frozenset({"llm-rubric", "model-graded-closedqa", *_FACTUALITY_KINDS, "similar"})
_FACTUALITY_RULE = "The answer does not disagree on any fact with this statement, though it may say more or less:"
_DEFAULT_SIMILARITY_THRESHOLD = 0.75


@register(ASSERTIONS)
@dataclass(frozen=True, kw_only=True)
class RowAssertions(ModelEvaluator):
    """An undecided assertion leaves its row ungraded, unless the other assertions determine the verdict."""

    needs: ClassVar[tuple[InputField, ...]] = ("prediction",)
    grades_tool_calls: ClassVar[bool] = True

    judge: str = field(default="model", metadata=INTERNAL)
    # The assertion types in the run's cases, without `not-`. The default assumes all of them.
    kinds: frozenset[str] = field(default=_JUDGED_KINDS | frozenset(TIMEOUT_KEYS_BY_KIND), metadata=INTERNAL)

    @cached_property
    def method(self) -> GradingMethod:
        if self.kinds & _JUDGED_KINDS and self.config.is_available and self.judge in ("model", "cascade"):
            method = MeetsRubric(config=self.config).method
            version = f"{method.prompt_version}+{self.config.embedding_model}"
            return replace(method, prompt_version=version) if "similar" in self.kinds else method
        return GradingMethod("quick" if self.kinds.isdisjoint(TIMEOUT_KEYS_BY_KIND) else "slow")

    def with_model(self, model: str) -> Self:
        """Return a copy with `model` as the judge. The embedding model is unchanged."""
        return replace(self, config=replace(self.config, judge_model=model))

    def find_missing_input(self, case: Case, answer: Answer) -> InputField | None:
        return super().find_missing_input(case, answer) if case.assertions else None

    def grade(self, case: Case, answer: Answer) -> Grade | Awaitable[Grade]:
        if self.method.sends_requests:
            return self._grade_with_model(case, answer)
        if not case.assertions:
            return Grade.not_applicable(translate("assertions.none"))
        leaf_assertions = list(flatten_assertions(case.assertions))
        results = evaluate_assertions(leaf_assertions, answer)
        for index, result in enumerate(results):
            if result.holds is None and _is_judged(leaf_assertions[index]):
                results[index] = AssertionResult(None, translate("assertions.no_model"))
        return _build_row_grade(case.assertions, results, answer)

    async def _grade_with_model(self, case: Case, answer: Answer) -> Grade:
        """Judge every model-graded assertion, even in a failed row, so that an estimate can count them."""
        if not case.assertions:
            return Grade.not_applicable(translate("assertions.none"))
        leaf_assertions = list(flatten_assertions(case.assertions))
        if any(assertion.kind in TIMEOUT_KEYS_BY_KIND for assertion in leaf_assertions):
            results = await asyncio.to_thread(evaluate_assertions, leaf_assertions, answer)
        else:
            results = evaluate_assertions(leaf_assertions, answer)
        raw_reply = None
        for index, assertion in enumerate(leaf_assertions):
            if _is_judged(assertion):
                results[index], unparsed_reply = await self._judge_assertion(assertion, case, answer)
                raw_reply = raw_reply if unparsed_reply is None else unparsed_reply
            elif assertion.kind.endswith("-json") and results[index].holds is not None:
                # A validation error may quote part of a secret, and only an offline check's reason is withheld.
                results[index] = AssertionResult(results[index].holds)
        # A rubric's reason names its own turn, and several rubrics may name several.
        grade = _build_row_grade(case.assertions, results, answer)._replace(turn=0 if is_chat_log(answer) else None)
        return grade._replace(raw_reply=raw_reply) if grade.passed is None else grade

    async def _judge_assertion(
        self, assertion: Assertion, case: Case, answer: Answer
    ) -> tuple[AssertionResult, str | None]:
        """Return the model's result, and its raw reply if that had no verdict."""
        value = assertion.value
        texts = value if assertion.kind == "similar" and isinstance(value, list) else [value]
        if not texts or not all(isinstance(text, str) and not is_blank_or_punctuation(text) for text in texts):
            return AssertionResult(None, translate("assertions.malformed")), None
        if assertion.kind == "similar":
            return await self._check_similarity(assertion, texts, answer), None
        rule = f"{_FACTUALITY_RULE}\n{texts[0]}" if assertion.kind in _FACTUALITY_KINDS else texts[0]
        grade = await MeetsRubric(value=rule, config=self.config, session=self.session).request_grade(case, answer)
        return AssertionResult(grade.passed, grade.reasoning or ""), grade.raw_reply

    async def _check_similarity(self, assertion: Assertion, texts: list[str], answer: Answer) -> AssertionResult:
        if not self.config.provider.embedding_batch_size:
            return AssertionResult(None, translate("assertions.no_embeddings"))
        distance = EmbeddingDistance(config=replace(self.config, local_embedding_model=None), session=self.session)
        similarity = 1 - ((await distance.request_grade(Case("", references=tuple(texts)), answer)).score or 0)
        threshold = _DEFAULT_SIMILARITY_THRESHOLD if assertion.threshold is None else assertion.threshold
        # Rounding keeps a text similar to itself at a threshold of 1.
        holds = round(similarity, 9) >= threshold
        return AssertionResult(holds, translate("assertions.similarity", score=similarity), max(similarity, 0))


def restrict_assertion_types(evaluators: Mapping[str, Evaluator], types: Collection[str]) -> dict[str, Evaluator]:
    """Return `evaluators` restricted to the assertion `types`, so that rule-based types need no model."""
    kinds = frozenset(name.removeprefix("not-") for name in types)
    selected = {name: evaluator for name, evaluator in evaluators.items() if isinstance(evaluator, RowAssertions)}
    return dict(evaluators) | {name: replace(evaluator, kinds=kinds) for name, evaluator in selected.items()}


def find_ungradable_assertions(assertions: Iterable[Assertion]) -> Iterable[tuple[Assertion, str]]:
    """Yield each assertion that is undecidable for any answer and any model, with the reason."""
    for assertion in flatten_assertions(assertions):
        if not _is_judged(assertion) and (cause := assertion_rules.explain_undecidable(assertion)):
            yield assertion, cause


def _build_row_grade(assertions: Sequence[Assertion], results: Sequence[AssertionResult], answer: Answer) -> Grade:
    """Return the row's grade, in which a blank prediction without tool calls fails every `not-` assertion."""
    prediction = answer.prediction or ""
    if answer.tool_calls or not is_blank_or_punctuation(prediction):
        return combine_assertion_results(assertions, results)
    adjusted_results = []
    for assertion, result in zip(flatten_assertions(assertions), results, strict=True):
        is_negated = assertion.type != assertion.kind
        # A judge also treats a prediction of only punctuation as blank.
        must_fail = is_negated and result.holds is False and (is_blank(prediction) or _is_judged(assertion))
        # A result precedes negation, so `holds=True` fails a `not-` assertion.
        adjusted_results.append(AssertionResult(True, translate("negated.blank")) if must_fail else result)
    return combine_assertion_results(assertions, adjusted_results)


def _is_judged(assertion: Assertion) -> bool:
    return assertion.kind in _JUDGED_KINDS and not assertion.obstacle
