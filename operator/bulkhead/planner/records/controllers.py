"""The objects that make GPU pods, their owners and their autoscalers, as the planner sees them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Final, NamedTuple

from bulkhead.planner.records.pods import Pod
from bulkhead.scheduling.selectors import Labels

CONTROLLER_KINDS: Final = frozenset({"Deployment", "ReplicaSet", "StatefulSet", "LeaderWorkerSet", "RayCluster"})
"""The kinds whose pod templates are read."""
_CONTROLLER_GROUPS: Final = frozenset({"", "apps", "extensions", "leaderworkerset.x-k8s.io", "ray.io"})
KNATIVE_SERVICE: Final = "serving.knative.dev/configuration"
"""The label that the pods and autoscalers of all the revisions of one Knative service share."""
TEMPLATE_HASH: Final = "pod-template-hash"
"""The label that tells the revisions of a Deployment apart."""
AIBRIX_ROLE: Final = "role-name"
"""The pod label that tells the roles of an AIBrix StormService apart."""
PROGRESS_DEADLINE: Final = 600
"""A Deployment's default progressDeadlineSeconds, which stands for that of any kind that has none."""


def kind_of_source(source: str) -> str:
    """Deployment, for Deployment/chat."""
    return source.partition("/")[0]


class Surge(NamedTuple):
    """A rolling update's maxSurge or maxUnavailable: a count of replicas, or a percentage of them."""

    amount: int = 0
    is_percent: bool = False

    def of(self, replicas: int) -> int:
        """How many of these replicas it comes to. A percentage rounds up, as maxSurge does."""
        return -(-replicas * self.amount // 100) if self.is_percent else min(replicas, self.amount)


class Strategy(NamedTuple):
    """How a workload replaces its pods in a rollout."""

    max_surge: Surge = Surge()
    max_unavailable: Surge = Surge()
    in_turn: bool = True
    """False where the whole new set must run before any old pod goes, as in a blue-green rollout."""

    def room(self, replicas: int, *, full: bool = False) -> int:
        """The replicas to reserve for a rollout: its whole surge if `full`, or else one if none may be unavailable."""
        surge, (unavailable, is_percent) = self.max_surge.of(replicas), self.max_unavailable
        may_lose_one = unavailable * replicas >= 100 if is_percent else unavailable > 0
        return surge if full else 0 if may_lose_one else min(surge, 1)


@dataclass(frozen=True, slots=True)
class Controller:
    """A Deployment, a ReplicaSet that is no Deployment's, a StatefulSet, a LeaderWorkerSet or a RayCluster's group."""

    source: str
    """Its kind and name, such as Deployment/chat. Its pods have the same text as their `controller`."""
    name: str
    pod: Pod
    """Its template, which admission has yet to see."""
    replicas: int
    pods_per_replica: int = 1
    ceiling: int | None = None
    """The most replicas that its own autoscaler may ask for."""
    unbounded: bool = False
    """It has an autoscaler of its own, which was given no ceiling."""
    strategy: Strategy = field(default_factory=Strategy)
    ready: int | None = None
    """Its ready replicas, where it reports them."""
    progress_deadline: int = PROGRESS_DEADLINE
    """The seconds for which it may be short of ready replicas, and gain none."""
    failure: str = ""
    """What its conditions say of a pod or a ReplicaSet that it could not create."""
    rolling_out: bool = False
    """It has pods of an earlier revision, so it may ask for its maxSurge."""
    pod_is_due: bool = False
    """It is a StatefulSet that lacks a pod, and waits for no other pod. A StatefulSet reports no failure."""
    counted_pods: int = 0
    """The pods that a StatefulSet says it has, with those that have ended."""
    awaits_removal: bool = False
    """Discovery sets this if a counted pod has ended. Its successor has its name, so must wait until it is gone."""
    needs_claims: bool = False
    """It must create volume claims before each pod."""
    exclusive_topology: str = ""
    """The node label of which each replica of a LeaderWorkerSet has one value to itself."""
    manifests: tuple[bytes, ...] = field(default=(), repr=False)
    """For a dry run, the next pod of each kind that a replica needs, with or without a GPU, as JSON."""

    @property
    def key(self) -> tuple[str, str]:
        return self.pod.namespace, self.source


class Owner(NamedTuple):
    """An object of any kind on the way from a pod to an autoscaler's target."""

    key: tuple[str, str]
    """Its namespace, and its kind and name, such as Rollout/chat."""
    owner: str
    """The kind and name of its own controller, if it has one."""
    created: datetime
    replicas: int | None = None
    """The larger of its spec.replicas and status.replicas, so never fewer than the replicas that still have pods."""
    selector: Labels = ()
    """The labels by which its status.selector tells an autoscaler its pods."""
    strategy: Strategy | None = None
    """Set for an Argo Rollout, whose `replicas` are then those of its spec."""
    progress_deadline: int | None = None
    """Its spec.progressDeadlineSeconds, which an Argo Rollout has in place of its ReplicaSets."""


class Autoscaler(NamedTuple):
    """A HorizontalPodAutoscaler, or a PodAutoscaler of Knative or AIBrix."""

    name: str
    target: tuple[str, str]
    """The `key` of the controller or owner that it scales."""
    max_replicas: int | None
    """None if it was given no ceiling."""
    min_replicas: int = 1
    """The fewest replicas that the target has while it is awake."""
    target_group: str = "apps"
    replicas: int = 0
    """The target's replicas, as its own status has them."""
    role: str = ""
    """The one role of an AIBrix StormService that it scales."""
    service: str = ""
    """The Knative service of which its target is a revision."""
    retired: bool = False
    """No route leads to that revision, so it will not wake or grow."""

    @property
    def has_foreign_target(self) -> bool:
        """Whether its target is of a kind whose pod template is not read, such as OpenKruise's StatefulSet."""
        return kind_of_source(self.target[1]) not in CONTROLLER_KINDS or self.target_group not in _CONTROLLER_GROUPS

    def __str__(self) -> str:
        return f"The autoscaler {self.target[0]}/{self.name} scales {self.target[1]}"
