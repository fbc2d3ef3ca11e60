"""The prices file: a table whose rows are list prices, or commitments if they have an end."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from dateutil.relativedelta import relativedelta

from bulkhead.capacity.report.prometheus import DAY, millis, moment
from bulkhead.capacity.sizing import money
from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.table import Reading, Row, read_table
from bulkhead.files import values
from bulkhead.files.source import MIB

MAX_ROWS = 1000
_COLUMNS = (
    Column("price", ("price per gpu hour", "price per hour", "hourly price", "rate"), units=".*"),
    Column("sku", ("product", "gpu product", "gpu type"), required=False),
    Column("pool", required=False),
    Column("name", ("commitment", "contract"), required=False),
    Column("region", ("region code", "location"), required=False),
    Column("gpus", ("gpu count", "quantity"), required=False),
    Column("gpus per node", ("node size", "gpus per instance"), required=False),
    Column("currency", ("currency code", "billing currency"), required=False),
    Column("unit", ("per", "price unit", "pricing unit", "unit of measure"), required=False),
    Column("start", ("starts", "start date"), required=False),
    Column("term", ("term months", "months"), required=False, units="months?|years?"),
    Column("end", ("ends", "end date", "expires", "expiry"), required=False),
)

Capacity = tuple[str, str]
"""A pool, and a product in it."""


@dataclass(frozen=True)
class Scope:
    """The pool and the SKU that a price applies to. Empty means any."""

    pool: str = ""
    sku: str = ""

    def covers(self, capacity: Capacity) -> bool:
        return self.pool in ("", capacity[0]) and values.key(self.sku) in ("", values.key(capacity[1]))

    @property
    def breadth(self) -> tuple[bool, bool]:
        return not self.pool, not self.sku

    def __str__(self) -> str:
        return (self.sku or "any GPU") + f" in {self.pool}" * bool(self.pool)


@dataclass(frozen=True)
class ListPrice:
    """The price of a GPU-hour, from one row."""

    name: str
    scope: Scope
    region: str
    price: float


@dataclass(frozen=True)
class Commitment(ListPrice):
    """A price for a number of GPUs that is paid from start to end, used or not. Times are Unix milliseconds."""

    gpus: int
    start: int | None
    end: int
    months: int | None

    def runs(self, start: int, end: int) -> bool:
        return (self.start or 0) < end and self.end > start


@dataclass(frozen=True)
class Prices:
    """The rows of a prices file, narrowest first, all in one currency."""

    listed: Sequence[ListPrice] = ()
    commitments: Sequence[Commitment] = ()
    currency: str = ""
    warnings: Sequence[str] = ()


def read_prices(path: Path | str, gpus_per_node: int | None = None, day_first: bool | None = None) -> Prices:
    """`gpus_per_node` is for prices of a node whose row does not give its size."""
    listed: dict[tuple[str, ...], ListPrice] = {}
    commitments, currency = [], ""
    warnings: list[str] = []
    table = read_table(path, _COLUMNS, limit=MIB, reading=Reading(day_first, warn=warnings.append))
    for number, row in enumerate(table):
        if number == MAX_ROWS:
            raise row.error(f"there are more than {MAX_ROWS:,} prices. List those of this cluster alone.")
        scope = Scope(_named(row, "pool").lower(), _named(row, "sku"))
        price, currency = _price(row, currency, gpus_per_node)
        found = ListPrice(row.text("name") or f"line {row.line}", scope, _named(row, "region"), price)
        if row.text("end") or row.text("term"):
            commitments.append(_commitment(row, found, warnings.append))
        elif row.text("start") or row.text("gpus"):
            raise row.error("a row with gpus or a start is a commitment, and needs a term or an end.")
        elif listed.setdefault((scope.pool, values.key(scope.sku), values.key(found.region)), found).price != price:
            raise row.error("an earlier row gives this pool and SKU another price. Keep one, or name their pools.")
    table.warn_of_unused()
    for commitment in (each for each, times in Counter(commitments).items() if times > 1):
        warnings.append(f"{table.name}: {commitment.name} is listed more than once, and each of its rows counts.")
    starts = {(values.key(each.scope.sku), each.start) for each in commitments}
    commitments = [_with_last_day(each, starts) for each in commitments]
    if doubted := next((row for row in table if row.text("gpus per node") and _names_no_unit(row)), None):
        warnings.append(
            f"{doubted.where}: the price has no unit, so it is for one GPU although the row gives a node's size. "
            'If it is for the node, name the column "price (per node-hour)".'
        )
    return Prices(
        sorted(listed.values(), key=lambda each: (each.scope.breadth, not each.region)),
        sorted(commitments, key=lambda each: (each.scope.breadth, each.price)),
        currency,
        warnings,
    )


def _price(row: Row, currency: str, gpus_per_node: int | None) -> tuple[float, str]:
    """The row's price of a GPU-hour, and the currency that it shares with the rows before it."""

    def parse(text: str) -> tuple[money.Quote, str]:
        whole = (
            f"{text} ({row.text('currency').upper()}) (per {row.text('unit')})"
            if row.text("currency") or row.text("unit")
            else text
        )
        quote = money.quote(whole, row.mark(money.figure(text)), row.heading("price") or "")
        return quote, money.common_currency([currency, quote.currency])

    quote, shared = row.parse("price", parse)
    size = row.whole("gpus per node") if row.text("gpus per node") else gpus_per_node
    if quote.per_node and not size:
        raise row.error("the price is for a node. Give its size with --gpus-per-node, or in a column 'gpus per node'.")
    if quote.per_node and row.text("gpus") and "gpu" not in values.key(row.heading("gpus")):
        raise row.error(f"{row.heading('gpus')} could count nodes or GPUs. Name the column gpus, and count GPUs.")
    return float(quote.per_gpu_hour(size)), shared


def _names_no_unit(row: Row) -> bool:
    return not money.names_hardware(f"{row.heading('price')} {row.text('price')} {row.text('unit')}")


def _named(row: Row, column: str) -> str:
    return "" if row.text(column).casefold() in ("*", "-", "any", "all") else row.text(column)


def _commitment(row: Row, found: ListPrice, warn: Callable[[str], None]) -> Commitment:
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
    elif start and months and abs(end - (start + relativedelta(months=months))) > timedelta(days=1):
        warn(f"{row.where}: the term of {months} months does not lead from the start to the end. The end is used.")
    if start and start >= end:
        raise row.error("the commitment ends before it starts.")
    began = millis(start) if start else None
    return Commitment(found.name, found.scope, found.region, found.price, row.whole("gpus"), began, millis(end), months)


def _with_last_day(commitment: Commitment, starts: Collection[tuple[str, int | None]]) -> Commitment:
    """Contracts often name their last day. That shows where the next day completes whole months, or starts another."""
    following = commitment.end + DAY
    length = relativedelta(moment(following), moment(commitment.start or 0))
    is_whole = commitment.start and length == relativedelta(years=length.years, months=length.months)
    is_followed = (values.key(commitment.scope.sku), following) in starts
    return replace(commitment, end=following) if is_whole or is_followed else commitment
