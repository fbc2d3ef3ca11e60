"""A purchase mix as a page, and as JSON."""

from collections.abc import Iterator
from fractions import Fraction

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Block, Figures, Heading, Page, Paragraph, Plot, Steps, Table, Threshold
from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH
from bulkhead.capacity.sizing.mix.compare import SUSTAINED, Mix, Split
from bulkhead.capacity.sizing.money import rounded
from bulkhead.capacity.sizing.steps import count, percent, plain, show, signed, total
from bulkhead.files.values import from_epoch

_COLUMNS = 400
"""How finely a curve is drawn."""


def _monthly(plan_cost: Fraction, mix: Mix) -> str:
    return rounded(plan_cost / mix.market.months, mix.currency)


def _peaks(mix: Mix) -> Iterator[Block]:
    """With growth, the chart and the purchases are sized for a peak that the history does not hold."""
    if mix.growth:
        peaks, first = [bill.stretch.peak for bill in mix.splits[0].bought.bills], len(mix.terms()[0])
        later = f", and {show(peaks[-1], 0)} in month {len(peaks)}" * (len(peaks) > first)
        month = first if mix.growth > 0 else 1
        yield Paragraph(
            f"The history peaks at {count(mix.history.curve.peak, 'GPU')}. At {signed(mix.growth)} a year the peak is "
            f"{show(peaks[month - 1], 0)} in month {month}{later}. The next chart, and what is on demand "
            f"at the peak, are for the forecast of the first {count(first, 'month')}."
        )


def _load_duration(mix: Mix) -> Plot:
    term, curve = mix.terms()[0], mix.history.curve
    first, committed, scales = term[0], term[0].committed_gpus, [bill.stretch.scale for bill in term]
    edges = [100 * n / _COLUMNS for n in range(_COLUMNS + 1)]
    levels = [curve.percentile(1 - Fraction(n, _COLUMNS)) for n in range(_COLUMNS)]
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
    if (crossover := top.price / mix.market.on_demand) < 1 and not (mix.growth and len(mix.terms()) > 1):
        name = f"A commitment pays if busy over {percent(crossover)} of the time"
        marks.append(Threshold(name, float(crossover * 100), vertical=True))
    return Plot(
        "Demand, from the busiest hour to the quietest"
        + f", as forecast for the first {count(len(scales), 'month')}" * bool(mix.growth),
        "Share of the time that at least this many GPUs are in use (%)",
        "GPUs",
        thresholds=marks,
        edges=edges,
        bands=bands,
    )


def _over_time(mix: Mix) -> Plot:
    samples, committed = mix.history.samples, mix.terms()[0][0].committed_gpus
    start = samples[0][0]
    width = max((samples[-1][0] - start) / _COLUMNS, mix.history.interval)
    columns: dict[int, list[float]] = {}
    for at, gpus in samples:
        columns.setdefault(int((at - start) / width), []).append(float(gpus))
    shown = [columns.get(n, [0]) for n in range(max(columns) + 1)]
    means = [sum(column) / len(column) for column in shown]
    bands = [
        Band("In use", means, svg.BLUE),
        Band("Brief peaks", [max(column) - mean for column, mean in zip(shown, means, strict=True)], svg.SKY),
    ]
    return Plot(
        "The history, as measured",
        "UTC" if from_epoch(start) else "Hours from the start",
        "GPUs",
        thresholds=[Threshold(f"Committed: {count(committed, 'GPU')}", committed)],
        edges=[n * width / 3600 for n in range(len(shown) + 1)],
        bands=bands,
        x_origin=from_epoch(start),
    )


def _rented_at_peak(split: Split, mix: Mix) -> str:
    return show(max(max(bill.stretch.peak - bill.committed_gpus, Fraction()) for bill in mix.terms(split)[0]), 0)


def _splits(mix: Mix) -> Table:
    skipped, least, rows = 0 if mix.market.owned else 1, mix.splits[0].bought.cost, []
    for split in mix.splits:
        bills, cost = split.bought.bills, split.bought.cost
        used = total(bill.stretch.rented(0) - bill.stretch.rented(bill.committed_gpus) for bill in bills)
        paid_for, sizes = sum(bill.committed_gpus for bill in bills), [bills[0].owned_gpus, bills[0].reserved_gpus]
        use = _rented_at_peak(split, mix), percent(used / paid_for) if paid_for else "-"
        costs = _monthly(cost, mix), rounded(cost, mix.currency), signed(cost / least - 1) if cost != least else ""
        rows.append((split.name, *map(show, sizes[skipped:]), *use, *costs))
    columns = ("Mix", *("Owned", "Reserved")[skipped:], "On demand at peak", "Commitment used")
    return Table((*columns, "A month", "In all", "Dearer by"), rows, strong=frozenset({0}))


