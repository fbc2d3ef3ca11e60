"""A purchase mix as a page, and as JSON."""

from collections.abc import Iterator
from fractions import Fraction

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Block, Figures, Heading, Page, Paragraph, Plot, Steps, Table, Threshold
from bulkhead.capacity.sizing.mix.compare import SUSTAINED, Mix, Strategy, signed
from bulkhead.capacity.sizing.mix.history import origin
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.steps import count, percent, plain, show

_COLUMNS = 400
"""How finely a curve is drawn."""


def _money(amount: Fraction) -> str:
    return show(amount, 0) if amount >= 1000 else cents(amount)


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
    if (crossover := top.price / mix.market.on_demand) < 1:
        marks.append(Threshold(f"Crossover: {percent(crossover)}", float(crossover * 100), vertical=True))
    return Plot(
        "Load-duration curve" + f" of the first {count(len(scales), 'month')}" * bool(mix.growth),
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
        "The history",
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
            _money(each.cost),
            signed(each.cost / least - 1) if each.cost != least else "",
        )
        for each in mix.strategies
    ]
    columns = ("Mix", *("Owned", "Reserved")[owned], "On demand at peak", "Commitment used", "Cost", "Dearer by")
    return Table(columns, rows, strong=frozenset({0}))


def _terms(mix: Mix) -> Iterator[Block]:
    terms = mix.cheapest.terms
    if len({(term.owned_gpus, term.reserved_gpus) for term in terms}) > 1:
        yield Heading("The cheapest mix, term by term")
        rows = [(f"{t.months[0] + 1}-{t.months[-1] + 1}", show(t.owned_gpus), show(t.reserved_gpus)) for t in terms]
        yield Table(("Months", "Owned", "Reserved"), rows)


def _what_if(mix: Mix) -> Table:
    rows = [(each.name, *map(_money, each.cost_if)) for each in mix.strategies]
    rows.append(("Had it been foreseen", *map(_money, mix.hindsight)))
    return Table(("Mix", *(f"{signed(growth)} a year" for growth in mix.what_ifs)), rows)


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
    advice = f"{', '.join(bought)} and rent the rest" if bought else "commit to nothing now"
    return (
        f"{advice[0].upper()}{advice[1:]}: {_money(best.cost)} for {show(mix.history.hours)} hours, "
        f"{percent(1 - best.cost / to_peak.cost)} less than reserving to peak and "
        f"{percent(1 - best.cost / rented.cost)} less than all on demand."
    )


def page(mix: Mix) -> Page:
    best, first, months = mix.cheapest, mix.cheapest.terms[0], count(mix.market.months, "month")
    figures = [
        *([("Owned GPUs", show(first.owned_gpus))] if mix.market.owned else []),
        ("Reserved GPUs", show(first.reserved_gpus)),
        ("On demand at peak", show(best.on_demand_peak_gpus, 0)),
        (f"Cost of {show(mix.history.hours)} hours", _money(best.cost)),
        (f"Cost of {months}", _money(best.plan_cost)),
    ]
    averaged = f", averaged over {months} at {signed(mix.growth)} a year" if mix.growth else ""
    blocks: list[Block] = [
        Figures(figures),
        _load_duration(mix),
        Heading("Arithmetic"),
        Steps(mix.working.steps),
        Heading(f"Cost of {show(mix.history.hours)} hours{averaged}"),
        _strategies(mix),
        *_terms(mix),
        Heading("If demand turns out otherwise"),
        Paragraph(f"The same cost, averaged over {months}. What is bought today stands until its term ends."),
        _what_if(mix),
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
