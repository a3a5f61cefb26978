"""Human reviews of a result: a verdict, a corrected reference, or retiring the case."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.propagation import write_review
from bot.operations.runs import history, runner
from bot.operations.runtime.access import Permission, can_modify_run, operation, require_suite_editor
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Case, Row
from evaluators.datasets.cells import as_references
from evaluators.errors import InputError
from evaluators.text import replace_surrogates, truncate_text
from storage import datasets, reviews, runs, saves, suites
from storage.events import Event
from storage.results import GradedRow, StoredResult
from storage.scope import Scope


class ReviewSubject(NamedTuple):
    summary: RunReport
    graded: GradedRow
    result: StoredResult

    @property
    def event(self) -> Event:
        return Event("review_changed", self.summary.run.id, self.graded.row.number)


class CaseChange(NamedTuple):
    """The version in which a case was fixed or retired, the suites that use it, and the save id for undoing it."""

    version: datasets.DatasetVersion
    suites: list[str | Notice]
    save_id: int | None
    # The answer's result under the new references. None for a retired case.
    regraded: ReviewSubject | None = None


@operation(Permission.READ)
async def load_review_subject(context: Context, run_id: int, row: int, check_index: int = 0) -> ReviewSubject:
    summary = await history.summarise_run(context, run_id)
    if not await can_modify_run(context, summary.run):
        raise InputError("review.read_only")
    graded = await history.load_graded_row(context, summary, row)
    return ReviewSubject(summary, graded, graded.results[check_index])


@operation(Permission.WRITE)
async def submit_review(
    context: Context,
    subject: ReviewSubject,
    passed: bool | None,
    kind: reviews.ReviewKind = "review",
    reason: str | None = None,
) -> None:
    """Store the actor's verdict on one result, and recompute the run verdicts that it affects."""
    if subject.graded.row.answer.prediction is None:
        raise InputError("review.no_answer")
    key = subject.summary.run, subject.graded.row, subject.result, context.actor.user
    await write_review(context, subject.event, reviews.add_review, *key, kind, passed, reason)


@operation(Permission.WRITE)
async def set_review_reason(context: Context, subject: ReviewSubject, reason: str) -> None:
    key = subject.summary.run, subject.graded.row, subject.result.evaluator, context.actor.user
    text = replace_surrogates(reason).strip() or None
    if not await write_review(context, subject.event, reviews.set_review_reason, *key, text):
        raise InputError("review.not_yours")


@operation(Permission.WRITE)
async def withdraw_review(context: Context, subject: ReviewSubject) -> None:
    """Withdraw the actor's review, and recompute the run verdicts that it affected."""
    key = subject.summary.run, subject.graded.row, subject.result.evaluator, context.actor.user
    if not await write_review(context, subject.event, reviews.delete_review, *key):
        raise InputError("review.not_yours")


@operation(Permission.WRITE)
async def regrade_row(
    context: Context, subject: ReviewSubject, row: Row, job_id: int, bypass_cache: bool
) -> ReviewSubject:
    """Grade `row` in a separate run, with the check and examples of `subject`."""
    request, name = subject.summary.run.request, subject.result.evaluator
    request = request.with_single_check("grade", name, request.examples.get(name, []))
    request, rows = replace(request, use_cache=not bypass_cache), [row._replace(number=1)]
    source_id = subject.summary.run.id
    run = await context.store.write(runs.create_run, context.scope, request, rows, job_id=job_id, copied_from=source_id)
    if cause := (await runner.execute_run(context, run.id)).run.error:
        raise InputError("run.not_graded", cause=cause)
    return await load_review_subject(context, run.id, 1)


@operation(Permission.READ)
async def load_editable_case(context: Context, subject: ReviewSubject, fingerprint: str | None = None) -> Case:
    """Return the row's case as its dataset now has it, if the caller may change that dataset."""
    run = subject.summary.run
    suite = await context.store.read(suites.get_suite, run.suite_id) if run.suite_id else None
    if suite:
        require_suite_editor(context, suite)
    if run.version.scope.channel not in ("", context.actor.channel, suite and suite.scope.channel):
        raise InputError("review.not_our_dataset")
    current_version = await context.store.read(datasets.get_version_to_edit, run.version.dataset_id, run.suite_id)
    if not (case := await context.store.read(datasets.find_case, current_version.id, subject.graded.row.case.id)):
        raise InputError("review.case_gone")
    _require_unchanged(case, fingerprint)
    return case


