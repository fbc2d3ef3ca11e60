"""The pods that have found no node, and that more of a burst pool would help."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from bulkhead.api import names
from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.model import NodeInfo, PodInfo, PodSet
from bulkhead.scheduling.selectors import NODE_NAME, matches_all, tolerated
from bulkhead.scheduling.simulate import simulate

_OURS = (names.POOL, names.CLASS, names.LOAN, NODE_NAME)


class WaitingWork:
    """Judges waiting pods against one burst pool, as if they tolerated its taint."""

    def __init__(self, cluster: ClusterState, pool: Burst, nodes: Sequence[ManagedNode]) -> None:
        self._cluster, self._pool, self._resource = cluster, pool, pool.node_spec.resource
        self._nodes = [node for node in nodes if node.obj.usable(self._resource)]
        self.has_nodes = bool(self._nodes)
        self._labels = {names.POOL: pool.name, names.CLASS: names.BURST}

    def pods(self, *, with_overflow: bool = False) -> list[Pod]:
        """Those that an empty node of the pool could run, oldest first. Trough work only fills GPUs that idle."""
        teams, taint = frozenset(self._pool.namespaces), pool_taint(self._pool.name)
        serving = self._cluster.pools.serving if with_overflow else ()
        pods = [
            pod
            for pod in self._cluster.snapshot.pods.get(UNBOUND, ())
            if pod.unschedulable and self._pool.resource_of(pod) and pod.priority >= 0
            if not (pod.nominated or pod.deletion_timestamp or pod.loan)
            if pod.namespace in teams or (pod.namespace in serving and tolerated(taint, pod.tolerations))
            if self.selects(pod)
        ]
        if pods and self._nodes:  # With no node to judge by, the pod may suit one that an autoscaler brings.
            infos = list(map(self._info, pods))
            filters = Filters(list(dict.fromkeys(infos)), packed_resource=self._resource)
            classes = {filters.classify(node) for node in self._empty_nodes}
            runs = {
                info: any(filters.slots(node_class, index) for node_class in classes)
                for info, index in filters.index.items()
            }
            pods = [pod for pod, info in zip(pods, infos, strict=True) if runs[info]]
        return sorted(pods, key=lambda pod: (pod.created, pod.namespace, pod.name))

    def selects(self, pod: Pod) -> bool:
        """Whether the pod's selector and affinity allow the pool, other labels aside. One bound to a name does not."""
        affinity = tuple(
            tuple(tuple(requirement for requirement in term if requirement.key in _OURS) for term in terms)
            for terms in pod.info.constraints.node_affinity
        )
        return matches_all(affinity, self._labels)

    def without_room(self, pods: Sequence[Pod]) -> Counter[PodInfo]:
        """By their kind, the pods that the pool has no room for now. The scheduler may be about to place the rest."""
        kinds = Counter(self._info(pod)._replace(preempts=False) for pod in pods)
        filters = Filters(list(kinds), packed_resource=self._resource)
        nodes = Counter(filters.classify(self._node_info(node, empty=False)) for node in self._nodes)
        unplaced = simulate(filters, nodes, [PodSet(info, number) for info, number in kinds.items()])
        # Nothing says that a new node would offer another GPU resource, and none makes up for a missing volume.
        helped = (info for info in kinds if info.request(self._resource) and not info.constraints.blocker)
        return Counter(dict(zip(kinds, unplaced, strict=True))) & Counter({info: kinds[info] for info in helped})

    @cached_property
    def _empty_nodes(self) -> list[NodeInfo]:
        return [self._node_info(node, empty=True) for node in self._nodes]

    def _info(self, pod: Pod) -> PodInfo:
        return volumes.resolve(pod.info, self._cluster.snapshot.storage)

    def _node_info(self, node: ManagedNode, *, empty: bool) -> NodeInfo:
        obj = node.obj
        pods = tuple(pod.info for pod in node.pods if pod.daemon_set or not (empty or pod.placeholder_of))
        labels = {**obj.labels, **self._labels}
        return NodeInfo(node.name, {**obj.machine, **obj.allocatable}, labels, obj.foreign_taints, pods)
