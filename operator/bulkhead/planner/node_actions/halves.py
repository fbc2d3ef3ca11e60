"""Labels the nodes of a reservation with `placement: Pack` as two halves, so that a workload has two nodes.

A new pod prefers the node with the most serving pods. That alone would put a small workload on one node, and no score
of single nodes can tell a workload's second replica from its third. So a pod also prefers the half with fewer of its
own replicas, which outweighs packing only while that half has none.
"""

from collections import Counter

from bulkhead.api import names
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.state.cluster import ClusterState, ManagedNode

_HALVES = ("a", "b")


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
