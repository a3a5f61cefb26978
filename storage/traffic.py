"""Live traffic, from its arrival until a report has taken its sample."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter
from sqlite_utils import Database

from evaluators.traces.spans import Span

# The first five count spans, and the others count traces.
LossKind = Literal["unknown_service", "unreadable", "too_large", "full", "late", "no_content", "expired"]

MAX_SPANS_PER_TRACE = 2000
MAX_UNKNOWN_SERVICES = 20
# A span's storage overhead in the indexes and in its trace's row.
OVERHEAD_BYTES = 150
# A trace that lacks its root span or a question waits this long for more spans.
INCOMPLETE_TRACE_TIMEOUT_SECONDS = 600
TRACE_ID_RETENTION_SECONDS = 86_400

_PENDING = "suite_id = :suite and not is_reported"
_READY = f"""{_PENDING} and first_at <= :until
    and (has_root and is_request or last_at < :until - {INCOMPLETE_TRACE_TIMEOUT_SECONDS})"""


class IncomingSpan(NamedTuple):
    """A masked span as JSON in `body`, with the fields that are needed without parsing it."""

    trace_id: str
    span_id: str
    is_root: bool
    is_request: bool
    body: str


@dataclass(frozen=True)
class PendingTraffic:
    """The traffic since a monitor's last report. `no_content_count` counts traces with no question or error."""

    answer_count: int
    no_content_count: int
    # The arrival times of the last pending answer's span, and of the last answer even if it has been reported.
    last_span_at: float | None
    last_answer_at: float | None


@dataclass(frozen=True)
class TrafficSample:
    """A random sample of a period's traces in random order, by trace id."""

    traces: dict[str, list[Span]]
    answer_count: int
    first_at: float
    last_at: float
    # The number of answers by hours since the epoch.
    hourly_counts: dict[int, int]


def add_spans(
    db: Database, suite_id: int, spans: Iterable[IncomingSpan], received_at: float, max_bytes: int
) -> Counter[LossKind]:
    """Store the new spans, and return the number rejected by reason.

    At `max_bytes`, only existing traces may grow, by up to a tenth of the limit, so that stored traces are complete.
    """
    rejected: Counter[LossKind] = Counter()
    execute = db.conn.execute
    (used_bytes,) = execute("select bytes from monitors where suite_id = ?", [suite_id]).fetchone()
    by_trace: dict[str, list[IncomingSpan]] = {}
    for span in spans:
        by_trace.setdefault(span.trace_id, []).append(span)
    has_answers = False
    for trace_id, trace_spans in by_trace.items():
        query = "select id, spans, is_reported from traffic_traces where suite_id = ? and trace_id = ?"
        row_id, span_count, is_reported = execute(query, [suite_id, trace_id]).fetchone() or (None, 0, False)
        if is_reported or used_bytes >= max_bytes * (1.1 if row_id else 1):
            rejected["late" if is_reported else "full"] += len(trace_spans)
            continue
        query = "insert into traffic_traces (suite_id, trace_id, first_at, last_at) values (?, ?, ?3, ?3)"
        row_id = row_id or execute(query, [suite_id, trace_id, received_at]).lastrowid
        new_spans: list[IncomingSpan] = []
        query = "insert or ignore into traffic_spans values (?, ?, ?)"
        # The root span arrives last and has the answer, so it is exempt from the limit.
        for span in trace_spans:
            if span_count + len(new_spans) >= MAX_SPANS_PER_TRACE + span.is_root:
                rejected["too_large"] += 1
            elif execute(query, [row_id, span.span_id, span.body]).rowcount:
                new_spans.append(span)
        if new_spans:
            added_bytes = sum(len(span.body.encode()) + OVERHEAD_BYTES for span in new_spans)
            has_root, is_request = any(span.is_root for span in new_spans), any(span.is_request for span in new_spans)
            query = """update traffic_traces set last_at = ?, has_root = has_root or ?, is_request = is_request or ?,
                spans = spans + ?, bytes = bytes + ? where id = ?"""
            execute(query, [received_at, has_root, is_request, len(new_spans), added_bytes, row_id])
            used_bytes, has_answers = used_bytes + added_bytes, has_answers or is_request
    execute("update monitors set bytes = ? where suite_id = ?", [used_bytes, suite_id])
    if has_answers:
        set_last_answer_time(db, suite_id, received_at)
    return rejected


def set_last_answer_time(db: Database, suite_id: int, received_at: float) -> None:
    db.execute("update monitors set last_answer_at = ? where suite_id = ?", [received_at, suite_id])


def get_pending_traffic(db: Database, suite_id: int) -> PendingTraffic:
    query = f"""select count(*) filter (where is_request), count(*) filter (where has_root and not is_request),
            max(last_at) filter (where is_request), (select last_answer_at from monitors where suite_id = :suite)
        from traffic_traces where {_PENDING}"""
    return PendingTraffic(*db.execute(query, {"suite": suite_id}).fetchone())


