"""What keeps the pods of a reservation's GPU workloads from being created, or from having a node that works."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property

from bulkhead.api.conditions import some
from bulkhead.planner.demand.discovery import BARE_PODS
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.fit import misfits
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode

PATIENCE = timedelta(seconds=5)
"""How long a pod may be without a node, if the scheduler has not yet turned it down."""


class MissingReplicas:
    """Holds one reservation's GPU workloads against their pods."""

    def __init__(self, cluster: ClusterState, pool: Reservation, nodes: Sequence[ManagedNode]) -> None:
        self._cluster, self._pool, self._nodes = cluster, pool, nodes

    def refusal(self, workload: Workload) -> str:
        """A dry run's refusal, which is current, or else the controller's last one."""
        if (controller := workload.controller) is None:
            return ""
        refused = self._cluster.snapshot.refused_workloads.get(workload.key) if workload.missing_pods else None
        return refused or (controller.failure if workload.wanted else "")

    def why_waiting(self, workload: Workload, pod: Pod) -> str:
        if pod.gated:
            return "A scheduling gate holds it back."
        if pod.yields:
            return f"It yields, because its priority class {pod.priority_class} is negative. Name another class."
        if pod.nominated:
            there = self._cluster.snapshot.pods.get(pod.nominated, ())
            if any(other.deletion_timestamp and other.priority < pod.priority for other in there):
                return f"It waits for the pods that it preempted on {pod.nominated} to stop."
            return f"The scheduler has picked {pod.nominated} for it, and has not bound it yet."
        nodes, resource = self._nodes, workload.resource
        if resource and (workload.outside or not any(node.obj.size(resource) for node in nodes)):
            if not (nodes := [node for node in self._cluster.nodes.values() if node.obj.size(resource)]):
                return f"No node offers {resource}."
            return f"The reservation has no node of the kind that it needs. {self._misfits(pod, nodes)}"
        return self._misfits(pod, nodes) if nodes else "The reservation has no node."

    def _misfits(self, pod: Pod, nodes: Sequence[ManagedNode]) -> str:
        answers = misfits.misfits(self._cluster, pod, nodes)
        if all(answers.values()):
            return f"It does not fit {misfits.in_words(misfits.by_reason(answers))}."
        unjudged = f" Not checked: {some(pod.constraints.unjudged)}." if pod.constraints.unjudged else ""
        room = some((name for name, misfit in answers.items() if not misfit), 3)
        return f"By Bulkhead's model, {room} could take it.{unjudged}"

    def stranded(self, workload: Workload) -> int:
        """The wanted pods that are on a node which is down, and have no replacement."""
        if not (dead := self.on_dead_nodes.get(workload.key)):
            return 0
        counted = sum(1 for pod in dead if not pod.deletion_timestamp)
        return max(0, min(len(dead), workload.wanted * workload.pods_per_replica - sum(workload.pods) + counted))

    def waiting(self, workload: Workload) -> list[Pod]:
        """The pods with no node, but for those that are new, and a rollout's that wait their turn."""
        pods = self._stuck.get(workload.key, [])
        if workload.controller:
            return pods
        asked, pool = (workload.gpus_per_pod, workload.resource, workload.outside), self._pool
        return [pod for pod in pods if pool.discovery.request_of(pod.info, pool.obj) == asked]

    @cached_property
    def _stuck(self) -> Mapping[tuple[str, str], list[Pod]]:
        def is_stuck(pod: Pod) -> bool:
            turned_down = pod.unschedulable and not pod.nominated
            if pod.deletion_timestamp or self._pool.waits_its_turn(pod):
                return False
            return turned_down or self._cluster.clock.reached(pod.created + PATIENCE)

        return self._by_workload([pod for pod in (*self._own_pods(UNBOUND), *self._demoted()) if is_stuck(pod)])

    def _demoted(self) -> Iterator[Pod]:
        """The waiting pods that yield though their template names no class, because the cluster's default does."""
        controllers = (workload.controller for workload in self._pool.all_workloads)
        unranked = {controller.key for controller in controllers if controller and not controller.pod.priority_class}
        for pod in self._cluster.snapshot.pods.get(UNBOUND, ()):
            if pod.priority < 0 and not pod.loan and (pod.namespace, pod.controller) in unranked:
                yield pod

    @cached_property
    def on_dead_nodes(self) -> Mapping[tuple[str, str], list[Pod]]:
        return self._by_workload([pod for node in self._cluster.nodes_down for pod in self._own_pods(node)])

    def _own_pods(self, node: str) -> Iterator[Pod]:
        pool = self._pool
        for pod in self._cluster.snapshot.pods.get(node, ()):
            if self._cluster.serves(pod, pool) and pool.discovery.request_of(pod.info, pool.obj):
                yield pod

    @staticmethod
    def _by_workload(pods: Sequence[Pod]) -> Mapping[tuple[str, str], list[Pod]]:
        found = defaultdict(list)
        for pod in pods:
            found[pod.namespace, pod.controller or BARE_PODS].append(pod)
        return dict(found)
