"""Renews a reservation's Karpenter nodes one at a time, when they have drifted and before they expire.

The reservation first takes one more node. Once it can do without the old one, it releases that to Karpenter, which
drains it. A drifted node only loses its protection, so that the NodePool's disruption budgets still hold. An expiring
node has its NodeClaim deleted, which is what expiry would do a little later to all the nodes at once.

The NodeClaims give the same order in every plan. Status remembers only when the current renewal began.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.planner.allocation.allocator import ReservationAllocator
from bulkhead.planner.allocation.selection import Option, Tier, by_harm
from bulkhead.planner.fit.failover import FailoverModel
from bulkhead.planner.fit.node_view import Occupancy
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.planner.records.node_fields import DO_NOT_DISRUPT
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.health import is_whole
from bulkhead.scheduling.selectors import matches_all

TURN: Final = timedelta(hours=2)
"""The time allowed for one renewal: the launch, the drain, and the start of the replicas that moved."""


class AgingNode(NamedTuple):
    """A reserved node that has drifted or will expire."""

    node: ManagedNode
    claim: NodeClaim
    due_at: datetime
    late_at: datetime | None = None
    """When any more delay would let this node or a later one expire. None if the cause is drift."""


@dataclass(frozen=True, slots=True)
class Renewal:
    """One reservation's aging nodes in their order, and how far the renewal of the first has come."""

    queue: Sequence[AgingNode] = ()
    current: AgingNode | None = None
    lacks_node: bool = False
    """No node is to be had that could take the place of the current one."""
    joining: ManagedNode | None = None
    """The successor, while it is on its way into the reservation."""
    replaced: bool = False
    """The reservation no longer counts on the current node."""
    waits_for: str = ""
    """What must happen before the current node is released, or before a drifted node's renewal can begin."""

    def has_replaced(self, node: ManagedNode) -> bool:
        return self.replaced and self.current is not None and self.current.node is node

    @property
    def released(self) -> bool:
        return self.replaced and not self.waits_for

    @property
    def claim_to_delete(self) -> NodeClaim | None:
        old = self.current
        return old.claim if old and self.released and old.late_at and not is_going(old) else None


def is_going(aging: AgingNode) -> bool:
    """Whether Karpenter has begun to remove the node."""
    return aging.claim.deleting or aging.node.obj.leaving


def renew(cluster: ClusterState, allocator: ReservationAllocator, desired: dict[ManagedNode, Pool]) -> Renewal:
    """Take a successor for the first node that is due, and drop that node from the chosen ones once it has come."""
    pool = allocator.pool
    if not cluster.snapshot.node_claims or not pool.enforced or pool.keeps_nodes or pool.obj.deleting:
        return Renewal()
    queue = _queue(cluster, pool, allocator.held)
    if all(aging.due_at > cluster.clock.now for aging in queue):
        return Renewal(queue)
    due = [aging for aging in queue if aging.due_at <= cluster.clock.now or is_going(aging)]
    old = next((aging for aging in due if aging.late_at or is_going(aging) or not _guests(cluster, aging.node)), None)
    if old is None:
        return Renewal(queue, waits_for=_guests(cluster, due[0].node))
    desired[old.node] = pool  # Training that started on it in another pool would soon be stopped.
    if old.node.obj.leaving:
        return Renewal(queue, old, replaced=True)
    late = old.late_at is not None and cluster.clock.reached(old.late_at)
    if old.node in allocator.chosen:
        rest = {node: shape for node, shape in allocator.chosen.items() if node is not old.node}
        if not _can_do_without(cluster, allocator, old.node):
            successor = None if allocator.shortfall else _successor(cluster, allocator, old, len(queue), late=late)
            if successor is None:
                return Renewal(queue, old, lacks_node=True)
            desired[successor.node] = pool
            if successor.node.current_pool is not pool:
                return Renewal(queue, old, joining=successor.node, waits_for=f"{successor.node.name} to join")
            rest[successor.node] = successor.shape
        allocator.chosen = rest
    return Renewal(queue, old, replaced=True, waits_for=next(_obstacles(cluster, allocator, old, late=late), ""))


