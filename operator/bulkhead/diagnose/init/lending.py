"""What `init --lend` adds: terms on which each reservation lends to training, and one standing borrow on them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.lending import Lending
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.diagnose.init.proposal import Proposal
from bulkhead.diagnose.plan.saved import ClusterDump

LOAN = timedelta(days=7)
"""The length of one loan, which is also the longest that a borrower can run on while the operator is down."""
REPEAT = timedelta(days=90)
_TO_APPROVE = timedelta(days=30)


def with_lending(proposal: Proposal, reading: ClusterDump, requester: str) -> Proposal:
    """`requester` must be the user who will apply the borrows."""
    snapshot, reservations, borrows, not_lent = reading.snapshot, [], [], []
    taken = {borrow.name for borrow in snapshot.borrows}
    for reservation in proposal.reservations:
        burst = _borrower(reservation, (*proposal.burst_pools, *snapshot.burst_pools))
        if (why := _obstacle(reservation, burst, reading)) or not (burst and reservation.spec.discovery):
            not_lent.append(f"the reservation {reservation.name} lends nothing: {why}")
            reservations.append(reservation)
            continue
        largest = max(node.size(reservation.spec.nodes.resource) for node in snapshot.nodes.values())
        gpus = -(-reservation.spec.discovery.max_gpus // largest) * largest  # Loans are counted in whole nodes.
        terms = Lending(to_pools=(burst.name,), max_gpus=gpus, max_duration=LOAN, max_repeat=REPEAT)
        reservations.append(reservation.but(spec=reservation.spec.but(lending=terms)))
        stem = f"{reservation.name[:48].rstrip('-')}-idle"
        name = next(name for number in range(1, len(taken) + 2) if (name := f"{stem}-{number}") not in taken)
        taken.add(name)
        spec = {
            "reservation": reservation.name,
            "burstPool": burst.name,
            "gpus": gpus,
            "minGpus": 0,
            "duration": LOAN,
            "repeatUntil": (reading.taken_at + REPEAT).replace(hour=0, minute=0, second=0, microsecond=0),
            "startWithin": _TO_APPROVE,
            "reason": "Put the reserved nodes that serving leaves idle to work",
            "checkpointable": True,
            "requestedBy": requester,
        }
        metadata = {"name": name, "namespace": burst.spec.namespaces[0]}
        borrows.append(BreakGlassBorrow.model_validate({"metadata": metadata, "spec": spec}))
    if not proposal.reservations:
        not_lent.append("nothing is lent, since no reservation is proposed.")
    return replace(proposal, reservations=reservations, borrows=borrows, not_lent=not_lent)


def _borrower(reservation: InferenceReservation, pools: Sequence[BurstPool]) -> BurstPool | None:
    resource = reservation.spec.nodes.resource
    return next((pool for pool in pools if pool.spec.nodes.resource == resource and pool.spec.namespaces), None)


def _obstacle(reservation: InferenceReservation, burst: BurstPool | None, reading: ClusterDump) -> str:
    if not reading.snapshot.mutation:
        return "lending to a pool needs mutating admission policies, which this cluster does not serve."
    if burst is None:
        return f"no burst pool has a team for {reservation.spec.nodes.resource}. Name one with --training."
    if reservation.spec.nodes.device_class:
        return "serving cannot preempt for DRA devices. To lend them anyway, see lending.withoutPreemption."
    return ""
