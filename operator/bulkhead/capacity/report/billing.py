"""Prices the pools' GPU-hours.

A commitment prices as many GPU-hours as it covers while it runs. The rest take the list price that names them most
closely. What comes out is one blended price for each pool and product, so that no team is cheaper for coming first.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from bulkhead.capacity.products import only_match
from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.meter import Interval
from bulkhead.capacity.report.period import date
from bulkhead.capacity.report.prices import Capacity, Commitment, ListPrice, Prices, Scope
from bulkhead.capacity.report.prometheus import HOUR
from bulkhead.capacity.sizing.steps import listed, show
from bulkhead.capacity.tables.table import Warn
from bulkhead.errors import BulkheadError
from bulkhead.files import values

R = TypeVar("R", bound=ListPrice)


@dataclass(frozen=True)
class Rates:
    """What a GPU-hour cost in each pool, and what commitments cost outside the pools."""

    per_gpu_hour: dict[Capacity, float]
    """A pool and product with no price has no entry."""
    unused_gpu_hours: list[tuple[Commitment, float]]
    """Paid for, but in no pool."""
    uncounted_gpu_hours: list[tuple[Commitment, float]]
    """Paid for during gaps in the record."""
    guessed: list[Capacity]
    """Pools and products whose hours beyond a commitment took its price, for want of a list price."""


def applicable(prices: Prices, intervals: Sequence[Interval], region: str | None, warn: Warn) -> Prices:
    """The rows of one region, with short SKUs spelled as the nodes spell them. Rows that price nothing are named."""
    start, end = intervals[0].start, intervals[-1].end
    capacities = {capacity for interval in intervals for capacity in _capacity_hours(interval)}
    if region:
        prices = _in_region(prices, region)
    in_full = {(row.scope.pool, values.key(row.scope.sku)) for row in prices.listed}
    offers = [_spelled_out(row, capacities, in_full, warn) for row in prices.listed]
    commitments = [
        _spelled_out(row, capacities, (), warn) if row.runs(start, end) else row for row in prices.commitments
    ]
    rows: list[ListPrice] = [*offers, *(row for row in commitments if row.runs(start, end))]
    for pool, product in sorted(capacities):
        what = f"the prices for {product or 'GPUs'} in {pool}"
        if len(regions := _regions([row for row in rows if row.scope.covers((pool, product))])) > 1:
            raise BulkheadError(f"{what} are for several regions. Choose one with --region: {listed(regions)}.")
        own = [row for row in offers if row.scope.covers((pool, product))]
        closest = [row for row in own if (row.scope.breadth, row.region) == (own[0].scope.breadth, own[0].region)]
        if len({round(row.price, 4) for row in closest}) > 1:
            differing = listed(f"{show(row.price, 4)} in {row.name}" for row in closest)
            raise BulkheadError(f"{what} differ: {differing}. Choose one with --where, or name their pools.")
    if idle := [row for row in rows if not any(map(row.scope.covers, capacities))]:
        warn(
            f"these prices match no GPU in the pools: {listed([f'{row.name} ({row.scope})' for row in idle])}. "
            f"The pools hold {listed([f'{product or None} in {pool}' for pool, product in sorted(capacities)])}."
        )
    if len(regions := _regions(rows)) > 1:
        warn(f"prices of several regions are counted: {listed(regions)}. To count one alone, pass --region.")
    if ended := [f"{row.name} ({date(row.end)[:10]})" for row in commitments if row.end <= start]:
        warn(f"these commitments ended before the period, so they price nothing: {listed(ended)}.")
    return replace(prices, listed=offers, commitments=commitments)


def _regions(rows: Sequence[ListPrice]) -> list[str]:
    return sorted({values.key(row.region): row.region for row in rows if row.region}.values())


def _in_region(prices: Prices, region: str) -> Prices:
    wanted, known = ("", values.key(region)), _regions([*prices.listed, *prices.commitments])
    if known and wanted[1] not in map(values.key, known):
        raise BulkheadError(
            f"no price is for the region {values.quoted(region)}. Give --region one of {listed(known)}."
        )
    return replace(
        prices,
        listed=[row for row in prices.listed if values.key(row.region) in wanted],
        commitments=[row for row in prices.commitments if values.key(row.region) in wanted],
    )


def _spelled_out(row: R, capacities: Collection[Capacity], in_full: Collection[tuple[str, str]], warn: Warn) -> R:
    """The row with the product that its SKU is short for. Products that another row names in full are passed over."""
    pool, sku = row.scope.pool, row.scope.sku
    if not sku or any(map(Scope("", sku).covers, capacities)):
        return row
    products = {product for _, product in filter(Scope(pool).covers, capacities)}
    if not (meant := only_match(sku, (product for product in products if (pool, values.key(product)) not in in_full))):
        return row
    warn(f"the SKU {values.quoted(sku)} in the prices is taken to mean {meant}.")
    return replace(row, scope=Scope(pool, meant))


def blend(prices: Prices, intervals: Sequence[Interval]) -> Rates:
    hours: dict[Capacity, float] = defaultdict(float)
    cost: dict[Capacity, float] = defaultdict(float)
    unused, uncounted = ([0.0] * len(prices.commitments) for _ in range(2))
    unpriced, guessed = set(), set()
    list_rows = cache(lambda capacity: _first(prices.listed, capacity))
    by_sku = [row for row in prices.commitments if row.scope.sku and row.runs(intervals[0].start, intervals[-1].end)]
    for interval in intervals:
        remaining, length = _capacity_hours(interval), interval.end - interval.start
        for capacity, gpu_hours in remaining.items():
            hours[capacity] += gpu_hours
        running = [pair for pair in enumerate(prices.commitments) if pair[1].runs(interval.start, interval.end)]
        for number, commitment in running:
            covered = list(filter(commitment.scope.covers, remaining))
            share = (min(commitment.end, interval.end) - max(commitment.start or 0, interval.start)) / length
            allowance = commitment.gpus * interval.hours * share
            wanted = sum(remaining[capacity] for capacity in covered)
            taken = min(allowance, wanted * share)
            unused[number] += allowance - taken
            uncounted[number] += commitment.gpus * max(length / HOUR - interval.hours, 0) * share
            for capacity in covered if taken else ():
                part = remaining[capacity] * taken / wanted
                remaining[capacity] -= part
                cost[capacity] += part * commitment.price
        for capacity, gpu_hours in ((capacity, left) for capacity, left in remaining.items() if left > 1e-6):
            row, contract = list_rows(capacity), _first(by_sku, capacity)
            if row and contract and row.scope == Scope() and row.price < contract.price:
                row = contract  # A row for any GPU that undercuts the contract was meant for lesser models.
            row = row or _first([commitment for _, commitment in running], capacity)
            if not row:
                unpriced.add(capacity)
            elif isinstance(row, Commitment):
                guessed.add(capacity)
            cost[capacity] += gpu_hours * (row.price if row else 0)
    return Rates(
        {capacity: cost[capacity] / total for capacity, total in hours.items() if total and capacity not in unpriced},
        list(zip(prices.commitments, unused, strict=True)),
        list(zip(prices.commitments, uncounted, strict=True)),
        sorted(guessed - unpriced),
    )


def _first(rows: Sequence[ListPrice], capacity: Capacity) -> ListPrice | None:
    return next((row for row in rows if row.scope.covers(capacity)), None)


def _capacity_hours(interval: Interval) -> dict[Capacity, float]:
    hours: dict[Capacity, float] = defaultdict(float)
    for key, gpu_hours in interval.gpu_hours.items():
        if isinstance(key, InPool):
            hours[key.pool, key.product] += gpu_hours
    return hours
