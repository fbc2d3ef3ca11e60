"""The cheapest mix beside the usual alternatives, as planned and if demand turns out otherwise.

The plan runs for the longest term, and GPUs on that term are bought once. Those on the other term are bought anew at
each renewal. Each month's demand is the history's curve, scaled by growth.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from bulkhead.capacity.sizing.buying.costs import Bill, Purchases
from bulkhead.capacity.sizing.buying.demand import monthly_slices, other_growths
from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH, Market
from bulkhead.capacity.sizing.buying.orders import EXTREMES, Buyer, Ratio, offers
from bulkhead.capacity.sizing.mix.history import Usage
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.steps import Working, count, percent, show, signed, total
from bulkhead.errors import BulkheadError

SUSTAINED = Fraction(5, 100)
"""Sustained demand is the level that usage is below for only this share of the time."""


@dataclass(frozen=True)
class Split:
    """One way to buy, and what the whole plan would cost under each of the other growths."""

    name: str
    bought: Purchases
    cost_if: Sequence[Fraction]


@dataclass(frozen=True)
class Mix:
    """A history priced under several splits, as planned and under each what-if."""

    history: Usage
    market: Market
    currency: str
    growth: Fraction
    what_ifs: Sequence[Fraction]
    splits: Sequence[Split]
    """The cheapest first."""
    hindsight: Sequence[Fraction]
    """The least that each what-if would have cost, had it been foreseen."""
    working: Working

    @property
    def share(self) -> Fraction:
        """The length of the history, as a share of the plan's."""
        return self.history.hours / (self.market.months * HOURS_A_MONTH)

    def terms(self, split: Split | None = None) -> list[Sequence[Bill]]:
        """The monthly bills of the split, or of the cheapest, from each renewal to the next."""
        bills, length = (split or self.splits[0]).bought.bills, self.market.renewed.months
        return [bills[first : first + length] for first in range(0, len(bills), length)]

    def on_demand_gpu_hours(self, split: Split) -> Fraction:
        return self.share * total(bill.on_demand_cost for bill in split.bought.bills) / self.market.on_demand


def compare(
    history: Usage,
    market: Market,
    currency: str,
    working: Working,
    growth: Fraction = Fraction(0),
    what_ifs: Sequence[Fraction] = (),
    ratios: Sequence[Ratio] = (),
) -> Mix:
    if not market.owned and (owning := next((ratio for ratio in ratios if ratio.owned), None)):
        raise BulkheadError(f"the ratio {owning.name} owns GPUs. Give --owned-price, or a ratio like 70/30.")

    def buyer(growth: Fraction) -> Buyer:
        return Buyer(market, monthly_slices(history.curve, growth, market.months), offers(market, market.months, [0]))

    def split(ratio: Ratio | None) -> Split:
        bought = planned.by_ratio(ratio) if ratio else planned.cheapest()
        renewals = [offer for offer in planned.on_offer if offer.start]
        surprised = (replace(actual, on_offer=renewals, signed=bought.today) for actual in surprises)
        costs = [(actual.by_ratio(ratio) if ratio else actual.cheapest()).cost for actual in surprised]
        return Split(ratio.name if ratio else "Cheapest", bought, costs)

    what_ifs = other_growths(growth, what_ifs)
    planned, *surprises = map(buyer, (growth, *what_ifs))
    splits = [split(ratio) for ratio in (None, *EXTREMES, *dict.fromkeys(ratios))]
    hindsight = [actual.cheapest().cost for actual in surprises]
    mix = Mix(history, market, currency, growth, what_ifs, splits, hindsight, working)
    _explain_choice(mix)
    _explain_cost(mix)
    return mix


def _explain_choice(mix: Mix) -> None:
    market, curve, step = mix.market, mix.history.curve, mix.working.step
    sustained, committed = curve.percentile(SUSTAINED), mix.terms()[0][0].committed_gpus
    step("Peak", "the highest sample of the history", count(curve.peak, "GPU"))
    step("Mean", f"{percent(curve.mean / curve.peak)} of the peak", count(curve.mean, "GPU"))
    in_use = f"in use {percent(1 - SUSTAINED)} of the time; {percent(Fraction(sustained) / curve.peak)} of the peak"
    step("Sustained", in_use, count(sustained, "GPU"))
    if mix.growth:
        factor = float(1 + mix.growth) ** (market.months / 12)
        step("Growth", f"{signed(mix.growth)} a year for {count(market.months, 'month')}", f"× {show(factor)}")
    market.explain(mix.working)
    if mix.growth or market.multiple_of > 1:
        why = "the least cost over the plan" + (f", in steps of {market.multiple_of}" * (market.multiple_of > 1))
    else:
        last, following = (percent(curve.excess(n - 1) - curve.excess(n), 2) for n in (committed or 1, committed + 1))
        why = f"GPU {committed:,} is busy {last} of the time, the next {following}"
        why = why if committed else f"even the first GPU is busy only {last} of the time"
    step("Commit to", why, count(committed, "GPU"))


def _explain_cost(mix: Mix) -> None:
    market, best, hours, step, parts = mix.market, mix.splits[0], mix.history.hours, mix.working.step, []
    for contract in filter(None, (market.owned, market.reserved)):
        sizes = [bill.owned_gpus if contract is market.owned else bill.reserved_gpus for bill in best.bought.bills]
        mean, averaged = Fraction(sum(sizes), market.months), " on average" * (len(set(sizes)) > 1)
        parts.append(mean * hours * contract.price)
        working = f"{count(mean, 'GPU')}{averaged} × {show(hours)} h × {show(contract.price, 4)}"
        step(contract.name.capitalize(), working, cents(parts[-1]))
    parts.append((rented := mix.on_demand_gpu_hours(best)) * market.on_demand)
    step("On demand", f"{count(rented, 'GPU-hour')} × {show(market.on_demand, 4)}", cents(parts[-1]))
    step("Total", " + ".join(map(cents, parts)), cents(best.bought.cost * mix.share, mix.currency))
