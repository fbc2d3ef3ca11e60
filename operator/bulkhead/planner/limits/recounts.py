"""Finds the quotas that have missed pods, and has Kubernetes count them again.

A pod that is being admitted while kube-controller-manager counts a quota is charged by neither the API server nor the
count. That is likely when a team's first Job arrives with its namespace. The quota then allows too much until the
next resync, five minutes later by default, unless `spec.hard` changes. So such a quota is given one more key, which
limits nothing, until its count is right.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from bulkhead.api import names
from bulkhead.planner.limits.device_quotas import quota_key
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import QuotaUsage, Snapshot
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.holdings import Holding

_WATCH_LAG = timedelta(seconds=2)
"""For this long after a pod's creation, the operator may know of the pod and not yet of its charge."""


class Recounts:
    """Compares each quota's `status.used` with the pods that the operator sees."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, snapshot = cluster, cluster.snapshot
        suspects = set(_suspects(cluster))
        self._pods: dict[str, list[Pod]] = {namespace: [] for namespace, _ in suspects}
        for there in snapshot.pods.values() if suspects else ():
            for pod in there:
                if pod.namespace in self._pods and pod.requests and not pod.deletion_timestamp:
                    self._pods[pod.namespace].append(pod)
        self._lagging = {key for key in suspects if self._missed(key, self._pods[key[0]])}

    @property
    def namespaces(self) -> frozenset[str]:
        """The namespaces in which some quota has yet to count a pod."""
        return frozenset(namespace for namespace, _ in self._lagging)

    def ask(self, quotas: Sequence[Quota]) -> Sequence[Quota]:
        """The same quotas, each with the GPUs that it should have counted by now."""
        if not self._lagging:
            return quotas
        return [self._with_missed(quota) if quota.key in self._lagging else quota for quota in quotas]

    def _with_missed(self, quota: Quota) -> Quota:
        due = (pod for pod in self._pods[quota.namespace] if self._cluster.clock.reached(pod.created + _WATCH_LAG))
        return replace(quota, missed=self._missed(quota.key, due))

    def _missed(self, key: tuple[str, str], pods: Iterable[Pod]) -> int:
        """Never more than Kubernetes would find, so that a right count is not asked for again."""
        snapshot, held, claims = self._cluster.snapshot, Counter[str](), set()
        usage = snapshot.quota_usage[key]
        for pod in pods:
            if usage.covers(pod.priority_class):
                held.update({f"requests.{name}": gpus for name, gpus in (pod.uncounted or pod).requests.items()})
                claims |= {(pod.namespace, reference.claim) for reference in pod.claim_references}
        for claim in filter(None, map(snapshot.devices.claims.get, claims)):
            for request in claim.requests:
                held[quota_key(names.device_resource(request.device_class))] += request.number or 1
        return sum(max(0, held[name] - used) for name, used in usage.used)


def _suspects(cluster: ClusterState) -> Iterator[tuple[str, str]]:
    """The quotas that have charged less than their namespace holds."""
    snapshot = cluster.snapshot
    for key, usage in snapshot.quota_usage.items():
        if (held := cluster.holdings.by_namespace.get(key[0])) and _exceeds(snapshot, held, usage):
            yield key


def _exceeds(snapshot: Snapshot, held: Mapping[Holding, int], usage: QuotaUsage) -> bool:
    """A pod may have asked for a DRA device by the extended resource that its class backs, so both keys get it."""
    totals = Counter[str]()
    for (resource, priority_class, _, terminating), gpus in held.items():
        if usage.covers(priority_class) and not terminating:
            totals[quota_key(resource)] += gpus
            if backed := snapshot.devices.backed_by(resource.removeprefix(names.DEVICE_RESOURCES)):
                totals[quota_key(backed)] += gpus
    return any(totals[name] > used for name, used in usage.used)
