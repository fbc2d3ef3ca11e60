"""The review for people."""

from collections.abc import Iterator, Sequence

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Bars, Block, Figures, Heading, Page, Paragraph, Plot, Table
from bulkhead.capacity.report import page_teams
from bulkhead.capacity.report.cells import hours, in_currency, share, table, worth
from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.findings import AdviceKind
from bulkhead.capacity.report.idle import OFF_PEAK
from bulkhead.capacity.report.ledger import Amount, Category, group, total
from bulkhead.capacity.report.period import date
from bulkhead.capacity.report.prometheus import HOUR, moment
from bulkhead.capacity.report.review import Review
from bulkhead.capacity.sizing.money import unit_price
from bulkhead.capacity.sizing.steps import count, show

_CATEGORIES: dict[str, tuple[str, int, str]] = {
    Category.SERVING: ("Serving", svg.BLUE, "Held by serving pods"),
    Category.TRAINING: ("Training", svg.GREEN, "Held by training pods"),
    Category.LENT: ("Lent", svg.YELLOW, "Idle, so on loan to a team"),
    Category.INSURANCE: ("Spare", svg.SKY, "Insurance: kept empty for a failover"),
    OFF_PEAK: ("Off-peak", svg.GREY, "Insurance: empty at the time, but needed at serving's peak"),
    Category.STRATEGIC: ("Strategic", svg.PINK, "A reserve, kept until a borrow opens it"),
    Category.IDLE: ("Waste", svg.ORANGE, "Empty in a burst pool, or above serving's peak"),
    Category.UNAVAILABLE: ("Unavailable", svg.INK, "On nodes that were down or cordoned"),
}
_LEADS = {
    AdviceKind.STRANDED: "Stranded",
    AdviceKind.ENDING: "Renewal",
    AdviceKind.UNUSED: "Paid for, unused",
    AdviceKind.BORROWER: "Borrows often",
    AdviceKind.EXTENDER: "Extends often",
    AdviceKind.BURST: "Bursts often",
}


def _kind(key: InPool) -> str:
    return OFF_PEAK if key.state == OFF_PEAK else Category.of(key)


def _paid(review: Review) -> Iterator[Block]:
    ledger = review.ledger
    parts = {
        "GPUs in the pools": ledger.bill,
        "Commitments that no pool held": ledger.unused,
        "Commitments during gaps in the record": ledger.uncounted,
    }
    if len(rows := [((name,), amount) for name, amount in parts.items() if amount.gpu_hours > 0.005]) > 1:
        yield Heading("What was paid")
        yield table(review, ("For",), rows, "l")


def _over_time(review: Review, present: Sequence[str]) -> Plot:
    means = []
    for interval in review.metered.intervals:
        gpus = dict.fromkeys(_CATEGORIES, 0.0)
        for key, gpu_hours in interval.gpu_hours.items():
            if isinstance(key, InPool):
                gpus[_kind(key)] += gpu_hours / interval.hours
        means.append(gpus)
    period, steady = review.period, (Category.STRATEGIC, Category.INSURANCE)
    steady_first = sorted(present, key=lambda kind: (kind not in steady, kind != Category.TRAINING))
    return Plot(
        "GPUs over time",
        "UTC",
        "GPUs, on average",
        edges=[(edge - period.start) / HOUR for edge in period.edges],
        bands=[Band(_CATEGORIES[c][0], [mean[c] for mean in means], _CATEGORIES[c][1]) for c in steady_first],
        x_origin=moment(period.start),
    )


def _pools(review: Review) -> Iterator[Block]:
    ledger = review.ledger
    kinds = group(ledger.pools, _kind)
    spent = {kind: kinds[kind] for kind in _CATEGORIES if kind in kinds}
    yield Heading("What the pools' GPUs did")
    yield _over_time(review, list(spent))
    rows = [((_CATEGORIES[c][0], _CATEGORIES[c][2], share(amount, ledger.bill)), amount) for c, amount in spent.items()]
    yield table(review, ("Category", "Meaning", "Share of hours"), rows, "ll")

    pools, parts = group(ledger.pools, lambda key: key.pool), group(ledger.pools, lambda key: (key.pool, _kind(key)))
    split = {c: [parts.get((pool, c), Amount()) for pool in pools] for c in spent}
    bands = [Band(_CATEGORIES[c][0], [amount.gpu_hours for amount in split[c]], _CATEGORIES[c][1]) for c in spent]
    yield Heading("By pool")
    yield Bars("GPU-hours of each pool", "GPU-hours", list(pools), bands)
    lines = [((pool, *(hours(split[c][n]) for c in spent)), amount) for n, (pool, amount) in enumerate(pools.items())]
    yield table(review, ("Pool", *(_CATEGORIES[c][0] for c in spent)), lines, "l", list(map(hours, spent.values())))


