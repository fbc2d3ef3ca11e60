"""Deletes or patches pending pods that were created without their pool's selector, toleration or priority.

A pod that was created a moment before its pool was enforced, or during a typo, would otherwise wait for good. Only its
tolerations can be changed, so one that needs more is deleted for its controller to create again. No pod that has a node
is deleted, and none that the rules in force would admit as it is, so a workload is never churned.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from bulkhead.api import names
from bulkhead.planner.allocation import wanted_nodes
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.fit.reach import outranks_must_finish
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.limits.usual_pools import usual_limits
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import PodChange, Recreate, Tolerate
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.records.roles import FOREIGN
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import NODE_NAME, NodeSelector, matches_all, tolerated

_SERVING = names.PRIORITIES[names.SERVING_CLASS]
_REPLICA_OWNERS = ("ReplicaSet", "ReplicationController", "StatefulSet")
_TICK = timedelta(seconds=1)
"""A creationTimestamp has whole seconds, so a pod that is recreated sooner would still seem older than the rules."""


def repairs(
    cluster: ClusterState,
    allocations: Mapping[Pool, PoolAllocation],
    admission: AdmissionConfig,
    quotas: Sequence[Quota],
) -> Iterator[PodChange]:
    seen = cluster.snapshot.observed.admission
    if seen and UNBOUND in cluster.snapshot.pods and (unsettled := _unsettled(cluster, seen, admission)) is not None:
        changes = [
            change
            for change in _WaitingPods(cluster, allocations, seen).changes()
            if change.pod.namespace not in unsettled
        ]
        yield from _within_team_quotas(cluster, changes, quotas) if changes else ()
    yield from _shorter_stays(cluster, allocations)


def _unsettled(cluster: ClusterState, seen: AdmissionConfig, planned: AdmissionConfig) -> set[str] | None:
    """The namespaces that are on their way into or out of a pool. None while any other rule is changing."""
    differences = [before.differs_in(after) for before, after in zip(seen.pools, planned.pools, strict=False)]
    if len(seen.pools) != len(planned.pools) or None in differences:
        return None
    held_back = cluster.pools.training.difference(*(pool.namespaces for pool in planned.pools))
    return set(held_back).union(*filter(None, differences))


class _WaitingPods:
    """Judges the pods that have no node by the admission rules that are seen in force."""

    def __init__(
        self, cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation], rules: AdmissionConfig
    ) -> None:
        self._cluster, self._allocations, self._rules = cluster, allocations, rules
        self._suits: dict[tuple[Pool, tuple[NodeSelector, ...]], bool] = {}

    def changes(self) -> Iterator[PodChange]:
        snapshot = self._cluster.snapshot
        for pod in snapshot.pods.get(UNBOUND, ()):
            if pod.deletion_timestamp or pod.gated or pod.loan or pod.namespace in snapshot.exempt:
                continue
            since = snapshot.observed.since
            if why := self._intrusion(pod):
                yield Recreate(pod, why)
            elif since and pod.created <= since and (why := self._threat(pod) or self._outdated(pod)):
                if self._cluster.clock.reached(since + _TICK):
                    yield Recreate(pod, why)
            elif (
                pod.unschedulable and (pools := self._untolerated(pod)) and not outranks_must_finish(self._cluster, pod)
            ):
                yield Tolerate(pod, pools=pools)

    def _forbidden(self, pod: Pod) -> list[Reservation]:
        """The reservations whose nodes the scheduler may choose for the pod, though admission keeps its kind out."""
        pools = self._cluster.pools.reservations if self._cluster.role(pod) in FOREIGN else ()
        return [
            pool for pool in pools if pool.enforced and pod.namespace not in pool.served and self._may_use(pod, pool)
        ]

    def _intrusion(self, pod: Pod) -> str | None:
        """Why the pod would be evicted as it lands. A Binding shows only names, so a loan opens to a namespace."""
        for pool in self._forbidden(pod) if self._cluster.lent else ():
            if self._cluster.is_lent_to(pod.namespace, pool):
                return f"It could land on a node that the reservation {pool.name} has lent, and it is no borrower."
        return None

    def _threat(self, pod: Pod) -> str | None:
        """Why a pod that admission would now refuse or change must not go on waiting: it preempts as it waits.

        Nothing brings back a pod that has no controller, so such a pod goes only if it outranks what it threatens.
        """
        pools = self._cluster.pools
        recreated = pod.owner_kind in (*_REPLICA_OWNERS, "Job")
        if (recreated or (pod.preempts and pod.priority > 0)) and (forbidden := self._forbidden(pod)):
            return f"It could take the nodes of the reservation {forbidden[0].name}, which admission now forbids."
        if outranks_must_finish(self._cluster, pod) and (
            (recreated and self._untolerated(pod))
            or (pod.preempts and any(self._may_use(pod, pool) for pool in pools.of(pod.namespace)))
        ):
            return "Its priority is higher than admission now allows a team."
        return None

    def _outdated(self, pod: Pod) -> str | None:
        """Why a new pod would fare better than this one, which the scheduler cannot place."""
        mine, rules = self._cluster.pools.of(pod.namespace), self._rules
        fitting = [pool for pool in mine if pool.enforced and self._asks_for(pod, pool)]
        if not (rules.mutation and pod.unschedulable and fitting) or pod.nominated:
            return None
        if pod.pool and pod.pool not in rules.usable_by(pod.namespace) and pod.owner_kind in (*_REPLICA_OWNERS, "Job"):
            return f"It selects the pool {pod.pool}, which is not open to its namespace."
        if pod.yields or pod.owner_kind not in _REPLICA_OWNERS or not isinstance(fitting[0], Reservation):
            return None
        suited = [pool for pool in fitting if self._has_nodes_for(pod, pool) or self._would_grow_for(pod, pool)]
        if suited and pod.priority < _SERVING and not pod.in_pod_group:
            return "It was created before admission gave serving its pool and its priority."
        if pod.owner_kind == "StatefulSet" or pod.in_pod_group:  # The rest may not help, and may restart a group.
            return None
        if pod.pool and not suited:
            return f"It selects the pool {pod.pool}, which has no node of the kind that it needs."
        for pool_rules in (entry for entry in rules.pools if entry.name in {pool.name for pool in suited}):
            if pod.priority_class == names.NONPREEMPTING_SERVING_CLASS and pool_rules.name not in rules.nonpreempting:
                return "It may not preempt, and a new pod may."
            if pod.pool == pool_rules.name and pool_rules.overflow and pool_rules.name not in rules.full:
                return f"It may not overflow to {pool_rules.overflow}, and a new pod may."
        return None

    def _untolerated(self, pod: Pod) -> tuple[str, ...]:
        """The pools that the pod belongs in, if it tolerates none of them."""
        pools = [
            pool
            for pool in self._cluster.pools.of(pod.namespace)
            if pool.enforced and self._asks_for(pod, pool) and pool.name not in self._rules.closed
            if not (isinstance(pool, Burst) and pool.on_demand)
            if self._has_nodes_for(pod, pool) or self._would_grow_for(pod, pool)
        ]
        if any(tolerated(pool_taint(pool.name), pod.tolerations) for pool in pools):
            return ()
        return tuple(pool.name for pool in pools)

    def _would_grow_for(self, pod: Pod, pool: Pool) -> bool:
        """Whether the pod's node is yet to come. A burst pool asks for nodes only for pods that tolerate it."""
        allocation = self._allocations[pool]
        if isinstance(pool, Reservation):
            return not allocation.nodes and pod.pool in (None, pool.name) and wanted_nodes.is_for(pool, pod)
        if not isinstance(pool, Burst) or not pool.provisioning or allocation.nodes:
            return False
        return WaitingWork(self._cluster, pool, allocation.nodes).selects(pod)

    def _asks_for(self, pod: Pod, pool: Pool) -> bool:
        others = (name for rules in self._rules.pools if rules.name == pool.name for name in rules.other_resources)
        return any(map(pod.gpus, (pool.node_spec.resource, *others)))

    def _may_use(self, pod: Pod, pool: Pool) -> bool:
        return tolerated(pool_taint(pool.name), pod.tolerations) and self._has_nodes_for(pod, pool)

    def _has_nodes_for(self, pod: Pod, pool: Pool) -> bool:
        """Whether the pod's node selector and affinity allow some node of the pool."""
        key = pool, pod.info.constraints.node_affinity
        if key not in self._suits:
            ours, label = {names.CLASS: pool.pool_class}, self._cluster.pool_label
            nodes = self._allocations[pool].nodes
            labels = ({**n.obj.labels, **ours, names.POOL: label(n, pool), NODE_NAME: n.name} for n in nodes)
            self._suits[key] = any(matches_all(key[1], node_labels) for node_labels in labels)
        return self._suits[key]