def started_at(pool: Reservation, node: ManagedNode) -> datetime:
    """When a node's renewal began, or else now."""
    stored = (entry.started_at for entry in pool.obj.status.renewal if entry.name == node.name)
    return next(stored, None) or pool.clock.now.replace(microsecond=0)


def _queue(cluster: ClusterState, pool: Reservation, members: Sequence[ManagedNode]) -> list[AgingNode]:
    """First the nodes that are being drained, then those due for expiry, those that drifted, and those not yet due.

    Each node's turn ends before it expires and before the next one's begins, with one more turn to spare. If
    renewals begin too late for that, their turns share the time that is left.
    """
    claims, clock = cluster.snapshot.node_claims, cluster.clock
    known = [(node, claims[node.name]) for node in members if node.name in claims and _is_in_use(cluster, node)]
    expiring = sorted(((c.expires_at, n.name, n, c) for n, c in known if c.expires_at), reverse=True)
    queue: dict[ManagedNode, AgingNode] = {}
    turn_begins = None
    for expires_at, _, node, claim in expiring:
        turn_begins = min(expires_at, turn_begins or expires_at) - TURN
        life = expires_at - claim.created  # With a short life, a new node must not be due as soon as it comes.
        due_at, late_at = max(turn_begins - TURN, claim.created + life / 2), max(turn_begins, expires_at - life / 4)
        began, turns = started_at(pool, node), (expires_at - turn_begins) / TURN + 1
        if clock.now >= due_at:
            late_at = max(late_at, began + (expires_at - began) / turns)
        queue[node] = AgingNode(node, claim, due_at, late_at)
    for node, claim in known:
        is_due = node in queue and clock.reached(queue[node].due_at)
        if claim.drifted_since and not is_due and not _is_kept_by_hand(node):
            queue[node] = AgingNode(node, claim, min(claim.drifted_since, clock.now))

    def order(aging: AgingNode) -> tuple[bool, bool, bool, datetime, str]:
        return not is_going(aging), aging.due_at > clock.now, not aging.late_at, aging.due_at, aging.node.name

    return sorted(queue.values(), key=order)


def _is_in_use(cluster: ClusterState, node: ManagedNode) -> bool:
    """False for a node that healing has given up, and for one that is leaving and has been drained."""
    if node.obj.leaving:
        return bool(cluster.pods_on(node).serving)
    return not (node.state and node.state.replaced and node.state.out_since)


def _is_kept_by_hand(node: ManagedNode) -> bool:
    """Whether somebody else's annotation keeps Karpenter from acting on drift."""
    own = node.state.own_annotations if node.state else ()
    return DO_NOT_DISRUPT in node.obj.managed.autoscaler_annotations and DO_NOT_DISRUPT not in own


def _guests(cluster: ClusterState, node: ManagedNode) -> str:
    """Names the training on a node that is worth more than an early end to its drift."""
    if (borrow := cluster.lent.get(node.name)) and not borrow.spec.burst_pool:
        return f"the borrow {borrow.namespace}/{borrow.name} to give {node.name} back"
    work = [pod for pod in cluster.pods_on(node).foreign_pods if pod.requests and not pod.deletion_timestamp]
    finishing = [pod.key for pod in work if pod.priority_class != names.TROUGH_CLASS]
    return f"{some(finishing)} to finish on {node.name}" if finishing else ""


