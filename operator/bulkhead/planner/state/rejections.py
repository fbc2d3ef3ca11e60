"""Decides which nodes keep rejecting serving pods by their own fault, and closes them for a while.

A node can be Ready and offer all its GPUs while its device plugin fails every pod. It then stays the emptiest node, so
the scheduler sends each replacement back to it. But a pod can be the cause too, so a node goes through these steps:

    suspect    It rejected some pods. The scheduler is asked to prefer other nodes, which shows who is at fault.
    closed     A pod like those runs somewhere, or they had nowhere else to go. It is out, as if it were NotReady.
    on trial   Its time is up. It is open as a suspect is, and each further closure lasts twice as long.

The step is kept in the node's taint, so it outlasts the failed pods, the operator and the node's time in one pool.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from bulkhead.api.names import REJECTS_PODS
from bulkhead.planner.records.pods import UNBOUND, Pod, Rejection
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.records.snapshot import Node
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.model import Amounts
from bulkhead.scheduling.selectors import NODE_NAME, Taint, matches_all

_REPEATED = 3
_FIRST_CLOSURE, _LONGEST_CLOSURE = timedelta(minutes=5), timedelta(hours=1)
"""A rejection counts for as long as the first of these. A trial lasts as long as the second."""
_TIME_TO_GO_ELSEWHERE = timedelta(seconds=30)
_NODES_REASONS = re.compile(r"UnexpectedAdmissionError|InvalidNodeInfo|OutOf.+/.+")
"""The reasons for which a node may be to blame. The others, such as SysctlForbidden, are about the pod's spec."""
_VALUE = re.compile(r"(\d{1,2})-(\d{1,10})")

_Shape = tuple[str, Amounts]
"""A pod's namespace and requests, which are all that a device plugin is told of it."""


class Suspicion(NamedTuple):
    """What the taint bulkhead.dev/rejects-pods says of a node."""

    closures: int
    since: datetime
    """When the present step began."""
    closed: bool = False

    @classmethod
    def of(cls, node: Node) -> Self | None:
        for taint in sorted(node.managed.taints):
            if taint.key == REJECTS_PODS and (parts := _VALUE.fullmatch(taint.value)):
                return cls(int(parts[1]), datetime.fromtimestamp(int(parts[2]), UTC), taint.effect == "NoSchedule")
        return None

    @property
    def until(self) -> datetime:
        if not self.closures:
            return self.since + _FIRST_CLOSURE
        doubled: timedelta = _FIRST_CLOSURE * 2 ** min(self.closures - 1, 4)
        return self.since + (min(doubled, _LONGEST_CLOSURE) if self.closed else _LONGEST_CLOSURE)

    @property
    def taint(self) -> Taint:
        value = f"{self.closures}-{int(self.since.timestamp())}"
        return Taint(REJECTS_PODS, value, "NoSchedule" if self.closed else "PreferNoSchedule")


