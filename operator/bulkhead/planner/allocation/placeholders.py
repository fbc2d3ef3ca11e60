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
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.pools.model import Pool
from bulkhead.planner.records.actions import Placeholder, PlaceholderChange, RemovePlaceholder
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import Requirement, Toleration

HOSTNAME = "kubernetes.io/hostname"
KARPENTER_LABEL = "karpenter.sh/nodepool"


class WantedNode(NamedTuple):
    """A node to ask for, with the zone or fabric that it must be in."""

    gpus: int
    labels: tuple[tuple[str, str], ...] = ()


def existing(cluster: ClusterState) -> dict[str, list[Pod]]:
    """The placeholders on the cluster, by pool."""
    found: dict[str, list[Pod]] = {}
    for there in cluster.snapshot.pods.values():
        for pod in there.placeholders:
            if pod.namespace in cluster.snapshot.exempt and pod.placeholder_of:
                found.setdefault(pod.placeholder_of, []).append(pod)
    return found


def changes(
    cluster: ClusterState, pool: Pool, wanted: Sequence[WantedNode], pods: Sequence[Pod], *, may_create: bool
) -> Iterator[PlaceholderChange]:
    """Keep one pending placeholder for each wanted node."""
    prefixes = {wanted_node: _prefix(cluster, pool, wanted_node) for wanted_node in wanted}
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
    required = [*pool_requirements(pool), *(Requirement(key, "In", (value,)) for key, value in wanted.labels)]
    if uses_karpenter(cluster, pool):
        required.append(Requirement(names.CLASS, "DoesNotExist", ()))
        elsewhere = set(cluster.pools.by_name)
    else:
        if hostnames := sorted({node.obj.labels.get(HOSTNAME, "") for node in today} - {""}):
            required.append(Requirement(HOSTNAME, "NotIn", tuple(hostnames)))
        elsewhere = {node.state.pool for node in today if node.state and node.state.pinned}
    if elsewhere := elsewhere - {pool.name}:  # A node that comes with another pool's label would be pinned there.
        required.append(Requirement(names.POOL, "NotIn", tuple(sorted(elsewhere))))
    well = (node.obj for node in today if node.current_pool is pool and node.obj.usable(spec.resource))
    keys = {names.POOL, names.MOVING, names.LAST_RESORT, spec.resource}
    keys.update(taint.key for node in well for taint in node.foreign_taints)
    tolerations = tuple(Toleration(key, exists=True) for key in sorted(keys))
    return Placeholder(name, pool.obj, spec.resource, wanted.gpus, tuple(required), tolerations)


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


def _prefix(cluster: ClusterState, pool: Pool, wanted: WantedNode) -> str:
    """Names what a placeholder asks for, so that one which asks for something else is replaced."""
    asked = wanted, pool.node_spec.resource, list(pool_requirements(pool)), uses_karpenter(cluster, pool)
    return f"bulkhead-placeholder-{pool.name}-{hashlib.sha256(repr(asked).encode()).hexdigest()[:8]}"
