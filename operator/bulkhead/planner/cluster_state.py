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
from bulkhead.planner.node_fields import AUTOSCALER_GUARDS, NodeState, pool_taint
from bulkhead.planner.pools import Pool, Pools, Reservation
from bulkhead.planner.snapshot import UNBOUND, Node, Pod, Snapshot, Toleration

ADOPTION = timedelta(minutes=10)
"""How long a node that joins already labelled stays in its pool unasked: time for its drivers and its pod to come."""


@dataclass(slots=True)
class Load:
    """A node's pods, by what Bulkhead may do to them."""

    gpu_pods: list[Pod] = field(default_factory=list)
    serving: list[Pod] = field(default_factory=list)
    anchored: list[Pod] = field(default_factory=list)
    """Serving namespaces' pods that have no GPU but select the pool's label. Its removal would kill them."""
    borrowers: list[Pod] = field(default_factory=list)
    outsiders: list[Pod] = field(default_factory=list)
    """Those that a reserved node does not admit: any pod of a burst namespace, and other namespaces' GPU pods."""
    undeclared: list[Pod] = field(default_factory=list)
    """The outsiders whose namespace is in no pool."""

    def used(self, resource: str) -> int:
        return gpus_of(self.gpu_pods, resource)


def gpus_of(pods: Iterable[Pod], resource: str) -> int:
    return sum(pod.requests.get(resource, 0) for pod in pods)


@dataclass(slots=True, eq=False)
class Seat:
    """A node, and what this pass knows and decides about it."""

    name: str
    node: Node
    holder: Pool | None
    """The pool that it is in."""
    state: NodeState | None
    """Its state in that pool, with the timers brought up to date."""
    matches: frozenset[Pool]
    """The pools whose labels and SKUs it has."""
    owner: Pool | None = None
    """The pool that it should be in."""
    needed: bool = False
    """Its reservation counts on it."""
    spare: bool = False
    load: Load | None = None

    @property
    def settled(self) -> bool:
        """Whether it can be in its owner's pool after one write. Otherwise it is closed and drained first."""
        holder = self.holder
        if holder is None or holder is self.owner or not holder.enforced or self.node.marks.bare:
            return True
        return not isinstance(holder, Reservation) and not isinstance(self.owner, Reservation)


