"""Times the planner alone: `python -m hack.bench_planner [NODES...]`.

The cluster has 8-GPU nodes of two SKUs in three zones, with ten pods on each. Four reservations hold half of the nodes,
are four-fifths full, and one of them lends; two burst pools hold the rest. Every pod is in the snapshot, which is more
than the operator keeps. Times are the processor's, and the best of several passes, so other work hardly counts.
"""

import gc
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.plan import Plan, plan
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.pods import UNBOUND, Pod, PodList
from bulkhead.planner.records.snapshot import Node, ObservedPolicies, QuotaUsage, Snapshot
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement, Toleration

NOW = datetime(2027, 1, 4, 12, tzinfo=UTC)
SIZES = (500, 5_000, 50_000)
PODS_PER_NODE = 10
_SKUS = ("H100", "A100")
_RESERVATIONS = 4
_EIGHT, _TWO = {names.GPU: 8}, {names.GPU: 2}
_ANY_TAINT = (Toleration(exists=True),)


@dataclass(frozen=True)
class Figures:
    nodes: int
    pods: int
    first_partition_ms: float
    """The pass that claims every node of a busy cluster."""
    converged_ms: float
    """A pass that finds nothing to write."""
    healing_ms: float
    """The pass that picks a burst node to replace a dead one."""
    with_teams_ms: float
    """A pass that finds nothing to write, when a selector makes teams of 5,000 more namespaces."""
    with_pool_loan_ms: float
    """The same, when a third of the reserved nodes are lent to the burst pools, full, and more trough pods wait."""


def measure(sizes: Sequence[int] = SIZES) -> list[Figures]:
    return [_measure(nodes) for nodes in sizes]


def _measure(nodes: int) -> Figures:
    fresh = busy_cluster(nodes)
    settled = converged(fresh)
    pods = sum(map(len, fresh.pods.values()))
    teams = converged(with_teams_by_label(fresh))
    cases = (fresh, settled, with_a_node_gone(settled), teams, with_pool_loans(nodes))
    return Figures(nodes, pods, *map(_best_ms, cases))


