"""What a way of buying costs, and which way costs least.

The plan runs for the longest term. The layer with that term is bought once. The other committed layer is bought anew
at the start of each of its own terms, and on-demand covers whatever is left. Each month's demand is the history's
curve, scaled by growth. Cost is convex in each layer's size, so bisection finds the exact optimum.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Literal

from bulkhead.capacity.sizing.mix.history import Curve

HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Layer:
    """A way to commit to GPUs, with its price and term."""

    name: Literal["owned", "reserved"]
    price: Fraction
    """For a GPU-hour, used or not."""
    months: int


@dataclass(frozen=True)
class Market:
    """The prices and terms on offer for one GPU model."""

    on_demand: Fraction
    reserved: Layer
    owned: Layer | None = None
    multiple_of: int = 1
    """Commitments come in multiples of this many GPUs."""
    currency: str = ""

    @property
    def once(self) -> Layer | None:
        """The layer that is bought once, where there are two."""
        return self.owned and max(self.owned, self.reserved, key=lambda layer: layer.months)

    @property
    def renewed(self) -> Layer:
        return self.owned if self.owned and self.once is self.reserved else self.reserved

    @property
    def months(self) -> int:
        return (self.once or self.reserved).months

    @property
    def terms(self) -> list[range]:
        """The months of each purchase of the renewed layer. The last is cut off where the plan ends."""
        length = self.renewed.months
        return [range(first, min(first + length, self.months)) for first in range(0, self.months, length)]


@dataclass(frozen=True)
class Purchase:
    """GPUs of the layer that is bought once, and of the renewed layer for each of its terms."""

    once: int
    renewed: tuple[int, ...]


@dataclass(frozen=True)
class Ratio:
    """Shares of the peak that are owned and reserved. The rest is on demand."""

    name: str
    owned: Fraction
    reserved: Fraction


def monthly_scales(growth: Fraction, months: int) -> list[Fraction]:
    """Each month's demand as a multiple of today's. It is irrational, and is taken at mid-month to six decimals."""
    scales = (float(1 + growth) ** ((month + 0.5) / 12) for month in range(months))
    return [Fraction(max(round(scale * 10**6), 1), 10**6) for scale in scales]


class Outlook:
    """A market, and demand that changes by `growth` a year."""

    def __init__(self, curve: Curve, market: Market, growth: Fraction) -> None:
        self.curve, self.market, self.growth = curve, market, growth
        self.scales = monthly_scales(growth, market.months)
        self._levels = [self._least(partial(self._term_cost, 0, term=term)) for term in market.terms]

    def peak(self, term: range) -> Fraction:
        return self.curve.peak * max(self.scales[month] for month in term)

    def on_demand_gpu_hours(self, committed: int, term: range) -> Fraction:
        scales = (self.scales[month] for month in term)
        return HOURS_A_MONTH * sum((scale * self.curve.excess(committed / scale) for scale in scales), Fraction())

    def demand_gpu_hours(self) -> Fraction:
        return self.on_demand_gpu_hours(0, range(self.market.months))

    def _term_cost(self, once: int, renewed: int, term: range) -> Fraction:
        market = self.market
        hourly = renewed * market.renewed.price + (once * market.once.price if market.once else 0)
        return hourly * HOURS_A_MONTH * len(term) + market.on_demand * self.on_demand_gpu_hours(once + renewed, term)

    def cost(self, purchase: Purchase) -> Fraction:
        """Over the whole plan."""
        terms = zip(purchase.renewed, self.market.terms, strict=True)
        return sum((self._term_cost(purchase.once, gpus, term) for gpus, term in terms), Fraction())

    def _least(self, cost: Callable[[int], Fraction]) -> int:
        """The size at which a convex cost is least. Of equally cheap sizes, the one that commits to less."""
        step = self.market.multiple_of
        sizes = range(0, math.ceil(self.peak(range(self.market.months))) + step, step)
        return step * bisect_left(sizes, True, key=lambda gpus: cost(gpus + step) >= cost(gpus))

    def top_up(self, once: int) -> Purchase:
        """The cheapest renewals, given what was bought once."""
        return Purchase(once, tuple(max(level - once, 0) for level in self._levels))

    def cheapest(self) -> Purchase:
        return self.top_up(self._least(lambda gpus: self.cost(self.top_up(gpus))) if self.market.once else 0)

    def by_ratio(self, ratio: Ratio) -> Purchase:
        """Each layer takes its share of the peak: of each term's if it is renewed, else of the first term's."""
        step, terms = self.market.multiple_of, self.market.terms

        def gpus(layer: Layer, term: range) -> int:
            share = ratio.owned if layer.name == "owned" else ratio.reserved
            return step * math.ceil(share * self.peak(term) / step)

        once = gpus(self.market.once, terms[0]) if self.market.once else 0
        return Purchase(once, tuple(gpus(self.market.renewed, term) for term in terms))

    def after_surprise(self, planned: Purchase, ratio: Ratio | None) -> Purchase:
        """What was planned for other demand: today's purchases stand, and renewals follow this demand."""
        later: Sequence[int] = (self.by_ratio(ratio) if ratio else self.top_up(planned.once)).renewed[1:]
        return Purchase(planned.once, (planned.renewed[0], *later))
