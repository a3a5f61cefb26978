"""Import a run that a client graded, with its results."""

from collections.abc import Mapping, Sequence
from typing import Any

from bot.operations.datasets.datasets import validate_name
from bot.operations.runs import suite_definitions
from bot.operations.runs.options import RunOptions
from bot.operations.runs.uploads import Upload, store_upload
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.evaluator import GradingMethod
from evaluators.datasets.rows import SkippedRow
from evaluators.datasets.saved_runs import read_saved_run
from evaluators.errors import InputError
from evaluators.running.sink import GradeBatch
from evaluators.scoring.checks import CODE_DIRECTORY_KEY
from evaluators.threads import run_in_new_thread
from storage import results, runs
from storage.run_requests import RunRequest
from storage.runs import RunSource, RunStatus, StoredRun, SuiteNameConflictError


@operation(Permission.WRITE)
async def import_graded_run(
    context: Context,
    options: RunOptions,
    checks: Mapping[str, Mapping[str, Any]],
    data: bytes,
    skipped_rows: Sequence[SkippedRow],
) -> StoredRun:
    """Store an exported run as a finished run of its suite. `checks` maps each check name to its settings table."""
    suite = validate_name(options.suite or "")
    upload = Upload(f"{suite}.jsonl", data, is_graded=True)
    saved_run = await run_in_new_thread(read_saved_run, upload.name, data)
    # Without `CODE_DIRECTORY_KEY`, a Python check only labels its results and cannot execute on this server.
    named = {name: {key: table[key] for key in table if key != CODE_DIRECTORY_KEY} for name, table in checks.items()}
    label = validate_name(options.label) if options.label else None
    request = RunRequest(list(named), options.judge, suite=suite, label=label, trial=options.trial, named=named)
    case_ids = {row.case.id for row in saved_run.rows}
    uploaded_check_ids = {
        name: saved_check.id
        for name, saved_check in saved_run.checks.items()
        if saved_check.grades.keys() == case_ids and len(saved_check.judges) < 2
    }
    expected_check_ids = {name: check.id for name, check in request.checks.items() if check.is_known}
    if uploaded_check_ids != expected_check_ids or len(uploaded_check_ids) < len(named):
        raise InputError("error.results_mismatch")
    row_numbers = [row.number for row in saved_run.rows]
    batches = []
    for name, saved_check in saved_run.checks.items():
        method = GradingMethod("quick", *next(iter(saved_check.judges), (None, None)))
        grades = [saved_check.grades[row.case.id] for row in saved_run.rows]
        batches.append(GradeBatch(name, method, row_numbers, grades))
    columns = {str(role): column for role, column in saved_run.file.columns.items()}

    def store_run(db: Any) -> StoredRun:
        stored_upload = store_upload(db, context.scope, request, upload, saved_run.file)
        source = stored_upload.describe_in(RunSource(suite, columns, [Notice("run.graded_elsewhere")]))
        run = runs.create_run(db, context.scope, request, saved_run.rows, stored_upload.version, source)
        runs.save_skipped_rows(db, run.id, skipped_rows)
        results.save_results(db, run.id, batches)
        runs.set_status(db, run.id, RunStatus.FINISHED)
        suite_definitions.update_suite_definition(db, run, context.settings.named_checks)
        return runs.get_run(db, run.id)

    try:
        return await context.store.write(store_run)
    except SuiteNameConflictError:
        raise InputError("error.suite_taken", name=suite) from None
