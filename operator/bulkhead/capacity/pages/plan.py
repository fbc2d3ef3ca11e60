"""A plan as a page, and as JSON."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Block, Figures, Heading, Line, Page, Paragraph, Plot, Steps, Table
from bulkhead.capacity.report.period import date
from bulkhead.capacity.sizing.mix.compare import signed
from bulkhead.capacity.sizing.mix.purchase import HOURS_A_MONTH
from bulkhead.capacity.sizing.money import cents, rounded, with_currency
from bulkhead.capacity.sizing.plan.buying import Order
from bulkhead.capacity.sizing.plan.costs import Bill
from bulkhead.capacity.sizing.plan.demand import Floor, Purpose
from bulkhead.capacity.sizing.plan.plan import Fleet, Plan, Strategy
from bulkhead.capacity.sizing.plan.spec import GpuModel
from bulkhead.capacity.sizing.steps import Exact, count, plain, show

_VERBS = {"owned": "own", "reserved": "reserve"}
_IDLE = "Committed, but idle"


def _day(plan: Plan, at: Exact) -> str:
    return f"{plan.calendar.date(at):%Y-%m-%d}"


def _costs(plan: Plan, cost: Fraction) -> tuple[str, str]:
    """A cost of the whole plan, as the mean of a month and in all."""
    return rounded(cost / plan.calendar.months, plan.currency), rounded(cost, plan.currency)


def _unit_price(plan: Plan, price: Exact | float | None) -> str:
    if price is None:
        return "-"
    is_round = price >= 10 or show(price, 4) == show(price, 2)
    return cents(price, plan.currency) if is_round else with_currency(show(price, 4), plan.currency)


def _in_month(plan: Plan, month: int) -> Fraction:
    return plan.chosen.total(lambda each: each.cost * (each.stretch.month == month))


def _orders_text(orders: Sequence[tuple[GpuModel, Order]]) -> str:
    parts = [
        f"{_VERBS[order.layer.name]} {order.gpus:,} {model.product} for {count(order.layer.months, 'month')}"
        for model, order in orders
    ]
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _summary(plan: Plan) -> str:
    chosen, months = plan.chosen, plan.calendar.months
    today = [each for each in chosen.orders if not each[1].start]
    later = chosen.orders[len(today) :]
    advice = "commit to nothing new"
    if today:
        advice = f"{_orders_text(today)}, which commits {rounded(chosen.committed_today, plan.currency)}"
    monthly, in_all = _costs(plan, chosen.cost)
    included = ", existing commitments included" * any(each.model for each in plan.existing)
    text = (
        f"Today ({_day(plan, 0)}), {advice}. The plan costs {in_all} in all over {count(months, 'month')}, "
        f"or {monthly} a month{included}."
    )
    if later:
        first = later[0][1].start
        following = _orders_text([each for each in later if each[1].start == first])
        text += f" That counts {count(len(later), 'later purchase')}. Next, on {_day(plan, first)}, {following}."
    return text


def _figures(plan: Plan) -> Figures:
    monthly, in_all = _costs(plan, plan.chosen.cost)
    items = [
        ("To commit today", rounded(plan.chosen.committed_today, plan.currency)),
        (f"Cost of {count(plan.calendar.months, 'month')}", in_all),
        ("A month, on average", monthly),
        ("The first month", rounded(_in_month(plan, 0), plan.currency)),
    ]
    if (price := plan.cost_per_million_tokens(plan.chosen)) is not None:
        items.append(("Serving a million tokens", _unit_price(plan, price)))
    return Figures(items)


def _purchases(plan: Plan) -> Iterator[Block]:
    if not (orders := plan.chosen.orders):
        return
    rows = [
        (
            _day(plan, order.start) if order.start else "Today",
            _VERBS[order.layer.name].capitalize(),
            model.product,
            show(order.gpus),
            _day(plan, order.start + order.layer.months),
            _unit_price(plan, order.layer.price),
            rounded(order.obligation, plan.currency),
        )
        for model, order in orders
    ]
    yield Heading("What to buy")
    columns = ("When", "How", "GPU model", "GPUs", "Until", "A GPU-hour", "Commits")
    yield Table(columns, rows, "lll", frozenset(n for n, (_, order) in enumerate(orders) if not order.start))
    text = "Only today's rows are signed now. Make the plan again before each later date."
    within = plan.chosen.total(lambda each: each.ordered_cost)
    if beyond := sum(order.obligation for _, order in orders) - within:
        end = _day(plan, plan.calendar.months)
        text += f" Of these amounts, {rounded(beyond, plan.currency)} falls after {end}, and is not in the plan's cost."
    yield Paragraph(text)


def _existing(plan: Plan) -> Iterator[Block]:
    if plan.existing:
        rows = [
            (
                each.commitment.name,
                each.model.product if each.model else each.commitment.scope.sku,
                each.commitment.region,
                f"No: {each.reason}" if each.reason else "Yes",
                show(each.commitment.gpus),
                date(each.commitment.end)[:10],
                _unit_price(plan, each.commitment.price),
            )
            for each in plan.existing
        ]
        yield Heading("Existing commitments")
        yield Table(("Name", "GPU model", "Region", "Counted", "GPUs", "Until", "A GPU-hour"), rows, "llll")


def _comparison(plan: Plan) -> Iterator[Block]:
    least = plan.chosen.cost
    rows = [
        (
            each.name,
            rounded(each.committed_today, plan.currency),
            *_costs(plan, each.cost),
            signed(each.cost / least - 1) if 0 < least != each.cost else "",
            _unit_price(plan, plan.cost_per_million_tokens(each)),
            count(each.floor_on_demand_gpus, "GPU") if each.floor_on_demand_gpus else "None",
        )
        for each in plan.strategies
    ]
    columns = ("Mix", "Commits today", "A month", "In all", "Dearer by", "A million tokens", "Floor on demand")
    yield Heading("Beside fixed ratios")
    yield Table(columns, rows, strong=frozenset({0}))
    text = (
        "A ratio is the shares of the peak that are owned, reserved and on demand. Existing commitments count towards "
        "it, and are paid in every mix. The floor is what serving and the strategic reserve hold. This plan never "
        "leaves it to on-demand GPUs, which may not be there when they are needed."
    )
    unowned = [each.product for each in plan.spec.gpu_models if not each.owned_price]
    if unowned and any(ratio.owned for ratio in plan.spec.ratios):
        text += f" With no owned price for {' or '.join(unowned)}, the owned share is reserved."
    yield Paragraph(text)


def _uses(plan: Plan) -> list[tuple[str, str, GpuModel, Fraction, Floor | None]]:
    """What the money is for, in which pool, and how much. The costs add up to the plan's."""
    chosen = plan.chosen
    return [
        *((each.purpose.value, each.reservation.name, each.model, chosen.cost_of(each), each) for each in plan.floors),
        *(
            (purpose.value, pool.manifest.name, pool.model, cost, None)
            for purpose in (Purpose.TRAINING, Purpose.DATA_PREPARATION)
            for pool in plan.pools
            if (cost := plan.burst_cost(purpose, pool))
        ),
        *(
            (_IDLE, "", fleet.model, cost, None)
            for fleet in chosen.fleets
            if (cost := chosen.total(lambda each: each.idle_cost, fleet.model))
        ),
    ]


