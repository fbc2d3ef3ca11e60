"""Joins the parts of a plan: the cheapest orders, the alternatives, and the cost if growth turns out otherwise."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path

from bulkhead.capacity.report.prices import Prices, read_prices
from bulkhead.capacity.sizing import money
from bulkhead.capacity.sizing.burst.manifest import warn_of_short_label
from bulkhead.capacity.sizing.buying.costs import Bill, Order, Purchases
from bulkhead.capacity.sizing.buying.demand import monthly_slices, other_growths, scale_at
from bulkhead.capacity.sizing.buying.orders import EXTREMES, Buyer, offers
from bulkhead.capacity.sizing.plan.commitments import Existing, existing_commitments
from bulkhead.capacity.sizing.plan.demand import Floor, ModelDemand, Purpose, needs_of, part
from bulkhead.capacity.sizing.plan.pools import PlannedPool, check_conflicts, pools_of
from bulkhead.capacity.sizing.plan.spec import GpuModel, PlanSpec
from bulkhead.capacity.sizing.plan.timeline import Calendar
from bulkhead.capacity.sizing.steps import Working, count, listed, percent, total

_MUCH_CHEAPER = Fraction(2, 100)


@dataclass(frozen=True)
class Approach:
    """One way to buy every GPU model."""

    name: str
    bought: Mapping[GpuModel, Purchases]

    @property
    def bills(self) -> list[Bill]:
        return [bill for purchases in self.bought.values() for bill in purchases.bills]

    @property
    def cost(self) -> Fraction:
        return total(purchases.cost for purchases in self.bought.values())

    @property
    def orders(self) -> list[tuple[GpuModel, Order]]:
        found = ((model, order) for model, purchases in self.bought.items() for order in purchases.orders)
        return sorted(found, key=lambda pair: pair[1].start)

    @property
    def committed_today(self) -> Fraction:
        return total(order.obligation for _, order in self.orders if not order.start)

    @property
    def floor_on_demand_gpus(self) -> int:
        """The most of each model's floor that is ever left to on-demand."""
        return sum(max(bill.floor_on_demand_gpus for bill in purchases.bills) for purchases in self.bought.values())

    def holes(self) -> Iterator[tuple[GpuModel, int, Fraction, Fraction]]:
        """Each unbroken time with some floor on demand: the model, the most GPUs, the start and the end."""
        for model, purchases in self.bought.items():
            for is_hole, group in groupby(purchases.bills, key=lambda bill: bill.floor_on_demand_gpus > 0):
                if is_hole and (bills := list(group)):
                    most = max(bill.floor_on_demand_gpus for bill in bills)
                    yield model, most, bills[0].stretch.start, bills[-1].stretch.end

    def cost_of(self, floor: Floor, growth: Fraction) -> Fraction:
        bills = self.bought[floor.model].bills
        return total(b.floor_cost * floor.gpus(b.stretch.month, growth) / b.stretch.floor for b in bills)


@dataclass(frozen=True)
class CapacityPlan:
    """The pools to apply, and the ways to buy their GPUs."""

    spec: PlanSpec
    calendar: Calendar
    currency: str
    needs: Sequence[ModelDemand]
    pools: Sequence[PlannedPool]
    existing: Sequence[Existing]
    chosen: Approach
    alternatives: Sequence[Approach]
    what_ifs: Mapping[Fraction, tuple[Approach, Approach, Approach]]
    """By growth: with every order unchanged, with only today's standing, and had that growth been foreseen."""
    working: Working

    def cost_per_million_tokens(self, approach: Approach, floors: Iterable[Floor] = ()) -> Fraction | None:
        """The cost of these reservations, or of all that serve, over their tokens. None if those are not known."""
        floors = floors or (floor for needs in self.needs for floor in needs.floors)
        serving = [floor for floor in floors if floor.purpose is Purpose.SERVING]
        if not serving or not all(floor.tokens_per_month for floor in serving):
            return None
        months = total(scale_at(self.spec.growth, month + 0.5) for month in range(self.calendar.months))
        tokens = months * total(floor.tokens_per_month or 0 for floor in serving)
        return total(approach.cost_of(floor, self.spec.growth) for floor in serving) * 10**6 / tokens

    def holes(self, approach: Approach) -> str:
        day, spans = self.calendar.day, []
        for model, gpus, start, end in approach.holes():
            until = day(end) + " or later" * (end == self.calendar.months)
            spans.append(f"{gpus:,} {model.product} from {day(start)} to {until}")
        return listed(spans, 4)


def _explain(plan: CapacityPlan) -> None:
    for needs in plan.needs:
        model, bills = needs.model, plan.chosen.bought[needs.model].bills
        if not (needs.floors or needs.bursts):
            plan.working.warn(f"nothing in the plan runs on {model.product}.")
            continue
        with part(model.product, plan.working) as working:
            warn_of_short_label(model.product, working)
            model.market.explain(working)
            floor, committed, existing = bills[0].stretch.floor, bills[0].committed_gpus, bills[0].stretch.existing_gpus
            sums = f"{existing:,} existing + {committed - existing:,} new, for a floor of up to {floor:,} by "
            working.step("Committed today", sums + plan.calendar.day(1), count(committed, "GPU"))
            if (urgent := sum(burst.must_finish_gpus for burst in needs.bursts)) > (spare := max(committed - floor, 0)):
                working.warn(
                    f"work that must finish needs {urgent:,} GPUs at its peak, and {spare:,} are committed beyond the "
                    "floor. Its deadlines hold only if the rest can be had on demand."
                )
    costs = zip(*((b.existing_cost, b.ordered_cost, b.on_demand_cost) for b in plan.chosen.bills), strict=True)
    sums = "{} existing + {} new + {} on demand".format(*(money.cents(total(column)) for column in costs))
    plan.working.step("Total", sums, money.cents(plan.chosen.cost, plan.currency))


