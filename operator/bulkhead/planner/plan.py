"""The planner's one entry point.

    pools ─> survey ─> allocation ─> loans ─> marks, evictions, guards, quotas ─> status

A plan holds the next safe step, not the end state: a move, for one, takes a pass to close the node and a later one to
swap it. Carrying out a plan and planning again reaches a fixed point, where the plan asks for nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from bulkhead.planner.actions import Deadline, Eviction, NodeChange, StatusUpdate
from bulkhead.planner.admission import AdmissionConfig, ReservedNodes
from bulkhead.planner.allocation import allocate
from bulkhead.planner.borrows import settle
from bulkhead.planner.clock import Clock
from bulkhead.planner.cluster_state import ClusterState
from bulkhead.planner.evictions import evictions
from bulkhead.planner.labelling import Labelling
from bulkhead.planner.lender import Lender
from bulkhead.planner.policies import admission_config
from bulkhead.planner.pools import Pool, Reservation, resolve
from bulkhead.planner.queues import PoolQueue, queues
from bulkhead.planner.quotas import Quota, quotas
from bulkhead.planner.snapshot import Snapshot
from bulkhead.planner.status import StatusBuilder


@dataclass(frozen=True, slots=True)
class Plan:
    nodes: tuple[NodeChange, ...]
    evictions: tuple[Eviction, ...]
    deadlines: tuple[Deadline, ...]
    admission: AdmissionConfig
    reserved_nodes: ReservedNodes
    quotas: tuple[Quota, ...]
    queues: tuple[PoolQueue, ...]
    pools: tuple[StatusUpdate, ...]
    borrows: tuple[StatusUpdate, ...]
    withheld: frozenset[str]
    """The pools whose taint is withheld from some node, or would be under Enforce."""
    wake_at: datetime | None
    """When to plan again even if nothing on the cluster changes."""
    cluster: ClusterState = field(repr=False, compare=False)
    """How the plan saw each node and pod, for those who explain or count."""


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    clock = Clock(now)
    pools = resolve(snapshot)
    cluster = ClusterState(snapshot, pools, clock)
    allocations = allocate(cluster)
    lenders = {pool.name: Lender(cluster, pool, allocations[pool]) for pool in pools.reservations}
    borrow_plan = settle(cluster, lenders)
    labelling = Labelling(cluster, borrow_plan.labels, _mutated(snapshot.observed.admission))
    enforced = [pool for pool in pools.reservations if pool.enforced]
    guards = admission_config(cluster, allocations, borrow_plan)
    limits = quotas(cluster, allocations, borrow_plan)
    return Plan(
        nodes=tuple(labelling.changes),
        evictions=(
            *borrow_plan.evictions,
            *(each for pool in enforced for each in evictions(cluster, pool, allocations[pool])),
        ),
        deadlines=tuple(borrow_plan.deadlines),
        admission=guards,
        reserved_nodes=_reserved_nodes(cluster, enforced),
        quotas=tuple(limits),
        queues=tuple(queues(cluster, allocations)),
        pools=tuple(StatusBuilder(cluster, allocations, labelling, guards, limits).reports(lenders)),
        borrows=tuple(borrow_plan.reports),
        withheld=frozenset(pool.name for pool in labelling.withheld),
        wake_at=clock.wake_at,  # last, when every question about the time has been asked
        cluster=cluster,
    )


def _reserved_nodes(cluster: ClusterState, enforced: Sequence[Reservation]) -> ReservedNodes:
    """A node is guarded from when it sets out for a reservation until it has lost that reservation's marks."""
    guarded: dict[Pool | None, list[str]] = {pool: [] for pool in enforced}
    for node in cluster.nodes.values():
        if (nodes := guarded.get(node.desired_pool, guarded.get(node.current_pool))) is not None:
            nodes.append(node.name)
    return ReservedNodes(tuple(sorted((pool.name, tuple(sorted(guarded[pool]))) for pool in enforced)))


def _mutated(seen: AdmissionConfig | None) -> frozenset[str]:
    pools = seen.pools if seen and seen.mutation else ()
    return frozenset(namespace for pool in pools if pool.reserved and pool.enforced for namespace in pool.namespaces)
