"""Joins the parts of a plan: their pools, and for each GPU model the cheapest orders beside those of fixed ratios."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from bulkhead.api.pool import BurstPool
from bulkhead.capacity.report.prices import Commitment, Prices, read_prices
from bulkhead.capacity.sizing import money
from bulkhead.capacity.sizing.burst.manifest import burst_pool
from bulkhead.capacity.sizing.burst.pool import TeamPeak
from bulkhead.capacity.sizing.mix.history import Curve
from bulkhead.capacity.sizing.mix.purchase import Ratio, monthly_scales
from bulkhead.capacity.sizing.plan import buying, demand
from bulkhead.capacity.sizing.plan.buying import Order
from bulkhead.capacity.sizing.plan.commitments import Existing, existing_commitments
from bulkhead.capacity.sizing.plan.costs import Bill, bill
from bulkhead.capacity.sizing.plan.demand import Burst, Floor, Purpose, part
from bulkhead.capacity.sizing.plan.spec import GpuModel, PlanSpec
from bulkhead.capacity.sizing.plan.timeline import Calendar, slices
from bulkhead.capacity.sizing.steps import Working, count, percent, show
from bulkhead.errors import BulkheadError

_EXTREMES = (Ratio("Reserve to peak", Fraction(0), Fraction(1)), Ratio("All on demand", Fraction(0), Fraction(0)))


@dataclass(frozen=True)
class Fleet:
    """The orders for one GPU model, and its bills in order of time."""

    model: GpuModel
    orders: Sequence[Order]
    bills: Sequence[Bill]


@dataclass(frozen=True)
class Strategy:
    """One way to buy every GPU model."""

    name: str
    fleets: Sequence[Fleet]

    def total(self, amount: Callable[[Bill], Fraction], model: GpuModel | None = None) -> Fraction:
        own = (fleet for fleet in self.fleets if model in (None, fleet.model))
        return sum((amount(each) for fleet in own for each in fleet.bills), Fraction())

    @property
    def cost(self) -> Fraction:
        return self.total(lambda each: each.cost)

    @property
    def orders(self) -> list[tuple[GpuModel, Order]]:
        found = ((fleet.model, order) for fleet in self.fleets for order in fleet.orders)
        return sorted(found, key=lambda each: each[1].start)

    @property
    def committed_today(self) -> Fraction:
        return sum((order.obligation for _, order in self.orders if not order.start), Fraction())

    @property
    def floor_on_demand_gpus(self) -> int:
        """The most of each model's floor that is ever left to on-demand."""
        return sum(max(each.floor_on_demand_gpus for each in fleet.bills) for fleet in self.fleets)

    def cost_of(self, floor: Floor) -> Fraction:
        def share(each: Bill) -> Fraction:
            return each.floor_cost * floor.gpus[each.stretch.month] / each.stretch.floor

        return self.total(share, floor.model)


@dataclass(frozen=True)
class SharedPool:
    """The one BurstPool of a GPU model. Two that match the same nodes would conflict."""

    model: GpuModel
    manifest: BurstPool
    bursts: Sequence[Burst]
    curve: Curve

    @property
    def nodes(self) -> int:
        """At today's peak."""
        return math.ceil(self.curve.peak / self.model.gpus_per_node)


