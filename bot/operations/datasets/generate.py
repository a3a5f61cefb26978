"""Generate question-answer pairs from documents, and convert them to a dataset's cases."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from pydantic import BaseModel

from bot.operations.datasets.datasets import derive_dataset_name, validate_name
from bot.operations.datasets.document_versions import find_dependent_datasets
from bot.operations.datasets.model_generation import GenerationSession
from bot.operations.datasets.pair_reviews import apply_earlier_reviews
from bot.operations.datasets.saving import NewCases
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.spending import ApprovalRequired, SpendingDeclined
from evaluators.catalogue import Notice
from evaluators.core.cases import Case
from evaluators.datasets.grids import ReadOptions
from evaluators.datasets.turns import renumber_turns
from evaluators.documents.passages import Passage, read_documents
from evaluators.errors import InputError
from evaluators.generation import extraction, languages
from evaluators.generation.cases import CaseBuilder, get_case_sources, get_source_file, is_case_edited
from evaluators.generation.coverage import Coverage, compute_coverage
from evaluators.generation.kinds import EXTRACTION_SHARES, QUESTION_KINDS, QuestionKind
from evaluators.generation.pairs import PairRejection
from evaluators.threads import run_in_new_thread
from storage import corpora, datasets, generations
from storage.generations import Draft, Generation, GenerationRequest, compute_max_attempts

DEFAULT_PAIR_COUNT = 50
MAX_PAIRS = 10_000
# A pair takes one call to write and at least one to verify. The maximum is for a two-passage pair.
MIN_CALLS_PER_PAIR, MAX_CALLS_PER_PAIR = 2, 7
_START_STEP = "generation"

# Returns the name and content of each document.
type DocumentLoader = Callable[[], Awaitable[Sequence[tuple[str, bytes]]]]


class PairRequest(BaseModel):
    count: int = DEFAULT_PAIR_COUNT
    language: str | None = None
    by_rule: bool = False
    # Empty means every kind.
    kinds: list[QuestionKind] = []
    # The destination dataset, by default named after the documents, and whether to skip the sections that it covers.
    dataset: str | None = None
    only_gaps: bool = False
    # A stored generation to continue instead: resume it, or fill the sections that have no question.
    generation: int | None = None
    continuing: Literal["resume", "fill"] | None = None


class GenerationResult(NamedTuple):
    generation: Generation
    coverage: Coverage
    # The datasets to check for stale cases, the destination first. Only `generate_pairs` lists them.
    dataset_names: Sequence[str] = ()


@operation(Permission.WRITE)
async def generate_pairs(
    context: Context, request: PairRequest, load_documents: DocumentLoader, options: Mapping[str, ReadOptions]
) -> GenerationResult:
    """Start or continue a generation, and run it until it finishes or is cancelled. `options` is by file name.

    `load_documents` is called only for a new generation, after approval. Raises `AmbiguousHeaderError` for a table
    whose header row must be selected.
    """
    dataset = request.dataset and validate_name(request.dataset)
    start = partial(_create_generation, context, request, load_documents, options)
    if request.generation:
        start = partial(_continue_generation, context, request.generation, request.continuing)
    generation_id = await context.job.run_once(_START_STEP, start)
    generation = await find_generation(context, generation_id)
    name, passages = dataset or generation.request.name, await load_generation_passages(context, generation)
    try:
        if not (generation.is_finished or generation.is_cancelled):
            await _write_drafts(context, generation, passages, name)
    finally:
        # The pairs of a generation that failed partway can be saved too.
        await context.store.write(apply_earlier_reviews, context.scope, generation_id, name)
    result = await load_generation_result(context, generation_id, name)
    dependent_names = await context.store.read(find_dependent_datasets, context.scope, passages)
    return result._replace(dataset_names=list(dict.fromkeys([name, *dependent_names])))


@operation(Permission.READ)
async def find_partial_result(context: Context, request: PairRequest) -> GenerationResult | None:
    """Return what the job has generated after `generate_pairs` raised, or None if it has no generation."""
    generation_id = context.job.state.checkpoints.get(_START_STEP, request.generation)
    return await load_generation_result(context, generation_id, request.dataset) if generation_id else None


def _require_approval(context: Context, paid_pair_count: int) -> None:
    state, min_calls = context.job.state, MIN_CALLS_PER_PAIR * paid_pair_count
    if state.request == "decline":
        raise SpendingDeclined(Notice("generate.declined"))
    if not state.approved and min_calls > context.settings.confirm_above:
        max_calls = MAX_CALLS_PER_PAIR * compute_max_attempts(paid_pair_count)
        raise ApprovalRequired(Notice("generate.confirm", count=paid_pair_count, fewest=min_calls, most=max_calls))


async def _create_generation(
    context: Context, request: PairRequest, load_documents: DocumentLoader, options: Mapping[str, ReadOptions]
) -> int:
    if not 1 <= request.count <= MAX_PAIRS:
        raise InputError("generate.count", most=MAX_PAIRS)
    models = context.settings.models
    writer = models.writer if models.is_available and not request.by_rule else None
    _require_approval(context, request.count if writer else 0)
    files = await load_documents()
    passages, notes = await run_in_new_thread(read_documents, files, options)
    name_counts = Counter(get_source_file(name) for name, _ in files)
    notes += [Notice("generate.same_name", name=name, count=count) for name, count in name_counts.items() if count > 1]
    language = request.language and languages.normalize_language(request.language)
    if language and not writer and any(passage.language != language for passage in passages):
        raise InputError("generate.translation")
    if not writer and (model_only_kinds := [kind for kind in request.kinds if kind not in EXTRACTION_SHARES]):
        raise InputError("generate.kinds_need_model", kinds=", ".join(model_only_kinds))
    sheet = next((file_options.sheet for file_options in options.values() if file_options.sheet), None)
    kinds = [kind for kind in QUESTION_KINDS if kind in (request.kinds or QUESTION_KINDS)]
    resolved = GenerationRequest(derive_dataset_name(files[0][0]), request.count, language, writer, notes, kinds, sheet)
    if request.only_gaps:
        saved_cases = await _load_saved_cases(context, validate_name(request.dataset or resolved.name))
        resolved = _restrict_to_gaps(resolved, compute_coverage(passages, (), saved_cases), request.count)
    return await context.store.write(generations.begin_generation, context.scope, resolved, passages, context.job.id)


async def _continue_generation(context: Context, generation_id: int, mode: Literal["resume", "fill"] | None) -> int:
    """Reopen a generation. Resuming stays within the approved cost, but filling may need a new approval."""
    generation, coverage, _ = await load_generation_result(context, generation_id)
    gap_request = None
    if mode == "fill":
        request = replace(generation.request, after=len(generation.drafts))
        gap_request = _restrict_to_gaps(request, coverage, DEFAULT_PAIR_COUNT)
        _require_approval(context, gap_request.count if request.writer else 0)
    if mode:
        await context.store.write(generations.reopen_generation, generation_id, gap_request)
    return generation_id


@operation(Permission.READ)
async def find_generation(context: Context, generation_id: int) -> Generation:
    if not (generation := await context.store.read(generations.find_generation, context.scope, generation_id)):
        raise InputError("generate.gone")
    return generation


@operation(Permission.READ)
async def find_generation_job_state(context: Context, generation_id: int) -> str | None:
    """Return the JSON state of the stored job that created the generation, if any."""
    return await context.store.read(generations.find_job_state, context.scope, generation_id)


async def _write_drafts(context: Context, generation: Generation, passages: Sequence[Passage], name: str) -> None:
    """Documents that yield no pair are an error, unless a dataset has cases from them, which may be stale."""
    request = generation.request
    if not request.writer:
        existing = [(draft.original_pair, draft.flaw and PairRejection(draft.flaw)) for draft in generation.drafts]
        extract = partial(extraction.extract_pairs, passages, request.count, request.kinds, request.only, existing)
        pairs = await run_in_new_thread(lambda: list(extract()))
        if not pairs and request.only is None and not await _has_cases_from(context, name, passages):
            raise InputError("generate.needs_model" if "direct" in request.kinds else "generate.needs_table")
        await context.store.write(generations.finish_generation, generation.id, pairs)
    elif await GenerationSession(context, generation, passages).run():
        await context.store.write(generations.finish_generation, generation.id)


async def _has_cases_from(context: Context, name: str, passages: Sequence[Passage]) -> bool:
    cases = await load_generated_cases(context, name)
    case_files = {get_source_file(source) for case in cases for source in get_case_sources(case)}
    has_same_file = any(get_source_file(passage.source) in case_files for passage in passages)
    return has_same_file or bool(await context.store.read(find_dependent_datasets, context.scope, passages))


@operation(Permission.WRITE)
async def cancel_generation(context: Context, generation_id: int) -> None:
    """Stop a generation, and keep its pairs so far."""
    if not await context.store.write(generations.cancel_generation, (await find_generation(context, generation_id)).id):
        raise InputError("generate.already_finished")


def _restrict_to_gaps(request: GenerationRequest, coverage: Coverage, max_count: int) -> GenerationRequest:
    """Return `request` restricted to one question per uncovered section, with the kinds that count as coverage."""
    passage_indexes = [index for gap in coverage.gaps.values() for index in (gap[:1] if request.writer else gap)]
    kinds: list[QuestionKind] = [kind for kind in request.kinds if kind in ("direct", "reworded")] or ["direct"]
    return replace(request, count=min(max_count, len(coverage.gaps)), kinds=kinds, only=passage_indexes)


@operation(Permission.READ)
async def load_generation_result(context: Context, generation_id: int, name: str | None = None) -> GenerationResult:
    """The coverage includes the cases of the dataset `name`, by default named after the documents."""
    generation = await find_generation(context, generation_id)
    passages = await load_generation_passages(context, generation)
    saved_cases = await _load_saved_cases(context, name or generation.request.name)
    kept_pairs = (draft.pair for draft in generation.kept_drafts)
    return GenerationResult(generation, compute_coverage(passages, kept_pairs, saved_cases))


async def _load_saved_cases(context: Context, name: str) -> list[Case]:
    version = await context.store.read(datasets.find_version_by_name, context.scope, name)
    return await context.store.read(lambda db: list(datasets.iter_cases(db, version.id))) if version else []


@operation(Permission.READ)
async def load_generated_cases(context: Context, name: str) -> list[Case]:
    return [case for case in await _load_saved_cases(context, name) if get_case_sources(case)]


@operation(Permission.READ)
async def load_generation_passages(context: Context, generation: Generation) -> list[Passage]:
    return await context.store.read(corpora.load_passages, generation.corpus_id)


@operation(Permission.READ)
async def build_generation_cases(context: Context, generation: Generation) -> list[Case]:
    """Return the accepted pairs as cases, in document order."""
    return await _convert_drafts(context, generation, generation.kept_drafts)


async def _convert_drafts(context: Context, generation: Generation, drafts: Sequence[Draft]) -> list[Case]:
    case_builder = CaseBuilder(await load_generation_passages(context, generation), generation.request.writer)
    ordered_drafts = sorted(drafts, key=lambda draft: draft.pair.passage)
    cases = (case for draft in ordered_drafts for case in case_builder.build_cases(draft.pair, draft.is_edited))
    return await run_in_new_thread(renumber_turns, cases)


async def build_cases_to_save(context: Context, generation: Generation, saved_cases: Collection[Case]) -> NewCases:
    """Return the accepted pairs as cases. A user-edited case in `saved_cases` overrides an unedited pair."""
    if not (cases := await build_generation_cases(context, generation)):
        raise InputError("generate.none_kept")
    edited_cases = {case.id: case for case in saved_cases if is_case_edited(case)}
    edited_drafts = [draft for draft in generation.kept_drafts if draft.is_edited and draft.is_reviewed]
    for case in await _convert_drafts(context, generation, edited_drafts):
        edited_cases.pop(case.id, None)
    cases = [edited_cases.get(case.id, case) for case in cases]
    # An edited question has a new id, so the pair as it was generated is withdrawn.
    withdrawn_drafts = [replace(draft, pair=draft.original_pair) for draft in edited_drafts]
    withdrawn_drafts += [draft for draft in generation.drafts if draft.flaw == "by_person"]
    dropped_ids = [case.id for case in await _convert_drafts(context, generation, withdrawn_drafts)]
    return NewCases(partial(iter, cases), generation.id, dropped_ids)
