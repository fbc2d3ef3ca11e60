"""A GPU workload of a serving namespace, as discovery finds it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bulkhead.api.conditions import Reason
from bulkhead.planner.records.controllers import Controller, Strategy


class PodCounts(NamedTuple):
    """A workload's pods, without those that are being deleted."""

    bound: int = 0
    unbound: int = 0


class Rollout(NamedTuple):
    """What a rollout that replaces pods in turn needs, if one is under way."""

    sources: tuple[str, ...]
    """The workloads whose pods it replaces."""
    wanted_pods: int
    needed_pods: int
    """The pods that must have a node: the wanted, and the surge that is reserved. Any more wait their turn."""


class Unrunnable(NamedTuple):
    """Why no node would run a workload's pod."""

    reason: Reason
    fault: str
    """What no matching node has, such as "the memory"."""
    fix: str


@dataclass(frozen=True, slots=True)
class Workload:
    """One GPU workload of a reservation. All counts are of replicas, but for `pods`."""

    namespace: str
    name: str
    source: str
    gpus_per_pod: int
    pods_per_replica: int
    wanted: int
    ceiling: int
    surge: int
    pods: PodCounts
    autoscaler: str | None = None
    controller: Controller | None = None
    """None where pods stand in."""
    resource: str | None = None
    """Set if it is no demand on the reservation: it asks for another GPU resource, or for other nodes."""
    outside: bool = False
    """No reservation of its namespace could hold a node for it."""
    hosted: int = 0
    """How many of its replicas the pods of the workloads that share its ceiling take up now."""
    doubt: str = ""
    """Why its autoscaler could ask for more than its ceiling here."""
    strategy: Strategy = field(default_factory=Strategy)
    full_surge: bool = False
    """Its reservation holds room for all of maxSurge."""
    rollout: Rollout | None = None
    misfit: Unrunnable | None = None
    """Set if no node that the reservation could hold would run its pod. It is then no demand."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.source

    @property
    def peak(self) -> int:
        return self.ceiling + self.surge

    @property
    def needed(self) -> int:
        """The part of its peak that pods ask for now."""
        return min(self.peak, self.wanted + self.hosted)

    @property
    def gpus_per_replica(self) -> int:
        return self.gpus_per_pod * self.pods_per_replica

    @property
    def missing_pods(self) -> int:
        """The pods that its controller wants and has not created."""
        return max(0, self.wanted * self.pods_per_replica - sum(self.pods))

    def up_to(self, ceiling: int) -> "Workload":
        """The same workload with another ceiling, and the room for a rollout at that ceiling."""
        return replace(self, ceiling=ceiling, surge=self.strategy.room(ceiling, full=self.full_surge))

    def in_turn(self, sources: Iterable[str], replicas: int) -> Rollout | None:
        """The rollout of so many replicas by its strategy. None if that makes no pod before there is room for it."""
        if not (self.strategy.in_turn and self.strategy.max_surge.amount):
            return None
        needed = replicas + self.strategy.room(replicas, full=self.full_surge)
        return Rollout(tuple(sources), replicas * self.pods_per_replica, needed * self.pods_per_replica)

    def __str__(self) -> str:
        kind, _, name = self.source.partition("/")
        return f"{kind} {self.namespace}/{name}" if name else f"the set of bare pods in {self.namespace}"
