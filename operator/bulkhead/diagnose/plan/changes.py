"""The net change between a cluster as it is and as the files would leave it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from bulkhead.api import names
from bulkhead.api.conditions import Reason, Type, count, some
from bulkhead.api.reservation import InferenceReservation
from bulkhead.diagnose import rivals
from bulkhead.diagnose.gpu_kinds import lesser_gpus
from bulkhead.diagnose.plan.admission import Admission
from bulkhead.diagnose.plan.forward import Forecast, applied, play_until, resources_of
from bulkhead.diagnose.plan.harms import harms
from bulkhead.diagnose.plan.manifests import Manifests
from bulkhead.diagnose.plan.patches import patches
from bulkhead.diagnose.plan.result import (
    BorrowChange,
    EvictedPod,
    FinishingWork,
    NodeDiff,
    Place,
    PoolState,
    Preview,
    Problem,
    QuotaChange,
    Refusal,
    ResourceChange,
)
from bulkhead.diagnose.plan.saved import ClusterDump
from bulkhead.diagnose.plan.stranded import stranded
from bulkhead.planner.limits.device_quotas import resource_of
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.snapshot import AnyPool, Snapshot

_OF_WAITING_PODS = (Type.SERVING_READY, Type.WORKLOADS_FIT)
_NO_PROBLEM = frozenset(
    {
        Reason.AS_DECLARED,
        Reason.WARN_MODE,
        Reason.RENEWING,
        Reason.NO_FAILOVER_DECLARED,
        Reason.ON_DEMAND,
        Reason.NO_DEMAND,
        Reason.NODES_REQUESTED,
    }
)


def preview(reading: ClusterDump, manifests: Manifests, *, prune: bool = False, at: datetime | None = None) -> Preview:
    """Harm is judged against a plan with no files, so that trouble which the cluster has already is none."""
    baseline = _preview(reading, Manifests(), at, prune=False)
    result, outcome = _preview(reading.with_objects(manifests.workloads), manifests, at, prune=prune)
    return result.but(at=at, harms=tuple(harms(*baseline, result, outcome)))


def _preview(
    reading: ClusterDump, manifests: Manifests, at: datetime | None, *, prune: bool
) -> tuple[Preview, Forecast]:
    before = reading.snapshot
    submitted = applied(before, manifests, reading.taken_at, prune=prune)
    outcome = play_until(submitted, reading.taken_at, at or reading.taken_at.replace(microsecond=0))
    writes = {
        "resources": tuple(_resources(before, submitted)),
        "nodes": tuple(_nodes(before, outcome.snapshot)),
        "evictions": tuple(_evictions(outcome)),
        "quotas": tuple(_quotas(before, outcome)),
        "borrows": tuple(_borrows(before, outcome.snapshot)),
    }
    described = {
        "refusals": tuple(_refusals(reading, outcome)),
        "stranded": tuple(stranded(reading, outcome)),
        "patches": tuple(patches(outcome.plan.admission, reading.workloads, reading.taken_at)),
        "finishing": tuple(_finishing(outcome)),
        "pools": tuple(_pools(outcome)),
        "problems": (
            *_conditions(outcome),
            *_absent(outcome),
            *_undeclared(outcome),
            *_outside(outcome),
            *_rivals(reading, outcome),
            *_lesser_gpus(outcome),
        ),
    }
    fields = {"changed": any(writes.values()), "taken_at": reading.taken_at, **writes, **described}
    return Preview.model_validate(fields), outcome


def _resources(before: Snapshot, submitted: Snapshot) -> Iterator[ResourceChange]:
    live = resources_of(before)
    for key, wanted in sorted(resources_of(submitted).items()):
        change = ResourceChange(
            action="create", kind=wanted.kind, namespace=wanted.metadata.namespace, name=wanted.name
        )
        if key not in live:
            yield change
        elif wanted.deleting and not live[key].deleting:
            yield change.but(action="delete")
        elif (old := live[key].spec.to_json()) != (new := wanted.spec.to_json()):
            yield change.but(action="update", fields=[key for key in old | new if old.get(key) != new.get(key)])


def _nodes(before: Snapshot, after: Snapshot) -> Iterator[NodeDiff]:
    def place(managed: ManagedNodeFields) -> Place:
        return Place(pool=managed.pool, tainted=managed.tainted, lent=managed.loan is not None)

    for name, node in sorted(before.nodes.items()):
        if (old := place(node.managed)) != (new := place(after.nodes[name].managed)):
            yield NodeDiff(name=name, before=old, after=new)


def _evictions(outcome: Forecast) -> Iterator[EvictedPod]:
    for eviction in sorted(outcome.evictions, key=lambda eviction: eviction.pod.key):
        pod = eviction.pod
        gpus = sum(map(pod.gpus, outcome.plan.cluster.resources | {names.GPU}))
        yield EvictedPod(
            namespace=pod.namespace,
            name=pod.name,
            node=pod.node,
            gpus=gpus,
            cause=eviction.cause.value,
            message=eviction.message,
        )


def _finishing(outcome: Forecast) -> Iterator[FinishingWork]:
    for pool in outcome.snapshot.reservations:
        for node in pool.status.finishing:
            yield FinishingWork(pool=pool.name, node=node.name, gpus=node.gpus, work=node.work, until=node.until)


def _quotas(before: Snapshot, outcome: Forecast) -> Iterator[QuotaChange]:
    after, holdings = outcome.snapshot, outcome.plan.cluster.holdings
    quotas = {quota.key: quota for quota in outcome.plan.quotas}
    backed = {after.devices.backed_by(name): names.device_resource(name) for name in after.devices.classes}

    def used(key: tuple[str, str], resource: str) -> int:
        covers = quotas[key].covers if key in quotas else None
        return sum(holdings.held(key[0], name, covers) for name in {resource, backed.get(resource, resource)})

    for namespace, name in sorted(before.counted.keys() | after.counted.keys()):
        old, new = before.counted.get((namespace, name), {}), after.counted.get((namespace, name), {})
        for key in sorted(key for key in {*old, *new} if old.get(key) != new.get(key)):
            resource = resource_of(key)
            yield QuotaChange(
                namespace=namespace,
                name=name,
                resource=resource,
                before=old.get(key),
                after=new.get(key),
                used=used((namespace, name), resource),
            )


def _borrows(before: Snapshot, after: Snapshot) -> Iterator[BorrowChange]:
    phases = {borrow.metadata.uid: borrow.status.phase for borrow in before.borrows}
    for borrow in after.borrows:
        status, ready = borrow.status, borrow.status.condition(Type.READY)
        if phases.get(borrow.metadata.uid) is not status.phase:
            yield BorrowChange(
                namespace=borrow.namespace,
                name=borrow.name,
                before=phases.get(borrow.metadata.uid),
                after=status.phase,
                reason=status.reason,
                message=ready.message if ready else "",
            )


def _refusals(reading: ClusterDump, outcome: Forecast) -> Iterator[Refusal]:
    config, pool_of = outcome.plan.admission, {name: node.managed.pool for name, node in outcome.snapshot.nodes.items()}
    strict = replace(config, pools=tuple(replace(pool, enforced=True) for pool in config.pools))
    now, later = (Admission(rules, pool_of, reading.taken_at) for rules in (config, strict))
    for workload in reading.workloads:
        if message := (refused := now.refusal(workload)) or later.refusal(workload):
            namespace = workload.pod.namespace
            yield Refusal(
                kind=workload.kind, namespace=namespace, name=workload.name, enforced=bool(refused), message=message
            )


def _all_pools(outcome: Forecast) -> list[AnyPool]:
    return [*outcome.snapshot.reservations, *outcome.snapshot.burst_pools]


def _pools(outcome: Forecast) -> Iterator[PoolState]:
    for pool in _all_pools(outcome):
        reserved = pool.status if isinstance(pool, InferenceReservation) else None
        yield PoolState(
            kind=pool.kind,
            name=pool.name,
            mode=pool.spec.mode.value,
            nodes=pool.status.nodes,
            spare_nodes=reserved.spare_nodes if reserved else (),
            gpus=pool.status.gpus,
            shortfall_gpus=reserved.shortfall_gpus if reserved else 0,
            ready=pool.status.holds(Type.READY),
        )


def _conditions(outcome: Forecast) -> Iterator[Problem]:
    for pool in _all_pools(outcome):
        # Ready repeats another condition, which then has the last word.
        # Two speak of the pods that wait now, and no scheduler runs here to place them.
        foreseen = (condition for condition in pool.status.conditions if condition.type not in _OF_WAITING_PODS)
        found = {condition.reason: condition.message for condition in foreseen if condition.reason not in _NO_PROBLEM}
        if (tainted := pool.status.condition(Type.TAINTED)) and pool.name in outcome.plan.withheld:
            found[Reason.TAINT_WITHHELD.value] = tainted.message  # which Warn mode foretells
        if Reason.SHORTFALL in found:
            found.pop(Reason.NO_SPARE, None)
        yield from (Problem(pool=pool.name, reason=reason, message=message) for reason, message in found.items())


def _absent(outcome: Forecast) -> Iterator[Problem]:
    for pool in outcome.plan.admission.pools:
        if absent := [namespace for namespace in pool.namespaces if namespace not in outcome.snapshot.namespaces]:
            message = f"No such namespace: {some(absent)}. It gets its quotas once it exists."
            yield Problem(pool=pool.name, reason="NamespaceMissing", message=message)


def _undeclared(outcome: Forecast) -> Iterator[Problem]:
    cluster = outcome.plan.cluster
    nodes = defaultdict(set)
    for node in cluster.nodes.values():
        for pod in cluster.pods_on(node).undeclared if node.matches else ():
            nodes[pod.namespace].add(node.name)
    for namespace, there in sorted(nodes.items()):
        message = (
            f"The namespace {namespace} is in no pool, and has GPU pods on {count(len(there), 'node')}: {some(there)}. "
            "A pool may take these once they are empty, and its next pods then have nowhere to go. Add it to a pool, "
            "or narrow spec.nodes."
        )
        yield Problem(pool=None, reason="NamespaceUndeclared", message=message)


def _outside(outcome: Forecast) -> Iterator[Problem]:
    pools = outcome.plan.cluster.pools
    for pool in pools.reservations:
        if outside := {str(workload) for workload in pool.all_workloads if workload.outside and workload.peak}:
            message = (
                f"The reservation can hold no node of the kind that {some(outside)} needs. That has no spare and no "
                "priority, and waits for training that has taken its nodes. "
                "Give the namespace a second reservation, for those nodes."
            )
            yield Problem(pool=pool.name, reason="ServingOutsidePool", message=message)


def _lesser_gpus(outcome: Forecast) -> Iterator[Problem]:
    for reason, message, fix in lesser_gpus(outcome.plan.cluster):
        yield Problem(pool=None, reason=reason, message=f"{message} {fix}")


def _rivals(reading: ClusterDump, outcome: Forecast) -> Iterator[Problem]:
    for message in rivals.rivals(outcome.plan, reading.workloads):
        yield Problem(pool=None, reason="RivalsServing", message=f"{message} {rivals.FIX}")
