"""Proposes the evictions from reserved nodes, and from nodes that are on their way to a reservation.

These are candidates. The gate lets through only those that somebody gains by. No serving pod is ever among them.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from bulkhead.api.base import format_duration, format_time
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.evictions import Cause, Eviction, leave_by
from bulkhead.planner.records.node_fields import DWELL
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ManagedNode
from bulkhead.planner.state.preexisting import intruders, preexisting_pods


def proposals(coverage: Coverage) -> Iterator[Eviction]:
    cluster, pool, allocation = coverage.cluster, coverage.pool, coverage.allocation
    clock, deadline = cluster.clock, cluster.clock.now + pool.obj.spec.healing.drain_within
    pods_wait = bool(cluster.waiting.get(pool))
    for node in (*allocation.nodes, *closed_nodes(coverage)):
        pods = cluster.pods_on(node)
        if not pods.foreign_pods and not pods.yielding:
            continue
        why = f"The node {node.name} is reserved for {pool.name}, and the pod has no loan."
        yield from leave_by(intruders(cluster, node, pool), deadline, pool.name, Cause.INTRUDER, why, clock)
        preexisting = preexisting_pods(cluster, node, pool)
        yield from _out_of_time(coverage, node, preexisting)
        if pods_wait:  # A deletion that has begun is proposed again, so that it cannot be drawn out.
            why = f"Serving in the reservation {pool.name} needs these GPUs."
            yield from leave_by((*preexisting, *pods.yielding), deadline, pool.name, Cause.DISPLACED, why, clock)
        if node in coverage.finishing and (since := taken_at(node, pool)):
            why = f"The reservation {pool.name} needs {node.name} to absorb {pool.demand.failure}."
            yield from _drain([pod for pod in preexisting if pod.requests], since, pool, Cause.FAILOVER, why)


def closed_nodes(coverage: Coverage) -> list[ManagedNode]:
    """The nodes that are on their way to the reservation, and take no new pod."""
    name = coverage.pool.name
    return [node for node in coverage.allocation.incoming if node.state and node.state.moving_to == name]


def taken_at(node: ManagedNode, pool: Reservation) -> datetime | None:
    """When the reservation took the node from an enforced pool. None for a node that it adopted with its pods."""
    if node.state is None:
        return None
    if node.current_pool is not pool:
        return node.state.moving_since
    return node.state.enforced_at if node.state.finishing else None


def finishes_by(pool: Reservation, taken: datetime) -> datetime:
    """When the work on a node that was taken then is evicted, unless serving needs its room sooner."""
    healing, schedule = pool.obj.spec.healing, pool.schedule
    coming = (entry.starts_at - healing.drain_within for entry in schedule if not pool.clock.reached(entry.ends_at))
    return max(taken, min((taken + healing.finish_within, *coming)))


def _out_of_time(coverage: Coverage, node: ManagedNode, pods: Sequence[Pod]) -> Iterator[Eviction]:
    pool, healing, taken = coverage.pool, coverage.pool.obj.spec.healing, taken_at(node, coverage.pool)
    for pod in pods:
        if taken and (cause := coverage.serving.why_it_cannot_finish(pod)):
            why = f"The node {node.name} is moving to the reservation {pool.name}. {cause}"
            yield from _drain([pod], taken, pool, Cause.DRAIN, why)
    # An entry that ends before the first of these pods could be gone gains nothing by their eviction.
    soonest = min(healing.drain_within, timedelta(seconds=min((pod.grace for pod in pods), default=0))) + DWELL
    if pods and (entry := pool.clearing_for(healing.drain_within, soonest)):
        why = f"The schedule {entry.name} of the reservation {pool.name} begins at {format_time(entry.starts_at)}."
        begin = entry.starts_at - healing.drain_within
        yield from _drain(pods, max(begin, taken or begin), pool, Cause.SCHEDULE, why)
    elif taken and healing.finish_within and pool.clock.reached(taken + healing.finish_within):
        allowed = format_duration(healing.finish_within)
        why = f"The node {node.name} was reserved for {pool.name}, and the {allowed} to finish there have run out."
        yield from _drain(pods, taken + healing.finish_within, pool, Cause.DRAIN, why)


def _drain(pods: Sequence[Pod], begin: datetime, pool: Reservation, cause: Cause, why: str) -> Iterator[Eviction]:
    """Disruption budgets hold for drainWithin from `begin`. A pod that is evicted later still gets its grace period."""
    clock, within = pool.clock, pool.obj.spec.healing.drain_within
    if begin + within > clock.now:
        return leave_by(pods, begin + within, pool.name, cause, why, clock, respects_pdb=True)
    return leave_by(pods, clock.now + within, pool.name, cause, why, clock)
