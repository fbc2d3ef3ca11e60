"""Works out which Events to post from the difference between a stored status and the next one."""

from collections.abc import Iterator
from typing import NamedTuple

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import BorrowStatus, BreakGlassBorrow, Ending, Phase
from bulkhead.api.conditions import Reason, Status, Type, count, some
from bulkhead.api.nodes import PoolStatus
from bulkhead.api.pool import BurstPoolStatus
from bulkhead.planner.records.actions import StatusUpdate

_RECOVERIES = (
    Type.PROVISIONED,
    Type.RENEWED,
    Type.FAILOVER_READY,
    Type.SERVING_READY,
    Type.DEMAND_COVERED,
    Type.TOPOLOGY_HELD,
)
_TRANSIENT = (Reason.NODES_PENDING, Reason.QUOTAS_PENDING, Reason.POLICIES_PENDING)
_INTENDED = (
    Reason.NODES_REQUESTED,
    Reason.RENEWING,
    Reason.WARN_MODE,
    Reason.DELETING,
    Reason.NOT_STARTED,
    Reason.ENDED,
)
_TOLD_BY_EPISODES = (Reason.NO_DEMAND, Reason.MAX_DURATION_REACHED)


class Event(NamedTuple):
    """The reason, message and type of a Kubernetes Event."""

    reason: str
    message: str
    warning: bool = False


def of_update(update: StatusUpdate) -> Iterator[Event]:
    resource, after = update.obj, update.status
    if isinstance(resource, BreakGlassBorrow):
        assert isinstance(after, BorrowStatus)
        return _borrow(resource, resource.status, after)
    assert isinstance(after, PoolStatus)
    return _pool(resource.status, after)


def _pool(before: PoolStatus, after: PoolStatus) -> Iterator[Event]:
    if added := set(after.nodes).difference(before.nodes):
        yield Event("NodesAdded", f"Took {count(len(added), 'node')}: {some(added)}.")
    if removed := set(before.nodes).difference(after.nodes):
        yield Event("NodesRemoved", f"Gave up {count(len(removed), 'node')}: {some(removed)}.")
    if isinstance(before, BurstPoolStatus) and isinstance(after, BurstPoolStatus):
        yield from _episodes(before, after)
    told = {condition.reason for condition in before.conditions if condition.status == "False"}
    starting = not before.holds(Type.READY) and _reason(after) in _TRANSIENT
    for condition in after.conditions:
        kind = Type(condition.type)
        if condition.status == "True":
            if not before.holds(kind) and (kind is Type.READY or (kind in _RECOVERIES and before.condition(kind))):
                yield Event(condition.type, condition.message)
        elif condition.reason not in (*told, *_TRANSIENT, *_TOLD_BY_EPISODES) and not (
            starting and kind is Type.FAILOVER_READY
        ):
            told.add(condition.reason)
            yield Event(condition.reason, condition.message, warning=condition.reason not in _INTENDED)


def _episodes(before: BurstPoolStatus, after: BurstPoolStatus) -> Iterator[Event]:
    ends = {episode.started_at: episode.ended_at for episode in before.episodes}
    for episode in after.episodes:
        if episode.started_at not in ends:
            yield Event("BurstOpened", f"{episode.cause} The owner is {episode.owner}.")
        if episode.ended_at and not ends.get(episode.started_at):
            took = f"{format_duration(episode.ended_at - episode.started_at)} and {episode.gpu_hours:,.2f} GPU-hours"
            left = f" Pods with {count(episode.gpus, 'GPU')} run on." if episode.gpus else ""
            message = f"Shut ({episode.reason}) after {took}.{left} The owner is {episode.owner}."
            yield Event("BurstClosed", message, warning=episode.reason == "MaxDuration")


def _borrow(borrow: BreakGlassBorrow, before: BorrowStatus, after: BorrowStatus) -> Iterator[Event]:
    spec, ready = borrow.spec, after.condition(Type.READY)
    message = ready.message if ready else ""
    if not before.conditions:
        whom = f", for the pool {spec.burst_pool}," if spec.burst_pool else ""
        what = f"{count(spec.gpus, 'GPU')} of {spec.reservation}{whom} for {format_duration(spec.duration)}"
        yield Event("Requested", f"{spec.requested_by} asks for {what}: {spec.reason}")
    if after.approval and after.approval.decision == "Approved" and not before.decided_at:
        comment = f": {after.approval.comment}" if after.approval.comment else "."
        yield Event("Approved", f"Approved by {after.approval.by}{comment}")
    if (
        after.phase is Phase.APPROVED
        and not after.has_loan
        and _reason(before) != _reason(after)
        and not before.reclaim
    ):
        yield Event(_reason(after), message, warning=not after.holds(Type.READY))
    if after.expires_at and not before.expires_at:
        yield Event("Lent", f"Lent {some(after.nodes) or 'no node yet'} until {format_time(after.expires_at)}.")
    if after.phase is Phase.ACTIVE and before.phase is not Phase.ACTIVE:
        yield Event("Active", message)
    if before.has_loan and after.has_loan and (added := set(after.nodes).difference(before.nodes)):
        yield Event("Grown", f"Lent {some(added)} too. The loan has {count(after.gpus or 0, 'GPU')}.")
    if recalls := [recall for recall in after.recalls if recall not in before.recalls and before.has_loan]:
        back = f"{recalls[0].message} Back by {format_time(recalls[0].deadline)}, and the loan goes on."
        yield Event("NodesRecalled", f"Recalled {some(recall.node for recall in recalls)}. {back}")
    if after.reclaim and not before.reclaim:
        back = f"{after.reclaim.message} Back by {format_time(after.reclaim.deadline)}."
        yield Event("Reclaiming", back, warning=after.reclaim.reason is Ending.RECALLED)
    if (overdue := after.condition(Type.OVERDUE)) and after.holds(Type.OVERDUE) and not before.holds(Type.OVERDUE):
        yield Event("Overdue", overdue.message, warning=True)
    if after.phase is Phase.FINISHED and after.reason:
        yield Event(after.reason.value, message, warning=after.reason in (Ending.REFUSED, Ending.LAPSED))
    elif after.loans != before.loans:
        yield Event("Returned", message)


def _reason(status: Status) -> str:
    ready = status.condition(Type.READY)
    return ready.reason if ready else ""
