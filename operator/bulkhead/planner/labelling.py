"""From each node's owner to the marks that it should carry, one safe step at a time."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

from bulkhead.api import names
from bulkhead.planner.actions import NodeAction, NodeChange
from bulkhead.planner.cluster_state import ClusterState, ManagedNode
from bulkhead.planner.evictions import tenants
from bulkhead.planner.node_fields import (
    AUTOSCALER_ANNOTATIONS,
    LAST_RESORT,
    ManagedNodeFields,
    NodeState,
    moving_taint,
    pool_taint,
)
from bulkhead.planner.pools import Pool, Reservation
from bulkhead.planner.snapshot import tolerated

DWELL = timedelta(seconds=1)
"""How long a closed node waits for the scheduler to see its taint and for the API server to load its guard."""

_NEW = NodeState("")
_state = lru_cache(maxsize=1024)(NodeState)
_tolerated = lru_cache(maxsize=1024)(tolerated)


class Labelling:
    def __init__(self, cluster: ClusterState, loans: Mapping[str, str], mutated: frozenset[str]) -> None:
        """`mutated` holds the serving namespaces whose new pods are seen to get their tolerations."""
        self.cluster, self.loans, self.mutated = cluster, loans, mutated
        self.withheld: dict[Pool, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        """For each pool, what could not come back under its taint, and on which nodes. In Warn mode, a forecast."""
        self.changes: list[NodeChange] = []
        right: set[Hashable] = set()
        for node in cluster.nodes.values():
            # Most nodes are of a kind with many others, and marks that are right on one are right on all.
            if (kind := self._kind(node)) in right:
                continue
            if change := self._change(node):
                self.changes.append(change)
            elif kind:
                right.add(kind)

    def _kind(self, node: ManagedNode) -> Hashable:
        """All that the marks of a node at rest depend on; None for any other. Equal marks are mostly one object."""
        state, marks, pool = node.state, node.obj.managed, node.current_pool
        if state is None or state is not marks.state or pool is None or pool is not node.desired_pool:
            return None
        if state.tenants or state.adopted_at or node.name in self.loans:
            return None
        return id(marks), node.needed, node.spare, state.untainted and self._may_taint(node, pool)

    def _change(self, node: ManagedNode) -> NodeChange | None:
        current_pool, desired_pool, now = node.current_pool, node.desired_pool, node.obj.managed
        if current_pool and not node.settled:
            marks, step = self._move(node, current_pool)
        elif desired_pool:
            marks = self._member(node, desired_pool)
            step = _step(now, marks) if current_pool is desired_pool else NodeAction.CLAIM
        elif now.state or current_pool:
            marks, step = _unmarked(node), NodeAction.RELEASE
        else:
            return None
        if marks == now:
            return None
        return NodeChange(
            node.obj, marks, step, now.state.pool if now.state else None, desired_pool.name if desired_pool else None
        )

    def _move(self, node: ManagedNode, current_pool: Pool) -> tuple[ManagedNodeFields, NodeAction]:
        desired_pool, state, clock = node.desired_pool, node.state, self.cluster.clock
        target, pods_there = desired_pool.name if desired_pool else "", self.cluster.pods_on(node)
        since = state.moving_since if state and state.moving_to == target else None
        busy = (
            pods_there.borrowers
            or node.name in self.loans
            or (isinstance(desired_pool, Reservation) and pods_there.foreign_pods)
        )
        if since and clock.reached(since + DWELL) and not busy:
            return self._member(node, desired_pool) if desired_pool else _unmarked(node), NodeAction.SWAP
        marks = self._member(node, current_pool)
        moving = replace(marks.state or NodeState(current_pool.name), moving_to=target, moving_since=since or clock.now)
        marks = marks._replace(taints=marks.taints | {moving_taint(target)}, state=moving)
        return marks, _step(node.obj.managed, marks) if since else NodeAction.CLOSE

    def _member(self, node: ManagedNode, pool: Pool) -> ManagedNodeFields:
        now = node.obj.managed
        state = node.state if node.current_pool is pool and node.state else _NEW
        adopted_at = state.adopted_at if state.adopted_at and self.cluster.on_trial(node) else None
        taints = {pool_taint(pool.name)} if self._may_taint(node, pool) and pool.enforced else set()
        others_guards = now.autoscaler_annotations and _unmarked(node).autoscaler_annotations
        if not isinstance(pool, Reservation):
            state = _state(pool.name, untainted=not taints, adopted_at=adopted_at)
            return ManagedNodeFields(
                pool.name, names.BURST, self.loans.get(node.name), frozenset(taints), state, others_guards
            )
        staying = node.desired_pool is pool
        loan, spare = self.loans.get(node.name), node.spare and staying
        if pool.enforced and (loan or spare):
            taints.add(LAST_RESORT)
        guards = AUTOSCALER_ANNOTATIONS - others_guards if pool.enforced and node.needed and staying else frozenset()
        there = self._tenants(node, pool) if pool.enforced else []
        since = state.enforced_at if state.enforced else self.cluster.clock.now.replace(microsecond=0)
        state = _state(
            pool=pool.name,
            untainted=pool_taint(pool.name) not in taints,
            gpus=max(state.gpus, node.obj.size(pool.node_spec.resource)),
            enforced=pool.enforced,
            # The list is not rewritten as each tenant ends, only dropped with the last.
            tenants=() if not there else state.tenants if state.enforced else tuple(sorted(there)),
            enforced_at=since if pool.enforced else None,
            spare=spare,
            guards=tuple(sorted(guards)),
            adopted_at=adopted_at,
            out_since=state.out_since,
            cordoned=state.cordoned,
            replaced=state.replaced,
            outages=state.outages,
            back_since=state.back_since,
        )
        return ManagedNodeFields(pool.name, names.INFERENCE, loan, frozenset(taints), state, others_guards | guards)

    def _tenants(self, node: ManagedNode, pool: Reservation) -> list[str]:
        """Another reservation's serving pod is listed too, so that it may finish if that reservation goes."""
        guests = (pod for pod in self.cluster.pods_on(node).serving if pod.namespace not in pool.served)
        return [pod.uid for pod in (*tenants(self.cluster, node), *guests)]

    def _may_taint(self, node: ManagedNode, pool: Pool) -> bool:
        if pool_taint(pool.name) in node.obj.managed.taints:
            return True
        if not node.obj.size(pool.node_spec.resource):
            return False  # it has only just joined, and its device plugin may have yet to be scheduled
        stranded = set(self._stranded(node, pool))
        for each in stranded:
            self.withheld[pool][each].add(node.name)
        return not stranded

    def _stranded(self, node: ManagedNode, pool: Pool) -> Iterator[str]:
        pods_there, taint, cluster = self.cluster.pods_on(node), pool_taint(pool.name), self.cluster
        unwelcome = pods_there.foreign_pods if isinstance(pool, Reservation) else ()
        for pod in cluster.snapshot.pods.get(node.name, ()):
            if pod.daemon_set and not pod.deletion_timestamp and pod not in unwelcome:
                template = cluster.snapshot.daemon_sets.get((pod.namespace, pod.daemon_set), pod.tolerations)
                if not _tolerated(taint, template):
                    yield f"DaemonSet {pod.namespace}/{pod.daemon_set}"
        if not pool.enforced and cluster.snapshot.mutation:
            return  # Enforce will bring the mutation with it
        for pod in pods_there.serving:
            if (
                not pod.deletion_timestamp
                and pod.namespace not in self.mutated
                and not _tolerated(taint, pod.tolerations)
            ):
                yield f"serving workload {pod.namespace}/{pod.workload or pod.name}"


def _unmarked(node: ManagedNode) -> ManagedNodeFields:
    now = node.obj.managed
    state = now.state or node.state
    return ManagedNodeFields(
        autoscaler_annotations=now.autoscaler_annotations.difference(state.guards)
        if state
        else now.autoscaler_annotations
    )


def _step(now: ManagedNodeFields, wanted: ManagedNodeFields) -> NodeAction:
    """What a change within one pool is."""
    before, after = now.state, wanted.state
    if before is None:
        return NodeAction.CLAIM if after and after.adopted_at else NodeAction.REPAIR
    if before.moving_since and after and not after.moving_since:
        return NodeAction.CANCEL
    if (now.pool, now.pool_class) != (wanted.pool, wanted.pool_class):
        return NodeAction.REPAIR
    if now.loan != wanted.loan:
        return NodeAction.LOAN
    return NodeAction.REPAIR if before == after and wanted.taints >= now.taints else NodeAction.UPDATE
