"""kube-scheduler's filters, compiled for the pods of one question.

`Filters.classify` reduces a node to a `NodeClass`: only what those pods could notice of it. Nodes of one class are
counted instead of listed, so the cost of a question depends on how many classes there are, not on how many nodes.

Preemption is part of the reduction. A pod that every pod of the question outranks takes no room on its node.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from bulkhead.scheduling.counters import PodCounter, PortUsers, RepellingPods, SelectedPods, SpreadPods
from bulkhead.scheduling.model import AffinityTerm, NodeInfo, PodInfo, Surroundings
from bulkhead.scheduling.selectors import HOSTNAME, NODE_NAME, Taint, matches, matches_all, tolerated

_MOST_PODS = 1 << 30
_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "", "NoSchedule")


class Filter(StrEnum):
    """The constraint that turns a node down."""

    UNSCHEDULABLE = "Unschedulable"
    VOLUME = "Volume"
    TAINT = "Taint"
    NODE_AFFINITY = "NodeAffinity"
    GPU = "Gpu"
    RESOURCES = "Resources"
    HOST_PORT = "HostPort"
    POD_ANTI_AFFINITY = "PodAntiAffinity"
    POD_AFFINITY = "PodAffinity"
    TOPOLOGY_SPREAD = "TopologySpread"


class Misfit(NamedTuple):
    """Why a pod does not fit a node."""

    filter: Filter
    message: str
    """A clause for people, such as "too little cpu is free"."""
    resource: str = ""


class NodeClass(NamedTuple):
    """What the pods of one `Filters` can notice of a node. Indexes refer to the lists of that `Filters`."""

    free: tuple[int, ...]
    accepts: int
    """Bit i is set if pod i passes the node's taints, labels and volumes."""
    domains: tuple[str | None, ...] = ()
    """The node's value for each topology key."""
    spread: int = 0
    """Bit i is set if the spread counter i takes the node into account."""
    counts: tuple[tuple[int, int], ...] = ()
    """Each counter that is not zero on the node, with its count."""

    def closed(self) -> "NodeClass":
        """The same node, taking no new pod."""
        return self._replace(free=(0,) * len(self.free), accepts=0)

    def count_of(self, counter: int) -> int:
        return next((number for index, number in self.counts if index == counter), 0)


Nodes = Mapping[NodeClass, int]
"""How many nodes there are of each class."""


@dataclass(frozen=True, slots=True)
class _Rules:
    """One pod's requests, and its constraints as indexes of counters."""

    requests: tuple[int, ...]
    adds_to: tuple[int, ...]
    avoids_on_node: tuple[int, ...]
    avoids_in_domain: tuple[int, ...]
    needs: tuple[int, ...]
    spreads: tuple[int, ...]

    @property
    def beyond_node(self) -> tuple[int, ...]:
        return (*self.avoids_in_domain, *self.needs, *self.spreads)


