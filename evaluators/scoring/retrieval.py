"""Evaluators for systems that answer from retrieved passages."""

import re
from typing import ClassVar

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.core.grades import Grade
from evaluators.judges.model import Prompt
from evaluators.judges.verdicts import Verdict
from evaluators.scoring.judged import ContextQA
from evaluators.scoring.registry import register
from evaluators.text import PASSAGE_SEPARATOR, normalize_for_comparison
lazy from evaluators.judges.builtin.matching import MAX_SHORT_WORDS
lazy from evaluators.judges.builtin.probabilities import BuiltinVerdict
lazy from evaluators.judges.builtin.stance import is_refusal_text
lazy from evaluators.judges.builtin.terms import count_term_words, tokenize_text

# Shorter sentences match by coincidence.
MIN_SENTENCE_LENGTH = 8


def find_context_rank(case: Case, answer: Answer) -> int | None:
    """Return the 1-based rank of the retrieved passage that matches `case.context`, or None.

    A context with several passages needs all of them, and gets the worst rank.
    """
    parts = (case.context or "").split(PASSAGE_SEPARATOR)
    ranks = [_find_passage_rank(case._replace(context=part), answer) for part in parts]
    return max(filter(None, ranks)) if all(ranks) else None


def _find_passage_rank(case: Case, answer: Answer) -> int | None:
    """Return the rank of the retrieved passage that matches `case.context`.

    Systems chunk documents differently, so a partial match counts. It must share a sentence with the context and
    contain the terms that the question and reference share with it, or common boilerplate would match.
    """
    context = normalize_for_comparison(case.context or "")
    passages = list(map(normalize_for_comparison, answer.retrieved or ()))
    for rank, passage in enumerate(passages, 1):
        if context in passage:
            return rank
    parsed_context = tokenize_text(case.context or "")
    sources = map(tokenize_text, (case.question or "", *case.references[:1]))
    source_terms = ((term, source) for source in sources for term in source.terms)
    key_terms = [source_term for source_term in source_terms if parsed_context.find_occurrences(*source_term)]
    sentences = [normalize_for_comparison(part) for part in re.split(r"(?<=[.!?])\s|[。！？\n]", case.context or "")]
    for rank, (text, passage) in enumerate(zip(answer.retrieved or (), passages, strict=True), 1):
        shares_sentence = any(len(sentence) >= MIN_SENTENCE_LENGTH and sentence in passage for sentence in sentences)
        overlaps = shares_sentence or (passage and passage in context)
        if overlaps and all(tokenize_text(text).find_occurrences(*key_term) for key_term in key_terms):
            return rank
    return None


@register("retrieval_hit")
class RetrievalHit(Evaluator):
    """Passes if the case's context was retrieved, so the pass rate is the hit rate."""

    needs: ClassVar[tuple[InputField, ...]] = ("context", "retrieved")

    def grade(self, case: Case, answer: Answer) -> Grade:
        rank = find_context_rank(case, answer)
        key = "retrieval.hit" if rank else "retrieval.miss"
        return Grade(int(bool(rank)), bool(rank), translate(key, rank=rank, count=len(answer.retrieved or ())))


@register("faithfulness")
class Faithfulness(ContextQA):
    needs: ClassVar[tuple[InputField, ...]] = ("question", "prediction", "retrieved")
    prompt: ClassVar[Prompt] = Prompt(("faithfulness",), ("Y", "N"))
    checks_should_decline: ClassVar[bool] = False

    def _get_passage(self, case: Case, answer: Answer) -> str:
        return "\n\n".join(answer.retrieved or ())

    def _judge_content(self, case: Case, answer: Answer) -> BuiltinVerdict:
        if is_refusal_text(parsed_answer := tokenize_text(answer.prediction or "")):
            # A long answer can decline one thing and claim another.
            is_confident = count_term_words(parsed_answer.terms) <= MAX_SHORT_WORDS
            caveat = "" if is_confident else translate("retrieval.may_claim")
            return BuiltinVerdict(True, None, is_confident, translate("retrieval.no_claim"), caveat)
        return super()._judge_content(case, answer)

    def _build_prompt_inputs(self, case: Case, answer: Answer) -> dict[str, object]:
        return {"question": case.question, "retrieved": answer.retrieved}

    def _grade_verdict(self, verdict: Verdict) -> Grade:
        is_faithful = verdict.value in ("Y", "CORRECT")
        return Grade(int(is_faithful), is_faithful, verdict.reasoning, value="Y" if is_faithful else "N")
