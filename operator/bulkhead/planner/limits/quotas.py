"""The limits of each member namespace."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.borrows.step import BorrowPlan
from bulkhead.planner.limits.must_finish import MustFinish
from bulkhead.planner.limits.serving_quota import serving_limits
from bulkhead.planner.limits.shares import share_limits
from bulkhead.planner.limits.usual_pools import usual_limits
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Burst, Pool
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.planner.records.evictions import Eviction
from bulkhead.planner.records.teams import TeamLimits, TeamSummary
from bulkhead.planner.state.cluster import ClusterState


@dataclass(frozen=True, slots=True)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]
    follows_pods: bool = False
    """Its limit changes as pods come and go, so a pool does not wait for each new value to be counted."""
    excludes: tuple[str, ...] = ()
    """The priority classes that it does not count. If there are none, it counts only the class of its own name."""
    missed: int = 0
    """The GPUs of pods that Kubernetes has failed to count. Writing this number makes it count again."""
    summary: TeamSummary | None = None
    """What the team is told, on one of its quotas."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    def covers(self, priority_class: str) -> bool:
        """Whether it counts the pods of a priority class. The quota of devices counts them all."""
        if self.excludes:
            return priority_class not in self.excludes
        return self.name in (priority_class, names.DEVICE_QUOTA)


class _Grant(NamedTuple):
    """What one burst pool gives its teams."""

    pool: str
    resource: str
    resources: tuple[tuple[str, Fraction], ...]
    """Each resource that is limited, and what one of it counts for."""
    teams: tuple[tuple[str, int, int, int], ...]
    """Each namespace, with its maxGpus, mustFinishGpus and guaranteedGpus."""
    enforced: bool
    is_open: bool
    queued: bool


def quotas(
    cluster: ClusterState,
    allocations: Mapping[Pool, PoolAllocation],
    borrow_plan: BorrowPlan,
    admission: AdmissionConfig,
) -> list[Quota]:
    """A pool in Warn mode limits nobody, but its share counts in a namespace that another pool limits."""
    existing = frozenset(cluster.snapshot.namespaces)
    teams = dict(
        _team_quotas(tuple(_grant(cluster, pool, allocations[pool]) for pool in cluster.pools.bursts), existing)
    )
    for (namespace, resource), usual in usual_limits(cluster).items():
        total = None if usual.is_guarded else usual.quota
        share, pool = _open_share(cluster, namespace, resource), cluster.pools.by_name[usual.pools[0]]
        for name, gpus in (
            (names.BURST_CLASS, total),
            (names.PREEMPTIBLE_QUOTA, total),
            (names.MUST_FINISH_CLASS, share),
        ):
            if quota := teams.get((namespace, name)):
                teams[quota.key] = _lowered(quota, _limited(pool, allocations[pool]), gpus)
    must_finish = MustFinish(cluster)
    for namespace in must_finish.namespaces:
        if quota := teams.get((namespace, names.PREEMPTIBLE_QUOTA)):
            left = {key: must_finish.left(namespace, _resource(key), gpus) for key, gpus in quota.hard.items()}
            teams[quota.key] = replace(quota, hard=left)
    others = (*_serving_quotas(cluster, allocations, admission), *_loan_quotas(cluster, borrow_plan))
    return [*sorted((quota for quota in others if quota.namespace in existing), key=lambda q: q.key), *teams.values()]


