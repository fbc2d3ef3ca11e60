"""How many nodes each pool asks the autoscaler for: a reservation for its shortfall, a burst pool for waiting pods.

What is asked is stored in the pool's status before a placeholder is created. So each node that comes is counted against
`maxNodes`, wherever a crash falls.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from bulkhead.api.base import format_time
from bulkhead.api.conditions import ConditionResult, Reason, count, some
from bulkhead.api.provisioning import ProvisioningStatus
from bulkhead.planner.allocation import node_supply, placeholders
from bulkhead.planner.allocation.assignment import Allocation, PoolAllocation
from bulkhead.planner.allocation.placeholders import WantedNode
from bulkhead.planner.demand.peak import Shape
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import PlaceholderChange, RemovePlaceholder
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import tolerated

_MOST_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Request:
    """One pool's `status.provisioning`, and its condition Provisioned."""

    status: ProvisioningStatus | None
    condition: ConditionResult | None = None


def provision(cluster: ClusterState, allocation: Allocation) -> tuple[Mapping[Pool, Request], list[PlaceholderChange]]:
    requests: dict[Pool, Request] = {}
    changes: list[PlaceholderChange] = []
    pods, spoken_for = placeholders.existing(cluster), set[str]()
    for pool in cluster.pools.by_name.values():
        stored = pool.obj.status.provisioning or ProvisioningStatus()
        if pool.provisioning is None:
            came = node_supply.provisioned(cluster, pool) if pool.obj.spec.provisioning else ()
            requests[pool] = Request(ProvisioningStatus(nodes=tuple(came)) if came else None)
            continue
        own, now = allocation.pools[pool], cluster.clock.now.replace(microsecond=0)
        arrived = _arrivals(cluster, pool, allocation, stored)
        came = sorted((*node_supply.provisioned(cluster, pool), *arrived))
        room = max(0, pool.provisioning.max_nodes - len(came))
        if isinstance(pool, Reservation):
            short = own.shortfall > 0
            wanted = _for_shortfall(cluster, pool, own, min(room, _MOST_AT_ONCE)) if short else []
        else:
            assert isinstance(pool, Burst)
            wanted = _for_waiting_pods(cluster, pool, own, spoken_for if room else set(spoken_for))
            short, wanted = bool(wanted), wanted[: min(room, _MOST_AT_ONCE)]
        status = ProvisioningStatus(
            asked_nodes=len(wanted),
            since=(stored.since or now) if short and room else None,
            last_arrival=(now if arrived else stored.last_arrival) if short and room else None,
            nodes=tuple(came),
        )
        requests[pool] = Request(status, _condition(cluster, pool, status, wanted, own.waits_until, short=short))
        may_create = stored.asked_nodes >= len(wanted) and not arrived
        changes += placeholders.changes(cluster, pool, wanted, pods.pop(pool.name, ()), may_create=may_create)
    return requests, changes + [RemovePlaceholder(pod) for left_over in pods.values() for pod in left_over]


def _arrivals(cluster: ClusterState, pool: Pool, allocation: Allocation, stored: ProvisioningStatus) -> list[str]:
    """The nodes of the kind asked for that have joined since, but for those that another pool asked for."""
    if not stored.asked_nodes or not stored.since:
        return []

    def is_another_pools(node: ManagedNode) -> bool:
        holder = allocation.desired_pools.get(node)
        return holder is not None and holder is not pool and holder.provisioning is not None

    def is_new(node: ManagedNode, since: datetime) -> bool:
        """Times have whole seconds. Within the same one, a node that a pool lists already was there first."""
        created, holder = node.obj.created, node.current_pool
        listed = holder is not None and node.name in holder.obj.status.nodes
        return created is not None and (created > since if listed else created >= since)

    return [
        node.name
        for node in node_supply.matching(cluster, pool)
        if is_new(node, stored.since) and node.obj.usable(pool.node_spec.resource)
        if node.name not in stored.nodes and not is_another_pools(node)
    ][: stored.asked_nodes]


