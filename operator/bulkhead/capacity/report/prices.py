"""The prices file: a table whose rows are list prices, or commitments if they have an end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from dateutil.relativedelta import relativedelta

from bulkhead.capacity.products import fits
from bulkhead.capacity.report.prometheus import DAY, millis, moment
from bulkhead.capacity.sizing import money
from bulkhead.capacity.sizing.steps import Exact, count
from bulkhead.capacity.tables.columns import GPU_MODEL, Column
from bulkhead.capacity.tables.table import Reading, Row, Warn, read_table
from bulkhead.files import values
from bulkhead.files.source import MIB

MAX_ROWS = 10_000
_UNITS = '"price (per node-hour)" or "price (per GPU-hour)"'
COLUMNS = (
    Column("price", ("price per gpu hour", "price per hour", "hourly price", "rate"), units=".*"),
    Column("sku", (GPU_MODEL.name, *GPU_MODEL.aliases), required=False, role=GPU_MODEL.name),
    Column("instance type", ("instance", "instance name", "machine type", "vm size"), required=False),
    Column("pool", required=False),
    Column("name", ("commitment", "contract"), required=False),
    Column("region", ("region code", "location"), required=False),
    Column("gpus", ("gpu count", "quantity"), required=False),
    Column("gpus per node", ("node size", "gpus per instance", "accelerator count"), required=False),
    Column("currency", ("currency code", "billing currency"), required=False),
    Column("unit", ("per", "price unit", "pricing unit", "unit of measure"), required=False),
    Column("start", ("starts", "start date"), required=False),
    Column("term", ("term months", "months"), required=False, units="months?|years?"),
    Column("end", ("ends", "end date", "expires", "expiry"), required=False),
    Column("status", ("state", "contract status"), required=False),
)
_BINDING = ("", "-", "active", "signed", "scheduled", "queued", "notyetactive", "expired", "ended", "retired")
_VOID = ("cancelled", "canceled", "void", "draft", "quote", "rejected", "failed", "paymentfailed")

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
    is_bare: bool = False
    """Nothing in its row says whether the price is for a GPU or a node."""

    def runs(self, start: int, end: int) -> bool:
        return (self.start or 0) < end and self.end > start


@dataclass(frozen=True)
class Prices:
    """The rows of a prices file, narrowest first, all in one currency."""

    listed: Sequence[ListPrice] = ()
    commitments: Sequence[Commitment] = ()
    currency: str = ""


def read_prices(path: Path | str, reading: Reading, warn: Warn, gpus_per_node: int | None = None) -> Prices:
    """`gpus_per_node` is for prices of a node whose row does not give its size."""
    listed: dict[tuple[object, ...], ListPrice] = {}
    commitments, currency, notes = list[Commitment](), "", dict[str, str]()
    unpriced: list[str] = []
    table = read_table(path, COLUMNS, reading, warn, limit=32 * MIB)
    for row in table:
        is_commitment, sku = bool(row.text("end") or row.text("term")), _named(row, "sku")
        if _is_void(row, is_commitment):
            warn(f"{row.where}: left out, since its status is {row.text('status')}.")
            continue
        # A cloud's catalogue lists instances, some with no GPU or no price, and counts the GPUs of each.
        is_catalogue = row.heading("instance type") or "accelerator" in values.key(row.heading("gpus per node"))
        counted = "gpus" if is_catalogue and not (is_commitment or row.heading("gpus per node")) else "gpus per node"
        size = row.number(counted) if row.text(counted) else None
        if is_catalogue and row.heading(counted) and not (is_commitment or (size and sku and row.text("price"))):
            unpriced += [row.where] * bool(size and sku)
            continue
        if not is_commitment and (row.text("start") or (row.text("gpus") and counted != "gpus")):
            raise row.error("a row with gpus or a start is a commitment, and needs a term or an end.")
        price, currency, is_bare = _price(row, currency, size, gpus_per_node, bool(is_catalogue))
        if is_bare and size:
            notes.setdefault("the whole instance" if is_catalogue else "one GPU", row.where)
        name = row.text("name") or row.text("instance type") or f"line {row.line}"
        found = ListPrice(name, Scope(_named(row, "pool").lower(), sku), _named(row, "region"), price)
        if is_commitment:
            commitments.append(replace(_commitment(row, found, warn), is_bare=is_bare))
        else:
            listed.setdefault((found.scope, found.region, price), found)
        if len(listed) + len(commitments) > MAX_ROWS:
            raise row.error(f"there are more than {MAX_ROWS:,} prices. Choose this cluster's with --where.")
    table.warn_of_unused()
    if unpriced:
        warn(f"left out {count(len(unpriced), 'instance')} with no price, the first at {unpriced[0]}.")
    for commitment in (commitment for commitment, times in Counter(commitments).items() if times > 1):
        warn(f"{table.name}: {commitment.name} is listed more than once, and each of its rows counts.")
    for what, where in notes.items():
        warn(f"{where}: a price with no unit is taken to be for {what}. To say which, name the column {_UNITS}.")
    commitments = [_with_last_day(commitment, commitments) for commitment in commitments]
    offers = sorted(listed.values(), key=lambda row: (row.scope.breadth, not row.region))
    return Prices(offers, sorted(commitments, key=lambda row: (row.scope.breadth, row.price)), currency)


def _is_void(row: Row, is_commitment: bool) -> bool:
    """Whether a row's status says that it is not paid. A catalogue may give its prices any other status."""
    text = row.text("status")
    if (status := values.key(text) or text) not in (*_BINDING, *_VOID) and is_commitment:
        raise row.error(f"is a commitment paid for while its status is {text}? Write active or cancelled.")
    return status in _VOID