def _token_price(plan: Plan, floor: Floor | None) -> Fraction | None:
    return plan.cost_per_million_tokens(plan.chosen, [floor]) if floor else None


def _spending(plan: Plan) -> Iterator[Block]:
    rows = [
        (purpose, pool, model.product, *_costs(plan, cost), _unit_price(plan, _token_price(plan, floor)))
        for purpose, pool, model, cost, floor in _uses(plan)
    ]
    rows.append(("Total", "", "", *_costs(plan, plan.chosen.cost), ""))
    yield Heading("What the money is for")
    yield Table(
        ("For", "Pool", "GPU model", "A month", "In all", "A million tokens"), rows, "lll", frozenset({len(rows) - 1})
    )
    if any(each.tokens_per_month for each in plan.floors):
        yield Paragraph("Tokens are input and output together. Their cost is the whole reservation's, spare included.")


def _years(plan: Plan) -> Iterator[Block]:
    parts: list[Callable[[Bill], Fraction]] = [
        lambda each: each.existing_cost,
        lambda each: each.ordered_cost,
        lambda each: each.on_demand_cost,
        lambda each: each.cost,
    ]
    months, bills = plan.calendar.months, [each for fleet in plan.chosen.fleets for each in fleet.bills]

    def row(name: str, period: range) -> tuple[str, ...]:
        own = [each for each in bills if each.stretch.month in period]
        return name, *(rounded(sum(map(part, own), Fraction()), plan.currency) for part in parts)

    periods = [range(first, min(first + 12, months)) for first in range(0, months, 12)]
    rows = [row(f"{_day(plan, each.start)} to {_day(plan, each.stop)}", each) for each in periods]
    if len(rows) > 1:
        rows.append(row("Total", range(months)))
    yield Heading("Year by year")
    columns = ("Period", "Existing commitments", "New commitments", "On demand", "In all")
    yield Table(columns, rows, strong=frozenset({len(rows) - 1}))


