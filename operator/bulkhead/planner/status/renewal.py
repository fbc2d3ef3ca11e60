"""A reservation's `status.renewal`, and its condition Renewed."""

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.conditions import ConditionResult, Reason, Type, count
from bulkhead.api.renewal import NodeRenewal
from bulkhead.planner.allocation.renewal import TURN, AgingNode, Renewal, is_going, started_at
from bulkhead.planner.pools.model import Reservation

_MOST_LISTED = 100
_ASKING = (Reason.NODES_REQUESTED, Reason.AS_DECLARED)


def entries(pool: Reservation, renewal: Renewal) -> list[NodeRenewal]:
    return [
        NodeRenewal(
            name=aging.node.name,
            cause="Expiry" if aging.late_at else "Drift",
            due_at=aging.due_at.replace(microsecond=0),
            expires_at=aging.claim.expires_at,
            started_at=started_at(pool, aging.node) if aging is renewal.current else None,
        )
        for aging in renewal.queue[:_MOST_LISTED]
    ]


def renewed(pool: Reservation, renewal: Renewal, provisioned: ConditionResult | None) -> dict[Type, ConditionResult]:
    """Empty for a reservation that has never had a node which drifted or will expire."""
    if not renewal.queue and not pool.obj.status.condition(Type.RENEWED):
        return {}
    return {Type.RENEWED: _condition(pool, renewal, provisioned)}


def _condition(pool: Reservation, renewal: Renewal, provisioned: ConditionResult | None) -> ConditionResult:
    old, clock = renewal.current, pool.clock
    due = f"{count(sum(aging.due_at <= clock.now for aging in renewal.queue), 'node')} due."
    if old is None and renewal.waits_for:
        return ConditionResult(False, Reason.RENEWING, f"Has {due} Waits for {renewal.waits_for}.")
    if old is None:
        staying = (aging for aging in renewal.queue if not is_going(aging))
        coming = (f" The next is {aging.node.name}, at {format_time(aging.due_at)}." for aging in staying)
        return ConditionResult(True, Reason.AS_DECLARED, f"No node is due.{next(coming, '')}")
    expires_at = old.claim.expires_at if old.late_at else None
    cause = f"expires at {format_time(expires_at)}" if expires_at else "has drifted"
    message = f"Has {due} {old.node.name} {cause}. {_step(renewal, old, provisioned)}"
    if renewal.lacks_node and (provisioned is None or provisioned.reason not in _ASKING):
        return ConditionResult(False, Reason.RENEWAL_BLOCKED, message)
    if old.late_at and clock.reached(old.late_at) and not is_going(old):
        return ConditionResult(False, Reason.RENEWAL_BLOCKED, f"{message} Nodes may now expire before their turn.")
    if clock.reached(started_at(pool, old.node) + TURN):
        return ConditionResult(False, Reason.RENEWAL_BLOCKED, f"{message} It has taken over {format_duration(TURN)}.")
    return ConditionResult(False, Reason.RENEWING, message)


def _step(renewal: Renewal, old: AgingNode, provisioned: ConditionResult | None) -> str:
    if renewal.lacks_node and provisioned is None:
        return "No idle node can take its place: set spec.provisioning, or add a node."
    if renewal.lacks_node and provisioned:
        return "It needs one more node first." + ("" if provisioned.ok else f" {provisioned.message}")
    if renewal.waits_for:
        return f"Waits for {renewal.waits_for}."
    if is_going(old):
        return "Karpenter is draining it, as fast as the pods' disruption budgets allow."
    if old.late_at:
        return f"Its NodeClaim {old.claim.name} is to be deleted."
    return f"It is released to Karpenter. If it stays, `kubectl describe nodeclaim {old.claim.name}` says why."