def _price(row: Row, currency: str, size: Exact | None, usual: int | None, per_node: bool) -> tuple[float, str, bool]:
    """The price of a GPU-hour, the currency shared with earlier rows, and whether it names neither GPU nor node."""

    def parse(text: str) -> tuple[float, str, bool]:
        whole = f"{text} ({row.text('currency').upper()}) (per {row.text('unit')})".removesuffix(" () (per )")
        quote = money.quote(whole, row.mark(money.figure(text)), row.heading("price") or "")
        if (is_bare := quote.per_node is None) and row.text("instance type") and not size:
            raise row.error(f"the price could be the instance's or one GPU's. To say which, name the column {_UNITS}.")
        if is_bare and size:
            quote = replace(quote, per_node=per_node)
        if quote.per_node and row.text("gpus") and "gpu" not in values.key(row.heading("gpus")):
            raise row.error(f"{row.heading('gpus')} could count nodes or GPUs. Name the column gpus, and count GPUs.")
        return float(quote.per_gpu_hour(size or usual)), money.common_currency([currency, quote.currency]), is_bare

    return row.parse("price", parse)


def _named(row: Row, column: str) -> str:
    return "" if row.text(column).casefold() in ("*", "-", "any", "all") else row.text(column)


def _commitment(row: Row, found: ListPrice, warn: Warn) -> Commitment:
    in_years = "year" in (row.heading("term") or "").lower() and not row.text("term")[-1:].isalpha()
    months = row.parse("term", lambda text: money.months(text + "y" * in_years)) if row.text("term") else None
    start, end = (row.timestamp(column) if row.text(column) else None for column in ("start", "end"))
    if any(date and not 2000 <= date.year < 2200 for date in (start, end)):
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


def _with_last_day(commitment: Commitment, others: Sequence[Commitment]) -> Commitment:
    """Contracts often name their last day. That shows where the next day completes whole months, or starts another."""
    following = commitment.end + DAY
    length = relativedelta(moment(following), moment(commitment.start or 0))
    is_whole = commitment.start and length == relativedelta(years=length.years, months=length.months)
    is_followed = any(other.start == following and fits(other.scope.sku, commitment.scope.sku) for other in others)
    return replace(commitment, end=following) if is_whole or is_followed else commitment
