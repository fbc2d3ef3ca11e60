"""The prices file: a table whose rows are list prices, or commitments if they have an end.

A commitment prices as many GPU-hours as it covers while it runs. The rest take the list price that names them most
closely. What comes out is one blended price for each pool and product, so that no team is cheaper for coming first.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dateutil.relativedelta import relativedelta

from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.meter import Interval
from bulkhead.capacity.report.prometheus import millis
from bulkhead.capacity.sizing import money
from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.table import Row, read_table
from bulkhead.files import values
from bulkhead.files.source import MIB

MAX_ROWS = 1000
_COLUMNS = (
    Column("price", ("price per gpu hour", "price per hour", "hourly price", "rate"), units=".*"),
    Column("sku", ("product", "gpu product", "gpu type"), required=False),
    Column("pool", required=False),
    Column("name", ("commitment", "contract"), required=False),
    Column("region", required=False),
    Column("gpus", ("gpu count", "quantity"), required=False),
    Column("start", ("starts", "start date"), required=False),
    Column("term", ("term months", "months"), required=False, units="months?|years?"),
    Column("end", ("ends", "end date", "expires", "expiry"), required=False),
)

Capacity = tuple[str, str]
"""A pool, and a product in it."""


@dataclass(frozen=True)
class Scope:
    """Empty means any."""

    pool: str = ""
    sku: str = ""

    def covers(self, capacity: Capacity) -> bool:
        return self.pool in ("", capacity[0]) and values.key(self.sku) in ("", values.key(capacity[1]))

    @property
    def breadth(self) -> tuple[bool, bool]:
        return not self.pool, not self.sku


@dataclass(frozen=True)
class Commitment:
    name: str
    scope: Scope
    region: str
    gpus: int
    price: float
    start: int | None
    end: int
    months: int | None


@dataclass(frozen=True)
class Prices:
    listed: Sequence[tuple[Scope, float]] = ()
    commitments: Sequence[Commitment] = ()
    """Both are narrowest first."""


@dataclass(frozen=True)
class Rates:
    per_gpu_hour: dict[Capacity, float]
    """What has no price is absent."""
    unused_gpu_hours: list[tuple[Commitment, float]]
    """Paid for, but in no pool."""


def read_prices(path: Path | str) -> Prices:
    listed: dict[tuple[str, str], tuple[Scope, float]] = {}
    commitments = []
    for number, row in enumerate(read_table(path, _COLUMNS, limit=MIB)):
        if number == MAX_ROWS:
            raise row.error(f"there are more than {MAX_ROWS:,} prices. List those of this cluster alone.")
        scope = Scope(_named(row, "pool").lower(), _named(row, "sku"))
        price = _price(row)
        if row.text("end") or row.text("term"):
            commitments.append(_commitment(row, scope, price))
        elif row.text("start") or row.text("gpus"):
            raise row.error("a row with gpus or a start is a commitment, and needs a term or an end.")
        elif listed.setdefault((scope.pool, values.key(scope.sku)), (scope, price))[1] != price:
            raise row.error("an earlier row gives this pool and SKU another price. Keep one, or name their pools.")
    return Prices(
        sorted(listed.values(), key=lambda each: each[0].breadth),
        sorted(commitments, key=lambda each: (each.scope.breadth, each.price)),
    )


def _price(row: Row) -> float:
    return float(row.parse("price", lambda text: money.price(text, row.mark(money.figure(text)))))


def _named(row: Row, column: str) -> str:
    return "" if row.text(column).casefold() in ("*", "-", "any", "all") else row.text(column)


def _commitment(row: Row, scope: Scope, price: float) -> Commitment:
    in_years = "year" in (row.heading("term") or "").lower() and not row.text("term")[-1:].isalpha()
    months = row.parse("term", lambda text: money.months(text + "y" * in_years)) if row.text("term") else None
    start, end = (row.timestamp(column) if row.text(column) else None for column in ("start", "end"))
    if any(each and not 2000 <= each.year < 2200 for each in (start, end)):
        raise row.error("a date is not between the years 2000 and 2200. Check it.")
    if end is None:
        if start is None:
            raise row.error("a commitment with a term needs a start or an end.")
        end = start + relativedelta(months=months or 0)
    elif start is None and months:
        start = end - relativedelta(months=months)
    if start and start >= end:
        raise row.error("the commitment ends before it starts.")
    name, began = row.text("name") or f"line {row.line}", millis(start) if start else None
    return Commitment(name, scope, row.text("region"), row.whole("gpus"), price, began, millis(end), months)


def blend(prices: Prices, intervals: Sequence[Interval]) -> Rates:
    by_interval = [_capacity_hours(each) for each in intervals]
    hours: dict[Capacity, float] = defaultdict(float)
    for each in by_interval:
        for capacity, gpu_hours in each.items():
            hours[capacity] += gpu_hours
    cost, unused = dict.fromkeys(hours, 0.0), []
    for commitment in prices.commitments:
        covered, left_over = list(filter(commitment.scope.covers, hours)), 0.0
        for interval, remaining in zip(intervals, by_interval, strict=True):
            running = min(commitment.end, interval.end) - max(commitment.start or 0, interval.start)
            share = max(running, 0) / (interval.end - interval.start)
            allowance = commitment.gpus * interval.hours * share
            wanted = sum(remaining[capacity] for capacity in covered)
            taken = min(allowance, wanted * share)
            left_over += allowance - taken
            for capacity in covered if taken else ():
                part = remaining[capacity] * taken / wanted
                remaining[capacity] -= part
                cost[capacity] += part * commitment.price
        unused.append((commitment, left_over))
    # Beyond every commitment and with no list price, a commitment's price is the best guess there is.
    fallback = [*prices.listed, *((each.scope, each.price) for each in prices.commitments)]
    rates = {}
    for capacity, total in hours.items():
        if (price := next((price for scope, price in fallback if scope.covers(capacity)), None)) is not None:
            rates[capacity] = (cost[capacity] + price * sum(each[capacity] for each in by_interval)) / total
    return Rates(rates, unused)


def _capacity_hours(interval: Interval) -> dict[Capacity, float]:
    hours: dict[Capacity, float] = defaultdict(float)
    for key, gpu_hours in interval.gpu_hours.items():
        if isinstance(key, InPool):
            hours[key.pool, key.product] += gpu_hours
    return hours
