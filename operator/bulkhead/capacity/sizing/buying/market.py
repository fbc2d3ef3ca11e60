"""The ways to get GPUs of one model: owned or reserved for a term, or on demand."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from bulkhead.capacity.sizing.steps import Working, percent, show

HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Contract:
    """A way to commit to GPUs, with its price and term."""

    name: Literal["owned", "reserved"]
    price: Fraction
    """For a GPU-hour, used or not."""
    months: int
    upfront: Fraction = Fraction(0)
    """The share of the whole term's cost that is paid on its first day."""


@dataclass(frozen=True)
class Market:
    """The prices and terms on offer for one GPU model."""

    on_demand: Fraction
    reserved: Contract
    owned: Contract | None = None
    multiple_of: int = 1
    """Commitments come in multiples of this many GPUs."""

    @property
    def longer(self) -> Contract | None:
        """The contract with the longer term, where there are two."""
        return self.owned and max(self.owned, self.reserved, key=lambda contract: contract.months)

    @property
    def renewed(self) -> Contract:
        return self.owned if self.owned and self.longer is self.reserved else self.reserved

    @property
    def months(self) -> int:
        return (self.longer or self.reserved).months

    def explain(self, working: Working) -> None:
        for contract in filter(None, (self.owned, self.reserved)):
            name, prices = contract.name, f"{show(contract.price, 4)} / {show(self.on_demand, 4)}"
            busy = percent(contract.price / self.on_demand)
            working.step(f"Crossover, {name}", f"{prices}: a GPU busier than this is cheaper {name}", busy)
            if contract.price >= self.on_demand:
                working.warn(f"the {name} price is not below the on-demand price, so it never pays. Check the two.")
        if self.on_demand > 5 * self.reserved.price:
            working.warn("on demand costs over five times the reserved price. If it is a node's, add per node-hour.")
