"""Decides the part that a pod plays: whether it serves, yields, trains, borrows, or is a stranger to the pools.

The planner, `why`, the node map and the metrics all ask here, so they cannot disagree.
"""

from enum import Enum, auto
from typing import NamedTuple

from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.pods import Pod, PodKind


class PodRole(Enum):
    SERVING = auto()
    """A serving namespace's GPU pod. Bulkhead never evicts it."""
    YIELDING = auto()
    """A serving namespace's GPU pod that asks to give way. It may stay until serving needs its room."""
    SUPPORTING = auto()
    """A serving namespace's pod with no GPU, such as a router."""
    BORROWING = auto()
    """A pod that selects a loan's nodes."""
    TRAINING = auto()
    """Any other pod of a team, with a GPU or without."""
    UNDECLARED = auto()
    """A GPU pod of a namespace that is in no pool."""
    BYSTANDER = auto()
    """A pod of an exempt namespace, or a pod with no GPU of a namespace that is in no pool."""


FOREIGN = frozenset({PodRole.BORROWING, PodRole.TRAINING, PodRole.UNDECLARED})
"""The roles that a reserved node admits only under a loan."""


class Roles(NamedTuple):
    """The facts about a cluster on which a pod's role depends."""

    serving: frozenset[str]
    training: frozenset[str] = frozenset()
    exempt: frozenset[str] = frozenset()
    resources: frozenset[str] = frozenset()
    """The resources that the pools count, which are GPUs whatever their names."""

    def of(self, pod: Pod | PodKind) -> PodRole:
        if isinstance(pod, Pod):
            namespace, borrows = pod.namespace, bool(pod.loan)
        else:
            namespace, borrows = pod.info.namespace, pod.borrows
        if namespace in self.exempt:
            return PodRole.BYSTANDER
        gpu = self.has_gpus(pod)
        if namespace in self.serving:
            return PodRole.SUPPORTING if not gpu else PodRole.YIELDING if pod.yields or borrows else PodRole.SERVING
        if namespace in self.training:
            return PodRole.BORROWING if borrows else PodRole.TRAINING
        return PodRole.BYSTANDER if not gpu else PodRole.BORROWING if borrows else PodRole.UNDECLARED

    def has_gpus(self, pod: Pod | PodKind) -> bool:
        """A pod shows only the names of its resource claims, so any claim is taken to be for a GPU."""
        if isinstance(pod, Pod):
            return pod.claims or any(map(self.is_gpu, pod.requests))
        return any(self.is_gpu(resource) for resource, _ in pod.info.requests)

    def is_gpu(self, resource: str) -> bool:
        return resource in self.resources or resource.startswith(KNOWN_GPUS)