def _prices(review: Review) -> Iterator[Block]:
    if not review.priced:
        return
    amounts = group(review.ledger.pools, lambda key: (key.pool, key.product))
    prices = {key: None if paid.cost is None else paid.cost / paid.gpu_hours for key, paid in amounts.items()}
    rows = [((pool, sku or "unlabelled", unit_price(prices[pool, sku])), paid) for (pool, sku), paid in amounts.items()]
    yield Heading("Prices")
    yield table(review, ("Pool", "Product", in_currency("A GPU-hour", review)), rows, "ll")
    if not review.currency:
        yield Paragraph("Amounts are in the currency of the prices, which name none.")
    if review.commitments:
        yield Paragraph("Each price blends these commitments with the list price of the hours beyond them.")
        listed = [
            (
                row.name,
                row.scope.sku or "any",
                row.scope.pool or "any",
                row.region,
                date(row.end)[:10],
                count(row.months, "month") if row.months else "",
                show(row.gpus),
                unit_price(row.price),
            )
            for row in review.commitments
        ]
        columns = ("Commitment", "SKU", "Pool", "Region", "Ends", "Term", "GPUs", in_currency("Price", review))
        yield Table(columns, listed, "lllll")


def _lending(review: Review) -> Iterator[Block]:
    lent, recovered = review.ledger.spent_on(Category.LENT), review.ledger.recovered()
    yield Heading("Lending")
    if not (review.loans or lent.gpu_hours):
        yield Paragraph("Nothing was lent.")
        return
    value = f", worth {worth(recovered, review)}" if review.priced and recovered.cost else ""
    reclaims = [loan.reclaim_seconds for loan in review.loans if loan.reclaim_seconds is not None]
    slowest = f" The slowest reclaim took {show(max(reclaims), 1)} s." if reclaims else ""
    yield Paragraph(
        f"{count(len(review.loans), 'loan')} lent {hours(lent)} GPU-hours in the period that would have stood idle. "
        f"Borrowers used {hours(recovered)} of them ({share(recovered, lent)}){value}.{slowest}"
    )
    pools = group({key: a for key, a in review.ledger.pools.items() if key.state == "lent"}, lambda key: key.pool)
    pairs = ((pool, amount, review.ledger.recovered(pool)) for pool, amount in pools.items())
    by_pool = [(pool, hours(amount), hours(used), share(used, amount)) for pool, amount, used in pairs]
    yield Table(("Reservation", "GPU-hours lent", "Used", "Share used"), by_pool)
    rows = [
        (
            date(loan.start),
            f"{loan.team}/{loan.borrow}" + f", for {loan.burst_pool}" * bool(loan.burst_pool),
            loan.reservation,
            loan.requested_by,
            loan.approved_by,
            loan.reason or "No end seen",
            show(loan.gpus),
            "-" if loan.end is None else show((loan.end - loan.start) / HOUR),
            "-" if loan.gpu_hours is None else show(loan.gpu_hours),
            "-" if loan.reclaim_seconds is None else show(loan.reclaim_seconds, 1),
        )
        for loan in review.loans
    ]
    columns = ("Start (UTC)", "Borrow", "From", "Asked by", "Approved by", "Ended")
    yield Table((*columns, "Most GPUs", "Hours", "GPU-hours, whole loan", "Reclaim (s)"), rows, "llllll")


def page(review: Review) -> Page:
    ledger, (off_peak, waste) = review.ledger, review.ledger.idle()
    has_cost = review.priced and ledger.paid.cost is not None
    parts = {
        "held by pods": total(ledger.held.values()),
        "insurance": ledger.spent_on(Category.INSURANCE) + off_peak,
        "waste": waste,
    }
    # With these, the figures add up to what was paid.
    rest = {
        "strategic reserve": ledger.spent_on(Category.STRATEGIC),
        "lent, not used": ledger.spent_on(Category.LENT) - ledger.recovered(),
        "unavailable": ledger.spent_on(Category.UNAVAILABLE),
        "unused commitments": ledger.unused,
        "not recorded": ledger.uncounted,
    }
    parts |= {name: amount for name, amount in rest.items() if amount.gpu_hours > 0.005}
    shown = {
        name: worth(amount, review) if has_cost else f"{hours(amount)} GPU-hours" for name, amount in parts.items()
    }
    paid = worth(ledger.paid, review)
    blocks = [
        Figures(
            [
                ("Paid" if review.priced else "In all", paid),
                *((name.capitalize(), text) for name, text in shown.items()),
            ]
        ),
        Heading("To act on"),
        *(Paragraph(finding.message, _LEADS[finding.kind]) for finding in review.findings),
        *([] if review.findings else [Paragraph("Nothing was flagged.")]),
        *_paid(review),
        *_pools(review),
        *page_teams.teams(review),
        *page_teams.groups(review),
        *page_teams.models(review),
        *page_teams.workloads(review),
        *_prices(review),
        *_lending(review),
    ]
    spent = f"{paid} was paid for {hours(ledger.paid)} GPU-hours" if has_cost else f"there were {paid}"
    unused = f" Commitments that no pool held took {took}." if (took := shown.get("unused commitments")) else ""
    summary = (
        f"From {date(review.period.start)} to {date(review.period.end)} UTC, {spent}. Of that, insurance against "
        f"failures and peaks was {shown['insurance']} and waste was {shown['waste']}.{unused}"
    )
    return Page("GPU report", summary, blocks, review.warnings)
