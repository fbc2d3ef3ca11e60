"""Presents a reservation's pods and nodes to the scheduling model."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto

from bulkhead.api import names
from bulkhead.planner.pools import succession
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.pods import Pod, PodKind
from bulkhead.planner.records.roles import FOREIGN, PodRole
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.filters import Filters
from bulkhead.scheduling.model import NodeInfo, PodInfo, Surroundings
from bulkhead.scheduling.selectors import NODE_NAME, Requirement, Toleration

_EVICTABLE = FOREIGN | {PodRole.YIELDING}
_CONDITION_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
)


class Occupancy(Enum):
    """Which of a node's pods a question counts. Borrowers and placeholders never count, since they make way."""

    NOW = auto()
    AT_REST = auto()
    """Without what passes by itself or can be made to leave: terminating, foreign and yielding pods."""
    EMPTY = auto()
    """As at rest, and without the reservation's serving pods too."""


class NodeView:
    """Shows any node as it would be in one reservation."""

    def __init__(self, cluster: ClusterState, pool: Reservation, occupancy: Occupancy) -> None:
        self._cluster, self._pool, self._occupancy = cluster, pool, occupancy
        self._resource = pool.node_spec.resource
        self._judged = (self._resource, *(pool.other_resources - cluster.pools.outside_resources))
        self._pods: dict[tuple[int, bool], tuple[PodInfo, ...]] = {}
        self._allocatable: dict[tuple[int, int, int], Mapping[str, int]] = {}
        self._replacements: dict[PodKind, PodInfo] = {}

    def node_info(self, node: ManagedNode, gpus: int) -> NodeInfo:
        """The node with this many usable GPUs. With none, it takes no pod."""
        obj, kinds = node.obj, node.pods.kinds
        lent = node.name in self._cluster.lent
        if (pods := self._pods.get((id(kinds), lent))) is None:
            pods = self._pods[id(kinds), lent] = tuple(self._counted(kinds, lent=lent))
        key = (id(obj.machine), id(obj.allocatable), gpus)
        if (allocatable := self._allocatable.get(key)) is None:
            allocatable = self._allocatable[key] = {**obj.machine, **obj.allocatable, self._resource: gpus}
        taints, label = obj.foreign_taints, self._cluster.pool_label(node, self._pool)
        if self._occupancy is Occupancy.NOW:
            if pool_taint(label) in obj.managed.taints:
                taints += (pool_taint(label),)
        elif taints and gpus:  # the caller has looked past a short outage
            taints = tuple(taint for taint in taints if taint.key not in _CONDITION_TAINTS)
        labels = {**obj.labels, names.POOL: label, names.CLASS: names.INFERENCE}
        return NodeInfo(node.name, allocatable, labels, taints, pods, gpus > 0, self._cluster.gpu_of(node, self._pool))

    def distinct(self, gpus: Mapping[ManagedNode, int], filters: Filters) -> list[tuple[ManagedNode, int, int]]:
        """Of the nodes that the filters cannot tell apart: one, its usable GPUs, and how many there are."""
        if filters.tells_nodes_by_name:
            return [(node, usable, 1) for node, usable in gpus.items()]
        keys = [(node.likeness, usable) for node, usable in gpus.items()]
        examples = dict(zip(keys, gpus, strict=True))
        return [(examples[key], key[1], number) for key, number in Counter(keys).items()]

    def surroundings(self, without: Collection[ManagedNode] = ()) -> Surroundings:
        """Every other node of the cluster, as it is."""

        def nodes() -> Iterator[NodeInfo]:
            excluded, pods = set(without), dict[int, tuple[PodInfo, ...]]()
            for node in self._cluster.nodes.values():
                if node not in excluded:
                    if id(kinds := node.pods.kinds) not in pods:
                        emptied = self._occupancy is Occupancy.EMPTY
                        pods[id(kinds)] = tuple(kind.info for kind in kinds if not (emptied and self.is_serving(kind)))
                    yield as_it_is(node, pods[id(kinds)])

        return Surroundings(nodes, self._cluster.anti_affinity, self._cluster.snapshot.namespace_labels)

    def is_serving(self, kind: PodKind) -> bool:
        """Whether a pod is one of the reservation's, and asks for GPUs that only the pools' nodes have."""
        return self._cluster.serves(kind, self._pool) and any(map(kind.info.request, self._judged))

    def replacement(self, kind: PodKind) -> PodInfo:
        """The pod that a serving pod's controller would create next, as admission would leave it."""
        if (known := self._replacements.get(kind)) is None:
            pod = kind.info if kind.controller else _unpinned(kind.info)
            known = volumes.resolve(pod, self._cluster.snapshot.storage)._replace(terminating=False)
            if self._cluster.snapshot.mutation and self._pool.enforced and pod.namespace in self._pool.namespaces:
                known = self._mutated(known)
            self._replacements[kind] = known
        return known

    def waiting(self, pod: Pod) -> PodInfo:
        """A pod that has been admitted already, and waits for a node."""
        return volumes.resolve(pod.info, self._cluster.snapshot.storage)

    def _mutated(self, pod: PodInfo) -> PodInfo:
        pool = self._pool
        labels = (pool.name, *pool.former_names)
        if pool.former_names and not self._cluster.selected_by_manifests(pool):
            pod = succession.in_any_of(pod, labels)
        tolerations = (Toleration(names.POOL, False, label, pool_taint(label).effect) for label in labels)
        affinity = pod.constraints.node_affinity
        if not any(requirement.key == names.POOL for terms in affinity for term in terms for requirement in term):
            affinity = (*affinity, ((Requirement(names.POOL, "In", labels),),))
        return pod._replace(
            tolerations=(
                *pod.tolerations,
                *(toleration for toleration in tolerations if toleration not in pod.tolerations),
            ),
            priority=max(pod.priority, names.PRIORITIES[names.SERVING_CLASS]),
            constraints=pod.constraints._replace(node_affinity=affinity),
        )

    def _counted(self, kinds: Iterable[PodKind], *, lent: bool) -> Iterator[PodInfo]:
        occupancy = self._occupancy
        for kind in kinds:
            info = kind.info
            borrows = kind.borrows or (lent and self._cluster.role(kind) is PodRole.TRAINING)
            is_placeholder = (
                kind.priority_class == names.PLACEHOLDER_CLASS and info.namespace in self._cluster.snapshot.exempt
            )
            if borrows or is_placeholder or (info.terminating and occupancy is not Occupancy.NOW):
                continue
            if self.is_serving(kind):
                if occupancy is not Occupancy.EMPTY:  # one serving pod is never room for another
                    yield info._replace(priority=1 << 31)
            elif occupancy is Occupancy.NOW or self._cluster.role(kind, self._pool) not in _EVICTABLE:
                yield info


