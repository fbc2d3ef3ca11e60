"""The lending rules, one function each. They hold for a request and, just the same, for a loan under way."""

from datetime import datetime, timedelta

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.lending import Lending
from bulkhead.api.nodes import Mode
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.borrows import windows
from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.state.cluster import ClusterState

MARGIN = timedelta(seconds=2)
"""Time for admission to close and a kubelet to report. A reclaim starts this much early and is overdue this late."""

WITHOUT_PREEMPTION = "Serving cannot preempt: if the operator is dead, the nodes return only when the loan expires."


def forbidden(borrow: BreakGlassBorrow, reservation: InferenceReservation) -> str | None:
    """Why the reservation lends this borrow nothing, for however short a time."""
    name, terms, spec = reservation.name, reservation.spec.lending, borrow.spec
    if terms is None:
        return f"The reservation {name} lends nothing: it has no spec.lending."
    if spec.burst_pool:
        if spec.burst_pool not in terms.to_pools:
            return f"The reservation {name} does not lend to the pool {spec.burst_pool}; see its spec.lending.toPools."
    elif reservation.spec.mode is Mode.WARN:
        return _in_warn_mode(name)
    elif borrow.namespace not in terms.to:
        return f"The reservation {name} does not lend to the namespace {borrow.namespace}; see its spec.lending.to."
    if spec.least_gpus > terms.max_gpus:
        return f"The reservation {name} lends at most {terms.max_gpus} GPUs, not {spec.least_gpus}."
    return _standing(borrow, name, terms) if spec.repeat_until else None


def not_yet(borrow: BreakGlassBorrow, reservation: InferenceReservation, cluster: ClusterState) -> str | None:
    """Why a borrow for a burst pool has no loan now. It waits, since it is often applied together with the pools."""
    if (name := borrow.spec.burst_pool) is None:
        return None
    pool = cluster.pools.by_name.get(name)
    if reservation.spec.mode is Mode.WARN:
        return _in_warn_mode(reservation.name)
    if not isinstance(pool, Burst):
        return f"There is no BurstPool named {name}; `kubectl get burstpools` lists them."
    if not pool.enforced or pool.on_demand:
        return f"The pool {name} is in Warn mode or opens on demand, so its trough pods cannot be let onto a loan."
    if not cluster.snapshot.mutation:
        return "A loan to a burst pool needs mutating admission policies, which this cluster does not serve."
    return None


def being_deleted(reservation: InferenceReservation, clock: Clock, *, lent: bool) -> str | None:
    """A loan outlasts the deletion by the healing delay, in which a reservation with a new name may take over."""
    deleted = reservation.metadata.deletion_timestamp
    if deleted is None or (lent and not clock.reached(deleted + reservation.spec.healing.after)):
        return None
    return f"The reservation {reservation.name} is being deleted."


def _in_warn_mode(name: str) -> str:
    return f"The reservation {name} is in Warn mode, so it could not take its nodes back. Set mode: Enforce."


def too_long(borrow: BreakGlassBorrow, reservation: InferenceReservation) -> str | None:
    name, terms = reservation.name, reservation.spec.lending
    longest = borrow.spec.extendable_to or borrow.spec.duration
    if terms is None or longest <= terms.max_duration:
        return None
    limit, asked = format_duration(terms.max_duration), format_duration(longest)
    return f"The reservation {name} lends for at most {limit}, not {asked}."


def _standing(borrow: BreakGlassBorrow, name: str, terms: Lending) -> str | None:
    if terms.max_repeat is None:
        return f"The reservation {name} allows no standing borrows: they need lending.maxRepeat."
    if borrow.spec.repeat_until and borrow.spec.repeat_until > (latest := borrow.created + terms.max_repeat):
        return f"The reservation {name} lets this borrow repeat until {format_time(latest)} at the latest."
    return None


def bound_by_windows(borrow: BreakGlassBorrow, terms: Lending) -> bool:
    return bool(terms.windows) and (terms.outside_windows == "Deny" or borrow.spec.repeat_until is not None)


def latest_end(
    borrow: BreakGlassBorrow, terms: Lending, start: datetime, now: datetime, length: timedelta | None = None
) -> datetime:
    """When a loan that started then must end, or `now` if no window is open. `length` replaces its duration."""
    length = min(length or borrow.spec.duration, terms.max_duration)
    end = min(start + length, borrow.spec.repeat_until or start + length)
    if not bound_by_windows(borrow, terms):
        return end
    window = windows.current(terms.windows, now, length)
    return min(end, window.end if window else now)
