"""Who holds each node now, which pools could, and what runs on it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.planner import health
from bulkhead.planner.admission import KNOWN_GPUS
from bulkhead.planner.clock import Clock
from bulkhead.planner.node_fields import AUTOSCALER_ANNOTATIONS, NodeState, pool_taint
from bulkhead.planner.pools import Pool, Pools, Reservation
from bulkhead.planner.snapshot import UNBOUND, Node, Pod, Snapshot, Toleration

ADOPTION = timedelta(minutes=10)
"""How long a node that joins already labelled stays in its pool unasked: time for its drivers and its pod to come."""


@dataclass(slots=True)
class NodePods:
    """A node's pods, by what Bulkhead may do to them."""

    gpu_pods: list[Pod] = field(default_factory=list)
    serving: list[Pod] = field(default_factory=list)
    anchored: list[Pod] = field(default_factory=list)
    """Serving namespaces' pods that have no GPU but select the pool's label. Its removal would kill them."""
    borrowers: list[Pod] = field(default_factory=list)
    foreign_pods: list[Pod] = field(default_factory=list)
    """Those that a reserved node does not admit: any pod of a burst namespace, and other namespaces' GPU pods."""
    undeclared: list[Pod] = field(default_factory=list)
    """The outsiders whose namespace is in no pool."""

    def used(self, resource: str) -> int:
        return gpus_of(self.gpu_pods, resource)


def gpus_of(pods: Iterable[Pod], resource: str) -> int:
    return sum(pod.requests.get(resource, 0) for pod in pods)


@dataclass(slots=True, eq=False)
class ManagedNode:
    """A node, and what this pass knows and decides about it."""

    name: str
    obj: Node
    current_pool: Pool | None
    """The pool that it is in."""
    state: NodeState | None
    """Its state in that pool, with the timers brought up to date."""
    matches: frozenset[Pool]
    """The pools whose labels and SKUs it has."""
    desired_pool: Pool | None = None
    """The pool that it should be in."""
    needed: bool = False
    """Its reservation counts on it."""
    spare: bool = False
    pods_there: NodePods | None = None

    @property
    def settled(self) -> bool:
        """Whether it can be in its owner's pool after one write. Otherwise it is closed and drained first."""
        current_pool = self.current_pool
        if (
            current_pool is None
            or current_pool is self.desired_pool
            or not current_pool.enforced
            or self.obj.managed.bare
        ):
            return True
        return not isinstance(current_pool, Reservation) and not isinstance(self.desired_pool, Reservation)


