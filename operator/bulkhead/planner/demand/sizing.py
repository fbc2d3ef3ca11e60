"""How many replicas of each workload a reservation holds room for.

Without discovery, that is what its spec declares. With discovery it follows the workloads' peaks within `maxGpus`: it
grows at once, and shrinks only after `shrinkAfter`. The status carries the size and the timer through a restart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bulkhead.api.reservation import Discovery, InferenceReservation, Shrink, Workload, WorkloadStatus
from bulkhead.planner.demand.discovery import Workload as Observed
from bulkhead.planner.demand.peak import Replica, Reserved
from bulkhead.planner.records.clock import Clock


class Size(NamedTuple):
    reserved: tuple[Reserved, ...]
    shrink: Shrink | None = None


@dataclass(slots=True)
class _Claim:
    """One workload's claims on the room, from the strongest to the weakest. Each is a count of replicas."""

    entry: Reserved
    floor: int = 0
    wanted: int = 0
    peak: int = 0
    before: int = 0


def size(reservation: InferenceReservation, observed: Sequence[Observed], clock: Clock) -> Size:
    spec, status = reservation.spec, reservation.status
    if spec.discovery is None:
        return Size(tuple(map(Reserved.declared, spec.workloads)))
    claims = _claims(spec.workloads, observed, status.workloads)
    limit = spec.discovery.max_gpus
    replicas = [claim.floor for claim in claims]
    _grant(claims, replicas, [claim.wanted for claim in claims], limit)
    needed = _grant(claims, replicas, [claim.peak for claim in claims], limit)
    most, shrink = _held(needed, min(limit, status.required_gpus), status.shrink, spec.discovery, clock)
    held = _grant(claims, replicas, [claim.before for claim in claims], most)
    reserved = (claim.entry._replace(replicas=number) for claim, number in zip(claims, replicas, strict=True))
    return Size(tuple(entry for entry in reserved if entry.replicas), shrink if held > needed else None)


def _claims(floors: Sequence[Workload], observed: Sequence[Observed], stored: Sequence[WorkloadStatus]) -> list[_Claim]:
    claims = []
    for workload in observed:
        entry = Reserved(workload.name, Replica(workload.gpus_per_pod, workload.pods_per_replica), 0, key=workload.key)
        claims.append(_Claim(entry, wanted=workload.needed, peak=workload.peak))
    by_key = {claim.entry.key: claim for claim in claims}
    for old in stored:
        if old.reserved:
            key, replica = (old.namespace, old.source), Replica(old.gpus_per_pod, old.pods_per_replica)
            if key not in by_key:
                by_key[key] = _Claim(Reserved(old.name, replica, 0, key=key))
                claims.append(by_key[key])
            by_key[key].before += _replicas_for(old.reserved * replica.gpus, by_key[key])
    by_name = {claim.entry.name: claim for claim in reversed(claims[: len(observed)])}
    for floor in map(Reserved.declared, floors):
        if claim := by_name.get(floor.name):
            claim.entry = claim.entry._replace(silent=floor.silent)
            claim.floor = _replicas_for(floor.replicas * floor.replica.gpus, claim)
        else:
            claims.append(_Claim(floor, floor=floor.replicas))
    return claims


def _replicas_for(gpus: int, claim: _Claim) -> int:
    return -(-gpus // claim.entry.replica.gpus)


def _grant(claims: Sequence[_Claim], replicas: list[int], asked: Sequence[int], limit: int) -> int:
    """Raise each count towards what is asked, in whole replicas within the limit. Returns the GPUs of all."""
    total = sum(claim.entry.replica.gpus * number for claim, number in zip(claims, replicas, strict=True))
    for index, claim in enumerate(claims):
        more = max(0, min(asked[index] - replicas[index], (limit - total) // claim.entry.replica.gpus))
        replicas[index] += more
        total += more * claim.entry.replica.gpus
    return total


def _held(needed: int, before: int, shrink: Shrink | None, spec: Discovery, clock: Clock) -> tuple[int, Shrink | None]:
    """The GPUs to hold now, and the shrink to come. It shrinks to the most that was needed during the wait."""
    if shrink and clock.reached(shrink.since + spec.shrink_after):
        before, shrink = min(before, shrink.gpus), None
    if needed >= before or not spec.shrink_after:
        return needed, None
    shrink = shrink.but(gpus=max(shrink.gpus, needed)) if shrink else Shrink(since=clock.now, gpus=needed)
    clock.reached(shrink.since + spec.shrink_after)
    return before, shrink
