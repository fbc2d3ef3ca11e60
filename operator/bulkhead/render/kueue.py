"""Kueue's objects for a queued pool.

The pool is a cohort. Each team's ClusterQueue owns the team's guarantee. One more, which admits nobody, owns the rest
of the pool, and the teams borrow from it up to their limits. An approved borrow for a namespace has a flavor and a
queue of its own. Outside its loan that queue is drained, so Kueue suspends its jobs until the next window.
"""

from collections.abc import Iterator, Mapping, Sequence

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.limits.queues import LoanQueue, PoolQueue
from bulkhead.render.joining import toleration
from bulkhead.render.kueue_merge import ownership
from bulkhead.render.limits import quantity
from bulkhead.render.policy import metadata

_UNLIMITED = {"cpu": "1G", "memory": "1Ei", "ephemeral-storage": "1Ei"}
"""Kueue admits a job only if its queue covers every resource that the job asks for. One queue of a cohort holds these
and the teams borrow them, because Kueue adds a cohort's quotas up in 64 bits, which eight times 1Ei overflows."""
_FOR_EACH_GPU = {"cpu": 1000, "memory": 10**13, "ephemeral-storage": 10**13}
"""What a team owns of those with each GPU, far more than a job asks. A job that borrows any resource cannot reclaim."""
_PREEMPTION = {
    "withinClusterQueue": "LowerPriority",
    "reclaimWithinCohort": "LowerPriority",
    "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": names.PRIORITIES[names.HIGH_BURST_CLASS]},
}
"""Kueue ranks a job by the class in its template, before admission caps its pods' priority. The threshold keeps a job
of any class from evicting another team's must-finish work."""


def objects(queues: Sequence[PoolQueue], loans: Sequence[LoanQueue], api_version: str) -> Iterator[Json]:
    parts = [part for queue in queues for part in _pool(queue, api_version)]
    for loan in loans:
        if its := [queue for queue in queues if loan.namespace in dict(queue.teams)]:
            parts += _loan(loan, flavors_only=all(queue.flavors_only for queue in its))
    return ({"apiVersion": api_version} | part for part in parts)


def _pool(queue: PoolQueue, api_version: str) -> Iterator[Json]:
    name, label = queue.name, queue.fabric_label
    for flavor in queue.flavors:
        yield _flavor(flavor.name, queue.pool, {label: flavor.fabric} if label and flavor.fabric else {})
    if queue.flavors_only:
        return
    cohort = {"cohort" if api_version.endswith("v1beta1") else "cohortName": name}
    owned = queue.guarantees.owned if queue.guarantees else {}
    rest = {
        flavor.name: flavor.gpus - sum(gpus.get(flavor.fabric, 0) for gpus in owned.values())
        for flavor in queue.flavors
    }
    yield _object(
        "ClusterQueue",
        name,
        cohort | _resources(queue.resource, {flavor: _all_of(gpus) for flavor, gpus in rest.items()}),
    )
    preemption = _PREEMPTION | ({"reclaimWithinCohort": "Any"} if queue.guarantees else {})
    for namespace, limit in queue.teams:
        own = owned.get(namespace, {})
        # Kueue tries flavors in order, and a job on a fabric that its team does not own could be reclaimed.
        flavors = sorted(queue.flavors, key=lambda flavor: flavor.fabric not in own)
        quotas = {flavor.name: _share(own.get(flavor.fabric, 0), limit) for flavor in flavors}
        spec = cohort | _resources(queue.resource, quotas) | {"preemption": preemption}
        yield from _queues(
            queue.team_queue(namespace), namespace, queue.pool, spec, "None" if queue.is_open else "Hold"
        )


def _loan(loan: LoanQueue, *, flavors_only: bool) -> Iterator[Json]:
    name = f"bulkhead-loan-{loan.id}"
    yield _flavor(name, loan.reservation, {names.LOAN: loan.id})
    if not flavors_only:
        spec = _resources(loan.resource, {name: _all_of(loan.gpus)})
        yield from _queues(
            name, loan.namespace, f"borrow-{loan.borrow}", spec, "None" if loan.is_open else "HoldAndDrain"
        )


def _queues(name: str, namespace: str, local_name: str, spec: Json, stop_policy: str) -> Iterator[Json]:
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    yield _object("ClusterQueue", name, spec | {"namespaceSelector": selector, "stopPolicy": stop_policy})
    yield _object("LocalQueue", local_name, {"clusterQueue": name}, namespace)


def _flavor(name: str, pool: str, labels: Mapping[str, str]) -> Json:
    spec = {"nodeLabels": {names.POOL: pool, **labels}, "tolerations": [toleration(pool)]}
    return _object("ResourceFlavor", name, spec)


def _all_of(gpus: int) -> list[Json]:
    """A flavor's quotas, with the GPU's first, for a queue that borrows nothing."""
    return [{"nominalQuota": amount} for amount in (quantity(gpus), *_UNLIMITED.values())]


def _share(gpus: int, limit: int) -> list[Json]:
    """A flavor's quotas, with the GPU's first, for a team that owns `gpus` and may borrow up to `limit` in all."""
    others = ({"nominalQuota": quantity(gpus * _FOR_EACH_GPU[name])} for name in _UNLIMITED)
    return [{"nominalQuota": quantity(gpus), "borrowingLimit": quantity(limit - gpus)}, *others]


def _resources(resource: str, quotas: Mapping[str, Sequence[Json]]) -> Json:
    covered = [resource, *_UNLIMITED]
    flavors = [
        {"name": flavor, "resources": [{"name": name, **quota} for name, quota in zip(covered, amounts, strict=True)]}
        for flavor, amounts in quotas.items()
    ]
    return {"resourceGroups": [{"coveredResources": covered, "flavors": flavors}]}


def _object(kind: str, name: str, spec: Json, namespace: str | None = None) -> Json:
    return {"kind": kind, "metadata": metadata(name, namespace) | {"annotations": ownership(spec)}, "spec": spec}
