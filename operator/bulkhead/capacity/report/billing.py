"""Prices the pools' GPU-hours.

A commitment prices as many GPU-hours as it covers while it runs. The rest take the list price that names them most
closely. What comes out is one blended price for each pool and product, so that no team is cheaper for coming first.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.meter import Interval
from bulkhead.capacity.report.period import date
from bulkhead.capacity.report.prices import Capacity, Commitment, ListPrice, Prices, Scope
from bulkhead.capacity.report.products import matching
from bulkhead.capacity.report.prometheus import HOUR
from bulkhead.errors import BulkheadError
from bulkhead.files import values

R = TypeVar("R", bound=ListPrice)
Warn = Callable[[str], None]
_MOST_NAMED = 8


@dataclass(frozen=True)
class Rates:
    """What a GPU-hour cost in each pool, and what commitments cost outside the pools."""

    per_gpu_hour: dict[Capacity, float]
    """What has no price is absent."""
    unused_gpu_hours: list[tuple[Commitment, float]]
    """Paid for, but in no pool."""
    uncounted_gpu_hours: list[tuple[Commitment, float]]
    """Paid for during gaps in the record."""
    guessed: list[Capacity]
    """These went beyond their commitments and have no list price, so a commitment's price stood in."""


def applicable(prices: Prices, intervals: Sequence[Interval], region: str | None, warn: Warn) -> Prices:
    """The rows of one region, with short SKUs spelled as the nodes spell them. Rows that price nothing are named."""
    start, end = intervals[0].start, intervals[-1].end
    capacities = {capacity for each in intervals for capacity in _capacity_hours(each)}
    if region:
        prices = _in_region(prices, region)
    listed = [_spelled_out(each, capacities, prices.listed, warn) for each in prices.listed]
    commitments = [
        _spelled_out(each, capacities, (), warn) if each.runs(start, end) else each for each in prices.commitments
    ]
    rows: list[ListPrice] = [*listed, *(each for each in commitments if each.runs(start, end))]
    for pool, product in sorted(capacities):
        if len(regions := _regions([each for each in rows if each.scope.covers((pool, product))])) > 1:
            raise BulkheadError(
                f"the prices for {product or 'GPUs'} in {pool} are for several regions. "
                f"Choose this cluster's with --region: {_listed(regions)}."
            )
    if idle := [each for each in rows if not any(map(each.scope.covers, capacities))]:
        warn(
            f"these prices match no GPU in the pools: {_listed([f'{each.name} ({each.scope})' for each in idle])}. "
            f"The pools hold {_listed([f'{product or None} in {pool}' for pool, product in sorted(capacities)])}."
        )
    if len(regions := _regions(rows)) > 1:
        warn(f"prices of several regions are counted: {_listed(regions)}. To count one alone, pass --region.")
    if ended := [f"{each.name} ({date(each.end)[:10]})" for each in commitments if each.end <= start]:
        warn(f"these commitments ended before the period, so they price nothing: {_listed(ended)}.")
    return replace(prices, listed=listed, commitments=commitments)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)


def _regions(rows: Sequence[ListPrice]) -> list[str]:
    return sorted({values.key(each.region): each.region for each in rows if each.region}.values())


def _in_region(prices: Prices, region: str) -> Prices:
    wanted, known = ("", values.key(region)), _regions([*prices.listed, *prices.commitments])
    if known and wanted[1] not in map(values.key, known):
        raise BulkheadError(
            f"no price is for the region {values.quoted(region)}. Give --region one of {_listed(known)}."
        )
    return replace(
        prices,
        listed=[each for each in prices.listed if values.key(each.region) in wanted],
        commitments=[each for each in prices.commitments if values.key(each.region) in wanted],
    )


def _spelled_out(row: R, capacities: Collection[Capacity], others: Sequence[ListPrice], warn: Warn) -> R:
    """The row with the one product that its SKU is short for, leaving aside products that `others` name in full."""
    if not row.scope.sku or any(Scope("", row.scope.sku).covers(each) for each in capacities):
        return row
    named = {values.key(each.scope.sku) for each in others if each.scope.pool == row.scope.pool}
    products = {
        each[1] for each in filter(Scope(row.scope.pool).covers, capacities) if values.key(each[1]) not in named
    }
    match matching(row.scope.sku, products):
        case []:
            return row
        case [product]:
            warn(f"the SKU {values.quoted(row.scope.sku)} of {row.name} is taken to mean {product}.")
            return replace(row, scope=Scope(row.scope.pool, product))
        case several:
            raise BulkheadError(
                f"the SKU {values.quoted(row.scope.sku)} of {row.name} in the prices could be any of "
                f"{_listed(several)}. Give each its own row."
            )


def blend(prices: Prices, intervals: Sequence[Interval]) -> Rates:
    hours: dict[Capacity, float] = defaultdict(float)
    cost: dict[Capacity, float] = defaultdict(float)
    unused, uncounted = ([0.0] * len(prices.commitments) for _ in range(2))
    unpriced, guessed = set(), set()
    list_prices = cache(lambda capacity: _first_price(prices.listed, capacity))
    for interval in intervals:
        remaining, length = _capacity_hours(interval), interval.end - interval.start
        for capacity, gpu_hours in remaining.items():
            hours[capacity] += gpu_hours
        running = [each for each in enumerate(prices.commitments) if each[1].runs(interval.start, interval.end)]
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
        for capacity, gpu_hours in ((each, left) for each, left in remaining.items() if left > 1e-6):
            if (price := list_prices(capacity)) is None:
                guessed.add(capacity)
                if (price := _first_price([each for _, each in running], capacity)) is None:
                    unpriced.add(capacity)
            cost[capacity] += gpu_hours * (price or 0)
    return Rates(
        {capacity: cost[capacity] / total for capacity, total in hours.items() if total and capacity not in unpriced},
        list(zip(prices.commitments, unused, strict=True)),
        list(zip(prices.commitments, uncounted, strict=True)),
        sorted(guessed - unpriced),
    )


def _first_price(rows: Sequence[ListPrice], capacity: Capacity) -> float | None:
    return next((each.price for each in rows if each.scope.covers(capacity)), None)


def _capacity_hours(interval: Interval) -> dict[Capacity, float]:
    hours: dict[Capacity, float] = defaultdict(float)
    for key, gpu_hours in interval.gpu_hours.items():
        if isinstance(key, InPool):
            hours[key.pool, key.product] += gpu_hours
    return hours
