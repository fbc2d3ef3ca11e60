"""Could the declared failure be absorbed now? Each failure is played through the scheduling model on the real pods."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

from bulkhead.api.reservation import Unit
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.serving_pods import ServingPods
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records.pods import PodKind
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.filters import Filter, Filters, NodeClass
from bulkhead.scheduling.model import PodSet
from bulkhead.scheduling.simulate import at_risk, simulate

_MOST_COMBINATIONS = 300
"""With more ways for several nodes or zones to fail together, only the worst for each kind of pod are tried."""


class _Running(NamedTuple):
    """A running serving pod."""

    pod: int
    """Its replacement, as an index of the filters' pods."""
    replica_size: int
    restart: int
    """The pod that stands for its whole replica in a new place, as such an index."""
    topology_key: str
    """The node label whose value its replica's pods share."""
    exclusive: bool


class Host(NamedTuple):
    """A node, as far as its failure is concerned."""

    node_class: NodeClass
    zone: str
    pods: tuple[_Running, ...]


class _Failure(NamedTuple):
    """One way in which the declared failure can strike."""

    nodes: Mapping[NodeClass, int]
    """The nodes afterwards."""
    recoveries: Sequence[Sequence[PodSet]]
    """The ways to recover, of which one is enough."""


class Risk(NamedTuple):
    """A replacement that the scheduler might not place."""

    pod_set: PodSet
    nodes: Mapping[NodeClass, int]
    """The nodes after the failure."""
    unplaced_gpus: int
    """Zero if there is room, but only for some orders of scheduling."""


