"""The cluster as the planner sees it: compact, frozen records, with nothing that a heartbeat changes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Final, NamedTuple

from bulkhead.api import names
from bulkhead.api.base import MAX_GPUS
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.admission import AdmissionConfig
from bulkhead.planner.node_fields import ManagedNodeFields
from bulkhead.scheduling.model import AffinityTerm, Amounts, Constraints, NamespaceLabels, PodInfo
from bulkhead.scheduling.selectors import Labels, Requirement, Taint, Toleration
from bulkhead.scheduling.volumes import Storage

UNBOUND = ""
"""The node of a pod that has none yet."""

LONGEST_GRACE: Final = 10 * 365 * 86_400
"""Any longer grace period is read as this. The API server's own arithmetic overflows on the longest ones."""

UNMEASURED: Final[Mapping[str, int]] = dict.fromkeys(("cpu", "memory", "ephemeral-storage", "pods"), 1 << 62)
"""What a node is taken to have of a resource that every kubelet reports, if a hand-written Node leaves it out."""

_UNCONSTRAINED = Constraints()


@dataclass(frozen=True, slots=True)
class Node:
    """A Node object."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    """All but Bulkhead's own, which are in `managed`."""
    capacity: Mapping[str, int] = field(default_factory=dict)
    """Extended resources alone, as in `allocatable`."""
    allocatable: Mapping[str, int] = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False
    managed: ManagedNodeFields = field(default_factory=ManagedNodeFields)
    other_taints: tuple[Mapping[str, str], ...] = ()
    """As they were read, because a write replaces the whole list."""
    uid: str = ""
    machine: Mapping[str, int] = field(default_factory=lambda: UNMEASURED)
    """The allocatable CPU (in thousandths), memory and other resources that are not extended."""
    leaving: bool = False
    """It is being deleted, or an autoscaler has tainted it for removal."""
    resource_version: str = field(default="", compare=False)

    @property
    def foreign_taints(self) -> tuple[Taint, ...]:
        """Other controllers' taints that forbid scheduling."""
        if not self.other_taints:
            return ()
        hard = (each for each in self.other_taints if each["effect"] != "PreferNoSchedule")
        return tuple([Taint(each["key"], each.get("value", ""), each["effect"]) for each in hard])

    def size(self, resource: str) -> int:
        """The GPUs that the node has when all is well."""
        return min(MAX_GPUS, max(self.capacity.get(resource, 0), self.allocatable.get(resource, 0)))

    def usable(self, resource: str) -> int:
        """The GPUs on which a pod could be placed now, were the node empty."""
        if not self.ready or self.cordoned or self.leaving:
            return 0
        return min(MAX_GPUS, self.allocatable.get(resource, 0))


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
    gated: bool = False
    """It has scheduling gates."""
    priority: int = 0
    preempts: bool = True
    labels: Labels = ()
    machine: Amounts = ()
    """Its requests of CPU (in thousandths), memory and other resources that are not extended."""
    constraints: Constraints = _UNCONSTRAINED
    """Without its selection of a pool and a loan, which are in `pool` and `loan`."""
    gang: str = ""
    """Names the job whose other pods stop when this one does. Empty for a pod that stands alone."""
    resource_version: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def gpus(self, resource: str) -> int:
        return self.requests.get(resource, 0)

    @property
    def yields(self) -> bool:
        """Whether it asks to give way to serving. In a serving namespace, such a pod is not serving."""
        return self.priority < 0 or self.priority_class in names.YIELDING_CLASSES

    @property
    def info(self) -> PodInfo:
        """The pod as the scheduler sees it."""
        constraints = self.constraints
        if self.pool is not None or self.loan is not None:
            ours = ((names.POOL, self.pool), (names.LOAN, self.loan))
            selector = tuple(Requirement(key, "In", (value,)) for key, value in ours if value is not None)
            constraints = constraints._replace(node_affinity=(*constraints.node_affinity, (selector,)))
        requests = tuple(sorted((*self.machine, *self.requests.items())))
        terminating = self.deletion_timestamp is not None
        return PodInfo(
            self.namespace,
            requests,
            self.labels,
            self.tolerations,
            self.priority,
            self.preempts,
            constraints,
            terminating,
        )


