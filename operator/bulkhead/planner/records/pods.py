"""Pods as the planner sees them: compact, frozen records. A probe or a restart changes only `readiness`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Final, NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import Reason
from bulkhead.planner.records.devices import ClaimReference
from bulkhead.scheduling.model import AffinityTerm, Amounts, Constraints, PodInfo
from bulkhead.scheduling.selectors import Labels, Requirement, Toleration

UNBOUND = ""
"""The node of a pod that has none yet."""

DEFAULT_SCHEDULER: Final = "default-scheduler"

LONGEST_GRACE: Final = 10 * 365 * 86_400
"""Any longer grace period is read as this. The API server's own arithmetic overflows on the longest ones."""

CREATED_AGAIN: Final = ("Job", "ReplicaSet", "ReplicationController", "StatefulSet")
"""The kinds of owner that replace a pod which is deleted."""

OUR_COSTS: Final = range(-2_000_000_000, -1_000_000_000)
"""The pod deletion costs that Bulkhead writes. Any other is the user's."""

_UNCONSTRAINED = Constraints()


class Readiness(NamedTuple):
    """Whether a pod is ready, and if not, what Kubernetes has recorded of the cause."""

    ready: bool = True
    since: datetime | None = None
    """When it became ready, or ceased to be. For a pod that no kubelet has seen, when it was created."""
    admitted: bool = True
    """A kubelet has accepted it."""
    recorded: str = ""
    """The scheduler's message if it has no node, and otherwise what its containers or conditions say."""
    fault: Reason | None = None
    """Set for a crash loop and for a failed pull."""
    fault_until: datetime | None = None
    """When a container that kept exiting will have run for long enough to be trusted."""
    lost: bool = False
    """It has been ready, and is not now."""
    may_be_idle: bool = False
    """It is a RayService's worker that runs. KubeRay keeps one unready for as long as it holds no Serve replica."""


_READY = Readiness()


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
    claim_references: tuple[ClaimReference, ...] = ()
    uncounted: "Pod | None" = field(default=None, compare=False, repr=False)
    """The pod as it was read, if its DRA devices have since been counted into `requests`."""
    priority_class: str = ""
    tolerations: tuple[Toleration, ...] = ()
    pool: str | None = None
    """The pool that its nodeSelector names."""
    loan: str | None = None
    """The loan that its nodeSelector names."""
    workload: str = ""
    controller: str = ""
    """The kind and name of the outermost known object that makes it, such as Deployment/chat."""
    daemon_set: str | None = None
    grace: int = 30
    deadline: int | None = None
    """activeDeadlineSeconds."""
    started: datetime | None = None
    deletion_timestamp: datetime | None = None
    """Set once it is terminating; `grace` is then what the deletion gave it."""
    unschedulable: bool = False
    nominated: str | None = None
    """The node that the scheduler has picked for it since turning it down, most often by preempting pods there."""
    scheduler: str = DEFAULT_SCHEDULER
    """Its schedulerName."""
    in_pod_group: bool = False
    """It has a schedulingGroup, so its priority must equal its PodGroup's."""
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
    owner_kind: str = ""
    """The kind of its controller."""
    stays_for: int = LONGEST_GRACE
    """The seconds for which it tolerates a node that is NotReady or unreachable."""
    deletion_cost: int | None = None
    episode: datetime | None = None
    """The start of the on-demand episode that let it in. The pod's team can edit this."""
    spreads: bool = False
    """It has a topology spread constraint or a pod anti-affinity of the user's."""
    readiness: Readiness = _READY
    runs_to_completion: bool = False
    """Its restartPolicy is not Always."""
    scale_up_delay: str | None = None
    """While it has no node, its annotation that holds Cluster Autoscaler back."""
    resource_version: str = field(default="", compare=False)

    @property
    def may_borrow(self) -> str | None:
        """The borrow that its label may-borrow names."""
        return dict(self.labels).get(names.MAY_BORROW)

    @property
    def placeholder_of(self) -> str | None:
        """The pool for which it claims to ask for a node. That counts only in an exempt namespace."""
        is_ours = self.priority_class in (names.PLACEHOLDER_CLASS, names.TROUGH_CLASS)  # the class in 0.2.0
        return dict(self.labels).get(names.PLACEHOLDER) if is_ours else None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def gpus(self, resource: str) -> int:
        return self.requests.get(resource, 0)

    @property
    def cost_of_ours(self) -> int | None:
        return self.deletion_cost if self.deletion_cost is not None and self.deletion_cost in OUR_COSTS else None

    @property
    def needs_devices(self) -> bool:
        """Whether it is scheduled by DRA, for which kube-scheduler does not preempt."""
        return bool(self.claim_references) or any(
            resource.startswith(names.DEVICE_RESOURCES) for resource in self.requests
        )

    @property
    def has_its_claims(self) -> bool:
        """Whether a quota of devices counts it. The scheduler makes the claim for an extended resource as it binds."""
        return self.node != UNBOUND or (bool(self.claim_references) and not self.constraints.blocker)

    @property
    def yields(self) -> bool:
        """Whether it asks to give way to serving. In a serving namespace, such a pod is not serving."""
        return self.priority < 0 or self.priority_class in names.YIELDING_CLASSES

    @property
    def kind(self) -> "PodKind":
        """The pod's PodKind, which names its controller only if the pod asks for an extended resource."""
        workload, controller = (self.workload, self.controller) if self.requests else ("", "")
        return PodKind(self.info, workload, self.yields, bool(self.loan), controller, self.priority_class)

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
            self.preempts and self.scheduler == DEFAULT_SCHEDULER,  # Volcano and KAI do not, as they are installed.
            constraints,
            terminating,
        )


