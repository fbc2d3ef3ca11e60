"""What a set of orders costs, and what the money is for.

A committed GPU-hour costs the mean of all commitments that run at the time, so nothing is cheaper for coming first.
Reservations take committed GPUs before burst work does.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from bulkhead.capacity.sizing.buying.demand import Slice
from bulkhead.capacity.sizing.buying.market import HOURS_A_MONTH, Contract, Market
from bulkhead.capacity.sizing.steps import count, total


@dataclass(frozen=True)
class Order:
    """GPUs that are committed to from `start`, in months."""

    contract: Contract
    start: Fraction
    gpus: int = 0

    @cached_property
    def end(self) -> Fraction:
        return self.start + self.contract.months

    @property
    def obligation(self) -> Fraction:
        """What the whole term costs, whatever demand does."""
        return self.gpus * self.contract.price * self.contract.months * HOURS_A_MONTH

    def describe(self, noun: str) -> str:
        verb = "own" if self.contract.name == "owned" else "reserve"
        return f"{verb} {self.gpus:,} {noun} for {count(self.contract.months, 'month')}"


def running(orders: Iterable[Order], stretch: Slice) -> list[Order]:
    return [order for order in orders if order.start <= stretch.start < order.end]


@dataclass(frozen=True)
class Bill:
    """One slice of one GPU model's timeline under some orders. Costs are for the whole slice."""

    stretch: Slice
    owned_gpus: int
    reserved_gpus: int
    existing_cost: Fraction
    ordered_cost: Fraction
    on_demand_cost: Fraction
    floor_cost: Fraction
    idle_cost: Fraction
    """Of committed GPUs that nothing holds."""
    prepaid: Fraction
    """What is paid up front at the slice's start, less the part of its cost that was paid up front."""

    @property
    def committed_gpus(self) -> int:
        return self.stretch.existing_gpus + self.owned_gpus + self.reserved_gpus

    @property
    def cost(self) -> Fraction:
        return self.existing_cost + self.ordered_cost + self.on_demand_cost

    @property
    def floor_on_demand_gpus(self) -> int:
        return max(self.stretch.floor - self.committed_gpus, 0)


def _bill(stretch: Slice, orders: Sequence[Order], market: Market) -> Bill:
    hours = stretch.hours
    owned, reserved = (sum(o.gpus for o in orders if o.contract.name == name) for name in ("owned", "reserved"))
    committed = stretch.existing_gpus + owned + reserved
    ordered = total(order.gpus * order.contract.price for order in orders)
    price = (stretch.existing_hourly_cost + ordered) / (committed or 1)
    rented, held = stretch.rented(committed), min(stretch.floor, committed)
    paid = total(order.contract.upfront * order.obligation for order in orders if order.start == stretch.start)
    return Bill(
        stretch,
        owned,
        reserved,
        existing_cost=hours * stretch.existing_hourly_cost,
        ordered_cost=hours * ordered,
        on_demand_cost=hours * rented * market.on_demand,
        floor_cost=hours * (held * price + (stretch.floor - held) * market.on_demand),
        idle_cost=hours * price * (committed - stretch.rented(0) + rented),
        prepaid=paid - hours * total(order.contract.upfront * order.gpus * order.contract.price for order in orders),
    )


class Purchases:
    """The orders for one GPU model, and its bills in order of time. A term counts up to the timeline's end."""

    def __init__(self, orders: Sequence[Order], market: Market, timeline: Sequence[Slice]) -> None:
        self.orders = sorted((order for order in orders if order.gpus), key=lambda order: order.start)
        self.today = [order for order in self.orders if not order.start]
        self.bills = [_bill(stretch, running(self.orders, stretch), market) for stretch in timeline]
        self.cost = total(bill.cost for bill in self.bills)
