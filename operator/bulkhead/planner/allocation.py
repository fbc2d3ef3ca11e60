"""Gives every node an owner: reservations first, by precedence, and then the burst pools.

Nothing here remembers a decision. A pass reaches the same one again because what a pool already has ranks first.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from bulkhead.planner.allocator import ReservationAllocator
from bulkhead.planner.cluster_state import ClusterState, ManagedNode
from bulkhead.planner.demand import Shape
from bulkhead.planner.pools import Burst, Pool, Reservation
from bulkhead.planner.selection import Option, fewest, turns


@dataclass(slots=True)
class PoolAllocation:
    """What one pool has once the plan is carried out."""

    nodes: list[ManagedNode] = field(default_factory=list)
    incoming: list[ManagedNode] = field(default_factory=list)
    """Nodes that must be closed and drained first."""
    shortfall: int = 0
    rivals: set[str] = field(default_factory=set)
    """The burst pools that hold nodes which this one matches too."""
    busy: list[str] = field(default_factory=list)
    """Nodes that a burst pool would take, but for the GPU pods of others."""


def allocate(cluster: ClusterState) -> dict[Pool, PoolAllocation]:
    allocations = {pool: PoolAllocation() for pool in cluster.pools.by_name.values()}
    allocators = _fill_reservations(cluster)
    bursts_for: dict[frozenset[Pool], list[Burst]] = {}
    for node in cluster.nodes.values():
        if node.desired_pool is None:
            if (matching := bursts_for.get(node.matches)) is None:
                matching = bursts_for[node.matches] = [p for p in cluster.pools.bursts if p in node.matches]
            _give_to_burst(cluster, node, matching, allocations)
        if desired_pool := node.desired_pool:
            (
                allocations[desired_pool].nodes
                if desired_pool is node.current_pool or node.settled
                else allocations[desired_pool].incoming
            ).append(node)
    for allocator in allocators:
        allocations[allocator.pool].shortfall = allocator.shortfall
        _choose_spares(cluster, allocator.pool, allocator.chosen)
    return allocations


def _fill_reservations(cluster: ClusterState) -> list[ReservationAllocator]:
    members: dict[Pool, list[ManagedNode]] = defaultdict(list)
    expected: set[str] = set()
    for node in cluster.nodes.values():
        pool = node.current_pool
        if not isinstance(pool, Reservation):
            pool = None if pool and pool.enforced else _already_serving(cluster, node)
        if pool:
            members[pool].append(node)
            node.desired_pool = pool
        if node.state and node.state.moving_to:
            expected.add(node.state.moving_to)
    allocators = [ReservationAllocator(cluster, pool, members[pool]) for pool in cluster.pools.reservations]
    # Those that have enough let their surplus go first, so that no training is evicted while it stands idle.
    sufficient = [allocator.trim() for allocator in allocators]
    for allocator, enough in zip(allocators, sufficient, strict=True):
        if not enough or allocator.robbed:
            allocator.fill()
    for allocator in allocators:
        allocator.allow_for_scatter(expecting=allocator.pool.name in expected)
    return allocators


def _already_serving(cluster: ClusterState, node: ManagedNode) -> Reservation | None:
    """The reservation that takes a node outside any enforced pool because it serves there already."""
    pods_there = cluster.pods_on(node)
    if pods_there.undeclared:
        return None
    for pod in pods_there.serving:
        for pool in () if cluster.may_overflow(pod) else cluster.reservations_of(pod):
            if pool in node.matches and node.obj.size(pool.node_spec.resource) and not pool.obj.deleting:
                return None if pool.spec_invalid else pool
    return None


def _give_to_burst(
    cluster: ClusterState, node: ManagedNode, matching: list[Burst], allocations: dict[Pool, PoolAllocation]
) -> None:
    current_pool, obj = node.current_pool, node.obj
    if len(matching) == 1 and current_pool is matching[0] and obj.capacity.get(current_pool.node_spec.resource):
        node.desired_pool = current_pool  # most nodes, in most passes
        return
    able: list[Pool] = [pool for pool in matching if not pool.spec_invalid and obj.size(pool.node_spec.resource)]
    if isinstance(current_pool, Burst) and (
        current_pool in able
        or current_pool.spec_invalid
        or cluster.on_trial(node)
        or (
            not able and current_pool in matching and current_pool.node_spec.resource in obj.capacity
        )  # its driver is restarting
    ):
        node.desired_pool = current_pool
    elif able:
        pods_there = cluster.pods_on(node)
        if not pods_there.undeclared and all(cluster.may_overflow(pod) for pod in pods_there.serving):
            node.desired_pool = able[0]
    for pool in able:
        if node.desired_pool is None:
            allocations[pool].busy.append(node.name)
        elif pool is not node.desired_pool:
            allocations[pool].rivals.add(node.desired_pool.name)


def _choose_spares(cluster: ClusterState, pool: Reservation, chosen: dict[ManagedNode, Shape]) -> None:
    """The spares are the empty nodes that the peak does not need; the largest, and those that are spares already."""
    demand = pool.demand
    if not demand.failures:
        return
    in_use: list[Shape] = []
    empty: list[Option] = []
    for node, shape in chosen.items():
        state = node.state if node.current_pool is pool else None
        if state and state.replaced and state.out_since:
            continue
        pods_there = cluster.pods_on(node)
        if (pods_there.gpu_pods if state or node.settled else pods_there.serving) or node.name in cluster.lent:
            in_use.append(shape)
        else:
            empty.append(Option(node, shape))
    busy = Counter(in_use)
    empty.sort(key=lambda each: (each.shape.gpus, bool(each.node.state and each.node.state.spare), each.node.name))
    if demand.zone_label:  # pods keep off spares, so each zone should have some of the others
        turn = turns(busy, empty)
        empty.sort(key=lambda each: (bool(each.node.state and each.node.state.spare), turn[each.node]))
    working = {option.node for option in fewest(busy, empty, lambda fleet: not demand.missing(fleet))}
    for option in empty:
        option.node.spare = option.node not in working
