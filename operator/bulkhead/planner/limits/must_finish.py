"""A team's must-finish work displaces its own trough work, also when that fills the team's maxGpus.

A quota refuses every pod that it counts, so no single one can do this. A team with mustFinishGpus has two:
bulkhead-burst leaves out trough work, and bulkhead-preemptible leaves out must-finish work and shrinks by what that
takes. Once a must-finish pod has a node, trough pods are evicted until the team is within maxGpus again.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import cached_property

from bulkhead.api import names
from bulkhead.planner.records.evictions import Cause, Eviction
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.node_pods import gpus_of


class MustFinish:
    """The must-finish pods of every team, with those that wait."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        for there in cluster.snapshot.pods.values():
            for pod in there.must_finish:
                self._pods[pod.namespace].append(pod)

    @property
    def namespaces(self) -> Collection[str]:
        """The teams that have any."""
        return self._pods.keys()

    def left(self, namespace: str, resource: str, max_gpus: int) -> int:
        """What must-finish work leaves of a team's limit for its other work."""
        return max(0, max_gpus - self._cluster.holdings.held(namespace, resource, names.MUST_FINISH_CLASS.__eq__))

    @cached_property
    def beyond_share(self) -> frozenset[str]:
        """The UIDs of the pods that pass their team's mustFinishGpus of DRA devices, which no quota can refuse."""
        left: Counter[tuple[str, str]] = Counter()
        for pool in self._cluster.pools.bursts:
            for namespace in self._pods.keys() & pool.teams.keys() if pool.node_spec.device_class else ():
                left[namespace, pool.node_spec.resource] += pool.teams[namespace].must_finish_gpus
        found = set()
        for namespace, resource in left:
            live = (pod for pod in self._pods.get(namespace, ()) if not pod.deletion_timestamp)
            for pod in sorted(live, key=lambda pod: (not pod.node, pod.created, pod.name)):
                if pod.gpus(resource) > left[namespace, resource]:
                    found.add(pod.uid)
                else:
                    left[namespace, resource] -= pod.gpus(resource)
        return frozenset(found)

    def waiting_within_share(self, namespace: str, resource: str) -> int:
        waiting = (pod for pod in self._pods.get(namespace, ()) if not pod.node and not pod.deletion_timestamp)
        return gpus_of((pod for pod in waiting if pod.uid not in self.beyond_share), resource)

    def displaced(self, limits: Mapping[tuple[str, str], int], in_force: Container[str]) -> Iterator[Eviction]:
        """The trough pods that must go. `limits` is maxGpus by namespace and resource.

        `in_force` has the namespaces whose quotas are counted. Until then, an evicted pod's successor would get in.
        """
        teams = {namespace for namespace, _ in limits if namespace in self._pods and namespace in in_force}
        others: dict[str, list[Pod]] = defaultdict(list)
        for there in self._cluster.snapshot.pods.values() if teams else ():
            for pod in there.preemptible:
                if pod.namespace in teams:
                    others[pod.namespace].append(pod)
        for (namespace, resource), max_gpus in limits.items():
            if namespace in others:
                yield from self._displace(others[namespace], resource, max_gpus)

    def _displace(self, pods: Sequence[Pod], resource: str, max_gpus: int) -> Iterator[Eviction]:
        namespace = pods[0].namespace
        if resource.startswith(names.DEVICE_RESOURCES):  # A pod that is refused its claim takes nothing of the limit.
            pods = [pod for pod in pods if pod.has_its_claims]
        placed = gpus_of((pod for pod in self._pods[namespace] if pod.node and not pod.deletion_timestamp), resource)
        excess = min(placed, placed + gpus_of(pods, resource) - max_gpus)
        if excess <= 0:
            return
        trough = (pod for pod in pods if pod.priority_class == names.TROUGH_CLASS and pod.gpus(resource))
        victims: list[Pod] = []
        for pod in sorted(trough, key=lambda pod: (not pod.node, pod.created, pod.name), reverse=True):
            if gpus_of(victims, resource) < excess:
                victims.append(pod)
        pool = next(pool.name for pool in self._cluster.pools.bursts if namespace in pool.namespaces)
        why = f"The team's must-finish work needs these GPUs within its maxGpus of {max_gpus}."
        spare = gpus_of(victims, resource) - excess
        for pod in reversed(victims):  # A large victim can make a smaller one needless.
            if pod.gpus(resource) <= spare:
                spare -= pod.gpus(resource)
            else:
                yield Eviction(pod, pool, Cause.OVER_LIMIT, why, pod.grace)
