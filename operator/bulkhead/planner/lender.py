"""What one reservation can lend now, and which loans it needs back."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import count, some
from bulkhead.planner.allocation import Holding
from bulkhead.planner.cluster_state import Seat, Survey
from bulkhead.planner.failover import Standing
from bulkhead.planner.health import is_whole
from bulkhead.planner.packing import Sums
from bulkhead.planner.pools import Reservation


class Lender:
    def __init__(self, survey: Survey, pool: Reservation, holding: Holding) -> None:
        self.survey, self.pool, self.holding = survey, pool, holding
        self.terms, self.resource = pool.resource.spec.lending, pool.choice.resource
        self.standing = Standing(survey, pool, holding.seats)
        loans = [b for b in survey.snapshot.borrows if b.spec.reservation == pool.name and b.status.holds_nodes]
        self.lent = {node for borrow in loans for node in borrow.status.nodes}
        self.lent_gpus = sum(borrow.status.gpus or 0 for borrow in loans)

    @cached_property
    def trouble(self) -> str | None:
        """Why the reservation needs every node that it has."""
        name, seats = self.pool.name, self.holding.seats
        if out := [s.name for s in seats if s.state and s.state.out_since and s.needed and not s.state.replaced]:
            return f"The reservation {name} has a node out: {some(out)}."
        if self.holding.shortfall:
            return f"The reservation {name} is short of {count(self.holding.shortfall, 'GPU')}."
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
    def lendable(self) -> list[Seat]:
        """The idle nodes that can all be lent at once, the cap aside."""
        if not self.terms or not self.pool.enforced or self.pool.resource.deleting:
            return []
        if self.trouble or self._serving_needs(self.lent):
            return []
        idle = [seat for seat in self.holding.seats if not self.survey.load(seat).gpu_pods and self._is_idle(seat)]
        fabrics = Counter(self._fabric(seat) for seat in idle)
        idle.sort(key=lambda seat: (-fabrics[self._fabric(seat)], self._fabric(seat), self.size(seat)))

        def too_many(number: int) -> bool:
            return self._serving_needs(self.lent.union(seat.name for seat in idle[:number])) is not None

        return idle[: bisect_left(range(1, len(idle)), True, key=too_many)] if too_many(len(idle)) else idle

    def lendable_gpus(self) -> int:
        return Sums(Counter(map(self.size, self.lendable)), self._room()).most

    def offer(self, gpus: int) -> list[Seat] | str:
        """The nodes with the fewest GPUs that make up the request, or why there are none and what there is."""
        groups = defaultdict(list)
        for seat in self.lendable:
            groups[self._fabric(seat) or (seat.name if self.pool.choice.fabric_label else "")].append(seat)
        offers, most = [], 0
        for seats in groups.values():
            sums = Sums(Counter(map(self.size, seats)), self._room())
            most = max(most, sums.most)
            if sizes := sums.at_least(gpus):
                offers.append((sum(sizes.elements()), len(seats), seats, sizes))
        if not offers:
            return f"{self._obstacle(gpus)} It could lend {count(most, 'GPU')} now, against {gpus} asked for."
        *_, seats, sizes = min(offers, key=lambda offer: offer[:2])
        return [seat for size, number in sizes.items() for seat in [s for s in seats if self.size(s) == size][:number]]

    def lend(self, seats: Sequence[Seat]) -> None:
        self.lent.update(seat.name for seat in seats)
        self.lent_gpus += sum(self.size(seat) for seat in seats)
        del self.lendable

    def size(self, seat: Seat) -> int:
        return seat.node.usable(self.resource)

    def _room(self) -> int:
        return max(0, self.terms.max_gpus - self.lent_gpus) if self.terms else 0

    def _fabric(self, seat: Seat) -> str:
        return seat.node.labels.get(self.pool.choice.fabric_label or "", "")

    def _is_idle(self, seat: Seat) -> bool:
        load, state = self.survey.load(seat), seat.state
        return (
            seat.holder is self.pool
            and seat.needed
            and not seat.spare
            and seat.name not in self.lent
            and seat.node.marks.tainted
            and seat.node.marks.loan is None
            and state is not None
            and not (state.replaced or state.moving_since or load.outsiders)
            and is_whole(seat.node, self.resource, state.gpus)
        )

    def _intrusion(self, borrow: BreakGlassBorrow) -> str | None:
        """What has happened to a loan's own nodes."""
        nominated = {pod.nominated for pod in self.survey.waiting.get(self.pool, ())}
        for name in borrow.status.nodes:
            seat = self.survey.seats.get(name)
            if seat is None or seat.owner is not self.pool:
                return f"The lent node {name} has left the reservation."
            if seat.state and seat.state.out_since:
                return f"The lent node {name} is out."
            if name in nominated or self.survey.load(seat).serving:
                return f"Serving needs the lent node {name}."
        return None

    def _need(self, loans: Sequence[BreakGlassBorrow]) -> str | None:
        if self.terms and sum(each.status.gpus or 0 for each in loans) > self.terms.max_gpus:
            return f"The reservation {self.pool.name} now lends at most {self.terms.max_gpus} GPUs."
        return self._serving_needs({node for each in loans for node in each.status.nodes})

    def _serving_needs(self, lent: set[str]) -> str | None:
        waiting = self.survey.waiting.get(self.pool)
        if waiting and self.standing.homeless(waiting, lent) > self.standing.homeless(waiting):
            return f"Serving pods wait for GPUs in the reservation {self.pool.name}."
        if not self.standing.absorbs(lent):
            return f"The reservation {self.pool.name} needs its idle nodes to absorb a failure."
        return None

    def _obstacle(self, gpus: int) -> str:
        name, idle = self.pool.name, sum(self.size(seat) for seat in self.lendable)
        if why := self.trouble or self._serving_needs(self.lent):
            return why
        if idle < gpus:
            return f"The reservation {name} has too few whole idle nodes, and its spare is never lent."
        if self.terms and (self._room() < idle or not self.pool.choice.fabric_label):
            return (
                f"Whole nodes would pass the limit of {self.terms.max_gpus} GPUs that the reservation {name} lends, "
                f"with {self.lent_gpus} on loan."
            )
        return f"The reservation {name} has too few idle nodes in any one {self.pool.choice.fabric_label}."


def _seniority(borrow: BreakGlassBorrow) -> tuple[object, ...]:
    return borrow.status.started_at or borrow.created, borrow.created, borrow.namespace, borrow.name
