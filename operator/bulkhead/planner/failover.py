"""Could the declared failure be absorbed now? Counted on the pods that really run, in whole pods per node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from bulkhead.api.reservation import Unit
from bulkhead.planner.cluster_state import ClusterState, ManagedNode, NodePods, gpus_of
from bulkhead.planner.demand import Fleet, Shape
from bulkhead.planner.packing import Room, merged, slots, unplaced
from bulkhead.planner.pools import Reservation
from bulkhead.planner.snapshot import Pod

_Node = tuple[Shape, int, tuple[int, ...]]
"""A node's shape, the GPUs in use, and the sizes of its serving pods. A plain tuple, since there is one per node."""


def _free(node: _Node) -> int:
    return max(0, node[0].gpus - node[1])


class _Domain(NamedTuple):
    """What fails as one."""

    room: Room
    pods: Counter[int]


class Standing:
    """A reservation's nodes. Each question may leave some out, as lending them would, or add empty ones."""

    def __init__(
        self, cluster: ClusterState, pool: Reservation, nodes: Iterable[ManagedNode], *, at_rest: bool = False
    ) -> None:
        """`at_rest` looks past what passes by itself: pods that leave or can be made to, and short outages."""
        self.demand, self.resource = demand, resource = pool.demand, pool.node_spec.resource
        self._exempt, self._at_rest = cluster.snapshot.exempt, at_rest
        self._nodes: dict[str, _Node] = {}
        usable = []
        for node in nodes:
            state = node.state if at_rest and node.current_pool is pool else None
            if gpus := state.gpus if state and not state.replaced else node.obj.usable(resource):
                pods_there, shape = cluster.pods_on(node), demand.shape(gpus, node.obj.labels)
                sizes = sorted(
                    [pod.requests.get(resource, 0) for pod in pods_there.serving if not pod.deletion_timestamp]
                )
                used = sum(sizes) + (self._others(pods_there) if len(sizes) < len(pods_there.gpu_pods) else 0)
                self._nodes[node.name] = (shape, used, tuple(sizes))
                if pool in node.matches:
                    usable.append(shape)
        self._alike = Counter(self._nodes.values())
        self._usable: Fleet = Counter(usable)

    def _others(self, pods_there: NodePods) -> int:
        """The GPUs in use by neither borrowers nor serving pods that stay."""
        if self._at_rest:
            return gpus_of((pod for pod in pods_there.gpu_pods if pod.namespace in self._exempt), self.resource)
        staying = (pod for pod in pods_there.serving if not pod.deletion_timestamp)
        return pods_there.used(self.resource) - gpus_of((*pods_there.borrowers, *staying), self.resource)

    @property
    def serving_gpus(self) -> int:
        return sum(sum(sizes) * alike for (_, _, sizes), alike in self._alike.items())

    @cached_property
    def covers_the_spec(self) -> bool:
        """Whether the healthy nodes, lent ones among them, would hold the peak after the failure."""
        return not self.demand.missing_after_failure(self._usable)

    def homeless(self, pods: Sequence[Pod], without: Collection[str] = (), extra: Fleet | None = None) -> int:
        """The GPUs of the waiting pods that would find no room."""
        room = merged({_free(node): alike} for node, alike in self._with(without, extra).items())
        return unplaced(room, Counter(pod.gpus(self.resource) for pod in pods))

    def absorbs(self, without: Collection[str] = (), extra: Fleet | None = None) -> bool:
        demand = self.demand
        if not demand.failures:
            return True
        nodes = self._with(without, extra)
        if demand.unit is Unit.REPLICA:
            free: Fleet = Counter()
            for node, alike in nodes.items():
                free[node[0]._replace(gpus=_free(node))] += alike
            return not any(demand.unplaced(free, {each: demand.failures}) for each in demand.hardest_replicas)
        room = merged({_free(node): alike} for node, alike in nodes.items())
        if slots(room, demand.widest_pod) < demand.failures:
            return False
        return not any(
            unplaced(room - merged(each.room for each in lost), merged(each.pods for each in lost))
            for lost in self._worst_losses(self._domains(nodes))
        )

    def _with(self, without: Collection[str], extra: Fleet | None) -> Counter[_Node]:
        nodes = self._alike - Counter([self._nodes[name] for name in without if name in self._nodes])
        nodes.update({(shape, 0, ()): alike for shape, alike in (extra or {}).items()})
        return nodes

    def _domains(self, nodes: Counter[_Node]) -> list[_Domain]:
        if self.demand.unit is Unit.NODE:
            kinds: Counter[tuple[int, tuple[int, ...]]] = Counter()
            for node, alike in nodes.items():
                kinds[_free(node), node[2]] += alike
            return [
                _Domain(Counter([free]), Counter(sizes))
                for (free, sizes), alike in kinds.items()
                for _ in range(min(alike, self.demand.failures))
            ]
        zones: dict[str, _Domain] = defaultdict(lambda: _Domain(Counter(), Counter()))
        for node, alike in nodes.items():
            shape, _, sizes = node
            zones[shape.zone].room[_free(node)] += alike
            for size in sizes:
                zones[shape.zone].pods[size] += alike
        return list(zones.values())

    def _worst_losses(self, domains: list[_Domain]) -> list[list[_Domain]]:
        """Every single loss; or for several at once, those that are worst for each size of pod."""
        if self.demand.failures == 1:
            return [[each] for each in domains]
        sizes = {size for each in domains for size in each.pods if size}
        ranked = (sorted(domains, key=lambda each: -slots(each.pods + each.room, size)) for size in sizes)
        return [each[: self.demand.failures] for each in ranked]
