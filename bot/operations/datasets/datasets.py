"""Name, find and read saved datasets."""

import re
from collections.abc import AsyncIterator
from pathlib import PurePath

from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.core.cases import Case
from evaluators.errors import InputError
from evaluators.text import replace_surrogates
from storage import datasets
from storage.datasets import Dataset, DatasetVersion

MAX_NAME_LENGTH = 70
PAGE_SIZE = 1000


def validate_name(name: str) -> str:
    name = " ".join(replace_surrogates(name).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError("error.name_length", limit=MAX_NAME_LENGTH)
    return name


def derive_dataset_name(filename: str) -> str:
    """Return the dataset name for `filename`, without a browser's duplicate suffix such as " (1)"."""
    return validate_name(re.sub(r"(?<=\S) \(\d+\)$", "", PurePath(filename).stem)[:MAX_NAME_LENGTH])


@operation(Permission.READ)
async def list_datasets(context: Context) -> list[Dataset]:
    return await context.store.read(datasets.list_datasets, context.scope)


@operation(Permission.READ)
async def is_dataset_saved(context: Context, name: str) -> bool:
    return any(dataset.latest.name in (name, name.rpartition("@")[0]) for dataset in await list_datasets(context))


@operation(Permission.READ)
async def find_dataset_version(context: Context, name: str) -> DatasetVersion:
    """Return the latest version of `name`, or version 3 for `name@3`."""
    latest_versions = [dataset.latest for dataset in await list_datasets(context)]
    is_exact_name = any(latest.name == name for latest in latest_versions)
    version_match = None if is_exact_name else re.fullmatch(r"(.+)@v?(\d+)", name)
    candidates = [latest for latest in latest_versions if latest.name == (version_match[1] if version_match else name)]
    candidates = [latest for latest in candidates if latest.scope.channel == context.actor.channel] or candidates
    if len(candidates) != 1:
        raise InputError("error.several_datasets" if candidates else "error.no_dataset", name=name)
    if not version_match:
        return candidates[0]
    for version in await context.store.read(datasets.list_versions, candidates[0].dataset_id):
        if version.number == int(version_match[2]):
            return version
    raise InputError("error.no_version", name=version_match[1], latest=candidates[0].number)


@operation(Permission.READ)
async def get_dataset_by_id(context: Context, dataset_id: int) -> Dataset:
    for dataset in await list_datasets(context):
        if dataset.latest.dataset_id == dataset_id:
            return dataset
    raise InputError("error.dataset_gone")


@operation(Permission.READ)
async def get_version_by_id(context: Context, version_id: int) -> DatasetVersion:
    if not (version := await context.store.read(datasets.find_visible_version, context.scope, version_id)):
        raise InputError("error.dataset_gone")
    return version


@operation(Permission.READ)
async def iter_case_pages(context: Context, version: DatasetVersion) -> AsyncIterator[list[Case]]:
    for start in range(0, version.case_count, PAGE_SIZE):
        yield await context.store.read(datasets.list_cases, version.id, start, PAGE_SIZE)
