"""Chooses the lent nodes that a reservation takes back: only those that are needed, and the cheapest first."""

from collections.abc import Iterable, Iterator, Sequence

from bulkhead.api.base import format_time
from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.planner.borrows.lender import Lender
from bulkhead.planner.state.cluster import ManagedNode

_Recall = tuple[ManagedNode, str]


def recalls(lender: Lender, running: Sequence[BreakGlassBorrow], waiting: Iterable[BreakGlassBorrow]) -> dict[str, str]:
    """By node, why it must come back. `waiting` are the approved borrows that have found too little to start with."""
    if lender.pool.failed:
        return {}
    newest_first = sorted(running, key=_seniority, reverse=True)
    lent = {name: borrow for borrow in newest_first for name in reversed(borrow.status.working_nodes)}
    nominated = {pod.nominated for pod in lender.cluster.waiting.get(lender.pool, ())}
    found = {name: why for name, borrow in lent.items() if (why := _lost(lender, borrow, name, name in nominated))}

    def kept() -> list[ManagedNode]:
        return [lender.cluster.nodes[name] for name in lent if name not in found]

    for check in (_scheduled, _over_the_limit, _needed_by_serving):
        found |= {node.name: why for node, why in check(lender, nodes)} if (nodes := kept()) else {}
    for borrow in () if found else (*waiting, *(b for b in reversed(newest_first) if _may_grow(lender, b))):
        if nodes := lender.offer_after_recall(borrow.spec, lender.held_by(borrow)):
            why = f"The borrow {borrow.namespace}/{borrow.name} needs the node."
            return {node.name: why for node in nodes if node.name in lent}
    return found


def _may_grow(lender: Lender, borrow: BreakGlassBorrow) -> bool:
    """Whether a team's loan has rested since its last recall, and would live to use another node."""
    status, terms, clock = borrow.status, lender.terms, lender.cluster.clock
    if borrow.spec.burst_pool or (status.gpus or 0) >= borrow.spec.gpus:
        return False
    if not (terms and status.expires_at and status.phase is Phase.ACTIVE) or status.recalls:
        return False
    rested = status.recalled_at is None or clock.reached(status.recalled_at + terms.idle_for)
    return rested and clock.now < status.expires_at - terms.idle_for - 2 * terms.reclaim_within


def _lost(lender: Lender, borrow: BreakGlassBorrow, name: str, nominated: bool) -> str | None:
    """What has happened to a lent node itself."""
    node = lender.cluster.nodes.get(name)
    if node is None or lender.allocation.desired_pools.get(node) is not lender.pool:
        return f"The lent node {name} has left the reservation."
    pods = lender.cluster.pods_on(node)
    if node.is_down and (not pods.borrowers or not node.state or node.state.replaced):  # Borrowers outlast a blip.
        return f"The lent node {name} is out."
    if nominated or pods.serving:
        return f"Serving needs the lent node {name}."
    if lender.coverage.allocation.renewal.has_replaced(node):
        return f"The lent node {name} is being renewed."
    if borrow.spec.burst_pool and node not in lender.allocation.needed and not pods.borrowers:
        return f"The reservation no longer needs {name}, so a burst pool can have it for all its work."
    return None


def _scheduled(lender: Lender, lent: Sequence[ManagedNode]) -> Iterator[_Recall]:
    if entry := lender.schedule_entry:
        why = f"The schedule {entry.name} of {lender.pool.name} begins at {format_time(entry.starts_at)}."
        yield from ((node, why) for node in lent)


def _over_the_limit(lender: Lender, lent: Sequence[ManagedNode]) -> Iterator[_Recall]:
    if lender.terms and (excess := sum(map(lender.size, lent)) - lender.terms.max_gpus) > 0:
        for node in lender.coverage.cheapest_first(lent):
            if excess > 0:
                yield node, f"The reservation {lender.pool.name} now lends at most {lender.terms.max_gpus} GPUs."
            excess -= lender.size(node)


def _needed_by_serving(lender: Lender, lent: Sequence[ManagedNode]) -> Iterator[_Recall]:
    coverage, name = lender.coverage, lender.pool.name
    if needed := coverage.loans_to_recall(lent):
        if coverage.strain([node.name for node in lent]).waiting_gpus > coverage.strain(()).waiting_gpus:
            why = coverage.trouble or f"Serving pods wait for GPUs in the reservation {name}."
        else:
            why = coverage.trouble or f"The reservation {name} needs its idle nodes to absorb a failure."
        yield from ((node, why) for node in needed)


def _seniority(borrow: BreakGlassBorrow) -> tuple[object, ...]:
    return borrow.status.lent_since or borrow.created, borrow.created, borrow.namespace, borrow.name