def _terms(mix: Mix) -> Iterator[Block]:
    rows = [
        (f"{term[0].stretch.month + 1}-{term[-1].stretch.end}", show(term[0].owned_gpus), show(term[0].reserved_gpus))
        for term in mix.terms()
    ]
    if len({row[1:] for row in rows}) > 1:
        yield Heading("The cheapest mix, term by term")
        yield Table(("Months", "Owned", "Reserved"), rows)


def _what_if(mix: Mix) -> Table:
    rows = [(split.name, *(_monthly(cost, mix) for cost in split.cost_if)) for split in mix.splits]
    rows.append(("Cheapest, had it been foreseen", *(_monthly(cost, mix) for cost in mix.hindsight)))
    return Table(("Mix", *(f"{signed(growth)} a year" for growth in mix.what_ifs)), rows)


def _later(mix: Mix) -> str:
    """The purchases that the plan's cost counts on after today's."""
    name, months = mix.market.renewed.name, mix.market.renewed.months
    sizes = [term[0].reserved_gpus if name == "reserved" else term[0].owned_gpus for term in mix.terms()]
    changes = [(n * months + 1, gpus) for n, gpus in enumerate(sizes) if n and gpus != sizes[n - 1]]
    if len(changes) > 3:
        return f" The plan then changes the {name} GPUs {len(changes)} times, to {show(sizes[-1])} in the end."
    if changes:
        steps = " and ".join(f"{count(gpus, 'GPU')} from month {month}" for month, gpus in changes)
        return f" The plan then {'reserves' if name == 'reserved' else 'owns'} {steps}."
    return f" The plan renews the {name} GPUs every {count(months, 'month')}." * any(sizes[1:])


def _summary(mix: Mix) -> str:
    (best, to_peak, rented), months = (split.bought for split in mix.splits[:3]), mix.market.months
    committed = rounded(total(order.obligation for order in best.today), mix.currency)
    bought = " and ".join(order.describe("GPUs" if order.gpus > 1 else "GPU") for order in best.today)
    return (
        f"Today, {f'{bought}, which commits {committed}' if bought else 'buy nothing'}.{_later(mix)} With the rest on "
        f"demand, {count(months, 'month')} cost{'s' * (months == 1)} {rounded(best.cost, mix.currency)} in all, or "
        f"{_monthly(best.cost, mix)} a month: {percent(1 - best.cost / to_peak.cost)} less than reserving to peak and "
        f"{percent(1 - best.cost / rented.cost)} less than all on demand."
    )


def page(mix: Mix) -> Page:
    best, first, months = mix.splits[0], mix.terms()[0][0], count(mix.market.months, "month")
    figures = [
        *([("GPUs to own today", show(first.owned_gpus))] if mix.market.owned else []),
        ("GPUs to reserve today", show(first.reserved_gpus)),
        ("On demand at peak", _rented_at_peak(best, mix)),
        ("A month, on average", _monthly(best.bought.cost, mix)),
        (f"Cost of {months}", rounded(best.bought.cost, mix.currency)),
    ]
    unnamed = "" if mix.currency else " Amounts are in the currency of the prices, which named none."
    blocks: list[Block] = [
        Figures(figures),
        *_peaks(mix),
        _load_duration(mix),
        Heading(f"What each mix costs over {months}"),
        _splits(mix),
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


def _split(split: Split, mix: Mix) -> dict[str, object]:
    terms = mix.terms(split)
    sizes = [{"ownedGpus": term[0].owned_gpus, "reservedGpus": term[0].reserved_gpus} for term in terms]
    return {
        **sizes[0],
        "onDemandGpuHours": plain(mix.on_demand_gpu_hours(split)),
        "totalCost": plain(split.bought.cost * mix.share),
        "planCost": plain(split.bought.cost),
        "terms": [{"firstMonth": t[0].stretch.month + 1, "months": len(t), **sizes[n]} for n, t in enumerate(terms)],
        "whatIf": [
            {"growth": plain(growth), "totalCost": plain(cost * mix.share)}
            for growth, cost in zip(mix.what_ifs, split.cost_if, strict=True)
        ],
    }


def data(mix: Mix) -> dict[str, object]:
    curve = mix.history.curve
    return {
        **_split(mix.splits[0], mix),
        "currency": mix.currency or None,
        "hours": plain(mix.history.hours),
        "planMonths": mix.market.months,
        "growth": plain(mix.growth),
        "peakGpus": plain(curve.peak),
        "meanGpus": plain(curve.mean),
        "sustainedGpus": plain(curve.percentile(SUSTAINED)),
        "crossover": plain(mix.market.reserved.price / mix.market.on_demand),
        "alternatives": [{"name": split.name, **_split(split, mix)} for split in mix.splits[1:]],
        **mix.working.as_json(),
    }
