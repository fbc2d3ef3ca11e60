"""Sorts a reservation's running pods into the replicas that span several of them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records import groups
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


class PlacedReplica(NamedTuple):
    """The GPU pods of one replica that have a node."""

    pods: list[Pod]
    """Its first pod comes first."""
    size: int
    """The GPU pods that it has when it is whole."""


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
