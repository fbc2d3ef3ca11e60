"""Where every GPU is now.

Nodes stand under the pool that holds them, not the one that they are bound for. Conditions are those that the operator
stored: only it has seen whether the policies are in force.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from bulkhead.api.base import format_time
from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.api.conditions import ConditionResult, Reason, unknown
from bulkhead.api.names import REJECTS_PODS, Json
from bulkhead.api.reservation import FinishingNode, InferenceReservation, WorkloadStatus
from bulkhead.diagnose.replicas import ReplicaCounts, replica_counts
from bulkhead.diagnose.team import TeamView
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.replica_gpus import ReplicaGpus
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.snapshot import AnyPool, Snapshot
from bulkhead.planner.state import usage
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.usage import State
from bulkhead.scheduling.gpus import Gpu


@dataclass(frozen=True, slots=True)
class NodeSummary:
    name: str
    gpus: Mapping[State, int]
    gpu: Gpu
    fault: str = ""
    """Why some of its GPUs take no pod."""
    remarks: tuple[str, ...] = ()
    """What else the counts do not say."""
    borrowed: int = 0
    """The part of its lent GPUs that borrowers' pods use."""
    replaced_at: datetime | None = None
    """When its reservation replaces it, if it is still out by then."""

    @property
    def note(self) -> str:
        return ", ".join(filter(None, (self.fault, *self.remarks)))

    def to_json(self) -> Json:
        found = {"name": self.name, "gpu": str(self.gpu), "gpus": _counts(self.gpus), "borrowedGpus": self.borrowed}
        found |= {"replacedAt": format_time(self.replaced_at)} if self.replaced_at else {}
        return found | ({"note": self.note} if self.note else {})


class PendingShrink(NamedTuple):
    """The GPUs of the replicas that a reservation holds room for, before and after `shrinkAfter` has passed."""

    before: int
    after: int
    at: datetime


@dataclass(frozen=True, slots=True)
class PoolView:
    obj: AnyPool
    nodes: tuple[NodeSummary, ...]
    waiting_pods: int = 0
    waiting_gpus: int = 0
    replicas: Sequence[ReplicaCounts] = ()

    @property
    def gpus(self) -> Counter[State]:
        return total(self.nodes)

    @property
    def borrowed(self) -> int:
        return sum(node.borrowed for node in self.nodes)

    @property
    def finishing(self) -> tuple[FinishingNode, ...]:
        return self.obj.status.finishing if isinstance(self.obj, InferenceReservation) else ()

    @property
    def workloads(self) -> tuple[WorkloadStatus, ...]:
        return self.obj.status.workloads if isinstance(self.obj, InferenceReservation) else ()

    @property
    def shrink(self) -> PendingShrink | None:
        obj = self.obj
        if not (isinstance(obj, InferenceReservation) and obj.spec.discovery and (shrink := obj.status.shrink)):
            return None
        before = obj.status.required_gpus - obj.status.scheduled_gpus
        return PendingShrink(before, shrink.gpus, shrink.since + obj.spec.discovery.shrink_after)

    def to_json(self) -> Json:
        shrink = self.shrink
        return {
            "name": self.obj.name,
            "kind": self.obj.kind,
            "mode": self.obj.spec.mode.value,
            "conditions": [condition.to_json() for condition in self.obj.status.conditions],
            "workloads": [workload.to_json() for workload in self.workloads],
            "replicas": [counts._asdict() for counts in self.replicas],
            "shrink": shrink and {"fromGpus": shrink.before, "toGpus": shrink.after, "at": format_time(shrink.at)},
            "finishing": [node.to_json() for node in self.finishing],
            "gpus": _counts(self.gpus),
            "borrowedGpus": self.borrowed,
            "waiting": {"pods": self.waiting_pods, "gpus": self.waiting_gpus},
            "nodes": [node.to_json() for node in self.nodes],
        }


@dataclass(frozen=True, slots=True)
class Overview:
    pools: tuple[PoolView, ...]
    outside: tuple[str, ...]
    """The GPU nodes that are in no pool."""
    borrows: tuple[BreakGlassBorrow, ...]
    """Those that are not finished."""
    counted: bool
    """False if the reader may not see nodes and pods, so that there is only what the resources say of themselves."""
    stale: str | None = None
    """Why the stored conditions are out of date."""
    team: TeamView | None = None
    """The team whose namespace was asked about."""

    def outdated(self, why: str, now: datetime) -> "Overview":
        """The same, with each pool's conditions Unknown because the operator is not refreshing them."""
        doubt, pools = ConditionResult(False, Reason.STATUS_STALE, why), []
        for pool in self.pools:
            status = pool.obj.status.but(conditions=unknown(pool.obj.status, doubt, now))
            pools.append(replace(pool, obj=pool.obj.model_copy(update={"status": status})))
        return replace(self, pools=tuple(pools), stale=why)

    def to_json(self) -> Json:
        hidden = () if self.counted else ("gpus", "borrowedGpus", "waiting", "nodes")
        pools = [{key: value for key, value in pool.to_json().items() if key not in hidden} for pool in self.pools]
        borrows = [
            {
                "namespace": borrow.namespace,
                "name": borrow.name,
                "spec": borrow.spec.to_json(),
                "status": borrow.status.to_json(),
            }
            for borrow in self.borrows
        ]
        found: Json = {"pools": pools, "borrows": borrows} | ({"stale": self.stale} if self.stale else {})
        found |= {"team": self.team.to_json()} if self.team else {}
        return found | ({"nodesInNoPool": list(self.outside)} if self.counted else {})


