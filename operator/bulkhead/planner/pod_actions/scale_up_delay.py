"""Tells Cluster Autoscaler, by an annotation, which waiting pods must not make it add a node.

It imagines a new node as a copy of a live one, with the pool label that the pod selects. The real node comes without
that label. If it then goes to another pool, the pod still waits, and Cluster Autoscaler adds the next.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bulkhead.api import names
from bulkhead.planner.allocation import node_supply, wanted_nodes
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import DelayScaleUp
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState


def scale_up_delays(cluster: ClusterState, allocation: Allocation) -> Iterator[DelayScaleUp]:
    """A pod that has a delay of its author's keeps it. One that could use several pools asks if any lets it."""
    if not (unbound := cluster.snapshot.pods.get(UNBOUND, ())):
        return
    verdicts: dict[str, list[bool]] = defaultdict(list)
    for pool in cluster.pools.by_name.values():
        if pool.enforced and (pods := _waiting_for(cluster, pool)):
            asking = {pod.uid for pod in _may_ask(cluster, pool, allocation, pods)}
            for pod in pods:
                verdicts[pod.uid].append(pod.uid in asking)
    for pod in unbound:
        if pod.unschedulable and not pod.deletion_timestamp and pod.scale_up_delay in (None, names.NO_SCALE_UP):
            is_trough = pod.priority_class == names.TROUGH_CLASS and any(
                pool.enforced for pool in cluster.pools.of(pod.namespace)
            )
            delayed = is_trough or not any(verdicts.get(pod.uid, [not (pod.nominated and pod.scale_up_delay)]))
            if delayed != bool(pod.scale_up_delay):
                yield DelayScaleUp(pod, delayed)


def _waiting_for(cluster: ClusterState, pool: Pool) -> list[Pod]:
    """The pool's own waiting pods, oldest first."""
    if isinstance(pool, Burst):
        return WaitingWork(cluster, pool, ()).pods()
    assert isinstance(pool, Reservation)
    pods = (pod for pod in cluster.snapshot.pods[UNBOUND] if pod.unschedulable and cluster.serves(pod, pool))
    return sorted((pod for pod in pods if wanted_nodes.is_for(pool, pod)), key=lambda pod: (pod.created, pod.name))


def _may_ask(cluster: ClusterState, pool: Pool, allocation: Allocation, pods: Sequence[Pod]) -> Iterator[Pod]:
    """With `provisioning`, only placeholders ask. Without it pods do, unless their nodes would go to another pool."""
    if pool.provisioning:
        return
    own = allocation.pools[pool]
    if any(node.is_pinned for node in own.nodes) or not _turns_nodes_away(cluster, pool, allocation, pods):
        yield from pods
        return
    short = own.shortfall
    for pod in pods:
        if short > 0:
            yield pod
        short -= pool.gpus_for(pod)


def _turns_nodes_away(cluster: ClusterState, pool: Pool, allocation: Allocation, pods: Sequence[Pod]) -> bool:
    """Whether the pool would take no node beyond its shortfall.

    A reservation at `discovery.maxGpus` has all that it may have. For any other pool, the next node may come pinned to
    it, and only a node that came without the label shows otherwise. One that a reservation took shows nothing.
    """
    if isinstance(pool, Reservation):
        discovery = pool.obj.spec.discovery
        is_capped = discovery and pool.size.gpus + max(map(pool.gpus_for, pods)) > discovery.max_gpus
        if is_capped or any(pod.scale_up_delay == names.NO_SCALE_UP for pod in pods):
            return True
    return any(
        node.obj.created
        and node.obj.created > pods[0].created
        and node.obj.usable(pool.node_spec.resource)
        and not node.is_pinned
        and (holder := allocation.desired_pools.get(node)) is not pool
        and not isinstance(holder, Reservation)
        for node in node_supply.matching(cluster, pool)
    )
