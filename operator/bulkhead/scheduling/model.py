"""The pods and nodes of a scheduling question.

A `PodInfo` has no name, so the replicas of a workload are equal values, and a question about them is answered once.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bulkhead.scheduling.gpus import Gpu
from bulkhead.scheduling.selectors import NOTHING, Labels, NodeSelector, Selector, Taint, Toleration, matches

Amounts = tuple[tuple[str, int], ...]
"""Sorted pairs of resource name and amount. CPU is in thousandths."""
NamespaceLabels = Mapping[str, Mapping[str, str]]


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = ""
    """Empty for every address of the node."""

    def conflicts_with(self, other: "HostPort") -> bool:
        overlaps = not self.address or not other.address or self.address == other.address
        return overlaps and (self.port, self.protocol) == (other.port, other.protocol)


class AffinityTerm(NamedTuple):
    """One required term of a pod affinity or anti-affinity."""

    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector = NOTHING

    def selects(self, pod: "PodInfo", namespaces: NamespaceLabels) -> bool:
        within = pod.namespace in self.namespaces or matches(self.namespace_selector, namespaces.get(pod.namespace, {}))
        return within and matches(self.selector, dict(pod.labels))


class SpreadConstraint(NamedTuple):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    topology_key: str
    selector: Selector
    max_skew: int = 1
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class Constraints(NamedTuple):
    """A pod's hard constraints, apart from its requests and tolerations."""

    node_affinity: tuple[NodeSelector, ...] = ()
    """The nodeSelector and the required node affinity, each of which must hold."""
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    claims: tuple[str, ...] = ()
    """The PersistentVolumeClaims that `volumes.resolve` has yet to turn into the next three fields."""
    volume_affinity: tuple[NodeSelector, ...] = ()
    blocker: str = ""
    """Why no node can take the pod, such as a claim that does not exist."""
    unjudged: tuple[str, ...] = ()
    """Hard constraints that this model cannot evaluate, in words. Every answer assumes that they hold."""
    least_gpus: tuple[Gpu, ...] = ()
    """A node's GPUs must be at least one of these. kube-scheduler knows no such rule: the workload has the need."""


class PodInfo(NamedTuple):
    """All that the scheduler considers of a pod."""

    namespace: str = ""
    requests: Amounts = ()
    labels: Labels = ()
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    preempts: bool = False
    """Whether it may displace pods of a lower priority."""
    constraints: Constraints = Constraints()
    terminating: bool = False

    def request(self, resource: str) -> int:
        return next((amount for name, amount in self.requests if name == resource), 0)


class NodeInfo(NamedTuple):
    """All that the scheduler considers of a node."""

    name: str
    allocatable: Mapping[str, int]
    labels: Mapping[str, str]
    taints: tuple[Taint, ...] = ()
    """Only those that forbid scheduling: NoSchedule and NoExecute."""
    pods: tuple[PodInfo, ...] = ()
    schedulable: bool = True
    gpu: Gpu = Gpu()


class PodSet(NamedTuple):
    """Replicas of one pod, or of a group of equal pods that must share a topology domain."""

    pod: PodInfo
    count: int  # type: ignore[assignment]
    size: int = 1
    """The pods of one replica."""
    topology_key: str = ""
    """The node label whose value a replica's pods must share."""
    domain: str | None = None
    """That value, when the rest of the replica has already fixed it."""
    exclusive: bool = False
    """Each replica needs a domain with no other replica of its `peers`."""
    peers: str = ""
    """Pod sets with one value here keep out of the domains that the exclusive ones among them have taken."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The rest of the cluster, which matters only to pod affinity, anti-affinity and topology spread."""

    nodes: Callable[[], Iterable[NodeInfo]] = tuple
    """The nodes on which nothing is to be placed. It is called only if some constraint looks beyond one node."""
    anti_affinity: Collection[AffinityTerm] = ()
    """The anti-affinity terms of all bound pods, which repel the pods that they select."""
    namespaces: NamespaceLabels = field(default_factory=dict)
