"""The review for people."""

from collections.abc import Iterator, Sequence

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Bars, Block, Figures, Heading, Page, Paragraph, Plot, Table
from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.findings import Kind
from bulkhead.capacity.report.ledger import USES, Amount, Category, group, total
from bulkhead.capacity.report.period import date
from bulkhead.capacity.report.prometheus import HOUR, moment
from bulkhead.capacity.report.review import Review
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.steps import count, percent, show

_MOST_ROWS = 40
_CATEGORIES = {
    Category.SERVING: ("Serving", svg.BLUE, "Held by serving pods"),
    Category.TRAINING: ("Training", svg.GREEN, "Held by training pods"),
    Category.LENT: ("Lent", svg.YELLOW, "Idle, so on loan to a team"),
    Category.INSURANCE: ("Insurance", svg.SKY, "The spare, kept empty for a failover"),
    Category.STRATEGIC: ("Strategic", svg.PINK, "A reserve, kept until a borrow opens it"),
    Category.IDLE: ("Idle", svg.ORANGE, "True idle: paid for, and doing nothing"),
    Category.UNAVAILABLE: ("Unavailable", svg.GREY, "On nodes that were down or cordoned"),
}
_LEADS = {
    Kind.STRANDED: "Stranded",
    Kind.ENDING: "Renewal",
    Kind.UNUSED: "Paid for, unused",
    Kind.BORROWER: "Borrows often",
}
_USE_COLOURS = dict(zip(USES, (svg.BLUE, svg.SKY, svg.GREEN, svg.YELLOW), strict=True))


def _hours(amount: Amount) -> str:
    return show(amount.gpu_hours, 0 if amount.gpu_hours >= 100 else 2)


def _price(price: float) -> str:
    """With two decimals, or up to four where it has them."""
    return f"{price:,.4f}".removesuffix("0").removesuffix("0")


def _cost(amount: Amount, review: Review) -> tuple[str, ...]:
    """The cell of the cost column, which is absent without prices."""
    return ("-" if amount.cost is None else cents(amount.cost),) * review.priced


def _share(part: Amount, whole: Amount) -> str:
    return percent(part.gpu_hours / whole.gpu_hours) if whole.gpu_hours else "-"


def _table(
    review: Review,
    columns: Sequence[str],
    rows: Sequence[tuple[Sequence[str], Amount]],
    align: str,
    sums: Sequence[Amount] = (),
) -> Table:
    """Each row ends in its GPU-hours and cost, and the last is the total, with the `sums` of the columns before."""
    blank = [""] * (len(columns) - 1 - len(sums))
    footer = ("Total", *blank, *map(_hours, sums)), total(amount for _, amount in rows)
    cells = [(*names, _hours(amount), *_cost(amount, review)) for names, amount in (*rows, footer)]
    return Table((*columns, "GPU-hours", *("Cost",) * review.priced), cells, align, frozenset({len(rows)}))


def _over_time(review: Review, present: Sequence[Category]) -> Plot:
    means = []
    for interval in review.metered.intervals:
        gpus: dict[Category, float] = dict.fromkeys(Category, 0)
        for key, gpu_hours in interval.gpu_hours.items():
            if isinstance(key, InPool):
                gpus[Category.of(key)] += gpu_hours / interval.hours
        means.append(gpus)
    period = review.period
    steady_first = sorted(
        present, key=lambda c: (c not in (Category.STRATEGIC, Category.INSURANCE), c != Category.TRAINING)
    )
    return Plot(
        "GPUs over time",
        "UTC",
        "GPUs, on average",
        edges=[(edge - period.start) / HOUR for edge in period.edges],
        bands=[Band(_CATEGORIES[c][0], [each[c] for each in means], _CATEGORIES[c][1]) for c in steady_first],
        x_origin=moment(period.start),
    )


def _pools(review: Review) -> Iterator[Block]:
    ledger = review.ledger
    spent = {each: amount for each in Category if (amount := ledger.spent_on(each)).gpu_hours}
    yield Heading("What the GPUs did")
    yield _over_time(review, list(spent))
    rows = [((_CATEGORIES[c][0], _CATEGORIES[c][2], _share(each, ledger.bill)), each) for c, each in spent.items()]
    yield _table(review, ("Category", "Meaning", "Share"), rows, "ll")

    pools, parts = (
        group(ledger.pools, lambda key: key.pool),
        group(ledger.pools, lambda key: (key.pool, Category.of(key))),
    )
    split = {c: [parts.get((pool, c), Amount()) for pool in pools] for c in spent}
    bands = [Band(_CATEGORIES[c][0], [each.gpu_hours for each in split[c]], _CATEGORIES[c][1]) for c in spent]
    yield Heading("By pool")
    yield Bars("GPU-hours of each pool", "GPU-hours", list(pools), bands)
    lines = [((pool, *(_hours(split[c][n]) for c in spent)), amount) for n, (pool, amount) in enumerate(pools.items())]
    yield _table(review, ("Pool", *(_CATEGORIES[c][0] for c in spent)), lines, "l", list(spent.values()))


