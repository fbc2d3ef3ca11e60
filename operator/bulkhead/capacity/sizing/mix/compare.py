"""The cheapest mix beside the usual alternatives, as planned and if demand turns out otherwise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from bulkhead.capacity.sizing.mix.history import History
from bulkhead.capacity.sizing.mix.purchase import HOURS_A_MONTH, Market, Outlook, Purchase, Ratio
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.steps import Exact, Working, count, percent, show
from bulkhead.errors import BulkheadError
from bulkhead.files import values

SUSTAINED = Fraction(5, 100)
"""Sustained demand is the level that usage is below for only this share of the time."""
_SURPRISE = Fraction(30, 100)
_USUAL = (Ratio("Reserve to peak", Fraction(0), Fraction(1)), Ratio("All on demand", Fraction(0), Fraction(0)))


@dataclass(frozen=True)
class Term:
    """The GPUs that are committed to for some months of the plan."""

    months: range
    owned_gpus: int
    reserved_gpus: int


@dataclass(frozen=True)
class Strategy:
    """One way to buy. Costs are for a period as long as the history, averaged over the plan."""

    name: str
    terms: Sequence[Term]
    on_demand_peak_gpus: Fraction
    """In the first term."""
    on_demand_gpu_hours: Fraction
    cost: Fraction
    plan_cost: Fraction
    """Over the whole plan."""
    utilisation: Fraction | None
    """Of the committed GPUs."""
    cost_if: Sequence[Fraction]
    """One for each of the mix's `what_ifs`."""


@dataclass(frozen=True)
class Mix:
    """A history priced under several strategies, as planned and under each what-if."""

    history: History
    market: Market
    growth: Fraction
    scales: Sequence[Fraction]
    """Each month's demand, as a multiple of the history's."""
    what_ifs: Sequence[Fraction]
    strategies: Sequence[Strategy]
    """The cheapest first."""
    hindsight: Sequence[Fraction]
    """The least that each what-if would have cost, had it been foreseen."""
    working: Working

    @property
    def cheapest(self) -> Strategy:
        return self.strategies[0]

    @property
    def crossover(self) -> Fraction:
        """The share of the time that a GPU must be busy for a reservation to pay."""
        return self.market.reserved.price / self.market.on_demand


def ratio(text: str) -> Ratio:
    """`50/30/20` is owned, reserved and on demand; `70/30` owns nothing."""
    shares = [values.number(part.strip().removesuffix("%")) / 100 for part in re.split("[/:]", text)]
    if len(shares) not in (2, 3) or min(shares) < 0 or sum(shares) != 1:
        raise values.BadValue(
            f"{values.quoted(text)} is not a split of 100. Write owned/reserved/on-demand, like 50/30/20, "
            "or reserved/on-demand, like 70/30"
        )
    owned, reserved, _ = [Fraction(0), *shares][-3:]
    return Ratio("/".join(show(share * 100) for share in shares), owned, reserved)


def yearly_growth(text: str) -> Fraction:
    growth = values.percentage(text)
    if not -1 < growth <= 10:
        raise values.BadValue(f"{values.quoted(text)} is not above -100% and at most 1000%")
    return growth


def signed(growth: Fraction) -> str:
    return f"{'+' if growth > 0 else ''}{percent(growth)}"


def compare(
    history: History,
    market: Market,
    working: Working,
    *,
    growth: Fraction = Fraction(0),
    what_ifs: Sequence[Fraction] = (),
    ratios: Sequence[Ratio] = (),
) -> Mix:
    """With no `what_ifs`, growth is tried 30 points lower and higher than planned."""
    if not market.owned and (owning := next((each for each in ratios if each.owned), None)):
        raise BulkheadError(f"the ratio {owning.name} owns GPUs. Give --owned-price, or a ratio like 70/30.")
    what_ifs = sorted(set(what_ifs)) or [each for each in (growth - _SURPRISE, growth + _SURPRISE) if each > -1]
    planned, *surprises = (Outlook(history.curve, market, each) for each in (growth, *what_ifs))
    share = history.hours / (market.months * HOURS_A_MONTH)

    def strategy(rule: Ratio | None) -> Strategy:
        purchase = planned.by_ratio(rule) if rule else planned.cheapest()
        committed = [(purchase.once + gpus, term) for gpus, term in zip(purchase.renewed, market.terms, strict=True)]
        rented = sum((planned.on_demand_gpu_hours(gpus, term) for gpus, term in committed), Fraction())
        paid_for = sum(gpus * len(term) * HOURS_A_MONTH for gpus, term in committed)
        return Strategy(
            name=rule.name if rule else "Cheapest",
            terms=_terms(purchase, market),
            on_demand_peak_gpus=max(planned.peak(market.terms[0]) - committed[0][0], Fraction(0)),
            on_demand_gpu_hours=rented * share,
            cost=planned.cost(purchase) * share,
            plan_cost=planned.cost(purchase),
            utilisation=(planned.demand_gpu_hours() - rented) / paid_for if paid_for else None,
            cost_if=[actual.cost(actual.after_surprise(purchase, rule)) * share for actual in surprises],
        )

    strategies = [strategy(rule) for rule in (None, *_USUAL, *dict.fromkeys(ratios))]
    hindsight = [actual.cost(actual.cheapest()) * share for actual in surprises]
    mix = Mix(history, market, growth, planned.scales, what_ifs, strategies, hindsight, working)
    _explain_demand(mix)
    _explain_choice(mix)
    _explain_cost(mix)
    return mix


