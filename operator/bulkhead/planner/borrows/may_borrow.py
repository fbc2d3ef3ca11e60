"""Pods labelled bulkhead.dev/may-borrow run on their loan while it has room, and in their burst pool otherwise.

Admission makes that choice as a pod is created, by the room that the loan was last seen to have. A pod's spec cannot
change afterwards. So one that waits on the wrong side is deleted, and its Job creates another.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from bulkhead.api import names
from bulkhead.planner.fit.node_view import NodeView, Occupancy, as_it_is
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.actions import Recreate
from bulkhead.planner.records.admission import Loan
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import Toleration

_PATIENCE = timedelta(seconds=2)
"""How long a pod waits before it is moved. By then admission has caught up with the pods before it."""
_FULL_FOR = timedelta(seconds=30)


def full_until(cluster: ClusterState, loan: Loan, stored: datetime | None) -> datetime | None:
    """A loan on which the scheduler finds no room counts as full for a while, so that the next pod goes to burst."""
    if stored and not cluster.clock.reached(stored):
        return stored
    return cluster.clock.now.replace(microsecond=0) + _FULL_FOR if _waiting(cluster, loan, loan.id) else None


def room(cluster: ClusterState, loan: Loan, borrowers: Sequence[Pod]) -> int:
    """The GPUs of the largest pod that the loan could still take."""
    if loan.resource.startswith(names.DEVICE_RESOURCES):  # Admission cannot see the size of a claim.
        return 0
    if not cluster.snapshot.mutation or cluster.clock.reached(loan.last_call):
        return 0
    nodes = (cluster.nodes[name] for name in loan.nodes if name in cluster.nodes)
    free = (node.obj.usable(loan.resource) - cluster.pods_on(node).used(loan.resource) for node in nodes)
    return max(0, min(max(free, default=0), loan.gpus - gpus_of(borrowers, loan.resource)))


def moves(cluster: ClusterState, pool: Reservation, loan: Loan, borrowers: Sequence[Pod]) -> Iterator[Recreate]:
    """The waiting pods whose successors would run. Admission must have been seen to know the loan as it is now."""
    seen = cluster.snapshot.observed.admission
    if not cluster.snapshot.mutation or seen is None or loan not in seen.loans:
        return
    if not loan.room:
        why = f"The borrow {loan.borrow} has no room for this pod, so its Job goes back to the burst pool."
        yield from (Recreate(pod, why) for pod in _waiting(cluster, loan, loan.id))
        return
    if not (waiting := [pod for pod in _waiting(cluster, loan, None) if 0 < pod.gpus(loan.resource) <= loan.room]):
        return
    view, nodes = NodeView(cluster, pool, Occupancy.NOW), [cluster.nodes[name] for name in loan.nodes]
    successors = [_as_borrower(view.waiting(replace(pod, pool=None)), pool.name) for pod in waiting]
    filters = Filters(successors, view.surroundings(without=nodes), packed_resource=loan.resource)
    fleet = Counter(filters.classify(as_it_is(node)) for node in nodes)
    left = loan.gpus - gpus_of(borrowers, loan.resource)
    why = f"The borrow {loan.borrow} has room for this pod, so its Job moves there."
    for pod, successor in zip(waiting, successors, strict=True):
        if pod.gpus(loan.resource) <= left and list(filters.feasible(fleet, filters.index[successor])):
            left -= pod.gpus(loan.resource)
            yield Recreate(pod, why)


def _waiting(cluster: ClusterState, loan: Loan, selecting: str | None) -> list[Pod]:
    """The Jobs' pods that may use the loan and have found no node, oldest first. `selecting` is the loan or None."""
    pods = (
        pod
        for pod in cluster.snapshot.pods.get(UNBOUND, ())
        if pod.owner_kind == "Job" and pod.unschedulable and pod.namespace == loan.namespace and pod.loan == selecting
    )
    stuck = (pod for pod in pods if pod.may_borrow in loan.names and not pod.nominated and not pod.deletion_timestamp)
    return sorted(
        (pod for pod in stuck if cluster.clock.reached(pod.created + _PATIENCE)),
        key=lambda pod: (pod.created, pod.name),
    )


def _as_borrower(pod: PodInfo, reservation: str) -> PodInfo:
    """The pod as admission would place it on a loan: free of its burst pools, and preempting nothing."""
    affinity = tuple(
        tuple(tuple(requirement for requirement in term if requirement.key != names.POOL) for term in terms)
        for terms in pod.constraints.node_affinity
    )
    return pod._replace(
        tolerations=(*pod.tolerations, Toleration(names.POOL, False, reservation, "NoSchedule")),
        preempts=False,
        constraints=pod.constraints._replace(node_affinity=affinity),
    )
