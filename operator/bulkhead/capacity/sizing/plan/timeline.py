"""Lays one GPU model's floor and existing commitments over the calendar."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise, takewhile

from dateutil.relativedelta import relativedelta

from bulkhead.capacity.report.prices import Commitment
from bulkhead.capacity.report.prometheus import millis, moment
from bulkhead.capacity.sizing.buying.demand import Slice
from bulkhead.capacity.sizing.steps import Exact, total


def _between(at: Exact, known: Sequence[Exact], wanted: Sequence[Exact]) -> Fraction:
    """Interpolates from one rising scale to another. A value outside the first is at its nearer end."""
    after = min(bisect_right(known, at := min(max(at, known[0]), known[-1])), len(known) - 1)
    share = Fraction(known[after] - at, known[after] - known[after - 1])
    return wanted[after] - share * (wanted[after] - wanted[after - 1])


class Calendar:
    """Converts between dates and months from the start. Each calendar month counts as one too, so costs are level."""

    def __init__(self, start: datetime, months: int) -> None:
        self.start, self.months = start, months
        first, month = start.replace(day=1, hour=0, minute=0, second=0, microsecond=0), relativedelta(months=1)
        past = Fraction(millis(start) - millis(first), millis(first + month) - millis(first))
        # Terms that begin within the plan end within twice its length.
        knots = {Fraction(n): millis(start + month * n) for n in range(2 * months + 1)}
        knots |= {n - past: millis(first + month * n) for n in range(1, 2 * months + 1)}
        self._positions, self._millis = sorted(knots), sorted(knots.values())

    def date(self, at: Exact) -> datetime:
        return moment(round(_between(at, self._positions, self._millis)))

    def day(self, at: Exact) -> str:
        return f"{self.date(at):%Y-%m-%d}"

    def position(self, unix_millis: int) -> Fraction:
        return _between(unix_millis, self._millis, self._positions)

    def slices(
        self, months: Sequence[Slice], commitments: Sequence[Commitment], cuts: Iterable[Fraction]
    ) -> Iterator[Slice]:
        """The months, cut at `cuts` and with each calendar month. The last lasts for as long as a commitment does."""
        spans = [(self.position(row.start or 0), self.position(row.end), row) for row in commitments]
        edges = {at for at in self._positions if at <= self.months} | {at for span in spans for at in span[:2]}
        horizon = max(edges)
        for start, end in pairwise(sorted(edges | {at for at in cuts if at < horizon})):
            running, month = [row for first, last, row in spans if first <= start < last], months[: int(start) + 1][-1]
            gpus = sum(row.gpus for row in running)
            cost = total(row.gpus * Fraction(row.price).limit_denominator(10**9) for row in running)
            yield replace(month, start=start, end=end, existing_gpus=gpus, existing_hourly_cost=cost)

    def holding_floor(self, slices: Sequence[Slice], bridge: timedelta) -> list[Slice]:
        """The slices with what must be bought for the floor.

        A GPU of the floor may be rented only where, within `bridge`, a signed commitment starts or the floor falls.
        No GPU is then on demand for longer than that.
        """

        def must_buy(number: int) -> int:
            reach = self.position(millis(self.date(slices[number].start) + bridge))
            return min(s.floor - s.existing_gpus for s in takewhile(lambda s: s.start <= reach, slices[number:]))

        return [replace(stretch, must_buy=must_buy(number)) for number, stretch in enumerate(slices)]
