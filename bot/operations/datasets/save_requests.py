"""Save cases to a dataset, or return the preview that the user must confirm first."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from bot.operations.datasets import generate, saving
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.datasets.reader import DatasetFile
from storage import datasets


class SaveRequest(BaseModel):
    name: str
    # Without a file, the cases are a generation's kept pairs, or those of an unnamed version.
    generation: int | None = None
    version: int | None = None
    is_file: bool = False
    # The mode to use without confirmation, provided that it overwrites nothing.
    intent: saving.SaveMode | None = None
    # The user's choice, and the digest of the preview that it answers. Without a digest, it is unconditional.
    choice: saving.SaveMode | Literal["nothing"] | None = None
    seen: str | None = None
    dry_run: bool = False


@operation(Permission.WRITE)
async def save_or_preview(
    context: Context, request: SaveRequest, file: DatasetFile | None = None
) -> saving.SaveResult | saving.SavePreview | None:
    """Return the save, or the preview if `request.choice` is missing or outdated, or None if it is "nothing".

    A dry run always returns the preview, which is None if the dataset does not exist.
    """
    while True:
        cases = saving.extract_file_cases(file) if file else await _load_cases(context, request)
        if request.dry_run:
            return await saving.preview_save(context, request.name, cases)
        if request.choice == "nothing":
            if cases.staged_version:
                await context.store.erase(datasets.delete_if_unused, cases.staged_version)
            return None
        if request.choice and not request.seen:
            return await saving.save_cases(context, request.name, cases, request.choice)
        preview = await saving.preview_save(context, request.name, cases)
        mode = request.choice if not preview or preview.digest == request.seen else None
        if preview and not mode and preview.choices:
            mode = request.intent
            if not mode or any(effect.changes.overwrites for effect in preview.effects[mode]):
                return preview
        with suppress(saving.DatasetChanged):
            base_id = preview.base.id if preview else 0
            return await saving.save_cases(context, request.name, cases, mode or "replace", base_id)


async def _load_cases(context: Context, request: SaveRequest) -> saving.NewCases:
    if not request.generation:
        return await saving.load_staged_cases(context, request.version or 0, request.is_file)
    generation = await generate.find_generation(context, request.generation)
    # An add changes no saved case. Without a preview, its result also counts the edited cases that differ.
    is_unconditional_add = request.choice == "add" and not request.seen
    saved_cases = [] if is_unconditional_add else await generate.load_generated_cases(context, request.name)
    return await generate.build_cases_to_save(context, generation, saved_cases)
