"""Counts GPUs by what they are doing, and the GPUs that waiting pods ask for. The map and metrics read this."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from enum import StrEnum

from bulkhead.planner.pools.model import Pool
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.pods import UNBOUND
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of


class State(StrEnum):
    """What a GPU is doing."""

    SERVING = "serving"
    SPARE = "spare"
    IDLE = "idle"
    LENT = "lent"
    TRAINING = "training"
    UNAVAILABLE = "unavailable"
    """On a node that is NotReady, cordoned but empty, or short of them."""


def resource_of(node: ManagedNode) -> str | None:
    """The resource that is counted on a node: its pool's, or else the GPU that it has most of."""
    if node.current_pool:
        return node.current_pool.node_spec.resource
    known = (resource for resource in node.obj.capacity if resource.startswith(KNOWN_GPUS))
    return max(known, key=node.obj.size, default=None)


def on_node(cluster: ClusterState, node: ManagedNode) -> Counter[State]:
    """Each of a node's GPUs, in exactly one state. All of a lent node's are lent, whether or not they are in use."""
    obj, resource = node.obj, resource_of(node)
    if resource is None:
        return Counter()
    size = max(obj.size(resource), node.state.gpus if node.state else 0)
    if not obj.ready:
        return +Counter({State.UNAVAILABLE: size})
    pods = cluster.pods_on(node)
    serving = min(size, gpus_of(pods.serving, resource))
    training = min(size - serving, pods.used(resource) - gpus_of((*pods.serving, *pods.borrowers), resource))
    used = serving + training
    lent = node.name in cluster.lent
    free = max(0, (obj.allocatable.get(resource, 0) if lent else obj.usable(resource)) - used)
    spare = node.state and node.state.spare and not pods.gpu_pods
    rest = State.LENT if lent else State.SPARE if spare else State.IDLE
    return +Counter(
        {State.SERVING: serving, State.TRAINING: training, rest: free, State.UNAVAILABLE: size - used - free}
    )


def fault(node: ManagedNode, resource: str) -> str:
    """Why some of a node's GPUs take no pod, such as "NotReady" or "7 of 8 GPUs work". Empty if they all do."""
    obj, pool, offered = node.obj, node.current_pool, node.obj.allocatable.get(resource, 0)
    known = node.state.gpus if node.state and pool and pool.node_spec.resource == resource else 0
    size = max(obj.size(resource), known)
    faults = {
        "NotReady": not obj.ready,
        "being removed": obj.leaving,
        "cordoned": obj.cordoned and not obj.leaving,
        "rejects pods": obj.rejects_pods,
        f"{offered} of {size} GPUs work": obj.ready and offered < size,
    }
    return ", ".join(words for words, applies in faults.items() if applies)


def waiting(cluster: ClusterState) -> Mapping[Pool, list[int]]:
    """By pool, the GPUs of each pod that has no node. A pod that could use several pools counts in the first."""
    found = defaultdict(list)
    for pod in cluster.snapshot.pods.get(UNBOUND, ()):
        if pod.requests and not pod.deletion_timestamp and not pod.loan:
            selected = cluster.pools.by_label.get(pod.pool or "")
            usable = (pool for pool in cluster.pools.of(pod.namespace) if pod.pool is None or pool is selected)
            if first := next((pool for pool in usable if pool.resource_of(pod)), None):
                found[first].append(first.gpus_for(pod))
    return found
