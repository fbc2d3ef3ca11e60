"""Which pods must leave a reserved node. Serving pods are in none of the lists that are read here."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from math import ceil

from bulkhead.planner.actions import Cause, Eviction
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.clock import Clock
from bulkhead.planner.cluster_state import ClusterState, ManagedNode, gpus_of
from bulkhead.planner.pools import Reservation
from bulkhead.planner.snapshot import Pod

_RETRY = timedelta(seconds=2)
_SLACK = timedelta(seconds=2)


def leave_by(
    pods: Iterable[Pod],
    deadline: datetime,
    pool: str,
    cause: Cause,
    why: str,
    clock: Clock,
    *,
    respects_pdb: bool = False,
) -> Iterator[Eviction]:
    """Evict with as much of each pod's grace period as the deadline leaves.

    A polite eviction heeds disruption budgets for as long as the pod would still get its whole grace period.
    """
    for pod in pods:
        if pod.deletion_timestamp is None:
            grace = min(pod.grace, max(1, ceil((deadline - clock.now).total_seconds())))
            force = not respects_pdb or clock.reached(deadline - timedelta(seconds=pod.grace))
            if not force:
                clock.reached(clock.now + _RETRY)
            yield Eviction(pod, pool, cause, why, grace, force)
        elif pod.deletion_timestamp > deadline + _SLACK and pod.grace > 1:
            # Someone else began the deletion, with more time. A shorter grace counts from when they did.
            yield Eviction(
                pod, pool, cause, why, max(1, pod.grace - ceil((pod.deletion_timestamp - deadline).total_seconds()))
            )


def tenants(cluster: ClusterState, node: ManagedNode) -> Sequence[Pod]:
    """The outside pods that were on a node before its reservation was enforced."""
    foreign_pods = cluster.pods_on(node).foreign_pods
    if not foreign_pods or node.current_pool is not node.desired_pool or not node.state or not node.state.enforced:
        return foreign_pods
    listed, since = node.state.tenants, node.state.enforced_at
    return [p for p in foreign_pods if p.uid in listed or (since and p.created < since and not cluster.is_gpu_pod(p))]


def intruders(cluster: ClusterState, node: ManagedNode) -> list[Pod]:
    allowed = {pod.uid for pod in tenants(cluster, node)}
    return [pod for pod in cluster.pods_on(node).foreign_pods if pod.uid not in allowed]


def evictions(cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> Iterator[Eviction]:
    clock, within = cluster.clock, pool.obj.spec.healing.drain_within
    for node in allocation.incoming:
        if node.state and node.state.moving_to == pool.name and node.state.moving_since:
            why = f"The node {node.name} is moving to the reservation {pool.name}."
            pods = cluster.pods_on(node).foreign_pods
            yield from leave_by(
                pods, node.state.moving_since + within, pool.name, Cause.DRAIN, why, clock, respects_pdb=True
            )
    for node in allocation.nodes:
        if cluster.pods_on(node).foreign_pods:
            why = f"The node {node.name} is reserved for {pool.name}, and the pod has no loan."
            pods = [pod for pod in intruders(cluster, node) if not pod.deletion_timestamp]
            yield from leave_by(pods, clock.now + within, pool.name, Cause.INTRUDER, why, clock)
    why = f"Serving in the reservation {pool.name} needs these GPUs."
    yield from leave_by(
        _in_the_way(cluster, pool, allocation), clock.now + within, pool.name, Cause.DISPLACED, why, clock
    )


def _in_the_way(cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> Iterator[Pod]:
    """Tenants whose GPUs a serving pod waits for, where the scheduler could not preempt them itself."""
    waiting, resource = cluster.waiting.get(pool), pool.node_spec.resource
    if not waiting or not any(cluster.pods_on(node).foreign_pods for node in allocation.nodes):
        return
    free, movable = {}, {}
    for node in allocation.nodes:
        pods_there = cluster.pods_on(node)
        staying = (pod for pod in pods_there.gpu_pods if not pod.deletion_timestamp and pod not in pods_there.borrowers)
        free[node.name] = node.obj.usable(resource) - gpus_of(staying, resource)
        if pods := [pod for pod in tenants(cluster, node) if not pod.deletion_timestamp and pod.gpus(resource)]:
            movable[node.name] = sorted(pods, key=lambda pod: pod.gpus(resource))
    hopeless = set()
    for pod in sorted(waiting, key=lambda pod: (not pod.nominated, -pod.gpus(resource))):
        size = pod.gpus(resource)
        if size in hopeless:
            continue
        target = pod.nominated if pod.nominated in free else next((name for name in free if free[name] >= size), None)
        if target is None:
            able = (name for name, pods in movable.items() if free[name] + gpus_of(pods, resource) >= size)
            if (target := max(able, key=free.__getitem__, default=None)) is None:
                hopeless.add(size)
                continue
            while free[target] < size:
                victim = movable[target].pop()
                free[target] += victim.gpus(resource)
                yield victim
        free[target] -= size
