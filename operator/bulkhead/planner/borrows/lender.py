"""What one reservation can lend now, and which loans it needs back."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.borrows.node_totals import Sums
from bulkhead.planner.demand.peak import Shape
from bulkhead.planner.fit.failover import FailoverModel
from bulkhead.planner.fit.node_view import Occupancy
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.health import is_whole


class Lender:
    """One reservation's idle capacity. `lend` records a new loan, so that later borrows see what is left."""

    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: Allocation) -> None:
        self.cluster, self.pool, self.allocation = cluster, pool, allocation.pools[pool]
        self.serving, self._needed, self._spares = allocation.serving[pool], allocation.needed, allocation.spares
        self._desired_pools = allocation.desired_pools
        self.terms, self.resource = pool.obj.spec.lending, pool.node_spec.resource
        holders = (b for b in cluster.snapshot.borrows if b.spec.reservation == pool.name and b.status.holds_nodes)
        loans = {borrow.loan: borrow for borrow in holders}.values()  # two hold one loan while it is being extended
        self.lent = {node for borrow in loans for node in borrow.status.nodes}
        self.lent_gpus = sum(borrow.status.gpus or 0 for borrow in loans)
        self._offers: dict[int, list[ManagedNode] | str] = {}

    @cached_property
    def failover(self) -> FailoverModel:
        return FailoverModel(self.cluster, self.pool, self.serving, self._gpus)

    @property
    def absorbs_at_rest(self) -> bool:
        """Whether the failure would be absorbed once the terminating, foreign and yielding pods have gone."""
        return FailoverModel(self.cluster, self.pool, self.serving, self._gpus, Occupancy.AT_REST).absorbs()

    @cached_property
    def cannot_preempt(self) -> bool:
        """Whether serving needs DRA devices, be it only an NVLink channel, and so needs the operator to end a loan."""
        serving = (pod for node in self.allocation.nodes for pod in self.cluster.pods_on(node).serving)
        return bool(self.pool.node_spec.device_class) or any(pod.needs_devices for pod in serving)

    @cached_property
    def _gpus(self) -> dict[ManagedNode, int]:
        sizes = {node.likeness: self.size(node) for node, _ in self._alike}
        return {node: sizes[node.likeness] for node in self.allocation.nodes}

    @cached_property
    def _alike(self) -> list[tuple[ManagedNode, int]]:
        return self.cluster.alike(self.allocation.nodes)

    @cached_property
    def has_the_gpus(self) -> bool:
        """Whether the healthy nodes, lent ones among them, have the GPUs for the peak after the failure."""
        pool, fleet = self.pool, Counter[Shape]()
        for node, number in self._alike:
            if (gpus := self.size(node)) and pool in node.matches:
                fleet[pool.demand.shape(gpus, node.obj.labels)] += number
        return not pool.demand.missing_after_failure(fleet)

    @cached_property
    def holds_the_peak(self) -> bool:
        """Whether those nodes also suit the real pods' other constraints."""
        serving = self.serving
        return not serving.is_known or not serving.demand.missing_after_failure(serving.fleet(self._gpus))

    @cached_property
    def _out(self) -> list[ManagedNode]:
        """The needed nodes that are out, and within the healing delay."""
        out = (
            node for node in self.allocation.nodes if node.state and node.state.out_since and not node.state.replaced
        )
        return [node for node in out if node in self._needed]

    @property
    def doubted(self) -> list[str]:
        """The nodes that are out only for their labels or their GPU count. That stops new loans, and recalls none."""
        return [node.name for node in self._out if not node.is_down]

    @property
    def unlabelled(self) -> list[str]:
        """The needed nodes that are being claimed. That may wait for the policies, and no pod can use them yet."""
        joining = (node for node in self.allocation.nodes if node.current_pool is not self.pool)
        return [node.name for node in joining if node in self._needed]

    @cached_property
    def trouble(self) -> str | None:
        """Why the reservation needs every node that it has."""
        name = self.pool.name
        if out := [node.name for node in self._out if node.is_down]:
            return f"The reservation {name} has a node out: {some(out)}."
        if self.allocation.shortfall:
            return f"The reservation {name} is short of {count(self.allocation.shortfall, 'GPU')}."
        if not self.has_the_gpus:
            return f"The reservation {name} is waiting for nodes."
        return None

    def recalls(self, running: Sequence[BreakGlassBorrow]) -> dict[str, str]:
        """Which of the running loans must end, by loan, and why. The newest go first, and no more than it takes."""
        if self.pool.failed:
            return {}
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
        if self._reason_to_lend_nothing():
            return []
        idle = [
            node for node in self.allocation.nodes if not self.cluster.pods_on(node).gpu_pods and self._is_idle(node)
        ]
        fabrics = Counter(self._fabric(node) for node in idle)
        idle.sort(key=lambda node: (-fabrics[self._fabric(node)], self._fabric(node), self.size(node)))

        def too_many(number: int) -> bool:
            lent = self.lent.union(node.name for node in idle[:number])
            return self._waiting_pods_need(lent) or not self.failover.absorbs(lent)

        return idle[: bisect_left(range(1, len(idle)), True, key=too_many)] if too_many(len(idle)) else idle

    def lendable_gpus(self) -> int:
        return Sums(Counter(map(self.size, self.lendable)), self._room()).most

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
        self._offers.clear()
        del self.lendable

    def size(self, node: ManagedNode) -> int:
        """The GPUs that a node offers now. One that is in doubt counts for no more than it had."""
        usable, state = node.obj.usable(self.resource), node.state
        return min(usable, state.gpus) if state and state.out_since else usable

    def _room(self) -> int:
        return max(0, self.terms.max_gpus - self.lent_gpus) if self.terms else 0

    def _fabric(self, node: ManagedNode) -> str:
        return node.obj.labels.get(self.pool.node_spec.fabric_label or "", "")

    def _is_idle(self, node: ManagedNode) -> bool:
        pods, state = self.cluster.pods_on(node), node.state
        return (
            node.current_pool is self.pool
            and node in self._needed
            and node not in self._spares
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
            if node is None or self._desired_pools.get(node) is not self.pool:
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
        if not self.failover.absorbs(lent) and self.failover.exposure(lent) > self.failover.exposure():
            return f"The reservation {self.pool.name} needs its idle nodes to absorb a failure."
        return None

    def _waiting_pods_need(self, lent: set[str]) -> bool:
        return self.failover.unplaced_waiting(lent) > self.failover.unplaced_waiting()

    def _reason_to_lend_nothing(self) -> str | None:
        name = self.pool.name
        if self.pool.keeps_nodes:
            return (
                f"The reservation {name} lends nothing until it is Ready again; `kubectl describe ir {name}` says why."
            )
        if self.pool.former_names:
            return f"The reservation {name} lends nothing while it takes over from {some(self.pool.former_names)}."
        if why := self.trouble or self._serving_needs(self.lent):
            return why
        if self.doubted or not self.failover.absorbs(self.lent) or not self.holds_the_peak:
            return f"The reservation {name} needs its idle nodes to absorb a failure."
        return None

    def _obstacle(self, gpus: int) -> str:
        name, idle = self.pool.name, sum(self.size(node) for node in self.lendable)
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
