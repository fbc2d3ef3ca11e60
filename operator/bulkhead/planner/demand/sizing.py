"""How many replicas of each workload a reservation holds room for.

Without discovery, that is what its spec declares. With discovery it follows the workloads' peaks within `maxGpus`: it
grows at once, and shrinks only after `shrinkAfter`. The status carries the size and the timer through a restart.
While an entry of its schedule is in force, that entry's workloads are floors like the spec's own.

When `maxGpus` is too small for all, each namespace first gets back the room that it had.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from bulkhead.api.reservation import (
    DeclaredWorkload,
    DiscoverySpec,
    InferenceReservation,
    ReservationSpec,
    ScheduleEntry,
    Shrink,
    WorkloadStatus,
)
from bulkhead.planner.demand.peak import Replica, Reserved
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.controllers import kind_of_source
from bulkhead.planner.records.node_fields import DWELL


class Size(NamedTuple):
    """What a reservation holds room for."""

    reserved: tuple[Reserved, ...]
    shrink: Shrink | None = None
    scheduled_gpus: int = 0
    """The GPUs that it holds only for its schedule."""

    @property
    def gpus(self) -> int:
        return sum(entry.replicas * entry.replica.gpus for entry in self.reserved)


@dataclass(slots=True)
class _Claim:
    """One workload's claims on the room, from the strongest to the weakest. Each is a count of replicas."""

    entry: Reserved
    floor: int = 0
    running: int = 0
    wanted: int = 0
    peak: int = 0
    before: int = 0

    @property
    def namespace(self) -> str:
        """Empty for a floor that has no workload."""
        return self.entry.key[0] if self.entry.key else ""


def size(
    reservation: InferenceReservation, schedule: Sequence[ScheduleEntry], observed: Sequence[Workload], clock: Clock
) -> Size:
    """The reservation's size now. A scheduled floor that ends frees its nodes without waiting for `shrinkAfter`."""
    usual = _usual(reservation, observed, clock)
    if not (entries := in_force(reservation.spec, schedule, clock)):
        return usual
    raised = with_schedule(reservation, entries, observed, usual.gpus, keep=usual.shrink is not None)
    return Size(raised.reserved, usual.shrink, max(0, raised.gpus - usual.gpus))


def reserved_from(spec: ReservationSpec, entry: ScheduleEntry) -> datetime:
    """When an entry's nodes are reserved: never too late to close and drain them by its start."""
    return entry.starts_at - max(entry.prepare, spec.healing.drain_within + DWELL)


def in_force(spec: ReservationSpec, schedule: Sequence[ScheduleEntry], clock: Clock) -> list[ScheduleEntry]:
    """The entries whose workloads are floors now. The clock is told of the next beginning or end."""
    return [e for e in schedule if clock.reached(reserved_from(spec, e)) and not clock.reached(e.ends_at)]


def floors(declared: Sequence[DeclaredWorkload], entries: Sequence[ScheduleEntry] = ()) -> list[Reserved]:
    """The floors of the spec and of some entries of its schedule. Of those with one name, the largest counts."""
    largest: dict[str, Reserved] = {}
    for floor in map(Reserved.declared, (*declared, *(workload for entry in entries for workload in entry.workloads))):
        largest[floor.name] = max(largest.get(floor.name, floor), floor, key=lambda f: f.replicas * f.replica.gpus)
    return list(largest.values())


def with_schedule(
    reservation: InferenceReservation,
    entries: Sequence[ScheduleEntry],
    observed: Sequence[Workload],
    held: int = 0,
    *,
    keep: bool = False,
) -> Size:
    """The size while these entries are in force. Room that workloads have given up stays, up to `held` GPUs in all.

    With `keep`, such room also stays its namespace's, though another namespace asks for it.
    """
    spec, status = reservation.spec, reservation.status
    if spec.discovery is None:
        return Size(tuple(_placed_like(floor, _namesake(floor, observed)) for floor in floors(spec.workloads, entries)))
    claims = _claims(floors(spec.workloads, entries), observed, status.workloads)
    replicas, most = [claim.floor for claim in claims], spec.discovery.max_gpus
    had = Counter[str]()
    for old in status.workloads if status.shares else ():  # A status with no shares may show a neighbour's takings.
        had[old.namespace] += old.reserved * old.gpus_per_pod * old.pods_per_replica
    had |= Counter({share.namespace: share.gpus for share in status.shares})
    running, wanted, peak, before = (
        [getattr(claim, name) for claim in claims] for name in ("running", "wanted", "peak", "before")
    )
    for asked in (wanted, peak, before) if keep else (wanted, peak):
        _grant(claims, replicas, asked, most, had)
    for asked in (running, wanted, peak):
        _grant(claims, replicas, asked, most)
    _grant(claims, replicas, before, min(held, most))
    reserved = (claim.entry._replace(replicas=number) for claim, number in zip(claims, replicas, strict=True))
    return Size(tuple(entry for entry in reserved if entry.replicas))


