"""Assess one check's period against its earlier periods: its baseline, its status and its incident. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from evaluators.statistics import drift
from evaluators.statistics.drift import BASELINE_PERIODS, RECENT_PERIODS, Counts, Drift, detect_drift, pool_counts
from evaluators.verdicts.verdict import Incident, Metric, Status
from storage.monitors import Period

# The share of a drop that a rate must regain to recover. A gradual decline is small relative to one period's noise, so
# it needs a larger share, pooled over `RECOVERY_PERIODS` periods unless the rate has risen significantly.
DROP_RECOVERY_SHARE, DECLINE_RECOVERY_SHARE, RECOVERY_PERIODS = 0.5, 0.75, 3
# A baseline with low variance by chance would cause false alarms, so variance is also estimated over this many periods.
VARIANCE_PERIODS = 56

type Periods = Sequence[Period]


class Assessment(NamedTuple):
    status: Status
    baseline: Periods
    p_value: float | None = None
    # The rate that `status` is about.
    metric: Metric = "passed"
    # Whether `baseline` is the reference of a gradual decline, and not the latest periods.
    is_decline: bool = False


def assess_period(history: Periods, current: Period, check_count: int = 1) -> Assessment:
    """Test `current` for a gradual decline, and then for a sudden drop.

    `history` is oldest first. It has the same judge's periods from the accepted run on. `check_count` is the number of
    checks that share the significance levels.
    """
    usable_periods = [period for period in history if period.run == current.baseline_from or _is_normal(period)]
    open_incident = _find_open_incident(history, current)
    if not open_incident and (decline := _find_decline(history, usable_periods, current, check_count)):
        return decline
    reference_runs = open_incident.reference_runs if open_incident else ()
    reference_periods = [period for period in usable_periods if period.run in reference_runs]
    baseline = reference_periods or usable_periods[-BASELINE_PERIODS:]
    long_history = usable_periods[-VARIANCE_PERIODS:] if len(usable_periods) > BASELINE_PERIODS else ()
    drifts = _detect_drifts(baseline, current, check_count, long_history)
    if not drifts:
        return Assessment("not_comparable", baseline)
    ranking = ("regressed", "improved", "unchanged")
    metric = min(drifts, key=lambda metric: (ranking.index(drifts[metric].status), drifts[metric].p_value))
    return Assessment(drifts[metric].status, baseline, drifts[metric].p_value, metric, bool(reference_periods))


def update_incident(history: Periods, current: Period, assessment: Assessment) -> Incident:
    """Return the check's incident after `current`: opened, continued or closed."""
    if not (incident := _find_open_incident(history, current)):
        if assessment.status != "regressed":
            return Incident()
        reference_runs = [period.run for period in assessment.baseline if assessment.is_decline]
        incident = Incident(down_since=current.run, down_at=current.created_at, lowest=current.run)
        return replace(incident, metric=assessment.metric, reference_runs=reference_runs)
    # The run at which it last fell may have been deleted, or reviewed since.
    lowest_period = next((period for period in history if period.run == incident.lowest), history[-1])
    if assessment.status in ("unchanged", "improved") and _has_recovered(history, lowest_period, current, assessment):
        return Incident(recovered=True, was_down_since=incident.down_since)
    fell_further = any(test.status == "regressed" for test in _detect_drifts([lowest_period], current).values())
    return replace(incident, lowest=current.run if fell_further else incident.lowest, fell_further=fell_further)


def _is_normal(period: Period) -> bool:
    return period.is_whole and not period.incident.down_since


def _has_recovered(history: Periods, lowest_period: Period, current: Period, assessment: Assessment) -> bool:
    baseline, metric = assessment.baseline, history[-1].incident.metric
    if not assessment.is_decline:
        return _has_regained(baseline, [lowest_period], [current], metric, DROP_RECOVERY_SHARE)
    down_periods = [period for period in history if period.incident.down_since == history[-1].incident.down_since]
    worst_period = min(down_periods, key=lambda period: period.get_counts(metric)[0] / period.graded)
    has_risen = detect_drift([worst_period.get_counts(metric)], current.get_counts(metric)).status == "improved"
    latest_periods = [current] if has_risen else [*history[1 - RECOVERY_PERIODS :], current]
    return _has_regained(baseline, [lowest_period], latest_periods, metric, DECLINE_RECOVERY_SHARE)


def _find_open_incident(history: Periods, current: Period) -> Incident | None:
    """Return the incident of the previous period, unless it has ended or a run since its start has been accepted."""
    if history and (history[-1].incident.down_since or 0) > current.baseline_from:
        return history[-1].incident
    return None


def _select_metrics(periods: Periods, current: Period) -> list[Metric]:
    """Return the rates to test. Without undecided rows they are equal, so one test gets the full significance level."""
    has_undecided = any(period.undecided for period in (*periods, current))
    metrics: list[Metric] = ["passed", "not_failed", "estimated"] if has_undecided else ["estimated"]
    return [metric for metric in metrics if current.has_metric(metric) and _list_counts(periods, metric)]


def _list_counts(periods: Periods, metric: Metric) -> list[Counts]:
    return [period.get_counts(metric) for period in periods if period.has_metric(metric)]


def _detect_drifts(
    baseline: Periods, current: Period, check_count: int = 1, long_history: Periods = ()
) -> dict[Metric, Drift]:
    metrics = _select_metrics(baseline, current)
    drifts, test_count = {}, check_count * len(metrics)
    for metric in metrics:
        counts = current.get_counts(metric)
        variance = drift.estimate_detrended_variance(_list_counts(long_history, metric))
        drifts[metric] = detect_drift(_list_counts(baseline, metric), counts, checks=test_count, min_variance=variance)
    return drifts


def _find_decline(history: Periods, usable_periods: Periods, current: Period, check_count: int) -> Assessment | None:
    # Periods before a closed incident are not evidence about the current rate.
    last_down_run = next((period.run for period in reversed(history) if period.incident.down_since), 0)
    metrics = _select_metrics(usable_periods, current)
    for metric in metrics:
        periods = [*(period for period in usable_periods if period.has_metric(metric)), current]
        candidates = periods[-min(RECENT_PERIODS, len(periods) // 2) :]
        recent_periods = list(takewhile(lambda period: period.run > last_down_run, reversed(candidates)))
        earlier_periods = periods[: -len(recent_periods)]
        earlier_counts, recent_counts = _list_counts(earlier_periods, metric), _list_counts(recent_periods, metric)
        if decline := drift.detect_decline(earlier_counts, recent_counts, checks=check_count * len(metrics)):
            baseline = earlier_periods[decline.reference]
            if not _has_regained(baseline, recent_periods, [current], metric, DROP_RECOVERY_SHARE):
                return Assessment("regressed", baseline, decline.p_value, metric, is_decline=True)
    return None


def _has_regained(baseline: Periods, dropped: Periods, latest: Periods, metric: Metric, share: float) -> bool:
    """Return whether `latest` has regained `share` of the drop from `baseline` to `dropped`, if there is a drop."""
    totals = [pool_counts(_list_counts(periods, metric)) for periods in (baseline, dropped, latest)]
    if not all(graded for _, graded in totals):
        return True
    baseline_rate, dropped_rate, latest_rate = (passed / graded for passed, graded in totals)
    return latest_rate >= baseline_rate or latest_rate > dropped_rate + share * (baseline_rate - dropped_rate)
