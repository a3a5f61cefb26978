"""A run's answers, their traces and their failure causes."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched, compress, count, islice
from typing import Literal, NamedTuple

from sqlite_utils import Database

from evaluators import spool
from evaluators.core.cases import Row
from evaluators.core.trace import Trace
from storage import text_deduplication
from storage.bulk import insert_columns
from storage.codec import ANSWER_COLUMNS, decode_trace, encode_json, encode_optional, encode_usage, get_trace_fields

UNANSWERED = "prediction is null and error is null"


def add_answers(db: Database, run_id: int, rows: Iterable[Row]) -> None:
    """Store a new run's rows, in the order of its version's cases."""
    positions = count()
    for page in batched(rows, spool.SPOOL_PAGE_SIZE, strict=False):
        row_numbers, _, answers = zip(*page, strict=True)
        columns = list(zip(*answers, strict=True))
        predictions, predictions_b, retrieved, labels, errors, raw_answers = columns[:6]
        calls, seconds, usage, costs, first_token_times, chats = columns[6:]
        insert_columns(
            db,
            f"insert into answers (run_id, row, position, {ANSWER_COLUMNS}, trace)",
            [run_id],
            row_numbers,
            islice(positions, len(page)),
            predictions,
            predictions_b,
            [text_deduplication.pack_json(db, run_id, passages) for passages in retrieved],
            labels,
            errors,
            map(encode_optional, calls),
            seconds,
            map(encode_usage, usage),
            costs,
            first_token_times,
            [chat and text_deduplication.pack_json(db, run_id, chat) for chat in chats],
            [text and encode_json(get_trace_fields(Trace(0, as_given=text))) for text in raw_answers],
        )


def copy_answers(db: Database, source_run_id: int, run_id: int, with_answers: bool) -> None:
    """Copy the rows of `source_run_id` to `run_id`, including the target's answers if `with_answers`."""
    columns = "row, position, prediction_b"
    if with_answers:
        columns += ", prediction, retrieved, error, tool_calls, seconds, usage, cost, first_token_seconds, chat"
        text_deduplication.copy_text_uses(db, source_run_id, run_id)
    query = f"insert into answers (run_id, {columns}) select ?, {columns} from answers where run_id = ?"
    db.execute(query, [run_id, source_run_id])


def count_unanswered(db: Database, run_id: int) -> int:
    return int(db.execute(f"select count(*) from answers where run_id = ? and {UNANSWERED}", [run_id]).fetchone()[0])


def measure_unanswered_history(db: Database, run_id: int, version_id: int) -> tuple[int, int]:
    """Return the total size in bytes and the total turn count of the unanswered cases' earlier messages."""
    query = f"""select total(length(cast(messages as blob))), total(json_extract(turn, '$[1]') - 1)
        from answers join cases on version_id = ? and cases.position = answers.position
        where run_id = ? and {UNANSWERED}"""
    byte_count, turn_count = db.execute(query, [version_id, run_id]).fetchone()
    return int(byte_count), int(turn_count)


def count_errors(db: Database, run_id: int) -> int:
    return int(db.execute("select count(error) from answers where run_id = ?", [run_id]).fetchone()[0])


class Latency(NamedTuple):
    """The median and 95th percentile of a run's answer durations, in seconds."""

    p50: float
    p95: float


def compute_latency(
    db: Database, run_id: int, column: Literal["seconds", "first_token_seconds"] = "seconds"
) -> Latency | None:
    """Return the percentiles by nearest rank, over the rows that got an answer."""
    from_clause = f"from answers where run_id = ? and {column} is not null and error is null"
    if not (row_count := db.execute(f"select count(*) {from_clause}", [run_id]).fetchone()[0]):
        return None
    query = f"select {column} {from_clause} order by {column} limit 1 offset ?"
    offsets = (math.ceil(row_count * percentile / 100) - 1 for percentile in (50, 95))
    return Latency(*(db.execute(query, [run_id, offset]).fetchone()[0] for offset in offsets))


