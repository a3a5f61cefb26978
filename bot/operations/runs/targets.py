"""Build a run's target from its name and the settings."""

import asyncio
import json
from collections.abc import Collection
from dataclasses import replace

from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.core.cases import Answer, Case, Row, compute_digest
from evaluators.core.trace import Trace
from evaluators.errors import InputError
from evaluators.limits import read_limited_file
from evaluators.models.config import ModelConfig
from evaluators.models.session import Models
from evaluators.redaction import redact, unseal
from evaluators.running.sink import ResultSink
from evaluators.secrets import resolve_variables, substitute_variables
from evaluators.targets.base import Target
from evaluators.targets.conversation import Conversation
from evaluators.threads import run_in_new_thread
from storage import corpora, datasets
from storage.run_requests import RunRequest
from storage.runs import StoredRun
lazy from evaluators.documents.passages import Passage, read_documents
lazy from evaluators.targets.command import CommandTarget
lazy from evaluators.targets.docs import DEFAULT_PASSAGE_COUNT, DocsTarget
lazy from evaluators.targets.http import HttpTarget
lazy from evaluators.targets.model import ModelTarget

DOCS_TARGET = "docs"
MAX_VARIANTS = 24
MAX_REPEATS = 20
_VERSIONED_FIELDS = ("model", "system_prompt", "temperature", "reasoning_effort", "tools", "body")


@operation(Permission.READ)
def list_target_names(context: Context) -> list[str]:
    return list(dict.fromkeys([*context.settings.targets, DOCS_TARGET]))


@operation(Permission.READ)
def group_variants_by_target(context: Context) -> dict[str, list[str]]:
    """Return the variant names of each target that lists several models or prompts."""
    variants: dict[str, list[str]] = {}
    for name, settings in context.settings.targets.items():
        if settings.kind == "model" and settings.variant_of:
            variants.setdefault(settings.variant_of, []).append(name)
    return variants


@operation(Permission.READ)
def expand_targets(context: Context, request: RunRequest) -> RunRequest:
    variants = group_variants_by_target(context)
    names = list(dict.fromkeys(variant for name in request.targets for variant in variants.get(name, [name])))
    if request.repeats > 1 and not names:
        raise InputError("experiment.repeat_needs_target")
    if len(names) > MAX_VARIANTS or not 1 <= request.repeats <= MAX_REPEATS:
        raise InputError("experiment.too_large", variants=MAX_VARIANTS, repeats=MAX_REPEATS)
    return replace(request, target=names[0] if names else None, more_targets=names[1:])


@operation(Permission.READ)
def resolve_target_model(context: Context, name: str) -> ModelConfig | None:
    """Return a config whose writer is the target's model, if any. Raises `InputError` for an unusable target."""
    if variants := group_variants_by_target(context).get(name):
        raise InputError("experiment.choose_a_variant", name=name, variants=variants)
    if name not in list_target_names(context):
        raise InputError("error.no_target", name=name, known=list_target_names(context))
    settings, config = context.settings.targets.get(name), context.settings.models
    if settings is None or settings.kind == "docs":
        return config if config.is_available else None
    if settings.kind != "model":
        _build_target(context, name)
        return None
    variables = resolve_variables(settings)
    api_key, url = (text and substitute_variables(text, variables) for text in (settings.api_key, settings.base_url))
    if settings.provider or url:
        # Never send the judge's API key to another server.
        judge_config, config = config, config.with_server(settings.provider, url, api_key)
        if not api_key and config.api_key and config.api_key == judge_config.api_key and config.url != judge_config.url:
            raise InputError("error.target_needs_key", name=name)
    elif api_key:
        config = replace(config, api_key=api_key)
    if not config.is_available:
        raise InputError("error.target_needs_model", name=name)
    concurrency = settings.concurrency or config.concurrency
    context_tokens = settings.context_tokens or config.context_tokens
    return replace(config, writer_model=settings.model, concurrency=concurrency, context_tokens=context_tokens)


def compute_target_version(context: Context, name: str) -> str:
    """Return a digest of the settings that shape the target's requests. It excludes the URL, keys and limits."""
    settings = context.settings.targets.get(name)
    return compute_digest(json.dumps([getattr(settings, field, None) for field in _VERSIONED_FIELDS], sort_keys=True))


def is_target_edited(context: Context, request: RunRequest) -> bool:
    version = request.target_versions.get(request.target or "")
    return bool(version and version != compute_target_version(context, request.target or ""))


async def build_run_target(context: Context, run: StoredRun, name: str, sink: ResultSink) -> Target:
    config = resolve_target_model(context, name)
    passages = unseal(await context.store.read(corpora.load_passages, run.corpus_id)) if run.corpus_id else None
    columns = await context.store.read(datasets.list_metadata_keys, run.version.id)
    models = sink.open_model_session(config, for_target=True) if config else None
    return _build_target(context, name, passages, models, run.request.judge, columns)


async def probe_target(context: Context, name: str, question: str) -> str | None:
    """Send `question` to the target without storing anything. Return the error, or None on success."""
    config, settings, passages = resolve_target_model(context, name), context.settings.targets[name], None
    if settings.kind == "docs":
        passages, _ = await run_in_new_thread(read_documents, await read_target_documents(context, name))
    models = Models(context.services.get_endpoint(config), config) if config else None
    target = _build_target(context, name, passages, models)
    answers: list[Answer] = []

    async def collect_answer(row: Row, answer: Answer, trace: Trace | None) -> None:
        answers.append(answer)

    conversation = Conversation([Row(1, Case("doctor", question), Answer())], collect_answer)
    try:
        await target.open()
        await target.ask_all([conversation], asyncio.Event())
    finally:
        await target.close()
    return redact(answers[0].error)


async def read_target_documents(context: Context, name: str) -> list[tuple[str, bytes]]:
    settings = context.settings.targets.get(name)
    if not settings or settings.kind != "docs":
        return []
    paths = [context.settings.config_directory / path for path in settings.documents]
    try:
        return await asyncio.to_thread(lambda: [(path.name, read_limited_file(path)) for path in paths])
    except OSError as error:
        raise InputError("error.target_documents", name=name, cause=error.strerror) from None


def _build_target(
    context: Context,
    name: str,
    passages: list[Passage] | None = None,
    models: Models | None = None,
    judge: str | None = None,
    columns: Collection[str] = (),
) -> Target:
    settings = context.settings.targets.get(name)
    if passages is not None:
        passage_count = settings.passages if settings and settings.kind == "docs" else DEFAULT_PASSAGE_COUNT
        return DocsTarget(passages, models, context.settings.models.get_local_embedding_model(judge), passage_count)
    if settings and settings.kind == "model" and models:
        return ModelTarget(settings, models)
    if settings and settings.kind == "http":
        return HttpTarget(settings, columns)
    if settings and settings.kind == "command":
        return CommandTarget(settings, context.settings.config_directory)
    raise InputError("error.target_changed", name=name)


def is_docs_target(context: Context, name: str | None) -> bool:
    settings = context.settings.targets.get(name or "")
    return settings.kind == "docs" if settings else name == DOCS_TARGET


def can_report_tool_calls(context: Context, name: str) -> bool:
    settings = context.settings.targets.get(name)
    reports_calls = getattr(settings, "tools", None) or getattr(settings, "tool_calls", None)
    return bool(reports_calls or (settings and settings.kind == "command"))
