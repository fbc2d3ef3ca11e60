"""The order in which a plan is written. The operator may stop between any two writes, and the cluster is still safe.

What ends a loan comes first, and is never cut short. The bulk of a re-partition comes last, and pauses when a watch
reports someone else's change. The operator and the planner's crash tests both run this one function.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from bulkhead.api import names
from bulkhead.api.borrow import BorrowStatus
from bulkhead.planner.plan import Plan
from bulkhead.planner.records.actions import (
    Deadline,
    NodeAction,
    NodeChange,
    PlaceholderChange,
    PodChange,
    RemovePlaceholder,
    StatusUpdate,
)
from bulkhead.planner.records.evictions import Cause, Eviction
from bulkhead.planner.records.node_claims import NodeClaim

T = TypeVar("T")
Item = TypeVar("Item")

_FIRST = (NodeAction.LOAN, NodeAction.REPAIR, NodeAction.CANCEL)
_NEEDS_POLICIES = (NodeAction.CLAIM, NodeAction.SWAP)
"""A taint that came before the mutation would strand each serving pod that was created in between."""


class ClusterWriter(Protocol[T]):
    """The reads and writes that carry out a plan. `T` is a pending change to a quota or a queue."""

    def each(self, items: Sequence[Item], write: Callable[[Item], object], stop: Callable[[], bool] = ...) -> bool:
        """Write the items in any order. False if `stop` cut that short."""

    def look_again(self, what: str) -> None:
        """Ask for another reconcile soon."""

    def quota_changes(self, plan: Plan) -> tuple[Sequence[T], Sequence[T]]:
        """The changes to quotas in two lists: for the quotas that limit loans, and for the rest."""

    def queue_changes(self, plan: Plan) -> Sequence[T]: ...

    def sync(self, change: T) -> object: ...

    def sync_admission(self, plan: Plan) -> bool:
        """Start writing the policies and priority classes. True while any is not yet as planned."""

    @property
    def policies_are_loading(self) -> bool: ...

    def due_evictions(self, plan: Plan) -> Sequence[Eviction]: ...

    def evict(self, eviction: Eviction, plan: Plan) -> None: ...

    def shorten(self, deadline: Deadline) -> None: ...

    def specs_are_current(self, plan: Plan) -> bool:
        """Whether a live list shows the resources as planned for. On an old spec, serving may seem an intruder."""

    def knows_every_pod(self, node: str, plan: Plan) -> bool:
        """Whether a live list shows no pod on the node that the plan did not know."""

    def accepts_move(self, change: NodeChange) -> bool:
        """Whether a dry run accepts the write that will end the move."""

    def write_node(self, change: NodeChange, plan: Plan) -> None: ...

    def write_pod(self, change: PodChange) -> None: ...

    def write_placeholder(self, change: PlaceholderChange) -> None: ...

    def delete_node_claim(self, claim: NodeClaim) -> None: ...

    def write_status(self, update: StatusUpdate) -> None: ...

    def set_finalizer(self, update: StatusUpdate, *, held: bool) -> None: ...


def apply_in_order(
    cluster: ClusterWriter[T],
    plan: Plan,
    leaving: Sequence[StatusUpdate],
    has_events: Callable[[], bool],
    *,
    status_is_due: bool,
) -> bool:
    """False if the pools' status had to wait for the nodes to settle, which `status_is_due` forbids.

    `leaving` holds the deleted resources that the plan was made without, and which go once it is carried out.
    """
    each = cluster.each

    def evict(eviction: Eviction) -> None:
        cluster.evict(eviction, plan)

    def write_node(change: NodeChange) -> None:
        if change.step is NodeAction.CLOSE and not cluster.accepts_move(change):
            return
        if change.step is not NodeAction.SWAP or cluster.knows_every_pod(change.node.name, plan):
            for toleration in change.tolerations:
                cluster.write_pod(toleration)
            cluster.write_node(change, plan)

    def update_request(update: StatusUpdate) -> None:
        if is_outdated(update):
            cluster.write_status(update)
        else:
            cluster.set_finalizer(update, held=update.keep)

    loans, requests = _split(plan.borrows)
    each([u for u in (*loans, *plan.pools) if _lacks_finalizer(u)], lambda u: cluster.set_finalizer(u, held=True))
    each([u for u in loans if is_outdated(u)], cluster.write_status)

    loan_quotas, other_quotas = cluster.quota_changes(plan)
    each(loan_quotas, cluster.sync)
    evictions = cluster.due_evictions(plan)
    each([e for e in evictions if e.cause is Cause.RECLAIM], evict)
    admission_pending = cluster.sync_admission(plan)
    each(plan.deadlines, cluster.shorten)
    each([c for c in plan.nodes if c.step is NodeAction.LOAN], write_node)

    changes = sorted((c for c in plan.nodes if c.step is not NodeAction.LOAN), key=lambda c: c.step not in _FIRST)
    if cluster.policies_are_loading:
        changes = [c for c in changes if c.step not in _NEEDS_POLICIES]
    others = [e for e in evictions if e.cause is not Cause.RECLAIM]
    if others and not cluster.specs_are_current(plan):
        others = []
    # A placeholder no longer fits its node once that is claimed, and an autoscaler would launch another for it.
    each([c for c in plan.placeholders if isinstance(c, RemovePlaceholder)], cluster.write_placeholder)
    finished = (
        each(others, evict, has_events)
        and each(changes, write_node, has_events)
        and each(other_quotas, cluster.sync, has_events)
        and each(cluster.queue_changes(plan), cluster.sync, has_events)
    )
    settled = finished and not changes  # or the next reconcile, which follows at once, has a truer status
    if settled or status_is_due:
        each([u for u in plan.pools if is_outdated(u)], cluster.write_status)
    if settled and plan.expiring and cluster.specs_are_current(plan):
        each(plan.expiring, cluster.delete_node_claim)
    if not admission_pending and not each(plan.pods, cluster.write_pod, has_events):
        cluster.look_again("the pods")
    created = [c for c in plan.placeholders if not isinstance(c, RemovePlaceholder)]
    if not each(created, cluster.write_placeholder, has_events):
        cluster.look_again("the placeholders")
    if finished and not admission_pending:
        each(leaving, lambda u: cluster.set_finalizer(u, held=False))

    # Anyone may create borrows by the hundred, so writes to those that hold no node never delay a reclaim.
    reclaims = (borrow.status.reclaim for borrow in plan.snapshot.borrows if borrow.status.has_loan)
    reclaiming = any(reclaims) or any(map(is_outdated, loans))
    if requests and ((reclaiming and has_events()) or not each(requests, update_request, has_events)):
        cluster.look_again("the borrows")
    return settled or status_is_due


def is_outdated(update: StatusUpdate) -> bool:
    """Whether a status needs writing. That of a resource which is being given its finalizer waits one reconcile."""
    changed = update.status is not update.obj.status and update.status != update.obj.status
    return changed and not _lacks_finalizer(update)


def _split(borrows: Sequence[StatusUpdate]) -> tuple[list[StatusUpdate], list[StatusUpdate]]:
    """The borrows that hold nodes or are about to; and the others that need a write, with the approved ones first."""
    loans: list[StatusUpdate] = []
    approved: list[StatusUpdate] = []
    others: list[StatusUpdate] = []
    for update in borrows:
        before, after = update.obj.status, update.status
        assert isinstance(before, BorrowStatus)
        assert isinstance(after, BorrowStatus)
        if before.has_loan or after.has_loan:
            loans.append(update)
        elif _lacks_finalizer(update) or is_outdated(update) or (_has_finalizer(update) and not update.keep):
            (approved if before.approval and update.keep else others).append(update)
    return loans, approved + others


def _has_finalizer(update: StatusUpdate) -> bool:
    return names.FINALIZER in update.obj.metadata.finalizers


def _lacks_finalizer(update: StatusUpdate) -> bool:
    return update.keep and not _has_finalizer(update) and not update.obj.deleting
