"""What a reservation's peak needs from a set of nodes, before and after the failure that it declares."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations
from math import comb
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import count
from bulkhead.api.reservation import DeclaredWorkload, ReservationSpec, Role, Unit
from bulkhead.errors import BulkheadError
from bulkhead.scheduling.filters import Filters, NodeClass
from bulkhead.scheduling.model import NodeInfo, PodInfo, PodSet, Surroundings
from bulkhead.scheduling.simulate import simulate

_MOST_ZONE_LOSSES = 20


class Shape(NamedTuple):
    """What allocation knows of a node. Zone and fabric are empty where the spec does not care."""

    gpus: int
    zone: str = ""
    fabric: str = ""
    classes: tuple[NodeClass, ...] = ()
    """Where more than GPUs is judged, the node's class for each question. `Demand` reads the first."""
    domains: tuple[str, ...] = ()
    """Its value for each of the demand's topology keys after the first, whose value is `fabric`."""


class Replica(NamedTuple):
    """The size of one replica of a workload."""

    gpus_per_pod: int
    pods: int

    @property
    def gpus(self) -> int:
        return self.gpus_per_pod * self.pods


class Reserved(NamedTuple):
    """The replicas of one workload that a reservation holds room for, surge included."""

    name: str
    replica: Replica
    replicas: int
    silent: bool = False
    """It is a canary, eval, embedding or guard load."""
    key: tuple[str, str] | None = None
    """The namespace and source of a workload that was discovered."""
    exclusive_topology: str = ""
    """The node label of which each replica has one value to itself."""
    peers: str = ""
    """For a LeaderWorkerSet, its namespace. An exclusive replica keeps that namespace's groups out of its domain."""

    @classmethod
    def declared(cls, workload: DeclaredWorkload) -> "Reserved":
        replica = Replica(workload.gpus_per_replica // workload.pods_per_replica, workload.pods_per_replica)
        return cls(workload.name, replica, workload.replicas + workload.max_surge, workload.role is not Role.SERVING)


class Peak(NamedTuple):
    """One workload at its peak, surge included."""

    name: str
    replica: Replica
    replicas: int
    pod: PodInfo
    """Its GPUs alone, until `Demand.with_pods` says more."""
    key: tuple[str, str] | None = None
    topology_key: str = ""
    """The node label whose value the pods of one replica share."""
    exclusive: bool = False
    peers: str = ""

    def pod_set(self, replicas: int) -> PodSet:
        if self.topology_key:
            return PodSet(self.pod, replicas, self.replica.pods, self.topology_key, None, self.exclusive, self.peers)
        return PodSet(self.pod, replicas * self.replica.pods, peers=self.peers)


Fleet = Counter[Shape]


@dataclass(frozen=True)
class Demand:
    """A reservation's workloads at their peak, and the failure that they must survive."""

    workloads: tuple[Peak, ...]
    resource: str
    unit: Unit
    failures: int
    zone_label: str | None
    silent_gpus: int
    surroundings: Surroundings | None = None

    @classmethod
    def of(cls, spec: ReservationSpec, reserved: Iterable[Reserved] | None = None) -> "Demand":
        """The demand of the spec's own workloads, unless others are given."""
        workloads, silent, failover = [], 0, spec.failover
        for entry in map(Reserved.declared, spec.workloads) if reserved is None else reserved:
            if entry.replicas:
                pod = PodInfo(requests=((spec.nodes.resource, entry.replica.gpus_per_pod),))
                fabric = spec.nodes.fabric_label if entry.replica.pods > 1 else None
                topology = entry.exclusive_topology or fabric or "", bool(entry.exclusive_topology), entry.peers
                workloads.append(Peak(entry.name, entry.replica, entry.replicas, pod, entry.key, *topology))
            silent += entry.replicas * entry.replica.gpus * entry.silent
        return cls(
            tuple(workloads),
            spec.nodes.resource,
            failover.unit,
            failover.count if workloads else 0,
            (failover.topology_key or names.ZONE) if failover.unit is Unit.ZONE else None,
            silent,
        )

    def with_pods(self, pods: Mapping[Peak, PodInfo], surroundings: Surroundings) -> "Demand":
        """The same demand, judged by each workload's real pod. Shapes must then carry a class from `filters`."""
        workloads = tuple(peak._replace(pod=pods[peak]) for peak in self.workloads)
        return replace(self, workloads=workloads, surroundings=surroundings)

    @cached_property
    def topology_keys(self) -> Sequence[str]:
        """The node labels within one value of which some replica must lie."""
        return sorted({peak.topology_key for peak in self.workloads} - {""})

    @cached_property
    def fabric_label(self) -> str | None:
        """The first of the topology keys. Nodes are taken, and asked for, by its values."""
        return next(iter(self.topology_keys), None)

    @cached_property
    def replicas(self) -> Mapping[Replica, int]:
        replicas: Counter[Replica] = Counter()
        for peak in self.workloads:
            replicas[peak.replica] += peak.replicas
        return replicas

    @property
    def gpus(self) -> int:
        return sum(replica.gpus * number for replica, number in self.replicas.items())

    @property
    def widest_pod(self) -> int:
        return max((replica.gpus_per_pod for replica in self.replicas), default=0)

    @property
    def hardest_replicas(self) -> set[Replica]:
        """The replica with the widest pods and the one with the most GPUs. Often they are the same."""
        return (
            {max(self.replicas), max(self.replicas, key=lambda replica: (replica.gpus, replica))}
            if self.replicas
            else set()
        )

    @property
    def failure(self) -> str:
        return f"the loss of {count(self.failures, self.unit.value.lower())}"

    @cached_property
    def filters(self) -> Filters:
        pods = [peak.pod for peak in self.workloads]
        return Filters(pods, self.surroundings, packed_resource=self.resource, topology_keys=self.topology_keys)

    def shape(self, gpus: int, labels: Mapping[str, str]) -> Shape:
        if not self.zone_label and not self.fabric_label:
            return _shape(gpus)
        fabric, *others = (labels.get(key, "") for key in self.topology_keys or [""])
        return _shape(gpus, labels.get(self.zone_label or "", ""), fabric, (), tuple(others))

    def missing(self, fleet: Fleet, extra: Sequence[PodSet] = ()) -> int:
        """The GPUs of the pods that have no place at the peak."""
        nodes: dict[NodeClass, int] = defaultdict(int)
        for shape, number in fleet.items():
            nodes[self._class_of(shape)] += number
        pod_sets = (*self._pod_sets, *extra)
        unplaced = simulate(self.filters, nodes, pod_sets)
        return sum(
            pods * pod_set.pod.request(self.resource) for pod_set, pods in zip(pod_sets, unplaced, strict=True) if pods
        )

    def missing_after_failure(self, fleet: Fleet) -> int:
        """The GPUs of the pods that have no place at the peak, after the worst failure of the declared kind."""
        if not self.failures:
            return self.missing(fleet)
        if self.unit is Unit.REPLICA:
            hardest = self.hardest_replicas
            extras = {w.pod_set(self.failures) for w in self.workloads if w.replica in hardest or w.exclusive}
            return max(self.missing(fleet, [extra]) for extra in extras)
        remains = self._without_nodes(fleet) if self.unit is Unit.NODE else self._without_zones(fleet)
        return max(map(self.missing, {frozenset(remaining.items()): remaining for remaining in remains}.values()))

    @cached_property
    def _pod_sets(self) -> tuple[PodSet, ...]:
        merged: Counter[PodSet] = Counter()
        for peak in self.workloads:
            pod_set = peak.pod_set(peak.replicas)
            merged[pod_set._replace(count=0)] += pod_set.count
        return tuple(pod_set._replace(count=number) for pod_set, number in merged.items())

    @cached_property
    def _classes(self) -> dict[Shape, NodeClass]:
        return {}

    def _class_of(self, shape: Shape) -> NodeClass:
        if shape.classes:
            return shape.classes[0]
        if shape not in self._classes:
            domains = zip(self.topology_keys, (shape.fabric, *shape.domains), strict=False)
            labels = {key: value for key, value in domains if value}
            self._classes[shape] = self.filters.classify(NodeInfo("", {self.resource: shape.gpus}, labels))
        return self._classes[shape]

    def _slots(self, shape: Shape, pod: int) -> int:
        return self.filters.slots(self._class_of(shape), pod)

    def _without_nodes(self, fleet: Fleet) -> Iterator[Fleet]:
        """For each pod, the fleet less the nodes that hold the most of it, and less those that break a replica."""
        for pod in range(len(self.filters.pods)):
            left, to_lose = +fleet, self.failures
            for shape in sorted(left, key=lambda shape: (self._slots(shape, pod), shape[:3]), reverse=True):
                if not (lost := min(left[shape], to_lose)):
                    break
                left[shape] -= lost
                to_lose -= lost
            yield left
        for pod_set in self._pod_sets:
            if pod_set.topology_key:
                yield self._without_weakest_links(+fleet, pod_set)

    def _without_weakest_links(self, left: Fleet, pod_set: PodSet) -> Fleet:
        """The fleet less the nodes whose domains have the least room to spare beyond whole replicas."""
        size, position = pod_set.size, self.topology_keys.index(pod_set.topology_key)
        slots = {shape: self._slots(shape, self.filters.index[pod_set.pod]) for shape in left}
        domain = {shape: (shape.fabric, *shape.domains)[position] for shape in left}
        held: Counter[str] = Counter()
        for shape, nodes in left.items():
            held[domain[shape]] += slots[shape] * nodes

        def slack(shape: Shape) -> int:
            there = held[domain[shape]]
            return (there - size if pod_set.exclusive else there % size) - slots[shape]

        for _ in range(self.failures):
            if links := [shape for shape in +left if domain[shape] and held[domain[shape]] >= size]:
                weakest = min(links, key=lambda shape: (slack(shape), shape[:3]))
                left[weakest] -= 1
                held[domain[weakest]] -= slots[weakest]
        return left

    def _without_zones(self, fleet: Fleet) -> Iterator[Fleet]:
        """For each pod, the fleet less the zones that hold the most of it.

        A node with no zone label may be in any zone, so it is lost too. Where replicas must lie within one domain, a
        small zone may hold more of them than a large one, so every zone is tried.
        """
        zones = sorted({shape.zone for shape in +fleet} - {""})
        if self.topology_keys and comb(len(zones), self.failures) <= _MOST_ZONE_LOSSES:
            for gone in combinations(zones, self.failures):
                yield Counter({shape: nodes for shape, nodes in fleet.items() if shape.zone not in ("", *gone)})
        for pod in range(len(self.filters.pods)):
            slots: Counter[str] = Counter()
            gpus: Counter[str] = Counter()
            for shape, nodes in fleet.items():
                slots[shape.zone] += self._slots(shape, pod) * nodes
                gpus[shape.zone] += shape.gpus * nodes
            ranked = sorted((slots[zone], gpus[zone], zone) for zone in +gpus if zone)
            lost = {"", *(zone for _, _, zone in ranked[-self.failures :])}
            yield Counter({shape: nodes for shape, nodes in fleet.items() if shape.zone not in lost})


_shape = lru_cache(maxsize=4096)(Shape)


def _spread(nodes: int, gpus: int, zones: int) -> Iterable[tuple[Shape, int]]:
    for zone in range(zones):
        yield Shape(gpus, str(zone), "one"), nodes // zones + (zone < nodes % zones)


def nodes_needed(spec: ReservationSpec, gpus_per_node: int, zones: int = 3) -> int:
    """How many nodes the reservation takes from a large fleet of one node size, in one fabric, spread over zones."""
    demand = Demand.of(spec)
    if demand.widest_pod > gpus_per_node:
        raise BulkheadError(
            f"a pod of {demand.widest_pod} GPUs does not fit a node of {gpus_per_node}; "
            "split the replica with podsPerReplica, or use larger nodes"
        )
    if demand.unit is Unit.ZONE and zones <= demand.failures:
        raise BulkheadError(f"losing {demand.failures} of {zones} zones leaves none; use more zones")

    def enough(nodes: int) -> bool:
        return not demand.missing_after_failure(Counter(dict(_spread(nodes, gpus_per_node, zones))))

    pods = sum(replica.pods * (number + demand.failures) for replica, number in demand.replicas.items())
    return bisect_left(range(pods * zones + demand.failures + 1), True, key=enough)
