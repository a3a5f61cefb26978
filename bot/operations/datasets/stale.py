"""Find generated cases whose source passage has changed, and update or retire them."""

import asyncio
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from bot.operations.datasets import document_versions, generate, model_generation, saving
from bot.operations.datasets.datasets import validate_name
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Case, compute_digest
from evaluators.datasets.turns import renumber_turns
from evaluators.errors import InputError, ModelError
from evaluators.generation.cases import get_case_sources, get_source_file, is_case_edited
from evaluators.generation.staleness import CorpusRevision
from evaluators.threads import run_in_new_thread
from storage import datasets, generations, stale_cases, suites
from storage.stale_cases import StaleCase


class Staleness(NamedTuple):
    version: datasets.DatasetVersion
    stale: list[StaleCase]
    # Notes on cases that could not be checked or regenerated.
    notes: Sequence[Notice] = ()

    @property
    def digest(self) -> str:
        """Digest of `stale`, so that a confirmation applies only to the list that was shown."""
        return compute_digest(repr(self.stale))

    @property
    def updatable_ids(self) -> list[str]:
        """The ids of the unedited cases that have a new reference."""
        return [case.id for case, renewed, _ in self.stale if renewed and not is_case_edited(case)]

    @property
    def retirable_ids(self) -> list[str]:
        """The ids of the unedited cases that have no new reference."""
        return [case.id for case, renewed, basis in self.stale if basis and not renewed and not is_case_edited(case)]

    def select_ids(self, ids: Collection[str], update: bool, retire: bool) -> tuple[list[str], list[str]]:
        """Return the ids to update and the ids to retire. A user-edited case is selected only if it is in `ids`."""
        if not ids:
            return self.updatable_ids if update else [], self.retirable_ids if retire else []
        replacements = {case.id: renewed for case, renewed, _ in self.stale}
        for case_id in ids:
            if case_id not in replacements:
                raise InputError("stale.not_stale", id=case_id, name=self.version.name)
            if update and not retire and not replacements[case_id]:
                raise InputError("stale.cannot_update", id=case_id)
        selected_ids = [case_id for case_id in replacements if case_id in ids]
        update_ids = [case_id for case_id in selected_ids if update and replacements[case_id]]
        return update_ids, [case_id for case_id in selected_ids if retire and case_id not in update_ids]


class Resolution(NamedTuple):
    updated_ids: list[str]
    retired_ids: list[str]
    # None if no case was selected.
    saved: saving.SaveResult | None


@operation(Permission.READ)
async def load_stale_cases(context: Context, name: str) -> Staleness:
    """Return the unresolved stale cases from the dataset's last check."""
    if not (version := await context.store.read(datasets.find_version_by_name, context.scope, validate_name(name))):
        raise InputError("error.no_dataset", name=name)
    return Staleness(version, await context.store.read(stale_cases.list_stale_cases, version))


@operation(Permission.WRITE)
async def check_staleness(context: Context, name: str, generation_id: int) -> Staleness | None:
    """Check the dataset `name` against the generation's documents, and store a replacement for each stale case.

    Return None if the channel has no such dataset. No case is changed.
    """
    generation = await generate.find_generation(context, generation_id)
    store, request = context.store, generation.request
    if not (version := await store.read(datasets.find_version_by_name, context.scope, validate_name(name))):
        return None
    cases = await generate.load_generated_cases(context, version.name or name)
    passages = await generate.load_generation_passages(context, generation)
    earlier_corpora = await store.read(document_versions.load_source_passages, context.scope, cases)
    revision = await run_in_new_thread(CorpusRevision, passages, request.writer, request.sheet, earlier_corpora)
    stale = {case.id: case for case in await run_in_new_thread(lambda: list(filter(revision.is_stale, cases)))}
    covered_ids = [case.id for case in cases if all(map(revision.covers_source, get_case_sources(case)))]
    current_ids = [case_id for case_id in covered_ids if case_id not in stale]
    await store.write(stale_cases.delete_stale_cases, version.dataset_id, current_ids)

    basis = f"{generation.corpus_id} {request.writer}"
    stored = await store.read(stale_cases.list_stale_cases, version)
    checked_ids = {entry.case.id for entry in stored if entry.basis == basis}
    # An unchanged sentence can be contradicted by a new adjacent one, which only a model detects.
    model_ids = {case.id for case in stale.values() if request.writer and case.metadata["origin"] != "extracted"}
    # Reuse only a model's replacements. Rule-based ones are free, and an earlier release's rules found fewer.
    reused_ids = checked_ids & model_ids
    unchecked_cases = [case for case in stale.values() if case.id not in reused_ids]
    model_cases = [case for case in unchecked_cases if case.id in model_ids]
    by_rule = (
        StaleCase(case, revision.update_by_rule(case), "" if case.id in model_ids else basis)
        for case in unchecked_cases
    )
    await store.write(stale_cases.add_stale_cases, version.dataset_id, await run_in_new_thread(lambda: list(by_rule)))
    notes = []
    if model_cases:
        notes = await _regenerate_references(context, generation, revision, version, model_cases, cases, basis)

    uncovered = [sources for sources in map(get_case_sources, cases) if not any(map(revision.covers_source, sources))]
    if files := list(dict.fromkeys(get_source_file(sources[0]) for sources in uncovered)):
        notes.append(Notice("stale.unchecked", count=len(uncovered), files=", ".join(files[:5])))
    return Staleness(version, await store.read(stale_cases.list_stale_cases, version), notes)


