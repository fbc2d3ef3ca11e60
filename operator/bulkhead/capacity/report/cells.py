"""The amounts, and the tables of amounts, that every section of the report's page is made of."""

from collections.abc import Sequence

from bulkhead.capacity.pages.blocks import Table
from bulkhead.capacity.report.ledger import Amount, total
from bulkhead.capacity.report.review import Review
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.steps import percent, show


def hours(amount: Amount) -> str:
    return show(round(amount.gpu_hours, 6), 0 if amount.gpu_hours >= 100 else 2)


def cost(amount: Amount | None) -> str:
    """For a cell, whose heading has the currency."""
    return "-" if amount is None or amount.cost is None else cents(amount.cost)


def in_currency(heading: str, review: Review) -> str:
    return f"{heading} ({review.currency})" if review.currency else heading


def worth(amount: Amount, review: Review) -> str:
    """For a sentence: the cost where it is known, or else the GPU-hours."""
    known = review.priced and amount.cost is not None
    return cents(amount.cost or 0, review.currency) if known else f"{hours(amount)} GPU-hours"


def share(part: Amount, whole: Amount) -> str:
    return percent(round(part.gpu_hours / whole.gpu_hours, 6)) if whole.gpu_hours else "-"


def table(
    review: Review,
    columns: Sequence[str],
    rows: Sequence[tuple[Sequence[str], Amount]],
    align: str,
    sums: Sequence[str] = (),
) -> Table:
    """Each row ends in its GPU-hours and cost, and the last is the total, with the `sums` of the columns before."""
    blank = [""] * (len(columns) - 1 - len(sums))
    footer = ("Total", *blank, *sums), total(amount for _, amount in rows)
    cells = [(*names, hours(amount), *[cost(amount)] * review.priced) for names, amount in (*rows, footer)]
    headings = (*columns, "GPU-hours", *[in_currency("Cost", review)] * review.priced)
    return Table(headings, cells, align, frozenset({len(rows)}))
