"""Lets a burst pool's waiting trough pods onto the nodes that are lent to that pool.

Admission gives such a pod a node affinity that allows lent nodes, and never the toleration of their reservation. The
operator adds that to as many waiting pods as have room, in one write with the deadline by which the kubelet ends the
loan. So with the operator dead no further pod gets in, and those that did still stop.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain

from bulkhead.api import names
from bulkhead.planner.fit.node_view import as_it_is, surroundings_as_they_are
from bulkhead.planner.fit.room import Room
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.actions import PodChange, Recreate, Tolerate
from bulkhead.planner.records.admission import Loan
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import CREATED_AGAIN, UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import Toleration, tolerated

_MOST_AT_ONCE = 256
_TICK = timedelta(seconds=1)
"""A creationTimestamp has whole seconds."""


def onto_loans(cluster: ClusterState, loans: Sequence[Loan], needed: frozenset[ManagedNode]) -> Iterator[PodChange]:
    """`needed` are the nodes that their reservation counts on. Any other is left to empty, and goes back for good."""
    waiting = [
        pod
        for pod in cluster.snapshot.pods.get(UNBOUND, ())
        if pod.priority_class == names.TROUGH_CLASS and pod.namespace in cluster.pools.training
        if pod.requests and not (pod.deletion_timestamp or pod.gated)
    ]
    if not waiting:
        return
    # A pod that was let in comes first, since the scheduler may be about to place it.
    waiting.sort(key=lambda pod: (not _was_let_in(cluster, pod), pod.created, pod.name))
    placed: set[str] = set()
    for loan in loans:
        if (pool := cluster.pools.by_name.get(loan.burst_pool or "")) and not cluster.clock.reached(loan.last_call):
            nodes = [node for name in loan.nodes if (node := cluster.nodes.get(name)) in needed and node]
            for pod, node in _places(cluster, pool, loan, nodes, [pod for pod in waiting if pod.uid not in placed]):
                placed.add(pod.uid)
                yield from _let_in(cluster, pod, node, loan)
    for pod in waiting:
        stranded = pod.unschedulable and pod.uid not in placed and _was_let_in(cluster, pod)
        if stranded and pod.owner_kind in CREATED_AGAIN:
            yield Recreate(pod, "The loan that it was let onto has no room for it, and its deadline cannot be lifted.")


def _places(
    cluster: ClusterState, pool: Pool, loan: Loan, lent: Sequence[ManagedNode], waiting: Sequence[Pod]
) -> Iterator[tuple[Pod, ManagedNode]]:
    """Each waiting pod that has room on the loan, with a node that would take it."""
    labelled = (node for node in lent if node.obj.managed.loan == pool.name)
    free = {node: node.obj.usable(loan.resource) - cluster.pods_on(node).used(loan.resource) for node in labelled}
    if not (nodes := [node for node, gpus in free.items() if gpus > 0]):
        return
    wanted: dict[str, tuple[Pod, PodInfo]] = {}
    asked, most, widest = Counter[PodInfo](), sum(free[node] for node in nodes), max(free.values())
    for pod in waiting:
        can_yield = pod.grace <= loan.longest_grace and pool in cluster.pools.of(pod.namespace)
        if can_yield and 0 < pod.gpus(loan.resource) <= widest and len(wanted) < _MOST_AT_ONCE:
            if (info := _on_loan(cluster, pod, pool)) is None:
                continue
            asked[kind := info._replace(labels=())] += pod.gpus(loan.resource)
            if asked[kind] <= most and (pod.unschedulable or _was_let_in(cluster, pod)):
                wanted[pod.uid] = pod, info
    if not wanted:
        return
    filters = Filters([info for _, info in wanted.values()], surroundings_as_they_are(cluster, nodes))
    room = Room(filters, {node: as_it_is(node, ()) for node in nodes}, lambda _: True)
    for pod, info in wanted.values():
        if roomy := room.free_for(info):
            room.place(pod.uid, info, roomy[0])
            yield pod, roomy[0]


def _let_in(cluster: ClusterState, pod: Pod, node: ManagedNode, loan: Loan) -> Iterator[PodChange]:
    label = node.obj.managed.pool or loan.reservation
    if pod.pool is not None:
        yield Recreate(pod, f"A new pod may use the nodes of the borrow {loan.borrow}, and this one may not.")
    elif not (_was_let_in(cluster, pod) and tolerated(pool_taint(label), pod.tolerations)):
        left = int(((loan.stops_at or loan.ends_at) - cluster.clock.now).total_seconds())
        why = f"It runs under the borrow {loan.namespace}/{loan.borrow}, and may be evicted at any time."
        yield Tolerate(pod, pools=(label,), message=why, deadline=min(left, pod.deadline or left))


def _on_loan(cluster: ClusterState, pod: Pod, pool: Pool) -> PodInfo | None:
    """The pod as it would be once it is let in. None if its affinity does not hold it to the nodes that are lent.

    A pod that selects the pool, and is older than the admission rules in force, stands for its successor.
    """
    since, terms = cluster.snapshot.observed.since, chain.from_iterable(pod.constraints.node_affinity)
    if pod.pool is None:
        may_borrow = any(requirement.key == names.LOAN for term in terms for requirement in term)
    else:
        is_old = since is not None and pod.created + _TICK <= since
        may_borrow = is_old and pod.pool == pool.name and pod.owner_kind in CREATED_AGAIN
    if not may_borrow or tolerated(pool_taint(""), pod.tolerations):
        return None
    info = volumes.resolve(replace(pod, pool=None).info, cluster.snapshot.storage)
    return info._replace(tolerations=(*info.tolerations, Toleration(names.POOL, exists=True)), preempts=False)


def _was_let_in(cluster: ClusterState, pod: Pod) -> bool:
    named = (toleration.value for toleration in pod.tolerations if toleration.key == names.POOL)
    return pod.deadline is not None and any(isinstance(cluster.pools.by_label.get(name), Reservation) for name in named)
