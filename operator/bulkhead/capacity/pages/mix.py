"""A purchase mix as a page, and as JSON."""

from collections.abc import Iterator
from fractions import Fraction

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Block, Figures, Heading, Page, Paragraph, Plot, Steps, Table, Threshold
from bulkhead.capacity.sizing.mix.compare import SUSTAINED, Mix, Strategy, signed
from bulkhead.capacity.sizing.mix.history import origin
from bulkhead.capacity.sizing.mix.purchase import HOURS_A_MONTH
from bulkhead.capacity.sizing.money import rounded
from bulkhead.capacity.sizing.steps import count, percent, plain, show

_COLUMNS = 400
"""How finely a curve is drawn."""


def _money(amount: Fraction, mix: Mix) -> str:
    return rounded(amount, mix.market.currency)


def _monthly(cost: Fraction, mix: Mix) -> str:
    """`cost` is for a period as long as the history."""
    return _money(cost * HOURS_A_MONTH / mix.history.hours, mix)


def _peaks(mix: Mix) -> Iterator[Block]:
    """With growth, the chart and the purchases are sized for a peak that the history does not hold."""
    if mix.growth:
        peak, first = mix.history.curve.peak, len(mix.cheapest.terms[0].months)
        later = f", and {show(peak * mix.scales[-1], 0)} in month {len(mix.scales)}" * (len(mix.scales) > first)
        month = first if mix.growth > 0 else 1
        yield Paragraph(
            f"The history peaks at {count(peak, 'GPU')}. At {signed(mix.growth)} a year the peak is "
            f"{show(peak * mix.scales[month - 1], 0)} in month {month}{later}. The next chart, and what is on demand "
            f"at the peak, are for the forecast of the first {count(first, 'month')}."
        )


def _load_duration(mix: Mix) -> Plot:
    first, curve = mix.cheapest.terms[0], mix.history.curve
    committed = first.owned_gpus + first.reserved_gpus
    edges = [100 * n / _COLUMNS for n in range(_COLUMNS + 1)]
    levels = [curve.percentile(1 - Fraction(n, _COLUMNS)) for n in range(_COLUMNS)]
    scales = mix.scales[: len(first.months)]
    demand = sorted((float(level * scale) for level in levels for scale in scales), reverse=True)[:: len(scales)]
    bands = [
        Band("Owned", [min(gpus, first.owned_gpus) for gpus in demand], svg.BLUE),
        Band("Reserved", [max(min(gpus, committed) - first.owned_gpus, 0) for gpus in demand], svg.SKY),
        Band("On demand", [max(gpus - committed, 0) for gpus in demand], svg.ORANGE),
        Band("Committed, but idle", [max(committed - gpus, 0) for gpus in demand], svg.GREY),
    ]
    marks = [Threshold(f"Committed: {count(committed, 'GPU')}", committed)]
    top = mix.market.owned if mix.market.owned and first.owned_gpus == committed > 0 else mix.market.reserved
    # With growth, later terms decide the purchase too, and the first term's curve does not cross at this share.
    if (crossover := top.price / mix.market.on_demand) < 1 and not (mix.growth and len(mix.cheapest.terms) > 1):
        name = f"A commitment pays if busy over {percent(crossover)} of the time"
        marks.append(Threshold(name, float(crossover * 100), vertical=True))
    return Plot(
        "Demand, from the busiest hour to the quietest"
        + f", as forecast for the first {count(len(scales), 'month')}" * bool(mix.growth),
        "Share of the time that at least this many GPUs are in use (%)",
        "GPUs",
        thresholds=marks,
        edges=edges,
        bands=[band for band in bands if any(band.values)],
    )


