"""Create a run from a file or a saved dataset."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bot.operations.datasets.datasets import iter_case_pages, validate_name
from bot.operations.runs import preflight, suite_definitions, targets
from bot.operations.runs.uploads import StoredUpload, Upload, store_upload
from bot.operations.runtime.access import Permission, operation, require_suite_editor
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Row
from evaluators.datasets.names import TARGET_OUTPUT_ROLES, Role
from evaluators.datasets.reader import DatasetFile
from evaluators.documents.passages import read_documents
from evaluators.errors import InputError
from evaluators.scoring.checks import deduplicate_specs, load_checks
from evaluators.scoring.defaults import DEFAULT_EVALUATORS, get_default_checks_for_file, get_default_checks_for_rows
from evaluators.scoring.registry import get_default_judge
from evaluators.spool import SpooledList
from evaluators.threads import run_in_new_thread
from storage import corpora, runs, suites
from storage.datasets import DatasetVersion
from storage.run_requests import RunRequest
from storage.runs import RunSource, StoredRun, SuiteNameConflictError
lazy from bot.operations.datasets.document_versions import load_current_passages

# Each document's name and content.
Documents = Sequence[tuple[str, bytes]]


@dataclass(frozen=True)
class StoredCorpus:
    """The passages that a docs target searches, stored so that resumed and later runs search the same ones."""

    id: int | None = None
    # Names of the supplied documents, and notes from parsing them.
    names: list[str] = field(default_factory=list)
    notes: Sequence[Notice] = ()


class _TargetVariant(NamedTuple):
    request: RunRequest
    source: RunSource
    corpus_id: int | None


@operation(Permission.READ)
def apply_defaults(context: Context, request: RunRequest) -> RunRequest:
    """Return `request` with defaults and named checks resolved. Raises `InputError` for an invalid check or target."""
    settings = context.settings
    named = settings.named_checks | request.named
    specs = deduplicate_specs(request.evaluators or DEFAULT_EVALUATORS, named)
    resolved_request = replace(
        request,
        evaluators=specs,
        judge=request.judge or get_default_judge(settings.models),
        suite=validate_name(request.suite) if request.suite else None,
        label=validate_name(request.label) if request.label else None,
        is_default_judge=request.is_default_judge or not request.judge,
        # An experiment's runs are trials, so that none of them joins a baseline or changes a suite.
        trial=request.trial or request.is_experiment,
        named={name: table for name, table in named.items() if name in specs},
        target_versions={name: targets.compute_target_version(context, name) for name in request.targets},
    )
    load_checks(resolved_request.checks, settings.models, request.judge)
    for target in request.targets:
        targets.resolve_target_model(context, target)
    return resolved_request


@operation(Permission.WRITE)
async def prepare_run(
    context: Context,
    original_request: RunRequest,
    cases: Upload | DatasetVersion,
    documents: Documents | StoredCorpus = (),
    job_id: int | None = None,
    created_at: str | None = None,
    validate_checks: Callable[[Collection[str]], None] | None = None,
) -> StoredRun:
    """Store a pending run, and an upload's cases as a dataset. With a target, the upload's answers are ignored.

    For an experiment, store all its runs and return the first. `validate_checks` receives the check names, which may
    depend on the cases, before anything is stored.
    """
    request = apply_defaults(context, await suite_definitions.resolve_suite_rules(context, original_request))
    scope = context.scope
    if isinstance(cases, Upload):
        file = await cases.read()
        rows, skipped = file.rows, file.skipped
    elif request.target:
        file, rows, skipped = None, await _load_unanswered_rows(context, cases), []
    else:
        raise InputError("error.needs_target", name=cases.name)
    if not original_request.evaluators:
        has_calls = any(targets.can_report_tool_calls(context, target) for target in request.targets)
        if file:
            has_calls = has_calls if request.target else Role.TOOL_CALLS in file.columns
            default_checks = await run_in_new_thread(get_default_checks_for_file, file, has_calls)
        else:
            default_checks = await run_in_new_thread(get_default_checks_for_rows, rows, has_calls)
        request = apply_defaults(context, replace(original_request, evaluators=default_checks))
    source = _validate_columns(file, request) if file else RunSource()
    request = request if original_request.evaluators else await suite_definitions.add_suite_rules(context, request)
    for suite in await context.store.read(suites.list_suites, scope):
        if suite.name == request.suite:
            if not (request.trial or request.follows_definition):
                require_suite_editor(context, suite)
            request = suite_definitions.apply_suite_settings(suite, request, context.settings.named_checks)
    if validate_checks:
        validate_checks(request.checks)
    has_docs_target = any(targets.is_docs_target(context, target) for target in request.targets)
    if documents and not (has_docs_target or isinstance(documents, StoredCorpus)):
        raise InputError("error.documents_unused")
    variants = [
        await _prepare_variant(context, replace(request, target=target, more_targets=[]), rows, source, documents)
        for target in [request.target, *request.more_targets]
    ]

    def store_run(db: Any) -> StoredRun:
        if existing_run := runs.find_run_by_job(db, job_id):
            return existing_run
        if isinstance(cases, DatasetVersion):
            stored = StoredUpload(rows, cases)
        else:
            assert file
            stored = store_upload(db, scope, request, cases, file)
        if stored.refusal:
            raise InputError(stored.refusal)

        def store_variant(variant: _TargetVariant, version: DatasetVersion | None, **links: Any) -> StoredRun:
            source, corpus_id = stored.describe_in(variant.source), variant.corpus_id
            run = runs.create_run(
                db, scope, variant.request, stored.rows, version, source, corpus_id=corpus_id, **links
            )
            runs.save_skipped_rows(db, run.id, skipped)
            return run

        first_run = store_variant(variants[0], stored.version, job_id=job_id, created_at=created_at)
        suite_definitions.update_suite_definition(db, first_run, context.settings.named_checks)
        if request.is_experiment:
            runs.join_experiment(db, first_run.id, first_run.id)
            run_id_by_target = {request.target: first_run.id}
            # One run per target, then the repeats in round-robin order.
            for variant in (variants * request.repeats)[1:]:
                target = variant.request.target
                run = store_variant(variant, first_run.version, copied_from=run_id_by_target.get(target))
                run_id_by_target.setdefault(target, run.id)
                runs.join_experiment(db, run.id, first_run.id)
        return runs.get_run(db, first_run.id)

    try:
        return await context.store.write(store_run)
    except SuiteNameConflictError:
        raise InputError("error.suite_taken", name=request.suite) from None


async def _prepare_variant(
    context: Context, request: RunRequest, rows: Iterable[Row], source: RunSource, documents: Documents | StoredCorpus
) -> _TargetVariant:
    """Return the corpus, notes and warnings specific to `request.target`."""
    if not isinstance(documents, StoredCorpus):
        documents = await _store_corpus(context, request.target, rows, documents)
    evaluators = load_checks(request.checks, context.settings.models, request.judge)
    notes = await run_in_new_thread(preflight.build_check_notes, context, request, evaluators, rows)
    warnings = await run_in_new_thread(list, preflight.iter_target_warnings(context, request.target, rows))
    source = replace(source, notes=[*source.notes, *documents.notes, *notes], documents=documents.names)
    return _TargetVariant(request, replace(source, warnings=warnings), documents.id)


async def _load_unanswered_rows(context: Context, version: DatasetVersion) -> SpooledList[Row]:
    rows: SpooledList[Row] = SpooledList()
    async for page in iter_case_pages(context, version):
        rows.extend([Row(number, case, Answer()) for number, case in enumerate(page, len(rows) + 1)])
    return rows


def _validate_columns(file: DatasetFile, request: RunRequest) -> RunSource:
    """Return the `RunSource` of `file`. Raises `InputError` if a column that `request` needs is missing."""
    if request.kind == "calibrate":
        file.require_roles(["label"], request.kind)
        if all(row.answer.label is None for row in file.rows):
            raise InputError("error.no_labels", column=file.columns[Role.LABEL])
    notes, unused_roles = list(file.notes), TARGET_OUTPUT_ROLES if request.target else ()
    if request.target:
        file.require_roles(["question"], request.target)
        if Role.PREDICTION in file.columns:
            notes.append(Notice("run.answers_ignored", column=file.columns[Role.PREDICTION]))
    for name, check in request.checks.items():
        file.require_roles([need for need in check.needs if need not in unused_roles], name)
    columns = {str(role): column for role, column in file.columns.items() if role not in unused_roles}
    return RunSource(file.name, columns, notes)


async def _store_corpus(
    context: Context, target: str | None, rows: Iterable[Row], supplied_documents: Documents
) -> StoredCorpus:
    """Store a docs target's passages from `supplied_documents`, else its configured files, else the cases' contexts."""
    if not targets.is_docs_target(context, target):
        return StoredCorpus()
    if documents := supplied_documents or await targets.read_target_documents(context, target or ""):
        passages, notes = await run_in_new_thread(read_documents, documents)
    else:
        passages, notes = await context.store.read(load_current_passages, context.scope, (row.case for row in rows)), []
    if not passages:
        raise InputError("error.no_documents")
    corpus_id = await context.store.write(corpora.save_corpus, passages)
    notes = [*notes, Notice("run.searched", count=len(passages))]
    return StoredCorpus(corpus_id, [name for name, _ in supplied_documents], notes)
