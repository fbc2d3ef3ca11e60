"""Constraints between pods, each expressed as a count of certain pods in a topology domain.

A host port or an anti-affinity needs its count to be zero, an affinity needs it above zero, and a spread constraint
compares it between domains. So one mechanism tracks them all, and a node's pods reduce to a few numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from bulkhead.scheduling.model import AffinityTerm, HostPort, NamespaceLabels, PodInfo, SpreadConstraint
from bulkhead.scheduling.selectors import HOSTNAME, NodeSelector, Taint, Toleration, matches, matches_all, tolerated


@dataclass(frozen=True, slots=True)
class PortUsers:
    """Counts the pods on a node that hold a host port."""

    port: HostPort
    topology_key: str = HOSTNAME

    def counts(self, pod: PodInfo, _: NamespaceLabels) -> bool:
        return any(map(self.port.conflicts_with, pod.constraints.host_ports))


@dataclass(frozen=True, slots=True)
class SelectedPods:
    """Counts the pods that every one of some terms selects. Terminating pods count, as they do for the scheduler."""

    topology_key: str
    terms: tuple[AffinityTerm, ...]

    def counts(self, pod: PodInfo, namespaces: NamespaceLabels) -> bool:
        return all(term.selects(pod, namespaces) for term in self.terms)


@dataclass(frozen=True, slots=True)
class RepellingPods:
    """Counts the pods that have an anti-affinity term."""

    topology_key: str
    term: AffinityTerm

    def counts(self, pod: PodInfo, _: NamespaceLabels) -> bool:
        return self.term in pod.constraints.anti_affinity


@dataclass(frozen=True, slots=True)
class SpreadPods:
    """Counts the pods that one pod's spread constraint selects, on the nodes that the constraint takes into account."""

    topology_key: str
    constraint: SpreadConstraint
    namespace: str
    required_keys: tuple[str, ...]
    node_affinity: tuple[NodeSelector, ...]
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, pod: PodInfo, constraint: SpreadConstraint) -> "SpreadPods":
        keys = tuple(spread.topology_key for spread in pod.constraints.spread)
        affinity = pod.constraints.node_affinity if constraint.honors_affinity else ()
        tolerations = pod.tolerations if constraint.honors_taints else (Toleration(exists=True),)
        return cls(constraint.topology_key, constraint, pod.namespace, keys, affinity, tolerations)

    def counts(self, pod: PodInfo, _: NamespaceLabels) -> bool:
        selector = self.constraint.selector
        live = pod.namespace == self.namespace and not pod.terminating
        return live and bool(selector) and matches(selector, dict(pod.labels))

    def includes(self, labels: Mapping[str, str], taints: tuple[Taint, ...]) -> bool:
        """Whether a node is part of the domains that are compared. By default, even a dead node is."""
        return (
            all(key in labels for key in self.required_keys)
            and matches_all(self.node_affinity, labels)
            and all(tolerated(taint, self.tolerations) for taint in taints)
        )


PodCounter = PortUsers | SelectedPods | RepellingPods | SpreadPods
