"""Works out which idle nodes one reservation can lend now."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from functools import cached_property

from bulkhead.api.base import format_time
from bulkhead.api.borrow import BorrowSpec, BreakGlassBorrow
from bulkhead.api.conditions import count, some
from bulkhead.api.reservation import ScheduleEntry
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.borrows.node_totals import Sums
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.planner.state.cluster import ManagedNode
from bulkhead.planner.state.health import is_whole


class Lender:
    """One reservation's idle capacity, given the loans that it has made. It never changes: see `after_lending`."""

    def __init__(self, coverage: Coverage, allocation: Allocation, promised: Sequence[ManagedNode] = ()) -> None:
        """`promised` are the nodes that this plan lends, and that no stored status lists yet."""
        self.coverage, self.allocation, self._promised = coverage, allocation, promised
        self.cluster, self.pool = cluster, pool = coverage.cluster, coverage.pool
        self.terms, self.resource, self.size = pool.obj.spec.lending, pool.node_spec.resource, coverage.size
        holders = (b for b in cluster.snapshot.borrows if b.status.has_loan and cluster.lender_of(b) is pool)
        self._loans = {borrow.loan: borrow for borrow in holders}.values()  # two hold a loan while it is being extended
        self.lent = {name for borrow in self._loans for name in borrow.status.nodes} | {node.name for node in promised}
        self.lent_gpus = sum(borrow.status.gpus or 0 for borrow in self._loans) + sum(map(self.size, promised))
        self._offers: dict[tuple[int, int, bool], list[ManagedNode] | str] = {}

    def after_lending(self, nodes: Sequence[ManagedNode]) -> "Lender":
        return Lender(self.coverage, self.allocation, (*self._promised, *nodes))

    @cached_property
    def lendable(self) -> list[ManagedNode]:
        """The idle nodes that can all be lent at once, the cap aside."""
        if not self.terms or not self.pool.enforced or self.pool.obj.deleting:
            return []
        idle = [node for node in self.coverage.allocation.nodes if self._is_idle(node)]
        if not idle or self._reason_to_lend_nothing:
            return []
        fabrics = Counter(map(self._fabric, idle))
        idle.sort(key=lambda node: (-fabrics[self._fabric(node)], self._fabric(node), self.size(node)))
        idle.sort(key=self.coverage.serving.gpus.share_with_better, reverse=True)

        def too_many(number: int) -> bool:
            return not self._can_do_without(self.lent.union(node.name for node in idle[:number]))

        return idle[: bisect_left(range(1, len(idle)), True, key=too_many)] if too_many(len(idle)) else idle

    def lendable_gpus(self) -> int:
        return Sums(Counter(map(self.size, self.lendable)), self._room).most

    def offer(self, spec: BorrowSpec) -> list[ManagedNode] | str:
        """The nodes with which a borrow would start, or why it cannot. With `minGpus: 0` the list may be empty."""
        if (key := (spec.gpus, spec.least_gpus, spec.burst_pool is None)) not in self._offers:
            lendable = () if self._unfit_for_a_pool(spec) else self.lendable
            nodes = self._closest(lendable, spec, spec.gpus, self._room)
            if (gpus := sum(map(self.size, nodes))) >= spec.least_gpus:
                self._offers[key] = nodes
            else:
                have = f"It could lend {count(gpus, 'GPU')} now, against {spec.least_gpus} asked for."
                self._offers[key] = f"{self.why_nothing_for(spec) or self._obstacle(spec.least_gpus)} {have}"
        return self._offers[key]

    def offer_after_recall(self, spec: BorrowSpec, held: Sequence[ManagedNode] = ()) -> list[ManagedNode]:
        """The nodes that a team would get beside those it holds, once the loans to burst pools had yielded theirs.

        The list is empty if no such loan would have to yield.
        """
        yielding = [borrow.status for borrow in self._loans if borrow.spec.burst_pool and not spec.burst_pool]
        if not yielding or (lacking := spec.gpus - sum(map(self.size, held))) <= 0 or self._reason_to_lend_nothing:
            return []

        def beside(nodes: Iterable[ManagedNode]) -> list[ManagedNode]:
            return [node for node in nodes if not held or self._group(node, spec) == self._group(held[0], spec)]

        free = beside(self.lendable)
        if sum(map(self.size, within_limit := self._closest(free, spec, lacking, self._room))) >= lacking:
            return []
        free = free if sum(map(self.size, free)) <= self._room else within_limit
        lent = (self.cluster.nodes.get(name) for status in yielding for name in status.nodes)
        working = {name for status in yielding for name in status.working_nodes}
        ranked = self.coverage.cheapest_first(beside(node for node in lent if node and node in self.allocation.needed))
        nodes = [*free, *sorted(ranked, key=lambda node: node.name in working)]
        chosen = self._closest(nodes, spec, lacking, self._room + sum(map(self.size, ranked)))
        freed = sum(self.size(node) for node in chosen if node.name in self.lent)
        enough = (0 if held else spec.least_gpus) <= sum(map(self.size, chosen)) <= self._room + freed
        return chosen if freed and enough else []

    def held_by(self, borrow: BreakGlassBorrow) -> list[ManagedNode]:
        return [self.cluster.nodes[name] for name in borrow.status.working_nodes if name in self.cluster.nodes]

    def growth_of(self, borrow: BreakGlassBorrow) -> list[ManagedNode]:
        """The lendable nodes that would bring a loan up to its `gpus`, with those first that it already waits for."""
        held = self.held_by(borrow)
        lacking, room = borrow.spec.gpus - sum(map(self.size, held)), self._room
        awaited, found = {idle.name for idle in borrow.status.idle_nodes}, list[ManagedNode]()
        may_grow = lacking > 0 and not self._unfit_for_a_pool(borrow.spec)
        for node in sorted(self.lendable, key=lambda node: node.name not in awaited) if may_grow else ():
            first = next(iter(held or found), node)
            beside_the_others = self._group(node, borrow.spec) == self._group(first, borrow.spec)
            if lacking > 0 and self.size(node) <= room and beside_the_others:
                found.append(node)
                lacking, room = lacking - self.size(node), room - self.size(node)
        return found

    def why_nothing_for(self, spec: BorrowSpec) -> str | None:
        """Why a borrow would get no node, however many were idle."""
        return self._unfit_for_a_pool(spec) or self._reason_to_lend_nothing

    def _unfit_for_a_pool(self, spec: BorrowSpec) -> str | None:
        """A pool's loan fills every idle node for weeks, so serving must be able to take them back by itself."""
        denied = spec.burst_pool and self.terms and self.terms.without_preemption == "Deny"
        why = self.coverage.cannot_preempt if denied else None
        return why and f"The reservation {self.pool.name} lends nothing to a pool. {why}"

    @cached_property
    def schedule_entry(self) -> ScheduleEntry | None:
        """The entry of the reservation's schedule for which every loan must be back."""
        return self.pool.clearing_for((self.terms.reclaim_within if self.terms else timedelta()) + MARGIN)

    def _closest(self, nodes: Iterable[ManagedNode], spec: BorrowSpec, gpus: int, room: int) -> list[ManagedNode]:
        """The nodes with the fewest GPUs that make up `gpus`, or else with the most. Earlier nodes are preferred."""
        groups = defaultdict(list)
        for node in nodes:
            groups[self._group(node, spec)].append(node)
        offers = []
        for group in groups.values():
            sums = Sums(Counter(map(self.size, group)), room)
            sizes = sums.at_least(min(gpus, sums.most))
            total = sum(sizes.elements())
            offers.append(((max(0, gpus - total), total, len(group)), group, sizes))
        _, group, sizes = min(offers, key=lambda offer: offer[0], default=(None, [], Counter()))
        return [node for size, number in sizes.items() for node in [n for n in group if self.size(n) == size][:number]]

    def _group(self, node: ManagedNode, spec: BorrowSpec) -> str:
        """A team's loan stays within one fabric. A node that lacks the label is a fabric of its own."""
        return (self._fabric(node) or node.name) if self.pool.node_spec.fabric_label and not spec.burst_pool else ""

    @property
    def _room(self) -> int:
        return max(0, self.terms.max_gpus - self.lent_gpus) if self.terms else 0

    def _fabric(self, node: ManagedNode) -> str:
        return node.obj.labels.get(self.pool.node_spec.fabric_label or self.pool.demand.fabric_label or "", "")

    def _is_idle(self, node: ManagedNode) -> bool:
        pods, state = self.cluster.pods_on(node), node.state
        return (
            not pods.gpu_pods
            and node.current_pool is self.pool
            and node in self.allocation.needed
            and node not in self.allocation.spares
            and node.name not in self.lent
            and node.obj.managed.tainted
            and node.obj.managed.loan is None
            and state is not None
            and not (state.replaced or state.out_since or state.moving_since or pods.foreign_pods)
            and is_whole(node.obj, self.resource, state.gpus)
        )

    def _can_do_without(self, lent: Collection[str]) -> bool:
        return not self._waiting_pods_need(lent) and self.coverage.failover.absorbs(self.coverage.occupied(lent))

    def _waiting_pods_need(self, lent: Collection[str]) -> bool:
        model, occupied = self.coverage.failover, self.coverage.occupied
        return model.unplaced_waiting(occupied(lent)) > model.unplaced_waiting(occupied(()))

    @cached_property
    def _reason_to_lend_nothing(self) -> str | None:
        name, coverage = self.pool.name, self.coverage
        if self.pool.keeps_nodes:
            return (
                f"The reservation {name} lends nothing until it is Ready again; `kubectl describe ir {name}` says why."
            )
        if self.pool.former_names:
            return f"The reservation {name} lends nothing while it takes over from {some(self.pool.former_names)}."
        if entry := self.schedule_entry:
            end = format_time(entry.ends_at)
            return f"The reservation {name} lends nothing until its schedule {entry.name} ends at {end}."
        if (renewal := coverage.allocation.renewal).replaced and renewal.current:
            return f"The reservation {name} lends nothing more while it renews {renewal.current.node.name}."
        if coverage.trouble:
            return coverage.trouble
        if self._waiting_pods_need(self.lent):
            return f"Serving pods wait for GPUs in the reservation {name}."
        if coverage.doubted or not self._can_do_without(self.lent) or not coverage.holds_the_peak:
            return f"The reservation {name} needs its idle nodes to absorb a failure."
        return None

    def _obstacle(self, gpus: int) -> str:
        name, idle = self.pool.name, sum(map(self.size, self.lendable))
        if idle < gpus:
            return f"The reservation {name} has too few whole idle nodes, and its spare is never lent."
        if self.terms and (self._room < idle or not self.pool.node_spec.fabric_label):
            return (
                f"Whole nodes would pass the limit of {self.terms.max_gpus} GPUs that the reservation {name} lends, "
                f"with {self.lent_gpus} on loan."
            )
        return f"The reservation {name} has too few idle nodes in any one {self.pool.node_spec.fabric_label}."
