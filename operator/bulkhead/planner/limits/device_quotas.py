"""Turns limits on DRA devices into the quotas that Kubernetes can enforce.

A quota with a scope counts no claim. So each namespace gets one without, bulkhead-devices, which cannot tell one
priority class from another: its limit is the namespace's own, plus what the pods outside that limit ask for now. The
scoped quotas keep only the extended resource that a device class backs, which they do count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bulkhead.api import names
from bulkhead.planner.limits.must_finish import MustFinish
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.records.admission import Loan
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.node_pods import gpus_of

_REQUESTS = "requests."
_OF_DEVICES = _REQUESTS + names.DEVICE_RESOURCES
_DEVICES = ".deviceclass.resource.k8s.io/devices"


def quota_key(resource: str) -> str:
    """The key of a ResourceQuota that limits a resource, or the claims for a device class."""
    device_class = resource.removeprefix(names.DEVICE_RESOURCES)
    return _REQUESTS + resource if device_class == resource else device_class + _DEVICES


def resource_of(key: str) -> str:
    return names.device_resource(key.removesuffix(_DEVICES)) if key.endswith(_DEVICES) else key.removeprefix(_REQUESTS)


def enforceable(cluster: ClusterState, quotas: Sequence[Quota], loans: Sequence[Loan]) -> Sequence[Quota]:
    if not any(pool.node_spec.device_class for pool in cluster.pools.by_name.values()):
        return quotas
    # The quota with a team's summary may be left with nothing to limit, so the quota of devices takes the summary over.
    summaries = {quota.namespace: quota.summary for quota in quotas if quota.summary}
    found = [
        replace(quota, summary=summaries.pop(quota.namespace, None)) for quota in _unscoped(cluster, quotas, loans)
    ]
    for quota in quotas:
        if hard := _scoped(cluster, quota):
            found.append(replace(quota, hard=hard, summary=quota.summary and summaries.get(quota.namespace)))
    return sorted(found, key=lambda quota: quota.key)


def _scoped(cluster: ClusterState, quota: Quota) -> dict[str, int]:
    hard: Counter[str] = Counter()
    for key, limit in quota.hard.items():
        if not key.startswith(_OF_DEVICES):
            hard[key] += limit
        elif backed := cluster.snapshot.devices.backed_by(key.removeprefix(_OF_DEVICES)):
            hard[_REQUESTS + backed] += limit
    return dict(hard)


def _unscoped(cluster: ClusterState, quotas: Iterable[Quota], loans: Sequence[Loan]) -> Iterator[Quota]:
    """Serving gets one only if it has a limit to enforce, since pods that yield could otherwise use it up."""
    outside: dict[str, list[Pod]] = defaultdict(list)
    for there in cluster.snapshot.pods.values():
        for pod in there.yielding:
            outside[pod.namespace].append(pod)
    must_finish = MustFinish(cluster)
    for quota in quotas:
        specs = (pool.obj.spec for pool in cluster.pools.serving.get(quota.namespace, ()))
        capped = any(spec.nodes.device_class and (spec.limit or spec.overflow) for spec in specs)
        if quota.name != names.BURST_CLASS and not (quota.name == names.SERVING_CLASS and capped):
            continue
        hard, extra, pods = {}, 0, outside[quota.namespace]
        enforced = cluster.snapshot.counted.get((quota.namespace, names.DEVICE_QUOTA), {})
        for device_class in (key.removeprefix(_OF_DEVICES) for key in quota.hard if key.startswith(_OF_DEVICES)):
            resource = names.device_resource(device_class)
            if device_class not in cluster.snapshot.devices.classes and quota_key(resource) not in enforced:
                continue  # A cluster without DRA would never count it.
            if capped:
                more = gpus_of(pods, resource)
            else:
                trough = (pod for pod in pods if pod.priority_class == names.TROUGH_CLASS and pod.has_its_claims)
                waiting = must_finish.waiting_within_share(quota.namespace, resource)
                more = _borrowed(pods, resource, loans) + min(waiting, gpus_of(trough, resource))
            hard[quota_key(resource)], extra = quota.hard[_REQUESTS + resource] + more, extra + more
        if hard:
            yield Quota(quota.namespace, names.DEVICE_QUOTA, hard, follows_pods=quota.follows_pods or extra > 0)


def _borrowed(pods: Sequence[Pod], resource: str, loans: Sequence[Loan]) -> int:
    """What a namespace's borrowers hold, and what those that wait may still get of their loans."""
    borrowers = [pod for pod in pods if pod.loan]
    total = gpus_of((pod for pod in borrowers if pod.node != UNBOUND), resource)
    for loan in loans if borrowers else ():
        own = [pod for pod in borrowers if pod.loan == loan.id]
        bound = gpus_of((pod for pod in own if pod.node != UNBOUND), resource)
        total += max(0, min(loan.gpus, gpus_of(own, resource)) - bound)
    return total