class Filters:
    """Judges nodes for a fixed collection of pods. Methods take a pod as its index in `pods`."""

    def __init__(
        self,
        pods: Iterable[PodInfo],
        surroundings: Surroundings | None = None,
        *,
        packed_resource: str = "",
        topology_keys: Iterable[str] = (),
    ) -> None:
        """`packed_resource` comes first in `NodeClass.free`. `topology_keys` are those that pod sets will name."""
        surroundings, given = surroundings or Surroundings(), dict.fromkeys(pods)
        self._namespaces = surroundings.namespaces
        repelling = {*surroundings.anti_affinity, *(term for pod in given for term in pod.constraints.anti_affinity)}
        keys = _selected_label_keys(given, repelling)
        reduced = {pod: pod._replace(labels=tuple(label for label in pod.labels if label[0] in keys)) for pod in given}
        self.pods: Sequence[PodInfo] = sorted(set(reduced.values()))
        position = {pod: index for index, pod in enumerate(self.pods)}
        self.index: Mapping[PodInfo, int] = position | {pod: position[reduction] for pod, reduction in reduced.items()}
        """The index of each pod that was given. Pods that differ only in labels which nothing selects share one."""

        requested = {name for pod in self.pods for name, _ in pod.requests}
        self.resources = (packed_resource, *sorted(requested - {packed_resource}))
        self._counters: dict[PodCounter, int] = {}
        constraints = [self._register(pod, sorted(repelling)) for pod in self.pods]
        self.counters: Sequence[PodCounter] = list(self._counters)
        self.rules = [
            _Rules(tuple(map(pod.request, self.resources)), self._counting(pod), *own)
            for pod, own in zip(self.pods, constraints, strict=True)
        ]
        self.topology_keys = sorted(
            {*topology_keys, *(counter.topology_key for counter in self.counters)} - {HOSTNAME, ""}
        )
        self._label_keys = sorted({*self.topology_keys, *_node_label_keys(self.pods)})
        self._by_name = NODE_NAME in self._label_keys
        self.tells_nodes_by_name = self._by_name or HOSTNAME in self._label_keys
        self._outranks = min((pod.priority if pod.preempts else -(1 << 32) for pod in self.pods), default=0)
        self._added = {counter for rules in self.rules for counter in rules.adds_to}
        self._needed = {counter for rules in self.rules for counter in (*rules.needs, *rules.spreads)}
        columns = list(zip(*(rules.requests for rules in self.rules), strict=True)) or [(0,)]
        self._smallest, self._largest = tuple(map(min, columns)), tuple(map(max, columns))

        self._classes: dict[tuple[object, ...], tuple[NodeClass, NodeInfo]] = {}
        self._placements: dict[tuple[object, ...], tuple[int, tuple[str | None, ...], int]] = {}
        self.surrounding: Nodes = {}
        if any(rules.beyond_node for rules in self.rules):
            self.surrounding = Counter(self.classify(node).closed() for node in surroundings.nodes())

    # From nodes to classes.

    def classify(self, node: NodeInfo) -> NodeClass:
        values = tuple(map(node.labels.get, self._label_keys))
        placement_key = (values, node.taints, node.schedulable, node.gpu, self._by_name and node.name)
        # Callers share equal pod lists and allocatables, so identity is a cheap key. The entry keeps both alive.
        key = (id(node.pods), id(node.allocatable), placement_key)
        if (known := self._classes.get(key)) is None:
            if (placement := self._placements.get(placement_key)) is None:
                placement = self._placements[placement_key] = self._placement(node)
            accepts, domains, spread = placement
            free, counts = self._occupancy(node)
            known = self._classes[key] = NodeClass(self._useful(free, accepts), accepts, domains, spread, counts), node
        return known[0]

    def _placement(self, node: NodeInfo) -> tuple[int, tuple[str | None, ...], int]:
        labels = {**node.labels, NODE_NAME: node.name}
        accepts = sum(1 << index for index, pod in enumerate(self.pods) if not _node_misfit(pod, node, labels))
        spread = sum(
            1 << index
            for index, counter in enumerate(self.counters)
            if isinstance(counter, SpreadPods) and counter.includes(labels, node.taints)
        )
        return accepts, tuple(map(labels.get, self.topology_keys)), spread

    def _occupancy(self, node: NodeInfo) -> tuple[list[int], tuple[tuple[int, int], ...]]:
        counted = [(pod, self._counting(pod)) for pod in node.pods]
        victims = [counters for pod, counters in counted if pod.priority < self._outranks]
        # Preemption would remove a pod that an affinity relies on, or would change the spread. Do not count on it then.
        preempts = not any(self._needed.intersection(counters) for counters in victims)
        used: Counter[str] = Counter()
        counts: Counter[int] = Counter()
        for pod, counters in counted:
            if preempts and pod.priority < self._outranks:
                # The scheduler preempts on the chosen node alone, so a victim still repels pods from its zone.
                counts.update(counter for counter in counters if self.counters[counter].topology_key != HOSTNAME)
            else:
                used.update(dict(pod.requests))
                counts.update(counters)
        return [max(0, node.allocatable.get(name, 0) - used[name]) for name in self.resources], _sorted(counts)

    def _useful(self, free: Sequence[int], accepts: int) -> tuple[int, ...]:
        """Drops the room that no mix of the pods could use, so that nodes which differ only in that share a class."""
        limits = (room // least for room, least in zip(free, self._smallest, strict=True) if least)
        most = min(limits, default=_MOST_PODS) if accepts else 0
        return tuple(min(room, most * largest) for room, largest in zip(free, self._largest, strict=True))

    # Changes to a class.

    def with_pods(self, node: NodeClass, pod: int, number: int = 1) -> NodeClass:
        rules = self.rules[pod]
        free = tuple([room - asked * number for room, asked in zip(node.free, rules.requests, strict=True)])
        counts = node.counts
        if rules.adds_to:
            counts = _sorted(Counter(dict(counts)) + Counter(dict.fromkeys(rules.adds_to, number)))
        return NodeClass(free, node.accepts, node.domains, node.spread, counts)

    def with_terminating(self, node: NodeClass, pod: int) -> NodeClass:
        """The node once one such pod on it is being deleted: it keeps its room, and no longer counts for a spread."""
        spread = [index for index in self.rules[pod].adds_to if isinstance(self.counters[index], SpreadPods)]
        return node._replace(counts=_sorted(Counter(dict(node.counts)) - Counter(spread))) if spread else node

    def unreachable(self, node: NodeClass) -> NodeClass:
        """The node once it has died. Its pods stay on it, terminating, for as long as it is down."""
        spread = {index: counter for index, counter in enumerate(self.counters) if isinstance(counter, SpreadPods)}
        dropped = sum(
            1 << index for index, counter in spread.items() if not tolerated(_UNREACHABLE, counter.tolerations)
        )
        counts = tuple(count for count in node.counts if count[0] not in spread)
        return node.closed()._replace(spread=node.spread & ~dropped, counts=counts)

    # Questions about a class.

    def slots(self, node: NodeClass, pod: int) -> int:
        """How many such pods fit the node, by the constraints that look no further than the node."""
        if not node.accepts >> pod & 1:
            return 0
        rules, most = self.rules[pod], _MOST_PODS
        for room, asked in zip(node.free, rules.requests, strict=True):
            if asked and room // asked < most:
                most = room // asked
        for counter in rules.avoids_on_node:
            most = 0 if node.count_of(counter) else min(most, 1) if counter in rules.adds_to else most
        return most

    def is_order_dependent(self, pod: int) -> bool:
        """Whether placing a pod of this question on one node can change whether this pod fits another node."""
        return not self._added.isdisjoint(self.rules[pod].beyond_node)

    def excludes(self, pod: int, other: int) -> bool:
        """Whether the other pod keeps this one off its node altogether."""
        return not set(self.rules[pod].avoids_on_node).isdisjoint(self.rules[other].adds_to)

    def domain(self, node: NodeClass, topology_key: str) -> str | None:
        return node.domains[self.topology_keys.index(topology_key)]

    def feasible(self, nodes: Nodes, pod: int) -> list[NodeClass]:
        """The classes of the nodes that one more such pod fits."""
        roomy = [node for node, number in nodes.items() if number and self.slots(node, pod)]
        if not roomy or not self.rules[pod].beyond_node:
            return roomy
        totals = self._totals(nodes, pod)
        return [node for node in roomy if not any(self._domain_misfits(node, pod, totals))]

    def misfit(self, node: NodeInfo, pod: int, nodes: Nodes) -> Misfit | None:
        """Why the pod does not fit a node, which is one of `nodes`."""
        if misfit := _node_misfit(self.pods[pod], node, {**node.labels, NODE_NAME: node.name}):
            return misfit
        rules, node_class = self.rules[pod], self.classify(node)
        for name, room, asked in zip(self.resources, self._occupancy(node)[0], rules.requests, strict=True):
            if asked > room:
                return Misfit(Filter.RESOURCES, f"too little {name} is free", name)
        for index in rules.avoids_on_node:
            if node_class.count_of(index):
                return _conflict(self.counters[index])
        return next(self._domain_misfits(node_class, pod, self._totals(nodes, pod)), None)

    def _totals(self, nodes: Nodes, pod: int) -> Mapping[int, Mapping[object, int]]:
        """For each counter of the pod, its count in each domain. With the hostname key, each node is a domain."""
        totals: dict[int, dict[object, int]] = {}
        for index in self.rules[pod].beyond_node:
            counter, by_domain = self.counters[index], defaultdict[object, int](int)
            for node, number in (*nodes.items(), *self.surrounding.items()):
                if not number or (isinstance(counter, SpreadPods) and not node.spread >> index & 1):
                    continue
                if counter.topology_key == HOSTNAME:
                    for copy in range(min(number, _min_domains(counter))):
                        by_domain[node, copy] = node.count_of(index)
                elif (domain := self.domain(node, counter.topology_key)) is not None:
                    by_domain[domain] += node.count_of(index) * number
            totals[index] = by_domain
        return totals

    def _domain_misfits(
        self, node: NodeClass, pod: int, totals: Mapping[int, Mapping[object, int]]
    ) -> Iterator[Misfit]:
        rules = self.rules[pod]

        def count(index: int) -> int | None:
            """None if the node lacks the counter's topology label."""
            if (key := self.counters[index].topology_key) == HOSTNAME:
                return node.count_of(index)
            return None if (domain := self.domain(node, key)) is None else totals[index].get(domain, 0)

        yield from (_conflict(self.counters[index]) for index in rules.avoids_in_domain if count(index))
        for index in rules.needs:
            # The first pod of a group that is affine to itself may start anywhere.
            first = index in rules.adds_to and not any(any(totals[need].values()) for need in rules.needs)
            if count(index) is None or not (count(index) or first):
                key = self.counters[index].topology_key
                yield Misfit(Filter.POD_AFFINITY, f"no pod that its affinity asks for shares the {key}")
        for index in rules.spreads:
            counter, here = self.counters[index], count(index)
            assert isinstance(counter, SpreadPods)
            fewest = min(totals[index].values()) if len(totals[index]) >= counter.constraint.min_domains else 0
            itself = matches(counter.constraint.selector, dict(self.pods[pod].labels))
            if here is None or here + itself - fewest > counter.constraint.max_skew:
                yield Misfit(Filter.TOPOLOGY_SPREAD, f"it would break its spread over {counter.topology_key}")

    # Compiling.

    def _register(
        self, pod: PodInfo, repelling: Sequence[AffinityTerm]
    ) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        def indexes(counters: Iterable[PodCounter]) -> tuple[int, ...]:
            return tuple(self._counters.setdefault(counter, len(self._counters)) for counter in counters)

        own = pod.constraints
        avoided: list[PodCounter] = [
            *map(PortUsers, own.host_ports),
            *(SelectedPods(term.topology_key, (term,)) for term in own.anti_affinity),
            *(RepellingPods(term.topology_key, term) for term in repelling if term.selects(pod, self._namespaces)),
        ]
        return (
            indexes(term for term in avoided if term.topology_key == HOSTNAME),
            indexes(term for term in avoided if term.topology_key != HOSTNAME),
            indexes(SelectedPods(term.topology_key, own.affinity) for term in own.affinity),
            indexes(SpreadPods.of(pod, constraint) for constraint in own.spread),
        )

    def _counting(self, pod: PodInfo) -> tuple[int, ...]:
        return tuple(index for index, counter in enumerate(self.counters) if counter.counts(pod, self._namespaces))


def fits(pod: PodInfo, nodes: Sequence[NodeInfo], surroundings: Surroundings | None = None) -> dict[str, Misfit | None]:
    """For each node by name, why the pod does not fit it, or None if it does."""
    filters = Filters([pod], surroundings)
    classes = Counter(map(filters.classify, nodes))
    feasible = set(filters.feasible(classes, 0))
    reasons: dict[tuple[object, ...], Misfit | None] = {}
    answers: dict[str, Misfit | None] = {}
    for node in nodes:
        if (node_class := filters.classify(node)) in feasible:
            answers[node.name] = None
        elif not filters.slots(node_class, 0):
            answers[node.name] = filters.misfit(node, 0, {})
        else:  # the reason needs the whole cluster, so work it out once for each class
            answers[node.name] = reasons[node_class] = reasons.get(node_class) or filters.misfit(node, 0, classes)
    return answers


def _node_misfit(pod: PodInfo, node: NodeInfo, labels: Mapping[str, str]) -> Misfit | None:
    """The filters that do not depend on the node's pods."""
    constraints = pod.constraints
    if constraints.blocker:
        return Misfit(Filter.VOLUME, constraints.blocker)
    if not node.schedulable:
        return Misfit(Filter.UNSCHEDULABLE, "the node takes no new pods")
    if taint := next((taint for taint in node.taints if not tolerated(taint, pod.tolerations)), None):
        return Misfit(Filter.TAINT, f"it does not tolerate the taint {taint}")
    if not matches_all(constraints.node_affinity, labels):
        failed = (term for terms in constraints.node_affinity if not matches_all([terms], labels) for term in terms)
        keys = sorted(
            {requirement.key.lstrip(":") for term in failed for requirement in term if not requirement.matches(labels)}
        )
        return Misfit(Filter.NODE_AFFINITY, f"its nodeSelector or node affinity rules out the {', '.join(keys)}")
    if not matches_all(constraints.volume_affinity, labels):
        return Misfit(Filter.VOLUME, "its volume cannot be reached from there")
    if not node.gpu.will_do(constraints.least_gpus):
        return Misfit(Filter.GPU, f"it has {node.gpu}, and the replica runs on {constraints.least_gpus[0]}")
    return None


def _conflict(counter: PodCounter) -> Misfit:
    if isinstance(counter, PortUsers):
        return Misfit(Filter.HOST_PORT, f"its host port {counter.port.port} is taken")
    whose = "another pod's" if isinstance(counter, RepellingPods) else "its"
    return Misfit(Filter.POD_ANTI_AFFINITY, f"{whose} anti-affinity rules out the {counter.topology_key}")


def _min_domains(counter: PodCounter) -> int:
    return counter.constraint.min_domains if isinstance(counter, SpreadPods) else 1


def _selected_label_keys(pods: Iterable[PodInfo], repelling: Iterable[AffinityTerm]) -> set[str]:
    own = (
        rule.selector for pod in pods for part in (pod.constraints.affinity, pod.constraints.spread) for rule in part
    )
    return {requirement.key for selector in (*own, *(term.selector for term in repelling)) for requirement in selector}


def _node_label_keys(pods: Iterable[PodInfo]) -> Iterator[str]:
    for pod in pods:
        for terms in (*pod.constraints.node_affinity, *pod.constraints.volume_affinity):
            yield from (requirement.key for term in terms for requirement in term)


def _sorted(counts: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
    return tuple(sorted(counts.items()))
