"""Find the saved cases whose passage has changed or been removed, and update them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

from rapidfuzz import fuzz

from evaluators.core.cases import Case, compute_digest
from evaluators.datasets.ids import replace_question
from evaluators.documents.labels import Fact
from evaluators.documents.passages import Passage
from evaluators.generation.cases import (
    CaseBuilder,
    add_case_checksum,
    get_case_contexts,
    get_case_quotes,
    get_case_sources,
    get_passage_digests,
    get_source_file,
    get_source_location,
    is_case_edited,
)
from evaluators.generation.pairs import Pair
from evaluators.generation.retriever import PassageRetriever
from evaluators.generation.rules import SENTENCE_END, has_quote, validate_reference
from evaluators.generation.tables import TablePairGenerator, build_comparison_pair
from evaluators.generation.templates import format_question, index_question_facts, select_question_facts
from evaluators.generation.verification import build_question_message, matches_reference, verify_pair
from evaluators.generation.versions import (
    ROW_NUMBER,
    find_similar_texts,
    get_passage_key,
    get_passage_name,
    match_renamed,
    split_by_file,
)
from evaluators.generation.writer import STRING_SCHEMA, clean_reply_text
from evaluators.judges.model import UnreadableReplyError, build_json_request, load_prompt
from evaluators.judges.verdicts import find_last_object
from evaluators.models.session import ModelReply, Models
from evaluators.targets.search import mentions_title
from evaluators.text import normalize_for_comparison

# A shorter FAQ answer, such as "Yes.", can belong to any question.
MIN_DISTINCTIVE_ANSWER_LENGTH = 20


class CorpusRevision:
    """A new version of some documents, against which saved cases are checked.

    `sheet` names the one sheet of each workbook that was read, if the others were not. `earlier_corpora` are the
    stored versions that the cases' passages come from, newest first.
    """

    def __init__(
        self,
        passages: Sequence[Passage],
        writer: str | None,
        sheet: str | None = None,
        earlier_corpora: Sequence[Sequence[Passage]] = (),
    ) -> None:
        self.passages = passages
        self._versions = split_by_file(passages, is_single_sheet=bool(sheet))
        self._earlier_corpora = earlier_corpora
        self._retriever = PassageRetriever(passages)
        self._case_builder = CaseBuilder(passages, writer)
        self._indexes_by_digest = {compute_digest(passage.text): index for index, passage in enumerate(passages)}
        self._indexes_by_file: defaultdict[str, list[int]] = defaultdict(list)
        self._indexes_by_location: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for index, passage in enumerate(passages):
            self._indexes_by_file[get_source_file(passage.source)].append(index)
            location = passage.text.partition("\n")[0] if passage.is_row else get_source_location(passage.source)
            self._indexes_by_location[get_source_file(passage.source), location].append(index)

    def covers_source(self, source: str) -> bool:
        """Return whether this revision includes the file or sheet of `source`."""
        version = self._versions.get(get_source_file(source))
        return bool(version and version.covers_source(source))

    def is_stale(self, case: Case) -> bool:
        """Return whether a passage of the case has changed or gone, or a new one may answer an unanswerable case."""
        sources, digests = get_case_sources(case), get_passage_digests(case)
        covered_digests = (key for source, key in zip(sources, digests, strict=False) if self.covers_source(source))
        if any(digest not in self._indexes_by_digest for digest in covered_digests):
            return True
        if not (case.should_decline and digests and sources and self.covers_source(sources[0])):
            return False
        question, is_extracted = case.question or "", case.metadata["origin"] == "extracted"
        # An extracted question is about one named row, so no row of another name can answer it.
        return any(
            compute_digest(nearest.text) not in digests
            and not (is_extracted and nearest.is_row and nearest.title and not mentions_title(question, nearest.title))
            for nearest in self._find_nearest_passages(case)[:1]
        )

    def update_by_rule(self, case: Case) -> Case | None:
        """Return `case` updated to the current documents, or None if no rule applies."""
        if pair := self._extracted_pairs.get(case.question or ""):
            return self._merge_into_case(case, pair)
        if case.should_decline:
            # The case stays unanswerable only if extraction still generates its question as such.
            rows = [self._indexes_by_digest[compute_digest(row.text)] for row in self._find_nearest_passages(case)]
            pair = self._tables.find_unanswerable(case.question or "", rows)
            return pair and self._merge_into_case(case, pair)
        if updated := self._update_from_fact(case):
            return updated
        if not (indexes := self._find_successors(case)):
            return None
        reworded = self._rename_subjects(case)
        if indexes[1:] and (pair := self._find_comparison(reworded, indexes)):
            return self._merge_into_case(case, pair)
        successors = (self.passages[index] for index in indexes)
        if any(map(partial(_is_subject_missing, reworded), get_case_sources(case), successors, strict=False)):
            return None
        quotes = get_case_quotes(case)
        # An FAQ's answer is its own quote, and may have grown around it.
        earlier, answer = self._earlier_passages.get(get_case_contexts(case)[0]), self.passages[indexes[0]].answer
        is_same_entry = earlier and earlier.answer == answer and len(answer or "") >= MIN_DISTINCTIVE_ANSWER_LENGTH
        if (answer is not None and not is_same_entry) or len(quotes) != len(indexes):
            return None
        if not all(map(self._contains_quote, indexes, quotes, strict=True)):
            return None
        return self._merge_into_case(case, _build_pair(reworded, indexes, case.reference or "", quotes))

    async def update_by_model(self, models: Models, case: Case, earlier: Case | None) -> Case | None:
        """Return `case` with the model's answer from the new passages, or None if it gives no valid answer.

        `earlier` is the turn before a follow-up.
        """
        reworded = self._rename_subjects(case)
        question = reworded.question or ""
        if case.should_decline:
            nearest = self._find_nearest_passages(reworded)
            pair = Pair(self.passages.index(nearest[0]), question, "", "", "unanswerable") if nearest else None
            if pair and not (rejection := await verify_pair(models, pair, self._retriever)):
                return self._merge_into_case(case, pair)
            indexes = [pair.passage] if pair and rejection and rejection.flaw == "answerable" else []
        else:
            indexes = self._find_successors(case)
        passages = [self.passages[index] for index in indexes]
        if not passages:
            return None
        turn = earlier and {"question": earlier.question or ""}
        answer, quotes = await _request_new_answer(models, build_question_message(passages, question, turn))
        valid_quotes = ["\n".join(quote for quote in quotes if has_quote(passage.text, quote)) for passage in passages]
        if not (answer and all(valid_quotes)):
            return None
        may_echo, old_reference = case.metadata.get("kind") == "false_premise", case.reference or ""
        quoted = "\n".join(valid_quotes)
        if validate_reference(question, answer, quoted, passages, may_echo):
            return None
        is_same = False
        if old_reference and not validate_reference(question, old_reference, quoted, passages, may_echo):
            with suppress(UnreadableReplyError):
                is_same = await matches_reference(models, question, answer, old_reference)
        reference = old_reference if is_same else answer
        return self._merge_into_case(case, _build_pair(reworded, indexes, reference, valid_quotes))

    @cached_property
    def _tables(self) -> TablePairGenerator:
        return TablePairGenerator(self.passages, index_question_facts(self.passages))

    @cached_property
    def _extracted_pairs(self) -> dict[str, Pair]:
        """The pair for each question that extraction would ask, unless the documents give it two answers."""
        pairs: defaultdict[str, dict[str, Pair]] = defaultdict(dict)
        for index, passage in enumerate(self.passages):
            for fact in select_question_facts(passage):
                question = format_question(fact, passage.language)
                pairs[question].setdefault(fact.value, Pair(index, question, fact.value, fact.quote))
        return {question: by_answer.popitem()[1] for question, by_answer in pairs.items() if len(by_answer) == 1}

    @cached_property
    def _earlier_passages(self) -> dict[str, Passage]:
        return {passage.text: passage for corpus in reversed(self._earlier_corpora) for passage in corpus}

    @cached_property
    def _renamed_indexes(self) -> dict[str, int]:
        """The index of each passage whose heading, question or row name has changed, by its earlier text."""
        matches = (match_renamed(corpus, self.passages) for corpus in reversed(self._earlier_corpora))
        return {text: index for renamed in matches for text, index in renamed.items()}

    @cached_property
    def _indexes_by_key(self) -> dict[tuple[str, str], list[int]]:
        indexes: dict[tuple[str, str], list[int]] = {}
        for index, passage in enumerate(self.passages):
            indexes.setdefault(get_passage_key(passage), []).append(index)
        return indexes

    def _update_from_fact(self, case: Case) -> Case | None:
        """Return an extracted case with the current form of its fact, where its question no longer finds that."""
        earlier = self._earlier_passages.get(case.context or "")
        if not earlier or case.metadata["origin"] != "extracted":
            return None
        old_facts = list(select_question_facts(earlier))
        quoted_facts = [fact for fact in old_facts if [fact.quote] == get_case_quotes(case)]
        if len(quoted_facts) != 1:
            return None
        indexes = self._indexes_by_key.get(get_passage_key(earlier), [])
        if earlier.text in self._renamed_indexes:
            indexes = [self._renamed_indexes[earlier.text]]
        questions = {
            format_question(fact, self.passages[index].language)
            for index in indexes
            for fact in select_question_facts(self.passages[index])
            if _is_same_fact(quoted_facts[0], fact, old_facts, earlier, self.passages[index])
        }
        if len(questions) != 1 or not (pair := self._extracted_pairs.get(questions.pop())):
            return None
        if pair.question != format_question(quoted_facts[0], earlier.language):
            return self._merge_into_case(case, pair)
        # The document's wording is unchanged, so the case's own wording is a person's, and stays marked as edited.
        return add_case_checksum(self._merge_into_case(case, pair._replace(question=case.question or "")), True)

    def _rename_subjects(self, case: Case) -> Case:
        """Return `case` with each former heading or row name in its question replaced by the current one."""
        question = case.question or ""
        for context in filter(self._renamed_indexes.__contains__, get_case_contexts(case)):
            earlier, current = self._earlier_passages[context], self.passages[self._renamed_indexes[context]]
            old_name, new_name = get_passage_name(earlier), get_passage_name(current)
            is_still_named = not current.is_row and mentions_title(current.text, old_name)
            if not earlier.question and mentions_title(question, old_name) and not is_still_named:
                pattern = rf"(?<![a-z0-9]){re.escape(old_name)}(?![a-z0-9])"
                question = new_name.join(re.split(pattern, question, maxsplit=1, flags=re.I))
        return case._replace(question=question)

    def _contains_quote(self, index: int, quote: str) -> bool:
        """Return whether the passage contains `quote` as whole sentences or lines, so "$5" does not match "$50"."""
        passage, sentences = self.passages[index], _split_sentences(quote)
        if not (sentences and sentences <= _split_sentences(passage.text)):
            return False
        # A labelled value does not count if the passage has another value under the same label.
        facts = passage.facts
        labels = {(fact.subject, fact.label) for fact in facts if fact.quote == quote}
        return len({fact.value for fact in facts if (fact.subject, fact.label) in labels}) <= 1

    def _find_nearest_passages(self, case: Case) -> list[Passage]:
        return self._case_builder.find_nearest_passages(case.question or "", get_case_sources(case)[0])

    def _find_comparison(self, case: Case, indexes: Sequence[int]) -> Pair | None:
        first, second = ([(index, fact) for fact in select_question_facts(self.passages[index])] for index in indexes)
        same_label = [(left, right) for left in first for right in second if left[1].label == right[1].label]
        pairs = (build_comparison_pair(left, right, self.passages[indexes[0]].language) for left, right in same_label)
        return next((pair for pair in pairs if pair and pair.question == case.question), None)

    def _find_successors(self, case: Case) -> list[int]:
        """Return the indexes of the passages that replace those of `case`, or [] unless each has one."""
        origins = zip(get_case_sources(case), get_case_contexts(case), get_case_quotes(case), strict=False)
        indexes = [index for origin in origins if (index := self._find_successor(*origin)) is not None]
        return indexes if len(indexes) == len(get_case_contexts(case)) else []

    def _find_successor(self, source: str, context: str, quote: str) -> int | None:
        if (unchanged_index := self._indexes_by_digest.get(compute_digest(context))) is not None:
            return unchanged_index
        if context in self._renamed_indexes:
            return self._renamed_indexes[context]
        file, is_row = get_source_file(source), ROW_NUMBER.search(get_source_location(source))
        # A row is identified by its first line, because its number changes and all rows are similar.
        location = context.partition("\n")[0] if is_row else get_source_location(source)
        candidates = self._indexes_by_location.get((file, location), [])
        if not candidates and not is_row:
            texts = {index: self.passages[index].text for index in self._indexes_by_file.get(file, [])}
            candidates = find_similar_texts(context, texts)

        def compute_similarity(index: int) -> tuple[float, float]:
            return fuzz.partial_ratio(quote, self.passages[index].text), fuzz.ratio(context, self.passages[index].text)

        return max(candidates, key=compute_similarity, default=None)

    def _merge_into_case(self, old: Case, pair: Pair) -> Case:
        """Return `old` with the question, reference and passages of `pair`. Its other columns and its turn are kept."""
        (new,) = self._case_builder.build_cases(pair)
        retained = {name: value for name, value in old.metadata.items() if name not in ("quote", "passages")}
        metadata = retained | dict(new.metadata)
        if old.should_decline == new.should_decline:
            metadata |= {name: retained[name] for name in ("kind", "origin") if name in retained}
        updated = old._replace(context=new.context, should_decline=new.should_decline)
        updated = updated if pair.question == old.question else replace_question(updated, pair.question)
        is_same = new.reference == old.reference
        updated = updated if is_same else updated._replace(references=new.references, reference_json=None)
        # A manually edited reference that survives an update stays marked as edited.
        return add_case_checksum(updated._replace(metadata=metadata), is_same and is_case_edited(old))


def _is_same_fact(old: Fact, new: Fact, old_facts: Sequence[Fact], earlier: Passage, current: Passage) -> bool:
    """Return whether `new` is `old`: the same FAQ entry, the same label, or the same value under a new label."""
    if old.is_faq or new.is_faq:
        return bool(earlier.question and current.question)
    if new.subject != (current.title if old.subject == earlier.title else old.subject):
        return False
    is_new_label = all(fact.label != new.label for fact in old_facts)
    return new.label == old.label or (is_new_label and new.value == old.value)


def _is_subject_missing(case: Case, source: str, successor: Passage) -> bool:
    """Return whether the question names a heading that the new passage lacks, as when a product is replaced."""
    heading = get_source_location(source).rpartition(" > ")[2]
    successor_text = f"{successor.source}\n{successor.text}"
    return mentions_title(case.question or "", heading) and not mentions_title(successor_text, heading)


def _split_sentences(text: str) -> set[str]:
    return {normalize_for_comparison(part).strip("-.。") for part in SENTENCE_END.split(text)} - {""}


def _build_pair(case: Case, indexes: Sequence[int], reference: str, quotes: Sequence[str]) -> Pair:
    if indexes[1:]:
        return Pair(indexes[0], case.question or "", reference, quotes[0], "two_passages", indexes[1], quotes[1])
    return Pair(indexes[0], case.question or "", reference, quotes[0])


async def _request_new_answer(models: Models, user_message: str) -> tuple[str, list[str]]:
    """Return the model's answer and its supporting quotes, or ("", []) if the reply cannot be parsed."""
    schema = {"quotes": {"type": "array", "items": STRING_SCHEMA, "maxItems": 4}, "answer": STRING_SCHEMA}
    body = build_json_request(models.config.writer, load_prompt("answer_again"), user_message, "answer_again", schema)

    def parse_reply(reply: ModelReply) -> tuple[str, list[str]] | None:
        match find_last_object(reply.text, "quotes"):
            case {"quotes": list(quotes), "answer": str() | int() | float() as answer}:
                return clean_reply_text(answer), list(map(clean_reply_text, quotes))
        return None

    outcome = await models.request_parsed_reply(body, parse_reply, load_prompt("write_pair_reminder"))
    return ("", []) if isinstance(outcome, ModelReply) else outcome
