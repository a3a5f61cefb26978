"""Store users' edits and rejections of generated pairs, and reapply them to later generations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import compute_digest
from evaluators.datasets.ids import compute_case_id
from evaluators.errors import InputError
from evaluators.generation.pairs import Pair
from evaluators.text import normalize_for_comparison, truncate_text
from storage import generations
from storage.generations import Draft
from storage.scope import Scope


class PairEdit(NamedTuple):
    """A user's changes to the draft `number`. Fields that are not listed keep their stored values."""

    number: int
    # The new text of each changed field, and the `digest_text` of the text that the form showed.
    texts: Mapping[str, str] = {}
    base_digests: Mapping[str, str] = {}
    is_kept: bool | None = None


class EditConflict(InputError):
    """Another user changed the same fields. `texts` has their text in the stored `draft`, by field."""

    def __init__(self, edit: PairEdit, draft: Draft, texts: Mapping[str, str]) -> None:
        name = next(iter(texts))
        super().__init__("edit.not_saved", theirs=truncate_text(texts[name], 500), yours=edit.texts[name])
        self.draft, self.texts = draft, texts


def digest_text(text: str) -> str:
    return compute_digest(text)[:12]


def get_editable_texts(pair: Pair) -> dict[str, str]:
    """Return the required, editable texts of `pair`, by field."""
    names = ["question"] if pair.kind == "unanswerable" else ["question", "reference"]
    names += ["follow_up", "follow_up_reference"] if pair.kind == "conversation" else []
    return {name: getattr(pair, name) for name in names}


def _apply_edit(db: Any, scope: Scope, generation_id: int, edit: PairEdit) -> tuple[Draft, dict[str, Notice]]:
    """Return the draft with `edit` applied, and its validation errors by field."""
    if not (generation := generations.find_generation(db, scope, generation_id)):
        raise InputError("generate.gone")
    draft = generation.drafts[edit.number - 1]
    stored_texts = get_editable_texts(draft.pair)
    overwritten = {name: text for name, text in stored_texts.items() if edit.texts.get(name, text) != text}
    conflicts = {name: text for name, text in overwritten.items() if digest_text(text) != edit.base_digests.get(name)}
    if conflicts:
        raise EditConflict(edit, draft, conflicts)
    if edit.is_kept is not None:
        draft = replace(draft, flaw=None if edit.is_kept else "by_person", evidence="")
    draft = _replace_texts(draft, edit.texts)
    texts, question = get_editable_texts(draft.pair), normalize_for_comparison(draft.pair.question)
    errors = {name: Notice("generate.blank") for name, text in texts.items() if not text.strip()}
    for other in generation.kept_drafts:
        is_same_question = normalize_for_comparison(other.pair.question) == question
        if is_same_question and not draft.flaw and other.number != draft.number:
            errors["question"] = Notice("generate.duplicate", number=other.number)
    return draft, errors


@operation(Permission.READ)
async def validate_pair_edit(context: Context, generation_id: int, edit: PairEdit) -> dict[str, Notice]:
    """Return the errors by field. Raises `EditConflict` if `edit` would overwrite another user's text."""
    return (await context.store.read(_apply_edit, context.scope, generation_id, edit))[1]


@operation(Permission.WRITE)
async def save_pair_edit(context: Context, generation_id: int, edit: PairEdit) -> None:
    """Store `edit`. It overrides automatic verification, but a pair cannot be blank or a duplicate."""

    def store_edit(db: Any) -> None:
        draft, errors = _apply_edit(db, context.scope, generation_id, edit)
        if errors:
            raise InputError(next(iter(errors.values())))
        generations.update_draft(db, generation_id, replace(draft, is_reviewed=True))

    await context.store.write(store_edit)


def apply_earlier_reviews(db: Any, scope: Scope, generation_id: int, name: str) -> None:
    """Apply earlier reviews of the same pairs for the dataset `name` to the unreviewed drafts."""
    if not (generation := generations.find_generation(db, scope, generation_id)):
        return
    reviewed_by_question = {
        normalize_for_comparison(question): draft
        for draft in generations.list_reviewed_drafts(db, scope, name, generation_id)
        for question in (draft.pair.question, draft.original_pair.question)
    }
    removed_ids = generations.find_removed_pairs(db, scope, name)
    kept_questions = {normalize_for_comparison(draft.pair.question) for draft in generation.kept_drafts}
    for draft in generation.kept_drafts:
        if draft.is_reviewed or draft.is_edited:
            continue
        old_key = normalize_for_comparison(draft.pair.question)
        updated = _reapply_review(draft, reviewed_by_question[old_key]) if old_key in reviewed_by_question else draft
        if compute_case_id(None, updated.pair.question) in removed_ids:
            updated = replace(updated, flaw="by_person")
        elif (new_key := normalize_for_comparison(updated.pair.question)) != old_key and new_key in kept_questions:
            updated = replace(updated, flaw="repeat")
        if updated != draft:
            generations.update_draft(db, generation_id, updated)


def _reapply_review(draft: Draft, earlier_draft: Draft) -> Draft:
    if earlier_draft.flaw == "by_person":
        return replace(draft, flaw="by_person")
    if not earlier_draft.is_edited:
        return draft
    # If the document now gives another answer, the edited reference is out of date and only the question is reused.
    pair, earlier_pair = draft.pair, earlier_draft.pair
    is_same_answer = pair.reference == earlier_draft.original_pair.reference or pair.quote == earlier_pair.quote
    if is_same_answer and pair.kind == earlier_pair.kind:
        return _replace_texts(draft, get_editable_texts(earlier_pair))
    return _replace_texts(draft, {"question": earlier_pair.question})


def _replace_texts(draft: Draft, texts: Mapping[str, Any]) -> Draft:
    if (pair := draft.pair._replace(**texts)) == draft.pair:
        return draft
    original = draft.original_pair
    return replace(
        draft, pair=pair, is_edited=True, original_question=original.question, original_reference=original.reference
    )
