"""The operator's share of `placement: Pack`. kube-scheduler and the ReplicaSet controller do the placing and removing.

A new pod prefers the node with the most serving pods. That alone would put a small workload on one node, and no score
of single nodes can tell a workload's second replica from its third. So the nodes are labelled as two halves, and a pod
also prefers the half with fewer of its own replicas, which outweighs packing only while that half has none.

On the way down, a ReplicaSet removes its pods of the lowest deletion cost first. Costs put the overflow first, then the
nodes that come free soonest, and last one pod on each of two nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from zlib import crc32

from bulkhead.api import names
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.actions import Rank
from bulkhead.planner.records.pods import OUR_COSTS, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode, gpus_of

_HALVES = ("a", "b")
_PACKED = (names.PACKED, "true")
_LAST, _RESERVED, _SHARED, _PER_GPU = 400_000_000, 200_000_000, 100_000_000, 10_000
"""What raises a pod's cost, from the weightiest down. Below them, a hash of the node's name breaks ties."""


def halves(cluster: ClusterState, allocation: Allocation) -> dict[ManagedNode, str]:
    """The half of each node that a packed reservation fills. A node keeps its half while the two stay even."""
    found = {}
    for pool in (pool for pool in cluster.pools.reservations if pool.packs_by == names.HALF):
        nodes = [node for node in allocation.pools[pool].nodes if node not in allocation.spares]
        sizes = Counter(dict.fromkeys(_HALVES, 0))
        for node in sorted(nodes, key=lambda node: not cluster.pods_on(node).serving):
            if (half := node.obj.managed.half) in _HALVES and 2 * sizes[half] < len(nodes):
                found[node] = half
                sizes[half] += 1
        for node in (node for node in nodes if node not in found):
            found[node] = min(_HALVES, key=sizes.__getitem__)
            sizes[found[node]] += 1
    return found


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
