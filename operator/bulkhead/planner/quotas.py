"""The limits of each member namespace. They follow the specs: the loss of a node never lowers one."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.api.reservation import Unit
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.borrows import BORROWED_QUOTA, BorrowPlan
from bulkhead.planner.cluster_state import ClusterState, gpus_of
from bulkhead.planner.pools import Burst, Pool, Reservation


@dataclass(frozen=True, slots=True)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


def quotas(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation], borrow_plan: BorrowPlan) -> list[Quota]:
    """Each quota is named after the priority class that it is scoped by."""
    hard: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    pools, now = cluster.pools, cluster.clock.now
    # A pool in Warn mode limits nobody, but its share counts in a namespace that another pool limits.
    limited = {namespace for pool in pools.by_name.values() if pool.enforced for namespace in pool.namespaces}
    limited -= {namespace for pool in pools.reservations if pool.spec_invalid for namespace in pool.namespaces}
    for pool in pools.reservations:
        limit = _serving_limit(cluster, pool, allocations[pool])
        for namespace in limited.intersection(pool.namespaces):
            hard[namespace, names.SERVING_CLASS][_key(pool.node_spec.resource)] += limit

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
    return [Quota(*key, dict(limits)) for key, limits in sorted(hard.items()) if key[0] in existing]


def is_queued(cluster: ClusterState, pool: Burst) -> bool:
    return pool.obj.spec.queue is not None and cluster.snapshot.kueue is not None


def _serving_limit(cluster: ClusterState, pool: Reservation, allocation: PoolAllocation) -> int:
    """The peak, plus room for replacements to start while the failed pods still count, or for the overflow."""
    demand, resource, overflow = pool.demand, pool.node_spec.resource, pool.obj.spec.overflow
    if demand.unit is Unit.ZONE:
        lost = demand.gpus
    elif demand.unit is Unit.REPLICA:
        lost = max((replica.gpus for replica in demand.replicas), default=0)
    else:
        sizes = [s.state.gpus if s.state and s.current_pool is pool else s.obj.size(resource) for s in allocation.nodes]
        largest = max(sizes, default=0)
        lost = max(
            (max(largest, max(1, largest // each.gpus_per_pod) * each.gpus) for each in demand.replicas), default=0
        )
    failover = min(demand.gpus, demand.failures * lost)
    if overflow is None or cluster.pools.overflow_of(pool) is None:
        return demand.gpus + failover
    # Their sum would let a spike pass the overflow's limit, so replacements get room on top only when they need it.
    failed = (
        pod for node in allocation.nodes if node.state and node.state.out_since for pod in cluster.pods_on(node).serving
    )
    return demand.gpus + max(failover, overflow.max_gpus + min(failover, gpus_of(failed, resource)))


def _key(resource: str) -> str:
    return f"requests.{resource}"
