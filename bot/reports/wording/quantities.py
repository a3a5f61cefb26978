"""Format numbers, costs and times."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from evaluators.catalogue import translate
from evaluators.text import truncate_text

SEPARATOR = " · "
MAX_EXCERPT_LENGTH = 200


def format_percent(fraction: float) -> str:
    """Format `fraction`, as 0% or 100% only if it is exactly 0 or 1."""
    return f"{min(max(fraction, 0.001), 0.999):.1%}" if 0 < fraction < 1 else f"{fraction:.0%}"


def format_duration(seconds: float) -> str:
    if seconds < 99.5:
        return translate("time.seconds", seconds=round(seconds) if seconds >= 10 else max(0.1, round(seconds, 1)))
    return translate("time.minutes", minutes=round(seconds / 60))


def format_cost(cost: float | None) -> str:
    if cost is None:
        return translate("summary.no_price")
    return translate("summary.under_a_cent") if 0 < cost < 0.005 else f"${cost:,.2f}"


def format_p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def format_day(timestamp: str, reference_timestamp: str, zone: str = "UTC") -> str:
    """Return a weekday if `timestamp` is within a week before `reference_timestamp`, and otherwise a date."""
    time = datetime.fromisoformat(timestamp).astimezone(ZoneInfo(zone))
    day_count = (datetime.fromisoformat(reference_timestamp).astimezone(time.tzinfo).date() - time.date()).days
    if day_count >= 7:
        return f"{time:%Y-%m-%d}"
    return translate(f"time.weekday.{time.weekday()}" if day_count else "time.today")


def format_local_time(time: datetime) -> str:
    return f"{translate(f'time.weekday.{time.weekday()}')} {time:%Y-%m-%d %H:%M}"


def render_sparkline(rates: list[float]) -> str:
    """Render `rates` as bars, on a scale of at least ten percentage points so that noise is not exaggerated."""
    low = min(*rates, max(rates) - 0.1)
    return "".join("▁▂▃▄▅▆▇█"[round(7 * (rate - low) / (max(rates) - low))] for rate in rates)


def format_timestamp(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def format_excerpt(text: str, max_length: int = MAX_EXCERPT_LENGTH) -> str:
    """Return `text` on one line, truncated to `max_length`."""
    return truncate_text(" ".join(text.split()), max_length)


def format_row_numbers(rows: Sequence[int]) -> str:
    return ", ".join(map(str, rows[:15])) + (", …" if rows[15:] else "")


def describe_rows(code: str, rows: Sequence[int], **parameters: object) -> list[str]:
    """Return the message `code` with the numbers and the count of `rows`, or nothing if `rows` is empty."""
    return [translate(code, count=len(rows), rows=format_row_numbers(rows), **parameters)] if rows else []


def describe_counts(subject: str, **counts: int) -> list[str]:
    """Return the message `subject.name` for each of the named `counts` that is not 0."""
    return [translate(f"{subject}.{name}", count=count) for name, count in counts.items() if count]
