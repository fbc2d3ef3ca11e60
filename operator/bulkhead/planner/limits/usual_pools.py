"""Holds a team that also has an on-demand pool to its maxGpus in its usual pools.

A quota cannot tell where a pod will run, so it leaves the on-demand pool out until the team is at its usual limit. Then
admission withholds the usual pools' toleration, and only once that is seen does the quota let further pods in to wait.
The operator gives those pods the toleration as room comes free.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.node_pods import gpus_of
from bulkhead.scheduling.selectors import tolerated


class UsualLimit(NamedTuple):
    """One team's limit in its usual pools, for one resource."""

    pools: tuple[str, ...]
    left: int
    quota: int
    """The limit, plus the team's pods that cannot use those pools."""
    is_reached: bool
    """Whether admission is to withhold the toleration."""
    is_guarded: bool
    """Whether admission is seen to, so that the quota need not hold the limit."""


def usual_limits(cluster: ClusterState) -> dict[tuple[str, str], UsualLimit]:
    """By namespace and resource. Empty on a cluster with no on-demand pool."""
    if not (later := [pool for pool in cluster.pools.bursts if pool.on_demand]):
        return {}
    widest, pods = defaultdict[str, int](int), defaultdict[str, list[Pod]](list)
    for node, _ in cluster.alike(cluster.nodes.values()):
        if isinstance(node.current_pool, Burst):
            resource = node.current_pool.node_spec.resource
            widest[resource] = max(widest[resource], node.obj.size(resource))
    rented = (pod for node in cluster.nodes.values() if node.current_pool in later for pod in node.pods)
    for pod in (*rented, *cluster.snapshot.pods.get(UNBOUND, ())):
        pods[pod.namespace].append(pod)
    teams = {(namespace, pool.node_spec.resource) for pool in later for namespace in pool.namespaces}
    return {
        (namespace, resource): _limit(cluster, namespace, resource, usual, pods[namespace], widest[resource])
        for namespace, resource in sorted(teams)
        if (usual := list(_usual_pools(cluster, namespace, resource)))
    }


def _usual_pools(cluster: ClusterState, namespace: str, resource: str) -> Iterator[Burst]:
    """Kueue's queues hold a team's limit themselves."""
    for pool in cluster.pools.of(namespace):
        if isinstance(pool, Burst) and pool.enforced and not pool.on_demand and pool.node_spec.resource == resource:
            spec = pool.obj.spec
            if spec.is_open(cluster.clock.now) and not (spec.queue and cluster.snapshot.kueue):
                yield pool


def _limit(
    cluster: ClusterState, namespace: str, resource: str, usual: list[Burst], pods: list[Pod], widest: int
) -> UsualLimit:
    """`pods` are those that wait, or run on demand. `widest` is the most GPUs that one pod could use."""
    snapshot, pools = cluster.snapshot, tuple(pool.name for pool in usual)
    counted = [pod for pod in pods if not pod.loan and (pod.has_its_claims or not pod.claim_references)]
    apart = [pod for pod in counted if pod.node or not any(tolerated(pool_taint(p), pod.tolerations) for p in pools)]
    quota = sum(pool.teams[namespace].max_gpus for pool in usual) + gpus_of(apart, resource)
    left = quota - cluster.holdings.held(namespace, resource)
    # Without mutation a pod comes with its toleration and is refused for it, so nothing may be left of the limit.
    waiting = gpus_of((pod for pod in apart if not pod.node), resource)
    is_full = left - waiting < max(1, widest) if snapshot.mutation else left < 1
    seen = snapshot.observed.admission
    is_seen = bool(seen and (namespace, pools[0]) in seen.at_limit)
    is_raised = snapshot.counted.get((namespace, names.BURST_CLASS), {}).get(f"requests.{resource}", 0) > quota
    return UsualLimit(pools, left, quota, is_full or (is_seen and is_raised), is_full and is_seen)