@dataclass(frozen=True)
class Plan:
    """The pools to apply, and the ways to buy their GPUs."""

    spec: PlanSpec
    calendar: Calendar
    currency: str
    scales: Sequence[Fraction]
    floors: Sequence[Floor]
    pools: Sequence[SharedPool]
    existing: Sequence[Existing]
    strategies: Sequence[Strategy]
    """The plan's own first."""
    working: Working

    @property
    def chosen(self) -> Strategy:
        return self.strategies[0]

    def cost_per_million_tokens(self, strategy: Strategy, floors: Iterable[Floor] | None = None) -> Fraction | None:
        """The cost of serving's reservations over the tokens that they serve, if those are all known."""
        serving = [each for each in floors or self.floors if each.purpose is Purpose.SERVING]
        if not serving or not all(each.tokens_per_month for each in serving):
            return None
        tokens = sum(each.tokens_per_month or 0 for each in serving) * sum(self.scales, Fraction())
        return sum(map(strategy.cost_of, serving), Fraction()) * 10**6 / tokens

    def burst_cost(self, purpose: Purpose, pool: SharedPool) -> Fraction:
        share = sum(each.curve.mean for each in pool.bursts if each.purpose is purpose) / pool.curve.mean
        return share * self.chosen.total(lambda each: each.burst_cost, pool.model)


def _shared_pools(spec: PlanSpec, bursts: Sequence[Burst], working: Working) -> list[SharedPool]:
    models = [model for model in spec.gpu_models if any(each.model is model for each in bursts)]
    pools = []
    for model in models:
        own = [each for each in bursts if each.model is model]
        gpus, must_finish = Counter[str](), Counter[str]()
        for team in (team for each in own for team in each.teams):
            gpus[team.namespace] += team.gpus
            must_finish[team.namespace] += team.must_finish_gpus
        teams = [TeamPeak(name, gpus[name], must_finish[name]) for name in sorted(gpus)]
        suffix = re.findall("[a-z0-9]+", model.product.lower()) if len(models) > 1 else []
        name = model.burst_pool or "-".join(["training", *suffix])
        curve = Curve.stacked([each.curve for each in own])
        if len(own) > 1:
            peaks = " + ".join(show(each.curve.peak) for each in own)
            working.step(f"{name}: Peak", f"{peaks}, taking the busy times to coincide", count(curve.peak, "GPU"))
        pools.append(SharedPool(model, burst_pool(teams, name, [model.product], model.fabric_label), own, curve))
    return pools


def _check_conflicts(floors: Sequence[Floor], pools: Sequence[SharedPool]) -> None:
    names = Counter([*(each.reservation.name for each in floors), *(each.manifest.name for each in pools)])
    if twice := [name for name, times in names.items() if times > 1]:
        raise BulkheadError(f"two pools would be named {twice[0]}. Give one another name, or set burstPool.")
    serving = {namespace for each in floors for namespace in each.reservation.spec.namespaces}
    if both := sorted(serving.intersection(name for each in pools for name in each.manifest.spec.namespaces)):
        raise BulkheadError(f"the namespace {both[0]} would both serve and train. Give each its own namespace.")


def _fleets(
    model: GpuModel,
    floors: Sequence[Floor],
    burst: Curve,
    commitments: Sequence[Commitment],
    calendar: Calendar,
    scales: Sequence[Fraction],
    ratios: Sequence[Ratio],
) -> list[Fleet]:
    """One model bought at the least cost, and then by each ratio."""
    market = model.market
    on_offer = buying.offers(market, calendar.months, (calendar.position(each.end) for each in commitments))
    held = [sum(each.gpus[month] for each in floors) for month in range(calendar.months)]
    timeline = slices(calendar, held, burst, scales, commitments, [each.start for each in on_offer])
    ways = [buying.cheapest(market, on_offer, timeline)]
    ways += [buying.by_ratio(ratio, market, on_offer, timeline) for ratio in ratios]
    return [Fleet(model, orders, [bill(each, orders, market) for each in timeline]) for orders in ways]


