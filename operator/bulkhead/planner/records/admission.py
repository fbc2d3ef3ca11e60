"""The inputs of the admission policies: each pool's namespaces, the reserved nodes' names and the open loans."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Final

from bulkhead.api import names

KNOWN_GPUS: Final = (
    "nvidia.com/gpu",
    "nvidia.com/mig-",
    "amd.com/gpu",
    "gpu.intel.com/",
    "habana.ai/gaudi",
    "google.com/tpu",
    "aws.amazon.com/neuron",
    names.DEVICE_RESOURCES,
)
"""Prefixes of the resources that make a pod a GPU pod, besides any that a pool names."""


@dataclass(frozen=True, slots=True)
class PoolRules:
    """What the admission policies know of one pool's spec."""

    name: str
    reserved: bool
    enforced: bool
    resource: str
    namespaces: tuple[str, ...]
    overflow: str | None = None
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    owner: str | None = None
    stays_for: int | None = None
    """`failover.replaceAfter`, in seconds."""
    packs_by: str | None = None
    fabric_label: str | None = None
    """Set for a reservation whose replicas stay within one value of this node label."""
    on_demand: bool = False
    """Only the operator gives its toleration to a team's pod."""
    borrows: bool = False
    """A reservation's `lending.toPools` names it, so its trough pods also accept the nodes that are lent to it."""
    other_resources: tuple[str, ...] = ()
    """The GPU resources that its nodes offer besides `resource`, and the one that its device class backs."""

    @property
    def takes_claims(self) -> bool:
        """Admission sees only a claim's name, so any claim is taken to be for the devices of a DRA pool."""
        return self.resource.startswith(names.DEVICE_RESOURCES)

    def differs_in(self, other: "PoolRules") -> set[str] | None:
        """The namespaces that only one of two versions of a pool's rules has. None if more than those differs."""
        if self == other:
            return set()
        return {*self.namespaces} ^ {*other.namespaces} if replace(self, namespaces=other.namespaces) == other else None


@dataclass(frozen=True, slots=True)
class Loan:
    """A loan under which new pods are admitted."""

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
    stops_at: datetime | None = None
    """When its pods' deadlines fall, if `extendableTo` makes that later than `ends_at`."""
    extensions: tuple[str, ...] = ()
    """The borrows that have extended it. Pods may name these as well as `borrow`."""
    room: int = 0
    """The GPUs of the largest pod with the label may-borrow that goes onto the loan now."""
    burst_pool: str | None = None
    """Set for a loan to a burst pool. No pod selects it: the operator lets the teams' waiting trough pods in."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.borrow, *self.extensions

    @property
    def last_call(self) -> datetime:
        """From then on, a pod that has a choice stays in its burst pool: on the loan it would be evicted at once."""
        return self.ends_at - timedelta(seconds=self.longest_grace + 5)


@dataclass(frozen=True, slots=True, order=True)
class ExclusiveRoom:
    """The replicas that a reservation holds domains for, of one LeaderWorkerSet with exclusive topology."""

    namespace: str
    name: str
    reservation: str
    replicas: int


@dataclass(frozen=True, slots=True)
class AdmissionConfig:
    """Everything that the admission policies for pods are rendered from."""

    pools: tuple[PoolRules, ...] = ()
    loans: tuple[Loan, ...] = ()
    closed: frozenset[str] = frozenset()
    """Burst pools outside their term, which mutation passes over."""
    full: frozenset[str] = frozenset()
    """Reservations whose overflow is at its limit."""
    at_limit: frozenset[tuple[str, str]] = frozenset()
    """A team that also has an on-demand pool, and a usual pool whose toleration only the operator may now give it."""
    nonpreempting: frozenset[str] = frozenset()
    """Reservations whose new pods must not preempt, because replicas with a lower priority still run there."""
    node_labels: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    """A pool, a node label, and the only values that the label can have on the pool's nodes."""
    outside_claims: tuple[tuple[str, str], ...] = ()
    """A reservation, and the namespace/name of a volume claim that only other GPU nodes than its own can reach."""
    gpu_nodes_only: bool = False
    """Every node that is open to any pod suits some pool, so serving's pods with no GPU have nowhere else to go."""
    outside_resources: frozenset[str] = frozenset()
    """The pools' other resources that nodes outside the pools offer too. A pod that asks for one is not pinned."""
    exclusive_rooms: tuple[ExclusiveRoom, ...] = ()
    exempt: frozenset[str] = frozenset()
    mutation: str | None = None
    karpenter: bool = False
    provisioned: frozenset[str] = frozenset()
    """The pools whose placeholders ask Cluster Autoscaler for nodes, so that their own pods must not."""

    @property
    def on_demand(self) -> list[str]:
        return [pool.name for pool in self.pools if pool.on_demand]

    @property
    def borrowing(self) -> list[str]:
        return [pool.name for pool in self.pools if pool.borrows]

    @property
    def namespace_loans(self) -> tuple[Loan, ...]:
        """The loans that a pod can name. A loan to a burst pool grants nothing to the namespace of its borrow."""
        return tuple(loan for loan in self.loans if not loan.burst_pool)

    @property
    def resources(self) -> set[str]:
        """The resources that make a pod a GPU pod, besides those of KNOWN_GPUS."""
        return {resource for pool in self.pools for resource in (pool.resource, *pool.other_resources)}

    def usable_by(self, namespace: str) -> set[str]:
        """A namespace's pools, and those that they overflow to."""
        mine = [pool for pool in self.pools if namespace in pool.namespaces]
        return {name for pool in mine for name in (pool.name, pool.overflow) if name}

    def lends(self, loan: str) -> bool:
        return any(known.id == loan for known in self.loans)


@dataclass(frozen=True, slots=True)
class ReservedNodes:
    """The nodes that admission protects by name. The list is long and changes often, so it has a policy of its own."""

    reserved: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each enforced reservation with its nodes."""
    unclaimed: tuple[str, ...] = ()
    """The GPU nodes that no enforced pool has. Burst nodes are known as the rest, since they come and go."""
