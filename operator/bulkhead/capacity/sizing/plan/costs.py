"""What a set of orders costs, and what the money is for.

A committed GPU-hour costs the mean of all commitments that run at the time, so nothing is cheaper for coming first.
Reservations take committed GPUs before burst work does. Training and data preparation share a cost by their GPU-hours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from bulkhead.capacity.sizing.mix.purchase import Market
from bulkhead.capacity.sizing.plan.buying import Order
from bulkhead.capacity.sizing.plan.timeline import Slice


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

    @property
    def committed_gpus(self) -> int:
        return self.stretch.existing_gpus + self.owned_gpus + self.reserved_gpus

    @property
    def cost(self) -> Fraction:
        return self.existing_cost + self.ordered_cost + self.on_demand_cost

    @property
    def burst_cost(self) -> Fraction:
        return self.cost - self.floor_cost - self.idle_cost

    @property
    def floor_on_demand_gpus(self) -> int:
        return max(self.stretch.floor - self.committed_gpus, 0)


def bill(stretch: Slice, orders: Sequence[Order], market: Market) -> Bill:
    running, hours = [each for each in orders if each.covers(stretch)], stretch.hours
    owned, reserved = (sum(o.gpus for o in running if o.layer.name == name) for name in ("owned", "reserved"))
    committed = stretch.existing_gpus + owned + reserved
    ordered = sum((each.gpus * each.layer.price for each in running), Fraction())
    price = (stretch.existing_hourly_cost + ordered) / (committed or 1)
    rented, held = stretch.rented(committed), min(stretch.floor, committed)
    return Bill(
        stretch,
        owned,
        reserved,
        existing_cost=hours * stretch.existing_hourly_cost,
        ordered_cost=hours * ordered,
        on_demand_cost=hours * rented * market.on_demand,
        floor_cost=hours * (held * price + (stretch.floor - held) * market.on_demand),
        idle_cost=hours * price * (committed - stretch.rented(0) + rented),
    )
