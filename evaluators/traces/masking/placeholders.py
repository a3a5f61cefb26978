"""Let a monitor's check look for a kind of value, as in `contains:[email]`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from evaluators.core.cases import Answer, Case
from evaluators.core.checks import Check
from evaluators.core.evaluator import Evaluator, GradingMethod, InputField
from evaluators.core.grades import Grade
from evaluators.scoring.base import grade_offline
from evaluators.traces.masking.detection import Detector
from evaluators.traces.masking.values import SensitiveKind

PLACEHOLDERS: dict[SensitiveKind, str] = {
    "email": "[email]",
    "phone": "[phone]",
    "card": "[card]",
    "iban": "[iban]",
    "identity": "[identity]",
    "credential": "[credential]",
    "custom": "[masked]",
}
_TEXT_CHECK_KINDS = ("contains", "starts_with", "regex_match")


@dataclass(frozen=True, kw_only=True)
class PlaceholderEvaluator(Evaluator):
    """Runs `evaluator` on a prediction in which each value of a kind in `placeholders` is that placeholder."""

    evaluator: Evaluator
    detector: Detector
    placeholders: Mapping[SensitiveKind, str]

    @property
    def method(self) -> GradingMethod:
        return GradingMethod("slow")

    @cached_property
    def inputs(self) -> tuple[InputField, ...]:
        return self.evaluator.inputs

    def grade(self, case: Case, answer: Answer) -> Grade:
        text, findings = self.detector.find_values(answer.prediction or "")
        findings = [finding for finding in findings if finding.value.kind in self.placeholders]
        spans = sorted((finding.start, finding.end, self.placeholders[finding.value.kind]) for finding in findings)
        return grade_offline(self.evaluator, case, answer._replace(prediction=text.replace_spans(spans)))


def resolve_placeholders(check: Check, evaluator: Evaluator, patterns: Sequence[str]) -> Evaluator:
    """Return an evaluator for which the placeholders in the check's options match any value of their kind."""
    options = str(check.options).replace("\\", "")
    placeholders = {kind: placeholder for kind, placeholder in PLACEHOLDERS.items() if placeholder in options}
    if check.kind not in _TEXT_CHECK_KINDS or not placeholders:
        return evaluator
    return PlaceholderEvaluator(evaluator=evaluator, detector=Detector(patterns), placeholders=placeholders)
