"""When to buy how many GPUs of one model: at the least cost, or by a fixed ratio."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import pairwise

from bulkhead.capacity.sizing.buying.circulation import Arc, cheapest_circulation
from bulkhead.capacity.sizing.buying.costs import Order, Purchases, running
from bulkhead.capacity.sizing.buying.demand import Slice
from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH, Market
from bulkhead.capacity.sizing.steps import Exact, show, total
from bulkhead.files import values


@dataclass(frozen=True)
class Ratio:
    """Shares of the peak that are owned and reserved. The rest is on demand."""

    name: str
    owned: Fraction
    reserved: Fraction


EXTREMES = (Ratio("Reserve to peak", Fraction(0), Fraction(1)), Ratio("All on demand", Fraction(0), Fraction(0)))


def parse_ratio(text: str) -> Ratio:
    """`50/30/20` is owned, reserved and on demand; `70/30` owns nothing."""
    shares = [values.number(part.strip().removesuffix("%")) / 100 for part in re.split("[/:]", text)]
    if len(shares) not in (2, 3) or min(shares) < 0 or sum(shares) != 1:
        raise values.BadValue(
            f"{values.quoted(text)} is not a split of 100. Write owned/reserved/on-demand, like 50/30/20, "
            "or reserved/on-demand, like 70/30"
        )
    owned, reserved, _ = [Fraction(0), *shares][-3:]
    return Ratio("/".join(show(share * 100) for share in shares), owned, reserved)


def offers(market: Market, months: int, dates: Iterable[Exact], is_lasting: bool = False) -> list[Order]:
    """The orders that could be placed on these dates, or when one of those runs out. They have no GPUs yet.

    Unless demand `is_lasting`, the longer term is on offer only within the first shorter one. Later, only the cheap
    start of a long obligation would fall within the plan, and its idle end would not.
    """
    found, waiting = dict[Fraction, list[Order]](), set(map(Fraction, dates))
    while waiting:
        if (at := waiting.pop()) < months and at not in found:
            longer = [market.longer] if market.longer and (is_lasting or at < market.renewed.months) else []
            found[at] = [Order(contract, at) for contract in (*longer, market.renewed)]
            waiting |= {order.end for order in found[at]}
    return [order for at in sorted(found) for order in found[at]]


@dataclass(frozen=True)
class Buyer:
    """Chooses among the orders on offer. The timeline has a slice that starts on each of their dates."""

    market: Market
    timeline: Sequence[Slice]
    on_offer: Sequence[Order]
    signed: Sequence[Order] = ()
    """Orders that stand, whatever else is bought."""
    beyond: Sequence[Slice] = ()
    """The time after the timeline in which existing commitments still run, with a slice for each term's end."""

    def _stretches(self) -> list[Sequence[Slice]]:
        """The slices from each date of purchase to the next."""
        starts = [stretch.start for stretch in self.timeline]
        firsts = sorted({bisect_left(starts, order.start) for order in self.on_offer})
        return [self.timeline[first:after] for first, after in pairwise([*firsts, len(starts)])]

    def _nodes(self, gpus: Exact) -> int:
        return max(math.ceil(Fraction(gpus) / self.market.multiple_of), 0)

    def by_ratio(self, ratio: Ratio) -> Purchases:
        """On each date, top up to the ratio's shares of the coming peak. Existing commitments count towards them."""
        orders, committed = list(self.signed), ratio.owned + ratio.reserved
        for slices in self._stretches():
            for offer in (offer for offer in self.on_offer if offer.start == slices[0].start):
                held = running(orders, slices[0])
                wanted = max(committed * part.peak - part.existing_gpus for part in slices) - sum(o.gpus for o in held)
                if offer.contract is self.market.longer:
                    share = ratio.owned if offer.contract.name == "owned" else ratio.reserved
                    own = sum(order.gpus for order in held if order.contract == offer.contract)
                    wanted = min(wanted, share * max(part.peak for part in slices) - own)
                orders.append(replace(offer, gpus=self._nodes(wanted) * self.market.multiple_of))
        return Purchases(orders, self.market, self.timeline)

    def cheapest(self) -> Purchases:
        """The orders of least cost that hold every slice's `must_buy`. Of equal costs, the smaller commitment.

        An order is an arc from its start to its end, and each stretch between two dates is an arc back. In a
        circulation, the flow on a stretch's arc is then the number of nodes that the orders over it add up to.
        """
        market, stretches, end = self.market, [*self._stretches(), *zip(self.beyond)], self.timeline[-1].end
        parts, last = [*self.timeline, *self.beyond], (self.beyond or self.timeline)[-1].end
        vertex = {at: number for number, at in enumerate([*(slices[0].start for slices in stretches), last])}
        signed = {part.start: sum(order.gpus for order in running(self.signed, part)) for part in parts}

        def price(offer: Order, nodes: int) -> Fraction:
            hours, gpus = (min(offer.end, end) - offer.start) * HOURS_A_MONTH, nodes * market.multiple_of
            # A few billionths more settle ties against committing, and against the longer term.
            return gpus * hours * offer.contract.price * Fraction(10**9 + offer.contract.months, 10**9)

        def rent(slices: Sequence[Slice], nodes: int) -> Fraction:
            bought = [(part, signed[part.start] + nodes * market.multiple_of) for part in slices]
            if slices[0].start >= end:  # Past the plan's end, only GPUs that nothing would ever use are a cost.
                [(part, gpus)] = bought
                idle = gpus - max(part.peak - part.existing_gpus, Fraction())
                return part.hours * market.renewed.price * max(idle, Fraction())
            gpu_hours = total(part.hours * part.rented(part.existing_gpus + gpus) for part, gpus in bought)
            # A node that is lacking costs more than any whole term would, so none is left lacking.
            lacking = self._nodes(max(part.must_buy - gpus for part, gpus in bought)) * market.multiple_of
            return market.on_demand * gpu_hours + 2 * Order(market.renewed, end, lacking).obligation

        arcs = [Arc(vertex[o.start], vertex[min(o.end, last)], partial(price, o)) for o in self.on_offer]
        arcs += [Arc(number + 1, number, partial(rent, slices)) for number, slices in enumerate(stretches)]
        flows = cheapest_circulation(arcs, len(vertex), self._nodes(max(part.peak for part in self.timeline)))
        orders = (replace(o, gpus=nodes * market.multiple_of) for o, nodes in zip(self.on_offer, flows, strict=False))
        return Purchases([*self.signed, *orders], market, self.timeline)
