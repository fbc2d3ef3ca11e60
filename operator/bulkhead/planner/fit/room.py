"""Finds nodes for waiting pods, one after another, and the fewest pods that must leave for each."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ManagedNode
from bulkhead.scheduling.filters import Filters, NodeClass
from bulkhead.scheduling.model import NodeInfo, PodInfo


class Room:
    """Some nodes as they will be. No pod of `filters` may preempt, since the caller says who can be evicted."""

    def __init__(self, filters: Filters, nodes: Mapping[ManagedNode, NodeInfo], stays: Callable[[Pod], bool]) -> None:
        """`stays` is false for a pod whose room counts as free."""
        self._filters, self._nodes = filters, nodes
        self._staying = {node: {pod.uid: pod.info for pod in node.pods if stays(pod)} for node in nodes}
        self._classes = {node: self._class_of(node) for node in nodes}

    def free_for(self, pod: PodInfo) -> list[ManagedNode]:
        """The nodes that a pod fits with no eviction."""
        feasible = set(self._filters.feasible(Counter(self._classes.values()), self._filters.index[pod]))
        return [node for node, node_class in self._classes.items() if node_class in feasible]

    def clearings(
        self, pod: PodInfo, choices: Iterable[tuple[ManagedNode, Sequence[Pod]]]
    ) -> Iterator[tuple[ManagedNode, list[Pod]]]:
        """Each node that the pod would fit without the pods beside it, and those of them that must go.

        They are reprieved in their order, as kube-scheduler's preemption does.
        """
        fleet, index = Counter(self._classes.values()), self._filters.index[pod]

        def fits(node: ManagedNode, victims: Sequence[Pod]) -> bool:
            after = self._class_of(node, victims)
            return bool(self._filters.slots(after, index)) and after in self._filters.feasible(
                fleet - Counter([self._classes[node]]) + Counter([after]), index
            )

        for node, movable in choices:
            if fits(node, victims := [other for other in movable if other.uid in self._staying[node]]):
                for reprieved in list(victims):
                    if fits(node, rest := [victim for victim in victims if victim is not reprieved]):
                        victims = rest
                yield node, victims

    def place(self, uid: str, pod: PodInfo, node: ManagedNode, victims: Iterable[Pod] = ()) -> None:
        for victim in victims:
            del self._staying[node][victim.uid]
        self._staying[node][uid] = pod
        self._classes[node] = self._class_of(node)

    def _class_of(self, node: ManagedNode, without: Iterable[Pod] = ()) -> NodeClass:
        gone = {pod.uid for pod in without}
        pods = tuple(info for uid, info in self._staying[node].items() if uid not in gone)
        return self._filters.classify(self._nodes[node]._replace(pods=pods))
