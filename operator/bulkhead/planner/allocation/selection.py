"""Chooses the fewest nodes that meet a demand, from options that are ranked by how little it hurts to take them.

The method is the shortest prefix of the ranking that is enough, less every node that the rest can do without. A demand
that cannot be met is met as far as all the options together would: nothing is taken that does not help.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from bulkhead.planner.allocation.drain_cost import FREE, DrainCost, Work
from bulkhead.planner.demand.peak import Demand, Fleet, Shape
from bulkhead.planner.state.cluster import ManagedNode

_NO_GANG = [(0, ("", ""))]


class Tier(IntEnum):
    """Where a node comes from, best first."""

    MEMBER = 0
    DOUBTFUL_MEMBER = 1
    """Out for a short while, lent, on trial, or on its way out."""
    INCOMING = 2
    FREE = 3
    BURST = 4
    TIED = 5
    """A team's workload can run on no other node, so taking this one strands it."""
    RECOVERING = 6
    """A member that was replaced, at what it can do now."""
    MUST_FINISH = 7
    OVERFLOW = 8
    """A burst node with replicas above the floor, which would add a node and no room."""
    LOWER_RESERVATION = 9
    STUCK = 10
    """A pod on it is long past its grace period, so a drain might never end."""


class Option(NamedTuple):
    """A node that a reservation could keep or take, and what that would cost."""

    node: ManagedNode
    shape: Shape
    tier: Tier = Tier.MEMBER
    cost: DrainCost = FREE
    rivals: int = 0
    """How many reservations could use it."""
    misfits: float = 0
    """The share of the reservation's workloads that could not use it."""
    evicts: bool = False
    """Some of its GPU pods would have to go at once, because serving could not preempt them later."""


def fleet_of(options: Iterable[Option]) -> Fleet:
    return Counter([option.shape for option in options])


def minimal_options(
    fixed: Fleet, ranked: Sequence[Option], enough: Callable[[Fleet], bool], *, evenly: bool = False
) -> list[Option]:
    """The options to add to the fixed nodes; all of them if even that is not enough.

    The last fabrics of the ranking go whole, unless all are to be thinned `evenly`.
    """
    fleet = fixed + fleet_of(ranked)
    undecided = list(reversed(ranked))
    if not evenly:
        del undecided[: _drop_needless(fleet, undecided, enough)]
    if any(shape.fabric for shape in fleet):
        undecided = _by_layer(fleet, undecided)
    kept: set[ManagedNode] = set()
    while undecided := undecided[_drop_needless(fleet, undecided, enough) :]:
        kinds = _kinds(fleet)
        essential = kinds[undecided[0].shape]
        kept.update(option.node for option in undecided if kinds[option.shape] == essential)
        undecided = [option for option in undecided if option.node not in kept]
    return [option for option in ranked if option.node in kept]


def _drop_needless(fleet: Fleet, options: Sequence[Option], enough: Callable[[Fleet], bool]) -> int:
    """Take out of the fleet the longest prefix of the options that it can do without, and return that length."""

    def too_many(number: int) -> bool:
        return not enough(fleet - fleet_of(options[:number]))

    if not options or too_many(1):
        return 0
    number = 1 + bisect_left(range(2, len(options) + 1), True, key=too_many)
    fleet -= fleet_of(options[:number])
    return number


def _kinds(fleet: Fleet) -> dict[Shape, int]:
    """Numbers the shapes so that those which differ only in the name of a like fabric share one."""
    fabrics = defaultdict(set)
    for shape, nodes in fleet.items():
        fabrics[shape.fabric].add((shape._replace(fabric=""), nodes))
    profiles = {fabric: frozenset(profile) if fabric else None for fabric, profile in fabrics.items()}
    numbers: dict[object, int] = {}
    return {s: numbers.setdefault((s._replace(fabric=""), profiles[s.fabric]), len(numbers)) for s in fleet}


def _by_layer(fleet: Fleet, worst_first: list[Option]) -> list[Option]:
    """One node of each fabric at a time, so that the odd ones left over in many fabrics are shed in one run."""
    kinds, seen, layer = _kinds(fleet), Counter[Shape](), {}
    for option in worst_first:
        layer[option.node] = seen[option.shape]
        seen[option.shape] += 1
    return sorted(worst_first, key=lambda option: (-option.tier, layer[option.node], -kinds[option.shape]))


