"""The cluster as the planner sees it: compact, frozen records, with nothing that a heartbeat changes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.admission import AdmissionConfig
from bulkhead.planner.node_fields import ManagedNodeFields, Taint

UNBOUND = ""
"""The node of a pod that has none yet."""


class Toleration(NamedTuple):
    key: str = ""
    exists: bool = False
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.exists or self.value == taint.value)
        )


def tolerated(taint: Taint, tolerations: Collection[Toleration]) -> bool:
    return any(each.tolerates(taint) for each in tolerations)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    """All but Bulkhead's own, which are in `marks`."""
    capacity: Mapping[str, int] = field(default_factory=dict)
    """Extended resources alone, as in `allocatable`."""
    allocatable: Mapping[str, int] = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False
    managed: ManagedNodeFields = field(default_factory=ManagedNodeFields)
    other_taints: tuple[Mapping[str, str], ...] = ()
    """As they were read, because a write replaces the whole list."""
    uid: str = ""
    resource_version: str = field(default="", compare=False)

    def size(self, resource: str) -> int:
        """The GPUs that the node has when all is well."""
        return max(self.capacity.get(resource, 0), self.allocatable.get(resource, 0))

    def usable(self, resource: str) -> int:
        """The GPUs on which a pod could be placed now, were the node empty."""
        return self.allocatable.get(resource, 0) if self.ready and not self.cordoned else 0


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod that has not ended."""

    namespace: str
    name: str
    uid: str
    created: datetime
    node: str = UNBOUND
    requests: Mapping[str, int] = field(default_factory=dict)
    """Extended resources alone, as the scheduler counts them."""
    claims: bool = False
    """It has resourceClaims, which may be GPUs."""
    priority_class: str = ""
    tolerations: tuple[Toleration, ...] = ()
    pool: str | None = None
    """The pool that its nodeSelector names."""
    loan: str | None = None
    """The loan that its nodeSelector names."""
    workload: str = ""
    daemon_set: str | None = None
    grace: int = 30
    deadline: int | None = None
    """activeDeadlineSeconds."""
    started: datetime | None = None
    deletion_timestamp: datetime | None = None
    """Set once it is terminating; `grace` is then what the deletion gave it."""
    unschedulable: bool = False
    nominated: str | None = None
    resource_version: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def gpus(self, resource: str) -> int:
        return self.requests.get(resource, 0)


@dataclass(frozen=True, slots=True)
class ObservedPolicies:
    """What the API server was seen to do. Policies never say that they are in force, so dry runs ask them."""

    admission: AdmissionConfig | None = None
    """The guards last seen in force."""
    problem: str = ""
    """Why newer ones were not."""
    approval_since: datetime | None = None
    """When the approval policy was created, if it was just seen to refuse a forged borrow."""
    admitted: frozenset[str] = frozenset()
    """The loans under which a dry-run pod got in."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    nodes: Mapping[str, Node] = field(default_factory=dict)
    pods: Mapping[str, tuple[Pod, ...]] = field(default_factory=dict)
    """By node, with those that wait under UNBOUND."""
    reservations: tuple[InferenceReservation, ...] = ()
    burst_pools: tuple[BurstPool, ...] = ()
    borrows: tuple[BreakGlassBorrow, ...] = ()
    invalid: Mapping[str, str] = field(default_factory=dict)
    """By UID, why a resource could be read only in part."""
    namespaces: Collection[str] = frozenset()
    """Those that exist and are not being deleted."""
    daemon_sets: Mapping[tuple[str, str], tuple[Toleration, ...]] = field(default_factory=dict)
    """By namespace and name, the tolerations of the next pod."""
    counted: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)
    """By namespace and name, the limits that our quotas enforce now. These lag behind their specs."""
    exempt: frozenset[str] = frozenset((*names.DEFAULT_EXEMPT, names.DEFAULT_NAMESPACE))
    mutation: str | None = None
    """The API version of MutatingAdmissionPolicy, where it is served."""
    kueue: str | None = None
    """The API version of Kueue, where it is installed."""
    observed: ObservedPolicies = field(default_factory=ObservedPolicies)
