"""Places sets of pods on classes of nodes. There are two questions.

`simulate` asks whether there is room. It packs: the widest pods first, each where it leaves the least behind. That is
exact when pod sizes divide one another (1, 2, 4, 8). Otherwise it may find no room where a cleverer packing would.

`at_risk` asks whether kube-scheduler is sure to find that room. The scheduler takes pods in any order and does not
pack GPUs, so a small pod can take the only place that a wide one fits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from bulkhead.scheduling.filters import Filters, NodeClass, Nodes
from bulkhead.scheduling.model import PodSet

_SEARCHED_STATES = 2000
_SEARCHED_PODS, _SEARCHED_CLASSES = 16, 12
"""Every order of placement is tried only when room is this scarce. With more of it, a bound answers."""

_Domain = tuple[str, str | None]
"""A topology key and its value."""


def simulate(filters: Filters, nodes: Nodes, pod_sets: Sequence[PodSet]) -> list[int]:
    """For each pod set, how many of its pods find no node."""
    left, unplaced = dict(nodes), [pod_set.count * pod_set.size for pod_set in pod_sets]
    pods = [filters.index[pod_set.pod] for pod_set in pod_sets]

    taken: dict[str, set[_Domain]] = defaultdict(set)

    def hardest_first(position: int) -> tuple[bool, bool, int, int]:
        pod_set = pod_sets[position]
        width = filters.rules[pods[position]].requests[0]
        return not pod_set.exclusive, not pod_set.topology_key, -width, -pod_set.size

    order = sorted(range(len(pod_sets)), key=hardest_first)
    # A pod can be waiting for another one, by affinity or spread, so go round until nothing more is placed.
    while True:
        before = sum(unplaced)
        for position in order:
            if waiting := unplaced[position]:
                pod_set = pod_sets[position]
                barred = _take_out(filters, left, theirs := taken[pod_set.peers] if pod_set.peers else set())
                unplaced[position] = _place_set(filters, left, pods[position], pod_set, waiting, theirs)
                left |= barred
        if sum(unplaced) in (0, before) or not any(map(filters.is_order_dependent, pods)):
            return unplaced


def at_risk(filters: Filters, nodes: Nodes, pod_sets: Sequence[PodSet]) -> PodSet | None:
    """A pod set that some order of scheduling leaves without a node, or None if every order places every pod."""
    pod_sets = [pod_set for pod_set in pod_sets if pod_set.count]
    if any(unplaced := simulate(filters, nodes, pod_sets)):
        return next(pod_set for pod_set, pods in zip(pod_sets, unplaced, strict=True) if pods)
    pods = [filters.index[pod_set.pod] for pod_set in pod_sets]
    independent = not any(map(filters.is_order_dependent, pods))
    if independent and (len(pod_sets) <= 1 or _one_node_holds_all(filters, nodes, pod_sets)):
        return None
    crowded = next(
        (pod_set for pod_set in pod_sets if not _has_slots_to_spare(filters, nodes, pod_set, pod_sets)), None
    )
    if independent and crowded is None:
        return None
    roomy = sum(1 for node, number in nodes.items() if number and any(filters.slots(node, pod) for pod in pods))
    whole_groups = any(pod_set.topology_key and pod_set.domain is None for pod_set in pod_sets)
    if (
        whole_groups
        or roomy > _SEARCHED_CLASSES
        or sum(pod_set.count * pod_set.size for pod_set in pod_sets) > _SEARCHED_PODS
    ):
        return crowded
    try:
        return _Search(filters, pod_sets).starved(
            dict(nodes), tuple(pod_set.count * pod_set.size for pod_set in pod_sets)
        )
    except _TooManyStates:
        return crowded


def _take_out(filters: Filters, nodes: dict[NodeClass, int], domains: set[_Domain]) -> dict[NodeClass, int]:
    """Remove the nodes of some domains, and return them."""
    keys = {key for key, _ in domains}
    inside = [node for key in keys for node in nodes if (key, filters.domain(node, key)) in domains]
    return {node: nodes.pop(node) for node in dict.fromkeys(inside)}


def _place_set(
    filters: Filters, nodes: dict[NodeClass, int], pod: int, pod_set: PodSet, pods: int, taken: set[_Domain]
) -> int:
    """Take room for some pods of a set, and return how many found none. An exclusive set adds to `taken`."""
    if not pod_set.topology_key or pod_set.domain is not None:
        return _place(filters, nodes, pod, pods, pod_set)
    domains: dict[str, dict[NodeClass, int]] = defaultdict(dict)
    for node in filters.feasible(nodes, pod):
        if (domain := filters.domain(node, pod_set.topology_key)) is not None:
            domains[domain][node] = nodes[node]
    slots = {domain: _slots(filters, there, pod) for domain, there in domains.items()}
    for domain in sorted(domains, key=lambda domain: (slots[domain], domain)):
        if whole := min(pods, slots[domain]) // pod_set.size * pod_set.size:
            if pod_set.exclusive:
                whole = pod_set.size
                taken.add((pod_set.topology_key, domain))
            if filters.rules[pod].beyond_node:
                pods -= whole - _place(filters, nodes, pod, whole, pod_set._replace(domain=domain))
                continue
            there = domains[domain]  # nothing outside the domain matters, so leave it out of the search
            for node in there:
                nodes[node] = 0
            pods -= whole - _place(filters, there, pod, whole, pod_set._replace(domain=domain))
            for node, number in there.items():
                nodes[node] = nodes.get(node, 0) + number
    return pods


def _place(filters: Filters, nodes: dict[NodeClass, int], pod: int, pods: int, pod_set: PodSet) -> int:
    width = filters.rules[pod].requests[0]

    def best_fit(node: NodeClass) -> tuple[int, int, int]:
        # Nodes that fewer of the other pods could use go first.
        return node.accepts.bit_count(), node.free[0] - width * filters.slots(node, pod), node.free[0]

    if filters.is_order_dependent(pod):
        while pods and (feasible := _feasible(filters, nodes, pod, pod_set)):
            _bind(filters, nodes, min(feasible, key=best_fit), pod)
            pods -= 1
        return pods
    for node in sorted(_feasible(filters, nodes, pod, pod_set), key=best_fit):
        each = filters.slots(node, pod)
        if filled := min(nodes[node], pods // each):
            _bind(filters, nodes, node, pod, each, filled)
            pods -= filled * each
        if pods and nodes[node]:
            _bind(filters, nodes, node, pod, pods)
            pods = 0
        if not pods:
            break
    return pods


def _bind(filters: Filters, nodes: dict[NodeClass, int], node: NodeClass, pod: int, pods: int = 1, on: int = 1) -> None:
    """Put `pods` pods on each of `on` nodes of a class."""
    after = filters.with_pods(node, pod, pods)
    nodes[node] -= on
    nodes[after] = nodes.get(after, 0) + on


def _feasible(filters: Filters, nodes: Nodes, pod: int, pod_set: PodSet) -> list[NodeClass]:
    feasible = filters.feasible(nodes, pod)
    if pod_set.domain is None:
        return feasible
    return [node for node in feasible if filters.domain(node, pod_set.topology_key) == pod_set.domain]


def _slots(filters: Filters, nodes: Nodes, pod: int, only: Iterable[NodeClass] | None = None) -> int:
    return sum(filters.slots(node, pod) * nodes[node] for node in (nodes if only is None else only))


def _one_node_holds_all(filters: Filters, nodes: Nodes, pod_sets: Sequence[PodSet]) -> bool:
    """Whether one node has room for all the pods, so that none can starve wherever the others go."""
    first = pod_sets[0]
    candidates = _feasible(filters, nodes, filters.index[first.pod], first)
    return any(not any(simulate(filters, {node: 1}, pod_sets)) for node in candidates) and not any(
        filters.rules[filters.index[pod_set.pod]].beyond_node for pod_set in pod_sets[1:]
    )


def _has_slots_to_spare(filters: Filters, nodes: Nodes, pod_set: PodSet, pod_sets: Sequence[PodSet]) -> bool:
    """Whether a set still fits after each other pod has spoilt as many of its slots as that pod possibly can."""
    pod = filters.index[pod_set.pod]
    usable = [node for node, number in nodes.items() if number and filters.slots(node, pod)]
    if not filters.is_order_dependent(pod):
        usable = _feasible(filters, nodes, pod, pod_set)
    slots, largest = _slots(filters, nodes, pod, usable), max((filters.slots(n, pod) for n in usable), default=0)
    for other_set in pod_sets:
        other = filters.index[other_set.pod]
        if other_set is not pod_set and any(filters.slots(node, other) for node in usable):
            pairs = zip(filters.rules[other].requests, filters.rules[pod].requests, strict=True)
            spoilt = max((-(-taken // asked) for taken, asked in pairs if asked), default=0)
            spoilt = largest if filters.excludes(pod, other) else min(spoilt, largest)
            slots -= spoilt * other_set.count * other_set.size
    return slots >= pod_set.count * pod_set.size


class _TooManyStates(Exception):
    pass


class _Search:
    """Tries every order of pods and every choice of node, for one that ends with a pod that fits nowhere."""

    def __init__(self, filters: Filters, pod_sets: Sequence[PodSet]) -> None:
        self._filters, self._pod_sets = filters, pod_sets
        self._pods = [filters.index[pod_set.pod] for pod_set in pod_sets]
        self._seen: set[tuple[object, ...]] = set()

    def starved(self, nodes: dict[NodeClass, int], waiting: tuple[int, ...]) -> PodSet | None:
        state = (frozenset(item for item in nodes.items() if item[1]), waiting)
        if not any(waiting) or state in self._seen:
            return None
        if len(self._seen) >= _SEARCHED_STATES:
            raise _TooManyStates
        self._seen.add(state)
        moves = [
            (position, node)
            for position, pod_set in enumerate(self._pod_sets)
            if waiting[position]
            for node in _feasible(self._filters, nodes, self._pods[position], pod_set)
        ]
        if not moves:
            return next(pod_set for pod_set, pods in zip(self._pod_sets, waiting, strict=True) if pods)
        for position, node in moves:
            after = dict(nodes)
            _bind(self._filters, after, node, self._pods[position])
            if starved := self.starved(after, (*waiting[:position], waiting[position] - 1, *waiting[position + 1 :])):
                return starved
        return None
