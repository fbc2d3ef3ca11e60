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
from bulkhead.api.reservation import InferenceReservation, WorkloadStatus
from bulkhead.planner.records.snapshot import AnyPool, Snapshot
from bulkhead.planner.state import usage
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.usage import State


@dataclass(frozen=True, slots=True)
class NodeView:
    name: str
    gpus: Mapping[State, int]
    note: str = ""
    """What the counts do not say."""

    def to_json(self) -> Json:
        return {"name": self.name, "gpus": _counts(self.gpus)} | ({"note": self.note} if self.note else {})


@dataclass(frozen=True, slots=True)
class PoolView:
    obj: AnyPool
    nodes: tuple[NodeView, ...]
    waiting_pods: int = 0
    waiting_gpus: int = 0

    @property
    def gpus(self) -> Counter[State]:
        return total(self.nodes)

    @property
    def workloads(self) -> tuple[WorkloadStatus, ...]:
        return self.obj.status.workloads if isinstance(self.obj, InferenceReservation) else ()

    def to_json(self) -> Json:
        return {
            "name": self.obj.name,
            "kind": self.obj.kind,
            "mode": self.obj.spec.mode.value,
            "conditions": [each.to_json() for each in self.obj.status.conditions],
            "workloads": [each.to_json() for each in self.workloads],
            "gpus": _counts(self.gpus),
            "waiting": {"pods": self.waiting_pods, "gpus": self.waiting_gpus},
            "nodes": [each.to_json() for each in self.nodes],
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

    def outdated(self, why: str, now: datetime) -> "Overview":
        """The same, with each pool's conditions Unknown because the operator is not refreshing them."""
        doubt, pools = ConditionResult(False, Reason.STATUS_STALE, why), []
        for pool in self.pools:
            status = pool.obj.status.but(conditions=unknown(pool.obj.status, doubt, now))
            pools.append(replace(pool, obj=pool.obj.model_copy(update={"status": status})))
        return replace(self, pools=tuple(pools), stale=why)

    def to_json(self) -> Json:
        hidden = () if self.counted else ("gpus", "waiting", "nodes")
        pools = [{key: value for key, value in each.to_json().items() if key not in hidden} for each in self.pools]
        borrows = [
            {
                "namespace": each.namespace,
                "name": each.name,
                "spec": each.spec.to_json(),
                "status": each.status.to_json(),
            }
            for each in self.borrows
        ]
        found = {"pools": pools, "borrows": borrows} | ({"stale": self.stale} if self.stale else {})
        return found | ({"nodesInNoPool": list(self.outside)} if self.counted else {})


def overview(snapshot: Snapshot, now: datetime, *, counted: bool = True) -> Overview:
    cluster = ClusterState.of(snapshot, now)
    held: dict[str, list[NodeView]] = defaultdict(list)
    outside = []
    for node in sorted(cluster.nodes.values(), key=lambda node: (len(node.name), node.name)):
        if node.current_pool:
            gpus = usage.on_node(cluster, node)
            held[node.current_pool.obj.metadata.uid].append(NodeView(node.name, gpus, _note(cluster, node)))
        elif usage.on_node(cluster, node):
            outside.append(node.name)
    waiting = {pool.obj.metadata.uid: gpus for pool, gpus in usage.waiting(cluster).items()}
    everyone: list[AnyPool] = [*snapshot.reservations, *snapshot.burst_pools]
    pools = []
    for each in sorted(everyone, key=lambda each: (each.kind == "BurstPool", each.name)):
        asked = waiting.get(each.metadata.uid, ())
        pools.append(PoolView(each, tuple(held[each.metadata.uid]), len(asked), sum(asked)))
    live = (each for each in snapshot.borrows if each.status.phase is not Phase.FINISHED)
    return Overview(tuple(pools), tuple(outside), tuple(sorted(live, key=lambda each: each.created)), counted)


def total(nodes: Iterable[NodeView]) -> Counter[State]:
    gpus: Counter[State] = Counter()
    for node in nodes:
        gpus.update(node.gpus)
    return gpus


def _counts(gpus: Mapping[State, int]) -> dict[str, int]:
    return {state.value: gpus.get(state, 0) for state in State}


def _note(cluster: ClusterState, node: ManagedNode) -> str:
    obj, state, borrow = node.obj, node.obj.managed.state, cluster.lent.get(node.name)
    notes = []
    if not obj.ready:
        notes.append("NotReady")
    if obj.cordoned:
        notes.append("cordoned")
    if node.is_pinned:
        notes.append("pinned")
    if borrow:
        notes.append(f"{'coming back from' if borrow.status.reclaim else 'to'} {borrow.namespace}/{borrow.name}")
    if state and state.moving_since:
        notes.append(f"moving to {state.moving_to or 'no pool'}")
    if node.current_pool and node.current_pool.enforced and not obj.managed.tainted:
        notes.append("not tainted")
    return ", ".join(notes)
