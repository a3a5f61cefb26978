"""The points of an experiment's plot: each variant's pass rate against its cost, or against its latency."""

import math
from typing import NamedTuple

from bot.operations.experiments.variant_ranking import VariantRanking
from bot.reports.wording import experiments as wording
from evaluators.catalogue import translate

# An axis that ends at one of these times a power of ten has round numbers at its quarters.
_AXIS_LIMITS = (1.2, 2, 4, 8, 12)


class PlotPoint(NamedTuple):
    """Coordinates range from 0 to 1, from the top left. `number` is the variant's row number in the table."""

    number: int
    name: str
    x: float
    y: float
    top: float
    bottom: float
    is_best: bool


class Plot(NamedTuple):
    title: str
    points: list[PlotPoint]
    # Each tick's position and label.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def build_plots(ranking: VariantRanking) -> list[Plot]:
    """Return a plot for each metric that at least two graded variants have."""
    check, plots = wording.describe_checks(ranking), []
    for metric, format_tick in (("cost", wording.format_precise_cost), ("latency", wording.format_seconds)):
        measured = []
        for number, variant in enumerate(ranking.variants, 1):
            value = variant.cost if metric == "cost" else variant.latency and variant.latency.p50
            if (rate := variant.overall_tally.rate) and value is not None:
                measured.append((number, variant, rate, value))
        if len(measured) < 2 or not (peak := max(value for *_, value in measured)):
            continue
        x_max = next(end for step in _AXIS_LIMITS if (end := step * 10.0 ** math.floor(math.log10(peak))) > peak)
        # The axis starts at the multiple of 20% below every interval, so that its ticks are whole numbers.
        y_span = 1 - min(4, int(5 * min(rate.low for _, _, rate, _ in measured))) / 5
        points = [
            PlotPoint(
                number,
                variant.name,
                value / x_max,
                (1 - rate.value) / y_span,
                (1 - rate.high) / y_span,
                (1 - rate.low) / y_span,
                variant is ranking.best,
            )
            for number, variant, rate, value in measured
        ]
        x_ticks = [(step / 4, format_tick(x_max * step / 4)) for step in range(5)]
        y_ticks = [(step / 4, f"{1 - y_span * step / 4:.0%}") for step in range(5)]
        plots.append(Plot(translate(f"experiment.plot.{metric}", check=check), points, x_ticks, y_ticks))
    return plots
