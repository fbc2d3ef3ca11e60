"""The lending rules, one function each. They hold for a request and, just the same, for a loan under way."""

from datetime import datetime, timedelta

from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.lending import Lending
from bulkhead.api.nodes import Mode
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.borrows import windows

WITHOUT_PREEMPTION = (
    "Serving cannot preempt, since it uses DRA or another scheduler: if the operator is dead, the nodes return only "
    "when the loan expires."
)


def forbidden(borrow: BreakGlassBorrow, reservation: InferenceReservation) -> str | None:
    """Why the reservation lends this borrow nothing, for however short a time."""
    name, terms, spec = reservation.name, reservation.spec.lending, borrow.spec
    if reservation.deleting:
        return f"The reservation {name} is being deleted."
    if terms is None:
        return f"The reservation {name} lends nothing: it has no spec.lending."
    if reservation.spec.mode is Mode.WARN:
        return f"The reservation {name} is in Warn mode, so it could not take its nodes back. Set mode: Enforce."
    if borrow.namespace not in terms.to:
        return f"The reservation {name} does not lend to the namespace {borrow.namespace}; see its spec.lending.to."
    if spec.gpus > terms.max_gpus:
        return f"The reservation {name} lends at most {terms.max_gpus} GPUs, not {spec.gpus}."
    return _standing(borrow, name, terms) if spec.repeat_until else None


def too_long(borrow: BreakGlassBorrow, reservation: InferenceReservation) -> str | None:
    name, terms = reservation.name, reservation.spec.lending
    longest = borrow.spec.extendable_to or borrow.spec.duration
    if terms is None or longest <= terms.max_duration:
        return None
    limit, asked = format_duration(terms.max_duration), format_duration(longest)
    return f"The reservation {name} lends for at most {limit}, not {asked}."


def _standing(borrow: BreakGlassBorrow, name: str, terms: Lending) -> str | None:
    if terms.max_repeat is None or not terms.windows:
        return f"The reservation {name} allows no standing borrows: they need lending.maxRepeat and lending.windows."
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
