"""A plan as a page, as JSON, and month by month as CSV."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import groupby

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Block, Figures, Heading, Line, Page, Paragraph, Plot, Steps, Table
from bulkhead.capacity.report.export import csv_text
from bulkhead.capacity.report.period import date
from bulkhead.capacity.sizing.buying.costs import Bill, Order
from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH
from bulkhead.capacity.sizing.money import rounded, unit_price
from bulkhead.capacity.sizing.plan.demand import Purpose
from bulkhead.capacity.sizing.plan.plan import Approach, CapacityPlan
from bulkhead.capacity.sizing.plan.spec import GpuModel
from bulkhead.capacity.sizing.steps import count, percent, plain, show, signed, total


def _costs(plan: CapacityPlan, cost: Fraction) -> tuple[str, str]:
    """A cost of the whole plan, as the mean of a month and in all."""
    return rounded(cost / plan.calendar.months, plan.currency), rounded(cost, plan.currency)


def _orders_text(orders: Sequence[tuple[GpuModel, Order]], start: Fraction) -> str:
    parts = [order.describe(model.product) for model, order in orders if order.start == start]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _summary(plan: CapacityPlan) -> str:
    chosen, day, (monthly, in_all) = plan.chosen, plan.calendar.day, _costs(plan, plan.chosen.cost)
    today = _orders_text(chosen.orders, Fraction(0))
    advice = today and f"{today}, which commits {rounded(chosen.committed_today, plan.currency)}"
    included = ", existing commitments included" * any(existing.model for existing in plan.existing)
    text = (
        f"Today ({day(0)}), {advice or 'commit to nothing new'}. The plan costs {in_all} in all over "
        f"{count(plan.calendar.months, 'month')}, or {monthly} a month{included}."
    )
    if holes := plan.holes(chosen):
        text += f" For the floor, rent up to {holes}."
    if later := [order.start for _, order in chosen.orders if order.start]:
        following = _orders_text(chosen.orders, later[0])
        text += f" The cost counts {count(len(later), 'later purchase')}. Next, on {day(later[0])}, {following}."
    return text


def _figures(plan: CapacityPlan) -> Figures:
    monthly, in_all = _costs(plan, plan.chosen.cost)
    upfront = total(order.obligation * order.contract.upfront for _, order in plan.chosen.orders if not order.start)
    items = [
        ("To commit today", rounded(plan.chosen.committed_today, plan.currency)),
        ("Of which paid up front", rounded(upfront, plan.currency)),
        (f"Cost of {count(plan.calendar.months, 'month')}", in_all),
        ("A month, on average", monthly),
    ]
    if (price := plan.cost_per_million_tokens(plan.chosen)) is not None:
        items.append(("Serving a million tokens", unit_price(price, plan.currency)))
    return Figures(items)


def _purchases(plan: CapacityPlan) -> Iterator[Block]:
    if not (orders := plan.chosen.orders):
        return
    rows = [
        (
            plan.calendar.day(order.start) if order.start else "Today",
            order.contract.name.capitalize(),
            model.product,
            show(order.gpus),
            plan.calendar.day(order.end),
            unit_price(order.contract.price, plan.currency),
            rounded(order.obligation, plan.currency),
        )
        for model, order in orders
    ]
    yield Heading("What to buy")
    columns = ("When", "How", "GPU model", "GPUs", "Until", "A GPU-hour", "Commits")
    yield Table(columns, rows, "lll", frozenset(n for n, (_, order) in enumerate(orders) if not order.start))
    text = "Only today's rows are signed now. Make the plan again before each later date, in time for delivery."
    if beyond := total(order.obligation for _, order in orders) - total(b.ordered_cost for b in plan.chosen.bills):
        end = plan.calendar.day(plan.calendar.months)
        text += f" Of these amounts, {rounded(beyond, plan.currency)} falls after {end}, and is not in the plan's cost."
    yield Paragraph(text)


def _existing(plan: CapacityPlan) -> Iterator[Block]:
    rows = [
        (
            existing.commitment.name,
            existing.model.product if existing.model else existing.commitment.scope.sku,
            existing.commitment.region,
            f"No: {existing.reason}" if existing.reason else "Yes",
            show(existing.commitment.gpus),
            date(existing.commitment.start)[:10] if existing.commitment.start else "",
            date(existing.commitment.end)[:10],
            unit_price(existing.commitment.price, plan.currency),
        )
        for existing in plan.existing
    ]
    if rows:
        yield Heading("Existing commitments")
        yield Table(("Name", "GPU model", "Region", "Counted", "GPUs", "From", "Until", "A GPU-hour"), rows, "llll")


def _floor_on_demand(approach: Approach) -> str:
    return count(approach.floor_on_demand_gpus, "GPU") if approach.floor_on_demand_gpus else "None"


def _what_ifs(plan: CapacityPlan) -> Iterator[Block]:
    cases = dict(sorted({**plan.what_ifs, plan.spec.growth: (plan.chosen, plan.chosen, plan.chosen)}.items()))
    rows = [
        (
            signed(growth) + " (planned)" * (unchanged is plan.chosen),
            rounded(unchanged.cost, plan.currency),
            rounded(total(bill.idle_cost for bill in unchanged.bills), plan.currency),
            _floor_on_demand(unchanged),
            *(rounded(approach.cost, plan.currency) for approach in others),
        )
        for growth, (unchanged, *others) in cases.items()
    ]
    yield Heading("If growth turns out otherwise")
    columns = ("Growth a year", "Same orders", "Of which idle", "Floor on demand", "Later orders adapted", "Foreseen")
    yield Table(columns, rows, strong=frozenset({list(cases).index(plan.spec.growth)}))
    yield Paragraph(
        "Each amount is for the whole plan. In the adapted plan only today's orders stand, and the foreseen one was "
        "made for that growth from the start. The difference between those two is the risk of signing today."
    )


def _comparison(plan: CapacityPlan) -> Iterator[Block]:
    rows = [
        (
            approach.name,
            rounded(approach.committed_today, plan.currency),
            *_costs(plan, approach.cost),
            signed(approach.cost / plan.chosen.cost - 1) if 0 < plan.chosen.cost != approach.cost else "",
            unit_price(plan.cost_per_million_tokens(approach), plan.currency),
            _floor_on_demand(approach),
        )
        for approach in (plan.chosen, *plan.alternatives)
    ]
    columns = ("Mix", "Commits today", "A month", "In all", "Dearer by", "A million tokens", "Floor on demand")
    yield Heading("Beside the alternatives")
    yield Table(columns, rows, strong=frozenset({0}))
    text = (
        "A ratio is the shares of the peak that are owned, reserved and on demand. Existing commitments count towards "
        "it, and are paid in every mix. The floor is what serving and the strategic reserve hold. This plan is the "
        f"cheapest that rents the floor only for holes that close within {count(plan.spec.max_bridge.days, 'day')}."
    )
    unowned = [model.product for model in plan.spec.gpu_models if not model.owned_price]
    if unowned and any(ratio.owned for ratio in plan.spec.ratios):
        text += f" With no owned price for {' or '.join(unowned)}, the owned share is reserved."
    yield Paragraph(text)


def _uses(plan: CapacityPlan) -> Iterator[tuple[str, str, str, Fraction, Fraction | None]]:
    """What the money is for, its pool and product, the cost, and that of a million tokens."""
    for needs in plan.needs:
        product, bills, growth = needs.model.product, plan.chosen.bought[needs.model].bills, plan.spec.growth
        for floor in needs.floors:
            cost, price = plan.chosen.cost_of(floor, growth), plan.cost_per_million_tokens(plan.chosen, [floor])
            yield floor.purpose.value, floor.reservation.name, product, cost, price
        rest = total(bill.cost - bill.floor_cost - bill.idle_cost for bill in bills)
        for purpose in Purpose:  # Training and data preparation share a cost by their GPU-hours.
            if mean := total(burst.curve.mean for burst in needs.bursts if burst.purpose is purpose):
                yield purpose.value, needs.pool, product, rest * mean / needs.curve.mean, None
        if idle := total(bill.idle_cost for bill in bills):
            yield "Committed, but idle", "", product, idle, None


def _spending(plan: CapacityPlan) -> Iterator[Block]:
    uses = [*_uses(plan), ("Total", "", "", plan.chosen.cost, None)]
    rows = [(*use[:3], *_costs(plan, use[3]), unit_price(use[4], plan.currency)) for use in uses]
    yield Heading("What the money is for")
    columns = ("For", "Pool", "GPU model", "A month", "In all", "A million tokens")
    yield Table(columns, rows, "lll", frozenset({len(rows) - 1}))
    if any(use[4] for use in uses):
        yield Paragraph("Tokens are input and output together. Their cost is the whole reservation's, spare included.")


def _by_month(plan: CapacityPlan) -> dict[str, list[Bill]]:
    months = defaultdict(list)
    for bill in sorted(plan.chosen.bills, key=lambda bill: bill.stretch.start):
        months[plan.calendar.day(bill.stretch.start)[:7]].append(bill)
    return months


def _sums(bills: Sequence[Bill]) -> dict[str, Fraction]:
    return {
        "existingCost": total(bill.existing_cost for bill in bills),
        "newCost": total(bill.ordered_cost for bill in bills),
        "onDemandCost": total(bill.on_demand_cost for bill in bills),
        "cost": total(bill.cost for bill in bills),
        "cashOut": total(bill.cost + bill.prepaid for bill in bills),
    }


def _committed_at_end(bills: Sequence[Bill]) -> int:
    return sum(bill.committed_gpus for bill in bills if bill.stretch.end == bills[-1].stretch.end)


def _monthly_rows(plan: CapacityPlan) -> list[dict[str, object]]:
    return [
        {"month": month, "committedGpus": _committed_at_end(bills)}
        | {name: round(float(amount), 2) for name, amount in _sums(bills).items()}
        for month, bills in _by_month(plan).items()
    ]


def as_csv(plan: CapacityPlan) -> str:
    rows = [row | {"currency": plan.currency} for row in _monthly_rows(plan)]
    return csv_text(list(rows[0]), rows)


def _months(plan: CapacityPlan) -> Iterator[Block]:
    periods = []
    for year, group in groupby(_by_month(plan).items(), key=lambda pair: pair[0][:4]):
        months = dict(group)
        periods += [(month, show(_committed_at_end(bills)), bills) for month, bills in months.items()]
        periods += [(year, "", [bill for bills in months.values() for bill in bills])]
    periods.append(("Total", "", plan.chosen.bills))
    rows = [(name, gpus, *map(rounded, _sums(bills).values())) for name, gpus, bills in periods]
    yield Heading("Month by month" + f", in {plan.currency}" * bool(plan.currency))
    columns = ("Month", "GPUs committed", "Existing commitments", "New commitments", "On demand", "Cost", "Cash out")
    yield Table(columns, rows, strong=frozenset(number for number, row in enumerate(rows) if not row[1]))
    contracts = ((model, order.contract) for model, order in plan.chosen.orders)
    shares = dict.fromkeys(f"{percent(c.upfront)} of {c.name} {model.product}" for model, c in contracts if c.upfront)
    yield Paragraph(
        f"Cost spreads a commitment over its term. Cash out takes {' and '.join(shares) or 'nothing'} to be paid up "
        "front (ownedUpfront, reservedUpfront), and all else, existing commitments included, as it is used. With "
        "-o csv, the command prints the months."
    )


def _over_time(plan: CapacityPlan, product: str, bills: Sequence[Bill]) -> Plot:
    ends = (plan.calendar.date(bill.stretch.end) for bill in bills)
    edges = [0, *((end - plan.calendar.start).total_seconds() / 3600 for end in ends)]
    bands = [
        Band("Existing commitments", [bill.stretch.existing_gpus for bill in bills], svg.GREY),
        Band("Owned", [bill.owned_gpus for bill in bills], svg.BLUE),
        Band("Reserved", [bill.reserved_gpus for bill in bills], svg.SKY),
        Band("On demand, at the peak", [max(float(b.stretch.peak) - b.committed_gpus, 0) for b in bills], svg.ORANGE),
    ]
    floor = [(edge, float(bill.stretch.floor)) for n, bill in enumerate(bills) for edge in edges[n : n + 2]]
    lines = [Line("The floor: serving and reserve", floor, colour=svg.INK)] if bills[0].stretch.floor else []
    return Plot(f"{product} over the plan", "", "GPUs", lines, edges=edges, bands=bands, x_origin=plan.calendar.start)


def _pools(plan: CapacityPlan) -> list[tuple[str, str, str, int, int]]:
    return [
        (pool.resource.name, pool.resource.kind, pool.model.product, pool.nodes, pool.nodes * pool.model.gpus_per_node)
        for pool in plan.pools
    ]


def page(plan: CapacityPlan) -> Page:
    spec, used = plan.spec, [needs.model for needs in plan.needs if needs.floors or needs.bursts]
    growth = f"changes by {signed(spec.growth)} a year" if spec.growth else "stays as it is today"
    unnamed = "" if plan.currency else " Amounts are in the currency of the prices, which named none."
    pools = [(*pool[:3], *map(show, pool[3:])) for pool in _pools(plan)]
    rented = f" A pool named -rented opens on demand, on nodes that you label {'='.join(spec.rented_label)}."
    rented *= any(name.endswith("-rented") for name, *_ in pools)
    blocks: list[Block] = [
        _figures(plan),
        *_purchases(plan),
        *_existing(plan),
        *(_over_time(plan, model.product, plan.chosen.bought[model].bills) for model in used),
        *_what_ifs(plan),
        *_comparison(plan),
        *_spending(plan),
        *_months(plan),
        Heading("The pools to apply"),
        Table(("Name", "Kind", "GPU model", "Nodes", "GPUs"), pools, "lll"),
        Paragraph(f"These are for today's demand, a burst pool at its peak. -o yaml prints them.{rented}"),
        Heading("Assumptions and arithmetic"),
        Paragraph(
            f"Demand {growth}. Prices, the strategic reserve and silent loads given as replicas stay as they are. Each "
            f"month costs {HOURS_A_MONTH} hours, with the floor at its highest and other work as at mid-month.{unnamed}"
        ),
        Steps(plan.working.steps),
    ]
    title = "GPU capacity plan" + f" for {spec.region}" * bool(spec.region)
    return Page(title, _summary(plan), blocks, plan.working.warnings)


def _approach(plan: CapacityPlan, approach: Approach) -> dict[str, object]:
    day = plan.calendar.day
    return {
        "committedToday": plain(approach.committed_today),
        "planCost": plain(approach.cost),
        "monthlyCost": plain(approach.cost / plan.calendar.months),
        "costPerMillionTokens": plain(plan.cost_per_million_tokens(approach)),
        "floorOnDemandGpus": approach.floor_on_demand_gpus,
        "bridges": [
            {"product": model.product, "gpus": gpus, "from": day(start), "to": day(end)}
            for model, gpus, start, end in approach.holes()
        ],
        "purchases": [
            {
                "date": day(order.start),
                "kind": order.contract.name,
                "product": model.product,
                "gpus": order.gpus,
                "months": order.contract.months,
                "cost": plain(order.obligation),
            }
            for model, order in approach.orders
        ],
    }


def data(plan: CapacityPlan) -> dict[str, object]:
    bills, months = plan.chosen.bills, plan.calendar.months
    fields = ("purpose", "pool", "product", "planCost", "costPerMillionTokens")
    uses = ((use, pool or None, product, plain(cost), plain(price)) for use, pool, product, cost, price in _uses(plan))
    return {
        "start": plan.calendar.day(0),
        "planMonths": months,
        "currency": plan.currency or None,
        **_approach(plan, plan.chosen),
        "costByMonth": [plain(total(b.cost for b in bills if b.stretch.month == n)) for n in range(months)],
        "months": _monthly_rows(plan),
        "uses": [dict(zip(fields, use, strict=True)) for use in uses],
        "pools": [dict(zip(("name", "kind", "product", "nodes", "gpus"), pool, strict=True)) for pool in _pools(plan)],
        "commitments": [
            {"name": existing.commitment.name, "counted": not existing.reason, "reason": existing.reason or None}
            for existing in plan.existing
        ],
        "whatIf": [
            {"growth": plain(growth), **{f"{way.name.lower()}Cost": plain(way.cost) for way in ways}}
            for growth, ways in plan.what_ifs.items()
        ],
        "alternatives": [{"name": other.name, **_approach(plan, other)} for other in plan.alternatives],
        **plan.working.as_json(),
    }