def _for_shortfall(cluster: ClusterState, pool: Reservation, allocation: PoolAllocation, most: int) -> list[WantedNode]:
    """Add nodes one at a time, each where it helps most, and keep those up to the last that helped."""
    demand, fleet = pool.demand, Counter(allocation.fleet)
    if (gpus := node_supply.node_size(cluster, pool, demand.widest_pod)) is None:
        return [WantedNode(demand.widest_pod)][:most]  # The first node shows how many more it takes.
    places = {demand.shape(gpus, node.obj.labels) for node in node_supply.matching(cluster, pool)} or {Shape(gpus)}

    def missing(*more: Shape) -> tuple[int, int]:
        return demand.missing_after_failure(larger := fleet + Counter(more)), demand.missing(larger)

    def rank(shape: Shape) -> tuple[object, ...]:
        in_zone = sum(held.gpus * nodes for held, nodes in fleet.items() if held.zone == shape.zone)
        in_fabric = sum(held.gpus * nodes for held, nodes in fleet.items() if held.fabric == shape.fabric)
        return missing(shape), in_zone, -in_fabric, shape[:3]

    added: list[Shape] = []
    best, useful = missing(), 0
    while len(added) < most and best[0]:
        added.append(min(places, key=rank))
        fleet[added[-1]] += 1
        if (now := missing()) < best:
            best, useful = now, len(added)
    keys = demand.zone_label, demand.fabric_label
    return [
        WantedNode(gpus, tuple((k, v) for k, v in zip(keys, (shape.zone, shape.fabric), strict=True) if k and v))
        for shape in added[:useful]
    ]


def _for_waiting_pods(
    cluster: ClusterState, pool: Burst, allocation: PoolAllocation, spoken_for: set[str]
) -> list[WantedNode]:
    """A pod that could use several pools asks through the first that has room."""
    work, taint = WaitingWork(cluster, pool, allocation.nodes), pool_taint(pool.name)
    pods = work.pods(with_overflow=True) if pool.obj.spec.is_open(cluster.clock.now) else []
    pods = [pod for pod in pods if pod.uid not in spoken_for and tolerated(taint, pod.tolerations)]
    spoken_for.update(pod.uid for pod in pods)
    if not pods or not (sizes := work.without_room(pods)):
        return []
    if (gpus := node_supply.node_size(cluster, pool, max(sizes))) is None:
        return [WantedNode(max(sizes))]
    return [WantedNode(gpus) for _ in _packed(Counter({s: n for s, n in sizes.items() if s <= gpus}), gpus)]


def _packed(sizes: Counter[int], gpus: int) -> Iterator[int]:
    """Fill one node after another with the widest pods that still fit. Yields the GPUs left on each."""
    while sizes := +sizes:
        left = gpus
        for size in sorted(sizes, reverse=True):
            pods = min(sizes[size], left // size)
            sizes[size] -= pods
            left -= pods * size
        yield left


def _condition(
    cluster: ClusterState,
    pool: Pool,
    status: ProvisioningStatus,
    wanted: Sequence[WantedNode],
    waits_until: datetime | None,
    *,
    short: bool,
) -> ConditionResult:
    if not short:
        return ConditionResult(True, Reason.AS_DECLARED, "Needs no more nodes.")
    if status.since is None:
        came = f", and these came: {some(status.nodes)}" if status.nodes else ""
        message = f"Needs more nodes, but provisioning.maxNodes allows {len(status.nodes)}{came}."
        return ConditionResult(False, Reason.MAX_NODES_REACHED, message)
    if not wanted:
        return ConditionResult(False, Reason.SHORTFALL, "No more nodes like today's would end the shortfall.")
    asked = f"{count(len(wanted), 'node')} with {count(wanted[0].gpus, 'GPU')}"
    if refusal := cluster.snapshot.refused_placeholders.get(pool.name):
        return ConditionResult(False, Reason.PLACEHOLDER_REFUSED, f"Cannot ask for {asked}: {refusal}")
    where = f" in {some(places)}" if (places := {value for node in wanted for _, value in node.labels}) else ""
    waits = (
        f" Training keeps its nodes until {format_time(waits_until)}, since the peak is covered." if waits_until else ""
    )
    return ConditionResult(
        False,
        Reason.NODES_REQUESTED,
        f"Asks the autoscaler for {asked}{where}. None has come since "
        f"{format_time(status.last_arrival or status.since)}.{waits} If this lasts, run `bulkhead doctor`.",
    )
