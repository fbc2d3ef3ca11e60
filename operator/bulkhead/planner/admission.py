"""What admission must know, as plain values. `render` writes them into policies as literals."""

from dataclasses import dataclass
from datetime import datetime
from typing import Final

KNOWN_GPUS: Final = (
    "nvidia.com/gpu",
    "nvidia.com/mig-",
    "amd.com/gpu",
    "gpu.intel.com/",
    "habana.ai/gaudi",
    "google.com/tpu",
    "aws.amazon.com/neuron",
)
"""Prefixes of the resources that make a pod a GPU pod, besides any that a pool names."""


@dataclass(frozen=True, slots=True)
class PoolRules:
    name: str
    reserved: bool
    enforced: bool
    resource: str
    namespaces: tuple[str, ...]
    overflow: str | None = None
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    owner: str | None = None


@dataclass(frozen=True, slots=True)
class Loan:
    """A loan whose door is open."""

    id: str
    namespace: str
    borrow: str
    reservation: str
    resource: str
    nodes: tuple[str, ...]
    gpus: int
    ends_at: datetime
    longest_run: int
    longest_grace: int


@dataclass(frozen=True, slots=True)
class AdmissionConfig:
    """The rules for pods."""

    pools: tuple[PoolRules, ...] = ()
    loans: tuple[Loan, ...] = ()
    closed: frozenset[str] = frozenset()
    """Burst pools outside their term, which mutation passes over."""
    full: frozenset[str] = frozenset()
    """Reservations whose overflow is at its limit."""
    exempt: frozenset[str] = frozenset()
    mutation: str | None = None

    def lends(self, loan: str) -> bool:
        return any(each.id == loan for each in self.loans)


@dataclass(frozen=True, slots=True)
class ReservedNodes:
    """The rules that name nodes. They stand apart because they are large and change for other reasons."""

    reserved: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each enforced reservation with its nodes."""
