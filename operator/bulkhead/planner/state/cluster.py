"""The cluster as it is now: which pool each node is in, which pools it would suit, and what runs on it.

This is the input of every planner phase, and of `status`, `why` and the drill. It holds no decision.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Self, cast

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.planner.pools import succession
from bulkhead.planner.pools.model import Pool, Pools, Reservation
from bulkhead.planner.pools.resolution import resolve
from bulkhead.planner.records.clock import Clock
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS, NodeState, pool_taint
from bulkhead.planner.records.pods import NO_PODS, UNBOUND, Pod, PodKind, PodList
from bulkhead.planner.records.roles import PodRole, Roles
from bulkhead.planner.records.snapshot import Node, Snapshot
from bulkhead.planner.state import gpu_labels, health
from bulkhead.planner.state.holdings import Holdings, Place, Stage
from bulkhead.planner.state.node_pods import Borrowers, NodePods, SortingRules
from bulkhead.scheduling.gpus import Gpu
from bulkhead.scheduling.model import AffinityTerm
from bulkhead.scheduling.selectors import HOSTNAME, Toleration

ADOPTION = timedelta(minutes=10)
"""How long a node that joins already labelled stays in its pool unasked: time for its drivers and its pod to come."""


@lru_cache(maxsize=128)
def _shared(rules: SortingRules) -> SortingRules:
    return rules


@dataclass(slots=True, eq=False)
class ManagedNode:
    """A node, with the pool that it is in and the pools that it would suit."""

    name: str
    obj: Node
    pods: PodList
    current_pool: Pool | None
    state: NodeState | None
    """Its state in the current pool, with the timers brought up to date."""
    matches: frozenset[Pool]
    """The pools whose labels and products it has. Its reservation stays among them through the healing delay."""
    likeness: int
    """Shared by the nodes that differ only in name, and run the same mix of pods. Such nodes are judged once."""

    def moves_at_once(self, desired_pool: Pool | None) -> bool:
        """Whether one write can put the node in a pool. Otherwise it is closed and drained first."""
        current = self.current_pool
        if current is None or current is desired_pool or not current.enforced or self.obj.managed.bare:
            return True
        return not isinstance(current, Reservation) and not isinstance(desired_pool, Reservation)

    @property
    def is_pinned(self) -> bool:
        """Whether it came with its pool's label, and so goes to no other pool for as long as it suits that one."""
        pool, state = self.current_pool, self.state
        if pool is None or state is None or not state.pinned or pool.obj.deleting:
            return False
        return pool in self.matches and self.obj.size(pool.node_spec.resource) > 0

    @property
    def place(self) -> Place:
        """Where a quota's tally puts the pods of this node."""
        pool = self.current_pool
        if not self.obj.ready:
            return Stage.LOST
        return Stage.LEAVING if isinstance(pool, Reservation) and not self.obj.usable(pool.node_spec.resource) else pool

    @property
    def is_down(self) -> bool:
        """Whether a reserved node is out for lack of usable GPUs, and not merely in doubt for its labels or count."""
        state, pool = self.state, self.current_pool
        return bool(pool and state and state.out_since and self.obj.usable(pool.node_spec.resource) < state.gpus)