class Rejection(NamedTuple):
    """A pod that has failed because the kubelet of its node would not admit it."""

    pod: Pod
    at: datetime
    reason: str
    message: str
    named_its_node: bool = False
    """It was created with spec.nodeName, so no scheduler checked that it fits."""


class PodKind(NamedTuple):
    """What a pod has in common with its fellow replicas: its scheduling needs, and the part that it plays."""

    info: PodInfo
    workload: str
    yields: bool
    borrows: bool
    controller: str
    priority_class: str


class PodList(tuple[Pod, ...]):
    """The pods of one node. The cache keeps a list until a pod changes, so these summaries outlive a reconcile."""

    sorted_by: tuple[object, object] | None = None
    """The rules by which `ClusterState.pods_on` last sorted the list, and the result."""

    @cached_property
    def kinds(self) -> tuple[PodKind, ...]:
        """Nodes that run the same mix of pods share one tuple, so its identity works as a cache key."""
        return _shared_kinds(tuple(sorted(_shared_kind(pod.kind) for pod in self)))

    @cached_property
    def ranked(self) -> tuple[Pod, ...]:
        """The pods that have a deletion cost of Bulkhead's."""
        return tuple(pod for pod in self if pod.cost_of_ours is not None)

    @cached_property
    def unwell(self) -> tuple[Pod, ...]:
        """The pods that have no node, are not ready, or have been crashing."""
        return tuple(pod for pod in self if pod.node == UNBOUND or not pod.readiness.ready or pod.readiness.fault)

    @cached_property
    def placeholders(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self if pod.placeholder_of)

    @cached_property
    def must_finish(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self if pod.priority_class == names.MUST_FINISH_CLASS)

    @cached_property
    def yielding(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self if pod.requests and pod.yields)

    @cached_property
    def preemptible(self) -> tuple[Pod, ...]:
        """The GPU pods that are neither must-finish, borrowers nor terminating."""
        others = (names.MUST_FINISH_CLASS, names.BORROWED_CLASS)
        return tuple(p for p in self if p.requests and p.priority_class not in others and not p.deletion_timestamp)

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
