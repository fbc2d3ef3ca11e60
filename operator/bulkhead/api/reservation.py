"""InferenceReservation."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bulkhead.api import names
from bulkhead.api.base import (
    Duration,
    Gpus,
    LabelKey,
    Model,
    Name,
    PoolName,
    Resource,
    Rule,
    Time,
    between,
    keyed,
    unique,
)
from bulkhead.api.lending import Lending
from bulkhead.api.nodes import (
    MAX_NAMESPACES,
    NAME_FITS_A_LABEL,
    NO_PROVISIONING_OF_DEVICES,
    Mode,
    NamespaceSelector,
    NodeChoice,
    PoolStatus,
)
from bulkhead.api.provisioning import Provisioning
from bulkhead.api.renewal import NodeRenewal

MAX_REPLICAS = 50_000
MAX_LISTED_WORKLOADS = 1000

_LARGEST = 2**63 - 1
"""The largest integer that the API server stores. The product of a tenant's numbers can be larger."""


class Role(StrEnum):
    SERVING = "Serving"
    CANARY = "Canary"
    EVAL = "Eval"
    EMBEDDING = "Embedding"
    GUARD = "Guard"


class Unit(StrEnum):
    REPLICA = "Replica"
    NODE = "Node"
    ZONE = "Zone"


class Placement(StrEnum):
    UNCHANGED = "Unchanged"
    PACK = "Pack"


class DeclaredWorkload(Model):
    """One thing that sits on the reservation, at its peak."""

    name: PoolName
    """A name for it, unique in the reservation."""
    replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
    """Its replicas at the peak."""
    gpus_per_replica: Annotated[int, Field(ge=1, le=4096)]
    """The GPUs of one replica, over all of its pods."""
    pods_per_replica: Annotated[int, Field(ge=1, le=512)] = 1
    """More than 1 for a replica that spans nodes."""
    max_surge: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = 0
    """The extra replicas of a rolling update."""
    role: Role = Role.SERVING
    """What it is for. Every role is reserved alike; status sums the silent loads, all but Serving, apart."""

    rules = (
        Rule(
            "gpusPerReplica must divide evenly among podsPerReplica",
            "self.podsPerReplica < 1 || self.gpusPerReplica % self.podsPerReplica == 0",
            lambda self: self.gpus_per_replica % self.pods_per_replica == 0,
        ),
    )


class Failover(Model):
    """The failure that the reservation must absorb."""

    unit: Unit = Unit.NODE
    """What fails."""
    count: Annotated[int, Field(ge=0, le=100)] = 1
    """How many fail at once. 0 keeps no spare."""
    topology_key: LabelKey | None = None
    """For Zone, the node label that names the zone; topology.kubernetes.io/zone unless set."""
    replace_after: Duration | None = None
    """The longest that serving pods stay on a node that is NotReady or unreachable. Kubernetes' default is 5m."""

    rules = (
        between("replace_after", "0s", "5m"),
        Rule(
            "topologyKey is for unit: Zone alone",
            "!has(self.topologyKey) || self.unit == 'Zone'",
            lambda self: self.topology_key is None or self.unit is Unit.ZONE,
        ),
    )


class Healing(Model):
    """How a node that is out is replaced."""

    after: Duration = timedelta(seconds=30)
    """How long a node is NotReady or short of GPUs before it is replaced."""
    after_cordon: Duration = timedelta(minutes=30)
    """The same for a cordoned node: maintenance, which the spare should cover."""
    drain_within: Duration = timedelta(minutes=2)
    """The most that training gets to leave a node, once it is evicted."""
    finish_within: Duration = timedelta(hours=24)
    """How long training may go on running on a node that is taken, unless serving needs its room. 0s empties the node
    at once."""

    rules = (
        between("after", "0s", "720h"),
        between("after_cordon", "0s", "720h"),
        between("drain_within", "0s", "24h"),
        between("finish_within", "0s", "720h"),
    )


class Overflow(Model):
    """Where replicas above the floor run."""

    burst_pool: PoolName
    """The BurstPool."""
    max_gpus: Gpus
    """The most GPUs that serving takes there."""


class DiscoverySpec(Model):
    """Makes the reservation follow the GPU workloads of its namespaces."""

    max_gpus: Gpus
    """The most that their demand may reserve, before failover. Entries of spec.workloads are reserved even past it."""
    shrink_after: Duration = timedelta(minutes=30)
    """How long demand must stay lower before the reservation shrinks. It grows at once."""
    surge: Literal["Needed", "Full"] = "Needed"
    """The room that is reserved for rollouts. Needed is one replica of a workload whose rollout could not move without
    it, and none otherwise. Full is all of maxSurge."""

    rules = (between("shrink_after", "0s", "720h"),)


