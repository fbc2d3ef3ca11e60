"""Sorts the pods of one node by their roles."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.roles import FOREIGN, PodRole, Roles


@dataclass(slots=True)
class NodePods:
    """A node's pods, by what Bulkhead may do to them."""

    gpu_pods: list[Pod] = field(default_factory=list)
    serving: list[Pod] = field(default_factory=list)
    yielding: list[Pod] = field(default_factory=list)
    anchored: list[Pod] = field(default_factory=list)
    """The supporting pods that select the pool's label. Removing the label would kill them."""
    borrowers: list[Pod] = field(default_factory=list)
    """The pods of the loan that has this node."""
    foreign_pods: list[Pod] = field(default_factory=list)
    """The pods that a reserved node does not admit: any pod of a team, and other namespaces' GPU pods."""
    undeclared: list[Pod] = field(default_factory=list)
    """The foreign pods whose namespace is in no pool."""

    def used(self, resource: str) -> int:
        return gpus_of(self.gpu_pods, resource)


class Borrowers(NamedTuple):
    """Tells which pods belong to one loan."""

    namespaces: frozenset[str]
    loan: str | None
    """The loan that the pods select. The pods of a loan to a burst pool select none."""

    def include(self, pod: Pod) -> bool:
        """A burst pool's trough pod is given a deadline as it is let onto the loan."""
        let_in = self.loan is not None or (pod.priority_class == names.TROUGH_CLASS and pod.deadline is not None)
        return let_in and pod.loan == self.loan and pod.namespace in self.namespaces


class SortingRules(NamedTuple):
    """How the pods of one pool's nodes are sorted. While these are equal, an earlier result still holds."""

    roles: Roles
    pool_labels: frozenset[str]
    borrowers: Borrowers | None = None
    """Set for the nodes of a loan."""

    def sort(self, pods: Iterable[Pod]) -> NodePods:
        found, roles = NodePods(), self.roles
        for pod in pods:
            if pod.namespace in roles.exempt and pod.placeholder_of:
                continue  # It is removed as soon as a pool takes its node.
            if (pod.requests or pod.claims) and roles.has_gpus(pod):
                found.gpu_pods.append(pod)
            role = roles.of(pod)
            if self.borrowers and self.borrowers.include(pod):
                found.borrowers.append(pod)
            elif role is PodRole.SERVING:
                found.serving.append(pod)
            elif role is PodRole.YIELDING:
                found.yielding.append(pod)
            elif role in FOREIGN:
                found.foreign_pods.append(pod)
                if pod.namespace not in roles.training:
                    found.undeclared.append(pod)
            elif role is PodRole.SUPPORTING and pod.pool in self.pool_labels and not pod.daemon_set:
                found.anchored.append(pod)
        return found


def gpus_of(pods: Iterable[Pod], resource: str) -> int:
    return sum(pod.requests.get(resource, 0) for pod in pods)
