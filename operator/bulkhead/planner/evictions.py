"""Which pods must leave a reserved node. Serving pods are in none of the lists that are read here."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from math import ceil

from bulkhead.planner.actions import Cause, Eviction
from bulkhead.planner.allocation import Holding
from bulkhead.planner.clock import Clock
from bulkhead.planner.cluster_state import Seat, Survey, gpus_of
from bulkhead.planner.pools import Reservation
from bulkhead.planner.snapshot import Pod

_RETRY = timedelta(seconds=2)
_SLACK = timedelta(seconds=2)


def leave_by(
    pods: Iterable[Pod], deadline: datetime, pool: str, cause: Cause, why: str, clock: Clock, *, polite: bool = False
) -> Iterator[Eviction]:
    """Evict with as much of each pod's grace period as the deadline leaves.

    A polite eviction heeds disruption budgets for as long as the pod would still get its whole grace period.
    """
    for pod in pods:
        if pod.gone_by is None:
            grace = min(pod.grace, max(1, ceil((deadline - clock.now).total_seconds())))
            force = not polite or clock.reached(deadline - timedelta(seconds=pod.grace))
            if not force:
                clock.reached(clock.now + _RETRY)
            yield Eviction(pod, pool, cause, why, grace, force)
        elif pod.gone_by > deadline + _SLACK and pod.grace > 1:
            # Someone else began the deletion, with more time. A shorter grace counts from when they did.
            yield Eviction(pod, pool, cause, why, max(1, pod.grace - ceil((pod.gone_by - deadline).total_seconds())))


def tenants(survey: Survey, seat: Seat) -> Sequence[Pod]:
    """The outside pods that were on a node before its reservation was enforced."""
    outsiders = survey.load(seat).outsiders
    if not outsiders or seat.holder is not seat.owner or not seat.state or not seat.state.enforced:
        return outsiders
    listed, since = seat.state.tenants, seat.state.enforced_at
    return [p for p in outsiders if p.uid in listed or (since and p.created < since and not survey.is_gpu_pod(p))]


def intruders(survey: Survey, seat: Seat) -> list[Pod]:
    allowed = {pod.uid for pod in tenants(survey, seat)}
    return [pod for pod in survey.load(seat).outsiders if pod.uid not in allowed]


def evictions(survey: Survey, pool: Reservation, holding: Holding) -> Iterator[Eviction]:
    clock, within = survey.clock, pool.resource.spec.healing.drain_within
    for seat in holding.incoming:
        if seat.state and seat.state.moving_to == pool.name and seat.state.moving_since:
            why = f"The node {seat.name} is moving to the reservation {pool.name}."
            pods = survey.load(seat).outsiders
            yield from leave_by(pods, seat.state.moving_since + within, pool.name, Cause.DRAIN, why, clock, polite=True)
    for seat in holding.seats:
        if survey.load(seat).outsiders:
            why = f"The node {seat.name} is reserved for {pool.name}, and the pod has no loan."
            pods = [pod for pod in intruders(survey, seat) if not pod.gone_by]
            yield from leave_by(pods, clock.now + within, pool.name, Cause.INTRUDER, why, clock)
    why = f"Serving in the reservation {pool.name} needs these GPUs."
    yield from leave_by(_in_the_way(survey, pool, holding), clock.now + within, pool.name, Cause.DISPLACED, why, clock)


def _in_the_way(survey: Survey, pool: Reservation, holding: Holding) -> Iterator[Pod]:
    """Tenants whose GPUs a serving pod waits for, where the scheduler could not preempt them itself."""
    waiting, resource = survey.waiting.get(pool), pool.choice.resource
    if not waiting or not any(survey.load(seat).outsiders for seat in holding.seats):
        return
    free, movable = {}, {}
    for seat in holding.seats:
        load = survey.load(seat)
        staying = (pod for pod in load.gpu_pods if not pod.gone_by and pod not in load.borrowers)
        free[seat.name] = seat.node.usable(resource) - gpus_of(staying, resource)
        if pods := [pod for pod in tenants(survey, seat) if not pod.gone_by and pod.gpus(resource)]:
            movable[seat.name] = sorted(pods, key=lambda pod: pod.gpus(resource))
    hopeless = set()
    for pod in sorted(waiting, key=lambda pod: (not pod.nominated, -pod.gpus(resource))):
        size = pod.gpus(resource)
        if size in hopeless:
            continue
        node = pod.nominated if pod.nominated in free else next((name for name in free if free[name] >= size), None)
        if node is None:
            able = (name for name, pods in movable.items() if free[name] + gpus_of(pods, resource) >= size)
            if (node := max(able, key=free.__getitem__, default=None)) is None:
                hopeless.add(size)
                continue
            while free[node] < size:
                victim = movable[node].pop()
                free[node] += victim.gpus(resource)
                yield victim
        free[node] -= size
