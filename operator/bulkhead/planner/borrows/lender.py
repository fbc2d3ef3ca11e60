"""What one reservation can lend now, and which loans it needs back."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.borrows.node_totals import Sums
from bulkhead.planner.state.cluster import ManagedNode
from bulkhead.planner.state.health import is_whole


class Lender:
    """One reservation's idle capacity, given the loans that it has made. It never changes: see `after_lending`."""

    def __init__(self, coverage: Coverage, allocation: Allocation, promised: Sequence[ManagedNode] = ()) -> None:
        """`promised` are the nodes that this plan lends, and that no stored status lists yet."""
        self.coverage, self._allocation, self._promised = coverage, allocation, promised
        self.cluster, self.pool = cluster, pool = coverage.cluster, coverage.pool
        self.terms, self.resource = pool.obj.spec.lending, pool.node_spec.resource
        holders = (b for b in cluster.snapshot.borrows if b.spec.reservation == pool.name and b.status.has_loan)
        loans = {borrow.loan: borrow for borrow in holders}.values()  # two hold one loan while it is being extended
        self.lent = {node for borrow in loans for node in borrow.status.nodes} | {node.name for node in promised}
        self.lent_gpus = sum(borrow.status.gpus or 0 for borrow in loans) + sum(map(coverage.size, promised))
        self._offers: dict[int, list[ManagedNode] | str] = {}

    def recalls(self, running: Sequence[BreakGlassBorrow]) -> dict[str, str]:
        """Which of the running loans must end, by loan, and why. The newest go first, and no more than it takes."""
        if self.pool.failed:
            return {}
        recalled = {borrow.loan: why for borrow in running if (why := self.coverage.trouble or self._intrusion(borrow))}
        rest = [each for each in running if each.loan not in recalled]
        kept: list[BreakGlassBorrow] = []
        for borrow in sorted(rest, key=_seniority) if rest and self._need(rest) else ():
            if why := self._need([*kept, borrow]):
                recalled[borrow.loan] = why
            else:
                kept.append(borrow)
        return recalled

    @cached_property
    def lendable(self) -> list[ManagedNode]:
        """The idle nodes that can all be lent at once, the cap aside."""
        if not self.terms or not self.pool.enforced or self.pool.obj.deleting:
            return []
        if self._reason_to_lend_nothing():
            return []
        idle = [
            node
            for node in self.coverage.allocation.nodes
            if not self.cluster.pods_on(node).gpu_pods and self._is_idle(node)
        ]
        fabrics = Counter(self._fabric(node) for node in idle)
        idle.sort(key=lambda node: (-fabrics[self._fabric(node)], self._fabric(node), self.coverage.size(node)))

        def too_many(number: int) -> bool:
            lent = self.lent.union(node.name for node in idle[:number])
            return self._waiting_pods_need(lent) or not self.coverage.failover.absorbs(lent)

        return idle[: bisect_left(range(1, len(idle)), True, key=too_many)] if too_many(len(idle)) else idle

    def lendable_gpus(self) -> int:
        return Sums(Counter(map(self.coverage.size, self.lendable)), self._room()).most

    def offer(self, gpus: int) -> list[ManagedNode] | str:
        """The nodes with the fewest GPUs that make up the request, or why there are none and what there is."""
        if gpus not in self._offers:
            self._offers[gpus] = self._best_offer(gpus)
        return self._offers[gpus]

    def _best_offer(self, gpus: int) -> list[ManagedNode] | str:
        groups = defaultdict(list)
        for node in self.lendable:
            groups[self._fabric(node) or (node.name if self.pool.node_spec.fabric_label else "")].append(node)
        offers, most = [], 0
        for nodes in groups.values():
            sums = Sums(Counter(map(self.coverage.size, nodes)), self._room())
            most = max(most, sums.most)
            if sizes := sums.at_least(gpus):
                offers.append((sum(sizes.elements()), len(nodes), nodes, sizes))
        if not offers:
            return f"{self._obstacle(gpus)} It could lend {count(most, 'GPU')} now, against {gpus} asked for."
        *_, nodes, sizes = min(offers, key=lambda offer: offer[:2])
        return [
            node
            for size, number in sizes.items()
            for node in [s for s in nodes if self.coverage.size(s) == size][:number]
        ]

    def after_lending(self, nodes: Sequence[ManagedNode]) -> "Lender":
        return Lender(self.coverage, self._allocation, (*self._promised, *nodes))

    def _room(self) -> int:
        return max(0, self.terms.max_gpus - self.lent_gpus) if self.terms else 0

    def _fabric(self, node: ManagedNode) -> str:
        return node.obj.labels.get(self.pool.node_spec.fabric_label or "", "")

    def _is_idle(self, node: ManagedNode) -> bool:
        pods, state = self.cluster.pods_on(node), node.state
        return (
            node.current_pool is self.pool
            and node in self._allocation.needed
            and node not in self._allocation.spares
            and node.name not in self.lent
            and node.obj.managed.tainted
            and node.obj.managed.loan is None
            and state is not None
            and not (state.replaced or state.out_since or state.moving_since or pods.foreign_pods)
            and is_whole(node.obj, self.resource, state.gpus)
        )

    def _intrusion(self, borrow: BreakGlassBorrow) -> str | None:
        """What has happened to a loan's own nodes."""
        nominated = {pod.nominated for pod in self.cluster.waiting.get(self.pool, ())}
        for name in borrow.status.nodes:
            node = self.cluster.nodes.get(name)
            if node is None or self._allocation.desired_pools.get(node) is not self.pool:
                return f"The lent node {name} has left the reservation."
            if node.is_down:
                return f"The lent node {name} is out."
            if name in nominated or self.cluster.pods_on(node).serving:
                return f"Serving needs the lent node {name}."
        return None

    def _need(self, loans: Sequence[BreakGlassBorrow]) -> str | None:
        if self.terms and sum(each.status.gpus or 0 for each in loans) > self.terms.max_gpus:
            return f"The reservation {self.pool.name} now lends at most {self.terms.max_gpus} GPUs."
        return self._serving_needs({node for each in loans for node in each.status.nodes})

    def _serving_needs(self, lent: set[str]) -> str | None:
        """Why serving would be better off with these nodes back. A node that would not help is not needed."""
        if self._waiting_pods_need(lent):
            return f"Serving pods wait for GPUs in the reservation {self.pool.name}."
        if (
            not self.coverage.failover.absorbs(lent)
            and self.coverage.failover.exposure(lent) > self.coverage.failover.exposure()
        ):
            return f"The reservation {self.pool.name} needs its idle nodes to absorb a failure."
        return None

    def _waiting_pods_need(self, lent: set[str]) -> bool:
        return self.coverage.failover.unplaced_waiting(lent) > self.coverage.failover.unplaced_waiting()

    def _reason_to_lend_nothing(self) -> str | None:
        name = self.pool.name
        if self.pool.keeps_nodes:
            return (
                f"The reservation {name} lends nothing until it is Ready again; `kubectl describe ir {name}` says why."
            )
        if self.pool.former_names:
            return f"The reservation {name} lends nothing while it takes over from {some(self.pool.former_names)}."
        if why := self.coverage.trouble or self._serving_needs(self.lent):
            return why
        if self.coverage.doubted or not self.coverage.failover.absorbs(self.lent) or not self.coverage.holds_the_peak:
            return f"The reservation {name} needs its idle nodes to absorb a failure."
        return None

    def _obstacle(self, gpus: int) -> str:
        name, idle = self.pool.name, sum(self.coverage.size(node) for node in self.lendable)
        if why := self._reason_to_lend_nothing():
            return why
        if idle < gpus:
            return f"The reservation {name} has too few whole idle nodes, and its spare is never lent."
        if self.terms and (self._room() < idle or not self.pool.node_spec.fabric_label):
            return (
                f"Whole nodes would pass the limit of {self.terms.max_gpus} GPUs that the reservation {name} lends, "
                f"with {self.lent_gpus} on loan."
            )
        return f"The reservation {name} has too few idle nodes in any one {self.pool.node_spec.fabric_label}."


def _seniority(borrow: BreakGlassBorrow) -> tuple[object, ...]:
    return borrow.status.lent_since or borrow.created, borrow.created, borrow.namespace, borrow.name
