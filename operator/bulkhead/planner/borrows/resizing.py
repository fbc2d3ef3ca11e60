"""How a loan shrinks and grows while it goes on. Each function takes a borrow's status and returns the next one.

A recalled node first loses its loan label, so that no borrower lands there again. Its pods are then evicted, and it
leaves the status once they are gone. A loan grows onto a node that has been lendable for all of `lending.idleFor`, so
load that hovers at a node's edge moves nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from bulkhead.api.borrow import BorrowStatus, BreakGlassBorrow, IdleNode, NodeRecall, Resized
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.planner.records.evictions import Cause, Eviction, leave_by
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode


def recalled(status: BorrowStatus, nodes: Mapping[str, str], now: datetime, within: timedelta) -> BorrowStatus:
    """`nodes` says for each node why it is recalled."""
    deadline = min(now + within, status.expires_at or now)
    added = (NodeRecall(node=name, message=why, started_at=now, deadline=deadline) for name, why in nodes.items())
    return status.but(recalls=(*status.recalls, *added), recalled_at=now)


def evictions(cluster: ClusterState, borrow: BreakGlassBorrow, status: BorrowStatus) -> Iterator[Eviction]:
    """The pods of each recalled node, once its label is seen to be gone or has had the time to go."""
    for recall in status.recalls:
        node, clock = cluster.nodes.get(recall.node), cluster.clock
        if node and (node.obj.managed.loan is None or clock.reached(recall.started_at + MARGIN)):
            why = f"The node {node.name} is recalled from the borrow {borrow.name}. {recall.message}"
            yield from leave_by(
                cluster.pods_on(node).borrowers, recall.deadline, borrow.lender, Cause.RECLAIM, why, clock
            )


def overdue(cluster: ClusterState, status: BorrowStatus) -> list[Pod]:
    """The pods that are still on a recalled node after its deadline."""
    recalls = ((recall, cluster.nodes[recall.node]) for recall in status.recalls if recall.node in cluster.nodes)
    late = (node for recall, node in recalls if cluster.clock.reached(recall.deadline + MARGIN))
    return [pod for node in late for pod in cluster.pods_on(node).borrowers]


def without_emptied_nodes(lender: Lender, borrow: BreakGlassBorrow) -> BorrowStatus | None:
    """The stored status without the recalled nodes that are back, or None if there are none.

    A node is back once it has no borrower and no label, and admission is seen to keep borrowers off it.
    """
    cluster, status = lender.cluster, borrow.status
    admitted = nodes_in_force(cluster, borrow) if status.recalls else frozenset()

    def is_back(recall: NodeRecall) -> bool:
        if (node := cluster.nodes.get(recall.node)) is None:
            return True
        if node.obj.managed.loan or cluster.pods_on(node).borrowers:
            return False
        return node.name not in admitted or cluster.clock.reached(recall.started_at + MARGIN)

    if not (back := {recall.node for recall in status.recalls if is_back(recall)}):
        return None
    resized = _holding(lender, status, (name for name in status.nodes if name not in back))
    return resized.but(recalls=tuple(recall for recall in status.recalls if recall.node not in back))


def grown(
    lender: Lender, status: BorrowStatus, growth: Sequence[ManagedNode]
) -> tuple[BorrowStatus, list[ManagedNode]]:
    """The status with those nodes of `growth` that have been idle for long enough, and these nodes."""
    clock, idle_for = lender.cluster.clock, lender.terms.idle_for if lender.terms else timedelta()
    since = {node.name: clock.now for node in growth} | {idle.name: idle.since for idle in status.idle_nodes}
    due = [node for node in growth if clock.reached(since[node.name] + idle_for)]
    names = {node.name for node in due}
    waiting = tuple(IdleNode(name=node.name, since=since[node.name]) for node in growth if node.name not in names)
    if due:
        status = _holding(lender, status, (*status.nodes, *names))
    return status if waiting == status.idle_nodes else status.but(idle_nodes=waiting), due


def nodes_in_force(cluster: ClusterState, borrow: BreakGlassBorrow) -> frozenset[str]:
    """The nodes to which admission is seen to let the borrow's pods be bound."""
    seen = cluster.snapshot.observed.admission
    return frozenset(name for loan in (seen.loans if seen else ()) if loan.id == borrow.loan for name in loan.nodes)


def _holding(lender: Lender, status: BorrowStatus, names: Iterable[str]) -> BorrowStatus:
    now, nodes, held = lender.cluster.clock.now, lender.cluster.nodes, sorted(names)
    states = (nodes[name].state for name in held if name in nodes)
    resized = Resized(at=now, gpu_seconds=status.gpu_seconds(now), most_gpus=status.most_gpus)
    return status.but(nodes=held, gpus=sum(state.gpus for state in states if state), resized=resized)