def _over_time(mix: Mix) -> Plot:
    samples, first = mix.history.samples, mix.cheapest.terms[0]
    start = samples[0][0]
    width = max((samples[-1][0] - start) / _COLUMNS, mix.history.interval)
    columns: dict[int, list[float]] = {}
    for at, gpus in samples:
        columns.setdefault(int((at - start) / width), []).append(float(gpus))
    shown = [columns.get(n, [0]) for n in range(max(columns) + 1)]
    means = [sum(each) / len(each) for each in shown]
    bands = [
        Band("In use", means, svg.BLUE),
        Band("Brief peaks", [max(each) - mean for each, mean in zip(shown, means, strict=True)], svg.SKY),
    ]
    committed = first.owned_gpus + first.reserved_gpus
    return Plot(
        "The history, as measured",
        "UTC" if origin(start) else "Hours from the start",
        "GPUs",
        thresholds=[Threshold(f"Committed: {count(committed, 'GPU')}", committed)],
        edges=[n * width / 3600 for n in range(len(shown) + 1)],
        bands=[band for band in bands if any(band.values)],
        x_origin=origin(start),
    )


def _strategies(mix: Mix) -> Table:
    owned, least = slice(0 if mix.market.owned else 1, None), mix.cheapest.cost
    rows = [
        (
            each.name,
            *(show(each.terms[0].owned_gpus), show(each.terms[0].reserved_gpus))[owned],
            show(each.on_demand_peak_gpus, 0),
            "-" if each.utilisation is None else percent(each.utilisation),
            _monthly(each.cost, mix),
            _money(each.plan_cost, mix),
            signed(each.cost / least - 1) if each.cost != least else "",
        )
        for each in mix.strategies
    ]
    columns = (
        "Mix",
        *("Owned", "Reserved")[owned],
        "On demand at peak",
        "Commitment used",
        "A month",
        "In all",
        "Dearer by",
    )
    return Table(columns, rows, strong=frozenset({0}))


def _terms(mix: Mix) -> Iterator[Block]:
    terms = mix.cheapest.terms
    if len({(term.owned_gpus, term.reserved_gpus) for term in terms}) > 1:
        yield Heading("The cheapest mix, term by term")
        rows = [(f"{t.months[0] + 1}-{t.months[-1] + 1}", show(t.owned_gpus), show(t.reserved_gpus)) for t in terms]
        yield Table(("Months", "Owned", "Reserved"), rows)


def _what_if(mix: Mix) -> Table:
    rows = [(each.name, *(_monthly(cost, mix) for cost in each.cost_if)) for each in mix.strategies]
    rows.append(("Cheapest, had it been foreseen", *(_monthly(cost, mix) for cost in mix.hindsight)))
    return Table(("Mix", *(f"{signed(growth)} a year" for growth in mix.what_ifs)), rows)


def _committed_today(mix: Mix) -> Fraction:
    """What today's purchases cost over their terms, whatever demand does."""
    first, market = mix.cheapest.terms[0], mix.market
    bought = ((first.owned_gpus, market.owned), (first.reserved_gpus, market.reserved))
    return HOURS_A_MONTH * sum((gpus * layer.price * layer.months for gpus, layer in bought if layer), Fraction())


def _later(mix: Mix) -> str:
    """The purchases that the plan's cost counts on after today's."""
    terms, layer = mix.cheapest.terms, mix.market.renewed
    sizes = [term.reserved_gpus if layer.name == "reserved" else term.owned_gpus for term in terms]
    changes = [(term, gpus) for term, gpus, before in zip(terms[1:], sizes[1:], sizes, strict=False) if gpus != before]
    if len(changes) > 3:
        return f" The plan then changes the {layer.name} GPUs {len(changes)} times, to {show(sizes[-1])} in the end."
    if changes:
        steps = " and ".join(f"{count(gpus, 'GPU')} from month {term.months[0] + 1}" for term, gpus in changes)
        return f" The plan then {'reserves' if layer.name == 'reserved' else 'owns'} {steps}."
    return f" The plan renews the {layer.name} GPUs every {count(layer.months, 'month')}." * any(sizes[1:])