def _over_time(plan: Plan, fleet: Fleet) -> Plot:
    bills, calendar = fleet.bills, plan.calendar
    edges = [
        (calendar.date(at) - calendar.start).total_seconds() / 3600
        for at in [bills[0].stretch.start, *(each.stretch.end for each in bills)]
    ]
    bands = [
        Band("Existing commitments", [each.stretch.existing_gpus for each in bills], svg.GREY),
        Band("Owned", [each.owned_gpus for each in bills], svg.BLUE),
        Band("Reserved", [each.reserved_gpus for each in bills], svg.SKY),
        Band("On demand, at the peak", [max(float(b.stretch.peak) - b.committed_gpus, 0) for b in bills], svg.ORANGE),
    ]
    floor = [(edge, float(each.stretch.floor)) for n, each in enumerate(bills) for edge in edges[n : n + 2]]
    return Plot(
        f"{fleet.model.product} over the plan",
        "",
        "GPUs",
        [Line("The floor: serving and reserve", floor, colour=svg.INK)] if bills[0].stretch.floor else [],
        edges=edges,
        bands=[band for band in bands if any(band.values)],
        x_origin=calendar.start,
    )


def _pools(plan: Plan) -> list[tuple[str, str, GpuModel, int]]:
    return [
        *((each.reservation.name, each.reservation.kind, each.model, each.nodes) for each in plan.floors),
        *((each.manifest.name, each.manifest.kind, each.model, each.nodes) for each in plan.pools),
    ]


def page(plan: Plan) -> Page:
    spec = plan.spec
    pools = [
        (name, kind, m.product, show(nodes), show(nodes * m.gpus_per_node)) for name, kind, m, nodes in _pools(plan)
    ]
    growth = f"changes by {signed(spec.growth)} a year" if spec.growth else "stays as it is today"
    unnamed = "" if plan.currency else " Amounts are in the currency of the prices, which named none."
    blocks: list[Block] = [
        _figures(plan),
        *_purchases(plan),
        *_existing(plan),
        *_comparison(plan),
        *_spending(plan),
        *_years(plan),
        *(_over_time(plan, fleet) for fleet in plan.chosen.fleets if fleet.bills[0].stretch.peak),
        Heading("The pools to apply"),
        Table(("Name", "Kind", "GPU model", "Nodes", "GPUs"), pools, "lll"),
        Paragraph("These are for today's demand, a burst pool at its peak. With -o yaml, the command prints them."),
        Heading("Assumptions and arithmetic"),
        Paragraph(
            f"Demand {growth}, prices stay as they are, and a month is {HOURS_A_MONTH} hours. An owned GPU's cost is "
            f"spread over its term, whenever it is paid.{unnamed}"
        ),
        Steps(plan.working.steps),
    ]
    title = "GPU capacity plan" + f" for {spec.region}" * bool(spec.region)
    return Page(title, _summary(plan), blocks, plan.working.warnings)


def _optional(number: Fraction | None) -> int | float | None:
    return None if number is None else plain(number)


def _strategy(plan: Plan, strategy: Strategy) -> dict[str, object]:
    return {
        "committedToday": plain(strategy.committed_today),
        "planCost": plain(strategy.cost),
        "monthlyCost": plain(strategy.cost / plan.calendar.months),
        "costPerMillionTokens": _optional(plan.cost_per_million_tokens(strategy)),
        "floorOnDemandGpus": strategy.floor_on_demand_gpus,
        "purchases": [
            {
                "date": _day(plan, order.start),
                "kind": order.layer.name,
                "product": model.product,
                "gpus": order.gpus,
                "months": order.layer.months,
                "cost": plain(order.obligation),
            }
            for model, order in strategy.orders
        ],
    }


def data(plan: Plan) -> dict[str, object]:
    return {
        "start": _day(plan, 0),
        "planMonths": plan.calendar.months,
        "currency": plan.currency or None,
        **_strategy(plan, plan.chosen),
        "costByMonth": [plain(_in_month(plan, month)) for month in range(plan.calendar.months)],
        "uses": [
            {
                "purpose": purpose,
                "pool": pool or None,
                "product": model.product,
                "planCost": plain(cost),
                "costPerMillionTokens": _optional(_token_price(plan, floor)),
            }
            for purpose, pool, model, cost, floor in _uses(plan)
        ],
        "pools": [
            {"name": name, "kind": kind, "product": model.product, "nodes": nodes, "gpus": nodes * model.gpus_per_node}
            for name, kind, model, nodes in _pools(plan)
        ],
        "commitments": [
            {"name": each.commitment.name, "counted": not each.reason, "reason": each.reason or None}
            for each in plan.existing
        ],
        "alternatives": [{"name": each.name, **_strategy(plan, each)} for each in plan.strategies[1:]],
        **plan.working.as_json(),
    }