def _explain(plan: Plan) -> None:
    working = plan.working
    for fleet in plan.chosen.fleets:
        model, market, today = fleet.model, fleet.model.market, fleet.bills[0]
        if not any(each.stretch.peak for each in fleet.bills):
            working.warn(f"nothing in the plan runs on {model.product}.")
            continue
        if model.product.isalnum():
            working.warn(
                f"the pools take only nodes whose product label is exactly {model.product}. "
                "If yours say more, like NVIDIA-H100-80GB-HBM3, give that as the product."
            )
        for layer in filter(None, (market.owned, market.reserved)):
            working.step(
                f"{model.product}: Crossover, {layer.name}",
                f"{show(layer.price, 4)} / {show(market.on_demand, 4)}: a GPU busier than this is cheaper {layer.name}",
                percent(layer.price / market.on_demand),
            )
            if layer.price >= market.on_demand:
                working.warn(f"the {layer.name} price of {model.product} is not below on-demand. Check the two.")
        spare = today.committed_gpus - today.stretch.floor
        working.step(
            f"{model.product}: Committed today",
            f"{today.stretch.floor:,} of floor + {spare:,} beyond it, of which {today.stretch.existing_gpus:,} exist",
            count(today.committed_gpus, "GPU"),
        )
        urgent = sum(each.must_finish_gpus for pool in plan.pools if pool.model is model for each in pool.bursts)
        if urgent > spare:
            working.warn(
                f"work that must finish needs {urgent:,} {model.product} at its peak, and {spare:,} are committed "
                "beyond the floor. Its deadlines hold only if the rest can be had on demand."
            )
    costs = [
        plan.chosen.total(lambda each: each.existing_cost),
        plan.chosen.total(lambda each: each.ordered_cost),
        plan.chosen.total(lambda each: each.on_demand_cost),
    ]
    existing, ordered, rented = map(money.cents, costs)
    total = money.cents(plan.chosen.cost, plan.currency)
    working.step("Total", f"{existing} existing + {ordered} new + {rented} on demand", total)


def make_plan(spec: PlanSpec, folder: Path) -> Plan:
    """Paths in the spec start from `folder`."""
    working = Working()
    calendar = Calendar(spec.start, max(each.market.months for each in spec.gpu_models))
    scales = monthly_scales(spec.growth, calendar.months)
    floors, bursts = [], []
    for serving in spec.serving:
        with part(serving.name, working) as own:
            floors.append(demand.serving_floor(serving.relative_to(folder), spec, scales, own))
    if spec.strategic_reserve:
        with part(spec.strategic_reserve.name, working) as own:
            floors.append(demand.reserve_floor(spec.strategic_reserve, spec, calendar.months, own))
    for purpose, works in ((Purpose.TRAINING, spec.training), (Purpose.DATA_PREPARATION, spec.data_preparation)):
        for number, work in enumerate(works, 1):
            with part(purpose.lower() + f" {number}" * (len(works) > 1), working) as own:
                bursts += demand.bursts(purpose, work, folder, spec, own)
    pools = _shared_pools(spec, bursts, working)
    _check_conflicts(floors, pools)

    prices, existing = Prices(), []
    if spec.commitments:
        sizes = {each.gpus_per_node for each in spec.gpu_models}
        names = {*(each.reservation.name for each in floors), *(each.manifest.name for each in pools)}
        with part("commitments", working) as own:
            prices = read_prices(folder / spec.commitments, min(sizes) if len(sizes) == 1 else None, spec.day_first)
            own.warnings += prices.warnings
            existing = existing_commitments(prices, spec, calendar, names, own)
    currency = money.common_currency([prices.currency, *(c for each in spec.gpu_models for c in each.currencies)])

    ratios = [*dict.fromkeys(spec.ratios), *_EXTREMES]
    by_model = [
        _fleets(
            model,
            [each for each in floors if each.model is model],
            next((each.curve for each in pools if each.model is model), Curve([(0, 1)])),
            [each.commitment for each in existing if each.model is model],
            calendar,
            scales,
            ratios,
        )
        for model in spec.gpu_models
    ]
    titles = ["This plan", *(each.name for each in ratios)]
    strategies = [Strategy(title, fleets) for title, *fleets in zip(titles, *by_model, strict=True)]
    plan = Plan(spec, calendar, currency, scales, floors, pools, existing, strategies, working)
    _explain(plan)
    return plan
