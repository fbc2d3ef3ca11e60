"""The planner's one entry point.

    pools ─> survey ─> allocation ─> loans ─> marks, evictions, guards, quotas ─> status

A plan holds the next safe step, not the end state: a move, for one, takes a pass to close the node and a later one to
swap it. Carrying out a plan and planning again reaches a fixed point, where the plan asks for nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from bulkhead.planner.actions import Deadline, Eviction, NodeChange, Report
from bulkhead.planner.admission import Guards, NodeGuards, PoolGuard
from bulkhead.planner.allocation import Holding, allocate
from bulkhead.planner.borrows import Ledger, settle
from bulkhead.planner.clock import Clock
from bulkhead.planner.cluster_state import Survey, gpus_of
from bulkhead.planner.evictions import evictions
from bulkhead.planner.labelling import Labelling
from bulkhead.planner.lender import Lender
from bulkhead.planner.pools import Burst, Pool, Reservation, resolve
from bulkhead.planner.queues import PoolQueue, queues
from bulkhead.planner.quotas import Quota, quotas
from bulkhead.planner.snapshot import Snapshot
from bulkhead.planner.status import Reporter


@dataclass(frozen=True, slots=True)
class Plan:
    nodes: tuple[NodeChange, ...]
    evictions: tuple[Eviction, ...]
    deadlines: tuple[Deadline, ...]
    guards: Guards
    node_guards: NodeGuards
    quotas: tuple[Quota, ...]
    queues: tuple[PoolQueue, ...]
    pools: tuple[Report, ...]
    borrows: tuple[Report, ...]
    wake_at: datetime | None
    """When to plan again even if nothing on the cluster changes."""
    survey: Survey = field(repr=False, compare=False)
    """How the plan saw each node and pod, for those who explain or count."""


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    clock = Clock(now)
    pools = resolve(snapshot)
    survey = Survey(snapshot, pools, clock)
    holdings = allocate(survey)
    lenders = {pool.name: Lender(survey, pool, holdings[pool]) for pool in pools.reservations}
    ledger = settle(survey, lenders)
    labelling = Labelling(survey, ledger.labels, _mutated(snapshot.evidence.guards))
    enforced = [pool for pool in pools.reservations if pool.enforced]
    guards = _guards(survey, holdings, ledger)
    limits = quotas(survey, holdings, ledger)
    return Plan(
        nodes=tuple(labelling.changes),
        evictions=(*ledger.evictions, *(each for pool in enforced for each in evictions(survey, pool, holdings[pool]))),
        deadlines=tuple(ledger.deadlines),
        guards=guards,
        node_guards=_node_guards(survey, enforced),
        quotas=tuple(limits),
        queues=tuple(queues(survey, holdings)),
        pools=tuple(Reporter(survey, holdings, labelling, guards, limits).reports(lenders)),
        borrows=tuple(ledger.reports),
        wake_at=clock.wake_at,  # last, when every question about the time has been asked
        survey=survey,
    )


def _node_guards(survey: Survey, enforced: Sequence[Reservation]) -> NodeGuards:
    """A node is guarded from when it sets out for a reservation until it has lost that reservation's marks."""
    guarded: dict[Pool | None, list[str]] = {pool: [] for pool in enforced}
    for seat in survey.seats.values():
        if (nodes := guarded.get(seat.owner, guarded.get(seat.holder))) is not None:
            nodes.append(seat.name)
    return NodeGuards(tuple(sorted((pool.name, tuple(sorted(guarded[pool]))) for pool in enforced)))


def _mutated(seen: Guards | None) -> frozenset[str]:
    pools = seen.pools if seen and seen.mutation else ()
    return frozenset(namespace for pool in pools if pool.reserved and pool.enforced for namespace in pool.namespaces)


def _guards(survey: Survey, holdings: Mapping[Pool, Holding], ledger: Ledger) -> Guards:
    pools, now = survey.pools, survey.clock.now
    return Guards(
        pools=tuple(_pool_guard(survey, pool) for _, pool in sorted(pools.by_name.items())),
        loans=tuple(ledger.open),
        closed=frozenset(pool.name for pool in pools.bursts if not pool.resource.spec.is_open(now)),
        full=frozenset(pool.name for pool in pools.reservations if _overflow_is_full(survey, pool, holdings)),
        exempt=survey.snapshot.exempt,
        mutation=survey.snapshot.mutation,
    )


def _pool_guard(survey: Survey, pool: Pool) -> PoolGuard:
    term = pool.resource.spec if isinstance(pool, Burst) else None
    overflow = survey.pools.overflow_of(pool) if isinstance(pool, Reservation) else None
    return PoolGuard(
        name=pool.name,
        reserved=isinstance(pool, Reservation),
        enforced=pool.enforced,
        resource=pool.choice.resource,
        namespaces=pool.namespaces,
        overflow=overflow.name if overflow else None,
        starts_at=term.starts_at if term else None,
        ends_at=term.ends_at if term else None,
        owner=term.owner if term else None,
    )


def _overflow_is_full(survey: Survey, pool: Reservation, holdings: Mapping[Pool, Holding]) -> bool:
    target, overflow = survey.pools.overflow_of(pool), pool.resource.spec.overflow
    if target is None or overflow is None:
        return False
    there = (pod for seat in holdings[target].seats for pod in survey.snapshot.pods.get(seat.name, ()))
    mine = (pod for pod in there if pod.namespace in pool.served and not pod.gone_by)
    smallest = min((replica.gpus_per_pod for replica in pool.demand.replicas), default=1)
    return gpus_of(mine, pool.choice.resource) + smallest > overflow.max_gpus