class FailoverModel:
    """A reservation's nodes and pods. Each question may close some nodes, as lending them would, or add others."""

    def __init__(
        self,
        cluster: ClusterState,
        pool: Reservation,
        serving: ServingPods,
        nodes: Mapping[ManagedNode, int],
        occupancy: Occupancy = Occupancy.NOW,
        *,
        candidates: Collection[ManagedNode] = (),
        finishing: Mapping[ManagedNode, int] | None = None,
        running_only: bool = False,
    ) -> None:
        """`nodes` has the usable GPUs of each node. `candidates` may be added to a question, as `host` gives them.

        A question that names a node of `finishing` takes that many GPUs from it, and does not close it. With
        `running_only`, a workload that has no pod needs no spare, and a pod on a dead node no room.
        """
        self._finishing, self._absent = finishing or {}, {} if running_only else serving.absent
        self.demand, self._serving, self._nodes = pool.demand, serving, nodes
        spans = any(serving.replica_size(kind) > 1 for kind in serving.replacements)
        self._fabric_label = (spans and pool.node_spec.fabric_label) or ""
        self._view = view = NodeView(cluster, pool, occupancy)
        self._occupancy = occupancy
        self._waiting = Counter(map(view.waiting, cluster.waiting.get(pool, ())))
        self._filters = Filters(
            (*serving.replacements.values(), *serving.restarts.values(), *serving.absent.values(), *self._waiting),
            view.surroundings(
                without=[node for node in (*nodes, *candidates) if node in nodes or node.current_pool is pool]
            ),
            packed_resource=self.demand.resource,
            topology_keys=[self._fabric_label, *self.demand.topology_keys],
        )
        self._running: dict[int, tuple[_Running, ...]] = {}
        self._cluster = cluster
        self._alike: Counter[Host] = Counter()
        self._displaced: Counter[int] = Counter()
        """The pods on nodes that are dead or leaving. Their replacements compete with those of every failure."""
        for node, gpus, number in view.distinct(nodes, self._filters):
            self._alike[self.host(node, gpus)] += number
            if not gpus and not running_only and (node.obj.leaving or not node.obj.ready):
                for running in self._serving_among(serving.gpus.kinds_on(node)):
                    self._displaced[running.pod] += number

    def host(self, node: ManagedNode, gpus: int) -> Host:
        kinds, zone_label = self._serving.gpus.kinds_on(node), self.demand.zone_label
        if (pods := self._running.get(id(kinds))) is None:
            pods = self._running[id(kinds)] = tuple(sorted(self._serving_among(kinds)))
        zone = node.obj.labels.get(zone_label, "") if zone_label else ""
        held = dict(node.obj.unreleased).get(self.demand.resource, 0) if self._occupancy is Occupancy.NOW else 0
        return Host(self._filters.classify(self._view.node_info(node, max(0, gpus - held))), zone, pods if gpus else ())

    @cached_property
    def serving_gpus(self) -> int:
        rules = self._filters.rules
        placed = sum(
            rules[running.pod].requests[0] * alike for host, alike in self._alike.items() for running in host.pods
        )
        return placed + sum(rules[pod].requests[0] * number for pod, number in self._displaced.items())

    @property
    def waiting_gpus(self) -> int:
        return sum(pod.request(self.demand.resource) * number for pod, number in self._waiting.items())

    @property
    def other_gpus(self) -> Fraction:
        """What the running and waiting serving pods ask for of other GPU resources, in the reservation's own."""
        pods, unit = Counter(self._waiting), self.demand.resource
        for host, alike in self._alike.items():
            for running in host.pods:
                pods[self._filters.pods[running.pod]] += alike
        asked = ((name, amount * number) for pod, number in pods.items() for name, amount in pod.requests)
        return sum((amount * worth(name, unit) for name, amount in asked if name != unit), Fraction())

    @property
    def unjudged(self) -> list[str]:
        """The serving pods' hard constraints that the model cannot evaluate."""
        return sorted(
            {constraint for pod in self._serving.replacements.values() for constraint in pod.constraints.unjudged}
        )

    def unplaced_waiting(
        self, without: Collection[str] = (), extra: Mapping[Host, int] | None = None, *, with_displaced: bool = False
    ) -> int:
        """The GPUs of the waiting serving pods that would find no room, and if asked of those on dead nodes."""
        pod_sets = [PodSet(pod, number) for pod, number in self._waiting.items()]
        if with_displaced:
            pod_sets += (PodSet(self._filters.pods[pod], number) for pod, number in self._displaced.items())
        if not pod_sets:
            return 0
        return self._gpus(pod_sets, simulate(self._filters, _classes(self._with(without, extra)), pod_sets))

    def risks(
        self, without: Collection[str] = (), extra: Mapping[Host, int] | None = None, *, any_order: bool = True
    ) -> Iterator[Risk]:
        """A risk for each failure that might not be absorbed. Without `any_order`, a good packing is enough.

        At rest the pods of dead nodes have been replaced, so they need room but are not in the way of later ones.
        """
        displaced = [PodSet(self._filters.pods[pod], number) for pod, number in self._displaced.items()]
        replaced, rivals = (displaced, []) if self._occupancy is Occupancy.AT_REST else ([], displaced)
        for nodes, recoveries in self._failures(self._with(without, extra)) if self.demand.failures else ():
            found = []
            for pod_sets in recoveries:
                risk = self._risk(nodes, [*pod_sets, *replaced], any_order=False) if replaced else None
                if (risk := risk or self._risk(nodes, [*pod_sets, *rivals], any_order=any_order)) is None:
                    break
                found.append(risk)
            else:
                yield found[0]

    def absorbs(
        self, without: Collection[str] = (), extra: Mapping[Host, int] | None = None, *, any_order: bool = True
    ) -> bool:
        return next(self.risks(without, extra, any_order=any_order), None) is None

    def exposure(self, without: Collection[str] = ()) -> int:
        """How far the nodes are from absorbing every failure, for comparing two sets of them."""
        return sum(1 + risk.unplaced_gpus for risk in self.risks(without))

    def workload_of(self, risk: Risk) -> str:
        position = self._filters.index[risk.pod_set.pod]
        for kind, pod in (*self._serving.replacements.items(), *self._serving.restarts.items()):
            if self._filters.index[pod] == position:
                return f"{pod.namespace}/{kind.workload}" if kind.workload else f"a pod in {pod.namespace}"
        return next(
            workload.name for workload, pod in self._serving.absent.items() if self._filters.index[pod] == position
        )

    def obstacles(self, risk: Risk, without: Collection[str] = ()) -> Mapping[str, list[str]]:
        """The nodes that have the GPUs for a replacement and would still not take it, by the reason."""
        filters, pod_set, found = self._filters, risk.pod_set, defaultdict(list)
        pod, reasons = filters.index[pod_set.pod], dict[NodeClass, str | None]()
        for node, gpus in self._nodes.items():
            node_class = self.host(node, gpus).node_class
            used = sum(other.gpus(self.demand.resource) for other in node.pods)
            if node.name in without or gpus - used < filters.rules[pod].requests[0]:
                continue
            if filters.slots(node_class, pod) and not risk.nodes.get(node_class):
                continue  # the node that failed
            if not filters.slots(node_class, pod) or node_class not in reasons:
                misfit = filters.misfit(self._view.node_info(node, gpus), pod, risk.nodes)
                reasons[node_class] = misfit.message if misfit and misfit.filter is not Filter.UNSCHEDULABLE else None
            if pod_set.domain is not None and filters.domain(node_class, pod_set.topology_key) != pod_set.domain:
                found[f"the rest of its replica is in another {pod_set.topology_key}"].append(node.name)
            elif reason := reasons[node_class]:
                found[reason].append(node.name)
        return found

    def _serving_among(self, kinds: Iterable[PodKind]) -> Iterator[_Running]:
        for kind in kinds:
            if not kind.info.terminating and (pod := self._serving.replacements.get(kind)):
                index, size = self._filters.index, self._serving.replica_size(kind)
                exclusive = self._serving.exclusive_topology(kind)
                key = exclusive or (self._fabric_label if size > 1 else "")
                yield _Running(index[pod], size, index[self._serving.restarts[kind]], key, bool(exclusive))

    def _restart(self, running: _Running, replicas: int) -> PodSet:
        """So many whole replicas like a running pod's."""
        pod, size = self._filters.pods[running.restart], running.replica_size
        if running.topology_key:
            peers = pod.namespace if running.exclusive else ""
            return PodSet(pod, replicas, size, running.topology_key, None, running.exclusive, peers)
        return PodSet(pod, replicas * size)

    def _with(self, without: Collection[str], extra: Mapping[Host, int] | None) -> Counter[Host]:
        named = (self._cluster.nodes.get(name) for name in without)
        closing: Counter[Host] = Counter()
        occupied = {node: self._nodes[node] for node in named if node and node in self._nodes}
        narrowed: Counter[Host] = Counter()
        for node, gpus, number in self._view.distinct(occupied, self._filters):
            host, left = self.host(node, gpus), gpus - self._finishing.get(node, gpus)
            closing[host] += number
            narrowed[self.host(node, left) if left > 0 else host._replace(node_class=host.node_class.closed())] += (
                number
            )
        hosts = self._alike - closing + narrowed
        hosts.update(extra or {})
        return hosts

    def _risk(self, nodes: Mapping[NodeClass, int], pod_sets: Sequence[PodSet], *, any_order: bool) -> Risk | None:
        if any_order:
            if (pod_set := at_risk(self._filters, nodes, pod_sets)) is None:
                return None
            return Risk(pod_set, nodes, self._gpus(pod_sets, simulate(self._filters, nodes, pod_sets)))
        unplaced = simulate(self._filters, nodes, pod_sets)
        starved = (pod_set for pod_set, pods in zip(pod_sets, unplaced, strict=True) if pods)
        return next((Risk(pod_set, nodes, self._gpus(pod_sets, unplaced)) for pod_set in starved), None)

    def _gpus(self, pod_sets: Sequence[PodSet], pods: Sequence[int]) -> int:
        """A pod of another GPU resource counts as one."""
        return sum(
            (pod_set.pod.request(self.demand.resource) or 1) * n for pod_set, n in zip(pod_sets, pods, strict=True)
        )

    # The failures.

    def _failures(self, hosts: Counter[Host]) -> Iterator[_Failure]:
        demand, filters = self.demand, self._filters
        nodes = _classes(hosts)
        if not any(rules.beyond_node for rules in filters.rules):  # then a full node cannot matter
            other_gpus = not all(rules.requests[0] for rules in filters.rules)
            nodes = {node: alike for node, alike in nodes.items() if node.free[0] or other_gpus}
        if demand.unit is Unit.REPLICA:
            yield from self._replica_failures(hosts, nodes)
        else:
            for lost in self._losses(hosts):
                yield self._after_losing(lost, nodes)
        # A workload that is scaled to zero has nothing to lose yet, and must still find its spare when it starts.
        for workload, pod in self._absent.items():
            if demand.unit is Unit.REPLICA and workload.replica in demand.hardest_replicas:
                yield _Failure(nodes, [[workload._replace(pod=pod).pod_set(demand.failures)]])
            elif demand.unit is not Unit.REPLICA and workload.replica.gpus_per_pod == demand.widest_pod:
                yield _Failure(nodes, [[PodSet(pod, demand.failures)]])

    def _replica_failures(self, hosts: Counter[Host], nodes: Mapping[NodeClass, int]) -> Iterator[_Failure]:
        """A replica is replaced while it is still terminating, and so still holds its node."""
        filters, demand, seen = self._filters, self.demand, set()
        holders: dict[_Running, Counter[Host]] = defaultdict(Counter)
        for host, alike in hosts.items():
            for running in host.pods:
                holders[running][host] += alike
        for running, where in holders.items():
            size, pod_set = running.replica_size, self._restart(running, demand.failures)
            # Which pods make up a replica is known only if there is just one. Otherwise one pod stands for it.
            for lost in [where] if where.total() == size else (Counter([host]) for host in where):
                after = Counter(nodes)
                for host, pods in lost.items():
                    if (terminating := filters.with_terminating(host.node_class, running.pod)) != host.node_class:
                        after.update({host.node_class: -min(pods, hosts[host]), terminating: min(pods, hosts[host])})
                if (key := (pod_set, frozenset(after.items()))) not in seen:
                    seen.add(key)
                    yield _Failure(after, [[pod_set]])

    def _losses(self, hosts: Counter[Host]) -> Iterator[Counter[Host]]:
        """The sets of nodes that can fail together."""
        domains: list[tuple[Counter[Host], int]]
        if self.demand.unit is Unit.NODE:
            domains = [(Counter([host]), alike) for host, alike in hosts.items()]
        else:
            zones: dict[str, Counter[Host]] = defaultdict(Counter)
            for host, alike in hosts.items():
                zones[host.zone][host] = alike
            domains = [(zone, 1) for zone in zones.values()]
        failures = min(self.demand.failures, sum(alike for _, alike in domains))
        choices: Iterable[Sequence[int]]
        if failures == 1 or comb(len(domains) + failures, failures) <= _MOST_COMBINATIONS:
            choices = combinations_with_replacement(range(len(domains)), failures)
        else:
            choices = {self._worst_for(pod, domains, failures) for pod in range(len(self._filters.pods))}
        for choice in choices:
            if all(times <= domains[position][1] for position, times in Counter(choice).items()):
                lost = sum((domains[position][0] for position in choice), Counter[Host]())
                if any(host.pods for host in lost):
                    yield lost

    def _worst_for(self, pod: int, domains: Sequence[tuple[Counter[Host], int]], failures: int) -> tuple[int, ...]:
        """The domains that hold, or have room for, the most of one kind of pod."""
        rules = self._filters.rules

        def weight(host: Host) -> float:
            running = sum(rules[serving.pod].requests[0] for serving in host.pods) / max(1, rules[pod].requests[0])
            return (
                running
                + self._filters.slots(host.node_class, pod)
                + any(serving.pod == pod for serving in host.pods) / 2
            )

        weights = [sum(weight(host) * alike for host, alike in hosts.items()) for hosts, _ in domains]
        ranked = sorted(range(len(domains)), key=lambda position: -weights[position])
        return tuple(position for position in ranked for _ in range(min(domains[position][1], failures)))[:failures]

    def _after_losing(self, lost: Counter[Host], nodes: Mapping[NodeClass, int]) -> _Failure:
        filters = self._filters
        after, single, spanning = dict(nodes), Counter[int](), Counter[tuple[_Running, str | None]]()
        for host, alike in lost.items():
            if host.node_class in after:
                dead = filters.unreachable(host.node_class)
                after[host.node_class] -= alike
                after[dead] = after.get(dead, 0) + alike
            for running in host.pods:
                if running.topology_key:
                    spanning[running, filters.domain(host.node_class, running.topology_key)] += alike
                else:
                    single[running.pod] += alike
        singles = [PodSet(filters.pods[pod], number) for pod, number in single.items()]
        if not spanning:
            return _Failure(after, [singles])
        # A lost pod rejoins its replica in the same fabric, or else its whole replica starts again in another.
        rejoin, restart = [], {}
        for (running, fabric), number in spanning.items():
            rejoin.append(PodSet(filters.pods[running.pod], number, 1, running.topology_key if fabric else "", fabric))
            # All that an exclusive domain loses belongs to one replica.
            whose, replicas = (running.restart, 1) if running.exclusive else (running.pod, number)
            restart[whose, running.replica_size, fabric] = self._restart(running, replicas)
        return _Failure(after, [singles + rejoin, [*singles, *restart.values()]])


def _classes(hosts: Mapping[Host, int]) -> dict[NodeClass, int]:
    nodes: dict[NodeClass, int] = defaultdict(int)
    for host, alike in hosts.items():
        nodes[host.node_class] += alike
    return dict(nodes)
