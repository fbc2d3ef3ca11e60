"""Keeps nodes out of the burst pools for the serving pods that no reservation can hold.

Such a node trains for as long as no such pod runs there or wants to. Nothing is evicted: a pod that finds no room has
one node closed to new training, and starts as the work there ends.

A node outside the pools is open to every namespace. So one that a waiting pod of a namespace in no pool could take
stays in its burst pool, and the serving pod is let in there.
"""

from collections.abc import Container, Iterable, Iterator, Sequence

from bulkhead.planner.fit import reach
from bulkhead.planner.fit.node_view import surroundings_as_they_are
from bulkhead.planner.fit.room import Room
from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.actions import Tolerate
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.selectors import tolerated


def awaited_nodes(cluster: ClusterState, reserved: Container[ManagedNode]) -> set[ManagedNode]:
    """A node for each such pod that has none. A burst pool gives one back only for a pod that is unschedulable."""
    if not (pods := list(_without_a_node(cluster))):
        return set()
    infos = [volumes.resolve(pod.info, cluster.snapshot.storage)._replace(preempts=False) for pod in pods]
    nodes = [node for node in cluster.nodes.values() if not node.current_pool or reach.may_give_back(cluster, node)]
    contested = set(_contested(cluster, nodes))
    nodes = [node for node in nodes if node not in reserved and node not in contested]
    filters = Filters(infos, surroundings_as_they_are(cluster, nodes))
    views = {node: view for node in nodes if filters.classify(view := reach.empty(node)).accepts}
    room = Room(filters, views, lambda pod: not pod.deletion_timestamp)
    awaited: set[ManagedNode] = set()
    hopeless: set[tuple[int, bool]] = set()

    def cost(node: ManagedNode) -> tuple[bool, bool, int, str]:
        there = cluster.pods_on(node)
        return not (node.obj.managed.bare or node in awaited), not there.serving, len(there.foreign_pods), node.name

    for number, (pod, info) in enumerate(zip(pods, infos, strict=True)):
        if (kind := (filters.index[info], pod.unschedulable)) in hopeless:
            continue
        offered = sorted((node for node in views if pod.unschedulable or not node.current_pool), key=cost)
        free = set(room.free_for(info))
        draining = ((node, cluster.pods_on(node).foreign_pods) for node in offered if not pod.yields)
        found = next(((node, []) for node in offered if node in free), None) or next(
            room.clearings(info, draining), None
        )
        if found:
            room.place(str(number), info, *found)
            awaited.add(found[0])
        else:
            hopeless.add(kind)
    return awaited


def tolerations(cluster: ClusterState) -> Iterator[Tolerate]:
    """Lets such pods into the burst pools whose nodes cannot be given back. One that yields goes on waiting."""
    if not (pods := [pod for pod in _without_a_node(cluster) if pod.unschedulable and not pod.yields]):
        return
    held = (node for node in cluster.nodes.values() if reach.may_give_back(cluster, node) and node.obj.managed.tainted)
    contested, pools = _contested(cluster, held), {}
    for pod in pods:
        if (key := reach.needs(pod)) not in pools:
            holders = {node.current_pool for node in _that_would_run(cluster, [pod], contested)}
            pools[key] = sorted(pool.name for pool in holders if isinstance(pool, Burst) and not pool.on_demand)
        if missing := tuple(name for name in pools[key] if not tolerated(pool_taint(name), pod.tolerations)):
            yield Tolerate(pod, pools=missing, message="None of its reservations can hold a node for it.")


def _contested(cluster: ClusterState, nodes: Iterable[ManagedNode]) -> list[ManagedNode]:
    """The nodes that a waiting GPU pod of a namespace in no pool could take, were they outside the pools."""
    waiting = (pod for pod in cluster.snapshot.pods.get(UNBOUND, ()) if pod.unschedulable)
    return _that_would_run(cluster, [pod for pod in waiting if cluster.role(pod) is PodRole.UNDECLARED], nodes)


def _that_would_run(cluster: ClusterState, pods: Sequence[Pod], nodes: Iterable[ManagedNode]) -> list[ManagedNode]:
    """The nodes that would run one of the pods, if they were empty and in no pool."""
    filters = Filters(list(dict.fromkeys(volumes.resolve(pod.info, cluster.snapshot.storage) for pod in pods)))
    classes = ((node, filters.classify(reach.empty(node))) for node in nodes if pods)
    return [node for node, kind in classes if any(filters.slots(kind, index) for index in range(len(filters.pods)))]


def _without_a_node(cluster: ClusterState) -> Iterator[Pod]:
    """The pods that wait, oldest first, and then those that a controller is about to create, as in a rollout."""
    waiting = (pod for pod in cluster.snapshot.pods.get(UNBOUND, ()) if not (pod.gated or pod.deletion_timestamp))
    yield from sorted((pod for pod in waiting if reach.is_outside(cluster, pod)), key=lambda p: (p.created, p.name))
    for pool in cluster.pools.reservations:
        for workload in pool.all_workloads:
            if workload.outside and workload.controller:
                yield from [reach.with_usual_tolerations(workload.controller.pod)] * min(
                    workload.missing_pods, len(cluster.nodes)
                )