def _within_team_quotas(
    cluster: ClusterState, changes: Sequence[PodChange], quotas: Sequence[Quota]
) -> Iterator[PodChange]:
    """No quota checks a pod that exists already, so a team's waiting pods get in oldest first, as its limit allows.

    A pod that lacks its claim holds none of the limit. It may be waiting for the very pod that is to be let in.
    """
    outside = [change.pod for change in changes if isinstance(change, Tolerate)]
    held: dict[tuple[str, str], int] = {}
    limits = {quota.namespace: quota.hard for quota in quotas if quota.name == names.BURST_CLASS}
    left = {key: usual.left for key, usual in usual_limits(cluster).items()}
    for change in sorted(changes, key=lambda change: (change.pod.created, change.pod.name)):
        namespace, hard = change.pod.namespace, limits.get(change.pod.namespace, {})
        asked = {name: gpus for name, gpus in change.pod.requests.items() if f"requests.{name}" in hard}
        if isinstance(change, Tolerate):
            for name in asked:
                if (namespace, name) not in held:
                    held[namespace, name] = cluster.holdings.held(namespace, name, without=outside)
            if any(held[namespace, name] + gpus > hard[f"requests.{name}"] for name, gpus in asked.items()):
                continue
            usual = {(namespace, name): gpus for name, gpus in change.pod.requests.items() if (namespace, name) in left}
            if any(gpus > left[key] for key, gpus in usual.items()):
                continue
            left |= {key: left[key] - gpus for key, gpus in usual.items()}
            for name, gpus in asked.items():
                held[namespace, name] += gpus
        yield change


def _shorter_stays(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]) -> Iterator[Tolerate]:
    """Applies `failover.replaceAfter` to the serving pods that run without it, in the reservation or its overflow."""
    done: set[str] = set()
    for pool in cluster.pools.reservations:
        if not pool.enforced or (span := pool.obj.spec.failover.replace_after) is None:
            continue
        seconds, target = int(span.total_seconds()), cluster.pools.overflow_of(pool)
        for node in (*allocations[pool].nodes, *(allocations[target].nodes if target else ())):
            for pod in cluster.pods_on(node).serving:
                if pod.stays_for > seconds and pod.namespace in pool.served and not pod.deletion_timestamp:
                    if pod.uid not in done:
                        yield Tolerate(pod, stays_for=seconds)
                    done.add(pod.uid)
