"""The built-in question answering over documents."""

import asyncio
import json
import re
from collections.abc import Sequence
from itertools import batched

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case, Message
from evaluators.core.trace import TraceStep, record_trace_step
from evaluators.documents.labels import Fact
from evaluators.documents.passages import Passage
from evaluators.errors import ModelError
from evaluators.judges.builtin.terms import TokenizedText
from evaluators.judges.model import load_prompt
from evaluators.models import local
from evaluators.models.session import Models
from evaluators.targets.base import Target
from evaluators.targets.model import request_model_answer
from evaluators.targets.search import PassageIndex, mentions_title, tokenize_for_search
from evaluators.text import detect_language_by_script
from evaluators.threads import run_in_new_thread

DEFAULT_PASSAGE_COUNT = 4
LOCAL_BATCH_SIZE = 32
# The fraction of a question's terms that a passage must contain to be quoted. Table rows resemble each other, so a row
# that the question does not name needs more.
MIN_TERM_COVERAGE, MIN_ROW_TERM_COVERAGE = 1 / 3, 0.8

_INTERROGATIVE = re.compile("什么|多少|多久|哪[里些个]?|怎么样?|如何|几|何|どの(?:くらい|ような)|いくら")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")


class DocsTarget(Target):
    """Retrieves `passage_count` passages. `embedder` names a local embedding model that replaces the server's."""

    def __init__(
        self,
        passages: Sequence[Passage],
        models: Models | None,
        embedder: str | None = None,
        passage_count: int = DEFAULT_PASSAGE_COUNT,
    ) -> None:
        self.concurrency = models.config.concurrency if models else 1
        self._passages = passages
        self._models = models
        self._embedder = embedder
        self._passage_count = passage_count
        self._embedding_warning = ""

    async def open(self) -> None:
        self._index = await run_in_new_thread(PassageIndex, self._passages)
        if self._embedder:
            # Embed in batches, so that cancelling the run does not wait for the whole corpus.
            vectors: list[list[float]] = []
            for texts in batched((passage.text for passage in self._passages), LOCAL_BATCH_SIZE, strict=False):
                vectors += await asyncio.to_thread(local.embed_texts, self._embedder, texts)
            self._index.add_vectors(vectors)
        elif self._models:
            try:
                first = await self._models.embed(self._passages[0].text)
                rest = await asyncio.gather(*(self._models.embed(passage.text) for passage in self._passages[1:]))
                self._index.add_vectors([first, *rest])
            except ModelError as error:
                # Many servers have a chat model and nothing else.
                self._embedding_warning = translate("target.no_vectors", cause=error)

    async def ask(self, case: Case, session: str = "") -> Answer:
        question = case.question or ""
        earlier_questions = [message.content for message in case.messages if message.role == "user"]
        # A follow-up may not name its subject, which the question before it does.
        query = "\n".join([*earlier_questions[-1:], question])
        vector = await self._embed(query)
        passages = await asyncio.to_thread(self._index.search, query, self._passage_count, vector)
        retrieved = tuple(passage.text for passage in passages)
        sources = "\n".join(filter(None, [*(passage.source for passage in passages), self._embedding_warning]))
        record_trace_step(TraceStep("BM25" if vector is None else "BM25 + embeddings", {"query": query}, sources))
        if not self._models:
            return Answer(await asyncio.to_thread(extract_answer, question, passages), retrieved=retrieved)
        history = {"earlier_questions": earlier_questions} if earlier_questions else {}
        prompt_inputs = json.dumps({**history, "question": question, "passages": retrieved}, ensure_ascii=False)
        writer, chat = self._models.config.writer, [Message("user", prompt_inputs)]
        answer = await request_model_answer(self._models, writer, load_prompt("answer"), chat, temperature=0)
        return answer._replace(retrieved=retrieved)

    async def _embed(self, question: str) -> Sequence[float] | None:
        if self._embedder:
            return (await asyncio.to_thread(local.embed_texts, self._embedder, [question]))[0]
        return await self._models.embed(question) if self._models and self._index.vectors is not None else None


