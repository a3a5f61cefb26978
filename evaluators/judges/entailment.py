"""Combine an unsure builtin verdict with an entailment model's probability."""

import math
import re
from collections.abc import Sequence

from evaluators.catalogue import translate
from evaluators.judges.builtin.probabilities import BuiltinVerdict, is_confident_probability
from evaluators.judges.builtin.terms import tokenize_text
from evaluators.models.local import predict_entailment
from evaluators.text import choose_reason_language, detect_language_by_script

# The weight of the model's log-odds, relative to the builtin judge's. The model is more accurate only where lexical
# matching is inconclusive.
MODEL_WEIGHT, MODEL_WEIGHT_IF_INCONCLUSIVE = 0.3, 1.5
# Each reference costs one more forward pass.
MAX_REFERENCES = 2
# Per text, so that a premise and its hypothesis both fit in the model's input.
MAX_CHARACTERS = {"en": 900, "ja": 300, "zh": 300}

_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")


def refine_with_references(
    model: str, verdict: BuiltinVerdict, question: str, references: Sequence[str], answer: str
) -> BuiltinVerdict:
    """Update `verdict` with the probability that `answer` entails one of the closest `references`.

    Both texts are prefixed with `question`, since "Paris" alone entails nothing.
    """
    prefix = question[-_get_character_limit(question) // 2 :]
    closest = sorted(filter(str.strip, references), key=lambda text: -_compute_overlap(text, answer))[:MAX_REFERENCES]
    texts = [(_select_excerpt(answer, text), text[: _get_character_limit(text)]) for text in closest]
    entailed = max(predict_entailment(model, [(f"{prefix} {excerpt}", f"{prefix} {text}") for excerpt, text in texts]))
    return _combine_probabilities(verdict, entailed, choose_reason_language(question, references[0]))


def refine_with_passage(
    model: str, verdict: BuiltinVerdict, question: str, passage: str, answer: str
) -> BuiltinVerdict:
    premise = _select_excerpt(passage, f"{question} {answer}")
    [entailed] = predict_entailment(model, [(premise, answer[: _get_character_limit(answer)])])
    return _combine_probabilities(verdict, entailed, choose_reason_language(question, passage[:200]))


def _combine_probabilities(verdict: BuiltinVerdict, entailed: float, language: str) -> BuiltinVerdict:
    weight = MODEL_WEIGHT_IF_INCONCLUSIVE if verdict.is_lexically_inconclusive else MODEL_WEIGHT
    combined = 1 / (1 + math.exp(-_to_log_odds(verdict.probability or 0) - weight * _to_log_odds(entailed)))
    model_reasoning = translate("local.entails", language, entailed=entailed, chance=combined)
    is_confident = is_confident_probability(combined) and (entailed >= 0.5) == (combined >= 0.5)
    caveat = "" if is_confident else translate("local.unsure", language)
    return BuiltinVerdict(combined >= 0.5, combined, is_confident, f"{verdict.reasoning} {model_reasoning}", caveat)


def _to_log_odds(probability: float) -> float:
    """Return the log-odds of a probability clamped to 1-99%, since both judges can be overconfident."""
    probability = min(max(probability, 0.01), 0.99)
    return math.log(probability / (1 - probability))


def _get_character_limit(text: str) -> int:
    return MAX_CHARACTERS[detect_language_by_script(text)]


def _compute_overlap(text: str, other: str) -> float:
    source, target = tokenize_text(text), tokenize_text(other)
    return sum(bool(target.find_occurrences(term, source)) for term in source.terms) / (len(source.terms) or 1)


def _select_excerpt(text: str, subject: str) -> str:
    """Shorten `text` to fit the model, keeping in order the sentences that overlap most with `subject`."""
    remaining_length = _get_character_limit(text)
    if len(text) <= remaining_length:
        return text
    sentences = [sentence for sentence in _SENTENCE.split(text) if sentence.strip()]
    selected: dict[int, str] = {}
    for index in sorted(range(len(sentences)), key=lambda index: -_compute_overlap(subject, sentences[index])):
        if len(sentences[index]) <= remaining_length or not selected:
            selected[index] = sentences[index][:remaining_length]
            remaining_length -= len(selected[index])
    return " ".join(selected[index] for index in sorted(selected))
