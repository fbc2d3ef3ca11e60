"""The objects that make GPU pods, as the planner sees them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from bulkhead.planner.records.pods import Pod


class Surge(NamedTuple):
    """The extra replicas of a rolling update."""

    amount: int = 0
    is_percent: bool = False

    def of(self, replicas: int) -> int:
        return -(-replicas * self.amount // 100) if self.is_percent else min(replicas, self.amount)


@dataclass(frozen=True, slots=True)
class Controller:
    """A Deployment, a StatefulSet, a LeaderWorkerSet, or one group of a RayCluster."""

    source: str
    """Its kind and name, such as Deployment/chat. Its pods have the same text as their `controller`."""
    name: str
    pod: Pod
    """Its template, which admission has yet to see."""
    replicas: int
    pods_per_replica: int = 1
    ceiling: int | None = None
    """The most replicas that its own autoscaler may ask for."""
    surge: Surge = field(default_factory=Surge)
    ready: int | None = None
    """Its ready replicas, where it reports them."""
    failure: str = ""
    """What its conditions say of a pod or a ReplicaSet that it could not create."""
    pod_is_due: bool = False
    """It is a StatefulSet that lacks a pod, and waits for no other pod. A StatefulSet reports no failure."""
    counted_pods: int = 0
    """The pods that a StatefulSet says it has, with those that have ended."""
    awaits_removal: bool = False
    """Discovery sets this if one of those has ended. Its successor has its name, so must wait until it is gone."""
    needs_claims: bool = False
    """It must create volume claims before each pod."""
    manifest: bytes = field(default=b"", repr=False)
    """Its next pod as JSON, for a dry run."""

    @property
    def key(self) -> tuple[str, str]:
        return self.pod.namespace, self.source


class Autoscaler(NamedTuple):
    """A HorizontalPodAutoscaler that has a real ceiling."""

    name: str
    target: tuple[str, str]
    """The `key` of the controller that it scales."""
    max_replicas: int