class ClusterState:
    """A snapshot, read in the light of its pools at one moment."""

    def __init__(self, snapshot: Snapshot, pools: Pools, clock: Clock) -> None:
        self.snapshot, self.pools, self.clock = snapshot, pools, clock
        self.resources = frozenset(pool.node_spec.resource for pool in pools.by_name.values())
        self.lent: dict[str, BreakGlassBorrow] = {
            node: borrow for borrow in snapshot.borrows if borrow.status.has_loan for node in borrow.status.nodes
        }
        self._label_keys = sorted(gpu_labels.LABELS.union(*map(_label_keys, pools.by_name.values())))
        self._matches: dict[tuple[object, ...], frozenset[Pool]] = {}
        self._gpus: dict[tuple[int, Pool], Gpu] = {}
        self._listed = {node: pool for pool in pools.by_name.values() for node in pool.obj.status.nodes}
        self._selected: dict[Reservation, frozenset[str]] = {}
        self._sorting_rules = {pool: self._rules_for_sorting(pool) for pool in (None, *pools.by_name.values())}
        self.roles = self._sorting_rules[None].roles
        self._rules_on_loan: dict[tuple[Pool | None, str], SortingRules] = {}
        self._examples: list[ManagedNode] = []
        self.nodes = dict(self._managed_nodes())

    @classmethod
    def of(cls, snapshot: Snapshot, now: datetime, failures: Mapping[str, Exception] | None = None) -> Self:
        """`failures` has the error of each pool that could not be planned, by name."""
        clock = Clock(now)
        return cls(snapshot, resolve(snapshot, clock, failures or {}), clock)

    def role(self, pod: Pod | PodKind, pool: Pool | None = None) -> PodRole:
        """The part that a pod plays on the nodes of a pool, or else in the cluster at large."""
        return self._sorting_rules[pool].roles.of(pod)

    def serves(self, pod: Pod | PodKind, pool: Reservation) -> bool:
        """Whether a pod is one of this reservation's serving pods."""
        namespace = pod.namespace if isinstance(pod, Pod) else pod.info.namespace
        return namespace in pool.served and self.role(pod, pool) is PodRole.SERVING

    def is_gpu_pod(self, pod: Pod) -> bool:
        return self.roles.has_gpus(pod)

    def is_gpu_resource(self, name: str) -> bool:
        return self.roles.is_gpu(name)

    def pods_on(self, node: ManagedNode) -> NodePods:
        """Sorted on first use, and kept with the pod list for later reconciles. Callers must not change the result."""
        rules, pods = self._sorting_rules[node.current_pool], node.pods
        if borrow := self.lent.get(node.name):
            key = node.current_pool, borrow.loan
            if key not in self._rules_on_loan:
                self._rules_on_loan[key] = _shared(rules._replace(borrowers=self._borrowers_of(borrow)))
            rules = self._rules_on_loan[key]
        if (known := pods.sorted_by) is None or known[0] is not rules:
            known = pods.sorted_by = rules, rules.sort(pods)
        return cast(NodePods, known[1])

    def gpu_of(self, node: ManagedNode, pool: Pool) -> Gpu:
        """What one unit of a pool's resource is on a node."""
        if (gpu := self._gpus.get(key := (node.likeness, pool))) is None:
            state = node.state if node.current_pool is pool else None
            gpu = self._gpus[key] = gpu_labels.gpu_of(node.obj, pool.node_spec, state)
        return gpu

    def alike(self, nodes: Iterable[ManagedNode]) -> list[tuple[ManagedNode, int]]:
        """A node of each likeness among these, not always one of them, and how many of them it stands for."""
        counts = Counter([node.likeness for node in nodes])
        return [(self._examples[likeness], number) for likeness, number in counts.items()]

    def reservations_of(self, pod: Pod) -> Sequence[Reservation]:
        """The reservations that a serving pod may use."""
        mine = self.pools.serving.get(pod.namespace, ())
        return [pool for pool in mine if pod.pool == pool.name] or mine

    def may_overflow(self, pod: Pod) -> bool:
        """Whether a serving pod was admitted with leave to run on a burst pool."""
        overflows = (pool.obj.spec.overflow for pool in self.reservations_of(pod))
        taints = (pool_taint(overflow.burst_pool) for overflow in overflows if overflow)
        return any(Toleration(t.key, False, t.value, t.effect) in pod.tolerations for t in taints)

    def pool_label(self, node: ManagedNode, pool: Pool) -> str:
        """The name by which a node's label and taint call its pool: the pool's own, unless pods need a former one."""
        if not isinstance(pool, Reservation) or not pool.former_names:
            return pool.name
        if (label := node.obj.managed.pool) in pool.former_names and label:
            if (borrow := self.lent.get(node.name)) and not borrow.spec.burst_pool:
                return label  # All the nodes of a loan keep the one label that its pods select.
            seen = self.snapshot.observed.admission
            selections = (succession.selected_pools(kind.info) for kind in node.pods.kinds)
            if not (seen and any(rules.name == pool.name for rules in seen.pools)):
                return label
            if any(label in selection and pool.name not in selection for selection in selections):
                return label
        elif label == pool.name and self.pods_on(node).serving:
            return pool.name
        selected = self.selected_by_manifests(pool)
        return next((name for name in (pool.name, *pool.former_names) if name in selected), pool.name)

    def selected_by_manifests(self, pool: Reservation) -> frozenset[str]:
        """The pools that serving's templates name. With no mutation, a pod shows what its manifest says."""
        if (known := self._selected.get(pool)) is None:
            pods = [workload.controller.pod.info for workload in pool.workloads if workload.controller]
            if not pods and not self.snapshot.mutation:
                mine = (node for node in self.nodes.values() if node.current_pool is pool)
                pods = [pod.info for node in mine for pod in self.pods_on(node).serving]
            known = self._selected[pool] = frozenset().union(*map(succession.selected_pools, pods))
        return known

    def on_trial(self, node: ManagedNode) -> bool:
        """Whether the node joined the cluster already labelled for its pool, a short while ago."""
        since = node.state.adopted_at if node.state else None
        return since is not None and not self.clock.reached(since + ADOPTION)

    @cached_property
    def waiting(self) -> Mapping[Reservation, list[Pod]]:
        """The serving pods for which the scheduler found no room."""
        found = defaultdict(list)
        for pod in self.snapshot.pods.get(UNBOUND, ()):
            if pod.unschedulable and not pod.deletion_timestamp and self.role(pod) is PodRole.SERVING:
                for pool in self.reservations_of(pod):
                    if pool.resource_of(pod) and not pool.waits_its_turn(pod):
                        found[pool].append(pod)
        return found

    @cached_property
    def holdings(self) -> Holdings:
        """What each namespace holds against its quotas."""
        alike = self.alike(self.nodes.values())
        return Holdings(self.snapshot, self.roles, [(node.pods, node.place, number) for node, number in alike])

    @cached_property
    def nodes_down(self) -> Sequence[str]:
        """Those that are not Ready, and those that were deleted and still have pods bound to them."""
        nodes, pods = self.snapshot.nodes, self.snapshot.pods
        return [name for name, node in nodes.items() if not node.ready] + sorted(pods.keys() - nodes.keys() - {UNBOUND})

    @cached_property
    def anti_affinity(self) -> frozenset[AffinityTerm]:
        """The anti-affinity terms of every bound pod."""
        return frozenset(term for node in self.nodes.values() for term in node.pods.anti_affinity)

    def borrowers(self, borrow: BreakGlassBorrow) -> list[Pod]:
        """The pods of a loan, with those that still wait first. A trough pod belongs to one only once it is there."""
        members, places = self._borrowers_of(borrow), [name for name in borrow.status.nodes if name in self.nodes]
        waiting = () if borrow.spec.burst_pool else filter(members.include, self.snapshot.pods.get(UNBOUND, ()))
        return [*waiting, *(pod for name in places for pod in self.pods_on(self.nodes[name]).borrowers)]

    def is_lent_to(self, namespace: str, pool: Reservation) -> bool:
        """Whether the reservation has lent a node to the namespace, or to its burst pool."""
        loans = {borrow.metadata.uid: borrow for borrow in self.lent.values() if self.lender_of(borrow) is pool}
        return any(namespace in self._borrowers_of(borrow).namespaces for borrow in loans.values())

    def lender_of(self, borrow: BreakGlassBorrow) -> Reservation | None:
        """The reservation that a borrow names, or the one that has succeeded it."""
        pool = self.pools.by_label.get(borrow.lender)
        return pool if isinstance(pool, Reservation) else None

    def _borrowers_of(self, borrow: BreakGlassBorrow) -> Borrowers:
        if borrow.spec.burst_pool is None:
            return Borrowers(frozenset({borrow.namespace}) - self.snapshot.exempt, borrow.loan)
        pool = self.pools.by_name.get(borrow.spec.burst_pool)
        return Borrowers(frozenset(pool.namespaces if pool else ()), None)

    def _managed_nodes(self) -> Iterator[tuple[str, ManagedNode]]:
        """Equal managed fields, and equal mixes of pods, usually share one instance, so identity works as a key."""
        snapshot, first = self.snapshot, dict[tuple[int, int, int, int], ManagedNode]()
        topology = (key for pool in self.pools.reservations for key in _topology_keys(pool))
        by_hostname = HOSTNAME in (*self._label_keys, *topology)
        for name in sorted(snapshot.nodes):
            obj, pods = snapshot.nodes[name], snapshot.pods.get(name, NO_PODS)
            key = obj.fingerprint, id(obj.managed), id(pods.kinds), id(self.lent.get(name))
            ordinary = obj.managed.state and not by_hostname and name not in snapshot.refused_nodes
            if ordinary and (like := first.get(key)):
                yield name, ManagedNode(name, obj, pods, like.current_pool, like.state, like.matches, like.likeness)
                continue
            self._examples.append(node := self._managed_node(obj, pods))
            if ordinary:
                first[key] = node
            yield name, node

    def _managed_node(self, node: Node, pods: PodList) -> ManagedNode:
        managed, by_name = node.managed, self.pools.by_name
        if state := managed.state:
            pool = self.pools.by_label.get(state.pool)
        elif (pool := self._listed.get(node.name)) and (managed.pool or _could_join(node, pool)):
            state = self._recovered_state(node, pool)
        elif pool := self.pools.by_label.get(managed.pool or ""):
            state = NodeState(managed.pool or pool.name, adopted_at=self.clock.now, pinned=True)
        remembered = managed.state and (managed.state.gpu, managed.state.gpus)
        traits = (*map(node.labels.get, self._label_keys), node.size(names.GPU), remembered)
        if (matches := self._matches.get(traits)) is None:
            matches = self._matches[traits] = frozenset(
                candidate for candidate in by_name.values() if _suits(node, candidate)
            )
        if state and isinstance(pool, Reservation) and not pool.failed:
            suits = pool in matches
            state = health.assess(node, state, pool, self.clock, matches=suits or pool.spec_invalid)
            if not suits and state.out_since and not state.replaced:
                matches |= {pool}
        return ManagedNode(node.name, node, pods, pool, state if pool else None, matches, len(self._examples))

    def _recovered_state(self, node: Node, pool: Pool) -> NodeState:
        """The state of a member whose annotation was removed. Only pods from before it was reserved are preexisting."""
        # Nobody else protects a node from both autoscalers.
        ours = sorted(AUTOSCALER_ANNOTATIONS) if node.managed.autoscaler_annotations == AUTOSCALER_ANNOTATIONS else ()
        if not isinstance(pool, Reservation):
            return NodeState(pool.name, own_annotations=tuple(ours))
        taken = next((entry.since for entry in pool.obj.status.finishing if entry.name == node.name), None)
        since = taken or pool.obj.created
        older = (
            pod.uid for pod in self.snapshot.pods.get(node.name, ()) if pod.created < since or pod.created == taken
        )
        return NodeState(
            pool.name,
            enforced=pool.enforced,
            enforced_at=since,
            preexisting=tuple(sorted(older)),
            finishing=taken is not None,
            own_annotations=tuple(ours),
        )

    def _rules_for_sorting(self, pool: Pool | None) -> SortingRules:
        """On a reservation's nodes, the namespaces that have left its spec still serve."""
        pools = self.pools
        labels = frozenset(label for label, owner in pools.by_label.items() if owner is pool)
        serving = pool.served.union(pools.serving) if isinstance(pool, Reservation) else frozenset(pools.serving)
        return _shared(SortingRules(Roles(serving, pools.training, self.snapshot.exempt, self.resources), labels))


def _topology_keys(pool: Reservation) -> tuple[str | None, ...]:
    return pool.node_spec.fabric_label, pool.obj.spec.failover.topology_key


def _label_keys(pool: Pool) -> set[str]:
    return pool.node_spec.selector.labels | {pool.node_spec.product_label}


def _suits(node: Node, pool: Pool) -> bool:
    sliced = isinstance(pool, Reservation) and gpu_labels.unwanted_slices(node, pool.node_spec)
    return pool.node_spec.matches(node.labels) and not sliced


def _could_join(node: Node, pool: Pool) -> bool:
    """A status lists a node for a moment after its release, which must not bring an unfit one back."""
    return health.is_whole(node, pool.node_spec.resource) and _suits(node, pool)
