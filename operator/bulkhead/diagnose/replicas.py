"""The wanted, ready and reserved replicas of each workload of a reservation, from its status and its spec."""

from collections.abc import Sequence
from typing import NamedTuple

from bulkhead.api.reservation import ReservationStatus, WorkloadStatus
from bulkhead.planner.demand.peak import Reserved


class ReplicaCounts(NamedTuple):
    """One workload's replicas."""

    name: str
    wanted: int = 0
    ready: int = 0
    reserved: int | None = None
    """None for a workload that asks for none of the reservation's resource."""
    peak: int = 0
    waiting: int = 0
    refused: int = 0
    reason: str | None = None
    """Why it makes ServingReady false."""


def replica_counts(status: ReservationStatus, reserved: Sequence[Reserved]) -> list[ReplicaCounts]:
    """Those in trouble come first, and then the largest. `reserved` supplies the workloads that the spec declares."""
    unready = {(workload.namespace, workload.source): workload for workload in status.unready}
    declared = [entry for entry in reserved if entry.key is None]
    own = _declared_for([w for w in status.workloads if not w.reserved and not w.resource], declared)
    found = []
    for workload in sorted(status.workloads, key=lambda workload: -workload.gpus):
        trouble = unready.pop((workload.namespace, workload.source), None)
        held = own[workload].replicas if workload in own else None if workload.resource else workload.reserved
        counts = (workload.wanted, workload.ready, held, workload.peak, workload.waiting, workload.refused)
        found.append(
            ReplicaCounts(f"{workload.namespace}/{workload.name}", *counts, trouble.reason if trouble else None)
        )
    for (namespace, source), other in unready.items():
        name = f"{namespace}/{source.rpartition('/')[2]}"
        found.append(ReplicaCounts(name, other.wanted, other.ready, reason=other.reason))
    found += (ReplicaCounts(f"{e.name} (declared)", reserved=e.replicas) for e in declared if e not in own.values())
    return sorted(found, key=lambda w: (not (w.reason or w.waiting or w.refused), w.ready >= w.wanted))


def _declared_for(workloads: Sequence[WorkloadStatus], declared: Sequence[Reserved]) -> dict[WorkloadStatus, Reserved]:
    """Pairs workloads with declared ones of their pods' size: by name, and then where only one of each is left."""
    found: dict[WorkloadStatus, Reserved] = {}
    for size in {entry.replica.gpus_per_pod for entry in declared}:
        entries = {entry.name: entry for entry in declared if entry.replica.gpus_per_pod == size}
        alike = [workload for workload in workloads if workload.gpus_per_pod == size]
        found |= {workload: entries.pop(workload.name) for workload in alike if workload.name in entries}
        if len(left := [workload for workload in alike if workload not in found]) == len(entries) == 1:
            found[left[0]] = entries.popitem()[1]
    return found