class ScheduleEntry(Model):
    """Demand that is known to come, such as a launch."""

    name: PoolName
    """A name for it, unique in the schedule."""
    starts_at: Time
    """By then the reservation's nodes hold no training and no loan."""
    ends_at: Time
    """When its workloads stop being floors, and lending may resume."""
    prepare: Duration = timedelta(hours=1)
    """How long before startsAt the nodes are reserved. They are reserved sooner if healing.drainWithin needs it."""
    workloads: Annotated[
        tuple[DeclaredWorkload, ...], Field(min_length=1, max_length=64), keyed("name"), unique("name")
    ]
    """The floors for that time, like those of spec.workloads. Where a name is in both, the larger counts."""

    rules = (
        between("prepare", "0s", "720h"),
        Rule(
            "endsAt must be after startsAt", "self.startsAt < self.endsAt", lambda self: self.starts_at < self.ends_at
        ),
    )


class Limit(Model):
    """A hard cap on serving's pods."""

    max_gpus: Gpus
    """The most GPUs that the serving pods of all the namespaces may ask for, with those that wait or are leaving."""


class ReservationSpec(Model):
    """What serving needs, and who may borrow it."""

    namespaces: Annotated[tuple[Name, ...], Field(max_length=MAX_NAMESPACES), keyed(), unique()] = ()
    """The serving namespaces. With none and no selector, it is a strategic reserve, which only a borrow opens."""
    namespace_selector: NamespaceSelector | None = None
    """Adds the namespaces that have these labels. Whoever may label a namespace may then make it a serving one."""
    mode: Mode = Mode.ENFORCE
    """Warn labels nodes and warns; it never taints, limits or evicts."""
    precedence: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0
    """When GPUs run short, the higher is filled first, with idle nodes of a lower one if need be."""
    nodes: NodeChoice = NodeChoice()
    """Which nodes the reservation may hold."""
    discovery: DiscoverySpec | None = None
    """Makes the reservation follow the GPU workloads of its namespaces."""
    workloads: Annotated[tuple[DeclaredWorkload, ...], Field(max_length=64), keyed("name"), unique("name")] = ()
    """Everything that sits on the reservation, at its peak. With discovery these are optional, and an entry with a
    workload's name is that workload's floor."""
    schedule: Annotated[tuple[ScheduleEntry, ...], Field(max_length=32), keyed("name"), unique("name")] = ()
    """Floors for known dates."""
    limit: Limit | None = None
    """A hard cap on serving's pods. Without it or an overflow, the quota is only a backstop."""
    placement: Placement | None = None
    """Pack fills the fewest nodes, so that the others can be lent. Unchanged, the default, leaves it to Kubernetes."""
    failover: Failover = Failover()
    """The failure that the reservation must absorb."""
    healing: Healing = Healing()
    """How a node that is out is replaced."""
    provisioning: Provisioning | None = None
    """Asks the cluster's autoscaler for the nodes that are short."""
    overflow: Overflow | None = None
    """Lets replicas above the floor run on a burst pool."""
    lending: Lending | None = None
    """The terms on which idle nodes may be borrowed. Absent, nothing is ever lent."""

    rules = (
        Rule(
            "list at least one entry in workloads, or set discovery",
            "has(self.discovery) || (has(self.workloads) && size(self.workloads) > 0)",
            lambda self: bool(self.discovery or self.workloads),
        ),
        NO_PROVISIONING_OF_DEVICES,
        Rule(
            "kube-scheduler cannot preempt for DRA devices, so with the operator dead a lent node returns only when "
            "its loan expires; to accept that, set lending.withoutPreemption: Allow",
            "!has(self.lending) || !has(self.nodes) || !has(self.nodes.deviceClass) || "
            "self.lending.withoutPreemption == 'Allow'",
            lambda self: not (self.lending and self.nodes.device_class) or self.lending.without_preemption == "Allow",
        ),
    )

    @property
    def namespace_selectors(self) -> tuple[NamespaceSelector, ...]:
        return (self.namespace_selector,) if self.namespace_selector else ()


