"""Check a written pair with a second request, which has not seen the reference."""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evaluators.documents.passages import Passage
from evaluators.generation.pairs import Pair, PairRejection
from evaluators.generation.retriever import PassageRetriever
from evaluators.generation.rules import find_answering_sentence, is_context_dependent
from evaluators.generation.writer import STRING_SCHEMA, clean_reply_text
from evaluators.judges.builtin.reference import judge_against_references
from evaluators.judges.builtin.stance import is_refusal_text
from evaluators.judges.builtin.terms import TokenizedText
from evaluators.judges.model import Prompt, UnreadableReplyError, build_json_request, load_prompt
from evaluators.judges.verdicts import find_last_object
from evaluators.models.session import ModelReply, Models
from evaluators.text import is_blank_or_punctuation

# A small model takes "no" for "no answer", so `finding` has it choose between the two before it answers.
# It may also answer and yet say that it cannot, so `finding` never takes an answer away.
_SCHEMA = {
    "finding": {"type": "string", "enum": ["stated", "denied", "not_mentioned"]},
    "answer": STRING_SCHEMA,
    "mistaken": {"type": "boolean"},
    "clear": {"type": "boolean"},
}
_NO_ANSWER = re.compile(r"(?:NONE|(?i:not[ _]mentioned))[.。]?")
_AGREEMENT_PROMPT = Prompt(("qa",), ("CORRECT", "INCORRECT"))


class _VerifierReply(NamedTuple):
    """A model's reply to a question, given only passages."""

    # This is blank if the passages give no answer.
    answer: str
    is_mistaken: bool
    is_clear: bool


async def verify_pair(models: Models, pair: Pair, retriever: PassageRetriever) -> PairRejection | None:
    """Return why the pair is not what its kind requires, or None if it is."""
    try:
        if pair.kind == "unanswerable":
            return await _verify_unanswerable(models, pair, retriever)
        passages = [retriever.passages[index] for index in pair.passage_indexes]
        return await _verify_answer(models, pair, passages) or await _verify_kind(models, pair, passages)
    except UnreadableReplyError:
        return PairRejection("unverified")


async def matches_reference(models: Models, question: str, reference: str, answer: str) -> bool:
    """Return whether the answer agrees with the reference. The model is asked unless the builtin judge is sure."""
    if is_blank_or_punctuation(answer):
        return False
    comparison = judge_against_references(question, [reference], answer)
    if comparison.is_correct and comparison.is_confident:
        return True
    inputs = {"question": question, "references": [reference], "answer": answer}
    return (await _AGREEMENT_PROMPT.request_verdict(models, inputs)).value == "CORRECT"


def build_question_message(
    passages: Sequence[Passage], question: str, earlier_turn: Mapping[str, str] | None = None
) -> str:
    """Return the user message for a question about passages. They come first, so that a server can cache them."""
    texts, history = [passage.text for passage in passages], {"earlier_turn": earlier_turn} if earlier_turn else {}
    return json.dumps({"passages": texts, **history, "question": question}, ensure_ascii=False)


async def _verify_unanswerable(models: Models, pair: Pair, retriever: PassageRetriever) -> PairRejection | None:
    passages = await asyncio.to_thread(retriever.select_context, pair.question, pair.passage)
    # A wrong "unanswerable" fails a system for a right answer, so any sign of an answer drops the pair.
    source = retriever.passages[pair.passage]
    relevant = [other for other in passages if not (source.is_row and other.is_row) or other.title == source.title]
    if sentence := find_answering_sentence(pair.question, relevant, source.title):
        return PairRejection("answerable", sentence)
    reply = await _query_verifier(models, passages, pair.question)
    if reply.answer or reply.is_mistaken:
        return PairRejection("answerable", reply.answer)
    return None if reply.is_clear else PairRejection("not_standalone")


async def _verify_answer(models: Models, pair: Pair, passages: Sequence[Passage]) -> PairRejection | None:
    reply = await _query_verifier(models, passages, pair.question)
    if not reply.answer:
        return PairRejection("not_answerable")
    if pair.kind == "false_premise" and not reply.is_mistaken:
        return PairRejection("true_premise", reply.answer)
    if not reply.is_clear:
        return PairRejection("not_standalone")
    is_match = await matches_reference(models, pair.question, pair.reference, reply.answer)
    return None if is_match else PairRejection("disagrees", reply.answer)


async def _verify_kind(models: Models, pair: Pair, passages: Sequence[Passage]) -> PairRejection | None:
    """Check that a question needs both of its passages, or that a follow-up is right and needs its first turn."""
    if pair.kind == "two_passages":
        for passage in passages:
            reply = await _query_verifier(models, [passage], pair.question)
            if await matches_reference(models, pair.question, pair.reference, reply.answer):
                return PairRejection("one_passage", reply.answer)
    if pair.kind != "conversation":
        return None
    if not is_context_dependent(pair.follow_up) and (await _query_verifier(models, passages, pair.follow_up)).is_clear:
        return PairRejection("independent", pair.follow_up)
    first_turn = {"question": pair.question, "answer": pair.reference}
    reply = await _query_verifier(models, passages, pair.follow_up, first_turn)
    if not reply.answer:
        return PairRejection("not_answerable", pair.follow_up)
    is_match = await matches_reference(models, pair.follow_up, pair.follow_up_reference, reply.answer)
    return None if is_match else PairRejection("disagrees", reply.answer)


async def _query_verifier(
    models: Models, passages: Sequence[Passage], question: str, earlier_turn: Mapping[str, str] | None = None
) -> _VerifierReply:
    user_message = build_question_message(passages, question, earlier_turn)
    body = build_json_request(models.config.writer, load_prompt("verify_pair"), user_message, "reading", _SCHEMA)

    def parse_reply(reply: ModelReply) -> _VerifierReply | None:
        fields = find_last_object(reply.text, "clear") or {}
        match fields:
            case {"answer": str() | int() | float() | None as answer, "mistaken": bool(wrong), "clear": bool(clear)}:
                text = "" if answer is None else clean_reply_text(answer)
                if is_blank_or_punctuation(text) or _NO_ANSWER.fullmatch(text) or is_refusal_text(TokenizedText(text)):
                    text = "No" if fields.get("finding") == "denied" else ""
                return _VerifierReply(text, wrong, clear)
        return None

    outcome = await models.request_parsed_reply(body, parse_reply, load_prompt("write_pair_reminder"))
    if not isinstance(outcome, _VerifierReply):
        raise UnreadableReplyError("", outcome.text)
    return outcome
