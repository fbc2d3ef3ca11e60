"""Decides which pool each node should be in: reservations first, by precedence, and then the burst pools.

Nothing here remembers a decision. A reconcile reaches the same one again because what a pool already has ranks first.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.allocator import ReservationAllocator
from bulkhead.planner.allocation.outside import awaited_nodes
from bulkhead.planner.allocation.renewal import Renewal, renew
from bulkhead.planner.allocation.selection import Option, minimal_options, zone_turns
from bulkhead.planner.demand.peak import Shape
from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.state.cluster import ClusterState, ManagedNode

_RESTORE = timedelta(minutes=5)
"""How long a node waits for a pool that has vanished. A backup tool or Git brings the pools back one at a time."""


@dataclass(frozen=True, slots=True)
class PoolAllocation:
    """What one pool has once the plan is carried out."""

    nodes: Sequence[ManagedNode]
    incoming: Sequence[ManagedNode]
    """Nodes that must be closed and drained first."""
    shortfall: int = 0
    rivals: frozenset[str] = frozenset()
    """The burst pools that hold nodes which this burst pool matches too."""
    busy: Sequence[str] = ()
    """Nodes that this burst pool would take, but for the GPU pods of others."""
    fleet: Mapping[ManagedNode, Shape] = field(default_factory=dict)
    """For a reservation with `provisioning`, the nodes that it has or could take."""
    judged_by_pods: bool = False
    """Whether its pods have been without room for so long that all their needs count, and not only their GPUs."""
    costly: Sequence[ManagedNode] = ()
    """The nodes whose training it will stop, unless new ones take their place."""
    waits_until: datetime | None = None
    """Until when this reservation leaves training its nodes, in the hope of new ones."""
    renewal: Renewal = field(default_factory=Renewal)

    @property
    def renewing(self) -> Sequence[ManagedNode]:
        """The member for which a successor is wanted now, if any."""
        old = self.renewal.current
        return (old.node,) if old and self.renewal.lacks_node and not self.shortfall else ()

    def offered(self, resources: Collection[str]) -> tuple[str, ...]:
        """Those of some resources that its nodes have."""
        nodes = (*self.nodes, *self.incoming) if resources else ()
        return tuple(resource for resource in sorted(resources) if any(node.obj.size(resource) for node in nodes))


@dataclass(frozen=True, slots=True)
class Allocation:
    """The result of the allocation phase."""

    desired_pools: Mapping[ManagedNode, Pool]
    """A node that is absent should be in no pool."""
    pools: Mapping[Pool, PoolAllocation]
    needed: frozenset[ManagedNode]
    """The nodes that their reservation counts on."""
    spares: frozenset[ManagedNode]
    serving: Mapping[Reservation, ServingPods] = field(repr=False)
    supplies: Mapping[Pool, node_supply.Supply] = field(repr=False)


def allocate(cluster: ClusterState) -> Allocation:
    desired: dict[ManagedNode, Pool] = {}
    supplies = node_supply.supplies(cluster)
    allocators = {filled.pool: filled for filled in _fill_reservations(cluster, desired, supplies)}
    renewals = {pool: renew(cluster, allocator, desired) for pool, allocator in allocators.items()}
    nodes: dict[Pool, list[ManagedNode]] = defaultdict(list)
    incoming: dict[Pool, list[ManagedNode]] = defaultdict(list)
    rivals, busy = defaultdict(set), defaultdict(list)
    matching: dict[frozenset[Pool], list[Burst]] = {}
    awaited = awaited_nodes(cluster, desired)
    starting = {node for pool in allocators if pool in supplies for node in supplies[pool].starting}
    for node in cluster.nodes.values():
        if node in starting and node not in desired and node.current_pool is None:
            continue  # Training that started there would be stopped as soon as the reservation could use the node.
        if (pool := desired.get(node)) is None:
            if awaits_its_pool(cluster, node):
                continue
            if (bursts := matching.get(node.matches)) is None:
                bursts = matching[node.matches] = [burst for burst in cluster.pools.bursts if burst in node.matches]
            pool, passed_over = (None, [*bursts]) if node in awaited else _burst_pool_for(cluster, node, bursts)
            for loser in passed_over:
                rivals[loser].add(pool.name) if pool else busy[loser].append(node.name)
        if pool:
            desired[node] = pool
            (nodes if pool is node.current_pool or node.moves_at_once(pool) else incoming)[pool].append(node)
    pools = {
        pool: PoolAllocation(nodes[pool], incoming[pool], rivals=frozenset(rivals[pool]), busy=busy[pool])
        for pool in cluster.pools.by_name.values()
    }
    for reservation, allocator in allocators.items():
        pools[reservation] = replace(pools[reservation], shortfall=allocator.shortfall)
        if reservation.provisioning:
            pools[reservation] = replace(
                pools[reservation],
                fleet=allocator.within_reach,
                judged_by_pods=allocator.judged_by_pods,
                costly=allocator.costly,
                waits_until=allocator.waits_until,
            )
    pools |= {pool: replace(pools[pool], renewal=renewal) for pool, renewal in renewals.items()}
    return Allocation(
        desired_pools=desired,
        pools=pools,
        needed=frozenset().union(*(nodes[pool] if pool.keeps_nodes else a.chosen for pool, a in allocators.items())),
        spares=frozenset().union(*(_spares(cluster, allocator, nodes[pool]) for pool, allocator in allocators.items())),
        serving={pool: allocator.serving for pool, allocator in allocators.items()},
        supplies=supplies,
    )


def awaits_its_pool(cluster: ClusterState, node: ManagedNode) -> bool:
    """Whether a node keeps the marks of a pool that does not exist. Only a reservation that is short may take it."""
    state = node.obj.managed.state
    if node.current_pool or not state or any(pool.name == state.pool for pool, _ in cluster.pools.inert):
        return False
    return not cluster.clock.reached((state.orphaned_at or cluster.clock.now) + _RESTORE)


def _fill_reservations(
    cluster: ClusterState, desired: dict[ManagedNode, Pool], supplies: Mapping[Pool, node_supply.Supply]
) -> list[ReservationAllocator]:
    members: dict[Pool, list[ManagedNode]] = defaultdict(list)
    expecting = {pool.name for pool, supply in supplies.items() if supply.starting}
    for node in cluster.nodes.values():
        pool = node.current_pool
        if not isinstance(pool, Reservation):
            pool = (
                None if pool and (pool.enforced or pool.failed or node.is_pinned) else _already_serving(cluster, node)
            )
        if pool:
            members[pool].append(node)
            desired[node] = pool
        if node.state and node.state.moving_to:
            expecting.add(node.state.moving_to)
    allocators = [
        ReservationAllocator(cluster, pool, members[pool], desired, supplies.get(pool))
        for pool in cluster.pools.reservations
    ]
    # Reservations that have enough let their surplus go first, so that no training is evicted while it stands idle.
    sufficient = [allocator.trim() for allocator in allocators]
    for allocator, enough in zip(allocators, sufficient, strict=True):
        if not enough or allocator.lost_nodes:
            allocator.fill()
    for allocator in allocators:
        allocator.settle(expecting=allocator.pool.name in expecting)
    return allocators


def _already_serving(cluster: ClusterState, node: ManagedNode) -> Reservation | None:
    """The reservation that takes a node outside any enforced pool, because its pods serve there already."""
    pods = cluster.pods_on(node)
    if pods.undeclared or node.name in cluster.snapshot.refused_nodes or awaits_its_pool(cluster, node):
        return None
    for pod in pods.serving:
        for pool in () if cluster.may_overflow(pod) else cluster.reservations_of(pod):
            if pool in node.matches and node.obj.size(pool.node_spec.resource) and not pool.obj.deleting:
                return None if pool.keeps_nodes else pool
    return None


def _burst_pool_for(cluster: ClusterState, node: ManagedNode, matching: list[Burst]) -> tuple[Pool | None, list[Pool]]:
    """The burst pool that gets a node which no reservation wants, and the other burst pools that could have used it."""
    current, obj = node.current_pool, node.obj
    if obj.managed.bare and not all(map(cluster.may_overflow, cluster.pods_on(node).serving)):
        current = None  # It was given back for these pods, and the pool's status has yet to strike it off.
    if len(matching) == 1 and current is matching[0] and obj.capacity.get(current.node_spec.resource):
        return current, []  # most nodes, most of the time
    if node.name in cluster.snapshot.refused_nodes:
        return current, []
    able: list[Pool] = [pool for pool in matching if not pool.keeps_nodes and obj.size(pool.node_spec.resource)]
    chosen: Pool | None = None
    if isinstance(current, Burst) and (
        current in able or current.keeps_nodes or cluster.on_trial(node) or _is_restarting(node, current, bool(able))
    ):
        chosen = current
    elif able:
        pods = cluster.pods_on(node)
        if not pods.undeclared and all(cluster.may_overflow(pod) for pod in pods.serving):
            chosen = able[0]
    return chosen, [pool for pool in able if pool is not chosen]


def _is_restarting(node: ManagedNode, pool: Burst, wanted_elsewhere: bool) -> bool:
    """Whether a burst node only seems unsuitable because its device plugin or its feature discovery is restarting."""
    spec, obj = pool.node_spec, node.obj
    if pool in node.matches:
        return not wanted_elsewhere and spec.resource in obj.capacity
    unchanged = pool.obj.status.observed_generation == pool.obj.metadata.generation
    return unchanged and spec.product_label not in obj.labels and spec.selector.matches(obj.labels)


def _spares(cluster: ClusterState, allocator: ReservationAllocator, held: Sequence[ManagedNode]) -> set[ManagedNode]:
    """The empty nodes that the peak does not need: those that suit the pods best, the largest, and today's spares."""
    pool, demand = allocator.pool, allocator.pool.demand
    if pool.keeps_nodes:
        return {node for node in held if node.state and node.state.spare}
    if not demand.failures:
        return set()
    in_use: list[Shape] = []
    empty: list[Option] = []
    for node, shape in allocator.chosen.items():
        state = node.state if node.current_pool is pool else None
        if state and state.replaced and state.out_since:
            continue
        pods = cluster.pods_on(node)
        if pods.gpu_pods or node.name in cluster.lent:
            in_use.append(shape)
        else:
            doubted = state and state.out_since
            empty.append(Option(node, shape, misfits=0 if doubted else allocator.serving.misfits(node, shape.gpus)))

    def is_spare(option: Option) -> bool:
        return bool(option.node.state and option.node.state.spare)

    busy = Counter(in_use)
    empty = [option for option in empty if option.misfits < 1 and not allocator.serving.gpus.why_no_spare(option.node)]
    empty.sort(key=lambda option: (-option.misfits, option.shape.gpus, is_spare(option), option.node.name))
    if demand.zone_label:  # pods keep off spares, so each zone should have some of the other nodes
        turn = zone_turns(busy, empty)
        empty.sort(key=lambda option: (is_spare(option), turn[option.node]))
    working = minimal_options(busy, empty, lambda fleet: not demand.missing(fleet))
    return {option.node for option in empty} - {option.node for option in working}