def _summary(mix: Mix) -> str:
    best, market = mix.cheapest, mix.market
    first, (to_peak, rented) = best.terms[0], mix.strategies[1:3]
    bought = [
        f"{verb} {count(gpus, 'GPU')} for {count(layer.months, 'month')}"
        for verb, gpus, layer in (
            ("own", first.owned_gpus, market.owned),
            ("reserve", first.reserved_gpus, market.reserved),
        )
        if gpus and layer
    ]
    advice = f"{' and '.join(bought)}, which commits {_money(_committed_today(mix), mix)}" if bought else "buy nothing"
    return (
        f"Today, {advice}.{_later(mix)} With the rest on demand, {count(market.months, 'month')} "
        f"cost{'s' * (market.months == 1)} {_money(best.plan_cost, mix)} in all, or "
        f"{_monthly(best.cost, mix)} a month: {percent(1 - best.cost / to_peak.cost)} less than reserving to peak and "
        f"{percent(1 - best.cost / rented.cost)} less than all on demand."
    )


def page(mix: Mix) -> Page:
    best, first, months = mix.cheapest, mix.cheapest.terms[0], count(mix.market.months, "month")
    figures = [
        *([("GPUs to own today", show(first.owned_gpus))] if mix.market.owned else []),
        ("GPUs to reserve today", show(first.reserved_gpus)),
        ("On demand at peak", show(best.on_demand_peak_gpus, 0)),
        ("A month, on average", _monthly(best.cost, mix)),
        (f"Cost of {months}", _money(best.plan_cost, mix)),
    ]
    unnamed = "" if mix.market.currency else " Amounts are in the currency of the prices, which named none."
    blocks: list[Block] = [
        Figures(figures),
        *_peaks(mix),
        _load_duration(mix),
        Heading(f"What each mix costs over {months}"),
        _strategies(mix),
        *_terms(mix),
        Heading("If demand turns out otherwise"),
        Paragraph(f"The cost of a month, averaged over {months}. What is bought today stands until its term ends."),
        _what_if(mix),
        Heading("Arithmetic"),
        Paragraph(
            f"Costs here are for {show(mix.history.hours)} hours, the length of the history, averaged over the plan. "
            f"A month is {HOURS_A_MONTH} hours.{unnamed}"
        ),
        Steps(mix.working.steps),
        _over_time(mix),
    ]
    return Page("Owned, reserved and on demand", _summary(mix), blocks, mix.working.warnings)


def _strategy(each: Strategy, mix: Mix) -> dict[str, object]:
    return {
        "ownedGpus": each.terms[0].owned_gpus,
        "reservedGpus": each.terms[0].reserved_gpus,
        "onDemandGpuHours": plain(each.on_demand_gpu_hours),
        "totalCost": plain(each.cost),
        "planCost": plain(each.plan_cost),
        "terms": [
            {
                "firstMonth": term.months[0] + 1,
                "months": len(term.months),
                "ownedGpus": term.owned_gpus,
                "reservedGpus": term.reserved_gpus,
            }
            for term in each.terms
        ],
        "whatIf": [
            {"growth": plain(growth), "totalCost": plain(cost)}
            for growth, cost in zip(mix.what_ifs, each.cost_if, strict=True)
        ],
    }


def data(mix: Mix) -> dict[str, object]:
    curve = mix.history.curve
    return {
        **_strategy(mix.cheapest, mix),
        "currency": mix.market.currency or None,
        "hours": plain(mix.history.hours),
        "planMonths": mix.market.months,
        "growth": plain(mix.growth),
        "peakGpus": plain(curve.peak),
        "meanGpus": plain(curve.mean),
        "sustainedGpus": plain(curve.percentile(SUSTAINED)),
        "crossover": plain(mix.crossover),
        "alternatives": [{"name": each.name, **_strategy(each, mix)} for each in mix.strategies[1:]],
        **mix.working.as_json(),
    }
