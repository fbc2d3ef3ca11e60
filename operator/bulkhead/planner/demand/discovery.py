"""Finds the GPU workloads of the serving namespaces: what each wants now, and could want at its peak.

A peak is the autoscaler's ceiling or else the replicas, plus the surge of a rollout. Where no known controller makes
some pods, those pods stand in for one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.controllers import Controller
from bulkhead.planner.records.pods import UNBOUND, PodKind
from bulkhead.planner.records.snapshot import Node, Snapshot
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import NODE_NAME, NodeSelector, matches_all

BARE_PODS = "Pods"
"""The source of the pods that have no controller."""


class PodCounts(NamedTuple):
    """A workload's pods, without those that are being deleted."""

    bound: int = 0
    unbound: int = 0


class _Request(NamedTuple):
    """What one pod asks for, in the terms of `Workload`."""

    amount: int
    resource: str | None
    outside: bool


@dataclass(frozen=True, slots=True)
class Workload:
    """One GPU workload of a reservation. All counts are of replicas, but for `pods`."""

    namespace: str
    name: str
    source: str
    gpus_per_pod: int
    pods_per_replica: int
    wanted: int
    ceiling: int
    surge: int
    pods: PodCounts
    autoscaler: str | None = None
    controller: Controller | None = None
    """None where pods stand in."""
    resource: str | None = None
    """Set if it is no demand on the reservation: it asks for another GPU resource, or for other nodes."""
    outside: bool = False
    """No reservation of its namespace could hold a node for it."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.source

    @property
    def peak(self) -> int:
        return self.ceiling + self.surge

    @property
    def gpus_per_replica(self) -> int:
        return self.gpus_per_pod * self.pods_per_replica

    @property
    def missing_pods(self) -> int:
        """The pods that its controller wants and has not created."""
        return max(0, self.wanted * self.pods_per_replica - sum(self.pods))

    def __str__(self) -> str:
        kind, _, name = self.source.partition("/")
        return f"{kind} {self.namespace}/{name}" if name else f"the set of bare pods in {self.namespace}"


class Discovery:
    """Sorts the workloads among the reservations, when it is first asked."""

    def __init__(
        self,
        snapshot: Snapshot,
        namespaces: Mapping[str, Sequence[InferenceReservation]],
        other_resources: Mapping[str, frozenset[str]],
    ) -> None:
        """`namespaces` has the reservations of each serving namespace, in the order in which they are filled."""
        self._snapshot, self._reservations = snapshot, namespaces
        self._other_resources = other_resources
        self._suits: dict[tuple[str, tuple[NodeSelector, ...]], bool] = {}
        self._holds: dict[tuple[str, int], bool] = {}

    def workloads(self, reservation: InferenceReservation) -> list[Workload]:
        counts: dict[tuple[str, str], dict[_Request, PodCounts]] = defaultdict(dict)
        for (kind, bound), number in self._pods.items():
            if _is_demand(kind) and (asked := self.request_of(kind.info, reservation)):
                sizes = counts[kind.info.namespace, kind.controller or BARE_PODS]
                before = sizes.get(asked, PodCounts())
                sizes[asked] = PodCounts(before.bound + number * bound, before.unbound + number * (not bound))
        found = []
        for controller in self._controllers:
            if asked := self.request_of(controller.pod.info, reservation):
                pods = PodCounts(*map(sum, zip(*counts.pop(controller.key, {}).values(), strict=True)))
                found.append(self._from_controller(controller, asked, pods))
        for (namespace, source), sizes in counts.items():
            name = source.rpartition("/")[2].lower()
            for (size, resource, outside), pods in sizes.items():
                number = sum(pods)
                found.append(
                    Workload(namespace, name, source, size, 1, number, number, 0, pods, None, None, resource, outside)
                )
        return sorted(found, key=lambda w: (w.namespace, w.name, w.source, w.gpus_per_pod, w.resource or ""))

    def request_of(self, pod: PodInfo, reservation: InferenceReservation) -> _Request | None:
        """What a pod asks for, if this reservation reports on it. A namespace's first reports on the pods of none."""
        if not (pools := self._reservations.get(pod.namespace)):
            return None
        own, holder = reservation.spec.nodes.resource, self.reservation_of(pod)
        if (holder or pools[0]) is not reservation:
            return None
        if holder and pod.request(own):
            return _Request(pod.request(own), None, False)
        gpus = (each for each in pod.requests if each[1] and (each[0] == own or each[0].startswith(KNOWN_GPUS)))
        return next((_Request(amount, name, holder is None) for name, amount in gpus), None)

    def reservation_of(self, pod: PodInfo) -> InferenceReservation | None:
        """The reservation that a serving pod is for. None if it asks for other GPUs than any of them can hold."""
        mine = self._reservations.get(pod.namespace, ())
        pools = [each for each in mine if pod.request(each.spec.nodes.resource)] or [
            each for each in mine if any(map(pod.request, self._other_resources[each.name]))
        ]
        affinity = pod.constraints.node_affinity
        if named := [each for each in pools if _selects(affinity, each.name)]:
            return named[0]
        return next((each for each in pools if self._could_use(each, affinity)), None)

    def could_hold(self, reservation: InferenceReservation, gpus: int) -> bool:
        """Whether some node that suits the reservation has this many GPUs, or had. With no such node, one may come."""
        if (known := self._holds.get((reservation.name, gpus))) is None:
            resource, nodes = reservation.spec.nodes.resource, self._snapshot.nodes
            states = (nodes[name].managed.state for name in reservation.status.nodes if name in nodes)
            known = self._holds[reservation.name, gpus] = (
                any(state and state.gpus >= gpus for state in states)
                or any(node.size(resource) >= gpus for node in self._matching(reservation))
                or not any(self._matching(reservation))
            )
        return known

    def _matching(self, reservation: InferenceReservation) -> Iterator[Node]:
        spec = reservation.spec.nodes
        return (
            node for node in self._snapshot.nodes.values() if node.size(spec.resource) and spec.matches(node.labels)
        )

    def _could_use(self, reservation: InferenceReservation, affinity: tuple[NodeSelector, ...]) -> bool:
        """A pod that no node at all would suit stays with the reservation, which then reports it."""
        if not affinity:
            return True
        if (known := self._suits.get((reservation.name, affinity))) is None:
            ours = {names.POOL: reservation.name, names.CLASS: names.INFERENCE}

            def suits(nodes: Iterable[Node], labels: Mapping[str, str]) -> bool:
                return any(matches_all(affinity, {**each.labels, **labels, NODE_NAME: each.name}) for each in nodes)

            known = suits(self._matching(reservation), ours) or not suits(self._snapshot.nodes.values(), {})
            self._suits[reservation.name, affinity] = known
        return known

    def _from_controller(self, controller: Controller, asked: _Request, pods: PodCounts) -> Workload:
        if controller.counted_pods > sum(pods) and controller.counted_pods > self._not_ended[controller.key]:
            controller = replace(controller, awaits_removal=True)
        autoscaler = self._autoscalers.get(controller.key)
        ceiling = max(controller.replicas, controller.ceiling or 0, autoscaler[0] if autoscaler else 0)
        return Workload(
            namespace=controller.pod.namespace,
            name=controller.name,
            source=controller.source,
            gpus_per_pod=asked.amount,
            pods_per_replica=controller.pods_per_replica,
            wanted=controller.replicas,
            ceiling=ceiling,
            surge=controller.surge.of(ceiling),
            pods=pods,
            autoscaler=autoscaler[1] if autoscaler else None,
            controller=controller,
            resource=asked.resource,
            outside=asked.outside,
        )

    @cached_property
    def _controllers(self) -> list[Controller]:
        serving = (each for each in self._snapshot.controllers if each.pod.namespace in self._reservations)
        yielding = self._snapshot.yielding_classes
        return [
            each for each in serving if not (each.pod.yields or each.pod.priority_class in yielding or each.pod.loan)
        ]

    @cached_property
    def _autoscalers(self) -> Mapping[tuple[str, str], tuple[int, str]]:
        """The highest ceiling of each target, and the autoscaler that sets it."""
        ranked = sorted((each.max_replicas, each.name, each.target) for each in self._snapshot.autoscalers)
        return {target: (ceiling, name) for ceiling, name, target in ranked}

    @cached_property
    def _pods(self) -> Mapping[tuple[PodKind, bool], int]:
        """How many pods of each kind the serving namespaces have, with a node and without."""
        lists = self._snapshot.pods
        mixes = {id(pods.kinds): pods.kinds for pods in lists.values()}
        nodes = Counter([id(pods.kinds) for node, pods in lists.items() if node != UNBOUND])
        counts: Counter[tuple[PodKind, bool]] = Counter()
        for mix, number in nodes.items():
            for kind in self._serving(mixes[mix]):
                counts[kind, True] += number
        counts.update((kind, False) for kind in self._serving(lists[UNBOUND].kinds if UNBOUND in lists else ()))
        return counts

    @cached_property
    def _not_ended(self) -> Counter[tuple[str, str | None]]:
        """By namespace and controller, the pods that have not ended."""
        counts: Counter[tuple[str, str | None]] = Counter()
        for (kind, _), number in self._pods.items():
            counts[kind.info.namespace, kind.controller] += number
        return counts

    def _serving(self, kinds: Sequence[PodKind]) -> Iterator[PodKind]:
        return (kind for kind in kinds if kind.info.namespace in self._reservations)


def _is_demand(kind: PodKind) -> bool:
    """A drill's replicas stand in for the workloads' peak. As demand, they would make the reservation grow."""
    is_drills = not kind.controller and any(key == names.DRILL for key, _ in kind.info.labels)
    return not (kind.yields or kind.borrows or kind.info.terminating or is_drills)


def _selects(affinity: tuple[NodeSelector, ...], pool: str) -> bool:
    """Whether a node selector, or a required affinity with one term, asks for just this pool."""
    terms = (terms[0] for terms in affinity if len(terms) == 1)
    return any(each == (names.POOL, "In", (pool,)) for term in terms for each in term)
