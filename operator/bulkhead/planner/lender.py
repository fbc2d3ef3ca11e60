"""What one reservation can lend now, and which loans it needs back."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.cluster_state import ClusterState, ManagedNode
from bulkhead.planner.failover import Standing
from bulkhead.planner.health import is_whole
from bulkhead.planner.packing import Sums
from bulkhead.planner.pools import Reservation


class Lender:
    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> None:
        self.cluster, self.pool, self.allocation = cluster, pool, allocation
        self.terms, self.resource = pool.obj.spec.lending, pool.node_spec.resource
        self.standing = Standing(cluster, pool, allocation.nodes)
        loans = [b for b in cluster.snapshot.borrows if b.spec.reservation == pool.name and b.status.holds_nodes]
        self.lent = {node for borrow in loans for node in borrow.status.nodes}
        self.lent_gpus = sum(borrow.status.gpus or 0 for borrow in loans)

    @cached_property
    def trouble(self) -> str | None:
        """Why the reservation needs every node that it has."""
        name, nodes = self.pool.name, self.allocation.nodes
        if out := [s.name for s in nodes if s.state and s.state.out_since and s.needed and not s.state.replaced]:
            return f"The reservation {name} has a node out: {some(out)}."
        if self.allocation.shortfall:
            return f"The reservation {name} is short of {count(self.allocation.shortfall, 'GPU')}."
        if not self.standing.covers_the_spec:
            return f"The reservation {name} is waiting for nodes."
        return None

    def recalls(self, running: Sequence[BreakGlassBorrow]) -> dict[str, str]:
        """Which of the running loans must end, by loan, and why. The newest go first, and no more than it takes."""
        recalled = {borrow.loan: why for borrow in running if (why := self.trouble or self._intrusion(borrow))}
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
        if self.trouble or self._serving_needs(self.lent):
            return []
        idle = [
            node for node in self.allocation.nodes if not self.cluster.pods_on(node).gpu_pods and self._is_idle(node)
        ]
        fabrics = Counter(self._fabric(node) for node in idle)
        idle.sort(key=lambda node: (-fabrics[self._fabric(node)], self._fabric(node), self.size(node)))

        def too_many(number: int) -> bool:
            return self._serving_needs(self.lent.union(node.name for node in idle[:number])) is not None

        return idle[: bisect_left(range(1, len(idle)), True, key=too_many)] if too_many(len(idle)) else idle

    def lendable_gpus(self) -> int:
        return Sums(Counter(map(self.size, self.lendable)), self._room()).most

    def offer(self, gpus: int) -> list[ManagedNode] | str:
        """The nodes with the fewest GPUs that make up the request, or why there are none and what there is."""
        groups = defaultdict(list)
        for node in self.lendable:
            groups[self._fabric(node) or (node.name if self.pool.node_spec.fabric_label else "")].append(node)
        offers, most = [], 0
        for nodes in groups.values():
            sums = Sums(Counter(map(self.size, nodes)), self._room())
            most = max(most, sums.most)
            if sizes := sums.at_least(gpus):
                offers.append((sum(sizes.elements()), len(nodes), nodes, sizes))
        if not offers:
            return f"{self._obstacle(gpus)} It could lend {count(most, 'GPU')} now, against {gpus} asked for."
        *_, nodes, sizes = min(offers, key=lambda offer: offer[:2])
        return [node for size, number in sizes.items() for node in [s for s in nodes if self.size(s) == size][:number]]

    def lend(self, nodes: Sequence[ManagedNode]) -> None:
        self.lent.update(node.name for node in nodes)
        self.lent_gpus += sum(self.size(node) for node in nodes)
        del self.lendable

    def size(self, node: ManagedNode) -> int:
        return node.obj.usable(self.resource)

    def _room(self) -> int:
        return max(0, self.terms.max_gpus - self.lent_gpus) if self.terms else 0

    def _fabric(self, node: ManagedNode) -> str:
        return node.obj.labels.get(self.pool.node_spec.fabric_label or "", "")

    def _is_idle(self, node: ManagedNode) -> bool:
        pods_there, state = self.cluster.pods_on(node), node.state
        return (
            node.current_pool is self.pool
            and node.needed
            and not node.spare
            and node.name not in self.lent
            and node.obj.managed.tainted
            and node.obj.managed.loan is None
            and state is not None
            and not (state.replaced or state.moving_since or pods_there.foreign_pods)
            and is_whole(node.obj, self.resource, state.gpus)
        )

    def _intrusion(self, borrow: BreakGlassBorrow) -> str | None:
        """What has happened to a loan's own nodes."""
        nominated = {pod.nominated for pod in self.cluster.waiting.get(self.pool, ())}
        for name in borrow.status.nodes:
            node = self.cluster.nodes.get(name)
            if node is None or node.desired_pool is not self.pool:
                return f"The lent node {name} has left the reservation."
            if node.state and node.state.out_since:
                return f"The lent node {name} is out."
            if name in nominated or self.cluster.pods_on(node).serving:
                return f"Serving needs the lent node {name}."
        return None

    def _need(self, loans: Sequence[BreakGlassBorrow]) -> str | None:
        if self.terms and sum(each.status.gpus or 0 for each in loans) > self.terms.max_gpus:
            return f"The reservation {self.pool.name} now lends at most {self.terms.max_gpus} GPUs."
        return self._serving_needs({node for each in loans for node in each.status.nodes})

    def _serving_needs(self, lent: set[str]) -> str | None:
        waiting = self.cluster.waiting.get(self.pool)
        if waiting and self.standing.homeless(waiting, lent) > self.standing.homeless(waiting):
            return f"Serving pods wait for GPUs in the reservation {self.pool.name}."
        if not self.standing.absorbs(lent):
            return f"The reservation {self.pool.name} needs its idle nodes to absorb a failure."
        return None

    def _obstacle(self, gpus: int) -> str:
        name, idle = self.pool.name, sum(self.size(node) for node in self.lendable)
        if why := self.trouble or self._serving_needs(self.lent):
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
    return borrow.status.started_at or borrow.created, borrow.created, borrow.namespace, borrow.name
