"""The cluster as the planner sees it: compact, frozen records, with nothing that a heartbeat changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Final, NamedTuple

from bulkhead.api import names
from bulkhead.api.base import MAX_GPUS
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.planner.records.controllers import Autoscaler, Controller, Owner
from bulkhead.planner.records.devices import Devices
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.pods import PodList, Rejection
from bulkhead.scheduling.model import Amounts, NamespaceLabels
from bulkhead.scheduling.selectors import HOSTNAME, Taint, Toleration
from bulkhead.scheduling.volumes import Storage

AnyPool = InferenceReservation | BurstPool

UNMEASURED: Final[Mapping[str, int]] = dict.fromkeys(("cpu", "memory", "ephemeral-storage", "pods"), 1 << 62)
"""What a node is taken to have of a resource that every kubelet reports, if a hand-written Node leaves it out."""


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
    """Other controllers' taints as they were read, because a write replaces the whole list."""
    uid: str = ""
    machine: Mapping[str, int] = field(default_factory=lambda: UNMEASURED)
    """The allocatable CPU (in thousandths), memory and other resources that are not extended."""
    leaving: bool = False
    """It is being deleted, or an autoscaler has tainted it for removal."""
    created: datetime | None = None
    unreleased: Amounts = ()
    """The DRA devices that are still allocated to claims which no pod uses, as after a pod has ended."""
    rejects_pods: bool = field(init=False, compare=False, repr=False)
    """Bulkhead has closed it, because its kubelet keeps rejecting serving pods."""
    resource_version: str = field(default="", compare=False)
    fingerprint: int = field(init=False, compare=False, repr=False)
    """Equal for nodes that differ only in their name, hostname, age and managed fields."""

    def __post_init__(self) -> None:
        labels = [label for label in self.labels.items() if label[0] != HOSTNAME]
        amounts = (frozenset(amounts.items()) for amounts in (self.capacity, self.allocatable, self.machine))
        closed = any(taint.key == names.REJECTS_PODS and taint.effect == "NoSchedule" for taint in self.managed.taints)
        object.__setattr__(self, "rejects_pods", closed)
        health = (self.ready, self.cordoned, self.leaving, closed, self.unreleased, self.foreign_taints)
        object.__setattr__(self, "fingerprint", hash((frozenset(labels), *amounts, health)))

    @property
    def foreign_taints(self) -> tuple[Taint, ...]:
        """Other controllers' taints that forbid scheduling."""
        if not self.other_taints:
            return ()
        hard = (taint for taint in self.other_taints if taint["effect"] != "PreferNoSchedule")
        return tuple([Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in hard])

    def size(self, resource: str) -> int:
        """The GPUs that the node has when all is well."""
        return min(MAX_GPUS, max(self.capacity.get(resource, 0), self.allocatable.get(resource, 0)))

    def usable(self, resource: str) -> int:
        """The GPUs on which a pod could be placed now, were the node empty."""
        if not self.ready or self.cordoned or self.leaving or self.rejects_pods:
            return 0
        return min(MAX_GPUS, self.allocatable.get(resource, 0))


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
    since: datetime | None = None
    """When the pools' rules were first seen as they are now. An older pod may have been admitted under others."""


class QuotaUsage(NamedTuple):
    """A ResourceQuota's `status.used`, and the priority classes in its scope."""

    used: tuple[tuple[str, int], ...]
    only: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()

    def covers(self, priority_class: str) -> bool:
        return priority_class in self.only if self.only else priority_class not in self.excludes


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
    """The namespaces that exist and are not being deleted."""
    namespace_labels: NamespaceLabels = field(default_factory=dict)
    storage: Storage | None = field(default_factory=Storage)
    """None if the reader may not list claims, volumes and storage classes."""
    devices: Devices = field(default_factory=Devices)
    """The operator reads them only while some pool names a device class."""
    controllers: Sequence[Controller] = ()
    supporting_controllers: Sequence[Controller] = ()
    """The controllers whose pods ask for no GPU, such as a router's. `controllers` has the others."""
    autoscalers: Sequence[Autoscaler] = ()
    owners: Sequence[Owner] = ()
    """The controllers that something owns, and the objects of other kinds that lead to an autoscaler's target."""
    yielding_classes: Collection[str] = frozenset()
    """The priority classes with a negative value. A template has only the name of its class."""
    unlisted: Collection[str] = ()
    """The kinds of controller, autoscaler or device rule that are served, and that the reader cannot list."""
    unlisted_owners: Mapping[str, str] = field(default_factory=dict)
    """The owners' kinds that the reader may not list, each with its name in RBAC, such as rollouts.argoproj.io."""
    refused_workloads: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By a controller's key, why a dry run of its next pod was refused. Only the operator asks."""
    admitted_tolerations: Mapping[tuple[str, str], tuple[Toleration, ...]] = field(default_factory=dict)
    """By a controller's key, the tolerations with which its last GPU pod came back from such a dry run."""
    rejections: Sequence[Rejection] = ()
    """The pods that a kubelet has rejected, with the last few that have been deleted. Only the operator reads them."""
    refused_nodes: Mapping[str, str] = field(default_factory=dict)
    """By node, the API server's refusal to change its pool labels."""
    refused_placeholders: Mapping[str, str] = field(default_factory=dict)
    """By pool, the API server's refusal to create its placeholder."""
    daemon_sets: Mapping[tuple[str, str], tuple[Toleration, ...]] = field(default_factory=dict)
    """By namespace and name, the tolerations of the next pod."""
    counted: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)
    """By namespace and name, the limits that our quotas enforce now. These lag behind their specs."""
    quota_usage: Mapping[tuple[str, str], QuotaUsage] = field(default_factory=dict)
    """By namespace and name, what our quotas have charged. Only the operator reads it."""
    exempt: frozenset[str] = frozenset((*names.DEFAULT_EXEMPT, names.DEFAULT_NAMESPACE))
    mutation: str | None = None
    """The API version of MutatingAdmissionPolicy, where it is served."""
    kueue: str | None = None
    """The API version of Kueue, where it is installed."""
    karpenter: bool = False
    """Whether Karpenter's API is served."""
    karpenter_labels: frozenset[tuple[str, str]] = frozenset()
    """The labels, with each of their values, that some NodePool of Karpenter's defines."""
    node_claims: Mapping[str, NodeClaim] = field(default_factory=dict)
    """Karpenter's, by the name of the node."""
    queue_states: Mapping[tuple[str, str, str], QueueState] | None = None
    """By kind, namespace and name, our objects in Kueue. Only the operator reads them."""
    observed: ObservedPolicies = field(default_factory=ObservedPolicies)
