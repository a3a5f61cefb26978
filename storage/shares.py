"""The suites, datasets and runs that other channels may see."""

from dataclasses import dataclass
from typing import Literal

from sqlite_utils import Database

from storage.scope import SHARE_COLUMNS

ShareKind = Literal["suite", "dataset", "run"]
# A share that a schedule made lasts only while the suite has a schedule in that channel.
ShareReason = Literal["on_purpose", "for_schedule"]


@dataclass(frozen=True)
class Share:
    kind: ShareKind
    item_id: int
    channel: str


def find_share_reason(db: Database, share: Share) -> ShareReason | None:
    row = db.execute(f"select for_schedule from shares where {_build_condition(share)}", vars(share)).fetchone()
    return None if not row else "for_schedule" if row[0] else "on_purpose"


def add_share(db: Database, share: Share, reason: ShareReason) -> None:
    """Store `share`. An existing "on_purpose" share keeps that reason."""
    if reason == "on_purpose" or not find_share_reason(db, share):
        remove_share(db, share)
        query = f"insert into shares ({_get_column(share)}, channel, for_schedule) values (?, ?, ?)"
        db.execute(query, [share.item_id, share.channel, reason == "for_schedule"])


def remove_share(db: Database, share: Share) -> None:
    db.execute(f"delete from shares where {_build_condition(share)}", vars(share))


def _get_column(share: Share) -> str:
    return SHARE_COLUMNS[f"{share.kind}s"]


def _build_condition(share: Share) -> str:
    return f"{_get_column(share)} = :item_id and channel = :channel"
