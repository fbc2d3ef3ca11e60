"""Which nodes one reservation keeps, and which it takes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.planner.cluster_state import Seat, Survey, gpus_of
from bulkhead.planner.demand import Fleet, Shape
from bulkhead.planner.failover import Standing
from bulkhead.planner.health import is_whole
from bulkhead.planner.pools import Burst, Pool, Reservation
from bulkhead.planner.selection import Option, Tier, choose, fewest, fleet_of
from bulkhead.planner.snapshot import Pod

STUCK_AFTER = timedelta(minutes=1)
"""How long past its grace period a pod may hold up a drain before another node is tried."""


class Filler:
    def __init__(self, survey: Survey, pool: Reservation, members: list[Seat]) -> None:
        self.survey, self.pool, self.members = survey, pool, members
        self.demand, self.resource = pool.demand, pool.choice.resource
        self.chosen: dict[Seat, Shape] = {}
        """The nodes that the reservation counts on, and as what."""
        self.shortfall = 0

    @property
    def robbed(self) -> bool:
        """Whether a higher precedence has taken some of them since."""
        return any(seat.owner is not self.pool for seat in self.chosen)

    def trim(self) -> bool:
        """Keep only the members that are needed. False if they are not enough; then all that match are kept."""
        if self.pool.frozen:
            for seat in self.members:
                seat.needed = True
            return True
        if self.pool.resource.deleting and not any(self.survey.load(seat).serving for seat in self.members):
            self._keep({})
            return True
        fixed, options = self._own_options()
        sound = [option for option in options if option.tier is not Tier.RECOVERING]
        fleet = Counter(fixed.values())
        enough = not self.demand.missing_after_failure(fleet + fleet_of(sound))
        self._keep(fixed | _shapes(choose(self.demand, fleet, sound) if enough else options))
        return enough

    def fill(self) -> None:
        """Take what is missing."""
        self.members = [seat for seat in self.members if seat.owner in (self.pool, None)]
        fixed, options = self._own_options()
        if not self.pool.resource.deleting:
            options += self._candidates(below_floor=self.demand.gpus - sum(map(self._serving_gpus, fixed)))
        self._keep(fixed | _shapes(choose(self.demand, Counter(fixed.values()), options)))
        self.shortfall = self.demand.missing_after_failure(Counter(self.chosen.values()))
        for seat in self.members if self.shortfall else ():  # with no replacement, a dead node is the best hope
            if seat.state and seat.state.out_since and self.pool in seat.matches:
                seat.owner = self.pool

    def allow_for_scatter(self, *, expecting: bool) -> None:
        """The scheduler packs worse than the planner. Add the empty nodes that the pods, as they lie, need.

        Only serving that keeps to the spec earns them, and never from must-finish work or another reservation.
        """
        pool, survey = self.pool, self.survey
        if self.shortfall or not self.chosen or not pool.enforced:
            return
        surplus = [seat for seat in self.members if seat.owner is None]
        waiting = survey.waiting.get(pool, [])
        may_take = not pool.resource.deleting and (expecting or self._has_waited(waiting))
        if not surplus and not may_take:
            return
        mine = {*self.chosen, *(seat for seat in self.members if seat.owner is pool)}
        standing = Standing(survey, pool, sorted(mine, key=lambda seat: seat.name), at_rest=True)
        if standing.serving_gpus > self.demand.gpus:
            return
        if standing.serving_gpus + gpus_of(waiting, self.resource) > self.demand.gpus:
            waiting = []
        if standing.absorbs() and not standing.homeless(waiting):
            return
        options = [*self._own_options(surplus)[1], *(self._candidates() if may_take else ())]
        options = [o for o in options if o.tier <= Tier.BURST and not o.seat.owner and not survey.load(o.seat).serving]
        options.sort(key=lambda each: (each.tier, each.cost, each.rivals, each.shape.gpus))
        everything = fleet_of(options)
        homeless, absorbs = standing.homeless(waiting, extra=everything), standing.absorbs(extra=everything)

        def enough(extra: Fleet) -> bool:
            return standing.homeless(waiting, extra=extra) <= homeless and standing.absorbs(extra=extra) >= absorbs

        self._keep(self.chosen | _shapes(fewest(Counter(), options, enough)))

    def _has_waited(self, waiting: Sequence[Pod]) -> bool:
        """Whether a pod, or the failover, has been without room for the healing delay."""
        resource = self.pool.resource
        since = [pod.created for pod in waiting]
        if (failover := resource.status.condition(Type.FAILOVER_READY)) and failover.status == "False":
            since.append(failover.last_transition_time)
        return bool(since) and self.survey.clock.reached(min(since) + resource.spec.healing.after)

    def _keep(self, chosen: dict[Seat, Shape]) -> None:
        pool = self.pool
        for seat in self.chosen:
            if seat.owner is pool and seat not in chosen:
                seat.owner, seat.needed = None, False
        for seat in self.members:
            if seat not in chosen and seat.owner in (pool, None):
                seat.owner = pool if self._pinned(seat) else None
        for seat in chosen:
            seat.owner, seat.needed = pool, True
        self.chosen = chosen

    def _pinned(self, seat: Seat) -> bool:
        survey, load = self.survey, self.survey.load(seat)
        trial = survey.on_trial(seat) and not self.pool.resource.deleting
        return bool(load.serving or load.anchored) or seat.name in survey.lent or trial

    def _own_options(self, seats: Sequence[Seat] | None = None) -> tuple[dict[Seat, Shape], list[Option]]:
        """The members that count: those that serve, and those that could be let go."""
        fixed, options = {}, []
        pool, survey, shape_of = self.pool, self.survey, self.demand.shape
        for seat in self.members if seats is None else seats:
            if pool not in seat.matches:
                continue
            node, load = seat.node, survey.load(seat)
            state = seat.state if seat.holder is pool else None
            if state and state.replaced:
                options.append(Option(seat, shape_of(node.usable(self.resource), node.labels), Tier.RECOVERING))
                continue
            shape = shape_of(state.gpus if state else node.size(self.resource), node.labels)
            if load.serving or load.anchored:
                fixed[seat] = shape
                continue
            unsure = state and (state.out_since or state.moving_since or state.adopted_at or node.marks.bare)
            tier = Tier.DOUBTFUL_MEMBER if unsure or seat.name in survey.lent else Tier.MEMBER
            options.append(Option(seat, shape, tier, self._cost(seat)))
        return fixed, options

    def _serving_gpus(self, seat: Seat) -> int:
        return gpus_of(self.survey.load(seat).serving, self.resource)

    def _candidates(self, below_floor: int = 0) -> Iterator[Option]:
        """`below_floor` is how many GPUs of overflow the reservation has room to take in with their nodes."""
        own, precedence = set(self.members), self.pool.resource.spec.precedence
        others = (each for each in self.survey.pools.reservations if each is not self.pool)
        secure = {each for each in others if each.resource.spec.precedence >= precedence}
        rivals: dict[frozenset[Pool], int] = {}
        for seat in self.survey.seats.values():
            if self.pool not in seat.matches or seat.owner in secure or seat in own:
                continue
            if not is_whole(seat.node, self.resource) or (tier := self._tier(seat)) is None:
                continue
            if self.survey.load(seat).serving:
                below_floor -= self._serving_gpus(seat)
                tier = tier if below_floor >= 0 else max(tier, Tier.OVERFLOW)
            if seat.matches not in rivals:
                rivals[seat.matches] = sum(isinstance(each, Reservation) for each in seat.matches)
            shape = self.demand.shape(seat.node.size(self.resource), seat.node.labels)
            yield Option(seat, shape, tier, self._cost(seat), rivals[seat.matches])

    def _tier(self, seat: Seat) -> Tier | None:
        pool, holder, owner, load = self.pool, seat.holder, seat.owner, self.survey.load(seat)
        taken = isinstance(owner, Reservation) and owner is not pool
        if load.undeclared or (holder and holder.frozen):
            return None
        if taken and (load.serving or load.anchored):
            return None
        if load.serving and any(pool not in self.survey.reservations_of(pod) for pod in load.serving):
            return None
        if holder and holder.enforced:
            if not pool.enforced and (load.outsiders or load.borrowers or owner):
                return None  # Warn evicts nothing, and takes nothing that an enforced reservation needs
            leaving = (pod.gone_by for pod in (*load.outsiders, *load.borrowers) if pod.gone_by)
            if any(self.survey.clock.reached(moment + STUCK_AFTER) for moment in leaving):
                return Tier.STUCK
        moving_to = seat.state.moving_to if seat.state else None
        if moving_to == pool.name:
            return Tier.INCOMING
        if taken:
            return Tier.LOWER_RESERVATION
        if any(pod.priority_class == names.MUST_FINISH_CLASS and not pod.gone_by for pod in load.outsiders):
            return Tier.MUST_FINISH
        promised = isinstance(self.survey.pools.by_name.get(moving_to or ""), Reservation)
        return Tier.BURST if isinstance(holder, Burst) or promised else Tier.FREE

    def _cost(self, seat: Seat) -> tuple[int, ...]:
        load = self.survey.load(seat)
        if not load.outsiders and len(load.gpu_pods) == len(load.serving):
            return (0, 0, 0)
        dear = gpus = 0
        for pod in load.gpu_pods:
            if not pod.gone_by and pod not in load.serving:
                gpus += (size := pod.gpus(self.resource))
                dear += 0 if pod.priority_class == names.TROUGH_CLASS else size
        return dear, gpus, len(load.outsiders)


def _shapes(options: Sequence[Option]) -> dict[Seat, Shape]:
    return {option.seat: option.shape for option in options}