@operation(Permission.READ)
async def list_affected_suites(context: Context, subject: ReviewSubject) -> list[str | Notice]:
    run = subject.summary.run
    version = await context.store.read(datasets.get_version_to_edit, run.version.dataset_id, run.suite_id)
    return await context.store.read(_list_suite_names, context.scope, version)


def _require_unchanged(case: Case, fingerprint: str | None) -> None:
    """Raise `InputError` if `case` no longer has `fingerprint`, the version that the form showed."""
    if fingerprint not in (None, case.fingerprint):
        raise InputError("edit.case_changed", reference=truncate_text(" / ".join(case.references), 500))


@operation(Permission.WRITE)
async def fix_case(
    context: Context, subject: ReviewSubject, references: Sequence[str], fingerprint: str | None
) -> CaseChange:
    """Save a dataset version with `references`, and regrade the answer. With no `references`, retire the case.

    `fingerprint` is that of the case that the form showed. The original run is unchanged.
    """
    run, row = subject.summary.run, subject.graded.row
    if not references:
        if turn := (await load_editable_case(context, subject)).turn:
            version = await context.store.read(datasets.get_version_to_edit, run.version.dataset_id, run.suite_id)
            conversations = await context.store.read(datasets.get_conversation_ids, version.id)
            if list(conversations.values()).count(turn.conversation) > turn.number:
                raise InputError("review.turn_has_followers")
        return await write_review(context, subject.event, _change_case, context.scope, subject, None, None, fingerprint)
    parsed_references, reference_json = as_references(list(references) if len(references) > 1 else references[0])
    if row.answer.prediction is None:
        raise InputError("review.no_answer")
    case = await load_editable_case(context, subject)
    case = case._replace(references=parsed_references, reference_json=reference_json, should_decline=False)
    regraded = await regrade_row(context, subject, row._replace(case=case), context.job.id, bypass_cache=False)
    if regraded.result.grade.passed is None:
        raise InputError("run.not_graded", cause=regraded.result.grade.reasoning)
    passed = None if regraded.result.outcome == "undecided" else regraded.result.grade.passed
    change = await write_review(context, subject.event, _change_case, context.scope, subject, case, passed, fingerprint)
    return change._replace(regraded=regraded)


def _change_case(
    db: Any, scope: Scope, subject: ReviewSubject, case: Case | None, passed: bool | None, fingerprint: str | None
) -> CaseChange:
    """Replace the row's case with `case`, or retire it if that is None, and store the matching review."""
    run, row = subject.summary.run, subject.graded.row
    dataset_id, case_id = run.version.dataset_id, row.case.id
    previous_state = saves.get_dataset_state(db, dataset_id)
    base = datasets.get_version_to_edit(db, dataset_id, run.suite_id)
    if (stored_case := datasets.find_case(db, base.id, case_id)) and stored_case != case:
        _require_unchanged(stored_case, fingerprint)
    suite_names = _list_suite_names(db, scope, base)
    if not (version := datasets.replace_case(db, dataset_id, run.suite_id, case_id, case)):
        raise InputError("review.case_gone")
    if not case:
        suites.record_retired_cases(db, dataset_id, [case_id])
        for suite_id, state in previous_state.suites.items():
            if state.version_id == base.id:
                must_pass = [other_id for other_id in state.must_pass if other_id != case_id]
                suites.update_rules(db, suite_id, {"must_pass": must_pass})
    review_id = None
    if row.answer.prediction is not None:
        kind: reviews.ReviewKind = "fixed" if case else "retired"
        reason = " / ".join(case.references) if case else None
        review_id = reviews.add_review(db, run, row, subject.result, scope.creator, kind, passed, reason)
    return CaseChange(version, suite_names, saves.record_save(db, scope, dataset_id, previous_state, review_id))


def _list_suite_names(db: Any, scope: Scope, version: datasets.DatasetVersion) -> list[str | Notice]:
    names = datasets.group_suites_by_version(db, scope, version.dataset_id).get(version.id, [])
    return [name or Notice("saving.unseen_suite") for name in names]