def take_sample(db: Database, suite_id: int, name: str, size: int, until: float) -> TrafficSample | None:
    """Sample `size` of the complete traces that began by `until`, if any, and mark all of those as reported."""
    values = {"suite": suite_id, "until": until, "size": size}
    from_clause = f"from traffic_traces where {_READY} and is_request"
    query = f"select count(*), min(first_at), max(first_at) {from_clause}"
    answer_count, first_at, last_at = db.execute(query, values).fetchone()
    if not answer_count:
        return None
    query = f"select id, trace_id {from_clause} order by random() limit :size"
    spans_query = "select body from traffic_spans where trace = ? order by span_id"
    traces = {
        trace_id: [_get_span_adapter().validate_json(body) for (body,) in db.execute(spans_query, [row_id])]
        for row_id, trace_id in db.execute(query, values).fetchall()
    }
    hourly_counts = dict(db.execute(f"select cast(first_at / 3600 as int), count(*) {from_clause} group by 1", values))
    _close_traces(db, name, _READY, values, "no_content", "not is_request")
    return TrafficSample(traces, answer_count, first_at, last_at, hourly_counts)


def start_period(db: Database, suite_id: int, start_time: float) -> float | None:
    """Start the next period at `start_time`, and return the previous period's start, if any."""
    query = "select period_started_at from monitors where suite_id = ?"
    started_at: float | None = db.execute(query, [suite_id]).fetchone()[0]
    db.execute("update monitors set period_started_at = ? where suite_id = ?", [start_time, suite_id])
    return started_at


def expire_traces(db: Database, suite_id: int, name: str, before: float) -> None:
    """Discard the unreported traces that began earlier than `before`."""
    values = {"suite": suite_id, "before": before}
    _close_traces(db, name, f"{_PENDING} and first_at < :before", values, "expired", "is_request")


def delete_reported_spans(db: Database, limit: int) -> int:
    """Delete the spans of some reported traces, and return the number of traces."""
    query = """update traffic_traces set spans = 0
        where id in (select id from traffic_traces where is_reported and spans limit ?) returning id"""
    traces = db.execute(query, [limit]).fetchall()
    db.conn.executemany("delete from traffic_spans where trace = ?", traces)
    return len(traces)


def delete_old_records(db: Database, current_time: float, before: float) -> None:
    """Delete the ids of traces that expect no more spans, and the unknown services not seen since `before`."""
    trace_cutoff = max(before, current_time - TRACE_ID_RETENTION_SECONDS)
    db.execute("delete from traffic_traces where is_reported and last_at < ?", [trace_cutoff])
    db.execute("delete from traffic_losses where kind = 'unknown_service' and at < ?", [before])


def add_losses(db: Database, counts: Mapping[tuple[str, LossKind], int], lost_at: float) -> None:
    query = """insert into traffic_losses values (?, ?, ?, ?)
        on conflict do update set count = count + excluded.count, at = excluded.at"""
    db.conn.executemany(query, [(name, kind, count, lost_at) for (name, kind), count in counts.items() if count])
    if any(kind == "unknown_service" for _, kind in counts):
        db.execute(f"""delete from traffic_losses where rowid in (select rowid from traffic_losses
            where kind = 'unknown_service' order by at desc limit -1 offset {MAX_UNKNOWN_SERVICES})""")


def get_losses(db: Database, name: str) -> dict[LossKind, int]:
    query = "select kind, count from traffic_losses where name = ? and kind != 'unknown_service' order by kind"
    return dict(db.execute(query, [name]).fetchall())


def clear_losses(db: Database, name: str) -> None:
    db.execute("delete from traffic_losses where name = ? and kind != 'unknown_service'", [name])


def get_unknown_services(db: Database) -> dict[str, int]:
    query = "select name, count from traffic_losses where kind = 'unknown_service' order by count desc"
    return dict(db.execute(query).fetchall())


def _close_traces(
    db: Database, name: str, condition: str, values: dict[str, float], loss: LossKind, loss_condition: str
) -> None:
    """Mark the traces that match `condition` as reported, and count those that match `loss_condition` as `loss`."""
    query = f"""select count(*) filter (where {loss_condition}), total(bytes), max(last_at)
        from traffic_traces where {condition}"""
    loss_count, byte_count, last_at = db.execute(query, values).fetchone()
    add_losses(db, {(name, loss): loss_count}, last_at)
    db.execute(f"update traffic_traces set is_reported = 1 where {condition}", values)
    db.execute("update monitors set bytes = bytes - ? where suite_id = ?", [int(byte_count), values["suite"]])


@cache
def _get_span_adapter() -> TypeAdapter[Span]:
    return TypeAdapter(Span)
