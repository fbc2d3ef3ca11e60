"""Gives every node an owner: reservations first, by precedence, and then the burst pools.

Nothing here remembers a decision. A pass reaches the same one again because what a pool already has ranks first.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from bulkhead.planner.allocator import Filler
from bulkhead.planner.cluster_state import Seat, Survey
from bulkhead.planner.demand import Shape
from bulkhead.planner.pools import Burst, Pool, Reservation
from bulkhead.planner.selection import Option, fewest, turns


@dataclass(slots=True)
class Holding:
    """What one pool has once the plan is carried out."""

    seats: list[Seat] = field(default_factory=list)
    incoming: list[Seat] = field(default_factory=list)
    """Nodes that must be closed and drained first."""
    shortfall: int = 0
    rivals: set[str] = field(default_factory=set)
    """The burst pools that hold nodes which this one matches too."""
    busy: list[str] = field(default_factory=list)
    """Nodes that a burst pool would take, but for the GPU pods of others."""


def allocate(survey: Survey) -> dict[Pool, Holding]:
    holdings = {pool: Holding() for pool in survey.pools.by_name.values()}
    fillers = _fill_reservations(survey)
    bursts_for: dict[frozenset[Pool], list[Burst]] = {}
    for seat in survey.seats.values():
        if seat.owner is None:
            if (matching := bursts_for.get(seat.matches)) is None:
                matching = bursts_for[seat.matches] = [p for p in survey.pools.bursts if p in seat.matches]
            _give_to_burst(survey, seat, matching, holdings)
        if owner := seat.owner:
            (holdings[owner].seats if owner is seat.holder or seat.settled else holdings[owner].incoming).append(seat)
    for filler in fillers:
        holdings[filler.pool].shortfall = filler.shortfall
        _choose_spares(survey, filler.pool, filler.chosen)
    return holdings


def _fill_reservations(survey: Survey) -> list[Filler]:
    members: dict[Pool, list[Seat]] = defaultdict(list)
    expected: set[str] = set()
    for seat in survey.seats.values():
        pool = seat.holder
        if not isinstance(pool, Reservation):
            pool = None if pool and pool.enforced else _already_serving(survey, seat)
        if pool:
            members[pool].append(seat)
            seat.owner = pool
        if seat.state and seat.state.moving_to:
            expected.add(seat.state.moving_to)
    fillers = [Filler(survey, pool, members[pool]) for pool in survey.pools.reservations]
    # Those that have enough let their surplus go first, so that no training is evicted while it stands idle.
    sufficient = [filler.trim() for filler in fillers]
    for filler, enough in zip(fillers, sufficient, strict=True):
        if not enough or filler.robbed:
            filler.fill()
    for filler in fillers:
        filler.allow_for_scatter(expecting=filler.pool.name in expected)
    return fillers


def _already_serving(survey: Survey, seat: Seat) -> Reservation | None:
    """The reservation that takes a node outside any enforced pool because it serves there already."""
    load = survey.load(seat)
    if load.undeclared:
        return None
    for pod in load.serving:
        for pool in () if survey.may_overflow(pod) else survey.reservations_of(pod):
            if pool in seat.matches and seat.node.size(pool.choice.resource) and not pool.resource.deleting:
                return None if pool.frozen else pool
    return None


def _give_to_burst(survey: Survey, seat: Seat, matching: list[Burst], holdings: dict[Pool, Holding]) -> None:
    holder, node = seat.holder, seat.node
    if len(matching) == 1 and holder is matching[0] and node.capacity.get(holder.choice.resource):
        seat.owner = holder  # most nodes, in most passes
        return
    able: list[Pool] = [pool for pool in matching if not pool.frozen and node.size(pool.choice.resource)]
    if isinstance(holder, Burst) and (
        holder in able
        or holder.frozen
        or survey.on_trial(seat)
        or (not able and holder in matching and holder.choice.resource in node.capacity)  # its driver is restarting
    ):
        seat.owner = holder
    elif able:
        load = survey.load(seat)
        if not load.undeclared and all(survey.may_overflow(pod) for pod in load.serving):
            seat.owner = able[0]
    for pool in able:
        if seat.owner is None:
            holdings[pool].busy.append(seat.name)
        elif pool is not seat.owner:
            holdings[pool].rivals.add(seat.owner.name)


def _choose_spares(survey: Survey, pool: Reservation, chosen: dict[Seat, Shape]) -> None:
    """The spares are the empty nodes that the peak does not need; the largest, and those that are spares already."""
    demand = pool.demand
    if not demand.failures:
        return
    in_use: list[Shape] = []
    empty: list[Option] = []
    for seat, shape in chosen.items():
        state = seat.state if seat.holder is pool else None
        if state and state.replaced and state.out_since:
            continue
        load = survey.load(seat)
        if (load.gpu_pods if state or seat.settled else load.serving) or seat.name in survey.lent:
            in_use.append(shape)
        else:
            empty.append(Option(seat, shape))
    busy = Counter(in_use)
    empty.sort(key=lambda each: (each.shape.gpus, bool(each.seat.state and each.seat.state.spare), each.seat.name))
    if demand.zone_label:  # pods keep off spares, so each zone should have some of the others
        turn = turns(busy, empty)
        empty.sort(key=lambda each: (bool(each.seat.state and each.seat.state.spare), turn[each.seat]))
    working = {option.seat for option in fewest(busy, empty, lambda fleet: not demand.missing(fleet))}
    for option in empty:
        option.seat.spare = option.seat not in working
