"""One GPU model's demand and existing commitments over the plan, cut into slices in which neither changes.

Time is in months from the plan's start. A month costs 730 hours, and part of a month its share of the calendar month.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise

from dateutil.relativedelta import relativedelta

from bulkhead.capacity.report.prices import Commitment
from bulkhead.capacity.report.prometheus import millis
from bulkhead.capacity.sizing.mix.history import Curve
from bulkhead.capacity.sizing.mix.purchase import HOURS_A_MONTH
from bulkhead.capacity.sizing.steps import Exact


@dataclass(frozen=True)
class Calendar:
    """Converts between dates and months from the start."""

    start: datetime
    months: int

    def _first_of(self, month: int) -> datetime:
        return self.start + relativedelta(months=month)

    def date(self, at: Exact) -> datetime:
        first, following = self._first_of(math.floor(at)), self._first_of(math.floor(at) + 1)
        return first + timedelta(days=round((following - first).days * (at % 1)))

    def position(self, unix_millis: int) -> Fraction:
        """An instant outside the plan is at its nearer end."""
        for month in range(self.months):
            first, following = millis(self._first_of(month)), millis(self._first_of(month + 1))
            if unix_millis < following:
                return month + Fraction(max(unix_millis - first, 0), following - first)
        return Fraction(self.months)


@dataclass(frozen=True)
class Slice:
    """A stretch of time within one month."""

    start: Fraction
    end: Fraction
    floor: int
    """The GPUs that reservations hold."""
    burst: Curve
    scale: Fraction
    """Demand as a multiple of today's."""
    existing_gpus: int
    existing_hourly_cost: Fraction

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


def price_of(commitment: Commitment) -> Fraction:
    return Fraction(commitment.price).limit_denominator(10**9)


def slices(
    calendar: Calendar,
    floors: Sequence[int],
    burst: Curve,
    scales: Sequence[Fraction],
    commitments: Sequence[Commitment],
    cuts: Sequence[Fraction],
) -> list[Slice]:
    """`floors` and `scales` have a value a month. A slice also ends at each of `cuts`."""
    spans = [(calendar.position(each.start or 0), calendar.position(each.end), each) for each in commitments]
    edges = {*map(Fraction, range(calendar.months + 1)), *cuts, *(at for span in spans for at in span[:2])}
    found = []
    for start, end in pairwise(sorted(edges)):
        running, month = [each for first, last, each in spans if first <= start < last], math.floor(start)
        cost = sum((each.gpus * price_of(each) for each in running), Fraction())
        found.append(Slice(start, end, floors[month], burst, scales[month], sum(each.gpus for each in running), cost))
    return found
