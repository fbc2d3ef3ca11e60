"""Finds the GPU workloads of the serving namespaces: what each wants now, and could want at its peak.

A peak is the autoscaler's ceiling or else the replicas, plus the room for a rollout. Where no known controller makes
some pods, those pods stand in for one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.api.conditions import Reason, some
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.demand import ceilings
from bulkhead.planner.demand.scaling import Scaling
from bulkhead.planner.demand.workload import PodCounts, Unrunnable, Workload
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.controllers import TEMPLATE_HASH, Controller
from bulkhead.planner.records.pods import UNBOUND, Pod, PodKind
from bulkhead.planner.records.roles import PodRole, Roles
from bulkhead.planner.records.snapshot import Node, Snapshot
from bulkhead.scheduling import volumes
from bulkhead.scheduling.model import Amounts, PodInfo
from bulkhead.scheduling.selectors import NODE_NAME, NodeSelector, matches_all, sole_values

BARE_PODS = "Pods"
"""The source of the pods that have no controller."""


class _Request(NamedTuple):
    """What one pod asks for, in the terms of `Workload`."""

    amount: int
    resource: str | None
    outside: bool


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
        self._misfits: dict[tuple[str, tuple[NodeSelector, ...], Amounts], Unrunnable | None] = {}
        resources = frozenset(pool.spec.nodes.resource for pools in namespaces.values() for pool in pools)
        self._roles = Roles(frozenset(namespaces), exempt=snapshot.exempt, resources=resources)
        self.scaling = Scaling(snapshot, namespaces)

    def workloads(self, reservation: InferenceReservation) -> list[Workload]:
        counts: dict[tuple[str, str], dict[_Request, PodCounts]] = defaultdict(dict)
        unbound: dict[tuple[tuple[str, str], _Request], Counter[PodInfo]] = defaultdict(Counter)
        for (kind, bound), number in self._pods.items():
            if self._is_demand(kind) and (asked := self.request_of(kind.info, reservation)):
                key = kind.info.namespace, kind.controller or BARE_PODS
                before = counts[key].get(asked, PodCounts())
                counts[key][asked] = PodCounts(before.bound + number * bound, before.unbound + number * (not bound))
                if not bound:
                    unbound[key, asked][kind.info] += number
        found = []
        for controller in self._controllers:
            if asked := self.request_of(controller.pod.info, reservation):
                pods = PodCounts(*map(sum, zip(*counts.pop(controller.key, {}).values(), strict=True)))
                found.append(self._from_controller(reservation, controller, asked, pods))
        for key, sizes in counts.items():
            found += (
                self._from_pods(reservation, key, asked, pods, unbound[key, asked]) for asked, pods in sizes.items()
            )
        return sorted(
            ceilings.scaled(self.scaling, found),
            key=lambda w: (w.namespace, w.name, w.source, w.gpus_per_pod, w.resource or ""),
        )

    def waiting_their_turn(self, workloads: Iterable[Workload]) -> frozenset[str]:
        """The UIDs of the pods without a node that a rollout has made early, and can move without.

        An old pod that is stopping holds a place for one of them. A pod on a node that is down holds none.
        """
        waiting: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in self._snapshot.pods.get(UNBOUND, ()):
            if not pod.deletion_timestamp and self._roles.of(pod) is PodRole.SERVING:
                waiting[pod.namespace, pod.controller].append(pod)
        early: list[Pod] = []
        for workload in workloads if waiting else ():
            rollout = workload.rollout
            keys = [(workload.namespace, source) for source in (rollout.sources if rollout else ())]
            if rollout and (queue := [pod for key in keys for pod in waiting.get(key, ())]):
                placed = [pod for key in keys for pod in self._placed.get(key, ())]
                revisions = {(pod.controller, dict(pod.labels).get(TEMPLATE_HASH)) for pod in (*queue, *placed)}
                staying = len(queue) + sum(not pod.deletion_timestamp for pod in placed)
                if len(revisions) > 1 or staying > rollout.wanted_pods:
                    queue.sort(key=lambda pod: (not pod.nominated, pod.created, pod.name))
                    early += queue[max(0, rollout.needed_pods - len(placed)) :]
        return frozenset(pod.uid for pod in early)

    def request_of(self, pod: PodInfo, reservation: InferenceReservation) -> _Request | None:
        """A pod's GPUs, if it is this reservation's. A pod that suits none counts for its namespace's first."""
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
        if pod.constraints.claims:
            affinity += volumes.resolve(pod, self._snapshot.storage).constraints.volume_affinity
        if named := [pool for pool in pools if _selects(affinity, pool.name)]:
            return named[0]
        return next((pool for pool in pools if self.could_use(pool, affinity)), None)

    def _misfit(
        self, reservation: InferenceReservation, pod: PodInfo, asked: _Request, runs: bool
    ) -> Unrunnable | None:
        """`runs` says that one of the workload's pods has a node, which outweighs a label that is missing just now."""
        if asked.resource:
            return None
        if not self.could_hold(reservation, asked.amount):
            return Unrunnable(Reason.POD_TOO_WIDE, "the GPUs", "Use smaller pods.")
        if runs:
            return None
        key = reservation.name, pod.constraints.node_affinity, tuple(r for r in pod.requests if "/" not in r[0])
        if key not in self._misfits:
            self._misfits[key] = self._lacking(reservation, *key[1:])
        return self._misfits[key]

    def _lacking(
        self, reservation: InferenceReservation, affinity: tuple[NodeSelector, ...], machine: Amounts
    ) -> Unrunnable | None:
        """What keeps a pod off every matching node, even an empty one. With no such node, a fitting one may come.

        Taints are left out: they come and go, and admission adds tolerations that a template does not show.
        """
        misfit = None
        for node in self._matching(reservation):
            labels = {**node.labels, NODE_NAME: node.name, names.CLASS: names.INFERENCE}
            pools = {reservation.name, node.managed.pool or reservation.name}
            if not any(matches_all(affinity, labels | {names.POOL: pool}) for pool in pools):
                misfit = misfit or Unrunnable(Reason.NO_NODE_FITS, "the labels", "Check its nodeSelector and affinity.")
            elif short := [name for name, amount in machine if amount > node.machine.get(name, 0)]:
                misfit = Unrunnable(Reason.NO_NODE_FITS, f"the {some(short)}", "Lower its requests.")
            else:
                return None
        return misfit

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

    def could_use(self, reservation: InferenceReservation, affinity: tuple[NodeSelector, ...]) -> bool:
        """Whether a node that it could hold has these labels. If no GPU node has, it keeps the pod and reports it."""
        if not affinity:
            return True
        if (known := self._suits.get((reservation.name, affinity))) is None:
            ours = {names.POOL: reservation.name, names.CLASS: names.INFERENCE}

            def suits(nodes: Iterable[Node], labels: Mapping[str, str]) -> bool:
                return any(matches_all(affinity, {**node.labels, **labels, NODE_NAME: node.name}) for node in nodes)

            spec, nodes = reservation.spec.nodes, self._snapshot.nodes
            named = [nodes[name] for name in sole_values(affinity) if name in nodes and suits([nodes[name]], ours)]
            with_gpus = named or [node for node in nodes.values() if node.capacity]
            matching = (node for node in with_gpus if node.size(spec.resource) and spec.matches(node.labels))
            known = suits(matching, ours) or not suits((node for node in with_gpus if node.capacity), {})
            self._suits[reservation.name, affinity] = known
        return known

    def _from_controller(
        self, reservation: InferenceReservation, controller: Controller, asked: _Request, pods: PodCounts
    ) -> Workload:
        if controller.counted_pods > sum(pods) and controller.counted_pods > self._not_ended[controller.key]:
            controller = replace(controller, awaits_removal=True)
        ceiling = max(controller.replicas, controller.ceiling or 0)
        unbounded = f"{controller.source} in {controller.pod.namespace} autoscales with no ceiling. Set maxReplicas."
        full = reservation.spec.discovery is not None and reservation.spec.discovery.surge == "Full"
        workload = Workload(
            namespace=controller.pod.namespace,
            name=controller.name,
            source=controller.source,
            gpus_per_pod=asked.amount,
            pods_per_replica=controller.pods_per_replica,
            wanted=controller.replicas,
            ceiling=ceiling,
            surge=controller.strategy.room(ceiling, full=full),
            pods=pods,
            controller=controller,
            resource=asked.resource,
            outside=asked.outside,
            doubt=unbounded if controller.unbounded else "",
            strategy=controller.strategy,
            full_surge=full,
            misfit=self._misfit(reservation, controller.pod.info, asked, runs=bool(pods.bound)),
        )
        rollout = workload.in_turn([controller.source], controller.replicas) if pods.unbound else None
        return replace(workload, rollout=rollout) if rollout else workload

    def _from_pods(
        self,
        reservation: InferenceReservation,
        key: tuple[str, str],
        asked: _Request,
        pods: PodCounts,
        unbound: Mapping[PodInfo, int],
    ) -> Workload:
        """Pods that stand in for their controller. A pod that no node would run, or an orphan, is no demand."""
        misfits = {pod: misfit for pod in unbound if (misfit := self._misfit(reservation, pod, asked, runs=False))}
        running = sum(pods) - sum(map(unbound.__getitem__, misfits))
        number = 0 if self.scaling.is_orphan(key) else running or sum(pods)
        name, misfit = key[1].rpartition("/")[2].lower(), None if running else min(misfits.values())
        workload = Workload(key[0], name, key[1], asked.amount, 1, number, number, 0, pods)
        return replace(workload, resource=asked.resource, outside=asked.outside, misfit=misfit)

    @cached_property
    def _controllers(self) -> list[Controller]:
        """A template has only the name of its priority class, so its role does not show that the class yields."""
        yielding = self._snapshot.yielding_classes
        return [
            controller
            for controller in self._snapshot.controllers
            if self._roles.of(controller.pod) is PodRole.SERVING and controller.pod.priority_class not in yielding
        ]

    @cached_property
    def _placed(self) -> Mapping[tuple[str, str], list[Pod]]:
        """By namespace and controller, the serving pods on nodes that are Ready."""
        placed, pods = defaultdict(list), self._snapshot.pods
        there = (pods.get(name, ()) for name, node in self._snapshot.nodes.items() if node.ready)
        for pod in [pod for listed in there for pod in listed if pod.namespace in self._reservations and pod.requests]:
            placed[pod.namespace, pod.controller].append(pod)
        return placed

    def _is_demand(self, kind: PodKind) -> bool:
        """A drill's replicas stand in for the workloads' peak. As demand, they would make the reservation grow."""
        is_drills = not kind.controller and any(key == names.DRILL for key, _ in kind.info.labels)
        return self._roles.of(kind) is PodRole.SERVING and not (kind.info.terminating or is_drills)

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


def _selects(affinity: tuple[NodeSelector, ...], pool: str) -> bool:
    """Whether a node selector, or a required affinity with one term, asks for just this pool."""
    terms = (terms[0] for terms in affinity if len(terms) == 1)
    return any(requirement == (names.POOL, "In", (pool,)) for term in terms for requirement in term)