class Rejections:
    """The recent rejections of the serving namespaces' pods. Nothing that a team does counts against a node."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self.recent = list(filter(self._is_recent, cluster.snapshot.rejections))

    def _is_recent(self, rejection: Rejection) -> bool:
        """What happened before the reservation was made, or on an earlier node of the same name, does not count."""
        cluster, pod = self._cluster, rejection.pod
        if rejection.at <= cluster.clock.now - _FIRST_CLOSURE or not (
            pools := cluster.pools.serving.get(pod.namespace)
        ):
            return False
        node = cluster.snapshot.nodes.get(pod.node)
        made = (pools[0].obj.metadata.creation_timestamp, node.created if node else None)
        return all(rejection.at > time for time in made if time)

    def blames_the_node(self, rejection: Rejection) -> bool:
        """False if the pod's spec is the cause, or if several nodes reject pods like it and none runs one."""
        shape = _shape(rejection.pod)
        return self._may_be_the_nodes(rejection) and (shape in self._admitted or len(self._rejected_on[shape]) == 1)

    def taints(self) -> dict[str, Taint]:
        """By node, the taint that it should have. Of a large fleet a tenth is closed at most, and otherwise two."""
        cluster, found = self._cluster, {}
        if not any(pool.enforced for pool in cluster.pools.reservations):
            return {}
        marked = {node.likeness for node, _ in cluster.alike(cluster.nodes.values()) if Suspicion.of(node.obj)}
        if not marked and not self._by_node:
            return {}
        nodes = [node for node in cluster.nodes.values() if node.likeness in marked or node.name in self._by_node]
        room = max(2, len(cluster.nodes) // 10) - sum(node.obj.rejects_pods for node in nodes)
        for node in nodes:
            if suspicion := self._next_step(node, may_close=room > 0):
                room -= suspicion.closed and not node.obj.rejects_pods
                found[node.name] = suspicion.taint
        return found

    def _next_step(self, node: ManagedNode, *, may_close: bool) -> Suspicion | None:
        clock, before, rejected = self._cluster.clock, Suspicion.of(node.obj), self._by_node.get(node.name, [])
        now = clock.now.replace(microsecond=0)
        if before and before.closed:
            # A node that restarts, or whose device plugin does, may be mended. The plugin's new pod must also get in.
            gpus = (amount for name, amount in node.obj.allocatable.items() if self._cluster.is_gpu_resource(name))
            cleared = rejected and not any(map(self.blames_the_node, rejected))
            stays = node.obj.ready and any(gpus) and not cleared and not clock.reached(before.until)
            return before if stays else Suspicion(before.closures, now)
        if before and before.closures:
            rejected = [rejection for rejection in rejected if rejection.at > before.since]
        if len(rejected) < _REPEATED:
            return before if before and not clock.reached(before.until) else None
        blamed = [rejection for rejection in rejected if self.blames_the_node(rejection)]
        if may_close and len(blamed) >= _REPEATED and self._is_proven(node, blamed, before):
            return Suspicion(min(99, before.closures + 1) if before else 1, now, closed=True)
        clock.reached(min(rejection.at for rejection in rejected) + _FIRST_CLOSURE)  # to look again then
        return before or Suspicion(0, now)

    def _is_proven(self, node: ManagedNode, blamed: list[Rejection], before: Suspicion | None) -> bool:
        """Whether a pod like these runs, or they keep coming back though their node affinity allows other nodes."""
        if any(_shape(rejection.pod) in self._admitted for rejection in blamed):
            return True
        last = max(blamed, key=lambda rejection: rejection.at)
        is_fresh = self._cluster.clock.now < last.at + _TIME_TO_GO_ELSEWHERE
        if before is None or not is_fresh or last.at < before.since + _TIME_TO_GO_ELSEWHERE:
            return False
        others = (other.obj for other in self._cluster.nodes.values() if other is not node)
        return any(
            matches_all(last.pod.constraints.node_affinity, {**other.labels, NODE_NAME: other.name})
            for other in others
            if all(other.size(resource) >= amount for resource, amount in last.pod.requests.items())
        )

    def _may_be_the_nodes(self, rejection: Rejection) -> bool:
        """Whether the scheduler sent a serving pod to a node that has the GPUs for it, and has admitted none since."""
        pod, node = rejection.pod, self._cluster.nodes.get(rejection.pod.node)
        if node is None or rejection.named_its_node or not _NODES_REASONS.fullmatch(rejection.reason):
            return False
        there = [other for other in node.pods if other.readiness.admitted]
        return (
            self._cluster.role(pod) is PodRole.SERVING
            and not any(other.created > rejection.at and _shape(other) == _shape(pod) for other in there)
            and all(
                amount + sum(other.gpus(resource) for other in there) <= node.obj.allocatable.get(resource, 0)
                for resource, amount in pod.requests.items()
            )
        )

    @cached_property
    def _by_node(self) -> Mapping[str, list[Rejection]]:
        """The rejections for which a node of an enforced pool may be to blame."""
        found = defaultdict(list)
        for rejection in filter(self._may_be_the_nodes, self.recent):
            if (pool := self._cluster.nodes[rejection.pod.node].current_pool) and pool.enforced:
                found[rejection.pod.node].append(rejection)
        return dict(found)

    @cached_property
    def _rejected_on(self) -> Mapping[_Shape, set[str]]:
        found = defaultdict(set)
        for rejection in filter(self._may_be_the_nodes, self.recent):
            found[_shape(rejection.pod)].add(rejection.pod.node)
        return found

    @cached_property
    def _admitted(self) -> set[_Shape]:
        """The shapes of the pods that some kubelet has admitted, in the namespaces that have had a rejection."""
        namespaces = {rejection.pod.namespace for rejection in self.recent}
        bound = (pods for node, pods in self._cluster.snapshot.pods.items() if node != UNBOUND)
        return {_shape(pod) for pods in bound for pod in pods if pod.namespace in namespaces and pod.readiness.admitted}


def _shape(pod: Pod) -> _Shape:
    return pod.namespace, (*pod.machine, *pod.requests.items())