class WorkloadStatus(Model):
    """A GPU workload that was seen in the reservation's namespaces."""

    namespace: str
    """Its namespace."""
    name: str
    """The name by which an entry of spec.workloads is its floor."""
    source: str
    """Its kind and name, such as Deployment/chat. Pods stands for those with no controller."""
    autoscaler: str | None = None
    """The autoscaler that sets its ceiling."""
    resource: str | None = None
    """Set if it asks for another GPU resource of the nodes, such as a MIG slice. gpusPerPod then counts those."""
    gpus_per_pod: Annotated[int, Field(ge=1)]
    """The GPUs of one pod."""
    pods_per_replica: Annotated[int, Field(ge=1)] = 1
    """The GPU pods of one replica."""
    peak: int = 0
    """The most replicas that it could ask for: its ceiling, plus the room for a rollout."""
    gpus: Annotated[int, AfterValidator(lambda gpus: min(gpus, _LARGEST))] = 0
    """The GPUs of that peak."""
    reserved: int = 0
    """With discovery, the replicas that the reservation holds room for."""
    wanted: int = 0
    """The replicas that it wants now."""
    ready: int = 0
    """The replicas that are ready. Where its controller does not say, its ready pods do."""
    waiting: int = 0
    """The replicas that have no node, or are on one that is down."""
    refused: int = 0
    """The replicas whose pods the API server refuses."""


class UnreadyWorkload(Model):
    """A workload, with GPUs or without, that has too few ready replicas or a pod in trouble."""

    namespace: str
    """Its namespace."""
    source: str
    """Its kind and name, such as Deployment/router."""
    wanted: int = 0
    """The replicas that it wants now."""
    ready: int = 0
    """The replicas that are ready."""
    since: Time
    """When it fell short, or last gained a ready pod. Its progress deadline counts from then."""
    reason: Annotated[str, Field(max_length=64)] | None = None
    """Why it makes ServingReady false. Not set while it is only starting."""


class Shrink(Model):
    """Demand has fallen, and the reservation waits for spec.discovery.shrinkAfter."""

    since: Time
    """When the wait began."""
    gpus: int
    """The most that was needed since, which is what it will shrink to."""


class Share(Model):
    """The room that is kept for one namespace. The other namespaces' quotas leave it free."""

    namespace: str
    """The namespace."""
    gpus: int
    """The GPUs of its reserved replicas, as far as the reservation has found nodes for them."""


class FinishingNode(Model):
    """A node that was taken from another pool, and still runs the work that was there."""

    name: str
    """The node."""
    gpus: int
    """The GPUs that the work holds."""
    work: str
    """The workloads, each as its namespace and name."""
    since: Time
    """When the node was reserved."""
    until: Time
    """When the work is evicted, unless serving needs its room sooner."""


class ReservationStatus(PoolStatus):
    workloads: tuple[WorkloadStatus, ...] = ()
    """The GPU workloads of its namespaces; of more than 1,000, those in trouble and the largest."""
    unready: tuple[UnreadyWorkload, ...] = ()
    """The workloads of its namespaces that are not ready; of more than 1,000, those with a reason first."""
    shares: tuple[Share, ...] = ()
    """With discovery, the room of each namespace."""
    shrink: Shrink | None = None
    """Set while it holds more than its workloads need."""
    spare_nodes: tuple[str, ...] = ()
    """The empty nodes that stand by for the declared failure."""
    required_gpus: int = 0
    """The GPUs of all workloads at their peak, surge included, before failover."""
    scheduled_gpus: int = 0
    """The part of requiredGpus that is reserved only for spec.schedule."""
    silent_gpus: int = 0
    """The part of requiredGpus that is canary, eval, embedding and guard loads."""
    shortfall_gpus: int = 0
    """The GPUs of the pods that would have no place after the declared failure, for want of nodes."""
    lendable_gpus: int = 0
    """The GPUs that could be lent now, windows aside."""
    lent_gpus: int = 0
    """The GPUs on loan."""
    borrowed_gpus: int = 0
    """The part of lentGpus that borrowers' pods use."""
    finishing_gpus: int = 0
    """The GPUs that are reserved, and still run the training that was there."""
    finishing: tuple[FinishingNode, ...] = ()
    """The nodes of those GPUs."""
    renewal: tuple[NodeRenewal, ...] = ()
    """The Karpenter nodes that have drifted or will expire, in the order of their renewal; at most the first 100."""
    leaving_namespaces: tuple[str, ...] = ()
    """Namespaces that left the spec while their pods still serve here. Those pods are not evicted."""


class InferenceReservation(Resource):
    """GPU nodes held for one SLA class of serving, with a spare. Training reaches them only through a borrow."""

    api_version: Literal["bulkhead.dev/v1alpha1"] = names.API_VERSION
    kind: Literal["InferenceReservation"] = "InferenceReservation"
    spec: ReservationSpec
    """What serving needs, and who may borrow it."""
    status: ReservationStatus = ReservationStatus()
    """What the reservation holds now."""

    rules = (NAME_FITS_A_LABEL,)
