"""Finds the GPU workloads of the serving namespaces: what each wants now, and could want at its peak.

A peak is the autoscaler's ceiling or else the replicas, plus the surge of a rollout. Where no known controller makes
some pods, those pods stand in for one. Where one ceiling covers several workloads, such as the two halves of a rollout,
one workload holds the room for all and the others have a peak of zero.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.demand.scaling import Scaled, Scaling
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.controllers import Autoscaler, Controller
from bulkhead.planner.records.pods import UNBOUND, PodKind
from bulkhead.planner.records.snapshot import Node, Snapshot
from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import NODE_NAME, NodeSelector, matches_all

BARE_PODS = "Pods"
"""The source of the pods that have no controller."""
_SET_A_CEILING = "Set its maximum. KEDA's maxReplicaCount of 100 is its default, and counts as none."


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
    hosted: int = 0
    """How many of its replicas the pods of the workloads that share its ceiling take up now."""
    doubt: str = ""
    """Why its autoscaler could ask for more than its ceiling here."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.source

    @property
    def peak(self) -> int:
        return self.ceiling + self.surge

    @property
    def needed(self) -> int:
        """The part of its peak that pods ask for now."""
        return min(self.peak, self.wanted + self.hosted)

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
        self.scaling = Scaling(snapshot, namespaces)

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
                number = 0 if self.scaling.is_orphan((namespace, source)) else sum(pods)
                found.append(
                    Workload(namespace, name, source, size, 1, number, number, 0, pods, None, None, resource, outside)
                )
        return sorted(
            self._scaled(found), key=lambda w: (w.namespace, w.name, w.source, w.gpus_per_pod, w.resource or "")
        )

    def request_of(self, pod: PodInfo, reservation: InferenceReservation) -> _Request | None:
        """What a pod asks for, if this reservation reports on it. A namespace's first reports on the pods of none."""
        if not (pools := self._reservations.get(pod.namespace)):
            return None
        own, holder = reservation.spec.nodes.resource, self.reservation_of(pod)
        if (holder or pools[0]) is not reservation:
            return None
        if holder and pod.request(own):
            return _Request(pod.request(own), None, False)
        gpus = (
            request
            for request in pod.requests
            if request[1] and (request[0] == own or request[0].startswith(KNOWN_GPUS))
        )
        return next((_Request(amount, name, holder is None) for name, amount in gpus), None)

    def reservation_of(self, pod: PodInfo) -> InferenceReservation | None:
        """The reservation that a serving pod is for. None if it asks for other GPUs than any of them can hold."""
        mine = self._reservations.get(pod.namespace, ())
        pools = [pool for pool in mine if pod.request(pool.spec.nodes.resource)] or [
            pool for pool in mine if any(map(pod.request, self._other_resources[pool.name]))
        ]
        affinity = pod.constraints.node_affinity
        if named := [pool for pool in pools if _selects(affinity, pool.name)]:
            return named[0]
        return next((pool for pool in pools if self._could_use(pool, affinity)), None)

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
                return any(matches_all(affinity, {**node.labels, **labels, NODE_NAME: node.name}) for node in nodes)

            known = suits(self._matching(reservation), ours) or not suits(self._snapshot.nodes.values(), {})
            self._suits[reservation.name, affinity] = known
        return known

    def _from_controller(self, controller: Controller, asked: _Request, pods: PodCounts) -> Workload:
        if controller.counted_pods > sum(pods) and controller.counted_pods > self._not_ended[controller.key]:
            controller = replace(controller, awaits_removal=True)
        ceiling = max(controller.replicas, controller.ceiling or 0)
        unbounded = f"{controller.source} in {controller.pod.namespace} autoscales with no ceiling. Set maxReplicas."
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
            controller=controller,
            resource=asked.resource,
            outside=asked.outside,
            doubt=unbounded if controller.unbounded else "",
        )

    def _scaled(self, workloads: Iterable[Workload]) -> Iterator[Workload]:
        """The workloads with their autoscalers' ceilings."""
        by_key = defaultdict(list)
        for workload in workloads:
            by_key[workload.key].append(workload)
        for group in self.scaling.groups:
            by_resource = defaultdict(list)
            for source in group.autoscalers:
                for workload in by_key.pop((group.namespace, source), ()):
                    by_resource[workload.resource, workload.outside].append(workload)
            for members in by_resource.values():
                for workload in self._share_ceiling(group, members):
                    by_key[workload.key].append(workload)
        return chain.from_iterable(by_key.values())

    def _share_ceiling(self, group: Scaled, members: Sequence[Workload]) -> list[Workload]:
        """Workloads that make up one replica together are each multiplied. Revisions get the ceiling once."""
        replicas, autoscaler = group.replicas, group.autoscalers[members[0].source]
        several = bool(replicas and sum(member.ceiling for member in members) >= 2 * replicas)
        if autoscaler and replicas and several and group.exact:
            parts = defaultdict(list)
            for member in sorted(members, key=lambda member: member.source):
                parts[member.gpus_per_pod, member.pods_per_replica].append(member)
            found = []
            for first, *alike in parts.values():
                total = first.ceiling + sum(member.ceiling for member in alike)
                host = _raised(replace(first, ceiling=total), autoscaler, max(1, total // replicas))
                found += _hosting(host, alike, group.name if len(parts) == 1 else "")
            return found
        host, *others = sorted(
            (_raised(member, group.autoscalers[member.source]) for member in members),
            key=lambda member: (member.peak * member.gpus_per_replica, self.scaling.created(member.key), member.source),
            reverse=True,
        )
        if autoscaler and not group.exact and (several or not replicas):
            fix = self.scaling.rights_to_grant(autoscaler) or "Declare its peak in spec.workloads."
            host = replace(host, doubt=f"{autoscaler}, and how many pods one of its replicas has is not known. {fix}")
        return _hosting(host, others, group.name)

    @cached_property
    def _controllers(self) -> list[Controller]:
        serving = (
            controller for controller in self._snapshot.controllers if controller.pod.namespace in self._reservations
        )
        yielding = self._snapshot.yielding_classes
        return [
            controller
            for controller in serving
            if not (controller.pod.yields or controller.pod.priority_class in yielding or controller.pod.loan)
        ]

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


def _raised(workload: Workload, autoscaler: Autoscaler | None, per_replica: int = 1) -> Workload:
    """The workload at an autoscaler's ceiling, where it has `per_replica` replicas for each of the target's."""
    if autoscaler is None:
        return workload
    if autoscaler.retired:
        return replace(workload, ceiling=workload.wanted, surge=0)
    ceiling = max(workload.ceiling, per_replica * (autoscaler.max_replicas or autoscaler.min_replicas))
    fix = "Set max-scale, or KServe's maxReplicas." if autoscaler.service else _SET_A_CEILING
    return replace(
        workload,
        ceiling=ceiling,
        surge=workload.controller.surge.of(ceiling) if workload.controller else 0,
        autoscaler=autoscaler.name,
        doubt=workload.doubt if autoscaler.max_replicas else f"{autoscaler} with no ceiling. {fix}",
    )


def _hosting(host: Workload, others: Sequence[Workload], name: str) -> list[Workload]:
    """Put the others' pods into the host's room, which grows only if they ask for more. Larger pods keep their own."""
    if not others and not name:
        return [host]
    guests, hosted = [], host.hosted
    for other in others:
        autoscaler = host.autoscaler if other.wanted else None
        side_by_side = host.gpus_per_pod // other.gpus_per_pod * (host.pods_per_replica >= other.pods_per_replica)
        hosted += -(-other.needed // side_by_side) if side_by_side else 0
        guests.append(replace(other, ceiling=0 if side_by_side else other.needed, surge=0, autoscaler=autoscaler))
    ceiling = max(host.ceiling, host.wanted + hosted - host.surge)
    return [replace(host, name=name or host.name, ceiling=ceiling, hosted=hosted), *guests]


def _is_demand(kind: PodKind) -> bool:
    """A drill's replicas stand in for the workloads' peak. As demand, they would make the reservation grow."""
    is_drills = not kind.controller and any(key == names.DRILL for key, _ in kind.info.labels)
    return not (kind.yields or kind.borrows or kind.info.terminating or is_drills)


def _selects(affinity: tuple[NodeSelector, ...], pool: str) -> bool:
    """Whether a node selector, or a required affinity with one term, asks for just this pool."""
    terms = (terms[0] for terms in affinity if len(terms) == 1)
    return any(requirement == (names.POOL, "In", (pool,)) for term in terms for requirement in term)
