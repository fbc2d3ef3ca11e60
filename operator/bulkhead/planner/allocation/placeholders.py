"""The pending pods with which a pool asks an autoscaler for nodes.

A placeholder must fit the next node and none of today's, not even an idle spare. The autoscalers need that said in
different ways. Cluster Autoscaler imagines the next node as a copy of a live one, Bulkhead's labels and taints
included, so only the hostname tells them apart. Karpenter ignores a pod that mentions the hostname, but imagines the
next node from its NodePool, which lacks the label that Bulkhead puts on every node of a pool.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice

from bulkhead.api import names
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.wanted_nodes import PROVIDERS_LABELS, WantedNode
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.actions import Placeholder, PlaceholderChange, RemovePlaceholder
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import HOSTNAME, Requirement, Toleration

KARPENTER_LABEL = "karpenter.sh/nodepool"


def changes(
    cluster: ClusterState, pool: Pool, wanted: Sequence[WantedNode], pods: Sequence[Pod], *, may_create: bool
) -> Iterator[PlaceholderChange]:
    """Keep one pending placeholder for each wanted node."""
    prefixes = {wanted_node: _prefix(cluster, pool, wanted_node) for wanted_node in dict.fromkeys(wanted)}
    missing = Counter(prefixes[wanted_node] for wanted_node in wanted)
    for pod in sorted(pods, key=lambda pod: (pod.created, pod.name)):
        prefix, node = pod.name.rpartition("-")[0], cluster.nodes.get(pod.node)
        if not pod.node and missing[prefix]:
            missing[prefix] -= 1
        elif not (wanted and node and not node.obj.managed.state):  # On a node that no pool takes, the next would land.
            yield RemovePlaceholder(pod)
    taken = {pod.name for pod in pods}
    for wanted_node, prefix in prefixes.items() if may_create else ():
        free = (name for number in count() if (name := f"{prefix}-{number}") not in taken)
        yield from (placeholder(cluster, pool, wanted_node, name) for name in islice(free, missing[prefix]))


def placeholder(cluster: ClusterState, pool: Pool, wanted: WantedNode, name: str) -> Placeholder:
    spec, today = pool.node_spec, node_supply.matching(cluster, pool)
    required = [*_fixed_requirements(cluster, pool), *wanted.requirements]
    if not uses_karpenter(cluster, pool):
        hostnames = {node.obj.labels.get(HOSTNAME, "") for node in today} - {""}
        # A node that comes with another pool's label would be pinned there.
        elsewhere = {node.state.pool for node in today if node.state and node.state.pinned} - {pool.name}
        excluded = ((HOSTNAME, hostnames), (names.POOL, elsewhere))
        required += (Requirement(key, "NotIn", tuple(sorted(values))) for key, values in excluded if values)
    well = (node.obj for node in today if node.current_pool is pool and node.obj.usable(spec.resource))
    keys = {names.POOL, names.MOVING, names.LAST_RESORT, spec.resource}
    keys.update(taint.key for node in well for taint in node.foreign_taints)
    tolerations = tuple(Toleration(key, exists=True) for key in sorted(keys))
    return Placeholder(name, pool.obj, spec.resource, wanted.gpus, tuple(required), tolerations, wanted.machine)


def _fixed_requirements(cluster: ClusterState, pool: Pool) -> Iterator[Requirement]:
    """Karpenter answers a `NotIn` on the pool label by inventing a value for it, and so pins the node."""
    yield from pool_requirements(pool)
    if uses_karpenter(cluster, pool):
        yield Requirement(names.CLASS, "DoesNotExist")
        pinned = (names.POOL, pool.name) in cluster.snapshot.karpenter_labels
        yield Requirement(names.POOL, "In", (pool.name,)) if pinned else Requirement(names.POOL, "DoesNotExist")


def pool_requirements(pool: Pool) -> Iterator[Requirement]:
    """A pool's `spec.nodes` as node affinity."""
    spec = pool.node_spec
    yield from (Requirement(key, "In", (value,)) for key, value in sorted(spec.selector.match_labels.items()))
    yield from (Requirement(term.key, term.operator, term.values) for term in spec.selector.match_expressions)
    if spec.products:
        yield Requirement(spec.product_label, "In", spec.products)


def uses_karpenter(cluster: ClusterState, pool: Pool) -> bool:
    if pool.provisioning and pool.provisioning.autoscaler:
        return pool.provisioning.autoscaler == "Karpenter"
    return cluster.snapshot.karpenter or any(KARPENTER_LABEL in node.obj.labels for node in cluster.nodes.values())


def asks_by_itself(cluster: ClusterState, pool: Pool, pod: Pod) -> bool:
    """Whether Karpenter launches a node for a waiting pod: it knows each label that the pod needs. Nothing stops it."""

    def is_known(requirement: Requirement) -> bool:
        key, defined = requirement.key, cluster.snapshot.karpenter_labels
        offered = any((key, value) in defined for value in requirement.values)
        return key.startswith(PROVIDERS_LABELS) or offered or (key != HOSTNAME and requirement.matches({}))

    affinity = pod.info.constraints.node_affinity
    return uses_karpenter(cluster, pool) and all(any(all(map(is_known, term)) for term in terms) for terms in affinity)


def _prefix(cluster: ClusterState, pool: Pool, wanted: WantedNode) -> str:
    """Names what a placeholder asks for, so that one which asks for something else is replaced.

    So is one that could land on a node which has since been reserved, where serving could not preempt it.
    """
    today = () if uses_karpenter(cluster, pool) else node_supply.matching(cluster, pool)
    reserved = [node.name for node in today if isinstance(node.current_pool, Reservation)]
    asked = wanted, pool.node_spec.resource, list(_fixed_requirements(cluster, pool)), reserved
    return f"bulkhead-placeholder-{pool.name}-{hashlib.sha256(repr(asked).encode()).hexdigest()[:8]}"