class PodKind(NamedTuple):
    """What a pod has in common with its fellow replicas: its scheduling needs, and the part that it plays."""

    info: PodInfo
    workload: str
    yields: bool
    borrows: bool


class PodList(tuple[Pod, ...]):
    """The pods of one node. The cache keeps a list until a pod changes, so these summaries outlive a reconcile."""

    @cached_property
    def kinds(self) -> tuple[PodKind, ...]:
        """Nodes that run the same mix of pods share one tuple, so its identity works as a cache key."""
        kinds = (PodKind(pod.info, pod.workload if pod.requests else "", pod.yields, bool(pod.loan)) for pod in self)
        return _shared_kinds(tuple(sorted(map(_shared_kind, kinds))))

    @cached_property
    def anti_affinity(self) -> tuple[AffinityTerm, ...]:
        return tuple({term for pod in self for term in pod.constraints.anti_affinity})


NO_PODS: Final = PodList()


@lru_cache(4096)
def _shared_kind(kind: PodKind) -> PodKind:
    return kind


@lru_cache(4096)
def _shared_kinds(kinds: tuple[PodKind, ...]) -> tuple[PodKind, ...]:
    return kinds


@dataclass(frozen=True, slots=True)
class QueueState:
    """The Active condition of a Kueue object, which is None until Kueue reports it."""

    active: bool | None
    message: str = ""
    stopped: bool = False
    """Whether the cause is its stopPolicy, or for a LocalQueue its ClusterQueue."""


@dataclass(frozen=True, slots=True)
class ObservedPolicies:
    """What the API server was seen to do. Policies never say that they are in force, so dry runs ask them."""

    admission: AdmissionConfig | None = None
    """The rules last seen in force."""
    problem: str = ""
    """Why newer rules were not seen in force."""
    approval_since: datetime | None = None
    """When the approval policy was created, if it was just seen to refuse a forged borrow."""
    admitted: frozenset[str] = frozenset()
    """The loans under which a dry-run pod got in."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Everything that one plan is made from."""

    nodes: Mapping[str, Node] = field(default_factory=dict)
    pods: Mapping[str, PodList] = field(default_factory=dict)
    """By node, with those that wait under UNBOUND."""
    reservations: tuple[InferenceReservation, ...] = ()
    burst_pools: tuple[BurstPool, ...] = ()
    borrows: tuple[BreakGlassBorrow, ...] = ()
    invalid: Mapping[str, str] = field(default_factory=dict)
    """By UID, why a resource could be read only in part."""
    namespaces: Collection[str] = frozenset()
    """Those that exist and are not being deleted."""
    namespace_labels: NamespaceLabels = field(default_factory=dict)
    storage: Storage | None = field(default_factory=Storage)
    """None if the reader may not list claims, volumes and storage classes."""
    refused_nodes: Mapping[str, str] = field(default_factory=dict)
    """By node, the API server's refusal to change its pool labels."""
    daemon_sets: Mapping[tuple[str, str], tuple[Toleration, ...]] = field(default_factory=dict)
    """By namespace and name, the tolerations of the next pod."""
    counted: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)
    """By namespace and name, the limits that our quotas enforce now. These lag behind their specs."""
    exempt: frozenset[str] = frozenset((*names.DEFAULT_EXEMPT, names.DEFAULT_NAMESPACE))
    mutation: str | None = None
    """The API version of MutatingAdmissionPolicy, where it is served."""
    kueue: str | None = None
    """The API version of Kueue, where it is installed."""
    queue_states: Mapping[tuple[str, str, str], QueueState] | None = None
    """By kind, namespace and name, our objects in Kueue. Only the operator reads them."""
    observed: ObservedPolicies = field(default_factory=ObservedPolicies)
