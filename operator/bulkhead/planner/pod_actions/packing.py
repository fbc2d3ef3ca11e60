"""Sets pod-deletion-cost under `placement: Pack`, so that a scale-down empties whole nodes.

A ReplicaSet removes its pods of the lowest deletion cost first. Costs put the overflow first, then the nodes that come
free soonest, and last one pod on each of two nodes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from zlib import crc32

from bulkhead.api import names
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.actions import Rank
from bulkhead.planner.records.pods import OUR_COSTS, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of

_PACKED = (names.PACKED, "true")
_LAST, _RESERVED, _SHARED, _PER_GPU = 400_000_000, 200_000_000, 100_000_000, 10_000
"""What raises a pod's cost, from the weightiest down. Below them, a hash of the node's name breaks ties."""


def ranks(cluster: ClusterState, allocation: Allocation) -> Iterator[Rank]:
    """The label and the deletion cost of each running pod that lacks them. Costs that no longer apply are removed."""
    costs: dict[str, int] = {}
    pods: dict[str, Pod] = {}
    for pool in (pool for pool in cluster.pools.reservations if pool.packs_by):
        target = cluster.pools.overflow_of(pool)
        workloads: dict[tuple[str, str], dict[ManagedNode, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for node in (*allocation.pools[pool].nodes, *(allocation.pools[target].nodes if target else ())):
            for pod in cluster.pods_on(node).serving:
                if pod.namespace in pool.served and not pod.deletion_timestamp:
                    pods[pod.uid] = pod
                    workloads[pod.namespace, pod.workload][node].append(pod)
        for by_node in workloads.values():
            if all(map(_is_ours_to_rank, (pod for there in by_node.values() for pod in there))):
                costs |= _costs(cluster, pool, by_node)
    for pod in pods.values():
        if _PACKED not in pod.labels or pod.cost_of_ours != costs.get(pod.uid):
            yield Rank(pod, costs.get(pod.uid), packed=True)
    for there in cluster.snapshot.pods.values():
        yield from (Rank(pod, None) for pod in there.ranked if pod.uid not in pods and not pod.deletion_timestamp)


def _is_ours_to_rank(pod: Pod) -> bool:
    return pod.owner_kind == "ReplicaSet" and not pod.spreads and pod.deletion_cost == pod.cost_of_ours


def _costs(cluster: ClusterState, pool: Reservation, by_node: Mapping[ManagedNode, Sequence[Pod]]) -> dict[str, int]:
    """By UID, the costs of one workload's pods. Every workload breaks ties alike, so that all leave the same nodes."""
    resource, worth = pool.node_spec.resource, {}
    for node, pods in by_node.items():
        staying = [pod for pod in cluster.pods_on(node).serving if not pod.deletion_timestamp]
        worth[node] = (
            OUR_COSTS.start
            + _RESERVED * (node.current_pool is pool)
            + _SHARED * (len(staying) > len(pods))
            + _PER_GPU * min(gpus_of(staying, resource), _SHARED // _PER_GPU - 1)
            + crc32(node.name.encode()) % _PER_GPU
        )
    costs = {pod.uid: worth[node] for node, pods in by_node.items() for pod in pods}
    for node in sorted((node for node in by_node if node.current_pool is pool), key=worth.__getitem__)[-2:]:
        costs[min(by_node[node], key=lambda pod: (pod.created, pod.name)).uid] += _LAST
    return costs
