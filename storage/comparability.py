"""Whether two runs' results are comparable."""

from sqlite_utils import Database

from evaluators.core.checks import Check
from storage.results import get_judge_versions
from storage.runs import RunStatus, StoredRun, list_repeat_runs


def is_graded_alike(db: Database, earlier: StoredRun, run: StoredRun, check: Check) -> bool:
    """Return whether `earlier` has the `check` of `run`, graded by the same judge and prompt version."""
    name = earlier.request.find_check_name(check)
    return name is not None and get_judge_versions(db, earlier.id, name) == get_judge_versions(db, run.id, check.name)


def mark_other_versions(db: Database, run_id: int, check: str, version: str | None) -> bool:
    """Mark for regrading the results of `check` from any other prompt `version`. Return whether there were any."""
    query = "update results set again = 1 where run_id = ? and evaluator = ? and prompt_version is not ?"
    return bool(db.execute(query, [run_id, check, version]).rowcount)


def find_comparable_run(db: Database, earlier: StoredRun, run: StoredRun, check: Check) -> StoredRun | None:
    """Return `earlier`, or else a finished regrade of it, whichever has the same judge and prompt as `run`."""
    regrades = list_repeat_runs(db, earlier.id, "regrade")
    candidates = [earlier, *(regrade for regrade in regrades if regrade.status is RunStatus.FINISHED)]
    return next((candidate for candidate in candidates if is_graded_alike(db, candidate, run, check)), None)