def _usual(reservation: InferenceReservation, observed: Sequence[Workload], clock: Clock) -> Size:
    """The size without the schedule."""
    discovery, status, needed = reservation.spec.discovery, reservation.status, with_schedule(reservation, (), observed)
    if discovery is None:
        return needed
    if len(status.shares) > 1:
        kept = with_schedule(reservation, (), observed, keep=True)
        waiting = Shrink(since=status.shrink.since if status.shrink else clock.now, gpus=needed.gpus)
        lost = gpus_by_namespace(kept.reserved) - gpus_by_namespace(needed.reserved)
        gained = gpus_by_namespace(needed.reserved) - gpus_by_namespace(kept.reserved)
        if lost and gained:
            return needed if clock.reached(waiting.since + discovery.shrink_after) else kept._replace(shrink=waiting)
    before = min(discovery.max_gpus, status.required_gpus - status.scheduled_gpus)
    most, shrink = _held(needed.gpus, before, status.shrink, discovery, clock)
    held = with_schedule(reservation, (), observed, most) if most > needed.gpus else needed
    return held._replace(shrink=shrink) if held.gpus > needed.gpus else needed


def gpus_by_namespace(reserved: Iterable[Reserved]) -> Counter[str]:
    """Floors that have no workload belong to no namespace."""
    found = Counter[str]()
    for entry in reserved:
        if entry.key:
            found[entry.key[0]] += entry.replicas * entry.replica.gpus
    return found


def _claims(least: Sequence[Reserved], observed: Sequence[Workload], stored: Sequence[WorkloadStatus]) -> list[_Claim]:
    claims = []
    for workload in observed:
        entry = Reserved(workload.name, Replica(workload.gpus_per_pod, workload.pods_per_replica), 0, key=workload.key)
        running = min(workload.needed, workload.pods.bound // workload.pods_per_replica)
        claims.append(
            _Claim(_placed_like(entry, workload), running=running, wanted=workload.needed, peak=workload.peak)
        )
    by_key = {claim.entry.key: claim for claim in claims}
    for old in stored:
        if old.reserved:
            key, replica = (old.namespace, old.source), Replica(old.gpus_per_pod, old.pods_per_replica)
            if key not in by_key:
                by_key[key] = _Claim(Reserved(old.name, replica, 0, key=key))
                claims.append(by_key[key])
            by_key[key].before += _replicas_for(old.reserved * replica.gpus, by_key[key])
    by_name = {claim.entry.name: claim for claim in reversed(claims[: len(observed)])}
    for floor in least:
        if claim := by_name.get(floor.name):
            claim.entry = claim.entry._replace(silent=floor.silent)
            claim.floor = _replicas_for(floor.replicas * floor.replica.gpus, claim)
        else:
            claims.append(_Claim(floor, floor=floor.replicas))
    return claims


def _namesake(floor: Reserved, observed: Sequence[Workload]) -> Workload | None:
    """The workload that a declared one stands for: the one with its name, or else the only one of its size."""
    alike = [w for w in observed if Replica(w.gpus_per_pod, w.pods_per_replica) == floor.replica]
    return next((w for w in observed if w.name == floor.name), alike[0] if len(alike) == 1 else None)


def _placed_like(entry: Reserved, workload: Workload | None) -> Reserved:
    """The entry with the rules by which a LeaderWorkerSet's groups share domains."""
    if not (workload and workload.controller and kind_of_source(workload.source) == "LeaderWorkerSet"):
        return entry
    return entry._replace(exclusive_topology=workload.controller.exclusive_topology, peers=workload.namespace)


def _replicas_for(gpus: int, claim: _Claim) -> int:
    return -(-gpus // claim.entry.replica.gpus)


def _grant(
    claims: Sequence[_Claim], replicas: list[int], asked: Sequence[int], limit: int, own: Counter[str] | None = None
) -> None:
    """Raise each count towards what is asked, in whole replicas within the limit and within each namespace's `own`.

    The namespaces that ask for the least go first.
    """
    granted, asking = Counter[str](), Counter[str]()
    for claim, number, wish in zip(claims, replicas, asked, strict=True):
        granted[claim.namespace] += claim.entry.replica.gpus * number
        asking[claim.namespace] += claim.entry.replica.gpus * wish
    left = limit - granted.total()
    for index, claim in sorted(enumerate(claims), key=lambda pair: asking[pair[1].namespace]):
        room = left if own is None else min(left, own[claim.namespace] - granted[claim.namespace])
        more = max(0, min(asked[index] - replicas[index], room // claim.entry.replica.gpus))
        replicas[index] += more
        granted[claim.namespace] += more * claim.entry.replica.gpus
        left -= more * claim.entry.replica.gpus


def _held(
    needed: int, before: int, shrink: Shrink | None, spec: DiscoverySpec, clock: Clock
) -> tuple[int, Shrink | None]:
    """The GPUs to hold now, and the shrink to come. It shrinks to the most that was needed during the wait."""
    if shrink and clock.reached(shrink.since + spec.shrink_after):
        before, shrink = min(before, shrink.gpus), None
    if needed >= before or not spec.shrink_after:
        return needed, None
    shrink = shrink.but(gpus=max(shrink.gpus, needed)) if shrink else Shrink(since=clock.now, gpus=needed)
    clock.reached(shrink.since + spec.shrink_after)
    return before, shrink
