"""Demand for one GPU model over time. Time is in months from the start, and a month is 730 hours."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH
from bulkhead.capacity.sizing.steps import Exact
from bulkhead.files import values


class Curve:
    """The load-duration curve: the history sorted by level, with running sums that answer in logarithmic time."""

    def __init__(self, seconds_at: Iterable[tuple[Exact, int]]) -> None:
        pairs = sorted(seconds_at, key=lambda pair: (float(pair[0]), pair[0]))
        self.levels = [level for level, _ in pairs]
        self._seconds_below = [0, *accumulate(seconds for _, seconds in pairs)]
        self._work_below = [0, *accumulate(level * seconds for level, seconds in pairs)]
        self.seconds = self._seconds_below[-1]
        self.peak = self.levels[-1]
        self.mean = Fraction(self._work_below[-1], self.seconds)

    @staticmethod
    def stacked(curves: "Sequence[Curve]") -> "Curve":
        """Several demands whose busy times coincide: each percentile is the sum of theirs."""
        whole = math.lcm(*(curve.seconds for curve in curves))
        rises: dict[int, Exact] = defaultdict(int)
        for curve in curves:
            for below, (lower, level) in zip(curve._seconds_below, pairwise([0, *curve.levels]), strict=False):
                rises[below * whole // curve.seconds] += level - lower
        edges = sorted(rises)
        lengths = (later - at for at, later in pairwise([*edges, whole]))
        return Curve(zip(accumulate(rises[at] for at in edges), lengths, strict=True))

    def excess(self, level: Exact) -> Fraction:
        """The mean of the demand that is above the level."""
        at = bisect_right(self.levels, level)
        above = self._work_below[-1] - self._work_below[at] - level * (self.seconds - self._seconds_below[at])
        return Fraction(above, self.seconds)

    def percentile(self, share: Exact) -> Exact:
        """The lowest level that demand stays within for this share of the time."""
        return self.levels[max(bisect_left(self._seconds_below, share * self.seconds) - 1, 0)]


@dataclass(frozen=True)
class Slice:
    """A stretch of time within one month, in which neither demand nor the existing commitments change."""

    start: Fraction
    end: Fraction
    burst: Curve
    scale: Fraction
    """Demand as a multiple of today's."""
    floor: int = 0
    """The GPUs that reservations hold."""
    existing_gpus: int = 0
    existing_hourly_cost: Fraction = Fraction(0)
    must_buy: int = 0
    """The GPUs of the floor that are neither committed yet nor allowed to be rented."""

    @property
    def month(self) -> int:
        return math.floor(self.start)

    @property
    def hours(self) -> Fraction:
        return (self.end - self.start) * HOURS_A_MONTH

    @property
    def peak(self) -> Fraction:
        return self.floor + self.burst.peak * self.scale

    def rented(self, committed: int) -> Fraction:
        """The mean GPUs that are on demand when this many are committed, existing ones included."""
        return self.scale * self.burst.excess((committed - self.floor) / self.scale)


def yearly_growth(text: str) -> Fraction:
    growth = values.percentage(text)
    if not -1 < growth <= 10:
        raise values.BadValue(f"{values.quoted(text)} is not above -100% and at most 1000%")
    return growth


def other_growths(planned: Fraction, asked: Iterable[Fraction]) -> list[Fraction]:
    """The growths to try a plan against: those asked for, or else 30 points either side of the planned one."""
    return sorted(set(asked)) or [growth for step in (-3, 3) if (growth := planned + Fraction(step, 10)) > -1]


def scale_at(growth: Fraction, month: float) -> Fraction:
    """Demand as a multiple of today's. It is irrational, and is taken to six decimals."""
    return Fraction(max(round(float(1 + growth) ** (month / 12) * 10**6), 1), 10**6)


def monthly_slices(burst: Curve, growth: Fraction, months: int) -> list[Slice]:
    """A slice for each month, with the demand of its middle."""
    return [Slice(Fraction(n), Fraction(n + 1), burst, scale_at(growth, n + 0.5)) for n in range(months)]