def extract_answer(question: str, ranked_passages: Sequence[Passage]) -> str:
    """Return up to two lines that best match `question`, from the passages with the top passage's title."""
    if not ranked_passages or not _is_relevant(question, ranked_passages[0]):
        return translate("target.dont_know", detect_language_by_script(question))
    title = ranked_passages[0].title
    if len(compared_facts := _find_compared_facts(question, ranked_passages)) > 1:
        return "; ".join(f"{fact.subject}: {fact.value}" for fact in compared_facts)
    passages = [passage for passage in ranked_passages if passage.title == title] if title else ranked_passages[:1]
    if fact := _find_requested_fact(question, [fact for passage in passages for fact in passage.facts]):
        return fact.value if fact.is_faq else fact.quote
    sentences = dict.fromkeys(part.strip() for passage in passages for part in _SENTENCE_END.split(passage.text))
    scores = {sentence: _count_shared_terms(question, sentence, title) for sentence in sentences if sentence != title}
    if not (max_score := max(scores.values(), default=0)):
        return translate("target.dont_know", detect_language_by_script(question))
    return "\n".join([sentence for sentence, score in scores.items() if score == max_score][:2])


def _find_compared_facts(question: str, passages: Sequence[Passage]) -> list[Fact]:
    """Return the requested fact of each row that `question` names. A title inside a longer title is ignored."""
    facts = []
    for passage in sorted(passages, key=lambda passage: -len(passage.title or "")):
        is_named = passage.is_row and mentions_title(question, passage.title)
        if is_named and (fact := _find_requested_fact(question, passage.facts)):
            facts.append(fact)
            question = question.replace(passage.title or "", " ")
    return facts


def _find_requested_fact(question: str, facts: Sequence[Fact]) -> Fact | None:
    """Return the fact whose label is in `question`, preferring the longest subject and then the longest label."""

    def tokenize_label(fact: Fact) -> set[str]:
        return set(tokenize_for_search(re.sub(r"_|(?<=[a-z])(?=[A-Z][a-z])", " ", fact.label)))

    def rank_fact(fact: Fact) -> tuple[int, int]:
        return len(fact.subject or "") if mentions_title(question, fact.subject) else 0, len(tokenize_label(fact))

    def is_requested(fact: Fact) -> bool:
        return set() < tokenize_label(fact) <= set(tokenize_for_search(question.replace(fact.subject or "\0", " ")))

    return max(filter(is_requested, facts), key=rank_fact, default=None)


def _count_shared_terms(question: str, sentence: str, title: str | None) -> int:
    parsed_question, parsed_sentence = TokenizedText(_INTERROGATIVE.sub(" ", question)), TokenizedText(sentence)
    terms = parsed_question.exclude_question_terms(TokenizedText(title or ""))
    return sum(bool(parsed_sentence.find_occurrences(term, parsed_question)) for term in terms)


def _is_relevant(question: str, passage: Passage) -> bool:
    if mentions_title(question, passage.title):
        # "Galaxy S24 FE" and "Galaxy S24+" are not the Galaxy S24.
        suffix_match = re.search(rf"{re.escape(passage.title or '')}(\+| [A-Z0-9]\w*)", question)
        return not suffix_match or suffix_match[1].strip() in passage.text
    parsed_question, parsed_passage = TokenizedText(_INTERROGATIVE.sub(" ", question)), TokenizedText(passage.text)
    terms = parsed_question.terms
    missing_terms = [term for term in terms if not parsed_passage.find_occurrences(term, parsed_question)]
    if passage.is_row and any(term.kind == "number" for term in missing_terms):
        return False
    return len(missing_terms) <= (1 - (MIN_ROW_TERM_COVERAGE if passage.is_row else MIN_TERM_COVERAGE)) * len(terms)
