"""How often a monitor alerts, by seeded simulation: python benchmarks/drift.py [MONITORS]

Each simulated monitor reports daily, and keeps its baselines and incidents as a real one does. A day's true pass rate
is drawn from a normal distribution, and its volume from a Poisson distribution whose mean is log-normal.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from bot.operations.monitors.assessment import assess_period, update_incident
from bot.operations.monitors.volume import assess_volume
from storage.monitors import Period, Volume

QUIET_DAYS, HISTORY_DAYS = 120, 28
# Hours since the epoch at 09:00 UTC on a Monday.
START_HOUR = 24 * 20_003 + 9
# Each hour's share of a day's traffic. The night has a twentieth of the daytime's rate.
HOURLY_SHARES = np.array([1] * 7 + [20] * 13 + [1] * 4) / 271

type Random = np.random.Generator


@dataclass(frozen=True)
class QualityScenario:
    sample_size: int = 500
    pass_rate: float = 0.9
    deviation: float = 0.015
    check_count: int = 1
    undecided_rate: float = 0.0


@dataclass(frozen=True)
class TrafficScenario:
    name: str
    weekday_count: int = 2000
    weekend_ratio: float = 0.3
    # The standard deviation of the logarithm of a day's mean.
    deviation: float = 0.2
    # A period's length is drawn from these.
    period_hours: Sequence[int] = (24,)
    is_file: bool = False


QUALITY_SCENARIOS = [
    QualityScenario(),
    QualityScenario(deviation=0),
    QualityScenario(deviation=0.03),
    QualityScenario(check_count=4),
    QualityScenario(sample_size=100),
    QualityScenario(pass_rate=0.6),
    QualityScenario(pass_rate=0.99, deviation=0.003),
    QualityScenario(pass_rate=0.6, undecided_rate=0.3),
]
TRAFFIC_SCENARIOS = [
    TrafficScenario("Daily, weekends at 30%"),
    TrafficScenario("Daily, weekends at 5%", weekend_ratio=0.05),
    TrafficScenario("Daily, twice the noise", deviation=0.4),
    TrafficScenario("Daily, 100 answers a weekday", weekday_count=100),
    TrafficScenario("Every 2 to 72 hours", period_hours=(2, 6, 24, 24, 72)),
    TrafficScenario("A log file a day", is_file=True),
]


def append_period(
    history: list[Period], quality: QualityScenario, random: Random, drop: float = 0, undecided_drop: float = 0
) -> bool:
    """Add a day on which `drop` moves from passed to failed, and `undecided_drop` from undecided to failed.

    Return whether the check is down.
    """
    undecided_rate = quality.undecided_rate - undecided_drop
    pass_rate = min(max(0, random.normal(quality.pass_rate - drop, quality.deviation)), 1 - undecided_rate)
    passed, undecided, _ = random.multinomial(quality.sample_size, [pass_rate, undecided_rate, 0]).tolist()
    # The judge leans towards a pass on half of the undecided answers.
    estimated = passed + (int(random.binomial(undecided, 0.5)) if undecided else 0)
    period = Period(
        run=len(history) + 1, passed=passed, graded=quality.sample_size, undecided=undecided, estimated_passed=estimated
    )
    incident = update_incident(history, period, assess_period(history, period, quality.check_count))
    history.append(replace(period, incident=incident))
    return bool(incident.down_since)


def build_history(quality: QualityScenario, random: Random, day_count: int) -> list[Period]:
    """Return that many quiet days, at whose end the check is not down."""
    while True:
        history: list[Period] = []
        if not [append_period(history, quality, random) for _ in range(day_count)][-1]:
            return history


def simulate_volumes(traffic: TrafficScenario, random: Random, day_count: int) -> Iterator[Volume]:
    days = np.arange(START_HOUR // 24, START_HOUR // 24 + day_count + 1)
    # The epoch was a Thursday.
    means = np.where((days + 3) % 7 >= 5, traffic.weekend_ratio, 1) * random.lognormal(0, traffic.deviation, len(days))
    counts = random.poisson(traffic.weekday_count * np.outer(means, HOURLY_SHARES).ravel()).tolist()
    ends = START_HOUR + np.cumsum([0, *random.choice(traffic.period_hours, 24 * day_count)])
    for run_id, (start, end) in enumerate(pairwise(ends[ends <= START_HOUR + 24 * day_count].tolist()), 1):
        hourly_counts = {hour: counts[hour - 24 * int(days[0])] for hour in range(start, end)}
        answer_count = sum(hourly_counts.values())
        yield Volume(run_id, 3600 * start, 3600 * end, answer_count, None if traffic.is_file else hourly_counts)


def assess_volumes(volumes: Iterator[Volume]) -> list[Volume]:
    history: list[Volume] = []
    for volume in volumes:
        history.append(assess_volume(history, volume))
    return history


def measure_quiet_days(quality: QualityScenario, random: Random) -> float:
    """Return the share of one monitor's quiet days on which any check or the volume has an alert."""
    alerts = [[volume.is_low for volume in assess_volumes(simulate_volumes(TRAFFIC_SCENARIOS[0], random, QUIET_DAYS))]]
    for _ in range(quality.check_count):
        history: list[Period] = []
        alerts.append([append_period(history, quality, random) for _ in range(QUIET_DAYS)])
    return fmean(map(any, zip(*alerts, strict=True)))


