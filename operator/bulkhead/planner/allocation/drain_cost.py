"""What it costs training to give up a node. Evicting one pod of a multi-node job stops the whole job."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


class Work(NamedTuple):
    """An amount of work that stops. It compares by the first field first."""

    gpus_above_trough: int = 0
    gpus: int = 0

    @classmethod
    def total(cls, parts: Iterable["Work"]) -> "Work":
        return cls(*map(sum, zip(*parts, strict=True)))


class Gang(NamedTuple):
    """A job with pods on several nodes."""

    work: Work
    nodes: int
    name: tuple[str, str]


class DrainCost(NamedTuple):
    """What stops when a node is drained."""

    alone: Work = Work()
    """The work that is on this node alone."""
    gangs: tuple[Gang, ...] = ()
    pods: int = 0

    def share(self, nodes_needed: int) -> tuple[float, float]:
        """The node's part of the cost, if that many nodes are needed and as many as can be come from its gangs."""
        parts = [(self.alone, 1), *((gang.work, min(gang.nodes, nodes_needed)) for gang in self.gangs)]
        return sum(work[0] / nodes for work, nodes in parts), sum(work[1] / nodes for work, nodes in parts)


FREE = DrainCost()


class DrainCosts:
    """Prices the nodes of one cluster, in one resource."""

    def __init__(self, cluster: ClusterState, resource: str) -> None:
        self._cluster, self._resource = cluster, resource

    def of(self, node: ManagedNode) -> DrainCost:
        pods = self._cluster.pods_on(node)
        if not pods.foreign_pods and len(pods.gpu_pods) == len(pods.serving):
            return FREE
        serving = {pod.uid for pod in pods.serving}
        others = {pod.uid: pod for pod in (*pods.gpu_pods, *pods.foreign_pods) if pod.uid not in serving}.values()
        return self.of_pods(others)._replace(pods=len(pods.foreign_pods))

    def of_pods(self, pods: Collection[Pod]) -> DrainCost:
        alone, gangs = [], set()
        for pod in pods:
            if pod.deletion_timestamp:
                continue
            if pod.gang and (gang := self._gangs.get((pod.namespace, pod.gang))):
                gangs.add(gang)
            else:
                alone.append(self._work(pod))
        return DrainCost(Work.total(alone), tuple(sorted(gangs)), len(pods))

    def _work(self, pod: Pod) -> Work:
        gpus = pod.gpus(self._resource)
        return Work(0 if pod.priority_class == names.TROUGH_CLASS else gpus, gpus)

    @cached_property
    def _gangs(self) -> Mapping[tuple[str, str], Gang]:
        """A gang that is losing a node already costs nothing more."""
        members: dict[tuple[str, str], list[tuple[ManagedNode, Pod]]] = defaultdict(list)
        for node in self._cluster.nodes.values():
            for pod in node.pods:
                if pod.gang:
                    members[pod.namespace, pod.gang].append((node, pod))
        gangs = {}
        for name, pods in members.items():
            if (nodes := len({node for node, _ in pods})) > 1:
                stopping = any(pod.deletion_timestamp or (node.state and node.state.moving_to) for node, pod in pods)
                gangs[name] = Gang(Work.total(() if stopping else (self._work(pod) for _, pod in pods)), nodes, name)
        return gangs
