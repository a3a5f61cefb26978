"""Detect a collapse in the number of answers that a monitor receives.

A period is compared with the same interval of earlier weeks, which allows for its length, its weekday and its time of
day at once. Until there is such an interval, it is compared with the lowest of the similar periods.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import dropwhile, islice
from statistics import median_low
from typing import Any

from storage import monitors, suites
from storage.monitors import Volume

HOUR_SECONDS, WEEK_SECONDS = 3600, 7 * 86_400
REFERENCE_WEEKS = 4
# Shares of the expected count: a volume collapses below the first, and recovers at the second.
COLLAPSE_SHARE, RECOVERY_SHARE = 0.25, 0.5
# Without an earlier week, the weekly pattern is unknown, so a collapse must be deeper, and follow several periods.
FIRST_WEEK_COLLAPSE_SHARE, FIRST_WEEK_MIN_PERIODS = 0.125, 3
# Below this expected count, Poisson noise alone could look like a collapse or a recovery.
MIN_EXPECTED_COUNT = 30


def record_trace_volume(db: Any, suite_id: int, volume: Volume) -> None:
    """Store the volume with its assessment, which no review can change."""
    history = _load_history(db, suite_id, from_files=False)
    monitors.save_volume(db, suite_id, assess_volume(history, volume))


def record_file_volume(db: Any, suite_id: int, run_id: int, received_at: float, answer_count: int) -> None:
    """Store the volume of a log file. Its period is the time since the previous file, and at least an hour."""
    history = _load_history(db, suite_id, from_files=True)
    started_at = min(history[-1].ended_at if history else received_at, received_at - HOUR_SECONDS)
    monitors.save_volume(db, suite_id, assess_volume(history, Volume(run_id, started_at, received_at, answer_count)))


def assess_volume(history: Sequence[Volume], current: Volume) -> Volume:
    """Return `current`, with an `expected_count` if it has collapsed or not recovered. `history` is oldest first."""
    # Exclude an ongoing collapse, or it would become the expected volume.
    reference = list(dropwhile(lambda volume: volume.is_low, reversed(history)))[::-1]
    if not reference:
        return current
    was_low = len(reference) < len(history)
    if weekly_counts := _estimate_from_earlier_weeks(reference, current):
        expected_count, collapse_share = median_low(weekly_counts), COLLAPSE_SHARE
    else:
        week_start = reference[-1].ended_at - WEEK_SECONDS
        recent_volumes = [volume for volume in reference if volume.ended_at > week_start and not volume.is_low]
        similar_volumes = [volume for volume in recent_volumes if _is_similar(volume, current)]
        if not was_low and (not similar_volumes or len(reference) < FIRST_WEEK_MIN_PERIODS):
            return current
        expected_count = min(_scale_count(volume, current) for volume in similar_volumes or recent_volumes)
        collapse_share = FIRST_WEEK_COLLAPSE_SHARE
    if was_low:
        is_low = current.answer_count < RECOVERY_SHARE * max(expected_count, MIN_EXPECTED_COUNT)
    else:
        is_low = expected_count >= MIN_EXPECTED_COUNT and current.answer_count < collapse_share * expected_count
    return replace(current, expected_count=round(expected_count)) if is_low else current


def _load_history(db: Any, suite_id: int, from_files: bool) -> list[Volume]:
    """Return the volumes from the accepted run on. That run's volume counts as normal, even if it had collapsed."""
    accepted_run = suites.get_suite(db, suite_id).rules.baseline_from
    volumes = monitors.load_volumes(db, suite_id, accepted_run, from_files)
    return [replace(volume, expected_count=None) if volume.run == accepted_run else volume for volume in volumes]


def _estimate_from_earlier_weeks(reference: Sequence[Volume], current: Volume) -> list[float]:
    """Return the answer count of the same interval in each of the latest weeks that `reference` covers."""
    estimate_count = _estimate_file_count if current.hourly_counts is None else _estimate_trace_count
    week_count = int((current.ended_at - reference[0].started_at) // WEEK_SECONDS) + 1
    estimates = (estimate_count(reference, current, weeks * WEEK_SECONDS) for weeks in range(1, week_count + 1))
    return list(islice((count for count in estimates if count is not None), REFERENCE_WEEKS))


def _estimate_file_count(reference: Sequence[Volume], current: Volume, offset: float) -> float | None:
    ended_at = current.ended_at - offset
    nearest = min(reference, key=lambda volume: abs(volume.ended_at - ended_at))
    return _scale_count(nearest, current) if abs(nearest.ended_at - ended_at) < 12 * HOUR_SECONDS else None


def _estimate_trace_count(reference: Sequence[Volume], current: Volume, offset: float) -> float | None:
    start, end = current.started_at - offset, current.ended_at - offset
    if start < reference[0].started_at - HOUR_SECONDS or end > reference[-1].ended_at + HOUR_SECONDS:
        return None
    earliest, latest = start - 2 * HOUR_SECONDS, end + 2 * HOUR_SECONDS
    nearby = [volume for volume in reference if volume.ended_at > earliest and volume.started_at < latest]
    hourly_counts = [entry for volume in nearby for entry in (volume.hourly_counts or {}).items()]
    # Daylight saving time moves the daily pattern by an hour in either direction.
    return min(_count_between(hourly_counts, start + shift, end + shift) for shift in (-HOUR_SECONDS, 0, HOUR_SECONDS))


def _count_between(hourly_counts: Sequence[tuple[int, int]], start: float, end: float) -> float:
    intervals = ((hour * HOUR_SECONDS, count) for hour, count in hourly_counts)
    overlaps = ((count, min(end, hour + HOUR_SECONDS) - max(start, hour)) for hour, count in intervals)
    return sum(count * max(0, seconds) / HOUR_SECONDS for count, seconds in overlaps)


def _is_similar(earlier: Volume, current: Volume) -> bool:
    """Return whether `earlier` predicts `current`. A day does not predict one night hour, nor a weekday the weekend."""
    is_short_enough = earlier.duration <= 2 * max(current.duration, HOUR_SECONDS)
    return is_short_enough and _is_weekend(earlier) == _is_weekend(current)


def _is_weekend(volume: Volume) -> bool:
    return datetime.fromtimestamp(volume.ended_at - volume.duration / 2, UTC).weekday() >= 5


def _scale_count(earlier: Volume, current: Volume) -> float:
    """Return the earlier count, reduced if `current` is shorter. A longer period may only have added idle hours."""
    return earlier.answer_count * (current.duration / earlier.duration if current.duration < earlier.duration else 1)
