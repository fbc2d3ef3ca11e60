"""Tells Cluster Autoscaler, by an annotation, which waiting pods must not make it add a node.

It imagines a new node as a copy of a live one, with the pool label that the pod selects. The real node comes without
that label. If it then goes to another pool, the pod still waits, and Cluster Autoscaler adds the next.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from bulkhead.api import names
from bulkhead.planner.allocation import wanted_nodes
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import DelayScaleUp
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState


def scale_up_delays(cluster: ClusterState, allocation: Allocation) -> Iterator[DelayScaleUp]:
    """A pod keeps a delay that its author gave it. Trough work is meant for idle GPUs, and never asks for a node."""
    unbound = cluster.snapshot.pods.get(UNBOUND, ())
    waiting = [pod for pod in unbound if pod.unschedulable and not (pod.deletion_timestamp or pod.nominated)]
    namespaces = {pod.namespace for pod in waiting}
    held_back: dict[str, set[Pool]] = defaultdict(set)
    for pool in cluster.pools.by_name.values():
        if pool.enforced and not pool.failed and not namespaces.isdisjoint(pool.namespaces):
            for pod in _held_back(cluster, pool, allocation, waiting):
                held_back[pod.uid].add(pool)
    for pod in waiting:
        if pod.scale_up_delay in (None, names.NO_SCALE_UP):
            pools, against = cluster.pools.of(pod.namespace), held_back.get(pod.uid)
            if pod.priority_class == names.TROUGH_CLASS:
                delayed = any(pool.enforced for pool in pools)
            else:
                delayed = against is not None and all(pool in against for pool in pools if _could_grow_for(pool, pod))
            if delayed != bool(pod.scale_up_delay):
                yield DelayScaleUp(pod, delayed)


def _could_grow_for(pool: Pool, pod: Pod) -> bool:
    """Whether a team's pod could get a node in a pool. It asks as long as one such pool lets it."""
    is_open = isinstance(pool, Burst) and not pool.on_demand
    return is_open and pool.resource_of(pod) is not None and pod.pool in (None, pool.name)


def _held_back(cluster: ClusterState, pool: Pool, allocation: Allocation, waiting: Sequence[Pod]) -> Iterator[Pod]:
    """With `provisioning`, only placeholders ask. Without it pods do, unless their nodes would go to another pool.

    A reservation at `discovery.maxGpus` has all that it may have. For any other pool the next node may come pinned, and
    only a node that came without the label, and went elsewhere, shows otherwise.
    """
    own = allocation.pools[pool]
    if not pool.provisioning and any(node.is_pinned for node in own.nodes):
        return
    strayed = None if pool.provisioning else _last_stray(cluster, pool, allocation)
    if isinstance(pool, Reservation):
        pods = [pod for pod in waiting if cluster.serves(pod, pool) and wanted_nodes.is_for(pool, pod)]
        pods.sort(key=lambda pod: (pod.created, pod.name))
        discovery, widest = pool.obj.spec.discovery, max(map(pool.gpus_for, pods), default=0)
        is_full = discovery is not None and pool.size.gpus + widest > discovery.max_gpus
        is_full = is_full or any(pod.scale_up_delay == names.NO_SCALE_UP for pod in pods)  # The stray node may be gone.
    else:
        assert isinstance(pool, Burst)
        pods, is_full = WaitingWork(cluster, pool, ()).pods() if pool.provisioning or strayed else [], False
    if pods and (pool.provisioning or is_full or (strayed and strayed > pods[0].created)):
        short = 0 if pool.provisioning else own.shortfall
        for pod in pods:
            if short <= 0:
                yield pod
            short -= pool.gpus_for(pod)


def _last_stray(cluster: ClusterState, pool: Pool, allocation: Allocation) -> datetime | None:
    """When the newest node came that suits a pool, and that went unpinned to another burst pool or to none.

    One that a placeholder asked for says nothing of the nodes that pods would get.
    """
    asked_for = {node for supply in allocation.supplies.values() for node in supply.nodes}
    holders = ((node, allocation.desired_pools.get(node)) for node in cluster.nodes.values() if pool in node.matches)
    strays = (node for node, holder in holders if holder is not pool and not isinstance(holder, Reservation))
    unasked = (node for node in strays if node not in asked_for and not node.is_pinned)
    usable = (node.obj for node in unasked if node.obj.usable(pool.node_spec.resource))
    return max(filter(None, (node.created for node in usable)), default=None)