def _teams(review: Review) -> Iterator[Block]:
    held = review.ledger.held
    if not held:
        return
    teams, parts = group(held, lambda key: key.team), group(held, lambda key: (key.team, key.use))
    split = {use: [parts.get((team, use), Amount()) for team in teams] for use in USES}
    uses = [use for use in USES if total(split[use]).gpu_hours]
    bands = [Band(u.capitalize(), [each.gpu_hours for each in split[u][:_MOST_ROWS]], _USE_COLOURS[u]) for u in uses]
    yield Heading("By team")
    yield Bars("GPU-hours that each team's pods held", "GPU-hours", list(teams)[:_MOST_ROWS], bands)
    rows = [
        ((team, *(_hours(split[use][n]) for use in uses)), amount) for n, (team, amount) in enumerate(teams.items())
    ]
    yield _table(review, ("Team", *(use.capitalize() for use in uses)), rows, "l", [total(split[use]) for use in uses])
    if (unheld := review.ledger.unheld).gpu_hours > 0.005:
        cost = f" ({cents(unheld.cost)})" if review.priced and unheld.cost else ""
        yield Paragraph(f"No pod held the other {_hours(unheld)} GPU-hours{cost}, so they are charged to no team.")

    workloads = list(group(held, lambda key: (key.workload or "(bare pods)", key.team, key.pool, key.use)).items())
    if len(rest := workloads[_MOST_ROWS:]) > 1:
        others = (f"{len(rest):,} more, listed in the CSV", "", "", ""), total(amount for _, amount in rest)
        workloads[_MOST_ROWS:] = [others]
    yield Heading("By workload")
    yield _table(review, ("Workload", "Team", "Pool", "Use"), workloads, "llll")


def _prices(review: Review) -> Iterator[Block]:
    if not review.priced:
        return
    amounts = group(review.ledger.pools, lambda key: (key.pool, key.product))
    rows = [
        ((pool, product or "unlabelled", "-" if each.cost is None else _price(each.cost / each.gpu_hours)), each)
        for (pool, product), each in amounts.items()
    ]
    yield Heading("Prices")
    yield _table(review, ("Pool", "Product", "Price of a GPU-hour"), rows, "ll")
    if review.commitments:
        yield Paragraph("Each price blends these commitments with the list price of the hours beyond them.")
        listed = [
            (
                each.name,
                each.scope.sku or "any",
                each.scope.pool or "any",
                each.region,
                date(each.end)[:10],
                count(each.months, "month") if each.months else "",
                show(each.gpus),
                _price(each.price),
            )
            for each in review.commitments
        ]
        yield Table(("Commitment", "SKU", "Pool", "Region", "Ends", "Term", "GPUs", "Price"), listed, "lllll")


def _lending(review: Review) -> Iterator[Block]:
    lent, recovered = review.ledger.spent_on(Category.LENT), review.ledger.recovered
    yield Heading("Lending")
    if not (review.loans or lent.gpu_hours):
        yield Paragraph("Nothing was lent.")
        return
    worth = f", worth {cents(recovered.cost)}" if review.priced and recovered.cost else ""
    reclaims = [each.reclaim_seconds for each in review.loans if each.reclaim_seconds is not None]
    slowest = f" The slowest reclaim took {show(max(reclaims), 1)} s." if reclaims else ""
    yield Paragraph(
        f"{count(len(review.loans), 'loan')} lent {_hours(lent)} GPU-hours that would have stood idle. "
        f"Borrowers used {_hours(recovered)} of them ({_share(recovered, lent)}){worth}.{slowest}"
    )
    rows = [
        (
            date(each.start),
            f"{each.team}/{each.borrow}",
            each.reservation,
            each.requested_by,
            each.approved_by,
            each.reason or "No end seen",
            show(each.gpus),
            "-" if each.end is None else show((each.end - each.start) / HOUR),
            "-" if each.reclaim_seconds is None else show(each.reclaim_seconds, 1),
        )
        for each in review.loans
    ]
    columns = ("Start (UTC)", "Borrow", "From", "Asked by", "Approved by", "Ended", "GPUs", "Hours", "Reclaim (s)")
    yield Table(columns, rows, "llllll")


def page(review: Review) -> Page:
    ledger, bill = review.ledger, review.ledger.bill
    idle, insurance = ledger.spent_on(Category.IDLE), ledger.spent_on(Category.INSURANCE)
    cost = cents(bill.cost) if review.priced and bill.cost is not None else None
    figures = [
        ("GPU-hours", _hours(bill)),
        *([("Cost", cost)] if cost else []),
        ("Insurance", _share(insurance, bill)),
        ("True idle", _share(idle, bill)),
        ("GPU-hours recovered", _hours(ledger.recovered)),
    ]
    blocks = [
        Figures(figures),
        Heading("To act on"),
        *(Paragraph(each.message, _LEADS[each.kind]) for each in review.findings),
        *([] if review.findings else [Paragraph("Nothing was flagged.")]),
        *_pools(review),
        *_teams(review),
        *_prices(review),
        *_lending(review),
    ]
    summary = (
        f"From {date(review.period.start)} to {date(review.period.end)} UTC the pools held {_hours(bill)} GPU-hours"
        f"{f', which cost {cost}' if cost else ''}. "
    )
    if bill.gpu_hours:
        summary += f"Insurance was {_share(insurance, bill)} of them, and true idle {_share(idle, bill)}."
    return Page("GPU report", summary.strip(), blocks, review.warnings)