def measure_drops(quality: QualityScenario, random: Random, day_count: int = 14) -> list[float]:
    """Return how often the first day of a 5-point, a 10-point and an undecided-to-failed 10-point drop alerts."""
    history = build_history(quality, random, day_count)
    drops = [(0.05, 0.0), (0.1, 0.0)] + ([(0.0, 0.1)] if quality.undecided_rate else [])
    return [fmean(append_period([*history], quality, random, *drop) for _ in range(5)) for drop in drops]


def measure_decline(
    quality: QualityScenario, random: Random, step: float, day_count: int
) -> tuple[float, float, bool, bool]:
    """Lower the rate by `step` a day to 40 points down, hold it for 14 days, and then restore it for 3.

    Return the drop at the first alert, the drop from which the check stays down, whether it was down throughout the 14
    days, and whether it recovered at the end.
    """
    history = build_history(quality, random, day_count)
    drops = [min(0.4, step * day) for day in range(1, round(0.4 / step) + 15)]
    is_down = [append_period(history, quality, random, drop) for drop in drops]
    first_index = is_down.index(True) if any(is_down) else -1
    stable_index = max((index + 1 for index, down in enumerate(is_down[:-1]) if not down), default=0)
    has_recovered = not all(append_period(history, quality, random) for _ in range(3))
    return drops[first_index], drops[stable_index], all(is_down[-14:]), has_recovered


def measure_volume(traffic: TrafficScenario, random: Random) -> list[float]:
    """Return the share of quiet periods that alert, and how often a fall to 50%, 20%, 10% and 2% alerts at once."""
    history = assess_volumes(simulate_volumes(traffic, random, QUIET_DAYS))
    shares = [fmean(volume.is_low for volume in history)]
    for ratio in (0.5, 0.2, 0.1, 0.02):
        collapses = (
            (history[:index], Volume(0, volume.started_at, volume.ended_at, count, volume.hourly_counts))
            for index, volume in list(enumerate(history))[-14:]
            for count in [int(random.binomial(volume.answer_count, ratio))]
        )
        shares.append(fmean(assess_volume(*collapse).is_low for collapse in collapses))
    return shares


def repeat_trial[T](monitor_count: int, trial: Callable[..., T], scenario: object, *arguments: float) -> list[T]:
    random = np.random.default_rng(1)
    return [trial(scenario, random, *arguments) for _ in range(monitor_count)]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_tables(monitor_count: int) -> None:
    for quality in QUALITY_SCENARIOS:
        quiet_share = fmean(repeat_trial(monitor_count, measure_quiet_days, quality))
        detected = np.mean(repeat_trial(2 * monitor_count, measure_drops, quality), axis=0)
        settings = f"{quality.pass_rate:.0%}", f"{quality.undecided_rate:.0%}", f"{100 * quality.deviation:g}"
        shares = (f"{share:.1%}" for share in detected)
        print_row(quality.sample_size, *settings, quality.check_count, f"{quiet_share:.2%}", *shares)
    for day_count in (3, 60):
        detected = np.mean(repeat_trial(2 * monitor_count, measure_drops, QualityScenario(), day_count), axis=0)
        print_row(f"After {day_count} days", *(f"{share:.1%}" for share in detected))
    print()
    for sample_size, step, day_count in [
        *((500, step, HISTORY_DAYS) for step in (0.002, 0.005, 0.01, 0.02, 0.05)),
        *((500, step, 1) for step in (0.01, 0.05)),
        (100, 0.01, HISTORY_DAYS),
    ]:
        trials = repeat_trial(monitor_count // 2, measure_decline, QualityScenario(sample_size), step, day_count)
        first_drops, stable_drops, *outcomes = zip(*trials, strict=True)
        rates = tuple(f"{0.9 - drop:.0%}" for drop in (median(first_drops), median(stable_drops), max(stable_drops)))
        shares = (f"{fmean(outcome):.1%}" for outcome in outcomes)
        print_row(sample_size, f"{100 * step:g}", day_count, *rates, *shares)
    print()
    for traffic in TRAFFIC_SCENARIOS:
        quiet_share, *detected = np.mean(repeat_trial(monitor_count, measure_volume, traffic), axis=0)
        print_row(traffic.name, f"{quiet_share:.2%}", *(f"{share:.1%}" for share in detected))


if __name__ == "__main__":
    print_tables(int(sys.argv[1]) if sys.argv[1:] else 400)