def _terms(purchase: Purchase, market: Market) -> list[Term]:
    is_reserved = market.renewed.name == "reserved"
    return [
        Term(months, *((purchase.once, gpus) if is_reserved else (gpus, purchase.once)))
        for gpus, months in zip(purchase.renewed, market.terms, strict=True)
    ]


def _explain_demand(mix: Mix) -> None:
    curve, step = mix.history.curve, mix.working.step
    sustained = curve.percentile(SUSTAINED)
    step("Peak", "the highest sample of the history", count(curve.peak, "GPU"))
    step("Mean", f"{percent(curve.mean / curve.peak)} of the peak", count(curve.mean, "GPU"))
    step(
        "Sustained",
        f"in use {percent(1 - SUSTAINED)} of the time; {percent(Fraction(sustained) / curve.peak)} of the peak",
        count(sustained, "GPU"),
    )
    if mix.growth:
        factor = float(1 + mix.growth) ** (mix.market.months / 12)
        step("Growth", f"{signed(mix.growth)} a year for {count(mix.market.months, 'month')}", f"× {show(factor)}")


def _explain_choice(mix: Mix) -> None:
    market, curve, working, first = mix.market, mix.history.curve, mix.working, mix.cheapest.terms[0]
    for layer in filter(None, (market.owned, market.reserved)):
        working.step(
            f"Crossover, {layer.name}",
            f"{show(layer.price, 4)} / {show(market.on_demand, 4)}: a GPU busier than this is cheaper {layer.name}",
            percent(layer.price / market.on_demand),
        )
        if layer.price >= market.on_demand:
            working.warn(f"the {layer.name} price is not below the on-demand price, so it never pays. Check the two.")
    committed = first.owned_gpus + first.reserved_gpus
    if mix.growth or market.multiple_of > 1:
        why = "the least cost over the plan" + (f", in steps of {market.multiple_of}" * (market.multiple_of > 1))
    else:
        last, following = (percent(curve.excess(n - 1) - curve.excess(n), 2) for n in (committed or 1, committed + 1))
        why = f"GPU {committed:,} is busy {last} of the time, the next {following}"
        why = why if committed else f"even the first GPU is busy only {last} of the time"
    working.step("Commit to", why, count(committed, "GPU"))


def _explain_cost(mix: Mix) -> None:
    market, best, hours, step = mix.market, mix.cheapest, mix.history.hours, mix.working.step
    parts: list[Exact] = []
    for layer in filter(None, (market.owned, market.reserved)):
        sizes = [(term.owned_gpus if layer is market.owned else term.reserved_gpus, term.months) for term in best.terms]
        mean = Fraction(sum(gpus * len(months) for gpus, months in sizes), market.months)
        averaged = " on average" * (len({gpus for gpus, _ in sizes}) > 1)
        parts.append(mean * hours * layer.price)
        working = f"{count(mean, 'GPU')}{averaged} × {show(hours)} h × {show(layer.price, 4)}"
        step(layer.name.capitalize(), working, cents(parts[-1]))
    parts.append(best.on_demand_gpu_hours * market.on_demand)
    step("On demand", f"{count(best.on_demand_gpu_hours, 'GPU-hour')} × {show(market.on_demand, 4)}", cents(parts[-1]))
    step("Total", " + ".join(map(cents, parts)), cents(best.cost, market.currency))