def _warn_of_risks(plan: CapacityPlan) -> None:
    """Another way costs less only by renting more of the floor, or by terms that stand idle after the plan's end."""
    if holes := plan.holes(plan.chosen):
        plan.working.warn(
            f"the floor is bridged on demand: up to {holes}. If those GPUs cannot be had then, serving is short of "
            "them, so book them ahead. With maxBridge: 0d the plan commits to them instead."
        )
    for other in plan.alternatives:
        if (saving := plan.chosen.cost - other.cost) > _MUCH_CHEAPER * plan.chosen.cost:
            less = f"{money.rounded(saving, plan.currency)} ({percent(saving / plan.chosen.cost)}) less"
            why = "some of its terms would stand idle beside existing commitments after the plan's end."
            pairs = zip(other.bills, plan.chosen.bills, strict=True)
            if any(bill.floor_on_demand_gpus > own.floor_on_demand_gpus for bill, own in pairs):
                why = (
                    f"it leaves the floor on demand, where GPUs may not be there: up to {plan.holes(other)}. maxBridge "
                    f"allows a hole of {count(plan.spec.max_bridge.days, 'day')}. Raise that to accept a longer one."
                )
            plan.working.warn(f'"{other.name}" costs {less}. It was not chosen because {why}')


def make_plan(spec: PlanSpec, folder: Path) -> CapacityPlan:
    """Paths in the spec start from `folder`."""
    working, calendar = Working(), Calendar(spec.start, max(model.market.months for model in spec.gpu_models))
    all_needs, prices, existing = needs_of(spec, folder, working), Prices(), []
    if spec.commitments:
        sizes = {model.gpus_per_node for model in spec.gpu_models}
        names = {name for needs in all_needs for name in (needs.pool, *(f.reservation.name for f in needs.floors))}
        with part("commitments", working) as own:
            prices = read_prices(folder / spec.commitments, spec, own.warn, min(sizes) if len(sizes) == 1 else None)
            existing = existing_commitments(prices, spec, calendar, names, own)
    currency = money.common_currency([prices.currency, *(c for model in spec.gpu_models for c in model.currencies)])

    def buyer(needs: ModelDemand, growth: Fraction) -> Buyer:
        signed = [row.commitment for row in existing if row.model is needs.model]
        dates = [*range(calendar.months), *(calendar.position(row.end) for row in signed)]
        on_offer = offers(needs.model.market, calendar.months, dates, is_lasting=growth >= 0)
        months = monthly_slices(needs.curve, growth, calendar.months)
        months = [replace(s, floor=sum(floor.gpus(s.month, growth) for floor in needs.floors)) for s in months]
        cuts = (at for offer in on_offer for at in (offer.start, offer.end))
        slices = calendar.holding_floor(list(calendar.slices(months, signed, cuts)), spec.max_bridge)
        within = sum(stretch.start < calendar.months for stretch in slices)
        return Buyer(needs.model.market, slices[:within], on_offer, beyond=slices[within:])

    def approach(name: str, buyers: Mapping[GpuModel, Buyer], choose: Callable[[Buyer], Purchases]) -> Approach:
        return Approach(name, {model: choose(buyer) for model, buyer in buyers.items()})

    def at_any_risk(buyer: Buyer) -> Purchases:
        return replace(buyer, timeline=[replace(stretch, must_buy=0) for stretch in buyer.timeline]).cheapest()

    def what_if(growth: Fraction) -> tuple[Approach, Approach, Approach]:
        actual = {needs.model: buyer(needs, growth) for needs in all_needs}
        bound = {model: replace(actual[model], signed=purchases.today) for model, purchases in chosen.bought.items()}
        same = {m: Purchases(chosen.bought[m].orders, actual[m].market, actual[m].timeline) for m in actual}
        adapted, foreseen = approach("Adapted", bound, Buyer.cheapest), approach("Foreseen", actual, Buyer.cheapest)
        return Approach("Unchanged", same), adapted, foreseen

    planned = {needs.model: buyer(needs, spec.growth) for needs in all_needs}
    chosen, ratios = approach("This plan", planned, Buyer.cheapest), (*dict.fromkeys(spec.ratios), *EXTREMES)
    others = [Approach(r.name, {model: planned[model].by_ratio(r) for model in planned}) for r in ratios]
    if (least := approach("Cheapest at any risk", planned, at_any_risk)).cost < min(s.cost for s in (chosen, *others)):
        others.append(least)
    pools = [pool for needs in all_needs for pool in pools_of(needs, chosen.bought[needs.model].bills[0], spec)]
    check_conflicts(pools)
    what_ifs = {growth: what_if(growth) for growth in other_growths(spec.growth, spec.what_if)}
    plan = CapacityPlan(spec, calendar, currency, all_needs, pools, existing, chosen, others, what_ifs, working)
    _warn_of_risks(plan)
    _explain(plan)
    return plan