class Survey:
    def __init__(self, snapshot: Snapshot, pools: Pools, clock: Clock) -> None:
        self.snapshot, self.pools, self.clock = snapshot, pools, clock
        self.resources = frozenset(pool.choice.resource for pool in pools.by_name.values())
        self.lent: dict[str, BreakGlassBorrow] = {
            node: borrow for borrow in snapshot.borrows if borrow.status.holds_nodes for node in borrow.status.nodes
        }
        self._keys = sorted({key for pool in pools.by_name.values() for key in _label_keys(pool)})
        self._matches: dict[tuple[str | None, ...], frozenset[Pool]] = {}
        self._serving: dict[Pool | None, frozenset[str]] = {
            pool: pool.served.union(pools.serving) for pool in pools.reservations
        }
        self._listed = {node: pool for pool in pools.by_name.values() for node in pool.resource.status.nodes}
        self.seats = {name: self._seat(snapshot.nodes[name]) for name in sorted(snapshot.nodes)}

    def is_gpu_pod(self, pod: Pod) -> bool:
        return pod.claims or any(each in self.resources or each.startswith(KNOWN_GPUS) for each in pod.requests)

    def load(self, seat: Seat) -> Load:
        """Sorted on first use: most passes never look at the pods of a burst node."""
        if seat.load is None:
            seat.load = self._sort_pods(seat)
        return seat.load

    def reservations_of(self, pod: Pod) -> Sequence[Reservation]:
        """The reservations that a serving pod may use."""
        mine = self.pools.serving.get(pod.namespace, ())
        return [pool for pool in mine if pod.pool == pool.name] or mine

    def may_overflow(self, pod: Pod) -> bool:
        """Whether a serving pod was admitted with leave to run on a burst pool."""
        overflows = (pool.resource.spec.overflow for pool in self.reservations_of(pod))
        taints = (pool_taint(each.burst_pool) for each in overflows if each)
        return any(Toleration(t.key, False, t.value, t.effect) in pod.tolerations for t in taints)

    def on_trial(self, seat: Seat) -> bool:
        """Whether it joined already labelled, a short while ago."""
        since = seat.state.adopted_at if seat.state else None
        return since is not None and not self.clock.reached(since + ADOPTION)

    @cached_property
    def waiting(self) -> Mapping[Reservation, list[Pod]]:
        """The serving pods for which the scheduler found no room."""
        found = defaultdict(list)
        for pod in self.snapshot.pods.get(UNBOUND, ()):
            if (pod.unschedulable or pod.nominated) and pod.namespace in self.pools.serving and not pod.gone_by:
                for pool in self.reservations_of(pod):
                    if pod.gpus(pool.choice.resource):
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
            and (pod.node == UNBOUND or pod.node in self.seats)
        ]

    def _seat(self, node: Node) -> Seat:
        marks, by_name = node.marks, self.pools.by_name
        state = marks.state
        if state:
            holder = by_name.get(state.pool)
        elif (holder := self._listed.get(node.name)) and (marks.pool or health.is_whole(node, holder.choice.resource)):
            state = self._recovered(node, holder)
        elif holder := by_name.get(marks.pool or ""):
            state = NodeState(holder.name, adopted_at=self.clock.now)
        if isinstance(holder, Reservation) and state:
            state = health.assess(node, state, holder.choice.resource, holder.resource.spec.healing, self.clock)
        signature = tuple(map(node.labels.get, self._keys))
        if (matches := self._matches.get(signature)) is None:
            matches = self._matches[signature] = frozenset(p for p in by_name.values() if _matches(p, node))
        return Seat(node.name, node, holder, state if holder else None, matches)

    def _recovered(self, node: Node, pool: Pool) -> NodeState:
        """The state of a member whose annotation was removed. What came after the pool did is not a tenant."""
        if not isinstance(pool, Reservation):
            return NodeState(pool.name)
        since = pool.resource.created
        older = (pod.uid for pod in self.snapshot.pods.get(node.name, ()) if pod.created < since)
        # Nobody else guards a node against both autoscalers.
        ours = tuple(sorted(AUTOSCALER_GUARDS)) if node.marks.guards == AUTOSCALER_GUARDS else ()
        return NodeState(
            pool.name, enforced=pool.enforced, enforced_at=since, tenants=tuple(sorted(older)), guards=ours
        )

    def _sort_pods(self, seat: Seat) -> Load:
        load, holder, borrow = Load(), seat.holder, self.lent.get(seat.name)
        serving = self._serving.get(holder) or self.pools.serving
        exempt, training, counted = self.snapshot.exempt, self.pools.training, self.resources
        for pod in self.snapshot.pods.get(seat.name, ()):
            namespace, asked = pod.namespace, pod.requests
            if gpu := (asked or pod.claims) and (not counted.isdisjoint(asked) or self.is_gpu_pod(pod)):
                load.gpu_pods.append(pod)
            if namespace in exempt:
                continue
            if borrow and pod.loan == borrow.loan and namespace == borrow.namespace:
                load.borrowers.append(pod)
            elif namespace in serving:
                if gpu:
                    load.serving.append(pod)
                elif holder and pod.pool == holder.name and not pod.daemon_set:
                    load.anchored.append(pod)
            elif namespace in training:
                load.outsiders.append(pod)
            elif gpu:
                load.outsiders.append(pod)
                load.undeclared.append(pod)
        return load


def _label_keys(pool: Pool) -> set[str]:
    return pool.choice.selector.labels | {pool.choice.product_label}


def _matches(pool: Pool, node: Node) -> bool:
    # A time-sliced card reports several GPUs that are one, which is no capacity to promise anyone.
    sliced = node.labels.get(pool.choice.product_label, "").endswith("-SHARED")
    return pool.choice.matches(node.labels) and not (
        sliced and isinstance(pool, Reservation) and not pool.choice.products
    )
