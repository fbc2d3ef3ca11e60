"""Gives the pods that run on a node the toleration of its pool's taint.

Kubernetes leaves a running pod alone when its node gets a NoSchedule taint, but a descheduler evicts it. So each pod
that Bulkhead lets stay gets the toleration just before its node gets the taint. A descheduler passes over the pods of
DaemonSets and the pods with no controller, and so does this.
"""

from collections.abc import Container, Iterator
from functools import lru_cache

from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.actions import Tolerate
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.records.roles import PodRole
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.preexisting import preexisting_pods
from bulkhead.scheduling.selectors import tolerated

_NOT_DESCHEDULED = ("", "DaemonSet", "Node")
_tolerated = lru_cache(maxsize=1024)(tolerated)


def before_taint(cluster: ClusterState, node: ManagedNode, pool: Pool, label: str) -> Iterator[Tolerate]:
    """The tolerations that a node's pods lack for the taint of `pool`, which the node calls `label`."""
    taint, may_finish = pool_taint(label), None
    for pod in node.pods:
        if pod.owner_kind in _NOT_DESCHEDULED or pod.deletion_timestamp or _tolerated(taint, pod.tolerations):
            continue
        if isinstance(pool, Reservation):
            may_finish = may_finish or {other.uid for other in preexisting_pods(cluster, node, pool)}
            stays = pod.namespace in pool.served or pod.uid in may_finish
        else:
            stays = pool in cluster.pools.of(pod.namespace) and cluster.role(pod) is PodRole.TRAINING
        if stays:
            yield Tolerate(pod, pools=(label,), message="It already ran on a node of that pool.")


def on_tainted_nodes(cluster: ClusterState, changing: Container[str]) -> Iterator[Tolerate]:
    """The same for the nodes that have their taint already, but for those that the plan changes."""
    lacking = {
        node.likeness
        for node, _ in cluster.alike(cluster.nodes.values())
        if node.obj.managed.tainted and (taint := pool_taint(node.obj.managed.pool or ""))
        if any(
            not _tolerated(taint, kind.info.tolerations) and cluster.role(kind) is not PodRole.BYSTANDER
            for kind in node.pods.kinds
        )
    }
    for node in cluster.nodes.values() if lacking else ():
        pool = node.current_pool
        if node.likeness in lacking and node.name not in changing and pool and pool.enforced and not pool.failed:
            yield from before_taint(cluster, node, pool, node.obj.managed.pool or "")
