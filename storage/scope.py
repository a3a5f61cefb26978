"""Ownership and visibility of stored rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

# The tables whose rows can be shared with other channels, and their column in `shares`.
SHARE_COLUMNS = {"suites": "suite_id", "datasets": "dataset_id", "runs": "run_id"}


@dataclass(frozen=True)
class Scope:
    """The workspace, channel and user of a caller, or of something that a caller created.

    The operator, who works on the command line, is not a Slack user and has an empty `creator`.
    """

    workspace: str
    channel: str
    creator: str

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        return cls(row["workspace"], row["channel"], row["creator"])

    @property
    def is_operator(self) -> bool:
        return not self.creator

    @property
    def columns(self) -> dict[str, str]:
        return {"workspace": self.workspace, "channel": self.channel, "creator": self.creator}


UNRESTRICTED_SCOPE = Scope("", "", "")


def build_visibility_condition(table: str) -> str:
    """Return the SQL condition for the rows that the caller can see. It takes `Scope.columns` as parameters.

    A run is also visible wherever its suite is.
    """
    conditions = [":creator = ''", f"({table}.channel = :channel and {table}.workspace in (:workspace, ''))"]
    if table in SHARE_COLUMNS:
        conditions.append(f"{table}.id in (select {SHARE_COLUMNS[table]} from shares where shares.channel = :channel)")
    if table == "runs":
        conditions.append(f"runs.suite_id in (select id from suites where {build_visibility_condition('suites')})")
    return f"({' or '.join(conditions)})"