def _best_ms(snapshot: Snapshot) -> float:
    times = []
    gc.collect()
    gc.freeze()  # as in the operator, whose records have long since left the young generations
    for _ in range(max(2, 40_000 // len(snapshot.nodes))):
        began = time.process_time()
        plan(snapshot, NOW)
        times.append(time.process_time() - began)
    gc.unfreeze()
    return min(times) * 1000


def busy_cluster(number: int, full: float = 0.8) -> Snapshot:
    """A cluster at work, to which the pools have just been applied. Serving uses `full` of each reservation."""
    each = number // 2 // _RESERVATIONS
    nodes, pods = {}, {}
    for index in range(number):
        name = f"ip-10-{index // 250}-0-{index % 250}.eu-central-1.compute.internal"
        pool, place = index % _RESERVATIONS, index // _RESERVATIONS
        labels = {names.GPU_PRODUCT: _SKUS[pool % 2], names.ZONE: "abc"[index % 3], "kubernetes.io/hostname": name}
        nodes[name] = Node(name, labels, _EIGHT, _EIGHT)
        namespace = f"serving-{pool}" if place < each * full else f"team-{index % 20}" if place >= each * 1.1 else None
        pods[name] = PodList(_pods(name, namespace))
    teams = [{"namespace": f"team-{index}", "maxGpus": number} for index in range(20)]
    bursts = tuple(
        BurstPool.model_validate(_resource(sku.lower(), nodes={"products": [sku]}, teams=teams)) for sku in _SKUS
    )
    reservations = tuple(_reservation(index, each) for index in range(_RESERVATIONS))
    return Snapshot(
        nodes=nodes,
        pods=pods,
        reservations=reservations,
        burst_pools=bursts,
        namespaces=frozenset(namespace for pool in (*reservations, *bursts) for namespace in pool.spec.namespaces),
    )


def _pods(node: str, namespace: str | None) -> Iterator[Pod]:
    """Four of two GPUs where the node has work, three of DaemonSets, and the rest without a GPU."""
    for index in range(PODS_PER_NODE):
        pod = Pod("web", f"{node}-{index}", f"{node}-{index}", NOW, node, tolerations=_ANY_TAINT)
        if index < 3:
            yield replace(pod, namespace="gpu-operator", daemon_set=f"daemon-{index}")
        else:
            rank = names.PRIORITIES[names.SERVING_CLASS] if namespace and namespace.startswith("serving") else 0
            yield replace(pod, namespace=namespace, requests=_TWO, priority=rank) if namespace and index < 7 else pod


def _reservation(index: int, nodes: int) -> InferenceReservation:
    workloads = [
        {"name": "large", "replicas": nodes // 10, "gpusPerReplica": 8},
        {"name": "small", "replicas": (nodes - nodes // 10 - 1) * 4, "gpusPerReplica": 2},
    ]
    return InferenceReservation.model_validate(
        _resource(
            f"serving-{index}",
            namespaces=[f"serving-{index}"],
            nodes={"products": [_SKUS[index % 2]]},
            workloads=workloads,
            lending={"to": ["team-0"], "maxGpus": nodes * 8},
        )
    )


def _resource(name: str, **spec: object) -> dict[str, object]:
    metadata = {"name": name, "uid": name, "creationTimestamp": NOW, "finalizers": [names.FINALIZER]}
    return {"metadata": metadata, "spec": spec}


def converged(snapshot: Snapshot) -> Snapshot:
    """The cluster once it is partitioned and a borrow is active."""
    return _at_rest(replace(snapshot, borrows=(_approved("loan", reservation="serving-0", gpus=16),)))


def _approved(name: str, **spec: object) -> BreakGlassBorrow:
    asked = _resource(name, duration="2h", reason="bench", checkpointable=True, requestedBy="a", **spec)
    asked["metadata"] |= {"namespace": "team-0"}
    approval = {"decision": "Approved", "by": "b", "uid": name}
    return BreakGlassBorrow.model_validate(asked | {"status": {"approval": approval}})


def _at_rest(snapshot: Snapshot) -> Snapshot:
    while (after := _carried_out(snapshot, plan(snapshot, NOW))) != snapshot:
        snapshot = after
    if idle := [borrow.status for borrow in snapshot.borrows if borrow.status.phase != "Active"]:
        raise RuntimeError(f"a borrow did not start: {idle[0]}")
    return snapshot


def _carried_out(snapshot: Snapshot, plan: Plan) -> Snapshot:
    status = {report.obj.name: report.status for report in (*plan.pools, *plan.borrows)}
    once: dict[ManagedNodeFields, ManagedNodeFields] = {}  # the operator's cache keeps equal marks once
    changed = {
        each.node.name: replace(each.node, managed=once.setdefault(each.managed, each.managed)) for each in plan.nodes
    }
    resources = {
        kind: tuple(each.but(status=status[each.name]) for each in getattr(snapshot, kind))
        for kind in ("reservations", "burst_pools", "borrows")
    }
    return replace(
        snapshot,
        nodes={**snapshot.nodes, **changed},
        counted={quota.key: quota.hard for quota in plan.quotas},
        quota_usage={
            quota.key: QuotaUsage(tuple(quota.hard.items()), () if quota.excludes else (quota.name,), quota.excludes)
            for quota in plan.quotas
        },
        observed=ObservedPolicies(
            plan.admission, "", NOW - timedelta(days=1), frozenset(loan.id for loan in plan.admission.loans)
        ),
        **resources,
    )


def with_teams_by_label(snapshot: Snapshot) -> Snapshot:
    labels = {f"labelled-team-{index}": {"kind": "research"} for index in range(5_000)}
    pool, *others = snapshot.burst_pools
    selector = {"namespaceSelector": {"matchLabels": {"kind": "research"}}, "maxGpus": 8}
    pool = pool.but(spec=pool.spec.model_validate(pool.spec.to_json() | {"teamSelectors": [selector]}))
    namespaces = frozenset((*snapshot.namespaces, *labels))
    return replace(snapshot, burst_pools=(pool, *others), namespaces=namespaces, namespace_labels=labels)


def with_pool_loans(number: int) -> Snapshot:
    """Each reservation lends a third of its nodes. Their trough pods differ in team, and one waits for each node."""
    snapshot, gpus = busy_cluster(number, full=0.6), number // 2 // _RESERVATIONS // 3 * 8
    reservations, borrows = [], []
    for index, pool in enumerate(snapshot.reservations):
        burst = _SKUS[index % 2].lower()
        reservations.append(pool.but(spec=pool.spec.but(lending={"toPools": [burst], "maxGpus": gpus})))
        borrows.append(_approved(f"loan-{index}", reservation=pool.name, burstPool=burst, gpus=gpus))
    mutation = "admissionregistration.k8s.io/v1"
    snapshot = _at_rest(replace(snapshot, reservations=tuple(reservations), borrows=tuple(borrows), mutation=mutation))
    pods, waiting = dict(snapshot.pods), []
    for borrow in snapshot.borrows:
        for index, node in enumerate(borrow.status.nodes):
            *running, waits = (_trough(f"{node}-t{n}", f"team-{index % 20}", borrow.node_label) for n in range(5))
            let_in = (*waits.tolerations, Toleration(names.POOL, False, borrow.lender, "NoSchedule"))
            at_work = (replace(pod, node=node, tolerations=let_in, started=NOW, deadline=3600) for pod in running)
            pods[node] = PodList((*pods[node][:6], *at_work))
            waiting.append(replace(waits, unschedulable=True, scale_up_delay=names.NO_SCALE_UP))
    snapshot = _at_rest(replace(snapshot, pods=pods | {UNBOUND: PodList(waiting)}))
    if (last := plan(snapshot, NOW)).evictions or last.pods or last.deadlines:
        raise RuntimeError("the cluster with pool loans has not converged")
    return snapshot


def _trough(name: str, namespace: str, pool: str) -> Pod:
    """As admission leaves it: for its pool's nodes, or those lent to that pool."""
    terms = tuple((Requirement(key, "In", (pool,)),) for key in (names.POOL, names.LOAN))
    pod = Pod(namespace, name, name, NOW, requests=_TWO, constraints=Constraints(node_affinity=(terms,)))
    priority, own = names.PRIORITIES[names.TROUGH_CLASS], Toleration(names.POOL, False, pool, "NoSchedule")
    return replace(pod, priority_class=names.TROUGH_CLASS, priority=priority, preempts=False, tolerations=(own,))


def with_a_node_gone(snapshot: Snapshot) -> Snapshot:
    gone = snapshot.reservations[0].status.spare_nodes[0]
    return replace(snapshot, nodes={name: node for name, node in snapshot.nodes.items() if name != gone})


if __name__ == "__main__":
    print("  nodes     pods  first partition   converged     healing  5,000 teams   pool loans")
    for size in map(int, sys.argv[1:] or SIZES):
        [row] = measure([size])
        times = f"{row.first_partition_ms:13,.0f} ms {row.converged_ms:8,.1f} ms {row.healing_ms:8,.1f} ms"
        print(f"{row.nodes:7,} {row.pods:8,} {times} {row.with_teams_ms:9,.1f} ms {row.with_pool_loan_ms:9,.1f} ms")
