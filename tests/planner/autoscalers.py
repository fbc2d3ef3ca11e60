"""Which nodes Karpenter and Cluster Autoscaler launch for waiting pods. e2e's stand-ins follow the same rules.

Both first try each pod on today's nodes and on those that are on their way. e2e/test_autoscalers.py runs the same
tests against the real programs, where it is given them.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

from bulkhead.api import names
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.snapshot import UNMEASURED, Node
from bulkhead.scheduling.selectors import HOSTNAME, NODE_NAME, matches_all, tolerated

LARGE = {names.GPU: 8, "cpu": 192_000}


@dataclass
class Autoscaler:
    """Nodes with these labels and taints, of each of the `types`, the cheapest first, in each of the zones."""

    labels: dict = field(default_factory=dict)
    taints: tuple = ()
    startup_taints: tuple = ()
    zones: tuple = ("a",)
    types: tuple = (LARGE,)
    booting: list = field(default_factory=list)
    """The nodes that have been launched and have not joined."""
    launches: list = field(default_factory=list)

    def __post_init__(self):
        self._numbers = count()

    def launch(self, nodes, pods):
        """Launch a node for each waiting pod that has no room, now or soon."""
        self._nodes = nodes
        rooms = [(node, _left(node, pods)) for node in map(self.as_seen, nodes) if node.ready and not node.leaving]
        rooms += [(self.imagined(node), _left(node, ())) for node in self.booting]
        waiting = [pod for pod in pods if pod.unschedulable and not pod.nominated and self.sees(pod)]
        for pod in sorted(waiting, key=lambda pod: -pod.priority):
            left = next((left for node, left in rooms if _fits(pod, node, left)), None)
            if left is None and self.helps(pod) and (new := self._node_for(pod)):
                self.booting.append(new)
                self.launches.append(new.name)
                rooms.append((self.imagined(new), left := _left(new, ())))
            if left is not None:
                left.subtract(dict(pod.info.requests))

    def _node_for(self, pod):
        name = f"new-{next(self._numbers)}"
        offered = (self._node(name, pod, resources, zone) for resources in self.types for zone in self.zones)
        return next((node for node in offered if _fits(pod, self.imagined(node), _left(node, ()))), None)

    def _node(self, name, pod, resources, zone):
        labels = {HOSTNAME: name, names.ZONE: zone} | self.labels_for(pod)
        gpus, managed = {names.GPU: resources[names.GPU]}, ManagedNodeFields(pool=labels.pop(names.POOL, None))
        machine, taints = UNMEASURED | {"cpu": resources["cpu"]}, (*self.taints, *self.startup_taints)
        return Node(name, labels, gpus, gpus, managed=managed, other_taints=taints, uid=name, machine=machine)

    def labels_for(self, pod):
        return self.labels

    def as_seen(self, node):
        return node

    def imagined(self, node):
        """A node that has not joined, as the autoscaler expects it to be."""
        return replace(node, other_taints=tuple(self.taints))

    def sees(self, pod):
        return True

    def helps(self, pod):
        return True


class Karpenter(Autoscaler):
    """It knows only its NodePool's labels, and ignores a pod that selects on a node's name."""

    def sees(self, pod):
        return {requirement.key for requirement in _requirements(pod)}.isdisjoint({HOSTNAME, NODE_NAME})

    def as_seen(self, node):
        """It expects the startup taints to go."""
        return replace(node, other_taints=tuple(t for t in node.other_taints if t not in self.startup_taints))

    def labels_for(self, pod):
        """It meets a `NotIn` on a label that it does not know by inventing a value."""
        invented = {rule.key: "5577" for rule in _requirements(pod) if rule.operator == "NotIn"}
        return {key: value for key, value in invented.items() if key != names.ZONE} | self.labels


class ClusterAutoscaler(Autoscaler):
    """It imagines a new node as a copy of a live one of the group, with Bulkhead's labels and taints."""

    def imagined(self, node):
        group = (self.labels | {names.ZONE: node.labels[names.ZONE]}).items()
        live = (other for other in self._nodes if group <= (other.labels | other.managed.labels).items())
        copied = next((other for other in live if other.capacity == node.capacity), node)
        return replace(super().imagined(node), managed=copied.managed)

    def sees(self, pod):
        return pod.priority >= -10

    def helps(self, pod):
        """A pod with a delay gets no node of its own, but still takes the room of one that is on its way."""
        return pod.scale_up_delay in (None, "0s")


def _requirements(pod):
    return [rule for terms in pod.info.constraints.node_affinity for term in terms for rule in term]


def _left(node, pods):
    left = Counter({**node.machine, **node.allocatable})
    for pod in pods:
        left.subtract(dict(pod.info.requests) if pod.node == node.name else {})
    return left


def _fits(pod, node, left):
    taints = (*node.foreign_taints, *(taint for taint in node.managed.taints if taint.effect != "PreferNoSchedule"))
    return (
        all(amount <= left[resource] for resource, amount in pod.info.requests)
        and matches_all(pod.info.constraints.node_affinity, node.labels | node.managed.labels)
        and all(tolerated(taint, pod.tolerations) for taint in taints)
    )
