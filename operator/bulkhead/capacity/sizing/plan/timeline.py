"""Lays one GPU model's floor and existing commitments over the calendar. Part of a month counts by its days."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise, takewhile

from dateutil.relativedelta import relativedelta

from bulkhead.capacity.report.prices import Commitment
from bulkhead.capacity.report.prometheus import millis, moment
from bulkhead.capacity.sizing.buying.demand import Curve, Slice
from bulkhead.capacity.sizing.steps import Exact, total


class Calendar:
    """Converts between dates and months from the start."""

    def __init__(self, start: datetime, months: int) -> None:
        self.start, self.months = start, months
        # Terms that begin within the plan end within twice its length.
        self._firsts = [millis(start + relativedelta(months=month)) for month in range(2 * months + 2)]

    def date(self, at: Exact) -> datetime:
        first, following = self._firsts[math.floor(at)], self._firsts[math.floor(at) + 1]
        return moment(first + round((following - first) * (at % 1)))

    def day(self, at: Exact) -> str:
        return f"{self.date(at):%Y-%m-%d}"

    def position(self, date: datetime) -> Fraction:
        """An instant outside the plan is at its nearer end."""
        at = min(max(millis(date), self._firsts[0]), self._firsts[self.months])
        month = bisect_right(self._firsts, at) - 1
        return month + Fraction(at - self._firsts[month], self._firsts[month + 1] - self._firsts[month])

    def slices(
        self,
        floors: Sequence[int],
        burst: Curve,
        scales: Sequence[Fraction],
        commitments: Sequence[Commitment],
        cuts: Iterable[Fraction],
    ) -> list[Slice]:
        """`floors` and `scales` have a value a month. A slice also ends at `cuts`, and with each calendar month."""
        spans = [(self.position(moment(row.start or 0)), self.position(moment(row.end)), row) for row in commitments]
        first_day = self.start.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        edges = {self.position(first_day + relativedelta(months=month)) for month in range(self.months + 1)}
        edges |= {*map(Fraction, range(self.months + 1)), *cuts, *(at for span in spans for at in span[:2])}
        found = []
        for start, end in pairwise(sorted(edges)):
            running, month = [row for first, last, row in spans if first <= start < last], math.floor(start)
            cost = total(row.gpus * Fraction(row.price).limit_denominator(10**9) for row in running)
            found.append(Slice(start, end, burst, scales[month], floors[month], sum(row.gpus for row in running), cost))
        return found

    def holding_floor(self, slices: Sequence[Slice], bridge: timedelta) -> list[Slice]:
        """The slices with what must be bought for the floor.

        A GPU of the floor may be rented only where, within `bridge`, a signed commitment starts or the floor falls.
        No GPU is then on demand for longer than that.
        """

        def must_buy(number: int) -> int:
            reach = self.position(self.date(slices[number].start) + bridge)
            return min(s.floor - s.existing_gpus for s in takewhile(lambda s: s.start <= reach, slices[number:]))

        return [replace(stretch, must_buy=must_buy(number)) for number, stretch in enumerate(slices)]