class ClusterState:
    def __init__(self, snapshot: Snapshot, pools: Pools, clock: Clock) -> None:
        self.snapshot, self.pools, self.clock = snapshot, pools, clock
        self.resources = frozenset(pool.node_spec.resource for pool in pools.by_name.values())
        self.lent: dict[str, BreakGlassBorrow] = {
            node: borrow for borrow in snapshot.borrows if borrow.status.holds_nodes for node in borrow.status.nodes
        }
        self._keys = sorted({key for pool in pools.by_name.values() for key in _label_keys(pool)})
        self._matches: dict[tuple[str | None, ...], frozenset[Pool]] = {}
        self._serving: dict[Pool | None, frozenset[str]] = {
            pool: pool.served.union(pools.serving) for pool in pools.reservations
        }
        self._listed = {node: pool for pool in pools.by_name.values() for node in pool.obj.status.nodes}
        self.nodes = {name: self._managed_node(snapshot.nodes[name]) for name in sorted(snapshot.nodes)}

    def is_gpu_pod(self, pod: Pod) -> bool:
        return pod.claims or any(each in self.resources or each.startswith(KNOWN_GPUS) for each in pod.requests)

    def pods_on(self, node: ManagedNode) -> NodePods:
        """Sorted on first use: most passes never look at the pods of a burst node."""
        if node.pods_there is None:
            node.pods_there = self._sort_pods(node)
        return node.pods_there

    def reservations_of(self, pod: Pod) -> Sequence[Reservation]:
        """The reservations that a serving pod may use."""
        mine = self.pools.serving.get(pod.namespace, ())
        return [pool for pool in mine if pod.pool == pool.name] or mine

    def may_overflow(self, pod: Pod) -> bool:
        """Whether a serving pod was admitted with leave to run on a burst pool."""
        overflows = (pool.obj.spec.overflow for pool in self.reservations_of(pod))
        taints = (pool_taint(each.burst_pool) for each in overflows if each)
        return any(Toleration(t.key, False, t.value, t.effect) in pod.tolerations for t in taints)

    def on_trial(self, node: ManagedNode) -> bool:
        """Whether it joined already labelled, a short while ago."""
        since = node.state.adopted_at if node.state else None
        return since is not None and not self.clock.reached(since + ADOPTION)

    @cached_property
    def waiting(self) -> Mapping[Reservation, list[Pod]]:
        """The serving pods for which the scheduler found no room."""
        found = defaultdict(list)
        for pod in self.snapshot.pods.get(UNBOUND, ()):
            if (
                (pod.unschedulable or pod.nominated)
                and pod.namespace in self.pools.serving
                and not pod.deletion_timestamp
            ):
                for pool in self.reservations_of(pod):
                    if pod.gpus(pool.node_spec.resource):
                        found[pool].append(pod)
        return found

    def borrowers(self, borrow: BreakGlassBorrow) -> list[Pod]:
        """The pods of a loan, with those that still wait first."""
        pods = (pod for node in (UNBOUND, *borrow.status.nodes) for pod in self.snapshot.pods.get(node, ()))
        return [
            pod
            for pod in pods
            if pod.loan == borrow.loan
            and pod.namespace == borrow.namespace
            and (pod.node == UNBOUND or pod.node in self.nodes)
        ]

    def _managed_node(self, node: Node) -> ManagedNode:
        marks, by_name = node.managed, self.pools.by_name
        state = marks.state
        if state:
            current_pool = by_name.get(state.pool)
        elif (current_pool := self._listed.get(node.name)) and (
            marks.pool or health.is_whole(node, current_pool.node_spec.resource)
        ):
            state = self._recovered(node, current_pool)
        elif current_pool := by_name.get(marks.pool or ""):
            state = NodeState(current_pool.name, adopted_at=self.clock.now)
        if isinstance(current_pool, Reservation) and state:
            state = health.assess(
                node, state, current_pool.node_spec.resource, current_pool.obj.spec.healing, self.clock
            )
        signature = tuple(map(node.labels.get, self._keys))
        if (matches := self._matches.get(signature)) is None:
            matches = self._matches[signature] = frozenset(p for p in by_name.values() if _matches(p, node))
        return ManagedNode(node.name, node, current_pool, state if current_pool else None, matches)

    def _recovered(self, node: Node, pool: Pool) -> NodeState:
        """The state of a member whose annotation was removed. What came after the pool did is not a tenant."""
        if not isinstance(pool, Reservation):
            return NodeState(pool.name)
        since = pool.obj.created
        older = (pod.uid for pod in self.snapshot.pods.get(node.name, ()) if pod.created < since)
        # Nobody else guards a node against both autoscalers.
        ours = (
            tuple(sorted(AUTOSCALER_ANNOTATIONS))
            if node.managed.autoscaler_annotations == AUTOSCALER_ANNOTATIONS
            else ()
        )
        return NodeState(
            pool.name, enforced=pool.enforced, enforced_at=since, tenants=tuple(sorted(older)), guards=ours
        )

    def _sort_pods(self, node: ManagedNode) -> NodePods:
        pods_there, current_pool, borrow = NodePods(), node.current_pool, self.lent.get(node.name)
        serving = self._serving.get(current_pool) or self.pools.serving
        exempt, training, counted = self.snapshot.exempt, self.pools.training, self.resources
        for pod in self.snapshot.pods.get(node.name, ()):
            namespace, asked = pod.namespace, pod.requests
            if gpu := (asked or pod.claims) and (not counted.isdisjoint(asked) or self.is_gpu_pod(pod)):
                pods_there.gpu_pods.append(pod)
            if namespace in exempt:
                continue
            if borrow and pod.loan == borrow.loan and namespace == borrow.namespace:
                pods_there.borrowers.append(pod)
            elif namespace in serving:
                if gpu:
                    pods_there.serving.append(pod)
                elif current_pool and pod.pool == current_pool.name and not pod.daemon_set:
                    pods_there.anchored.append(pod)
            elif namespace in training:
                pods_there.foreign_pods.append(pod)
            elif gpu:
                pods_there.foreign_pods.append(pod)
                pods_there.undeclared.append(pod)
        return pods_there


def _label_keys(pool: Pool) -> set[str]:
    return pool.node_spec.selector.labels | {pool.node_spec.product_label}


def _matches(pool: Pool, node: Node) -> bool:
    # A time-sliced card reports several GPUs that are one, which is no capacity to promise anyone.
    sliced = node.labels.get(pool.node_spec.product_label, "").endswith("-SHARED")
    return pool.node_spec.matches(node.labels) and not (
        sliced and isinstance(pool, Reservation) and not pool.node_spec.products
    )
