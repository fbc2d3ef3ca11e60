"""What an autoscaler could still add to a pool that has `provisioning`."""

from collections import Counter

from bulkhead.planner.pools.model import Pool
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


def provisioned(cluster: ClusterState, pool: Pool) -> list[str]:
    """The nodes that came for the pool and still exist, in whichever pool: each is still paid for."""
    stored = pool.obj.status.provisioning
    return [name for name in stored.nodes if name in cluster.nodes] if stored else []


def room(cluster: ClusterState, pool: Pool) -> int:
    """How many more nodes the pool may ask for."""
    return max(0, pool.provisioning.max_nodes - len(provisioned(cluster, pool))) if pool.provisioning else 0


def matching(cluster: ClusterState, pool: Pool) -> list[ManagedNode]:
    """Today's nodes of the kind that the pool would ask for, whoever holds them."""
    spec = pool.node_spec
    return [node for node in cluster.nodes.values() if node.obj.size(spec.resource) and spec.matches(node.obj.labels)]


def node_size(cluster: ClusterState, pool: Pool, widest_pod: int = 1) -> int | None:
    """The GPUs of the next node, if anything tells. Nodes that came before tell best."""
    if pool.provisioning and pool.provisioning.gpus_per_node:
        return pool.provisioning.gpus_per_node
    for nodes in (map(cluster.nodes.__getitem__, provisioned(cluster, pool)), matching(cluster, pool)):
        sizes = Counter(gpus for node in nodes if (gpus := node.obj.size(pool.node_spec.resource)) >= widest_pod)
        if sizes:
            return max(sizes, key=lambda gpus: (sizes[gpus], gpus))
    return None
