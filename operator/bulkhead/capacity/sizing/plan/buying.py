"""When to buy how many GPUs of one model: at the least cost, or by a fixed ratio.

GPUs can be bought at the start, when an existing commitment ends, and when a purchase of those dates runs out. The
layer with the longer term is on offer only within the other layer's first term. Later, the plan would count only the
cheap first part of a long obligation.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import pairwise

from bulkhead.capacity.sizing.mix.purchase import HOURS_A_MONTH, Layer, Market, Ratio
from bulkhead.capacity.sizing.plan.circulation import Arc, cheapest_circulation
from bulkhead.capacity.sizing.plan.timeline import Slice


@dataclass(frozen=True)
class Order:
    """GPUs that are committed to from `start` to `end`, in months. `end` is cut off where the plan ends."""

    layer: Layer
    start: Fraction
    end: Fraction
    gpus: int = 0

    @property
    def obligation(self) -> Fraction:
        """What the whole term costs, whatever demand does."""
        return self.gpus * self.layer.price * self.layer.months * HOURS_A_MONTH

    def covers(self, stretch: Slice) -> bool:
        return self.start <= stretch.start < self.end


def offers(market: Market, months: int, ends: Iterable[Fraction]) -> list[Order]:
    """Every order that could be placed, by date and with no GPUs yet. `ends` are those of existing commitments."""
    dates, waiting = set(), {Fraction(0), *ends}
    found = []
    while waiting:
        if (at := waiting.pop()) < months and at not in dates:
            dates.add(at)
            longer = [market.once] if market.once and at % market.months < market.renewed.months else []
            for layer in (*longer, market.renewed):
                found.append(Order(layer, at, min(at + layer.months, Fraction(months))))
                waiting.add(found[-1].end)
    return sorted(found, key=lambda each: each.start)


def _stretches(on_offer: Sequence[Order], timeline: Sequence[Slice]) -> list[Sequence[Slice]]:
    """The slices from each date of purchase to the next."""
    firsts = [bisect_left(timeline, at, key=lambda each: each.start) for at in sorted({o.start for o in on_offer})]
    return [timeline[first:after] for first, after in pairwise([*firsts, len(timeline)])]


def _bought(orders: Iterable[Order], stretch: Slice) -> int:
    return sum(each.gpus for each in orders if each.covers(stretch))


def _in_nodes(gpus: Fraction | int, market: Market) -> int:
    return max(math.ceil(Fraction(gpus) / market.multiple_of), 0)


def by_ratio(ratio: Ratio, market: Market, on_offer: Sequence[Order], timeline: Sequence[Slice]) -> list[Order]:
    """On each date, top up to the ratio's shares of the coming peak. Existing commitments count towards them."""
    orders: list[Order] = []
    committed = ratio.owned + ratio.reserved
    for stretch in _stretches(on_offer, timeline):
        first, peak = stretch[0], max(each.peak for each in stretch)
        for offer in (each for each in on_offer if each.start == first.start):
            wanted = max(committed * each.peak - each.existing_gpus for each in stretch) - _bought(orders, first)
            if offer.layer is market.once:
                share = ratio.owned if offer.layer.name == "owned" else ratio.reserved
                wanted = min(wanted, share * peak - _bought((o for o in orders if o.layer is offer.layer), first))
            orders.append(replace(offer, gpus=_in_nodes(wanted, market) * market.multiple_of))
    return [each for each in orders if each.gpus]


def cheapest(market: Market, on_offer: Sequence[Order], timeline: Sequence[Slice]) -> list[Order]:
    """The orders of least cost that leave none of the floor to on-demand. Of equal costs, the smaller commitment.

    An order is an arc from its start to its end, and each stretch between two dates is an arc back. In a circulation,
    the flow on a stretch's arc is then the number of nodes that the orders over it add up to.
    """
    stretches, size = _stretches(on_offer, timeline), market.multiple_of
    vertex = {at: number for number, at in enumerate([*(each[0].start for each in stretches), timeline[-1].end])}
    least = [_in_nodes(max(each.floor - each.existing_gpus for each in own), market) for own in stretches]

    def rent(stretch: Sequence[Slice], nodes: int) -> Fraction:
        gpu_hours = (each.hours * each.rented(each.existing_gpus + nodes * size) for each in stretch)
        return market.on_demand * sum(gpu_hours, Fraction())

    def price(offer: Order, nodes: int) -> Fraction:
        # A billionth more settles ties against committing.
        return nodes * size * (offer.end - offer.start) * HOURS_A_MONTH * offer.layer.price * Fraction(10**9 + 1, 10**9)

    # A start that holds the floor: the most that it ever lacks, bought today and renewed to the end.
    term, most = market.renewed.months, max(least)
    arcs = [
        Arc(
            vertex[o.start], vertex[o.end], partial(price, o), most * (o.layer is market.renewed and not o.start % term)
        )
        for o in on_offer
    ]
    arcs += [Arc(n + 1, n, partial(rent, own), most, least[n]) for n, own in enumerate(stretches)]
    flows = cheapest_circulation(arcs, _in_nodes(max(each.peak for each in timeline), market))
    return [replace(offer, gpus=nodes * size) for offer, nodes in zip(on_offer, flows, strict=False) if nodes]
