"""Kueue's objects for a queued pool.

The pool is a cohort. One ClusterQueue, which admits nobody, holds the pool's real size, and each team's ClusterQueue
borrows from it up to the team's limit. An approved borrow has a flavor and a queue of its own. Outside its loan that
queue is drained, so Kueue suspends its jobs, and resumes them when a standing borrow's next window opens.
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
    sizes = {flavor.name: flavor.gpus for flavor in queue.flavors}
    for flavor in queue.flavors:
        yield _flavor(flavor.name, queue.pool, {label: flavor.fabric} if label and flavor.fabric else {})
    if queue.flavors_only:
        return
    cohort = {"cohort" if api_version.endswith("v1beta1") else "cohortName": name}
    held = {flavor: {"nominalQuota": quantity(gpus)} for flavor, gpus in sizes.items()}
    yield _object("ClusterQueue", name, cohort | _resources(queue.resource, held))
    for namespace, limit in queue.teams:
        borrowed = {flavor: {"nominalQuota": "0", "borrowingLimit": quantity(limit)} for flavor in sizes}
        spec = (
            cohort | _resources(queue.resource, borrowed, dict.fromkeys(_UNLIMITED, "0")) | {"preemption": _PREEMPTION}
        )
        yield from _queues(
            queue.team_queue(namespace), namespace, queue.pool, spec, "None" if queue.is_open else "Hold"
        )


def _loan(loan: LoanQueue, *, flavors_only: bool) -> Iterator[Json]:
    name = f"bulkhead-loan-{loan.id}"
    yield _flavor(name, loan.reservation, {names.LOAN: loan.id})
    if not flavors_only:
        spec = _resources(loan.resource, {name: {"nominalQuota": quantity(loan.gpus)}})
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


def _resources(resource: str, quotas: Mapping[str, Json], rest: Mapping[str, str] = _UNLIMITED) -> Json:
    others = [{"name": name, "nominalQuota": amount} for name, amount in rest.items()]
    flavors = [{"name": name, "resources": [{"name": resource, **gpus}, *others]} for name, gpus in quotas.items()]
    return {"resourceGroups": [{"coveredResources": [resource, *_UNLIMITED], "flavors": flavors}]}


def _object(kind: str, name: str, spec: Json, namespace: str | None = None) -> Json:
    return {"kind": kind, "metadata": metadata(name, namespace) | {"annotations": ownership(spec)}, "spec": spec}