def _lowered(quota: Quota, worths: Sequence[tuple[str, Fraction]], gpus: int | None) -> Quota:
    """The quota, with at most the worth of so many GPUs in each of a pool's resources."""
    lowered = {} if gpus is None else {_key(name): min(quota.hard[_key(name)], gpus // unit) for name, unit in worths}
    return replace(quota, hard={**quota.hard, **lowered}, follows_pods=True)


def _open_share(cluster: ClusterState, namespace: str, resource: str) -> int:
    """A team's mustFinishGpus, without those in the on-demand pools that are shut."""
    return sum(
        pool.teams[namespace].must_finish_gpus
        for pool in cluster.pools.of(namespace)
        if isinstance(pool, Burst) and pool.node_spec.resource == resource
        if not pool.on_demand or pool.obj.status.holds(Type.OPEN)
    )


def _serving_quotas(
    cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation], admission: AdmissionConfig
) -> Iterator[Quota]:
    reservations = cluster.pools.reservations
    limited = {namespace for pool in reservations if pool.enforced for namespace in pool.namespaces}
    limited -= {namespace for pool in reservations if pool.spec_invalid for namespace in pool.namespaces}
    hard, following = defaultdict[str, Counter[str]](Counter), set()
    shared = dict(share_limits(cluster, allocations))
    for pool in reservations:
        for resource, _ in _limited(pool, allocations[pool]):
            parts = serving_limits(cluster, pool, resource, allocations[pool], admission, shared)
            for namespace, limit, follows in parts:
                if namespace in limited:
                    hard[namespace][_key(resource)] += limit
                    following |= {namespace} if follows else set()
    for namespace, limits in hard.items():
        yield Quota(namespace, names.SERVING_CLASS, dict(limits), namespace in following, names.YIELDING_CLASSES)


def _loan_quotas(cluster: ClusterState, borrow_plan: BorrowPlan) -> Iterator[Quota]:
    hard = defaultdict[str, Counter[str]](Counter)
    for loan in borrow_plan.open:
        if loan.id in borrow_plan.quotas and not has_a_queue(cluster, loan.namespace):
            hard[loan.namespace][_key(loan.resource)] += borrow_plan.quotas[loan.id]
    for namespace in borrow_plan.closing:
        hard[namespace]["pods"] = 0
    return (Quota(namespace, names.BORROWED_CLASS, dict(limits)) for namespace, limits in hard.items())


def _limited(pool: Pool, allocation: PoolAllocation) -> tuple[tuple[str, Fraction], ...]:
    unit = pool.node_spec.resource
    return tuple(
        (offer, worth(offer, unit)) for offer in (unit, *allocation.offered(pool.other_resources)) if worth(offer, unit)
    )


def _grant(cluster: ClusterState, pool: Burst, allocation: PoolAllocation) -> _Grant:
    teams = tuple(
        [(name, team.max_gpus, team.must_finish_gpus, team.guaranteed_gpus) for name, team in pool.teams.items()]
    )
    is_open = pool.obj.spec.is_open(cluster.clock.now)
    return _Grant(
        pool.name,
        pool.node_spec.resource,
        _limited(pool, allocation),
        teams,
        pool.enforced,
        is_open,
        is_queued(cluster, pool),
    )


@lru_cache(2)
def _team_quotas(grants: tuple[_Grant, ...], existing: frozenset[str]) -> Mapping[tuple[str, str], Quota]:
    """The teams' quotas while no must-finish work runs. Cached, since selectors can make thousands of teams."""
    limited = existing.intersection(team[0] for grant in grants if grant.enforced for team in grant.teams)
    in_term = {team[0] for grant in grants if grant.is_open for team in grant.teams}
    # Kueue's waiting pods would use a quota up and starve the jobs behind them, so there its queues set the limit.
    queued = {team[0] for grant in grants if grant.queued for team in grant.teams}
    totals, shares = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    told = defaultdict(list)
    for grant in grants:
        for namespace, max_gpus, must_finish_gpus, guaranteed_gpus in grant.teams:
            told[namespace].append(TeamLimits(grant.pool, grant.resource, max_gpus, must_finish_gpus, guaranteed_gpus))
            if namespace in limited and (grant.is_open or namespace not in in_term):
                for resource, unit_gpus in grant.resources:
                    totals[namespace][_key(resource)] += max_gpus // unit_gpus
                    shares[namespace][_key(resource)] += must_finish_gpus // unit_gpus
    found = []
    for namespace in sorted(totals):
        total, share = dict(totals[namespace]), dict(shares[namespace])
        # Few pods count against this quota, so a write of the summary seldom meets an admission.
        found.append(
            Quota(namespace, names.MUST_FINISH_CLASS, share, summary=TeamSummary(tuple(told[namespace]), (), ()))
        )
        if namespace in queued:
            continue
        if any(share.values()):
            found += [
                Quota(namespace, names.BURST_CLASS, total, excludes=(names.BORROWED_CLASS, names.TROUGH_CLASS)),
                Quota(namespace, names.PREEMPTIBLE_QUOTA, total, True, (names.BORROWED_CLASS, names.MUST_FINISH_CLASS)),
            ]
        else:
            found.append(Quota(namespace, names.BURST_CLASS, total, excludes=(names.BORROWED_CLASS,)))
    return {quota.key: quota for quota in found}


def over_quota(cluster: ClusterState, limits: Sequence[Quota], written: Sequence[Quota]) -> Iterator[Eviction]:
    """The trough pods that their own team's must-finish work displaces. `written` are the quotas that hold `limits`."""
    must_finish = MustFinish(cluster)
    if not (busy := must_finish.namespaces):
        return iter(())
    shared = (quota for quota in limits if quota.namespace in busy and names.TROUGH_CLASS in quota.excludes)
    totals = {(quota.namespace, _resource(key)): gpus for quota in shared for key, gpus in quota.hard.items()}
    totals |= {key: min(totals[key], usual.quota) for key, usual in usual_limits(cluster).items() if key in totals}
    lowered = [q for q in written if q.namespace in busy and q.name in (names.PREEMPTIBLE_QUOTA, names.DEVICE_QUOTA)]
    lagging = {quota.namespace for quota in lowered if cluster.snapshot.counted.get(quota.key) != quota.hard}
    return must_finish.displaced(totals, {quota.namespace for quota in lowered} - lagging)


def is_queued(cluster: ClusterState, pool: Burst) -> bool:
    return pool.obj.spec.queue is not None and cluster.snapshot.kueue is not None


def has_a_queue(cluster: ClusterState, namespace: str) -> bool:
    return any(is_queued(cluster, pool) and namespace in pool.teams for pool in cluster.pools.bursts)


def _key(resource: str) -> str:
    return f"requests.{resource}"


def _resource(key: str) -> str:
    return key.removeprefix("requests.")
