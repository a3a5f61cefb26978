"""Evaluators whose verdict comes from a judge."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import GradingMethod, InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.judges.builtin import VERSION as BUILTIN_VERSION
from evaluators.judges.model import Example, Prompt, UnreadableReplyError, build_conversation_inputs
from evaluators.judges.verdicts import Verdict
from evaluators.models import local
from evaluators.scoring.base import INTERNAL, ModelEvaluator
from evaluators.scoring.criteria import Criteria, CriteriaOption, Rubric, is_builtin_criterion
from evaluators.scoring.registry import register
from evaluators.text import choose_reason_language, is_blank_or_punctuation
lazy from evaluators.judges.builtin.context import judge_against_context
lazy from evaluators.judges.builtin.probabilities import BuiltinVerdict
lazy from evaluators.judges.builtin.reference import judge_against_references
lazy from evaluators.judges.builtin.stance import is_refusal_text
lazy from evaluators.judges.builtin.terms import tokenize_text
lazy from evaluators.judges.entailment import refine_with_passage, refine_with_references

# The maximum characters in a row that is judged on the event loop, which takes a few milliseconds.
MAX_INLINE_CHARACTERS = 1000

_CORRECTNESS_CHOICES = ("CORRECT", "INCORRECT")
_DEFAULT_CRITERIA = (Criteria.HELPFULNESS, Criteria.RELEVANCE, Criteria.CORRECTNESS, Criteria.DEPTH)
_CRITERIA_PROMPT = Prompt(("criteria",), ("Y", "N"))
_DECLINE_PROMPT = Prompt(("decline",), _CORRECTNESS_CHOICES)
_FAULTS_PROMPT = Prompt(("faults",), ("Y", "N"))


def _translate_for_case(key: str, case: Case) -> str:
    return translate(key, choose_reason_language(case.question or ""))


@dataclass(frozen=True, kw_only=True)
class JudgedEvaluator(ModelEvaluator):
    """A subclass sets `prompt` and converts each verdict to a grade in `_grade_verdict`."""

    needs: ClassVar[tuple[InputField, ...]] = ("question", "prediction")
    prompt: ClassVar[Prompt]

    judge: str = field(default="model", metadata=INTERNAL)
    # Human-corrected verdicts, used as few-shot examples for a model judge.
    examples: tuple[Example, ...] = field(default=(), metadata=INTERNAL)

    @property
    def method(self) -> GradingMethod:
        return GradingMethod("chat", self.config.judge_model, self._model_version)

    @property
    def _model_version(self) -> str:
        """The prompt version and reasoning effort. Verdicts from different efforts are not comparable."""
        effort = self.config.get_reasoning_effort(self.config.judge_model)
        return f"{self._prompt.version}+{effort}" if effort else self._prompt.version

    @cached_property
    def _prompt(self) -> Prompt:
        return replace(self._base_prompt, examples=self.examples) if self.examples else self._base_prompt

    @property
    def _base_prompt(self) -> Prompt:
        return self.prompt

    def find_missing_input(self, case: Case, answer: Answer) -> InputField | None:
        if "reference" in self.needs and not any(text.strip() for text in case.references):
            return "reference"
        if "context" in self.needs and not (case.context or "").strip():
            return "context"
        return super().find_missing_input(case, answer)

    def grade(self, case: Case, answer: Answer) -> Grade | Awaitable[Grade]:
        return self._grade_with_model(case, answer)

    async def _grade_with_model(self, case: Case, answer: Answer) -> Grade:
        try:
            return await self._query_judge(case, answer)
        except UnreadableReplyError as error:
            return Grade.ungraded(str(error), error.raw_reply)

    async def _query_judge(self, case: Case, answer: Answer) -> Grade:
        if is_blank_or_punctuation(answer.prediction or "") and not (self.grades_tool_calls and answer.tool_calls):
            return self._grade_blank_answer(case)
        inputs = self._build_prompt_inputs(case, answer) | {"answer": answer.prediction}
        return self._grade_verdict(await self._prompt.request_verdict(self.models, inputs))

    def _build_prompt_inputs(self, case: Case, answer: Answer) -> dict[str, object]:
        prompt_inputs = build_conversation_inputs(case, answer) | {"question": case.question}
        if "reference" in self.needs:
            prompt_inputs["references"] = case.references
        if "context" in self.needs:
            prompt_inputs["context"] = case.context
        return prompt_inputs

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        raise NotImplementedError

    def _grade_blank_answer(self, case: Case) -> Grade:
        """Give a blank answer the lowest verdict. It fails even where that verdict would pass."""
        lowest_choice = self._prompt.choices[0 if isinstance(self._prompt.choices[0], int) else 1]
        grade = self._grade_verdict(Verdict(lowest_choice, ""))
        return grade._replace(passed=False, reasoning=_translate_for_case("judge.blank", case))


@register("qa")
class QA(JudgedEvaluator):
    needs: ClassVar[tuple[InputField, ...]] = ("question", "reference", "prediction")
    prompt: ClassVar[Prompt] = Prompt(("qa",), _CORRECTNESS_CHOICES)
    checks_should_decline: ClassVar[bool] = True

    @property
    def method(self) -> GradingMethod:
        if self.judge == "builtin":
            return GradingMethod("quick", self.judge, BUILTIN_VERSION)
        if self.judge == "local":
            model = self.config.entailment_model
            load = partial(local.load_entailment_model, model)
            return GradingMethod("slow", self.judge, f"{BUILTIN_VERSION}+{model}", load)
        if self.judge == "cascade":
            return GradingMethod("chat", self.config.judge_model, f"{BUILTIN_VERSION}+{self._model_version}")
        return super().method

    def find_missing_input(self, case: Case, answer: Answer) -> InputField | None:
        if self._must_decline(case):
            return "prediction" if answer.prediction is None else None
        return super().find_missing_input(case, answer)

    def grade(self, case: Case, answer: Answer) -> Grade | Awaitable[Grade]:
        if self.judge == "model":
            return self._grade_with_model(case, answer)
        if self.judge == "cascade":
            return self._grade_with_cascade(case, answer)
        verdict, model = self._run_builtin_judge(case, answer), self.config.entailment_model
        if self.judge == "builtin":
            return self._grade_builtin_verdict(verdict, None)
        if verdict.is_confident or verdict.probability is None:
            return self._grade_builtin_verdict(verdict, "builtin")
        return self._grade_builtin_verdict(self._run_entailment_model(model, case, answer, verdict), model)

    async def _grade_with_cascade(self, case: Case, answer: Answer) -> Grade:
        texts = (case.question, answer.prediction, case.context, *case.references, *(answer.retrieved or ()))
        if sum(len(text or "") for text in texts) > MAX_INLINE_CHARACTERS:
            verdict = await asyncio.to_thread(self._run_builtin_judge, case, answer)
        else:
            verdict = self._run_builtin_judge(case, answer)
        # Only a model judge uses the corrected verdicts in `examples`.
        if verdict.is_confident and all(example.question != case.question for example in self.examples):
            return self._grade_builtin_verdict(verdict, "builtin")
        return (await self._grade_with_model(case, answer))._replace(decided_by=self.config.judge_model)

    async def _query_judge(self, case: Case, answer: Answer) -> Grade:
        if self._is_punctuation_reference(case, answer):
            return self._grade_verdict(Verdict("CORRECT", _translate_for_case("builtin.same", case)))
        if self._must_decline(case) and not is_blank_or_punctuation(answer.prediction or ""):
            inputs = build_conversation_inputs(case, answer) | {"question": case.question, "answer": answer.prediction}
            return self._grade_verdict(await _DECLINE_PROMPT.request_verdict(self.models, inputs))
        return await super()._query_judge(case, answer)

    def _must_decline(self, case: Case) -> bool:
        return case.should_decline and self.checks_should_decline

    def _is_punctuation_reference(self, case: Case, answer: Answer) -> bool:
        """Return whether a punctuation-only prediction equals a reference, as "#" may."""
        text = (answer.prediction or "").strip()
        if not text or not is_blank_or_punctuation(text) or "reference" not in self.needs or self._must_decline(case):
            return False
        return text in map(str.strip, case.references)

    def _run_builtin_judge(self, case: Case, answer: Answer) -> BuiltinVerdict:
        if is_blank_or_punctuation(answer.prediction or "") and not self._is_punctuation_reference(case, answer):
            return BuiltinVerdict(False, 0.0, True, _translate_for_case("judge.blank", case))
        if not self._must_decline(case):
            return self._judge_content(case, answer)
        # The list of refusal phrases is incomplete, so only a match is a confident verdict.
        if is_refusal_text(tokenize_text(answer.prediction or "")):
            return BuiltinVerdict(True, None, True, _translate_for_case("builtin.rightly_declines", case))
        reasoning = _translate_for_case("builtin.should_decline", case)
        return BuiltinVerdict(False, None, False, reasoning, _translate_for_case("builtin.unsure_words", case))

    def _judge_content(self, case: Case, answer: Answer) -> BuiltinVerdict:
        return judge_against_references(case.question or "", case.references, answer.prediction or "")

    def _run_entailment_model(self, model: str, case: Case, answer: Answer, verdict: BuiltinVerdict) -> BuiltinVerdict:
        return refine_with_references(model, verdict, case.question or "", case.references, answer.prediction or "")

    def _grade_builtin_verdict(self, verdict: BuiltinVerdict, decided_by: str | None) -> Grade:
        if verdict.is_correct is None:
            return Grade.ungraded(verdict.reasoning)
        grade = self._grade_verdict(Verdict("CORRECT" if verdict.is_correct else "INCORRECT", verdict.explanation))
        if not verdict.is_confident:
            grade = grade._replace(score=None, value=None)
        return grade._replace(decided_by=decided_by, unsure=not verdict.is_confident, probability=verdict.probability)

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        is_correct = verdict.value == "CORRECT"
        return Grade(int(is_correct), is_correct, verdict.reasoning, value=str(verdict.value))


@register("context_qa")
class ContextQA(QA):
    needs: ClassVar[tuple[InputField, ...]] = ("question", "context", "prediction")
    prompt: ClassVar[Prompt] = Prompt(("context_qa",), _CORRECTNESS_CHOICES)
    explains_steps: ClassVar[bool] = False

    def _get_passage(self, case: Case, answer: Answer) -> str:
        return case.context or ""

    def _judge_content(self, case: Case, answer: Answer) -> BuiltinVerdict:
        passage = self._get_passage(case, answer)
        return judge_against_context(case.question or "", passage, answer.prediction or "", self.explains_steps)

    def _run_entailment_model(self, model: str, case: Case, answer: Answer, verdict: BuiltinVerdict) -> BuiltinVerdict:
        passage = self._get_passage(case, answer)
        return refine_with_passage(model, verdict, case.question or "", passage, answer.prediction or "")


@register("cot_qa")
class CotQA(ContextQA):
    prompt: ClassVar[Prompt] = Prompt(("context_qa", "cot_qa"), _CORRECTNESS_CHOICES)
    explains_steps: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class CriteriaEvaluator(JudgedEvaluator):
    """An evaluator whose judge assesses the answer on criteria."""

    criteria: CriteriaOption = _DEFAULT_CRITERIA

    def __post_init__(self) -> None:
        Rubric.parse(self.criteria)

    def get_effective_option(self, option: str) -> object:
        if option != "criteria":
            return super().get_effective_option(option)
        # A built-in criterion is identified by name, so rewording it changes the prompt version and not the check id.
        questions = self._rubric.qualities | self._rubric.faults
        return {name: None if is_builtin_criterion(name, text) else text for name, text in questions.items()}

    @cached_property
    def _rubric(self) -> Rubric:
        return Rubric.parse(self.criteria)

    def _build_prompt_inputs(self, case: Case, answer: Answer) -> dict[str, object]:
        rubric_inputs = {name: questions for name, questions in self._rubric._asdict().items() if questions}
        return rubric_inputs | super()._build_prompt_inputs(case, answer)


@register("criteria")
@dataclass(frozen=True, kw_only=True)
class MeetsCriteria(CriteriaEvaluator):
    criteria: CriteriaOption = Criteria.HELPFULNESS

    def __post_init__(self) -> None:
        if Criteria.CORRECTNESS in self._rubric.qualities and "reference" not in self.needs:
            raise InputError("criteria.correctness")

    @property
    def _base_prompt(self) -> Prompt:
        return _CRITERIA_PROMPT if self._rubric.qualities else _FAULTS_PROMPT

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        is_yes = verdict.value == "Y"
        return Grade(int(is_yes), is_yes == bool(self._rubric.qualities), verdict.reasoning, value=str(verdict.value))


@register("labeled_criteria")
class LabeledCriteria(MeetsCriteria):
    needs: ClassVar[tuple[InputField, ...]] = QA.needs


@register("score_string")
@dataclass(frozen=True, kw_only=True)
class ScoreString(CriteriaEvaluator):
    prompt: ClassVar[Prompt] = Prompt(("score",), tuple(range(1, 11)))

    normalize_by: float | None = None
    threshold: float = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.threshold <= 10:
            raise InputError("score.threshold")
        if self.normalize_by is not None and self.normalize_by <= 0:
            raise InputError("score.normalize_by")

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        rating = int(verdict.value)
        score = rating / self.normalize_by if self.normalize_by else rating
        return Grade(score, rating >= self.threshold, reasoning=verdict.reasoning)


@register("labeled_score_string")
class LabeledScoreString(ScoreString):
    needs: ClassVar[tuple[InputField, ...]] = QA.needs


@register("pairwise_string")
class PairwiseString(CriteriaEvaluator):
    """Compares two answers. It passes unless the second is better."""

    needs: ClassVar[tuple[InputField, ...]] = ("question", "prediction", "prediction_b")
    prompt: ClassVar[Prompt] = Prompt(("pairwise",), ("A", "B", "TIE"))

    async def _query_judge(self, case: Case, answer: Answer) -> Grade:
        answer_a, answer_b = answer.prediction or "", answer.prediction_b or ""
        if is_blank_or_punctuation(answer_a) and is_blank_or_punctuation(answer_b):
            return Grade(0.5, False, reasoning=translate("pairwise.both_blank"))
        if is_blank_or_punctuation(answer_a) or is_blank_or_punctuation(answer_b):
            loser, winner = ("A", "B") if is_blank_or_punctuation(answer_a) else ("B", "A")
            return self._grade_verdict(Verdict(winner, translate("pairwise.blank", which=loser)))
        # Models have a position bias, so the winner must win in both orders.
        inputs = self._build_prompt_inputs(case, answer)
        first = await self._prompt.request_verdict(self.models, inputs | {"answer_a": answer_a, "answer_b": answer_b})
        second = await self._prompt.request_verdict(self.models, inputs | {"answer_a": answer_b, "answer_b": answer_a})
        if (first.value, second.value) in (("A", "B"), ("B", "A"), ("TIE", "TIE")):
            return self._grade_verdict(first)
        reasoning = translate("pairwise.split", first=first.reasoning, second=second.reasoning)
        return self._grade_verdict(Verdict("TIE", reasoning))

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        if verdict.value == "TIE":
            return Grade(0.5, True, verdict.reasoning)
        return Grade(int(verdict.value == "A"), verdict.value == "A", verdict.reasoning, value=str(verdict.value))


@register("labeled_pairwise_string")
class LabeledPairwiseString(PairwiseString):
    needs: ClassVar[tuple[InputField, ...]] = ("question", "reference", "prediction", "prediction_b")
