"""Replicas that span several pods: the groups of a LeaderWorkerSet, and Ray's multi-host groups.

Under a LeaderWorkerSet's exclusive topology, its webhook gives each leader an affinity to its own group and an
anti-affinity to every other group of the namespace. Its controller pins the workers to their leader's domain.
"""

from typing import Final

from bulkhead.scheduling.model import AffinityTerm, PodInfo
from bulkhead.scheduling.selectors import HOSTNAME, Labels, Requirement

_PREFIX = "leaderworkerset.sigs.k8s.io"
SET_NAME: Final = f"{_PREFIX}/name"
GROUP_KEY: Final = f"{_PREFIX}/group-key"
GROUP_INDEX: Final = f"{_PREFIX}/group-index"
WORKER_INDEX: Final = f"{_PREFIX}/worker-index"
RAY_REPLICA: Final = "ray.io/worker-group-replica-name"
RAY_HOST_INDEX: Final = "ray.io/replica-host-index"
REPLICA_LABELS: Final = (GROUP_KEY, RAY_REPLICA)
"""The pod labels whose value the pods of one replica share."""
INDEX_LABELS: Final = (WORKER_INDEX, RAY_HOST_INDEX)
"""The pod labels that number the pods of one replica, from 0."""

# Annotations.
SIZE: Final = f"{_PREFIX}/size"
EXCLUSIVE_TOPOLOGY: Final = f"{_PREFIX}/exclusive-topology"


def replica_of(labels: Labels) -> str:
    """What tells a pod's replica from the others of its workload. Empty if no label does."""
    return next((value for key, value in labels if key in REPLICA_LABELS), "")


def is_leader(labels: Labels) -> bool:
    """Whether a pod is the first of its replica."""
    return any(key in INDEX_LABELS and value == "0" for key, value in labels)


def exclusive_topology(pod: PodInfo) -> str:
    """The node label of which a leader's group has one value to itself. Empty if none, or if it is the node."""
    keys = (term.topology_key for term in pod.constraints.anti_affinity if _selects_groups(term))
    return next((key for key in keys if key != HOSTNAME), "")


def pinned_domain(pod: PodInfo, key: str) -> str:
    """The one value of a node label that a pod selects, as a worker does for its leader's domain. Empty if none."""
    rules = (rule for terms in pod.constraints.node_affinity if len(terms) == 1 for rule in terms[0])
    return next((rule.values[0] for rule in rules if _pins(rule, key)), "")


def ungrouped(pod: PodInfo, key: str) -> PodInfo:
    """The pod without what ties it to its own group and that group's domain. `key` is its exclusive topology."""
    own = pod.constraints
    if key:
        selectors = (
            tuple(tuple(rule for rule in term if not _pins(rule, key)) for term in terms) for terms in own.node_affinity
        )
        own = own._replace(
            node_affinity=own.node_affinity if is_leader(pod.labels) else tuple(filter(all, selectors)),
            affinity=tuple(term for term in own.affinity if not _selects_groups(term)),
            anti_affinity=tuple(term for term in own.anti_affinity if not _selects_groups(term)),
        )
    return pod._replace(labels=tuple(label for label in pod.labels if label[0] != GROUP_KEY), constraints=own)


def in_a_new_group(pod: PodInfo, key: str) -> PodInfo:
    """The pod as one of an exclusive group that has no domain yet, and so avoids every group that has one."""
    others = AffinityTerm(key, (Requirement(GROUP_KEY, "Exists"),), (pod.namespace,))
    own = (pod := ungrouped(pod, key)).constraints
    return pod._replace(constraints=own._replace(anti_affinity=(*own.anti_affinity, others)))


def _selects_groups(term: AffinityTerm) -> bool:
    return any(requirement.key == GROUP_KEY for requirement in term.selector)


def _pins(requirement: Requirement, key: str) -> bool:
    return requirement.key == key and requirement.operator == "In" and len(requirement.values) == 1
