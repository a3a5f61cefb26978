"""Decide whether a passage supports an answer."""

from functools import partial

from evaluators.catalogue import translate
from evaluators.judges.builtin import probabilities
from evaluators.judges.builtin.grounding import PassageAlignment
from evaluators.judges.builtin.probabilities import BuiltinVerdict, format_caveat, is_confident_probability
from evaluators.judges.builtin.reference import is_long_cjk
from evaluators.judges.builtin.terms import tokenize_text
from evaluators.text import choose_reason_language


def judge_against_context(question: str, context: str, answer: str, show_steps: bool) -> BuiltinVerdict:
    """Judge whether the passage supports the answer's claims, and return the verdict with its reasoning."""
    language = choose_reason_language(question, context[:200])
    format_message = partial(translate, language=language)
    alignment = PassageAlignment(tokenize_text(question), tokenize_text(context), tokenize_text(answer))
    claims, quote, caveat_code = alignment.claims, alignment.answer.quote_terms, None
    if rule_verdict := alignment.apply_rules():
        is_correct, is_confident = rule_verdict.is_correct, rule_verdict.is_confident
        probability = probabilities.get_rule_probability("context", rule_verdict)
        conclusion = format_message(f"builtin.{rule_verdict.rule}", **rule_verdict.quotes)
    elif not claims:
        return BuiltinVerdict(None, None, False, format_message("builtin.nothing_to_check"))
    else:
        probability = probabilities.predict_probability("context", alignment.extract_features())
        is_correct = probability >= 0.5
        if is_long_cjk(alignment.answer):
            caveat_code = "long"
        elif alignment.absent and alignment.answer.has_cjk != alignment.passage.has_cjk:
            caveat_code = "languages"
        elif is_correct and alignment.is_off_topic:
            caveat_code = "elsewhere"
        is_confident = is_confident_probability(probability) and not caveat_code
        key = "supported" if is_correct else "unsupported" if alignment.absent else "out_of_place"
        conclusion = format_message(f"builtin.{key}", found=len(alignment.matched), all=len(claims))

    steps = [format_message("builtin.claims", terms=quote(claims))] if show_steps and claims else []
    if alignment.matched:
        steps.append(format_message("builtin.context_has", terms=quote(alignment.matched)))
    if alignment.absent:
        steps.append(format_message("builtin.context_lacks", terms=quote(alignment.absent)))
    steps.append(conclusion)
    numbered_steps = (f"{number}. {step}" for number, step in enumerate(steps, 1))
    reasoning = "\n".join(numbered_steps) if show_steps else " ".join(steps)
    caveat = "" if is_confident else format_caveat(probability, caveat_code, language)
    return BuiltinVerdict(is_correct, probability, is_confident, reasoning, caveat)
