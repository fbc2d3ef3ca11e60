"""Where every GPU is now.

Nodes stand under the pool that holds them, not the one that they are bound for. Conditions are those that the operator
stored: only it has seen whether the policies are in force.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.api.conditions import ConditionResult, Reason, unknown
from bulkhead.api.names import Json
from bulkhead.api.reservation import FinishingNode, InferenceReservation, WorkloadStatus
from bulkhead.diagnose.team import TeamView
from bulkhead.planner.records.snapshot import AnyPool, Snapshot
from bulkhead.planner.state import usage
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.planner.state.usage import State


@dataclass(frozen=True, slots=True)
class NodeSummary:
    name: str
    gpus: Mapping[State, int]
    note: str = ""
    """What the counts do not say."""
    borrowed: int = 0
    """The part of its lent GPUs that borrowers' pods use."""

    def to_json(self) -> Json:
        found = {"name": self.name, "gpus": _counts(self.gpus), "borrowedGpus": self.borrowed}
        return found | ({"note": self.note} if self.note else {})


@dataclass(frozen=True, slots=True)
class PoolView:
    obj: AnyPool
    nodes: tuple[NodeSummary, ...]
    waiting_pods: int = 0
    waiting_gpus: int = 0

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

    def to_json(self) -> Json:
        return {
            "name": self.obj.name,
            "kind": self.obj.kind,
            "mode": self.obj.spec.mode.value,
            "conditions": [condition.to_json() for condition in self.obj.status.conditions],
            "workloads": [workload.to_json() for workload in self.workloads],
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
    held: dict[str, list[NodeSummary]] = defaultdict(list)
    outside = []
    finishing = {node.name for reservation in snapshot.reservations for node in reservation.status.finishing}
    for node in sorted(cluster.nodes.values(), key=lambda node: (len(node.name), node.name)):
        if node.current_pool:
            gpus = usage.on_node(cluster, node)
            borrowed = min(
                gpus[State.LENT], gpus_of(cluster.pods_on(node).borrowers, node.current_pool.node_spec.resource)
            )
            note = _note(cluster, node, is_finishing=node.name in finishing)
            held[node.current_pool.obj.metadata.uid].append(NodeSummary(node.name, gpus, note, borrowed))
        elif usage.on_node(cluster, node):
            outside.append(node.name)
    waiting = {pool.obj.metadata.uid: gpus for pool, gpus in usage.waiting(cluster).items()}
    everyone: list[AnyPool] = [*snapshot.reservations, *snapshot.burst_pools]
    pools = []
    for pool in sorted(everyone, key=lambda pool: (pool.kind == "BurstPool", pool.name)):
        asked = waiting.get(pool.metadata.uid, ())
        pools.append(PoolView(pool, tuple(held[pool.metadata.uid]), len(asked), sum(asked)))
    live = (borrow for borrow in snapshot.borrows if borrow.status.phase is not Phase.FINISHED)
    return Overview(tuple(pools), tuple(outside), tuple(sorted(live, key=lambda borrow: borrow.created)), counted)


def total(nodes: Iterable[NodeSummary]) -> Counter[State]:
    gpus: Counter[State] = Counter()
    for node in nodes:
        gpus.update(node.gpus)
    return gpus


def _counts(gpus: Mapping[State, int]) -> dict[str, int]:
    return {state.value: gpus.get(state, 0) for state in State}


def _note(cluster: ClusterState, node: ManagedNode, *, is_finishing: bool) -> str:
    obj, state, borrow = node.obj, node.obj.managed.state, cluster.lent.get(node.name)
    notes = []
    if not obj.ready:
        notes.append("NotReady")
    if obj.cordoned:
        notes.append("cordoned")
    if node.is_pinned:
        notes.append("pinned")
    if borrow:
        recalled = borrow.status.reclaim or node.name not in borrow.status.working_nodes
        notes.append(f"{'coming back from' if recalled else 'to'} {borrow.namespace}/{borrow.name}")
    if is_finishing:
        notes.append("finishing")
    if state and state.moving_since:
        notes.append(f"moving to {state.moving_to or 'no pool'}")
    if node.current_pool and node.current_pool.enforced and not obj.managed.tainted:
        notes.append("not tainted")
    return ", ".join(notes)
