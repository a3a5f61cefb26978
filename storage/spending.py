"""The daily cost of model calls, in US dollars."""

from sqlite_utils import Database

from storage.store import get_timestamp


def add_daily_cost(db: Database, cost: float) -> None:
    query = "insert into spending values (?, ?) on conflict do update set cost = cost + excluded.cost"
    db.conn.execute(query, [get_timestamp()[:10], cost])


def get_cost_today(db: Database) -> float:
    query = "select total(cost) from spending where day = ?"
    return float(db.conn.execute(query, [get_timestamp()[:10]]).fetchone()[0])
