"""Works out, from the pools and the open loans, what the admission policies must know."""

from collections.abc import Mapping

from bulkhead.planner.admission import AdmissionConfig, PoolRules
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.borrows import BorrowPlan
from bulkhead.planner.cluster_state import ClusterState, gpus_of
from bulkhead.planner.pools import Burst, Pool, Reservation


def admission_config(
    cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation], borrow_plan: BorrowPlan
) -> AdmissionConfig:
    pools, now = cluster.pools, cluster.clock.now
    return AdmissionConfig(
        pools=tuple(_pool_rules(cluster, pool) for _, pool in sorted(pools.by_name.items())),
        loans=tuple(borrow_plan.open),
        closed=frozenset(pool.name for pool in pools.bursts if not pool.obj.spec.is_open(now)),
        full=frozenset(pool.name for pool in pools.reservations if _overflow_is_full(cluster, pool, allocations)),
        exempt=cluster.snapshot.exempt,
        mutation=cluster.snapshot.mutation,
    )


def _pool_rules(cluster: ClusterState, pool: Pool) -> PoolRules:
    term = pool.obj.spec if isinstance(pool, Burst) else None
    overflow = cluster.pools.overflow_of(pool) if isinstance(pool, Reservation) else None
    return PoolRules(
        name=pool.name,
        reserved=isinstance(pool, Reservation),
        enforced=pool.enforced,
        resource=pool.node_spec.resource,
        namespaces=pool.namespaces,
        overflow=overflow.name if overflow else None,
        starts_at=term.starts_at if term else None,
        ends_at=term.ends_at if term else None,
        owner=term.owner if term else None,
    )


def _overflow_is_full(cluster: ClusterState, pool: Reservation, allocations: Mapping[Pool, PoolAllocation]) -> bool:
    target, overflow = cluster.pools.overflow_of(pool), pool.obj.spec.overflow
    if target is None or overflow is None:
        return False
    there = (pod for node in allocations[target].nodes for pod in cluster.snapshot.pods.get(node.name, ()))
    mine = (pod for pod in there if pod.namespace in pool.served and not pod.deletion_timestamp)
    smallest = min((replica.gpus_per_pod for replica in pool.demand.replicas), default=1)
    return gpus_of(mine, pool.node_spec.resource) + smallest > overflow.max_gpus
