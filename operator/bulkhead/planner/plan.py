"""The planner's entry point. Each phase is a pure function of the cluster and of the phases before it.

    state ─> allocation ─> borrows ─> limits ─> pod actions, and the eviction gate ─> node actions ─> status

A plan holds the next safe step, not the end state: a move, for one, takes one plan to close the node and a later one to
swap its labels. Carrying out a plan and planning again reaches a fixed point, where the plan asks for nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from bulkhead.planner.allocation import outside
from bulkhead.planner.allocation.assignment import Allocation, allocate
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.allocation.provisioning import provision
from bulkhead.planner.borrows.state_machine import settle
from bulkhead.planner.limits.device_quotas import enforceable
from bulkhead.planner.limits.policies import admission_config
from bulkhead.planner.limits.queues import PoolQueue, queues
from bulkhead.planner.limits.quotas import Quota, over_quota, quotas
from bulkhead.planner.limits.recounts import Recounts
from bulkhead.planner.limits.team_summary import with_summaries
from bulkhead.planner.node_actions import running_pods
from bulkhead.planner.node_actions.halves import halves
from bulkhead.planner.node_actions.labelling import Labelling
from bulkhead.planner.node_actions.replica_sizes import replica_sizes
from bulkhead.planner.pod_actions import packing, without_gpus
from bulkhead.planner.pod_actions.evictions import proposals
from bulkhead.planner.pod_actions.gate import gate
from bulkhead.planner.pod_actions.on_demand import episodes
from bulkhead.planner.pod_actions.preemption import Preemption, holds_for_serving
from bulkhead.planner.pod_actions.repairs import repairs
from bulkhead.planner.pod_actions.scale_up_delay import scale_up_delays
from bulkhead.planner.pools.model import Pool
from bulkhead.planner.pools.resolution import resolve
from bulkhead.planner.records.actions import Deadline, NodeChange, PlaceholderChange, PodChange, StatusUpdate
from bulkhead.planner.records.admission import AdmissionConfig, ReservedNodes
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.controllers import Controller
from bulkhead.planner.records.evictions import Eviction
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.status.evictions import back_offs
from bulkhead.planner.status.pools import StatusBuilder


@dataclass(frozen=True, slots=True)
class Plan:
    """What should be written to the cluster next."""

    nodes: tuple[NodeChange, ...]
    evictions: tuple[Eviction, ...]
    deadlines: tuple[Deadline, ...]
    pods: tuple[PodChange, ...]
    placeholders: tuple[PlaceholderChange, ...]
    expiring: tuple[NodeClaim, ...]
    """The NodeClaims to delete, so that Karpenter drains their nodes now."""
    admission: AdmissionConfig
    reserved_nodes: ReservedNodes
    quotas: tuple[Quota, ...]
    queues: tuple[PoolQueue, ...]
    pools: tuple[StatusUpdate, ...]
    borrows: tuple[StatusUpdate, ...]
    serving_controllers: tuple[tuple[Controller, bool], ...]
    """The controllers whose next pod a dry run should try, each with whether it has fewer pods than it wants."""
    withheld: frozenset[str]
    """The pools whose taint is withheld from some node, or would be under Enforce."""
    failures: Mapping[str, Exception]
    """The error of each pool that could not be planned, by name."""
    wake_at: datetime | None
    """When to plan again even if nothing on the cluster changes."""
    cluster: ClusterState = field(repr=False, compare=False)
    """The input that the plan was made from, for metrics. No phase changes it."""

    @property
    def snapshot(self) -> Snapshot:
        return self.cluster.snapshot


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    """A pool whose planning raises an error is set aside, so that the other pools go on and its own loans still end."""
    try:
        return _plan(snapshot, now, {})
    except Exception as error:
        pools = resolve(snapshot, Clock(now), {})
        suspects = [pool.name for pool in (*pools.bursts, *pools.reservations)]
        failures = dict.fromkeys(suspects, error)
        _plan(snapshot, now, failures)  # if this raises too, no pool is to blame
        _clear(snapshot, now, suspects, failures)
        return _plan(snapshot, now, failures)


def _clear(snapshot: Snapshot, now: datetime, suspects: Sequence[str], failures: dict[str, Exception]) -> None:
    """Take out of `failures` each suspect with which planning succeeds, by halving the list."""
    try:
        _plan(snapshot, now, {name: error for name, error in failures.items() if name not in suspects})
    except Exception as error:
        if len(suspects) == 1:
            failures[suspects[0]] = error
            return
        for half in (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]):
            _clear(snapshot, now, half, failures)
    else:
        for name in suspects:
            del failures[name]


def _plan(snapshot: Snapshot, now: datetime, failures: Mapping[str, Exception]) -> Plan:
    cluster = ClusterState.of(snapshot, now, failures)
    allocation = allocate(cluster)
    allocations, reservations = allocation.pools, cluster.pools.reservations
    requests, placeholders = provision(cluster, allocation)
    coverage = {pool: Coverage(cluster, pool, allocation) for pool in reservations}
    borrow_plan = settle(cluster, allocation, coverage.values())
    recounts = Recounts(cluster)
    admission = admission_config(cluster, allocations, borrow_plan, recounts.namespaces)
    limits = quotas(cluster, allocations, borrow_plan, admission)
    written = enforceable(cluster, limits, borrow_plan.open)
    preemption, bursts = Preemption(cluster, allocations), episodes(cluster, allocations)
    proposed = [
        *borrow_plan.evictions,
        *over_quota(cluster, limits, written),
        *preemption.evictions,
        *(
            eviction
            for pool in reservations
            if pool.enforced and not pool.failed
            for eviction in proposals(coverage[pool])
        ),
    ]
    verdict = gate(cluster, coverage.values(), borrow_plan.labels, proposed)
    holds, tolerations = holds_for_serving(cluster, allocations, verdict.evictions)
    labelling = Labelling(
        cluster,
        allocation,
        borrow_plan.labels,
        halves(cluster, allocation),
        replica_sizes(cluster, allocation),
        holds | preemption.holds,
        verdict,
    )
    status = StatusBuilder(cluster, allocation, labelling, admission, written, requests)
    return Plan(
        nodes=tuple(labelling.changes),
        evictions=verdict.evictions,
        deadlines=tuple(borrow_plan.deadlines),
        pods=(
            *borrow_plan.moves,
            *(change for burst in bursts.values() for change in burst.changes),
            *preemption.nominations,
            *tolerations,
            *repairs(cluster, allocations, admission, limits),
            *without_gpus.tolerations(cluster, allocation),
            *outside.tolerations(cluster),
            *scale_up_delays(cluster, allocation),
            *packing.ranks(cluster, allocation),
            *running_pods.on_tainted_nodes(cluster, {change.node.name for change in labelling.changes}),
        ),
        placeholders=tuple(placeholders),
        expiring=tuple(filter(None, (allocations[pool].renewal.claim_to_delete for pool in reservations))),
        admission=admission,
        reserved_nodes=_reserved_nodes(cluster, allocation),
        quotas=tuple(with_summaries(cluster, recounts.ask(written))),
        queues=tuple(queues(cluster, allocations, admission.loans)),
        pools=tuple(status.reports(borrow_plan.lenders, bursts, back_offs(cluster, verdict, preemption.given_up))),
        borrows=tuple(borrow_plan.reports),
        serving_controllers=tuple(
            (workload.controller, workload.missing_pods > 0)
            for pool in reservations
            for workload in pool.all_workloads
            if workload.controller and workload.wanted
        ),
        withheld=frozenset(pool.name for pool in labelling.withheld),
        failures=dict(failures),
        wake_at=cluster.clock.wake_at,  # last, when every question about the time has been asked
        cluster=cluster,
    )


def _reserved_nodes(cluster: ClusterState, allocation: Allocation) -> ReservedNodes:
    """Admission protects a node from when it sets out for a reservation until it has lost that reservation's labels."""
    enforced = [pool for pool in cluster.pools.reservations if pool.enforced]
    protected: dict[Pool | None, list[str]] = {pool: [] for pool in enforced}
    unclaimed = []
    for node in cluster.nodes.values():
        desired = allocation.desired_pools.get(node)
        if (nodes := protected.get(desired, protected.get(node.current_pool))) is not None:
            nodes.append(node.name)
        elif not (desired and desired.enforced) and any(map(cluster.is_gpu_resource, node.obj.capacity)):
            unclaimed.append(node.name)
    reserved = tuple(sorted((pool.name, tuple(protected[pool])) for pool in enforced))
    return ReservedNodes(reserved, tuple(unclaimed) if any(pool.enforced for pool in cluster.pools.bursts) else ())