def choose(demand: Demand, fixed: Fleet, options: Sequence[Option]) -> list[Option]:
    if not options:
        return []
    everything = fixed + fleet_of(options)
    at_peak, after_failure = demand.missing(everything), demand.missing_after_failure(everything)

    def enough(fleet: Fleet) -> bool:
        return demand.missing_after_failure(fleet) <= after_failure and demand.missing(fleet) <= at_peak

    # The spare must be as large as the largest node, so small nodes can be cheaper in all. Try both ends.
    directions = (-1, 1) if len({shape.gpus for shape in everything}) > 1 else (1,)
    choices = [minimal_options(fixed, _ranked(demand, fixed, options, direction), enough) for direction in directions]
    # Several nodes of one large job may cost less than one node each of several small jobs.
    if (drained := sum(option.cost != FREE for option in choices[0])) > 1 and any(
        option.cost.gangs for option in options
    ):
        choices += [minimal_options(fixed, _ranked(demand, fixed, options, d, drained), enough) for d in directions]
    # Under exclusive topology, a spare node in each domain may come to fewer nodes than a spare domain, or to more.
    if demand.failures and any(peak.exclusive for peak in demand.workloads):
        choices.append(minimal_options(fixed, _ranked(demand, fixed, options, 1), enough, evenly=True))
    return min(choices, key=_harm) if len(choices) > 1 else choices[0]


def _harm(chosen: Sequence[Option]) -> tuple[float, ...]:
    gangs = {gang for option in chosen for gang in option.cost.gangs}
    return (
        max((option.tier for option in chosen), default=0),
        sum(option.misfits for option in chosen),
        sum(option.evicts for option in chosen),
        *Work.total([*(option.cost.alone for option in chosen), *(gang.work for gang in gangs)]),
        len(gangs) + sum(bool(option.cost.alone.gpus) for option in chosen),
        sum(option.shape.gpus for option in chosen),
        len(chosen),
    )


def by_harm(options: Iterable[Option], by_size: int = 1, nodes_needed: int = 1) -> list[Option]:
    """The options, least harmful first. One gang's nodes stand together, and among equals the larger gang's first."""

    def harm(option: Option) -> tuple[object, ...]:
        cost = option.cost
        work = cost.share(nodes_needed) if cost.gangs else cost.alone
        gangs = [(-gang.nodes, gang.name) for gang in cost.gangs] if cost.gangs else _NO_GANG
        rank = option.tier, option.misfits, option.evicts
        return *rank, work, gangs, cost.pods, option.rivals, by_size * option.shape.gpus

    return sorted(options, key=harm)


def zone_turns(fixed: Fleet, ranked: Sequence[Option]) -> dict[ManagedNode, int]:
    """For each option, the GPUs that its zone has before it. Taken in that order, they level the zones."""
    level: Counter[str] = Counter()
    for shape, nodes in fixed.items():
        level[shape.zone] += shape.gpus * nodes
    turn = {}
    for option in ranked:
        turn[option.node] = level[option.shape.zone]
        level[option.shape.zone] += option.shape.gpus
    return turn


def _ranked(demand: Demand, fixed: Fleet, options: Sequence[Option], by_size: int, drained: int = 1) -> list[Option]:
    ranked = by_harm(options, by_size, drained)
    if demand.zone_label:  # level the zones, since the fullest is the one that is lost
        turn = zone_turns(fixed, ranked)
        ranked.sort(key=lambda option: (option.tier, turn[option.node]))
    elif demand.fabric_label:  # fill one fabric before the next, since a replica cannot straddle two
        held: Counter[str] = Counter()
        offered: Counter[str] = Counter()
        for shape, nodes in (fixed + fleet_of(option for option in ranked if option.tier <= Tier.INCOMING)).items():
            held[shape.fabric] += shape.gpus * nodes
        for option in ranked:
            offered[option.shape.fabric] += option.shape.gpus
        ranked.sort(key=lambda option: (option.tier, -held[fabric := option.shape.fabric], -offered[fabric], fabric))
    return ranked
