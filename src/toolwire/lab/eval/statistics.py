"""95% confidence intervals and a paired significance test."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev

from msgspec import Struct

SIGNIFICANCE = 0.05

_MIN_SAMPLE_SIZE = 5
_Z_SCORE = 1.959964


class Rate(Struct, frozen=True):
    """A proportion with its Wilson score interval, which is valid for small samples."""

    count: int
    total: int
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        decimal_places = int(self.total >= 200)  # so that 199 of 200 is not 100%
        value, low, high = (
            f"{n * 100:.{decimal_places}f}" for n in (self.value, self.low, self.high)
        )
        return f"{self.count}/{self.total} {value}% ({low}–{high}%)"


class Mean(Struct, frozen=True):
    """A mean with the margin of its Student's t interval, or None for fewer than five values."""

    value: float
    margin: float | None

    def format_interval(self, decimal_places: int, unit: str = "") -> str:
        """Format the mean and its margin, prefixed with `unit`."""
        margin = "" if self.margin is None else f" ± {self.margin:,.{decimal_places}f}"
        return f"{unit}{self.value:,.{decimal_places}f}{margin}"


def calculate_rate(outcomes: Sequence[bool]) -> Rate | None:
    """Return the proportion of true `outcomes`, or None if there are none."""
    if not outcomes:
        return None
    count, total = sum(outcomes), len(outcomes)
    centre = (count + _Z_SCORE**2 / 2) / (total + _Z_SCORE**2)
    margin = (
        _Z_SCORE * sqrt(count * (total - count) / total + _Z_SCORE**2 / 4) / (total + _Z_SCORE**2)
    )
    return Rate(count, total, count / total, max(0.0, centre - margin), min(1.0, centre + margin))


def calculate_mean(values: Sequence[float]) -> Mean | None:
    """Return the mean of `values`, or None if there are none."""
    if len(values) < _MIN_SAMPLE_SIZE:
        return Mean(fmean(values), None) if values else None
    degrees_of_freedom = len(values) - 1
    # Series expansion of Student's t: within 0.3% from four degrees of freedom up.
    t_score = (
        _Z_SCORE
        + 2.3723 / degrees_of_freedom
        + 2.8225 / degrees_of_freedom**2
        + 2.5558 / degrees_of_freedom**3
    )
    return Mean(fmean(values), t_score * stdev(values) / sqrt(len(values)))


def calculate_mcnemar_p_value(wins: int, losses: int) -> float:
    """Return the two-sided p-value of McNemar's exact test on the discordant pairs."""
    total, combinations, tail = wins + losses, 1, 0
    for index in range(min(wins, losses) + 1):
        tail += combinations
        combinations = combinations * (total - index) // (index + 1)
    return min(1.0, 2 * tail / (1 << total))