def _can_do_without(cluster: ClusterState, allocator: ReservationAllocator, old: ManagedNode) -> bool:
    """Whether the other chosen nodes hold the peak, and would absorb a failure as well with the old node's pods."""
    pool, serving = allocator.pool, allocator.serving
    rest = {node: shape for node, shape in allocator.chosen.items() if node is not old}
    if pool.demand.missing_after_failure(Counter(rest.values())):
        return False
    gpus = {node: shape.gpus for node, shape in rest.items()}
    if serving.is_known and serving.demand.missing_after_failure(serving.fleet(gpus)):
        return False
    drained = replace(old, obj=replace(old.obj, leaving=True), likeness=-1)
    after = FailoverModel(cluster, pool, serving, gpus | {drained: 0}, Occupancy.AT_REST, candidates=[old])
    if after.serving_gpus + after.waiting_gpus > pool.demand.gpus:
        return True  # Pods beyond the reservation would fill each new node in turn.
    return not after.unplaced_waiting(with_displaced=True) and after.absorbs()


def _successor(
    cluster: ClusterState, allocator: ReservationAllocator, old: AgingNode, queued: int, *, late: bool
) -> Option | None:
    """The cheapest node that would do all that the old one does. One with training will do only if time is short."""
    pool, shape = allocator.pool, allocator.chosen[old.node]
    rest = Counter(allocator.chosen.values()) - Counter([shape])
    misfits = allocator.serving.misfits(old.node, shape.gpus)
    moving = [pod.constraints for pod in allocator.serving.restarts_from(old.node)]
    affinities = {affinity for needs in moving for affinity in (needs.node_affinity, needs.volume_affinity)}

    def may_take(option: Option) -> bool:
        claim = cluster.snapshot.node_claims.get(option.node.name)
        if option.node.current_pool is pool:
            return True
        if claim is None:  # Nothing would make up for such a node to its burst pool, so drift is no reason to take it.
            return option.tier is not Tier.BURST or old.late_at is not None
        return _is_fresh(claim, cluster.clock.now, queued)

    def will_do(option: Option) -> bool:
        return (
            option.shape.gpus >= shape.gpus
            and is_whole(option.node.obj, pool.node_spec.resource)
            and not pool.demand.missing_after_failure(rest + Counter([option.shape]))
            and allocator.serving.misfits(option.node, option.shape.gpus) <= misfits
            and all(
                matches_all(affinity, {**option.node.obj.labels, **old.node.obj.managed.labels})
                for affinity in affinities
            )
        )

    def has_training(option: Option) -> bool:
        return any(pod.requests for pod in cluster.pods_on(option.node).foreign_pods)

    offered = (option for option in allocator.further_options(only_idle=not late) if option.tier <= Tier.BURST)
    return next(filter(will_do, sorted(by_harm(filter(may_take, offered)), key=has_training)), None)


def _is_fresh(claim: NodeClaim, now: datetime, queued: int) -> bool:
    """Whether a node would not be due itself as soon as it had joined a queue of this length."""
    if claim.drifted_since or claim.deleting:
        return False
    end = claim.expires_at
    return end is None or now < max(end - (queued + 2) * TURN, claim.created + (end - claim.created) / 2)


def _obstacles(cluster: ClusterState, allocator: ReservationAllocator, old: AgingNode, *, late: bool) -> Iterator[str]:
    """What the release of a replaced node waits for. Unready replicas do not hold it up until nodes expire."""
    pool, state = allocator.pool, old.node.state
    if unsound := [node.name for node in allocator.chosen if not _is_sound(node, pool)]:
        yield f"{some(unsound)} to be ready for serving"
    if old.node.name in cluster.lent:
        yield f"the borrowers to leave {old.node.name}"
    is_released = old.late_at is None and state is not None and not state.own_annotations
    if late or is_released or not cluster.pods_on(old.node).serving:
        return
    if waiting := cluster.waiting.get(pool):
        yield f"{some(pod.key for pod in waiting)} to find room"
    for workload in pool.workloads:
        if workload.controller and (ready := workload.controller.ready) is not None and ready < workload.wanted:
            yield f"every replica of {workload} to be ready"


def _is_sound(node: ManagedNode, pool: Reservation) -> bool:
    """Whether a node is in the reservation, healthy, and protected from its autoscaler."""
    protected = DO_NOT_DISRUPT in node.obj.managed.autoscaler_annotations
    return node.current_pool is pool and protected and not (node.state and node.state.out_since)
