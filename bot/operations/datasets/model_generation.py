"""Generate and verify pairs with a model. Each pair is stored as it arrives."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bot.operations.runtime.context import Context
from evaluators.documents.passages import Passage
from evaluators.errors import EndpointDown, InputError, ModelError, NoReply
from evaluators.generation.kinds import QuestionKind, choose_next_kind
from evaluators.generation.pairs import Pair, PairRejection, spread_indexes
from evaluators.generation.retriever import PassageRetriever
from evaluators.generation.rules import DuplicatePairIndex, is_reworded, validate_written_pair
from evaluators.generation.verification import verify_pair
from evaluators.generation.writer import write_pair
from evaluators.models.failures import HaltedError, RequestRejectedError
from evaluators.models.session import Models
from storage import generations

# A passage is exhausted once its rejected pairs exceed its accepted ones by this many.
MAX_FLAWS_PER_PASSAGE = 4
# This many consecutive refusals indicate a server fault, not an oversized passage.
MAX_CONSECUTIVE_REFUSALS = 5
CANCEL_POLL_SECONDS = 0.3


def create_writer_session(context: Context, writer: str, halt: asyncio.Event | None = None) -> Models:
    """Return a session that sends every request to `writer`, so that one model's price applies to all."""
    config = replace(context.settings.models, writer_model=writer, judge_model=writer)
    if not config.is_available:
        raise InputError("generate.needs_model")
    return Models(context.services.get_endpoint(config), config, stop_event=halt)


class GenerationProgress(NamedTuple):
    generation_id: int
    accepted_count: int
    target_count: int


