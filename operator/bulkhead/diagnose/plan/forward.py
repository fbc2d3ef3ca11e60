"""Applies files to a snapshot, and plays the operator's plans on it until they ask for nothing more.

A plan holds only the next safe step. Here every write succeeds at once and an evicted pod is gone at once, so a move
takes seconds. The clock goes no further unless it is told to: what a healing delay or a window will bring is not the
files' doing. Where it does go on, no pod ends, starts or scales by itself.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.diagnose.plan.manifests import Key, Manifests, key_of
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache.snapshot import with_resources
from bulkhead.kube.parse.device_counter import count_devices
from bulkhead.kube.parse.resources import AnyResource
from bulkhead.planner.plan import Plan, plan
from bulkhead.planner.records.evictions import Eviction
from bulkhead.planner.records.pods import PodList
from bulkhead.planner.records.snapshot import ObservedPolicies, Snapshot

_HORIZON = timedelta(seconds=10)
_MOST_PASSES = 100
_MOST_STOPS = 500
"""On the way to a later time. Timers that run out closer together than this allows are taken together."""
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Forecast:
    snapshot: Snapshot
    plan: Plan
    """The last one, which asks for nothing."""
    evictions: tuple[Eviction, ...]


def resources_of(snapshot: Snapshot) -> dict[Key, AnyResource]:
    everything: tuple[AnyResource, ...] = (*snapshot.reservations, *snapshot.burst_pools, *snapshot.borrows)
    return {key_of(resource): resource for resource in everything}


def applied(snapshot: Snapshot, manifests: Manifests, now: datetime, *, prune: bool = False) -> Snapshot:
    """The cluster just after `kubectl apply`. To prune is also to delete the pools that the files lack."""
    resources, invalid = resources_of(snapshot), dict(snapshot.invalid)
    for key in resources.keys() - {key_of(manifest.resource) for manifest in manifests.resources} if prune else ():
        if not isinstance(resources[key], BreakGlassBorrow) and not resources[key].deleting:
            resources[key] = _with_metadata(resources[key], deletion_timestamp=now)
    for manifest in manifests.resources:
        wanted, key = manifest.resource, key_of(manifest.resource)
        if (live := resources.get(key)) is None:
            created = now if isinstance(wanted, BreakGlassBorrow) else None
            resources[key] = _with_metadata(wanted, uid="/".join(key), creation_timestamp=created)
        elif isinstance(live, BreakGlassBorrow) and live.spec != wanted.spec:
            raise manifest.source.error("a borrow's spec cannot be changed. Give this one another name.", ["spec"])
        else:
            resources[key] = live.model_copy(update={"spec": wanted.spec})
            invalid.pop(live.metadata.uid, None)
    # A snapshot of nodes alone does not know the namespaces, so it is taken to have them all.
    named = (
        name
        for resource in resources.values()
        if not isinstance(resource, BreakGlassBorrow)
        for name in resource.spec.namespaces
    )
    namespaces = frozenset(manifests.namespaces).union(snapshot.namespaces or named)
    labels = dict(snapshot.namespace_labels)
    labels |= {name: {**labels.get(name, {}), **added} for name, added in manifests.namespaces.items()}
    snapshot = replace(snapshot, namespaces=namespaces, namespace_labels=labels, invalid=invalid)
    return count_devices(_holding(snapshot, resources.values()))


def play_until(snapshot: Snapshot, now: datetime, until: datetime) -> Forecast:
    """The cluster at a later time, having stopped on the way wherever the planner asked to run again."""
    outcome, stride = play(snapshot, now), (until - now) / _MOST_STOPS
    evictions = outcome.evictions
    while (now := outcome.plan.cluster.clock.now) < until:
        outcome = play(outcome.snapshot, min(until, max(outcome.plan.wake_at or until, now + stride)))
        evictions += outcome.evictions
    return replace(outcome, evictions=evictions)


def play(snapshot: Snapshot, now: datetime) -> Forecast:
    leaving = {pod.uid for there in snapshot.pods.values() for pod in there if pod.deletion_timestamp}
    snapshot = replace(snapshot, pods=_without(snapshot.pods, leaving))
    horizon = now + _HORIZON
    evictions: dict[str, Eviction] = {}
    for _ in range(_MOST_PASSES):
        step = plan(snapshot, now)
        evictions |= {eviction.pod.uid: eviction for eviction in step.evictions}
        if (after := _carried_out(snapshot, step)) != snapshot:
            snapshot = after
        elif step.wake_at and step.wake_at <= horizon and _under_way(snapshot):
            now = step.wake_at
        else:
            return Forecast(snapshot, step, tuple(evictions.values()))
    raise BulkheadError(f"the planner did not settle in {_MOST_PASSES} passes. Report this, with `bulkhead snapshot`.")


def _carried_out(snapshot: Snapshot, step: Plan) -> Snapshot:
    resources = [
        _with_metadata(update.obj, finalizers=(names.FINALIZER,)).model_copy(update={"status": update.status})
        for update in (*step.pools, *step.borrows)
        if update.keep or not update.obj.deleting
    ]
    reported = {update.obj.metadata.uid for update in step.borrows}
    resources += [borrow for borrow in snapshot.borrows if borrow.metadata.uid not in reported and not borrow.deleting]
    written = replace(
        snapshot,
        nodes={
            **snapshot.nodes,
            **{change.node.name: replace(change.node, managed=change.managed) for change in step.nodes},
        },
        pods=_without(snapshot.pods, {eviction.pod.uid for eviction in step.evictions}),
        counted={quota.key: quota.hard for quota in step.quotas},
        observed=ObservedPolicies(
            admission=step.admission,
            approval_since=_LONG_AGO,
            admitted=frozenset(loan.id for loan in step.admission.loans),
        ),
    )
    return _holding(written, sorted(resources, key=key_of))


def _under_way(snapshot: Snapshot) -> bool:
    states = (node.managed.state for node in snapshot.nodes.values())
    return any(state and state.moving_since for state in states) or any(
        borrow.status.has_loan and borrow.status.reclaim for borrow in snapshot.borrows
    )


def _holding(snapshot: Snapshot, resources: Iterable[AnyResource]) -> Snapshot:
    return with_resources(snapshot, [(resource, snapshot.invalid.get(resource.metadata.uid)) for resource in resources])


def _with_metadata(resource: AnyResource, **changes: object) -> AnyResource:
    return resource.model_copy(update={"metadata": resource.metadata.but(**changes)})


def _without(pods: Mapping[str, PodList], uids: Collection[str]) -> Mapping[str, PodList]:
    if not uids:
        return pods
    return {node: PodList(pod for pod in there if pod.uid not in uids) for node, there in pods.items()}
