"""The nodes that a pod can still come to, now that the pools' taints cover them.

A taint keeps out the namespaces of other pools, and not a pool's own. So a pod can reach:

    the nodes of its namespace's pools, with a GPU or without
    if it is a serving namespace's, the nodes of the burst pools that it cannot do without
    the nodes whose taint it tolerates, and those in no pool

A pod that can reach no node which would run it, though the cluster has such a node, is stranded. The actions that let
pods in, the condition WorkloadsFit and `plan --check` all ask here.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Final

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.roles import FOREIGN, PodRole
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.model import NodeInfo, PodInfo
from bulkhead.scheduling.selectors import HOSTNAME, NODE_NAME, Toleration, sole_values, tolerated

UNLIMITED: Final = 1 << 30
_OUR_LABELS = (names.POOL, names.CLASS, names.LOAN, names.HALF)

Homes = list[tuple[Sequence[ManagedNode], int]]
"""Groups of alike nodes, each with how many such pods one of them would hold if it were empty."""


class Reach:
    """Judges pods, as admission has left them, against empty nodes. Whether there is room now is not the question."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._stranded: dict[Hashable, str | None] = {}

    def homes(self, pod: Pod) -> Homes:
        """The nodes that would run the pod, as they are or once Bulkhead has let it in."""
        filters, found = Filters([self._info(pod)]), []
        for alike in self._groups(filters):
            views = self._views(pod, alike[0])
            if slots := max((filters.slots(filters.classify(view), 0) * times for view, times in views), default=0):
                found.append((alike, slots))
        return found

    def why_stranded(self, pod: Pod) -> str | None:
        """None if the pod has a home, or if no node would run it even without Bulkhead."""
        if (key := needs(pod)) not in self._stranded:
            lost = [] if self.homes(pod) else self._nodes_without_pools(pod)
            self._stranded[key] = self.explain(pod, lost) if lost else None
        return self._stranded[key]

    def explain(self, pod: Pod, lost: Sequence[ManagedNode]) -> str:
        """Says who holds the nodes that a pod has lost, and what would give it one."""
        holders = {node.current_pool.name if node.current_pool else "no pool" for node in lost}
        role, own = self._cluster.role(pod), self._cluster.pools.of(pod.namespace)
        if not own and role is PodRole.BYSTANDER:
            fix = f"Add the toleration {{key: {names.POOL}, operator: Exists, effect: NoSchedule}}."
        elif not own:
            fix = "Add its namespace to a pool."
        elif outranks_must_finish(self._cluster, pod):
            fix = f"Set its priorityClassName to {names.HIGH_BURST_CLASS} or lower."
        elif pod.pool and any(node.current_pool in own for node in lost):
            fix = f"It selects the pool {pod.pool}: change its nodeSelector {names.POOL}."
        elif pod.namespace in self._cluster.pools.serving:
            fix = "Give its namespace a reservation whose spec.nodes selects one."
        elif any(isinstance(node.current_pool, Reservation) for node in lost):
            fix = "Add such a node, or leave one to its team by the reservation's spec.nodes or spec.failover."
        else:
            fix = "Give its team a burst pool whose spec.nodes selects one."
        return f"It needs {some((node.name for node in lost), 3)}, which it may not use in {some(holders)}. {fix}"

    def _nodes_without_pools(self, pod: Pod) -> list[ManagedNode]:
        info = self._info(pod)
        affinity = tuple(
            tuple(tuple(rule for rule in term if rule.key not in _OUR_LABELS) for term in terms)
            for terms in info.constraints.node_affinity
        )
        filters = Filters([info._replace(constraints=info.constraints._replace(node_affinity=affinity))])
        groups = (alike for alike in self._groups(filters) if filters.slots(filters.classify(empty(alike[0])), 0))
        return [node for alike in groups for node in alike]

    def _views(self, pod: Pod, node: ManagedNode) -> Iterator[tuple[NodeInfo, int]]:
        """Each way in which the pod could meet the node, and how many such nodes that stands for."""
        cluster, holder, role = self._cluster, node.current_pool, self._cluster.role(pod)
        if holder is None or self._admits(holder, pod):
            yield empty(node, node.obj.managed.labels), 1
        elif may_give_back(cluster, node) and is_outside(cluster, pod):
            yield empty(node), 1
        for pool in cluster.pools.of(pod.namespace):
            if pool in node.matches and node.obj.size(pool.node_spec.resource) and pool.resource_of(pod):
                ours = {names.POOL: pool.name, names.CLASS: pool.pool_class}
                is_free = not (isinstance(holder, Reservation) or node.is_pinned or cluster.pods_on(node).undeclared)
                if role is PodRole.SERVING and is_free:  # A reservation takes the node for a pod that waits.
                    yield empty(node, ours), 1
                if pool.provisioning:  # An autoscaler may bring more of its kind.
                    yield empty(node, ours | {HOSTNAME: ""})._replace(name=""), UNLIMITED

    def _admits(self, pool: Pool, pod: Pod) -> bool:
        cluster = self._cluster
        if not pool.enforced:
            return True
        if tolerated(pool_taint(pool.name), pod.tolerations):
            return isinstance(pool, Burst) or cluster.role(pod) not in FOREIGN
        if cluster.is_gpu_pod(pod):
            return pool in cluster.pools.of(pod.namespace) and bool(pool.resource_of(pod) or pod.claims)
        return pool in open_without_gpus(cluster, pod)

    def _info(self, pod: Pod) -> PodInfo:
        return volumes.resolve(pod.info, self._cluster.snapshot.storage)

    def _groups(self, filters: Filters) -> Iterable[Sequence[ManagedNode]]:
        if filters.tells_nodes_by_name:
            return ([node] for alike in self._alike for node in alike)
        return self._alike

    @cached_property
    def _alike(self) -> Sequence[Sequence[ManagedNode]]:
        by_likeness, groups = defaultdict(list), defaultdict[Hashable, list[ManagedNode]](list)
        for node in self._cluster.nodes.values():
            by_likeness[node.likeness].append(node)
        for nodes in by_likeness.values():
            node = nodes[0]
            is_busy = node.current_pool is None and bool(self._cluster.pods_on(node).undeclared)
            groups[node.obj.fingerprint, node.current_pool, node.obj.managed.pool, node.is_pinned, is_busy] += nodes
        return list(groups.values())