def overview(snapshot: Snapshot, now: datetime, *, counted: bool = True) -> Overview:
    cluster = ClusterState.of(snapshot, now)
    members: dict[Pool | None, list[ManagedNode]] = defaultdict(list)
    for node in sorted(cluster.nodes.values(), key=lambda node: (len(node.name), node.name)):
        members[node.current_pool].append(node)
    outside = [node.name for node in members[None] if usage.on_node(cluster, node)]
    by_uid = {pool.obj.metadata.uid: pool for pool in cluster.pools.by_name.values()}
    waiting = {pool.obj.metadata.uid: gpus for pool, gpus in usage.waiting(cluster).items()}
    everyone: list[AnyPool] = [*snapshot.reservations, *snapshot.burst_pools]
    pools = []
    for obj in sorted(everyone, key=lambda obj: (obj.kind == "BurstPool", obj.name)):
        pool, asked = by_uid.get(obj.metadata.uid), waiting.get(obj.metadata.uid, ())
        nodes = tuple(_summaries(cluster, pool, members[pool])) if pool else ()
        replicas = replica_counts(pool.obj.status, pool.size.reserved) if isinstance(pool, Reservation) else ()
        pools.append(PoolView(obj, nodes, len(asked), sum(asked), replicas))
    live = (borrow for borrow in snapshot.borrows if borrow.status.phase is not Phase.FINISHED)
    return Overview(tuple(pools), tuple(outside), tuple(sorted(live, key=lambda borrow: borrow.created)), counted)


def total(nodes: Iterable[NodeSummary]) -> Counter[State]:
    gpus: Counter[State] = Counter()
    for node in nodes:
        gpus.update(node.gpus)
    return gpus


def _counts(gpus: Mapping[State, int]) -> dict[str, int]:
    return {state.value: gpus.get(state, 0) for state in State}


def _summaries(cluster: ClusterState, pool: Pool, nodes: Sequence[ManagedNode]) -> Iterator[NodeSummary]:
    resource, replica_gpus, finishing, renewals = pool.node_spec.resource, None, set(), {}
    if isinstance(pool, Reservation):
        replica_gpus = ReplicaGpus(cluster, pool, NodeView(cluster, pool, Occupancy.EMPTY), nodes)
        finishing = {node.name for node in pool.obj.status.finishing}
        due = (entry for entry in pool.obj.status.renewal if entry.started_at or entry.due_at <= cluster.clock.now)
        renewals = {entry.name: "next to be renewed" if entry.started_at else "due for renewal" for entry in due}
    for node in nodes:
        gpus, remarks = usage.on_node(cluster, node), list(_remarks(cluster, node, pool))
        remarks += ["finishing"] * (node.name in finishing)
        remarks += filter(None, [renewals.get(node.name)])
        if replica_gpus and (why := replica_gpus.why_no_spare(node)):
            remarks.append(f"no spare, since {why}")
        borrowed = min(gpus[State.LENT], gpus_of(cluster.pods_on(node).borrowers, resource))
        fault, gpu = usage.fault(node, resource), cluster.gpu_of(node, pool)
        yield NodeSummary(node.name, gpus, gpu, fault, tuple(remarks), borrowed, _replaced_at(node, pool))


def _replaced_at(node: ManagedNode, pool: Pool) -> datetime | None:
    state = node.state
    if not isinstance(pool, Reservation) or not state or not state.out_since or state.replaced:
        return None
    healing = pool.obj.spec.healing
    return state.out_since + (healing.after_cordon if state.cordoned else healing.after)


def _remarks(cluster: ClusterState, node: ManagedNode, pool: Pool) -> Iterator[str]:
    obj, state, borrow = node.obj, node.obj.managed.state, cluster.lent.get(node.name)
    if node.state and node.state.replaced:
        yield "no longer counted" if node.state.out_since else "back, and on probation"
    if node.state and node.state.out_since and not usage.fault(node, pool.node_spec.resource):
        yield "its labels or its count of GPUs changed"
    if not obj.rejects_pods and any(taint.key == REJECTS_PODS for taint in obj.managed.taints):
        yield "has rejected pods"
    if node.is_pinned:
        yield "pinned"
    if borrow:
        recalled = borrow.status.reclaim or node.name not in borrow.status.working_nodes
        yield f"{'coming back from' if recalled else 'to'} {borrow.namespace}/{borrow.name}"
    if state and state.moving_since:
        yield f"moving to {state.moving_to or 'no pool'}"
    if pool.enforced and not obj.managed.tainted:
        yield "not tainted"