def _unpinned(pod: PodInfo) -> PodInfo:
    """Whoever chose a node by name for a pod that has no controller would choose again for the next."""
    own = pod.constraints.node_affinity
    free = tuple(
        tuple(tuple(requirement for requirement in term if requirement.key != NODE_NAME) for term in terms)
        for terms in own
    )
    if free == own:
        return pod
    return pod._replace(constraints=pod.constraints._replace(node_affinity=tuple(filter(all, free))))


def as_it_is(node: ManagedNode, pods: tuple[PodInfo, ...] | None = None) -> NodeInfo:
    """The node exactly as the scheduler sees it now, with its own pods unless others are given."""
    obj, managed = node.obj, node.obj.managed
    ours = tuple(sorted(taint for taint in managed.taints if taint.effect != "PreferNoSchedule"))
    return NodeInfo(
        node.name,
        {**obj.machine, **obj.allocatable},
        {**obj.labels, **managed.labels},
        obj.foreign_taints + ours,
        tuple(kind.info for kind in node.pods.kinds) if pods is None else pods,
        obj.ready and not obj.cordoned,
    )


def surroundings_as_they_are(cluster: ClusterState, without: Iterable[ManagedNode]) -> Surroundings:
    """Every other node of the cluster, exactly as the scheduler sees it now."""
    excluded = set(without)
    return Surroundings(
        lambda: (as_it_is(node) for node in cluster.nodes.values() if node not in excluded),
        cluster.anti_affinity,
        cluster.snapshot.namespace_labels,
    )
