"""The limits of each member namespace."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.planner.admission import AdmissionConfig
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.borrows import BORROWED_QUOTA, BorrowPlan
from bulkhead.planner.cluster_state import ClusterState
from bulkhead.planner.gpu_use import GpuUse
from bulkhead.planner.pools import Burst, Pool
from bulkhead.planner.serving_quota import serving_limits


@dataclass(frozen=True, slots=True)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]
    follows_pods: bool = False
    """Its limit changes as pods come and go, so a pool does not wait for each new value to be counted."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


def quotas(
    cluster: ClusterState,
    allocations: Mapping[Pool, PoolAllocation],
    borrow_plan: BorrowPlan,
    admission: AdmissionConfig,
    use: GpuUse,
) -> list[Quota]:
    """Each quota is named after the priority class that it is scoped by."""
    hard: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    pools, now = cluster.pools, cluster.clock.now
    # A pool in Warn mode limits nobody, but its share counts in a namespace that another pool limits.
    limited = {namespace for pool in pools.by_name.values() if pool.enforced for namespace in pool.namespaces}
    limited -= {namespace for pool in pools.reservations if pool.spec_invalid for namespace in pool.namespaces}
    following = set()
    for pool in pools.reservations:
        for namespace, limit, follows_pods in serving_limits(cluster, pool, allocations[pool], admission, use):
            if namespace in limited:
                hard[namespace, names.SERVING_CLASS][_key(pool.node_spec.resource)] += limit
                following |= {(namespace, names.SERVING_CLASS)} if follows_pods else set()

    in_term = {namespace for pool in pools.bursts if pool.obj.spec.is_open(now) for namespace in pool.namespaces}
    # Kueue's waiting pods would use a quota up and starve the jobs behind them, so there its queues set the limit.
    queued = {namespace for pool in pools.bursts if is_queued(cluster, pool) for namespace in pool.namespaces}
    for burst in pools.bursts:
        key, granted = _key(burst.node_spec.resource), limited.intersection(burst.namespaces)
        for team in burst.obj.spec.teams:
            if team.namespace in granted and (burst.obj.spec.is_open(now) or team.namespace not in in_term):
                hard[team.namespace, names.MUST_FINISH_CLASS][key] += team.must_finish_gpus
                if team.namespace not in queued:
                    hard[team.namespace, names.BURST_CLASS][key] += team.max_gpus

    for loan in borrow_plan.open:
        if loan.namespace not in queued:
            hard[loan.namespace, BORROWED_QUOTA][_key(loan.resource)] += loan.gpus
    for namespace in borrow_plan.closing:
        hard[namespace, BORROWED_QUOTA]["pods"] = 0
    existing = cluster.snapshot.namespaces
    return [Quota(*key, dict(limits), key in following) for key, limits in sorted(hard.items()) if key[0] in existing]


def is_queued(cluster: ClusterState, pool: Burst) -> bool:
    return pool.obj.spec.queue is not None and cluster.snapshot.kueue is not None


def _key(resource: str) -> str:
    return f"requests.{resource}"
