"""Confidence intervals and significance tests for evaluation results."""

from evaluators.statistics.confirmation import Confirmation, confirm_regression
from evaluators.statistics.drift import Drift, detect_drift
from evaluators.statistics.intervals import Rate, corrected_pass_rate, pass_rate
from evaluators.statistics.regression import Regression, detect_regression

__all__ = [
    "Confirmation",
    "Drift",
    "Rate",
    "Regression",
    "confirm_regression",
    "corrected_pass_rate",
    "detect_drift",
    "detect_regression",
    "pass_rate",
]
