"""The evaluator for a free-text rule, which a model judges."""

from dataclasses import dataclass, replace
from typing import ClassVar

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.conversations import is_chat_log, is_conversation, number_messages_by_turn
from evaluators.core.evaluator import InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.judges.model import Prompt, build_conversation_inputs
from evaluators.judges.verdicts import Verdict
from evaluators.scoring.judged import JudgedEvaluator
from evaluators.scoring.registry import register
from evaluators.text import choose_reason_language, is_blank_or_punctuation

_LOG_PROMPT = Prompt(("rubric_log",), ("Y", "N"), asks_for_turn=True)


@register("rubric")
@dataclass(frozen=True, kw_only=True)
class MeetsRubric(JudgedEvaluator):
    """The judge receives all of the row's fields, but requires only the prediction."""

    needs: ClassVar[tuple[InputField, ...]] = ("prediction",)
    main_option: ClassVar[str] = "value"
    required_options: ClassVar[tuple[str, ...]] = ("value",)
    prompt: ClassVar[Prompt] = Prompt(("rubric",), ("Y", "N"))
    grades_tool_calls: ClassVar[bool] = True

    value: str | None = None

    def __post_init__(self) -> None:
        if self.value is not None and is_blank_or_punctuation(self.value):
            raise InputError("load.blank", key="value")

    def get_effective_option(self, option: str) -> object:
        return " ".join((self.value or "").split()) if option == "value" else super().get_effective_option(option)

    async def _query_judge(self, case: Case, answer: Answer) -> Grade:
        """Judge a logged conversation as a whole, and report the turn that violated the rule."""
        if not (is_chat_log(answer) and is_conversation(case, answer)):
            return await super()._query_judge(case, answer)
        prompt_inputs = self._build_prompt_inputs(case, answer)
        prompt_inputs.pop("question", None)
        verdict = await replace(_LOG_PROMPT, examples=self.examples).request_verdict(self.models, prompt_inputs)
        grade, turn_count = self._grade_verdict(verdict), number_messages_by_turn(case, answer)[-1][0]
        if grade.passed or not verdict.turn or verdict.turn > turn_count:
            return grade._replace(turn=0)
        language = choose_reason_language(verdict.reasoning)
        reasoning = translate("judge.in_turn", language, turn=verdict.turn, reason=verdict.reasoning)
        return grade._replace(reasoning=reasoning, turn=verdict.turn)

    def _build_prompt_inputs(self, case: Case, answer: Answer) -> dict[str, object]:
        inputs = {"rule": self.value, **build_conversation_inputs(case, answer), "question": case.question}
        inputs |= {"references": case.references, "context": case.context, "retrieved": answer.retrieved}
        return {name: part for name, part in inputs.items() if part}

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        return Grade(int(verdict.value == "Y"), verdict.value == "Y", verdict.reasoning)
