"""Where a reservation's replicas of several pods lie, and which domains have room for one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records import groups
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import tolerated


class PlacedReplica(NamedTuple):
    """The GPU pods of one replica that have a node."""

    pods: list[Pod]
    """Its first pod comes first."""
    size: int
    """The GPU pods that it has when it is whole."""


def domains_with_room(nodes: Iterable[ManagedNode], key: str) -> set[str]:
    """The values of a label on those nodes that are already labelled as a place for a whole replica."""
    return {node.obj.labels[key] for node in nodes if node.obj.managed.replica_size and key in node.obj.labels}


def would_strand_its_workers(
    cluster: ClusterState, pool: Reservation, leader: Pod, nodes: Iterable[ManagedNode]
) -> bool:
    """Whether a waiting pod leads an exclusive group, and no domain with room is left among these nodes."""
    key = groups.exclusive_topology(leader.info)
    has_gpus = any(workload.key == (leader.namespace, leader.controller) for workload in pool.workloads)
    if not (has_gpus and any(peak.exclusive and peak.topology_key == key for peak in pool.demand.workloads)):
        return False

    def turn(pod: Pod) -> tuple[object, ...]:
        return not tolerated(pool_taint(pool.name), pod.tolerations), pod.created, pod.name

    waiting = (pod for pod in cluster.snapshot.pods[UNBOUND] if pod.namespace == leader.namespace)
    leaders = (pod for pod in waiting if groups.is_leader(pod.labels) and groups.exclusive_topology(pod.info) == key)
    return sum(turn(pod) < turn(leader) for pod in leaders) >= len(domains_with_room(nodes, key))


def placed_replicas(
    cluster: ClusterState, pool: Reservation, serving: ServingPods, nodes: Iterable[ManagedNode]
) -> list[PlacedReplica]:
    """The replicas on these nodes whose pods say which replica they belong to. Terminating pods are left out."""
    found: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
    for node in nodes:
        for pod in cluster.pods_on(node).serving:
            replica = groups.replica_of(pod.labels)
            if replica and pod.requests and cluster.serves(pod, pool) and not pod.deletion_timestamp:
                found[pod.namespace, pod.controller, replica].append(pod)
    ordered = (sorted(pods, key=lambda pod: (not groups.is_leader(pod.labels), pod.name)) for pods in found.values())
    return [PlacedReplica(pods, serving.replica_size(pods[0].kind)) for pods in ordered]
