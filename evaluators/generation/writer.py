"""Generate a pair with a model."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from evaluators.documents.passages import Passage
from evaluators.generation.kinds import QuestionKind
from evaluators.generation.languages import LANGUAGE_NAMES, resolve_language
from evaluators.generation.pairs import Pair
from evaluators.judges.model import build_json_request, load_prompt
from evaluators.judges.verdicts import find_last_object
from evaluators.models.session import ModelReply, Models
from evaluators.text import replace_surrogates

# Small local models never close a string unless the schema makes them.
STRING_SCHEMA = {"type": "string", "maxLength": 400}

# The quote comes first, so that the question is written about a fact and not the other way round.
_FIELDS_BY_KIND: Mapping[QuestionKind, tuple[str, ...]] = {
    "direct": ("quote", "question", "answer"),
    "reworded": ("quote", "question", "answer"),
    "two_passages": ("quote", "second_quote", "question", "answer"),
    "unanswerable": ("missing", "question"),
    "false_premise": ("quote", "wrong_belief", "question", "answer"),
    "conversation": ("quote", "question", "answer", "second_quote", "follow_up", "follow_up_answer"),
}
# These only lead the model to its question, and are not kept.
_SCRATCH_FIELDS = ("missing", "wrong_belief")
_PAIR_FIELD_NAMES = {"answer": "reference", "follow_up_answer": "follow_up_reference"}


async def write_pair(
    models: Models,
    empty_pair: Pair,
    passages: Sequence[Passage],
    language: str | None,
    earlier_questions: Sequence[str],
) -> Pair:
    """Return `empty_pair`, which sets the kind and the passages, filled in by the model, or unchanged if that fails.

    `earlier_questions` are those already generated for the passage.
    """
    passage = passages[empty_pair.passage]
    payload: dict[str, object] = {"passage": passage.text}
    payload |= {"subject": passage.title} if passage.title else {}
    payload |= {} if empty_pair.second_passage is None else {"second_passage": passages[empty_pair.second_passage].text}
    payload |= {"already_asked": earlier_questions} if earlier_questions else {}
    # Told only to use "the passage's language", a small model may pick any.
    target_language = resolve_language(language, passage) or "the language that the passage is written in"
    prompt = f"{load_prompt('write_pair')}\n\n{load_prompt(f'write_{empty_pair.kind}')}"
    prompt = prompt.replace("$language", LANGUAGE_NAMES.get(target_language, target_language))
    schema = dict.fromkeys(_FIELDS_BY_KIND[empty_pair.kind], STRING_SCHEMA)
    body = build_json_request(models.config.writer, prompt, json.dumps(payload, ensure_ascii=False), "pair", schema)

    def parse_reply(reply: ModelReply) -> Pair | None:
        fields = find_last_object(reply.text, "question") or {}
        values = {_PAIR_FIELD_NAMES.get(name, name): fields.get(name) for name in schema if name not in _SCRATCH_FIELDS}
        texts: dict[str, Any] = {name: clean_reply_text(value) for name, value in values.items()}
        is_valid = all(isinstance(value, str | int | float) for value in values.values())
        return empty_pair._replace(**texts) if is_valid else None

    outcome = await models.request_parsed_reply(body, parse_reply, load_prompt("write_pair_reminder"))
    return outcome if isinstance(outcome, Pair) else empty_pair


def clean_reply_text(value: object) -> str:
    return replace_surrogates(str(value)).strip()