def open_without_gpus(cluster: ClusterState, pod: Pod) -> list[Pool]:
    """The pools whose toleration a pod with no GPU may be given, with its namespace's own first."""
    pools = list(cluster.pools.of(pod.namespace))
    if pod.namespace in cluster.pools.serving and not leads_a_group(cluster, pod):
        pools += cluster.pools.bursts
    if outranks_must_finish(cluster, pod):
        return []
    now = cluster.clock.now
    return [p for p in pools if not isinstance(p, Burst) or (not p.on_demand and p.obj.spec.is_open(now))]


def leads_a_group(cluster: ClusterState, pod: Pod) -> bool:
    """Whether the rest of its group must join the pod in its topology domain, as under a LeaderWorkerSet."""
    return any(term.selects(pod.info, cluster.snapshot.namespace_labels) for term in pod.constraints.affinity)


def outranks_must_finish(cluster: ClusterState, pod: Pod) -> bool:
    """Whether admission refuses a team's pod any pool's toleration, because it could preempt must-finish work."""
    return (
        pod.priority >= names.PRIORITIES[names.MUST_FINISH_CLASS]
        and pod.priority_class != names.MUST_FINISH_CLASS
        and any(pool.enforced and isinstance(pool, Burst) for pool in cluster.pools.of(pod.namespace))
    )


def is_outside(cluster: ClusterState, pod: Pod) -> bool:
    """Whether a serving namespace's GPU pod needs nodes that none of its reservations can hold."""
    if pod.pool or pod.loan or not (own := cluster.pools.serving.get(pod.namespace)) or not cluster.is_gpu_pod(pod):
        return False
    return own[0].discovery.reservation_of(pod.info) is None


def may_give_back(cluster: ClusterState, node: ManagedNode) -> bool:
    """Whether a burst pool holds the node, and can let it go."""
    pool = node.current_pool
    is_locked = node.is_pinned or node.name in cluster.snapshot.refused_nodes
    return isinstance(pool, Burst) and not pool.keeps_nodes and not is_locked


def named_by_teams(cluster: ClusterState) -> set[ManagedNode]:
    """The nodes that a team's pod, template or volume names as its only one."""
    snapshot, teams = cluster.snapshot, cluster.pools.training
    pods = (*(pod for there in snapshot.pods.values() for pod in there), *(made.pod for made in snapshot.controllers))
    selectors = {terms for pod in pods if pod.namespace in teams for terms in pod.constraints.node_affinity}
    for (namespace, _), claim in snapshot.storage.claims.items() if snapshot.storage else ():
        if namespace in teams and snapshot.storage:
            selectors.update(snapshot.storage.volumes.get(claim.volume, ()))
    named = set(sole_values(selectors))
    nodes = cluster.nodes.values() if named else ()
    return {node for node in nodes if node.name in named or node.obj.labels.get(HOSTNAME) in named}


def with_usual_tolerations(template: Pod) -> Pod:
    """Most GPU clusters have admission add a toleration for each extended resource that a pod asks for."""
    asked = (template.uncounted or template).requests
    added = tuple(Toleration(name, exists=True, effect="NoSchedule") for name in asked)
    return replace(template, tolerations=template.tolerations + added)


def names_nodes(info: PodInfo) -> bool:
    """Whether the pod tells apart nodes that differ only in their names."""
    selectors = *info.constraints.node_affinity, *info.constraints.volume_affinity
    return any(rule.key in (HOSTNAME, NODE_NAME) for terms in selectors for term in terms for rule in term)


def needs(pod: Pod) -> Hashable:
    """A key that pods share if they can reach the same nodes."""
    asked = tuple(pod.requests.items()), pod.claims, pod.machine
    return pod.namespace, asked, pod.tolerations, pod.pool, pod.constraints, pod.priority, pod.priority_class


def empty(node: ManagedNode, ours: Mapping[str, str] | None = None) -> NodeInfo:
    """The node with no pod and no taint of Bulkhead's, and of Bulkhead's labels only `ours`."""
    obj = node.obj
    labels, is_open = {**obj.labels, **(ours or {})}, obj.ready and not obj.cordoned
    return NodeInfo(node.name, {**obj.machine, **obj.allocatable}, labels, obj.foreign_taints, (), is_open)
