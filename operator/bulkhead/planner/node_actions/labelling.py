"""Turns each node's desired pool into its labels, taints and annotations, one safe step at a time."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from bulkhead.api import names
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.assignment import Allocation, awaits_its_pool
from bulkhead.planner.node_actions import running_pods
from bulkhead.planner.pod_actions.gate import Verdict
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.actions import NodeAction, NodeChange, Tolerate
from bulkhead.planner.records.node_fields import (
    AUTOSCALER_ANNOTATIONS,
    DWELL,
    LAST_RESORT,
    ManagedNodeFields,
    NodeState,
    moving_taint,
    pool_taint,
)
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.preexisting import preexisting_pods
from bulkhead.planner.state.rejections import Rejections
from bulkhead.scheduling.selectors import Taint, tolerated

_NEW = NodeState("")
_state = lru_cache(maxsize=1024)(NodeState)
_tolerated = lru_cache(maxsize=1024)(tolerated)


class Labelling:
    """The writes that bring the nodes into line with an allocation, and the taints that have to be withheld."""

    def __init__(
        self,
        cluster: ClusterState,
        allocation: Allocation,
        loans: Mapping[str, str],
        halves: Mapping[ManagedNode, str],
        replica_sizes: Mapping[ManagedNode, str],
        holds: Mapping[str, Taint],
        verdict: Verdict,
    ) -> None:
        """`loans` has the loan label of each lent node, and `holds` the taint of each that is being preempted on."""
        self.cluster, self.loans, self._allocation = cluster, loans, allocation
        self._halves, self._holds, self._awaited = halves, holds, verdict.awaited
        self._replica_sizes = replica_sizes
        self._evicting = {eviction.pod.node for eviction in verdict.evictions}
        seen = cluster.snapshot.observed.admission
        rules = seen.pools if seen and seen.mutation else ()
        self._mutated = {pool.name: pool for pool in rules if pool.reserved and pool.enforced}
        """The reservations whose new pods are seen to get their tolerations."""
        self.withheld: dict[Pool, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        """For each pool, what could not come back under its taint, and on which nodes. In Warn mode, a forecast."""
        self.changes: list[NodeChange] = []
        self._provisioned = node_supply.annotations(allocation.supplies)
        self._rejecting = Rejections(cluster).taints()
        right: set[Hashable] = set()
        for node in cluster.nodes.values():
            # Most nodes are like many others, and fields that are right on one of them are right on all.
            if (kind := self._kind(node)) in right:
                continue
            if change := self._change(node):
                self.changes.append(change)
            elif kind:
                right.add(kind)

    def _desired(self, node: ManagedNode) -> Pool | None:
        return self._allocation.desired_pools.get(node)

    def _kind(self, node: ManagedNode) -> Hashable:
        """A key for all that the managed fields of a node at rest depend on, or None for any other node.

        Nodes with equal managed fields usually share one instance, so identity works as part of the key.
        """
        state, managed, pool = node.state, node.obj.managed, node.current_pool
        if (
            state is None
            or state is not managed.state
            or pool is None
            or pool.failed
            or pool is not self._desired(node)
        ):
            return None
        if (
            node in self._provisioned
            or state.preexisting
            or state.adopted_at
            or self._allocation.pools[pool].renewal.has_replaced(node)
        ):
            return None
        return (
            id(managed),
            self.cluster.pool_label(node, pool),
            self.loans.get(node.name),
            node.name in self.cluster.lent,
            self._halves.get(node),
            self._replica_sizes.get(node),
            self._holds.get(node.name),
            self._rejecting.get(node.name),
            node in self._allocation.needed,
            node in self._allocation.spares,
            _runs_must_finish(node),
            state.untainted and self._may_taint(node, pool),
        )

    def _change(self, node: ManagedNode) -> NodeChange | None:
        current_pool, desired_pool, now = node.current_pool, self._desired(node), node.obj.managed
        if current_pool and current_pool.failed:
            managed, step = now._replace(loan=self.loans.get(node.name)), NodeAction.LOAN
        elif current_pool and not node.moves_at_once(desired_pool):
            managed, step = self._move(node, current_pool)
        elif desired_pool:
            managed = self._member(node, desired_pool)
            step = _step(now, managed) if current_pool is desired_pool else NodeAction.CLAIM
        elif now.state and awaits_its_pool(self.cluster, node):
            since = now.state.orphaned_at or self.cluster.clock.now.replace(microsecond=0)
            managed, step = now._replace(state=replace(now.state, orphaned_at=since)), NodeAction.UPDATE
        elif now.state or current_pool:
            managed, step = _released(node), NodeAction.RELEASE
        else:
            managed, step = now, NodeAction.UPDATE
        # These two stay with a node in whichever pool it is, or in none.
        rejecting = {taint for taint in now.taints if taint.key == names.REJECTS_PODS}
        if managed._replace(provisioned_for=now.provisioned_for, taints=managed.taints | rejecting) == now:
            step = NodeAction.UPDATE
        managed = managed._replace(
            provisioned_for=self._provisioned.get(node, now.provisioned_for),
            taints=(managed.taints - rejecting).union(filter(None, [self._rejecting.get(node.name)])),
        )
        if managed == now:
            return None
        source, target = now.state.pool if now.state else None, desired_pool.name if desired_pool else None
        after_move = self._after_move(node) if step is NodeAction.CLOSE else None
        tolerations: tuple[Tolerate, ...] = ()
        if managed.pool and managed.tainted and pool_taint(managed.pool) not in now.taints:
            pool = self.cluster.pools.by_label[managed.pool]
            tolerations = tuple(running_pods.before_taint(self.cluster, node, pool, managed.pool))
        return NodeChange(node.obj, managed, step, source, target, after_move, tolerations)

    def _after_move(self, node: ManagedNode) -> ManagedNodeFields:
        pool = self._desired(node)
        return self._member(node, pool) if pool else _released(node)

    def _move(self, node: ManagedNode, current_pool: Pool) -> tuple[ManagedNodeFields, NodeAction]:
        desired_pool, state, clock = self._desired(node), node.state, self.cluster.clock
        target, pods = desired_pool.name if desired_pool else "", self.cluster.pods_on(node)
        since = state.moving_since if state and state.moving_to == target else None
        busy = pods.borrowers or node.name in self.loans or node.name in self.cluster.lent
        if isinstance(desired_pool, Reservation) and pods.foreign_pods:
            busy = busy or not self._may_keep_its_work(node, desired_pool)
        if since and clock.reached(since + DWELL) and not busy:
            return self._after_move(node), NodeAction.SWAP
        managed = self._member(node, current_pool)
        moving = replace(
            managed.state or NodeState(current_pool.name), moving_to=target, moving_since=since or clock.now
        )
        managed = managed._replace(taints=managed.taints | {moving_taint(target)}, state=moving)
        return managed, _step(node.obj.managed, managed) if since else NodeAction.CLOSE

    def _may_keep_its_work(self, node: ManagedNode, pool: Reservation) -> bool:
        """Whether a closed node may join a reservation with the foreign pods that it has.

        It waits while another node is being emptied for a serving pod, which would otherwise preempt here as well.
        """
        serving, pods = self._allocation.serving[pool], self.cluster.pods_on(node).foreign_pods
        incoming = self._allocation.pools[pool].incoming if self._awaited and node.name not in self._awaited else ()
        return (
            node.name not in self._evicting
            and all(serving.lets_finish(pod) and not pod.deletion_timestamp for pod in pods)
            and self._awaited.isdisjoint(other.name for other in incoming)
        )

    def _member(self, node: ManagedNode, pool: Pool) -> ManagedNodeFields:
        now = node.obj.managed
        state = node.state if node.current_pool is pool and node.state else _NEW
        adopted_at = state.adopted_at if state.adopted_at and self.cluster.on_trial(node) else None
        label = self.cluster.pool_label(node, pool)
        taints = {pool_taint(label)} if self._may_taint(node, pool) and pool.enforced else set()
        others_annotations = now.autoscaler_annotations and _released(node).autoscaler_annotations
        annotations = AUTOSCALER_ANNOTATIONS - others_annotations if self._is_protected(node, pool) else frozenset()
        if not isinstance(pool, Reservation):
            state = _state(
                pool.name,
                untainted=not taints,
                own_annotations=tuple(sorted(annotations)),
                adopted_at=adopted_at,
                pinned=state.pinned,
            )
            taints.update(filter(None, [self._holds.get(node.name)]))
            return ManagedNodeFields(
                pool.name,
                names.BURST,
                self.loans.get(node.name),
                frozenset(taints),
                state,
                others_annotations | annotations,
            )
        staying = self._desired(node) is pool
        loan, spare = self.loans.get(node.name), node in self._allocation.spares and staying
        taints.update(filter(None, [self._holds.get(node.name)]))
        there = self._preexisting(node, pool) if pool.enforced else []
        finishing = bool(there) and (state.finishing if state.enforced else not node.moves_at_once(pool))
        lesser = self._allocation.serving[pool].gpus.why_no_spare(node)
        if pool.enforced and (
            lesser or loan or spare or finishing or self._allocation.pools[pool].renewal.has_replaced(node)
        ):
            taints.add(LAST_RESORT)
        since = state.enforced_at if state.enforced else self.cluster.clock.now.replace(microsecond=0)
        state = _state(
            pool=label,
            untainted=pool_taint(label) not in taints,
            gpus=state.gpus or node.obj.size(pool.node_spec.resource),
            gpu=self.cluster.gpu_of(node, pool),
            enforced=pool.enforced,
            # The list is not rewritten as each preexisting pod ends, only dropped with the last.
            preexisting=() if not there else state.preexisting if state.enforced else tuple(sorted(there)),
            enforced_at=since if pool.enforced else None,
            finishing=finishing,
            spare=spare,
            own_annotations=tuple(sorted(annotations)),
            adopted_at=adopted_at,
            pinned=state.pinned,
            out_since=state.out_since,
            cordoned=state.cordoned,
            replaced=state.replaced,
            outages=state.outages,
            back_since=state.back_since,
        )
        return ManagedNodeFields(
            label,
            names.INFERENCE,
            loan,
            frozenset(taints),
            state,
            others_annotations | annotations,
            self._halves.get(node) if staying else None,
            replica_size=self._replica_sizes.get(node) if staying else None,
        )

    def _is_protected(self, node: ManagedNode, pool: Pool) -> bool:
        """Whether an autoscaler must leave a node alone: its reservation needs it, or must-finish work runs on it."""
        renewal = self._allocation.pools[pool].renewal
        if renewal.has_replaced(node):
            return not renewal.released
        needed = isinstance(pool, Reservation) and node in self._allocation.needed and self._desired(node) is pool
        return pool.enforced and (needed or _runs_must_finish(node))

    def _preexisting(self, node: ManagedNode, pool: Reservation) -> list[str]:
        """Another reservation's serving pod is listed too, so that it may finish if that reservation goes."""
        guests = (pod for pod in self.cluster.pods_on(node).serving if pod.namespace not in pool.served)
        return [pod.uid for pod in (*preexisting_pods(self.cluster, node, pool), *guests)]

    def _may_taint(self, node: ManagedNode, pool: Pool) -> bool:
        if pool_taint(pool.name) in node.obj.managed.taints or (node.current_pool is pool and node.obj.managed.tainted):
            return True
        if not node.obj.size(pool.node_spec.resource):
            return False  # it has only just joined, and its device plugin may have yet to be scheduled
        stranded = set(self._stranded(node, pool))
        for workload in stranded:
            self.withheld[pool][workload].add(node.name)
        return not stranded

    def _stranded(self, node: ManagedNode, pool: Pool) -> Iterator[str]:
        cluster = self.cluster
        pods, taint = cluster.pods_on(node), pool_taint(cluster.pool_label(node, pool))
        unwelcome = pods.foreign_pods if isinstance(pool, Reservation) else ()
        for pod in cluster.snapshot.pods.get(node.name, ()):
            if pod.daemon_set and not pod.deletion_timestamp and pod not in unwelcome:
                template = cluster.snapshot.daemon_sets.get((pod.namespace, pod.daemon_set), pod.tolerations)
                if not _tolerated(taint, template):
                    yield f"DaemonSet {pod.namespace}/{pod.daemon_set}"
        if not pool.enforced and cluster.snapshot.mutation:
            return  # Enforce will bring the mutation with it
        for pod in pods.serving:
            if not pod.deletion_timestamp and not _tolerated(taint, pod.tolerations) and not self._is_mutated(pod):
                yield f"serving workload {pod.namespace}/{pod.workload or pod.name}"

    def _is_mutated(self, pod: Pod) -> bool:
        """Whether admission would give a serving pod's successor a place in a reservation."""
        for pool in self.cluster.pools.serving.get(pod.namespace, ()):
            rules = self._mutated.get(pool.name)
            if (
                rules
                and pod.namespace in rules.namespaces
                and any(map(pod.gpus, (rules.resource, *rules.other_resources)))
            ):
                return pool.discovery.reservation_of(pod.info) is not None
        return False


def _runs_must_finish(node: ManagedNode) -> bool:
    """Only a pod with GPUs counts, since mustFinishGpus bounds no other."""
    pods = node.pods.must_finish
    return bool(pods) and any(pod.requests and not pod.deletion_timestamp for pod in pods)


def _released(node: ManagedNode) -> ManagedNodeFields:
    now = node.obj.managed
    state = now.state or node.state
    return ManagedNodeFields(
        autoscaler_annotations=now.autoscaler_annotations.difference(state.own_annotations)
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
    if after and before.pool != after.pool:
        return NodeAction.CLAIM
    if (now.pool, now.pool_class) != (wanted.pool, wanted.pool_class):
        return NodeAction.REPAIR
    if now.loan != wanted.loan:
        return NodeAction.LOAN
    if (now.half, now.replica_size) != (wanted.half, wanted.replica_size):
        return NodeAction.UPDATE
    if all(taint.key == names.PREEMPTING for taint in wanted.taints - now.taints) and wanted.taints != now.taints:
        return NodeAction.UPDATE
    return NodeAction.REPAIR if before == after and wanted.taints >= now.taints else NodeAction.UPDATE