async def _regenerate_references(
    context: Context,
    generation: generations.Generation,
    revision: CorpusRevision,
    version: datasets.DatasetVersion,
    stale: Sequence[Case],
    all_cases: Sequence[Case],
    basis: str,
) -> list[Notice]:
    """Store the model's replacement for each case in `stale` as it arrives. Return a note if any request fails."""
    models = model_generation.create_writer_session(context, generation.request.writer or "")
    turns = sorted((case for case in all_cases if case.turn), key=lambda case: case.turn or ())
    previous_turns = {later.id: earlier for earlier, later in pairwise(turns) if later.turn and later.turn.number > 1}
    semaphore = asyncio.Semaphore(models.config.concurrency)
    errors: list[ModelError] = []

    async def regenerate_case(case: Case) -> None:
        async with semaphore:
            try:
                replacement = await revision.update_by_model(models, case, previous_turns.get(case.id))
            except ModelError as error:
                errors.append(error)
            else:
                entry = StaleCase(case, replacement, basis)
                await context.store.write(stale_cases.add_stale_cases, version.dataset_id, [entry])

    await asyncio.gather(*map(regenerate_case, stale))
    usage = [model_usage.usage for model_usage in models.take_usage().values()]
    await context.store.write(generations.add_drafts, generation.id, (), usage)
    return [Notice("stale.not_asked", count=len(errors), cause=errors[0])] if errors else []


@operation(Permission.WRITE)
async def resolve_stale_cases(
    context: Context, name: str, update: bool, retire: bool, selection: Collection[str] | int, digest: str | None = None
) -> Resolution:
    """Save a version with the selected cases updated, or retired along with their later turns.

    `selection` is case ids, or one index in the list whose `digest` the user saw. Empty selects all unedited cases.
    """
    staleness = await load_stale_cases(context, name)
    if digest and digest != staleness.digest:
        raise InputError("stale.changed_meanwhile")
    ids = [staleness.stale[selection].case.id] if isinstance(selection, int) else selection
    update_ids, retire_ids = staleness.select_ids(ids, update, retire)
    if not (selected_ids := {*update_ids, *retire_ids}):
        return Resolution([], [], None)
    originals = {case.id: case for case, _, _ in staleness.stale if case.id in selected_ids}
    replacements = {case.id: renewed for case, renewed, _ in staleness.stale if renewed and case.id in update_ids}
    retired_ids: set[str] = set()

    def revise_cases(db: Any, base: datasets.DatasetVersion) -> list[Case]:
        cases, reworded = list[Case](), list[Case]()
        ended_conversations: set[str] = set()
        for case in datasets.iter_cases(db, base.id):
            # An older version that a suite uses may have a different form of the case, which was not shown.
            is_selected = originals.get(case.id) == case
            if is_selected and case.id not in replacements:
                ended_conversations.update([case.turn.conversation] if case.turn else [])
            elif not (case.turn and case.turn.conversation in ended_conversations):
                cases.append(replacements[case.id] if is_selected else case)
                reworded += [cases[-1]] if cases[-1].question != case.question else []
        cases = _drop_duplicates(cases, reworded)
        retired_ids.update({case.id for case in datasets.iter_cases(db, base.id)} - {case.id for case in cases})
        return renumber_turns(cases)

    new_cases = saving.NewCases(partial(iter, ()), revise=revise_cases)
    try:
        saved = await saving.save_cases(context, name, new_cases, "merge", staleness.version.id)
    except saving.DatasetChanged:
        raise InputError("stale.changed_meanwhile") from None
    await context.store.write(suites.record_retired_cases, saved.version.dataset_id, retired_ids)
    return Resolution(update_ids, retire_ids, saved)


def _drop_duplicates(cases: list[Case], reworded: Sequence[Case]) -> list[Case]:
    """Keep one case for each reworded question, which generating from the new version may have added already.

    An edited case is preferred, and then the reworded one, since it has the columns that people added.
    """
    reworded_by_question = {case.question: case for case in reworded if not case.turn}

    def is_candidate(case: Case) -> bool:
        match = None if case.turn else reworded_by_question.get(case.question)
        return bool(match and (get_case_sources(case) or case.id == match.id))

    # Two cases can be equal, so compare by identity. In reverse order, the first edited case is preferred.
    preferred = reworded_by_question | {
        case.question: case
        for case in reversed(cases)
        if is_candidate(case) and case is not reworded_by_question[case.question] and is_case_edited(case)
    }
    return [case for case in cases if not is_candidate(case) or case is preferred[case.question]]
