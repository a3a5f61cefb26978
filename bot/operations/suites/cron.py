"""Compute the fire times of a cron expression with crontab semantics.

APScheduler numbers weekdays from Monday, requires both the day and the weekday to match, and fires twice or never
around a DST transition. It is therefore given only expanded value lists, in UTC.
"""

import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.cron import CronTrigger

from evaluators.errors import InputError

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# Each field's minimum, maximum, and value names starting at the minimum.
_FIELDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 7, _WEEKDAYS))
_MAX_DST_SHIFT = timedelta(hours=2)
# 29 February falls on a given weekday once in 28 years.
_SEARCH_HORIZON = timedelta(days=29 * 366)


class CrontabTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler trigger with crontab semantics. Missed fire times are coalesced."""

    def __init__(self, text: str, zone: str) -> None:
        self._text, self._zone = text, zone

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return compute_next_fire_times(self._text, self._zone, now)[0].astimezone(UTC)


def parse_time_zone(name: str) -> ZoneInfo:
    if not (canonical_name := _load_zone_names().get(name.strip().lower().replace(" ", "_"))):
        raise InputError("schedule.bad_zone", name=name)
    return ZoneInfo(canonical_name)


def compute_next_fire_times(text: str, zone: str, after: datetime, count: int = 1) -> list[datetime]:
    """Return the next `count` fire times in `zone`. A time skipped by DST fires an hour later, a repeated one once."""
    times = [after]
    for _ in range(count):
        times.append(_find_next_time(_split_fields(text), parse_time_zone(zone), times[-1].astimezone(UTC)))
    return times[1:]


def _find_next_time(fields: list[str], zone: ZoneInfo, after: datetime) -> datetime:
    # An hourly schedule follows elapsed time, so it fires in both occurrences of a repeated hour.
    folds = (0, 1) if fields[1].startswith("*") else (0,)
    candidates: list[tuple[datetime, datetime]] = []
    for wall_time in _iter_wall_times(fields, after.astimezone(zone).replace(tzinfo=UTC) - _MAX_DST_SHIFT):
        if candidates and wall_time > candidates[0][1] + _MAX_DST_SHIFT:
            break
        first, *second = (wall_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in folds)
        candidates += [(utc_time, wall_time) for utc_time in (first, *second) if utc_time > after and utc_time >= first]
    if not candidates:
        raise InputError("schedule.never", text=" ".join(fields))
    return min(candidates)[0].astimezone(zone)


def _iter_wall_times(fields: list[str], start: datetime) -> Iterator[datetime]:
    *numeric_fields, weekdays = (_parse_field(text, *field) for text, field in zip(fields, _FIELDS, strict=True))
    minute, hour, day, month = (",".join(map(str, values)) for values in numeric_fields)
    days = {"day": day, "day_of_week": ",".join(_WEEKDAYS[weekday % 7] for weekday in weekdays)}
    # If both the day and the weekday are restricted, crontab fires when either matches.
    matches_either = not fields[2].startswith("*") and not fields[4].startswith("*")
    triggers = [
        CronTrigger(timezone=UTC, end_date=start + _SEARCH_HORIZON, minute=minute, hour=hour, month=month, **day_fields)
        for day_fields in ([{name: value} for name, value in days.items()] if matches_either else [days])
    ]
    while upcoming := [fire_time for trigger in triggers if (fire_time := trigger.get_next_fire_time(None, start))]:
        yield min(upcoming)
        start = min(upcoming) + timedelta(minutes=1)


def _split_fields(text: str) -> list[str]:
    normalized = unicodedata.normalize("NFKC", text).strip().strip("`").lower()
    if len(fields := _ALIASES.get(normalized, normalized).split()) != len(_FIELDS):
        raise InputError("schedule.bad_cron", text=text)
    return fields


def _parse_field(text: str, minimum: int, maximum: int, names: tuple[str, ...]) -> list[int]:
    value_by_name = {name: value for value, name in enumerate(names, minimum)}
    values: set[int] = set()
    for part in re.sub("[a-z]+", lambda match: str(value_by_name.get(match[0], match[0])), text).split(","):
        if not (range_match := re.fullmatch(r"(?:\*|(\d{1,2})(?:-(\d{1,2}))?)(?:/(0?[1-9]\d?))?", part, re.A)):
            raise InputError("schedule.bad_field", text=text, least=minimum, most=maximum)
        first, last, step = range_match.groups()
        low = int(first or minimum)
        high = int(last) if last else maximum if step or not first else low
        # In mon-sun, Sunday is the 7.
        high = 7 if names is _WEEKDAYS and high == 0 < low else high
        if not minimum <= low <= high <= maximum:
            raise InputError("schedule.bad_field", text=text, least=minimum, most=maximum)
        values.update(range(low, high + 1, int(step or 1)))
    return sorted(values)


@cache
def _load_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