def list_durations(db: Database, run_id: int) -> list[float]:
    query = "select seconds from answers where run_id = ? and seconds is not null and error is null"
    return [seconds for (seconds,) in db.execute(query, [run_id])]


def sum_reported_cost(db: Database, run_id: int) -> float | None:
    """Sum the costs that the target or the file reported, excluding Gradebot's own requests."""
    query = """select sum(cost) from answers
        where run_id in (select ?1 union select id from runs where confirms = ?1) and usage is null"""
    cost: float | None = db.execute(query, [run_id]).fetchone()[0]
    return cost


def has_answers(db: Database, run_id: int) -> bool:
    return bool(db.execute("select 1 from answers where run_id = ? and prediction is not null", [run_id]).fetchone())


def get_populated_answer_columns(db: Database, run_id: int) -> set[str]:
    names = ("tool_calls", "first_token_seconds", "chat")
    counts = db.execute(f"select count({'), count('.join(names)}) from answers where run_id = ?", [run_id]).fetchone()
    return set(compress(names, counts))


def has_only_empty_tool_calls(db: Database, run_id: int) -> bool:
    """Return whether some answers report their tool calls, and all of those lists are empty."""
    return bool(db.execute("select min(tool_calls = '[]') from answers where run_id = ?", [run_id]).fetchone()[0])


def has_passages(db: Database, run_id: int) -> bool:
    return bool(db.execute("select 1 from answers where run_id = ? and retrieved != '[]'", [run_id]).fetchone())


def save_answer(db: Database, run_id: int, row: Row, trace: Trace | None) -> None:
    answer, pack = row.answer, partial(text_deduplication.pack_json, db, run_id)
    query = """update answers set prediction = ?, retrieved = ?, error = ?, tool_calls = ?, seconds = ?, usage = ?,
        cost = ?, first_token_seconds = ?, chat = ?, trace = ? where run_id = ? and row = ?"""
    content = answer.prediction, pack(answer.retrieved), answer.error, encode_optional(answer.tool_calls)
    metrics = answer.seconds, encode_usage(answer.usage), answer.cost, answer.first_token_seconds
    transcript = pack(answer.chat), pack(get_trace_fields(trace), _get_row_texts(row))
    db.conn.execute(query, [*content, *metrics, *transcript, run_id, row.number])


def set_causes(db: Database, run_id: int, causes: Iterable[tuple[int, str]]) -> None:
    query = "update answers set cause = ? where run_id = ? and row = ?"
    db.conn.executemany(query, ((cause, run_id, row) for row, cause in causes))


def count_causes(db: Database, run_id: int) -> dict[str, int]:
    query = "select cause, count(*) from answers where run_id = ? and cause is not null group by cause order by 2 desc"
    return dict(db.execute(query, [run_id]).fetchall())


def get_causes_by_row(db: Database, run_id: int) -> dict[int, str]:
    return dict(db.execute("select row, cause from answers where run_id = ? and cause is not null", [run_id]))


def load_traces(db: Database, run_id: int, row: Row, checks: Sequence[str]) -> dict[str | None, Trace]:
    """Return each judge's trace by check name, and the target's under the key None."""
    query = """select null, trace from answers where run_id = ?1 and row = ?2
        union all select evaluator, trace from results where run_id = ?1 and row = ?2
        and evaluator in (select value from json_each(?3))"""
    unpack = text_deduplication.create_unpacker(db, _get_row_texts(row))
    packed_traces = dict(db.execute(query, [run_id, row.number, encode_json(checks)]))
    return {name: decode_trace(unpack(packed)) for name in (None, *checks) if (packed := packed_traces.get(name))}


def _get_row_texts(row: Row) -> tuple[str | None, ...]:
    """Return the texts of `row` that a target's trace repeats. Stored traces refer to them by index."""
    return row.case.id, row.case.question, row.answer.prediction