class GenerationSession:
    """One execution of a generation. It resumes from the stored pairs."""

    def __init__(self, context: Context, generation: generations.Generation, passages: Sequence[Passage]) -> None:
        self._store, self._job, self._generation, self._passages = context.store, context.job, generation, passages
        self._request = request = generation.request
        self._halt = asyncio.Event()
        self._models = create_writer_session(context, request.writer or "", self._halt)
        self._related = PassageRetriever(passages)
        self._repeats = DuplicatePairIndex(draft.pair for draft in generation.kept_drafts)
        has_several_passages = len({passage.text for passage in passages}) > 1
        self._kinds = [kind for kind in request.kinds if kind != "two_passages" or has_several_passages]
        passage_indexes = range(len(passages)) if request.only is None else request.only
        indexes = [passage_indexes[position] for position in spread_indexes(len(passage_indexes), request.count)]
        self._pairs_by_passage: dict[int, list[tuple[Pair, bool]]] = {index: [] for index in indexes}
        for draft in generation.drafts:
            if draft.pair.passage in self._pairs_by_passage:
                self._pairs_by_passage[draft.pair.passage].append((draft.pair, not draft.flaw))
        earlier_drafts = generation.drafts[: request.after]
        self._earlier_flaw_counts = Counter(draft.pair.passage for draft in earlier_drafts if draft.flaw)
        self._attempt_counts: Counter[QuestionKind] = Counter(draft.pair.kind for draft in generation.recent_drafts)
        # A pair that a user rejected while the generation was stopped is not replaced.
        self._accepted_count = generation.passed_count
        self._refusals = dict(generation.refusals)
        self._errors_by_passage: dict[int, ModelError] = {}
        self._consecutive_refusals = 0
        self._fatal_error: ModelError | None = None

    async def run(self) -> bool:
        """Generate pairs in rounds of one per passage. Return False if cancelled.

        Raises `ModelError` on a fatal server error, or if pairs are missing that resuming could still produce.
        """
        generation_task = asyncio.create_task(self._run_rounds())
        cancellation_task = asyncio.create_task(self._wait_for_cancellation())
        try:
            await asyncio.wait([generation_task, cancellation_task], return_when=asyncio.FIRST_COMPLETED)
            (generation_task if generation_task.done() else cancellation_task).result()
            return generation_task.done()
        finally:
            self._halt.set()
            generation_task.cancel()
            cancellation_task.cancel()
            await asyncio.wait([generation_task, cancellation_task])
            await self._save_progress()

    async def _wait_for_cancellation(self) -> None:
        """Poll the cancellation flag, which is stored so that it survives a restart."""
        while not await self._store.read(generations.is_generation_cancelled, self._generation.id):  # noqa: ASYNC110
            await asyncio.sleep(CANCEL_POLL_SECONDS)

    async def _run_rounds(self) -> None:
        # Limit concurrency per pair, not per request, so that a pair is stored before the next is billed.
        semaphore = asyncio.Semaphore(self._models.config.concurrency)
        while self._kinds and (passage_indexes := self._select_next_passages()):
            self._report_progress()
            await asyncio.gather(*(self._attempt_pair(index, semaphore) for index in passage_indexes))
            if self._fatal_error:
                raise self._fatal_error
        if self._accepted_count >= self._request.count:
            self._refusals = {index: str(error) for index, error in self._errors_by_passage.items()}
            return
        for index, error in self._errors_by_passage.items():
            # Skip a passage that is refused in a second session, unless the server may be refusing everything.
            is_content_error = isinstance(error, RequestRejectedError) and error.is_content_error
            is_passage_specific = self._models.reply_count or is_content_error
            if not (is_passage_specific and index in self._generation.refusals and self._accepted_count):
                raise error

    def _select_next_passages(self) -> list[int]:
        """Return the passage indexes for the next round: those with the fewest attempts, evenly spaced."""
        missing_count, pairs = self._request.count - self._accepted_count, self._pairs_by_passage
        remaining_count = min(missing_count, self._request.max_attempts - self._attempt_counts.total())
        usable = [index for index in pairs if index not in self._errors_by_passage and self._can_yield_pairs(index)]
        if remaining_count <= 0:
            # A refusal does not count as an attempt, so resuming attempts those passages.
            return [index for index in usable if index in self._refusals and not pairs[index]][: max(0, missing_count)]
        min_attempts = min((len(pairs[index]) for index in usable), default=0)
        candidates = [index for index in usable if len(pairs[index]) == min_attempts]
        if min_attempts:
            candidates = [candidates[position] for position in spread_indexes(len(candidates), remaining_count)]
        return candidates[:remaining_count]

    def _can_yield_pairs(self, passage_index: int) -> bool:
        pairs = self._pairs_by_passage[passage_index]
        if self._request.only is not None and any(is_kept and pair.kind != "unanswerable" for pair, is_kept in pairs):
            return False
        excess_flaw_count = sum(-1 if is_kept else 1 for _, is_kept in pairs)
        return excess_flaw_count - self._earlier_flaw_counts[passage_index] < MAX_FLAWS_PER_PASSAGE

    async def _attempt_pair(self, passage_index: int, semaphore: asyncio.Semaphore) -> None:
        async with semaphore:
            kind = choose_next_kind(self._kinds, self._attempt_counts)
            self._attempt_counts[kind] += 1
            try:
                pair, rejection = await self._generate_pair(passage_index, kind)
            except (HaltedError, ModelError) as error:
                self._attempt_counts[kind] -= 1
                return self._record_error(passage_index, error)
            self._consecutive_refusals = 0
            self._refusals.pop(passage_index, None)
            # Another pair may have been kept while this one was being verified.
            if not (rejection := rejection or (PairRejection("repeat") if pair in self._repeats else None)):
                self._repeats.add(pair)
                self._accepted_count += 1
            self._pairs_by_passage[passage_index].append((pair, not rejection))
            await self._save_progress((pair, rejection))
            return self._report_progress()

    async def _generate_pair(self, passage_index: int, kind: QuestionKind) -> tuple[Pair, PairRejection | None]:
        earlier_pairs = [pair for pair, _ in self._pairs_by_passage[passage_index]]
        blank_pair = Pair(passage_index, "", "", "", kind)
        if kind == "two_passages":
            used_partners = [pair.second_passage for pair in earlier_pairs]
            partner = await asyncio.to_thread(self._related.find_similar_passage, passage_index, used_partners)
            blank_pair = blank_pair._replace(second_passage=partner)
        earlier_questions = [pair.question for pair in earlier_pairs if pair.question]
        pair = await write_pair(self._models, blank_pair, self._passages, self._request.language, earlier_questions)
        if rejection := validate_written_pair(pair, self._passages, self._request.language):
            return pair, rejection
        if kind == "reworded" and not is_reworded(pair, self._passages[passage_index]):
            if "direct" not in self._kinds:
                return pair, PairRejection("copied")
            pair = pair._replace(kind="direct")
        if pair in self._repeats:
            return pair, PairRejection("repeat")
        return pair, await verify_pair(self._models, pair, self._related)

    def _record_error(self, passage_index: int, error: HaltedError | ModelError) -> None:
        if isinstance(error, HaltedError):
            return
        if not isinstance(error, EndpointDown | NoReply):
            self._errors_by_passage[passage_index], self._refusals[passage_index] = error, str(error)
            self._consecutive_refusals += passage_index not in self._generation.refusals or not self._accepted_count
            if self._consecutive_refusals < MAX_CONSECUTIVE_REFUSALS:
                return
        self._fatal_error = self._fatal_error or error
        self._halt.set()

    async def _save_progress(self, *pairs: tuple[Pair, PairRejection | None]) -> None:
        usage = [model_usage.usage for model_usage in self._models.take_usage().values()]
        await self._store.write(generations.add_drafts, self._generation.id, pairs, usage, dict(self._refusals))

    def _report_progress(self) -> None:
        self._job.report_progress(GenerationProgress(self._generation.id, self._accepted_count, self._request.count))
