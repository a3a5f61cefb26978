"""The results of individual cases that were rerun or regraded after their run."""

from collections import defaultdict
from collections.abc import Mapping

from pydantic_core import from_json
from sqlite_utils import Database

from storage.codec import encode_json

# One recheck's rank (see `evaluators.verdicts.results`) under each check that graded it, by the check's name.
RecheckRanks = dict[str, int]


def add_rechecks(db: Database, run_id: int, kind: str, ranks_by_case: Mapping[str, RecheckRanks]) -> None:
    query = "insert into rechecks (run_id, kind, case_id, verdicts) values (?, ?, ?, ?)"
    db.conn.executemany(query, ((run_id, kind, case, encode_json(ranks)) for case, ranks in ranks_by_case.items()))


def load_rechecks(db: Database, run_id: int) -> defaultdict[tuple[str, str], list[RecheckRanks]]:
    """Return the run's rechecks by kind and case id, oldest first."""
    rechecks = defaultdict(list)
    query = "select kind, case_id, verdicts from rechecks where run_id = ? order by id"
    for kind, case_id, ranks in db.execute(query, [run_id]):
        rechecks[kind, case_id].append(from_json(ranks))
    return rechecks


def set_rechecks_cancelled(db: Database, run_id: int, is_cancelled: bool) -> None:
    db.execute("update runs set rechecks_cancelled = ? where id = ?", [is_cancelled or None, run_id])


def are_rechecks_cancelled(db: Database, run_id: int) -> bool:
    return bool(db.execute("select 1 from runs where id = ? and rechecks_cancelled", [run_id]).fetchone())
