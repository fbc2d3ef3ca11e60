"""What approving a borrow would do, for the person who must decide.

The times follow from the lending terms. The nodes come from the operator's own planner, run on the cluster with the
approval added. An approver who may not see every pod gets the offer that the operator wrote into the borrow instead.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.api.base import format_duration, format_time
from bulkhead.api.borrow import Approval, BorrowSpec, BorrowStatus, BreakGlassBorrow, Offer, Phase
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.borrows import terms, windows
from bulkhead.planner.plan import plan
from bulkhead.planner.records.snapshot import ObservedPolicies, Snapshot


@dataclass(frozen=True, slots=True)
class ApprovalPrompt:
    """The lines that `bulkhead approve` shows before it asks."""

    who: str
    why: str
    asks: str
    nodes: str
    keeps: str
    back: str


def preview(
    borrow: BreakGlassBorrow, reservation: InferenceReservation | None, snapshot: Snapshot | None, now: datetime
) -> ApprovalPrompt:
    spec = borrow.spec
    who = f"{spec.requested_by}, in the namespace {borrow.namespace}, {span(borrow.created, now)} ago"
    unknown = f"Not known: the reservation {spec.reservation} cannot be read."
    stored = borrow.status.offer.message if borrow.status.offer else ""
    cannot_preempt = terms.WITHOUT_PREEMPTION in stored or (reservation and reservation.spec.nodes.device_class)
    warning = f" {terms.WITHOUT_PREEMPTION}" if cannot_preempt else ""
    if spec.extends:  # Its nodes are known, so the operator's offer says all.
        more, offer = format_duration(spec.duration), _offer(borrow, None)
        return ApprovalPrompt(
            who=who,
            why=spec.reason,
            asks=f"{more} more of {spec.reservation} for the borrow {spec.extends}",
            nodes=offer.message,
            keeps=_keeps(reservation, 0, kept=offer.gpus) if reservation else unknown,
            back=f"Up to {more} later than agreed so far, or sooner if serving needs them or you revoke.{warning}",
        )
    outcome = if_approved(snapshot, borrow, now) if snapshot else None
    lending = reservation.spec.lending if reservation else None
    again = " in each window" if not lending or lending.windows else ", again and again"
    standing = f"{again} until {format_time(spec.repeat_until)}" if spec.repeat_until else ""
    whom = f", for the trough work of every team of the pool {spec.burst_pool}" if spec.burst_pool else ""
    offer = _offer(borrow, outcome)
    back = _back(borrow, reservation, now, at_once=offer.gpus > 0 or not spec.least_gpus) if reservation else unknown
    if spec.least_gpus < spec.gpus:
        back += " Until then it shrinks and grows with serving's load, with no further approval."
    if spec.extendable_to:
        longest = format_duration(spec.extendable_to)
        back += (
            f" It is extendable to {longest}: if the operator is dead, its pods stop only {longest} after it starts."
        )
    return ApprovalPrompt(
        who=who,
        why=spec.reason,
        asks=f"{asked_gpus(spec)} of {spec.reservation} for {format_duration(spec.duration)}{standing}{whom}",
        nodes=offer.message.removesuffix(warning),
        keeps=_keeps(reservation, offer.gpus) if reservation else unknown,
        back=back + warning,
    )


def if_approved(snapshot: Snapshot, borrow: BreakGlassBorrow, now: datetime) -> BorrowStatus:
    """The status that the operator would give the borrow next. It need not be in the snapshot yet."""
    uid = borrow.metadata.uid
    approval = Approval(decision="Approved", by=f"not {borrow.spec.requested_by}"[:320], uid=uid)
    approved = borrow.but(
        metadata=borrow.metadata.but(finalizers=(names.FINALIZER,)), status=borrow.status.but(approval=approval)
    )
    then = replace(
        snapshot,
        borrows=(*(other for other in snapshot.borrows if other.metadata.uid != uid), approved),
        observed=ObservedPolicies(approval_since=datetime.min.replace(tzinfo=UTC)),
    )
    status = next((update.status for update in plan(then, now).borrows if update.obj is approved), borrow.status)
    assert isinstance(status, BorrowStatus)
    return status


def asked_gpus(spec: BorrowSpec) -> str:
    return (f"{spec.least_gpus:,} to " if spec.least_gpus < spec.gpus else "") + count(spec.gpus, "GPU")


def verdict(status: BorrowStatus) -> str:
    ready = status.condition(Type.READY)
    return ready.message if ready else "The operator has not seen this borrow. Is it running? `bulkhead doctor` checks."


def span(start: datetime, end: datetime) -> str:
    """The time between two moments, as exactly as a person wants it."""
    seconds = max(0, round((end - start).total_seconds()))
    return format_duration(timedelta(seconds=seconds if seconds < 600 else round(seconds / 60) * 60))


def _offer(borrow: BreakGlassBorrow, outcome: BorrowStatus | None) -> Offer:
    if outcome and outcome.nodes:
        gpus, most = outcome.gpus or 0, borrow.spec.gpus
        grows = f" It would grow to {count(most, 'GPU')} as nodes fall idle." if gpus < most else ""
        return Offer(gpus=gpus, message=f"It would get {count(gpus, 'GPU')} on {some(outcome.nodes, 16)}.{grows}")
    ready = outcome.condition(Type.READY) if outcome else None
    if outcome and ready and ready.reason != Reason.OUTSIDE_WINDOW:
        return Offer(gpus=0, message=f"None{'' if outcome.phase is Phase.FINISHED else ' yet'}. {ready.message}")
    return borrow.status.offer or Offer(gpus=0, message=verdict(borrow.status))


def _keeps(reservation: InferenceReservation, offered: int, kept: int = 0) -> str:
    """`kept` is the GPUs that an extension's own loan has already."""
    status = reservation.status
    amount = f"{status.gpus - status.lent_gpus - offered:,} of {count(status.gpus, 'GPU')}"
    lent = f" Other borrows have {status.lent_gpus - kept:,}." if status.lent_gpus > kept else ""
    spare = f", with the spare {some(status.spare_nodes)}" if status.spare_nodes else ", and no whole spare node"
    return f"{amount}{spare}. Its declared peak is {status.required_gpus:,}.{lent}"


def _back(borrow: BreakGlassBorrow, reservation: InferenceReservation, now: datetime, *, at_once: bool) -> str:
    lending = reservation.spec.lending
    if lending is None:
        return "Nothing is lent."
    start = now.replace(microsecond=0)
    opening = ""
    if terms.latest_end(borrow, lending, start, start) <= start and lending.windows:
        start = windows.next_opening(lending.windows, now)
        opening = f"It starts when the window opens, at {format_time(start)}. "
        if not borrow.spec.repeat_until and start >= (lapse := borrow.created + borrow.spec.start_within):
            return f"It would lapse at {format_time(lapse)}, before the next window opens at {format_time(start)}."
    end = terms.latest_end(borrow, lending, start, start)
    cut = ", when the window closes" if lending.windows and end < start + borrow.spec.duration else ""
    sooner = f"or within {format_duration(lending.reclaim_within)} if serving needs them or you revoke"
    if not (at_once or opening):
        return f"At most {format_duration(borrow.spec.duration)} after it starts, {sooner}."
    return f"{opening}By {format_time(end)} (in {span(now, end)}){cut}, {sooner}."
