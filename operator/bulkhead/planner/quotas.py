"""The limits of each member namespace."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.planner.actions import Eviction
from bulkhead.planner.admission import AdmissionConfig
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.borrows import BORROWED_QUOTA, BorrowPlan
from bulkhead.planner.cluster_state import ClusterState
from bulkhead.planner.gpu_use import GpuUse
from bulkhead.planner.must_finish import MustFinish
from bulkhead.planner.pools import Burst, Pool
from bulkhead.planner.serving_quota import serving_limits


@dataclass(frozen=True, slots=True)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]
    follows_pods: bool = False
    """Its limit changes as pods come and go, so a pool does not wait for each new value to be counted."""
    excludes: tuple[str, ...] = ()
    """The priority classes that it does not count. If there are none, it counts only the class of its own name."""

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
    found, must_finish = [], MustFinish(cluster)
    for (namespace, name), limits in hard.items():
        if name == names.SERVING_CLASS:
            found.append(Quota(namespace, name, dict(limits), (namespace, name) in following, names.YIELDING_CLASSES))
        elif name != names.BURST_CLASS:
            found.append(Quota(namespace, name, dict(limits)))
        elif not any(hard[namespace, names.MUST_FINISH_CLASS].values()):
            found.append(Quota(namespace, name, dict(limits), excludes=(names.BORROWED_CLASS,)))
        else:
            left = {key: must_finish.left(namespace, _resource(key), gpus) for key, gpus in limits.items()}
            found += [
                Quota(namespace, name, dict(limits), excludes=(names.BORROWED_CLASS, names.TROUGH_CLASS)),
                Quota(namespace, names.PREEMPTIBLE_QUOTA, left, True, (names.BORROWED_CLASS, names.MUST_FINISH_CLASS)),
            ]
    return sorted((each for each in found if each.namespace in existing), key=lambda each: each.key)


def over_quota(cluster: ClusterState, limits: Sequence[Quota]) -> Iterator[Eviction]:
    """The trough pods that their own team's must-finish work displaces."""
    shared = (each for each in limits if names.TROUGH_CLASS in each.excludes)
    totals = {(each.namespace, _resource(key)): gpus for each in shared for key, gpus in each.hard.items()}
    return MustFinish(cluster).displaced(totals) if totals else iter(())


def is_queued(cluster: ClusterState, pool: Burst) -> bool:
    return pool.obj.spec.queue is not None and cluster.snapshot.kueue is not None


def _key(resource: str) -> str:
    return f"requests.{resource}"


def _resource(key: str) -> str:
    return key.removeprefix("requests.")
